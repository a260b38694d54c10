//! Looking at one file: whether it can be joined with another, and what joining needs to know of it.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, DatasetMeta, Node};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, whole};
use chunkbench_model::shape::{Dims, join};
use chunkbench_storage::codec;
use chunkbench_storage::format::{check_consolidated, shown};
use chunkbench_storage::store::{child, split};

use super::attributes::{self, Descriptive};
use super::bounds::{self, has_dates};
use crate::contents::words::{attribute_name, type_name};
use crate::convention::{DatasetFile, Indexed, Tree, ancestors, netcdf};
use crate::source::slabs;
use crate::times::{Calendar, Missing, Number};
use crate::{Error, Result, Stop};

/// The attributes by which xarray unpacks and masks stored numbers.
const PACKING: [&str; 5] = [
    "scale_factor",
    "add_offset",
    netcdf::FILL_VALUE,
    "missing_value",
    "_Unsigned",
];
const MAKE_ALIKE: &str = "leave that file out, or write it again like the others";
/// Writing the files together would pack them all as the first one is packed, which need not hold their values.
const UNPACK: &str = "unpack each file by itself with xarray.open_dataset(old).drop_encoding().to_netcdf(new), \
    and join the new files";

/// One file's part of a joined array.
#[derive(Clone, Debug)]
pub(super) struct Part {
    /// The place of the joined axis among the array's.
    pub(super) axis: usize,
    pub(super) length: u64,
    /// Its chunks, cut to its shape.
    pub(super) chunks: Option<Dims>,
    /// Its own units, or else those of the coordinate whose bounds it is.
    pub(super) units: Option<String>,
    /// Of a coordinate: its first and its last value.
    pub(super) ends: Option<[Number; 2]>,
}

/// What is kept of each file.
pub(super) struct Survey {
    /// The other files that hold some of its values.
    pub(super) source_files: Vec<std::path::PathBuf>,
    pub(super) parts: HashMap<String, Part>,
    /// The attributes in which it differs from the model without harm, as `PATH:NAME`.
    pub(super) other_attributes: BTreeSet<String>,
    /// Whether it has a user block, or files that are no part of Zarr.
    pub(super) has_extras: bool,
}

/// The file that all others must be like.
pub(super) struct Model<'a> {
    name: &'a str,
    axis: &'a str,
    pub(super) dataset: DatasetMeta,
    /// A hash of the values of each array that does not have the axis.
    hashes: HashMap<String, u64>,
    descriptive: Descriptive,
    stop: &'a Stop,
}

/// Whether an array is the coordinate of the axis.
pub(super) fn is_coordinate(tree: &Indexed, path: &str, axis: &str) -> bool {
    split(path).1 == axis
        && netcdf::axes(tree, path).is_some_and(|it| it == [axis])
        && !netcdf::is_bare_dimension(tree, path)
}

/// Whether the coordinate of the axis holds dates.
fn counts_dates(dataset: &DatasetMeta, axis: &str) -> bool {
    let tree = Indexed::new(dataset);
    let mut coordinates = dataset
        .arrays()
        .filter(|(path, _)| is_coordinate(&tree, path, axis));
    coordinates.any(|(path, array)| {
        has_dates(&tree, path) || matches!(array.data_type, DataType::Time(..))
    })
}

impl<'a> Model<'a> {
    pub(super) fn new(
        name: &'a str,
        input: &DatasetFile,
        axis: &'a str,
        stop: &'a Stop,
    ) -> Result<Self> {
        let dataset = input.container.describe()?;
        let descriptive = Descriptive {
            has_dates: counts_dates(&dataset, axis),
        };
        let mut model = Self {
            name,
            axis,
            dataset,
            hashes: HashMap::new(),
            descriptive,
            stop,
        };
        let tree = Indexed::new(&model.dataset);
        let axes = |path: &str| netcdf::axes(&tree, path).unwrap_or_default();
        if !model
            .dataset
            .arrays()
            .any(|(path, _)| is_coordinate(&tree, path, axis))
        {
            let names: BTreeSet<String> = model
                .dataset
                .arrays()
                .flat_map(|(path, _)| axes(path))
                .collect();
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
        let fixed = model
            .dataset
            .arrays()
            .filter(|(path, _)| !axes(path).iter().any(|name| name == axis));
        let hashes =
            fixed.map(|(path, array)| Ok((path.to_owned(), model.hash(input, path, array)?)));
        model.hashes = hashes.collect::<Result<_>>()?;
        Ok(model)
    }

    /// A hash of an array's values, read in the blocks of the model's `array`.
    fn hash(&self, input: &DatasetFile, path: &str, array: &ArrayMeta) -> Result<u64> {
        fn add(value: &Value, hasher: &mut DefaultHasher) {
            match value {
                Value::Bytes(bytes) => bytes.hash(hasher),
                Value::Items(items) => {
                    items.len().hash(hasher);
                    for item in items {
                        add(item, hasher);
                    }
                }
                Value::Reference(path, region) => (path, region).hash(hasher),
                Value::Null => 0_usize.hash(hasher),
            }
        }
        let mut hasher = DefaultHasher::new();
        input
            .container
            .check_sources(path)
            .map_err(|error| error.within(shown(path)))?;
        for block in blocks(&array.shape, array.layout.chunks.as_ref()) {
            self.stop.check()?;
            match input
                .container
                .values(path, &block)
                .map_err(|error| error.within(shown(path)))?
            {
                Values::Packed(bytes) => bytes.hash(&mut hasher),
                Values::Each(values) => values.iter().for_each(|value| add(value, &mut hasher)),
            }
        }
        Ok(hasher.finish())
    }

    fn unlike(&self, what: impl std::fmt::Display, [own, models]: [String; 2], fix: &str) -> Error {
        Error::invalid(format!("{what} is {own}, but {models} in {}", self.name)).with_fix(fix)
    }

    /// It fails if joining the file with the model would change what some value means.
    pub(super) fn survey(&self, input: &DatasetFile) -> Result<Survey> {
        let dataset = input.container.describe()?;
        if dataset.format != self.dataset.format {
            return Err(self.unlike(
                "its format",
                [&dataset, &self.dataset].map(|it| it.format.to_string()),
                MAKE_ALIKE,
            ));
        }
        check_consolidated(&*input.container)?;
        let trees = [Indexed::new(&dataset), Indexed::new(&self.dataset)];
        if let Some(node) = self
            .dataset
            .nodes
            .iter()
            .find(|node| !trees[0].has(&node.path))
        {
            return Err(
                Error::invalid(format!("it lacks {}, which {} has", node.path, self.name))
                    .with_fix(MAKE_ALIKE),
            );
        }
        let all_bounds = bounds::find(&trees[0], &dataset, self.axis);
        let has_extras = !dataset.user_block.is_empty() || !dataset.other_files.is_empty();
        let source_files = input.container.source_files();
        let mut survey = Survey {
            source_files,
            parts: HashMap::new(),
            other_attributes: BTreeSet::new(),
            has_extras,
        };
        for node in &dataset.nodes {
            let path = &node.path;
            let Some(model) = trees[1].node(path) else {
                return Err(
                    Error::invalid(format!("it has {path}, which {} lacks", self.name))
                        .with_fix(MAKE_ALIKE),
                );
            };
            let mut is_joined = false;
            if let (Some(array), Some(models)) = (node.array(), model.array()) {
                let axis = self.check_array(path, [array, models], &trees)?;
                is_joined = axis.is_some();
                if let Some(axis) = axis {
                    input
                        .container
                        .check_sources(path)
                        .map_err(|error| error.within(path))?;
                    if !array.shape.contains(&0)
                        && !codec::can_write(&array.layout.codec, dataset.format)
                    {
                        input
                            .container
                            .check_decodable(path)
                            .map_err(|error| error.within(path))?;
                    }
                    let units = bounds::units(&trees[0], path, all_bounds.get(path));
                    survey.parts.insert(
                        path.clone(),
                        self.part(input, node, array, axis, units, &trees[0])?,
                    );
                } else if self.hash(input, path, models)? != self.hashes[path] {
                    let cause = format!(
                        "{path} has no axis {}, and other values than in {}",
                        self.axis, self.name
                    );
                    return Err(Error::invalid(cause)
                        .with_fix("join only files with one grid and the same constants"));
                }
            } else if node.kind != model.kind {
                let cause = format!(
                    "{} is not the same kind of node as in {}",
                    shown(path),
                    self.name
                );
                return Err(Error::invalid(cause).with_fix(MAKE_ALIKE));
            }
            let described = self.check_attributes([node, model], is_joined, &trees)?;
            survey
                .other_attributes
                .extend(described.into_iter().map(|name| format!("{path}:{name}")));
            let fills = [node, model].map(|node| node.array().map(|array| &array.fill));
            if is_joined && fills[0] != fills[1] {
                let cause = format!("{path} has another fill value than in {}", self.name);
                return Err(Error::invalid(cause).with_fix(UNPACK));
            }
        }
        Ok(survey)
    }

    /// It returns the place of the joined axis, if the array has it.
    fn check_array(
        &self,
        path: &str,
        arrays: [&ArrayMeta; 2],
        trees: &[Indexed; 2],
    ) -> Result<Option<usize>> {
        let axes = [0, 1].map(|side| netcdf::axes(&trees[side], path).unwrap_or_default());
        if axes[0] != axes[1] {
            return Err(self.unlike(
                format!("the order of the axes of {path}"),
                axes.map(|it| format!("{it:?}")),
                MAKE_ALIKE,
            ));
        }
        let mut joined = (0..arrays[0].shape.len())
            .filter(|&axis| axes[0].get(axis).is_some_and(|it| it == self.axis));
        let axis = joined.next();
        if joined.next().is_some() {
            return Err(Error::invalid(format!(
                "{path} has the axis {} twice, so it cannot be joined",
                self.axis
            ))
            .with_fix("remove it from the files"));
        }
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
            return Err(self.unlike(
                format!("the shape of {path}"),
                arrays.map(|array| join(&array.shape)),
                &fix,
            ));
        }
        let plain = |data_type: &DataType| {
            data_type
                .number()
                .map_or_else(|| data_type.clone(), DataType::from)
        };
        if plain(&arrays[0].data_type) != plain(&arrays[1].data_type) {
            return Err(self.unlike(
                format!("the type of {path}"),
                arrays.map(|array| type_name(&array.data_type)),
                "give it one type in all files with xarray's drop_encoding and astype, in each file by itself",
            ));
        }
        Ok(axis)
    }

    /// Fails if an attribute differs that may say what numbers mean. It returns the descriptive ones that differ.
    fn check_attributes<'n>(
        &self,
        nodes: [&'n Node; 2],
        is_joined: bool,
        trees: &[Indexed; 2],
    ) -> Result<Vec<&'n str>> {
        let path = &nodes[0].path;
        let calendars = trees
            .each_ref()
            .map(|tree| Calendar::named(tree.text(path, "calendar").as_deref()));
        let mut described = Vec::new();
        for name in attributes::differing(nodes) {
            let fix = match name {
                "units" if is_joined && trees.iter().all(|tree| has_dates(tree, path)) => continue,
                "calendar" if calendars[0].is_some() && calendars[0] == calendars[1] => continue,
                // It holds the length of the axis.
                "NAME"
                    if trees
                        .iter()
                        .all(|tree| netcdf::is_bare_dimension(tree, path)) =>
                {
                    continue;
                }
                _ if self.descriptive.contains(name) => {
                    described.push(name);
                    continue;
                }
                "calendar" => {
                    "convert that file first, with xarray's convert_calendar(CALENDAR, use_cftime=True)"
                }
                "units" => "convert the values of that file to the units of the others",
                _ if PACKING.contains(&name) => UNPACK,
                _ => {
                    "a join keeps one value of it, which may change what the other files' numbers mean: \
                     join only files that agree on it or, if it only describes them, remove it from copies of them"
                }
            };
            let words = nodes.map(|node| match node.attribute(name) {
                Some(value) => match attributes::plain(value) {
                    Some(json) => attribute_name(&AttributeValue::Json(json)),
                    None => attribute_name(value),
                },
                None => "not set".into(),
            });
            let holder = if path.is_empty() { "the file" } else { path };
            return Err(self.unlike(format!("the {name} of {holder}"), words, fix));
        }
        Ok(described)
    }

    fn part(
        &self,
        input: &DatasetFile,
        node: &Node,
        array: &ArrayMeta,
        axis: usize,
        units: Option<String>,
        tree: &Indexed,
    ) -> Result<Part> {
        let (path, length) = (&node.path, array.shape[axis]);
        // In netCDF, a variable may have fewer records than its unlimited axis.
        let dimension = ancestors(path)
            .map(|group| child(group, self.axis))
            .find(|it| tree.has(it));
        let steps = dimension
            .filter(|it| is_coordinate(tree, it, self.axis))
            .and_then(|it| tree.shape(&it));
        if let Some(steps) = steps.filter(|steps| steps[0] != length) {
            let cause = format!(
                "{path} has {length} steps along {}, and the coordinate has {}",
                self.axis, steps[0]
            );
            return Err(Error::invalid(cause)
                .with_fix("write the missing steps in a copy of the file, as masked values if they are unknown"));
        }
        let clipped = |chunks: &Dims| {
            chunks
                .iter()
                .zip(&array.shape)
                .map(|(&it, &edge)| it.min(edge).max(1))
                .collect()
        };
        let ends = if is_coordinate(tree, path, self.axis) {
            ends(input, node, array)?
        } else {
            None
        };
        Ok(Part {
            axis,
            length,
            chunks: array.layout.chunks.as_ref().map(clipped),
            units,
            ends,
        })
    }
}

/// Boxes of bounded size that cover an array.
pub(super) fn blocks(shape: &[u64], chunks: Option<&Dims>) -> Vec<Region> {
    let single = Dims::from_elem(1, shape.len());
    if shape.contains(&0) {
        Vec::new()
    } else {
        slabs(&whole(shape), chunks.unwrap_or(&single), Dtype::U64).collect()
    }
}

/// The first and the last value of a coordinate, which must rise or fall throughout.
fn ends(input: &DatasetFile, node: &Node, array: &ArrayMeta) -> Result<Option<[Number; 2]>> {
    let path = &node.path;
    let dtype = array
        .data_type
        .number()
        .or(matches!(array.data_type, DataType::Time(..)).then_some(Dtype::I64));
    let dtype = dtype.ok_or_else(|| {
        Error::invalid(format!(
            "the coordinate {path} holds {}, which gives the files no order",
            type_name(&array.data_type)
        ))
        .with_fix("join along an axis whose coordinate holds numbers or times")
    })?;
    // A coordinate of zarr-python's has the fill value 0 by default, and often starts with it.
    let missing = Missing::of(node, dtype, FormatName::Zarr3);
    let (mut ends, mut direction) = (None::<[Number; 2]>, None);
    for block in blocks(&array.shape, array.layout.chunks.as_ref()) {
        let Values::Packed(bytes) = input.container.values(path, &block)? else {
            unreachable!("numbers are packed")
        };
        for (index, value) in (block[0].start..).zip(bytes.chunks_exact(dtype.size())) {
            let number = Number::read(dtype, value);
            let step = ends.and_then(|[_, last]| number.partial_cmp(&last));
            let fault = match step {
                _ if missing.contains(number) => "has a missing value",
                Some(std::cmp::Ordering::Equal) => "repeats a value",
                Some(step) if *direction.get_or_insert(step) != step => "is out of order",
                _ => {
                    ends = Some([ends.map_or(number, |[first, _]| first), number]);
                    continue;
                }
            };
            return Err(
                Error::invalid(format!("the coordinate {path} {fault} at index {index}")).with_fix(
                    "sort the file along it, and drop the steps that are repeated or missing",
                ),
            );
        }
    }
    Ok(ends)
}
