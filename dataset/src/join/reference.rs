//! Checks that a file can be joined with the reference file, which is the first by name that holds
//! the same variables. A file that passes gets a [`FileSurvey`].
//!
//! Files are compared as plain variables, so that netCDF-3 and netCDF-4 look alike. The *surveyed*
//! file is the one that is being checked, and comes first in every pair. A *tree* is an index of a
//! file's groups and arrays by path. An array that lacks the joined axis is *constant* if all files
//! have the same values in it, and is otherwise *stacked* along that axis.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use chunkbench_model::data_type::{DataType, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, DatasetMeta, Node};
use chunkbench_model::shape::{Dims, join};
use chunkbench_storage::codec;
use chunkbench_storage::format::{check_consolidated, shown};
use chunkbench_storage::store::{child, split};
use parking_lot::Mutex;

use super::JoinRules;
use super::attributes;
use super::bounds::{self, has_dates};
use super::likeness::{self, Side};
use super::order::OrderKey;
use super::survey::{
    FilePart, FileSurvey, Likeness, blocks, first_text, is_coordinate, ordering_type, read_course,
    time_units,
};
use super::unpack::{PACKING, Packing, STORED_LIMITS};
use crate::contents::words::{describe_attribute, describe_type};
use crate::convention::{self, DatasetFile, NodeIndex, Tree, ancestors, netcdf};
use crate::times::Calendar;
use crate::translate::plain_variables;
use crate::{Error, Result, Stop};

/// The fix for a file whose structure differs from the others'.
pub(super) const MAKE_ALIKE: &str = "leave that file out, or write it again like the others";
/// The fix for texts whose letters lie along an axis, which differs with their length.
const TEXTS_ALIKE: &str = "these texts differ in their fixed length, so save each file with texts \
    of any length: xarray.load_dataset(OLD).drop_encoding().to_netcdf(NEW)";

/// The outcome of a survey.
pub(super) enum Surveyed {
    Alike(FileSurvey),
    /// The file belongs to another series. These are the sorted paths of its nodes.
    OtherVariables(Vec<String>),
}

/// The file that all others of its series must be like.
pub(super) struct ReferenceFile<'a> {
    /// The file's name, for messages.
    name: &'a str,
    input: DatasetFile,
    pub(super) rules: JoinRules<'a>,
    /// The file's plain variables.
    pub(super) dataset: DatasetMeta,
    /// The names of each array's axes, by its path.
    axes: HashMap<String, Vec<String>>,
    /// The paths of the arrays that only say where values lie, with their bounds.
    pub(super) coordinates: HashSet<String>,
    /// Whether any array has the joined axis.
    pub(super) has_axis: bool,
    /// What orders the files.
    pub(super) key: OrderKey,
    /// A hash of the values of each array that has been constant so far, by its path.
    constants: Mutex<HashMap<String, u64>>,
    /// Whether the steps along the joined axis have dates.
    axis_has_dates: bool,
    stop: &'a Stop,
}

fn sorted_paths(dataset: &DatasetMeta) -> Vec<String> {
    let mut paths: Vec<String> = dataset.nodes.iter().map(|node| node.path.clone()).collect();
    paths.sort();
    paths
}

impl<'a> ReferenceFile<'a> {
    /// Reads the reference file, and hashes the arrays that may be constant. Fails if nothing gives
    /// the files an order.
    pub(super) fn new(
        name: &'a str,
        input: DatasetFile,
        rules: JoinRules<'a>,
        stop: &'a Stop,
    ) -> Result<Self> {
        let dataset = plain_variables(&input.container.describe()?);
        let tree = NodeIndex::new(&dataset);
        let mut axes = HashMap::new();
        for (path, array) in dataset.arrays() {
            let names = netcdf::axes(&tree, path).unwrap_or_default();
            axes.insert(
                path.to_owned(),
                if array.shape.is_empty() {
                    Vec::new()
                } else {
                    names
                },
            );
        }
        let has_lengths = dataset.arrays().any(|(_, array)| !array.shape.is_empty());
        if has_lengths && axes.values().flatten().all(String::is_empty) {
            return Err(Error::invalid("its axes have no names")
                .with_fix("--concat joins netCDF files and xarray's Zarr, and AnnData along obs"));
        }
        let has_axis = axes.values().flatten().any(|name| name == rules.axis);
        let key = OrderKey::choose(&dataset, rules, has_axis)?;
        let axis_has_dates = key.arrays().iter().any(|path| {
            let array = tree.node(path).and_then(Node::array);
            has_dates(&tree, path)
                || array.is_some_and(|array| matches!(array.data_type, DataType::Time(..)))
        });
        let arrays = convention::arrays(&dataset).into_iter();
        let coordinates = arrays
            .filter(|array| array.is_coordinate)
            .map(|array| array.path)
            .collect();
        drop(tree);
        let reference = Self {
            name,
            input,
            rules,
            dataset,
            axes,
            coordinates,
            has_axis,
            key,
            constants: Mutex::default(),
            axis_has_dates,
            stop,
        };
        for (path, array) in reference.dataset.arrays() {
            if reference.joined_axis(path).is_none() && !reference.is_always_stacked(path, array) {
                let hash = reference.hash(&reference.input, path, array)?;
                reference.constants.lock().insert(path.to_owned(), hash);
            }
        }
        Ok(reference)
    }

    /// Returns the names of an array's axes.
    pub(super) fn axes(&self, path: &str) -> Vec<String> {
        self.axes.get(path).cloned().unwrap_or_default()
    }

    /// Returns the index of the joined axis in an array, if the array has it.
    fn joined_axis(&self, path: &str) -> Option<usize> {
        self.axes
            .get(path)?
            .iter()
            .position(|name| name == self.rules.axis)
    }

    /// Returns whether an array without the joined axis is stacked even if it is constant. The data
    /// of files that lack the axis is, so that its shape does not depend on its values.
    fn is_always_stacked(&self, path: &str, array: &ArrayMeta) -> bool {
        if let Some(dataset) = self.rules.follows {
            let axes = netcdf::axes(&NodeIndex::new(dataset.meta()), path).unwrap_or_default();
            return axes.iter().any(|name| name == self.rules.axis);
        }
        let is_data = !self.coordinates.contains(path) && !array.shape.is_empty();
        !self.has_axis && (is_data || split(path).1 == self.rules.axis)
    }

    /// Hashes the values of one file's array. `array` is the reference file's, so that all files
    /// are read in the same blocks.
    fn hash(&self, input: &DatasetFile, path: &str, array: &ArrayMeta) -> Result<u64> {
        let mut hasher = DefaultHasher::new();
        for block in blocks(&array.shape, array.layout.chunks.as_ref()) {
            self.stop.check()?;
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
    /// This reads what orders the file, and the arrays that may be constant. It also fails if the
    /// file's consolidated metadata is out of date, or if an array cannot be read.
    pub(super) fn survey(&self, input: &DatasetFile) -> Result<Surveyed> {
        let dataset = plain_variables(&input.container.describe()?);
        let formats = [dataset.format, self.dataset.format];
        if formats[0] != formats[1] && formats.iter().any(|format| format.is_zarr()) {
            let names = formats.map(|format| format.to_string());
            return Err(self.mismatch_error("its format", names, MAKE_ALIKE));
        }
        let paths = sorted_paths(&dataset);
        if paths != sorted_paths(&self.dataset) {
            return Ok(Surveyed::OtherVariables(paths));
        }
        check_consolidated(&*input.container)?;
        let trees = [NodeIndex::new(&dataset), NodeIndex::new(&self.dataset)];
        let all_bounds = bounds::find(&trees[0], &dataset, self.rules.axis);
        let length_of =
            |(path, array): (&str, &ArrayMeta)| array.shape.get(self.joined_axis(path)?).copied();
        let mut survey = FileSurvey {
            format: dataset.format,
            steps: dataset.arrays().filter_map(length_of).max().unwrap_or(1),
            source_files: input.container.source_files(),
            parts: HashMap::new(),
            label: self.key.attribute_of(&dataset)?,
            other_attributes: BTreeSet::new(),
            has_extras: !dataset.user_block.is_empty() || !dataset.other_files.is_empty(),
        };
        for node in &dataset.nodes {
            let path = &node.path;
            let reference = trees[1].node(path).expect("both files have the same paths");
            if let (Some(array), Some(expected)) = (node.array(), reference.array()) {
                self.check_array(path, [array, expected], &trees[0])?;
                check_readable(input, path, array).map_err(|error| error.within(path))?;
                let units = bounds::units(&trees[0], path, all_bounds.get(path));
                let mut part = self.survey_part(node, array, survey.steps, units, &trees[0])?;
                if self.joined_axis(path).is_none() {
                    part.likeness =
                        Some(self.compare_constant(input, [node, reference], &trees)?);
                }
                if self.key.arrays().contains(path) {
                    match ordering_type(array) {
                        Some(dtype) => part.course = read_course(input, node, array, dtype)?,
                        None => survey.label = Some(first_text(input, path, array)?),
                    }
                }
                survey.parts.insert(path.clone(), part);
            } else if node.kind != reference.kind {
                let cause = format!(
                    "{} is not the same kind of node as in {}",
                    shown(path),
                    self.name
                );
                return Err(Error::invalid(cause).with_fix(MAKE_ALIKE));
            }
            let descriptive =
                self.check_attributes([node, reference], &trees, all_bounds.get(path))?;
            let named = descriptive.into_iter().map(|name| format!("{path}:{name}"));
            survey.other_attributes.extend(named);
        }
        Ok(Surveyed::Alike(survey))
    }

    /// Finds out whether an array without the joined axis has the same values in both files. Fails
    /// if it labels another axis and has not, since the files then have different grids.
    fn compare_constant(
        &self,
        input: &DatasetFile,
        nodes: [&Node; 2],
        trees: &[NodeIndex; 2],
    ) -> Result<Likeness> {
        let path = &nodes[0].path;
        let arrays = nodes.map(|node| node.array().expect("both are arrays"));
        // An array that has differed once need not be read again.
        let Some(expected_hash) = self.constants.lock().get(path).copied() else {
            return Ok(Likeness::Different);
        };
        let units = trees.each_ref().map(|tree| tree.text(path, "units"));
        let packings = nodes.map(Packing::of);
        let decodes_alike = match &packings {
            [Some(own), Some(expected)] => own.decodes_like(expected),
            _ => true,
        };
        let is_stored_alike =
            units[0] == units[1] && arrays[0].data_type.number() == arrays[1].data_type.number();
        let mut likeness = Likeness::Different;
        if decodes_alike && is_stored_alike && self.hash(input, path, arrays[1])? == expected_hash {
            likeness = Likeness::Same;
        } else if decodes_alike {
            let own = |block: &[_]| input.container.values(path, block);
            let expected = |block: &[_]| self.input.container.values(path, block);
            let side = |side: usize, read| Side {
                array: arrays[side],
                read,
                units: time_units(&trees[side], path, units[side].as_deref()),
            };
            likeness = likeness::compare([side(0, &own), side(1, &expected)], self.stop)?;
        }
        if matches!(likeness, Likeness::Rounded(_)) && !self.coordinates.contains(path) {
            likeness = Likeness::Different;
        }
        if likeness != Likeness::Different {
            return Ok(likeness);
        }
        let name = split(path).1;
        if is_coordinate(&trees[0], path, name) && arrays[0].shape[0] > 1 {
            let cause = format!(
                "{path} has no axis {}, and other values than in {}",
                self.rules.axis, self.name
            );
            return Err(Error::invalid(cause).with_fix(format!(
                "join only files with one grid, or join them along it, with --concat {name}"
            )));
        }
        self.constants.lock().remove(path);
        Ok(likeness)
    }

    /// Checks that an array has the same axes and the same kind of values as in the reference file.
    /// Its length may differ only along the joined axis. `tree` is the surveyed file's.
    fn check_array(&self, path: &str, arrays: [&ArrayMeta; 2], tree: &NodeIndex) -> Result<()> {
        let joined = self.rules.axis;
        let axes = [
            netcdf::axes(tree, path).unwrap_or_default(),
            self.axes(path),
        ];
        if axes[0] != axes[1] {
            let is_letters =
                |array: &&ArrayMeta| matches!(array.data_type, DataType::FixedText(_, 1));
            let has_letters = arrays.iter().any(is_letters);
            return Err(self.mismatch_error(
                format!("the list of the axes of {path}"),
                axes.map(|names| format!("{names:?}")),
                if has_letters { TEXTS_ALIKE } else { MAKE_ALIKE },
            ));
        }
        if axes[0].iter().filter(|name| *name == joined).count() > 1 {
            let cause = format!("{path} has the axis {joined} twice, so it cannot be joined");
            return Err(Error::invalid(cause).with_fix("remove it from the files"));
        }
        let other_lengths = arrays.map(|array| {
            let mut lengths = array.shape.clone();
            if let Some(length) = self
                .joined_axis(path)
                .and_then(|axis| lengths.get_mut(axis))
            {
                *length = 0;
            }
            lengths
        });
        if other_lengths[0] != other_lengths[1] {
            return Err(self.mismatch_error(
                format!("the shape of {path}"),
                arrays.map(|array| join(&array.shape)),
                &format!("join only files whose axes other than {joined} have the same lengths"),
            ));
        }
        // Numbers of different types are converted later.
        let are_numbers = arrays
            .iter()
            .all(|array| array.data_type.number().is_some());
        if !are_numbers && arrays[0].data_type != arrays[1].data_type {
            let names = arrays.map(|array| describe_type(&array.data_type));
            return Err(self.mismatch_error(format!("the type of {path}"), names, MAKE_ALIKE));
        }
        Ok(())
    }

    /// Compares the attributes of a node in two files, and returns the names of the descriptive
    /// ones that differ. Fails if any other difference could change what the numbers mean.
    fn check_attributes<'n>(
        &self,
        nodes: [&'n Node; 2],
        trees: &[NodeIndex; 2],
        bounds: Option<&bounds::Bounds>,
    ) -> Result<Vec<&'n str>> {
        let path = &nodes[0].path;
        // Bounds may repeat an attribute of their times, or leave it out.
        let is_inherited = |name: &str| {
            let agrees = |tree: &NodeIndex, owner: &str| {
                tree.text(path, name)
                    .is_none_or(|own| Some(own) == tree.text(owner, name))
            };
            bounds.is_some_and(|bounds| trees.iter().all(|tree| agrees(tree, &bounds.owner)))
        };
        let packings = nodes.map(Packing::of);
        let is_packed = packings.iter().flatten().any(Packing::is_packed);
        let is_unpacked =
            matches!(&packings, [Some(own), Some(expected)] if is_packed && !own.is_like(expected));
        let mut descriptive = Vec::new();
        for name in attributes::differing(nodes[0], nodes[1]) {
            // An arm that continues allows the difference. Any other arm gives the fix for the
            // error below. Times and packed numbers are converted later.
            let fix = match name {
                "units" if trees.iter().all(|tree| has_dates(tree, path)) => continue,
                "units" | "calendar" if is_inherited(name) => continue,
                "calendar" if have_one_calendar(trees, path) => continue,
                _ if PACKING.contains(&name) && packings[0].is_some() => continue,
                _ if STORED_LIMITS.contains(&name) && is_unpacked => continue,
                _ if attributes::is_descriptive(name, self.axis_has_dates)
                    || self.key.is_attribute(path, name) =>
                {
                    descriptive.push(name);
                    continue;
                }
                "calendar" => {
                    "convert that file first, with xarray's \
                     convert_calendar(CALENDAR, use_cftime=True)"
                }
                "units" => "convert the values of that file to the units of the others",
                _ => attributes::AGREE_OR_REMOVE,
            };
            let holder = if path.is_empty() { "the file" } else { path };
            let words = nodes.map(|node| attribute_in_words(node, name));
            return Err(self.mismatch_error(format!("the {name} of {holder}"), words, fix));
        }
        Ok(descriptive)
    }

    /// Describes one file's part of an array. `steps` is the file's length along the joined axis.
    ///
    /// Fails if the array's length along the joined axis differs from the other variables'.
    fn survey_part(
        &self,
        node: &Node,
        array: &ArrayMeta,
        steps: u64,
        units: Option<String>,
        tree: &NodeIndex,
    ) -> Result<FilePart> {
        let path = &node.path;
        let joined = self.rules.axis;
        let axis = self.joined_axis(path);
        // Each group may have a coordinate of its own, with its own length.
        let coordinate = ancestors(path)
            .map(|group| child(group, joined))
            .find(|dimension| is_coordinate(tree, dimension, joined));
        let steps = coordinate
            .and_then(|path| tree.shape(&path))
            .map_or(steps, |shape| shape[0]);
        let length = axis.map_or(steps, |axis| array.shape[axis]);
        // In netCDF, a variable may be shorter than its axis if the axis can grow. Joining it would
        // put the later files' values at the wrong positions.
        if length != steps {
            let cause =
                format!("{path} has {length} steps along {joined}, and the coordinate has {steps}");
            let fix = "write the missing steps in a copy of the file, as masked values if they \
                       are unknown";
            return Err(Error::invalid(cause).with_fix(fix));
        }
        let clipped = |chunks: &Dims| {
            let lengths = chunks.iter().zip(&array.shape);
            let own = lengths.map(|(&chunk, &edge)| chunk.min(edge).max(1));
            let stacked = axis.is_none().then_some(1);
            stacked.into_iter().chain(own).collect()
        };
        Ok(FilePart {
            axis: axis.unwrap_or(0),
            length,
            likeness: None,
            chunks: array.layout.chunks.as_ref().map(clipped),
            units,
            packing: Packing::of(node),
            fill: array.fill.clone(),
            course: None,
        })
    }
}

/// Fails if an array's values cannot be read, so that the user learns it before any work is done.
fn check_readable(input: &DatasetFile, path: &str, array: &ArrayMeta) -> Result<()> {
    input.container.check_sources(path)?;
    // A codec that chunkbench cannot write may be one that it cannot decode either.
    let layout = &array.layout;
    if !array.shape.contains(&0)
        && !layout.codec.is_none()
        && !codec::can_write(&layout.codec, layout.format)
    {
        input.container.check_decodable(path)?;
    }
    Ok(())
}

/// Returns whether two files count the times at `path` in one calendar, whatever they call it.
fn have_one_calendar(trees: &[NodeIndex; 2], path: &str) -> bool {
    let calendars = trees
        .each_ref()
        .map(|tree| Calendar::named(tree.text(path, "calendar").as_deref()));
    let is_after_reform = |tree: &NodeIndex| {
        let units = time_units(tree, path, tree.text(path, "units").as_deref());
        units.is_some_and(crate::times::TimeUnits::is_after_reform)
    };
    (calendars[0].is_some() && calendars[0] == calendars[1]) || trees.iter().all(is_after_reform)
}

/// Returns the value of a node's attribute for a message.
pub(super) fn attribute_in_words(node: &Node, name: &str) -> String {
    let Some(value) = node.attribute(name) else {
        return "not set".into();
    };
    match attributes::plain(value) {
        Some(json) => describe_attribute(&AttributeValue::Json(json)),
        None => describe_attribute(value),
    }
}
