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
    /// The arrays that got a new layout, because the user named them or the flags fit them.
    pub chosen: Vec<ArrayChange>,
    /// The number of all other arrays.
    pub others: usize,
    /// OUTPUT's size in its store.
    pub bytes: u64,
    /// The number of files or objects in OUTPUT.
    pub objects: u64,
    /// Whether OUTPUT was read back and found to hold the same as INPUT.
    pub verified: bool,
    /// What the dataset's own Python library, such as xarray, found when it compared OUTPUT with
    /// INPUT. The library is asked only if more than chunks and codecs changed.
    pub opinion: Option<Opinion>,
    /// The paths of the arrays that were copied, if INPUT's store cannot be listed. Such a store,
    /// like a web server, may hold more arrays than we found. `None` means that all of INPUT is
    /// known.
    pub only_arrays: Option<Vec<String>>,
    /// Remarks about OUTPUT for the user.
    pub notes: Vec<String>,
}

impl Applied {
    /// Summarizes a job whose OUTPUT is finished. `inventory` says which files were found at
    /// OUTPUT.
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
            notes: Vec::from_iter(inventory.foreign.left_alone_note()),
        }
    }
}
