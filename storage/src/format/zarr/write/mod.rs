//! Writes a Zarr store: first the chunks of each array, and at the end all metadata.
//!
//! Every chunk that the writer is given is stored, also one that holds only the fill value.
//!
//! The original is the dataset that is being copied. A cell is a chunk's index in the grid of
//! chunks.
//!
//! An object is what one key holds, such as a chunk or a shard. A stage is one step of encoding a
//! chunk, such as a shuffle or a compressor. A pipeline is a list of stages.

mod copy;
mod finish;
mod plan;
mod refusals;
mod target;

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::nest;
use rayon::iter::{IntoParallelIterator, ParallelIterator};

use super::documents::Documents;
use super::metadata::ZarrMetadata;
use super::node_name;
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::format::{Destination, Encoded, Siblings, Writer};
use crate::parallel;
use crate::{Error, Result};
use copy::{ObjectCopy, copy};
use plan::MetadataPlan;
use target::{ArrayWriter, OpenShard};

pub(super) use refusals::refusals;

/// How many objects are listed before they are copied, which bounds the memory for the list.
const COPY_BATCH: usize = if cfg!(test) { 5 } else { 4096 };

/// How many chunks [`Writer::put_values`] encodes before it stores them.
const ENCODE_BATCH: usize = if cfg!(test) { 3 } else { 2048 };

/// A Zarr store that is being written.
struct ZarrWriter<'a> {
    to: &'a Destination<'a>,
    /// Decides the metadata of each array and group.
    plan: Arc<MetadataPlan<'a>>,
    /// The array that is being written, or `None` before the first.
    target: Option<ArrayWriter<'a>>,
    /// The shard of `target` that got the latest chunks. Its upload stays open, since more chunks
    /// may come for it.
    open: Option<OpenShard<'a>>,
}

/// Fails if the metadata of any node could not be written, so that the user learns this before any
/// values are copied.
pub(super) fn check(
    dataset: &DatasetMeta,
    version: FormatName,
    original: Option<&Documents>,
) -> Result<()> {
    let plan = MetadataPlan::new(dataset, version, original)?;
    for node in &dataset.nodes {
        plan.node(node)
            .map_err(|error| error.within(node_name(&node.path)))?;
    }
    Ok(())
}

/// Makes the writer of a new store, which has written nothing yet. It fails if Zarr cannot hold the
/// dataset.
pub(super) fn create<'a>(
    to: &'a Destination,
    dataset: &'a DatasetMeta,
    version: FormatName,
    original: Option<&'a Documents>,
) -> Result<Box<dyn Writer + 'a>> {
    let mut refused = refusals(dataset, version);
    if original.is_none()
        && let Some(file) = dataset.other_files.first()
    {
        refused.push(format!(
            "the file {} has no store to be copied from",
            file.path
        ));
    }
    if let Some(refusal) = refused.first() {
        return Err(Error::invalid(refusal)
            .with_fix("choose another --format, or remove it from a copy of INPUT"));
    }
    let plan = Arc::new(MetadataPlan::new(dataset, version, original)?);
    Ok(Box::new(ZarrWriter {
        to,
        plan,
        target: None,
        open: None,
    }))
}

/// Calls `write` for each object in parallel, until the work is told to stop. It uses the
/// workspace's pool of threads. If the store has a network's latency, it uses more threads, so that
/// many requests wait at once.
fn each<T: Send>(
    to: &Destination,
    objects: Vec<T>,
    write: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let write = |object| to.workspace.stop.check().and_then(|()| write(object));
    if to.store.waits_for_network() || objects.len() <= 1 {
        parallel::each(to.workspace.most_in_flight(), objects, write)
    } else {
        to.workspace
            .pool
            .install(|| objects.into_par_iter().try_for_each(write))
    }
}

impl<'a> ZarrWriter<'a> {
    /// Makes the array at `path` the one that is being written, after flushing any other.
    fn switch_to(&mut self, path: &str) -> Result<&ArrayWriter<'a>> {
        if self
            .target
            .as_ref()
            .is_some_and(|target| target.path != path)
        {
            self.flush()?;
        }
        let target = match self.target.take().filter(|target| target.path == path) {
            Some(target) => target,
            None => ArrayWriter::new(
                self.to,
                path,
                ZarrMetadata::parse(self.plan.array(path)?.json)?,
            )?,
        };
        Ok(self.target.insert(target))
    }
}

impl Writer for ZarrWriter<'_> {
    fn siblings(&self) -> Option<Siblings<'_>> {
        let to = self.to;
        let plan = &self.plan;
        Some(Box::new(move || {
            Box::new(ZarrWriter {
                to,
                plan: plan.clone(),
                target: None,
                open: None,
            })
        }))
    }

    fn start_array(&mut self, path: &str) -> Result<Pipeline> {
        self.flush()?;
        Ok(self.switch_to(path)?.pipeline())
    }

    fn put_chunks(&mut self, chunks: Vec<Encoded>) -> Result<()> {
        let target = self.target.as_ref().expect("an array was started");
        let Some(shards) = &target.shards else {
            return each(self.to, chunks, |chunk| target.put_chunk(&chunk));
        };
        let shard_of = |chunk: &Encoded| nest(&chunk.cell, &shards.grid).0;
        let add = |shard: &mut OpenShard, chunks: &[Encoded]| {
            chunks.iter().try_for_each(|chunk| shard.add(shards, chunk))
        };
        // A run is the consecutive chunks of one shard. The first run may continue the open shard,
        // and the last run's shard stays open. The shards in between are written whole, in
        // parallel.
        let mut runs: Vec<&[Encoded]> =
            chunks.chunk_by(|a, b| shard_of(a) == shard_of(b)).collect();
        if let Some(open) = &mut self.open
            && let Some(first) = chunks.first()
            && shard_of(first) == open.cell
        {
            add(open, runs.remove(0))?;
        }
        let Some(last) = runs.pop() else {
            return Ok(());
        };
        if let Some(open) = self.open.take() {
            open.finish(shards)?;
        }
        each(self.to, runs, |run| {
            let mut shard = target.open_shard(shards, shard_of(&run[0]))?;
            add(&mut shard, run)?;
            shard.finish(shards)
        })?;
        let shard = target.open_shard(shards, shard_of(&last[0]))?;
        add(self.open.insert(shard), last)
    }

    fn put_values(&mut self, path: &str, region: &[Range<u64>], values: &Values) -> Result<()> {
        let target = self.switch_to(path)?;
        let mut cells = target.cells(region).peekable();
        while cells.peek().is_some() {
            let batch: Vec<_> = cells.by_ref().take(ENCODE_BATCH).collect();
            let target = self.switch_to(path)?;
            let chunks = target.encode(&batch, region, values)?;
            self.put_chunks(chunks)?;
        }
        // Let each thread of the pool free the large buffers that it has kept for reuse.
        self.to
            .workspace
            .pool
            .broadcast(|_| Buffer::release_large());
        Ok(())
    }

    fn copy_array(&mut self, path: &str, progress: &(dyn Fn(u64) + Sync)) -> Result<bool> {
        self.flush()?;
        let planned = self.plan.array(path)?;
        let Some(original) = self.plan.original.filter(|_| planned.can_be_copied) else {
            return Ok(false);
        };
        let array = original.open_array(path)?;
        let keys = ZarrMetadata::parse(planned.json)?.keys;
        let mut batch = Vec::new();
        array.each_object(&mut |cell, bytes| {
            batch.push(ObjectCopy {
                from: array.metadata.keys.key(path, &cell),
                to: keys.key(path, &cell),
                bytes,
            });
            if batch.len() < COPY_BATCH {
                Ok(())
            } else {
                copy(array.objects, self.to, std::mem::take(&mut batch), progress)
            }
        })?;
        copy(array.objects, self.to, batch, progress)?;
        Ok(true)
    }

    fn flush(&mut self) -> Result<()> {
        let open = self.open.take();
        if let Some(open) = open
            && let Some(target) = &self.target
            && let Some(shards) = &target.shards
        {
            open.finish(shards)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()?;
        if let Some(original) = self.plan.original {
            let files = self.plan.dataset.other_files.iter();
            let batch = files.map(|file| ObjectCopy {
                from: file.path.clone(),
                to: file.path.clone(),
                bytes: file.bytes,
            });
            copy(&original.objects, self.to, batch.collect(), &|_| {})?;
        }
        finish::write_metadata(&self.plan, self.to)
    }
}
