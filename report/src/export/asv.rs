//! Exports runs into a results folder of airspeed velocity (asv), in asv's file version 2.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. Each measured quantity (*figure*) of a case becomes one asv benchmark.
//!
//! asv tracks benchmarks across the commits of a project. Its results folder has three kinds of
//! file. `benchmarks.json` lists the benchmarks. `MACHINE/machine.json` describes a machine.
//! `MACHINE/COMMIT-ENVIRONMENT.json` has a row of results for each benchmark at one commit.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde_json::{Value, json};

use super::dashboards::{NamedCase, named_cases};
use crate::figure::Figure;
use crate::rank::is_ranked;
use crate::stats::{median, median_interval_at};
use chunkbench_model::random::digest;
use chunkbench_model::record::{Run, Status};
use chunkbench_model::{Error, Result};

/// The name of the asv environment that our results are filed under.
const ENVIRONMENT: &str = "chunkbench";
/// The columns of each benchmark's row in an asv results file.
const COLUMNS: [&str; 12] = [
    "result",
    "params",
    "version",
    "started_at",
    "duration",
    "stats_ci_99_a",
    "stats_ci_99_b",
    "stats_q_25",
    "stats_q_75",
    "stats_number",
    "stats_repeat",
    "samples",
];

/// The files of asv's results folder that the export changes, held in memory. The caller of [`asv`]
/// does the reading and the writing, since this crate does no I/O.
struct Folder<R> {
    /// Reads a file that is in the folder already, or returns `None` if there is none.
    read_existing: R,
    /// The files to write, by their paths inside the folder.
    files: BTreeMap<String, Value>,
}

impl<R: Fn(&str) -> Result<Option<Vec<u8>>>> Folder<R> {
    /// Returns the JSON of the file at `path` for editing, and adds the file to those that will be
    /// written. On first use, the JSON is read from the folder, or is `new` if the folder has no
    /// such file. Fails if an existing file is not JSON, has another version than `new`, or does
    /// not pass `is_compatible`.
    fn file(
        &mut self,
        path: String,
        new: Value,
        is_compatible: impl Fn(&Value) -> bool,
    ) -> Result<&mut Value> {
        let place = match self.files.entry(path) {
            Entry::Occupied(place) => return Ok(place.into_mut()),
            Entry::Vacant(place) => place,
        };
        let Some(bytes) = (self.read_existing)(place.key())? else {
            return Ok(place.insert(new));
        };
        match serde_json::from_slice(&bytes) {
            Ok::<Value, _>(found)
                if found["version"] == new["version"] && is_compatible(&found) =>
            {
                Ok(place.insert(found))
            }
            _ => Err(Error::invalid(format!(
                "{} is not a file that we can add to, so it is left alone",
                place.key()
            ))
            .with_fix("choose another folder for --output, or run `asv update`")),
        }
    }
}

/// Returns the files to write into asv's results folder, each as its path in the folder and its
/// text. `read_existing` returns a file that is there already, so that its results are kept. A run
/// with no commit is left out. Fails if that leaves nothing to export, or if an existing file
/// cannot be added to.
pub fn asv(
    runs: &[Run],
    read_existing: impl Fn(&str) -> Result<Option<Vec<u8>>>,
) -> Result<Vec<(String, String)>> {
    let mut folder = Folder {
        read_existing,
        files: BTreeMap::new(),
    };
    for run in runs {
        let Some(git) = run.git.as_ref().filter(|git| !git.commit.is_empty()) else {
            continue;
        };
        let host = &run.host;
        let mut machine = safe_name(&host.machine, "-_");
        if machine.is_empty() {
            machine = "unnamed".into();
        }
        let number = |value: Option<u64>| value.map(|value| value.to_string()).unwrap_or_default();
        let (os, arch) = host
            .platform
            .split_once('-')
            .unwrap_or((&host.platform, ""));
        let machine_file = json!({
            "version": 1, "machine": machine, "os": os, "arch": arch, "cpu": host.cpu,
            "num_cpu": number(host.cores), "ram": number(host.memory_bytes),
        });
        // Each commit's file repeats the machine's description as `params`, without the version.
        let mut params = folder
            .file(format!("{machine}/machine.json"), machine_file, |found| {
                found["machine"] == machine
            })?
            .clone();
        if let Some(params) = params.as_object_mut() {
            params.shift_remove("version");
        }

        let millis = |time: &str| {
            time.parse::<jiff::Timestamp>()
                .ok()
                .map(jiff::Timestamp::as_millisecond)
        };
        let started = millis(&run.started_at);
        let date = millis(&git.committed_at).or(started).unwrap_or(0);
        let empty = json!({
            "version": 2, "commit_hash": git.commit, "env_name": ENVIRONMENT, "date": date,
            "params": params, "python": "", "requirements": {}, "env_vars": {},
            "result_columns": COLUMNS, "durations": {}, "results": {},
        });
        let hash: String = safe_name(&git.commit, "").chars().take(8).collect();
        let path = format!("{machine}/{hash}-{ENVIRONMENT}.json");
        let is_compatible = |found: &Value| {
            found["results"].is_object() && found["result_columns"] == json!(COLUMNS)
        };
        for named_case in named_cases(run).iter().filter(|named_case| {
            is_ranked(named_case.case) || named_case.case.status == Status::Failed
        }) {
            let mut rows = vec![(Figure::Time, time_row(named_case, started))];
            if is_ranked(named_case.case) {
                for (figure, value) in named_case.counts() {
                    // A count fills only the first four of `COLUMNS`. It has no parameters, and "1"
                    // is the benchmark's version.
                    rows.push((figure, json!([[value], [], "1", started])));
                }
            }
            for (figure, row) in rows {
                let (name, benchmark) = benchmark(named_case, figure);
                let benchmarks = folder.file(
                    "benchmarks.json".into(),
                    json!({"version": 2}),
                    Value::is_object,
                )?;
                benchmarks[&name] = benchmark;
                if !folder.files.contains_key(&path) {
                    // Load the commit's file, or start it, on first use.
                    folder.file(path.clone(), empty.clone(), is_compatible)?;
                }
                folder.files.entry(path.clone()).or_default()["results"][&name] = row;
            }
        }
    }
    if !folder.files.contains_key("benchmarks.json") {
        return Err(Error::invalid(
            "asv files results by commit, and none of these has both a commit and a measured case",
        )
        .with_fix("run chunkbench inside a git checkout"));
    }
    Ok(folder
        .files
        .into_iter()
        .map(|(path, value)| (path, format!("{value:#}\n")))
        .collect())
}

/// Makes text safe as a file name and as a Python name. Letters, digits and the characters in
/// `also` are kept. Each stretch of other characters between them becomes one `_`, and the name is
/// cut at 80 characters.
fn safe_name(text: &str, also: &str) -> String {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric() && !also.contains(c))
        .filter(|word| !word.is_empty());
    words
        .collect::<Vec<_>>()
        .join("_")
        .chars()
        .take(80)
        .collect()
}

/// Returns the name of the asv benchmark for one figure of a case, and its entry in
/// `benchmarks.json`.
fn benchmark(named_case: &NamedCase, figure: Figure) -> (String, Value) {
    // asv has `time` benchmarks for durations, and `track` benchmarks for any other number.
    let (kind, prefix) = match figure {
        Figure::Time => ("time", "time".to_owned()),
        count => ("track", format!("track_{}", safe_name(count.name(), ""))),
    };
    let workload = safe_name(&named_case.case.workload, "");
    let layout = safe_name(&named_case.case.layout.to_string(), "");
    // The workload and the layout do not tell all cases apart, so the name ends in 32 bits of a
    // hash of the case's full name.
    let name = format!(
        "chunkbench.{workload}.{prefix}_{layout}_{:08x}",
        digest(&named_case.name) >> 32
    );
    // asv's pages put this name into HTML as it is.
    let title =
        format!("{}: {}", figure.name(), named_case.name).replace(['<', '>', '&', '"'], "_");
    let benchmark = json!({
        "name": name, "pretty_name": title, "code": title, "type": kind, "unit": figure.unit(),
        "params": [], "param_names": [], "version": "1",
    });
    (name, benchmark)
}

/// Returns a case's time as a row whose items follow [`COLUMNS`]. `started` is the run's start, in
/// milliseconds since 1970. A failed case gets a null result, which asv shows as a failure. If
/// there are too few times for a 99% interval, the row ends after its fourth column.
fn time_row(named_case: &NamedCase, started: Option<i64>) -> Value {
    let mut times = named_case.seconds.clone();
    times.sort_by(f64::total_cmp);
    let mut middle = None;
    let mut interval = None;
    if is_ranked(named_case.case) {
        middle = median(times.iter().copied());
        interval = median_interval_at(times.iter().copied(), 0.99);
    }
    let (Some(_), Some((low, high))) = (middle, interval) else {
        return json!([middle.map(|time| [time]), [], "1", started]);
    };
    let first_quartile = times[times.len() / 4];
    let third_quartile = times[times.len() - 1 - times.len() / 4];
    json!([
        [middle],
        [],
        "1",
        started,
        null,
        [low],
        [high],
        [first_quartile],
        [third_quartile],
        [1],
        [times.len()],
        [times]
    ])
}
