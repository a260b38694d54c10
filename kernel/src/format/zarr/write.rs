//! Writing a Zarr store. Every chunk is written, also one that holds only the fill value.

use chunkbench_report::grid::{grid_shape, linear, nest};
use chunkbench_report::shape::{Dims, volume};
use parking_lot::Mutex;
use rayon::iter::{IntoParallelIterator, ParallelIterator};
use serde_json::{Value, json};

use super::index::ENTRY_BYTES;
use super::metadata::Keys;
use crate::Result;
use crate::codec::{Pipeline, Stage};
use crate::format::{Attributes, Destination, Encoded, Shaped, Writer};
use crate::layout::Format;
use crate::store::{Upload, child};

/// Objects that go up at once to a store that waits.
const UPLOADS: usize = 16;

struct Writing<'a> {
    to: &'a Destination<'a>,
    format: Format,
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

pub(in crate::format) fn create<'a>(to: &'a Destination, format: Format) -> Box<dyn Writer + 'a> {
    Box::new(Writing { to, format, prefix: String::new(), shard_grid: None, open: None })
}

/// A stage as a codec's name and settings.
fn codec(stage: &Stage, format: Format) -> Value {
    let v3 = format == Format::Zarr3;
    let (name, mut settings) = match *stage {
        Stage::Shuffle(size) => (if v3 { "numcodecs.shuffle" } else { "shuffle" }, json!({"elementsize": size})),
        Stage::Gzip(level) => ("gzip", json!({"level": level})),
        Stage::Zstd(level) if v3 => ("zstd", json!({"level": level, "checksum": false})),
        Stage::Zstd(level) => ("zstd", json!({"level": level})),
        Stage::Blosc(blosc, size) => {
            let mut settings =
                json!({"cname": blosc.inner, "clevel": blosc.level, "shuffle": blosc.shuffle as u8, "blocksize": 0});
            if v3 {
                settings["shuffle"] = ["noshuffle", "shuffle", "bitshuffle"][blosc.shuffle as usize].into();
                settings["typesize"] = size.into();
            }
            ("blosc", settings)
        }
        _ => unreachable!("a layout is checked before it is written"),
    };
    if v3 {
        return json!({"name": name, "configuration": settings});
    }
    settings["id"] = name.into();
    settings
}

impl Writing<'_> {
    fn put(&self, path: &str, name: &str, json: &Value) -> Result<()> {
        self.to.store.put(&child(&child(self.to.key, path), name), format!("{json:#}").as_bytes())
    }

    fn key(&self, cell: &[u64]) -> String {
        let v3 = self.format == Format::Zarr3;
        Keys { lettered: v3, separator: if v3 { '/' } else { '.' } }.key(&self.prefix, cell)
    }

    fn close_shard(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), Shard::finish)
    }
}

/// Writes objects in parallel: on the workers, or on more threads than those if the store waits.
fn each<T: Send>(to: &Destination, objects: Vec<T>, write: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    let write = |object| to.bench.stop.check().and_then(|()| write(object));
    if objects.len() <= 1 {
        return objects.into_iter().try_for_each(write);
    }
    if !to.store.waits() {
        return to.bench.pool.install(|| objects.into_par_iter().try_for_each(write));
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

impl Writer for Writing<'_> {
    fn group(&mut self, path: &str, attributes: &Attributes) -> Result<()> {
        if self.format == Format::Zarr3 {
            return self.put(
                path,
                "zarr.json",
                &json!({"zarr_format": 3, "node_type": "group", "attributes": attributes}),
            );
        }
        self.put(path, ".zgroup", &json!({"zarr_format": 2}))?;
        if attributes.is_empty() { Ok(()) } else { self.put(path, ".zattrs", &json!(attributes)) }
    }

    fn array(&mut self, &Shaped { path, shape, dtype, layout, attributes }: &Shaped) -> Result<Pipeline> {
        self.close_shard()?;
        let chunk = layout.chunks.as_deref().unwrap_or(shape);
        self.prefix = child(self.to.key, path);
        self.shard_grid = layout.shards.as_ref().map(|shard| grid_shape(shard, chunk));
        let pipeline = Pipeline::new(&layout.codec, dtype, Stage::Gzip);
        let mut codecs: Vec<Value> = pipeline.0.iter().map(|stage| codec(stage, self.format)).collect();
        if self.format == Format::Zarr2 {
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
            return Ok(pipeline);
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
        self.put(path, "zarr.json", &metadata)?;
        Ok(pipeline)
    }

    fn chunks(&mut self, chunks: Vec<Encoded>) -> Result<()> {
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

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.close_shard()
    }
}
