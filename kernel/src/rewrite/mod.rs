//! Writing a layout from a source, a slab at a time, and checking what was written.

mod feed;
mod target;

use std::time::Instant;

use chunkbench_model::data_type::Value;
use chunkbench_model::dataset::{ArrayMeta, Dataset, Node, NodeKind};
use chunkbench_model::grid::Selection;

use crate::convention::{StoredArray, anndata};
use crate::format::{self, Destination, Engine, Location, Stored};
use crate::source::{Data, Slab, stream};
use crate::{Error, Result};
use feed::Feed;
use target::{TargetArray, parts};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Written {
    pub(crate) stored: Stored,
    /// The time to encode and store, without that to get the values from the source.
    pub(crate) seconds: f64,
    /// The values that were written, before and after encoding.
    pub(crate) value_bytes: u64,
    pub(crate) encoded_bytes: u64,
}

impl Written {
    fn time<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let (start, outcome) = (Instant::now(), step());
        self.seconds += start.elapsed().as_secs_f64();
        outcome
    }
}

/// A dataset that holds only this array, as AnnData would write it.
fn dataset_of(array: &StoredArray, parts: &[TargetArray]) -> Dataset {
    let describe = |TargetArray { source, layout, .. }: &TargetArray| ArrayMeta {
        shape: source.shape().into(),
        max_shape: None,
        axes: Vec::new(),
        data_type: source.dtype().into(),
        fill: (layout.format != chunkbench_model::layout::FormatName::Hdf5)
            .then(|| Value::Bytes(vec![0; source.dtype().size()])),
        layout: layout.clone(),
    };
    let layout = &array.layout;
    let mut nodes = vec![Node { path: String::new(), attributes: Vec::new(), kind: NodeKind::Group }];
    nodes.extend(anndata::nodes(&array.path, &array.shape, layout.encoding, parts.iter().map(describe).collect()));
    Dataset {
        format: layout.format,
        nodes,
        user_block: Vec::new(),
        hdf5_page: layout.hdf5_page,
        other_files: Vec::new(),
    }
}

/// Writes a layout, and checks it against the source.
///
/// With `only`, it gets just the chunks that those selections touch. Those that are left out leave a
/// gap of more than the workspace's `merge_gap`, if they would have filled one.
pub(crate) fn write(
    data: &Data,
    stored_array: &StoredArray,
    to: &Destination,
    only: Option<&[Selection]>,
) -> Result<Written> {
    let (layout, workspace) = (&stored_array.layout, to.workspace);
    let parts = parts(data, layout, only, workspace)?;
    let (dataset, mut written) = (dataset_of(stored_array, &parts), Written::default());
    let mut writer = written.time(|| format::of(layout.format).create(to, &dataset, None))?;
    let mut digests = Vec::new();
    for part in &parts {
        let TargetArray { path, source, .. } = part;
        let (pipeline, mut own) = (written.time(|| writer.start_array(path))?, Vec::new());
        let mut feed = Feed::new(part, to, &mut *writer, &pipeline);
        stream(&**source, &part.regions(), workspace, &mut |slabs| {
            own.extend(slabs.iter().map(Slab::digest));
            written.value_bytes += slabs.iter().map(|slab| slab.bytes.len() as u64).sum::<u64>();
            written.time(|| feed.add(slabs))
        })?;
        written.time(|| feed.flush())?;
        written.encoded_bytes += feed.encoded_bytes;
        digests.push(own);
    }
    written.time(|| writer.finish())?;

    compare(&parts, &digests, stored_array, to)?;
    Ok(Written { stored: Stored::of(&**to.store, to.key)?, ..written })
}

/// Fails unless a layout that was written earlier holds exactly the source's values.
pub(crate) fn check(data: &Data, stored_array: &StoredArray, to: &Destination) -> Result<()> {
    let parts = parts(data, &stored_array.layout, None, to.workspace)?;
    let digests = |part: &TargetArray| {
        let mut digests = Vec::new();
        stream(&*part.source, &part.regions(), to.workspace, &mut |slabs| {
            digests.extend(slabs.iter().map(Slab::digest));
            Ok(())
        })?;
        Ok(digests)
    };
    compare(&parts, &parts.iter().map(digests).collect::<Result<Vec<_>>>()?, stored_array, to)
}

/// Reads each slab back, and compares its checksum with the one that it had in the source.
fn compare(parts: &[TargetArray], digests: &[Vec<u32>], stored_array: &StoredArray, to: &Destination) -> Result<()> {
    let array = stored_array.open(&Location::new(to.store, to.key), Engine::Native)?;
    let fetcher = to.workspace.fetcher(&**to.store);
    let differs = |what: &str| {
        Error::invalid(format!("what was written differs from the source in {what}"))
            .with_fix("check the disk or the store")
    };
    for ((part, digests), stored) in parts.iter().zip(digests).zip(array.parts()) {
        if (&stored.shape[..], stored.dtype) != (part.source.shape(), part.source.dtype()) {
            return Err(differs("its shape or type"));
        }
        for (region, digest) in part.regions().into_iter().zip(digests) {
            to.workspace.stop.check()?;
            let mut slab = Slab::new(region, stored.dtype);
            stored.read(&slab.region, &fetcher, &mut slab.bytes)?;
            if slab.digest() != *digest {
                return Err(differs(&format!("{} at {:?}", part.path, slab.region)));
            }
        }
    }
    Ok(())
}
