//! Lists a dataset's arrays as a user sees them, and chooses the ones to work on if the user names
//! none.
//!
//! A user sees a sparse matrix as one array. It is stored as a group of three arrays, which are
//! called its parts. The encoding of an array is dense, CSR or CSC. A bare dimension is an array
//! without values, in which netCDF keeps the length of an axis.

use std::collections::HashSet;
use std::ops::Deref;

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, Node, NodeKind};
use chunkbench_model::shape::volume;
use chunkbench_model::shared::{Interner, Shared};
use chunkbench_model::units::MIB;
use chunkbench_storage::format::check_shape;
use smallvec::smallvec;

use super::private::owning_library;
use super::tree::{NodeIndex, ancestors};
use super::{matlab, meaning, netcdf, ome};

/// `--array all` leaves out arrays up to this size, since their layout hardly matters.
const SMALL_BYTES: u64 = MIB;

/// An array as a user sees it: a dense array, or a sparse matrix as a whole.
#[derive(Clone, Debug, PartialEq)]
pub struct LogicalArray {
    /// The path of the dense array, or of the sparse matrix's group.
    pub path: String,
    /// The array's shape, type and layout. A sparse matrix has the type and the chunks of its
    /// `data`, with its own encoding and shape. Cell Ranger stores that shape in an array, which is
    /// not read here, so the second length is 0 if the file has no list of genes.
    pub meta: Shared<ArrayMeta>,
    /// The paths of the stored arrays: the dense array itself, or `data`, `indices` and `indptr`. A
    /// MATLAB matrix that is all zeros has only `indptr`.
    pub parts: Vec<String>,
    /// The uncompressed size of the parts. Values of no fixed size count as 0.
    pub bytes: u64,
    /// The name of a convention, such as `MATLAB`, whose readers would fail if the array got
    /// another encoding. `None` allows any encoding.
    pub(crate) encoding_fixed_by: Option<&'static str>,
    /// The name of a library, such as `PyTables`, that keeps the array for its own bookkeeping.
    /// Such a private array is chosen only by name. `None` for an ordinary array.
    pub private_to: Option<&'static str>,
    /// Whether the array only says where the values of other arrays lie, as `time` or `lat` do.
    pub is_coordinate: bool,
    /// Whether the array is one resolution level of an OME-Zarr image.
    pub is_level: bool,
}

impl Deref for LogicalArray {
    type Target = ArrayMeta;

    fn deref(&self) -> &ArrayMeta {
        &self.meta
    }
}

impl LogicalArray {
    /// Returns how many values a sparse array stores. Its uncompressed bytes count each value
    /// together with a 4-byte index, so they are divided by the size of such a pair.
    pub fn sparse_values(&self) -> u64 {
        self.bytes / (self.data_type.packed_size().unwrap_or(0) + 4)
    }

    /// Returns whether the array holds integers or floats, and has at least one axis and one value.
    pub fn is_numbers(&self) -> bool {
        self.data_type.number().is_some() && check_shape(&self.shape).is_ok()
    }
}

/// Returns the logical array that a node stands for. Returns `None` for a plain group, a link, a
/// bare netCDF dimension, or a sparse matrix whose parts are missing or are links.
pub(crate) fn logical(tree: &NodeIndex, node: &Node) -> Option<LogicalArray> {
    let path = &node.path;
    let matrix = match node.kind {
        NodeKind::Group => Some(meaning::matrix(tree, path)?),
        NodeKind::Array(_) if !netcdf::is_bare_dimension(tree, path) => None,
        _ => return None,
    };
    let parts = match &matrix {
        Some(matrix) => matrix.parts.paths(path),
        None => vec![path.clone()],
    };
    let stored = parts
        .iter()
        .map(|part| tree.node(part)?.shared_array())
        .collect::<Option<Vec<_>>>()?;
    let sizes = stored
        .iter()
        .map(|part| volume(&part.shape).saturating_mul(part.data_type.packed_size().unwrap_or(0)));
    let mut array = LogicalArray {
        path: path.clone(),
        meta: stored[0].clone(),
        parts,
        bytes: sizes.fold(0, u64::saturating_add),
        encoding_fixed_by: None,
        private_to: owning_library(tree, path),
        is_coordinate: false,
        is_level: ome::is_level(tree, path),
    };
    if let Some(matrix) = matrix {
        // `indptr` has one value for each row of a CSR matrix, and one more.
        let rows = volume(&stored.last()?.shape).saturating_sub(1);
        array.meta.shape = match matrix.shape {
            Some(shape) => shape,
            None if matrix.shape_array.is_some() => smallvec![rows, 0],
            None => return None,
        };
        array.meta.layout.encoding = matrix.encoding;
        array.encoding_fixed_by = matrix.encoding_required_by;
        if matrix.parts.has_only_indptr {
            array.meta.data_type = matlab::type_of_zeros(tree, path).into();
        }
    } else {
        array.encoding_fixed_by = meaning::convention_requiring_dense(tree, path);
    }
    let axes = meaning::axes(tree, path, array.shape.len());
    // Assigning would copy metadata that is shared with other arrays.
    if axes != array.axes {
        array.meta.axes = axes;
    }
    Some(array)
}

/// Lists every array of any type, in the order of the dataset. Links and bare dimensions are left
/// out.
pub fn arrays(dataset: &DatasetMeta) -> Vec<LogicalArray> {
    let tree = NodeIndex::new(dataset);
    let mut interner = Interner::default();
    let mut arrays = Vec::new();
    for mut array in dataset.nodes.iter().filter_map(|node| logical(&tree, node)) {
        interner.intern(&mut array.meta);
        arrays.push(array);
    }
    let matrices = arrays
        .iter()
        .filter(|array| array.layout.encoding.major().is_some());
    let parts: HashSet<String> = matrices.flat_map(|matrix| matrix.parts.clone()).collect();
    arrays.retain(|array| !parts.contains(&array.path));
    let paths: Vec<&str> = arrays.iter().map(|array| &*array.path).collect();
    let coordinates = meaning::coordinates(&tree, &paths);
    for array in &mut arrays {
        array.is_coordinate = coordinates.contains(&array.path);
    }
    arrays
}

/// Returns the paths of the large arrays, which `--array all` selects. An array is large if it
/// holds over 1 MiB of numbers. So is each level of an image, since the levels are read together.
/// Private arrays are left out.
pub(crate) fn large_arrays(arrays: &[LogicalArray]) -> Vec<String> {
    arrays
        .iter()
        .filter(|array| array.is_numbers() && (array.bytes > SMALL_BYTES || array.is_level))
        .filter(|array| array.private_to.is_none())
        .map(|array| array.path.clone())
        .collect()
}

/// Returns the paths of the main arrays, which are those that clearly hold the data. `arrays` are
/// all of the dataset's arrays.
///
/// The first choice is all resolution levels of an image. The second is `X`, and the third is the
/// only array of numbers that is no coordinate. Returns `None` if no choice is clear.
pub(crate) fn main_arrays(dataset: &DatasetMeta, arrays: &[LogicalArray]) -> Option<Vec<String>> {
    let tree = NodeIndex::new(dataset);
    let is_sparse = |array: &LogicalArray| array.layout.encoding.major().is_some();
    // The arrays in a matrix's group, such as Cell Ranger's shape, belong to it.
    let matrices: HashSet<&str> = arrays
        .iter()
        .filter(|array| is_sparse(array))
        .map(|array| &*array.path)
        .collect();
    let in_matrix =
        |array: &LogicalArray| ancestors(&array.path).any(|group| matrices.contains(group));
    let candidates: Vec<&str> = arrays
        .iter()
        .filter(|array| array.is_numbers() && array.private_to.is_none() && !in_matrix(array))
        .map(|array| &*array.path)
        .collect();

    let image_levels = ome::levels(&tree, "");
    let mut levels: Vec<String> = candidates.iter().map(|&path| path.to_owned()).collect();
    levels.retain(|path| image_levels.contains(path));
    if !levels.is_empty() {
        return Some(levels);
    }
    if let Some(name) = meaning::main_array(&tree)
        && let Some(main) = tree.follow(name)
        && (main.array().is_some() || matrices.contains(&*main.path))
    {
        if !candidates.contains(&&*main.path) {
            return None;
        }
        return Some(vec![main.path.clone()]);
    }
    let only = meaning::only_data_array(&tree, &candidates)?;
    Some(vec![only.to_owned()])
}
