//! A job: a workload made concrete for one array. It lists the selections that are read or written,
//! and what is computed on them.
//!
//! A workload is a pattern of reads or writes to time, such as `window:64x64`. A selection is the
//! values that one read or write picks. A reader is the library that runs the job.

use serde::{Deserialize, Serialize};

use crate::grid::Selection;
use crate::shape::{Dims, volume};

/// What is computed on the selected values. Every result is an array of float64 in C order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Op {
    /// One sum for each selection.
    Total,
    /// The sum of the one selection along an axis.
    Sum {
        /// The axis that is summed away.
        axis: usize,
    },
    /// The mean of the one selection along axis 0.
    Mean,
    /// Scales each row of the one selection, takes `log1p`, and then the mean of the first columns.
    Normalize {
        /// How many columns the result has.
        vars: u64,
        /// What each row is scaled to sum to.
        target_sum: f64,
        /// Whether a Dask reader calls Scanpy for it.
        scanpy: bool,
    },
    /// The user's own Python function. Nothing checks its result.
    Call {
        /// The Python file.
        file: String,
        /// The function in it.
        function: String,
    },
    /// No computation: the one selection is written as a new array.
    WriteAll,
    /// No computation: each selection is appended to an array that ends just before it.
    Append {
        /// The axis that grows.
        axis: usize,
    },
}

impl Op {
    /// Returns whether the selections are written, and not read.
    pub fn writes(&self) -> bool {
        matches!(self, Self::WriteAll | Self::Append { .. })
    }
}

/// A workload made concrete for one array. Every reader is given this to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkloadJob {
    /// What is computed.
    #[serde(flatten)]
    pub op: Op,
    /// The selections, which are read or written one after another.
    pub steps: Vec<Selection>,
    /// Whether each selection is read as one batch. Each chunk is then fetched once, whatever the
    /// size of the reader's blocks.
    pub batch: bool,
    /// Whether the selection is the first part of a read of the whole array. It is then read as a
    /// smaller array would be.
    pub starts_a_scan: bool,
}

impl WorkloadJob {
    /// Returns the same computation on other selections.
    #[must_use]
    pub fn with_steps(&self, steps: Vec<Selection>) -> Self {
        Self {
            op: self.op.clone(),
            steps,
            batch: self.batch,
            starts_a_scan: false,
        }
    }

    /// Returns the shape of the result. It has no axes where the result is one sum.
    pub fn result_shape(&self) -> Dims {
        let without = |axis| {
            let mut shape = self.steps[0].shape();
            shape.remove(axis);
            shape
        };
        match self.op {
            Op::Sum { axis } => without(axis),
            Op::Mean => without(0),
            Op::Normalize { vars, .. } => Dims::from_elem(vars, 1),
            Op::Total | Op::Call { .. } | Op::WriteAll | Op::Append { .. } => Dims::new(),
        }
    }

    /// Returns how many numbers a reader's answer holds.
    pub fn answer_len(&self) -> u64 {
        match self.op {
            Op::Total => self.steps.len() as u64,
            Op::Call { .. } | Op::WriteAll | Op::Append { .. } => 0,
            _ => volume(&self.result_shape()),
        }
    }

    /// Returns how many values the job selects.
    pub fn values(&self) -> u64 {
        self.steps.iter().fold(0, |total: u64, step| {
            total.saturating_add(volume(&step.shape()))
        })
    }
}
