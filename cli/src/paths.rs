//! The paths of a verb that takes several datasets and then one more, such as `INPUT... OUTPUT`.
//!
//! They are one list for the flag parser, since only then may flags stand between them.

use chunkbench::{Error, Result};

/// Splits off the last path. `usage` names the paths, for the error if there is only one.
pub(crate) fn split_last<'a>(paths: &'a [String], usage: &str) -> Result<(&'a [String], &'a str)> {
    match paths {
        [first @ .., last] if !first.is_empty() => Ok((first, last)),
        _ => Err(Error::invalid("a path is missing").with_fix(format!("give {usage}"))),
    }
}
