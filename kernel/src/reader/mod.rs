//! Readers: each runs a job on a stored array, and times itself. Each has one line in [`READERS`].

mod in_process;
mod kind;
mod manner;
mod native;
mod python;
mod read_chunks;
mod settings;
mod zarrs;

use chunkbench_model::format::FormatName;
use chunkbench_model::units::squeeze;

use crate::{Error, Result};
use kind::ReaderKind;
use python::libraries;

pub(crate) use kind::{Outcome, Reader, ReaderName, SampleRequest};
pub(crate) use manner::{DASK_BLOCK_BYTES, ONE_READ_BYTES};
pub(crate) use python::{can_import, launch_settings};
pub(crate) use read_chunks::ReadChunks;
pub(crate) use settings::{DASK_THREADS, PythonSettings, ReaderContext};
pub(crate) use zarrs::open as open_with_zarrs;

/// In the order of the help.
const READERS: &[&ReaderKind] = &[
    &native::NATIVE,
    &native::LIBHDF5,
    &zarrs::ZARRS,
    &libraries::DASK,
    &libraries::H5PY,
    &libraries::ZARR_PYTHON,
    &libraries::ZARRS_PYTHON,
    &libraries::TENSORSTORE,
    &libraries::XARRAY,
    &libraries::ANNDATA,
];

/// What `--reader` takes, for the help.
pub(crate) fn examples() -> Vec<&'static str> {
    READERS
        .iter()
        .map(|kind| kind.name)
        .chain(["python:FILE.py"])
        .collect()
}

/// The reader that `--reader` names.
pub(crate) fn parse(text: &str) -> Result<ReaderName> {
    if let Some((prefix, file)) = text.split_once(':')
        && squeeze(prefix) == libraries::USER_FILE.name
        && !file.trim().is_empty()
    {
        return Ok(ReaderName {
            kind: &libraries::USER_FILE,
            file: Some(file.trim().to_owned()),
        });
    }
    let name = squeeze(text).replace('_', "-");
    let kind = READERS.iter().find(|kind| kind.name == name);
    kind.map(|&kind| kind.into())
        .ok_or_else(|| Error::unknown("reader", text, &examples()))
}

/// Our own reader, which is the default.
pub(crate) fn native() -> ReaderName {
    (&native::NATIVE).into()
}

/// The Python library that most people read a format with.
pub(crate) fn usual_for(format: FormatName) -> ReaderName {
    if format == FormatName::Hdf5 {
        &libraries::H5PY
    } else {
        &libraries::ZARR_PYTHON
    }
    .into()
}
