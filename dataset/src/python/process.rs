//! One worker, which is a Python process that runs our scripts: starting it, sending it requests,
//! and making sure that it ends.
//!
//! Requests go to its standard input and replies come from its standard output, each as a line of
//! JSON. `protocol.rs` defines them.
//!
//! A *reader* is the library, or the user's code, whose reads the worker times. Messages call the
//! worker by that word.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use chunkbench_model::units;
use chunkbench_storage::host;
use chunkbench_storage::host::process::{
    Signal, exit_code, group_is_alive, in_own_group, signal_group,
};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::environment::Interpreter;
use super::protocol::{WorkerReply, WorkerRequest};
use super::scrub::presentable;
use crate::{Error, ErrorKind, Result, Stop};

/// The shortest timeout, in seconds, for imports and for the start of a cluster, however short
/// `--timeout` is.
pub const LEAST_START_S: f64 = 120.0;

/// Pairs each name of a file in `python/` with that file's text.
macro_rules! embed {
    ($($name:literal),+ $(,)?) => { [$(($name, include_str!(concat!("../../../python/", $name)))),+] };
}

/// The worker's source files, which are written to a temporary folder for each process.
const SCRIPTS: &[(&str, &str)] = &embed![
    "start.py",
    "chunkbench_worker/__init__.py",
    "chunkbench_worker/blocks.py",
    "chunkbench_worker/choices.py",
    "chunkbench_worker/cluster.py",
    "chunkbench_worker/digests.py",
    "chunkbench_worker/graphs.py",
    "chunkbench_worker/judge/__init__.py",
    "chunkbench_worker/judge/anndata_view.py",
    "chunkbench_worker/judge/cells.py",
    "chunkbench_worker/judge/comparing.py",
    "chunkbench_worker/judge/joins.py",
    "chunkbench_worker/judge/plain_view.py",
    "chunkbench_worker/judge/requests.py",
    "chunkbench_worker/judge/session.py",
    "chunkbench_worker/judge/stores.py",
    "chunkbench_worker/judge/views.py",
    "chunkbench_worker/judge/xarray_view.py",
    "chunkbench_worker/labelled.py",
    "chunkbench_worker/libraries.py",
    "chunkbench_worker/memory.py",
    "chunkbench_worker/protocol.py",
    "chunkbench_worker/serve.py",
    "chunkbench_worker/stores.py",
    "chunkbench_worker/sums.py",
    "chunkbench_worker/tasks.py",
    "chunkbench_worker/threads.py",
    "chunkbench_worker/user.py",
    "chunkbench_worker/versions.py",
    "chunkbench_worker/writing.py",
];

/// A shell script that cleans up after a worker. It waits until our end of its input closes, as
/// happens even if we are killed. Then it ends the process group `$1` and removes the folder `$2`.
/// A worker cannot watch for that itself while it is suspended or stuck in a library.
const GUARD: &str = r#"read -r _
kill -s TERM -- "-$1"; kill -s CONT -- "-$1"; sleep 0.5; kill -s KILL -- "-$1"; rm -rf -- "$2""#;

/// The text at the start of each reply, which tells it from other output.
const REPLY_PREFIX: &[u8] = b"@chunkbench ";
/// How long a worker's Dask cluster gets to end before it is killed.
const GRACE: Duration = Duration::from_millis(500);
/// How often the limits are checked while we wait for a reply.
const POLL: Duration = Duration::from_millis(50);
/// How much of the end of a worker's standard error is kept, to explain a crash.
const TAIL_BYTES: usize = 4096;

/// The limits that end a request early.
pub struct RequestLimits<'a> {
    /// The moment from which the timeout counts.
    pub since: Instant,
    /// The timeout.
    pub seconds: f64,
    /// The most bytes of memory that the worker may hold.
    pub memory: Option<u64>,
    /// The signal to stop early, as on Ctrl-C.
    pub stop: &'a Stop,
}

impl RequestLimits<'_> {
    /// Fails if `used` bytes are over the memory limit.
    pub fn check_memory(&self, used: u64) -> Result<()> {
        match self.memory {
            Some(limit) if used > limit => Err(Error::invalid(format!(
                "the reader ran out of memory: it took over {}",
                units::size(limit)
            ))
            .with_fix("raise --memory-limit, or use smaller chunks")),
            _ => Ok(()),
        }
    }
}

/// A running worker. Dropping it kills the worker and all its children.
pub struct WorkerProcess {
    interpreter: Arc<Interpreter>,
    child: Child,
    /// The shell that runs [`GUARD`].
    guard: Child,
    requests: ChildStdin,
    replies: Receiver<WorkerReply>,
    /// The end of the worker's standard error during this request.
    printed: Arc<Mutex<Vec<u8>>>,
    /// False once the worker is unfit for further requests.
    healthy: bool,
    /// Whether the worker has run a Dask cluster. Such a worker is suspended between requests. At
    /// the end, its processes get a moment to remove their semaphores.
    has_cluster: bool,
    /// The folder of the scripts, which is removed when this is dropped.
    _scripts: TempDir,
}

impl WorkerProcess {
    /// Starts a worker, and the guard that cleans up after it.
    pub fn spawn(interpreter: &Arc<Interpreter>) -> Result<Self> {
        let scripts = write_scripts().map_err(|error| {
            Error::invalid(format!(
                "cannot write the Python worker to a temporary folder: {error}"
            ))
            .with_fix("set TMPDIR to a folder that can be written")
        })?;
        // The worker gets its own process group. So Ctrl-C reaches only us, and one signal reaches
        // all its children.
        let mut child = in_own_group(&mut interpreter.command())
            .arg(scripts.path().join("start.py"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| interpreter.cannot_run(&error))?;
        let guard_path = format!(
            "{}:/usr/bin:/bin",
            std::env::var("PATH").unwrap_or_default()
        );
        let guard = in_own_group(&mut Command::new("/bin/sh"))
            .args(["-c", GUARD, "chunkbench-guard"])
            .arg(child.id().to_string())
            .arg(scripts.path())
            .env("PATH", guard_path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| Error::invalid(format!("cannot run /bin/sh: {error}")))?;
        let (Some(requests), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three were piped")
        };
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || {
            let mut output = BufReader::new(output);
            while let Some(reply) = receive(&mut output) {
                if sender.send(reply).is_err() {
                    break;
                }
            }
        });
        let printed = Arc::new(Mutex::new(Vec::new()));
        let tail = printed.clone();
        thread::spawn(move || keep_tail(errors, &tail));
        let interpreter = interpreter.clone();
        Ok(Self {
            interpreter,
            child,
            guard,
            requests,
            replies,
            printed,
            healthy: true,
            has_cluster: false,
            _scripts: scripts,
        })
    }

    /// Returns whether the worker can take another request.
    pub fn is_healthy(&mut self) -> bool {
        self.healthy && matches!(self.child.try_wait(), Ok(None))
    }

    /// Marks the worker as unfit for further requests.
    pub fn retire(&mut self) {
        self.healthy = false;
    }

    /// Suspends the worker and its children until the next request, since an idle Dask cluster
    /// takes CPU time.
    pub fn suspend(&mut self) {
        self.has_cluster = true;
        signal_group(self.child.id(), Signal::STOP);
    }

    /// Sends a request, and waits for the reply. An error in the reply becomes an `Err`.
    pub fn ask(&mut self, request: &WorkerRequest, limits: &RequestLimits) -> Result<WorkerReply> {
        if self.has_cluster {
            signal_group(self.child.id(), Signal::CONT);
        }
        let mut line = serde_json::to_vec(request).map_err(Error::invalid)?;
        line.push(b'\n');
        // If this fails, the worker has ended, and the wait says how.
        let _ = self.requests.write_all(&line);
        let outcome = self.wait(limits);
        if outcome.is_err() {
            self.healthy = false;
        }
        let mut reply = outcome?;
        self.printed.lock().clear();
        let Some(refusal) = reply.error.take() else {
            return Ok(reply);
        };
        if refusal.fatal {
            self.healthy = false;
        }
        let kind = if refusal.skip {
            ErrorKind::Unsupported
        } else {
            ErrorKind::Invalid
        };
        let error = Error::new(kind, presentable(&refusal.cause));
        let fix = match refusal.missing {
            Some(module) => Some(self.interpreter.how_to_install(&[&module])),
            None => refusal.fix,
        };
        Err(match fix {
            Some(fix) => error.with_fix(fix),
            None => error,
        })
    }

    /// Waits for the next reply. It fails if the worker ends or passes a limit first.
    fn wait(&mut self, limits: &RequestLimits) -> Result<WorkerReply> {
        loop {
            match self.replies.recv_timeout(POLL) {
                Ok(reply) => return Ok(reply),
                // The pipe closes just before the process can be waited for.
                Err(RecvTimeoutError::Disconnected) => thread::sleep(POLL),
                Err(RecvTimeoutError::Timeout) => {}
            }
            limits.stop.check()?;
            if let Ok(Some(status)) = self.child.try_wait() {
                return Err(self.crash_error(status));
            }
            if limits.since.elapsed().as_secs_f64() > limits.seconds {
                let limit = units::duration(limits.seconds);
                return Err(Error::invalid(format!(
                    "the reader timed out: it gave no answer within {limit}"
                ))
                .with_fix("raise --timeout if it is only slow"));
            }
            if limits.memory.is_some() {
                limits.check_memory(host::resident_bytes(self.child.id()).unwrap_or(0))?;
            }
        }
    }

    /// Returns the error for a worker that has ended, with the last line that it printed.
    fn crash_error(&self, status: ExitStatus) -> Error {
        let printed = String::from_utf8_lossy(&self.printed.lock()).into_owned();
        let last_words = printed.lines().rfind(|line| !line.trim().is_empty());
        let last_words = last_words.map_or(String::new(), |line| {
            format!(", after printing: {}", presentable(line))
        });
        let error = Error::invalid(format!("the Python process crashed ({status}){last_words}"));
        // A process that a signal ended has no code of its own, and counts as 128 plus the signal.
        if status.code().is_none() && exit_code(status) == 128 + Signal::KILL.as_raw() {
            error.with_fix("it most likely ran out of memory: use smaller chunks")
        } else {
            error
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        if self.has_cluster {
            signal_group(self.child.id(), Signal::TERM);
            signal_group(self.child.id(), Signal::CONT);
            let asked = Instant::now();
            while asked.elapsed() < GRACE
                && (matches!(self.child.try_wait(), Ok(None)) || group_is_alive(&self.child))
            {
                thread::sleep(POLL / 5);
            }
        }
        signal_group(self.child.id(), Signal::KILL);
        for process in [&mut self.guard, &mut self.child] {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

/// Writes the worker's source files to a new temporary folder.
fn write_scripts() -> io::Result<TempDir> {
    let folder = chunkbench_storage::host::private_temporary_folder("chunkbench-python-")?;
    std::fs::create_dir_all(folder.path().join("chunkbench_worker/judge"))?;
    for (name, text) in SCRIPTS {
        std::fs::write(folder.path().join(name), text)?;
    }
    Ok(folder)
}

/// Reads the next reply, or returns `None` if the output ends or is damaged. A reply is a line of
/// JSON, which may be followed by binary numbers. Lines without [`REPLY_PREFIX`] are skipped, since
/// the interpreter may print some while it starts.
fn receive(output: &mut impl BufRead) -> Option<WorkerReply> {
    let mut line = Vec::new();
    while !line.starts_with(REPLY_PREFIX) {
        line.clear();
        if output.read_until(b'\n', &mut line).ok()? == 0 {
            return None;
        }
    }
    let mut reply: WorkerReply = serde_json::from_slice(&line[REPLY_PREFIX.len()..]).ok()?;
    let mut bytes = Vec::new();
    output
        .take(reply.answer_bytes)
        .read_to_end(&mut bytes)
        .ok()?;
    if bytes.len() as u64 != reply.answer_bytes {
        return None;
    }
    let (floats, _) = bytes.as_chunks();
    reply.answer = floats.iter().copied().map(f64::from_le_bytes).collect();
    Some(reply)
}

/// Reads a stream to its end, and keeps its last [`TAIL_BYTES`] in `tail`.
fn keep_tail(mut stream: impl Read, tail: &Mutex<Vec<u8>>) {
    let mut bytes = [0; TAIL_BYTES];
    while let Ok(read @ 1..) = stream.read(&mut bytes) {
        let mut tail = tail.lock();
        tail.extend_from_slice(&bytes[..read]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_found_among_printed_lines_and_keeps_nan() {
        let head = b"hello\n{}\n@chunkbench {\"answer_bytes\": 16}\n";
        let stream = [
            &head[..],
            &f64::NAN.to_le_bytes(),
            &f64::NEG_INFINITY.to_le_bytes(),
        ]
        .concat();
        let answer = receive(&mut &stream[..]).unwrap().answer;
        assert_eq!(format!("{answer:?}"), "[NaN, -inf]");
        assert!(receive(&mut &stream[..stream.len() - 1]).is_none());
    }
}
