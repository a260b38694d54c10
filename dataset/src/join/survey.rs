//! The survey of a file: what joining needs to know of it, such as its length along the joined axis
//! and the range of its coordinate. A survey is kept for every file, so that the files need not
//! stay open.
//!
//! Joining puts several files end to end along one named axis, such as `time`, which is called the
//! joined axis. The coordinate is the array that labels the positions along it. The reference file
//! is the first by name, with which all others are compared.
//!
//! A *joined array* is one that has the joined axis. *Bounds* are an array with the start and the
//! end of each step of a coordinate. A *descriptive* attribute, such as `history`, does not affect
//! what the numbers mean.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, Node};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, whole};
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::split;
use serde_json::Value as Json;

use super::unpack::Packing;
use crate::convention::{DatasetFile, NodeIndex, Tree, netcdf};
use crate::times::{Calendar, MissingValues, Number, TimeUnits};
use crate::values::slabs;
use crate::{Error, Result};

/// How alike two arrays are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Likeness {
    Same,
    /// They differ only by rounding, and by at most this much.
    Rounded(f64),
    Different,
}

/// One file's part of an array. An array that lacks the joined axis is described as if it were
/// stacked, with that axis in front of its own.
#[derive(Clone, Debug)]
pub(super) struct FilePart {
    /// The index of the joined axis among the array's axes.
    pub(super) axis: usize,
    /// The length along the joined axis in this file.
    pub(super) length: u64,
    /// How the array compares with the reference file's, if it lacks the joined axis.
    pub(super) likeness: Option<Likeness>,
    /// The chunk shape in this file, clipped to the array's shape.
    pub(super) chunks: Option<Dims>,
    /// The array's own units, or else those of the coordinate whose bounds it holds.
    pub(super) units: Option<String>,
    /// How the array's numbers are stored, if it holds numbers.
    pub(super) packing: Option<Packing>,
    /// What the array reads as where nothing was written.
    pub(super) fill: Option<Value>,
    /// What was found in its values, if it orders the files and has values.
    pub(super) course: Option<Course>,
}

/// The course of the numbers that order the files, within one file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Course {
    /// The first and the last value.
    pub(super) ends: [Number; 2],
    /// The least and the greatest distance between neighbours, if there are two values or more.
    pub(super) steps: Option<[f64; 2]>,
}

/// What joining needs to know of one file.
pub(super) struct FileSurvey {
    pub(super) format: FormatName,
    /// The file's length along the joined axis. A file that lacks the axis is one step.
    pub(super) steps: u64,
    /// The other files that hold some of this file's values, such as the sources of HDF5's virtual
    /// datasets.
    pub(super) source_files: Vec<std::path::PathBuf>,
    /// The file's part of each array, by the array's path.
    pub(super) parts: HashMap<String, FilePart>,
    /// The attribute or the text that orders the files, if one does.
    pub(super) label: Option<Json>,
    /// The descriptive attributes in which the file differs from the reference file, as
    /// `PATH:NAME`.
    pub(super) other_attributes: BTreeSet<String>,
    /// Whether the file has an HDF5 user block (free bytes at its start), or is a Zarr store with
    /// files that are no part of Zarr. Only the first file's are kept, and the user is told.
    pub(super) has_extras: bool,
}

/// Parses the `units` of times, in the calendar of the array at `path`.
pub(super) fn time_units(tree: &NodeIndex, path: &str, units: Option<&str>) -> Option<TimeUnits> {
    let calendar = Calendar::named(tree.text(path, "calendar").as_deref())?;
    TimeUnits::parse(units?, calendar)
}

/// Returns whether the array at `path` is the coordinate of `axis`: it has the axis's name, and no
/// other axis. netCDF's placeholder for an axis without values does not count.
pub(super) fn is_coordinate(tree: &NodeIndex, path: &str, axis: &str) -> bool {
    split(path).1 == axis
        && netcdf::axes(tree, path).is_some_and(|axes| axes == [axis])
        && !netcdf::is_bare_dimension(tree, path)
}

/// Cuts an array into blocks that are small enough to read at once. Each block is a range of
/// indices along each axis.
///
/// No block splits a chunk. The blocks are sized as if each value took 8 bytes, whatever the
/// array's type.
pub(super) fn blocks(shape: &[u64], chunks: Option<&Dims>) -> Vec<Region> {
    let single = Dims::from_elem(1, shape.len());
    if shape.contains(&0) {
        Vec::new()
    } else {
        slabs(&whole(shape), chunks.unwrap_or(&single), Dtype::U64).collect()
    }
}

/// Returns the type of the numbers by which an array can order files. Other arrays order them by
/// their first text.
pub(super) fn ordering_type(array: &ArrayMeta) -> Option<Dtype> {
    match array.data_type {
        DataType::Time(..) => Some(Dtype::I64),
        _ => array.data_type.number(),
    }
}

/// Reads the first text of an array of texts, or the first row of an array of characters.
pub(super) fn first_text(input: &DatasetFile, path: &str, array: &ArrayMeta) -> Result<Json> {
    let mut region: Region = array.shape.iter().map(|&length| 0..length.min(1)).collect();
    if array.data_type.packed_size() == Some(1)
        && let Some(last) = region.last_mut()
    {
        *last = 0..array.shape[array.shape.len() - 1];
    }
    let bytes = match input.container.values(path, &region)? {
        Values::Packed(bytes) => bytes,
        Values::Each(values) => match values.into_iter().next() {
            Some(Value::Bytes(bytes)) => bytes.into_vec(),
            _ => Vec::new(),
        },
    };
    Ok(String::from_utf8_lossy(&bytes).replace('\0', "").into())
}

/// Reads all of an array that orders the files, whose numbers have the type `dtype`. Returns `None`
/// if it is empty. Fails unless they rise or fall throughout, with none missing or repeated.
pub(super) fn read_course(
    input: &DatasetFile,
    node: &Node,
    array: &ArrayMeta,
    dtype: Dtype,
) -> Result<Option<Course>> {
    let path = &node.path;
    // In Zarr v2, any fill value means "missing". But zarr-python gives an array the fill value 0
    // by default, and many coordinates start with 0, which would then be refused. So the rule of
    // Zarr v3 is used for every format: a fill value of 0 does not mean "missing".
    let missing = MissingValues::of(node, dtype, FormatName::Zarr3);
    let mut course: Option<Course> = None;
    let mut direction = None;
    let mut index = 0;
    for block in blocks(&array.shape, array.layout.chunks.as_ref()) {
        let Values::Packed(bytes) = input.container.values(path, &block)? else {
            unreachable!("numbers are packed")
        };
        for value in bytes.chunks_exact(dtype.size()) {
            let number = Number::read(dtype, value);
            let step = course.and_then(|course| number.partial_cmp(&course.ends[1]));
            // The first two values decide whether the coordinate rises or falls.
            direction = direction.or(step);
            let fault = if missing.contains(number) {
                Some("has a missing value")
            } else if step == Some(Ordering::Equal) {
                Some("repeats a value")
            } else if step.is_some() && step != direction {
                Some("is out of order")
            } else {
                None
            };
            if let Some(fault) = fault {
                let cause = format!("the coordinate {path} {fault} at index {index}");
                let fix = "sort the file along it, and drop the steps that are repeated or missing";
                return Err(Error::invalid(cause).with_fix(fix));
            }
            course = Some(Course::followed_by(course, number));
            index += 1;
        }
    }
    Ok(course)
}

impl Course {
    /// Returns the course so far with one more value.
    fn followed_by(so_far: Option<Self>, number: Number) -> Self {
        let Some(Self { ends, steps }) = so_far else {
            return Self {
                ends: [number; 2],
                steps: None,
            };
        };
        let step = (number.as_f64() - ends[1].as_f64()).abs();
        let [least, greatest] = steps.unwrap_or([step; 2]);
        Self {
            ends: [ends[0], number],
            steps: Some([least.min(step), greatest.max(step)]),
        }
    }
}
