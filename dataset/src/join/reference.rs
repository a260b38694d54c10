//! Checks that a file can be joined with the reference file, which is the first by name. The files
//! must have the same arrays, types and attributes, and differ only along the joined axis. A file
//! that passes gets a [`FileSurvey`].
//!
//! Joining puts several files end to end along one named axis, such as `time`, which is called the
//! joined axis. The coordinate is the array that labels the positions along it. A survey holds what
//! was read of one file beforehand, such as its units and its length along that axis. A descriptive
//! attribute, such as `history`, does not affect what the numbers mean, and so may differ.
//!
//! The *surveyed* file is the one that is being checked. A *tree* is an index of a file's groups
//! and arrays by path. An array is *packed* if it stores small integers that readers scale to
//! floats. A *bare dimension* is netCDF's placeholder for an axis without a coordinate.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use chunkbench_model::data_type::{DataType, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, DatasetMeta, Node};
use chunkbench_model::shape::{Dims, join};
use chunkbench_storage::codec;
use chunkbench_storage::format::{check_consolidated, shown};
use chunkbench_storage::store::child;

use super::attributes;
use super::bounds::{self, has_dates};
use super::survey::{FilePart, FileSurvey, blocks, coordinate_ends, is_coordinate};
use crate::contents::words::{describe_attribute, describe_type};
use crate::convention::{DatasetFile, NodeIndex, Tree, ancestors, netcdf};
use crate::times::Calendar;
use crate::{Error, Result, Stop};

/// The attributes by which xarray unpacks and masks stored numbers.
const PACKING: [&str; 5] = [
    "scale_factor",
    "add_offset",
    netcdf::FILL_VALUE,
    "missing_value",
    "_Unsigned",
];
/// The fix for a file whose structure differs from the others'.
const MAKE_ALIKE: &str = "leave that file out, or write it again like the others";
/// The fix for files that are packed differently. Writing them together would pack them all like
/// the first one, which need not hold their values.
const UNPACK: &str = "unpack each file by itself with \
    xarray.open_dataset(old).drop_encoding().to_netcdf(new), and join the new files";

/// The file that all others must be like.
pub(super) struct ReferenceFile<'a> {
    /// The file's name, for messages.
    name: &'a str,
    /// The name of the joined axis.
    axis: &'a str,
    /// The file's metadata.
    pub(super) dataset: DatasetMeta,
    /// A hash of the values of each array that lacks the joined axis, by path. The result has only
    /// one copy of such an array, so every file must have the same values in it.
    hashes: HashMap<String, u64>,
    /// Whether the coordinate of the joined axis holds dates.
    axis_has_dates: bool,
    stop: &'a Stop,
}

impl<'a> ReferenceFile<'a> {
    /// Reads the reference file, and hashes its arrays that lack the axis. Fails if the axis has no
    /// coordinate.
    pub(super) fn new(
        name: &'a str,
        input: &DatasetFile,
        axis: &'a str,
        stop: &'a Stop,
    ) -> Result<Self> {
        let dataset = input.container.describe()?;
        let tree = NodeIndex::new(&dataset);
        let axes = |path: &str| netcdf::axes(&tree, path).unwrap_or_default();
        let coordinates: Vec<(&str, &ArrayMeta)> = dataset
            .arrays()
            .filter(|(path, _)| is_coordinate(&tree, path, axis))
            .collect();
        if coordinates.is_empty() {
            let names: BTreeSet<String> =
                dataset.arrays().flat_map(|(path, _)| axes(path)).collect();
            let names: Vec<&str> = names
                .iter()
                .map(String::as_str)
                .filter(|name| !name.is_empty())
                .collect();
            return Err(if names.contains(&axis) {
                Error::invalid(format!(
                    "its axis {axis} has no coordinate, so the order of the files is not known"
                ))
                .with_fix(format!("give each file a variable {axis} along that axis"))
            } else if names.is_empty() {
                Error::invalid("its axes have no names")
                    .with_fix("--concat joins netCDF-4 files, and xarray's Zarr")
            } else {
                Error::unknown("axis", axis, &names)
            });
        }
        let axis_has_dates = coordinates.iter().any(|(path, array)| {
            has_dates(&tree, path) || matches!(array.data_type, DataType::Time(..))
        });
        let mut hashes = HashMap::new();
        for (path, array) in dataset.arrays() {
            if !axes(path).iter().any(|name| name == axis) {
                hashes.insert(path.to_owned(), Self::hash(input, path, array, stop)?);
            }
        }
        Ok(Self {
            name,
            axis,
            dataset,
            hashes,
            axis_has_dates,
            stop,
        })
    }

    /// Hashes the values of one file's array. `array` is the reference file's, so that all files
    /// are read in the same blocks.
    fn hash(input: &DatasetFile, path: &str, array: &ArrayMeta, stop: &Stop) -> Result<u64> {
        let mut hasher = DefaultHasher::new();
        input
            .container
            .check_sources(path)
            .map_err(|error| error.within(shown(path)))?;
        for block in blocks(&array.shape, array.layout.chunks.as_ref()) {
            stop.check()?;
            let values = input.container.values(path, &block);
            match values.map_err(|error| error.within(shown(path)))? {
                Values::Packed(bytes) => bytes.hash(&mut hasher),
                Values::Each(values) => values.hash(&mut hasher),
            }
        }
        Ok(hasher.finish())
    }

    /// Builds the error for a property that differs between two files. `what` names the property.
    /// `own` is its value in the surveyed file, and `expected` in the reference file.
    fn mismatch_error(
        &self,
        what: impl std::fmt::Display,
        [own, expected]: [String; 2],
        fix: &str,
    ) -> Error {
        let cause = format!("{what} is {own}, but {expected} in {}", self.name);
        Error::invalid(cause).with_fix(fix)
    }

    /// Surveys a file. Fails if joining it with the reference file would change what some value
    /// means.
    ///
    /// This reads the file's coordinate, and all values of its arrays that lack the joined axis. It
    /// also fails if the file's consolidated metadata is out of date, or if a joined array cannot
    /// be read.
    pub(super) fn survey(&self, input: &DatasetFile) -> Result<FileSurvey> {
        let dataset = input.container.describe()?;
        if dataset.format != self.dataset.format {
            return Err(self.mismatch_error(
                "its format",
                [dataset.format.to_string(), self.dataset.format.to_string()],
                MAKE_ALIKE,
            ));
        }
        check_consolidated(&*input.container)?;
        let trees = [NodeIndex::new(&dataset), NodeIndex::new(&self.dataset)];
        let [tree, reference_tree] = &trees;
        if let Some(node) = self.dataset.nodes.iter().find(|node| !tree.has(&node.path)) {
            return Err(
                Error::invalid(format!("it lacks {}, which {} has", node.path, self.name))
                    .with_fix(MAKE_ALIKE),
            );
        }
        let all_bounds = bounds::find(tree, &dataset, self.axis);
        let has_extras = !dataset.user_block.is_empty() || !dataset.other_files.is_empty();
        let source_files = input.container.source_files();
        let mut survey = FileSurvey {
            source_files,
            parts: HashMap::new(),
            other_attributes: BTreeSet::new(),
            has_extras,
        };
        for node in &dataset.nodes {
            let path = &node.path;
            let Some(reference) = reference_tree.node(path) else {
                return Err(
                    Error::invalid(format!("it has {path}, which {} lacks", self.name))
                        .with_fix(MAKE_ALIKE),
                );
            };
            let mut is_joined = false;
            if let Some(array) = node.array()
                && let Some(expected) = reference.array()
            {
                let axis = self.check_array(path, [array, expected], &trees)?;
                is_joined = axis.is_some();
                if let Some(axis) = axis {
                    input
                        .container
                        .check_sources(path)
                        .map_err(|error| error.within(path))?;
                    // A codec that chunkbench cannot write may be one that it cannot decode either.
                    // That is checked now, before any work is done.
                    if !array.shape.contains(&0)
                        && !codec::can_write(&array.layout.codec, dataset.format)
                    {
                        input
                            .container
                            .check_decodable(path)
                            .map_err(|error| error.within(path))?;
                    }
                    let units = bounds::units(tree, path, all_bounds.get(path));
                    let part = self.survey_part(input, node, array, axis, units, tree)?;
                    survey.parts.insert(path.clone(), part);
                } else if Self::hash(input, path, expected, self.stop)? != self.hashes[path] {
                    let cause = format!(
                        "{path} has no axis {}, and other values than in {}",
                        self.axis, self.name
                    );
                    return Err(Error::invalid(cause)
                        .with_fix("join only files with one grid and the same constants"));
                }
            } else if node.kind != reference.kind {
                let cause = format!(
                    "{} is not the same kind of node as in {}",
                    shown(path),
                    self.name
                );
                return Err(Error::invalid(cause).with_fix(MAKE_ALIKE));
            }
            let descriptive = self.check_attributes([node, reference], is_joined, &trees)?;
            survey
                .other_attributes
                .extend(descriptive.into_iter().map(|name| format!("{path}:{name}")));
            let fill = node.array().map(|array| &array.fill);
            if is_joined && fill != reference.array().map(|array| &array.fill) {
                let cause = format!("{path} has another fill value than in {}", self.name);
                return Err(Error::invalid(cause).with_fix(UNPACK));
            }
        }
        Ok(survey)
    }

    /// Checks that an array has the same axes and type as in the reference file. Its length may
    /// differ only along the joined axis. Returns the index of that axis, if the array has it.
    ///
    /// In `arrays` and `trees`, the surveyed file comes first and the reference file second.
    fn check_array(
        &self,
        path: &str,
        arrays: [&ArrayMeta; 2],
        trees: &[NodeIndex; 2],
    ) -> Result<Option<usize>> {
        let axes = [0, 1].map(|side| netcdf::axes(&trees[side], path).unwrap_or_default());
        if axes[0] != axes[1] {
            return Err(self.mismatch_error(
                format!("the order of the axes of {path}"),
                axes.map(|names| format!("{names:?}")),
                MAKE_ALIKE,
            ));
        }
        let mut joined = (0..arrays[0].shape.len())
            .filter(|&axis| axes[0].get(axis).is_some_and(|name| name == self.axis));
        let axis = joined.next();
        if joined.next().is_some() {
            return Err(Error::invalid(format!(
                "{path} has the axis {} twice, so it cannot be joined",
                self.axis
            ))
            .with_fix("remove it from the files"));
        }
        // For each file, the index and the length of every axis but the joined one.
        let others = arrays.map(|array| {
            (0..)
                .zip(&array.shape)
                .filter(|&(at, _)| Some(at) != axis)
                .collect::<Vec<_>>()
        });
        if others[0] != others[1] {
            let fix = format!(
                "join only files whose axes other than {} have the same lengths",
                self.axis
            );
            return Err(self.mismatch_error(
                format!("the shape of {path}"),
                arrays.map(|array| join(&array.shape)),
                &fix,
            ));
        }
        // The byte order of numbers does not matter.
        let plain = |data_type: &DataType| {
            data_type
                .number()
                .map_or_else(|| data_type.clone(), DataType::from)
        };
        if plain(&arrays[0].data_type) != plain(&arrays[1].data_type) {
            let fix = "give it one type in all files with xarray's drop_encoding and astype, in \
                       each file by itself";
            let names = arrays.map(|array| describe_type(&array.data_type));
            return Err(self.mismatch_error(format!("the type of {path}"), names, fix));
        }
        Ok(axis)
    }

    /// Compares the attributes of a node in two files, and returns the names of the descriptive
    /// ones that differ. Fails if any other difference could change what the numbers mean.
    ///
    /// In `nodes` and `trees`, the surveyed file comes first and the reference file second.
    /// `is_joined` says whether the node is an array with the joined axis.
    fn check_attributes<'n>(
        &self,
        nodes: [&'n Node; 2],
        is_joined: bool,
        trees: &[NodeIndex; 2],
    ) -> Result<Vec<&'n str>> {
        let path = &nodes[0].path;
        let calendars = trees
            .each_ref()
            .map(|tree| Calendar::named(tree.text(path, "calendar").as_deref()));
        let mut descriptive = Vec::new();
        for name in attributes::differing(nodes[0], nodes[1]) {
            // An arm that continues allows the difference. Any other arm gives the fix for the
            // error below. Different units of time are allowed because the times are converted
            // later, and different calendar names if they mean the same calendar.
            let fix = match name {
                "units" if is_joined && trees.iter().all(|tree| has_dates(tree, path)) => continue,
                "calendar" if calendars[0].is_some() && calendars[0] == calendars[1] => continue,
                // A bare dimension's `NAME` holds the length of the axis.
                "NAME"
                    if trees
                        .iter()
                        .all(|tree| netcdf::is_bare_dimension(tree, path)) =>
                {
                    continue;
                }
                _ if attributes::is_descriptive(name, self.axis_has_dates) => {
                    descriptive.push(name);
                    continue;
                }
                "calendar" => {
                    "convert that file first, with xarray's \
                     convert_calendar(CALENDAR, use_cftime=True)"
                }
                "units" => "convert the values of that file to the units of the others",
                _ if PACKING.contains(&name) => UNPACK,
                _ => {
                    "a join keeps one value of it, which may change what the other files' numbers \
                     mean: join only files that agree on it or, if it only describes them, \
                     remove it from copies of them"
                }
            };
            let words = nodes.map(|node| match node.attribute(name) {
                Some(value) => match attributes::plain(value) {
                    Some(json) => describe_attribute(&AttributeValue::Json(json)),
                    None => describe_attribute(value),
                },
                None => "not set".into(),
            });
            let holder = if path.is_empty() { "the file" } else { path };
            return Err(self.mismatch_error(format!("the {name} of {holder}"), words, fix));
        }
        Ok(descriptive)
    }

    /// Describes one file's part of an array whose axis number `axis` is the joined one. If the
    /// array is the coordinate, its values are read to find the first and the last.
    ///
    /// Fails if the array's length along the joined axis differs from the coordinate's.
    fn survey_part(
        &self,
        input: &DatasetFile,
        node: &Node,
        array: &ArrayMeta,
        axis: usize,
        units: Option<String>,
        tree: &NodeIndex,
    ) -> Result<FilePart> {
        let path = &node.path;
        let length = array.shape[axis];
        // In netCDF, a variable may be shorter than its axis if the axis can grow. Joining it would
        // put the later files' values at the wrong positions, so its length is compared with that
        // of the nearest coordinate.
        let dimension = ancestors(path)
            .map(|group| child(group, self.axis))
            .find(|dimension| tree.has(dimension));
        if let Some(dimension) = dimension
            && is_coordinate(tree, &dimension, self.axis)
            && let Some(steps) = tree.shape(&dimension)
            && steps[0] != length
        {
            let cause = format!(
                "{path} has {length} steps along {}, and the coordinate has {}",
                self.axis, steps[0]
            );
            let fix = "write the missing steps in a copy of the file, as masked values if they \
                       are unknown";
            return Err(Error::invalid(cause).with_fix(fix));
        }
        let clipped = |chunks: &Dims| {
            chunks
                .iter()
                .zip(&array.shape)
                .map(|(&chunk, &edge)| chunk.min(edge).max(1))
                .collect()
        };
        let ends = if is_coordinate(tree, path, self.axis) {
            coordinate_ends(input, node, array)?
        } else {
            None
        };
        Ok(FilePart {
            axis,
            length,
            chunks: array.layout.chunks.as_ref().map(clipped),
            units,
            ends,
        })
    }
}
