//! Opening a dataset. Every command starts with [`Dataset::open`].
//!
//! A dataset is one file or Zarr store, or else a *join*: several files that `--concat AXIS` reads
//! as one, end to end along that axis. The dataset that a command works on is called INPUT.

mod files;

use chunkbench_storage::host::page_cache::CachedFiles;
use std::path::Path;
use std::sync::Arc;

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format::{ArraySummary, ChunkDecoder, Location};
use chunkbench_storage::store::{self, Access, StoredSize};
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::contents::{DatasetContents, StoredContents};
use crate::convention::{DatasetFile, DatasetItem, StoredArray};
use crate::join::JoinedFiles;
use crate::values::ValueSource;
use crate::{Error, Result, Stop};

/// Where a dataset is, as the user gives it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DatasetAddress {
    /// A path or a URL. With `concat`, it is a folder or a glob.
    pub url: String,
    /// The axis along which the files at `url` are joined.
    pub concat: Option<String>,
    /// The credentials that may be used for a cloud store.
    pub access: Access,
}

/// A dataset whose files have been found. Nothing in them is read until a method needs it.
pub struct Dataset {
    /// The address that the user gave.
    pub address: DatasetAddress,
    /// The one file or store, or all that are joined, sorted by name.
    pub files: Vec<Location>,
    /// The join of those files, once it was needed. Making it reads the metadata of every file.
    joined: Mutex<Option<Arc<JoinedFiles>>>,
}

/// One array of numbers in a dataset, as `run` and `tune` measure it.
pub struct InputArray {
    /// The dataset that holds the array.
    pub dataset: Arc<Dataset>,
    /// The file that holds the array. In a join, this is the first file along the axis.
    pub file: DatasetFile,
    /// The array as that file stores it. In a join, the whole array is longer, and has the same
    /// layout.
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
        let url = StoreUrl::of_dataset(&address.url);
        let files = if address.concat.is_some() {
            files::matching(&url, address.access, stop)?
        } else {
            let (parent, key) = url.split();
            vec![Location::new(
                &store::open(&parent, address.access, stop)?,
                key,
            )]
        };
        Ok(Self {
            address: address.clone(),
            files,
            joined: Mutex::default(),
        })
    }

    /// Returns the address as a URL, which prints without secrets.
    pub fn url(&self) -> StoreUrl {
        StoreUrl::of_dataset(&self.address.url)
    }

    /// Reads all metadata afresh, and gives access to all values within the workspace's memory.
    pub fn contents(&self, workspace: &Workspace) -> Result<Arc<dyn DatasetContents>> {
        if let Some(axis) = &self.address.concat {
            return Ok(Arc::new(JoinedFiles::new(
                self.files.clone(),
                axis,
                workspace,
            )?));
        }
        // All arrays may be read, so no single one is named.
        let no_array = "";
        let file = self.first_file(no_array, workspace)?;
        Ok(Arc::new(StoredContents::open(file, workspace)?))
    }

    /// Returns the join of the files, or `None` if the dataset is one file. The first call makes
    /// the join, which reads the metadata of every file.
    fn joined(&self, workspace: &Workspace) -> Result<Option<Arc<JoinedFiles>>> {
        let Some(axis) = &self.address.concat else {
            return Ok(None);
        };
        let mut joined = self.joined.lock();
        if joined.is_none() {
            *joined = Some(Arc::new(JoinedFiles::new(
                self.files.clone(),
                axis,
                workspace,
            )?));
        }
        Ok(joined.clone())
    }

    /// Opens the dataset's one file, or the first along the joined axis. A join takes all its
    /// metadata from that file, except its lengths.
    ///
    /// `array` is the path of the array that will be read, or empty. A Zarr store whose root has no
    /// metadata can be opened only if it holds that array.
    pub fn first_file(&self, array: &str, workspace: &Workspace) -> Result<DatasetFile> {
        let first = self
            .joined(workspace)?
            .map_or(0, |joined| joined.first_index);
        DatasetFile::open(
            self.files[first].store.clone(),
            &self.files[first].key,
            array,
        )
    }

    /// Reads all of the dataset's metadata. `file` is its [`Dataset::first_file`].
    pub fn describe(&self, file: &DatasetFile, workspace: &Workspace) -> Result<DatasetMeta> {
        match self.joined(workspace)? {
            Some(joined) => Ok(joined.meta().clone()),
            None => file.container.describe(),
        }
    }

    /// Lists everything under a group, as [`DatasetFile::list`] does, but with the lengths of the
    /// whole dataset. `file` is its [`Dataset::first_file`].
    pub fn list(
        &self,
        file: &DatasetFile,
        group: &str,
        workspace: &Workspace,
    ) -> Result<Vec<(String, Result<DatasetItem>)>> {
        let mut items = file.list(group)?;
        let Some(joined) = self.joined(workspace)? else {
            return Ok(items);
        };
        for (path, item) in &mut items {
            if let (Ok(DatasetItem::Array(summary)), Some(array)) = (item, joined.array(path)) {
                summary.shape.clone_from(&array.shape);
            }
        }
        Ok(items)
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

    /// Returns the stored size of one array. `summary` describes the array in `file`, the dataset's
    /// [`Dataset::first_file`].
    pub fn array_size(
        &self,
        file: &DatasetFile,
        path: &str,
        summary: &ArraySummary,
        workspace: &Workspace,
    ) -> Result<StoredSize> {
        match self.joined(workspace)? {
            Some(joined) if joined.array(path).is_some() => joined.array_size(path),
            _ => file.stored_size(path, summary),
        }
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
        let file = self.first_file(asked.unwrap_or("X"), workspace)?;
        let (original, summary) = file.choose(asked)?;
        let values = match self.joined(workspace)? {
            Some(joined) if joined.array(&original.path).is_some() => {
                ValueSource::Dense(joined.numbers(&original.path)?)
            }
            _ => {
                let array = original.open(&file.location(), ChunkDecoder::Native)?;
                ValueSource::stored(
                    array,
                    original.layout.chunks.clone(),
                    workspace.fetcher(&*file.store),
                )?
            }
        };
        // Without the right to list, the size stays unknown.
        let stored = self
            .array_size(&file, &original.path, &summary, workspace)
            .unwrap_or_default();
        let is_sparse = original.layout.encoding.major().is_some();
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
