//! An opened HDF5 file, behind the trait through which all formats are read. The work is done by
//! the other files of this folder.
//!
//! [`FormatReader`] documents each method. Most start with `reaching(path)`, which returns this
//! file, or the same file opened with libhdf5's own driver if the path crosses a link into another
//! file. A backing is the object through which our file driver reads or writes one file's bytes for
//! libhdf5. A file that is opened with libhdf5's own driver has no backing.

use std::ops::Range;
use std::path::PathBuf;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use hdf5_sys::h5o::H5O_type_t;
use serde_json::Value;

use super::dataset::DescribedArray;
use super::direct::ValuesAt;
use super::driver::Backing;
use super::ffi::message;
use super::file::{Hdf5File, PAGE_BUFFER_BYTES};
use super::object::Object;
use super::storage::ArrayStorage;
use super::{
    attribute, contents, filter, index_places, links, metadata_cache, other_files, terminated,
};
use crate::array::Dense;
use crate::format::{FormatReader, MemoryLimit, NodeSummary, Terminated};
use crate::store::StoredSize;
use crate::workspace::Workspace;
use crate::{Result, host};

impl Hdf5File {
    /// Summarises a plain group or array. Returns `None` if libhdf5 must.
    fn plain_summary(&self, path: &str) -> Option<NodeSummary> {
        let object = self.plain_object(path)?;
        let Some(array) = &object.array else {
            return Some(NodeSummary::Group);
        };
        let ask = || {
            DescribedArray::new(self, path)
                .ok()?
                .summary(self, path)
                .ok()
        };
        let summary = self.plain.as_ref()?.summary(array, ask)?;
        Some(NodeSummary::Array(Box::new(summary)))
    }

    /// Returns whether a node is known to have no attribute with any of these names.
    fn lacks_attributes(&self, path: &str, names: &[&str]) -> bool {
        self.plain_object(path).is_some_and(|object| {
            let mut attributes = object.attributes.iter();
            attributes.all(|attribute| !names.contains(&attribute.name.as_str()))
        })
    }
}

impl FormatReader for Hdf5File {
    fn expect_many_lookups(&self) {
        // After a failure each node is looked up by libhdf5, which reports any damage there.
        let _ = self.walk();
    }

    fn format(&self) -> Result<FormatName> {
        Ok(FormatName::Hdf5)
    }

    /// Returns the group or array at a path, or `None` if there is none.
    fn node(&self, path: &str) -> Result<Option<NodeSummary>> {
        if let Some(summary) = self.plain_summary(path) {
            return Ok(Some(summary));
        }
        let file = self.reaching(path)?;
        match file.info(path).map(|info| info.type_) {
            Ok(H5O_type_t::H5O_TYPE_GROUP) => Ok(Some(NodeSummary::Group)),
            Ok(H5O_type_t::H5O_TYPE_DATASET) => {
                let summary = DescribedArray::new(&file, path)?.summary(&file, path)?;
                Ok(Some(NodeSummary::Array(Box::new(summary))))
            }
            // The node is not simply absent: either its link exists and its object cannot be read,
            // or its group's list of links is damaged.
            Err(error)
                if links::exists(&file.handle, path)
                    || !message(&error).contains("not found")
                        && !message(&error).contains("exist") =>
            {
                file.check(Err(error))
            }
            _ => file.check_store().map(|()| None),
        }
    }

    fn limit_memory(&mut self, workspace: &Workspace) -> Result<()> {
        let limit = MemoryLimit(workspace.memory);
        self.limit = Some(limit);
        self.fetcher = Some(workspace.fetcher(&*self.location.reads));
        if let Some(page) = self.page
            && limit.hdf5_page_buffer() < PAGE_BUFFER_BYTES
        {
            // A page buffer gets its size when the file is opened.
            let backing = Backing::reading(self.location.reads.clone(), &self.location.key)?;
            *self = self.reopen(Some((backing, limit.hdf5_page_buffer().max(page))))?;
        }
        self.bound_cache(metadata_cache::USUAL_ROOM_BYTES)
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        let file = self.reaching(path)?;
        file.check(links::members(&file.handle, path))
    }

    /// Returns a key that is equal for all paths to one group, so that a walk of the tree notices
    /// loops.
    fn identity(&self, path: &str) -> Option<String> {
        let file = self.reaching(path).ok()?;
        // External links can spell one file's name in endless ways, so use the identity that the
        // file system gives it.
        let holder = match file.backing {
            Some(_) => self.location.store.path(&self.location.key),
            None => other_files::holder(&Object::open(&file.handle, path).ok()?.id).ok(),
        };
        let holder = holder.and_then(|path| host::FileId::at(&path));
        let address = links::address(&file.info(path).ok()?);
        Some(format!("{holder:?} {address}"))
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        if self.lacks_attributes(path, &[name]) {
            return None;
        }
        attribute::read(&self.reaching(path).ok()?.handle, path, name)
            .ok()
            .flatten()
    }

    fn axes(&self, path: &str) -> Vec<String> {
        if self.lacks_attributes(path, &["DIMENSION_LABELS", "DIMENSION_LIST"]) {
            return Vec::new();
        }
        self.reaching(path)
            .ok()
            .and_then(|file| attribute::axes(&file, path).ok())
            .unwrap_or_default()
    }

    /// Returns the bytes and the number of objects that an array takes up in its store.
    fn stored(&self, path: &str) -> Result<StoredSize> {
        let object = self.plain_object(path);
        let array = object.as_ref().and_then(|object| object.array.as_ref());
        let bytes = match array.map(|array| &array.values_at) {
            Some(ValuesAt::Contiguous { len, .. }) => *len,
            Some(ValuesAt::Unwritten) => 0,
            _ => self.reaching(path)?.dataset(path)?.storage_size(),
        };
        Ok(StoredSize { bytes, objects: 1 })
    }

    /// Opens an array of numbers for timed reads.
    fn dense(&self, path: &str) -> Result<Dense> {
        let file = self.reaching(path)?;
        DescribedArray::new(&file, path)?.open(&file, path)
    }

    fn describe(&self) -> Result<DatasetMeta> {
        contents::describe(self)
    }

    /// Reads a box of an array of any type, in C order.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        contents::values(self, path, region)
    }

    fn check_decodable(&self, path: &str) -> Result<()> {
        let file = self.reaching(path)?;
        let storage = file.check(ArrayStorage::of(&file.array(path)?))?;
        // The 1, here and in `has_checksum`, is the size of a value. It does not matter when the
        // filters are only inspected.
        filter::check_decodable(&storage.pipeline(1))
    }

    fn has_indexes_first(&self, dataset: &DatasetMeta) -> Result<bool> {
        index_places::come_first(self, dataset)
    }

    fn local_file(&self) -> Option<PathBuf> {
        self.location.store.path(&self.location.key)
    }

    /// Calls `visit` with boxes that together cover all that was ever written to an array.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        contents::each_written(self, path, visit)
    }

    fn has_checksum(&self, path: &str) -> bool {
        let storage = self
            .array(path)
            .ok()
            .and_then(|array| ArrayStorage::of(&array).ok());
        storage.is_some_and(|storage| storage.pipeline(1).has_checksum())
    }

    /// Returns which texts end at a NUL in an array, or in the named attribute of a node.
    fn terminated(&self, path: &str, attribute: Option<&str>) -> Result<Terminated> {
        self.check(terminated::find(self, path, attribute))
    }

    fn source_files(&self) -> Vec<PathBuf> {
        self.source_files.lock().iter().cloned().collect()
    }

    fn check_sources(&self, path: &str) -> Result<()> {
        let file = self.reaching(path)?;
        if !DescribedArray::new(&file, path)?.in_other_files {
            return Ok(());
        }
        other_files::check(&file.reopen_directly()?.dataset(path)?).map(drop)
    }
}
