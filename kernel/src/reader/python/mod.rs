//! Readers that run in a Python process. The process times itself, and stays alive from one timing
//! to the next.
//!
//! `libraries.rs` lists the readers, and `needs.rs` says what each one needs. `start.rs` starts a
//! reader, and `reader.rs` is the started reader. `worker.rs` is one of its processes, and
//! `sample.rs` has the messages that make up one timing. `caller.rs` times the user's functions where
//! there is no array.

mod caller;
pub(super) mod libraries;
mod needs;
mod reader;
mod sample;
mod start;
mod worker;

pub(crate) use caller::{Function, FunctionCaller};
pub(crate) use start::{can_import, launch_settings};
