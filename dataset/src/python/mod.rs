//! Starting the user's Python, and talking to the *worker*: our own Python program, which runs in
//! it.
//!
//! The worker does three things. It says what `--chunks auto` stands for. It has the dataset's own
//! library, such as xarray, check the result of an `apply`. And it runs the Python readers that the
//! benchmarks time.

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
pub use launch::{Environment, EnvironmentSource, LaunchSettings};
