//! Moves between a netCDF-4 file and its plain *variables*: arrays with named axes and typed
//! attributes, without HDF5's dimension scales. A netCDF-3 file is plain variables, and so are
//! joined files while their structure is being changed.
//!
//! A *scale* is the array that stands for a dimension. A *bare* one has a length and no values. A
//! *record* is one step along an unlimited dimension.

use std::sync::Arc;

use chunkbench_model::data_type::Value;
use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_model::shape::volume;
use chunkbench_model::units::KIB;
use chunkbench_storage::store::split;

use super::draft::{Draft, Translation};
use super::netcdf_details::NetcdfDetails;
use super::netcdf_dimensions::{add_bare_dimensions, find_dimensions, make_scales, make_unlimited};
use super::netcdf_out::PROVENANCE;
use super::netcdf_types::{characters, integer, is_classic};
use super::origin::Reshape;
use super::view::Translated;
use crate::contents::DatasetContents;
use crate::convention::{NodeIndex, netcdf};
use crate::{Error, Result};

/// The least bytes of a chunk of records, which is also what netCDF's library aims for.
const LEAST_CHUNK_BYTES: u64 = 4 * KIB;
/// The attributes that tie an array to its scales.
const LINKS_TO_SCALES: [&str; 4] = [
    netcdf::DIMENSION_LIST,
    netcdf::REFERENCE_LIST,
    netcdf::DIMENSION_ID,
    "_Netcdf4Coordinates",
];

/// Returns a dataset's plain variables. Those of Zarr are the dataset itself.
pub(crate) fn plain_variables(dataset: &DatasetMeta) -> DatasetMeta {
    let mut plain = dataset.clone();
    if dataset.format.is_zarr() {
        return plain;
    }
    let tree = NodeIndex::new(dataset);
    plain
        .nodes
        .retain(|node| !netcdf::is_bare_dimension(&tree, &node.path));
    for node in &mut plain.nodes {
        let is_scale = netcdf::is_scale(&tree, &node.path);
        node.attributes.retain(|attribute| {
            let marks_scale = is_scale && ["CLASS", "NAME"].contains(&&*attribute.name);
            !marks_scale && !LINKS_TO_SCALES.contains(&&*attribute.name)
        });
        if let NodeKind::Array(array) = &mut node.kind
            && let Some(axes) = netcdf::axes(&tree, &node.path)
        {
            array.axes = axes;
        }
    }
    plain
}

/// Gives a variable of netCDF-3 the fill value and the chunks that it would have in netCDF-4.
fn store_as_netcdf4(array: &mut ArrayMeta) {
    if let Some(dtype) = array.data_type.number() {
        let default = Value::from_bytes(&netcdf::default_fill_bytes(dtype));
        array.fill.get_or_insert(default);
    }
    let value_bytes = array.data_type.packed_size().unwrap_or(1);
    let records = array.shape.first().map_or(1, |&records| records.max(1));
    if let Some(chunks) = &mut array.layout.chunks {
        let wanted = LEAST_CHUNK_BYTES / (volume(&chunks[1..]) * value_bytes).max(1);
        chunks[0] = chunks[0].max(wanted.min(records));
    }
}

/// Returns a view of plain variables as a netCDF-4 file.
pub(crate) fn as_netcdf4(contents: &Arc<dyn DatasetContents>) -> Result<Arc<dyn DatasetContents>> {
    let original = contents.meta();
    let translation = &mut Translation {
        source: &**contents,
        tree: NodeIndex::new(original),
        from: original.format,
        to: FormatName::Hdf5,
        refusals: Vec::new(),
    };
    let mut drafts: Vec<Draft> = original.nodes.iter().map(Draft::new).collect();
    for draft in &mut drafts {
        let is_bare = netcdf::is_bare_dimension(&translation.tree, &draft.node.path);
        if is_bare {
            draft.take("NAME");
        }
        let Some((array, origin)) = draft.array_and_origin() else {
            continue;
        };
        if is_bare {
            origin.reshape = Reshape::NoValues;
        } else if array.layout.format == FormatName::Netcdf3 {
            store_as_netcdf4(array);
        }
        array.layout.format = FormatName::Hdf5;
    }
    let was_classic =
        drafts[0].take(netcdf::CLASSIC).is_some() || original.format == FormatName::Netcdf3;
    if was_classic && drafts.iter().all(|draft| is_classic(&draft.node)) {
        drafts[0].add(netcdf::CLASSIC, integer(1), translation);
    }

    let mut unlimited_names = Vec::new();
    for (_, array) in original.arrays() {
        let axes = array.axes.iter().zip(array.max_shape.iter().flatten());
        unlimited_names.extend(
            axes.filter(|(_, most)| **most == u64::MAX)
                .map(|(name, _)| &**name),
        );
    }
    let dimensions = find_dimensions(&mut drafts, &NetcdfDetails::default(), translation);
    add_bare_dimensions(&mut drafts, &dimensions);
    let mut unlimited: Vec<String> = dimensions.keys().cloned().collect();
    unlimited.retain(|path| unlimited_names.contains(&split(path).1));
    make_unlimited(&mut drafts, &dimensions, &unlimited);
    make_scales(&mut drafts, dimensions, translation);
    drafts[0].take(netcdf::PROPERTIES);
    drafts[0].add(netcdf::PROPERTIES, characters(PROVENANCE), translation);

    if let Some(refusal) = translation.refusals.first() {
        return Err(
            Error::invalid(format!("it cannot become netCDF-4: {refusal}"))
                .with_fix("rename that in a copy first"),
        );
    }
    let user_block = original.user_block.clone();
    Ok(Arc::new(Translated::new(
        contents,
        drafts,
        FormatName::Hdf5,
        user_block,
    )))
}
