//! Counts the values of the array that are not zero, which are those that a sparse layout stores.
//!
//! A sparse matrix knows that number. For a dense array it takes a *pass*: reading all of it.
//!
//! A *dry run* shows what would be measured, and measures nothing. It should be quick, so it avoids
//! a long pass.

use chunkbench_dataset::values;
use chunkbench_model::dtype::{Element, with_type};
use chunkbench_model::shape::volume;
use chunkbench_model::units::{self, GIB, MIB};
use chunkbench_storage::host;
use chunkbench_storage::workspace::Workspace;

use super::{ArrayFacts, MeasuredArray};
use crate::{Error, Result};

/// A dry run makes no pass over more bytes than this, and estimates the count instead.
pub(super) const DRY_PASS_BYTES: u64 = 256 * MIB;
/// A pass over more bytes than this takes long. So before it starts, we check with an estimated
/// count that there is enough disk space and memory to make the array sparse.
const LONG_PASS_BYTES: u64 = 4 * GIB;

impl MeasuredArray {
    /// Returns how many values are not zero, and counts them if that is not known yet. A dry run
    /// on a large array only estimates the number, and remembers the estimate.
    ///
    /// Before a long pass, this fails if the sparse matrix would not fit on the disk or in memory.
    pub(crate) fn count_stored(&mut self, dry: bool, workspace: &Workspace) -> Result<u64> {
        let as_dense = true;
        let bytes = self.bytes(as_dense);
        if let Some(known) = self.facts().stored_values {
            return Ok(known);
        }
        if dry && bytes > DRY_PASS_BYTES {
            let estimate = self.estimate_stored()?;
            self.estimated_values = Some(estimate);
            return Ok(estimate);
        }
        if bytes > LONG_PASS_BYTES {
            let fix = "use less data with --sample or --shape, or try --encoding dense";
            // Each value is stored with an index of 4 bytes.
            let entry_bytes = self.data.dtype().size() as u64 + 4;
            let needed = self.estimate_stored()?.saturating_mul(entry_bytes);
            if let Some((free, _)) = host::free_space(&workspace.folder)
                && needed > free
            {
                let cause = format!(
                    "making the array sparse needs about {} of space in {}, which has {} free",
                    units::size(needed),
                    workspace.folder.display(),
                    units::size(free),
                );
                return Err(Error::invalid(cause).with_fix(fix));
            }
            host::check_memory(
                "making the array sparse",
                ArrayFacts::slab_list_bytes(bytes),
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

    /// Estimates how many values are not zero, from a few small parts of the array.
    fn estimate_stored(&self) -> Result<u64> {
        let mut seen = 0;
        let mut stored = 0;
        let as_dense = true;
        for (dtype, bytes) in values::probes(&self.data, as_dense)? {
            seen += bytes.len() / dtype.size();
            stored += with_type!(dtype, T => {
                T::raw(&bytes).iter().filter(|&&raw| T::widen(raw) != 0.0).count()
            });
        }
        let all = volume(self.data.shape()) as f64;
        Ok((all * stored as f64 / seen.max(1) as f64) as u64)
    }
}
