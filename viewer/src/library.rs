//! The files on the page, and the runs in them.

use std::cell::OnceCell;
use std::collections::HashSet;

use chunkbench_model::record::Run;
use chunkbench_report::history::{Digest, History};
use chunkbench_report::rank::run_name;
use chunkbench_report::{export, import};
use serde::Deserialize;

/// A file or a folder, as `chunkbench view` embeds it.
#[derive(Deserialize)]
pub(crate) struct Source {
    name: String,
    runs: Vec<Run>,
    /// Whether it is a folder, or one of several files, in which the same cases recur.
    history: bool,
    /// That folder's runs beyond the newest few, which come without their samples.
    older: Vec<Digest>,
}

#[derive(Default)]
pub(crate) struct Library {
    /// Each file, without its runs, and how many of them it brought.
    files: Vec<(Source, usize)>,
    /// Each is labelled with its file, so that the charts and the tables name that.
    pub runs: Vec<Run>,
    /// The label that each run came with.
    pub labels: Vec<String>,
    derived: Derived,
}

/// What follows from the files alone, and so outlasts a change of the controls.
#[derive(Default)]
struct Derived {
    digests: OnceCell<Vec<Digest>>,
    has_history: OnceCell<bool>,
    warnings: OnceCell<Vec<String>>,
}

impl Library {
    pub(crate) fn new(sources: Vec<Source>) -> Self {
        let mut library = Self::default();
        for source in sources {
            library.push(source);
        }
        library
    }

    /// Adds a file's runs. One that is on the page already counts once, in the copy that holds more.
    pub(crate) fn add(&mut self, name: &str, mut runs: Vec<Run>) -> Result<(), String> {
        let mut counted = import::counted(self.runs.iter().chain(&runs));
        let mut added = counted.split_off(self.runs.len()).into_iter();
        runs.retain(|_| added.next() == Some(true));
        if runs.is_empty() {
            return Err(format!("{name}: its results are on the page already"));
        }
        let mut stays = counted.iter().copied();
        for (_, count) in &mut self.files {
            *count = stays.by_ref().take(*count).filter(|&stays| stays).count();
        }
        self.files
            .retain(|(source, count)| *count > 0 || !source.older.is_empty());
        let mut stays = counted.iter().copied();
        self.labels.retain(|_| stays.next() == Some(true));
        let mut stays = counted.into_iter();
        self.runs.retain(|_| stays.next() == Some(true));
        self.push(Source {
            name: name.to_owned(),
            runs,
            history: false,
            older: Vec::new(),
        });
        Ok(())
    }

    fn push(&mut self, mut source: Source) {
        let count = source.runs.len();
        for run in &mut source.runs {
            self.labels.push(run.label.clone());
            if count == 1
                && run.label.is_empty()
                && self.runs.iter().all(|other| other.label != source.name)
            {
                run.label.clone_from(&source.name);
            } else if count == 1 || !source.history {
                run.label = format!("{} in {}", run_name(run), source.name);
            }
        }
        self.runs.append(&mut source.runs);
        self.files.push((source, count));
        self.derived = Derived::default();
    }

    pub(crate) fn remove(&mut self, place: usize) {
        if place < self.files.len() {
            let start: usize = self.files[..place].iter().map(|(_, count)| count).sum();
            let places = start..start + self.files.remove(place).1;
            self.labels.drain(places.clone());
            self.runs.drain(places);
            self.derived = Derived::default();
        }
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.files
            .iter()
            .map(|(source, _)| source.name.clone())
            .collect()
    }

    pub(crate) fn digests(&self) -> impl Iterator<Item = &Digest> {
        let newer: &Vec<Digest> = self
            .derived
            .digests
            .get_or_init(|| self.runs.iter().map(Digest::of).collect());
        // One of a history's older runs may have been dropped on the page too.
        let whole: HashSet<_> = newer
            .iter()
            .map(|run: &Digest| (&run.id, &run.commit, run.machine()))
            .collect();
        let older = self.files.iter().flat_map(|(source, _)| &source.older);
        older
            .filter(move |run| !whole.contains(&(&run.id, &run.commit, run.machine())))
            .chain(newer)
    }

    /// Whether the page is mainly a history.
    pub(crate) fn history_first(&self) -> bool {
        self.files.iter().any(|(source, _)| source.history)
    }

    pub(crate) fn has_history(&self) -> bool {
        let recurs = || self.runs.len() > 1 && !History::new(self.digests()).series.is_empty();
        self.history_first() || *self.derived.has_history.get_or_init(recurs)
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.derived
            .warnings
            .get_or_init(|| export::warnings(&self.runs))
            .clone()
    }
}
