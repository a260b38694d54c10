//! What `run` and `tune` share: progress, Ctrl-C, saving after each round, and the ranking at the end.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chunkbench::{Error, Event, Report, Result, Spec, Stop};
use chunkbench_model::text::{printable, shell_word};
use chunkbench_report::export;
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::output::Output;
use crate::terminal;
use crate::verbs::Exit;

const BAR_STEPS: u64 = 1000;

/// Draws only when it is told something, so that no thread of its own disturbs a sample.
struct Progress(ProgressBar);

impl Progress {
    fn show(&self, template: &str, message: &str) {
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.0.set_style(style.progress_chars("=> "));
        }
        self.0.set_message(printable(message));
    }

    fn follow(&self, event: Event) {
        match event {
            Event::Preparing(doing) => {
                self.show("{wide_msg}", doing);
                // A long step may follow a short one sooner than the bar would draw again.
                self.0.force_draw();
            }
            Event::Measuring { doing, done_s, left_s, .. } => {
                self.0.set_position((done_s / (done_s + left_s) * BAR_STEPS as f64) as u64);
                let left = Duration::try_from_secs_f64(left_s).ok().filter(|_| done_s > 0.0);
                let left = left.map(|left| format!(", about {} left", HumanDuration(left))).unwrap_or_default();
                self.show("[{bar:20}] {wide_msg}", &format!("{doing}{left}"));
            }
            Event::Notice(text) => self.0.suspend(|| terminal::note(text)),
            Event::Warning(text) => self.0.suspend(|| terminal::warning(text)),
            _ => {}
        }
    }
}

/// The result's file, which is named when the first round has ended if no name was given.
struct Saved {
    output: Option<(PathBuf, Output)>,
    append: bool,
}

impl Saved {
    fn prepare(spec: &Spec) -> Result<Self> {
        let append = spec.is_on("append");
        let path = spec.given("output").first().map(PathBuf::from);
        if append && path.is_none() {
            return Err(Error::invalid("--append needs a file to add to").with_fix("give --output FILE"));
        }
        // A folder that cannot be written to should fail now, and not after the first round.
        let output = Output::prepare(path.as_deref().unwrap_or(Path::new("chunkbench-TIMESTAMP.json")), append)?;
        Ok(Self { output: path.map(|path| (path, output)), append })
    }

    fn save(&mut self, report: &Report) -> Result<()> {
        let run = report.record();
        if self.output.is_none() {
            let stamp = run.run_id.split('-').next().unwrap_or_default();
            let path = PathBuf::from(format!("chunkbench-{stamp}.json"));
            let path = if path.exists() { format!("chunkbench-{}.json", run.run_id).into() } else { path };
            self.output = Some((path.clone(), Output::prepare(&path, self.append)?));
        }
        self.output.iter_mut().try_for_each(|(_, output)| output.save(run))
    }
}

/// Without this, a signal ends the process at once, and `clean` must remove what is left.
pub(crate) fn stop_on_signals(stop: Stop) {
    // A hang-up is left alone away from a terminal, so that `nohup` works. A file that outgrows
    // `ulimit -f` is an error of the write, and nothing more.
    let hang_up = std::io::stderr().is_terminal().then_some(SIGHUP);
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM, SIGXFSZ].into_iter().chain(hang_up)) else { return };
    std::thread::spawn(move || {
        for (earlier, _) in signals.forever().filter(|&signal| signal != SIGXFSZ).enumerate() {
            stop.request();
            match earlier {
                0 => {}
                1 => terminal::note("\nstopping and removing scratch data; press Ctrl-C again to quit at once"),
                _ => std::process::exit(Exit::Interrupted as i32),
            }
        }
    });
}

pub(crate) fn measure(spec: &Spec, with: impl FnOnce(&mut dyn FnMut(Event)) -> Result<Report>) -> Result<Exit> {
    let mut saved = if spec.is_on("quick") { None } else { Some(Saved::prepare(spec)?) };
    stop_on_signals(spec.stop());

    let (progress, mut warned) = (Progress(ProgressBar::new(BAR_STEPS)), false);
    let report = with(&mut |event| match (event, &mut saved) {
        (Event::Round(report), Some(saved)) => {
            // Room may come free, as when scratch is removed, so the run goes on.
            if let (Err(error), false) = (saved.save(report), warned) {
                progress.follow(Event::Warning(&error.to_string()));
                warned = true;
            }
        }
        _ => progress.follow(event),
    });
    progress.0.finish_and_clear();
    let report = report?;

    let saving = saved.as_mut().map_or(Ok(()), |saved| saved.save(&report));
    let (runs, style) = (std::slice::from_ref(report.record()), terminal::style());
    terminal::print(&(export::table(runs, style) + &export::advice(runs, style)))?;
    for warning in export::warnings(runs) {
        terminal::warning(&warning);
    }
    match (&saving, saved.and_then(|saved| saved.output)) {
        (Err(error), _) => terminal::error(error),
        (Ok(()), Some((path, _))) => {
            let path = shell_word(&path.to_string_lossy());
            terminal::note(&format!("saved {path}; plot it with: chunkbench view {path}"));
        }
        (Ok(()), None) => {
            terminal::note("--quick only checks the machinery: these times mean little, and nothing was saved");
        }
    }
    Ok(match (report.was_interrupted(), report.has_failures() || saving.is_err()) {
        (true, _) => Exit::Interrupted,
        (false, true) => Exit::CasesFailed,
        (false, false) => Exit::Done,
    })
}
