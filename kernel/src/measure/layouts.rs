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
//!
//! A **reader** is the library whose reads are timed, such as h5py. The **selections** of a
//! workload are the pieces of the array that it reads. With `--in-place`, nothing is written, and
//! INPUT itself is the one layout.

use std::collections::HashMap;
use std::collections::HashSet;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::rewrite::{self, WrittenCopy};
use chunkbench_dataset::values::{self, ArrayValues, Bands, ValueSource};
use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::Selection;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::record::{Basis, Case};
use chunkbench_model::shape::volume;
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

/// What is known about a layout that is in its store: where it is, its size and its writing time.
struct WrittenLayout {
    array: StoredArray,
    /// What the layout takes up, unless it is only partly written.
    stored: Option<StoredSize>,
    /// The seconds that writing took. `None` if the layout is only partly written, or if this run
    /// did not write it.
    write_s: Option<f64>,
    /// Its files, once the page cache has been prepared for it.
    files: Option<CachedFiles>,
}

/// Whether a layout's copy must be written with the extra Zarr metadata that xarray needs. The
/// metadata is added only if xarray is among the readers, so that other runs report the same sizes
/// and numbers of objects as saved results do.
fn is_for_xarray(plan: &Plan, layout: &Layout) -> bool {
    layout.format.is_zarr() && layout.encoding == Encoding::Dense && plan.reading.has_xarray()
}

/// The stores of a run, and the copies of the source array in them.
pub(crate) struct WrittenLayouts<'a> {
    pub(super) source: &'a MeasuredArray,
    /// The threads, the memory limit and the stop signal with which layouts are written.
    pub(crate) workspace: Workspace,
    pub(crate) stores: Vec<RunStore>,
    /// The bytes that a reader of HDF5 reads ahead. A partly written file leaves at least this gap
    /// between its chunks, so that reading one chunk does not fetch the next.
    pub(crate) read_ahead: u64,
    /// Whether the reader of HDF5 touches no chunk outside its selections. If so, a partly written
    /// file may list unreadable chunks in its chunk index. Those entries spread the real chunks
    /// over the index's nodes as in the whole file, so that looking a chunk up costs as much.
    pub(crate) reads_exactly: bool,
    /// Text that identifies the source's values, so that a work folder's copy of other data is not
    /// taken for a copy of the source.
    identity: String,
    /// Whether layouts that a work folder has kept are written again.
    pub(super) force: bool,
    /// The layouts that are in their stores now.
    written: HashMap<usize, WrittenLayout>,
    /// A cache of compression ratios: compressed size over uncompressed size. The key is whether
    /// the layout is dense, and its codec.
    size_ratios: HashMap<(bool, Codec), f64>,
}

impl<'a> WrittenLayouts<'a> {
    /// Starts with no layout written. `seed` is part of the identity of generated data, and `force`
    /// is the flag `--force`.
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

    /// Returns the store to which the plan assigns a layout.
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

    /// Returns the description that a reader needs to open a layout: its key in the store, its
    /// shape and its type. For a layout that is not written yet, it is the description that the
    /// layout will have.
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
        let array = &plan.array;
        if array.basis == Basis::Sampled
            && !matches!(usage, Usage::InPlace(..))
            && let Some(stored) = stored
        {
            let choice = &plan.layouts[layout].choice;
            let growth = volume(&array.whole) as f64 / volume(&array.shape) as f64;
            let values = (choice.stored_values as f64 * growth) as u64;
            case.whole_bytes = Some((stored.bytes as f64 * growth) as u64);
            case.whole_objects = Some(choice.layout.objects(&array.whole, values));
        }
    }

    /// Estimates the bytes and objects that a layout will add to its store. INPUT in place adds
    /// none. The first call for a codec compresses some of the source's values, to learn the ratio.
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
            // Test pieces of a dense source include its zeros, which a sparse layout leaves out.
            // Their ratio would mislead, so no compression is assumed.
            None if !dense && data.stored_values().is_none() => 1.0,
            None => values::compression(data, dense, codec, choice.layout.format)?,
        };
        self.size_ratios.insert((dense, codec.clone()), size_ratio);
        Ok(plan::estimate(&plan.array, choice, size_ratio))
    }

    /// Fails unless these layouts fit in their stores together.
    pub(super) fn check_room(&mut self, plan: &Plan, layouts: &[usize]) -> Result<()> {
        // For each store, the bytes and the objects that it must take.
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

    /// Writes a layout, and returns its size and writing time. With `only`, just the chunks of
    /// those selections are written. A layout that is in its store already is left alone, and the
    /// returned figures are then zero.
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
        // A reader merges byte ranges that are at most `merge_gap` apart into one request. In a
        // partly written file, a gap one byte wider keeps chunks from being merged that would lie
        // far apart in the whole file. The gap is capped at about 1 MiB.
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
            unchanged: HashSet::new(),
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
        // The size and time of a partly written layout are not kept, since the result would show
        // them as the whole layout's.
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

    /// Deletes a layout from a scratch store, even if writing it was cut short. Does nothing to
    /// INPUT or to a work folder's layouts.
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
            // INPUT's values lie in other files than INPUT itself. We neither evict nor inspect
            // those files, so their state is unknown.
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
            // A partly written file has only just been written, so it needs no warming. Reading
            // all of it would fill the page cache with the empty gaps between its chunks.
            StoreKind::Folder if cache == Cache::Warm && self.read_ahead > 0 && is_partial => {
                return Ok("");
            }
            StoreKind::Folder => {}
        }
        // INPUT in place was never written, so it gets its entry here, to remember its files.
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
