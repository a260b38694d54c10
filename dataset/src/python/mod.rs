//! Starting the user's Python, and talking to the worker that we run in it.
//!
//! The second judge and `--chunks auto` ask it here. The kernel's Python readers are built on the same process.

mod chooser;
pub mod environment;
pub mod gateway;
mod judge;
mod launch;
pub mod process;
pub mod protocol;
mod scrub;
mod served;
mod uv;

pub use chooser::Chooser;
pub(crate) use judge::{Brief, RunningJudge};
pub use launch::{Environment, LaunchSettings, Origin};
