//! The `chunkbench` command.

mod flags;
mod measuring;
mod results;
mod terminal;
mod verbs;

use std::process::ExitCode;

use chunkbench::ErrorKind;
use clap::Parser;

use verbs::{Exit, Verb};

/// Measures which HDF5 or Zarr layout is fastest for your array, your store and your reader.
#[derive(Parser)]
#[command(name = "chunkbench", version, max_term_width = 110)]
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
