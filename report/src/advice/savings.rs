//! The part of `tune`'s answer that is in dollars or in bytes: what the whole dataset costs in a
//! month, and the sentences that lead if the goal is cost or size.

use chunkbench_model::record::{Costs, Goal};
use chunkbench_model::units::{duration, size};

use super::recommendation::{DatasetSize, Recommendation};
use super::text::percent;
use crate::summary::dollars;

impl Recommendation {
    /// Returns what the whole dataset costs in a month, if it has `new_size` after the change.
    pub fn costs(&self, new_size: DatasetSize) -> Option<Costs> {
        let bill = self.bill.as_ref()?;
        let keeping = |size: DatasetSize| bill.prices.of_keeping(size.bytes, size.objects);
        Some(Costs {
            old: bill.old_workloads.map(|cost| cost + keeping(self.old_size)),
            new: bill.new_workloads + keeping(new_size),
        })
    }

    /// Returns whether the goal is cost or size, and the new dataset is worse in it than the old.
    fn misses_its_saving(&self) -> bool {
        match self.goal {
            Goal::Time => false,
            Goal::Size => self.new_size.bytes > self.old_size.bytes,
            Goal::Cost => self
                .costs(self.new_size)
                .is_some_and(|Costs { old, new }| old.is_some_and(|old| new.total() > old.total())),
        }
    }

    /// Returns the cells of the row with a month's dollars, before and after.
    pub(super) fn cost_cells(&self, new_size: DatasetSize) -> Option<[String; 2]> {
        let Costs { old, new } = self.costs(new_size)?;
        let old = old.map_or("unknown".into(), |cost| dollars(cost.total()));
        Some([old, dollars(new.total())])
    }

    /// Returns what the goal has reached, such as `$1.20 a month in place of $3.40`. Returns `None`
    /// if the goal is time.
    pub(super) fn saving(&self, new_size: DatasetSize) -> Option<String> {
        let about = if new_size.is_estimate { "about " } else { "" };
        let excuse = if self.is_forced && self.misses_its_saving() {
            ", since the flags, OUTPUT's format or the limits rule out its present layout"
        } else {
            ""
        };
        match self.goal {
            Goal::Time => None,
            Goal::Cost => {
                let Costs { old, new } = self.costs(new_size)?;
                let old = old.map(|cost| format!(" in place of {}", dollars(cost.total())));
                let new = dollars(new.total());
                Some(format!(
                    "{about}{new} a month{}{excuse}",
                    old.unwrap_or_default()
                ))
            }
            Goal::Size => {
                let ratio = new_size.bytes as f64 / self.old_size.bytes.max(1) as f64;
                let direction = if ratio <= 1.0 { "smaller" } else { "larger" };
                Some(format!(
                    "{about}{} in place of {}, which is {} {direction}{excuse}",
                    size(new_size.bytes),
                    size(self.old_size.bytes),
                    percent((1.0 - ratio).abs())
                ))
            }
        }
    }

    /// Returns a sentence on how long the rewrite takes, since strong codecs are slow to write.
    pub(super) fn writing_time(&self) -> String {
        let rewritten = self.arrays.iter().filter(|array| !array.is_kept);
        let seconds: f64 = rewritten.map(|array| array.write_s).sum();
        format!(
            "Writing it takes about {} on this machine.",
            duration(seconds)
        )
    }

    /// Returns the sentence on what the dollars assume, if they are the goal.
    pub(super) fn assumed_prices(&self) -> Option<String> {
        let bill = self.bill.as_ref().filter(|_| self.goal == Goal::Cost)?;
        Some(crate::summary::cost::assumptions(&bill.prices))
    }
}
