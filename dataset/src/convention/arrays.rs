//! A dataset's arrays as a user sees them, and which of them are meant when none is named.

use std::collections::HashSet;
use std::ops::Deref;

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, Node, NodeKind};
use chunkbench_model::shape::volume;
use chunkbench_model::shared::{Interner, Shared};
use chunkbench_model::units::MIB;
use chunkbench_storage::format::check_shape;
use smallvec::smallvec;

use super::private::private_to;
use super::tree::{Indexed, Tree, ancestors};
use super::{meaning, ome};

/// The layout of a smaller array hardly matters.
const SMALL_BYTES: u64 = MIB;

/// A dense array, or a sparse matrix as a whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Logical {
    pub path: String,
    /// A sparse matrix has the type and the layout of its values, with its own encoding and shape. Cell Ranger keeps
    /// that shape among the values, so without its list of genes the second length is 0.
    pub meta: Shared<ArrayMeta>,
    /// The stored arrays that hold it: itself, or `data`, `indices` and `indptr`. MATLAB's matrix of
    /// zeros has only the last.
    pub parts: Vec<String>,
    /// The size of its parts without compression, if their values have a fixed size.
    pub bytes: u64,
    /// The convention whose readers need it to keep its encoding. With none, a matrix may have any.
    pub(crate) encoding_fixed_by: Option<&'static str>,
    /// The library that keeps it for itself. Such an array is chosen only by its name.
    pub(crate) private_to: Option<&'static str>,
    pub(crate) is_coordinate: bool,
    /// Whether it is one resolution of an OME-Zarr image.
    pub is_level: bool,
}

impl Deref for Logical {
    type Target = ArrayMeta;

    fn deref(&self) -> &ArrayMeta {
        &self.meta
    }
}

impl Logical {
    /// Whether it holds integers or floats, and has at least one axis and one value.
    pub fn is_numbers(&self) -> bool {
        self.data_type.number().is_some() && check_shape(&self.shape).is_ok()
    }
}

/// The array that a node is or stands for. A matrix whose parts are missing, or are links, is a plain group.
pub(crate) fn logical(tree: &Indexed, node: &Node) -> Option<Logical> {
    let path = &node.path;
    let matrix = match node.kind {
        NodeKind::Group => Some(meaning::matrix(tree, path)?),
        NodeKind::Array(_) if !meaning::is_hidden(tree, path) => None,
        _ => return None,
    };
    let parts = matrix
        .as_ref()
        .map_or_else(|| vec![path.clone()], |matrix| matrix.parts.paths(path));
    let stored = parts
        .iter()
        .map(|part| tree.node(part)?.shared_array())
        .collect::<Option<Vec<_>>>()?;
    let sizes = stored
        .iter()
        .map(|part| volume(&part.shape).saturating_mul(part.data_type.packed_size().unwrap_or(0)));
    let mut array = Logical {
        path: path.clone(),
        meta: stored[0].clone(),
        parts,
        bytes: sizes.fold(0, u64::saturating_add),
        encoding_fixed_by: None,
        private_to: private_to(tree, path),
        is_coordinate: false,
        is_level: ome::is_level(tree, path),
    };
    if let Some(matrix) = matrix {
        let lines = volume(&stored.last()?.shape).saturating_sub(1);
        array.meta.shape = matrix
            .shape
            .or(matrix.reversed_shape.map(|_| smallvec![lines, 0]))?;
        array.meta.layout.encoding = matrix.encoding;
        array.encoding_fixed_by = matrix.fixed_by;
        if matrix.parts.only_pointers {
            array.meta.data_type = meaning::type_of_zeros(tree, path).into();
        }
    } else {
        array.encoding_fixed_by = meaning::needs_dense(tree, path);
    }
    let axes = meaning::axes(tree, path, array.shape.len());
    if axes != array.axes {
        array.meta.axes = axes;
    }
    Some(array)
}

/// Every array of any type, in the order of the dataset. Links and netCDF's bare dimensions are left out.
pub fn arrays(dataset: &DatasetMeta) -> Vec<Logical> {
    let tree = Indexed::new(dataset);
    let mut alike = Interner::default();
    let mut arrays = Vec::new();
    for mut array in dataset.nodes.iter().filter_map(|node| logical(&tree, node)) {
        alike.intern(&mut array.meta);
        arrays.push(array);
    }
    let matrices = arrays
        .iter()
        .filter(|array| array.layout.encoding.major().is_some());
    let parts: HashSet<String> = matrices.flat_map(|matrix| matrix.parts.clone()).collect();
    arrays.retain(|array| !parts.contains(&array.path));
    let coordinates = meaning::coordinates(
        &tree,
        &arrays.iter().map(|array| &*array.path).collect::<Vec<_>>(),
    );
    for array in &mut arrays {
        array.is_coordinate = coordinates.contains(&array.path);
    }
    arrays
}

/// What `--array all` means: every array of numbers over 1 MiB that is not private.
pub(crate) fn large_arrays(arrays: &[Logical]) -> Vec<String> {
    let large = arrays
        .iter()
        .filter(|array| array.is_numbers() && array.bytes > SMALL_BYTES);
    large
        .filter(|array| array.private_to.is_none())
        .map(|array| array.path.clone())
        .collect()
}

/// All levels of an image, or the array that `run` would choose, if there is one. `arrays` are all of the dataset's.
pub(crate) fn main_arrays(dataset: &DatasetMeta, arrays: &[Logical]) -> Option<Vec<String>> {
    let tree = Indexed::new(dataset);
    let is_sparse = |array: &Logical| array.layout.encoding.major().is_some();
    // The arrays in a matrix's group, such as Cell Ranger's shape, belong to it.
    let matrices: HashSet<&str> = arrays
        .iter()
        .filter(|array| is_sparse(array))
        .map(|array| &*array.path)
        .collect();
    let in_matrix = |array: &Logical| ancestors(&array.path).any(|group| matrices.contains(group));
    let numbers = arrays
        .iter()
        .filter(|array| array.is_numbers() && array.private_to.is_none() && !in_matrix(array));
    let numbers: Vec<&str> = numbers.map(|array| &*array.path).collect();

    let levels = meaning::levels(&tree, "");
    let levels: Vec<_> = numbers
        .iter()
        .filter(|path| levels.iter().any(|level| level == **path))
        .collect();
    if !levels.is_empty() {
        return Some(levels.into_iter().map(|&path| path.to_owned()).collect());
    }
    let main = meaning::main_array(&tree).and_then(|path| Some(&*tree.follow(path)?.path));
    let one = match main.filter(|path| tree.shape(path).is_some() || matrices.contains(path)) {
        Some(main) => Some(main).filter(|main| numbers.contains(main)),
        None => meaning::only_data(&tree, &numbers),
    };
    one.map(|path| vec![path.to_owned()])
}
