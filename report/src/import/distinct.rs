//! Recognises copies of one run, so that it counts once however many files hold it.

use std::collections::HashMap;

use jiff::Timestamp;

use chunkbench_model::record::{Run, State};

/// A spreadsheet may have rounded a time by this fraction of it.
const RELATIVE_ROUNDING: f64 = 1e-3;
/// A spreadsheet may also have rounded a time by this many seconds.
const ABSOLUTE_ROUNDING_S: f64 = 1e-6;

/// Whether two runs are copies of one, even if one was saved earlier, went through a CSV or lost
/// rows.
pub(crate) fn same_run(a: &Run, b: &Run) -> bool {
    /// Whether two runs have the same value, or one of them does not record it.
    fn agree<T: PartialEq>(a: &Run, b: &Run, known: impl Fn(&Run) -> Option<T>) -> bool {
        known(a).zip(known(b)).is_none_or(|(a, b)| a == b)
    }
    let is_same_start = a.run_id == b.run_id
        && agree(a, b, |run| run.started_at.parse::<Timestamp>().ok())
        && agree(a, b, |run| Some(run.git.as_ref()?.commit.clone()))
        && agree(a, b, |run| {
            Some(run.host.machine.clone()).filter(|name| !name.is_empty())
        });
    // `tune` drops samples as it goes, so an earlier save may hold some that the last one lacks.
    let is_early_save = a.state == State::Running || b.state == State::Running;
    is_same_start && (is_early_save || has_samples_of(a, b) || has_samples_of(b, a))
}

/// Whether `whole` has every sample of `part`, going by round and time, and allowing for rounding.
fn has_samples_of(whole: &Run, part: &Run) -> bool {
    /// The round and the seconds of each sample.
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
        let nearest = known.get(known.partition_point(|&other| other < (round, time - slack)));
        nearest.is_some_and(|&other| other <= (round, time + slack))
    })
}

/// A key that orders the copies of one run by how much they hold. Only JSON has the settings.
fn completeness(run: &Run) -> impl Ord + use<> {
    let samples: usize = run.cases.iter().map(|case| case.samples.len()).sum();
    (
        !run.truncated,
        run.state != State::Running,
        samples,
        !run.spec.is_empty(),
    )
}

/// Says for each run whether it counts. Of a run's copies, only the first most complete one does.
pub fn counted<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<bool> {
    let mut counts = Vec::new();
    let mut by_id: HashMap<&str, Vec<(usize, &Run)>> = HashMap::new();
    for (place, run) in runs.into_iter().enumerate() {
        let kept = by_id.entry(&run.run_id).or_default();
        counts.push(true);
        match kept.iter_mut().find(|(_, other)| same_run(run, other)) {
            Some(other) if completeness(run) > completeness(other.1) => {
                let (replaced, _) = std::mem::replace(other, (place, run));
                counts[replaced] = false;
            }
            Some(_) => counts[place] = false,
            None => kept.push((place, run)),
        }
    }
    counts
}
