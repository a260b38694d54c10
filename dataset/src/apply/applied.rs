//! The summary of a finished `apply`, which the command line prints.

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;

use super::job::ApplyJob;
use super::output::Inventory;
use crate::verify::{self, Opinion};

/// One array whose layout has changed.
#[derive(Clone, Debug)]
pub struct ArrayChange {
    /// The array's path in the dataset.
    pub path: String,
    /// The array's layout in INPUT.
    pub old: Layout,
    /// The array's layout in OUTPUT.
    pub new: Layout,
}

/// The summary of a finished `apply`.
#[derive(Clone, Debug)]
pub struct Applied {
    /// OUTPUT's format.
    pub format: FormatName,
    /// The arrays that were chosen for a new layout.
    pub chosen: Vec<ArrayChange>,
    /// The number of arrays that were not chosen.
    pub others: usize,
    /// OUTPUT's size in its store.
    pub bytes: u64,
    /// The number of files or objects in OUTPUT.
    pub objects: u64,
    /// Whether OUTPUT was read back and found to hold the same as INPUT.
    pub verified: bool,
    /// The verdict of the dataset's own library, which is asked if more than chunks and codecs
    /// changed.
    pub opinion: Option<Opinion>,
    /// If INPUT could not be listed and so may hold more, the arrays that were copied.
    pub only_arrays: Option<Vec<String>>,
    /// Remarks about OUTPUT for the user.
    pub notes: Vec<String>,
}

impl Applied {
    /// Summarizes a job whose OUTPUT has been published.
    pub(super) fn new(job: &ApplyJob, inventory: &Inventory, opinion: Option<Opinion>) -> Self {
        let chosen = job
            .target
            .changes
            .iter()
            .map(|change| ArrayChange {
                path: change.array.path.clone(),
                old: change.old.clone(),
                new: change.new.clone(),
            })
            .collect();
        Self {
            format: job.target.dataset.format,
            others: job.target.others,
            chosen,
            bytes: inventory.ours.bytes,
            objects: inventory.ours.objects,
            verified: !job.request.no_verify,
            opinion,
            only_arrays: verify::arrays_if_unlisted(&*job.input),
            notes: Vec::from_iter(inventory.foreign.left_alone()),
        }
    }
}
