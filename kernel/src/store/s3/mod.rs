//! An S3-compatible store.

use std::sync::Arc;

use super::{Access, Store};
use crate::{Error, Result, Stop};

/// Opens `s3://bucket/prefix`.
pub(super) fn open(address: &str, _access: Access, _stop: &Stop) -> Result<Arc<dyn Store>> {
    Err(Error::invalid(format!("{address}: this build has no S3 store")))
}
