//! The constraints on a recommendation: limits on size, objects and memory, and changes that would
//! break the user's programs. An **object** is a file in a folder, or an object in a bucket.
//!
//! The limits on size and objects apply to the whole dataset, but a search looks at one array. So
//! this file also estimates the dataset's totals from that array's figures.
//!
//! - **INPUT** is the dataset that the user names. Without one, the data is generated.
//! - A `Problem` describes the search for one array's layout: the array, its workloads and reader,
//!   and the user's flags.
//! - The **tuned arrays** are those that get a search: the ones that `--array` names, or else the
//!   dataset's main arrays. The **rest** is everything else, such as coordinates.
//! - Arrays with the same axes, such as temperature and pressure on one grid, form a **group**. Its
//!   **leader** is searched first, and is normally the largest. The other arrays get the leader's
//!   chunks and shards, and may differ only in their codec.
//! - A **footprint** is what one array takes in a layout: stored bytes, files or objects, and
//!   memory for reading.
//! - A **gain** is the time before divided by the time after, so 2 means twice as fast.

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::record::Goal;
use chunkbench_report::advice::Violation;
use chunkbench_storage::{format, host};

use super::cost_model::CostModel;
use super::problem::Problem;
use super::rules::{DEFAULT_GROWTH, DEFAULT_OBJECTS, SLACK_BYTES};
use super::space::{self, adds_plugin};
use crate::Error;
use crate::measure::trials::Footprint;

/// The size of the index that a sparse matrix stores with each value.
const SPARSE_INDEX_BYTES: u64 = 4;

/// A reason not to choose a layout unless a flag allows it. They are ordered from the easiest to
/// live with to the hardest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Constraint {
    /// The dataset would take more bytes than [`Limits::size`].
    Size,
    /// The dataset would have more objects than [`Limits::objects`].
    Objects,
    /// Reading the array would take more memory than [`Limits::memory`].
    Memory,
    /// Programs could not open the HDF5 file without a plugin.
    Plugin,
    /// Programs would get a dense array in place of a sparse matrix.
    Dense,
}

/// Every constraint, from the easiest to live with to the hardest.
pub(super) const CONSTRAINTS: [Constraint; 5] = [
    Constraint::Size,
    Constraint::Objects,
    Constraint::Memory,
    Constraint::Plugin,
    Constraint::Dense,
];

/// The upper bounds that a recommended layout must keep. Each is a flag's value or a default.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// The most objects that the whole dataset may have: `--max-objects`.
    pub(super) objects: u64,
    /// The most bytes that the whole dataset may take in its store: `--max-size`.
    pub(super) size: u64,
    /// The most bytes of memory that a reader's buffers may take at once: `--max-memory`.
    pub(super) memory: u64,
}

/// Estimates the stored size of the whole dataset, if the array that is being searched takes
/// `bytes`. The estimate is what the size limit is compared with.
///
/// All tuned arrays are assumed to grow or shrink by the same factor, and the rest keeps its size.
/// For example, if this array is a quarter of the tuned bytes today and will take 10 MB, then the
/// tuned arrays will take 40 MB, and the rest is added to that.
fn dataset_size(problem: &Problem, bytes: u64) -> u64 {
    let fraction_of_tuned = problem.share.of_size;
    let tuned_bytes = (bytes as f64 / fraction_of_tuned) as u64;
    let rest_bytes = problem.share.rest_bytes;
    rest_bytes.saturating_add(tuned_bytes)
}

/// Estimates how many objects the whole dataset has, if the array that is being searched gets
/// `layout`, in which it has `objects` objects. The estimate is what the limit on objects is
/// compared with.
///
/// An array's **extra** objects are those beyond what it would have in one chunk. The other arrays
/// of the group, its siblings, will get the same chunks, so their extra objects are counted. Groups
/// that are still to be tuned are left room for as many extra objects for each byte.
fn dataset_objects(problem: &Problem, layout: &Layout, objects: u64) -> u64 {
    let share = &problem.share;
    if layout.format.features().one_file {
        return 1;
    }
    let Some(settled) = share.settled_objects else {
        return objects;
    };
    let setup = &problem.setup;
    let mut extra = layout.extra_objects(&setup.array.whole, setup.stored_values);
    for (shape, bytes) in &share.siblings {
        let stored_values = bytes / (setup.dtype.size() as u64 + SPARSE_INDEX_BYTES);
        extra = extra.saturating_add(layout.extra_objects(shape, stored_values));
    }
    settled.saturating_add((extra as f64 / share.of_objects).ceil() as u64)
}

/// Returns the value of `--max-size`, as far as it steers the search. `--goal size` finds the least
/// size whatever the limit, and only then holds it against the limit.
fn given_size(problem: &Problem) -> Option<u64> {
    let given = problem.spec.tuning.max_size;
    given.filter(|_| problem.goal() != Goal::Size)
}

impl Limits {
    /// Returns the limits that the user gave, and defaults for the others. `model` predicts how
    /// well each codec compresses the array.
    ///
    /// By default the size may grow by [`DEFAULT_GROWTH`], and reading may take a quarter of this machine's
    /// memory. The objects may number [`DEFAULT_OBJECTS`], or twice as many as the rest of the
    /// dataset has if that is more.
    pub(super) fn new(problem: &Problem, model: &CostModel) -> Self {
        // The sizes below are predicted for the chunks that zarr-python would choose.
        let usual_chunks = space::writers_default(problem, FormatName::Zarr3).chunks;
        let with_codec = |format: FormatName, codec| Layout {
            codec,
            chunks: usual_chunks.clone(),
            ..space::writers_default(problem, format)
        };
        let size_of = |layout: Layout| model.footprint(&layout.into()).bytes;
        // The array's stored size in INPUT. If that is unknown, or the data is generated, it is the
        // size with Zarr's default codec.
        let today = match &problem.setup.array.input {
            Some(input) if input.stored.bytes > 0 => input.stored.bytes,
            _ => size_of(with_codec(
                FormatName::Zarr3,
                format::writer(FormatName::Zarr3).default_codec(),
            )),
        };
        // INPUT may be compressed better than any codec that may be chosen, and a limit based on
        // its size would then rule them all out. So the limit is based on the smallest size that
        // those codecs reach, if that is larger than today's.
        let mut sizes = Vec::new();
        for &format in problem.formats {
            for codec in space::codecs(problem, format) {
                let layout = with_codec(format, codec);
                if !problem.spec.layouts.codecs.is_empty() || !adds_plugin(problem, &layout) {
                    sizes.push(size_of(layout));
                }
            }
        }
        let smallest_reachable = sizes.into_iter().min().unwrap_or(0);
        let usual = dataset_size(problem, today.max(smallest_reachable));
        let tuning = &problem.spec.tuning;
        let grown = ((usual as f64 * DEFAULT_GROWTH) as u64).max(usual.saturating_add(SLACK_BYTES));
        let settled_objects = problem.share.settled_objects.unwrap_or(0);
        Self {
            objects: tuning
                .max_objects
                .unwrap_or(DEFAULT_OBJECTS.max(settled_objects.saturating_mul(2))),
            size: given_size(problem).unwrap_or(grown),
            memory: tuning
                .max_memory
                .unwrap_or_else(|| host::memory().map_or(u64::MAX, |memory| memory / 4)),
        }
    }

    /// Returns only the limits that the user gave, with `u64::MAX` for the others. INPUT's current
    /// layout is judged by these, since our default limits are no reason to make a user change it.
    pub(super) fn given(problem: &Problem) -> Self {
        let tuning = &problem.spec.tuning;
        let [objects, size, memory] = [tuning.max_objects, given_size(problem), tuning.max_memory]
            .map(|limit| limit.unwrap_or(u64::MAX));
        Self {
            objects,
            size,
            memory,
        }
    }

    /// Returns whether the dataset stays within the limit on objects, if the array has `objects`
    /// objects in `layout`.
    ///
    /// An array that follows a leader always passes. It gets the leader's chunks, and the leader's
    /// search has already counted the objects of the whole group in those chunks.
    pub(super) fn allow_objects(&self, problem: &Problem, layout: &Layout, objects: u64) -> bool {
        problem.leader.is_some() || dataset_objects(problem, layout, objects) <= self.objects
    }

    /// Returns the constraints that a layout breaks, the hardest last. An empty list means that the
    /// layout may be recommended. A plugin is no obstacle if the user gave `--codec`, nor is a
    /// dense layout if a flag chose the encoding.
    pub(super) fn violated(
        &self,
        problem: &Problem,
        layout: &Layout,
        footprint: &Footprint,
    ) -> Vec<Constraint> {
        let applies = |constraint: &Constraint| match constraint {
            Constraint::Size => dataset_size(problem, footprint.bytes) > self.size,
            Constraint::Objects => !self.allow_objects(problem, layout, footprint.objects),
            Constraint::Memory => footprint.memory > self.memory,
            Constraint::Plugin => {
                problem.spec.layouts.codecs.is_empty() && adds_plugin(problem, layout)
            }
            Constraint::Dense => {
                layout.encoding == Encoding::Dense
                    && space::is_encoding_open(problem.spec, problem.setup.array)
            }
        };
        CONSTRAINTS.into_iter().filter(applies).collect()
    }

    /// Returns the error for when none of the layouts in `all` is allowed. It says which limit to
    /// relax, and how far.
    pub(super) fn explain(&self, problem: &Problem, all: &[(&Layout, Footprint)]) -> Error {
        // The error names the layout that is nearest to being allowed. Layouts are compared first
        // by the hardest constraint that they break, and then by the figure which that constraint
        // limits. The lowest is the nearest.
        let badness = |(layout, footprint): &&(&Layout, Footprint)| {
            let worst = self.violated(problem, layout, footprint).pop();
            let amount = match worst {
                Some(Constraint::Objects) => footprint.objects,
                Some(Constraint::Memory) => footprint.memory,
                _ => footprint.bytes,
            };
            (worst.map(|constraint| constraint as usize), amount)
        };
        let Some((layout, footprint)) = all.iter().min_by_key(badness) else {
            return Error::invalid("no layout could be tried");
        };
        let constraint = self
            .violated(problem, layout, footprint)
            .pop()
            .unwrap_or(Constraint::Size);
        let violation = constraint.violation(problem, layout, footprint);
        Error::invalid(format!(
            "no layout is within the limits: the nearest, {layout}, {}",
            violation.effect()
        ))
        .with_fix(format!("relax it: {}", violation.flag()))
    }
}

impl Constraint {
    /// Returns how a layout breaks this constraint, with the figures of the whole dataset.
    pub(super) fn violation(
        self,
        problem: &Problem,
        layout: &Layout,
        footprint: &Footprint,
    ) -> Violation {
        match self {
            Self::Size => Violation::Size(dataset_size(problem, footprint.bytes)),
            Self::Objects => {
                Violation::Objects(dataset_objects(problem, layout, footprint.objects))
            }
            Self::Memory => Violation::Memory(footprint.memory),
            Self::Plugin => Violation::Plugin(layout.codec.clone()),
            Self::Dense => Violation::Dense,
        }
    }
}
