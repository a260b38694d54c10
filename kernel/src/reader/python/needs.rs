//! What a Python library needs for a sample: its modules, and its way to the store.

use std::collections::BTreeMap;

use chunkbench_model::codec::CodecReader;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::store_url::{StoreKind, StoreUrl};
use chunkbench_model::workload::Op;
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
pub(super) enum Route {
    Folder,
    /// Straight to the server, through this package of fsspec's.
    Direct(&'static str),
    Gateway,
}

impl Route {
    /// `watched` says that reads must be delayed or counted.
    pub(super) fn to(url: &StoreUrl, watched: bool) -> Self {
        match url.kind() {
            StoreKind::Folder if !watched => Self::Folder,
            StoreKind::Remote(_) if !watched => {
                store::fsspec_package(url).map_or(Self::Gateway, Self::Direct)
            }
            _ => Self::Gateway,
        }
    }

    /// The modules that fsspec needs for this route.
    pub(super) fn fsspec_modules(self) -> Vec<&'static str> {
        match self {
            Self::Folder => Vec::new(),
            Self::Direct(package) => vec![package],
            Self::Gateway => vec!["fsspec.implementations.http", "aiohttp"],
        }
    }
}

/// What sets one library's reader apart from the others.
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct Library {
    /// The modules that it imports in any case, and those if it only runs `call` workloads.
    pub(super) modules: &'static [&'static str],
    pub(super) call_modules: &'static [&'static str],
    /// The modules that it reads a layout with, given the packages that are installed.
    pub(super) backend: fn(&SampleRequest, Route, &Installed) -> Vec<&'static str>,
    /// Whether it reads even a batch in the read chunks.
    pub(super) keeps_blocks: bool,
    /// Whether the worker can have it write an array.
    pub(super) writes: bool,
    /// Whether it reaches stores through fsspec, and not by itself.
    pub(super) uses_fsspec: bool,
    /// Why it reaches a server only through our gateway, if it does.
    pub(super) needs_gateway: Option<&'static str>,
    /// Whether it sizes its threads once, so that each number of workers needs a process of its own.
    pub(super) fixed_threads: bool,
    /// Fails as unsupported if it cannot take a sample in a format that it reads. It is given zarr-python's version.
    pub(super) check: fn(&SampleRequest, Route, &str) -> Result<()>,
}

impl Library {
    /// The modules that a sample needs besides the library's own.
    pub(super) fn modules_for(
        &self,
        request: &SampleRequest,
        route: Route,
        cluster: bool,
        installed: &Installed,
    ) -> Vec<&'static str> {
        let layout = &request.array.layout;
        let (hdf5, sparse) = (
            layout.format == FormatName::Hdf5,
            layout.encoding != Encoding::Dense,
        );
        let backend = (self.backend)(request, route, installed);
        let wanted = [
            // netCDF4 brings its own libhdf5, and its own filters.
            (
                "hdf5plugin",
                hdf5 && !backend.contains(&"netCDF4")
                    && !layout.codec.opens_in(CodecReader::H5py, layout.format),
            ),
            ("anndata.experimental", sparse),
            ("scipy.sparse", sparse),
            (
                "scanpy",
                cluster && matches!(request.job.op, Op::Normalize { scanpy: true, .. }),
            ),
        ];
        let wanted = wanted
            .into_iter()
            .filter_map(|(module, needed)| needed.then_some(module));
        backend
            .into_iter()
            .chain(wanted)
            .chain(if self.uses_fsspec {
                route.fsspec_modules()
            } else {
                Vec::new()
            })
            .collect()
    }
}

/// The package that holds a module.
pub(super) fn package(module: &str) -> &str {
    module.split('.').next().unwrap_or(module)
}
