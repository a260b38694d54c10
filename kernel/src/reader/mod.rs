//! Readers: the libraries whose reading is timed, such as h5py, zarr-python and our own `native`.
//!
//! A reader runs a workload on a stored array and times itself. `kind.rs` has the interface, and
//! each reader has one line in [`READERS`].
//!
//! A *workload* is a pattern of reads, such as a sum over the whole array. `python/` has the
//! readers that run in Python, and `in_process.rs` has what the others share.

mod blocks;
mod in_process;
mod kind;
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

pub(crate) use blocks::{DASK_BLOCK_BYTES, ONE_READ_BYTES};
pub(crate) use kind::{Reader, ReaderName, SampleOutcome, SampleRequest};
pub(crate) use python::{Function, FunctionCaller, can_import, launch_settings};
pub(crate) use read_chunks::ReadChunks;
pub(crate) use settings::{DASK_THREADS, PythonSettings, ReaderContext};
pub(crate) use zarrs::open as open_with_zarrs;

/// The built-in readers, in the order in which the help lists them.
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

/// Returns the values that `--reader` takes, for the help.
pub(crate) fn examples() -> Vec<&'static str> {
    READERS
        .iter()
        .map(|kind| kind.name)
        .chain(["python:FILE.py"])
        .collect()
}

/// Parses a value of `--reader`: the name of a built-in reader, or `python:FILE.py` for the user's
/// own. In a name, `_` counts as `-`.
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

/// Returns our own reader, `native`, which is the default.
pub(crate) fn native() -> ReaderName {
    (&native::NATIVE).into()
}

/// Returns the Python library that most people read a format with. Returns `native` if none of our
/// Python readers can read the format.
pub(crate) fn usual_for(format: FormatName) -> ReaderName {
    if format.is_zarr() {
        (&libraries::ZARR_PYTHON).into()
    } else if format == FormatName::Hdf5 {
        (&libraries::H5PY).into()
    } else {
        native()
    }
}
