//! Recognises copies of one run, so that it counts once however many files hold it.
//!
//! A *run* is one saved result, and a *sample* is one timing in it. A run is saved several times
//! while it is going, so its copies may differ in how many samples they have.

use std::collections::HashMap;

use jiff::Timestamp;

use chunkbench_model::record::{Run, State};

/// A spreadsheet may have rounded a time by this fraction of it.
const RELATIVE_ROUNDING: f64 = 1e-3;
/// A spreadsheet may also have rounded a time by this many seconds.
const ABSOLUTE_ROUNDING_S: f64 = 1e-6;

/// Returns whether `a` and `b` are copies of the same run. A copy may have been saved earlier, have
/// gone through a CSV or have lost rows. So the two need only agree on their id, start, commit and
/// machine, and one must hold the other's samples unless either is unfinished.
pub(crate) fn same_run(a: &Run, b: &Run) -> bool {
    /// Returns whether two runs have the same value, or one of them does not record it.
    fn agree_where_known<T: PartialEq>(
        a: &Run,
        b: &Run,
        known: impl Fn(&Run) -> Option<T>,
    ) -> bool {
        known(a).zip(known(b)).is_none_or(|(a, b)| a == b)
    }
    let is_same_start = a.run_id == b.run_id
        && agree_where_known(a, b, |run| run.started_at.parse::<Timestamp>().ok())
        && agree_where_known(a, b, |run| Some(run.git.as_ref()?.commit.clone()))
        && agree_where_known(a, b, |run| {
            Some(run.host.machine.clone()).filter(|name| !name.is_empty())
        });
    // `chunkbench tune` drops samples as it goes. A copy that was saved while the run was going may
    // thus hold samples that the final copy lacks, so its samples are not compared.
    let is_early_save = a.state == State::Running || b.state == State::Running;
    is_same_start && (is_early_save || has_samples_of(a, b) || has_samples_of(b, a))
}

/// Returns whether `whole` has every sample of `part`, going by round and time, and allowing for
/// rounding.
///
/// A round is one pass in which each case is timed once, and every sample has its round's number.
fn has_samples_of(whole: &Run, part: &Run) -> bool {
    /// Returns the round and the seconds of each sample.
    fn samples(run: &Run) -> impl Iterator<Item = (u32, f64)> {
        run.cases
            .iter()
            .flat_map(|case| &case.samples)
            .map(|sample| (sample.round, sample.elapsed_s))
    }
    let mut known: Vec<_> = samples(whole).collect();
    known.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    samples(part).all(|(round, time)| {
        let slack = time * RELATIVE_ROUNDING + ABSOLUTE_ROUNDING_S;
        // Find the first sample at or above the lowest time that would match, by binary search. It
        // matches if it is not above the highest such time.
        let nearest = known.get(known.partition_point(|&other| other < (round, time - slack)));
        nearest.is_some_and(|&other| other <= (round, time + slack))
    })
}

/// Returns a key that is greater for the better copy of a run. The tuple compares from left to
/// right: a copy is better if it lost no rows, then if it is finished, then if it has more samples,
/// and last if it has the run's settings (`spec`), which JSON keeps and CSV does not.
fn completeness(run: &Run) -> impl Ord + use<> {
    let samples: usize = run.cases.iter().map(|case| case.samples.len()).sum();
    (
        !run.truncated,
        run.state != State::Running,
        samples,
        !run.spec.is_empty(),
    )
}

/// Returns a flag for each run, which is false if the run is a copy to ignore. The most complete
/// copy of a run is the one that counts. The first such copy wins a tie.
pub fn counted<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<bool> {
    let mut is_counted = Vec::new();
    // For each run id, the best copy so far of each distinct run with that id, and the copy's
    // index.
    let mut by_id: HashMap<&str, Vec<(usize, &Run)>> = HashMap::new();
    for (place, run) in runs.into_iter().enumerate() {
        let kept = by_id.entry(&run.run_id).or_default();
        is_counted.push(true);
        match kept.iter_mut().find(|(_, other)| same_run(run, other)) {
            Some(other) if completeness(run) > completeness(other.1) => {
                let (replaced, _) = std::mem::replace(other, (place, run));
                is_counted[replaced] = false;
            }
            Some(_) => is_counted[place] = false,
            None => kept.push((place, run)),
        }
    }
    is_counted
}
