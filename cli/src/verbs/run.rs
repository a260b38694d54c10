//! `chunkbench run`: measures a grid of layouts.
//!
//! A **grid** is every combination of the values that the flags give.

use chunkbench::Result;
use chunkbench::internal::{Frontend, dry_run};

use crate::exit::Exit;
use crate::flags::Flags;
use crate::frontend::Console;
use crate::{signals, terminal};

/// The text below the flags in the help.
pub(super) const AFTER_HELP: &str = "\
A flag that is shown with `...` is an axis of the grid: repeat it, or give several values. INPUT comes first.

Examples:
  chunkbench run cells.h5ad
  chunkbench run cells.h5ad --format hdf5 zarr3 --chunks 256x1024 1024x1024 --workloads sum_axis0 window:1x-1
  chunkbench run cells.h5ad --store ./bench s3://bench/scratch --network none cloud
  chunkbench run --shape 3000x800 --reader dask --read-chunks default 1000x-1";

pub(super) fn execute(flags: &Flags<false>) -> Result<Exit> {
    let spec = flags.spec()?;
    if spec.run_settings().dry_run {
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
    let report = chunkbench::run(&spec, |event| console.on_event(event))?;
    console.show_result(&spec, &report)?;
    Ok(console.exit)
}
