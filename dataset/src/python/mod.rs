//! Starting the user's Python, and talking to the worker: our own Python program, which runs in it.
//!
//! The worker answers what `--chunks auto` stands for, and has the dataset's own library check an
//! `apply` (the "second judge"). The kernel's Python readers run in the same kind of process.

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
pub(crate) use judge::{JudgeInstructions, RunningJudge};
pub use launch::{Environment, LaunchSettings, Origin};
