//! Describes what a Python library needs for a *sample*, which is one timing of a workload: its
//! modules, and its way to the store.
//!
//! A *reader* is a library whose reading is timed, such as h5py, or our own code, `native`. The
//! *gateway* is our HTTP server on loopback. Python reads a store through the gateway when its
//! requests must be counted or delayed, or when it cannot reach the store by itself. A *batch job*
//! reads each of its selections at once, so that each chunk of a selection is fetched only once.

use std::collections::BTreeMap;

use chunkbench_model::store_url::{StoreKind, StoreUrl};
use chunkbench_storage::store;

use crate::Result;
use crate::reader::kind::SampleRequest;

/// Every package that a reader may need. A module's name is also its name for pip.
pub(super) const PACKAGES: [&str; 17] = [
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
    "xarray",
    "netCDF4",
    "h5netcdf",
];

/// The version of each of [`PACKAGES`] that an environment has.
pub(super) type Installed = BTreeMap<String, String>;

/// How a reader reaches a store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StoreRoute {
    /// By a path on the local file system.
    Folder,
    /// Straight to the server, through the named fsspec package.
    Direct(&'static str),
    /// Through our HTTP server on loopback, which can count and delay the requests.
    Gateway,
}

impl StoreRoute {
    /// Chooses the route to a store. `metered` says that requests must be delayed or counted, which
    /// only the gateway can do. The gateway also serves the memory store, and any remote store for
    /// which we use no fsspec package.
    pub(super) fn to(url: &StoreUrl, metered: bool) -> Self {
        match url.kind() {
            StoreKind::Folder if !metered => Self::Folder,
            StoreKind::Remote(_) if !metered => {
                store::fsspec_package(url).map_or(Self::Gateway, Self::Direct)
            }
            _ => Self::Gateway,
        }
    }

    /// Returns the modules that fsspec needs for this route.
    pub(super) fn fsspec_modules(self) -> Vec<&'static str> {
        match self {
            Self::Folder => Vec::new(),
            Self::Direct(package) => vec![package],
            Self::Gateway => vec!["fsspec.implementations.http", "aiohttp"],
        }
    }
}

/// The properties in which one Python library's reader differs from the others.
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct PythonLibrary {
    /// The modules that the reader always imports.
    pub(super) modules: &'static [&'static str],
    /// The modules that the reader imports in place of `modules` if all workloads are `call`. That
    /// workload runs a function of the user's.
    pub(super) call_modules: &'static [&'static str],
    /// Returns the modules that the library opens a layout with, given the installed packages.
    pub(super) backend: fn(&SampleRequest, StoreRoute, &Installed) -> Vec<&'static str>,
    /// Whether the reader obeys `--read-chunks` even in a batch job. The other readers read each
    /// selection of such a job in one call.
    pub(super) keeps_blocks: bool,
    /// Whether the reader can run workloads that write.
    pub(super) writes: bool,
    /// Whether the library reaches stores through fsspec, and not by itself.
    pub(super) uses_fsspec: bool,
    /// `None` if the library can reach a server by itself. Otherwise the reason why it needs the
    /// gateway, as a phrase for the user.
    pub(super) needs_gateway: Option<&'static str>,
    /// Whether the library sizes its thread pool once, so that each number of workers needs a
    /// process of its own.
    pub(super) fixed_threads: bool,
    /// Checks the limits of the library beyond its formats, such as that xarray has no sparse
    /// matrices. Fails with `ErrorKind::Unsupported` if the sample must be skipped. The last
    /// argument is zarr-python's version.
    pub(super) check: fn(&SampleRequest, StoreRoute, &str) -> Result<()>,
}

/// Returns the package that holds a module, such as `dask` for `dask.array`.
pub(super) fn package(module: &str) -> &str {
    module.split('.').next().unwrap_or(module)
}
