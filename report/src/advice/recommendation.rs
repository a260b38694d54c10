//! The facts of `tune`'s answer for a whole dataset. `summary.rs` puts them into words before the
//! dataset is rewritten, and `outcome.rs` afterwards.
//!
//! - INPUT is the user's dataset. Without one, `tune` works on generated data.
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - The **baseline** is the layout that the recommendation is compared with: INPUT's layout, or
//!   else the **writer's default**, which is what h5py or zarr-python makes when it is told
//!   nothing.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.
//! - A **reader** is the library that makes the timed reads, such as h5py.
//! - **Read chunks** are the blocks that one task of a reader reads, such as Dask's chunks.
//! - A **link** is a simulated network between the reader and the store, such as `--network cloud`.

use std::fmt;

use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::record::{Gain, Goal, ProgramGain};
use chunkbench_model::shape::join_named;
use chunkbench_model::units::{count, size};

use super::bill::Bill;
use super::remarks::Remark;
use crate::rank::group;

/// An array before or after the change. It prints as its layout and its read chunks.
#[derive(Clone, Debug)]
pub struct ArrayState {
    /// How the array is stored.
    pub layout: Layout,
    /// The read chunks as words that follow "read it", such as `without Dask`. `None` means the
    /// reader's default.
    pub read_chunks: Option<String>,
    /// The array's stored size in bytes, after compression.
    pub bytes: u64,
    /// How many files or objects the array has, counting one for the metadata of the dataset's
    /// root.
    pub objects: u64,
}

impl ArrayState {
    /// Describes the layout without its format, such as `chunks time=1,lat=91,lon=180, gzip:4`.
    /// `axes` has the names of the array's axes, if it has any.
    pub(super) fn in_words(&self, axes: &[String]) -> String {
        let layout = &self.layout;
        let is_dense = layout.encoding == Encoding::Dense;
        let spelled = |lengths: &[u64]| {
            if is_dense {
                join_named(lengths, axes)
            } else {
                format!("of {} values", count(lengths[0]))
            }
        };
        let mut parts = Vec::new();
        if !is_dense {
            parts.push(layout.encoding.to_string());
        }
        parts.push(match (&layout.chunks, &layout.shards) {
            (None, _) => "contiguous".to_owned(),
            (Some(chunks), None) => format!("chunks {}", spelled(chunks)),
            (Some(chunks), Some(shards)) => {
                format!("chunks {} in shards {}", spelled(chunks), spelled(shards))
            }
        });
        parts.push(if layout.codec.is_none() {
            "uncompressed".to_owned()
        } else {
            layout.codec.to_string()
        });
        parts.extend(
            layout
                .hdf5_page
                .map(|page| format!("pages of {}", size(page))),
        );
        parts.join(", ")
    }
}

impl fmt::Display for ArrayState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.read_chunks {
            Some(blocks) => write!(f, "{}, read {blocks}", self.layout),
            None => write!(f, "{}", self.layout),
        }
    }
}

/// What is recommended for one array: its state before and after, and how much of that was
/// measured.
#[derive(Clone, Debug)]
pub struct ArrayChange {
    /// The array's path, which is empty for generated data and for a store that is one array.
    pub array: String,
    /// The names of the array's axes, if it has any.
    pub axes: Vec<String>,
    /// The baseline: INPUT's layout, or else the writer's default.
    pub old: ArrayState,
    /// The recommendation.
    pub new: ArrayState,
    /// Whether `new` has INPUT's layout, so that the array needs no rewriting.
    pub is_kept: bool,
    /// Whether the array was timed. An untimed array just gets the layout that was chosen for
    /// another array with the same axes.
    pub is_timed: bool,
    /// Whether the size of `new` was measured, and not estimated.
    pub is_size_known: bool,
    /// About the seconds that writing the array in its new layout takes on this machine.
    pub write_s: f64,
}

/// What a whole dataset takes up in its store.
#[derive(Clone, Copy, Debug, Default)]
pub struct DatasetSize {
    /// The stored size.
    pub bytes: u64,
    /// The number of files or objects.
    pub objects: u64,
    /// Whether `bytes` was estimated, and not measured.
    pub is_estimate: bool,
}

impl fmt::Display for DatasetSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_estimate {
            f.write_str("about ")?;
        }
        f.write_str(&size(self.bytes))?;
        if self.objects > 1 {
            write!(f, " in {} objects", count(self.objects))?;
        }
        Ok(())
    }
}

/// All the facts that go into `tune`'s answer. The caller fills them in after the search.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Recommendation {
    /// The tuned arrays, of which there must be at least one. The first is the array that matters
    /// most, and was timed.
    pub arrays: Vec<ArrayChange>,
    /// The paths of the arrays that were not tuned, but get fewer chunks or objects.
    pub other_changes: Vec<String>,
    /// The dataset's size in the baseline.
    pub old_size: DatasetSize,
    /// The dataset's size in the recommended layouts.
    pub new_size: DatasetSize,
    /// The gain of each workload, and last the overall gain if there are several.
    pub gains: Vec<Gain>,
    /// The gains of the dataset's usual reads that were not among the workloads.
    pub usual_gains: Vec<Gain>,
    /// The gain to expect of the user's program.
    pub program: Option<ProgramGain>,
    /// What an object store charges. It is `None` if no price applies, as on a local disk.
    pub bill: Option<Bill>,
    /// Whether there is an INPUT. Otherwise the data was generated.
    pub has_input: bool,
    /// Whether the gains are over INPUT's layout, and not over the writer's default.
    pub baseline_is_current: bool,
    /// What the search made as small as it could.
    pub goal: Goal,
    /// Whether the budget ran out while promising layouts were still untimed.
    pub is_unsettled: bool,
    /// Whether the flags, OUTPUT's format or the limits rule out the present layout.
    pub is_forced: bool,
    /// The reader that the layouts were timed with.
    pub reader: String,
    /// The name of the link that the layouts were timed behind, if there was one.
    pub link: Option<String>,
    /// If the user gave no workloads, `tune` guessed from the array's axes what it is, and timed
    /// the usual reads of such an array. This is the guess, such as `an image`. It is `None` if the
    /// user chose the workloads.
    pub assumed_purpose: Option<String>,
    /// The remarks on the choice, the most important first.
    pub remarks: Vec<Remark>,
    /// A remark for the very end, where code to write the layout would follow. It says why `--emit`
    /// gave no code, or suggests that flag.
    pub closing: Option<Remark>,
    /// How many layouts got a predicted time.
    pub considered: usize,
    /// How many layouts were timed.
    pub timed: usize,
    /// How long the search took.
    pub spent_s: f64,
}

impl Recommendation {
    /// Returns whether any timed array gets another layout or other read chunks.
    pub(super) fn changes(&self) -> bool {
        self.arrays.iter().any(|array| {
            let is_same = array.old.layout == array.new.layout
                && array.old.read_chunks == array.new.read_chunks;
            array.is_timed && !is_same
        })
    }

    /// Returns what the layouts were timed with, such as `h5py reader`.
    pub(super) fn conditions(&self) -> String {
        match &self.link {
            Some(link) => format!("{} reader, simulated {link} link", self.reader),
            None => format!("{} reader", self.reader),
        }
    }

    /// Returns the sentences of the first `most` remarks that `is_shown` accepts. Several arrays
    /// may have the same remark, which is returned once.
    pub(super) fn remark_lines(&self, most: usize, is_shown: fn(&Remark) -> bool) -> Vec<String> {
        let shown = self.remarks.iter().filter(|remark| is_shown(remark));
        let sentences = group(shown.map(Remark::to_string), Clone::clone);
        sentences
            .into_iter()
            .take(most)
            .map(|mut same| same.swap_remove(0))
            .collect()
    }
}
