//! Puts gains into words, so that the terminal and the page give one comparison one figure.
//!
//! A *gain* is a time before divided by the time after: from 6 s to 2 s is a gain of 3. `tune`
//! *promises* a gain from its own timings. Once it has written OUTPUT, the dataset in the new
//! layout, it *measures* the gain there. An *entry* is a row of a ranking.

use chunkbench_model::record::{Gain, Run};
use chunkbench_model::text::printable;
use chunkbench_model::units::size;

use super::wording::{directed, listed, rough};
use crate::rank::{Entry, Ranking};

/// If the high end of a gain's interval is more than this many times its low end, the user is given
/// a bound and not a figure.
const WIDEST_USEFUL_INTERVAL: f64 = 2.5;
/// Two figures are worth telling apart if one is over this many times the other.
const NOTICEABLE: f64 = 1.05;
/// The most reads that a headline names.
const MOST_READS: usize = 4;

/// Why a ratio may differ from that of the times beside it.
pub const PAIRED_RATIOS: &str = "Speeds compare times that were taken side by side, round by round, \
                                 so they can differ from the ratio of the median times.";

/// Returns whether an interval of a gain is too wide for the figure in its middle to be useful.
pub(crate) fn is_too_wide((low, high): (f64, f64)) -> bool {
    high > WIDEST_USEFUL_INTERVAL * low
}

/// Returns a gain in words, such as `3.0x faster` or `at least 40x slower`. A read is called faster
/// or slower only if all that is known of its gain lies on one side of 1. If the gain has no
/// interval, or too wide a one, only a bound is given.
pub fn change(gain: &Gain) -> String {
    let (low, high) = match gain.interval {
        Some(interval) => interval,
        None if gain.at_least && gain.at_most => return "too slow to compare".into(),
        None if gain.at_least => (gain.gain, f64::INFINITY),
        None if gain.at_most => (0.0, gain.gain),
        None => (gain.gain, gain.gain),
    };
    let about = if gain.estimate { "about " } else { "" };
    match is_too_wide((low, high)) {
        true if low > 1.0 => format!("at least {}x faster", rough(low)),
        true if high < 1.0 => format!("at least {}x slower", rough(high.recip())),
        true => "an unknown change".into(),
        false if low > 1.0 => format!("{about}{}x faster", rough(gain.gain)),
        false if high < 1.0 => format!("{about}{}x slower", rough(gain.gain.recip())),
        false => "no clear change".into(),
    }
}

/// Returns a workload's gain as part of a sentence, such as `3.0x faster for a map`.
pub(crate) fn change_for_a_read(gain: &Gain) -> String {
    format!("{} for {}", change(gain), gain.words)
}

/// Returns a gain in words with its interval if it has a useful one, such as `41x faster (34 to
/// 49)`.
pub fn change_with_interval(gain: &Gain) -> String {
    let words = change(gain);
    let (low, high) = match gain.interval.filter(|&interval| !is_too_wide(interval)) {
        Some((low, high)) if low > 1.0 => (low, high),
        Some((low, high)) if high < 1.0 => (high.recip(), low.recip()),
        _ => return words,
    };
    format!("{words} ({} to {})", rough(low), rough(high))
}

/// Returns whether two figures with this ratio are worth telling apart.
pub(crate) fn is_noticeable(ratio: f64) -> bool {
    ratio.ln().abs() > NOTICEABLE.ln()
}

/// Returns the gain of a whole program in words. It has no interval, so a small one is no change.
pub fn change_of_a_program(gain: f64) -> String {
    if !is_noticeable(gain) {
        return "about as fast".into();
    }
    change(&Gain {
        gain,
        ..Gain::default()
    })
}

/// Returns an entry's speed against its ranking's baseline, such as `50.0x slower (48.1 to 52.3)`.
/// `brief` leaves out the interval. Returns `None` for the baseline itself, and if there is none.
pub fn speed(entry: &Entry, brief: bool) -> Option<String> {
    let mut ratio = entry.speedup?;
    if brief {
        ratio.interval = None;
    }
    Some(match entry.promised {
        Some(gain) if brief => change(gain),
        Some(gain) => change_with_interval(gain),
        None => directed(ratio, "faster", "slower"),
    })
}

/// Returns whether some entry's speed is noticeably not what the median times would give, so that
/// [`PAIRED_RATIOS`] should be said.
pub fn speeds_differ_from_times(ranking: &Ranking) -> bool {
    let Some(baseline) = ranking.baseline() else {
        return false;
    };
    ranking.entries.iter().any(|entry| {
        let of_times = baseline.time / entry.time;
        entry
            .speedup
            .is_some_and(|ratio| is_noticeable(ratio.value / of_times))
    })
}

/// Returns OUTPUT's name, as the user gave it to `tune`.
pub fn output_name(run: &Run) -> String {
    let name = run.spec.get("apply").and_then(|name| name.as_str());
    printable(name.unwrap_or("the new dataset"))
}

/// Returns what was written and what was measured on it, with each read that got slower. Returns
/// `None` if the run wrote nothing.
pub fn measured_headline(run: &Run) -> Option<String> {
    let advice = run.advice.as_ref()?;
    let measured = advice.measured.as_ref()?;
    let stored = measured.bytes.map(|bytes| format!(" ({})", size(bytes)));
    let wrote = format!("Wrote {}{}.", output_name(run), stored.unwrap_or_default());
    let mut sentences = vec![wrote];

    let is_slower = |gain: &&Gain| change(gain).ends_with("slower");
    // The overall gain has no words.
    let reads = measured.gains.iter().filter(|gain| !gain.words.is_empty());
    let (slower, others): (Vec<&Gain>, Vec<&Gain>) = reads.partition(is_slower);
    let in_words = |gains: Vec<&Gain>| listed(gains.into_iter().map(change_for_a_read), MOST_READS);
    if let Some(gain) = measured.program {
        let change = change_of_a_program(gain);
        sentences.push(format!("The whole program runs {change} on it."));
    } else if !others.is_empty() {
        sentences.push(format!("Measured: {}.", in_words(others)));
    } else if slower.is_empty() {
        sentences.push("Its gain could not be measured.".into());
    }
    let mut slower = slower;
    slower.extend(advice.usual_gains.iter().filter(is_slower));
    if !slower.is_empty() {
        sentences.push(format!("It is {}.", in_words(slower)));
    }
    Some(sentences.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(low: f64, high: f64) -> String {
        change_with_interval(&Gain {
            gain: (low * high).sqrt(),
            interval: Some((low, high)),
            ..Gain::default()
        })
    }

    #[test]
    fn a_gain_has_two_digits() {
        assert_eq!(
            [2.94, 9.97, 41.4, 1849.0].map(rough),
            ["2.9", "10", "41", "1,800"]
        );
    }

    #[test]
    fn a_wide_interval_gives_a_bound_or_no_figure() {
        assert_eq!(within(2.0, 4.5), "3.0x faster (2.0 to 4.5)");
        assert_eq!(within(0.16, 0.25), "5.0x slower (4.0 to 6.2)");
        assert_eq!(within(0.9, 1.3), "no clear change");
        assert_eq!(within(2.0, 20.0), "at least 2.0x faster");
        assert_eq!(within(0.01, 0.5), "at least 2.0x slower");
        assert_eq!(within(0.5, 20.0), "an unknown change");
    }
}
