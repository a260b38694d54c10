//! Zarr v2 and v3, in a folder, on S3 or in a zip. zarrs decodes what our own stages cannot.

mod fallback;
mod index;
mod metadata;
mod write;
mod zip;

use std::sync::Arc;

use serde_json::Value;

use super::{Container, Location, Node, Stored, check_chunk, shown};
use crate::array::{Chunked, Dense, Storage};
use crate::layout::Format;
use crate::store::{Read, Span, child};
use crate::{Error, Result};
use metadata::Metadata;
use zip::Zipped;

pub(super) use write::create;

/// Consolidated metadata is the largest that there is.
const MAX_METADATA_BYTES: u64 = 64 << 20;

struct Root {
    location: Location,
    zip: Option<Arc<Zipped>>,
    /// `None` until it is known, and then both versions' keys are tried.
    format: Option<Format>,
}

/// Opens a Zarr store. Nothing is read yet, but a zip's directory.
pub(super) fn open(location: &Location, zipped: bool, format: Option<Format>) -> Result<Box<dyn Container>> {
    let zip = zipped.then(|| Zipped::open(location.reads.clone(), &location.key)).transpose()?.map(Arc::new);
    Ok(Box::new(Root { location: location.clone(), zip, format }))
}

impl Root {
    fn reads(&self) -> Arc<dyn Read> {
        match &self.zip {
            Some(zip) => zip.clone(),
            None => self.location.reads.clone(),
        }
    }

    fn key(&self, path: &str) -> String {
        child(self.zip.as_ref().map_or(&self.location.key, |zip| zip.root()), path)
    }

    /// One metadata file of a node, if it is there and of the store's version.
    fn json(&self, path: &str, name: &str) -> Result<Option<Value>> {
        if self.format.is_some_and(|format| (format == Format::Zarr3) != (name == "zarr.json")) {
            return Ok(None);
        }
        let (key, mut bytes) = (child(&self.key(path), name), crate::buffer::Buffer::default());
        // Only a folder could hand over an absurdly large file at once, and there a range costs nothing.
        let span = if self.zip.is_none() && self.location.store.path("").is_some() {
            Span::Range(0..MAX_METADATA_BYTES)
        } else {
            Span::Whole
        };
        if self.reads().read(&key, &span, &mut bytes)?.size.is_none() {
            return Ok(None);
        }
        metadata::parse_json(&bytes).map(Some).map_err(|why| {
            Error::invalid(format!("{} is not valid JSON: {why}", child(path, name)))
                .with_fix("restore it from a good copy")
        })
    }

    /// The metadata of an array or of a v3 group.
    fn document(&self, path: &str) -> Result<Option<Value>> {
        self.json(path, "zarr.json")?.map_or_else(|| self.json(path, ".zarray"), |json| Ok(Some(json)))
    }
}

impl Container for Root {
    fn node(&self, path: &str) -> Result<Option<Node>> {
        Ok(match self.document(path)? {
            Some(json) if json["node_type"] == "group" => Some(Node::Group),
            Some(json) => {
                Some(Node::Array(Box::new(Metadata::parse(&json).map_err(|error| error.within(shown(path)))?.meta)))
            }
            None => self.json(path, ".zgroup")?.map(|_| Node::Group),
        })
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        match &self.zip {
            Some(zip) => Ok(zip.folders(&self.key(path))),
            None => self.location.store.folders(&self.key(path)),
        }
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        let v3 = self.json(path, "zarr.json").ok()?.map(|mut json| json["attributes"].take());
        v3.or_else(|| self.json(path, ".zattrs").ok()?)?.get(name).cloned()
    }

    fn axes(&self, path: &str) -> Vec<String> {
        let names = |list: &Value| {
            let name = |axis: &Value| axis.as_str().or(axis["name"].as_str()).unwrap_or_default().to_owned();
            list.as_array().map(|list| list.iter().map(name).collect())
        };
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        let own = self.document(path).ok().flatten().and_then(|json| names(&json["dimension_names"]));
        own.or_else(|| names(&self.attribute(path, "_ARRAY_DIMENSIONS")?))
            .or_else(|| names(&super::catalog::multiscale(self, parent)?["axes"]))
            .unwrap_or_default()
    }

    fn stored(&self, path: &str) -> Result<Stored> {
        match &self.zip {
            Some(zip) => Ok(Stored { bytes: zip.size_under(&self.key(path)), objects: 1 }),
            None => Stored::of(&*self.location.store, &self.key(path)),
        }
    }

    fn dense(&self, path: &str) -> Result<Dense> {
        let json = self
            .document(path)?
            .ok_or_else(|| Error::invalid("there is no such array").with_fix("check that the store is whole"))?;
        let Metadata { meta, keys, object, chain, fill } = Metadata::parse(&json)?;
        let dtype = meta.dtype.map_err(|name| Error::invalid(format!("it holds {name} values, not numbers")))?;
        let (store, prefix) = (self.reads(), self.key(path));
        let fallback = chain.foreign().map(|name| format!("zarrs, for the {name} codec"));
        // zarrs takes a whole object, even if that is a shard.
        let (chunk, shard) = match chain.shard {
            Some(shard) if fallback.is_none() => (shard.chunk.clone(), Some(shard)),
            _ => (object.clone(), None),
        };
        check_chunk(&chunk, &meta.shape, dtype)?;
        let order = if fallback.is_some() { (0..chunk.len()).collect() } else { chain.order };
        let stored_strides = chunkbench_report::shape::strides(
            &order.iter().map(|&axis| chunk[axis]).collect::<Vec<_>>(),
            dtype.size() as u64,
        );
        let mut strides = stored_strides.clone();
        order.iter().zip(stored_strides).for_each(|(&axis, stride)| strides[axis] = stride);
        let index = index::new(store.clone(), prefix, keys, &object, shard)?;
        let decoder = if fallback.is_some() { fallback::decoder(&json, &chunk)? } else { Box::new(chain.pipeline) };
        let storage = Storage::Chunked(Chunked { chunk, strides, index, decoder });
        Ok(Dense {
            name: shown(path).to_owned(),
            shape: meta.shape,
            dtype,
            store,
            storage,
            fill: Some(fill),
            fallback,
            counted: true,
        })
    }
}
