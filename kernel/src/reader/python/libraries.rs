//! The table of Python readers: what each one imports, and which layouts its library cannot read.
//!
//! Each `check_*` function fails with the reason for skipping a case that the library cannot run.
//! Its `route` says how Python reaches the store: by a path, directly, or through the *gateway*,
//! our HTTP server on loopback. The two numbers of a profile are the seconds of overhead for each
//! chunk and for each read call.
//!
//! A *reader* is a library whose reading is timed, such as h5py, or our own code, `native`. A
//! *case* is one thing to time, such as h5py summing a local HDF5 file with chunks of 256x1024. A
//! reader's *profile* is a rough model of its overheads, by which `tune` predicts times before it
//! measures them.

use chunkbench_model::codec::CodecReader;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;

use super::needs::{Installed, PythonLibrary, StoreRoute};
use super::start::start;
use crate::reader::kind::{
    HDF5, HDF5_AND_ZARR, ReaderKind, ReaderProfile, Runtime, SampleRequest, ZARR,
};
use crate::reader::read_chunks::ReadChunks;
use crate::{Error, ErrorKind, Result};

/// The settings that a reader has unless its row says otherwise.
const DEFAULTS: PythonLibrary = PythonLibrary {
    modules: &["numpy"],
    call_modules: &[],
    backend: |_, _, _| Vec::new(),
    keeps_blocks: false,
    writes: true,
    uses_fsspec: true,
    needs_gateway: None,
    fixed_threads: false,
    check: |_, _, _| Ok(()),
};

/// The overheads of zarr-python. Readers that have no figures of their own use these too.
const ZARR_PYTHON_PROFILE: ReaderProfile = ReaderProfile {
    sharded_block_s: 8e-4,
    most_in_flight: 10,
    ..ReaderProfile::parallel(1.5e-4, 3e-4)
};

/// Dask on a cluster, reading through anndata's `read_elem_lazy`.
pub(in crate::reader) const DASK: ReaderKind = ReaderKind {
    name: "dask",
    formats: HDF5_AND_ZARR,
    runs: Runtime::OnCluster,
    profile: ReaderProfile {
        block_by_block: false,
        ..ReaderProfile::parallel(2e-4, 2e-3)
    },
    start: |name, environment, context| {
        let library = PythonLibrary {
            modules: &["numpy", "anndata.experimental", "dask.array", "distributed"],
            call_modules: &["numpy", "dask.array", "distributed"],
            backend: usual_backend,
            keeps_blocks: true,
            writes: false,
            check: check_dask,
            ..DEFAULTS
        };
        start(library, name, environment, context)
    },
};

/// h5py, the usual Python library for HDF5.
pub(in crate::reader) const H5PY: ReaderKind = ReaderKind {
    name: "h5py",
    formats: HDF5,
    runs: Runtime::InPython,
    profile: ReaderProfile::serial(4e-6, 3e-5),
    start: |name, environment, context| {
        let library = PythonLibrary {
            modules: &["numpy", "h5py"],
            ..DEFAULTS
        };
        start(library, name, environment, context)
    },
};

/// zarr-python, the usual Python library for Zarr.
pub(in crate::reader) const ZARR_PYTHON: ReaderKind = ReaderKind {
    name: "zarr-python",
    formats: ZARR,
    runs: Runtime::InPython,
    profile: ZARR_PYTHON_PROFILE,
    start: |name, environment, context| {
        let library = PythonLibrary {
            modules: &["numpy", "zarr"],
            fixed_threads: true,
            check: check_zarr_python,
            ..DEFAULTS
        };
        start(library, name, environment, context)
    },
};

/// zarr-python with the codec pipeline of the `zarrs` package.
pub(in crate::reader) const ZARRS_PYTHON: ReaderKind = ReaderKind {
    name: "zarrs-python",
    formats: ZARR,
    runs: Runtime::InPython,
    profile: ReaderProfile::parallel(3e-5, 3e-4),
    start: |name, environment, context| {
        let modules = &["numpy", "zarr", "zarrs"];
        let library = PythonLibrary {
            modules,
            call_modules: modules,
            needs_gateway: Some("zarrs cannot use s3fs"),
            fixed_threads: true,
            check: check_zarrs_python,
            ..DEFAULTS
        };
        start(library, name, environment, context)
    },
};

/// The `tensorstore` package, which reads Zarr and reaches stores without fsspec.
pub(in crate::reader) const TENSORSTORE: ReaderKind = ReaderKind {
    name: "tensorstore",
    formats: ZARR,
    runs: Runtime::InPython,
    profile: ReaderProfile::parallel(1.5e-5, 8e-5),
    start: |name, environment, context| {
        let library = PythonLibrary {
            modules: &["numpy", "tensorstore"],
            uses_fsspec: false,
            check: check_tensorstore,
            ..DEFAULTS
        };
        start(library, name, environment, context)
    },
};

/// xarray, which reads through Dask unless `--read-chunks` is `none`.
pub(in crate::reader) const XARRAY: ReaderKind = ReaderKind {
    name: "xarray",
    formats: HDF5_AND_ZARR,
    runs: Runtime::InPython,
    profile: ZARR_PYTHON_PROFILE,
    start: |name, environment, context| {
        let library = PythonLibrary {
            modules: &["numpy", "xarray"],
            backend: xarray_backend,
            keeps_blocks: true,
            fixed_threads: true,
            check: check_xarray,
            ..DEFAULTS
        };
        start(library, name, environment, context)
    },
};

/// anndata without Dask. It reads through h5py or zarr-python.
pub(in crate::reader) const ANNDATA: ReaderKind = ReaderKind {
    name: "anndata",
    formats: HDF5_AND_ZARR,
    runs: Runtime::InPython,
    profile: ZARR_PYTHON_PROFILE,
    start: |name, environment, context| {
        let library = PythonLibrary {
            modules: &["numpy", "anndata"],
            backend: usual_backend,
            fixed_threads: true,
            check: check_zarr_python,
            ..DEFAULTS
        };
        start(library, name, environment, context)
    },
};

/// The user's own reader, `python:FILE.py`, which opens the dataset by itself.
pub(in crate::reader) const USER_FILE: ReaderKind = ReaderKind {
    name: "python",
    formats: HDF5_AND_ZARR,
    runs: Runtime::InPython,
    profile: ZARR_PYTHON_PROFILE,
    start: |name, environment, context| {
        let library = PythonLibrary {
            writes: false,
            ..DEFAULTS
        };
        start(library, name, environment, context)
    },
};

/// Returns the module that anndata and Dask open the dataset with.
fn usual_backend(request: &SampleRequest, _: StoreRoute, _: &Installed) -> Vec<&'static str> {
    match request.array.layout.format {
        FormatName::Hdf5 => vec!["h5py"],
        format if format.is_zarr() => vec!["zarr"],
        _ => Vec::new(),
    }
}

/// Returns the modules that xarray opens the dataset with. For HDF5 it chooses netCDF4 for a path
/// if that is installed, and h5netcdf for a file object.
fn xarray_backend(
    request: &SampleRequest,
    route: StoreRoute,
    installed: &Installed,
) -> Vec<&'static str> {
    let reads = !request.job.op.writes();
    let only_h5netcdf =
        reads && installed.contains_key("h5netcdf") && !installed.contains_key("netCDF4");
    let mut modules = match request.array.layout.format {
        FormatName::Hdf5 if route == StoreRoute::Folder && !only_h5netcdf => vec!["netCDF4"],
        FormatName::Hdf5 => vec!["h5py", "h5netcdf"],
        format if format.is_zarr() => vec!["zarr"],
        _ => Vec::new(),
    };
    if reads && request.read_chunks != Some(&ReadChunks::NoDask) {
        modules.push("dask.array");
    }
    modules
}

/// Fails with the kind of error that skips a case.
fn skip(cause: impl std::fmt::Display, fix: &str) -> Result<()> {
    Err(Error::new(ErrorKind::Unsupported, cause).with_fix(fix))
}

/// Skips what zarr-python cannot read: a zip file that it does not reach by a path, and Zarr v3 if
/// zarr-python has version 2. The readers that are built on zarr-python share this check.
fn check_zarr_python(request: &SampleRequest, route: StoreRoute, zarr_version: &str) -> Result<()> {
    if request.array.zipped && route != StoreRoute::Folder {
        skip(
            "zarr-python reads a zip file only from a folder",
            "leave out --in-place",
        )
    } else if request.array.layout.format == FormatName::Zarr3 && zarr_version.starts_with("2.") {
        skip(
            format!("zarr-python {zarr_version} cannot read Zarr v3"),
            "use --format zarr2",
        )
    } else {
        Ok(())
    }
}

/// Skips any zip file, and whatever zarr-python cannot read.
fn check_zarrs_python(
    request: &SampleRequest,
    route: StoreRoute,
    zarr_version: &str,
) -> Result<()> {
    if request.array.zipped {
        return skip(
            "zarrs-python cannot read a zip file",
            "unpack it, or leave out --in-place",
        );
    }
    check_zarr_python(request, route, zarr_version)
}

/// Skips an HDF5 file that Dask does not reach by a path, and whatever zarr-python cannot read.
fn check_dask(request: &SampleRequest, route: StoreRoute, zarr_version: &str) -> Result<()> {
    match (request.array.layout.format, route) {
        (FormatName::Hdf5, StoreRoute::Folder) => Ok(()),
        (FormatName::Hdf5, _) => skip(
            "read_elem_lazy reopens an HDF5 file by its path in each task, so it cannot read \
             from S3 or the gateway",
            "use a Zarr format, or --reader h5py",
        ),
        _ => check_zarr_python(request, route, zarr_version),
    }
}

/// Skips a sparse matrix, and whatever zarr-python cannot read.
fn check_xarray(request: &SampleRequest, route: StoreRoute, zarr_version: &str) -> Result<()> {
    if request.array.layout.encoding != Encoding::Dense {
        return skip("xarray has no sparse matrices", "use --reader anndata");
    }
    check_zarr_python(request, route, zarr_version)
}

/// Skips a sparse matrix, and a codec that `tensorstore` lacks.
fn check_tensorstore(request: &SampleRequest, _: StoreRoute, _: &str) -> Result<()> {
    let layout = &request.array.layout;
    if layout.encoding != Encoding::Dense {
        skip(
            "TensorStore has no sparse matrices",
            "use --reader zarr-python",
        )
    } else if !layout
        .codec
        .opens_in(CodecReader::TensorStore, layout.format)
    {
        let fix = "it reads Blosc's own shuffle, and the checksum +crc32c in zarr3";
        skip(format!("TensorStore lacks the codec {}", layout.codec), fix)
    } else {
        Ok(())
    }
}
