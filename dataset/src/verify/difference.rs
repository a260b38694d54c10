//! One difference between two datasets, OLD and NEW, and the line that reports it.

use std::fmt;

use chunkbench_model::text::node_name;

/// Longer values are cut to this many characters.
const MOST_CHARACTERS: usize = 100;

/// One thing in which two datasets differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// The path of the group, array or file that differs. The root group has the empty path.
    pub node: String,
    /// What differs, such as `type` or `attribute units`.
    pub what: String,
    /// OLD's value, shortened. It is `None` if OLD lacks the thing.
    pub old: Option<String>,
    /// NEW's value, shortened. It is `None` if NEW lacks the thing.
    pub new: Option<String>,
}

impl Difference {
    /// Describes a difference from OLD's and NEW's values. A long value is cut, so that it starts
    /// shortly before the first character that differs.
    pub(super) fn new(
        node: &str,
        what: impl Into<String>,
        [old, new]: [Option<String>; 2],
    ) -> Self {
        let common_prefix = match (&old, &new) {
            (Some(old), Some(new)) => old
                .chars()
                .zip(new.chars())
                .take_while(|(old, new)| old == new)
                .count(),
            _ => 0,
        };
        // Skip so much that the first character which differs lies in the middle of what is shown.
        let skipped = common_prefix.saturating_sub(MOST_CHARACTERS / 2);
        Self {
            node: node.to_owned(),
            what: what.into(),
            old: old.map(|text| shortened(&text, skipped)),
            new: new.map(|text| shortened(&text, skipped)),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = node_name(&self.node);
        write!(f, "{node}: {}: ", self.what)?;
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => write!(f, "{old} in OLD, {new} in NEW"),
            (Some(old), None) => write!(f, "{old} only in OLD"),
            (None, Some(new)) => write!(f, "{new} only in NEW"),
            (None, None) => f.write_str("not the same"),
        }
    }
}

/// Cuts a long text to [`MOST_CHARACTERS`], starting after `skipped` characters. Dots mark each
/// cut.
fn shortened(text: &str, skipped: usize) -> String {
    let length = text.chars().count();
    if length <= MOST_CHARACTERS {
        return text.to_owned();
    }
    let dots = |is_cut: bool| if is_cut { "..." } else { "" };
    let part: String = text.chars().skip(skipped).take(MOST_CHARACTERS).collect();
    format!(
        "{}{part}{}",
        dots(skipped > 0),
        dots(skipped + MOST_CHARACTERS < length)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(node: &str, old: Option<&str>, new: Option<&str>) -> String {
        let values = [old.map(String::from), new.map(String::from)];
        Difference::new(node, "attribute units", values).to_string()
    }

    #[test]
    fn a_line_says_which_side_has_what() {
        assert_eq!(
            line("t", Some("K"), Some("C")),
            "t: attribute units: K in OLD, C in NEW"
        );
        assert_eq!(
            line("t", Some("K"), None),
            "t: attribute units: K only in OLD"
        );
        assert_eq!(
            line("", None, Some("C")),
            "/: attribute units: C only in NEW"
        );
    }

    #[test]
    fn long_values_are_shown_around_the_first_character_that_differs() {
        let text = |middle: &str| Some(format!("{}{middle}{}", "é".repeat(300), "z".repeat(300)));
        let difference = Difference::new("t", "history", [text("1"), text("2")]);
        let shown = |middle: &str| {
            Some(format!(
                "...{}{middle}{}...",
                "é".repeat(50),
                "z".repeat(49)
            ))
        };
        assert_eq!(difference.old, shown("1"));
        assert_eq!(difference.new, shown("2"));
    }
}
