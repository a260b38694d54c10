//! `tune`: searches for the fastest layout of a dataset within a time limit.
//!
//! Start reading at `whole_dataset`, which runs the steps in order.
//! `survey` finds the arrays, and groups those with the same axes. `all_arrays` divides the time
//! among the arrays. For each array, `cost_model` predicts the times of many `candidates`, `search`
//! has the promising candidates timed by [`crate::measure::trials`], and `choice` picks the winner.
//! If the goal is the least cost or size, `saving` picks it.
//! The winners and their runners-up become a few `proposal`s for the whole dataset, among which
//! `real_runs` of the user's program choose if there is one. `workflow` strings the search together
//! with logging the reads of a user's program, rewriting INPUT and timing OUTPUT. `rules` has the
//! numbers that steer all of this.
//!
//! - INPUT is the user's dataset, and OUTPUT is the copy in a new layout that `apply` writes.
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. A **trial** is a candidate that is being written and timed.

mod advice;
mod advised;
mod all_arrays;
mod array_result;
mod array_search;
mod array_task;
mod candidates;
mod choice;
mod chunk_shapes;
mod chunk_sizes;
mod compare;
mod cost_model;
mod emit;
mod follower;
mod limits;
mod named_programs;
mod other_arrays;
mod pair;
mod prices;
mod problem;
mod program;
mod proposal;
mod purpose;
mod real_runs;
mod rerun;
mod rules;
mod saving;
mod search;
mod space;
mod survey;
#[cfg(test)]
mod tests;
mod timing;
mod untried;
mod usual_reads;
mod whole_dataset;
mod workflow;

pub use advised::AdvisedLayouts;
pub use whole_dataset::{dry_tune, tune};
pub use workflow::{Frontend, Step, apply_and_time, tune_and_apply};
