//! Writing a Zarr store. Every chunk that it is given is written, also one that holds only the fill value.

mod copy;
mod finish;
mod plan;
mod refusals;
mod target;

use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::nest;
use rayon::iter::{IntoParallelIterator, ParallelIterator};

use super::metadata::Metadata;
use super::node_name;
use super::root::Root;
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::format::{Destination, Encoded, Writer};
use crate::parallel;
use crate::{Error, Result};
use copy::{Move, copy};
use plan::Plan;
use target::{OpenShard, Target};

pub(super) use refusals::refusals;

/// The objects that are listed before they are copied.
const COPY_BATCH: usize = if cfg!(test) { 5 } else { 4096 };

/// The chunks of other values than numbers that are encoded before they are stored.
const ENCODE_BATCH: usize = if cfg!(test) { 3 } else { 2048 };

struct ZarrWriter<'a> {
    to: &'a Destination<'a>,
    plan: Plan<'a>,
    target: Option<Target<'a>>,
    /// A shard of that array for which more chunks may come.
    open: Option<OpenShard<'a>>,
}

/// Fails if any node's metadata could not be written in the end.
pub(super) fn check(
    dataset: &DatasetMeta,
    version: FormatName,
    original: Option<&Root>,
) -> Result<()> {
    let plan = Plan::new(dataset, version, original)?;
    dataset.nodes.iter().try_for_each(|node| {
        plan.node(node)
            .map(drop)
            .map_err(|error| error.within(node_name(&node.path)))
    })
}

/// Writes nothing yet.
pub(super) fn create<'a>(
    to: &'a Destination,
    dataset: &'a DatasetMeta,
    version: FormatName,
    original: Option<&'a Root>,
) -> Result<Box<dyn Writer + 'a>> {
    let no_source = dataset.other_files.first().filter(|_| original.is_none());
    let no_source =
        no_source.map(|file| format!("the file {} has no store to be copied from", file.path));
    if let Some(refusal) = refusals(dataset, version).into_iter().next().or(no_source) {
        return Err(Error::invalid(refusal)
            .with_fix("choose another --format, or remove it from a copy of INPUT"));
    }
    let plan = Plan::new(dataset, version, original)?;
    Ok(Box::new(ZarrWriter {
        to,
        plan,
        target: None,
        open: None,
    }))
}

/// Writes objects in parallel: on the workers, or on more threads than those if the store waits.
fn each<T: Send>(
    to: &Destination,
    objects: Vec<T>,
    write: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let write = |object| to.workspace.stop.check().and_then(|()| write(object));
    if to.store.waits() || objects.len() <= 1 {
        parallel::each(parallel::IN_FLIGHT, objects, write)
    } else {
        to.workspace
            .pool
            .install(|| objects.into_par_iter().try_for_each(write))
    }
}

impl<'a> ZarrWriter<'a> {
    fn turn_to(&mut self, path: &str) -> Result<&Target<'a>> {
        if self
            .target
            .as_ref()
            .is_some_and(|target| target.path != path)
        {
            self.flush()?;
        }
        let target = match self.target.take().filter(|target| target.path == path) {
            Some(target) => target,
            None => Target::new(self.to, path, Metadata::parse(self.plan.array(path)?.json)?)?,
        };
        Ok(self.target.insert(target))
    }
}

impl Writer for ZarrWriter<'_> {
    fn start_array(&mut self, path: &str) -> Result<Pipeline> {
        self.flush()?;
        Ok(self.turn_to(path)?.pipeline())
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
        let mut runs: Vec<&[Encoded]> =
            chunks.chunk_by(|a, b| shard_of(a) == shard_of(b)).collect();
        if let Some(open) = self.open.as_mut().filter(|open| {
            chunks
                .first()
                .is_some_and(|first| shard_of(first) == open.cell)
        }) {
            add(open, runs.remove(0))?;
        }
        let Some(last) = runs.pop() else {
            return Ok(());
        };
        self.open
            .take()
            .map_or(Ok(()), |open| open.finish(shards))?;
        each(self.to, runs, |run| {
            let mut shard = target.open_shard(shards, shard_of(&run[0]))?;
            add(&mut shard, run)?;
            shard.finish(shards)
        })?;
        add(
            self.open
                .insert(target.open_shard(shards, shard_of(&last[0]))?),
            last,
        )
    }

    fn put_values(&mut self, path: &str, region: &[Range<u64>], values: &Values) -> Result<()> {
        let mut cells = self.turn_to(path)?.cells(region).peekable();
        while cells.peek().is_some() {
            let batch: Vec<_> = cells.by_ref().take(ENCODE_BATCH).collect();
            let chunks = self.turn_to(path)?.encode(&batch, region, values)?;
            self.put_chunks(chunks)?;
        }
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
        let (array, keys, mut moves) = (
            original.array(path)?,
            Metadata::parse(planned.json)?.keys,
            Vec::new(),
        );
        array.each_object(&mut |cell, bytes| {
            moves.push(Move {
                from: array.metadata.keys.key(path, &cell),
                to: keys.key(path, &cell),
                bytes,
            });
            if moves.len() < COPY_BATCH {
                Ok(())
            } else {
                copy(array.objects, self.to, std::mem::take(&mut moves), progress)
            }
        })?;
        copy(array.objects, self.to, moves, progress).map(|()| true)
    }

    fn flush(&mut self) -> Result<()> {
        let shards = self
            .target
            .as_ref()
            .and_then(|target| target.shards.as_ref());
        self.open
            .take()
            .zip(shards)
            .map_or(Ok(()), |(open, shards)| open.finish(shards))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()?;
        if let Some(Root(original)) = self.plan.original {
            let files = self.plan.dataset.other_files.iter();
            let moves = files.map(|file| Move {
                from: file.path.clone(),
                to: file.path.clone(),
                bytes: file.bytes,
            });
            copy(&original.objects, self.to, moves.collect(), &|_| {})?;
        }
        finish::write_metadata(&self.plan, self.to)
    }
}
