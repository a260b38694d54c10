//! Puts the viewer's page together from the files in `viewer/` and the user's results.
//!
//! Results in which the same cases recur, run after run, are shown as a **history**. Its older runs
//! are embedded only as summaries, without their samples.
//!
//! A **run** is what one `run` or `tune` command measured. A **case** is a layout with a store, a
//! reader and a workload, and a **sample** is one timing of a case. A **source** is a file or
//! folder of results that the user named.

use chunkbench_model::record::{Case, Run, Sample};
use chunkbench_report::functions::FunctionReport;
use chunkbench_report::history::{History, HistoryFigure, RunSummary};
use chunkbench_report::plot::{self, Chart, Options, escape};
use chunkbench_report::{export, rank, summary};
use serde_json::{Value, json};

/// The text of one of the page's files.
macro_rules! part {
    ($name:literal) => {
        include_str!(concat!("../../../../viewer/page/", $name))
    };
}

/// The viewer's WebAssembly as text. It is empty unless scripts/build-viewer ran before this build.
pub(super) const WASM: &str = include_str!(concat!(env!("OUT_DIR"), "/viewer.wasm.txt"));
const STYLE: &str = concat!(part!("theme.css"), part!("page.css"));
/// The page's scripts, each after those that it imports.
const MODULES: [&str; 6] = [
    include_str!(concat!(env!("OUT_DIR"), "/viewer.js")),
    part!("dom.js"),
    part!("controls.js"),
    part!("tables.js"),
    part!("charts.js"),
    part!("main.js"),
];
/// How many of a history's runs keep their samples.
const RUNS_WITH_SAMPLES: usize = 10;
/// The most cases of a history that a static page draws.
const MOST_TIMELINES: usize = 100;

/// A file or a folder that the user named.
pub(super) struct NamedResults {
    pub name: String,
    pub runs: Vec<Run>,
    pub folder: bool,
}

impl NamedResults {
    /// Sorts a folder's runs, oldest first. Returns their summaries if they form a history.
    fn sort_and_summarize(&mut self) -> Option<Vec<RunSummary>> {
        if !self.folder {
            return None;
        }
        self.runs.sort_by_cached_key(RunSummary::order);
        Some(self.runs.iter().map(RunSummary::of).collect())
            .filter(|summaries: &Vec<_>| History::new(summaries).recurs())
    }
}

/// Merges the sources into one if they are files that together form a history, and there are more
/// than `keep_apart` of them. Returns whether they form a history, merged or not.
fn merge_if_history(sources: &mut Vec<NamedResults>, keep_apart: usize) -> bool {
    if sources.len() < 2 || sources.iter().any(|source| source.folder) {
        return false;
    }
    let summaries: Vec<RunSummary> = sources
        .iter()
        .flat_map(|source| &source.runs)
        .map(RunSummary::of)
        .collect();
    let is_history = History::new(&summaries).recurs();
    if is_history && sources.len() > keep_apart {
        let name = summary::plural(sources.len(), "file");
        let runs = sources.drain(..).flat_map(|source| source.runs).collect();
        sources.push(NamedResults {
            name,
            runs,
            folder: true,
        });
    }
    is_history
}

/// Returns whether `head`, the first bytes of a file, shows it to be a page that `view` wrote.
pub(super) fn is_ours(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    head.lines()
        .take(8)
        .any(|line| line == r#"<meta name="generator" content="chunkbench view">"#)
}

/// Fills a template's `{{name}}` slots in one pass, so that no text of the user's is taken for a
/// slot.
fn fill(template: &str, slots: &[(&str, &str)]) -> String {
    let mut page = String::new();
    for piece in template.split("{{") {
        let Some((name, rest)) = piece.split_once("}}") else {
            page += piece;
            continue;
        };
        if let Some((_, text)) = slots.iter().find(|(slot, _)| *slot == name) {
            page += text;
        }
        page += rest;
    }
    page
}

/// Returns a run as JSON in which each case and sample is an array of its fields. Serde reads that
/// form too. With keys, the JSON is nearly three times the size and slow for a browser to parse.
fn compact_json(run: &Run) -> String {
    let sample_array = |sample: &Sample| {
        let answer = sample.answer_sum.map(|sum| {
            if sum.is_finite() {
                json!(sum)
            } else {
                json!(sum.to_string())
            }
        });
        let counts = [
            sample.open_requests,
            sample.requests,
            sample.bytes_read,
            sample.bytes_written,
            sample.retries,
        ]
        .map(|count| json!(count));
        let dask = [
            sample.driver_max_rss_mb,
            sample.worker_rss_before_mb,
            sample.worker_rss_after_mb,
        ]
        .map(|mib| json!(mib));
        let head = [
            json!(sample.round),
            json!(sample.phase),
            json!(sample.elapsed_s),
            json!(sample.open_s),
        ];
        let middle = [
            json!(sample.cache_reached),
            json!(sample.peak_rss_mb),
            json!(answer),
        ];
        head.into_iter()
            .chain(counts)
            .chain(middle)
            .chain(dask)
            .collect::<Value>()
    };
    let case_array = |case: &Case| {
        let mut fields = json!(Case {
            samples: Vec::new(),
            ..case.clone()
        });
        fields["samples"] = case.samples.iter().map(sample_array).collect();
        fields
            .as_object_mut()
            .into_iter()
            .flat_map(|fields| fields.values_mut().map(Value::take))
            .collect::<Value>()
            .to_string()
    };
    let mut rest = json!(Run {
        cases: Vec::new(),
        ..run.clone()
    });
    rest.as_object_mut().map(|fields| fields.remove("cases"));
    let cases: Vec<String> = run.cases.iter().map(case_array).collect();
    let short = format!(
        "{{\"cases\":[{}],{}",
        cases.join(","),
        &rest.to_string()[1..]
    );
    // If the short form does not read back the same, as after a new field, embed the usual JSON.
    let whole = export::json(run);
    if serde_json::from_str(&short).is_ok_and(|back| export::json(&back) == whole) {
        short
    } else {
        whole
    }
}

/// The interactive page, with these results inside.
pub(super) fn interactive_page(mut sources: Vec<NamedResults>) -> String {
    let is_history = merge_if_history(&mut sources, RUNS_WITH_SAMPLES);
    let embed = |mut source: NamedResults| {
        let history = source.sort_and_summarize();
        let older = history.as_ref().map_or(&[][..], |summaries| {
            &summaries[..summaries.len().saturating_sub(RUNS_WITH_SAMPLES)]
        });
        // Piece by piece, since a `Value` of all samples would take many times their memory.
        let head =
            json!({ "name": source.name, "history": is_history || history.is_some(), "older": older })
                .to_string();
        let runs: Vec<String> = source.runs[older.len()..]
            .iter()
            .map(compact_json)
            .collect();
        format!("{{\"runs\":[{}],{}", runs.join(","), &head[1..])
    };
    let results = format!(
        "[{}]",
        sources.into_iter().map(embed).collect::<Vec<_>>().join(",")
    );
    // With no `<`, nothing in it can end its element or open a comment.
    let results = results.replace('<', "\\u003c");
    let lines = MODULES
        .iter()
        .flat_map(|module| module.lines())
        .filter(|line| !line.starts_with("import "));
    let script = lines.collect::<Vec<_>>().join("\n");
    fill(
        part!("index.html"),
        &[
            ("style", STYLE),
            ("wasm", WASM),
            ("results", &results),
            ("script", &script),
        ],
    )
}

/// A page with only the answer and the charts, and no script.
pub(super) fn static_page(mut sources: Vec<NamedResults>) -> String {
    merge_if_history(&mut sources, 0);
    let mut sentences = Vec::new();
    let mut notes = Vec::new();
    let mut charts = Vec::<Chart>::new();
    let mut runs = Vec::new();
    let options = Options::default();
    for mut source in sources {
        let Some(summaries) = source.sort_and_summarize() else {
            runs.append(&mut source.runs);
            continue;
        };
        let history = History::new(&summaries);
        let worse = true;
        let regressions = history.changes(worse);
        sentences.extend(history.summary());
        notes.extend(
            regressions
                .iter()
                .map(|(at, step)| format!("Regression: {}", history.series[*at].tell(step))),
        );
        let all = (0..history.series.len()).map(|at| (at, HistoryFigure::Time));
        let wanted = rank::group(
            regressions
                .iter()
                .map(|(at, step)| (*at, step.figure))
                .chain(all),
            |&(at, f)| (at, f.name()),
        );
        let drawn = wanted.iter().filter_map(|same| {
            plot::timeline(&history.series[same[0].0], same[0].1, options.width)
        });
        charts.extend(drawn.take(MOST_TIMELINES));
    }
    let advice = || runs.iter().filter_map(|run| run.advice.as_ref());
    if !runs.is_empty() {
        let rankings = rank::rank(&runs);
        sentences.extend(export::unfinished(&runs));
        sentences.extend(runs.iter().filter_map(summary::gains::measured_headline));
        sentences.extend(
            runs.iter()
                .filter_map(|run| Some(FunctionReport::of(run)?.headline)),
        );
        let unapplied = advice().filter(|advice| advice.measured.is_none());
        sentences.extend(unapplied.flat_map(|advice| advice.summary.clone()));
        // The fastest layout may be over one of `tune`'s limits, and must not pass for the answer.
        if advice().count() < runs.len() {
            sentences.extend(summary::sentences(&rankings));
        }
        notes.extend(
            export::warnings(&runs)
                .into_iter()
                .map(|warning| format!("Warning: {warning}")),
        );
        charts.extend(plot::gallery(&rankings, options));
    }
    let wrap_each = |tag: &str, inner: &mut dyn Iterator<Item = String>| -> String {
        inner
            .map(|inner| format!("<{tag}>{inner}</{tag}>"))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let steps: Vec<String> = advice()
        .filter(|advice| advice.measured.is_none())
        .map(|advice| advice.next_step().1)
        .collect();
    let code: Vec<String> = steps
        .iter()
        .flat_map(|step| step.lines().map(escape))
        .collect();
    let slots = [
        ("style", STYLE),
        (
            "answer",
            &wrap_each("p", &mut sentences.iter().map(|text| escape(text))),
        ),
        ("code", &code.join("\n")),
        (
            "notes",
            &wrap_each("li", &mut notes.iter().map(|text| escape(text))),
        ),
        (
            "charts",
            &wrap_each("figure", &mut charts.iter().map(Chart::svg)),
        ),
    ];
    fill(part!("static.html"), &slots)
}

#[cfg(test)]
mod tests {
    use chunkbench_model::record::Advice;

    use super::*;

    #[test]
    fn a_run_is_embedded_without_its_keys_and_reads_back() {
        let sample = Sample {
            elapsed_s: 0.1,
            retries: Some(3),
            answer_sum: Some(f64::INFINITY),
            ..Sample::default()
        };
        let run = Run {
            cases: vec![Case {
                samples: vec![sample],
                ..Case::default()
            }],
            ..Run::default()
        };
        let text = compact_json(&run);
        assert!(!text.contains("elapsed_s"), "{text}");
        assert_eq!(serde_json::from_str::<Run>(&text).unwrap(), run);
    }

    #[test]
    fn without_the_viewer_a_page_has_charts_and_says_how_to_get_more() {
        let samples = vec![Sample {
            elapsed_s: 0.25,
            ..Sample::default()
        }];
        let run = Run {
            cases: vec![Case {
                workload: "<script>{{style}}".into(),
                samples,
                ..Case::default()
            }],
            advice: Some(Advice {
                code: "a < b\nc".into(),
                ..Advice::default()
            }),
            ..Run::default()
        };
        let page = static_page(vec![NamedResults {
            name: String::new(),
            runs: vec![run],
            folder: false,
        }]);
        for part in [
            "<svg",
            "250 ms",
            "rustup target add",
            "&lt;script&gt;{{style}}",
            "<pre>a &lt; b\nc</pre>",
        ] {
            assert!(page.contains(part), "{part}");
        }
        assert!(is_ours(page.as_bytes()) && !page.contains("<script"));
    }
}
