//! Other processes, and the signals that we send and receive.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use rustix::io::Errno;
use rustix::process::{
    Pid, kill_process, kill_process_group, test_kill_process, test_kill_process_group,
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

pub use rustix::process::Signal;

/// Makes a command start in a process group of its own. Ctrl-C then reaches only us, and
/// [`signal_group`] reaches all of its children.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

/// Sends a signal to the process with this ID, unless it is gone.
pub fn signal(process: u32, signal: Signal) {
    if let Some(process) = pid(process) {
        let _ = kill_process(process, signal);
    }
}

/// Sends a signal to the group that the process with this ID leads, unless the group is gone.
pub fn signal_group(leader: u32, signal: Signal) {
    if let Some(leader) = pid(leader) {
        let _ = kill_process_group(leader, signal);
    }
}

/// Returns whether any process is left in the group that a child leads.
pub fn group_is_alive(leader: &Child) -> bool {
    test_kill_process_group(Pid::from_child(leader)).is_ok()
}

/// Returns a process's exit code as a shell gives it: 128 plus the number of the signal, if one
/// ended it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Returns a process ID in the type that rustix takes. Returns `None` for 0.
fn pid(process: u32) -> Option<Pid> {
    Pid::from_raw(process.min(i32::MAX as u32) as i32)
}

/// Returns whether the process with this ID is running. `start` is its start time from [`status`],
/// if known. It tells the process from a later one that was given the same ID.
pub(crate) fn is_alive(process: u32, start: Option<u64>) -> bool {
    if let Some((has_ended, actual_start)) = status(process)
        && let Some(start) = start
    {
        return !has_ended && actual_start == start;
    }
    // There is no /proc, or it hides other users' processes.
    pid(process).is_some_and(|process| test_kill_process(process) != Err(Errno::SRCH))
}

/// Reads two facts about a process from `/proc`. The first is whether it is a zombie: it has ended,
/// and only waits for its parent. The second is its start time, in clock ticks since boot.
pub(crate) fn status(process: u32) -> Option<(bool, u64)> {
    let text = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // The program's name comes before these fields, and may hold anything.
    let mut fields = text.rsplit_once(')')?.1.split_whitespace();
    let has_ended = matches!(fields.next()?, "Z" | "X");
    let start_time = fields.nth(18)?.parse().ok()?;
    Some((has_ended, start_time))
}

/// Returns the name of the set of processes whose IDs we can see, such as a container's. It is
/// empty where that is unknown.
pub(crate) fn pid_namespace() -> String {
    fs::read_link("/proc/self/ns/pid")
        .unwrap_or_default()
        .display()
        .to_string()
}

/// Installs a handler for Ctrl-C, `kill` and a closed terminal. From now on they call `handle` on
/// another thread, and no longer end the process.
pub fn on_stop_signals(mut handle: impl FnMut(Signal) + Send + 'static) {
    let mut wanted = vec![SIGINT, SIGTERM, SIGXFSZ];
    if !is_ignored(SIGHUP) {
        wanted.push(SIGHUP);
    }
    let Ok(mut signals) = Signals::new(wanted) else {
        return;
    };
    std::thread::spawn(move || {
        // SIGXFSZ is caught only so that a file which outgrows `ulimit -f` fails its write, and
        // does not end the process.
        for number in signals.forever() {
            if number != SIGXFSZ
                && let Some(signal) = Signal::from_named_raw(number)
            {
                handle(signal);
            }
        }
    });
}

/// Returns whether we were started with a signal ignored, which is how `nohup` works.
#[expect(unsafe_code, reason = "neither std nor signal-hook can ask for this")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
