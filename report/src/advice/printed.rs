//! Compares what the user's program printed on its dataset with what it printed on a copy in
//! another layout, as a check that it still computes the same.

use chunkbench_model::secrets::without_secrets;

/// Two printed numbers count as the same if they differ by less than this fraction. A sum of 32-bit
/// floats changes by about so much when its terms are added chunk by chunk in another order.
const ROUNDING: f64 = 1e-4;
/// The characters that end a printed word or number, besides white space.
const SEPARATORS: &str = ",;:=()[]{}";

/// How a program's standard output on a copy compares with that on the original dataset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PrintedOutput {
    /// The program printed nothing on either.
    Nothing,
    /// It printed the same on both.
    Same,
    /// It printed the same, but for the last digits of some numbers.
    SameButForRounding,
    /// It prints something else in each run on the original, such as the time.
    Unrepeatable,
    /// It printed something else on the copy. These are the first lines that differ.
    Differs {
        /// The line on the original dataset.
        before: String,
        /// The line on the copy.
        after: String,
    },
}

/// Returns whether two words are the same, or are fractions that differ only by rounding.
fn is_same_word(first: &str, second: &str) -> bool {
    if first == second {
        return true;
    }
    // Whole numbers are counts or names, and must be equal.
    if !first.contains('.') && !second.contains('.') {
        return false;
    }
    let (Ok(first), Ok(second)) = (first.parse::<f64>(), second.parse::<f64>()) else {
        return false;
    };
    (first - second).abs() <= ROUNDING * first.abs().min(second.abs())
}

/// Splits a line into its words and numbers.
fn words(line: &str) -> Vec<&str> {
    line.split(|c: char| c.is_whitespace() || SEPARATORS.contains(c))
        .filter(|word| !word.is_empty())
        .collect()
}

/// Returns the first pair of lines that differ by more than rounding. A missing line is empty.
fn first_difference<'a>(before: &'a str, after: &'a str) -> Option<(&'a str, &'a str)> {
    let mut lines_before = before.lines();
    let mut lines_after = after.lines();
    loop {
        let pair = match (lines_before.next(), lines_after.next()) {
            (None, None) => return None,
            (before, after) => (before.unwrap_or_default(), after.unwrap_or_default()),
        };
        let words_before = words(pair.0);
        let words_after = words(pair.1);
        let mut pairs = words_before.iter().zip(&words_after);
        if words_before.len() != words_after.len() || !pairs.all(|(a, b)| is_same_word(a, b)) {
            return Some(pair);
        }
    }
}

impl PrintedOutput {
    /// Compares the standard output of each run on the original dataset with that of each run on a
    /// copy.
    pub fn compare(on_original: &[String], on_copy: &[String]) -> Self {
        let first = on_original.first().map_or("", String::as_str);
        let difference = |runs: &[String]| {
            let (before, after) = runs.iter().find_map(|run| first_difference(first, run))?;
            Some((before.to_owned(), after.to_owned()))
        };
        if difference(on_original).is_some() {
            Self::Unrepeatable
        } else if let Some((before, after)) = difference(on_copy) {
            Self::Differs { before, after }
        } else if on_copy.iter().any(|run| run != first) {
            Self::SameButForRounding
        } else if first.is_empty() {
            Self::Nothing
        } else {
            Self::Same
        }
    }

    /// Returns the two lines that differ, in words that follow "it printed". Returns `None` unless
    /// the output differs.
    pub fn difference(&self) -> Option<String> {
        /// The most characters of a line that are shown.
        const SHOWN: usize = 60;
        let Self::Differs { before, after } = self else {
            return None;
        };
        let before = &without_secrets(before);
        let after = &without_secrets(after);
        // A long line is shown from a little before the first character that differs.
        let pairs = before.chars().zip(after.chars());
        let in_common = pairs.take_while(|(a, b)| a == b).count();
        let shown = |line: &str| -> String {
            let start = in_common.saturating_sub(SHOWN / 2);
            line.chars().skip(start).take(SHOWN).collect()
        };
        Some(format!(
            "{:?} in place of {:?}",
            shown(after),
            shown(before)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(on_original: &[&str], on_copy: &str) -> PrintedOutput {
        let on_original: Vec<String> = on_original.iter().map(|&run| run.to_owned()).collect();
        PrintedOutput::compare(&on_original, &[on_copy.to_owned()])
    }

    #[test]
    fn only_the_last_digits_of_a_fraction_may_differ() {
        assert_eq!(
            compare(&["mean [280.12344 1.5  ]"], "mean [280.1235 1.5]"),
            PrintedOutput::SameButForRounding
        );
        for (before, after) in [
            ("mean 280.1", "mean 280.2"),
            ("1000000 rows", "1000001 rows"),
            ("1.5", "nan"),
            ("1.5", "inf"),
            ("a\nb", "a"),
        ] {
            let found = compare(&[before], after);
            assert!(found.difference().is_some(), "{after}: {found:?}");
        }
    }

    #[test]
    fn a_program_that_prints_its_time_is_not_blamed_on_the_layout() {
        assert_eq!(
            compare(&["took 1.2 s", "took 1.3 s"], "took 0.4 s"),
            PrintedOutput::Unrepeatable
        );
    }
}
