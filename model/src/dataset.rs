//! A dataset: a file or a store, as a tree of groups, arrays and attributes.
//!
//! Paths have no leading `/`, and the root's is empty.

use crate::data_type::{DataType, Value, Values};
use crate::format::FormatName;
use crate::layout::Layout;
use crate::shape::Dims;
use crate::shared::{Interner, Shared};

/// All that a dataset holds but the values of its arrays.
#[derive(Clone, Debug, PartialEq)]
pub struct DatasetMeta {
    /// Its format.
    pub format: FormatName,
    /// Each node after its group, and the members of a group in the order in which they were made.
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
    /// Its path from the root of the store.
    pub path: String,
    /// Its size.
    pub bytes: u64,
}

/// What is at one path.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// Its path.
    pub path: String,
    /// Its attributes, in the order in which they were made. A link has none.
    pub attributes: Vec<Attribute>,
    /// What it is.
    pub kind: NodeKind,
}

/// The kinds of node.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeKind {
    /// A group. A sparse matrix is one too, with three arrays in it.
    Group,
    /// A dense array, or a single value. Arrays that are alike, and copies of a dataset, share their metadata.
    Array(Shared<ArrayMeta>),
    /// Another name for a node.
    Link(Link),
    /// A type that an HDF5 file stores under a name.
    NamedType(DataType),
}

/// Where a link leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    /// To the very node that comes earlier in the dataset, at this path.
    Hard(String),
    /// To whatever is at this path, which is spelled as in the file and may be relative.
    Soft(String),
    /// Into another file: its name, and a path in it.
    External(String, String),
}

/// A dense array, as its metadata describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArrayMeta {
    /// Its lengths. A single value has none.
    pub shape: Dims,
    /// The length to which each axis of an HDF5 array may grow, or `u64::MAX` if it is unlimited.
    /// It is `None` if no axis can grow, and in Zarr, where every axis can. See also [`ArrayMeta::is_null`].
    pub max_shape: Option<Dims>,
    /// The name of each axis, which may be empty. There are none if no axis has a name.
    pub axes: Vec<String>,
    /// The type of its values.
    pub data_type: DataType,
    /// What a value that was never written reads as, if the array says so.
    pub fill: Option<Value>,
    /// How it is stored.
    pub layout: Layout,
}

/// A named value on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: AttributeValue,
}

/// An attribute's value, as its format has it.
#[derive(Clone, Debug, PartialEq)]
pub enum AttributeValue {
    /// Zarr's. See [`crate::json`] for numbers that are not finite.
    Json(serde_json::Value),
    /// HDF5's.
    Typed {
        /// The type of its values.
        data_type: DataType,
        /// Its lengths: none for a single value, and `None` for an attribute that holds no value at all.
        shape: Option<Dims>,
        /// Its values.
        values: Values,
    },
}

impl DatasetMeta {
    /// The node at a path. It searches them all, so index them for many look-ups.
    pub fn node(&self, path: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.path == path)
    }

    /// Each array with its path.
    pub fn arrays(&self) -> impl Iterator<Item = (&str, &ArrayMeta)> {
        self.nodes
            .iter()
            .filter_map(|node| Some((node.path.as_str(), node.array()?)))
    }
}

impl ArrayMeta {
    /// Whether it is an HDF5 array with no shape and no value, which is `h5py.Empty`. Such an array
    /// has `[0]` as both its `shape` and its `max_shape`, as no other has.
    pub fn is_null(&self) -> bool {
        self.shape[..] == [0] && self.max_shape.as_ref() == Some(&self.shape)
    }
}

impl Node {
    /// The array, if it is one.
    pub fn array(&self) -> Option<&ArrayMeta> {
        if let NodeKind::Array(array) = &self.kind {
            Some(array)
        } else {
            None
        }
    }

    /// The same, for keeping without a copy.
    pub fn shared_array(&self) -> Option<&Shared<ArrayMeta>> {
        if let NodeKind::Array(array) = &self.kind {
            Some(array)
        } else {
            None
        }
    }

    /// Makes an array share its metadata with the earlier arrays that are alike.
    pub fn intern(&mut self, earlier: &mut Interner<ArrayMeta>) {
        if let NodeKind::Array(array) = &mut self.kind {
            earlier.intern(array);
        }
    }

    /// The value of one of its attributes.
    pub fn attribute(&self, name: &str) -> Option<&AttributeValue> {
        self.attributes
            .iter()
            .find(|attribute| attribute.name == name)
            .map(|attribute| &attribute.value)
    }
}
