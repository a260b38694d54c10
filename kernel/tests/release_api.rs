//! Holds the crate to the API of its first release: all that rustdoc showed of it.
//!
//! Most of this is checked by compiling it. Add to it freely, and change it only to correct a wrong
//! result.

use std::fmt::{Debug, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use chunkbench::{Error, ErrorKind, Event, Report, Result, Spec, Stop, run, tune};
use serde_json::Value;

// A function pointer takes only a function with exactly this signature.
const _: fn(&Spec) -> Stop = Spec::stop;
const _: fn(&Stop) = Stop::request;
const _: fn(&Report) -> String = Report::to_json;
const _: fn(&Report) -> String = Report::to_csv;
const _: fn(&Report) -> Vec<String> = Report::best;
const _: fn(&Report) -> bool = Report::has_failures;
const _: fn(&Report) -> bool = Report::was_interrupted;
const _: fn(&Error) -> ErrorKind = Error::kind;
const _: fn(&Error) -> &str = Error::cause;
const _: fn(&Error) -> Option<&str> = Error::fix;
const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |result| result;

// These compile only while the generic functions ask no more of their arguments than they did.
const _: fn(PathBuf) -> Result<Spec> = {
    fn from_file(path: impl AsRef<Path>) -> Result<Spec> {
        Spec::from_file(path)
    }
    from_file
};
const _: for<'a> fn(&'a mut Spec, &str, Vec<String>) -> Result<&'a mut Spec> = {
    fn set<'a>(
        spec: &'a mut Spec,
        name: &str,
        to: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<&'a mut Spec> {
        spec.set(name, to)
    }
    set
};
type Listener = fn(Event);
const _: fn(&Spec, Listener) -> Result<Report> = {
    fn measure(spec: &Spec, mut on_event: impl FnMut(Event)) -> Result<Report> {
        run(spec, &mut on_event).and(tune(spec, on_event))
    }
    measure
};

/// Compiles only if the type has these traits, and those that the compiler gave every released
/// type.
macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {
        const _: fn() = {
            fn check<T: $($bounds)+ + Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
            check::<$type>
        };
    };
}

implements!(Spec: Default + 'static);
implements!(Stop: Default + 'static);
implements!(Report: Default + Display + 'static);
implements!(Event<'_>: Copy);
implements!(Error: std::error::Error + Eq + 'static);
implements!(ErrorKind: Copy + Eq + 'static);

// A program can build these variants, and can pass an event on where a shorter life is enough.
const _: [ErrorKind; 4] = [
    ErrorKind::Invalid,
    ErrorKind::Store,
    ErrorKind::Unsupported,
    ErrorKind::Interrupted,
];
const _: [Event<'static>; 3] = [Event::Preparing(""), Event::Notice(""), Event::Warning("")];
const _: fn(&Report) -> Event<'_> = |report| Event::Round(report);
const _: for<'a> fn(Event<'static>, &'a ()) -> Event<'a> = |event, ()| event;

fn released(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../fixtures/release-1")
        .join(path)
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

fn saved(path: &str) -> String {
    std::fs::read_to_string(released(path)).unwrap()
}

/// One field of each case of a run.
fn of_cases(run: &Value, pointer: &str) -> Vec<Value> {
    run["cases"]
        .as_array()
        .unwrap()
        .iter()
        .map(|case| case.pointer(pointer).unwrap().clone())
        .collect()
}

fn rows_and_columns() -> Result<Spec> {
    let mut spec = Spec::default();
    spec.set("shape", ["64x64"])?
        .set("format", vec![String::from("zarr3")])?
        .set("chunks", "1x-1 -1x1".split(' '))?
        .set("store", Some("memory"))?
        .set("workloads", ["window:1x-1:2"])?
        .set("repeats", ["3"])?;
    Ok(spec)
}

#[test]
fn a_run_tells_its_progress_and_gives_a_report() -> Result<()> {
    let (mut steps, mut samples, mut rounds) = (
        Vec::<String>::new(),
        Vec::<(f64, f64)>::new(),
        Vec::<Report>::new(),
    );
    let report = run(&rows_and_columns()?, |event| match event {
        Event::Preparing(doing) => steps.push(doing.to_owned()),
        Event::Measuring {
            doing,
            done_s,
            left_s,
            ..
        } => {
            let doing: &str = doing;
            assert!(!doing.is_empty());
            samples.push((done_s, left_s));
        }
        Event::Round(so_far) => rounds.push(so_far.clone()),
        _ => {}
    })?;

    assert!(!steps.is_empty() && samples.len() >= 6);
    assert!(
        samples
            .iter()
            .all(|&(done_s, left_s)| done_s >= 0.0 && left_s >= 0.0)
    );
    let taken = |report: &Report| {
        parsed(&report.to_json())["cases"][0]["samples"]
            .as_array()
            .map_or(0, Vec::len)
    };
    let so_far: Vec<usize> = rounds.iter().map(taken).collect();
    assert!(
        [1, 2, 3].iter().all(|rounds| so_far.contains(rounds)),
        "{so_far:?}"
    );

    assert!(!report.has_failures() && !report.was_interrupted());
    assert!(!report.to_string().is_empty());
    assert_eq!(
        of_cases(&parsed(&report.to_json()), "/layout/chunks"),
        ["1x64", "64x1"]
    );
    Ok(())
}

#[test]
fn the_best_choice_is_the_one_that_is_far_faster() -> Result<()> {
    // A row is one request in one layout, and 64 in a row in the other.
    let mut spec = rows_and_columns()?;
    spec.set("network", ["latency=1ms"])?
        .set("in-flight", ["1"])?
        .set("workloads", ["window:1x-1:1"])?;
    spec.set("repeats", ["12"])?;
    let best = run(&spec, |_| {})?.best();
    assert!(best[0].contains("1x64"), "{best:?}");
    Ok(())
}

#[test]
fn a_released_config_gives_the_released_cases_and_columns() -> Result<()> {
    let report = run(&Spec::from_file(released("configs/link.toml"))?, |_| {})?;
    let (old, new) = (
        parsed(&saved("results/link.json")),
        parsed(&report.to_json()),
    );
    for field in [
        "/layout/chunks",
        "/network",
        "/workload",
        "/samples/7/requests",
        "/samples/7/answer_sum",
    ] {
        assert_eq!(of_cases(&new, field), of_cases(&old, field), "{field}");
    }

    let (old, new) = (saved("results/link.csv"), report.to_csv());
    let columns = |csv: &str| {
        csv.lines()
            .next()
            .unwrap()
            .split(',')
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert!(columns(&new).starts_with(&columns(&old)));
    assert_eq!(new.lines().count(), old.lines().count());
    Ok(())
}

#[test]
fn a_setting_replaces_its_earlier_values_and_a_switch_takes_true_or_false() -> Result<()> {
    let mut spec = rows_and_columns()?;
    spec.set("chunks", ["8x8"])?
        .set("in-place", ["false"])?
        .set("quick", ["true"])?;
    let result = parsed(&run(&spec, |_| {})?.to_json());
    assert_eq!(of_cases(&result, "/layout/chunks"), ["8x8"]);
    assert_eq!(
        result["cases"][0]["samples"].as_array().map(Vec::len),
        Some(1)
    );
    Ok(())
}

#[test]
fn every_released_flag_names_a_setting() -> Result<()> {
    let commands = parsed(&saved("commands/run.json"));
    let tuning = parsed(&saved("commands/tune.json"));
    let flags = parsed(&saved("flags.json"));
    let mut unseen: Vec<String> = ["run", "tune"]
        .into_iter()
        .flat_map(|verb| flags[verb].as_object().unwrap().keys())
        .filter_map(|flag| flag.strip_prefix("--").map(String::from))
        .filter(|name| name != "config" && name != "help")
        .chain(["input".into()])
        .collect();
    for command in [&commands, &tuning]
        .into_iter()
        .flat_map(|all| all.as_array().unwrap())
    {
        let words = command["arguments"].as_str().unwrap();
        let mut spec = Spec::default();
        // The verb stands where the name of INPUT would.
        for (place, setting) in words.split(" --").enumerate() {
            let words: Vec<&str> = setting.split(' ').collect();
            let (name, values) = match (place, words[0], &words[1..]) {
                (0, _, []) | (_, "config", _) => continue,
                (0, _, input) => ("input", input),
                (_, name, []) => (name, &["true"][..]),
                (_, name, values) => (name, values),
            };
            spec.set(name, values)?;
            unseen.retain(|other| other != name);
        }
    }
    assert_eq!(unseen, [""; 0]);
    Ok(())
}

#[test]
fn the_library_saves_no_result() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("result.json");
    run(rows_and_columns()?.set("output", output.to_str())?, |_| {})?;
    assert!(!output.exists());
    Ok(())
}

#[test]
fn tune_gives_a_report_with_a_recommendation() -> Result<()> {
    let report = tune(
        &Spec::from_file(released("configs/tune-dense.toml"))?,
        |_| {},
    )?;
    let result = parsed(&report.to_json());
    assert!(of_cases(&result, "/recommended").contains(&Value::Bool(true)));
    assert!(result["advice"]["summary"].is_array() && result["advice"]["code"].is_string());
    assert!(!report.best().is_empty() && !report.has_failures());
    Ok(())
}

#[test]
fn another_thread_stops_a_run_and_its_samples_are_kept() -> Result<()> {
    let mut spec = rows_and_columns()?;
    spec.set("repeats", ["500"])?;
    let (stop, mut rounds) = (spec.stop(), 0);
    let report = run(&spec, |event| {
        rounds += usize::from(matches!(event, Event::Round(_)));
        if rounds == 2 {
            let shared = stop.clone();
            std::thread::spawn(move || shared.request()).join().unwrap();
        }
    })?;
    assert!(report.was_interrupted() && !report.has_failures());
    let kept = parsed(&report.to_json())["cases"][0]["samples"]
        .as_array()
        .map_or(0, Vec::len);
    assert!((1..500).contains(&kept), "{kept}");
    Ok(())
}

#[test]
fn a_stop_before_any_sample_is_an_error() -> Result<()> {
    let spec = rows_and_columns()?;
    spec.stop().request();
    assert_eq!(
        run(&spec, |_| {}).unwrap_err().kind(),
        ErrorKind::Interrupted
    );
    Ok(())
}

#[test]
fn an_error_has_a_kind_a_cause_and_a_fix() {
    let error = Spec::default().set("no-such-setting", ["1"]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.cause().contains("no-such-setting"));
    let shown = Box::<dyn std::error::Error + Send + Sync>::from(error.clone()).to_string();
    assert!(shown.contains(error.cause()) && shown.contains(error.fix().unwrap()));

    assert_eq!(
        Spec::default().set("repeats", ["many"]).unwrap_err().kind(),
        ErrorKind::Invalid
    );
    assert_eq!(
        Spec::from_file("no-such-file.toml").unwrap_err().kind(),
        ErrorKind::Invalid
    );
}

#[test]
fn an_empty_report_has_no_best_choice() {
    let report = Report::default();
    assert!(report.best().is_empty() && !report.has_failures() && !report.was_interrupted());
}
