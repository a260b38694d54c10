//! Puts the viewer's page together from the files in `viewer/` and the user's results.
//!
//! Results in which the same cases recur, run after run, are shown as a **history**. Its older runs
//! are embedded only as digests, without their samples.

use chunkbench_model::record::{Case, Run, Sample};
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
const NEWEST: usize = 10;
/// The most cases of a history that a static page draws.
const MOST_TIMELINES: usize = 100;

/// A file or a folder that the user named.
pub(super) struct NamedResults {
    pub name: String,
    pub runs: Vec<Run>,
    pub folder: bool,
}

impl NamedResults {
    /// If these results are a history, sorts their runs, oldest first, and returns their digests.
    fn history(&mut self) -> Option<Vec<RunSummary>> {
        if !self.folder {
            return None;
        }
        self.runs.sort_by_cached_key(RunSummary::order);
        Some(self.runs.iter().map(RunSummary::of).collect())
            .filter(|digests: &Vec<_>| History::new(digests).recurs())
    }
}

/// Returns whether several files are a history, as their folder would be. If they are, and there
/// are more than `keep_apart` of them, it merges them into one source.
fn files_recur(sources: &mut Vec<NamedResults>, keep_apart: usize) -> bool {
    if sources.len() < 2 || sources.iter().any(|source| source.folder) {
        return false;
    }
    let digests: Vec<RunSummary> = sources
        .iter()
        .flat_map(|source| &source.runs)
        .map(RunSummary::of)
        .collect();
    let recur = History::new(&digests).recurs();
    if recur && sources.len() > keep_apart {
        let name = summary::plural(sources.len(), "file");
        let runs = sources.drain(..).flat_map(|source| source.runs).collect();
        sources.push(NamedResults {
            name,
            runs,
            folder: true,
        });
    }
    recur
}

/// Whether a file that begins like this is one of our pages.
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

/// A run as JSON whose cases and samples are arrays of their fields, which serde reads as well.
/// With their keys they are nearly three times the size, and a browser is slow to parse that.
fn compact(run: &Run) -> String {
    let sample = |s: &Sample| {
        let answer = s.answer_sum.map(|sum| {
            if sum.is_finite() {
                json!(sum)
            } else {
                json!(sum.to_string())
            }
        });
        let counts = [
            s.open_requests,
            s.requests,
            s.bytes_read,
            s.bytes_written,
            s.retries,
        ]
        .map(|count| json!(count));
        let dask = [
            s.driver_max_rss_mb,
            s.worker_rss_before_mb,
            s.worker_rss_after_mb,
        ]
        .map(|mib| json!(mib));
        let head = [
            json!(s.round),
            json!(s.phase),
            json!(s.elapsed_s),
            json!(s.open_s),
        ];
        let middle = [json!(s.cache_reached), json!(s.peak_rss_mb), json!(answer)];
        head.into_iter()
            .chain(counts)
            .chain(middle)
            .chain(dask)
            .collect::<Value>()
    };
    let case = |case: &Case| {
        let mut fields = json!(Case {
            samples: Vec::new(),
            ..case.clone()
        });
        fields["samples"] = case.samples.iter().map(sample).collect();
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
    let cases: Vec<String> = run.cases.iter().map(case).collect();
    let short = format!(
        "{{\"cases\":[{}],{}",
        cases.join(","),
        &rest.to_string()[1..]
    );
    // Should the format gain a field that this lacks, the page is only slower.
    let whole = export::json(run);
    if serde_json::from_str(&short).is_ok_and(|back| export::json(&back) == whole) {
        short
    } else {
        whole
    }
}

/// The interactive page, with these results inside.
pub(super) fn interactive_page(mut sources: Vec<NamedResults>) -> String {
    let recur = files_recur(&mut sources, NEWEST);
    let embed = |mut source: NamedResults| {
        let history = source.history();
        let older = history.as_ref().map_or(&[][..], |digests| {
            &digests[..digests.len().saturating_sub(NEWEST)]
        });
        // Piece by piece, since a `Value` of all samples would take many times their memory.
        let head =
            json!({ "name": source.name, "history": recur || history.is_some(), "older": older })
                .to_string();
        let runs: Vec<String> = source.runs[older.len()..].iter().map(compact).collect();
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
    files_recur(&mut sources, 0);
    let mut sentences = Vec::new();
    let mut notes = Vec::new();
    let mut charts = Vec::<Chart>::new();
    let mut runs = Vec::new();
    let options = Options::default();
    for mut source in sources {
        let Some(digests) = source.history() else {
            runs.append(&mut source.runs);
            continue;
        };
        let history = History::new(&digests);
        let regressions = history.changes(true);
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
        sentences.extend(advice().flat_map(|advice| advice.summary.clone()));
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
    let wrap = |tag: &str, inner: &mut dyn Iterator<Item = String>| -> String {
        inner
            .map(|inner| format!("<{tag}>{inner}</{tag}>"))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let steps: Vec<String> = advice().map(|advice| advice.next_step().1).collect();
    let code: Vec<String> = steps
        .iter()
        .flat_map(|step| step.lines().map(escape))
        .collect();
    let slots = [
        ("style", STYLE),
        (
            "answer",
            &wrap("p", &mut sentences.iter().map(|text| escape(text))),
        ),
        ("code", &code.join("\n")),
        (
            "notes",
            &wrap("li", &mut notes.iter().map(|text| escape(text))),
        ),
        (
            "charts",
            &wrap("figure", &mut charts.iter().map(Chart::svg)),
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
        let text = compact(&run);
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
            "scripts/run",
            "&lt;script&gt;{{style}}",
            "<pre>a &lt; b\nc</pre>",
        ] {
            assert!(page.contains(part), "{part}");
        }
        assert!(is_ours(page.as_bytes()) && !page.contains("<script"));
    }
}
