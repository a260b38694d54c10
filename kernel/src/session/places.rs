//! The stores of a run, and the part of each that it may write to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Session;
use super::work_dir::WorkDir;
use crate::host;
use crate::plan::DEFAULT_MERGE_GAP;
use crate::read::array::Fetcher;
use crate::spec::Spec;
use crate::store::{self, Scratch, Store};
use crate::subject::Subject;
use crate::workspace::Workspace;
use crate::{Error, Event, Result};

pub(super) enum Use {
    /// INPUT's own store, which is only read.
    InPlace,
    Scratch(Option<Scratch>),
    Kept(Option<WorkDir>),
}

pub(super) struct Place {
    pub(super) name: String,
    pub(super) store: Arc<dyn Store>,
    pub(super) usage: Use,
}

/// The pool, and the folder for temporary files: the first local store, since that is where the user has room.
pub(crate) fn workspace(spec: &Spec) -> Result<Workspace> {
    let mut folders = spec
        .work_dir
        .iter()
        .chain(&spec.stores)
        .filter(|name| !name.contains("://") && !name.eq_ignore_ascii_case("memory"));
    let folder = host::existing(Path::new(folders.next().map_or(".", String::as_str))).to_owned();
    let merge_gap = spec.merge_gap.unwrap_or(DEFAULT_MERGE_GAP);
    Ok(Workspace { pool: Fetcher::pool(host::cores() as usize)?, folder, merge_gap, stop: spec.stop.clone() })
}

/// A path with links resolved as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = path.ancestors().find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    real.unwrap_or(path)
}

/// Whether writing at a location would change INPUT.
fn inside_input(location: &str, subject: &Subject) -> bool {
    subject.current.as_ref().is_some_and(|current| match current.store.path(&current.stored_array.key) {
        Some(input) => !location.contains("://") && resolved(Path::new(location)).starts_with(resolved(&input)),
        None => Path::new(location).starts_with(current.store.location(&current.stored_array.key)),
    })
}

impl Place {
    pub(super) fn open_all(spec: &Spec, subject: &Subject) -> Result<Vec<Self>> {
        let changes_input =
            |what: &str| Error::invalid(format!("{what} is INPUT or lies inside it, and INPUT is never changed"));
        if let Some(output) = spec.given("output").first().filter(|output| inside_input(output, subject)) {
            return Err(changes_input(&format!("--output {output}")).with_fix("choose another file"));
        }
        if let (Some(current), Some(input), true) = (&subject.current, &spec.input, spec.in_place) {
            return Ok(vec![Self { name: input.clone(), store: current.store.clone(), usage: Use::InPlace }]);
        }
        let default = (spec.stores.is_empty() && spec.work_dir.is_none()).then(|| ".".to_owned());
        let kept = spec.work_dir.iter().map(|folder| (folder, Use::Kept(None)));
        let mut places: Vec<Self> = Vec::new();
        for (name, usage) in kept.chain(spec.stores.iter().chain(&default).map(|name| (name, Use::Scratch(None)))) {
            let store = store::open(&name.as_str().into(), spec.access, &spec.stop)?;
            let (location, folder) = (store.location(""), store.path(""));
            if inside_input(&location, subject) {
                return Err(changes_input(&format!("the store {name}"))
                    .with_fix("choose another folder with --store or --work-dir"));
            }
            if folder.as_ref().is_some_and(|folder| folder.ancestors().any(Path::is_file)) {
                return Err(Error::invalid(format!("the store {name} is a file, or lies under one"))
                    .with_fix("choose a folder"));
            }
            if folder.is_none() && matches!(usage, Use::Kept(_)) {
                return Err(Error::invalid(format!("--work-dir {name} is not a local folder"))
                    .with_fix("give it with --store, or choose a folder"));
            }
            let same = |other: &Self| {
                other.store.location("") == location
                    || other.store.path("").zip(folder.as_ref()).is_some_and(|(a, b)| resolved(&a) == resolved(b))
            };
            if !places.iter().any(same) {
                let name = if folder.is_none() && !name.contains("://") { "memory".into() } else { name.clone() };
                places.push(Self { name, store, usage });
            }
        }
        Ok(places)
    }

    pub(super) fn is_folder(&self) -> bool {
        self.store.path("").is_some()
    }

    pub(super) fn is_memory(&self) -> bool {
        !self.is_folder() && !self.store.waits()
    }
}

impl Session<'_> {
    pub(crate) fn store_count(&self) -> usize {
        self.places.len()
    }

    /// The first store, and the prefix in it that is ours.
    pub(crate) fn scratch(&self) -> Option<(Arc<dyn Store>, String)> {
        let Place { store, usage: Use::Scratch(Some(scratch)), .. } = self.places.first()? else { return None };
        Some((store.clone(), scratch.key().to_owned()))
    }

    /// The bytes and files that still fit in a store, if that is known.
    pub(crate) fn room(&self, place: usize) -> Option<(u64, u64)> {
        let place = &self.places[place];
        if place.is_memory() {
            host::memory().map(|memory| (memory / 4 * 3, u64::MAX))
        } else {
            host::free_space(&place.store.path("")?)
        }
    }

    /// Takes a part of each store for this run, which shows that it can be written to.
    pub(crate) fn claim_stores(&mut self) -> Result<()> {
        for place in 0..self.places.len() {
            let Place { name, store, usage } = &mut self.places[place];
            match usage {
                Use::InPlace => {}
                Use::Scratch(scratch) => *scratch = Some(Scratch::create(store.clone(), &self.report.0.run_id)?),
                Use::Kept(work_dir) => *work_dir = Some(WorkDir::lock(&**store, &self.spec.stop, self.on_event)?),
            }
            let (name, folder, remote) = (name.clone(), store.path(""), store.waits());
            if folder.as_deref().is_some_and(host::is_tmpfs) {
                self.note(format!(
                    "the store {name} is a tmpfs, which is memory and not a disk; use --store to measure a disk"
                ));
            }
            if remote && !self.spec.caches.is_empty() {
                self.note(format!("--cache does not apply to {name}: a server's cache is beyond our reach"));
            }
            if let (Some(folder), ".") = (folder, name.as_str()) {
                self.emit(Event::Notice(&format!("store: scratch in the current folder, {}", folder.display())));
            }
        }
        Ok(())
    }

    /// Ends the readers, and removes the scratch data.
    pub(super) fn release(&mut self) {
        self.readers.iter_mut().for_each(|started| started.reader = None);
        for place in 0..self.places.len() {
            if let Use::Scratch(scratch) = &mut self.places[place].usage
                && let Some(Err(error)) = scratch.take().map(Scratch::remove)
            {
                self.emit(Event::Warning(&error.to_string()));
            }
        }
    }
}
