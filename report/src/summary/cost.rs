//! Works out what a dataset would cost in a bucket for a month, from the counts in a result.
//!
//! An *entry* is a row of a ranking: one array in one layout, with a case for each workload. A
//! simulated link stands for a bucket, and so is priced too.

use chunkbench_model::prices::{MonthlyCost, Prices};
use chunkbench_model::record::Sample;
use chunkbench_model::units::count;

use super::dollars;
use crate::rank::{Entry, group};

/// The cost of a dataset for a month.
#[derive(Clone, Copy, Debug)]
pub struct DatasetCost {
    /// The dollars.
    pub month: MonthlyCost,
    /// The dataset's stored size.
    pub bytes: u64,
    /// Whether the dollars lack the reads, since the reader's requests were not counted.
    pub lacks_reads: bool,
}

impl DatasetCost {
    /// Returns the dollars for a table, as a bound if they lack the reads.
    pub fn cell(&self) -> String {
        let over = if self.lacks_reads { "over " } else { "" };
        format!("{over}{}", dollars(self.month.total()))
    }
}

/// Returns the month's cost of an entry's reads, or `None` if they were not counted.
fn of_reads(entry: &Entry, prices: &Prices) -> Option<MonthlyCost> {
    let requests = |sample: &Sample| {
        let opening = sample.open_requests.unwrap_or(0);
        Some(sample.requests?.saturating_add(opening))
    };
    let bytes = entry.count(|sample| sample.bytes_read)?;
    Some(prices.of_reading(entry.count(requests)?, bytes))
}

/// Returns the objects that the run's appends write in an entry's layout. Appends cannot be timed
/// on a server or a link, so they are not among the entry's own cases.
fn appended_objects(entry: &Entry) -> u64 {
    let own = entry.case();
    let appends = entry.cases[0].run.cases.iter().filter(|case| {
        case.append_objects.is_some() && case.array == own.array && case.layout == own.layout
    });
    let by_workload = group(appends, |case| &case.workload);
    let objects = by_workload.iter().filter_map(|same| same[0].append_objects);
    objects.fold(0, u64::saturating_add)
}

/// Returns the cost of the dataset in which each measured array has the layout of one of `entries`.
/// Each entry must cover all workloads. Returns `None` on a disk, or if a size is unknown.
pub fn of_dataset(entries: &[&Entry]) -> Option<DatasetCost> {
    let first = entries.first().filter(|entry| entry.case().is_remote())?;
    let run = first.cases[0].run;
    let prices = &run.prices;
    let mut bytes = run.data.rest_bytes.unwrap_or(0);
    let mut objects = run.data.rest_objects.unwrap_or(0);
    let mut traffic = MonthlyCost::default();
    let mut lacks_reads = false;
    for entry in entries {
        let case = entry.case();
        bytes = bytes.saturating_add(case.whole_bytes.or(case.stored_bytes)?);
        objects = objects.saturating_add(case.whole_objects.or(case.objects)?);
        let reads = of_reads(entry, prices);
        lacks_reads |= reads.is_none();
        traffic = traffic + reads.unwrap_or_default() + prices.of_writing(appended_objects(entry));
    }
    let layout = first.case().layout.typed();
    if layout.is_some_and(|layout| layout.format.features().one_file) {
        objects = 1;
    }
    Some(DatasetCost {
        month: prices.of_keeping(bytes, objects) + traffic,
        bytes,
        lacks_reads,
    })
}

/// Returns a sentence on what a month's dollars pay for, and at which prices.
pub(crate) fn assumptions(prices: &Prices) -> String {
    let Prices {
        per_1000_requests,
        per_gb,
        per_gb_month,
        per_1000_writes,
        reads_per_month,
    } = prices;
    let times = if reads_per_month.fract() == 0.0 {
        count(*reads_per_month as u64)
    } else {
        reads_per_month.to_string()
    };
    format!(
        "A month is the whole dataset kept at ${per_gb_month} a GB and written once at \
         ${per_1000_writes} for 1,000 requests, with each workload read {times} times at \
         ${per_1000_requests} for 1,000 requests and ${per_gb} a GB."
    )
}
