//! Spells a layout (format, chunks, shards and codec) as the keyword arguments of h5py, zarr-python
//! and netCDF4, such as `chunks=(10, 20)`. They go into the Python code that `tune --emit` prints.

use std::fmt::{Display, Write};

use chunkbench_model::codec::{CodecReader, CodecStage};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;
use chunkbench_storage::codec;

use crate::{Error, Result};

/// Returns text as a Python string literal of plain ASCII, so that a user's name never becomes
/// code.
pub(super) fn literal(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        // Writing to a string cannot fail.
        let _ = match c {
            '"' | '\\' => write!(out, "\\{c}"),
            ' '..='~' => write!(out, "{c}"),
            _ => write!(out, "\\U{:08x}", u32::from(c)),
        };
    }
    out + "\""
}

/// Returns items as a Python tuple, such as `(10, 20)`, or `(10,)` for a single item.
pub(super) fn tuple(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    let comma = if items.len() == 1 { "," } else { "" };
    format!("({}{comma})", items.join(", "))
}

/// Returns the Python module that must be imported for the arguments of [`for_layout`], or `None`
/// if h5py or zarr is enough.
pub(super) fn codec_module(layout: &Layout) -> Option<&'static str> {
    match layout.format {
        FormatName::Hdf5 if !layout.codec.opens_in(CodecReader::H5py, layout.format) => {
            Some("hdf5plugin")
        }
        FormatName::Zarr2 if !layout.codec.is_none() => Some("numcodecs"),
        _ => None,
    }
}

/// Returns the arguments that give an array this layout in h5py's `create_dataset` or zarr-python's
/// `create_array`, each as `name=value`. It fails for a codec that we can only read, which a layout
/// has if it was kept from the user's dataset.
pub(super) fn for_layout(layout: &Layout, dtype: Dtype) -> Result<Vec<String>> {
    let pipeline = codec::pipeline(&layout.codec, dtype, layout.format)?;
    let mut stages: Vec<String> = pipeline
        .encoders()
        .map(|stage| stage.python(layout.format))
        .collect();
    let mut arguments = vec![format!(
        "chunks={}",
        layout.chunks.as_ref().map_or("None".into(), tuple)
    )];
    if !layout.format.is_zarr() {
        arguments.extend(stages);
        return Ok(arguments);
    }
    if let Some(shards) = &layout.shards {
        arguments.push(format!("shards={}", tuple(shards)));
    }
    // Zarr v2 has one compressor, so every stage of the codec before the last is a filter. A
    // shuffle is a filter even if it is the only stage, so with a shuffle the count is at least 1.
    let filters = stages
        .len()
        .saturating_sub(1)
        .max(layout.codec.shuffle.into());
    if layout.format == FormatName::Zarr2 && filters > 0 {
        let filters: Vec<String> = stages.drain(..filters).collect();
        arguments.push(format!("filters=[{}]", filters.join(", ")));
    }
    if stages.is_empty() {
        arguments.push("compressors=None".into());
    } else {
        arguments.push(format!("compressors=[{}]", stages.join(", ")));
    }
    Ok(arguments)
}

/// Returns the entries of one variable's `encoding` in xarray's `to_netcdf`, each as `name=value`.
/// It fails for a layout with HDF5 pages or a compressor other than gzip, which that call lacks.
pub(super) fn for_netcdf(layout: &Layout) -> Result<Vec<String>> {
    let mut arguments = vec![match &layout.chunks {
        Some(chunk) => format!("chunksizes={}", tuple(chunk)),
        None => "contiguous=True".into(),
    }];
    let codec = &layout.codec;
    match (&codec.stages[..], codec.level, layout.hdf5_page) {
        ([], _, None) if !codec.shuffle => {}
        ([CodecStage::Gzip | CodecStage::Zlib], Some(level), None) => {
            let shuffle = if codec.shuffle { "True" } else { "False" };
            arguments.push(format!("zlib=True, complevel={level}, shuffle={shuffle}"));
        }
        _ => {
            return Err(
                Error::invalid(format!("xarray cannot write {layout} to netCDF"))
                    .with_fix("use --emit h5py"),
            );
        }
    }
    if codec.checksum.is_some() {
        arguments.push("fletcher32=True".into());
    }
    Ok(arguments)
}
