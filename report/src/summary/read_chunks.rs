//! Finds which read chunks beat `--read-chunks default` on the same disk layout.
//!
//! *Read chunks* are the blocks in which a reader such as Dask asks for the array. They need not
//! match the chunks on disk.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. A *paired round* is a
//! round of one run in which both entries were timed.
//!
//! A *disk layout* is how the array is stored: format, chunks, shards and codec. A *gain* is the
//! speed-up of one choice of read chunks over `default` on one disk layout. A gain below 1 is a
//! loss.

use super::{directed, listed, scope};
use crate::rank::{Entry, LEVEL, MARGIN, Ranking, describe, group};
use crate::stats::{Ratio, holm, rounds_needed, sign_test};
use chunkbench_model::axis::Axis;

/// The result of testing one choice of read chunks against `default`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Significance {
    /// Faster by over 3%, in so many paired rounds that a sign test rules out luck.
    Faster,
    /// Slower by over 3%, by the same test.
    Slower,
    /// There were enough rounds for the test, and it found no difference.
    Alike,
    /// There are too few paired rounds for the test.
    Untested,
}

impl Significance {
    /// Returns the result in words, for a table.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Faster => "clearly faster",
            Self::Slower => "clearly slower",
            Self::Alike => "no clear difference",
            Self::Untested => "untested",
        }
    }
}

/// How much faster one choice of read chunks is than `default` on the same disk layout, and whether
/// the difference is clear.
#[derive(Clone, Debug)]
pub(crate) struct ReadChunksGain {
    /// The disk layout, with whatever else both sides share.
    pub(crate) layout: String,
    /// The value of `--read-chunks`.
    pub(crate) read_chunks: String,
    /// The default's time divided by this choice's: above 1 is faster.
    pub(crate) speedup: Ratio,
    /// Whether the difference is significant.
    pub(crate) outcome: Significance,
}

/// Compares each choice of read chunks in a ranking with `default`, in the order of the cases.
pub(crate) fn gains(ranking: &Ranking) -> Vec<ReadChunksGain> {
    let other_axes = || {
        ranking
            .choices
            .iter()
            .copied()
            .filter(|&axis| axis != Axis::ReadChunks)
    };
    let mut entries: Vec<&Entry> = ranking.entries.iter().collect();
    entries.sort_by_key(|entry| entry.cases[0].index);
    // Entries with equal keys come from one run, and differ only in their read chunks.
    let key = |entry: &&Entry| {
        (
            std::ptr::from_ref(entry.cases[0].run),
            other_axes()
                .map(|axis| axis.of(entry.case()).into_owned())
                .collect::<Vec<_>>(),
        )
    };
    let mut gains = Vec::new();
    // For each gain, the logarithm of the speed-up in each paired round.
    let mut logs = Vec::new();
    for layout in group(entries, key) {
        let Some(default) = layout
            .iter()
            .find(|entry| entry.case().read_chunks == "default")
        else {
            continue;
        };
        // The words `, read default`. Without them, the default entry's label names the disk
        // layout.
        let default_suffix = format!(
            ", {}",
            describe(Axis::ReadChunks, default.case()).unwrap_or_default()
        );
        for entry in layout
            .iter()
            .filter(|entry| entry.case().read_chunks != "default")
        {
            let Some(speedup) = default.ratio_to(entry) else {
                continue;
            };
            // `chunkbench tune` first times each layout briefly, in rounds of its own, and drops
            // ("screens out") the slow ones. A dropped entry has only those brief times, which
            // cannot be compared with the later times of an entry that was kept.
            if !speedup.paired && (default.screened_out || entry.screened_out) {
                continue;
            }
            gains.push(ReadChunksGain {
                layout: default.label.replacen(&default_suffix, "", 1),
                read_chunks: entry.case().read_chunks.clone(),
                speedup,
                outcome: Significance::Untested,
            });
            logs.push(default.log_ratios_to(entry));
        }
    }
    // Count the rounds that differ by more than the margin in the same direction as the median.
    // That direction is chosen after seeing the data, so the test is two-sided: its p-value is
    // doubled, and it counts as two tests in `needed`.
    let test = |(gain, logs): (&ReadChunksGain, &Vec<f64>)| {
        let beyond = logs
            .iter()
            .filter(|&&log| log * gain.speedup.value.ln().signum() > MARGIN.ln());
        2.0 * sign_test(beyond.count(), logs.len())
    };
    let p_values: Vec<f64> = gains.iter().zip(&logs).map(test).collect();
    let clear = holm(&p_values, LEVEL);
    let needed = rounds_needed(2 * gains.len(), LEVEL);
    for ((gain, logs), clear) in gains.iter_mut().zip(&logs).zip(clear) {
        gain.outcome = if clear && gain.speedup.value > 1.0 {
            Significance::Faster
        } else if clear {
            Significance::Slower
        } else if logs.len() >= needed {
            Significance::Alike
        } else {
            Significance::Untested
        };
    }
    gains
}

/// Returns a sentence that says whether one choice of read chunks wins across the disk layouts.
/// Returns `None` if the ranking compares no read chunks.
pub(super) fn read_chunks_sentence(ranking: &Ranking) -> Option<String> {
    let gains = gains(ranking);
    let layouts = group(&gains, |gain| &gain.layout).len();
    let count_of = |choice: &[&ReadChunksGain], outcome| {
        choice.iter().filter(|gain| gain.outcome == outcome).count()
    };
    // Best is a choice that wins and never loses, then the most wins, then the highest mean gain.
    let score = |choice: &[&ReadChunksGain]| {
        let mean = choice
            .iter()
            .map(|gain| gain.speedup.value.ln())
            .sum::<f64>()
            / choice.len() as f64;
        let faster = count_of(choice, Significance::Faster);
        let slower = count_of(choice, Significance::Slower);
        ((faster > 0 && slower == 0, faster), mean)
    };
    let choices = group(&gains, |gain| &gain.read_chunks);
    let best = choices.iter().max_by(|a, b| {
        score(a)
            .partial_cmp(&score(b))
            .unwrap_or(std::cmp::Ordering::Equal)
    })?;
    let chunks = &best[0].read_chunks;
    let layouts_where = |outcome| {
        let those = best.iter().filter(|gain| gain.outcome == outcome);
        listed(
            those.map(|gain| {
                let speed = Ratio::of(1.0, gain.speedup.value);
                format!("{} ({})", gain.layout, directed(speed, "faster", "slower"))
            }),
            4,
        )
    };
    let faster = count_of(best, Significance::Faster);
    let slower = count_of(best, Significance::Slower);
    let alike = count_of(best, Significance::Alike);
    let untested = count_of(best, Significance::Untested);
    let answer = if faster == layouts {
        let all = if layouts > 1 {
            "every disk layout: "
        } else {
            ""
        };
        format!(
            "read chunks {chunks} clearly beat default on {all}{}",
            layouts_where(Significance::Faster)
        )
    } else if faster > 0 && slower > 0 {
        let wins = layouts_where(Significance::Faster);
        let loses = layouts_where(Significance::Slower);
        format!(
            "no one rule wins across the disk layouts. Read chunks {chunks} clearly beat default on {wins}, and lose on {loses}"
        )
    } else if faster > 0 {
        let rest = if faster + alike == layouts {
            "make no clear difference on any other disk layout, so that one rule serves all"
        } else {
            "have too few paired rounds to tell on some other disk layouts"
        };
        format!(
            "read chunks {chunks} clearly beat default on {}, and {rest}",
            layouts_where(Significance::Faster)
        )
    } else if untested > 0 {
        let why = if best[0].speedup.paired {
            "too few rounds to test"
        } else {
            "unpaired, so untested"
        };
        format!(
            "by the medians alone ({why}), the best alternative to default is read chunks {chunks}, on {}",
            layouts_where(Significance::Untested)
        )
    } else {
        "no read chunks clearly beat default on any disk layout".into()
    };
    Some(format!("{}: {answer}.", scope(ranking)))
}
