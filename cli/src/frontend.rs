//! Shows the work of `run`, `tune` and `apply` on the terminal, and saves their results.
//!
//! INPUT is the user's dataset. OUTPUT is its copy in a new layout. A **sample** is one timing. A
//! **round** is one sample of everything that is compared. A **recording** is a file of the reads
//! that a user's program made.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chunkbench::internal::{Frontend, Step};
use chunkbench::{Error, ErrorKind, Event, Report, Result, Spec};
use chunkbench_dataset::apply::{Applied, ApplyProgress};
use chunkbench_model::recording::Recording;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::printable;
use chunkbench_model::units::{duration, size};
use chunkbench_report::advice::{Outcome, ProgramTiming};
use chunkbench_report::export::{self, columns};
use chunkbench_report::functions;
use chunkbench_report::summary::plural;

use crate::exit::Exit;
use crate::progress::Bar;
use crate::saving::{Pace, ResultFile};
use crate::terminal::array_name;
use crate::{output, recordings, terminal};

/// Few runs have more samples than this. Only a run that may have is planned ahead, to see whether
/// its result will fit.
const USUAL_SAMPLES: u64 = 500_000;
/// With more rounds than this, a run may have more than [`USUAL_SAMPLES`].
const USUAL_REPEATS: u64 = 1000;
/// About the most samples that a search takes, since it has no plan that would say.
const SEARCH_SAMPLES: u64 = 10_000;
/// The lines of a screen, which the end of a run must fit on.
const SCREEN_LINES: usize = 30;
/// However many warnings there are, they leave this many lines for the answer.
const MIN_ANSWER_LINES: usize = 20;
/// The most rewritten arrays that are listed.
const MAX_LISTED_ARRAYS: usize = 12;
/// The name of a recording, after the stem of its result's name.
const RECORDING_EXTENSION: &str = "reads.jsonl";

/// The terminal and the result file of one command.
#[derive(Default)]
pub(crate) struct Console {
    /// The exit code that the steps so far call for.
    pub(crate) exit: Exit,
    /// Where `tune` saves its result. A recording goes beside it.
    pub(crate) result_path: PathBuf,
    bar: Option<Bar>,
    /// The notices that were shown, since `tune` has the same to say for each array.
    notices: HashSet<String>,
    /// Whether the result is saved at all.
    should_save: bool,
    /// The result's file. Without `--output`, it is named when the first round has ended.
    file: Option<ResultFile>,
    pace: Pace,
    has_warned_of_saving: bool,
    /// Why the finished result could not be saved, if it could not.
    save_error: Option<Error>,
    /// Whether the search will be followed by the one answer of `tune --apply`.
    pub(crate) will_apply: bool,
}

impl Console {
    /// Checks that the result can be saved, before any work is done, and turns saving on. With
    /// `--quick` it does nothing. `planned_samples` is called only if the file might grow too
    /// large.
    pub(crate) fn prepare_result(
        &mut self,
        spec: &Spec,
        planned_samples: impl FnOnce() -> u64,
    ) -> Result<()> {
        let settings = spec.run_settings();
        if settings.quick {
            return Ok(());
        }
        if settings.append && settings.output.is_none() {
            return Err(
                Error::invalid("--append needs a file to add to").with_fix("give --output FILE")
            );
        }
        let path = Path::new(
            settings
                .output
                .as_deref()
                .unwrap_or("chunkbench-TIMESTAMP.json"),
        );
        if let Some(input) = spec.input_address()
            && !StoreUrl::of_dataset(&input.url).is_remote()
        {
            output::check_outside(path, Path::new(&input.url))?;
        }
        let file = ResultFile::prepare(path, settings.append)?;
        if settings.repeats > Some(USUAL_REPEATS) || file.check_room(USUAL_SAMPLES).is_err() {
            // The limit also counts the run's other facts.
            file.check_room(planned_samples().saturating_add(100))?;
        }
        self.should_save = true;
        self.file = settings.output.is_some().then_some(file);
        Ok(())
    }

    /// Saves the result so far. Without `--output`, the first save names the file after the run's
    /// time.
    fn save(&mut self, report: &Report) -> Result<()> {
        let run = report.record();
        if let Some(file) = &mut self.file {
            return file.save(run);
        }
        let stamp = run.run_id.split('-').next().unwrap_or_default();
        let mut path = PathBuf::from(format!("chunkbench-{stamp}.json"));
        if path.symlink_metadata().is_ok() {
            path = format!("chunkbench-{}.json", run.run_id).into();
        }
        self.file
            .insert(ResultFile::prepare(&path, false)?)
            .save(run)
    }

    /// Saves the finished result. [`Self::show_result`] says how that went.
    pub(crate) fn save_result(&mut self, report: &Report) {
        if self.should_save {
            self.save_error = self.save(report).err();
        }
        // The rounds that time OUTPUT must not be saved over this result.
        self.should_save = false;
    }

    /// Prints the tables and warnings of the result, once it has been saved.
    pub(crate) fn show_result(&mut self, spec: &Spec, report: &Report) -> Result<()> {
        self.bar = None;
        let runs = [report.record().clone()];
        let style = terminal::style();
        let warnings = export::warnings(&runs);
        let printed = terminal::print(&if spec.run_settings().print_all {
            export::whole_table(&runs, style)
        } else if let Some(table) = functions::table(&runs, style) {
            table
        } else {
            export::brief_table(&runs, style, lines_for_answer(&warnings, style))
        });
        // If a closed terminal stopped the run, there is nothing left to print to.
        if !report.was_interrupted() {
            printed?;
        }
        self.end_answer(report);
        Ok(())
    }

    /// Prints the one answer of `tune --apply`. With `--all`, the search's tables come before it.
    fn show_outcome(
        &mut self,
        spec: &Spec,
        report: &Report,
        outcome: &Outcome,
        applied: &Applied,
    ) -> Result<()> {
        let style = terminal::style();
        let mut text = String::new();
        if spec.run_settings().print_all {
            text = export::whole_table(std::slice::from_ref(report.record()), style) + "\n";
        }
        text += &export::answer(&outcome.lines(), style);
        tell_of_output(applied);
        terminal::print(&(text + &verdict_of(applied)))?;
        self.end_answer(report);
        if matches!(outcome.program, Some(ProgramTiming::Failed { .. })) {
            self.exit = Exit::Failed;
        }
        Ok(())
    }

    /// Prints the result's warnings and where it was saved, and sets the exit code.
    fn end_answer(&mut self, report: &Report) {
        for warning in export::warnings(std::slice::from_ref(report.record())) {
            terminal::warning(&warning);
        }
        match (&self.save_error, &self.file) {
            (Some(error), _) => terminal::error(error),
            (None, Some(file)) => terminal::saved(&file.path),
            (None, None) => terminal::note(
                "--quick only checks the machinery: these times mean little, and nothing was saved",
            ),
        }
        let has_failed = report.has_failures() || self.save_error.is_some();
        if report.was_interrupted() {
            self.exit = Exit::Interrupted;
        } else if has_failed && !matches!(self.exit, Exit::Interrupted) {
            self.exit = Exit::Failed;
        }
    }
}

impl Frontend for Console {
    fn on_step(&mut self, step: Step) -> Result<()> {
        self.bar = None;
        match step {
            Step::Recording {
                will_rerun,
                may_write,
            } => {
                recordings::check_output(&self.result_path.with_extension(RECORDING_EXTENSION))?;
                terminal::note(match (will_rerun, may_write) {
                    (false, _) => "the program runs once, to record its reads",
                    (true, false) => {
                        "the program runs once now, to record its reads. Unless it writes files, it \
                         then runs up to 20 more times, to be timed"
                    }
                    (true, true) => {
                        "the program runs once now, to record its reads, and then up to 20 more \
                         times, to be timed"
                    }
                });
            }
            Step::Searching(spec) => self.prepare_result(spec, || SEARCH_SAMPLES)?,
            Step::Searched(report) => self.save_result(report),
            Step::Advised(spec, report) => self.show_result(spec, report)?,
            Step::NothingToWrite => terminal::print(
                "\nThe layout, the format and the store all stay, so nothing was written.\n",
            )?,
            Step::Writing(notes) => {
                for note in notes {
                    terminal::note(note);
                }
                self.bar = Some(Bar::new());
            }
            Step::Written {
                output,
                applied,
                took,
            } => {
                tell_of_output(applied);
                terminal::print(&written_summary(output, applied, took))?;
            }
            Step::WritingFailed(error) => {
                terminal::error(error);
                self.exit = if error.kind() == ErrorKind::Interrupted {
                    Exit::Interrupted
                } else {
                    Exit::Failed
                };
            }
            Step::OutputTimed(timing) => terminal::print(&timing.to_string())?,
            Step::TimingFailed(error) if error.kind() == ErrorKind::Interrupted => {
                terminal::note("OUTPUT is complete; only timing it was interrupted");
                self.exit = Exit::Interrupted;
            }
            // OUTPUT is whole and verified, so this is only a warning.
            Step::TimingFailed(error) => {
                terminal::warning(&format!(
                    "OUTPUT could not be timed against INPUT: {}",
                    error.one_line()
                ));
            }
            Step::Finished {
                spec,
                report,
                outcome,
                applied,
            } => self.show_outcome(spec, report, outcome, applied)?,
            Step::GainsMeasured(run) => {
                if let Err(error) = ResultFile::amend(&self.result_path, run) {
                    terminal::warning(&format!(
                        "the measured gains were not saved: {}",
                        error.one_line()
                    ));
                }
            }
        }
        Ok(())
    }

    fn on_event(&mut self, event: Event) {
        let bar = self.bar.get_or_insert_with(Bar::new);
        match event {
            Event::Preparing(doing) => bar.show_step(doing),
            Event::Measuring {
                doing,
                done_s,
                left_s,
                ..
            } => {
                // Before the first sample, nothing says how long the rest will take.
                let known_left_s = if done_s > 0.0 { left_s } else { f64::INFINITY };
                bar.show_fraction(doing, done_s / (done_s + left_s), known_left_s);
            }
            Event::Notice(text) if self.notices.insert(text.to_owned()) => {
                bar.0.suspend(|| terminal::note(text));
            }
            Event::Warning(text) => bar.0.suspend(|| terminal::warning(text)),
            Event::Round(report) if self.should_save && self.pace.is_due(Instant::now()) => {
                let started = Instant::now();
                // Room may come free, as when scratch is removed, so the run goes on.
                if let Err(error) = self.save(report)
                    && !self.has_warned_of_saving
                {
                    self.has_warned_of_saving = true;
                    self.on_event(Event::Warning(&error.to_string()));
                }
                self.pace.saved(started, Instant::now());
            }
            _ => {}
        }
    }

    fn on_writing(
        &self,
        ApplyProgress {
            doing,
            done,
            total,
            resumed,
        }: ApplyProgress,
    ) {
        if let Some(bar) = &self.bar {
            let done_here = done.saturating_sub(resumed) as f64;
            let left = total.saturating_sub(done) as f64;
            let left_s = bar.0.elapsed().as_secs_f64() * left / done_here;
            bar.show_fraction(doing, done as f64 / total as f64, left_s);
        }
    }

    fn save_recording(&mut self, recording: &Recording) -> Result<PathBuf> {
        let path = self.result_path.with_extension(RECORDING_EXTENSION);
        let with_summary = !self.will_apply;
        recordings::save(Some(recording), &path, with_summary)
    }
}

/// Returns how many lines the result's tables may take, so that they fit on one screen with the
/// warnings and the notes.
fn lines_for_answer(warnings: &[String], style: export::Style) -> usize {
    let mut taken = if style.width.is_some() { 3 } else { 2 };
    for warning in warnings {
        let length = "warning: ".len() + warning.len();
        taken += style.width.map_or(1, |width| length.div_ceil(width.max(1)));
    }
    SCREEN_LINES.saturating_sub(taken).max(MIN_ANSWER_LINES)
}

/// What `apply` has written and verified, as a few lines and a table.
fn written_summary(output: &str, applied: &Applied, took: Duration) -> String {
    let Applied {
        format,
        chosen,
        others,
        bytes,
        objects,
        ..
    } = applied;
    let files = if *objects > 1 {
        format!(" in {}", plural(*objects as usize, "object"))
    } else {
        String::new()
    };
    let mut text = format!(
        "Wrote {} as {format}: {}{files}, in {}.\n",
        printable(output),
        size(*bytes),
        duration(took.as_secs_f64())
    );
    if !chosen.is_empty() {
        let mut rows = Vec::new();
        for array in chosen.iter().take(MAX_LISTED_ARRAYS) {
            rows.push(
                [
                    array_name(&array.path),
                    array.old.to_string(),
                    array.new.to_string(),
                ]
                .map(Some),
            );
        }
        text.push('\n');
        text += &columns(["array", "was", "is now"], 3, &rows, terminal::style());
        if chosen.len() > rows.len() {
            text.extend([
                "  and ",
                &(chosen.len() - rows.len()).to_string(),
                " more\n",
            ]);
        }
        if *others > 0 {
            text.extend(["  with ", &plural(*others, "other array"), "\n"]);
        }
        text.push('\n');
    }
    text + &verdict_of(applied)
}

/// Passes on what else there is to know of a finished OUTPUT: notes for the user, and the names of
/// its judges for the Python package.
fn tell_of_output(applied: &Applied) {
    for note in &applied.notes {
        terminal::note(note);
    }
    if applied.verified {
        terminal::send_judges(applied.opinion.as_ref());
    }
}

/// Returns the lines that say whether OUTPUT was verified, and by what.
fn verdict_of(applied: &Applied) -> String {
    let only_arrays = &applied.only_arrays;
    let mut text = String::new();
    text += match (applied.verified, only_arrays) {
        (true, None) => "Verified: it holds the same as INPUT.\n",
        (true, Some(_)) => "Verified for the arrays that were found.\n",
        (false, _) => "Not verified; `chunkbench verify` can do that later.\n",
    };
    if let Some(opinion) = &applied.opinion {
        text += &printable(&opinion.summary);
        text.push('\n');
    }
    if let Some(arrays) = only_arrays {
        text.extend([
            "INPUT cannot be listed, and may hold more than these: ",
            &terminal::array_list(arrays),
            ".\n",
        ]);
    }
    text
}
