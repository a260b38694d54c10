//! Readers that run in a Python process, which times itself and stays warm between samples.

pub(super) mod libraries;
mod needs;
mod running;
mod worker;

pub(crate) use running::{can_import, launch_settings};
