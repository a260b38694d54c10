//! What each reader needs, and what its library cannot do.

use chunkbench_model::workload::Op;

use super::{Kind, Route, Trial};
use crate::{Error, ErrorKind, Result};
use chunkbench_model::layout::{Encoding, FormatName};

/// Every package that a reader may need. A module's name is also its name for pip.
pub(super) const PACKAGES: [&str; 14] = [
    "numpy",
    "h5py",
    "hdf5plugin",
    "zarr",
    "zarrs",
    "tensorstore",
    "anndata",
    "scipy",
    "scanpy",
    "dask",
    "distributed",
    "fsspec",
    "aiohttp",
    "s3fs",
];

/// The modules that a reader imports in any case. `reads` is false if it only runs `call` workloads,
/// which still run on Dask's cluster, or with zarrs as the pipeline.
pub(super) fn of_reader(kind: &Kind, reads: bool) -> Vec<&'static str> {
    match (kind, reads) {
        (Kind::Dask, true) => vec!["numpy", "anndata.experimental", "dask.array", "distributed"],
        (Kind::Dask, false) => vec!["numpy", "dask.array", "distributed"],
        (Kind::ZarrsPython, _) => vec!["numpy", "zarr", "zarrs"],
        (_, false) => vec![],
        (Kind::H5py, _) => vec!["numpy", "h5py"],
        (Kind::ZarrPython, _) => vec!["numpy", "zarr"],
        (Kind::Tensorstore, _) => vec!["numpy", "tensorstore"],
        _ => vec!["numpy"],
    }
}

/// The modules with which a reader reaches a store.
pub(super) fn of_route(kind: &Kind, route: Route) -> &'static [&'static str] {
    match (kind, route) {
        (Kind::Tensorstore | Kind::File(_), _) | (_, Route::Folder) => &[],
        (_, Route::Gateway) => &["fsspec.implementations.http", "aiohttp"],
        (_, Route::S3) => &["s3fs"],
    }
}

/// The modules that a trial needs besides the reader's own.
pub(super) fn of_trial(kind: &Kind, trial: &Trial, route: Route) -> Vec<&'static str> {
    let layout = &trial.stored_array.layout;
    let hdf5 = layout.format == FormatName::Hdf5;
    if matches!(trial.job.op, Op::Call { .. }) || matches!(kind, Kind::File(_)) {
        return Vec::new();
    }
    let dask = *kind == Kind::Dask;
    let sparse = layout.encoding != Encoding::Dense;
    let wanted = [
        ("h5py", dask && hdf5),
        ("zarr", dask && !hdf5),
        ("hdf5plugin", hdf5 && crate::codec::needs_hdf5plugin(&layout.codec)),
        ("anndata.experimental", sparse),
        ("scipy.sparse", sparse),
        ("scanpy", dask && matches!(trial.job.op, Op::Normalize { scanpy: true, .. })),
    ];
    let wanted = wanted.into_iter().filter_map(|(module, needed)| needed.then_some(module));
    wanted.chain(of_route(kind, route).iter().copied()).collect()
}

/// The package that holds a module.
pub(super) fn package(module: &str) -> &str {
    module.split('.').next().unwrap_or(module)
}

/// Fails as unsupported if the reader's library cannot run the trial. `zarr` is zarr-python's version.
pub(super) fn check_support(kind: &Kind, trial: &Trial, route: Route, zarr: &str) -> Result<()> {
    let skip = |cause: String, fix: &str| Err(Error::new(ErrorKind::Unsupported, cause).with_fix(fix));
    if matches!(trial.job.op, Op::Call { .. }) {
        return Ok(());
    }
    let stored_array = trial.stored_array;
    let layout = &stored_array.layout;
    let (hdf5, remote) = (layout.format == FormatName::Hdf5, route != Route::Folder);
    match kind {
        Kind::File(_) => Ok(()),
        Kind::H5py if hdf5 => Ok(()),
        Kind::H5py => skip("h5py cannot read Zarr".into(), "use --reader zarr-python"),
        Kind::Dask if hdf5 && remote => skip(
            "read_elem_lazy reopens an HDF5 file by its path in each task, so it cannot read from S3 or the gateway"
                .into(),
            "use a Zarr format, or --reader h5py",
        ),
        Kind::Dask if hdf5 => Ok(()),
        _ if hdf5 => skip(format!("{kind} cannot read HDF5"), "use --reader h5py"),
        Kind::Tensorstore if layout.encoding != Encoding::Dense => {
            skip("TensorStore has no sparse matrices".into(), "use --reader zarr-python")
        }
        Kind::Tensorstore if layout.codec.shuffle => {
            skip(format!("TensorStore lacks the codec {}", layout.codec), "Blosc has a shuffle of its own")
        }
        Kind::Tensorstore => Ok(()),
        Kind::ZarrsPython if stored_array.zipped => {
            skip("zarrs-python cannot read a zip file".into(), "unpack it, or leave out --in-place")
        }
        _ if stored_array.zipped && remote => {
            skip("zarr-python reads a zip file only from a folder".into(), "leave out --in-place")
        }
        _ if layout.format == FormatName::Zarr3 && zarr.starts_with("2.") => {
            skip(format!("zarr-python {zarr} cannot read Zarr v3"), "use --format zarr2")
        }
        _ => Ok(()),
    }
}
