//! Formats numbers, ratios and lists for use in sentences and tables.

use crate::stats::Ratio;
use chunkbench_model::units::{count, rounded};

/// Formats an amount in dollars. One under 10 cents gets four decimals, or as many as it needs:
/// `$1.25`, `$0.0040`, `$0.000012`.
pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.001 {
        format!("${}", factor(amount))
    } else if amount > 0.0 && amount < 0.1 {
        format!("${amount:.4}")
    } else {
        format!("${amount:.2}")
    }
}

/// Formats a factor, such as a speed-up, without its `x`: `3.10`. A factor under 0.095 gets two
/// significant digits, such as `0.0042`, so that it does not show as zero.
pub fn factor(value: f64) -> String {
    if value > 0.0 && value < 0.095 {
        // Enough decimals to reach the first digit that is not zero, and one more, but at most 9.
        let decimals = (1.0 - value.log10().floor()).min(9.0) as usize;
        format!("{value:.decimals$}")
    } else {
        rounded(value)
    }
}

/// Formats a gain to the two digits that it deserves, without its `x`: `2.9`, `41` or `1,800`.
pub(crate) fn rough(gain: f64) -> String {
    if gain < 9.95 {
        return format!("{gain:.1}");
    }
    let last_digit = 10f64.powf(gain.log10().floor() - 1.0);
    count(((gain / last_digit).round() * last_digit) as u64)
}

/// Formats a ratio with its confidence interval: `3.10x (2.90 to 3.30)`.
pub fn ratio(ratio: Ratio) -> String {
    let interval = ratio
        .interval
        .map(|(low, high)| format!(" ({} to {})", factor(low), factor(high)));
    format!("{}x{}", factor(ratio.value), interval.unwrap_or_default())
}

/// Formats a ratio as a factor of at least 1, with a word for its direction and with its interval:
/// `3.10x faster (2.90 to 3.30)`. `above` is the word for a ratio above 1, and `below` for one
/// below.
pub fn directed(ratio: Ratio, above: &str, below: &str) -> String {
    let (ratio, word) = if ratio.value >= 1.0 {
        (ratio, above)
    } else {
        (ratio.inverse(), below)
    };
    let interval = ratio
        .interval
        .map(|(low, high)| format!(" ({} to {})", factor(low), factor(high)))
        .unwrap_or_default();
    if !ratio.value.is_finite() {
        word.to_owned()
    } else if ratio.value < 1.005 {
        format!("the same{interval}")
    } else {
        format!("{}x {word}{interval}", factor(ratio.value))
    }
}

/// Replaces each stretch of white space, line breaks too, by one space.
pub(crate) fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns a number with its noun: `1 case`, `2 cases`.
pub fn plural(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", count(number as u64))
}

/// Lists items as `a, b and c`, or as `a, b and 5 more` if there are over `most`.
pub fn listed(items: impl IntoIterator<Item = impl Into<String>>, most: usize) -> String {
    let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
    if items.len() > most {
        let rest = items.len() - most;
        items.truncate(most);
        items.push(format!("{} more", count(rest as u64)));
    }
    let last = items.pop().unwrap_or_default();
    // If an item holds a comma itself, separate the items by semicolons.
    let comma = if items.iter().any(|item| item.contains(", ")) {
        "; "
    } else {
        ", "
    };
    if items.is_empty() {
        last
    } else {
        format!("{} and {last}", items.join(comma))
    }
}

/// Returns the text, followed by any `marks`: `zarr3 64x64 [sampled, retried]`. A mark is a
/// one-word caveat about how a measurement was taken.
pub(crate) fn with_marks(text: &str, marks: &[&str]) -> String {
    if marks.is_empty() {
        text.to_owned()
    } else {
        format!("{text} [{}]", marks.join(", "))
    }
}
