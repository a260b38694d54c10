//! Ctrl-C, `kill` and a closed terminal, for every verb that has something to clean up.

use std::sync::atomic::{AtomicBool, Ordering};

use chunkbench::Stop;
use chunkbench_storage::host;

use crate::exit::Exit;
use crate::terminal;

/// From now on, a signal requests a stop. Without this it ends the process at once, and `clean`
/// must remove what is left.
pub(crate) fn stop_on_signals(stop: Stop) {
    // A command has one `Stop`, and a second listener would say everything twice.
    static IS_LISTENING: AtomicBool = AtomicBool::new(false);
    if IS_LISTENING.swap(true, Ordering::Relaxed) {
        return;
    }
    let mut requests = 0;
    host::process::on_stop_signals(move |signal| {
        stop.request();
        // A closing terminal hangs up several times, and that does not mean that anybody is in a
        // hurry.
        if signal == host::process::Signal::HUP {
            return;
        }
        requests += 1;
        match requests {
            1 => {}
            2 => terminal::note("\nstopping and cleaning up; press Ctrl-C again to quit at once"),
            _ => std::process::exit(Exit::Interrupted as i32),
        }
    });
}
