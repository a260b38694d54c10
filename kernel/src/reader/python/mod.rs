//! Readers that run in a Python process, which times itself and stays warm between samples.

mod chooser;
mod environment;
mod gateway;
pub(super) mod libraries;
mod needs;
mod process;
mod protocol;
mod running;
mod scrub;
mod uv;
mod worker;

pub(crate) use chooser::{Chooser, NewArray};
pub(crate) use running::can_import;
