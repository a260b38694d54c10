//! `chunkbench tune`: searches for the best layout. The kernel's `tune_and_apply` does the work.

use std::ffi::OsString;
use std::path::Path;

use chunkbench::internal::{dry_tune, tune_and_apply};
use chunkbench::{Error, Result};

use crate::exit::Exit;
use crate::flags::Flags;
use crate::frontend::Console;
use crate::{signals, terminal};

/// Search for the best layout within a time budget, and print the command that writes it
#[derive(clap::Args)]
#[command(after_help = "\
An axis of the layout that is given narrows the search, and one that is not is searched. Without --reader, layouts are \
timed with h5py or zarr-python if python3 has them, and otherwise with the native reader.

Examples:
  chunkbench tune cells.h5ad --apply fast.h5ad -- python analysis.py {}
  chunkbench tune field.nc --apply fast.nc --rerun -- Rscript analysis.R {}
  chunkbench tune cells.h5ad --apply fast.h5ad
  chunkbench tune era5.zarr --array all --workloads window:lat=-1,lon=-1 window:time=-1@3 --network cloud --max-objects 10000
  chunkbench tune --shape 20000x20000 --dtype uint16 --data smooth --workloads tile:256x256 --emit zarr")]
pub(crate) struct Args {
    #[command(flatten)]
    flags: Flags<true>,
    /// The program to tune for. {} stands for the dataset's path; with it, the program is timed on
    /// copies in the best layouts, unless it writes files. One that is not Python needs --rerun
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let (mut spec, command) = args.flags.spec_and_command(&args.command)?;
    let settings = spec.run_settings();
    if settings.dry_run {
        if !command.is_empty() {
            return Err(Error::invalid("--dry-run runs no program").with_fix(
                "record it with `chunkbench record`, and give --workloads trace:reads.jsonl",
            ));
        }
        terminal::print(&format!("{:#}\n", dry_tune(&spec)?))?;
        return Ok(Exit::Done);
    }
    // The result needs its name now, since the advice's command and the recording are named after
    // it.
    let output = if let Some(given) = &settings.output {
        given.clone()
    } else {
        let stamp = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S");
        let name = format!("chunkbench-{stamp}.json");
        let is_taken = Path::new(&name).symlink_metadata().is_ok();
        if is_taken {
            format!("chunkbench-{stamp}-{}.json", std::process::id())
        } else {
            name
        }
    };
    if settings.output.is_none() && !settings.append {
        spec.set("output", [&output])?;
    }
    signals::stop_on_signals(spec.stop());
    let mut console = Console::default();
    console.result_path = output.into();
    console.will_apply = spec.will_apply();
    tune_and_apply(&spec, command, &mut console)?;
    Ok(console.exit)
}
