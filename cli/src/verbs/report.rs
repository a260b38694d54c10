//! `chunkbench report`: ranks saved results, or converts them to another format.
//!
//! A **run** is what one `run` or `tune` command measured, and a **result** is a JSON or CSV file
//! of runs.

use std::path::{Path, PathBuf};

use chunkbench::{Error, Result};
use chunkbench_model::axis::Baseline;
use chunkbench_model::record::Run;
use chunkbench_report::export::{self, MARK, Style};
use chunkbench_report::functions;
use chunkbench_report::import::{self, ResultFormat};
use chunkbench_report::plot;
use chunkbench_report::summary::plural;
use chunkbench_storage::store::real_path;

use crate::exit::Exit;
use crate::{output, results, saving, terminal};

/// A comment in the pictures that we write, which tells them from the user's own.
const SVG_MARK: &str = "<!-- chunkbench -->";

/// Rank saved results, or convert them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  chunkbench report result.json
  chunkbench report result.json --base codec=none
  chunkbench report result.json --output result.csv")]
pub(crate) struct Args {
    /// Our JSON or CSV, a CSV of the Dask chunk grid script, or a folder of them
    #[arg(required = true, value_name = "RESULT")]
    results: Vec<PathBuf>,
    /// What to write [default: what the name of --output says, or else table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file. It replaces only an earlier report in the same format
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Rank against this baseline, such as chunks=256x1024
    #[arg(long, value_name = "AXIS=VALUE")]
    base: Option<String>,
    /// Show every table, whole
    #[arg(long)]
    all: bool,
}

/// What `report` can write.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    #[value(alias = "md")]
    Markdown,
    Svg,
    /// JSON: each ranking's rows with tier, time, ratio and interval, and the advice
    Rankings,
    /// A results folder of airspeed velocity, which --output names
    Asv,
    /// Bencher Metric Format
    Bmf,
    /// For that action's tool customSmallerIsBetter
    GithubActionBenchmark,
}

impl Format {
    /// The format that a file's extension stands for.
    fn from_extension(path: &Path) -> Option<Self> {
        let known = [
            ("csv", Self::Csv),
            ("json", Self::Json),
            ("md", Self::Markdown),
            ("svg", Self::Svg),
        ];
        known
            .into_iter()
            .find(|(extension, _)| results::has_extension(path, extension))
            .map(|(_, format)| format)
    }

    /// Whether a file that begins like this is one that we wrote in this format.
    fn is_our_report(self, head: &[u8]) -> bool {
        let text = String::from_utf8_lossy(head);
        match self {
            Self::Table => text.starts_with(MARK),
            Self::Markdown => text.starts_with(&format!("## {MARK}")),
            Self::Svg => text.contains(SVG_MARK),
            Self::Rankings => text.starts_with(export::RANKINGS_MARK),
            Self::Bmf => {
                // Other programs write this format too, but do not end a name with the kind of
                // store.
                let name = text.lines().nth(1).unwrap_or_default();
                name.contains(", ")
                    && name.contains(" on ")
                    && text.contains("\"latency\": {\n      \"value\"")
            }
            Self::GithubActionBenchmark => {
                text.starts_with('[') && text.contains(&format!("\"extra\": \"{MARK}"))
            }
            Self::Asv | Self::Csv | Self::Json => false,
        }
    }

    /// The kind of result file that this format is, if it holds whole runs.
    fn result_format(self) -> Option<ResultFormat> {
        match self {
            Self::Csv => Some(ResultFormat::Csv),
            Self::Json => Some(ResultFormat::Json),
            _ => None,
        }
    }
}

/// Fails if writing `runs` to `path` would lose a measurement. An existing file may be replaced
/// only if `report` made it as a copy, or if `runs` include everything in it.
fn check_no_run_is_lost(path: &Path, kind: ResultFormat, runs: &[Run]) -> Result<()> {
    let bytes = saving::contents(path)?;
    let Some(earlier) = saving::earlier(path, &bytes)? else {
        return Ok(());
    };
    let is_covered = |earlier: &Vec<Run>| {
        !import::counted(runs.iter().chain(earlier))[runs.len()..].contains(&true)
    };
    if earlier.kind != kind || earlier.of_the_script {
        Err(output::left_alone(
            path,
            "exists and is not an earlier report in this format",
        ))
    } else if output::is_copy(path, &bytes) || earlier.runs.as_ref().is_ok_and(is_covered) {
        Ok(())
    } else {
        Err(output::left_alone(
            path,
            "holds a result that would be lost",
        ))
    }
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let output = args.output.as_deref();
    let format = args
        .format
        .or_else(|| Format::from_extension(output?))
        .unwrap_or(Format::Table);
    let mut runs = results::load(&args.results)?;
    if let Some(base) = &args.base {
        let base: Baseline = base.parse()?;
        base.check(runs.iter().flat_map(|run| &run.cases))?;
        for run in &mut runs {
            run.baseline = base.to_string();
        }
    }
    if let Some(path) = output {
        output::check_outside_measured(path, &runs)?;
    }
    if let Some(path) = output.filter(|_| format != Format::Asv) {
        output::check_not_input(path, &args.results)?;
        match format.result_format() {
            Some(kind) => check_no_run_is_lost(path, kind, &runs)?,
            None => output::check_replaceable(path, "an earlier report in this format", |head| {
                format.is_our_report(head)
            })?,
        }
    }
    let style = match output {
        Some(_) => Style::default(),
        None => terminal::style(),
    };
    let text = match format {
        Format::Table if args.all => export::whole_table(&runs, style),
        Format::Table => {
            functions::table(&runs, style).unwrap_or_else(|| export::table(&runs, style))
        }
        Format::Markdown if args.all => export::markdown(&runs, args.all),
        Format::Markdown => {
            functions::markdown(&runs).unwrap_or_else(|| export::markdown(&runs, args.all))
        }
        Format::Svg => plot::svg(&runs).replacen('>', &format!(">{SVG_MARK}"), 1),
        Format::Rankings => export::rankings(&runs),
        Format::Asv => return write_asv(&runs, output),
        Format::Bmf => export::bmf(&runs),
        Format::GithubActionBenchmark => export::github_action_benchmark(&runs),
        Format::Csv => export::csv(&runs),
        Format::Json => export::json_all(&runs),
    };
    match output {
        Some(path) if format.result_format().is_some() => {
            import::parse(
                &format!("{} could not be read again", path.display()),
                text.as_bytes(),
            )?;
            output::write_copy(path, &text)?;
        }
        Some(path) => output::write(path, text.as_bytes())?,
        None => terminal::print(&text)?,
    }
    if format == Format::Table {
        for warning in export::warnings(&runs) {
            terminal::warning(&warning);
        }
    }
    Ok(Exit::Done)
}

/// Writes the runs into a results folder of airspeed velocity.
fn write_asv(runs: &[Run], folder: Option<&Path>) -> Result<Exit> {
    let folder = folder
        .map(real_path)
        .filter(|folder| folder.is_dir() || !folder.exists())
        .ok_or_else(|| {
            Error::invalid("asv's results are a folder")
                .with_fix("name it with --output, such as --output .asv/results")
        })?;
    let read = |file: &str| match std::fs::read(folder.join(file)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other
            .map(Some)
            .map_err(|error| Error::invalid(error).within(folder.join(file).display())),
    };
    for (file, text) in export::asv(runs, read)? {
        output::write(&folder.join(file), text.as_bytes())?;
    }
    let left_out = runs.iter().filter(|run| run.git.is_none()).count();
    if left_out > 0 {
        terminal::warning(&format!(
            "left out {} with no commit; run chunkbench inside a git checkout",
            plural(left_out, "run")
        ));
    }
    Ok(Exit::Done)
}
