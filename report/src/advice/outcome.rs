//! The one answer of `tune --apply`, which comes once the dataset is rewritten and timed. It leads
//! with what was measured, and gives a prediction only where nothing could be.
//!
//! - INPUT is the user's dataset, and OUTPUT is the copy in a new layout that `apply` writes.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.

use chunkbench_model::record::Gain;
use chunkbench_model::text::printable;

use super::measured::OutputTiming;
use super::program::{ProgramTiming, expectation};
use super::recommendation::{DatasetSize, Recommendation};
use super::remarks::Remark;
use super::text::{change, change_for_a_read, change_with_interval};

/// The most remarks below the tables, so that the answer stays on one screen.
const MAX_REMARKS: usize = 3;

/// What became of a recommendation that was applied.
pub struct Outcome<'a> {
    /// What the search recommended, and predicted.
    pub recommendation: &'a Recommendation,
    /// OUTPUT's address, without secrets.
    pub output: String,
    /// OUTPUT's real size.
    pub size: DatasetSize,
    /// The workloads' times on OUTPUT and INPUT, or `None` if they could not be taken.
    pub reads: Option<&'a OutputTiming>,
    /// The runs of the user's program on OUTPUT and INPUT, or `None` if there is no program.
    pub program: Option<&'a ProgramTiming>,
}

impl Outcome<'_> {
    /// Returns the answer, with one sentence or one row of a table in each line.
    pub fn lines(&self) -> Vec<String> {
        let recommendation = self.recommendation;
        let output = printable(&self.output);
        let wrote = match recommendation.saving(self.size) {
            Some(saving) => format!("Wrote {output}: {saving}."),
            None => format!("Wrote {output}."),
        };
        let mut lines = vec![format!("{wrote} {}", self.verdict())];
        if recommendation.assumed_purpose.is_some() && self.program.is_some() {
            lines.push(
                "Its reads could not be recorded, so those below are only common ones.".into(),
            );
        }
        lines.extend(recommendation.layouts_table(self.size));
        lines.extend(recommendation.reads_table(self.gains()));
        lines.push(String::new());
        if let Some(program) = self.program {
            lines.extend(program.details());
        }
        if let Some(reads) = self.measured_reads() {
            lines.extend(reads.input_times.caveat().map(str::to_owned));
            lines.extend(self.missed_prediction(reads));
        }
        // `apply` has told the user of CSC, and the runs on OUTPUT say more than those on copies.
        let is_still_useful = |remark: &Remark| {
            !matches!(
                remark,
                Remark::BecomesCsc | Remark::PrintsOtherwise(_) | Remark::NoRealRuns(_)
            )
        };
        lines.extend(recommendation.remark_lines(MAX_REMARKS, is_still_useful));
        lines.extend(recommendation.assumed_prices());
        lines
    }

    /// Returns the times on the real OUTPUT, if any workload has one.
    fn measured_reads(&self) -> Option<&OutputTiming> {
        self.reads.filter(|reads| !reads.gains.is_empty())
    }

    /// Returns the gains that were measured on OUTPUT, or else those that the search found.
    fn gains(&self) -> &[Gain] {
        self.measured_reads()
            .map_or(&self.recommendation.gains, |reads| &reads.gains)
    }

    /// Returns the sentence on what the user gains: that of their program if there is one, and
    /// otherwise that of the workloads together.
    fn verdict(&self) -> String {
        let recommendation = self.recommendation;
        if let Some(sentence) = self.program.and_then(ProgramTiming::verdict) {
            return sentence;
        }
        if let Some(program) = &recommendation.program {
            return expectation(program);
        }
        let Some(overall) = self.gains().last() else {
            return String::new();
        };
        let result = if overall.words.is_empty() {
            format!("{} overall", change(overall))
        } else {
            change_for_a_read(overall)
        };
        let source = if self.measured_reads().is_some() {
            "Measured"
        } else {
            "On copies in both layouts"
        };
        format!("{source}: {result} ({}).", recommendation.conditions())
    }

    /// Returns a sentence if the measured gain lies outside the interval that the search gave.
    fn missed_prediction(&self, reads: &OutputTiming) -> Option<String> {
        let measured = reads.gains.last()?;
        let predicted = self.recommendation.gains.last()?;
        if reads.will_grow {
            return Some(format!(
                "At the shape that it will grow to, the search found: {}.",
                change_with_interval(predicted)
            ));
        }
        let (low, high) = predicted.interval?;
        let is_comparable = self.program.is_none()
            && measured.workload == predicted.workload
            && measured.interval.is_some();
        let prediction = change_with_interval(predicted);
        // Two figures may differ, and yet both be "no clear change".
        let is_missed =
            !(low..=high).contains(&measured.gain) && prediction != change_with_interval(measured);
        (is_comparable && is_missed)
            .then(|| format!("The search had predicted otherwise: {prediction}."))
    }
}
