//! `probe`: measures a real server from this machine, so that a simulated link can stand in for it.
//!
//! It reads one object in four stages. Tiny requests in growing numbers show how many the server
//! takes in a second. Tiny requests at a gentle pace show the **latency**, the time until the first
//! byte. Large requests, one at a time, show the bandwidth of one. Large requests in growing numbers
//! show the total.
//!
//! The limits below keep it within what the manual states: 8,000 reads, 1 GiB, and about 30 s.

mod target;
mod traffic;

use chunkbench_model::link::{LINK_VERSION, LinkFigures, LinkFile};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::{KIB, MIB, size};
use chunkbench_storage::store::{Access, ReadCounts};

use crate::measure::Event;
use crate::{Result, Stop};
use target::Target;
use traffic::{Load, Traffic};

/// The size of a request whose time is all latency.
const TINY_BYTES: u64 = 16;
/// The numbers of requests in flight that are tried, each with the most bytes that it may read.
const STEPS: [(u64, u64); 3] = [(4, 96 * MIB), (16, 192 * MIB), (64, 448 * MIB)];
/// A step is the last if it gets less than this many times as much through as the one before.
const STILL_GROWING: f64 = 1.1;

/// The most requests of one step of the first stage.
const RATE_REQUESTS: u64 = 700;
/// The seconds of such a step, beyond a few latencies.
const RATE_S: f64 = 0.7;
/// The server limits the requests a second if it takes under this fraction of what its latency
/// would allow.
const LIMITED: f64 = 0.75;

/// The most latencies that are measured. A batch of 32 requests usually waits for one at the 98th
/// percentile, and this many find that within about a tenth, even in a tail of five times the median.
const LATENCY_REQUESTS: u64 = 4000;
/// The most seconds for them.
const LATENCY_S: f64 = 10.0;
/// They are sent at this fraction of the rate that the server takes, so that they do not queue.
const GENTLE_FRACTION: f64 = 0.25;
/// The percentiles that are saved. They are closer together in the tail, where the curve is steep.
const PERCENTILES: [u8; 19] = [
    0, 2, 10, 20, 30, 40, 50, 60, 70, 80, 85, 90, 93, 95, 96, 97, 98, 99, 100,
];

/// The size of the smallest request for a bandwidth, and so of the smallest object.
const LEAST_STREAM_BYTES: u64 = 64 * KIB;
/// The size of the largest.
const MOST_STREAM_BYTES: u64 = 32 * MIB;
/// The seconds that the bytes of one such request should take, which dwarfs the latency's spread.
const STREAM_REQUEST_S: f64 = 0.4;
/// The most seconds for all of them.
const STREAM_S: f64 = 3.0;
/// The most bytes of all of them, after their size is found.
const STREAM_BYTES: u64 = 160 * MIB;
/// The most of them.
const STREAM_REQUESTS: u64 = 100;

/// The most requests of one step of the last stage.
const TOTAL_REQUESTS: u64 = 500;
/// The seconds of such a step, beyond a few latencies.
const TOTAL_S: f64 = 2.0;
/// The seconds that the largest of its requests should take if the link is full already.
const TOTAL_REQUEST_S: f64 = 0.8;
/// Requests of this size, a usual chunk's, should fill the link with the advised number in flight.
const USUAL_REQUEST_BYTES: f64 = 256.0 * KIB as f64;

/// What a probe has found, and what it took.
pub struct Probed {
    /// The content of the link file.
    pub file: LinkFile,
    /// The size of the object that was read.
    pub object_bytes: u64,
    /// Whether that was a scratch object, and not the user's.
    pub used_scratch: bool,
    /// The reads that were made.
    pub traffic: ReadCounts,
    /// Sentences on figures that are only bounds, or rough.
    pub doubts: Vec<String>,
}

/// What the steps of growing numbers in flight have found.
struct Ceiling {
    /// The most that any step got through in a second.
    per_second: f64,
    /// The requests in flight at the last step.
    in_flight: u64,
    /// Whether the last step got no more through than those before.
    is_reached: bool,
}

/// Goes through [`STEPS`] until more requests in flight gain nothing. `measure` takes a step and
/// the most that was got through so far, which is `known` at first, and returns its own figure.
fn find_ceiling(
    known: f64,
    mut measure: impl FnMut((u64, u64), f64) -> Result<f64>,
) -> Result<Ceiling> {
    let mut ceiling = Ceiling {
        per_second: known,
        in_flight: 1,
        is_reached: false,
    };
    for step @ (in_flight, _) in STEPS {
        let per_second = measure(step, ceiling.per_second)?;
        ceiling.is_reached = per_second < STILL_GROWING * ceiling.per_second;
        ceiling.per_second = ceiling.per_second.max(per_second);
        ceiling.in_flight = in_flight;
        if ceiling.is_reached {
            break;
        }
    }
    Ok(ceiling)
}

/// Finds the most tiny requests that the server takes in a second. This also opens the connections
/// for the later stages.
fn measure_rate(target: &Target) -> Result<Ceiling> {
    let rough_s = Load::in_turn(TINY_BYTES, 3).send(target)?.percentile_s(50);
    find_ceiling(0.0, |(in_flight, _), _| {
        let load = Load {
            in_flight,
            seconds: RATE_S + 3.0 * rough_s,
            ..Load::in_turn(TINY_BYTES, RATE_REQUESTS)
        };
        Ok(load.send(target)?.requests_a_second())
    })
}

/// Times tiny requests at a pace at which they do not wait for each other.
fn measure_latency(target: &Target, rate: &Ceiling) -> Result<Traffic> {
    let load = Load {
        in_flight: rate.in_flight,
        seconds: LATENCY_S,
        pace: GENTLE_FRACTION * rate.per_second,
        ..Load::in_turn(TINY_BYTES, LATENCY_REQUESTS)
    };
    load.send(target)
}

/// Returns the bytes a second of one request, and whether its bytes took long enough to show that
/// well.
fn measure_stream(target: &Target, latencies: &Traffic) -> Result<(f64, bool)> {
    let latency_s = latencies.quick_mean_s();
    // Noise could make the time of the bytes zero or negative.
    let sending_s = |traffic: &Traffic| (traffic.quick_mean_s() - latency_s).max(0.02 * latency_s);
    let most_bytes = target.size.min(MOST_STREAM_BYTES);
    let mut bytes = LEAST_STREAM_BYTES;
    // Grow the request until its bytes take a good part of the time that they should.
    while bytes < most_bytes {
        let seconds = sending_s(&Load::in_turn(bytes, 2).send(target)?);
        let growth = STREAM_REQUEST_S / seconds;
        let is_clear = growth < 2.0 && seconds > latencies.percentile_s(95);
        let factor = if is_clear { growth.max(1.0) } else { 4.0 };
        bytes = ((bytes as f64 * factor) as u64).min(most_bytes);
        if is_clear {
            break;
        }
    }
    let load = Load {
        seconds: STREAM_S,
        ..Load::in_turn(bytes, (STREAM_BYTES / bytes).min(STREAM_REQUESTS))
    };
    let seconds = sending_s(&load.send(target)?);
    Ok((bytes as f64 / seconds, seconds > latency_s))
}

/// Finds the most bytes a second of all requests together.
fn measure_total(target: &Target, bandwidth: f64, latency_s: f64) -> Result<Ceiling> {
    let largest = target.size.min(MOST_STREAM_BYTES) as f64;
    let one_at_a_time = largest / (latency_s + largest / bandwidth);
    find_ceiling(one_at_a_time, |(in_flight, most_bytes), so_far| {
        let wanted = (so_far * TOTAL_REQUEST_S) as u64 / in_flight;
        // Each stream should get to make at least four requests.
        let most = (most_bytes / (4 * in_flight)).min(target.size);
        let bytes = wanted.max(LEAST_STREAM_BYTES / 4).min(most);
        let load = Load {
            in_flight,
            // Requests of one size would all end together, and leave the link idle.
            bytes: bytes / 2..=bytes,
            requests: (most_bytes / bytes).min(TOTAL_REQUESTS),
            seconds: TOTAL_S + 3.0 * latency_s,
            pace: f64::INFINITY,
        };
        Ok(load.send(target)?.bytes_a_second())
    })
}

/// Returns how many requests in flight it takes to fill a link, whose `bandwidth` and `total` are
/// given apart since they are known. By Little's law, that is the requests a second times the
/// seconds of each.
fn worth_having(link: &LinkFigures, bandwidth: f64, total: f64) -> u64 {
    let per_second = (total / USUAL_REQUEST_BYTES).min(link.rate.unwrap_or(f64::INFINITY));
    let each_s = link.mean_latency_s() + USUAL_REQUEST_BYTES / bandwidth;
    let needed = (per_second * each_s).max(total / bandwidth);
    let [.., (most_tried, _)] = STEPS;
    (needed.ceil() as u64).clamp(1, most_tried)
}

/// Runs the four stages.
fn measure(url: &StoreUrl, target: &Target, on_event: &mut dyn FnMut(Event)) -> Result<Probed> {
    let probed_at = jiff::Timestamp::now();
    on_event(Event::Preparing("measuring the requests a second"));
    let rate = measure_rate(target)?;
    on_event(Event::Preparing("measuring the latency"));
    let latencies = measure_latency(target, &rate)?;
    on_event(Event::Preparing("measuring one request's bandwidth"));
    let (bandwidth, is_bandwidth_clear) = measure_stream(target, &latencies)?;
    on_event(Event::Preparing("measuring the total bandwidth"));
    let total = measure_total(target, bandwidth, latencies.mean_s())?;

    let rate_without_limit = rate.in_flight as f64 / latencies.mean_s();
    let is_rate_limited = rate.per_second < LIMITED * rate_without_limit;
    let bandwidth = bandwidth.min(total.per_second).round();
    // Whole microseconds keep the file readable.
    let seconds_at = |percentile: u8| (latencies.percentile_s(percentile) * 1e6).ceil() / 1e6;
    let figures = LinkFigures {
        latency_s: seconds_at(50),
        p95_s: seconds_at(95),
        bandwidth: Some(bandwidth),
        total: Some(total.per_second.round()),
        rate: is_rate_limited.then_some(rate.per_second.ceil()),
        percentiles_s: PERCENTILES.map(|each| (each, seconds_at(each))).into(),
    };

    let mut doubts = Vec::new();
    if !is_bandwidth_clear && target.size < MOST_STREAM_BYTES {
        doubts.push(format!(
            "The bandwidths are rough, since the object arrives almost at once. Probe one of {} or \
             more, or a prefix that you may write to.",
            size(MOST_STREAM_BYTES)
        ));
    } else if !total.is_reached {
        doubts.push(format!(
            "The total was still growing at {} requests in flight, so it may be higher.",
            total.in_flight
        ));
    }
    Ok(Probed {
        file: LinkFile {
            link_version: LINK_VERSION,
            url: url.to_string(),
            probed_at: probed_at.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string(),
            in_flight: worth_having(&figures, bandwidth, total.per_second),
            figures,
        },
        object_bytes: target.size,
        used_scratch: target.is_scratch(),
        traffic: target.reads.take(),
        doubts,
    })
}

/// Measures the server at `url`. If that is an object, it is only read. Otherwise a scratch object
/// is written under it, and removed however the probe ends.
pub fn probe(
    url: &str,
    access: Access,
    stop: &Stop,
    mut on_event: impl FnMut(Event),
) -> Result<Probed> {
    let url = StoreUrl::from(url);
    on_event(Event::Preparing("finding an object to read"));
    let target = Target::open(&url, access, stop)?;
    let outcome = measure(&url, &target, &mut on_event);
    if let Err(error) = target.close() {
        on_event(Event::Warning(&error.to_string()));
    }
    outcome
}
