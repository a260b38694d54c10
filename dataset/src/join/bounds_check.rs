//! Decides which arrays are the bounds of times, so that both are converted to new units together.
//!
//! Joining puts several files end to end along one named axis, such as `time`, which is called the
//! joined axis. A survey holds what was read of one file beforehand, such as its units and its
//! length along that axis.
//!
//! Bounds hold the start and the end of each time step, and the array of times is their owner.
//! Usually an attribute of the times names the bounds. Otherwise each time must lie between its
//! start and its end.
//!
//! A *joined* array is one that has the joined axis. A *box* is a range of indices along each axis.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::grid::whole;
use chunkbench_storage::store::split;

use super::bounds::{self, Bounds, Evidence};
use super::files::MemberFiles;
use super::survey::{FileSurvey, blocks};
use crate::convention::NodeIndex;
use crate::times::{MissingValues, Number};
use crate::{Error, Result};

/// The metadata and the files that are needed to tell bounds from other arrays.
pub(super) struct BoundsCheck<'a> {
    /// The metadata of the first file.
    pub(super) dataset: &'a DatasetMeta,
    /// The index of `dataset`.
    pub(super) tree: &'a NodeIndex<'a>,
    /// The survey of each file, in the order of `files`.
    pub(super) surveys: &'a [FileSurvey],
    pub(super) files: &'a MemberFiles,
}

impl BoundsCheck<'_> {
    /// Maps the path of each joined array of bounds to the path of its times.
    pub(super) fn owners(&self, axis: &str) -> Result<HashMap<String, String>> {
        let is_joined = |path: &str| self.surveys[0].parts.contains_key(path);
        let mut candidates = Vec::from_iter(bounds::find(self.tree, self.dataset, axis));
        candidates.sort_by(|a, b| a.0.cmp(&b.0));
        let mut owners = HashMap::new();
        for (path, bounds) in candidates {
            if is_joined(&path) && is_joined(&bounds.owner) && self.are_bounds(&path, &bounds)? {
                owners.insert(path, bounds.owner);
            }
        }
        // If an owner is itself the bounds of some times, its own bounds are dropped from the map.
        // They are then treated like any other array.
        let bounds_paths: HashSet<String> = owners.keys().cloned().collect();
        owners.retain(|_, owner| !bounds_paths.contains(owner));
        Ok(owners)
    }

    /// Returns whether the array at `path` is to be converted as bounds.
    ///
    /// It is if an attribute names it as bounds, or if it has units of time itself. Otherwise the
    /// question matters only if the times' units differ between the files. Then the values of all
    /// files are read, and the array counts as bounds if it is named like bounds and also encloses
    /// the times.
    ///
    /// Fails if only one of those two holds. An example is an array named `time_bnds` whose values
    /// do not enclose the times.
    fn are_bounds(&self, path: &str, bounds: &Bounds) -> Result<bool> {
        if bounds.evidence == Evidence::Attribute || bounds::has_dates(self.tree, path) {
            return Ok(true);
        }
        let owner = &bounds.owner;
        if self
            .surveys
            .iter()
            .all(|survey| survey.parts[owner].units == self.surveys[0].parts[owner].units)
        {
            return Ok(false);
        }
        let is_named_so = bounds.evidence == Evidence::Name;
        let encloses = self.encloses(path, owner)?;
        if is_named_so == encloses {
            return Ok(encloses);
        }
        let doubt = if is_named_so {
            "is named like its bounds, but does not enclose its values"
        } else {
            "encloses its values as its bounds would, but no attribute names it so"
        };
        let cause = format!("{owner} has other units in each file, and {path} {doubt}");
        let name = split(path).1;
        Err(Error::invalid(cause).with_fix(format!(
            "in copies of the files, give {owner} the attribute bounds = \"{name}\"; or if it \
             holds no bounds, give {path} units, and a name that is not that of bounds"
        )))
    }

    /// Returns whether each time lies between its start and its end, in every file. `path` is the
    /// array of starts and ends, and `times` is the path of the times.
    fn encloses(&self, path: &str, times: &str) -> Result<bool> {
        for (file, survey) in self.surveys.iter().enumerate() {
            let part = &survey.parts[path];
            for block in blocks(&[part.length], None) {
                let middles = self.read_floats(file, times, &block)?;
                // The bounds have two axes: the joined one, and one of length 2. Read the starts
                // (side 0) and the ends (side 1) of this block of steps.
                let mut ends = Vec::new();
                for side in 0..2 {
                    let mut region = whole(&[2, 2]);
                    region[part.axis] = block[0].clone();
                    region[1 - part.axis] = side..side + 1;
                    ends.push(self.read_floats(file, path, &region)?);
                }
                // A time is outside if its start and its end lie on the same side of it, which
                // makes this product positive. A missing value is NaN, so it never counts as
                // outside.
                let is_outside = |step: usize| {
                    (ends[0][step] - middles[step]) * (ends[1][step] - middles[step]) > 0.0
                };
                if (0..middles.len()).any(is_outside) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Reads a box of one file's array as floats, with NaN for missing values.
    fn read_floats(&self, file: usize, path: &str, region: &[Range<u64>]) -> Result<Vec<f64>> {
        let node = self.tree.node(path).expect("a joined array is a node");
        let packing = self.surveys[file].parts[path].packing.as_ref();
        let dtype = packing.map(|packing| packing.stored);
        let (Some(dtype), Values::Packed(bytes)) = (dtype, self.files.values(file, path, region)?)
        else {
            return Err(Error::invalid(format!(
                "{path} has units of time, and holds no numbers"
            )));
        };
        let missing = MissingValues::of(node, dtype, self.dataset.format);
        let float = |value: &[u8]| {
            if missing.contains(Number::read(dtype, value)) {
                f64::NAN
            } else {
                dtype.get(value)
            }
        };
        Ok(bytes.chunks_exact(dtype.size()).map(float).collect())
    }
}
