//! The metadata of a dataset (an HDF5 file or a Zarr store), in a form that is the same for all
//! formats: a tree of groups and arrays with their attributes.
//!
//! Paths have no leading `/`, and the root's is empty.

use crate::data_type::{DataType, Value, Values};
use crate::format::FormatName;
use crate::layout::Layout;
use crate::shape::{Dims, volume};
use crate::shared::{Interner, Shared};

/// All that a dataset holds, except the values of its arrays.
#[derive(Clone, Debug, PartialEq)]
pub struct DatasetMeta {
    /// The dataset's format.
    pub format: FormatName,
    /// Every node. Each comes after its group, and the members of a group are in creation order.
    pub nodes: Vec<Node>,
    /// The bytes before the start of an HDF5 file, where MATLAB and MuData keep a signature.
    pub user_block: Vec<u8>,
    /// The page size of an HDF5 file that has pages.
    pub hdf5_page: Option<u64>,
    /// The objects of a Zarr store that are neither metadata nor chunks, sorted by path.
    pub other_files: Vec<OtherFile>,
}

/// A file that lies in a Zarr store and is no part of Zarr, such as `OME/METADATA.ome.xml`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherFile {
    /// The file's path from the root of the store.
    pub path: String,
    /// The file's size.
    pub bytes: u64,
}

/// One group, array, link or named type of a dataset.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The node's path.
    pub path: String,
    /// The node's attributes, in creation order. A link has none.
    pub attributes: Vec<Attribute>,
    /// The kind of node, with the details of that kind.
    pub kind: NodeKind,
}

/// The kinds of node.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeKind {
    /// A group. A sparse matrix is one too, with three arrays in it.
    Group,
    /// A dense array, or a single value. Arrays that are alike, and copies of a dataset, share
    /// their metadata.
    Array(Shared<ArrayMeta>),
    /// Another name for a node.
    Link(Link),
    /// A type that an HDF5 file stores under a name.
    NamedType(DataType),
}

/// Where a link leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    /// A second name for a node. It holds that node's first path, which comes earlier in the
    /// dataset.
    Hard(String),
    /// A link to whatever is at this path, which is spelled as in the file and may be relative.
    Soft(String),
    /// A link into another file: the file's name, and a path in it.
    External(String, String),
}

/// A dense array, as its metadata describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArrayMeta {
    /// The length of each axis. A single value has no axes.
    pub shape: Dims,
    /// The length to which each axis of an HDF5 array may grow, or `u64::MAX` if it is unlimited.
    /// It is `None` if no axis can grow, and in Zarr, where every axis can. See also
    /// [`ArrayMeta::is_null`].
    pub max_shape: Option<Dims>,
    /// The name of each axis, which may be empty. There are none if no axis has a name.
    pub axes: Vec<String>,
    /// The type of its values.
    pub data_type: DataType,
    /// The fill value, which unwritten values read as, if the array has one.
    pub fill: Option<Value>,
    /// How the array is stored.
    pub layout: Layout,
}

/// A named value on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    /// The attribute's name.
    pub name: String,
    /// The attribute's value.
    pub value: AttributeValue,
}

/// An attribute's value, as its format has it.
#[derive(Clone, Debug, PartialEq)]
pub enum AttributeValue {
    /// A Zarr attribute. See [`crate::json`] for numbers that are not finite.
    Json(serde_json::Value),
    /// An HDF5 attribute, which is a small array with a type.
    Typed {
        /// The type of its values.
        data_type: DataType,
        /// The length of each axis. A single value has no axes, and an attribute that holds no
        /// value at all has `None`.
        shape: Option<Dims>,
        /// The attribute's values.
        values: Values,
    },
}

impl DatasetMeta {
    /// Returns how many files or objects the dataset would have in a format, if each array were one
    /// chunk.
    pub fn least_objects_as(&self, format: FormatName) -> u64 {
        if format.features().one_file {
            return 1;
        }
        let is_v2 = format == FormatName::Zarr2;
        // Zarr v2 keeps consolidated metadata in an object of its own.
        let mut objects = self.other_files.len() as u64 + u64::from(is_v2);
        for node in &self.nodes {
            let has_axis_names = node.array().is_some_and(|array| !array.axes.is_empty());
            // Zarr v2 keeps a node's attributes, among them its axis names, apart as well.
            let has_attribute_file = is_v2 && (has_axis_names || !node.attributes.is_empty());
            objects += 1 + u64::from(has_attribute_file) + u64::from(node.array().is_some());
        }
        objects
    }

    /// Returns the node at a path. This searches all nodes, so build a map for many lookups.
    pub fn node(&self, path: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.path == path)
    }

    /// Returns each array with its path.
    pub fn arrays(&self) -> impl Iterator<Item = (&str, &ArrayMeta)> {
        self.nodes
            .iter()
            .filter_map(|node| Some((node.path.as_str(), node.array()?)))
    }
}

impl ArrayMeta {
    /// Returns whether the values have a fixed size, and neither all of them nor one chunk take
    /// over `bytes`.
    pub fn is_within(&self, bytes: u64) -> bool {
        let chunk_values = self.layout.chunks.as_deref().map_or(0, volume);
        let most_values = volume(&self.shape).max(chunk_values);
        let size = self.data_type.packed_size();
        size.is_some_and(|size| most_values.saturating_mul(size) <= bytes)
    }

    /// Returns whether this is an HDF5 array with no shape and no value, which is `h5py.Empty`.
    /// Such an array has `[0]` as both its `shape` and its `max_shape`, which no other array has.
    pub fn is_null(&self) -> bool {
        self.shape[..] == [0] && self.max_shape.as_ref() == Some(&self.shape)
    }
}

impl Node {
    /// Returns the node's metadata as an array, if it is one.
    pub fn array(&self) -> Option<&ArrayMeta> {
        if let NodeKind::Array(array) = &self.kind {
            Some(array)
        } else {
            None
        }
    }

    /// Returns the same as [`Node::array`], in a form that can be cloned without copying the
    /// metadata.
    pub fn shared_array(&self) -> Option<&Shared<ArrayMeta>> {
        if let NodeKind::Array(array) = &self.kind {
            Some(array)
        } else {
            None
        }
    }

    /// Saves memory by making an array share its metadata with an equal one that `earlier` has
    /// seen. Other nodes are left as they are.
    pub fn intern(&mut self, earlier: &mut Interner<ArrayMeta>) {
        if let NodeKind::Array(array) = &mut self.kind {
            earlier.intern(array);
        }
    }

    /// Returns the value of one of its attributes.
    pub fn attribute(&self, name: &str) -> Option<&AttributeValue> {
        self.attributes
            .iter()
            .find(|attribute| attribute.name == name)
            .map(|attribute| &attribute.value)
    }
}
