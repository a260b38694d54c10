//! Small datasets for unit tests, built by hand.

use chunkbench_model::codec::Codec;
use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};

/// Makes the metadata of an uncompressed Zarr v3 array of float32, in one chunk and with no fill
/// value.
pub(crate) fn array(shape: &[u64], axes: &[&str]) -> ArrayMeta {
    ArrayMeta {
        shape: shape.into(),
        max_shape: None,
        axes: axes.iter().map(|&axis| axis.into()).collect(),
        data_type: Dtype::F32.into(),
        fill: None,
        layout: Layout {
            format: FormatName::Zarr3,
            encoding: Encoding::Dense,
            chunks: Some(shape.into()),
            shards: None,
            codec: Codec::default(),
            hdf5_page: None,
        },
    }
}

/// Makes a node with no attributes.
pub(crate) fn node(path: &str, kind: NodeKind) -> Node {
    Node {
        path: path.into(),
        attributes: Vec::new(),
        kind,
    }
}

/// Makes the metadata of a Zarr v3 store with these arrays in its root group.
pub(crate) fn dataset<const N: usize>(arrays: [(&str, ArrayMeta); N]) -> DatasetMeta {
    let mut nodes = vec![node("", NodeKind::Group)];
    for (path, array) in arrays {
        nodes.push(node(path, NodeKind::Array(array.into())));
    }
    DatasetMeta {
        format: FormatName::Zarr3,
        nodes,
        user_block: Vec::new(),
        hdf5_page: None,
        other_files: Vec::new(),
    }
}
