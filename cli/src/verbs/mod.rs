//! The subcommands, here called **verbs**. Each has a file with its flags, and an `execute` that
//! calls the library and prints.

mod append;
mod apply;
mod clean;
mod compare;
mod completions;
mod inspect;
mod probe;
mod record;
mod report;
mod run;
mod tune;
mod verify;
mod view;

use std::path::PathBuf;

use chunkbench::Result;
use clap::Subcommand;

use crate::exit::Exit;

#[derive(Subcommand)]
pub(crate) enum Verb {
    Run(run::Args),
    Tune(tune::Args),
    Record(record::Args),
    /// Saves what the Python package has recorded in its own process, and prints where.
    #[command(hide = true)]
    RecordParts {
        folder: PathBuf,
        seconds: f64,
        output: PathBuf,
    },
    Verify(verify::Args),
    Apply(Box<apply::Args>),
    #[command(hide = true)]
    ApplyTask,
    Append(append::Args),
    Inspect(inspect::Args),
    Probe(probe::Args),
    Report(report::Args),
    View(view::Args),
    Compare(compare::Args),
    Clean(clean::Args),
    Completions(completions::Args),
}

impl Verb {
    pub(crate) fn execute(self) -> Result<Exit> {
        match self {
            Self::Run(args) => run::execute(&args),
            Self::Tune(args) => tune::execute(&args),
            Self::Record(args) => record::execute(&args),
            Self::RecordParts {
                folder,
                seconds,
                output,
            } => record::join(&folder, seconds, &output),
            Self::Verify(args) => verify::execute(&args),
            Self::Apply(args) => apply::execute(&args),
            Self::ApplyTask => apply::execute_task(),
            Self::Append(args) => append::execute(&args),
            Self::Inspect(args) => inspect::execute(&args),
            Self::Probe(args) => probe::execute(&args),
            Self::Report(args) => report::execute(&args),
            Self::View(args) => view::execute(&args),
            Self::Compare(args) => compare::execute(&args),
            Self::Clean(args) => clean::execute(&args),
            Self::Completions(args) => completions::execute(&args),
        }
    }
}
