//! What a recommendation may cost.

use chunkbench_model::layout::{FormatName, Layout};
use chunkbench_model::units;

use super::model::{Footprint, Model};
use super::problem::Problem;
use super::space::{self, Candidate};
use crate::{Error, format, host};

const DEFAULT_OBJECTS: u64 = 100_000;
/// How much larger than today a layout may be, or else a warm cache would always choose no compression.
const GROWTH: f64 = 1.25;
/// Metadata alone makes a tiny array's layouts differ by more than that.
const SLACK_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) objects: u64,
    pub(super) size: u64,
    pub(super) memory: u64,
}

impl Limits {
    pub(super) fn new(problem: &Problem, model: &Model) -> Self {
        let spec = problem.spec;
        let size_with = |format: FormatName, codec| {
            let layout = Layout { codec, ..space::writers_default(problem, format) };
            let layout = Layout { chunks: space::writers_default(problem, FormatName::Zarr3).chunks, ..layout };
            model.footprint(&Candidate { layout: layout.clone(), read_chunks: None }, model.codec(&layout)[0]).bytes
        };
        let today = problem.array.input.as_ref().map(|current| current.stored.bytes).filter(|&bytes| bytes > 0);
        let today =
            today.unwrap_or_else(|| size_with(FormatName::Zarr3, format::of(FormatName::Zarr3).default_codec()));
        // A default must not rule out every codec that was asked for.
        let sizes = problem
            .formats
            .iter()
            .flat_map(|&format| space::codecs(problem, format).into_iter().map(move |codec| (format, codec)));
        let least = sizes.map(|(format, codec)| size_with(format, codec)).min().unwrap_or(0);
        let usual = today.max(least);
        Self {
            objects: spec.tuning.max_objects.unwrap_or(DEFAULT_OBJECTS),
            size: spec
                .tuning
                .max_size
                .unwrap_or(((usual as f64 * GROWTH) as u64).max(usual.saturating_add(SLACK_BYTES))),
            memory: spec.tuning.max_memory.unwrap_or_else(|| host::memory().map_or(u64::MAX, |memory| memory / 4)),
        }
    }

    /// Whether all but the size is within the limits.
    pub(super) fn allow_but_for_size(&self, footprint: &Footprint) -> bool {
        footprint.objects <= self.objects && footprint.memory <= self.memory
    }

    pub(super) fn allow(&self, footprint: &Footprint) -> bool {
        self.allow_but_for_size(footprint) && footprint.bytes <= self.size
    }

    /// Says which limit to relax, and how far, given that none of these is allowed.
    pub(super) fn explain(&self, all: &[Footprint]) -> Error {
        let least = |figure: fn(&Footprint) -> u64, among: &dyn Fn(&&Footprint) -> bool| {
            all.iter().filter(among).map(figure).min()
        };
        let roomy = |bytes: u64| units::size(bytes + bytes / 10).replace(' ', "");
        let (flag, limit, needed) = if let Some(bytes) = least(|one| one.bytes, &|one| self.allow_but_for_size(one)) {
            ("--max-size", units::size(self.size), roomy(bytes))
        } else if let Some(memory) = least(|one| one.memory, &|one| one.objects <= self.objects) {
            ("--max-memory", units::size(self.memory), roomy(memory))
        } else {
            ("--max-objects", self.objects.to_string(), least(|one| one.objects, &|_| true).unwrap_or(1).to_string())
        };
        Error::invalid(format!("no layout is within the limits: {flag} is {limit}"))
            .with_fix(format!("relax it: {flag} {needed}"))
    }
}
