//! The candidates that have not been timed yet, and what is expected of them. The search picks its
//! next trial from these expectations.
//!
//! The cost model may misjudge a reading library badly. So each trial's ratio of measured to
//! predicted time corrects the predictions of the untried candidates, the more so the more alike
//! they are. If a trial took twice its predicted time, a candidate that differs only slightly is
//! expected to take nearly twice its own predicted time. Sizes are corrected likewise.
//!
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. A **trial** is a candidate that is being written and timed.
//! - The **cost model** predicts a candidate's time without writing or reading it.
//! - The **problem** is the array that is tuned, with its workloads and the user's flags.
//! - A candidate's **overall time** combines the times of all its workloads, the patterns of reads
//!   that are timed.
//! - An **error** is the natural logarithm of a measured value over the predicted value.

use super::cost_model::{CostModel, Prediction};
use super::limits::{Constraint, Limits};
use super::problem::Problem;
use super::rules::{CHUNK_SIZE_SCALE, DOUBT_IN_SIZE, PRIOR_WEIGHT, SLOWDOWN_OF_A_FAILURE};
use crate::measure::trials::{Candidate, Footprint, Trial, footprint};

/// The running sums for one untried candidate's correction factor. The factor is the weighted
/// geometric mean of the trials' measured over predicted values.
#[derive(Clone, Copy, Default)]
struct Correction {
    /// The sum of the trials' errors, each times its weight.
    weighted_logs: f64,
    /// The sum of the weights.
    weight: f64,
}

impl Correction {
    /// Counts one trial, whose error is `log`.
    fn add(&mut self, log: f64, weight: f64) {
        self.weighted_logs += log * weight;
        self.weight += weight;
    }

    /// Returns the factor to multiply a prediction by. `prior` is the error to assume without
    /// evidence: the less the trials weigh, the nearer the factor is to `exp(prior)`.
    fn factor(self, prior: f64) -> f64 {
        ((self.weighted_logs + prior * PRIOR_WEIGHT) / (self.weight + PRIOR_WEIGHT)).exp()
    }
}

/// A candidate that has no trial yet, with the corrections that similar trials have given it.
struct Untried {
    candidate: Candidate,
    /// What the cost model predicted, without any correction.
    predicted: Prediction,
    /// The correction of its predicted times.
    time: Correction,
    /// The same for each workload alone.
    workloads: Vec<Correction>,
    /// The correction of its predicted compressed size, from trials with the same codec.
    size: Correction,
}

/// What is expected of an untried candidate, given the trials so far. The search compares forecasts
/// to pick its next trial.
pub(super) struct Forecast<'p> {
    pub(super) candidate: &'p Candidate,
    /// What the cost model predicted, without any correction.
    pub(super) predicted: &'p Prediction,
    /// The factor to multiply the predicted times by.
    pub(super) correction: f64,
    /// The expected seconds of each workload, each with a correction of its own.
    pub(super) seconds: Vec<f64>,
    /// The expected stored bytes, number of objects, and memory for reading.
    pub(super) likely_footprint: Footprint,
    /// The same, with the benefit of the doubt while little is known of the codec.
    pub(super) footprint: Footprint,
    /// The constraints that the candidate would break, such as `--max-size`.
    pub(super) violated: Vec<Constraint>,
    /// Whether it would break a constraint unless it compresses better than predicted.
    pub(super) is_doubtful: bool,
}

impl Forecast<'_> {
    /// Returns the corrected overall time.
    pub(super) fn time(&self) -> f64 {
        self.predicted.overall * self.correction
    }
}

/// All candidates of a search that have no trial yet.
pub(super) struct UntriedCandidates<'a> {
    problem: &'a Problem<'a>,
    model: &'a CostModel<'a>,
    untried: Vec<Untried>,
    /// The error of the overall time of each new layout that could be timed.
    errors: Vec<f64>,
    /// The same for the baseline's layout, with the read chunks that it had last.
    baseline_error: f64,
}

/// Returns how much a measurement of one candidate says about the other: 1 if they are alike, and
/// towards 0 as they differ. Each difference adds to a distance, and the similarity is
/// `exp(-distance)`.
fn similarity(problem: &Problem, a: &Candidate, b: &Candidate) -> f64 {
    let chunk_bytes = |candidate: &Candidate| problem.setup.chunk_bytes(&candidate.layout) as f64;
    let doublings = (chunk_bytes(a) / chunk_bytes(b)).log2();
    let differences = [
        a.layout.format != b.layout.format,
        a.layout.encoding != b.layout.encoding,
        a.layout.codec != b.layout.codec,
        a.layout.shards.is_some() != b.layout.shards.is_some(),
        a.layout.hdf5_page != b.layout.hdf5_page,
        a.read_chunks.is_some() != b.read_chunks.is_some(),
    ];
    let differences = differences.into_iter().filter(|&differs| differs).count();
    let distance = differences as f64 + doublings.powi(2) / CHUNK_SIZE_SCALE;
    (-distance).exp()
}

impl<'a> UntriedCandidates<'a> {
    /// Starts with all `candidates` untried, and their predictions uncorrected.
    pub(super) fn new(
        problem: &'a Problem,
        model: &'a CostModel,
        candidates: Vec<(Candidate, Prediction)>,
    ) -> Self {
        let untried = |(candidate, predicted)| Untried {
            candidate,
            predicted,
            time: Correction::default(),
            workloads: vec![Correction::default(); problem.setup.workloads.len()],
            size: Correction::default(),
        };
        Self {
            problem,
            model,
            untried: candidates.into_iter().map(untried).collect(),
            errors: Vec::new(),
            baseline_error: 0.0,
        }
    }

    /// Drops the candidates for which `is_removed` is true.
    pub(super) fn remove(&mut self, is_removed: impl Fn(&Candidate) -> bool) {
        self.untried
            .retain(|untried| !is_removed(&untried.candidate));
    }

    /// Corrects the expected time and size of every untried candidate with what a trial measured.
    /// `predicted` is what the cost model predicted for that trial.
    pub(super) fn learn(&mut self, trial: &Trial, predicted: &Prediction) {
        let layout = &trial.candidate.layout;
        let time_error = if !trial.timed_out()
            && let Some(seconds) = trial.time(&self.problem.setup)
        {
            let error = (seconds / predicted.overall).ln();
            if trial.is_baseline || trial.is_current {
                self.baseline_error = error;
            } else {
                self.errors.push(error);
            }
            error
        } else {
            // A trial that failed or timed out has no time to learn from.
            self.usual_error() + SLOWDOWN_OF_A_FAILURE.ln()
        };
        let mut workload_errors = Vec::new();
        for (index, predicted_s) in predicted.seconds.iter().enumerate() {
            let measured = trial.estimate(index).filter(|time| !time.timed_out);
            let error = measured.map(|time| (time.seconds / predicted_s).ln());
            workload_errors.push(error.unwrap_or(time_error));
        }
        let size_error = (trial.size_ratio / self.model.codec(layout).size_ratio).ln();
        for untried in &mut self.untried {
            let weight = similarity(self.problem, &untried.candidate, &trial.candidate);
            // Squaring the weight confines the correction of times to closer candidates.
            untried.time.add(time_error, weight * weight);
            for (correction, &error) in untried.workloads.iter_mut().zip(&workload_errors) {
                correction.add(error, weight * weight);
            }
            if untried.candidate.layout.codec == layout.codec {
                untried.size.add(size_error, weight);
            }
        }
    }

    /// Returns the median error of the new layouts' times. It is the prior for a candidate that is
    /// unlike every trial.
    ///
    /// The baseline counts only until there is a new layout. Its error often has another cause, and
    /// would send the search away from the first good layout to any that is unlike it.
    pub(super) fn usual_error(&self) -> f64 {
        chunkbench_report::stats::median(self.errors.iter().copied()).unwrap_or(self.baseline_error)
    }

    /// Returns the corrected time and size of each untried candidate.
    pub(super) fn forecasts<'p>(
        &'p self,
        limits: &'p Limits,
    ) -> impl Iterator<Item = Forecast<'p>> {
        let usual_error = self.usual_error();
        self.untried.iter().map(move |untried| {
            let layout = &untried.candidate.layout;
            let mut size_ratio = self.model.codec(layout).size_ratio * untried.size.factor(0.0);
            let as_predicted = footprint(&self.problem.setup, &untried.candidate, size_ratio);
            // Assume a somewhat smaller size while little is known of the codec, so that a
            // candidate near the size limit is not ruled out untried.
            if !layout.codec.is_none() {
                size_ratio *=
                    1.0 - DOUBT_IN_SIZE * PRIOR_WEIGHT / (untried.size.weight + PRIOR_WEIGHT);
            }
            let footprint = footprint(&self.problem.setup, &untried.candidate, size_ratio);
            let each = untried.predicted.seconds.iter().zip(&untried.workloads);
            let seconds =
                each.map(|(seconds, correction)| seconds * correction.factor(usual_error));
            Forecast {
                seconds: seconds.collect(),
                likely_footprint: as_predicted,
                candidate: &untried.candidate,
                predicted: &untried.predicted,
                correction: untried.time.factor(usual_error),
                footprint,
                violated: limits.violated(self.problem, layout, &footprint),
                is_doubtful: !limits
                    .violated(self.problem, layout, &as_predicted)
                    .is_empty(),
            }
        })
    }
}
