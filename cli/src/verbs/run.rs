//! `chunkbench run`.

use chunkbench::Result;
use chunkbench::internal::dry_run;

use super::Exit;
use crate::flags::Flags;
use crate::{measuring, terminal};

/// Measure a grid of layouts, and print a ranking
#[derive(clap::Args)]
#[command(after_help = "\
A flag that is shown with `...` is an axis of the grid: repeat it, or give several values. INPUT comes first.

Examples:
  chunkbench run cells.h5ad
  chunkbench run cells.h5ad --format hdf5 zarr3 --chunks 256x1024 1024x1024 --workloads sum_axis0 window:1x-1
  chunkbench run cells.h5ad --store ./bench s3://bench/scratch --network none cloud
  chunkbench run --shape 3000x800 --reader dask --read-chunks default 1000x-1")]
pub(crate) struct Args {
    #[command(flatten)]
    flags: Flags<false>,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let spec = args.flags.spec()?;
    if spec.is_on("dry-run") {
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
    measuring::measure(&spec, planned_samples, |on_event| {
        chunkbench::run(&spec, on_event)
    })
    .map(|(exit, _)| exit)
}
