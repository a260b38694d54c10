//! ZarrWriter a Zarr store. Every chunk is written, also one that holds only the fill value.

use chunkbench_model::grid::{grid_shape, linear, nest};
use chunkbench_model::shape::{Dims, volume};
use parking_lot::Mutex;
use rayon::iter::{IntoParallelIterator, ParallelIterator};
use serde_json::{Value, json};

use super::index::ENTRY_BYTES;
use super::metadata::Keys;
use crate::Result;
use crate::codec::{self, Pipeline};
use crate::format::{Destination, Encoded, Writer};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, Dataset};

type Attributes = serde_json::Map<String, Value>;
use crate::store::{Upload, child};
use chunkbench_model::layout::FormatName;

/// Objects that go up at once to a store that waits.
const UPLOADS: usize = 16;

struct ZarrWriter<'a> {
    to: &'a Destination<'a>,
    dataset: &'a Dataset,
    format: FormatName,
    /// The array's key, and the chunks of one shard along each axis.
    prefix: String,
    shard_grid: Option<Dims>,
    /// A shard for which more chunks may come.
    open: Option<Shard<'a>>,
}

struct Shard<'a> {
    cell: Dims,
    upload: Box<dyn Upload + 'a>,
    len: u64,
    index: Vec<u8>,
}

impl<'a> Shard<'a> {
    fn start(to: &Destination<'a>, key: &str, cell: Dims, grid: &[u64]) -> Result<Self> {
        Ok(Self {
            cell,
            upload: to.store.create(key)?,
            len: 0,
            index: vec![0xFF; (volume(grid) * ENTRY_BYTES) as usize],
        })
    }

    fn add(&mut self, grid: &[u64], chunks: Vec<Encoded>) -> Result<()> {
        for Encoded { cell, bytes, gap, .. } in chunks {
            if gap > 0 && self.len > 0 {
                self.upload.append(&vec![0; gap as usize])?;
                self.len += gap;
            }
            let entry = &mut self.index[(linear(&nest(&cell, grid).1, grid) * ENTRY_BYTES) as usize..];
            entry[..8].copy_from_slice(&self.len.to_le_bytes());
            entry[8..16].copy_from_slice(&(bytes.len() as u64).to_le_bytes());
            self.upload.append(&bytes)?;
            self.len += bytes.len() as u64;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.index.extend(crc32c::crc32c(&self.index).to_le_bytes());
        self.upload.append(&self.index)?;
        self.upload.finish()
    }
}

pub(super) fn create<'a>(to: &'a Destination, dataset: &'a Dataset) -> Box<dyn Writer + 'a> {
    Box::new(ZarrWriter { to, dataset, format: dataset.format, prefix: String::new(), shard_grid: None, open: None })
}

/// A stage as a codec's name and settings.
fn spell((name, mut settings): (&str, Value), format: FormatName) -> Value {
    let v3 = format == FormatName::Zarr3;
    if v3 {
        return json!({"name": name, "configuration": settings});
    }
    settings["id"] = name.into();
    settings
}

impl ZarrWriter<'_> {
    fn put(&self, path: &str, name: &str, json: &Value) -> Result<()> {
        self.to.store.put(&child(&child(self.to.key, path), name), format!("{json:#}").as_bytes())
    }

    fn key(&self, cell: &[u64]) -> String {
        let v3 = self.format == FormatName::Zarr3;
        Keys { lettered: v3, separator: if v3 { '/' } else { '.' } }.key(&self.prefix, cell)
    }

    fn close_shard(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), Shard::finish)
    }
}

/// Writes objects in parallel: on the workers, or on more threads than those if the store waits.
fn each<T: Send>(to: &Destination, objects: Vec<T>, write: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    let write = |object| to.workspace.stop.check().and_then(|()| write(object));
    if objects.len() <= 1 {
        return objects.into_iter().try_for_each(write);
    }
    if !to.store.waits() {
        return to.workspace.pool.install(|| objects.into_par_iter().try_for_each(write));
    }
    let (threads, left) = (UPLOADS.min(objects.len()), Mutex::new((objects.into_iter(), Ok(()))));
    let next = || Some(left.lock()).filter(|left| left.1.is_ok())?.0.next();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                if let Err(error) = std::iter::from_fn(next).try_for_each(write) {
                    left.lock().1 = Err(error);
                }
            });
        }
    });
    left.into_inner().1
}

impl ZarrWriter<'_> {
    fn group(&mut self, path: &str, attributes: &Attributes) -> Result<()> {
        if self.format == FormatName::Zarr3 {
            return self.put(
                path,
                "zarr.json",
                &json!({"zarr_format": 3, "node_type": "group", "attributes": attributes}),
            );
        }
        self.put(path, ".zgroup", &json!({"zarr_format": 2}))?;
        if attributes.is_empty() { Ok(()) } else { self.put(path, ".zattrs", &json!(attributes)) }
    }

    fn array(
        &mut self,
        path: &str,
        ArrayMeta { shape, layout, data_type, .. }: &ArrayMeta,
        attributes: &Attributes,
    ) -> Result<()> {
        let (shape, dtype) = (&shape[..], data_type.number().expect("it holds numbers"));
        let chunk = layout.chunks.as_deref().unwrap_or(shape);
        let pipeline = codec::pipeline(&layout.codec, dtype, self.format)?;
        let mut codecs: Vec<Value> =
            pipeline.encoders().filter_map(|stage| Some(spell(stage.zarr_codec(self.format)?, self.format))).collect();
        if self.format == FormatName::Zarr2 {
            let filters = layout.codec.shuffle.then(|| [codecs.remove(0)]);
            let typestr = format!("{}{}{}", if dtype.size() == 1 { '|' } else { '<' }, dtype.kind(), dtype.size());
            let metadata = json!({
                "zarr_format": 2, "shape": shape, "chunks": chunk, "dtype": typestr, "fill_value": 0, "order": "C",
                "filters": filters, "compressor": codecs.pop(), "dimension_separator": ".",
            });
            self.put(path, ".zarray", &metadata)?;
            if !attributes.is_empty() {
                self.put(path, ".zattrs", &json!(attributes))?;
            }
            return Ok(());
        }
        let bytes = json!({"name": "bytes", "configuration": {"endian": "little"}});
        codecs.insert(0, bytes.clone());
        if layout.shards.is_some() {
            let settings = json!({"chunk_shape": chunk, "codecs": codecs, "index_codecs": [bytes, {"name": "crc32c"}], "index_location": "end"});
            codecs = vec![json!({"name": "sharding_indexed", "configuration": settings})];
        }
        let metadata = json!({
            "zarr_format": 3, "node_type": "array", "shape": shape, "data_type": dtype.to_string(), "fill_value": 0,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": layout.shards.as_deref().unwrap_or(chunk)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "codecs": codecs, "attributes": attributes,
        });
        self.put(path, "zarr.json", &metadata)
    }
}

impl Writer for ZarrWriter<'_> {
    fn start_array(&mut self, path: &str) -> Result<Pipeline> {
        self.close_shard()?;
        let array = self.dataset.node(path).and_then(|node| node.array()).expect("the dataset has the array");
        let layout = &array.layout;
        self.prefix = child(self.to.key, path);
        self.shard_grid =
            layout.shards.as_ref().zip(layout.chunks.as_ref()).map(|(shard, chunk)| grid_shape(shard, chunk));
        codec::pipeline(&layout.codec, array.data_type.number().expect("it holds numbers"), self.format)
    }

    fn put_chunks(&mut self, chunks: Vec<Encoded>) -> Result<()> {
        let Some(grid) = self.shard_grid.clone() else {
            let keyed: Vec<_> = chunks.into_iter().map(|chunk| (self.key(&chunk.cell), chunk.bytes)).collect();
            let store = self.to.store;
            return each(self.to, keyed, |(key, bytes)| store.put(&key, &bytes));
        };
        let mut shards: Vec<(Dims, Vec<Encoded>)> = Vec::new();
        for chunk in chunks {
            let cell = nest(&chunk.cell, &grid).0;
            match shards.last_mut() {
                Some((last, chunks)) if *last == cell => chunks.push(chunk),
                _ => shards.push((cell, vec![chunk])),
            }
        }
        if let Some(open) = self.open.as_mut().filter(|open| shards.first().is_some_and(|(cell, _)| *cell == open.cell))
        {
            open.add(&grid, shards.remove(0).1)?;
        }
        let Some((cell, chunks)) = shards.pop() else { return Ok(()) };
        self.close_shard()?;
        let (to, keyed) = (self.to, shards.into_iter().map(|(cell, chunks)| (self.key(&cell), cell, chunks)).collect());
        each(to, keyed, |(key, cell, chunks)| {
            let mut shard = Shard::start(to, &key, cell, &grid)?;
            shard.add(&grid, chunks)?;
            shard.finish()
        })?;
        let last = Shard::start(to, &self.key(&cell), cell, &grid)?;
        self.open.insert(last).add(&grid, chunks)
    }

    fn flush(&mut self) -> Result<()> {
        self.close_shard()
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.close_shard()?;
        for node in self.dataset.nodes.iter().rev() {
            let json = |value: &AttributeValue| {
                if let AttributeValue::Json(json) = value { json.clone() } else { Value::Null }
            };
            let attributes =
                node.attributes.iter().map(|attribute| (attribute.name.clone(), json(&attribute.value))).collect();
            match node.array() {
                Some(array) => self.array(&node.path, array, &attributes)?,
                None => self.group(&node.path, &attributes)?,
            }
        }
        Ok(())
    }
}
