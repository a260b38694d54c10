use chunkbench_model::record::{Case, FORMAT_VERSION, LayoutText, Sample};

use super::*;
use crate::output::write;
use crate::results::load_file;

fn run(id: &str, rounds: u32) -> Run {
    let case = Case {
        layout: LayoutText {
            format: "hdf5".into(),
            ..LayoutText::default()
        }
        .into(),
        workload: "read_all".into(),
        samples: (0..rounds)
            .map(|round| Sample {
                round,
                elapsed_s: 1.0,
                ..Sample::default()
            })
            .collect(),
        ..Case::default()
    };
    Run {
        format_version: FORMAT_VERSION,
        run_id: id.into(),
        cases: vec![case],
        ..Run::default()
    }
}

/// Each run in the file as `id:rounds`, sorted.
fn saved(path: &Path) -> String {
    let runs = load_file(path).unwrap();
    let mut names: Vec<_> = runs
        .iter()
        .map(|run| format!("{}:{}", run.run_id, run.cases[0].samples.len()))
        .collect();
    names.sort();
    names.join(" ")
}

fn for_both_formats(test: impl Fn(&Path)) {
    for name in ["new/result.json", "result.CSV"] {
        test(&tempfile::tempdir().unwrap().path().join(name));
    }
}

#[test]
fn an_earlier_result_is_replaced_or_added_to() {
    for_both_formats(|path| {
        for (id, append, expected) in [
            ("a", true, "a:2"),
            ("b", false, "b:2"),
            ("c", true, "b:2 c:2"),
        ] {
            let mut output = ResultFile::prepare(path, append).unwrap();
            output.save(&run(id, 1)).unwrap();
            output.save(&run(id, 2)).unwrap();
            assert_eq!(saved(path), expected);
        }
    });
}

#[test]
fn a_run_that_is_still_going_is_not_an_earlier_result() {
    for_both_formats(|path| {
        let mut first = ResultFile::prepare(path, false).unwrap();
        first.save(&run("a", 1)).unwrap();
        let mut second = ResultFile::prepare(path, false).unwrap();
        second.save(&run("b", 1)).unwrap();
        first.save(&run("a", 2)).unwrap();
        second.save(&run("b", 3)).unwrap();
        assert_eq!(saved(path), "a:2 b:3");
    });
}

#[test]
fn runs_that_save_at_once_lose_nothing() {
    for_both_formats(|path| {
        let outputs = ["a", "b", "c"].map(|id| (id, ResultFile::prepare(path, false).unwrap()));
        std::thread::scope(|scope| {
            for (id, mut output) in outputs {
                scope.spawn(move || {
                    (1..=10)
                        .try_for_each(|rounds| output.save(&run(id, rounds)))
                        .unwrap();
                });
            }
        });
        assert_eq!(saved(path), "a:10 b:10 c:10");
    });
}

#[test]
fn another_file_is_never_replaced_even_if_it_arrives_later() {
    for_both_formats(|path| {
        let mut output = ResultFile::prepare(path, false).unwrap();
        assert!(!path.exists());
        write(path, b"{\"mine\": 1}").unwrap();
        assert!(output.save(&run("a", 1)).is_err() && ResultFile::prepare(path, false).is_err());
        assert_eq!(fs::read(path).unwrap(), b"{\"mine\": 1}");
    });
}

#[test]
fn a_damaged_result_is_replaced_but_not_added_to() {
    for_both_formats(|path| {
        ResultFile::prepare(path, false)
            .unwrap()
            .save(&run("a", 1))
            .unwrap();
        let bytes = fs::read(path).unwrap();
        write(path, &bytes[..bytes.len() - 20]).unwrap();
        assert!(ResultFile::prepare(path, true).is_err());
        ResultFile::prepare(path, false)
            .unwrap()
            .save(&run("b", 1))
            .unwrap();
        assert_eq!(saved(path), "b:1");
    });
}

#[test]
fn a_column_that_the_user_added_is_not_lost() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("result.csv");
    write(
        &path,
        export::csv([&run("a", 1)])
            .replace('\n', ",remark\n")
            .as_bytes(),
    )
    .unwrap();
    assert!(
        ResultFile::prepare(&path, true)
            .err()
            .unwrap()
            .cause()
            .contains("`remark`")
    );
}

#[test]
fn saving_takes_a_bounded_share_of_a_run_and_a_kill_loses_little() {
    // On a fake clock, a round takes 1 ms, and a save 1 ms and 10 µs for each round so far.
    let start = Instant::now();
    let ms = std::time::Duration::from_millis(1);
    let mut pace = Pace::default();
    let mut now = start;
    let mut last_saved = 0;
    for round in 1..=100_000 {
        now += ms;
        if pace.is_due(now) {
            let end = now + ms + ms * round / 100;
            pace.saved(now, end);
            now = end;
            last_saved = round;
        }
        assert!(
            round - last_saved <= 11 + round / 10,
            "round {round}, saved {last_saved}"
        );
    }
    assert!(now - start < ms * 112_000, "{:?}", now - start);
}

#[test]
fn a_file_that_could_not_be_read_again_is_not_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("result.json");
    let mut file = ResultFile::prepare(&path, false).unwrap();
    assert!(file.check_room(1_900_000).is_ok() && file.check_room(2_000_001).is_err());
    file.save(&run("a", 1)).unwrap();
    // The limit counts every brace, which spares this test two million samples.
    assert!(
        file.save(&Run {
            label: "{".repeat(2_000_000),
            ..run("a", 2)
        })
        .is_err()
    );
    assert_eq!(saved(&path), "a:1");
}
