//! What an object store charges for a dataset in a month: for keeping it, for the requests that
//! write it, and for reading it.
//!
//! An **object** is one file of a dataset in a bucket. To **publish** a dataset is to upload all of
//! its objects.

use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::units::MIB;

/// A larger object is uploaded in parts of this size, each with a request of its own.
pub const UPLOAD_PART_BYTES: u64 = 8 * MIB;
/// The further requests of an upload in parts, which begin it, record it and complete it.
const REQUESTS_AROUND_PARTS: u64 = 3;
/// The bytes of the gigabyte that prices are for.
const GB: f64 = 1e9;

/// A store's prices in US dollars, and how much the dataset is read. The defaults are those of S3
/// Standard in us-east-1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prices {
    /// For 1,000 GET requests.
    pub per_1000_requests: f64,
    /// For a GB that is read. It is zero inside an AWS region.
    pub per_gb: f64,
    /// For keeping a GB for a month.
    pub per_gb_month: f64,
    /// For 1,000 PUT requests.
    pub per_1000_writes: f64,
    /// How often each workload that reads is run in a month.
    pub reads_per_month: f64,
}

impl Default for Prices {
    fn default() -> Self {
        Self {
            per_1000_requests: 0.0004,
            per_gb: 0.0,
            per_gb_month: 0.023,
            per_1000_writes: 0.005,
            reads_per_month: 1000.0,
        }
    }
}

/// The dollars of one month, by what they pay for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MonthlyCost {
    /// Keeping the bytes.
    pub storage: f64,
    /// The requests that publish the dataset once, and those that append to it.
    pub writes: f64,
    /// The requests and the transfer of all reads.
    pub reads: f64,
}

impl MonthlyCost {
    /// Returns the dollars of all parts together.
    pub fn total(self) -> f64 {
        self.storage + self.writes + self.reads
    }
}

impl Add for MonthlyCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            storage: self.storage + other.storage,
            writes: self.writes + other.writes,
            reads: self.reads + other.reads,
        }
    }
}

impl Sum for MonthlyCost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}

impl Prices {
    /// Returns the cost of publishing `objects` objects that hold `bytes` together, and of keeping
    /// them for the month. The objects are taken to be of one size.
    pub fn of_keeping(&self, bytes: u64, objects: u64) -> MonthlyCost {
        let parts = (bytes / objects.max(1)).div_ceil(UPLOAD_PART_BYTES);
        let requests_each = if parts > 1 {
            parts + REQUESTS_AROUND_PARTS
        } else {
            1
        };
        MonthlyCost {
            storage: bytes as f64 / GB * self.per_gb_month,
            ..self.of_writing(objects.saturating_mul(requests_each))
        }
    }

    /// Returns the cost of this many PUT requests.
    pub fn of_writing(&self, requests: u64) -> MonthlyCost {
        MonthlyCost {
            writes: requests as f64 / 1e3 * self.per_1000_writes,
            ..MonthlyCost::default()
        }
    }

    /// Returns the month's cost of a workload that makes these requests for these bytes each time
    /// that it runs.
    pub fn of_reading(&self, requests: f64, bytes: f64) -> MonthlyCost {
        let once = requests / 1e3 * self.per_1000_requests + bytes / GB * self.per_gb;
        MonthlyCost {
            reads: self.reads_per_month * once,
            ..MonthlyCost::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_object_pays_for_each_part() {
        let prices = Prices {
            per_1000_writes: 1000.0,
            ..Prices::default()
        };
        let writes = |bytes, objects| prices.of_keeping(bytes, objects).writes.round() as u64;
        assert_eq!(writes(80 * MIB, 10), 10);
        assert_eq!(writes(81 * MIB, 1), 11 + 3);
    }
}
