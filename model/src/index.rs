//! Parses NumPy-style indices, such as `100:200, :` or `[3, 9], ..., ::2`, and turns them into the
//! selection that they make in an array.

use std::fmt;
use std::str::FromStr;

use crate::grid::{Pick, Selection};
use crate::shape::{MAX_AXES, join};
use crate::units::squeeze;
use crate::{Error, Result};

/// One of the comma-separated parts of an index. Negative numbers count from the end of the axis.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Term {
    /// A single index.
    One(i64),
    /// The start, stop and step of a slice, each of which may be left out.
    Slice([Option<i64>; 3]),
    /// A list of indices.
    List(Vec<i64>),
    /// `...`, which stands for all axes that the other terms leave out.
    Rest,
}

/// A NumPy-style index that is not yet tied to an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumpyIndex(Vec<Term>);

impl Term {
    /// Parses a term, which must have no spaces.
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| {
            text.parse::<i64>()
                .ok()
                .filter(|n| n.unsigned_abs() < 1 << 62)
        };
        if text == "..." {
            return Some(Self::Rest);
        }
        if let Some(list) = text.strip_prefix('[') {
            let items = list.strip_suffix(']')?.split_terminator(',');
            return items.map(number).collect::<Option<_>>().map(Self::List);
        }
        if !text.contains(':') {
            return number(text).map(Self::One);
        }
        let mut bounds = [None; 3];
        for (place, bound) in text.split(':').enumerate() {
            *bounds.get_mut(place)? = if bound.is_empty() {
                None
            } else {
                Some(number(bound)?)
            };
        }
        (bounds[2] != Some(0)).then_some(Self::Slice(bounds))
    }

    /// Returns the coordinates that the term picks along an axis of this length. `axis` is for
    /// errors.
    fn pick(&self, axis: usize, length: u64) -> Result<Pick> {
        let n = length as i64;
        let coordinate = |index: i64| {
            if (-n..n).contains(&index) {
                return Ok(index.rem_euclid(n) as u64);
            }
            Err(Error::invalid(format!(
                "index {index} is outside axis {axis}, of length {length}"
            ))
            .with_fix(format!("use an index below {length}")))
        };
        match self {
            Self::Rest => Ok((0..length).into()),
            Self::One(index) => coordinate(*index).map(|at| (at..at + 1).into()),
            Self::List(indices) => {
                let mut list = indices
                    .iter()
                    .map(|&index| coordinate(index))
                    .collect::<Result<Vec<_>>>()?;
                list.sort_unstable();
                match list.windows(2).find(|pair| pair[0] == pair[1]) {
                    Some(pair) => Err(Error::invalid(format!("index {} is listed twice", pair[0]))
                        .with_fix("list each index once, as h5py requires")),
                    None => Ok(Pick::List(list)),
                }
            }
            Self::Slice(bounds) => Ok(slice_pick(*bounds, length)),
        }
    }
}

/// Returns the coordinates that a slice picks along an axis of this length, as in Python. The step
/// must not be 0.
pub fn slice_pick([start, stop, step]: [Option<i64>; 3], length: u64) -> Pick {
    let n = length as i64;
    let step = step.unwrap_or(1);
    // Python clamps bounds to this range, in which -1 lies before the start.
    let low = if step > 0 { 0 } else { -1 };
    let high = low + n;
    let clamp = |bound: i64| {
        let from_start = if bound < 0 { bound + n } else { bound };
        from_start.clamp(low, high)
    };
    let start = start.map_or(if step > 0 { low } else { high }, clamp);
    let stop = stop.map_or(if step > 0 { high } else { low }, clamp);
    let distance = ((stop - start) * step.signum()).max(0) as u64;
    let len = distance.div_ceil(step.unsigned_abs());
    // Workloads only sum the values, so their order does not matter. A backward slice is therefore
    // read forward.
    let first = if step > 0 || len == 0 {
        start.max(0)
    } else {
        start + (len as i64 - 1) * step
    };
    let step = if len > 1 { step.unsigned_abs() } else { 1 };
    Pick::Stride {
        start: first as u64,
        step,
        len,
    }
}

impl NumpyIndex {
    /// Returns the selection that the index makes in an array of this shape.
    pub fn select(&self, shape: &[u64]) -> Result<Selection> {
        let given = self.0.iter().filter(|term| **term != Term::Rest).count();
        let Some(missing) = shape.len().checked_sub(given) else {
            return Err(Error::invalid(format!(
                "`{self}` has {given} axes, but the array ({}) has {}",
                join(shape),
                shape.len()
            ))
            .with_fix("give at most one index for each axis"));
        };
        // The axes that have no term are taken whole: at the `...`, or else at the end.
        let gap = self
            .0
            .iter()
            .position(|term| *term == Term::Rest)
            .unwrap_or(self.0.len());
        let terms = self.0[..gap]
            .iter()
            .chain(std::iter::repeat_n(&Term::Rest, missing))
            .chain(self.0.iter().skip(gap + 1));
        let picks = terms
            .zip(shape)
            .enumerate()
            .map(|(axis, (term, &length))| term.pick(axis, length));
        picks.collect::<Result<_>>().map(Selection)
    }
}

/// Removes the name and the brackets around an index that was pasted from code, as in `X[1:2, :]`.
fn unwrap_subscript(text: &str) -> &str {
    let name = text.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_' || c == '.');
    let Some(inner) = name
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    else {
        return text;
    };
    // Brackets without a name are a list of indices, unless they hold a slice.
    let named = text.starts_with(|c: char| c.is_ascii_alphabetic());
    if named || (name.len() == text.len() && inner.contains(':') && !inner.contains(']')) {
        inner
    } else {
        text
    }
}

/// Returns the error for a text that is no valid index. `why` completes the sentence.
fn not_an_index(text: &str, why: &str) -> Error {
    let shown: String = text.trim().chars().take(60).collect();
    Error::invalid(format!("`{shown}` {why}"))
        .with_fix("write it as in NumPy, such as `100:200,:` or `[3,9],::2`")
}

impl FromStr for NumpyIndex {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let index = Self::with_many_lists(text)?;
        let lists = index.0.iter().filter(|term| matches!(term, Term::List(_)));
        if lists.count() > 1 {
            return Err(not_an_index(text, "has more than one list of indices"));
        }
        Ok(index)
    }
}

impl NumpyIndex {
    /// Parses an index that may have several lists, each of which picks along its own axis. A
    /// recorded program may have made such a read. Workloads allow only one list, since some
    /// libraries cannot read more.
    pub fn with_many_lists(text: &str) -> Result<Self> {
        let wrong = |why: &str| not_an_index(text, why);
        let bare = squeeze(text);
        if bare.contains(' ') {
            return Err(wrong(
                "has a space between two numbers, where a comma must be",
            ));
        }
        // Split at the commas that are outside lists.
        let mut in_list = false;
        let terms = unwrap_subscript(&bare).split_inclusive(|c| {
            in_list = (in_list || c == '[') && c != ']';
            c == ',' && !in_list
        });
        let terms = terms.map(|term| Term::parse(term.strip_suffix(',').unwrap_or(term)));
        let terms: Vec<Term> = terms
            .collect::<Option<_>>()
            .ok_or_else(|| wrong("is not a selection"))?;
        let ellipses = terms.iter().filter(|term| **term == Term::Rest).count();
        if terms.is_empty() || terms.len() > MAX_AXES || ellipses > 1 {
            return Err(wrong("is not a selection"));
        }
        Ok(Self(terms))
    }
}

impl fmt::Display for NumpyIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = |bound: &Option<i64>| bound.map(|n| n.to_string()).unwrap_or_default();
        let terms = self.0.iter().map(|term| match term {
            Term::Rest => "...".to_owned(),
            Term::One(index) => index.to_string(),
            Term::List(list) => format!("{list:?}").replace(' ', ""),
            Term::Slice([start, stop, None]) => format!("{}:{}", bound(start), bound(stop)),
            Term::Slice(bounds) => bounds.each_ref().map(bound).join(":"),
        });
        f.write_str(&terms.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn picked(text: &str, shape: &[u64]) -> Result<Vec<Vec<u64>>> {
        let selection = text.parse::<NumpyIndex>()?.select(shape)?;
        Ok(selection
            .0
            .iter()
            .map(|pick| (0..pick.count()).map(|p| pick.at(p)).collect())
            .collect())
    }

    #[test]
    fn indices_pick_what_numpy_picks() {
        for (text, expected) in [
            ("2:5", &[2, 3, 4][..]),
            ("-3:", &[7, 8, 9]),
            ("8:99", &[8, 9]),
            ("::4", &[0, 4, 8]),
            ("::-4", &[1, 5, 9]),
            ("7:1:-3", &[4, 7]),
            ("5:2", &[]),
            ("-1", &[9]),
            ("[4, -1, 0]", &[0, 4, 9]),
            ("adata.X[2:4]", &[2, 3]),
        ] {
            assert_eq!(picked(text, &[10]).unwrap(), [expected], "{text}");
        }
        assert_eq!(
            picked("...,1", &[2, 1, 3]).unwrap(),
            [vec![0, 1], vec![0], vec![1]]
        );
        assert_eq!(picked("[0,1],:", &[5, 2]).unwrap(), [[0, 1], [0, 1]]);
    }

    #[test]
    fn wrong_indices_are_refused() {
        for text in [
            "", "10", "1,2", "::0", "1:2:3:4", "[1,1]", "a:b", "1,,", "[1", "0 1", "0\t1", "[0 1]",
            "0:0 5",
        ] {
            assert!(picked(text, &[10]).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 4000, ..crate::seeded() })]
        #[test]
        fn what_parses_prints_back_and_stays_inside(text in "(-?[0-9]|:|,|\\[|\\]|\\.\\.\\.){1,7}") {
            if let Ok(index) = text.parse::<NumpyIndex>() {
                prop_assert_eq!(index.to_string().parse(), Ok(index));
                prop_assert!(picked(&text, &[7, 7]).iter().flatten().flatten().all(|&at| at < 7));
            }
        }
    }
}
