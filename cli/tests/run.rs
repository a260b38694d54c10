//! The main job, through the binary. The tests in `tests/` check it against h5py and zarr-python.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;

type Row = HashMap<String, String>;

/// Runs a command line in a folder, and gives its standard output and error.
fn chunkbench(folder: &Path, line: &str, code: i32) -> (String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_chunkbench"))
        .args(line.split(' '))
        .current_dir(folder)
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{out}\n{err}");
    (out, err)
}

fn rows(folder: &Path, flags: &str) -> Vec<Row> {
    chunkbench(folder, &format!("run {flags} --output result.csv"), 0);
    csv::Reader::from_path(folder.join("result.csv"))
        .unwrap()
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

fn column<'a>(rows: &'a [Row], name: &str) -> BTreeSet<&'a str> {
    rows.iter().map(|row| row[name].as_str()).collect()
}

#[test]
fn every_format_and_codec_gives_one_answer_and_only_the_result_stays() {
    let folder = tempdir().unwrap();
    let grid = "--format hdf5 zarr2 zarr3 --chunks -1x16 7x9 --codec none gzip:4 zstd:3";
    let rows = rows(
        folder.path(),
        &format!("--shape 40x30 {grid} --workloads sum_axis0 read_all --repeats 2"),
    );
    assert_eq!(rows.len(), 3 * 2 * 3 * 2 * 2);
    assert_eq!(column(&rows, "status"), ["ok"].into());
    assert_eq!(column(&rows, "answer_sum").len(), 1);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_block_that_cuts_across_chunks_fetches_each_of_them() {
    let folder = tempdir().unwrap();
    let layout = "--shape 40x30 --format zarr3 --chunks 10x30 --codec none";
    let rows = rows(
        folder.path(),
        &format!("{layout} --read-chunks 15x-1 --workloads read_all --repeats 1"),
    );
    // Rows 0..15 and 15..30 touch two chunks each, and 30..40 one.
    assert_eq!(column(&rows, "requests"), ["5"].into());
    assert_eq!(rows[0]["bytes_read"], (5 * 10 * 30 * 4).to_string());
}

#[test]
fn a_kept_layout_can_be_the_input_of_the_next_run() {
    let folder = tempdir().unwrap();
    let once = "--workloads read_all --repeats 1";
    let first = rows(
        folder.path(),
        &format!("--shape 40x30 --format hdf5 --chunks 8x8 --work-dir kept {once}"),
    );
    let file = Path::new(&first[0]["location"])
        .strip_prefix(folder.path().canonicalize().unwrap())
        .unwrap();
    let second = rows(
        folder.path(),
        &format!("{} --format zarr3 {once}", file.display()),
    );
    assert_eq!(column(&second, "role"), ["", "current"].into());
    assert_eq!(column(&second, "answer_sum"), column(&first, "answer_sum"));
}

#[test]
fn a_saved_result_reports_the_ranking_that_the_run_printed() {
    let folder = tempdir().unwrap();
    let (printed, _) = chunkbench(
        folder.path(),
        "run --shape 40x30 --store memory --repeats 6 --all --output r.json",
        0,
    );
    assert!(printed.contains("tier"));
    assert_eq!(
        chunkbench(folder.path(), "report r.json --all", 0).0,
        printed
    );
}

#[test]
fn bad_input_exits_2_with_a_fix_and_writes_nothing() {
    let folder = tempdir().unwrap();
    let (out, err) = chunkbench(
        folder.path(),
        "run --format zarr3 --chunks 256x800 --shards 1000x800",
        2,
    );
    assert!(
        out.is_empty() && err.contains("try --shards 1024x800"),
        "{err}"
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
