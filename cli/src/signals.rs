//! Ctrl-C, `kill` and a closed terminal, for every verb that has something to clean up.

use std::sync::atomic::{AtomicBool, Ordering};

use chunkbench::Stop;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::terminal;

/// The exit code of a verb that was stopped.
pub(crate) const INTERRUPTED: u8 = 130;

/// From now on, a signal requests a stop. Without this it ends the process at once, and `clean`
/// must remove what is left.
pub(crate) fn stop_on_signals(stop: Stop) {
    // A command has one `Stop`, and a second listener would say everything twice.
    static IS_LISTENING: AtomicBool = AtomicBool::new(false);
    if IS_LISTENING.swap(true, Ordering::Relaxed) {
        return;
    }
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM, SIGXFSZ].into_iter().chain(hang_up)) else { return };
    std::thread::spawn(move || {
        let mut requests = 0;
        // A file that outgrows `ulimit -f` is an error of that write, and nothing more.
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            stop.request();
            // A closing terminal hangs up several times, and that does not mean that anybody is in a hurry.
            if signal == SIGHUP {
                continue;
            }
            requests += 1;
            match requests {
                1 => {}
                2 => terminal::note("\nstopping and cleaning up; press Ctrl-C again to quit at once"),
                _ => std::process::exit(INTERRUPTED.into()),
            }
        }
    });
}

/// Whether we were started with a signal ignored, which is how `nohup` works.
#[expect(unsafe_code, reason = "neither std nor signal-hook can ask for this")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
