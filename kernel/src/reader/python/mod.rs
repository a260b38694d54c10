//! Readers that run in a Python process. The process times itself, and stays alive between samples.

pub(super) mod libraries;
mod needs;
mod reader;
mod sample;
mod start;
mod worker;

pub(crate) use start::{can_import, launch_settings};
