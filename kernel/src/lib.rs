//! Measures HDF5 and Zarr layouts on local and S3-compatible stores.

mod buffer;
mod codec;
mod dtype;
mod layout;
mod reader;
mod spec;
mod stop;
mod store;

pub use chunkbench_report::{Error, ErrorKind, Result};
pub use spec::Spec;
pub use stop::Stop;

/// What the command line needs beyond the stable API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::spec::{Arity, SETTINGS, Setting};
    pub use crate::store::{Access, clean};
}
