//! The candidates that have not been tried. Each measurement corrects what is expected of those like it.

use chunkbench_model::layout::Layout;

use super::cost_model::{CostModel, Prediction};
use super::limits::{Constraint, Limits};
use super::problem::Problem;
use crate::measure::trials::{Candidate, Footprint, Trial, footprint};

/// How much the error of all predictions so far, and a codec's probe, weigh against one equal candidate's measurement.
const PRIOR_WEIGHT: f64 = 0.05;

/// A weighted mean of logarithms, while it is added up.
#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, log: f64, weight: f64) {
        (self.sum, self.weight) = (self.sum + log * weight, self.weight + weight);
    }

    fn factor(self, prior: f64) -> f64 {
        ((self.sum + prior * PRIOR_WEIGHT) / (self.weight + PRIOR_WEIGHT)).exp()
    }
}

struct Untried {
    candidate: Candidate,
    predicted: Prediction,
    /// The measured over the predicted time and size, of the trials that are like it.
    time: Mean,
    size: Mean,
    /// How much like it all trials are together.
    seen: f64,
}

/// What is expected of a candidate.
pub(super) struct Forecast<'p> {
    pub(super) candidate: &'p Candidate,
    pub(super) predicted: &'p Prediction,
    /// What the predicted times must be multiplied by.
    pub(super) correction: f64,
    /// From 1 if nothing like it was measured, down to 0.
    pub(super) novelty: f64,
    pub(super) footprint: Footprint,
    pub(super) violated: Vec<Constraint>,
}

impl Forecast<'_> {
    pub(super) fn time(&self) -> f64 {
        self.predicted.overall * self.correction
    }
}

pub(super) struct UntriedCandidates<'a> {
    problem: &'a Problem<'a>,
    model: &'a CostModel<'a>,
    untried: Vec<Untried>,
    /// The logarithm of each trial's measured over its predicted time.
    errors: Vec<f64>,
}

/// From 1 for equal candidates down to 0: how much one's measurement says about the other.
fn likeness(problem: &Problem, a: &Candidate, b: &Candidate) -> f64 {
    let (x, y) = (&a.layout, &b.layout);
    let doublings = |a: u64, b: u64| (a as f64 / b as f64).log2().powi(2);
    let lengths = x
        .chunks
        .iter()
        .flatten()
        .zip(y.chunks.iter().flatten())
        .map(|(&a, &b)| doublings(a, b));
    let differences = [
        (x.format != y.format, 2.0),
        (x.encoding != y.encoding, 4.0),
        (x.codec != y.codec, 1.0),
        (x.shards.is_some() != y.shards.is_some(), 1.0),
        (x.hdf5_page != y.hdf5_page, 1.0),
        (a.read_chunks.is_some() != b.read_chunks.is_some(), 0.7),
    ];
    let distance = doublings(problem.setup.chunk_bytes(x), problem.setup.chunk_bytes(y)) / 8.0
        + lengths.sum::<f64>() / 24.0;
    (-distance
        - differences
            .iter()
            .filter(|(differs, _)| *differs)
            .map(|(_, weight)| weight)
            .sum::<f64>())
    .exp()
}

impl<'a> UntriedCandidates<'a> {
    pub(super) fn new(
        problem: &'a Problem,
        model: &'a CostModel,
        priced: Vec<(Candidate, Prediction)>,
    ) -> Self {
        let untried = |(candidate, predicted)| Untried {
            candidate,
            predicted,
            time: Mean::default(),
            size: Mean::default(),
            seen: 0.0,
        };
        Self {
            problem,
            model,
            untried: priced.into_iter().map(untried).collect(),
            errors: Vec::new(),
        }
    }

    pub(super) fn remove(&mut self, is_removed: impl Fn(&Candidate) -> bool) {
        self.untried
            .retain(|untried| !is_removed(&untried.candidate));
    }

    /// Takes in what a trial showed. `predicted` is what the model had said of its overall time.
    pub(super) fn learn(&mut self, trial: &Trial, predicted: f64) {
        let Layout { codec, .. } = &trial.candidate.layout;
        let error = trial
            .time(&self.problem.setup)
            .map(|time| (time / predicted).ln());
        let of_size = (trial.size_ratio / self.model.codec(&trial.candidate.layout)[0]).ln();
        // What could not be timed in its share is at least much slower than was hoped.
        let error = error
            .filter(|_| !trial.timed_out())
            .inspect(|&error| self.errors.push(error));
        let error = error.unwrap_or(self.usual_error() + 1.0);
        for untried in &mut self.untried {
            let weight = likeness(self.problem, &untried.candidate, &trial.candidate);
            untried.seen += weight;
            untried.time.add(error, weight * weight);
            untried.size.add(
                of_size,
                if untried.candidate.layout.codec == *codec {
                    weight
                } else {
                    0.0
                },
            );
        }
    }

    fn usual_error(&self) -> f64 {
        chunkbench_report::stats::median(self.errors.iter().copied()).unwrap_or(0.0)
    }

    pub(super) fn forecasts<'p>(
        &'p self,
        limits: &'p Limits,
    ) -> impl Iterator<Item = Forecast<'p>> {
        let usual = self.usual_error();
        self.untried.iter().map(
            move |Untried {
                      candidate,
                      predicted,
                      time,
                      size,
                      seen,
                  }| {
                let layout = &candidate.layout;
                // The less is known about its codec, the more its size gets the benefit of the doubt.
                let doubt = if layout.codec.is_none() {
                    1.0
                } else {
                    1.0 - 0.01 / (size.weight + PRIOR_WEIGHT)
                };
                let footprint = footprint(
                    &self.problem.setup,
                    candidate,
                    self.model.codec(layout)[0] * size.factor(0.0) * doubt,
                );
                let violated = limits.violated(self.problem, layout, &footprint);
                Forecast {
                    candidate,
                    predicted,
                    correction: time.factor(usual),
                    novelty: 1.0 / (1.0 + 2.0 * seen),
                    footprint,
                    violated,
                }
            },
        )
    }
}
