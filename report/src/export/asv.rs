//! Exports runs into a results folder of airspeed velocity (asv), in asv's file version 2.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde_json::{Value, json};

use super::dashboards::{NamedCase, series};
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

/// The results folder while it is being added to.
struct Folder<R> {
    /// Reads a file that is in the folder already, or returns `None` if there is none.
    read: R,
    /// The files to write, by their paths inside the folder.
    files: BTreeMap<String, Value>,
}

impl<R: Fn(&str) -> Result<Option<Vec<u8>>>> Folder<R> {
    /// Returns the file at `path` for editing, starting from `new` if it does not exist. Fails if
    /// an existing file has another version than `new`, or does not pass `fits`.
    fn file(
        &mut self,
        path: String,
        new: Value,
        fits: impl Fn(&Value) -> bool,
    ) -> Result<&mut Value> {
        let place = match self.files.entry(path) {
            Entry::Occupied(place) => return Ok(place.into_mut()),
            Entry::Vacant(place) => place,
        };
        let Some(bytes) = (self.read)(place.key())? else {
            return Ok(place.insert(new));
        };
        match serde_json::from_slice(&bytes) {
            Ok::<Value, _>(found) if found["version"] == new["version"] && fits(&found) => {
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

/// The files to write into asv's results folder, by their paths inside it. `read` gives a file
/// that is there already, whose benchmarks and results are kept. A run with no commit is left out.
pub fn asv(
    runs: &[Run],
    read: impl Fn(&str) -> Result<Option<Vec<u8>>>,
) -> Result<Vec<(String, String)>> {
    let mut folder = Folder {
        read,
        files: BTreeMap::new(),
    };
    for run in runs {
        let Some(git) = run.git.as_ref().filter(|git| !git.commit.is_empty()) else {
            continue;
        };
        let host = &run.host;
        let mut machine = slug(&host.machine, "-_");
        if machine.is_empty() {
            machine = "unnamed".into();
        }
        let number = |value: Option<u64>| value.map(|value| value.to_string()).unwrap_or_default();
        let (os, arch) = host
            .platform
            .split_once('-')
            .unwrap_or((&host.platform, ""));
        let about = json!({
            "version": 1, "machine": machine, "os": os, "arch": arch, "cpu": host.cpu,
            "num_cpu": number(host.cores), "ram": number(host.memory_bytes),
        });
        let mut params = folder
            .file(format!("{machine}/machine.json"), about, |found| {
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
        let hash: String = slug(&git.commit, "").chars().take(8).collect();
        let path = format!("{machine}/{hash}-{ENVIRONMENT}.json");
        let fits = |found: &Value| {
            found["results"].is_object() && found["result_columns"] == json!(COLUMNS)
        };
        for series in series(run)
            .iter()
            .filter(|series| is_ranked(series.case) || series.case.status == Status::Failed)
        {
            let mut rows = vec![(Figure::Time, time_row(series, started))];
            if is_ranked(series.case) {
                for (figure, value) in series.counts() {
                    rows.push((figure, json!([[value], [], "1", started])));
                }
            }
            for (figure, row) in rows {
                let (name, benchmark) = benchmark(series, figure);
                let benchmarks = folder.file(
                    "benchmarks.json".into(),
                    json!({"version": 2}),
                    Value::is_object,
                )?;
                benchmarks[&name] = benchmark;
                if !folder.files.contains_key(&path) {
                    folder.file(path.clone(), empty.clone(), fits)?;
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
/// `also` are kept.
fn slug(text: &str, also: &str) -> String {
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

/// The name of the asv benchmark for one figure of a case, and its entry in `benchmarks.json`.
fn benchmark(series: &NamedCase, figure: Figure) -> (String, Value) {
    let (kind, prefix) = match figure {
        Figure::Time => ("time", "time".to_owned()),
        count => ("track", format!("track_{}", slug(count.name(), ""))),
    };
    let workload = slug(&series.case.workload, "");
    let layout = slug(&series.case.layout.to_string(), "");
    let name = format!(
        "chunkbench.{workload}.{prefix}_{layout}_{:08x}",
        digest(&series.name) >> 32
    );
    // asv's pages put this name into HTML as it is.
    let title = format!("{}: {}", figure.name(), series.name).replace(['<', '>', '&', '"'], "_");
    let benchmark = json!({
        "name": name, "pretty_name": title, "code": title, "type": kind, "unit": figure.unit(),
        "params": [], "param_names": [], "version": "1",
    });
    (name, benchmark)
}

/// A case's time as a row of [`COLUMNS`]. asv takes a missing result for a failure.
fn time_row(series: &NamedCase, started: Option<i64>) -> Value {
    let mut times = series.seconds.clone();
    times.sort_by(f64::total_cmp);
    let middle = median(times.iter().copied()).filter(|_| is_ranked(series.case));
    let Some((low, high)) =
        median_interval_at(times.iter().copied(), 0.99).filter(|_| middle.is_some())
    else {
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
