//! Keeps the result files that are on the page and the runs in them, as the user adds and removes
//! files.
//!
//! A *run* is one saved result, and a file may hold several. A *history* is a set of runs that
//! repeat the same measurements, which the page shows over time.
//!
//! A *case* is a layout timed with one store, reader and workload, and a *sample* is one such
//! timing. A *digest* is a run's summary, without its samples. A run's *label* is the name by which
//! charts and tables call it.

use std::cell::OnceCell;
use std::collections::HashSet;

use chunkbench_model::record::Run;
use chunkbench_report::history::{History, RunSummary};
use chunkbench_report::rank::run_name;
use chunkbench_report::{export, import};
use serde::Deserialize;

/// A file or a folder, as `chunkbench view` embeds it.
#[derive(Deserialize)]
pub(crate) struct ResultFile {
    pub name: String,
    runs: Vec<Run>,
    /// Whether this is a history: a folder, or one of several files in which the same cases recur.
    history: bool,
    /// A history's runs beyond the newest few, which come without their samples.
    older: Vec<RunSummary>,
}

/// All the results on the page.
#[derive(Default)]
pub(crate) struct Library {
    /// Each file, with the number of runs that it brought. Those runs have been moved to `runs`.
    pub files: Vec<(ResultFile, usize)>,
    /// The runs, in the order of the files. Each is labelled with its file's name, so that the
    /// charts and the tables show that name.
    pub runs: Vec<Run>,
    /// The original label of each run, which the exported CSV restores.
    pub labels: Vec<String>,
    cache: Cache,
}

/// How many of the cases occur in several runs.
#[derive(Clone, Copy, PartialEq)]
enum Recurrence {
    None,
    Some,
    Most,
}

/// A cache of values that depend on the files alone, and so outlast a change of the controls.
#[derive(Default)]
struct Cache {
    /// The summary of each run in [`Library::runs`].
    digests: OnceCell<Vec<RunSummary>>,
    recurrence: OnceCell<Recurrence>,
    /// The warnings about all runs together.
    warnings: OnceCell<Vec<String>>,
}

impl Library {
    /// Adds a file's runs. If a run is on the page already, only its more complete copy stays.
    /// Fails, and changes nothing, if the file has nothing new.
    pub(crate) fn add(&mut self, name: &str, mut runs: Vec<Run>) -> Result<(), String> {
        // One flag for each run on the page, and then for each new run. A flag is false if the run
        // is a copy to drop. After the split, `counted` has the flags of the page's runs, and
        // `added` has those of the new runs.
        let mut counted = import::counted(self.runs.iter().chain(&runs));
        let mut added = counted.split_off(self.runs.len()).into_iter();
        runs.retain(|_| added.next() == Some(true));
        if runs.is_empty() {
            return Err(format!("{name}: its results are on the page already"));
        }
        // Drop the runs on the page that the new file has more complete copies of.
        let mut is_kept = counted.iter().copied();
        for (_, count) in &mut self.files {
            *count = is_kept
                .by_ref()
                .take(*count)
                .filter(|&is_kept| is_kept)
                .count();
        }
        self.files
            .retain(|(file, count)| *count > 0 || !file.older.is_empty());
        let mut is_kept = counted.iter().copied();
        self.labels.retain(|_| is_kept.next() == Some(true));
        let mut is_kept = counted.into_iter();
        self.runs.retain(|_| is_kept.next() == Some(true));
        self.push(ResultFile {
            name: name.to_owned(),
            runs,
            history: false,
            older: Vec::new(),
        });
        Ok(())
    }

    /// Appends a file, and labels its runs with the file's name. Unlike [`Self::add`], it does not
    /// look for runs that are on the page already.
    pub(crate) fn push(&mut self, mut file: ResultFile) {
        let count = file.runs.len();
        for run in &mut file.runs {
            self.labels.push(run.label.clone());
            // A file's only run takes the file's name, if it has no label and the name is free. The
            // runs of a history of several keep their labels. Any other run becomes `NAME in FILE`.
            if count == 1
                && run.label.is_empty()
                && self.runs.iter().all(|other| other.label != file.name)
            {
                run.label.clone_from(&file.name);
            } else if count == 1 || !file.history {
                run.label = format!("{} in {}", run_name(run), file.name);
            }
        }
        self.runs.append(&mut file.runs);
        self.files.push((file, count));
        self.cache = Cache::default();
    }

    /// Removes the file at an index, with its runs.
    pub(crate) fn remove(&mut self, place: usize) {
        if place < self.files.len() {
            let start: usize = self.files[..place].iter().map(|(_, count)| count).sum();
            let (_, run_count) = self.files.remove(place);
            let places = start..start + run_count;
            self.labels.drain(places.clone());
            self.runs.drain(places);
            self.cache = Cache::default();
        }
    }

    /// Returns the summary of every run for the history, including the older ones that have no
    /// samples.
    pub(crate) fn digests(&self) -> impl Iterator<Item = &RunSummary> {
        let newer: &Vec<RunSummary> = self
            .cache
            .digests
            .get_or_init(|| self.runs.iter().map(RunSummary::of).collect());
        // The user may have added the full file of an older run. That run must not count twice.
        let with_samples: HashSet<_> = newer
            .iter()
            .map(|run: &RunSummary| (&run.id, &run.commit, run.machine()))
            .collect();
        let older = self.files.iter().flat_map(|(file, _)| &file.older);
        older
            .filter(move |run| !with_samples.contains(&(&run.id, &run.commit, run.machine())))
            .chain(newer)
    }

    /// Returns the run with this key, if the page has it only without its samples.
    pub(crate) fn older_run(&self, key: &str) -> Option<&RunSummary> {
        let has_samples = self.runs.iter().any(|run| RunSummary::key(run) == key);
        let mut older = self.files.iter().flat_map(|(file, _)| &file.older);
        older.find(|run| run.key == key).filter(|_| !has_samples)
    }

    /// Returns how often the same cases recur in the runs.
    fn recurrence(&self) -> Recurrence {
        *self.cache.recurrence.get_or_init(|| {
            if self.files.iter().any(|(file, _)| file.history) {
                return Recurrence::Most;
            }
            if self.runs.len() < 2 {
                return Recurrence::None;
            }
            let history = History::new(self.digests());
            if history.recurs() {
                Recurrence::Most
            } else if history.series.is_empty() {
                Recurrence::None
            } else {
                Recurrence::Some
            }
        })
    }

    /// Returns whether the page opens with the History view.
    pub(crate) fn history_first(&self) -> bool {
        self.recurrence() == Recurrence::Most
    }

    /// Returns whether there is a History view.
    pub(crate) fn has_history(&self) -> bool {
        self.recurrence() != Recurrence::None
    }

    /// Returns the warnings about all the runs.
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.cache
            .warnings
            .get_or_init(|| export::warnings(&self.runs))
            .clone()
    }
}
