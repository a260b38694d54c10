//! `chunkbench record`: runs a Python program, and saves what it reads.
//!
//! The saved file is a **recording**. It is joined from **part files**, which the recorded Python
//! processes write.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use chunkbench::internal::{UserProgram, join_parts};
use chunkbench::{Error, Result, Stop};
use chunkbench_model::text::shell_word;

use crate::exit::Exit;
use crate::{recordings, signals, terminal};

/// Run a Python program, and save what it reads
///
/// The program is not changed, and needs nothing installed. No values are saved.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  chunkbench record -- python analysis.py cells.h5ad
  chunkbench tune cells.h5ad --workloads trace:reads.jsonl

The exit code is the program's own.")]
pub(crate) struct Args {
    /// Where the reads are saved
    #[arg(long, value_name = "FILE", default_value = "reads.jsonl")]
    output: PathBuf,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    recordings::check_output(&args.output)?;
    let stop = Stop::default();
    signals::stop_on_signals(stop.clone());
    let (ran, recording) = UserProgram {
        words: args.command.clone(),
        stop,
    }
    .record(None)?;
    match recordings::save(recording.as_ref(), &args.output, true) {
        Ok(path) if recording.is_some_and(|recording| !recording.reads.is_empty()) => {
            let workload = shell_word(&format!("trace:{}", path.display()));
            terminal::note(&format!(
                "tune for these reads with: chunkbench tune --workloads {workload}"
            ));
        }
        Ok(_) => {}
        Err(error) => terminal::error(&error),
    }
    std::process::exit(ran.exit_code)
}

/// Joins the part files in `folder` into one recording of a run that took `seconds`.
pub(super) fn join(folder: &Path, seconds: f64, output: &Path) -> Result<Exit> {
    let recording =
        join_parts(folder, seconds)?.ok_or_else(|| Error::invalid("nothing was recorded"))?;
    let path = recordings::save(Some(&recording), output, true)?;
    terminal::print(&format!("{}\n", path.display()))?;
    Ok(Exit::Done)
}
