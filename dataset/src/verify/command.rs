//! The entry point of `chunkbench verify`: it opens two datasets, OLD and NEW, and reports what
//! differs.
//!
//! chunkbench always compares the two itself. If they differ in more than chunks and codecs, the
//! *second judge* compares them too. That is the dataset's own Python library, such as xarray.
//!
//! With `--concat AXIS`, OLD is several files that are *joined*: they are read as one dataset, end
//! to end along that axis.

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
pub struct VerifyRequest {
    /// Where OLD is.
    pub old: DatasetAddress,
    /// Where NEW is.
    pub new: DatasetAddress,
    /// The memory, the threads and the folder for temporary files.
    pub resources: Resources,
    /// The Python in which the second judge runs, or `None` for `python3`.
    pub python: Option<Environment>,
    /// The signal to stop early, as on Ctrl-C.
    pub stop: Stop,
}

/// The result of a comparison.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The differences that chunkbench found.
    pub differences: Vec<Difference>,
    /// Remarks for the user on what was changed or left out when OLD's files were joined.
    pub notes: Vec<String>,
    /// The paths of the arrays that were compared, if a dataset's store cannot be listed. Such a
    /// store, like a web server, may hold more arrays than we found. `None` means that both
    /// datasets are fully known.
    pub only_arrays: Option<Vec<String>>,
    /// What the second judge found. It is `None` if the judge was not needed, or if chunkbench has
    /// found a difference itself.
    pub opinion: Option<Opinion>,
}

impl Verdict {
    /// Returns whether no judge has found a difference.
    pub fn is_same(&self) -> bool {
        let opinion = self.opinion.as_ref();
        self.differences.is_empty() && opinion.is_none_or(|opinion| opinion.differences.is_empty())
    }
}

/// Opens two datasets and compares them, without changing either. If the second judge is needed,
/// this also starts a Python process, and waits for its opinion unless chunkbench finds a
/// difference first.
///
/// `progress` is called with two numbers: about how many bytes have been compared, and how many
/// there are in all.
pub fn verify(request: &VerifyRequest, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Verdict> {
    let mut workspace =
        Workspace::within(&request.resources, &std::env::temp_dir(), &request.stop)?;
    let is_remote = |address: &DatasetAddress| StoreUrl::of_dataset(&address.url).is_remote();
    if is_remote(&request.old) || is_remote(&request.new) {
        workspace.expect_a_server();
    }
    // Returns a dataset's files and its contents. An error calls the dataset by its address, or by
    // `label` if the address is not safe to print.
    let open = |address: &DatasetAddress, label: &str| {
        let name_dataset =
            |error: Error| error.within(StoreUrl::of_dataset(&address.url).safe_name(label));
        let dataset = Dataset::open(address, &request.stop).map_err(name_dataset)?;
        dataset.set_pace(&workspace);
        let contents = dataset.contents(&workspace).map_err(name_dataset)?;
        Ok::<_, Error>((dataset, contents))
    };
    let [old_label, new_label] = SIDES;
    let (old_dataset, old) = open(&request.old, old_label)?;
    let (new_dataset, new) = open(&request.new, new_label)?;
    let notes = if old_dataset.is_view() {
        old_dataset.notes()
    } else {
        old.notes().to_vec()
    };
    let only_arrays = arrays_if_unlisted(&*old).or_else(|| arrays_if_unlisted(&*new));

    // The second judge works in another process, while we do our own comparison.
    let join = old_dataset.join_facts();
    let mut judge = None;
    // The judge's libraries open only HDF5 and Zarr, which are the formats that chunkbench can
    // write. If NEW had a read-only format, the libraries would fail to open it, and report it as
    // damaged.
    let can_be_judged = new.meta().format.features().writable;
    if can_be_judged && SecondJudge::is_needed(old.meta(), new.meta(), join.is_some()) {
        let python = request.python.as_ref();
        let started = SecondJudge::start(old.meta(), old_dataset.files, join, python, SIDES);
        // NEW is one file or store.
        started
            .running
            .begin_comparing(new_dataset.files[0].clone());
        judge = Some(started);
    }

    let mut total_bytes: u64 = 0;
    for (_, array) in new.meta().arrays() {
        total_bytes = total_bytes.saturating_add(uncompressed_bytes(array));
    }
    let compared_bytes = AtomicU64::new(0);
    let on_compared = |bytes: u64| {
        let before = compared_bytes.fetch_add(bytes, Ordering::Relaxed);
        progress(before.saturating_add(bytes).min(total_bytes), total_bytes);
    };
    let differences = compare_as_read(old, new, &workspace, &on_compared)?;
    let opinion = match judge {
        Some(judge) if differences.is_empty() => Some(judge.wait_for_opinion(&request.stop)?),
        _ => None,
    };
    Ok(Verdict {
        differences,
        notes,
        only_arrays,
        opinion,
    })
}
