//! Comparing the values of two arrays by their digests, and finding the first that differs.

use chunkbench_model::grid::{extent, unravel, whole};
use chunkbench_model::shape::{join, volume};
use chunkbench_model::units::count;

use super::difference::Difference;
use super::scan::{Scanner, Slices};
use crate::Result;
use crate::source::Digest;

/// Each step of the search cuts what is left into at most this many slices.
const MOST_SLICES: u64 = if cfg!(test) { 4 } else { 1 << 12 };

/// OLD's array and NEW's, which have the same shape.
pub(super) struct Arrays<'a>(pub(super) [Scanner<'a>; 2]);

impl<'a> Arrays<'a> {
    /// `known` is OLD's digest. `progress` is told shares of the work, which add up to at most 1.
    pub(super) fn compare(
        &self,
        path: &str,
        known: Option<Digest>,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Option<Difference>> {
        let ([old, new], all) = (&self.0, Slices::one(&self.0[0].shape));
        // Cell Ranger keeps a matrix's shape among the values, so the metadata could not tell.
        if old.shape != new.shape {
            return Ok(Some(Difference::new(
                path,
                "shape",
                [old, new].map(|array| Some(join(&array.shape))),
            )));
        }
        // Digests that leave out the fill value need not read what was never written.
        let skipped = self
            .0
            .iter()
            .find(|array| array.is_hollow)
            .filter(|_| !old.is_sparse() && !new.is_sparse());
        let background = skipped.map_or(0, |array| array.fill);
        let is_same = if let Some(known) = known.filter(|_| background == 0) {
            self.on(1, |new| new.digests(&all, 0, progress))? == [known]
        } else {
            let [old, new] = self
                .on_both(|array| array.digests(&all, background, &|share| progress(share / 2.0)))?;
            old == new
        };
        if is_same {
            Ok(None)
        } else {
            self.search(path, background)
        }
    }

    fn on<T>(&self, side: usize, read: impl Fn(&Scanner<'a>) -> Result<T>) -> Result<T> {
        read(&self.0[side]).map_err(|error| error.within(super::SIDES[side]))
    }

    fn on_both<T>(&self, read: impl Fn(&Scanner<'a>) -> Result<T>) -> Result<[T; 2]> {
        Ok([self.on(0, &read)?, self.on(1, &read)?])
    }

    /// Narrows the arrays down to a box that fits in memory, and compares that value by value.
    fn search(&self, path: &str, background: u64) -> Result<Option<Difference>> {
        let (mut region, mut other_slices) = (whole(&self.0[0].shape), 0);
        let unlocated = Ok(Some(Difference::new(path, "values", [None, None])));
        while self
            .0
            .iter()
            .any(|array| volume(&extent(&region)) > array.block_values())
        {
            let lengths = extent(&region);
            let axis = lengths.iter().take_while(|&&length| length == 1).count();
            let slices = Slices {
                region,
                axis,
                thickness: lengths[axis].div_ceil(MOST_SLICES),
            };
            let [old, new] = self.on_both(|array| array.digests(&slices, background, &|_| ()))?;
            let mut differing = (0..old.len()).filter(|&place| old[place] != new[place]);
            let Some(first) = differing.next() else {
                return unlocated;
            };
            (region, other_slices) = (slices.get(first), other_slices + differing.count());
        }
        let both = self.on_both(|array| array.read(&region))?;
        let value = |side: usize, place: usize| {
            &both[side].1[place * both[side].0.size()..][..both[side].0.size()]
        };
        let mut differing = (0..volume(&extent(&region)) as usize)
            .filter(|&place| value(0, place) != value(1, place));
        let Some(first) = differing.next() else {
            return unlocated;
        };
        let inside = unravel(first as u64, &extent(&region));
        let position: Vec<u64> = inside
            .iter()
            .zip(&region)
            .map(|(index, range)| range.start + index)
            .collect();
        let what = match (1 + differing.count() + other_slices, other_slices) {
            _ if position.is_empty() => "value".to_owned(),
            (1, _) => format!("the value at {position:?}"),
            (all, 0) => format!("{} values, first at {position:?}", count(all as u64)),
            (some, _) => format!(
                "at least {} values, first at {position:?}",
                count(some as u64)
            ),
        };
        let name = |side: usize| {
            self.on(side, |array| {
                array.value_name(&position, both[side].0, value(side, first))
            })
        };
        Ok(Some(Difference::new(
            path,
            what,
            [Some(name(0)?), Some(name(1)?)],
        )))
    }
}
