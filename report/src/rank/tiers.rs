//! Sorts a ranking's entries into tiers. The fastest entry that is left *leads* a tier, and those
//! that are not clearly slower than it share that tier.
//!
//! "Clearly" means by a statistical test over paired rounds, which are rounds of one run in which
//! both entries were timed.
//!
//! An *entry* is one row of a ranking: a layout with its times. A *round* times every entry once.
//!
//! An entry is *screened out* if the run dropped it as slow after the first few rounds. Such an
//! entry gets no tier.

use super::entry::Entry;
use crate::stats::{log_ratios, no_overlap_test, rounds_needed, sign_test, step_down};

/// An entry leaves its leader's tier only if its time is over this many times the leader's time. So
/// a difference of up to 3% never counts.
pub const MARGIN: f64 = 1.03;
/// The significance level: the accepted chance of calling a difference clear when there is none.
pub(crate) const LEVEL: f64 = 0.05;

/// Returns the number of comparisons among this many entries. Many comparisons make a false finding
/// more likely, so p-values are multiplied by this number.
///
/// The leader is picked after seeing the times, and any entry could have led any other. So each
/// pair counts in both directions, which gives n * (n - 1).
fn comparisons(entries: usize) -> usize {
    entries.saturating_mul(entries.saturating_sub(1))
}

/// Returns the number of paired rounds that the sign test needs to tell this many entries apart.
/// With slightly fewer rounds, an entry leaves a tier only if all its times are above all the
/// leader's.
pub fn rounds_for_tiers(entries: usize) -> usize {
    rounds_needed(comparisons(entries), LEVEL)
}

/// Returns the chance that an entry as fast as the leader would look this much slower. `logs` are
/// the logarithms of its time divided by the leader's, for each paired round.
fn p_value(entry: &Entry, leader: &Entry, logs: &[f64]) -> f64 {
    let slowest = leader
        .times
        .iter()
        .map(|&(_, time)| time)
        .fold(0.0, f64::max);
    if entry.times.iter().all(|&(_, time)| time > slowest * MARGIN) {
        // Every time of the entry is above every time of the leader, which is stronger evidence
        // than the sign test uses. Given enough rounds, the sign test would call such an entry
        // slower as well. So having a second test adds no false findings.
        return no_overlap_test(logs.len());
    }
    let slower_rounds = logs.iter().filter(|&&log| log > MARGIN.ln()).count();
    sign_test(slower_rounds, logs.len())
}

/// Gives a tier to each entry that has enough paired rounds. `entries` must be sorted by median.
///
/// Each pass makes the fastest remaining entry the leader of a new tier. The entries after the
/// leader join that tier, up to the first entry that is clearly slower, which leads the next tier.
pub(super) fn assign(entries: &mut [Entry]) {
    let mut unassigned: Vec<&mut Entry> = entries
        .iter_mut()
        .filter(|entry| !entry.screened_out)
        .collect();
    // The rounds needed to test each of the other entries against one leader.
    let needed = rounds_needed(unassigned.len().saturating_sub(1), LEVEL);
    unassigned.retain(|entry| entry.times.len() >= needed);

    let mut tier = 1;
    while let Some((leader, rest)) = unassigned.split_first_mut() {
        leader.tier = Some(tier);
        let ratios: Vec<Vec<f64>> = rest
            .iter()
            .map(|entry| log_ratios(&entry.times, &leader.times))
            .collect();
        let p_values: Vec<f64> = rest
            .iter()
            .zip(&ratios)
            .map(|(entry, logs)| p_value(entry, leader, logs))
            .collect();
        // Holm's correction. An entry that was found slower could not have been the leader, so each
        // step counts only the comparisons among the undecided entries and the leader (`+ 1`).
        let slower = step_down(&p_values, LEVEL, |undecided| comparisons(undecided + 1));
        let next_leader = slower
            .iter()
            .position(|&slower| slower)
            .unwrap_or(rest.len());
        for (entry, logs) in rest[..next_leader].iter_mut().zip(&ratios) {
            // A run may time its layouts in separate batches, which share no round. Without enough
            // shared rounds, nothing shows that the entry is like the leader, so it gets no tier.
            entry.tier = (logs.len() >= needed).then_some(tier);
        }
        unassigned.drain(..=next_leader);
        tier += 1;
    }
}
