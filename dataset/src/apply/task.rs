//! A part of the work that one worker of a cluster does, and how it is sent there.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::request::Request;
use crate::source::Passes;

/// In the scratch prefix, the object that names the try whose tasks may still run.
pub(super) const TRY: &str = "cluster-try";
/// In the scratch prefix, the folder of the blocks that pass through scratch.
pub(super) const SPILL: &str = "spill";
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) request: Request,
    /// What the object [`TRY`] holds for as long as this task is wanted.
    pub(super) attempt: String,
    /// The folder of the blocks that pass through scratch, if that is not in OUTPUT's own store.
    pub(super) work_dir: Option<String>,
    pub(super) work: Work,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    /// Fail unless this machine makes the same dataset of INPUT, and can write to OUTPUT and to the scratch.
    Check { dataset: u64 },
    /// Take one step whole.
    Step(usize),
    /// Read some blocks of a step into scratch, or write some.
    Blocks {
        step: usize,
        passes: Passes,
        to_spill: Range<u64>,
        to_write: Range<u64>,
    },
}
