//! The user's own program: saving what it read, and timing it on INPUT and on OUTPUT.

use std::path::{Path, PathBuf};

use chunkbench::internal::{Effect, FirstRun, Ran, UserProgram, summarize};
use chunkbench::{Error, Event, Result};
use chunkbench_dataset::apply::{Request, input_version};
use chunkbench_model::record::ProgramGain;
use chunkbench_model::recording::Recording;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::printable;
use chunkbench_model::units::duration;
use chunkbench_report::stats::median;
use chunkbench_report::summary::factor;

use crate::measuring::Progress;
use crate::verbs::Exit;
use crate::{output, terminal};

/// How often the program runs on each dataset, unless one run takes longer than a minute. It then runs once on each.
const TURNS: usize = 3;
const LONG_RUN_S: f64 = 60.0;
/// How much of the end of a failed run's standard error is shown.
const SHOWN_LINES: usize = 12;

/// Fails now for whatever would make saving a recording fail later.
pub(crate) fn check_output(path: &Path) -> Result<()> {
    output::check_replaceable(path, "a recording", Recording::begins)?;
    output::check_writable(path)
}

/// The path, or a free one beside it if it holds something that is no recording, as the program may have seen to.
fn free_path(path: &Path) -> PathBuf {
    let Err(error) = output::check_replaceable(path, "a recording", Recording::begins) else {
        return path.to_owned();
    };
    terminal::warning(error.cause());
    let mut number = 1;
    loop {
        let other = path.with_extension(format!("{number}.jsonl"));
        if other.symlink_metadata().is_err() {
            return other;
        }
        number += 1;
    }
}

/// Saves a recording, says what it holds on standard error, and gives the path that it got.
pub(crate) fn save(recording: Option<&Recording>, path: &Path) -> Result<PathBuf> {
    let recording = recording.ok_or_else(|| {
        Error::invalid("the command started no Python that could be recorded")
            .with_fix("it needs Python 3.9 or later on this machine, run without -I, -E or -S")
    })?;
    recording
        .sources
        .iter()
        .try_for_each(|source| output::check_outside(path, Path::new(&source.dataset)))?;
    let path = &free_path(path);
    let (written, summary) = std::thread::scope(|scope| {
        let written = scope.spawn(|| output::write_with(path, |file| write!(file, "{recording}")));
        let summary = summarize(recording);
        (written.join(), summary)
    });
    terminal::note(&format!("\n{summary}"));
    written.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    terminal::note(&format!("saved {}", path.display()));
    Ok(path.clone())
}

/// A program that `tune` has recorded.
pub(crate) struct Recorded {
    program: UserProgram,
    /// INPUT's version before the program ran, if it can be told.
    version: Option<u64>,
    seconds: f64,
    /// It is `None` if the program is not to run again in any case.
    first_run: Option<FirstRun>,
    /// Whether `--rerun` allows further runs whatever the program writes.
    may_write: bool,
    /// Where the recording is.
    pub(crate) path: PathBuf,
    /// The interpreter that made the reads.
    pub(crate) python: String,
}

impl Recorded {
    /// Runs the program once, and saves its reads. `request` is what will be applied afterwards.
    pub(crate) fn new(
        program: UserProgram,
        input: Option<&str>,
        request: Option<&Request>,
        path: &Path,
        may_write: bool,
    ) -> Result<Self> {
        if input.is_none() && (program.takes_a_dataset() || request.is_some()) {
            return Err(
                Error::invalid("both `{}` in the command and --apply need an INPUT")
                    .with_fix("name it first: chunkbench tune FILE -- python analysis.py {}"),
            );
        }
        check_output(path)?;
        let will_rerun = request.filter(|_| program.takes_a_dataset());
        terminal::note(&if will_rerun.is_some() {
            format!(
                "the program runs once now, to record its reads. After the rewrite{} it runs {TURNS} times on each \
                 dataset, or once on each if it takes over a minute: at most {} runs in all",
                if may_write {
                    ""
                } else {
                    ", unless it writes files,"
                },
                1 + 2 * TURNS
            )
        } else {
            "the program runs once, to record its reads".into()
        });
        let version = will_rerun.map(input_version).transpose()?.flatten();
        let (ran, recording, first_run) = if will_rerun.is_some() {
            let (ran, recording, first_run) = program.record_first_run(input)?;
            (ran, recording, Some(first_run))
        } else {
            let (ran, recording) = program.record(input)?;
            (ran, recording, None)
        };
        program.check_not_stopped()?;
        if ran.exit_code != 0 {
            return Err(Error::invalid(format!(
                "the program failed with exit code {}, so nothing was tuned",
                ran.exit_code
            ))
            .with_fix("make it run by itself first"));
        }
        let path = save(recording.as_ref(), path)?;
        let python = recording
            .map(|recording| recording.program.python)
            .unwrap_or_default();
        Ok(Self {
            program,
            version,
            seconds: ran.seconds,
            first_run,
            may_write,
            path,
            python,
        })
    }

    /// Why the program must not run again, if it must not.
    fn hindrance(&self, first_run: &FirstRun, request: &Request) -> Result<Option<Hindrance>> {
        const RERUN: &str = "With --rerun, tune would have done that.\n";
        let versions = self.version.zip(input_version(request)?);
        let (why, remedy) = match &first_run.effect {
            _ if versions.is_some_and(|(before, now)| before != now) => {
                ("it wrote to INPUT".into(), "")
            }
            Some(Effect::ReadTerminal) => (
                "it read from the terminal".into(),
                "With its input in a file or a pipe, tune could have done that.\n",
            ),
            _ if self.may_write => return Ok(None),
            Some(Effect::Seen(what)) => (format!("it {what}"), RERUN),
            Some(Effect::Unseen(what)) => (
                format!("it {what}, so what it writes cannot be seen"),
                RERUN,
            ),
            None if versions.is_none() => (
                "it cannot be told whether it wrote to INPUT, whose store cannot be listed".into(),
                RERUN,
            ),
            None => return Ok(None),
        };
        Ok(Some(Hindrance { why, remedy }))
    }

    /// Runs it on both datasets in turns, and prints its gain beside the predicted one. It also gives that gain.
    pub(crate) fn time(
        &self,
        request: &Request,
        predicted: Option<&ProgramGain>,
    ) -> Result<(Exit, Option<f64>)> {
        let Some(first_run) = &self.first_run else {
            let why = "the command has no {} for the dataset's path";
            terminal::print(&not_run_again(why, predicted))?;
            return Ok((Exit::Done, None));
        };
        let (turns, progress) = (
            if self.seconds > LONG_RUN_S { 1 } else { TURNS },
            Progress::new(),
        );
        let (sides, mut runs) = (
            [("INPUT", &request.input.url), ("OUTPUT", &request.output)],
            [Vec::new(), Vec::new()],
        );
        // OUTPUT comes first, so that a program that cannot read it is not run in vain.
        for (number, side) in (0..2 * turns).map(|number| (number, 1 - number % 2)) {
            if let Some(Hindrance { why, remedy }) = self.hindrance(first_run, request)? {
                drop(progress);
                let [old, new] = [&request.input.url, &request.output]
                    .map(|it| printable(&self.program.spelled_for(it)));
                let commands = format!("To measure its gain:\n  time {new}\n  time {old}\n");
                terminal::print(
                    &[not_run_again(&why, predicted), commands, remedy.into()].concat(),
                )?;
                return Ok((Exit::Done, None));
            }
            let (name, dataset) = sides[side];
            progress.follow(Event::Preparing(&format!(
                "running the program on {name}, {} of {}",
                number + 1,
                2 * turns
            )));
            let ran = self.program.time(dataset, first_run)?;
            if ran.exit_code != 0 {
                drop(progress);
                terminal::print(&failure(name, dataset, &ran))?;
                return Ok((Exit::Failed, None));
            }
            runs[side].push(Ran {
                printed: [
                    ran.printed[0].replace(dataset.as_str(), "{}"),
                    String::new(),
                ],
                ..ran
            });
        }
        drop(progress);
        let (text, gain) = verdict(&runs, predicted);
        terminal::print(&text).map(|()| (Exit::Done, Some(gain)))
    }
}

/// Why a program does not run again, and a line on what would allow that.
struct Hindrance {
    why: String,
    remedy: &'static str,
}

fn not_run_again(why: &str, predicted: Option<&ProgramGain>) -> String {
    let prediction =
        predicted.map(|it| format!(" It should run {}x as fast on OUTPUT.", factor(it.gain)));
    format!(
        "\nThe program was not run again, since {}.{}\n",
        printable(why),
        prediction.unwrap_or_default()
    )
}

fn failure(name: &str, dataset: &str, ran: &Ran) -> String {
    let lines: Vec<&str> = ran.printed[1].lines().collect();
    let last: String = lines[lines.len().saturating_sub(SHOWN_LINES)..]
        .iter()
        .flat_map(|line| ["  ".to_owned(), printable(line), "\n".into()])
        .collect();
    let shown = printable(StoreUrl::of_dataset(dataset).safe_name(name));
    let advice = if name == "OUTPUT" {
        "OUTPUT holds the same values, so the program depends on INPUT's format, encoding or codec. Keep that one with its flag."
    } else {
        "It ran on INPUT before, so it may not be able to run twice."
    };
    format!(
        "\nThe program fails on {name}, {shown}, with exit code {}:\n{last}{advice}\n",
        ran.exit_code
    )
}

fn verdict([old, new]: &[Vec<Ran>; 2], predicted: Option<&ProgramGain>) -> (String, f64) {
    let [old_s, new_s] =
        [old, new].map(|runs| median(runs.iter().map(|ran| ran.seconds)).unwrap_or_default());
    let gain = old_s / new_s;
    let change = if gain < 0.95 {
        format!(
            "The program is slower on OUTPUT: it takes {}x as long",
            factor(gain.recip())
        )
    } else {
        format!("The program runs {}x as fast on OUTPUT", factor(gain))
    };
    let predicted = predicted
        .map(|it| format!(" The prediction was {}x.", factor(it.gain)))
        .unwrap_or_default();
    let printed = |ran: &Ran| ran.printed[0] == old[0].printed[0];
    let output = match (old.iter().all(printed), new.iter().all(printed)) {
        _ if old[0].printed[0].is_empty() && new.iter().all(printed) => "",
        (true, true) => "It printed the same on both.\n",
        (true, false) => {
            "It printed something else on OUTPUT. Unless it prints times or the layout, look at why.\n"
        }
        (false, _) => "It prints something else each time, so its outputs were not compared.\n",
    };
    let runs = if old.len() > 1 {
        format!("the medians of {} runs", old.len())
    } else {
        "one run each".into()
    };
    (
        format!(
            "\n{change}, {} against {} ({runs}).{predicted}\n{output}",
            duration(new_s),
            duration(old_s)
        ),
        gain,
    )
}
