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

use chunkbench_model::data_type::{DataType, Values};
use chunkbench_model::dataset::{ArrayMeta, Node};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, whole};
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::split;

use crate::contents::words::describe_type;
use crate::convention::{DatasetFile, NodeIndex, netcdf};
use crate::times::{MissingValues, Number};
use crate::values::slabs;
use crate::{Error, Result};

/// One file's part of a joined array.
#[derive(Clone, Debug)]
pub(super) struct FilePart {
    /// The index of the joined axis among the array's axes.
    pub(super) axis: usize,
    /// The length along the joined axis in this file.
    pub(super) length: u64,
    /// The chunk shape in this file, clipped to the array's shape.
    pub(super) chunks: Option<Dims>,
    /// The array's own units, or else those of the coordinate whose bounds it holds.
    pub(super) units: Option<String>,
    /// The first and the last value, if the array is a coordinate that has values.
    pub(super) ends: Option<[Number; 2]>,
}

/// What joining needs to know of one file.
pub(super) struct FileSurvey {
    /// The other files that hold some of this file's values, such as the sources of HDF5's virtual
    /// datasets.
    pub(super) source_files: Vec<std::path::PathBuf>,
    /// The file's part of each array that has the joined axis, by the array's path.
    pub(super) parts: HashMap<String, FilePart>,
    /// The descriptive attributes in which the file differs from the reference file, as
    /// `PATH:NAME`.
    pub(super) other_attributes: BTreeSet<String>,
    /// Whether the file has an HDF5 user block (free bytes at its start), or is a Zarr store with
    /// files that are no part of Zarr. Only the first file's are kept, and the user is told.
    pub(super) has_extras: bool,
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

/// Reads a whole coordinate, and returns its first and its last value, or `None` if it is empty.
/// Fails unless it holds numbers or times that rise or fall throughout, with none missing or
/// repeated.
pub(super) fn coordinate_ends(
    input: &DatasetFile,
    node: &Node,
    array: &ArrayMeta,
) -> Result<Option<[Number; 2]>> {
    let path = &node.path;
    let dtype = match array.data_type {
        DataType::Time(..) => Some(Dtype::I64),
        _ => array.data_type.number(),
    };
    let dtype = dtype.ok_or_else(|| {
        Error::invalid(format!(
            "the coordinate {path} holds {}, which gives the files no order",
            describe_type(&array.data_type)
        ))
        .with_fix("join along an axis whose coordinate holds numbers or times")
    })?;
    // In Zarr v2, any fill value means "missing". But zarr-python gives an array the fill value 0
    // by default, and many coordinates start with 0, which would then be refused. So the rule of
    // Zarr v3 is used for every format: a fill value of 0 does not mean "missing".
    let missing = MissingValues::of(node, dtype, FormatName::Zarr3);
    let mut ends: Option<[Number; 2]> = None;
    let mut direction = None;
    for block in blocks(&array.shape, array.layout.chunks.as_ref()) {
        let Values::Packed(bytes) = input.container.values(path, &block)? else {
            unreachable!("numbers are packed")
        };
        for (index, value) in (block[0].start..).zip(bytes.chunks_exact(dtype.size())) {
            let number = Number::read(dtype, value);
            let step = ends.and_then(|[_, last]| number.partial_cmp(&last));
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
            let first = ends.map_or(number, |[first, _]| first);
            ends = Some([first, number]);
        }
    }
    Ok(ends)
}
