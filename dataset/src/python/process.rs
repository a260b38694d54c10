//! One worker process: starting it, asking it, and making sure that it ends.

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
use super::protocol::{Reply, Request};
use super::scrub::presentable;
use crate::{Error, ErrorKind, Result, Stop};

/// Imports and the start of a cluster get this long, however short `--timeout` is.
pub const LEAST_START_S: f64 = 120.0;

macro_rules! embed {
    ($($name:literal),+ $(,)?) => { [$(($name, include_str!(concat!("../../../python/", $name)))),+] };
}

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
    "chunkbench_worker/writing.py",
];

/// Waits until our end of its input closes, as it does even if we are killed, then ends the process
/// group `$1` and removes the folder `$2`. A worker cannot watch for that itself while it is
/// suspended or stuck in a library.
const GUARD: &str = r#"read -r _
kill -s TERM -- "-$1"; kill -s CONT -- "-$1"; sleep 0.5; kill -s KILL -- "-$1"; rm -rf -- "$2""#;

const MARK: &[u8] = b"@chunkbench ";
/// How long a cluster gets to end before it is killed.
const GRACE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(50);
/// How much of a worker's output is kept.
const TAIL_BYTES: usize = 4096;

/// What ends a request early.
pub struct Limits<'a> {
    pub since: Instant,
    pub seconds: f64,
    pub memory: Option<u64>,
    pub stop: &'a Stop,
}

impl Limits<'_> {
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

pub struct Process {
    interpreter: Arc<Interpreter>,
    child: Child,
    guard: Child,
    requests: ChildStdin,
    replies: Receiver<Reply>,
    /// The end of what it printed during this request.
    printed: Arc<Mutex<Vec<u8>>>,
    healthy: bool,
    /// Whether it has run a cluster, whose processes need a moment to remove their semaphores.
    clustered: bool,
    _scripts: TempDir,
}

impl Process {
    pub fn spawn(interpreter: &Arc<Interpreter>) -> Result<Self> {
        let scripts = unpack().map_err(|error| {
            Error::invalid(format!(
                "cannot write the Python worker to a temporary folder: {error}"
            ))
            .with_fix("set TMPDIR to a folder that can be written")
        })?;
        // In a group of its own, Ctrl-C reaches only us, and one signal reaches all its children.
        let mut child = (in_own_group(interpreter.command().arg(scripts.path().join("start.py"))))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| interpreter.cannot_run(&error))?;
        let guard = (in_own_group(Command::new("/bin/sh").args(["-c", GUARD, "chunkbench-guard"])))
            .arg(child.id().to_string())
            .arg(scripts.path())
            .env(
                "PATH",
                format!(
                    "{}:/usr/bin:/bin",
                    std::env::var("PATH").unwrap_or_default()
                ),
            )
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
            while receive(&mut output).is_some_and(|reply| sender.send(reply).is_ok()) {}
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
            clustered: false,
            _scripts: scripts,
        })
    }

    /// Whether it can take another request.
    pub fn is_healthy(&mut self) -> bool {
        self.healthy && matches!(self.child.try_wait(), Ok(None))
    }

    pub fn retire(&mut self) {
        self.healthy = false;
    }

    /// Suspends it and its children until the next request. An idle Dask cluster takes CPU time.
    pub fn suspend(&mut self) {
        self.clustered = true;
        signal_group(&self.child, Signal::STOP);
    }

    pub fn ask(&mut self, request: &Request, limits: &Limits) -> Result<Reply> {
        if self.clustered {
            signal_group(&self.child, Signal::CONT);
        }
        let mut line = serde_json::to_vec(request).map_err(Error::invalid)?;
        line.push(b'\n');
        // If this fails, the worker has ended, and the wait says how.
        let _ = self.requests.write_all(&line);
        let mut reply = self.wait(limits).inspect_err(|_| self.healthy = false)?;
        self.printed.lock().clear();
        let Some(refusal) = reply.error.take() else {
            return Ok(reply);
        };
        self.healthy &= !refusal.fatal;
        let kind = if refusal.skip {
            ErrorKind::Unsupported
        } else {
            ErrorKind::Invalid
        };
        let fix = refusal
            .missing
            .map(|module| self.interpreter.how_to_install(&[&module]))
            .or(refusal.fix);
        Err(fix.iter().fold(
            Error::new(kind, presentable(&refusal.cause)),
            Error::with_fix,
        ))
    }

    fn wait(&mut self, limits: &Limits) -> Result<Reply> {
        loop {
            match self.replies.recv_timeout(POLL) {
                Ok(reply) => return Ok(reply),
                // The pipe closes just before the process can be waited for.
                Err(RecvTimeoutError::Disconnected) => thread::sleep(POLL),
                Err(RecvTimeoutError::Timeout) => {}
            }
            limits.stop.check()?;
            if let Ok(Some(status)) = self.child.try_wait() {
                return Err(self.ended(status));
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

    fn ended(&self, status: ExitStatus) -> Error {
        let printed = String::from_utf8_lossy(&self.printed.lock()).into_owned();
        let last_words = printed.lines().rfind(|line| !line.trim().is_empty());
        let last_words = last_words.map_or(String::new(), |line| {
            format!(", after printing: {}", presentable(line))
        });
        let error = Error::invalid(format!("the Python process crashed ({status}){last_words}"));
        if status.code().is_none() && exit_code(status) == 128 + Signal::KILL.as_raw() {
            error.with_fix("it most likely ran out of memory: use smaller chunks")
        } else {
            error
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.clustered {
            signal_group(&self.child, Signal::TERM);
            signal_group(&self.child, Signal::CONT);
            let asked = Instant::now();
            while asked.elapsed() < GRACE
                && (matches!(self.child.try_wait(), Ok(None)) || group_is_alive(&self.child))
            {
                thread::sleep(POLL / 5);
            }
        }
        signal_group(&self.child, Signal::KILL);
        for process in [&mut self.guard, &mut self.child] {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn unpack() -> io::Result<TempDir> {
    let folder = chunkbench_storage::host::private_temporary_folder("chunkbench-python-")?;
    std::fs::create_dir_all(folder.path().join("chunkbench_worker/judge"))?;
    SCRIPTS
        .iter()
        .try_for_each(|(name, text)| std::fs::write(folder.path().join(name), text))?;
    Ok(folder)
}

/// The next reply. Lines without the mark are what the interpreter printed while it started.
fn receive(output: &mut impl BufRead) -> Option<Reply> {
    let mut line = Vec::new();
    while !line.starts_with(MARK) {
        line.clear();
        output
            .read_until(b'\n', &mut line)
            .ok()
            .filter(|&read| read > 0)?;
    }
    let mut reply: Reply = serde_json::from_slice(&line[MARK.len()..]).ok()?;
    let mut bytes = Vec::new();
    output
        .take(reply.answer_bytes)
        .read_to_end(&mut bytes)
        .ok()
        .filter(|&read| read as u64 == reply.answer_bytes)?;
    reply.answer = bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f64::from_le_bytes)
        .collect();
    Some(reply)
}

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
