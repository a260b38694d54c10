//! A layout as the keyword arguments of h5py, zarr-python and netCDF4.

use std::fmt::{Display, Write};

use chunkbench_model::codec::CodecReader;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;
use chunkbench_storage::codec;

use crate::{Error, Result};

/// Text as a Python literal that is plain ASCII, whatever it holds.
pub(super) fn literal(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(out, "\\{c}"),
            ' '..='~' => write!(out, "{c}"),
            _ => write!(out, "\\U{:08x}", u32::from(c)),
        };
    }
    out + "\""
}

pub(super) fn tuple(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!(
        "({}{})",
        items.join(", "),
        if items.len() == 1 { "," } else { "" }
    )
}

/// Keyword arguments, and the module that they need besides the format's own.
pub(super) type Arguments = (Vec<String>, Option<&'static str>);

/// It fails for a codec that INPUT has and that we cannot write.
pub(super) fn of(layout: &Layout, dtype: Dtype) -> Result<Arguments> {
    let stages = codec::pipeline(&layout.codec, dtype, layout.format)?;
    let stages = stages
        .encoders()
        .map(|stage| stage.python(layout.format))
        .collect();
    Ok(if layout.format == FormatName::Hdf5 {
        h5py(layout, stages)
    } else {
        zarr(layout, stages)
    })
}

fn h5py(layout: &Layout, mut arguments: Vec<String>) -> Arguments {
    arguments.insert(
        0,
        format!(
            "chunks={}",
            layout.chunks.as_ref().map_or("None".into(), tuple)
        ),
    );
    (
        arguments,
        (!layout.codec.opens_in(CodecReader::H5py, layout.format)).then_some("hdf5plugin"),
    )
}

fn zarr(layout: &Layout, mut stages: Vec<String>) -> Arguments {
    let v2 = layout.format == FormatName::Zarr2;
    let mut arguments: Vec<String> = [("chunks", &layout.chunks), ("shards", &layout.shards)]
        .iter()
        .filter_map(|(name, lengths)| Some(format!("{name}={}", tuple(lengths.as_ref()?))))
        .collect();
    // Zarr v2 has one compressor, so all that comes before the last stage is a filter. A shuffle always is.
    let filters = stages
        .len()
        .saturating_sub(1)
        .max(layout.codec.shuffle.into());
    if v2 && filters > 0 {
        arguments.push(format!(
            "filters=[{}]",
            stages.drain(..filters).collect::<Vec<_>>().join(", ")
        ));
    }
    arguments.push(format!(
        "compressors={}",
        if stages.is_empty() {
            "None".into()
        } else {
            format!("[{}]", stages.join(", "))
        }
    ));
    (
        arguments,
        (v2 && !layout.codec.is_none()).then_some("numcodecs"),
    )
}

pub(super) fn netcdf(layout: &Layout) -> Result<Arguments> {
    let mut arguments = vec![
        layout
            .chunks
            .as_ref()
            .map_or("contiguous=True".into(), |chunk| {
                format!("chunksizes={}", tuple(chunk))
            }),
    ];
    match (&layout.codec.stages[..], layout.codec.level) {
        ([], _) if !layout.codec.shuffle && layout.hdf5_page.is_none() => {}
        ([CodecStage::Gzip | CodecStage::Zlib], Some(level)) if layout.hdf5_page.is_none() => {
            arguments.push(format!(
                "zlib=True, complevel={level}, shuffle={}",
                if layout.codec.shuffle {
                    "True"
                } else {
                    "False"
                }
            ));
        }
        _ => {
            return Err(
                Error::invalid(format!("xarray cannot write {layout} to netCDF"))
                    .with_fix("use --emit h5py"),
            );
        }
    }
    if layout.codec.checksum.is_some() {
        arguments.push("fletcher32=True".into());
    }
    Ok((arguments, None))
}
