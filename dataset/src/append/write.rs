//! Writes the tails of a store's arrays into scratch, as the chunks and shards that the store will
//! have. A *tail* starts at the edge of a chunk or a shard, so it can be cut up as an array of its
//! own.

use std::collections::HashMap;
use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::grid::whole;
use chunkbench_storage::codec::Pipeline;
use chunkbench_storage::format::{Destination, Encoded, Writer, shown};

use super::part::Steps;
use crate::Result;
use crate::apply::{memory_needs, number_type};
use crate::contents::{BoxReader, DatasetContents};
use crate::rewrite::{ArrayWriting, Watcher, rechunking};

/// Takes the chunks of a tail, and passes them on as those of the whole array.
struct TailWriter<'a> {
    of_whole: &'a mut dyn Writer,
    steps: &'a Steps,
    /// The chunks before the tail, along its axis.
    chunks_before: u64,
}

impl Writer for TailWriter<'_> {
    fn start_array(&mut self, path: &str) -> Result<Pipeline> {
        self.of_whole.start_array(path)
    }

    fn put_chunks(&mut self, mut chunks: Vec<Encoded>) -> Result<()> {
        for chunk in &mut chunks {
            chunk.cell[self.steps.axis] += self.chunks_before;
        }
        self.of_whole.put_chunks(chunks)
    }

    fn put_values(&mut self, path: &str, region: &[Range<u64>], values: &Values) -> Result<()> {
        self.of_whole
            .put_values(path, &self.steps.in_whole(region), values)
    }

    fn copy_array(&mut self, _: &str, _: &(dyn Fn(u64) + Sync)) -> Result<bool> {
        Ok(false)
    }

    fn flush(&mut self) -> Result<()> {
        self.of_whole.flush()
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()
    }
}

/// Follows no progress.
struct Unwatched;

impl Watcher for Unwatched {}

fn write_tail(
    tails: &dyn DatasetContents,
    path: &str,
    array: &ArrayMeta,
    to: &Destination,
    writer: &mut dyn Writer,
) -> Result<()> {
    let workspace = to.workspace;
    let Some(dtype) = number_type(array) else {
        return BoxReader::of_whole_chunks(tails, path, array).read(
            &whole(&array.shape),
            &mut |region, values| {
                workspace.stop.check()?;
                writer.put_values(path, region, &values)
            },
        );
    };
    let source = tails.numbers(path)?;
    let read_unit = source.read_unit();
    let is_remote = to.store.waits_for_network();
    let needs = memory_needs(
        array,
        dtype,
        &read_unit,
        None,
        tails.memory_limit(),
        is_remote,
    );
    let memory = needs.block_memory(
        workspace.memory,
        workspace.pool.current_num_threads() as u64,
    );
    let passes = rechunking(&array.shape, dtype, &read_unit, &array.layout).plan(memory);
    ArrayWriting::whole(path, array, &*source, &passes).run(to, writer, &mut Unwatched)?;
    Ok(())
}

/// Writes every array of `tails`. `steps` says where each lies in the arrays that `of_whole` writes.
pub(super) fn write_tails(
    tails: &dyn DatasetContents,
    steps: &HashMap<String, Steps>,
    to: &Destination,
    of_whole: &mut dyn Writer,
) -> Result<()> {
    for (path, array) in tails
        .meta()
        .arrays()
        .filter(|(_, array)| !array.shape.contains(&0))
    {
        let steps = &steps[path];
        let chunk_steps = array
            .layout
            .chunks
            .as_ref()
            .map_or(1, |chunk| chunk[steps.axis]);
        let mut writer = TailWriter {
            of_whole,
            steps,
            chunks_before: steps.range.start / chunk_steps,
        };
        write_tail(tails, path, array, to, &mut writer)
            .and_then(|()| writer.flush())
            .map_err(|error| error.within(format!("writing {}", shown(path))))?;
    }
    Ok(())
}
