//! Runs the user's program: once with the recorder in it, and then without it to time it.
//!
//! The *recorder* is our Python code that logs the program's reads. It is unpacked into a temporary
//! folder, and Python loads it as `sitecustomize` through `PYTHONPATH`.
//!
//! The *placeholder* `{}` in the command stands for the dataset's path, as in `python analysis.py
//! {}`. It lets us run the same program on the original dataset and on a rewritten one.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use chunkbench_model::recording::Recording;
use chunkbench_model::text::shell_word;
use chunkbench_report::advice::RerunObstacle;
use chunkbench_storage::host;
use chunkbench_storage::host::process::Signal;
use chunkbench_storage::host::standard_input::{FirstInput, StandardInput};
use tempfile::TempDir;

use super::effects::EffectWatcher;
use super::parts::join_parts;
use crate::{Error, Result, Stop};

/// Pairs the names of the recorder's files with their texts, which are compiled into this program.
macro_rules! embed {
    ($($name:literal),+ $(,)?) => {
        [$(($name, include_str!(concat!("../../../python/chunkbench/recording/", $name)))),+]
    };
}

/// The name and the text of each file of the recorder.
const RECORDER_FILES: [(&str, &str); 14] = embed![
    "startup/sitecustomize.py",
    "asynchronous.py",
    "effects.py",
    "graphs.py",
    "hooks.py",
    "indices.py",
    "libraries.py",
    "log.py",
    "meter.py",
    "operations.py",
    "patching.py",
    "places.py",
    "sparse.py",
    "timer.py",
];

/// The placeholder for the dataset's path in a command.
const PLACEHOLDER: &[u8] = b"{}";
/// How often we look for a request to stop while the program runs.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the program may go on after a request to stop, before it is sent SIGTERM. Ctrl-C
/// reaches the program directly. If it still runs after this time, the request probably came in
/// another way.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How much of the end of each output is kept.
const KEPT_OUTPUT_BYTES: u64 = 1 << 20;

/// The user's command line. It is run directly, and no shell expands it.
pub struct UserProgram {
    /// The program, and then its arguments.
    pub words: Vec<OsString>,
    /// The request to end the program early.
    pub stop: Stop,
}

/// The result of one run of the program.
pub struct ProgramRun {
    /// The wall-clock time of the run.
    pub seconds: f64,
    /// The exit code as a shell gives it: for a program that a signal ended, 128 plus its number.
    pub exit_code: i32,
    /// The end of the standard output, and then that of the standard error, if they were captured.
    pub printed: [String; 2],
}

/// The facts from a program's first run that its later runs need.
pub struct FirstRun {
    /// Why the program should not simply run again, such as that it changed a file. `None` if we
    /// saw no such reason.
    pub effect: Option<RerunObstacle>,
    /// The standard input of the first run, to give to the later ones.
    input: StandardInput,
}

/// Returns the error for a temporary file or folder that cannot be written.
fn no_temporary_folder(error: &io::Error) -> Error {
    Error::invalid(format!("cannot write to a temporary folder: {error}"))
        .with_fix("set TMPDIR to a folder that can be written")
}

/// Writes the recorder into a new temporary folder, with an empty folder `parts` for its logs.
fn unpack_recorder() -> io::Result<TempDir> {
    let folder = host::private_temporary_folder("chunkbench-recording-")?;
    for name in ["startup", "parts"] {
        std::fs::create_dir(folder.path().join(name))?;
    }
    for (name, text) in RECORDER_FILES {
        std::fs::write(folder.path().join(name), text)?;
    }
    Ok(folder)
}

/// Returns a word with the dataset in place of each `{}`.
fn fill_placeholders(word: &OsStr, dataset: &str) -> OsString {
    let mut rest = word.as_encoded_bytes();
    let mut bytes = Vec::new();
    while let Some(at) = rest
        .windows(PLACEHOLDER.len())
        .position(|pair| pair == PLACEHOLDER)
    {
        bytes.extend([&rest[..at], dataset.as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    host::os_string([&bytes, rest].concat())
}

impl UserProgram {
    /// Returns the indexes of the words in which `{}` stands for the dataset.
    ///
    /// In `python -c "d = {}" {}`, the first `{}` is Python code, and only the second is a
    /// placeholder. So if some word is exactly `{}`, any word that contains whitespace is taken for
    /// code and left out.
    fn placeholders(&self) -> Vec<usize> {
        let has_bare_placeholder = self
            .words
            .iter()
            .any(|word| word.as_encoded_bytes() == PLACEHOLDER);
        let mut indexes = Vec::new();
        for (index, word) in self.words.iter().enumerate() {
            let bytes = word.as_encoded_bytes();
            let has_placeholder = bytes
                .windows(PLACEHOLDER.len())
                .any(|pair| pair == PLACEHOLDER);
            let is_code = has_bare_placeholder && bytes.iter().any(u8::is_ascii_whitespace);
            if has_placeholder && !is_code {
                indexes.push(index);
            }
        }
        indexes
    }

    /// Whether the command has a `{}`, so that it can be run on another dataset.
    pub fn takes_a_dataset(&self) -> bool {
        !self.placeholders().is_empty()
    }

    /// Returns the command's words, with the placeholders filled in if a dataset is given.
    fn words_for(&self, dataset: Option<&str>) -> Vec<OsString> {
        let mut words = self.words.clone();
        let Some(dataset) = dataset else {
            return words;
        };
        // The program would take such a name for a flag.
        let dataset = if dataset.starts_with('-') {
            &format!("./{dataset}")
        } else {
            dataset
        };
        for index in self.placeholders() {
            words[index] = fill_placeholders(&words[index], dataset);
        }
        words
    }

    /// Returns the command for a dataset, as one would type it into a shell.
    pub fn spelled_for(&self, dataset: &str) -> String {
        let words: Vec<String> = self
            .words_for(Some(dataset))
            .iter()
            .map(|word| shell_word(&word.to_string_lossy()))
            .collect();
        words.join(" ")
    }

    /// Builds the command to run, with the placeholders filled in if a dataset is given.
    fn command(&self, dataset: Option<&str>) -> Command {
        let words = self.words_for(dataset);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    }

    /// Runs a command, and returns its wall-clock time and its exit code. A command that fails is
    /// no error here. If `stop` is requested meanwhile, the command is sent SIGTERM and later
    /// SIGKILL. With `in_own_group`, it runs apart from the terminal, and those signals also reach
    /// the processes that it started.
    fn run_to_end(
        &self,
        mut command: Command,
        stop: &Stop,
        in_own_group: bool,
    ) -> Result<ProgramRun> {
        let cannot_run = |error: io::Error| {
            Error::invalid(format!("cannot run {}: {error}", self.words[0].display()))
                .with_fix("give the command as you would type it, such as: -- python analysis.py")
        };
        if in_own_group {
            host::process::in_own_group(&mut command);
        }
        let start = Instant::now();
        let mut child = command.spawn().map_err(cannot_run)?;
        let pid = child.id();
        // Another thread waits for the program and takes the time, so that this thread can look for
        // a request to stop without making the time less exact.
        let (sender, ended) = mpsc::channel();
        std::thread::spawn(move || {
            sender.send(child.wait().map(|status| (status, start.elapsed())))
        });
        let mut since_stop = Duration::ZERO;
        // Each signal, with the time after the request to stop at which it is due. A program may
        // save its work on SIGTERM, so it gets much longer before it is killed.
        // Ctrl-C does not reach a group of its own, so there is nothing to wait for.
        let grace = if in_own_group {
            Duration::ZERO
        } else {
            GRACE_PERIOD
        };
        let mut signals = [(grace, Signal::TERM), (15 * GRACE_PERIOD, Signal::KILL)]
            .into_iter()
            .peekable();
        loop {
            match ended.recv_timeout(POLL_INTERVAL) {
                Ok(outcome) => {
                    let (status, took) = outcome.map_err(cannot_run)?;
                    let exit_code = host::process::exit_code(status);
                    return Ok(ProgramRun {
                        seconds: took.as_secs_f64(),
                        exit_code,
                        printed: Default::default(),
                    });
                }
                Err(RecvTimeoutError::Timeout) if stop.check().is_err() => {
                    since_stop += POLL_INTERVAL;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(cannot_run(io::ErrorKind::Other.into()));
                }
            }
            let due_signal = signals.next_if(|&(due, _)| since_stop > due);
            match due_signal {
                Some((_, signal)) if in_own_group => host::process::signal_group(pid, signal),
                Some((_, signal)) => host::process::signal(pid, signal),
                None => {}
            }
        }
    }

    /// Runs and records the program, which inherits our standard input and output. There is no
    /// recording if it started no Python that could be recorded.
    pub fn record(&self, dataset: Option<&str>) -> Result<(ProgramRun, Option<Recording>)> {
        let folder = unpack_recorder().map_err(|error| no_temporary_folder(&error))?;
        self.record_in(&folder, self.command(dataset))
    }

    /// Runs and records a program that may have to run again. Unlike [`Self::record`], this also
    /// watches for side effects, and keeps the standard input for the later runs.
    pub fn record_first_run(
        &self,
        dataset: Option<&str>,
    ) -> Result<(ProgramRun, Option<Recording>, FirstRun)> {
        let folder = unpack_recorder().map_err(|error| no_temporary_folder(&error))?;
        let notes_file = folder.path().join("parts/effects");
        let watch = EffectWatcher::begin(&self.words_for(dataset), folder.path());
        let (first_input, stdin) =
            FirstInput::begin().map_err(|error| no_temporary_folder(&error))?;
        let mut command = self.command(dataset);
        command.stdin(stdin).env("CHUNKBENCH_EFFECTS", &notes_file);
        let recorded = self.record_in(&folder, command);
        let input = first_input
            .end()
            .map_err(|error| no_temporary_folder(&error))?;
        let (ran, recording) = recorded?;
        // There is no file if no process had anything to note.
        let notes = std::fs::read(notes_file).unwrap_or_default();
        let effect = watch.effect(&notes);
        Ok((ran, recording, FirstRun { effect, input }))
    }

    /// Runs a command with the recorder that was unpacked into `folder`, and joins its logs.
    fn record_in(
        &self,
        folder: &TempDir,
        mut command: Command,
    ) -> Result<(ProgramRun, Option<Recording>)> {
        let parts = folder.path().join("parts");
        let mut path = folder.path().join("startup").into_os_string();
        if let Some(own) = std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty()) {
            path.extend([OsStr::new(":"), &own]);
        }
        command
            .env("PYTHONPATH", path)
            .env("CHUNKBENCH_RECORDING", &parts);
        let in_own_group = false;
        let ran = self.run_to_end(command, &self.stop, in_own_group)?;
        let recording = join_parts(&parts, ran.seconds)?;
        Ok((ran, recording))
    }

    /// Runs the program on a dataset for the first time, without the recorder, and keeps its
    /// standard input for the later runs. Its output is not shown, and the end of it is returned.
    pub(crate) fn time_first_run(&self, dataset: &str) -> Result<(ProgramRun, FirstRun)> {
        let failed = |error: io::Error| no_temporary_folder(&error);
        let (first_input, stdin) = FirstInput::begin().map_err(failed)?;
        // The program may read from the terminal, which only our own group can.
        let in_own_group = false;
        let ran = self.run_unseen(dataset, stdin, &self.stop, in_own_group);
        let input = first_input.end().map_err(failed)?;
        let effect = None;
        Ok((ran?, FirstRun { effect, input }))
    }

    /// Runs the program on a dataset without the recorder, to time it. The program gets the same
    /// standard input as in its first run. Its output is not shown, and the end of it is returned.
    /// Returns `None` if it was stopped after `timeout_s` seconds.
    pub(crate) fn time(
        &self,
        dataset: &str,
        first: &FirstRun,
        timeout_s: f64,
    ) -> Result<Option<ProgramRun>> {
        let stdin = first
            .input
            .again()
            .map_err(|error| no_temporary_folder(&error))?;
        let in_own_group = true;
        self.stop.with_timeout(timeout_s, |stop| {
            self.run_unseen(dataset, stdin, stop, in_own_group)
        })
    }

    /// Runs the program on a dataset with its output captured. Fails if `stop` ended it.
    fn run_unseen(
        &self,
        dataset: &str,
        stdin: Stdio,
        stop: &Stop,
        in_own_group: bool,
    ) -> Result<ProgramRun> {
        let failed = |error: io::Error| no_temporary_folder(&error);
        let mut command = self.command(Some(dataset));
        let stdout = tempfile::tempfile().map_err(failed)?;
        let stderr = tempfile::tempfile().map_err(failed)?;
        command
            .stdin(stdin)
            .stdout(stdout.try_clone().map_err(failed)?)
            .stderr(stderr.try_clone().map_err(failed)?);
        let mut ran = self.run_to_end(command, stop, in_own_group)?;
        for (mut file, text) in [stdout, stderr].into_iter().zip(&mut ran.printed) {
            let length = file.metadata().map_err(failed)?.len();
            let start = io::SeekFrom::Start(length.saturating_sub(KEPT_OUTPUT_BYTES));
            file.seek(start).map_err(failed)?;
            let mut bytes = Vec::new();
            file.take(KEPT_OUTPUT_BYTES)
                .read_to_end(&mut bytes)
                .map_err(failed)?;
            *text = String::from_utf8_lossy(&bytes).into_owned();
        }
        stop.check()?;
        Ok(ran)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(words: &[&str]) -> UserProgram {
        UserProgram {
            words: words.iter().map(OsString::from).collect(),
            stop: Stop::default(),
        }
    }

    #[test]
    fn the_dataset_replaces_each_placeholder() {
        let program = program(&["python", "a.py", "--in={}", "{}/X,{}/Y"]);
        assert_eq!(
            program.words_for(Some("d")),
            ["python", "a.py", "--in=d", "d/X,d/Y"]
        );
    }

    #[test]
    fn braces_in_code_stay_if_another_word_is_the_placeholder() {
        let program = program(&["python", "-c", "seen = {}", "{}"]);
        assert_eq!(
            program.words_for(Some("-d")),
            ["python", "-c", "seen = {}", "./-d"]
        );
    }
}
