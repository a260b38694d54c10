//! The arrays in fixtures/arrays, which h5py and zarr-python wrote, must give NumPy's answers.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Runs every fixture with these flags, and checks the answer of each case that is not skipped.
fn check_all(flags: &[&str], least_layouts: usize) {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/arrays");
    let entries: Vec<Value> =
        serde_json::from_slice(&std::fs::read(fixtures.join("answers.json")).unwrap()).unwrap();
    for entry in entries {
        let folder = tempfile::tempdir().unwrap();
        let answers = entry["answer_sum"].as_object().unwrap();
        let array = entry["array"].as_str().filter(|array| !array.is_empty());
        let output = Command::new(env!("CARGO_BIN_EXE_chunkbench"))
            .current_dir(&folder)
            .arg("run")
            .arg(fixtures.join(entry["file"].as_str().unwrap()))
            .args(array.iter().flat_map(|array| ["--array", array]))
            .args(flags)
            .args([
                "--reader",
                "native",
                "libhdf5",
                "--repeats",
                "1",
                "--output",
                "result.csv",
                "--workloads",
            ])
            .args(answers.keys())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{entry}: {}",
            String::from_utf8_lossy(&output.stderr)
        );

        let mut rows = csv::Reader::from_path(folder.path().join("result.csv")).unwrap();
        let rows: Vec<std::collections::HashMap<String, String>> =
            rows.deserialize().map(Result::unwrap).collect();
        let measured: Vec<_> = rows.iter().filter(|row| row["status"] == "ok").collect();
        assert!(
            measured.len() >= least_layouts * answers.len(),
            "{entry}: {} cases",
            measured.len()
        );
        for row in measured {
            let found = row["answer_sum"].parse::<f64>().unwrap();
            let right = answers[&row["workload"]].as_f64().unwrap();
            assert!((found - right).abs() <= 1e-9 * right, "{entry}: {row:?}");
        }
    }
}

#[test]
fn each_gives_numpys_answers_in_place() {
    check_all(&["--in-place"], 1);
}

#[test]
fn each_gives_numpys_answers_when_rewritten() {
    check_all(
        &[
            "--format",
            "hdf5",
            "zarr2",
            "zarr3",
            "--encoding",
            "dense",
            "csr",
            "csc",
            "--store",
            "memory",
        ],
        4,
    );
}
