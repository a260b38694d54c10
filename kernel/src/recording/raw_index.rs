//! Parses the NumPy index of a read that a user's program made, and turns it into a selection. An
//! example is the `3, 10:20` of `array[3, 10:20]`. Our Python code inside the program logs it.
//!
//! In the log's JSON, an integer is a number, a slice is a string such as `"10:20:None"`, an
//! ellipsis is `"..."`, a tuple is an array, and a list of indices is the one value of an object.

use std::fmt;

use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::index::slice_pick;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A NumPy index as the program wrote it, or one item of a tuple of them. It is *raw* because it
/// has not been resolved on an array's shape, so it may be negative or out of bounds.
pub(super) enum RawIndex {
    Integer(i64),
    /// A slice's start, stop and step.
    Slice([Option<i64>; 3]),
    /// `...`, which stands for all of the axes that the other items leave.
    Ellipsis,
    /// A list of indices along one axis, as in `array[[1, 5, 7]]`.
    List(Vec<i64>),
    /// The items of an index over several axes, as in `array[3, 10:20]`.
    Tuple(Vec<RawIndex>),
    /// An index that we cannot interpret. Its read is left out of the recording.
    Unknown,
}

/// Parses a [`RawIndex`]. A derived parser would try each variant in turn, which takes longer than
/// the reads themselves do in h5py.
struct RawIndexVisitor;

impl<'de> Visitor<'de> for RawIndexVisitor {
    type Value = RawIndex;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an index")
    }

    fn visit_i64<E>(self, index: i64) -> std::result::Result<RawIndex, E> {
        Ok(RawIndex::Integer(index))
    }

    fn visit_u64<E>(self, index: u64) -> std::result::Result<RawIndex, E> {
        Ok(index
            .try_into()
            .map_or(RawIndex::Unknown, RawIndex::Integer))
    }

    fn visit_str<E>(self, text: &str) -> std::result::Result<RawIndex, E> {
        if text == "..." {
            return Ok(RawIndex::Ellipsis);
        }
        let mut bounds = [None; 3];
        for (bound, text) in bounds.iter_mut().zip(text.split(':')) {
            if text == "None" {
                continue;
            }
            let Ok(number) = text.parse::<i128>() else {
                return Ok(RawIndex::Unknown);
            };
            // Python's integers have no limit. Clamping leaves room for arithmetic in 64 bits.
            *bound = Some(number.clamp(-1 << 61, 1 << 61) as i64);
        }
        Ok(RawIndex::Slice(bounds))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<RawIndex, A::Error> {
        let mut tuple = Vec::new();
        while let Some(item) = items.next_element()? {
            tuple.push(item);
        }
        Ok(RawIndex::Tuple(tuple))
    }

    fn visit_map<A: MapAccess<'de>>(
        self,
        mut entries: A,
    ) -> std::result::Result<RawIndex, A::Error> {
        Ok(entries
            .next_entry::<&str, _>()?
            .map_or(RawIndex::Unknown, |(_, list)| RawIndex::List(list)))
    }
}

impl<'de> Deserialize<'de> for RawIndex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(RawIndexVisitor)
    }
}

impl RawIndex {
    /// Returns the indices that this item picks along an axis of this length. Returns `None` if
    /// there are none, or if the item is not valid there.
    ///
    /// A list is sorted and loses its repeats.
    fn pick(&self, length: u64) -> Option<Pick> {
        let signed = length as i64;
        // A negative index counts from the end.
        let resolve = |index: &i64| {
            (-signed..signed)
                .contains(index)
                .then(|| index.rem_euclid(signed) as u64)
        };
        let pick = match self {
            Self::Integer(index) => {
                let index = resolve(index)?;
                (index..index + 1).into()
            }
            // A step of 0 is not valid.
            Self::Slice(bounds) if bounds[2] != Some(0) => slice_pick(*bounds, length),
            Self::Ellipsis => (0..length).into(),
            Self::List(indices) => {
                let mut list = indices.iter().map(resolve).collect::<Option<Vec<u64>>>()?;
                list.sort_unstable();
                list.dedup();
                let first = *list.first()?;
                let last = *list.last()?;
                // A list without gaps is a range.
                if last - first < list.len() as u64 {
                    (first..last + 1).into()
                } else {
                    Pick::List(list)
                }
            }
            _ => return None,
        };
        (pick.count() > 0).then_some(pick)
    }

    /// Returns the selection in an array of this shape, or `None` if it is empty or not valid.
    pub(super) fn select(&self, shape: &[u64]) -> Option<Selection> {
        let items = match self {
            Self::Tuple(items) => items,
            item => std::slice::from_ref(item),
        };
        // An index without an ellipsis behaves as if it ended with one.
        let ellipsis = items
            .iter()
            .position(|item| matches!(item, Self::Ellipsis))
            .unwrap_or(items.len());
        let before = &items[..ellipsis];
        let after = items.get(ellipsis + 1..).unwrap_or_default();
        let whole_axes = shape.len().checked_sub(before.len() + after.len())?;
        let between = std::iter::repeat_n(&Self::Ellipsis, whole_axes);
        let one_for_each_axis = before.iter().chain(between).chain(after);
        let picks = one_for_each_axis
            .zip(shape)
            .map(|(item, &length)| item.pick(length));
        picks.collect::<Option<_>>().map(Selection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns what an index, in the log's JSON, picks from an array of the shape 10x20x30.
    fn picks(json: &str) -> Option<Vec<Pick>> {
        let index: RawIndex = serde_json::from_str(json).unwrap();
        index.select(&[10, 20, 30]).map(|selection| selection.0)
    }

    #[test]
    fn an_index_selects_what_it_does_in_numpy() {
        for (json, ranges) in [
            ("3", [3..4, 0..20, 0..30]),
            (r#"["...", -1]"#, [0..10, 0..20, 29..30]),
            (
                r#"["2:5:None", "...", "-4:99:None"]"#,
                [2..5, 0..20, 26..30],
            ),
            (r#"[0, {"at": [6, 4, 5, 4]}]"#, [0..1, 4..7, 0..30]),
        ] {
            assert_eq!(picks(json), Some(ranges.map(Pick::from).to_vec()), "{json}");
        }
    }

    #[test]
    fn a_list_with_gaps_is_sorted() {
        assert_eq!(
            picks(r#"{"at": [-1, 2]}"#).unwrap()[0],
            Pick::List(vec![2, 9])
        );
    }

    #[test]
    fn an_empty_or_invalid_index_selects_nothing() {
        for json in ["10", "-11", "[0, 0, 0, 0]", r#""5:5:None""#, r#""0:5:0""#] {
            assert_eq!(picks(json), None, "{json}");
        }
    }
}
