//! The exact check: compares a reader's digests with the source's. A digest is a hash of all values
//! of a selection with their positions. If one differs, the selection is halved again and again to
//! find the wrong value.
//!
//! A **job** is a workload's list of selections, with the arithmetic to do on them. The **source**
//! holds the values from which every layout is written.
//!
//! A **workload** is a pattern of reads, such as `sum_axis0`. A **reader** is the library whose
//! reads are timed, such as h5py. A job's selections are also called its **steps**.

use std::time::{Duration, Instant};

use chunkbench_dataset::values::ValueSource;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::random::hash;
use chunkbench_model::shape::volume;
use chunkbench_model::workload::WorkloadJob;
use chunkbench_storage::workspace::Workspace;

use super::expected::Expected;
use super::oracle::{of_selections, part_of};
use crate::{Error, Result};

/// How long we go on halving a wrong selection, to tell the user more closely where it is wrong.
const SEARCH_TIME: Duration = Duration::from_secs(5);

/// The values that a reader must find in one layout, and the means to compute their digests.
pub(crate) struct Truth<'a> {
    pub(crate) source: &'a ValueSource,
    /// The threads that compute digests, and the signal that stops the run.
    pub(crate) workspace: &'a Workspace,
    /// Whether the layout is a sparse matrix. Such a layout leaves out zeros, so a -0.0 of the
    /// source may be read back as 0.0, which does not count as wrong.
    pub(crate) sparse_layout: bool,
}

/// A selection on which the reader and the source differ, and their digests of it.
struct Difference {
    selection: Selection,
    /// The reader's digest.
    found: u64,
    /// The source's digest.
    right: u64,
}

impl Truth<'_> {
    /// Fails unless a reader's digests of a job (`found`) equal the source's (in `expected`).
    ///
    /// If a digest differs, the error says where. To narrow the place down, this calls
    /// `read_digests`, which has the reader read smaller and smaller selections.
    pub(crate) fn check(
        &self,
        job: &WorkloadJob,
        expected: &Expected,
        found: &[u64],
        read_digests: &mut dyn FnMut(&WorkloadJob) -> Result<Vec<u64>>,
    ) -> Result<()> {
        if found.len() != job.steps.len() {
            let found = found.len();
            let right = job.steps.len();
            return Err(Error::invalid(format!(
                "wrong answer: it read {found} selections instead of {right}"
            )));
        }
        let right = |step: usize| expected.digests[step].in_layout(self.sparse_layout);
        let Some(step) = (0..found.len()).find(|&step| found[step] != right(step)) else {
            return Ok(());
        };
        let mut difference = Difference {
            selection: job.steps[step].clone(),
            found: found[step],
            right: right(step),
        };
        let start = Instant::now();
        // Halving also ends if the reader fails on a half, or reads both halves right. The error
        // then describes the smallest selection that was found to be wrong.
        while start.elapsed() < SEARCH_TIME
            && let Ok(Some(half)) = self.wrong_half(job, &difference.selection, read_digests)
        {
            difference = half;
        }
        self.workspace.stop.check()?;
        Err(Error::invalid(format!(
            "wrong answer: {}",
            difference.describe(self.source.dtype())
        )))
    }

    /// Reads each half of a selection alone, and returns the first half that is wrong. Returns
    /// `None` if both are right, or if the selection is a single value.
    fn wrong_half(
        &self,
        job: &WorkloadJob,
        selection: &Selection,
        read_digests: &mut dyn FnMut(&WorkloadJob) -> Result<Vec<u64>>,
    ) -> Result<Option<Difference>> {
        let Some(axis) = selection.0.iter().position(|pick| pick.count() > 1) else {
            return Ok(None);
        };
        let mut part = selection.positions();
        let count = selection.0[axis].count();
        for half in [0..count / 2, count / 2..count] {
            part[axis] = half;
            let mut job = job.with_steps(vec![part_of(selection, &part)]);
            let right = of_selections(self.source, &job.steps, self.workspace)?.digests[0];
            let right = right.in_layout(self.sparse_layout);
            if let Some(&found) = read_digests(&job)?.first().filter(|&&found| found != right) {
                return Ok(Some(Difference {
                    selection: job.steps.remove(0),
                    found,
                    right,
                }));
            }
        }
        Ok(None)
    }
}

impl Difference {
    /// Returns the text for the error: which selection is wrong and, if the selection is a single
    /// value, what was read and what should have been.
    fn describe(&self, dtype: Dtype) -> String {
        let as_slice_text = |pick: &Pick| match pick.bounds(&(0..pick.count())) {
            bounds if pick.count() == 1 => bounds.start.to_string(),
            bounds => format!("{}:{}", bounds.start, bounds.end),
        };
        let place = self
            .selection
            .0
            .iter()
            .map(as_slice_text)
            .collect::<Vec<_>>()
            .join(", ");
        if volume(&self.selection.shape()) != 1 {
            return format!(
                "values in [{place}] differ from the source's, or are in the wrong places"
            );
        }
        let [found, right] = [self.found, self.right]
            .map(|digest| show_bytes(dtype, &value_from_digest(digest).to_le_bytes()));
        format!("the value at [{place}] is {found} instead of {right}")
    }
}

/// Recovers the bits of a value from the digest of a selection that holds only that value.
///
/// Such a digest is `hash(bits, 0)`, or 0 if all bits are zero. `hash` adds a constant to the bits
/// and then mixes them, and both steps can be undone.
fn value_from_digest(digest: u64) -> u64 {
    // Undoes the mixing in `hash`, last step first. Each factor is the inverse, modulo 2^64, of a
    // factor in `hash`, and each pair of shifts undoes one shift.
    let unmix = |z: u64| {
        let z = (z ^ (z >> 31) ^ (z >> 62)).wrapping_mul(0x3196_42B2_D24D_8EC3);
        let z = (z ^ (z >> 27) ^ (z >> 54)).wrapping_mul(0x96DE_1B17_3F11_9089);
        z ^ (z >> 30) ^ (z >> 60)
    };
    if digest == 0 {
        0
    } else {
        // `unmix(hash(0, 0))` is the constant that `hash` added.
        unmix(digest).wrapping_sub(unmix(hash(0, 0)))
    }
}

/// Formats the value with these little-endian bytes, so that no other value of its type looks the
/// same.
pub(super) fn show_bytes(dtype: Dtype, bytes: &[u8]) -> String {
    let bits = bytes
        .iter()
        .rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let value = dtype.get(&bits.to_le_bytes());
    let unused_bits = 64 - 8 * dtype.size();
    match dtype.kind() {
        'u' => bits.to_string(),
        // Shifting up and back down extends the sign to 64 bits.
        'i' => ((bits << unused_bits).cast_signed() >> unused_bits).to_string(),
        // NaNs differ only in their bits, so the bits are shown too.
        _ if value.is_nan() => format!("NaN ({bits:#x})"),
        _ if dtype == Dtype::F64 => format!("{value:?}"),
        _ => format!("{:?}", value as f32),
    }
}
