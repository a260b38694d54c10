//! `chunkbench compare`: the regression gate, which compares a change with its base.
//!
//! A **gate** is a check for CI that fails if a figure got worse. The **base** is the state before
//! the change, and the base and the change are the two **sides**. A **run** is what one `run` or
//! `tune` command measured, and a **result** is a JSON or CSV file of runs.

use std::path::PathBuf;
use std::slice;

use chunkbench::{Error, Result};
use chunkbench_model::axis::{Axis, Baseline};
use chunkbench_model::record::Run;
use chunkbench_report::compare;

use crate::exit::Exit;
use crate::{results, terminal};

/// Gate a change: exit with 1 if something got worse
#[derive(clap::Args)]
#[command(
    override_usage = "chunkbench compare [OPTIONS] RESULT\n       chunkbench compare [OPTIONS] BASE NEW",
    after_help = "With one result, both sides took turns in one run, and time and counts are gated.
With two, counts are gated and time is advice. A gate that could never fire exits 2.

Examples:
  chunkbench compare result.json --base python=old
  chunkbench compare result.json --gate open memory
  chunkbench compare main.json change.json --format markdown"
)]
pub(crate) struct Args {
    /// A result that holds both sides, or the base's. In a folder, the base is the last commit's
    /// result
    #[arg(value_name = "RESULT")]
    first: PathBuf,
    /// The result of the change
    #[arg(value_name = "NEW")]
    new: Option<PathBuf>,
    /// The side of RESULT to compare with, such as python=old [default: the run's --base]
    #[arg(long, value_name = "AXIS=VALUE", conflicts_with = "new")]
    base: Option<String>,
    /// A figure that is over this many times the base's is a regression
    #[arg(long, value_name = "RATIO", default_value_t = compare::THRESHOLD, value_parser = threshold)]
    threshold: f64,
    /// With two results, also fail on the median time
    #[arg(long)]
    gate_time: bool,
    /// Also fail on these figures, which are otherwise only shown
    #[arg(long, value_enum, ignore_case = true, num_args = 1.., value_delimiter = ',', value_name = "FIGURE")]
    gate: Vec<Gated>,
    /// How to print the comparison
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Format,
}

/// How the comparison is printed.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    #[value(alias = "md")]
    Markdown,
    Json,
}

/// A measure that `--gate` can add to the gate.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Gated {
    /// The time to open the array
    Open,
    /// The reader's peak memory
    Memory,
    /// The same as --gate-time
    Time,
}

/// Parses `--threshold`, as a ratio such as `1.1` or a percentage such as `10%`.
fn threshold(text: &str) -> std::result::Result<f64, &'static str> {
    let ratio = match text.trim().strip_suffix('%') {
        Some(percent) => percent
            .trim()
            .parse()
            .map(|percent: f64| (100.0 + percent) / 100.0),
        None => text.trim().trim_end_matches('x').parse(),
    };
    ratio
        .ok()
        .filter(|ratio| (1.0..1e6).contains(ratio))
        .ok_or("give a ratio of at least 1, such as 1.10, or write 10%")
}

/// The side of one result to compare with: `--base`, or else the one that its run was given.
fn base_of(args: &Args, runs: &[Run]) -> Result<Baseline> {
    let saved = runs
        .iter()
        .rev()
        .map(|run| &run.baseline)
        .find(|base| !base.is_empty());
    if let Some(base) = args.base.as_ref().or(saved) {
        return base.parse();
    }
    let values = |axis: Axis| axis.values(runs.iter().flat_map(|run| &run.cases));
    let varying = [Axis::Python, Axis::Reader]
        .into_iter()
        .chain(Axis::all())
        .find(|&axis| values(axis).len() > 1);
    let example = varying.map_or("python=old".into(), |axis| {
        format!("{}={}", axis.name(), values(axis)[0])
    });
    Err(Error::invalid(format!(
        "{} does not say which side is the base",
        args.first.display()
    ))
    .with_fix(format!(
        "add --base, such as --base {example}, or give two results: compare BASE NEW"
    )))
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let first = results::load(slice::from_ref(&args.first))?;
    let new = args
        .new
        .as_ref()
        .map(|path| results::load(slice::from_ref(path)))
        .transpose()?;
    let gate = compare::Gate {
        threshold: args.threshold,
        time: args.gate_time || args.gate.contains(&Gated::Time),
        open: args.gate.contains(&Gated::Open),
        memory: args.gate.contains(&Gated::Memory),
    };
    let comparison = match &new {
        Some(new) => compare::between(&first, new, gate)?,
        None => compare::within(&first, &base_of(args, &first)?, gate)?,
    };
    terminal::print(&match args.format {
        Format::Table => comparison.table(terminal::style()),
        Format::Markdown => comparison.markdown(),
        Format::Json => comparison.json(),
    })?;
    for warning in comparison.warnings() {
        terminal::warning(&warning);
    }
    Ok(if comparison.passes()? {
        Exit::Done
    } else {
        Exit::Flagged
    })
}
