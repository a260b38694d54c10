//! The constraints on a recommendation: limits on size, objects and memory, and changes that would
//! break the user's programs. The limits apply to the whole dataset, not to one array.
//!
//! The **leader** is the largest array with the same axes, whose chunks the others get too.

use chunkbench_model::codec::CodecReader;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::volume;
use chunkbench_report::advice::Violation;
use chunkbench_storage::{format, host};

use super::cost_model::CostModel;
use super::problem::Problem;
use super::space;
use crate::Error;
use crate::measure::trials::Footprint;

/// The default of `--max-objects`.
const DEFAULT_OBJECTS: u64 = 100_000;
/// How much larger than today a dataset may be, or else a warm cache would always choose no
/// compression.
const GROWTH: f64 = 1.25;
/// How much larger a dataset may be for a large gain.
const STRETCHED_GROWTH: f64 = 2.0;
/// The growth that is always allowed, since metadata alone makes a tiny array's layouts differ.
const SLACK_BYTES: u64 = 16 << 10;

/// A reason not to choose a layout unless a flag allows it. They are ordered from the easiest to
/// live with to the hardest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Constraint {
    Size,
    Objects,
    Memory,
    /// Programs could not open the HDF5 file without a plugin.
    Plugin,
    /// Programs would get a dense array in place of a sparse matrix.
    Dense,
}

pub(super) const CONSTRAINTS: [Constraint; 5] = [
    Constraint::Size,
    Constraint::Objects,
    Constraint::Memory,
    Constraint::Plugin,
    Constraint::Dense,
];

/// The most files or objects and stored bytes of the dataset, and the most memory for reading it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) objects: u64,
    pub(super) size: u64,
    /// The size that a large gain may take. It equals `size` if `--max-size` was given.
    pub(super) stretched_size: u64,
    pub(super) memory: u64,
}

/// Returns whether a layout needs an HDF5 plugin that INPUT does not.
pub(super) fn adds_plugin(problem: &Problem, layout: &Layout) -> bool {
    // The pairs compare in order, so a codec that only h5py opens ranks below one that neither
    // does.
    let needs = |layout: &Layout| {
        [CodecReader::Libhdf5, CodecReader::H5py].map(|reader| {
            layout.format == FormatName::Hdf5 && !layout.codec.opens_in(reader, layout.format)
        })
    };
    needs(layout)
        > problem
            .setup
            .array
            .input
            .as_ref()
            .map_or([false; 2], |input| needs(&input.original.layout))
}

/// Returns the size of the whole dataset, if its other chosen arrays change as this one does.
fn dataset_size(problem: &Problem, bytes: u64) -> u64 {
    problem
        .share
        .rest
        .bytes
        .saturating_add((bytes as f64 / problem.share.of_size) as u64)
}

/// Returns the objects of the whole dataset, if the arrays with the same axes get this layout too.
fn dataset_objects(problem: &Problem, layout: &Layout, objects: u64) -> u64 {
    if layout.format.features().one_file {
        return 1;
    }
    let of_sibling = |(shape, bytes): &(Vec<u64>, u64)| match layout.encoding {
        Encoding::Dense => {
            chunkbench_dataset::layout::clip(layout.clone(), shape).objects(shape, volume(shape))
                - 1
        }
        _ => layout.objects(shape, bytes / (problem.setup.dtype.size() as u64 + 4)) - 1,
    };
    let group = problem
        .share
        .siblings
        .iter()
        .map(of_sibling)
        .fold(objects, u64::saturating_add);
    problem
        .share
        .rest
        .objects
        .saturating_add((group as f64 / problem.share.of_objects) as u64)
}

impl Limits {
    /// Returns the limits that were given, and defaults for the others.
    pub(super) fn new(problem: &Problem, model: &CostModel) -> Self {
        // The array's size with a codec, in the chunks that zarr-python would choose.
        let usual_chunks = space::writers_default(problem, FormatName::Zarr3).chunks;
        let with_codec = |format: FormatName, codec| Layout {
            codec,
            chunks: usual_chunks.clone(),
            ..space::writers_default(problem, format)
        };
        let size_of = |layout: Layout| model.footprint(&layout.into()).bytes;
        let today = match &problem.setup.array.input {
            Some(input) if input.stored.bytes > 0 => input.stored.bytes,
            _ => size_of(with_codec(
                FormatName::Zarr3,
                format::writer(FormatName::Zarr3).default_codec(),
            )),
        };
        // A default limit must not rule out every codec that may be chosen.
        let mut sizes = Vec::new();
        for &format in problem.formats {
            for codec in space::codecs(problem, format) {
                let layout = with_codec(format, codec);
                if !problem.spec.layouts.codecs.is_empty() || !adds_plugin(problem, &layout) {
                    sizes.push(size_of(layout));
                }
            }
        }
        let usual = dataset_size(problem, today.max(sizes.into_iter().min().unwrap_or(0)));
        let tuning = &problem.spec.tuning;
        let grown = |growth: f64| {
            tuning
                .max_size
                .unwrap_or(((usual as f64 * growth) as u64).max(usual.saturating_add(SLACK_BYTES)))
        };
        Self {
            objects: tuning
                .max_objects
                .unwrap_or(DEFAULT_OBJECTS.max(problem.share.rest.objects.saturating_mul(2))),
            size: grown(GROWTH),
            stretched_size: grown(STRETCHED_GROWTH),
            memory: tuning
                .max_memory
                .unwrap_or_else(|| host::memory().map_or(u64::MAX, |memory| memory / 4)),
        }
    }

    /// Returns only the limits that were given. Default limits are for what we propose, and not for
    /// INPUT as it is.
    pub(super) fn given(problem: &Problem) -> Self {
        let tuning = &problem.spec.tuning;
        let [objects, size, memory] = [tuning.max_objects, tuning.max_size, tuning.max_memory]
            .map(|limit| limit.unwrap_or(u64::MAX));
        Self {
            objects,
            size,
            stretched_size: size,
            memory,
        }
    }

    /// Returns whether the dataset keeps the limit on objects. An array with a leader was counted
    /// with that one.
    pub(super) fn allow_objects(&self, problem: &Problem, layout: &Layout, objects: u64) -> bool {
        problem.leader.is_some() || dataset_objects(problem, layout, objects) <= self.objects
    }

    /// Returns the constraints that a layout breaks.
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

    /// Returns the error for when none of these layouts is allowed. It says which limit to relax,
    /// and how far.
    pub(super) fn explain(&self, problem: &Problem, all: &[(&Layout, Footprint)]) -> Error {
        // The nearest layout is the one whose hardest constraint is easiest, and broken by least.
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
