//! Shows the work of `apply --each` and `verify --each`: a line for each file that fails, and one
//! sentence for all.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use chunkbench::{Error, ErrorKind, Result};
use chunkbench_dataset::apply::{ApplyRequest, dry_apply};
use chunkbench_dataset::each::{EachFile, FileTree, Rewritten};
use chunkbench_dataset::verify::VerifyRequest;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::printable;
use chunkbench_model::units::{duration, size};
use chunkbench_report::summary::{listed, plural};
use indicatif::ProgressBar;

use crate::exit::Exit;
use crate::terminal;

/// The most files that the last sentence names, and the most notes that are shown.
const MOST_NAMED: usize = 10;

/// What has become of the files so far.
#[derive(Default)]
struct Tally {
    written: usize,
    bytes: u64,
    earlier: usize,
    failed: BTreeSet<String>,
    /// The notes and the second judge's verdicts, each once.
    notes: BTreeSet<String>,
}

/// Counts the files as they end, on any thread.
struct Progress {
    bar: ProgressBar,
    tally: Mutex<Tally>,
}

impl Progress {
    fn start(tree: &FileTree) -> Self {
        if let Some(note) = &tree.note {
            terminal::note(&format!("note: {note}"));
        }
        let bar = terminal::progress_bar(Some(tree.files.len() as u64));
        terminal::set_template(&bar, "[{bar:20}] {pos} of {len} files, about {eta} left");
        Self {
            bar,
            tally: Mutex::default(),
        }
    }

    /// Counts one file. `count` adds its outcome to the tally, or returns why it failed.
    fn add(&self, file: &EachFile, count: impl FnOnce(&mut Tally) -> Result<()>) {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = count(&mut tally) {
            tally.failed.insert(file.name.clone());
            self.bar
                .suspend(|| terminal::error(&error.within(&file.name)));
        }
        self.bar.inc(1);
    }

    fn finish(self) -> Tally {
        self.bar.finish_and_clear();
        let tally = self
            .tally
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        for note in tally.notes.iter().take(MOST_NAMED) {
            terminal::note(note);
        }
        tally
    }
}

/// Returns some files as words, such as `2 files: a.nc and b.nc`.
fn named(files: &BTreeSet<String>) -> String {
    let names = listed(files.iter().map(|name| printable(name)), MOST_NAMED);
    format!("{}: {names}", plural(files.len(), "file"))
}

/// Prints the plan of each file, as a JSON object by the files' names.
pub(crate) fn dry_run(request: &ApplyRequest) -> Result<Exit> {
    let mut plans = serde_json::Map::new();
    for file in FileTree::find(&request.input, &request.stop)?.files {
        let plan = dry_apply(&FileTree::request_for(request, &file));
        let plan = plan.unwrap_or_else(|error| serde_json::json!({"error": error.one_line()}));
        plans.insert(file.name, plan);
    }
    terminal::print(&format!("{:#}\n", serde_json::Value::Object(plans)))?;
    Ok(Exit::Done)
}

pub(crate) fn apply(request: &ApplyRequest) -> Result<Exit> {
    let started = Instant::now();
    let tree = FileTree::find(&request.input, &request.stop)?;
    let progress = Progress::start(&tree);
    let ended = tree.apply(request, &|file, outcome| {
        progress.add(file, |tally| {
            match outcome? {
                Rewritten::Earlier => tally.earlier += 1,
                Rewritten::Now { applied, notes } => {
                    tally.written += 1;
                    tally.bytes += applied.bytes;
                    tally.notes.extend(notes.into_iter().chain(applied.notes));
                    tally
                        .notes
                        .extend(applied.opinion.map(|opinion| opinion.summary));
                }
            }
            Ok(())
        });
    });
    let tally = progress.finish();
    let was_interrupted = match ended {
        Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
        ended => ended.is_err(),
    };

    let mut lines = vec![format!(
        "Wrote {} to {}: {}, in {}.",
        plural(tally.written, "file"),
        printable(StoreUrl::of_dataset(&request.output).safe_name("OUTPUT")),
        size(tally.bytes),
        duration(started.elapsed().as_secs_f64())
    )];
    if tally.written > 0 && !request.no_verify {
        lines.push("Verified: each holds the same as its file of INPUT.".into());
    }
    if tally.earlier > 0 {
        let files = plural(tally.earlier, "file");
        lines.push(format!(
            "Already there with the same values, and left in their layout: {files}."
        ));
    }
    if !tally.failed.is_empty() {
        lines.push(format!("Could not write {}.", named(&tally.failed)));
    }
    if was_interrupted {
        lines.push("Interrupted: run the same command to go on.".into());
    }
    terminal::print(&(lines.join("\n") + "\n"))?;
    Ok(if was_interrupted {
        Exit::Interrupted
    } else if tally.failed.is_empty() {
        Exit::Done
    } else {
        Exit::Failed
    })
}

pub(crate) fn verify(request: &VerifyRequest, as_json: bool) -> Result<Exit> {
    let tree = FileTree::find(&request.old, &request.stop)?;
    let progress = Progress::start(&tree);
    let ended = tree.verify(request, &|file, verdict| {
        progress.add(file, |tally| {
            let verdict = verdict?;
            let own = verdict.differences.iter().map(ToString::to_string);
            let judged = verdict
                .opinion
                .iter()
                .flat_map(|opinion| opinion.differences.clone());
            if let Some(difference) = own.chain(judged).next() {
                return Err(Error::invalid(difference));
            }
            tally
                .notes
                .extend(verdict.opinion.map(|opinion| opinion.summary));
            Ok(())
        });
    });
    let Tally { failed, .. } = progress.finish();
    ended?;
    let text = if as_json {
        let verdict = serde_json::json!({"same": failed.is_empty(), "differences": failed, "judges": ["chunkbench"]});
        format!("{verdict:#}")
    } else if failed.is_empty() {
        format!(
            "OLD and NEW hold the same, in {}.",
            plural(tree.files.len(), "file")
        )
    } else {
        format!("OLD and NEW differ in {}.", named(&failed))
    };
    terminal::print(&(text + "\n"))?;
    Ok(if failed.is_empty() {
        Exit::Done
    } else {
        Exit::Flagged
    })
}
