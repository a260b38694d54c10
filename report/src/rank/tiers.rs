//! Sorts a ranking's entries into tiers. The fastest entry that is left *leads* a tier, and those
//! that are not clearly slower than it share that tier.
//!
//! "Clearly" means by a statistical test over paired rounds, which are rounds of one run in which
//! both entries were timed.
//!
//! An *entry* is one row of a ranking: a layout with its times. A *round* times every entry once.

use super::entry::Entry;
use crate::stats::{log_ratios, no_overlap_test, rounds_needed, sign_test, step_down};

/// An entry must be slower than this many times the leader to leave its tier.
pub const MARGIN: f64 = 1.03;
/// The chance of calling a difference clear when there is none.
pub(crate) const LEVEL: f64 = 0.05;

/// Returns the number of comparisons to correct for, among this many entries. The data chose the
/// leader, and any entry could have led any other, so each pair counts in both directions.
fn comparisons(entries: usize) -> usize {
    entries.saturating_mul(entries.saturating_sub(1))
}

/// Returns the number of paired rounds that the sign test needs for this many entries. With a few
/// less, an entry leaves a tier only if its times do not overlap with the leader's at all.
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
        // The sign test finds such an entry slower too, if it has enough rounds to find anything.
        // So the two tests together err no more often than one.
        return no_overlap_test(logs.len());
    }
    let slower_rounds = logs.iter().filter(|&&log| log > MARGIN.ln()).count();
    sign_test(slower_rounds, logs.len())
}

/// Gives a tier to each entry that has enough paired rounds. `entries` must be sorted by median.
pub(super) fn assign(entries: &mut [Entry]) {
    let mut unassigned: Vec<&mut Entry> = entries
        .iter_mut()
        .filter(|entry| !entry.screened_out)
        .collect();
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
        // An entry found slower could not have led, so it no longer counts against the rest.
        let slower = step_down(&p_values, LEVEL, |undecided| comparisons(undecided + 1));
        let next_leader = slower
            .iter()
            .position(|&slower| slower)
            .unwrap_or(rest.len());
        for (entry, logs) in rest[..next_leader].iter_mut().zip(&ratios) {
            // Layouts of different batches share no round, so nothing says that they are alike.
            entry.tier = (logs.len() >= needed).then_some(tier);
        }
        unassigned.drain(..=next_leader);
        tier += 1;
    }
}
