//! Which read chunks beat `default`: the question that the Dask chunk grid script asks.

use super::{factor, listed, scope};
use crate::rank::{Entry, LEVEL, MARGIN, Ranking, describe, group};
use crate::stats::{Ratio, holm, rounds_needed, sign_test};
use chunkbench_model::axis::Axis;

/// How some read chunks fare against `default`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Faster by over 3%, by the test that tiers use.
    Faster,
    /// Slower by that test.
    Slower,
    /// Neither.
    Alike,
    /// There are too few paired rounds for the test.
    Untested,
}

impl Outcome {
    /// In words.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Faster => "clearly faster",
            Self::Slower => "clearly slower",
            Self::Alike => "no clear difference",
            Self::Untested => "untested",
        }
    }
}

/// One choice of read chunks against `default` on the same disk layout.
#[derive(Clone, Debug)]
pub(crate) struct Gain {
    /// The disk layout, with whatever else both sides share.
    pub(crate) layout: String,
    /// The read chunks as asked.
    pub(crate) read_chunks: String,
    /// The default's time over theirs: above 1 is faster.
    pub(crate) speedup: Ratio,
    /// What the test says.
    pub(crate) outcome: Outcome,
}

/// Every such comparison in a ranking, in the order of the grid.
pub(crate) fn gains(ranking: &Ranking) -> Vec<Gain> {
    let others = || {
        ranking
            .choices
            .iter()
            .copied()
            .filter(|&axis| axis != Axis::ReadChunks)
    };
    let mut entries: Vec<&Entry> = ranking.entries.iter().collect();
    entries.sort_by_key(|entry| entry.cases[0].index);
    let key = |entry: &&Entry| {
        (
            std::ptr::from_ref(entry.cases[0].run),
            others()
                .map(|axis| axis.of(entry.case()).into_owned())
                .collect::<Vec<_>>(),
        )
    };
    let (mut gains, mut logs) = (Vec::new(), Vec::new());
    for layout in group(entries, key) {
        let Some(default) = layout
            .iter()
            .find(|entry| entry.case().read_chunks == "default")
        else {
            continue;
        };
        let part = format!(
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
            // `tune` screens each candidate in rounds of its own, which say nothing about a finalist.
            if !speedup.paired && (default.screened_out || entry.screened_out) {
                continue;
            }
            let (layout, read_chunks) = (
                default.label.replacen(&part, "", 1),
                entry.case().read_chunks.clone(),
            );
            gains.push(Gain {
                layout,
                read_chunks,
                speedup,
                outcome: Outcome::Untested,
            });
            logs.push(default.log_ratios_to(entry));
        }
    }
    // The side is chosen after seeing the data, so each test counts for both.
    let test = |(gain, logs): (&Gain, &Vec<f64>)| {
        let beyond = logs
            .iter()
            .filter(|&&log| log * gain.speedup.value.ln().signum() > MARGIN.ln());
        2.0 * sign_test(beyond.count(), logs.len())
    };
    let clear = holm(
        &gains.iter().zip(&logs).map(test).collect::<Vec<_>>(),
        LEVEL,
    );
    let needed = rounds_needed(2 * gains.len(), LEVEL);
    for ((gain, logs), clear) in gains.iter_mut().zip(&logs).zip(clear) {
        gain.outcome = match clear {
            true if gain.speedup.value > 1.0 => Outcome::Faster,
            true => Outcome::Slower,
            false if logs.len() >= needed => Outcome::Alike,
            false => Outcome::Untested,
        };
    }
    gains
}

/// Whether one choice of read chunks wins across the disk layouts, if the ranking compares any.
pub(super) fn rule(ranking: &Ranking) -> Option<String> {
    let gains = gains(ranking);
    let layouts = group(&gains, |gain| &gain.layout).len();
    let with = |rule: &[&Gain], outcome| rule.iter().filter(|gain| gain.outcome == outcome).count();
    let score = |rule: &[&Gain]| {
        let mean = rule.iter().map(|gain| gain.speedup.value.ln()).sum::<f64>() / rule.len() as f64;
        let (faster, slower) = (with(rule, Outcome::Faster), with(rule, Outcome::Slower));
        ((faster > 0 && slower == 0, faster), mean)
    };
    let rules = group(&gains, |gain| &gain.read_chunks);
    let best = rules.iter().max_by(|a, b| {
        score(a)
            .partial_cmp(&score(b))
            .unwrap_or(std::cmp::Ordering::Equal)
    })?;
    let chunks = &best[0].read_chunks;
    let on = |outcome| {
        let those = best.iter().filter(|gain| gain.outcome == outcome);
        listed(
            those.map(|gain| format!("{} ({}x)", gain.layout, factor(gain.speedup.value))),
            4,
        )
    };
    let [faster, slower, alike, untested] = [
        Outcome::Faster,
        Outcome::Slower,
        Outcome::Alike,
        Outcome::Untested,
    ]
    .map(|outcome| with(best, outcome));
    let answer = if faster == layouts {
        let all = if layouts > 1 {
            "every disk layout: "
        } else {
            ""
        };
        format!(
            "read chunks {chunks} clearly beat default on {all}{}",
            on(Outcome::Faster)
        )
    } else if faster > 0 && slower > 0 {
        let (wins, loses) = (on(Outcome::Faster), on(Outcome::Slower));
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
            on(Outcome::Faster)
        )
    } else if untested > 0 {
        let why = if best[0].speedup.paired {
            "too few rounds to test"
        } else {
            "unpaired, so untested"
        };
        format!(
            "by the medians alone ({why}), the best alternative to default is read chunks {chunks}, on {}",
            on(Outcome::Untested)
        )
    } else {
        "no read chunks clearly beat default on any disk layout".into()
    };
    Some(format!("{}: {answer}.", scope(ranking)))
}
