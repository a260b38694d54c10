//! How many values a sparse layout of the array stores, which for a dense one takes a pass over it.

use chunkbench_dataset::source;
use chunkbench_model::dtype::{Element, with_type};
use chunkbench_model::shape::volume;
use chunkbench_model::units::{self, GIB, MIB};
use chunkbench_storage::host;
use chunkbench_storage::workspace::Workspace;

use super::{ArrayFacts, SourceArray};
use crate::{Error, Result};

/// A dry run makes no pass over more than this.
pub(super) const DRY_PASS_BYTES: u64 = 256 * MIB;
/// Before a pass over more than this, an estimate must show that the matrix can be written at all.
const LONG_PASS_BYTES: u64 = 4 * GIB;

impl SourceArray {
    /// The values that are not zero. A dry run gets an estimate if the array is large.
    pub(crate) fn count_stored(&mut self, dry: bool, workspace: &Workspace) -> Result<u64> {
        let bytes = self.bytes(true);
        if let Some(known) = self.facts().stored_values {
            return Ok(known);
        } else if dry && bytes > DRY_PASS_BYTES {
            self.estimated_values = Some(self.estimate_stored()?);
            return Ok(self.estimated_values.unwrap_or(0));
        } else if bytes > LONG_PASS_BYTES {
            let fix = "use less data with --sample or --shape, or try --encoding dense";
            let needed = self
                .estimate_stored()?
                .saturating_mul(self.data.dtype().size() as u64 + 4);
            if let Some((free, _)) =
                host::free_space(&workspace.folder).filter(|&(free, _)| needed > free)
            {
                let (needed, folder, free) = (
                    units::size(needed),
                    workspace.folder.display(),
                    units::size(free),
                );
                let cause = format!(
                    "making the array sparse needs about {needed} of space in {folder}, which has {free} free"
                );
                return Err(Error::invalid(cause).with_fix(fix));
            }
            host::check_memory(
                "making the array sparse",
                ArrayFacts::to_list_slabs(bytes),
                host::memory_budget(),
                fix,
            )?;
        }
        self.data.count_stored(workspace)
    }

    /// Whether the number of stored values is a dry run's estimate.
    pub(crate) fn is_estimated(&self) -> bool {
        self.estimated_values.is_some()
    }

    /// From the share of zeros in a few places.
    fn estimate_stored(&self) -> Result<u64> {
        let (mut seen, mut stored) = (0, 0);
        for (dtype, bytes) in source::probes(&self.data, true)? {
            seen += bytes.len() / dtype.size();
            stored += with_type!(dtype, T => T::raw(&bytes).iter().filter(|&&raw| T::widen(raw) != 0.0).count());
        }
        Ok((volume(self.data.shape()) as f64 * stored as f64 / seen.max(1) as f64) as u64)
    }
}
