//! The stores of a run, and the part of each that the run may write to. A store is opened first,
//! and **claimed** only when writing is about to begin.
//!
//! A **scratch prefix** is a folder or a key prefix that only this run uses, and that is removed at
//! its end.
//!
//! To claim a store is to create the scratch prefix in it, or to lock it if it is a **work folder**
//! (`--work-dir`), which keeps layouts for later runs. INPUT is the user's dataset.
//!
//! A **store** is a place for layouts: a folder, a bucket or memory.

use std::path::Path;
use std::sync::Arc;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::open::InputArray;
use chunkbench_model::format::FormatName;
use chunkbench_model::store_url::{StoreKind, StoreUrl};
use chunkbench_storage::array::MAX_MERGED_BYTES;
use chunkbench_storage::format::{self};
use chunkbench_storage::host;
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::{self, Access, LocalStore, Scratch, StandIn, Store, real_path};
use chunkbench_storage::workspace::{DEFAULT_MERGE_GAP, Workspace};

use super::report::Event;
use super::work_dir::WorkDir;
use crate::{Error, Result, Stop};

/// The bytes of memory for writing layouts. More would sometimes save a pass over the data, but
/// would push the written files out of the page cache.
const WRITING_MEMORY: u64 = 256 << 20;

/// The settings that say where layouts are written.
#[derive(Clone, Debug, Default)]
pub(crate) struct StoreSettings {
    /// The stores of `--store`. With none, and no work folder, the current folder is used.
    pub(crate) stores: Vec<StoreUrl>,
    /// The work folder, if there is one.
    pub(crate) work_dir: Option<StoreUrl>,
    /// Whether layouts that the work folder holds already are written again.
    pub(crate) force: bool,
    /// The most bytes of layouts that may be in the stores at once.
    pub(crate) max_scratch: Option<u64>,
    /// Byte ranges at most this many bytes apart are fetched in one request. `None` is the default.
    pub(crate) merge_gap: Option<u64>,
    /// How to sign in to cloud stores, such as with `--anonymous`.
    pub(crate) access: Access,
}

impl StoreSettings {
    /// Whether all stores are local folders.
    pub(crate) fn are_folders(&self) -> bool {
        self.stores.iter().all(|store| store.path().is_some())
    }

    /// Returns the threads, the memory limit and the temporary folder for writing and reading
    /// layouts. Temporary files go to the first local store, since that is where the user has room.
    pub(crate) fn workspace(&self, stop: &Stop) -> Result<Workspace> {
        let folder = self
            .work_dir
            .iter()
            .chain(&self.stores)
            .find_map(StoreUrl::path)
            .unwrap_or(Path::new("."));
        // A merged request is at most `MAX_MERGED_BYTES` long, so a wider gap would merge nothing
        // more. It would only enlarge the buffers whose size depends on the gap.
        let merge_gap = self
            .merge_gap
            .unwrap_or(DEFAULT_MERGE_GAP)
            .min(MAX_MERGED_BYTES);
        Ok(Workspace {
            merge_gap,
            memory: WRITING_MEMORY,
            ..Workspace::new(folder, stop)?
        })
    }
}

/// What a run does with a store. Each `Option` is filled once the store is claimed.
pub(super) enum Usage {
    /// The store of an array that is there already and is only read, with that array and its size.
    InPlace(Box<StoredArray>, StoredSize),
    /// A store in which the run has a scratch prefix, which is removed at its end.
    Scratch(Option<Box<Scratch>>),
    /// A work folder, whose layouts stay for later runs.
    Kept(Option<WorkDir>),
}

/// An open store, and what the run does with it.
pub(crate) struct RunStore {
    pub(crate) url: StoreUrl,
    pub(super) store: Arc<dyn Store>,
    pub(super) usage: Usage,
    /// The scratch prefix in a local folder that holds the HDF5 files in place of a bucket. `None`
    /// unless [`Self::keep_hdf5_in`] has been called.
    local_scratch: Option<Scratch>,
}

impl RunStore {
    /// Returns INPUT's own store, for `--in-place`. Fails if another flag contradicts `--in-place`.
    pub(crate) fn in_place(
        address: &StoreUrl,
        input: &InputArray,
        settings: &StoreSettings,
    ) -> Result<Self> {
        let flags = [
            ("store", !settings.stores.is_empty()),
            ("work-dir", settings.work_dir.is_some()),
        ];
        if let Some((flag, _)) = flags.into_iter().find(|&(_, given)| given) {
            return Err(Error::invalid(format!(
                "--in-place writes nothing, so --{flag} cannot apply"
            ))
            .with_fix("leave out one of the two"));
        }
        if input.dataset.address.joining.is_view() {
            return Err(Error::invalid(
                "--in-place times one file or store as it is, and --concat and --shuffle-rows make another",
            )
            .with_fix("leave out --in-place, which times a joined copy, or name one file"));
        }
        Ok(Self::holding(address, input))
    }

    /// Returns the store that already holds `array`, so that the array is timed without a copy.
    pub(crate) fn holding(address: &StoreUrl, array: &InputArray) -> Self {
        let usage = Usage::InPlace(Box::new(array.original.clone()), array.stored);
        Self {
            url: address.clone(),
            store: array.file.store.clone(),
            usage,
            local_scratch: None,
        }
    }

    /// Opens the work folder and the stores of `settings`, and writes nothing yet. A store that is
    /// named twice is opened once. Fails if a store lies inside INPUT or is a file, or if the work
    /// folder is not local.
    pub(crate) fn open_all(
        settings: &StoreSettings,
        input: Option<&InputArray>,
        stop: &Stop,
    ) -> Result<Vec<Self>> {
        let default_store = (settings.stores.is_empty() && settings.work_dir.is_none())
            .then(|| StoreUrl::from("."));
        let kept = settings.work_dir.iter().map(|url| (url, Usage::Kept(None)));
        let mut opened: Vec<Self> = Vec::new();
        for (url, usage) in kept.chain(
            settings
                .stores
                .iter()
                .chain(&default_store)
                .map(|url| (url, Usage::Scratch(None))),
        ) {
            let store = store::open(url, settings.access, stop)?;
            let location = store.location("");
            let folder = store.path("");
            if let Some(input) = input {
                input
                    .dataset
                    .check_outside(&location.as_str().into(), &format!("the store {url}"))
                    .map_err(|error| {
                        error.with_fix("choose another folder with --store or --work-dir")
                    })?;
            }
            if folder
                .as_ref()
                .is_some_and(|folder| folder.ancestors().any(Path::is_file))
            {
                return Err(Error::invalid(format!(
                    "the store {url} is a file, or lies under one"
                ))
                .with_fix("choose a folder"));
            }
            if folder.is_none() && matches!(usage, Usage::Kept(_)) {
                return Err(
                    Error::invalid(format!("--work-dir {url} is not a local folder"))
                        .with_fix("give it with --store, or choose a folder"),
                );
            }
            let is_same_store = |other: &Self| {
                other.store.location("") == location
                    || other
                        .store
                        .path("")
                        .zip(folder.as_ref())
                        .is_some_and(|(a, b)| real_path(&a) == real_path(b))
            };
            if !opened.iter().any(is_same_store) {
                let url = if *url.kind() == StoreKind::Memory {
                    "memory".into()
                } else {
                    url.clone()
                };
                opened.push(Self {
                    url,
                    store,
                    usage,
                    local_scratch: None,
                });
            }
        }
        Ok(opened)
    }

    /// The store, and the prefix in it that is ours, once it is claimed as scratch.
    pub(crate) fn scratch(&self) -> Option<(&dyn Store, &str)> {
        let Usage::Scratch(Some(scratch)) = &self.usage else {
            return None;
        };
        Some((&*self.store, scratch.key()))
    }

    /// Redirects this scratch store's HDF5 files to a local folder, so that they need no upload to
    /// the bucket. Each read of such a file also fetches as many bytes from the bucket, and so
    /// takes the bucket's time: see [`StandIn`]. `block_bytes` is the size of the blocks that the
    /// reader of HDF5 fetches. Does nothing unless the store has been claimed as scratch.
    pub(crate) fn keep_hdf5_in(&mut self, folder: &Path, block_bytes: u64) -> Result<()> {
        let Usage::Scratch(Some(scratch)) = &self.usage else {
            return Ok(());
        };
        let bucket = self.store.clone();
        let extension = format::writer(FormatName::Hdf5).extension();
        let folder = Arc::new(LocalStore::new(folder)?);
        self.local_scratch = Some(scratch.twin_in(folder.clone())?);
        self.store = Arc::new(StandIn::new(
            bucket,
            folder,
            scratch.key(),
            extension,
            block_bytes,
        )?);
        Ok(())
    }

    /// Whether the store is a folder on the file system that holds INPUT.
    pub(crate) fn shares_a_disk_with(&self, input: &InputArray) -> bool {
        let paths = self
            .store
            .path("")
            .zip(input.file.store.path(&input.original.key));
        paths.is_some_and(|(ours, inputs)| host::is_on_same_disk(&ours, &inputs))
    }

    /// The bytes and the files that still fit in the store, if that is known.
    pub(crate) fn room(&self) -> Option<(u64, u64)> {
        match self.url.kind() {
            // A store in memory may fill three quarters of the memory, with any number of objects.
            StoreKind::Memory => host::memory().map(|memory| (memory / 4 * 3, u64::MAX)),
            _ => host::free_space(&self.store.path("")?),
        }
    }

    /// Creates the scratch prefix, or locks the work folder, which also shows that the store can be
    /// written to. If the store is the current folder, the user is told so.
    pub(super) fn claim(
        &mut self,
        run_id: &str,
        stop: &Stop,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<()> {
        match &mut self.usage {
            Usage::InPlace(..) => return Ok(()),
            Usage::Scratch(scratch) => {
                *scratch = Some(Box::new(Scratch::create(self.store.clone(), run_id)?));
            }
            Usage::Kept(work_dir) => *work_dir = Some(WorkDir::lock(&*self.store, stop, on_event)?),
        }
        if let (Some(folder), ".") = (self.store.path(""), self.url.as_str()) {
            on_event(Event::Notice(&format!(
                "store: scratch in the current folder, {}",
                folder.display()
            )));
        }
        Ok(())
    }

    /// Returns a note for the result if this store makes the times misleading. `cache_given` says
    /// whether the user gave `--cache`.
    pub(super) fn note(&self, cache_given: bool) -> Option<String> {
        let url = &self.url;
        if self.store.path("").as_deref().is_some_and(host::is_tmpfs) {
            return Some(format!(
                "the store {url} is a tmpfs, which is memory and not a disk; use --store to measure a disk"
            ));
        }
        (url.is_remote() && cache_given).then(|| {
            format!("--cache does not apply to {url}: a server's cache is beyond our reach")
        })
    }

    /// Removes the run's scratch data from this store.
    pub(super) fn release(&mut self) -> Result<()> {
        let Usage::Scratch(scratch) = &mut self.usage else {
            return Ok(());
        };
        [
            scratch.take().map(|scratch| *scratch),
            self.local_scratch.take(),
        ]
        .into_iter()
        .flatten()
        .try_for_each(Scratch::remove)
    }
}
