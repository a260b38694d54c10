//! `chunkbench run`: measures a grid of layouts.
//!
//! A **grid** is every combination of the values that the flags give.

use std::ffi::OsString;

use chunkbench::Result;
use chunkbench::internal::{Frontend, dry_run, run_command};

use crate::exit::Exit;
use crate::flags::Flags;
use crate::frontend::Console;
use crate::{signals, terminal};

/// Measure a grid of layouts, and print a ranking
#[derive(clap::Args)]
#[command(after_help = "\
A flag that is shown with `...` is an axis of the grid: repeat it, or give several values. INPUT comes first.

Examples:
  chunkbench run cells.h5ad
  chunkbench run cells.h5ad --format hdf5 zarr3 --chunks 256x1024 1024x1024 --workloads sum_axis0 window:1x-1
  chunkbench run cells.h5ad --store ./bench s3://bench/scratch --network none cloud
  chunkbench run --shape 3000x800 --reader dask --read-chunks default 1000x-1
  chunkbench run field.nc --chunks time=-1,lat=8,lon=8 time=64,lat=32,lon=32 -- Rscript analysis.R {}")]
pub(crate) struct Args {
    #[command(flatten)]
    flags: Flags<false>,
    /// A program to time in place of the workloads, on a whole copy of INPUT in each layout. {}
    /// stands for the copy's path
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let (spec, command) = args.flags.spec_and_command(&args.command)?;
    if spec.run_settings().dry_run && command.is_empty() {
        terminal::print(&format!("{:#}\n", dry_run(&spec)?))?;
        return Ok(Exit::Done);
    }
    // A spec that cannot be planned fails again when it is run.
    let planned_samples = || {
        dry_run(&spec)
            .ok()
            .and_then(|plan| plan["result_rows"].as_u64())
            .unwrap_or(0)
    };
    signals::stop_on_signals(spec.stop());
    let mut console = Console::default();
    console.prepare_result(&spec, planned_samples)?;
    let report = if command.is_empty() {
        chunkbench::run(&spec, |event| console.on_event(event))?
    } else {
        run_command(&spec, command, |event| console.on_event(event))?
    };
    console.save_result(&report);
    console.show_result(&spec, &report)?;
    Ok(console.exit)
}
