//! A few quick measurements that price the counts: of the real store, and of each codec on the real data.

use std::time::Instant;

use chunkbench_model::codec::Codec;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::units::{KIB, MIB};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::codec;
use chunkbench_storage::host::page_cache::Cache;
use chunkbench_storage::store::{Span, Store, child};

use crate::Result;
use crate::measure::trials::TimingSetup;

/// The shortest of a few timings, in seconds.
fn fastest(times: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..times).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

/// What reading a store takes, in seconds and bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct StorePrices {
    /// The processor's time for a request, and for a byte.
    pub(super) request: f64,
    pub(super) byte: f64,
    /// The wait for a request's first byte, and the rates of one request and of all together.
    pub(super) latency: f64,
    pub(super) bandwidth: f64,
    pub(super) total: f64,
}

impl StorePrices {
    /// Those of a typical disk behind the simulated link, if there is one.
    pub(super) fn assumed(setup: &TimingSetup) -> Self {
        let warm = Self {
            request: 4e-6,
            byte: 1e-10,
            latency: 0.0,
            bandwidth: f64::INFINITY,
            total: f64::INFINITY,
        };
        if setup.case.cache == Cache::Cold {
            Self {
                latency: 2e-4,
                total: 1e9,
                ..warm
            }
        } else {
            warm
        }
        .behind_link(setup)
    }

    fn behind_link(self, setup: &TimingSetup) -> Self {
        setup.case.link.as_ref().map_or(self, |link| Self {
            // Handing a request from a fetching thread to a worker takes time too.
            request: self.request.max(2e-5),
            latency: self.latency.max(link.latency),
            bandwidth: self.bandwidth.min(link.bandwidth),
            total: self.total.min(link.total),
            ..self
        })
    }

    pub(super) fn measure(setup: &TimingSetup, store: &dyn Store, prefix: &str) -> Result<Self> {
        let (key, len, mut out) = (
            child(prefix, "probe"),
            MIB.min(setup.scratch / 4).max(KIB),
            Buffer::default(),
        );
        store.put(&key, &vec![1; len as usize])?;
        let mut read = |len| {
            fastest(3, || {
                store.read(&key, &Span::Range(0..len), &mut out).map(drop)
            })
        };
        let (small, large) = (read(1)?, read(len)?);
        store.delete(&key)?;
        let byte = (large - small).max(1e-6) / len as f64;
        Ok(if store.waits() {
            Self {
                request: 1e-4,
                byte: 3e-10,
                latency: small,
                bandwidth: 1.0 / byte,
                total: (1.0 / byte).max(1e9),
            }
            .behind_link(setup)
        } else {
            let assumed = Self::assumed(setup);
            Self {
                request: small.max(assumed.request),
                byte,
                ..assumed
            }
        })
    }

    pub(super) fn waits(&self) -> bool {
        self.latency > 0.0 || self.bandwidth.min(self.total).is_finite()
    }
}

/// The sizes at which a codec is tried. Small chunks compress worse, and cost more for each byte.
const SIZES: [usize; 3] = [4 << 10, 32 << 10, 256 << 10];

/// A codec at each of [`SIZES`]: the share of the size that is left, and the seconds to decode a byte and to encode one.
#[derive(Clone, Debug)]
pub(super) struct CodecPrices([[f64; 3]; 3]);

impl CodecPrices {
    pub(super) fn measure(codec: &Codec, probes: &[(Dtype, Buffer)]) -> Result<Self> {
        let mut prices = [[1.0, 0.0, 0.0]; 3];
        for (price, size) in prices
            .iter_mut()
            .zip(SIZES)
            .filter(|_| !codec.is_none() && !probes.is_empty())
        {
            let (mut before, mut after, mut seconds, mut encoding_s) = (0, 0, 0.0, 0.0);
            for (dtype, values) in probes {
                let pipeline = codec::pipeline_in_any_format(codec, *dtype)?;
                // Several different chunks, since the processor learns one by heart.
                let chunks = values.chunks_exact(size.min(values.len())).take(8);
                let start = Instant::now();
                let stored = chunks
                    .map(|chunk| Ok((pipeline.encode(Buffer::copy_of(chunk))?, chunk.len())))
                    .collect::<Result<Vec<_>>>()?;
                encoding_s += start.elapsed().as_secs_f64();
                seconds += fastest(2, || {
                    stored.iter().try_for_each(|((bytes, skipped), len)| {
                        pipeline.decode(bytes, *skipped, *len).map(drop)
                    })
                })?;
                before += stored.iter().map(|(_, len)| len).sum::<usize>();
                after += stored
                    .iter()
                    .map(|((bytes, _), _)| bytes.len())
                    .sum::<usize>();
            }
            *price = [
                after as f64 / before as f64,
                seconds / before as f64,
                encoding_s / before as f64,
            ];
        }
        Ok(Self(prices))
    }

    /// The share and the seconds per byte for chunks of a size.
    pub(super) fn at(&self, bytes: u64) -> [f64; 3] {
        let place = ((bytes as f64 / SIZES[0] as f64).log(8.0)).clamp(0.0, 2.0);
        let (low, part) = (
            place.min(1.0).floor() as usize,
            place - place.min(1.0).floor(),
        );
        [0, 1, 2].map(|figure| self.0[low][figure] * (1.0 - part) + self.0[low + 1][figure] * part)
    }
}
