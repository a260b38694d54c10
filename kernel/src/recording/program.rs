//! Runs the user's program: once with the recorder in it, or plainly to time it.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use chunkbench_model::recording::Recording;
use chunkbench_model::text::shell_word;
use chunkbench_storage::host;
use chunkbench_storage::host::process::Signal;
use chunkbench_storage::host::standard_input::{FirstInput, StandardInput};
use tempfile::TempDir;

use super::effects::{Effect, Watch};
use super::parts::join_parts;
use crate::{Error, Result, Stop};

macro_rules! embed {
    ($($name:literal),+ $(,)?) => {
        [$(($name, include_str!(concat!("../../../python/chunkbench/recording/", $name)))),+]
    };
}

const RECORDER: [(&str, &str); 9] = embed![
    "startup/sitecustomize.py",
    "effects.py",
    "graphs.py",
    "hooks.py",
    "indices.py",
    "libraries.py",
    "log.py",
    "patching.py",
    "places.py",
];

/// What stands for the dataset's path in a command.
const PLACEHOLDER: &[u8] = b"{}";
const POLL: Duration = Duration::from_millis(50);
/// Ctrl-C reaches the program by itself. If it has not ended after this long, the stop was meant for us alone.
const GRACE: Duration = Duration::from_secs(2);
/// How much of the end of each output is kept.
const KEPT_BYTES: u64 = 1 << 20;

/// A command line, which no shell expands.
pub struct UserProgram {
    /// The program, and then its arguments.
    pub words: Vec<OsString>,
    /// Ends it early.
    pub stop: Stop,
}

/// How one run ended.
pub struct Ran {
    /// From its start to its end.
    pub seconds: f64,
    /// As a shell gives it: 128 more than the number of a signal that ended it.
    pub exit_code: i32,
    /// The end of its standard output and of its standard error, if they were captured.
    pub printed: [String; 2],
}

/// What further runs of a program must know of its first.
pub struct FirstRun {
    /// Why it should not simply run again, if anything says so.
    pub effect: Option<Effect>,
    input: StandardInput,
}

fn no_temporary_folder(error: &io::Error) -> Error {
    Error::invalid(format!("cannot write to a temporary folder: {error}"))
        .with_fix("set TMPDIR to a folder that can be written")
}

fn unpack() -> io::Result<TempDir> {
    let folder = chunkbench_storage::host::private_temporary_folder("chunkbench-recording-")?;
    ["startup", "parts"]
        .iter()
        .try_for_each(|name| std::fs::create_dir(folder.path().join(name)))?;
    RECORDER
        .iter()
        .try_for_each(|(name, text)| std::fs::write(folder.path().join(name), text))?;
    Ok(folder)
}

fn filled(word: &OsStr, dataset: &str) -> OsString {
    let (mut rest, mut bytes) = (word.as_encoded_bytes(), Vec::new());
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
    /// The places of the words that hold `{}`. If one is nothing else, the others are left alone: they may be code.
    fn placeholders(&self) -> Vec<usize> {
        let with = |test: &dyn Fn(&OsString) -> bool| -> Vec<usize> {
            (0..self.words.len())
                .filter(|&place| test(&self.words[place]))
                .collect()
        };
        let alone = with(&|word| word.as_encoded_bytes() == PLACEHOLDER);
        let is_code = |word: &OsString| {
            word.as_encoded_bytes().iter().any(u8::is_ascii_whitespace) && !alone.is_empty()
        };
        with(&|word| filled(word, "") != *word && !is_code(word))
    }

    /// Whether it can be given another dataset.
    pub fn takes_a_dataset(&self) -> bool {
        !self.placeholders().is_empty()
    }

    fn words_for(&self, dataset: Option<&str>) -> Vec<OsString> {
        let mut words = self.words.clone();
        for (place, dataset) in self
            .placeholders()
            .into_iter()
            .zip(std::iter::from_fn(|| dataset))
        {
            // The program would take such a name for a flag.
            let dataset = if dataset.starts_with('-') {
                &format!("./{dataset}")
            } else {
                dataset
            };
            words[place] = filled(&words[place], dataset);
        }
        words
    }

    /// The command for a dataset, as one would type it into a shell.
    pub fn spelled_for(&self, dataset: &str) -> String {
        let words: Vec<String> = self
            .words_for(Some(dataset))
            .iter()
            .map(|word| shell_word(&word.to_string_lossy()))
            .collect();
        words.join(" ")
    }

    fn command(&self, dataset: Option<&str>) -> Command {
        let words = self.words_for(dataset);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    }

    fn wait_for(&self, mut command: Command) -> Result<Ran> {
        let cannot_run = |error: io::Error| {
            Error::invalid(format!("cannot run {}: {error}", self.words[0].display()))
                .with_fix("give the command as you would type it, such as: -- python analysis.py")
        };
        let start = Instant::now();
        let mut child = command.spawn().map_err(cannot_run)?;
        let (pid, (sender, ended)) = (child.id(), mpsc::channel());
        std::thread::spawn(move || {
            sender.send(child.wait().map(|status| (status, start.elapsed())))
        });
        let (mut stopped_for, mut signals) =
            (Duration::ZERO, [Signal::TERM, Signal::KILL].into_iter());
        loop {
            match ended.recv_timeout(POLL) {
                Ok(outcome) => {
                    let (status, took) = outcome.map_err(cannot_run)?;
                    let exit_code = host::process::exit_code(status);
                    return Ok(Ran {
                        seconds: took.as_secs_f64(),
                        exit_code,
                        printed: Default::default(),
                    });
                }
                Err(RecvTimeoutError::Timeout) if self.stop.check().is_err() => stopped_for += POLL,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(cannot_run(io::ErrorKind::Other.into()));
                }
            }
            // A program that saves its work when it is told to end gets much longer for that.
            if stopped_for
                > if signals.len() == 2 {
                    GRACE
                } else {
                    15 * GRACE
                }
            {
                if let Some(signal) = signals.next() {
                    host::process::signal(pid, signal);
                }
            }
        }
    }

    /// Runs it with our own input and output. There is no recording if it started no Python that could be recorded.
    pub fn record(&self, dataset: Option<&str>) -> Result<(Ran, Option<Recording>)> {
        let folder = unpack().map_err(|error| no_temporary_folder(&error))?;
        self.record_in(&folder, self.command(dataset))
    }

    /// The same for a program that may run again: it also watches for its effects, and keeps its standard input.
    pub fn record_first_run(
        &self,
        dataset: Option<&str>,
    ) -> Result<(Ran, Option<Recording>, FirstRun)> {
        let folder = unpack().map_err(|error| no_temporary_folder(&error))?;
        let notes_file = folder.path().join("parts/effects");
        let watch = Watch::begin(&self.words_for(dataset), folder.path());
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
        let effect = watch.effect(&std::fs::read(notes_file).unwrap_or_default());
        Ok((ran, recording, FirstRun { effect, input }))
    }

    fn record_in(
        &self,
        folder: &TempDir,
        mut command: Command,
    ) -> Result<(Ran, Option<Recording>)> {
        let parts = folder.path().join("parts");
        let mut path = folder.path().join("startup").into_os_string();
        if let Some(own) = std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty()) {
            path.extend([OsStr::new(":"), &own]);
        }
        command
            .env("PYTHONPATH", path)
            .env("CHUNKBENCH_RECORDING", &parts);
        let ran = self.wait_for(command)?;
        join_parts(&parts, ran.seconds).map(|recording| (ran, recording))
    }

    /// Fails if it was told to stop.
    pub fn check_not_stopped(&self) -> Result<()> {
        self.stop.check()
    }

    /// Runs it with the input of its first run, and keeps the end of its output.
    pub fn time(&self, dataset: &str, first: &FirstRun) -> Result<Ran> {
        let attempt = || -> io::Result<Result<Ran>> {
            let (mut command, mut files) = (
                self.command(Some(dataset)),
                [tempfile::tempfile()?, tempfile::tempfile()?],
            );
            command
                .stdin(first.input.again()?)
                .stdout(files[0].try_clone()?)
                .stderr(files[1].try_clone()?);
            let (ran, mut printed) = (self.wait_for(command), <[String; 2]>::default());
            for (file, text) in files.iter_mut().zip(&mut printed) {
                let (length, mut bytes) = (file.metadata()?.len(), Vec::new());
                file.seek(io::SeekFrom::Start(length.saturating_sub(KEPT_BYTES)))?;
                file.take(KEPT_BYTES).read_to_end(&mut bytes)?;
                *text = String::from_utf8_lossy(&bytes).into_owned();
            }
            Ok(ran.map(|ran| Ran { printed, ..ran }))
        };
        let ran = attempt().map_err(|error| no_temporary_folder(&error))??;
        self.stop.check().map(|()| ran)
    }
}
