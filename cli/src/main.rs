//! The `chunkbench` command.

mod access;
mod each;
mod exit;
mod flags;
mod frontend;
mod joining;
mod means;
mod messages;
mod output;
mod paths;
mod progress;
mod recordings;
mod results;
mod saving;
mod signals;
mod terminal;
mod verbs;

use std::process::ExitCode;

use chunkbench::ErrorKind;
use chunkbench_model::secrets::has_secrets;
use clap::Parser;

use exit::Exit;
use verbs::Verb;

/// Measures which HDF5 or Zarr layout is fastest for your array, your store and your reader.
#[derive(Parser)]
#[command(name = "chunkbench", version, max_term_width = 110)]
#[command(after_help = "\
Examples:
  chunkbench inspect cells.h5ad     what is in it, and what is wrong with its layout
  chunkbench tune cells.h5ad        search for the best, and print the command that writes it
  chunkbench apply cells.h5ad new.h5ad --encoding csc
                                    rewrite it in another layout, and check that nothing is lost
  chunkbench tune cells.h5ad --apply fast.h5ad -- python analysis.py {}
                                    all of that for your own program, with its measured gain
  chunkbench run cells.h5ad         rank a few layouts against the current one
  chunkbench view result.json       plot a result

Exit codes: 0 done, 1 a regression, a difference or a --strict warning, 2 bad input, 3 some work failed, 130 interrupted")]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

fn main() -> ExitCode {
    let cli = Cli::try_parse_from(flags::arguments()).unwrap_or_else(|error| {
        // A usage error quotes the argument, which may be a URL with a password.
        let text = error.render().to_string();
        if has_secrets(&text) {
            terminal::note(&text);
            std::process::exit(Exit::BadInput as i32);
        }
        error.exit()
    });
    let exit = cli.verb.execute().unwrap_or_else(|error| {
        terminal::error(&error);
        if error.kind() == ErrorKind::Interrupted {
            Exit::Interrupted
        } else {
            Exit::BadInput
        }
    });
    ExitCode::from(exit as u8)
}
