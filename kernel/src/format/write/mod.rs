//! Writing a layout from a source, a slab at a time, and checking what was written.

mod feed;
mod part;

use std::sync::Arc;
use std::time::Instant;

use chunkbench_report::grid::Selection;
use serde_json::json;

use super::{Attributes, Engine, Location, Shaped, Stored, Writer, hdf5, zarr};
use crate::layout::{Encoding, Format, Placed};
use crate::source::{Bench, Data, Slab, stream};
use crate::store::Store;
use crate::{Error, Result};
use feed::Feed;
use part::{Part, attributes, parts};

/// Where a layout goes.
pub(crate) struct Destination<'a> {
    pub(crate) store: &'a Arc<dyn Store>,
    pub(crate) key: &'a str,
    pub(crate) bench: &'a Bench,
    /// If given, the layout gets only the chunks that these selections touch. Those that are
    /// left out leave a gap of more than `bench.merge_gap`, if they would have filled one.
    pub(crate) only: Option<&'a [Selection]>,
}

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

/// Writes a layout, and checks it against the source.
pub(crate) fn write(data: &Data, placed: &Placed, to: &Destination) -> Result<Written> {
    let (layout, bench) = (&placed.layout, to.bench);
    let parts = parts(data, layout, to)?;
    let mut written = Written::default();
    let mut writer: Box<dyn Writer> = match layout.format {
        Format::Hdf5 => hdf5::create(to, layout.hdf5_page)?,
        format => zarr::create(to, format),
    };
    written.time(|| writer.group("", &Attributes::new()))?;
    if layout.encoding != Encoding::Dense {
        let kind = format!("{}_matrix", layout.encoding);
        let attributes =
            attributes(json!({"encoding-type": kind, "encoding-version": "0.1.0", "shape": placed.shape[..]}));
        written.time(|| writer.group("X", &attributes))?;
    }
    let mut digests = Vec::new();
    for part in &parts {
        let Part { path, source, layout, attributes, .. } = part;
        let shaped = Shaped { path, shape: source.shape(), dtype: source.dtype(), layout, attributes };
        let (pipeline, mut own) = (written.time(|| writer.array(&shaped))?, Vec::new());
        let mut feed = Feed::new(part, to, &mut *writer, &pipeline);
        stream(&**source, &part.regions(), bench, &mut |slabs| {
            own.extend(slabs.iter().map(Slab::digest));
            written.value_bytes += slabs.iter().map(|slab| slab.bytes.len() as u64).sum::<u64>();
            written.time(|| feed.add(slabs))
        })?;
        written.time(|| feed.flush())?;
        written.encoded_bytes += feed.encoded_bytes;
        digests.push(own);
    }
    written.time(|| writer.finish())?;

    compare(&parts, &digests, placed, to)?;
    Ok(Written { stored: Stored::of(&**to.store, to.key)?, ..written })
}

/// Fails unless a layout that was written earlier holds exactly the source's values.
pub(crate) fn check(data: &Data, placed: &Placed, to: &Destination) -> Result<()> {
    let parts = parts(data, &placed.layout, to)?;
    let digests = |part: &Part| {
        let mut digests = Vec::new();
        stream(&*part.source, &part.regions(), to.bench, &mut |slabs| {
            digests.extend(slabs.iter().map(Slab::digest));
            Ok(())
        })?;
        Ok(digests)
    };
    compare(&parts, &parts.iter().map(digests).collect::<Result<Vec<_>>>()?, placed, to)
}

/// Reads each slab back, and compares its checksum with the one that it had in the source.
fn compare(parts: &[Part], digests: &[Vec<u32>], placed: &Placed, to: &Destination) -> Result<()> {
    let array = super::open(&Location::new(to.store, to.key), placed, Engine::Native)?;
    let fetcher = to.bench.fetcher(&**to.store);
    let differs = |what: &str| {
        Error::invalid(format!("what was written differs from the source in {what}"))
            .with_fix("check the disk or the store")
    };
    for ((part, digests), stored) in parts.iter().zip(digests).zip(array.parts()) {
        if (&stored.shape[..], stored.dtype) != (part.source.shape(), part.source.dtype()) {
            return Err(differs("its shape or type"));
        }
        for (region, digest) in part.regions().into_iter().zip(digests) {
            to.bench.stop.check()?;
            let mut slab = Slab::new(region, stored.dtype);
            stored.read(&slab.region, &fetcher, &mut slab.bytes)?;
            if slab.digest() != *digest {
                return Err(differs(&format!("{} at {:?}", part.path, slab.region)));
            }
        }
    }
    Ok(())
}
