//! Adds up what a dataset's workloads cost in a month, before and after a change of layout.

use chunkbench_model::prices::{MonthlyCost, Prices};

use super::gains::WorkloadTimes;

/// The prices of a store, and what the workloads cost there in a month.
#[derive(Clone, Debug)]
pub struct Bill {
    pub(super) prices: Prices,
    /// In the old layout, or `None` if that was too slow for its requests to be counted.
    pub(super) old_workloads: Option<MonthlyCost>,
    pub(super) new_workloads: MonthlyCost,
}

impl Bill {
    /// Adds up the costs of each workload on each array. Returns `None` if the requests to the new
    /// layout were not counted.
    pub fn of<'a>(
        prices: &Prices,
        times: impl Iterator<Item = &'a WorkloadTimes> + Clone,
    ) -> Option<Self> {
        let new_workloads: Option<MonthlyCost> = times.clone().map(|each| each.new.cost).sum();
        Some(Self {
            prices: prices.clone(),
            old_workloads: times.map(|each| each.old.cost).sum(),
            new_workloads: new_workloads?,
        })
    }
}
