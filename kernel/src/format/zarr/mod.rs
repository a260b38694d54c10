//! Zarr v2 and v3, in a folder, on S3 or in a zip. zarrs decodes what our own stages cannot.

mod capped;
mod fallback;
mod index;
mod metadata;
mod write;
mod zip;

use std::sync::Arc;

use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::volume;
use serde_json::Value;

use super::{Container, Found, Location, Stored, not_numbers, shown};
use super::{Destination, Engine, Format, Writer};
use crate::format::limits::check_chunk;
use crate::read::array::{Chunked, Dense, Storage};
use crate::store::{MAX_METADATA_BYTES, Read, child};
use crate::{Error, Result};
use capped::{Capped, Objects};
use chunkbench_model::codec::Codec;
use chunkbench_model::dataset::Dataset;
use chunkbench_model::layout::FormatName;
use metadata::Metadata;
use zip::Zipped;

pub(crate) use metadata::parse_json;

/// More than the headers of a chunk and its entry in a shard's index ever take.
const CHUNK_OVERHEAD_BYTES: u64 = 256;

struct Root {
    location: Location,
    zip: Option<Arc<Zipped>>,
    /// `None` until it is known, and then both versions' keys are tried.
    format: Option<FormatName>,
}

/// Zarr in one of its versions.
pub(super) struct Zarr(pub(super) FormatName);

impl Format for Zarr {
    fn default_codec(&self) -> Codec {
        if self.0 == FormatName::Zarr2 { Codec::new("blosc-lz4", Some(5)) } else { Codec::new("zstd", Some(3)) }
    }

    fn extension(&self) -> &'static str {
        "zarr"
    }

    fn open(&self, location: &Location, _: Engine) -> Result<Box<dyn Container>> {
        open(location, Some(self.0))
    }

    fn create<'a>(
        &self,
        to: &'a Destination,
        dataset: &'a Dataset,
        _: Option<&'a dyn Container>,
    ) -> Result<Box<dyn Writer + 'a>> {
        Ok(write::create(to, dataset))
    }
}

/// Opens a Zarr store. Nothing is read yet, but a zip's directory.
pub(super) fn open(location: &Location, format: Option<FormatName>) -> Result<Box<dyn Container>> {
    let zip = location.zipped.then(|| Zipped::open(location.reads.clone(), &location.key)).transpose()?.map(Arc::new);
    Ok(Box::new(Root { location: location.clone(), zip, format }))
}

impl Root {
    /// The store's objects, each of which may have at most this many bytes.
    fn reads(&self, most: u64) -> Capped {
        let objects = match &self.zip {
            Some(zip) => Objects::Zip(zip.clone()),
            None => Objects::Store(self.location.reads.clone()),
        };
        Capped { objects, most }
    }

    /// A node's place on the disk, if the store is a folder.
    fn folder(&self, path: &str) -> Option<std::path::PathBuf> {
        self.location.store.path(&self.key(path)).filter(|_| self.zip.is_none())
    }

    fn key(&self, path: &str) -> String {
        child(self.zip.as_ref().map_or(&self.location.key, |zip| zip.root()), path)
    }

    /// One metadata file of a node, if it is there and of the store's version.
    fn json(&self, path: &str, name: &str) -> Result<Option<Value>> {
        if self.format.is_some_and(|format| (format == FormatName::Zarr3) != (name == "zarr.json")) {
            return Ok(None);
        }
        let Some(bytes) = self.reads(MAX_METADATA_BYTES).get(&child(&self.key(path), name))? else { return Ok(None) };
        parse_json(&bytes).map(Some).map_err(|why| {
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
    fn node(&self, path: &str) -> Result<Option<Found>> {
        Ok(match self.document(path)? {
            Some(json) if json["node_type"] == "group" => Some(Found::Group),
            Some(json) => {
                Some(Found::Array(Box::new(Metadata::parse(&json).map_err(|error| error.within(shown(path)))?.meta)))
            }
            None => self.json(path, ".zgroup")?.map(|_| Found::Group),
        })
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        match &self.zip {
            Some(zip) => Ok(zip.folders(&self.key(path))),
            None => self.location.store.folders(&self.key(path)),
        }
    }

    fn identity(&self, path: &str) -> Option<String> {
        Some(self.folder(path)?.canonicalize().ok()?.display().to_string())
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        let v3 = self.json(path, "zarr.json").ok()?.and_then(|mut json| Some(json.get_mut("attributes")?.take()));
        v3.or_else(|| self.json(path, ".zattrs").ok()?)?.get(name).cloned()
    }

    fn axes(&self, path: &str) -> Vec<String> {
        let names = |list: &Value| {
            let name = |axis: &Value| axis.as_str().unwrap_or_default().to_owned();
            list.as_array().map(|list| list.iter().map(name).collect())
        };

        let own = self.document(path).ok().flatten().and_then(|json| names(&json["dimension_names"]));
        own.or_else(|| names(&self.attribute(path, "_ARRAY_DIMENSIONS")?)).unwrap_or_default()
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
        let Metadata { meta, mut keys, object, chain, fill } = Metadata::parse(&json)?;
        let dtype = meta.dtype.map_err(|name| not_numbers("it", &name))?;
        // Early writers of nested keys did not say so, and then every chunk would seem to be missing.
        let unsaid = meta.layout.format == FormatName::Zarr2 && json["dimension_separator"].is_null();
        if unsaid && self.folder(&child(path, "0")).is_some_and(|first| first.is_dir()) {
            keys.separator = '/';
        }
        let fallback = chain.foreign().map(|name| format!("zarrs, for the {name} codec"));
        let shard = chain.shard.filter(|shard| shard.indexed);
        let chunk = shard.as_ref().map_or(&object, |shard| &shard.chunk).clone();
        check_chunk(&chunk, &meta.shape, dtype)?;
        let chunks = volume(&grid_shape(&object, meta.layout.chunks.as_ref().unwrap_or(&object)));
        let most = fallback::most_encoded(volume(&object)).saturating_add(chunks.saturating_mul(CHUNK_OVERHEAD_BYTES));
        let (store, prefix): (Arc<dyn Read>, _) = (Arc::new(self.reads(most)), self.key(path));
        let order = if fallback.is_some() { (0..chunk.len()).collect() } else { chain.order };
        let stored_strides = chunkbench_model::shape::strides(
            &order.iter().map(|&axis| chunk[axis]).collect::<Vec<_>>(),
            dtype.size() as u64,
        );
        let mut strides = stored_strides.clone();
        order.iter().zip(stored_strides).for_each(|(&axis, stride)| strides[axis] = stride);
        let index = index::new(store.clone(), prefix, keys, &object, shard)?;
        let decoder = if fallback.is_some() {
            fallback::decoder(json, chain.chunk_codecs, &chunk, dtype)?
        } else {
            Box::new(chain.pipeline)
        };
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
