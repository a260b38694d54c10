//! The gain that is promised, and where another measurement of it should lie.

use chunkbench_model::record::Gain;
use chunkbench_model::recording::Kind;
use chunkbench_report::rank::group;

use super::problem::Problem;
use super::purpose;
use super::trial::{Figure, Trial};

/// How far a gain differs from one run to the next, as a logarithm, whatever the number of samples:
/// another process, another copy of the file, and a machine whose speed drifts.
const BETWEEN_RUNS: f64 = 0.17;

/// One workload on one array, before and after.
#[derive(Clone, Debug)]
pub(super) struct Timing {
    pub(super) workload: String,
    pub(super) words: String,
    pub(super) reads: u64,
    pub(super) weight: f64,
    pub(super) old: Figure,
    pub(super) new: Figure,
    /// The reads of a recorded program that it stands for, and by how long they held it up.
    pub(super) recorded: Option<Kind>,
    pub(super) program_s: Option<f64>,
}

/// Those of each workload that both trials have a figure for.
pub(super) fn timings(problem: &Problem, old: &Trial, new: &Trial) -> Vec<Timing> {
    let timing = |place: usize| {
        let read = &problem.reads[place];
        Some(Timing {
            workload: read.workload.to_string(),
            words: purpose::in_words(problem, read),
            reads: read.job.steps.len() as u64,
            weight: read.weight,
            old: old.figure(place)?.clone(),
            new: new.figure(place)?.clone(),
            recorded: read.recorded.clone(),
            program_s: read.recorded.as_ref().map(|kind| kind.held_up_s),
        })
    };
    (0..problem.reads.len()).filter_map(timing).collect()
}

/// A gain with its weight, and the error of the times behind it.
struct Weighed(Gain, f64, f64);

fn of_workload(same: &[&Timing]) -> Weighed {
    let [(old_s, old_error), (new_s, new_error)] =
        [|it: &Timing| it.old.clone(), |it: &Timing| it.new.clone()].map(|side| {
            let figures: Vec<Figure> = same.iter().copied().map(side).collect();
            let seconds: f64 = figures.iter().map(|figure| figure.seconds).sum();
            (
                seconds,
                figures
                    .iter()
                    .map(|figure| figure.noise.hypot(figure.error_of_estimate) * figure.seconds)
                    .sum::<f64>()
                    / seconds,
            )
        });
    let gain = Gain {
        workload: same[0].workload.clone(),
        words: same[0].words.clone(),
        reads: same[0].reads,
        old_s,
        new_s,
        at_least: same.iter().any(|it| it.old.is_over),
        estimate: same
            .iter()
            .any(|it| it.old.is_estimate || it.new.is_estimate),
        program_s: same.iter().map(|it| it.program_s).sum(),
        ..Gain::default()
    };
    Weighed(gain, same[0].weight, old_error.hypot(new_error))
}

/// All workloads together: as a recorded program adds them up, or else their weighted geometric mean.
fn overall(all: &[Weighed]) -> Weighed {
    let is_program = all.iter().any(|Weighed(gain, ..)| gain.program_s.is_some());
    let now_s = |Weighed(gain, weight, _): &Weighed| gain.program_s.unwrap_or(gain.old_s * weight);
    let then_s = |it: &Weighed| now_s(it) * it.0.new_s / it.0.old_s;
    let weight = |it: &Weighed| if is_program { then_s(it) } else { it.1 };
    let total: f64 = all.iter().map(weight).sum();
    let mean = |seconds: fn(&Gain) -> f64| {
        all.iter()
            .map(|it| seconds(&it.0).powf(it.1 / total))
            .product()
    };
    let (old_s, new_s) = if is_program {
        (all.iter().map(now_s).sum(), total)
    } else {
        (mean(|gain| gain.old_s), mean(|gain| gain.new_s))
    };
    let gain = Gain {
        workload: "overall".into(),
        reads: 1,
        old_s,
        new_s,
        at_least: all.iter().any(|Weighed(gain, ..)| gain.at_least),
        estimate: all.iter().any(|Weighed(gain, ..)| gain.estimate),
        ..Gain::default()
    };
    Weighed(
        gain,
        total,
        all.iter()
            .map(|it| (it.2 * weight(it) / total).powi(2))
            .sum::<f64>()
            .sqrt(),
    )
}

/// The gain of each workload over all arrays, and last that of all workloads together if there are several.
pub(super) fn gains(timings: &[Timing]) -> Vec<Gain> {
    let mut all: Vec<Weighed> = group(timings, |timing| &timing.workload)
        .iter()
        .map(|same| of_workload(same))
        .collect();
    if all.len() > 1 {
        all.push(overall(&all));
    }
    let finish = |Weighed(gain, _, error): Weighed| {
        let (value, spread) = (gain.old_s / gain.new_s, error.hypot(BETWEEN_RUNS).exp());
        if gain.at_least {
            Gain {
                gain: value / spread,
                ..gain
            }
        } else {
            Gain {
                gain: value,
                interval: Some((value / spread, value * spread)),
                ..gain
            }
        }
    };
    all.into_iter().map(finish).collect()
}
