//! A layout as the keyword arguments of h5py, zarr-python and netCDF4.

use std::fmt::{Display, Write};

use crate::codec::{Blosc, Compressor};
use crate::dtype::Dtype;
use crate::layout::{Format, Layout};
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
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

/// Keyword arguments, and the module that they need besides the format's own.
pub(super) type Arguments = (Vec<String>, Option<&'static str>);

pub(super) fn of(layout: &Layout, dtype: Dtype) -> Arguments {
    if layout.format == Format::Hdf5 { h5py(layout) } else { zarr(layout, dtype) }
}

fn h5py(layout: &Layout) -> Arguments {
    let mut arguments = vec![format!("chunks={}", layout.chunks.as_ref().map_or("None".into(), tuple))];
    arguments.extend(layout.codec.shuffle.then(|| "shuffle=True".to_owned()));
    let compressor = match layout.codec.compressor {
        Compressor::None | Compressor::Other(_) => return (arguments, None),
        Compressor::Gzip(level) => format!("compression=\"gzip\", compression_opts={level}"),
        Compressor::Lzf => "compression=\"lzf\"".to_owned(),
        Compressor::Lz4 => "**hdf5plugin.LZ4()".to_owned(),
        Compressor::Zstd(level) => format!("**hdf5plugin.Zstd(clevel={level})"),
        Compressor::Blosc(Blosc { inner, level, shuffle }) => {
            format!("**hdf5plugin.Blosc(cname=\"{inner}\", clevel={level}, shuffle={})", shuffle as u8)
        }
    };
    let module = compressor.starts_with("**").then_some("hdf5plugin");
    arguments.push(compressor);
    (arguments, module)
}

fn zarr(layout: &Layout, dtype: Dtype) -> Arguments {
    let v3 = layout.format == Format::Zarr3;
    let mut arguments: Vec<String> = [("chunks", &layout.chunks), ("shards", &layout.shards)]
        .iter()
        .filter_map(|(name, lengths)| Some(format!("{name}={}", tuple(lengths.as_ref()?))))
        .collect();
    let compressor = match (&layout.codec.compressor, v3) {
        (Compressor::Gzip(level), true) => Some(format!("zarr.codecs.GzipCodec(level={level})")),
        (Compressor::Gzip(level), false) => Some(format!("numcodecs.GZip(level={level})")),
        (Compressor::Zstd(level), true) => Some(format!("zarr.codecs.ZstdCodec(level={level})")),
        (Compressor::Zstd(level), false) => Some(format!("numcodecs.Zstd(level={level})")),
        (&Compressor::Blosc(Blosc { inner, level, shuffle }), true) => {
            let shuffle = ["noshuffle", "shuffle", "bitshuffle"][shuffle as usize];
            Some(format!("zarr.codecs.BloscCodec(cname=\"{inner}\", clevel={level}, shuffle=\"{shuffle}\")"))
        }
        (&Compressor::Blosc(Blosc { inner, level, shuffle }), false) => {
            Some(format!("numcodecs.Blosc(cname=\"{inner}\", clevel={level}, shuffle={})", shuffle as u8))
        }
        _ => None,
    };
    let shuffle = layout.codec.shuffle.then(|| {
        format!("{}.Shuffle(elementsize={})", if v3 { "zarr.codecs.numcodecs" } else { "numcodecs" }, dtype.size())
    });
    let compressors: Vec<String> = shuffle.clone().filter(|_| v3).into_iter().chain(compressor).collect();
    arguments.extend(shuffle.filter(|_| !v3).map(|shuffle| format!("filters=[{shuffle}]")));
    arguments.push(format!(
        "compressors={}",
        if compressors.is_empty() { "None".into() } else { format!("[{}]", compressors.join(", ")) }
    ));
    (arguments, (!v3 && !layout.codec.is_none()).then_some("numcodecs"))
}

pub(super) fn netcdf(layout: &Layout) -> Result<Arguments> {
    let mut arguments =
        vec![layout.chunks.as_ref().map_or("contiguous=True".into(), |chunk| format!("chunksizes={}", tuple(chunk)))];
    match layout.codec.compressor {
        Compressor::None if !layout.codec.shuffle && layout.hdf5_page.is_none() => {}
        Compressor::Gzip(level) if layout.hdf5_page.is_none() => {
            arguments.push(format!(
                "zlib=True, complevel={level}, shuffle={}",
                if layout.codec.shuffle { "True" } else { "False" }
            ));
        }
        _ => return Err(Error::invalid(format!("xarray cannot write {layout} to netCDF")).with_fix("use --emit h5py")),
    }
    Ok((arguments, None))
}
