//! Ctrl-C, `kill` and a closed terminal, for every verb that has something to clean up.

use std::sync::atomic::{AtomicBool, Ordering};

use chunkbench::Stop;
use chunkbench_storage::host;

use crate::exit::Exit;
use crate::terminal;

/// Makes a signal request `stop`, so that the command can clean up. A third Ctrl-C quits at once,
/// and leaves its scratch files for `chunkbench clean`.
pub(crate) fn stop_on_signals(stop: Stop) {
    // A command has one `Stop`, and a second listener would say everything twice.
    static IS_LISTENING: AtomicBool = AtomicBool::new(false);
    let was_listening = IS_LISTENING.swap(true, Ordering::Relaxed);
    if was_listening {
        return;
    }
    let mut requests = 0;
    host::process::on_stop_signals(move |signal| {
        stop.request();
        // A closing terminal sends several hang-ups, so those do not count towards quitting.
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
