//! The `chunkbench` command.

mod access;
mod advised;
mod flags;
mod measuring;
mod messages;
mod output;
mod program;
mod results;
mod saving;
mod signals;
mod terminal;
mod verbs;

use std::process::ExitCode;

use chunkbench::ErrorKind;
use clap::Parser;

use verbs::{Exit, Verb};

/// Measures which HDF5 or Zarr layout is fastest for your array, your store and your reader.
#[derive(Parser)]
#[command(name = "chunkbench", version, max_term_width = 110)]
#[command(after_help = "\
Examples:
  chunkbench inspect cells.h5ad     what is in it, and what is wrong with its layout
  chunkbench run cells.h5ad         rank a few layouts against the current one
  chunkbench tune cells.h5ad        search for the best, and print the command that writes it
  chunkbench apply cells.h5ad new.h5ad --encoding csc
                                    rewrite it in another layout, and check that nothing is lost
  chunkbench view result.json       plot a result

Exit codes: 0 done, 1 a regression, a difference or a --strict warning, 2 bad input, 3 some work failed, 130 interrupted")]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

fn main() -> ExitCode {
    let exit = Cli::parse_from(flags::arguments()).verb.execute().unwrap_or_else(|error| {
        terminal::error(&error);
        if error.kind() == ErrorKind::Interrupted { Exit::Interrupted } else { Exit::BadInput }
    });
    ExitCode::from(exit as u8)
}
