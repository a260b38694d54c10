//! Opening a dataset. Every command starts with [`Dataset::open`].
//!
//! A dataset is one file or Zarr store, or else a *view* of files: several that `--concat AXIS`
//! joins, or AnnData whose rows are shuffled. The dataset that a command works on is called INPUT.

mod address;
mod files;

use std::path::Path;
use std::sync::Arc;

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format::{ChunkDecoder, Location};
use chunkbench_storage::host::page_cache::CachedFiles;
use chunkbench_storage::store::{self, StoredSize};
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use crate::cells::{self, JoinedCells};
use crate::contents::words::first_and_more;
use crate::contents::{ContentsReader, DatasetContents, StoredContents};
use crate::convention::{DatasetFile, StoredArray, Tree};
use crate::join::{self, JoinRules, Joined, MemberFiles, Ordering};
use crate::joining::Joining;
use crate::python::protocol::JoinFacts;
use crate::values::ValueSource;
use crate::{Error, Result, Stop};

pub use address::DatasetAddress;
pub use files::FoundFiles;

/// The most files that a note names.
const MOST_NAMED: usize = 6;

/// A dataset whose files have been found. Nothing in them is read until a method needs it.
pub struct Dataset {
    /// The address that the user gave.
    pub address: DatasetAddress,
    /// The one file or store, or all that are joined.
    pub files: Vec<Location>,
    /// The names of the files in its folder that hold no arrays.
    companions: Vec<String>,
    /// The view of the files that was made last. Making it reads the metadata of every file.
    view: Mutex<Option<View>>,
}

/// A view of a dataset's files.
#[derive(Clone)]
struct View {
    contents: Arc<dyn DatasetContents>,
    /// What the dataset's own library must know to check the view.
    facts: JoinFacts,
}

/// One array of numbers in a dataset, as `run` and `tune` measure it.
pub struct InputArray {
    /// The dataset that holds the array.
    pub dataset: Arc<Dataset>,
    /// The dataset as an opened file.
    pub file: DatasetFile,
    /// The array's shape and layout. In a view, the layout is that of the first file.
    pub original: StoredArray,
    /// The stored size of the whole array. It is zero if the store may not be listed.
    pub stored: StoredSize,
    /// The features of the array that the copies which we time would lack, such as another byte
    /// order. Each is described in words.
    pub extras: Vec<String>,
    /// Whether xarray reads the array as a variable.
    pub is_variable: bool,
    /// Whether its chunks have a checksum.
    pub has_checksum: bool,
    /// For each axis, whether the file declares it unlimited. It is empty if the format cannot.
    pub unlimited_axes: Vec<bool>,
}

impl Dataset {
    /// Finds the files at an address.
    pub fn open(address: &DatasetAddress, stop: &Stop) -> Result<Self> {
        let Joining {
            concat,
            order_by,
            genes,
            ..
        } = &address.joining;
        let url = StoreUrl::of_dataset(&address.url);
        let found = if concat.is_some() {
            address.find_files(stop)?
        } else if order_by.is_some() || genes.is_some() {
            return Err(
                Error::invalid("--order-by and --join are about files that are joined")
                    .with_fix("add --concat AXIS, or leave them out"),
            );
        } else {
            check_is_one(address, stop)?;
            FoundFiles {
                datasets: vec![files::single(&url, address.access, stop)?],
                companions: Vec::new(),
            }
        };
        Ok(Self {
            address: address.clone(),
            files: found.datasets,
            companions: found.companions,
            view: Mutex::default(),
        })
    }

    /// Returns whether the dataset is made from its files, and so is stored nowhere as it is read.
    pub fn is_view(&self) -> bool {
        self.address.joining.is_view()
    }

    /// Returns the address as a URL, which prints without secrets.
    pub fn url(&self) -> StoreUrl {
        StoreUrl::of_dataset(&self.address.url)
    }

    /// Reads all metadata afresh, and gives access to all values within the workspace's memory.
    pub fn contents(&self, workspace: &Workspace) -> Result<Arc<dyn DatasetContents>> {
        *self.view.lock() = None;
        if let Some(view) = self.view(workspace)? {
            return Ok(view.contents);
        }
        // All arrays may be read, so no single one is named.
        let no_array = "";
        let file = self.as_file(no_array, workspace)?;
        Ok(Arc::new(StoredContents::open(file, workspace)?))
    }

    /// Returns the view of the files, or `None` if the dataset is one file as it is. The first call
    /// makes the view.
    fn view(&self, workspace: &Workspace) -> Result<Option<View>> {
        let mut view = self.view.lock();
        if view.is_none() && self.is_view() {
            *view = Some(self.make_view(workspace)?);
        }
        Ok(view.clone())
    }

    fn make_view(&self, workspace: &Workspace) -> Result<View> {
        let joining = &self.address.joining;
        let axis = joining.concat.as_deref().unwrap_or(cells::AXIS);
        let is_anndata = self.open_file(0).is_ok_and(|file| file.has_cells());
        let mut facts = JoinFacts::along(axis);
        if is_anndata {
            let contents = JoinedCells::new(&self.files, joining, workspace)?;
            facts.file_names = self.files.iter().map(|file| file.key.clone()).collect();
            facts.is_joined = joining.concat.is_some();
            facts.is_shuffled = joining.shuffle_rows;
            return Ok(View {
                contents: Arc::new(contents),
                facts,
            });
        }
        if joining.shuffle_rows || joining.genes.is_some() {
            self.open_file(0)?;
            return Err(Error::invalid(
                "--shuffle-rows and --join are for AnnData, and this has no obs and var",
            )
            .with_fix("leave them out"));
        }
        let rules = JoinRules {
            axis,
            ordering: &joining
                .order_by
                .clone()
                .map_or(Ordering::Usual, Ordering::By),
            follows: None,
        };
        let Joined {
            contents,
            first,
            starts,
            ..
        } = join::join(&MemberFiles::stored(&self.files, workspace), rules)?;
        facts.starts = starts;
        facts.main = first;
        Ok(View { contents, facts })
    }

    /// Keeps the requests to the dataset's servers to the workspace's limit.
    pub(crate) fn set_pace(&self, workspace: &Workspace) {
        for file in &self.files {
            file.store.set_pace(workspace.pace);
        }
    }

    /// Returns how the files were joined, once [`Self::contents`] has made a view of them.
    pub(crate) fn join_facts(&self) -> Option<JoinFacts> {
        Some(self.view.lock().as_ref()?.facts.clone())
    }

    /// Returns remarks for the user on how the files were found and joined.
    pub fn notes(&self) -> Vec<String> {
        let view = self.view.lock();
        let of_view = view.iter().flat_map(|view| view.contents.notes()).cloned();
        note_on_companions(&self.companions)
            .into_iter()
            .chain(of_view)
            .collect()
    }

    fn open_file(&self, index: usize) -> Result<DatasetFile> {
        let Location { store, key, .. } = &self.files[index];
        DatasetFile::open(store.clone(), key, "")
    }

    /// Opens the dataset's one file, or its view as if that were one. A view is named after the
    /// file that gives it its metadata.
    ///
    /// `array` is the path of the array that will be read, or empty. A Zarr store whose root has no
    /// metadata can be opened only if it holds that array.
    pub fn as_file(&self, array: &str, workspace: &Workspace) -> Result<DatasetFile> {
        let Some(View { contents, facts }) = self.view(workspace)? else {
            return DatasetFile::open(self.files[0].store.clone(), &self.files[0].key, array);
        };
        Ok(ContentsReader::as_file(
            contents,
            &self.files[facts.main],
            self.files.clone(),
        ))
    }

    /// Returns an array as the first file that holds it stores it, and where that file is.
    pub fn as_stored(&self, path: &str) -> Result<(StoredArray, Location)> {
        let mut last_error = Error::invalid("it has no file");
        for index in 0..self.files.len() {
            let file = self.open_file(index)?;
            match file.choose(Some(path)) {
                Ok((array, _)) => return Ok((array, file.location())),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// Adds up the stored size of all files. Those in a store that we may not list count as
    /// nothing.
    pub fn size(&self) -> Result<StoredSize> {
        let mut total = StoredSize::default();
        for file in &self.files {
            total +=
                StoredSize::of(&*file.store, &file.key).or_else(StoredSize::unknown_if_denied)?;
        }
        Ok(total)
    }

    /// Lists all of the dataset's files on this machine, for controlling the page cache.
    pub fn cached_files(&self) -> Result<CachedFiles> {
        let mut paths = Vec::new();
        let mut bytes = 0;
        for file in &self.files {
            file.store.walk(&file.key, &mut |key, size| {
                paths.extend(file.store.path(key));
                bytes += size;
            })?;
        }
        Ok(CachedFiles::new(paths, bytes))
    }

    /// Opens the array at the path `asked`, which `--array` gives. Returns its description, and the
    /// source of its values.
    ///
    /// Without a path, it takes an image's full resolution, or `X`, or the only array of numbers.
    pub fn array(
        self: &Arc<Self>,
        asked: Option<&str>,
        workspace: &Workspace,
    ) -> Result<(InputArray, ValueSource)> {
        let file = self.as_file(asked.unwrap_or("X"), workspace)?;
        let (original, summary) = file.choose(asked)?;
        let is_sparse = original.layout.encoding.major().is_some();
        let values = match self.view(workspace)? {
            Some(view) if is_sparse => ValueSource::Sparse(view.contents.matrix(&original.path)?),
            Some(view) => ValueSource::Dense(view.contents.numbers(&original.path)?),
            None => {
                let array = original.open(&file.location(), ChunkDecoder::Native)?;
                ValueSource::stored(
                    array,
                    original.layout.chunks.clone(),
                    workspace.fetcher(&*file.store),
                )?
            }
        };
        // Without the right to list, the size stays unknown.
        let stored = file
            .stored_size(&original.path, &summary)
            .unwrap_or_default();
        // A sparse matrix keeps its values in the first of its stored arrays, such as `X/data`.
        let values_path = if is_sparse {
            original.parts.paths(&original.path).remove(0)
        } else {
            original.path.clone()
        };
        let array = InputArray {
            dataset: self.clone(),
            is_variable: file.is_labelled(&original.path),
            has_checksum: file.container.has_checksum(&values_path),
            file,
            original,
            stored,
            extras: summary.extras,
            unlimited_axes: summary.unlimited_axes,
        };
        Ok((array, values))
    }

    /// Returns the address of each file.
    pub(crate) fn file_urls(&self) -> impl Iterator<Item = StoreUrl> {
        self.files
            .iter()
            .map(|file| StoreUrl::of_dataset(&file.store.location(&file.key)))
    }

    /// Fails if writing at `address` would change one of the dataset's files. `what` names that
    /// address for the error.
    pub fn check_outside(&self, address: &StoreUrl, what: &str) -> Result<()> {
        self.file_urls()
            .try_for_each(|file| check_outside(address, &file, what))
    }
}

/// Returns the note on the files in a folder that were passed over, if there are any.
pub fn note_on_companions(companions: &[String]) -> Option<String> {
    let names = first_and_more(companions.iter(), MOST_NAMED).join(", ");
    (!names.is_empty()).then(|| format!("these files hold no arrays, and are left out: {names}"))
}

/// Fails if an address stands for several datasets, and suggests the likely flag. A folder on a
/// server is not searched, since that would slow down the opening of every Zarr store.
fn check_is_one(address: &DatasetAddress, stop: &Stop) -> Result<()> {
    let url = StoreUrl::of_dataset(&address.url);
    let is_plain_folder = url.path().is_some_and(|folder| {
        let is_dataset = ["zarr.json", ".zgroup", ".zarray", "X", "snapshots"];
        folder.is_dir() && !is_dataset.iter().any(|name| folder.join(name).exists())
    });
    let is_several = !address.more_urls.is_empty() || files::is_glob(&url);
    if !is_several && !is_plain_folder {
        return Ok(());
    }
    let found = address.find_files(stop);
    let opened = found.as_ref().ok().and_then(|found| {
        let first = &found.datasets[0];
        DatasetFile::open(first.store.clone(), &first.key, "").ok()
    });
    // A folder of arrays may be a Zarr store whose root has no metadata.
    let is_archive = opened
        .as_ref()
        .is_some_and(|file| file.container.shape("").is_none());
    if !is_several && !is_archive {
        return Ok(());
    }
    let count = found?.datasets.len();
    let axis = opened.and_then(|file| file.likely_joined_axis());
    let ending = if count == 1 { "" } else { "s" };
    Err(Error::invalid(format!(
        "it stands for {count} dataset{ending}, and one is needed"
    ))
    .with_fix(format!(
        "to join them, add --concat {}; to take each by itself, add --each",
        axis.as_deref().unwrap_or("AXIS")
    )))
}

/// Fails if `address` is `input` or lies inside it. `what` names the address for the error.
pub fn check_outside(address: &StoreUrl, input: &StoreUrl, what: &str) -> Result<()> {
    if lies_in(address, input) {
        return Err(Error::invalid(format!(
            "{what} is INPUT or lies inside it, and INPUT is never changed"
        ))
        .with_fix("choose a place outside it"));
    }
    Ok(())
}

/// Returns whether `address` is `outer`, or lies inside it.
pub(crate) fn lies_in(address: &StoreUrl, outer: &StoreUrl) -> bool {
    if let (Some(path), Some(outer)) = (address.path(), outer.path()) {
        return store::lands_in(path, outer);
    }
    // The schemes are ignored, since two of them can name one store.
    match (
        address.as_str().split_once("://"),
        outer.as_str().split_once("://"),
    ) {
        (Some((_, path)), Some((_, outer))) => Path::new(path).starts_with(outer),
        _ => false,
    }
}
