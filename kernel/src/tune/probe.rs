//! Quick measurements that the cost model needs: what a request to the real store takes, and what
//! each codec does to the real data. A **price** here is in seconds, not in money.

use std::time::Instant;

use chunkbench_model::codec::Codec;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::units::{KIB, MIB};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::codec;
use chunkbench_storage::host::page_cache::Cache;
use chunkbench_storage::store::{ByteSpan, Store, child};

use crate::Result;
use crate::measure::trials::TimingSetup;

/// Returns the seconds of the quickest of so many runs of `work`.
fn fastest(times: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..times).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

/// What reading a store takes, in seconds and bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct StorePrices {
    /// The processor time of one request.
    pub(super) request: f64,
    /// The processor time of one byte.
    pub(super) byte: f64,
    /// The wait for a request's first byte.
    pub(super) latency: f64,
    /// The bytes per second of one request.
    pub(super) bandwidth: f64,
    /// The bytes per second of all requests together.
    pub(super) total: f64,
}

impl StorePrices {
    /// Returns the prices of a typical disk, behind the simulated link if there is one.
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

    /// Returns these prices, made no better than the simulated link allows.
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

    /// Times a short and a long read of a probe object, which is written under `prefix`.
    pub(super) fn measure(setup: &TimingSetup, store: &dyn Store, prefix: &str) -> Result<Self> {
        let key = child(prefix, "probe");
        let len = MIB.min(setup.scratch / 4).max(KIB);
        let mut out = Buffer::default();
        store.put(&key, &vec![1; len as usize])?;
        let mut read = |len| {
            fastest(3, || {
                store
                    .read(&key, &ByteSpan::Range(0..len), &mut out)
                    .map(drop)
            })
        };
        let small = read(1)?;
        let large = read(len)?;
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
}

/// The chunk sizes at which a codec is probed, each 8 times the last. Small chunks compress worse,
/// and cost more for each byte.
const PROBED_SIZES: [usize; 3] = [4 << 10, 32 << 10, 256 << 10];

/// What a codec does to chunks of one size.
#[derive(Clone, Copy, Debug)]
pub(super) struct CodecPrices {
    /// The compressed size over the uncompressed size.
    pub(super) size_ratio: f64,
    /// The seconds to decode one uncompressed byte.
    pub(super) decode_s: f64,
    /// The seconds to encode one.
    pub(super) encode_s: f64,
}

impl CodecPrices {
    /// The prices of no codec.
    pub(super) const FREE: Self = Self {
        size_ratio: 1.0,
        decode_s: 0.0,
        encode_s: 0.0,
    };

    /// Encodes and decodes samples of the array's values, at each of [`PROBED_SIZES`].
    pub(super) fn measure(codec: &Codec, samples: &[(Dtype, Buffer)]) -> Result<[Self; 3]> {
        let mut all = [Self::FREE; 3];
        if codec.is_none() || samples.is_empty() {
            return Ok(all);
        }
        for (prices, size) in all.iter_mut().zip(PROBED_SIZES) {
            let mut raw_bytes = 0;
            let mut encoded_bytes = 0;
            let mut decode_s = 0.0;
            let mut encode_s = 0.0;
            for (dtype, values) in samples {
                let pipeline = codec::pipeline_in_any_format(codec, *dtype)?;
                let size = size.min(values.len());
                let start = Instant::now();
                let mut encoded = Vec::new();
                // Several different chunks, since the processor learns a single one by heart.
                for chunk in values.chunks_exact(size).take(8) {
                    encoded.push(pipeline.encode(Buffer::copy_of(chunk))?);
                }
                encode_s += start.elapsed().as_secs_f64();
                decode_s += fastest(2, || {
                    for (bytes, skipped) in &encoded {
                        pipeline.decode(bytes, *skipped, size)?;
                    }
                    Ok(())
                })?;
                raw_bytes += size * encoded.len();
                encoded_bytes += encoded.iter().map(|(bytes, _)| bytes.len()).sum::<usize>();
            }
            *prices = Self {
                size_ratio: encoded_bytes as f64 / raw_bytes as f64,
                decode_s: decode_s / raw_bytes as f64,
                encode_s: encode_s / raw_bytes as f64,
            };
        }
        Ok(all)
    }

    /// Returns the prices for chunks of any size, interpolated between those that [`Self::measure`]
    /// gave.
    pub(super) fn interpolate(probed: &[Self; 3], chunk_bytes: u64) -> Self {
        let position = (chunk_bytes as f64 / PROBED_SIZES[0] as f64)
            .log(8.0)
            .clamp(0.0, 2.0);
        let index = position.min(1.0).floor();
        let below = probed[index as usize];
        let above = probed[index as usize + 1];
        let weight = position - index;
        let mix = |below: f64, above: f64| below * (1.0 - weight) + above * weight;
        Self {
            size_ratio: mix(below.size_ratio, above.size_ratio),
            decode_s: mix(below.decode_s, above.decode_s),
            encode_s: mix(below.encode_s, above.encode_s),
        }
    }
}
