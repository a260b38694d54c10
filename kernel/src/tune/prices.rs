//! Quick measurements of what a read from the real store takes, and of what each codec does to the
//! real data. From these figures, `tune`'s cost model predicts the time of a layout without writing
//! it.
//!
//! - A **price** here is in seconds, not in money.
//! - A **store** is where the layouts are written: a folder or a bucket. A **request** is one read
//!   of a range of bytes from it.
//! - A **link** is a simulated network between the reader and the store, such as `--network cloud`.
//! - To **probe** is to take one of these quick measurements.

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

/// Runs `work` `times` times, and returns the seconds of the quickest run, which is the run that
/// other activity disturbed least.
fn fastest(times: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..times).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

/// The speed of a store, from which the cost model works out how long a layout's requests take.
#[derive(Clone, Copy, Debug)]
pub(super) struct StorePrices {
    /// The processor seconds that each request takes, whatever its size.
    pub(super) request: f64,
    /// The processor seconds that each byte of a request adds.
    pub(super) byte: f64,
    /// The mean seconds of waiting for a request's first byte.
    pub(super) latency: f64,
    /// If the latency varies, the slowest of n requests waits this times ln(n) longer than the mean.
    pub(super) straggler: f64,
    /// The most requests a second.
    pub(super) rate: f64,
    /// The bytes per second of one request.
    pub(super) bandwidth: f64,
    /// The bytes per second of all requests together.
    pub(super) total: f64,
}

impl StorePrices {
    /// Returns the prices of a typical local disk, slowed down by the simulated link if there is
    /// one. They serve where the store is not probed, as in a dry run.
    pub(super) fn assumed(setup: &TimingSetup) -> Self {
        // A read from the page cache waits for nothing. It takes 4 microseconds, and copies 10
        // GB/s.
        let warm = Self {
            request: 4e-6,
            byte: 1e-10,
            latency: 0.0,
            straggler: 0.0,
            rate: f64::INFINITY,
            bandwidth: f64::INFINITY,
            total: f64::INFINITY,
        };
        // With a cold page cache, a read also waits 0.2 ms for a disk that delivers 1 GB/s.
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

    /// Returns these prices with the latency raised and the bandwidths lowered to those of the
    /// simulated link. Without a link they are unchanged.
    fn behind_link(self, setup: &TimingSetup) -> Self {
        /// The straggler's wait is worked out for this many requests, and scaled to other numbers.
        const REQUESTS: f64 = 16.0;
        let Some(link) = &setup.case.link else {
            return self;
        };
        let link = &link.figures;
        let mean_s = link.mean_latency_s();
        let slowest_s = link.latency_at(1.0 - 0.5 / REQUESTS);
        Self {
            latency: self.latency.max(mean_s),
            straggler: (slowest_s - mean_s).max(0.0) / REQUESTS.ln(),
            rate: link.rate.unwrap_or(f64::INFINITY),
            bandwidth: self.bandwidth.min(link.bandwidth.unwrap_or(f64::INFINITY)),
            total: self.total.min(link.total.unwrap_or(f64::INFINITY)),
            ..self
        }
    }

    /// Measures the prices of a store. It writes a temporary object under `prefix`, times a read of
    /// one byte and a read of the whole object, and deletes the object.
    pub(super) fn measure(setup: &TimingSetup, store: &dyn Store, prefix: &str) -> Result<Self> {
        let key = child(prefix, "probe");
        // The object has 1 MiB, or a quarter of the scratch space if that is less, but at least 1
        // KiB.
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
        let one_byte_s = read(1)?;
        let whole_object_s = read(len)?;
        store.delete(&key)?;
        // The seconds for each further byte. Noise could make the difference zero or negative, so
        // it counts as at least a microsecond.
        let byte = (whole_object_s - one_byte_s).max(1e-6) / len as f64;
        // On a store across a network, the measured times are waiting: they give the latency and
        // the bandwidth. The processor times are then assumed, as is a total of at least 1 GB/s. On
        // a local disk, the measured times are processor time.
        Ok(if store.waits_for_network() {
            Self {
                request: 1e-4,
                byte: 3e-10,
                latency: one_byte_s,
                straggler: 0.0,
                rate: f64::INFINITY,
                bandwidth: 1.0 / byte,
                total: (1.0 / byte).max(1e9),
            }
            .behind_link(setup)
        } else {
            let assumed = Self::assumed(setup);
            Self {
                request: one_byte_s.max(assumed.request),
                byte,
                ..assumed
            }
        })
    }
}

/// The chunk sizes at which a codec is probed: 4, 32 and 256 KiB, each 8 times the last. Several
/// are needed because small chunks compress worse, and take longer for each byte.
const PROBED_SIZES: [usize; 3] = [4 << 10, 32 << 10, 256 << 10];

/// How well and how quickly a codec compresses chunks of one size. The cost model predicts a
/// layout's size and decoding time from it.
#[derive(Clone, Copy, Debug)]
pub(super) struct CodecPrices {
    /// The compressed size over the uncompressed size.
    pub(super) size_ratio: f64,
    /// The seconds to decode one uncompressed byte.
    pub(super) decode_s: f64,
    /// The seconds to encode one uncompressed byte.
    pub(super) encode_s: f64,
}

impl CodecPrices {
    /// The prices of uncompressed chunks, which keep their size and take no time to decode.
    pub(super) const FREE: Self = Self {
        size_ratio: 1.0,
        decode_s: 0.0,
        encode_s: 0.0,
    };

    /// Returns a codec's prices at each of [`PROBED_SIZES`], by encoding and decoding chunks cut
    /// from `samples`. Each sample is a stretch of the array's real values, with their type.
    /// Without a codec or without samples, all prices are [`Self::FREE`].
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
                // Up to 8 different chunks are used. If one chunk were repeated, the processor's
                // caches and branch predictor would make the codec look too fast.
                for chunk in values.chunks_exact(size).take(8) {
                    encoded.push(pipeline.encode(Buffer::copy_of(chunk))?);
                }
                encode_s += start.elapsed().as_secs_f64();
                decode_s += fastest(2, || {
                    // `skipped` says which of the codec's filters the encoder left out.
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

    /// Returns the prices for chunks of `chunk_bytes`, interpolated on a logarithmic scale between
    /// the `probed` prices from [`Self::measure`]. A size outside the probed range gets the prices
    /// of the nearest probed size.
    pub(super) fn interpolate(probed: &[Self; 3], chunk_bytes: u64) -> Self {
        // The size as a fractional index into `PROBED_SIZES`: 0 is 4 KiB, 1 is 32 KiB and 2 is 256
        // KiB.
        let position = (chunk_bytes as f64 / PROBED_SIZES[0] as f64)
            .log(8.0)
            .clamp(0.0, 2.0);
        // The index of the probed size below. It is at most 1, so that there is a size above it.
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
