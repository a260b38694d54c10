//! The entry point of `chunkbench verify`: it opens two datasets, OLD and NEW, and reports what
//! differs.

use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::workspace::{Resources, Workspace};

use super::arrays::uncompressed_bytes;
use super::readers_view::compare_as_read;
use super::{Difference, Opinion, SIDES, SecondJudge, arrays_if_unlisted};
use crate::open::{Dataset, DatasetAddress};
use crate::python::Environment;
use crate::{Error, Result, Stop};

/// The arguments of `chunkbench verify`.
#[derive(Clone, Debug)]
pub struct Verification {
    /// Where OLD is.
    pub old: DatasetAddress,
    /// Where NEW is.
    pub new: DatasetAddress,
    /// The memory, the threads and the folder for temporary files.
    pub resources: Resources,
    /// The Python in which the dataset's own library, such as xarray, compares the two as well.
    pub python: Option<Environment>,
    /// The signal to stop early, as on Ctrl-C.
    pub stop: Stop,
}

/// The result of a comparison.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The differences that chunkbench found.
    pub differences: Vec<Difference>,
    /// Remarks on what joining the files of OLD changed or left out.
    pub notes: Vec<String>,
    /// If a side could not be listed and so may hold more, the arrays that were compared.
    pub only_arrays: Option<Vec<String>>,
    /// The verdict of the dataset's own library. It is asked if more than layouts differ and our
    /// own check found nothing.
    pub opinion: Option<Opinion>,
}

/// Compares two datasets. `progress` is called with the approximate number of bytes that are done,
/// and the total.
pub fn verify(asked: &Verification, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Verdict> {
    let workspace = Workspace::within(&asked.resources, &std::env::temp_dir(), &asked.stop)?;
    let open = |address: &DatasetAddress, side: &str| {
        let named = |error: Error| error.within(StoreUrl::of_dataset(&address.url).safe_name(side));
        let dataset = Dataset::open(address, &asked.stop).map_err(named)?;
        let contents = dataset.contents(&workspace).map_err(named)?;
        Ok::<_, Error>((dataset.files, contents))
    };
    let (old_files, old) = open(&asked.old, SIDES[0])?;
    let (new_files, new) = open(&asked.new, SIDES[1])?;
    let sizes = new
        .meta()
        .arrays()
        .map(|(_, array)| uncompressed_bytes(array));
    let total = sizes.fold(0, u64::saturating_add);
    let done = AtomicU64::new(0);
    let notes = old.notes().to_vec();
    let only_arrays = arrays_if_unlisted(&*old).or_else(|| arrays_if_unlisted(&*new));
    let axis = asked.old.concat.as_deref();
    let mut judge = None;
    if SecondJudge::is_needed(old.meta(), new.meta(), axis) {
        let started = SecondJudge::start(old.meta(), old_files, axis, asked.python.as_ref(), SIDES);
        started.offer(new_files[0].clone());
        judge = Some(started);
    }
    let differences = compare_as_read(old, new, &workspace, &|more| {
        let done = done.fetch_add(more, Ordering::Relaxed).saturating_add(more);
        progress(done.min(total), total);
    })?;
    let opinion = match judge {
        Some(judge) if differences.is_empty() => Some(judge.opinion(&asked.stop)?),
        _ => None,
    };
    Ok(Verdict {
        differences,
        notes,
        only_arrays,
        opinion,
    })
}
