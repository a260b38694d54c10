//! Parses and prints sizes, durations and counts, as people write and read them.

use crate::{Error, Result};

/// One kibibyte.
pub const KIB: u64 = 1 << 10;
/// One mebibyte.
pub const MIB: u64 = 1 << 20;
/// One gibibyte.
pub const GIB: u64 = 1 << 30;

/// Normalises a flag's value to lower case and without spaces, since neither matters there. A space
/// between two numbers stays, so that the parser refuses them rather than joining them.
pub fn squeeze(text: &str) -> String {
    let in_number = |c: char| c.is_ascii_digit() || c == '.' || c == '_';
    let mut squeezed = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        if squeezed.ends_with(in_number) && word.starts_with(in_number) {
            squeezed.push(' ');
        }
        squeezed.extend(word.chars().flat_map(char::to_lowercase));
    }
    squeezed
}

/// Parses a number with a unit, and multiplies it by the `factor` of that unit. Returns `None` for
/// an unknown unit, or a value that is negative or absurdly large.
fn scaled(text: &str, factor: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    let text = squeeze(text).replace('_', "");
    let number = text.trim_end_matches(char::is_alphabetic);
    let value = number.parse::<f64>().ok()? * factor(&text[number.len()..])?;
    (0.0..1e19).contains(&value).then_some(value)
}

/// Parses `64KiB`, `1.5 GB` or `4096`. `kB` and `k` are 1000 bytes, and `KiB` is 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let factor = |unit: &str| {
        let mut letters = unit.strip_suffix('b').unwrap_or(unit).chars();
        let Some(prefix) = letters.next() else {
            return Some(1.0);
        };
        let base: f64 = match letters.as_str() {
            "" => 1000.0,
            "i" => 1024.0,
            _ => return None,
        };
        Some(base.powi("kmgtp".find(prefix)? as i32 + 1))
    };
    scaled(text, factor)
        .map(|bytes| bytes.round() as u64)
        .ok_or_else(|| {
            Error::invalid(format!("`{text}` is not a size"))
                .with_fix("write it as 64KiB, 500MB or 2GiB")
        })
}

/// Parses `30ms`, `60s` or `2min` into seconds. A bare number is seconds.
pub fn parse_seconds(text: &str) -> Result<f64> {
    let factor = |unit: &str| match unit {
        "us" | "µs" => Some(1e-6),
        "ms" => Some(1e-3),
        "" | "s" => Some(1.0),
        "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    scaled(text, factor)
        .filter(|seconds| *seconds < 1e9)
        .ok_or_else(|| {
            Error::invalid(format!("`{text}` is not a duration"))
                .with_fix("write it as 30ms, 60s or 2min")
        })
}

/// Prints a number with about three significant digits, and at most two decimals.
pub fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        v if v >= 99.95 => 0,
        v if v >= 9.995 => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// Prints a size for people, such as `31.2 MiB`.
pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10) as usize;
    if power == 0 {
        return format!("{bytes} B");
    }
    let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power - 1];
    let in_units = bytes as f64 / (1u64 << (10 * power)) as f64;
    format!("{} {unit}", rounded(in_units))
}

/// Prints a size that [`parse_size`] reads back exactly, such as `4MiB`.
pub fn exact_size(bytes: u64) -> String {
    for (unit, name) in [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")] {
        if bytes > 0 && bytes.is_multiple_of(unit) {
            return format!("{}{name}", bytes / unit);
        }
    }
    bytes.to_string()
}

/// Prints bytes a second for people, in the decimal units of networks, such as `90.0 MB/s`.
pub fn bandwidth(bytes: f64) -> String {
    match bytes {
        b if b < 999.5e3 => format!("{} kB/s", rounded(b / 1e3)),
        b if b < 999.5e6 => format!("{} MB/s", rounded(b / 1e6)),
        b => format!("{} GB/s", rounded(b / 1e9)),
    }
}

/// Prints a duration for people, such as `12.3 ms`.
pub fn duration(seconds: f64) -> String {
    match seconds {
        s if s < 0.000_999_5 => format!("{} µs", rounded(s * 1e6)),
        s if s < 0.9995 => format!("{} ms", rounded(s * 1e3)),
        s => format!("{} s", rounded(s)),
    }
}

/// Prints a count with commas between its thousands, such as `393,310`.
pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn sizes_are_decimal_or_binary_by_their_unit() {
        for (text, bytes) in [
            ("4096", 4096),
            ("64 KiB", 65536),
            ("1.5gb", 1_500_000_000),
            ("2M", 2_000_000),
            ("1e3B", 1000),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in [
            "", "-1", "1,5GB", "nan", "inf", "5 apples", "1e30", "1 2MB", "1 .5GB", "1_ 000",
            "1\u{a0}0",
        ] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_keep_three_digits_across_a_unit() {
        assert_eq!(duration(0.999_7), "1.00 s");
        assert_eq!(duration(0.012_34), "12.3 ms");
        assert_eq!(size(1536), "1.50 KiB");
        assert_eq!(count(1_002_003), "1,002,003");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn exact_sizes_read_back(count in 0u64..1 << 20, shift in 0u32..32) {
            prop_assert_eq!(parse_size(&exact_size(count << shift)), Ok(count << shift));
        }

        #[test]
        fn no_text_panics(text in "\\PC{0,12}") {
            let _ = (parse_size(&text), parse_seconds(&text));
        }
    }
}
