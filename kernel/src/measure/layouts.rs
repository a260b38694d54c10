//! Writes a run's layouts to its stores, and keeps track of them: where each is, what it takes up,
//! and whether its files are in the page cache. A layout is known by its index in the plan.
//!
//! A **scratch** store loses its layouts when the run ends, and a **work folder** (`--work-dir`)
//! keeps them for later runs. `tune` may write a layout **partly**, with only the chunks that it
//! will read.
//!
//! A **plan** lists the layouts and the cases to measure. A **case** is a layout with a store, a
//! reader and a workload. The **source** holds the values from which every layout is written. INPUT
//! is the user's dataset.

use std::collections::HashMap;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::rewrite::{self, WrittenCopy};
use chunkbench_dataset::values::{self, ArrayValues, Bands, ValueSource};
use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::Selection;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::record::Case;
use chunkbench_model::store_url::StoreKind;
use chunkbench_model::units::{self, KIB, MIB};
use chunkbench_storage::format::{self, Destination, IN_OTHER_FILES, NODE_KEPT, Partial};
use chunkbench_storage::host::page_cache::{Cache, CachedFiles};
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::{Store, child};
use chunkbench_storage::workspace::Workspace;

use super::stores::{RunStore, Usage};
use super::work_dir::WorkDir;
use crate::measured_array::MeasuredArray;
use crate::plan::{self, Plan, SizeEstimate};
use crate::{Error, Result};

/// What a file takes on a disk beyond its bytes, on average.
const FILE_OVERHEAD: u64 = 3 * KIB;

/// What is known about a layout that is in its store.
struct WrittenLayout {
    array: StoredArray,
    /// What the layout takes up, unless it is only partly written.
    stored: Option<StoredSize>,
    /// Our writer's time, unless the layout is only partly written, or was reused.
    write_s: Option<f64>,
    /// Its files, once the page cache has been prepared for it.
    files: Option<CachedFiles>,
}

/// Whether a layout's copy needs the metadata that xarray reads. Copies for other readers stay
/// without it, so that their sizes and counts are those of earlier results.
fn is_for_xarray(plan: &Plan, layout: &Layout) -> bool {
    layout.format.is_zarr() && layout.encoding == Encoding::Dense && plan.reading.has_xarray()
}

/// The stores of a run, and the copies of the source array in them.
pub(crate) struct WrittenLayouts<'a> {
    pub(super) source: &'a MeasuredArray,
    pub(crate) workspace: Workspace,
    pub(crate) stores: Vec<RunStore>,
    /// The bytes that a reader of HDF5 reads ahead. A partly written file leaves at least this gap
    /// between its chunks, so that reading one chunk does not fetch the next.
    pub(crate) read_ahead: u64,
    /// Whether a reader of HDF5 touches no chunk outside its selections. The chunks of a partly
    /// written file then lie in different nodes of its index, as those of the whole file would.
    pub(crate) reads_exactly: bool,
    /// Text that tells this data from any other in a work folder.
    identity: String,
    /// Whether layouts that a work folder has kept are written again.
    pub(super) force: bool,
    /// The layouts that are in their stores now.
    written: HashMap<usize, WrittenLayout>,
    /// The compressed over the uncompressed size, by whether the layout is dense and by its codec.
    size_ratios: HashMap<(bool, Codec), f64>,
}

impl<'a> WrittenLayouts<'a> {
    pub(crate) fn new(
        source: &'a MeasuredArray,
        stores: Vec<RunStore>,
        workspace: Workspace,
        seed: u64,
        force: bool,
    ) -> Self {
        Self {
            source,
            workspace,
            stores,
            read_ahead: 0,
            reads_exactly: false,
            identity: source.identity(seed),
            force,
            written: HashMap::new(),
            size_ratios: HashMap::new(),
        }
    }

    pub(super) fn store_of(&self, plan: &Plan, layout: usize) -> &RunStore {
        &self.stores[plan.layouts[layout].store]
    }

    /// The name of a layout's folder in the work folder.
    fn work_dir_name(&self, plan: &Plan, layout: usize) -> String {
        let layout = &plan.layouts[layout].choice.layout;
        let kind = if is_for_xarray(plan, layout) {
            " for xarray"
        } else {
            ""
        };
        WorkDir::name(&format!("{}{kind}", self.identity), layout)
    }

    /// Whether the work folder holds a complete copy of a layout from an earlier run.
    pub(super) fn is_in_work_dir(&self, plan: &Plan, layout: usize) -> bool {
        let RunStore { store, usage, .. } = self.store_of(plan, layout);
        matches!(usage, Usage::Kept(_))
            && WorkDir::holds(&**store, &self.work_dir_name(plan, layout))
    }

    /// Where a layout is, or will be once it is written.
    pub(super) fn array(&self, plan: &Plan, layout: usize) -> StoredArray {
        if let Some(written) = self.written.get(&layout) {
            return written.array.clone();
        }
        let planned = &plan.layouts[layout].choice.layout;
        let extension = format::writer(planned.format).extension();
        let key = match &self.store_of(plan, layout).usage {
            Usage::InPlace(array, _) => return (**array).clone(),
            Usage::Kept(_) => child(
                &self.work_dir_name(plan, layout),
                &format!("layout.{extension}"),
            ),
            Usage::Scratch(Some(scratch)) => child(scratch.key(), &format!("{layout}.{extension}")),
            Usage::Scratch(None) => format!("{layout}.{extension}"),
        };
        let copy = StoredArray::ours(
            key,
            planned.clone(),
            plan.array.shape.clone(),
            plan.array.dtype,
        );
        StoredArray {
            for_xarray: is_for_xarray(plan, planned),
            ..copy
        }
    }

    /// Copies a layout's location, stored size and write time into the record of a case.
    pub(super) fn fill_in(&self, plan: &Plan, layout: usize, case: &mut Case) {
        let RunStore { store, usage, .. } = self.store_of(plan, layout);
        let stored = if let Usage::InPlace(array, stored) = usage {
            case.location = store.location(&array.key);
            case.write_s = None;
            // No objects means that the store could not be listed.
            (stored.objects > 0).then_some(*stored)
        } else if let Some(written) = self.written.get(&layout) {
            case.location = store.location(&written.array.key);
            case.write_s = written.write_s;
            written.stored
        } else {
            return;
        };
        case.stored_bytes = stored.map(|stored| stored.bytes);
        case.objects = stored.map(|stored| stored.objects);
    }

    /// Estimates what a layout will take up. INPUT itself takes nothing more.
    pub(crate) fn estimate(&mut self, plan: &Plan, layout: usize) -> Result<SizeEstimate> {
        if matches!(self.store_of(plan, layout).usage, Usage::InPlace(..)) {
            return Ok(SizeEstimate::default());
        }
        self.workspace.stop.check()?;
        let choice = &plan.layouts[layout].choice;
        let data = &self.source.data;
        let dense = choice.layout.encoding == Encoding::Dense;
        let codec = &choice.layout.codec;
        let size_ratio = match self.size_ratios.get(&(dense, codec.clone())) {
            Some(&known) => known,
            // Probes of a dense source hold its zeros, which says nothing about a sparse layout.
            None if !dense && data.stored_values().is_none() => 1.0,
            None => values::compression(data, dense, codec, choice.layout.format)?,
        };
        self.size_ratios.insert((dense, codec.clone()), size_ratio);
        Ok(plan::estimate(&plan.array, choice, size_ratio))
    }

    /// Fails unless these layouts fit in their stores together.
    pub(super) fn check_room(&mut self, plan: &Plan, layouts: &[usize]) -> Result<()> {
        let mut needs = vec![(0u64, 0u64); self.stores.len()];
        for &layout in layouts {
            if !self.is_in_work_dir(plan, layout) {
                let estimate = self.estimate(plan, layout)?;
                let (bytes, objects) = &mut needs[plan.layouts[layout].store];
                *bytes = bytes
                    .saturating_add(estimate.bytes)
                    .saturating_add(estimate.objects.saturating_mul(FILE_OVERHEAD));
                *objects = objects.saturating_add(estimate.objects);
            }
        }
        for (store, (bytes, objects)) in self.stores.iter().zip(needs) {
            let name = &store.url;
            let (free_bytes, free_files) = store.room().unwrap_or((u64::MAX, u64::MAX));
            let (needed, free) = if bytes > free_bytes {
                (units::size(bytes), units::size(free_bytes))
            } else if objects > free_files {
                (
                    format!("{} files", units::count(objects)),
                    units::count(free_files),
                )
            } else {
                continue;
            };
            let cause = format!(
                "the grid needs about {needed} of space in the store {name}, which has {free} free"
            );
            return Err(Error::invalid(cause).with_fix(
                "set --max-scratch to run it in batches, use less data with --sample or --shape, or \
                 choose a larger disk with --store",
            ));
        }
        Ok(())
    }

    /// Writes a layout, unless it is in its store already. With `only`, just the chunks of those
    /// selections are written.
    pub(super) fn write(
        &mut self,
        plan: &Plan,
        layout: usize,
        only: Option<&[Selection]>,
    ) -> Result<WrittenCopy> {
        let RunStore { store, usage, .. } = self.store_of(plan, layout);
        let mut array = self.array(plan, layout);
        if self.written.contains_key(&layout) || matches!(usage, Usage::InPlace(..)) {
            return Ok(WrittenCopy::default());
        }
        // A contiguous layout has no chunks to leave out, so it ends at the last selected row.
        let contiguous = array.layout.chunks.is_none() && array.layout.encoding == Encoding::Dense;
        let last_row = |steps: &[Selection]| {
            steps
                .iter()
                .map(|step| step.bounds(&step.positions())[0].end)
                .max()
        };
        let whole = &self.source.data;
        let leading_rows = only.filter(|_| contiguous).and_then(last_row).map(|rows| {
            array.shape[0] = rows;
            ArrayValues::new(
                Bands::new(whole.shape(), array.shape.clone(), false)
                    .cut_from(ValueSource::Dense(whole.dense())),
                &self.workspace.stop,
            )
        });
        let data = leading_rows.as_ref().unwrap_or(whole);
        let gap = self.workspace.merge_gap.min(MIB) + 1;
        let to = Destination {
            store,
            key: &array.key,
            workspace: &self.workspace,
            partial: only.map(|_| match array.layout.format {
                FormatName::Hdf5 => Partial {
                    gap: gap.max(self.read_ahead),
                    entries: if self.reads_exactly { NODE_KEPT } else { 0 },
                },
                _ => Partial { gap, entries: 0 },
            }),
            consolidated: array.for_xarray,
        };
        let (written, reused) = match usage {
            Usage::Kept(_) => WorkDir::write(
                data,
                &array,
                &to,
                only,
                &self.work_dir_name(plan, layout),
                self.force,
            ),
            _ => rewrite::write(data, &array, &to, only).map(|written| (written, false)),
        }
        .map_err(|error| error.within(format!("writing {}", array.layout)))?;
        // The size and the time of a part would be taken for those of the whole layout.
        let stored = only.is_none().then_some(written.stored);
        let write_s = (only.is_none() && !reused).then_some(written.seconds);
        self.written.insert(
            layout,
            WrittenLayout {
                array,
                stored,
                write_s,
                files: None,
            },
        );
        Ok(written)
    }

    /// Deletes a layout from scratch, even if it was only begun. INPUT, and a work folder's
    /// layouts, stay.
    pub(crate) fn remove(&mut self, plan: &Plan, layout: usize) -> Result<()> {
        if let RunStore {
            store,
            usage: Usage::Scratch(_),
            ..
        } = self.store_of(plan, layout)
        {
            store.delete(&self.array(plan, layout).key)?;
            self.written.remove(&layout);
        }
        Ok(())
    }

    /// Loads a layout's files into the page cache, or evicts them, as `cache` asks. Returns the
    /// state that they reached, such as `warm`. An empty text means that the state is unknown.
    pub(super) fn prepare_cache(
        &mut self,
        plan: &Plan,
        layout: usize,
        cache: Cache,
    ) -> Result<&'static str> {
        let RunStore { url, store, .. } = &self.stores[plan.layouts[layout].store];
        let array = self.array(plan, layout);
        let is_partial = array.ours
            && self
                .written
                .get(&layout)
                .is_some_and(|written| written.stored.is_none());
        match url.kind() {
            StoreKind::Memory => return Ok("warm"),
            StoreKind::Remote(_) => return Ok(""),
            // Values in other files are beyond what we evict, and beyond what we can see.
            StoreKind::Folder
                if !array.ours
                    && plan
                        .array
                        .extras
                        .iter()
                        .any(|extra| extra == IN_OTHER_FILES) =>
            {
                return Ok("");
            }
            // It was just written, and warming it would fill the cache with its gaps.
            StoreKind::Folder if cache == Cache::Warm && self.read_ahead > 0 && is_partial => {
                return Ok("");
            }
            StoreKind::Folder => {}
        }
        let written = self.written.entry(layout).or_insert(WrittenLayout {
            array,
            stored: None,
            write_s: None,
            files: None,
        });
        if written.files.is_none() {
            written.files = Some(files_of(&**store, &written.array)?);
        }
        written
            .files
            .as_mut()
            .map_or(Ok(""), |files| files.bring_to(cache, &self.workspace.stop))
    }
}

/// Lists the files that hold an array, for controlling the page cache. The files of other arrays in
/// the same Zarr dataset are left out.
pub(crate) fn files_of(
    store: &dyn Store,
    StoredArray { key, path, .. }: &StoredArray,
) -> Result<CachedFiles> {
    let is_folder = store.path(key).is_some_and(|path| path.is_dir());
    let mut paths = Vec::new();
    let mut bytes = 0;
    store.walk(
        &child(key, if is_folder { path } else { "" }),
        &mut |key, size| {
            paths.extend(store.path(key));
            bytes += size;
        },
    )?;
    Ok(CachedFiles::new(paths, bytes))
}
