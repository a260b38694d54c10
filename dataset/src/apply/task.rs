//! The tasks that `apply --scheduler` sends to a cluster's workers as JSON. `cluster.rs` makes
//! them, and `worker.rs` runs them.
//!
//! A step is the writing of one array, and a block is a piece of it that fits in memory. To spill a
//! block is to copy it to scratch, before it is written in the new chunks.
//!
//! An attempt is one run of `apply`. The scratch prefix is the folder in which `apply` keeps its
//! working files.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::request::ApplyRequest;
use crate::values::Passes;

/// The name of an object in the scratch prefix, which says which attempt is running. Tasks of any
/// other attempt stop.
pub(super) const ATTEMPT_MARKER: &str = "cluster-try";
/// The name of the folder in the scratch prefix that holds the spilled blocks.
pub(super) const SPILL: &str = "spill";
/// The version of chunkbench, which every worker must have too.
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A piece of work, with all that a worker needs to do it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Task {
    /// The request, from which the worker makes the same plan as we did.
    pub(super) request: ApplyRequest,
    /// The contents of the object [`ATTEMPT_MARKER`]. The task stops once that object holds
    /// anything else.
    pub(super) attempt: String,
    /// The folder of the spilled blocks, if that is not in OUTPUT's own store.
    pub(super) work_dir: Option<String>,
    pub(super) work: Work,
}

/// The kinds of task.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    /// Check that the worker can take part. It must plan the same OUTPUT as we did, whose metadata
    /// has the hash `dataset`. It must also be able to write to OUTPUT and to the scratch.
    Check { dataset: u64 },
    /// Write the whole array of the step with this number.
    Step(usize),
    /// Spill the blocks `to_spill` of a step, or write the blocks `to_write`. `passes` says how the
    /// array is cut into blocks.
    Blocks {
        step: usize,
        passes: Passes,
        to_spill: Range<u64>,
        to_write: Range<u64>,
    },
}
