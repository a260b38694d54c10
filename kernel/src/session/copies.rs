//! The copies of the array that a run writes to its stores.

use chunkbench_model::grid::Selection;
use chunkbench_model::record::Case;
use chunkbench_model::units::{self, KIB};

use super::Session;
use super::places::{Place, Use};
use super::work_dir::WorkDir;
use crate::convention::StoredArray;
use crate::format::{Destination, Stored};
use crate::host::page_cache::Files;
use crate::plan::{self, Choice, Estimate};
use crate::rewrite::Written;
use crate::source::{Bands, Data, Source};
use crate::store::child;
use crate::{Error, Result};
use chunkbench_model::layout::{Encoding, FormatName};

/// What a file takes on a disk beyond its bytes, on average.
const FILE_OVERHEAD: u64 = 3 * KIB;

/// The array in one layout in one store.
pub(super) struct Copy {
    pub(super) place: usize,
    pub(super) choice: Choice,
    pub(super) stored_array: StoredArray,
    /// What it takes up, and our writer's time, once those are known.
    stored: Option<Stored>,
    write_s: Option<f64>,
    pub(super) present: bool,
    pub(super) files: Option<Files>,
}

impl Copy {
    /// Puts what is known about it into one of its cases.
    pub(super) fn fill_in(&self, case: &mut Case, places: &[Place]) {
        if self.present {
            case.location = places[self.place].store.location(&self.stored_array.key);
        }
        (case.stored_bytes, case.objects) =
            (self.stored.map(|stored| stored.bytes), self.stored.map(|stored| stored.objects));
        case.write_s = self.write_s;
    }
}

impl Session<'_> {
    pub(crate) fn add_copy(&mut self, place: usize, choice: &Choice) -> usize {
        let (data, layout) = (&self.subject.data, choice.layout.clone());
        let key = format!("{}.{}", self.copies.len(), if layout.format == FormatName::Hdf5 { "h5" } else { "zarr" });
        let stored_array = StoredArray {
            key,
            path: "X".into(),
            zipped: false,
            ours: true,
            parts: crate::convention::Parts::default(),
            layout,
            shape: data.shape().into(),
            dtype: data.dtype(),
        };
        let mut copy = Copy {
            place,
            choice: choice.clone(),
            stored_array,
            stored: None,
            write_s: None,
            present: false,
            files: None,
        };
        if let (Use::InPlace, Some(current)) = (&self.places[place].usage, &self.subject.current) {
            (copy.stored_array, copy.stored, copy.present) =
                (current.stored_array.clone(), Some(current.stored).filter(|stored| stored.objects > 0), true);
        }
        self.copies.push(copy);
        self.copies.len() - 1
    }

    /// What a copy will take up, and nothing for INPUT itself.
    pub(crate) fn estimate(&mut self, copy: usize) -> Result<Estimate> {
        let copy = &self.copies[copy];
        if copy.stored_array.ours {
            plan::estimate(&self.subject.data, &copy.choice, &mut self.shares)
        } else {
            Ok(Estimate::default())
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
        let file = copy.stored_array.key.rsplit('/').next().unwrap_or_default();
        copy.stored_array.key = match &place.usage {
            Use::Kept(_) => child(
                &name,
                if copy.stored_array.layout.format == FormatName::Hdf5 { "layout.h5" } else { "layout.zarr" },
            ),
            Use::Scratch(Some(scratch)) => child(scratch.key(), file),
            _ => unreachable!("stores are claimed before they are written to"),
        };
        // Contiguous data is the same at any length, so its part is the leading one.
        let rows = only.filter(|_| {
            copy.stored_array.layout.chunks.is_none() && copy.stored_array.layout.encoding == Encoding::Dense
        });
        let leading =
            rows.and_then(|steps| steps.iter().map(|step| step.bounds(&step.positions())[0].end).max()).map(|rows| {
                copy.stored_array.shape[0] = rows;
                Data::new(
                    Bands::new(data.shape(), copy.stored_array.shape.clone(), false).of(Source::Dense(data.dense())),
                    &self.spec.stop,
                )
            });
        let data = leading.as_ref().unwrap_or(data);
        let to = Destination {
            store: &place.store,
            key: &copy.stored_array.key,
            workspace: &self.workspace,
            partial: only.is_some(),
            consolidated: false,
        };
        let (written, reused) = match &place.usage {
            Use::Kept(_) => WorkDir::write(data, &copy.stored_array, &to, only, &name, self.spec.force),
            _ => crate::rewrite::write(data, &copy.stored_array, &to, only).map(|written| (written, false)),
        }
        .map_err(|error| error.within(format!("writing {}", copy.stored_array.layout)))?;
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
            place.store.delete(&copy.stored_array.key)?;
            (copy.present, copy.files) = (false, None);
        }
        Ok(())
    }

    /// Fails every case of a copy that could not be written.
    pub(crate) fn fail_copy(&mut self, copy: usize, error: &Error) {
        self.give_up_all(error, |setup| setup.copy == copy);
    }

    pub(crate) fn layout_name(&self, copy: usize) -> String {
        self.copies[copy].stored_array.layout.to_string()
    }
}
