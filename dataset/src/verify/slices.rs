//! Cutting a box (a rectangular region of an array) into slices. Comparing one checksum for each
//! slice narrows down where two arrays differ.
//!
//! For example, the box `[3..4, 10..20]`, cut along axis 1 with a thickness of 4, has the slices
//! 10..14, 14..18 and 18..20 along that axis.

use chunkbench_model::grid::{Region, extent};

/// Slices of equal thickness along one axis of a box. The last may be thinner.
pub(super) struct Slices {
    /// The box. It has length 1 along all axes before `axis`, so each slice is one run of its
    /// values in C order.
    pub(super) region: Region,
    /// The axis that is cut.
    pub(super) axis: usize,
    /// The length of a slice along that axis.
    pub(super) thickness: u64,
}

impl Slices {
    /// Returns the number of slices. An array without axes has one.
    pub(super) fn count(&self) -> usize {
        extent(&self.region)
            .get(self.axis)
            .map_or(1, |length| length.div_ceil(self.thickness)) as usize
    }

    /// Returns the index of the slice that holds a coordinate along the axis.
    pub(super) fn index_of(&self, coordinate: u64) -> usize {
        ((coordinate - self.region[self.axis].start) / self.thickness) as usize
    }

    /// Returns the box of one slice.
    pub(super) fn get(&self, index: usize) -> Region {
        let mut region = self.region.clone();
        if let Some(range) = region.get_mut(self.axis) {
            let start = range.start + index as u64 * self.thickness;
            *range = start..range.end.min(start.saturating_add(self.thickness));
        }
        region
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_start_at_the_box_and_the_last_ends_with_it() {
        let slices = Slices {
            region: [3..4, 10..20].into_iter().collect(),
            axis: 1,
            thickness: 4,
        };
        assert_eq!(slices.count(), 3);
        assert_eq!([10, 13, 14, 19].map(|at| slices.index_of(at)), [0, 0, 1, 2]);
        assert_eq!(slices.get(1)[..], [3..4, 14..18]);
        assert_eq!(slices.get(2)[..], [3..4, 18..20]);
    }
}
