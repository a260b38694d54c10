//! Tiers: which entries cannot be told from the best one that is left.

use super::Entry;
use crate::stats::{holm, log_ratios, rounds_needed, sign_test};

/// An entry must be slower than this many times the leader to leave its tier.
pub const MARGIN: f64 = 1.03;
/// The chance of calling a difference clear when there is none.
pub(crate) const LEVEL: f64 = 0.05;

/// Gives a tier to each entry that has enough paired rounds. The entries are sorted by median.
pub(super) fn assign(entries: &mut [Entry]) {
    let mut left: Vec<&mut Entry> = entries.iter_mut().filter(|entry| !entry.screened_out).collect();
    let needed = rounds_needed(left.len().saturating_sub(1), LEVEL);
    left.retain(|entry| entry.times.len() >= needed);

    let mut tier = 1;
    while let Some((leader, rest)) = left.split_first_mut() {
        leader.tier = Some(tier);
        let ratios: Vec<Vec<f64>> = rest.iter().map(|entry| log_ratios(&entry.times, &leader.times)).collect();
        let test = |logs: &Vec<f64>| sign_test(logs.iter().filter(|&&log| log > MARGIN.ln()).count(), logs.len());
        let slower = holm(&ratios.iter().map(test).collect::<Vec<_>>(), LEVEL);
        let next = slower.iter().position(|&slower| slower).unwrap_or(rest.len());
        for (entry, logs) in rest[..next].iter_mut().zip(&ratios) {
            // Layouts of different batches share no round, so nothing says that they are alike.
            entry.tier = (logs.len() >= needed).then_some(tier);
        }
        left.drain(..=next);
        tier += 1;
    }
}
