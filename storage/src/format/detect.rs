//! Opens a dataset of unknown format, by looking at what lies at its address.
//!
//! A store is the place that holds a dataset's bytes under keys: a folder, a bucket, a server or
//! memory. A key is a name within the store, such as `data/in.h5`.

use std::sync::Arc;

use super::reader::{ChunkDecoder, FormatReader, Location};
use super::{FORMATS, hdf5, zarr};
use crate::buffer::Buffer;
use crate::host;
use crate::store::{self, ByteSpan, Store};
use crate::{Error, Result};

/// How many of a file's first bytes are read to recognise its format.
const HEAD_BYTES: u64 = 64;

/// Recognises common files that we cannot open by their first bytes. Returns what the file is, and
/// how the user can fix that. The result is `None` for any other bytes.
fn recognise(head: &[u8]) -> Option<(&'static str, &'static str)> {
    let is_markup = head.trim_ascii_start().get(..5).is_some_and(|tag| {
        let starts = [b"<!doc", b"<html", b"<?xml"];
        starts.iter().any(|start| tag.eq_ignore_ascii_case(*start))
    });
    let is_reference_file = head.trim_ascii_start().starts_with(b"{")
        && [&b"\"refs\""[..], b"\".zgroup\""]
            .iter()
            .any(|key| head.windows(key.len()).any(|window| window == *key));
    Some(match head {
        [] => ("an empty file", "download or copy it again"),
        // TIFF in either byte order, where 43 stands for BigTIFF.
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => (
            "a TIFF image",
            "convert it in Python: zarr.save('out.zarr', tifffile.imread('in.tif'))",
        ),
        [b'G', b'R', b'I', b'B', ..] => (
            "a GRIB file",
            "convert it with ecCodes: grib_to_netcdf -o out.nc in.grib",
        ),
        _ if is_reference_file => (
            "a file of references to other files, as Kerchunk writes",
            "give the files that it refers to, with --concat if there are several",
        ),
        [0x1F, 0x8B, ..] => ("a gzipped file", "unpack it first, with gunzip or tar"),
        [0x0E, 0x03, 0x13, 0x01, ..] => (
            "an HDF4 file",
            "convert it with a netCDF that reads HDF4, as conda-forge's does: nccopy -k nc4 in.hdf out.nc",
        ),
        _ if head.starts_with(b"version https://git-lfs") => (
            "a Git LFS pointer, not the data",
            "fetch the data: git lfs pull",
        ),
        [b'{', ..] => (
            "a JSON file",
            "if it belongs to a Zarr store, give its folder",
        ),
        _ if is_markup => (
            "a web page or an XML file, not the data",
            "download it again, and check the address and the login",
        ),
        _ if head.starts_with(b"\x93NUMPY") => {
            ("a NumPy .npy file", "write it to HDF5 or Zarr first")
        }
        _ => return None,
    })
}

/// Opens the file or the Zarr root at a key, and returns where it lies and its reader. A file that
/// no signature identifies is tried as HDF5. A zip file, and anything that is no file, is tried as
/// Zarr.
///
/// `array` is the path of the array that the user wants, or empty. A Zarr root without metadata of
/// its own is accepted if it has a node at that path.
pub fn open_any(
    store: &Arc<dyn Store>,
    key: &str,
    array: &str,
) -> Result<(Location, Box<dyn FormatReader>)> {
    if let Some(path) = store.path(key) {
        let kind = path.metadata().map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => {
                Error::invalid("there is no such file or folder").with_fix("check the path")
            }
            _ => host::file_error("read", &path, &error),
        })?;
        if !kind.is_dir() && !kind.is_file() {
            return Err(Error::invalid("it is a pipe or a device, not a file")
                .with_fix("save the data to a file first"));
        }
    }
    // The first bytes of the file, by which its format is recognised. They stay empty if the key
    // is no file. An empty key is the store's own root, which cannot be a file, so it is not read.
    let mut head = Buffer::default();
    // Without the right to list, S3 denies any key that is not an object, such as a Zarr root. So a
    // denial is reported only if no Zarr store is found either.
    let first_read = if key.is_empty() {
        Ok(store::Reply::default())
    } else {
        store.read(key, &ByteSpan::Range(0..HEAD_BYTES), &mut head)
    };
    let is_file = first_read.as_ref().is_ok_and(|reply| reply.size.is_some());
    let by_signature = FORMATS.iter().find(|format| {
        format
            .signature
            .is_some_and(|signature| head.starts_with(signature))
    });
    if is_file
        && by_signature.is_none()
        && let Some((what, fix)) = recognise(&head)
    {
        return Err(Error::invalid(format!("it is {what}")).with_fix(fix));
    }
    if let Err(error) = &first_read
        && !error.is_denied()
    {
        return Err(error.clone());
    }
    // Every zip file starts with `PK`.
    let location = Location {
        zipped: is_file && head.starts_with(b"PK"),
        ..Location::new(store, key)
    };
    let container = if is_file && !location.zipped {
        (by_signature.unwrap_or(&hdf5::FORMAT).open)(&location, ChunkDecoder::Native)?
    } else {
        zarr::open(&location, None)?
    };
    if container.node("")?.is_none() && (array.is_empty() || container.node(array)?.is_none()) {
        first_read?;
        let folders = store.folders(key).unwrap_or_default();
        if ["snapshots", "transactions"]
            .iter()
            .all(|name| folders.iter().any(|folder| folder == name))
        {
            return Err(Error::invalid("it is an Icechunk repository").with_fix(
                "copy a branch to plain Zarr in Python: xarray.open_zarr(repo.readonly_session('main').store).to_zarr('out.zarr')",
            ));
        }
        return Err(Error::invalid(
            "it is neither an HDF5 file nor a Zarr store: it has no zarr.json, .zgroup or .zarray",
        )
        .with_fix("check the path: give an HDF5 file, or the top folder of a Zarr store"));
    }
    Ok((location, container))
}
