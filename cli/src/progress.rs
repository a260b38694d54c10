//! The progress bar on standard error.

use std::time::Duration;

use chunkbench_model::text::printable;
use indicatif::{HumanDuration, ProgressBar};

use crate::terminal::{self, BAR_STEPS};

/// A progress bar that vanishes when it is dropped. It draws only when it is updated, since a
/// thread of its own would disturb the timings.
pub(crate) struct Bar(pub(crate) ProgressBar);

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

impl Bar {
    pub(crate) fn new() -> Self {
        Self(terminal::progress_bar(Some(BAR_STEPS)))
    }

    /// Shows a step whose length is not known.
    pub(crate) fn show_step(&self, doing: &str) {
        terminal::set_template(&self.0, "{wide_msg}");
        self.0.set_message(printable(doing));
        // A long step may follow a short one sooner than the bar would draw again.
        self.0.force_draw();
    }

    /// Shows the fraction that is done, and the seconds that are left unless those are not finite.
    pub(crate) fn show_fraction(&self, doing: &str, fraction: f64, left_s: f64) {
        if self.0.is_hidden() {
            return;
        }
        let message = match Duration::try_from_secs_f64(left_s) {
            Ok(left) => format!("{doing}, about {} left", HumanDuration(left)),
            Err(_) => doing.to_owned(),
        };
        terminal::set_template(&self.0, "[{bar:20}] {wide_msg}");
        self.0.set_position((fraction * BAR_STEPS as f64) as u64);
        self.0.set_message(printable(&message));
    }
}
