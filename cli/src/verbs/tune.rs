//! `chunkbench tune`.

use chunkbench::Result;

use super::Exit;
use crate::flags::Flags;
use crate::{measuring, terminal};

/// About the most samples that a search takes, since it has no plan that would say.
const SEARCH_SAMPLES: u64 = 10_000;

/// Search for the best layout within a time budget, and print the code that writes it
#[derive(clap::Args)]
#[command(after_help = "\
An axis of the layout that is given narrows the search, and one that is not is searched. Without --reader, layouts are \
timed with h5py or zarr-python if python3 has them, and otherwise with the native reader.

Examples:
  chunkbench tune cells.h5ad --workloads take:0:1024 window:-1x1
  chunkbench tune era5.zarr --array t2m --workloads window:1x-1x-1 window:-1x1x1@3 --network cloud --max-objects 10000
  chunkbench tune --shape 20000x20000 --dtype uint16 --data smooth --workloads window:256x256 --emit zarr")]
pub(crate) struct Args {
    #[command(flatten)]
    flags: Flags<true>,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let spec = args.flags.spec()?;
    if spec.is_on("dry-run") {
        terminal::print(&format!("{:#}\n", chunkbench::internal::dry_tune(&spec)?))?;
        return Ok(Exit::Done);
    }
    measuring::measure(&spec, || SEARCH_SAMPLES, |on_event| chunkbench::tune(&spec, on_event))
}
