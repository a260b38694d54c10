//! What `run` and `tune` share: progress, saving as the rounds go by, and the ranking at the end.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chunkbench::{Error, Event, Report, Result, Spec};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::printable;
use chunkbench_report::export;
use indicatif::{HumanDuration, ProgressBar};

use crate::saving::{Pace, ResultFile};
use crate::terminal::BAR_STEPS;
use crate::verbs::Exit;
use crate::{output, signals, terminal};

/// Few runs have more samples. Only one that may have is planned ahead to see whether its result will fit.
const USUAL_SAMPLES: u64 = 500_000;
const USUAL_REPEATS: u64 = 1000;
/// The lines of a screen, within which a run ends.
const SCREEN: usize = 30;
/// However many warnings there are, they leave the answer this many.
const LEAST_ANSWER: usize = 20;

/// Draws only when it is told something, so that no thread of its own disturbs a sample.
pub(crate) struct Progress {
    bar: ProgressBar,
    /// `tune` has the same to say for each of its arrays.
    noticed: RefCell<HashSet<String>>,
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self {
            bar: terminal::progress_bar(Some(BAR_STEPS)),
            noticed: RefCell::default(),
        }
    }

    fn show(&self, template: &str, message: &str) {
        terminal::set_template(&self.bar, template);
        self.bar.set_message(printable(message));
    }

    pub(crate) fn follow(&self, event: Event) {
        match event {
            Event::Preparing(doing) => {
                self.show("{wide_msg}", doing);
                // A long step may follow a short one sooner than the bar would draw again.
                self.bar.force_draw();
            }
            Event::Measuring {
                doing,
                done_s,
                left_s,
                ..
            } => {
                self.bar
                    .set_position((done_s / (done_s + left_s) * BAR_STEPS as f64) as u64);
                let left = Duration::try_from_secs_f64(left_s)
                    .ok()
                    .filter(|_| done_s > 0.0);
                let left = left
                    .map(|left| format!(", about {} left", HumanDuration(left)))
                    .unwrap_or_default();
                self.show("[{bar:20}] {wide_msg}", &format!("{doing}{left}"));
            }
            Event::Notice(text) if self.noticed.borrow_mut().insert(text.to_owned()) => {
                self.bar.suspend(|| terminal::note(text));
            }
            Event::Warning(text) => self.bar.suspend(|| terminal::warning(text)),
            _ => {}
        }
    }
}

/// A name for a result that no file has.
pub(crate) fn default_output() -> String {
    let stamp = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S");
    let name = format!("chunkbench-{stamp}.json");
    if Path::new(&name).symlink_metadata().is_ok() {
        format!("chunkbench-{stamp}-{}.json", std::process::id())
    } else {
        name
    }
}

/// The result's file, which is named when the first round has ended if no name was given.
struct Saved {
    file: Option<ResultFile>,
}

impl Saved {
    /// Fails now for whatever would make saving fail later.
    fn prepare(spec: &Spec, planned_samples: impl FnOnce() -> u64) -> Result<Self> {
        let append = spec.is_on("append");
        let given = spec.given("output").first().map(Path::new);
        if append && given.is_none() {
            return Err(
                Error::invalid("--append needs a file to add to").with_fix("give --output FILE")
            );
        }
        let path = given.unwrap_or(Path::new("chunkbench-TIMESTAMP.json"));
        for input in spec
            .given("input")
            .iter()
            .filter(|input| !StoreUrl::of_dataset(input).is_remote())
        {
            output::check_outside(path, &spec.locate(input))?;
        }
        let file = ResultFile::prepare(path, append)?;
        let is_usual = |repeats: &String| {
            repeats
                .parse()
                .is_ok_and(|repeats: u64| repeats <= USUAL_REPEATS)
        };
        if !spec.given("repeats").iter().all(is_usual) || file.check_room(USUAL_SAMPLES).is_err() {
            // The limit also counts the run's other facts.
            file.check_room(planned_samples().saturating_add(100))?;
        }
        Ok(Self {
            file: given.map(|_| file),
        })
    }

    fn save(&mut self, report: &Report) -> Result<()> {
        let run = report.record();
        if self.file.is_none() {
            let stamp = run.run_id.split('-').next().unwrap_or_default();
            let path = PathBuf::from(format!("chunkbench-{stamp}.json"));
            let path = if path.symlink_metadata().is_ok() {
                format!("chunkbench-{}.json", run.run_id).into()
            } else {
                path
            };
            self.file = Some(ResultFile::prepare(&path, false)?);
        }
        self.file.iter_mut().try_for_each(|file| file.save(run))
    }
}

/// The lines of a screen that are left by these warnings, and by the notes that say where the store and the result are.
fn room_beside(warnings: &[String], style: export::Style) -> usize {
    let lines = |length: usize| style.width.map_or(1, |width| length.div_ceil(width.max(1)));
    let taken: usize = warnings
        .iter()
        .map(|warning| lines("warning: ".len() + warning.len()))
        .sum();
    SCREEN
        .saturating_sub(taken + if style.width.is_some() { 3 } else { 2 })
        .max(LEAST_ANSWER)
}

/// Measures `with` a verb of the kernel. `planned_samples` says how many samples that will take.
pub(crate) fn measure(
    spec: &Spec,
    planned_samples: impl FnOnce() -> u64,
    with: impl FnOnce(&mut dyn FnMut(Event)) -> Result<Report>,
) -> Result<(Exit, Report)> {
    signals::stop_on_signals(spec.stop());
    let mut saved = if spec.is_on("quick") {
        None
    } else {
        Some(Saved::prepare(spec, planned_samples)?)
    };

    let (progress, mut pace, mut warned) = (Progress::new(), Pace::default(), false);
    let report = with(&mut |event| match (event, &mut saved) {
        (Event::Round(report), Some(saved)) if pace.is_due(Instant::now()) => {
            let start = Instant::now();
            // Room may come free, as when scratch is removed, so the run goes on.
            if let (Err(error), false) = (saved.save(report), warned) {
                progress.follow(Event::Warning(&error.to_string()));
                warned = true;
            }
            pace.saved(start, Instant::now());
        }
        _ => progress.follow(event),
    });
    drop(progress);
    let report = report?;

    let saving = saved.as_mut().map_or(Ok(()), |saved| saved.save(&report));
    let mut runs = [report.record().clone()];
    // With --apply, the next step is taken and not printed.
    for advice in runs[0]
        .advice
        .iter_mut()
        .filter(|_| !spec.given("apply").is_empty())
    {
        (advice.command, advice.code) = Default::default();
    }
    let (style, warnings) = (terminal::style(), export::warnings(&runs));
    let printed = terminal::print(&if spec.is_on("all") {
        export::whole_table(&runs, style)
    } else {
        export::brief_table(&runs, style, room_beside(&warnings, style))
    });
    // If a closed terminal stopped the run, there is nothing left to print to.
    if !report.was_interrupted() {
        printed?;
    }
    for warning in warnings {
        terminal::warning(&warning);
    }
    match (&saving, saved.and_then(|saved| saved.file)) {
        (Err(error), _) => terminal::error(error),
        (Ok(()), Some(file)) => terminal::saved(file.path()),
        (Ok(()), None) => {
            terminal::note(
                "--quick only checks the machinery: these times mean little, and nothing was saved",
            );
        }
    }
    let exit = match (
        report.was_interrupted(),
        report.has_failures() || saving.is_err(),
    ) {
        (true, _) => Exit::Interrupted,
        (false, true) => Exit::Failed,
        (false, false) => Exit::Done,
    };
    Ok((exit, report))
}
