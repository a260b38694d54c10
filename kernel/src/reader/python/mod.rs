//! Readers that run in a Python process.

use super::{Kind, Reader};
use crate::spec::{Environment, Spec};
use crate::{Error, Result};

/// Starts a reader in an environment, and fails if Python or a package is missing.
pub(super) fn start(kind: &Kind, _environment: &Environment, _spec: &Spec) -> Result<Box<dyn Reader>> {
    Err(Error::invalid(format!("this build has no {kind} reader")))
}
