//! The read path: from selections to requests, and from decoded chunks to a workload's answer.
//!
//! It names no format. Each format plugs in by saying where chunks are and how they decode.

pub(crate) mod array;
pub(crate) mod compute;
