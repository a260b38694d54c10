//! The candidates that have not been timed yet, and what is expected of them.
//!
//! The cost model may misjudge a reader badly. So each trial's ratio of measured to predicted time
//! corrects the predictions of the untried candidates, the more so the more alike they are.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed.

use super::cost_model::{CostModel, Prediction};
use super::limits::{Constraint, Limits};
use super::problem::Problem;
use crate::measure::trials::{Candidate, Footprint, Trial, footprint};

/// The weight of what is assumed without a similar trial, where a trial of an equal candidate
/// weighs 1.
const PRIOR_WEIGHT: f64 = 0.05;
/// The squared doublings of the chunk size that make two candidates as unlike as another codec
/// does.
const SIZE_SCALE: f64 = 8.0;
/// The squared doublings of a chunk's length on one axis that count as much.
const LENGTH_SCALE: f64 = 24.0;

/// A weighted geometric mean of measured over predicted values, while it is added up.
#[derive(Clone, Copy, Default)]
struct Correction {
    weighted_logs: f64,
    weight: f64,
}

impl Correction {
    fn add(&mut self, log: f64, weight: f64) {
        self.weighted_logs += log * weight;
        self.weight += weight;
    }

    /// Returns the factor to multiply a prediction by. With little weight, its logarithm stays near
    /// `prior`.
    fn factor(self, prior: f64) -> f64 {
        ((self.weighted_logs + prior * PRIOR_WEIGHT) / (self.weight + PRIOR_WEIGHT)).exp()
    }
}

/// One candidate, and what similar trials have shown.
struct Untried {
    candidate: Candidate,
    predicted: Prediction,
    time: Correction,
    size: Correction,
    /// The sum of its similarities to all trials.
    similarity: f64,
}

/// What is expected of a candidate, given the trials so far.
pub(super) struct Forecast<'p> {
    pub(super) candidate: &'p Candidate,
    pub(super) predicted: &'p Prediction,
    /// The factor to multiply the predicted times by.
    pub(super) correction: f64,
    /// From 1 if nothing similar was measured, down to 0.
    pub(super) novelty: f64,
    pub(super) footprint: Footprint,
    /// The constraints that the candidate would break.
    pub(super) violated: Vec<Constraint>,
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
    /// The logarithm of each trial's measured over its predicted time.
    errors: Vec<f64>,
}

/// Returns how much one candidate's measurement says about another: from 1 if they are equal, down
/// to 0.
fn similarity(problem: &Problem, a: &Candidate, b: &Candidate) -> f64 {
    let squared_doublings = |a: u64, b: u64| (a as f64 / b as f64).log2().powi(2);
    let setup = &problem.setup;
    let mut distance =
        squared_doublings(setup.chunk_bytes(&a.layout), setup.chunk_bytes(&b.layout)) / SIZE_SCALE;
    for (&a, &b) in a
        .layout
        .chunks
        .iter()
        .flatten()
        .zip(b.layout.chunks.iter().flatten())
    {
        distance += squared_doublings(a, b) / LENGTH_SCALE;
    }
    let differences = [
        (a.layout.format != b.layout.format, 2.0),
        (a.layout.encoding != b.layout.encoding, 4.0),
        (a.layout.codec != b.layout.codec, 1.0),
        (a.layout.shards.is_some() != b.layout.shards.is_some(), 1.0),
        (a.layout.hdf5_page != b.layout.hdf5_page, 1.0),
        (a.read_chunks.is_some() != b.read_chunks.is_some(), 0.7),
    ];
    for (differs, weight) in differences {
        if differs {
            distance += weight;
        }
    }
    (-distance).exp()
}

impl<'a> UntriedCandidates<'a> {
    pub(super) fn new(
        problem: &'a Problem,
        model: &'a CostModel,
        candidates: Vec<(Candidate, Prediction)>,
    ) -> Self {
        let untried = |(candidate, predicted)| Untried {
            candidate,
            predicted,
            time: Correction::default(),
            size: Correction::default(),
            similarity: 0.0,
        };
        Self {
            problem,
            model,
            untried: candidates.into_iter().map(untried).collect(),
            errors: Vec::new(),
        }
    }

    /// Drops the candidates for which `is_removed` is true.
    pub(super) fn remove(&mut self, is_removed: impl Fn(&Candidate) -> bool) {
        self.untried
            .retain(|untried| !is_removed(&untried.candidate));
    }

    /// Corrects the forecasts with a trial, whose overall time the model put at `predicted_s`.
    pub(super) fn learn(&mut self, trial: &Trial, predicted_s: f64) {
        let layout = &trial.candidate.layout;
        let time_error = if !trial.timed_out()
            && let Some(seconds) = trial.time(&self.problem.setup)
        {
            let error = (seconds / predicted_s).ln();
            self.errors.push(error);
            error
        } else {
            // A trial that could not be timed is at least much slower than was expected.
            self.usual_error() + 1.0
        };
        let size_error = (trial.size_ratio / self.model.codec(layout).size_ratio).ln();
        for untried in &mut self.untried {
            let weight = similarity(self.problem, &untried.candidate, &trial.candidate);
            untried.similarity += weight;
            untried.time.add(time_error, weight * weight);
            if untried.candidate.layout.codec == layout.codec {
                untried.size.add(size_error, weight);
            }
        }
    }

    /// Returns the median error of the predicted times so far, as a logarithm.
    fn usual_error(&self) -> f64 {
        chunkbench_report::stats::median(self.errors.iter().copied()).unwrap_or(0.0)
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
            // The less is known about its codec, the more its size gets the benefit of the doubt.
            if !layout.codec.is_none() {
                size_ratio *= 1.0 - 0.01 / (untried.size.weight + PRIOR_WEIGHT);
            }
            let footprint = footprint(&self.problem.setup, &untried.candidate, size_ratio);
            Forecast {
                candidate: &untried.candidate,
                predicted: &untried.predicted,
                correction: untried.time.factor(usual_error),
                novelty: 1.0 / (1.0 + 2.0 * untried.similarity),
                footprint,
                violated: limits.violated(self.problem, layout, &footprint),
            }
        })
    }
}
