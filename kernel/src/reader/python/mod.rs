//! Readers that run in a Python process, which times itself and stays warm between samples.

mod chooser;
mod environment;
mod gateway;
mod judge;
pub(super) mod libraries;
mod needs;
mod process;
mod protocol;
mod running;
mod scrub;
mod served;
mod uv;
mod worker;

pub(crate) use chooser::{Chooser, NewArray};
pub(crate) use judge::{Brief, RunningJudge};
pub(crate) use protocol::Convention;
pub(crate) use running::can_import;
pub(crate) use served::Place;
