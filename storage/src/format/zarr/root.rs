//! An opened Zarr store, behind the trait through which all formats are read. The work is done by
//! the other files of this folder.
//!
//! [`FormatReader`] documents each method. [`Documents`] is the opened store: it fetches and caches
//! the metadata files, such as `zarr.json` and `.zarray`. Its field `objects` lists and reads any
//! file of the store.

use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::volume;
use serde_json::Value;

use super::array::ZarrArray;
use super::codec_fields::are_in_both_versions;
use super::describe::describe;
use super::documents::Documents;
use super::metadata::{ZarrMetadata, check_group, names};
use super::objects::{ancestors, below};
use super::{digest, probe};
use crate::array::Dense;
use crate::buffer::Buffer;
use crate::format::{FormatReader, NodeSummary, shown};
use crate::store::StoredSize;
use crate::store::{ByteSpan, ReadableStore, child};
use crate::workspace::Workspace;
use crate::{Error, Result, Stop};

impl Documents {
    /// Returns the array at a path. It fails if there is none.
    pub(super) fn open_array<'a>(&'a self, path: &'a str) -> Result<ZarrArray<'a>> {
        Ok(ZarrArray {
            objects: &self.objects,
            path,
            metadata: self.array(path)?,
        })
    }
}

impl FormatReader for Documents {
    fn format(&self) -> Result<FormatName> {
        Ok(if self.json("", "zarr.json")?.is_some() {
            FormatName::Zarr3
        } else {
            FormatName::Zarr2
        })
    }

    /// Returns the group or array at a path, or `None` if there is none.
    fn node(&self, path: &str) -> Result<Option<NodeSummary>> {
        Ok(match self.document(path)? {
            Some(json) if json["node_type"] == "group" => Some(NodeSummary::Group),
            Some(json) => {
                let metadata =
                    ZarrMetadata::parse(json).map_err(|error| error.within(shown(path)))?;
                Some(NodeSummary::Array(metadata.summary.into()))
            }
            None => self.json(path, ".zgroup")?.map(|_| NodeSummary::Group),
        })
    }

    fn limit_memory(&mut self, workspace: &Workspace) -> Result<()> {
        self.objects.workspace = Some(workspace.clone());
        Ok(())
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        match self.objects.folders(path) {
            // The server forbids listing. Use the nodes that consolidated or OME-Zarr metadata
            // names, and keep those directly inside the group.
            Err(denial) if denial.is_denied() => {
                let inside = self
                    .named_nodes(&denial)?
                    .iter()
                    .filter_map(|node| below(node, path));
                Ok(inside
                    .filter(|name| !name.is_empty() && !name.contains('/'))
                    .map(String::from)
                    .collect())
            }
            listed => listed,
        }
    }

    /// Returns a key that is equal for all paths to one group, so that a walk of the tree notices
    /// loops.
    fn identity(&self, path: &str) -> Option<String> {
        // A folder may be a symbolic link, so its real path identifies it.
        let real_path = self.objects.on_disk(path)?.canonicalize().ok()?;
        let bytes = real_path.as_os_str().as_encoded_bytes();
        Some(bytes.escape_ascii().to_string())
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        self.attributes(path).ok()?.remove(name)
    }

    fn axes(&self, path: &str) -> Vec<String> {
        let json = self.document(path).ok().flatten();
        // v3 has a field for the names. In v2, xarray keeps them in an attribute.
        let own = json.and_then(|json| names(&json["dimension_names"]));
        own.or_else(|| names(&self.attribute(path, "_ARRAY_DIMENSIONS")?))
            .unwrap_or_default()
    }

    /// Returns the bytes and the number of objects that an array takes up in its store.
    fn stored(&self, path: &str) -> Result<StoredSize> {
        self.objects.stored(path)
    }

    /// Opens an array of numbers for timed reads.
    fn dense(&self, path: &str) -> Result<Dense> {
        self.open_array(path)?.dense()
    }

    fn describe(&self) -> Result<DatasetMeta> {
        describe(self)
    }

    /// Returns a warning for the user if `FormatReader::describe` may have missed some nodes.
    fn caveat(&self) -> Option<&'static str> {
        self.all().is_ok_and(|all| all.is_unlisted).then_some(
            "this store cannot be listed, so it is taken to hold only the arrays and groups that its metadata names",
        )
    }

    /// Reads a box of an array of any type, in C order.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.open_array(path)?.values(region)
    }

    /// Calls `visit` with boxes that together cover all that was ever written to an array.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        self.open_array(path)?.each_written(visit)
    }

    fn share_of_objects(&self, path: &str) -> Result<f64> {
        let array = self.open_array(path)?;
        let mut count: u64 = 0;
        array.each_object(&mut |_, _| {
            count += 1;
            Ok(())
        })?;
        let grid = grid_shape(&array.metadata.summary.shape, &array.metadata.object);
        Ok(count as f64 / volume(&grid).max(1) as f64)
    }

    /// Returns a digest of an array's stored bytes and their encoding, if we cannot decode its type
    /// or codec.
    fn undecoded_digest(&self, path: &str, stop: &Stop) -> Result<Option<u64>> {
        let Some(metadata) = self.find_array(path)? else {
            return Ok(None);
        };
        let array = ZarrArray {
            objects: &self.objects,
            path,
            metadata,
        };
        if array.can_be_decoded() {
            return Ok(None);
        }
        digest::of_stored(&array, stop).map(Some)
    }

    fn stale_metadata(&self) -> Result<Vec<crate::format::Stale>> {
        super::stale::find(self)
    }

    fn can_keep_codec(&self, path: &str) -> bool {
        self.array(path)
            .is_ok_and(|array| super::codec_fields::can_be_written(&array))
    }

    fn has_checksum(&self, path: &str) -> bool {
        self.array(path)
            .is_ok_and(|array| array.chain.pipeline.has_checksum())
    }

    /// Returns whether the other version of Zarr can hold an array's stored bytes unchanged.
    fn fits_other_version(&self, path: &str) -> bool {
        self.find_array(path)
            .is_ok_and(|array| array.is_some_and(|array| are_in_both_versions(&array)))
    }

    /// Reads a byte range of one of `DatasetMeta::other_files`.
    fn other_file(&self, path: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let objects = &self.objects;
        let mut bytes = Buffer::default();
        let size = objects
            .reads(u64::MAX)
            .read(&objects.key(path), &ByteSpan::Range(range), &mut bytes)?
            .size;
        size.map(|_| bytes.to_vec())
            .ok_or_else(|| Error::invalid(format!("there is no file {path}")))
    }

    /// Fails if a read of the array could give wrong values without an error. That is so if a group
    /// above it has an extension that readers must understand, or if its chunks are stored under
    /// wrong names and so would seem unwritten.
    fn check_sources(&self, path: &str) -> Result<()> {
        for group in ancestors(path) {
            // An array can be read though the metadata of a group above it is damaged.
            if let Ok(Some(json)) = self.json(group, "zarr.json")
                && json["node_type"] == "group"
            {
                check_group(json).map_err(|error| error.within(child(group, "zarr.json")))?;
            }
        }
        let array = self.open_array(path)?;
        match array.each_listed(&mut |_, _| Ok(())) {
            // A public bucket may be read, and not listed.
            Err(error) if error.is_denied() => {
                probe::check_keys(array.objects, path, &array.metadata)
            }
            checked => checked,
        }
    }
}
