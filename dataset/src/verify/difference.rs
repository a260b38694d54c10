//! One thing in which two datasets differ.

use std::fmt;

/// Longer values are cut to this many characters.
const MOST_CHARACTERS: usize = 100;

/// One thing in which two datasets differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// The path of the node or the file. The root's is empty.
    pub node: String,
    /// What differs, such as `type` or `attribute units`.
    pub what: String,
    /// What OLD has, in short. `None` if it lacks the thing.
    pub old: Option<String>,
    /// What NEW has.
    pub new: Option<String>,
}

impl Difference {
    pub(super) fn new(
        node: &str,
        what: impl Into<String>,
        [old, new]: [Option<String>; 2],
    ) -> Self {
        let shared = old
            .iter()
            .zip(&new)
            .flat_map(|(old, new)| old.chars().zip(new.chars()));
        // Long values are shown from just before the place where they part.
        let skipped = shared
            .take_while(|(old, new)| old == new)
            .count()
            .saturating_sub(MOST_CHARACTERS / 2);
        let [old, new] = [old, new].map(|text| text.map(|text| shortened(&text, skipped)));
        Self {
            node: node.to_owned(),
            what: what.into(),
            old,
            new,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}: ",
            if self.node.is_empty() {
                "/"
            } else {
                &self.node
            },
            self.what
        )?;
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => write!(f, "{old} in OLD, {new} in NEW"),
            (Some(old), None) => write!(f, "{old} only in OLD"),
            (None, Some(new)) => write!(f, "{new} only in NEW"),
            (None, None) => f.write_str("not the same"),
        }
    }
}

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
