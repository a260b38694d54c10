//! `verify` as the command line calls it: from two addresses to what differs.

use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::workspace::Resources;
use chunkbench_storage::workspace::Workspace;

use super::readers_view::compare_as_read;
use super::{Difference, Opinion, Original, SIDES, SecondJudge, arrays_if_unlisted, total_bytes};
use crate::Error;
use crate::contents::Contents;
use crate::open::{Dataset, DatasetAddress};
use crate::python::Environment;
use crate::{Result, Stop};

/// The arguments of `chunkbench verify`.
#[derive(Clone, Debug)]
pub struct Verification {
    /// Where OLD is.
    pub old: DatasetAddress,
    /// Where NEW is.
    pub new: DatasetAddress,
    /// The memory, the threads and the folder for temporary files.
    pub resources: Resources,
    /// The Python in which the dataset's own library judges too.
    pub python: Option<Environment>,
    /// Stops it early.
    pub stop: Stop,
}

/// What a comparison found.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// All that differs.
    pub differences: Vec<Difference>,
    /// What joining the files of OLD changed or left out.
    pub notes: Vec<String>,
    /// If a side could not be listed and so may hold more, the arrays that were compared.
    pub only_arrays: Option<Vec<String>>,
    /// What the dataset's own library says, if more than layouts differ and our own check found nothing.
    pub opinion: Option<Opinion>,
}

/// Compares two datasets. `progress` is told about how many bytes are done, and of how many.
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
    let (total, done) = (total_bytes(new.meta()), AtomicU64::new(0));
    let notes = old.notes().to_vec();
    let only_arrays = arrays_if_unlisted(&*old).or_else(|| arrays_if_unlisted(&*new));
    let axis = asked.old.concat.as_deref();
    let mut judge = None;
    if SecondJudge::is_needed(old.meta(), new.meta(), axis) {
        let original = Original {
            dataset: old.meta(),
            places: old_files,
            axis,
        };
        let started = SecondJudge::start(original, asked.python.as_ref(), SIDES);
        started.offer(new_files[0].clone());
        judge = Some(started);
    }
    let differences = compare_as_read(old, new, &workspace, &|more| {
        progress(
            done.fetch_add(more, Ordering::Relaxed)
                .saturating_add(more)
                .min(total),
            total,
        );
    })?;
    let opinion = judge
        .filter(|_| differences.is_empty())
        .map(|judge| judge.opinion(&asked.stop))
        .transpose()?;
    Ok(Verdict {
        differences,
        notes,
        only_arrays,
        opinion,
    })
}
