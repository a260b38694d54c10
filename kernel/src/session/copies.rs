//! The stores of a run, and the copies of the array that it writes to them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkbench_report::grid::Selection;
use chunkbench_report::record::Case;
use chunkbench_report::units::{self, KIB};

use super::Session;
use super::work_dir::WorkDir;
use crate::array::Fetcher;
use crate::format::{self, Destination, Stored, Written};
use crate::host::{self, page_cache::Files};
use crate::layout::{Encoding, Format, Placed};
use crate::plan::{self, Choice, DEFAULT_MERGE_GAP, Estimate};
use crate::source::{Bands, Bench, Data, Source};
use crate::spec::Spec;
use crate::store::{self, Scratch, Store, child};
use crate::subject::Subject;
use crate::{Error, Event, Result};

/// What a file takes on a disk beyond its bytes, on average.
const FILE_OVERHEAD: u64 = 3 * KIB;

enum Use {
    /// INPUT's own store, which is only read.
    InPlace,
    Scratch(Option<Scratch>),
    Kept(Option<WorkDir>),
}

pub(super) struct Place {
    pub(super) name: String,
    pub(super) store: Arc<dyn Store>,
    usage: Use,
}

/// The array in one layout in one store.
pub(super) struct Copy {
    pub(super) place: usize,
    pub(super) choice: Choice,
    pub(super) placed: Placed,
    /// What it takes up, and our writer's time, once those are known.
    stored: Option<Stored>,
    write_s: Option<f64>,
    pub(super) present: bool,
    pub(super) files: Option<Files>,
}

/// The pool, and the folder for temporary files: the first local store, since that is where the user has room.
pub(crate) fn bench(spec: &Spec) -> Result<Bench> {
    let mut folders = spec
        .work_dir
        .iter()
        .chain(&spec.stores)
        .filter(|name| !name.contains("://") && !name.eq_ignore_ascii_case("memory"));
    let folder = host::existing(Path::new(folders.next().map_or(".", String::as_str))).to_owned();
    let merge_gap = spec.merge_gap.unwrap_or(DEFAULT_MERGE_GAP);
    Ok(Bench { pool: Fetcher::pool(host::cores() as usize)?, folder, merge_gap, stop: spec.stop.clone() })
}

/// A path with links resolved as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = path.ancestors().find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    real.unwrap_or(path)
}

/// Whether writing at a location would change INPUT.
fn inside_input(location: &str, subject: &Subject) -> bool {
    subject.current.as_ref().is_some_and(|current| match current.store.path(&current.placed.key) {
        Some(input) => !location.contains("://") && resolved(Path::new(location)).starts_with(resolved(&input)),
        None => Path::new(location).starts_with(current.store.location(&current.placed.key)),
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
            let store = store::open(name, spec.access, &spec.stop)?;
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

impl Copy {
    /// Puts what is known about it into one of its cases.
    pub(super) fn fill_in(&self, case: &mut Case, places: &[Place]) {
        if self.present {
            case.location = places[self.place].store.location(&self.placed.key);
        }
        (case.stored_bytes, case.objects) =
            (self.stored.map(|stored| stored.bytes), self.stored.map(|stored| stored.objects));
        case.write_s = self.write_s;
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

    pub(crate) fn add_copy(&mut self, place: usize, choice: &Choice) -> usize {
        let (data, layout) = (&self.subject.data, choice.layout.clone());
        let key = format!("{}.{}", self.copies.len(), if layout.format == Format::Hdf5 { "h5" } else { "zarr" });
        let placed = Placed {
            key,
            array: "X".into(),
            zipped: false,
            ours: true,
            layout,
            shape: data.shape().into(),
            dtype: data.dtype(),
        };
        let mut copy =
            Copy { place, choice: choice.clone(), placed, stored: None, write_s: None, present: false, files: None };
        if let (Use::InPlace, Some(current)) = (&self.places[place].usage, &self.subject.current) {
            (copy.placed, copy.stored, copy.present) =
                (current.placed.clone(), Some(current.stored).filter(|stored| stored.objects > 0), true);
        }
        self.copies.push(copy);
        self.copies.len() - 1
    }

    /// What a copy will take up, and nothing for INPUT itself.
    pub(crate) fn estimate(&mut self, copy: usize) -> Result<Estimate> {
        let copy = &self.copies[copy];
        if copy.placed.ours {
            plan::estimate(&self.subject.data, &copy.choice, &mut self.shares)
        } else {
            Ok(Estimate::default())
        }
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

    /// Fails unless these copies fit in their stores together.
    pub(crate) fn check_room(&mut self, copies: &[usize]) -> Result<()> {
        for place in 0..self.places.len() {
            let (mut bytes, mut objects) = (0u64, 0u64);
            for &copy in copies {
                let kept = matches!(self.places[place].usage, Use::Kept(_))
                    && WorkDir::holds(&*self.places[place].store, &self.kept_name(copy));
                if self.copies[copy].place == place && !kept {
                    let estimate = self.estimate(copy)?;
                    bytes = bytes
                        .saturating_add(estimate.bytes)
                        .saturating_add(estimate.objects.saturating_mul(FILE_OVERHEAD));
                    objects = objects.saturating_add(estimate.objects);
                }
            }
            let (name, (free_bytes, free_files)) =
                (&self.places[place].name, self.room(place).unwrap_or((u64::MAX, u64::MAX)));
            let (needed, free) = match (bytes > free_bytes, objects > free_files) {
                (true, _) => (units::size(bytes), units::size(free_bytes)),
                (_, true) => (format!("{} files", units::count(objects)), units::count(free_files)),
                _ => continue,
            };
            return Err(Error::invalid(format!("the grid needs about {needed} of space in the store {name}, which has {free} free")).with_fix(
                "set --max-scratch to run it in batches, use less data with --sample or --shape, or choose a larger disk with --store",
            ));
        }
        Ok(())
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

    fn kept_name(&self, copy: usize) -> String {
        WorkDir::name(&self.subject.identity(self.spec), &self.copies[copy].choice.layout)
    }

    /// Writes a copy, unless it is there. With `only`, it gets just the chunks of those selections.
    pub(crate) fn write(&mut self, index: usize, only: Option<&[Selection]>) -> Result<Written> {
        let name = self.kept_name(index);
        let (copy, data) = (&mut self.copies[index], &self.subject.data);
        if copy.present {
            return Ok(Written::default());
        }
        let place = &self.places[copy.place];
        let file = copy.placed.key.rsplit('/').next().unwrap_or_default();
        copy.placed.key = match &place.usage {
            Use::Kept(_) => {
                child(&name, if copy.placed.layout.format == Format::Hdf5 { "layout.h5" } else { "layout.zarr" })
            }
            Use::Scratch(Some(scratch)) => child(scratch.key(), file),
            _ => unreachable!("stores are claimed before they are written to"),
        };
        // Contiguous data is the same at any length, so its part is the leading one.
        let rows =
            only.filter(|_| copy.placed.layout.chunks.is_none() && copy.placed.layout.encoding == Encoding::Dense);
        let leading =
            rows.and_then(|steps| steps.iter().map(|step| step.bounds(&step.positions())[0].end).max()).map(|rows| {
                copy.placed.shape[0] = rows;
                Data::new(
                    Bands::new(data.shape(), copy.placed.shape.clone(), false).of(Source::Dense(data.dense())),
                    &self.spec.stop,
                )
            });
        let data = leading.as_ref().unwrap_or(data);
        let to = Destination { store: &place.store, key: &copy.placed.key, bench: &self.bench, only };
        let (written, reused) = match &place.usage {
            Use::Kept(_) => WorkDir::write(data, &copy.placed, &to, &name, self.spec.force),
            _ => format::write(data, &copy.placed, &to).map(|written| (written, false)),
        }
        .map_err(|error| error.within(format!("writing {}", copy.placed.layout)))?;
        copy.present = true;
        // Figures of a partial copy would pass for the layout's own.
        if only.is_none() {
            (copy.stored, copy.write_s) = (Some(written.stored), (!reused).then_some(written.seconds));
        }
        let cases = self.report.0.cases.iter_mut().zip(&self.setups);
        cases.filter(|(_, setup)| setup.copy == index).for_each(|(case, _)| copy.fill_in(case, &self.places));
        Ok(written)
    }

    /// Removes a copy from scratch. One that is kept, or is INPUT, stays.
    pub(crate) fn remove(&mut self, copy: usize) -> Result<()> {
        let copy = &mut self.copies[copy];
        let place = &self.places[copy.place];
        if copy.present && matches!(place.usage, Use::Scratch(_)) {
            place.store.delete(&copy.placed.key)?;
            (copy.present, copy.files) = (false, None);
        }
        Ok(())
    }

    /// Fails every case of a copy that could not be written.
    pub(crate) fn fail_copy(&mut self, copy: usize, error: &Error) {
        self.give_up_all(error, |setup| setup.copy == copy);
    }

    pub(crate) fn layout_name(&self, copy: usize) -> String {
        self.copies[copy].placed.layout.to_string()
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
