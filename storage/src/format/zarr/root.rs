//! An opened Zarr store.

use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use serde_json::Value;

use super::array::Array;
use super::codec_fields::are_in_both_versions;
use super::describe::describe;
use super::documents::Documents;
use super::metadata::{Metadata, check_group, names};
use super::objects::{ancestors, below};
use super::{digest, probe};
use crate::array::Dense;
use crate::buffer::Buffer;
use crate::format::{Container, Found, shown};
use crate::store::StoredSize;
use crate::store::{Read, Span, child};
use crate::workspace::Workspace;
use crate::{Error, Result, Stop};

pub(super) struct Root(pub(super) Documents);

impl Root {
    pub(super) fn array<'a>(&'a self, path: &'a str) -> Result<Array<'a>> {
        Ok(Array {
            objects: &self.0.objects,
            path,
            metadata: self.0.array(path)?,
        })
    }
}

impl Container for Root {
    fn format(&self) -> Result<FormatName> {
        Ok(if self.0.json("", "zarr.json")?.is_some() {
            FormatName::Zarr3
        } else {
            FormatName::Zarr2
        })
    }

    fn node(&self, path: &str) -> Result<Option<Found>> {
        Ok(match self.0.document(path)? {
            Some(json) if json["node_type"] == "group" => Some(Found::Group),
            Some(json) => Some(Found::Array(
                Metadata::parse(json)
                    .map_err(|error| error.within(shown(path)))?
                    .summary
                    .into(),
            )),
            None => self.0.json(path, ".zgroup")?.map(|_| Found::Group),
        })
    }

    fn limit_memory(&mut self, workspace: &Workspace) -> Result<()> {
        self.0.objects.workspace = Some(workspace.clone());
        Ok(())
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        match self.0.objects.folders(path) {
            Err(denial) if denial.is_denied() => {
                let inside = self
                    .0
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

    fn identity(&self, path: &str) -> Option<String> {
        Some(
            self.0
                .objects
                .on_disk(path)?
                .canonicalize()
                .ok()?
                .as_os_str()
                .as_encoded_bytes()
                .escape_ascii()
                .to_string(),
        )
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        self.0.attributes(path).ok()?.remove(name)
    }

    fn axes(&self, path: &str) -> Vec<String> {
        let own = self
            .0
            .document(path)
            .ok()
            .flatten()
            .and_then(|json| names(&json["dimension_names"]));
        own.or_else(|| names(&self.attribute(path, "_ARRAY_DIMENSIONS")?))
            .unwrap_or_default()
    }

    fn stored(&self, path: &str) -> Result<StoredSize> {
        self.0.objects.stored(path)
    }

    fn dense(&self, path: &str) -> Result<Dense> {
        self.array(path)?.dense()
    }

    fn describe(&self) -> Result<DatasetMeta> {
        describe(&self.0)
    }

    fn caveat(&self) -> Option<&'static str> {
        self.0.all().is_ok_and(|all| all.is_unlisted).then_some(
            "this store cannot be listed, so it is taken to hold only the arrays and groups that its metadata names",
        )
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.array(path)?.values(region)
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        self.array(path)?.each_written(visit)
    }

    fn undecoded_digest(&self, path: &str, stop: &Stop) -> Result<Option<u64>> {
        let array = self.0.find_array(path)?.map(|metadata| Array {
            objects: &self.0.objects,
            path,
            metadata,
        });
        array
            .filter(|array| !array.can_be_decoded())
            .map(|array| digest::of_stored(&array, stop))
            .transpose()
    }

    fn stale_metadata(&self) -> Result<Vec<crate::format::Stale>> {
        super::consolidated::stale(&self.0)
    }

    fn can_keep_codec(&self, path: &str) -> bool {
        self.0
            .array(path)
            .is_ok_and(|array| super::codec_fields::can_be_written(&array))
    }

    fn has_checksum(&self, path: &str) -> bool {
        self.0
            .array(path)
            .is_ok_and(|array| array.chain.pipeline.has_checksum())
    }

    fn fits_other_version(&self, path: &str) -> bool {
        self.0
            .find_array(path)
            .is_ok_and(|array| array.is_some_and(|array| are_in_both_versions(&array)))
    }

    fn other_file(&self, path: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let (objects, mut bytes) = (&self.0.objects, Buffer::default());
        let size = objects
            .reads(u64::MAX)
            .read(&objects.key(path), &Span::Range(range), &mut bytes)?
            .size;
        size.map(|_| bytes.to_vec())
            .ok_or_else(|| Error::invalid(format!("there is no file {path}")))
    }

    fn check_sources(&self, path: &str) -> Result<()> {
        for group in ancestors(path) {
            // An array can be read though the metadata of a group above it is damaged.
            let json = self
                .0
                .json(group, "zarr.json")
                .ok()
                .flatten()
                .filter(|json| json["node_type"] == "group");
            json.map_or(Ok(()), check_group)
                .map_err(|error| error.within(child(group, "zarr.json")))?;
        }
        let array = self.array(path)?;
        match array.each_listed(&mut |_, _| Ok(())) {
            // A public bucket may be read, and not listed.
            Err(error) if error.is_denied() => {
                probe::check_keys(array.objects, path, &array.metadata)
            }
            checked => checked,
        }
    }
}
