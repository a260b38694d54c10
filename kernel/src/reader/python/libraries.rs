//! The Python readers, and what each one's library cannot do.

use chunkbench_model::codec::CodecReader;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;

use super::needs::{Installed, Library, Route};
use super::running::start;
use crate::reader::kind::{ALL_FORMATS, HDF5, Habits, ReaderKind, Runs, SampleRequest, ZARR};
use crate::reader::read_chunks::ReadChunks;
use crate::{Error, ErrorKind, Result};

const PLAIN: Library = Library {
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

const ZARR_PYTHON_HABITS: Habits = Habits {
    sharded_block_s: 8e-4,
    most_in_flight: 10,
    ..Habits::parallel(1.5e-4, 3e-4)
};

pub(in crate::reader) const DASK: ReaderKind = ReaderKind {
    name: "dask",
    formats: ALL_FORMATS,
    runs: Runs::OnCluster,
    habits: Habits {
        block_by_block: false,
        ..Habits::parallel(2e-4, 2e-3)
    },
    start: |name, environment, context| {
        let modules = &["numpy", "anndata.experimental", "dask.array", "distributed"];
        let call_modules = &["numpy", "dask.array", "distributed"];
        start(
            Library {
                modules,
                call_modules,
                backend: usual_backend,
                keeps_blocks: true,
                writes: false,
                check: check_dask,
                ..PLAIN
            },
            name,
            environment,
            context,
        )
    },
};

pub(in crate::reader) const H5PY: ReaderKind = ReaderKind {
    name: "h5py",
    formats: HDF5,
    runs: Runs::InPython,
    habits: Habits::serial(4e-6, 3e-5),
    start: |name, environment, context| {
        start(
            Library {
                modules: &["numpy", "h5py"],
                ..PLAIN
            },
            name,
            environment,
            context,
        )
    },
};

pub(in crate::reader) const ZARR_PYTHON: ReaderKind = ReaderKind {
    name: "zarr-python",
    formats: ZARR,
    runs: Runs::InPython,
    habits: ZARR_PYTHON_HABITS,
    start: |name, environment, context| {
        let library = Library {
            modules: &["numpy", "zarr"],
            fixed_threads: true,
            check: check_zarr_python,
            ..PLAIN
        };
        start(library, name, environment, context)
    },
};

pub(in crate::reader) const ZARRS_PYTHON: ReaderKind = ReaderKind {
    name: "zarrs-python",
    formats: ZARR,
    runs: Runs::InPython,
    habits: Habits::parallel(3e-5, 3e-4),
    start: |name, environment, context| {
        let (modules, needs_gateway) = (&["numpy", "zarr", "zarrs"], Some("zarrs cannot use s3fs"));
        let library = Library {
            modules,
            call_modules: modules,
            needs_gateway,
            fixed_threads: true,
            check: check_zarrs_python,
            ..PLAIN
        };
        start(library, name, environment, context)
    },
};

pub(in crate::reader) const TENSORSTORE: ReaderKind = ReaderKind {
    name: "tensorstore",
    formats: ZARR,
    runs: Runs::InPython,
    habits: Habits::parallel(1.5e-5, 8e-5),
    start: |name, environment, context| {
        let library = Library {
            modules: &["numpy", "tensorstore"],
            uses_fsspec: false,
            check: check_tensorstore,
            ..PLAIN
        };
        start(library, name, environment, context)
    },
};

pub(in crate::reader) const XARRAY: ReaderKind = ReaderKind {
    name: "xarray",
    formats: ALL_FORMATS,
    runs: Runs::InPython,
    habits: ZARR_PYTHON_HABITS,
    start: |name, environment, context| {
        let library = Library {
            modules: &["numpy", "xarray"],
            backend: xarray_backend,
            keeps_blocks: true,
            fixed_threads: true,
            check: check_xarray,
            ..PLAIN
        };
        start(library, name, environment, context)
    },
};

pub(in crate::reader) const ANNDATA: ReaderKind = ReaderKind {
    name: "anndata",
    formats: ALL_FORMATS,
    runs: Runs::InPython,
    habits: ZARR_PYTHON_HABITS,
    start: |name, environment, context| {
        let library = Library {
            modules: &["numpy", "anndata"],
            backend: usual_backend,
            fixed_threads: true,
            check: check_zarr_python,
            ..PLAIN
        };
        start(library, name, environment, context)
    },
};

/// `python:FILE.py`.
pub(in crate::reader) const USER_FILE: ReaderKind = ReaderKind {
    name: "python",
    formats: ALL_FORMATS,
    runs: Runs::InPython,
    habits: ZARR_PYTHON_HABITS,
    start: |name, environment, context| {
        start(
            Library {
                writes: false,
                ..PLAIN
            },
            name,
            environment,
            context,
        )
    },
};

fn usual_backend(request: &SampleRequest, _: Route, _: &Installed) -> Vec<&'static str> {
    vec![if request.array.layout.format == FormatName::Hdf5 {
        "h5py"
    } else {
        "zarr"
    }]
}

/// As xarray chooses: netCDF4 for a path if that is installed, and h5netcdf for a file object.
fn xarray_backend(
    request: &SampleRequest,
    route: Route,
    installed: &Installed,
) -> Vec<&'static str> {
    let reads = !request.job.op.writes();
    let only_h5netcdf =
        reads && installed.contains_key("h5netcdf") && !installed.contains_key("netCDF4");
    let mut modules = match request.array.layout.format {
        FormatName::Hdf5 if route == Route::Folder && !only_h5netcdf => vec!["netCDF4"],
        FormatName::Hdf5 => vec!["h5py", "h5netcdf"],
        _ => vec!["zarr"],
    };
    modules.extend(
        (reads && request.read_chunks != Some(&ReadChunks::NoDask)).then_some("dask.array"),
    );
    modules
}

fn skip(cause: impl std::fmt::Display, fix: &str) -> Result<()> {
    Err(Error::new(ErrorKind::Unsupported, cause).with_fix(fix))
}

fn check_zarr_python(request: &SampleRequest, route: Route, version: &str) -> Result<()> {
    if request.array.zipped && route != Route::Folder {
        skip(
            "zarr-python reads a zip file only from a folder",
            "leave out --in-place",
        )
    } else if request.array.layout.format == FormatName::Zarr3 && version.starts_with("2.") {
        skip(
            format!("zarr-python {version} cannot read Zarr v3"),
            "use --format zarr2",
        )
    } else {
        Ok(())
    }
}

fn check_zarrs_python(request: &SampleRequest, route: Route, version: &str) -> Result<()> {
    if request.array.zipped {
        return skip(
            "zarrs-python cannot read a zip file",
            "unpack it, or leave out --in-place",
        );
    }
    check_zarr_python(request, route, version)
}

fn check_dask(request: &SampleRequest, route: Route, version: &str) -> Result<()> {
    match (request.array.layout.format, route) {
        (FormatName::Hdf5, Route::Folder) => Ok(()),
        (FormatName::Hdf5, _) => skip(
            "read_elem_lazy reopens an HDF5 file by its path in each task, so it cannot read from S3 or the gateway",
            "use a Zarr format, or --reader h5py",
        ),
        _ => check_zarr_python(request, route, version),
    }
}

fn check_xarray(request: &SampleRequest, route: Route, version: &str) -> Result<()> {
    if request.array.layout.encoding != Encoding::Dense {
        return skip("xarray has no sparse matrices", "use --reader anndata");
    }
    check_zarr_python(request, route, version)
}

fn check_tensorstore(request: &SampleRequest, _: Route, _: &str) -> Result<()> {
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
