//! Workloads: the reads or writes that a user asks to have timed, such as `sum_axis0` or
//! `window:64x64`. [`Workload::job`] turns one into the selections that it makes in a given array.
//!
//! Random places come from the run's seed, so every layout gets the same selections.
//!
//! A selection is the values that one read or write picks. A box is a rectangular selection. A
//! reader is the library that runs the workload.

mod job;
mod spelling;

use serde::{Deserialize, Serialize};

use crate::axis_names::position;
use crate::grid::{Pick, Selection, grid_shape, whole};
use crate::index::NumpyIndex;
use crate::random::Random;
use crate::shape::{Dims, Shape, join};
use crate::units::count;
use crate::{Error, ErrorKind, Result};

pub use job::{Op, WorkloadJob};

/// The most selections in one workload: windows, or lines of a trace.
const MAX_STEPS: u64 = 1_000_000;
/// How many boxes a `window` or a `tile` workload reads if it gives no number.
pub const DEFAULT_WINDOWS: u64 = 64;

/// A workload as the user names it.
#[derive(Clone, Debug, PartialEq)]
pub enum Workload {
    /// `x.sum(axis)`.
    Sum(usize),
    /// `x[:obs, :vars].mean(0)`.
    SubsetMean,
    /// Rows `[:obs]` normalised, then `log1p`, then the mean of columns `[:vars]`.
    NormalizeSlice,
    /// Like `NormalizeSlice`, but over all rows.
    Normalize,
    /// Reads every value.
    ReadAll,
    /// Reads one selection.
    Slice(NumpyIndex),
    /// Reads boxes of this shape at random places. The number of boxes is there if it was given.
    Window(Shape, Option<u64>),
    /// Like `Window`, but each box starts at a multiple of the shape, as an image viewer reads. A
    /// tile at the array's edge is smaller.
    Tile(Shape, Option<u64>),
    /// Reads consecutive tiles, as a loop does. It holds an axis, the tiles' shape and their
    /// number. From a random first tile they follow each other along that axis, and then along the
    /// others.
    Sweep(usize, Shape, u64),
    /// Reads random indices along an axis as one batch. It holds the axis, and the number of
    /// indices.
    Take(usize, u64),
    /// `Take` with the axis given by name, until [`Workload::by_position`] has found it.
    TakeNamed(String, u64),
    /// Reads runs of neighbouring indices along an axis as one batch, as a training loader does. It
    /// holds the axis, the length of a run and their number. A run starts at a multiple of its
    /// length.
    Runs(usize, u64, u64),
    /// `Runs` with the axis given by name, until [`Workload::by_position`] has found it.
    RunsNamed(String, u64, u64),
    /// Reads the selections in this file, which has one on each line.
    Trace(String),
    /// Times a Python function. It holds the file, and the function's name.
    Call(String, String),
    /// The reader's library writes the array.
    WriteAll,
    /// The reader's library appends the array's last steps along an axis, one at a time. It holds
    /// the axis, and the number of steps.
    Append(usize, u64),
    /// `Append` with the axis given by name, until [`Workload::by_position`] has found it.
    AppendNamed(String, u64),
}

/// The settings that workloads share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Params {
    /// Seeds the data, the selections and the order of each round.
    pub seed: u64,
    /// The rows of `subset_mean` and `normalize_log1p_slice`.
    pub slice_obs: u64,
    /// The columns of those and of `scanpy_normalize_log1p`.
    pub slice_vars: u64,
    /// What each row is scaled to sum to.
    pub target_sum: f64,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            seed: 0,
            slice_obs: 4096,
            slice_vars: 1024,
            target_sum: 1e4,
        }
    }
}

/// Selects `runs` distinct runs of `length` indices along an axis. Each starts at a multiple of
/// that length.
fn random_runs(
    shape: &[u64],
    axis: usize,
    length: u64,
    runs: u64,
    random: &mut Random,
) -> Selection {
    let chosen = random.distinct(runs, shape[axis].div_ceil(length));
    let indices = |run: u64| run * length..shape[axis].min((run + 1) * length);
    let mut selection = Selection::all(shape);
    selection.0[axis] = Pick::List(chosen.into_iter().flat_map(indices).collect());
    selection
}

/// Selects each of the last `steps` positions along an axis.
fn last_steps(shape: &[u64], axis: usize, steps: u64) -> Vec<Selection> {
    let step = |position: u64| {
        let mut selection = Selection::all(shape);
        selection.0[axis] = (position..position + 1).into();
        selection
    };
    (shape[axis] - steps..shape[axis]).map(step).collect()
}

impl Workload {
    /// Returns whether the workload writes, and does not read.
    pub fn writes(&self) -> bool {
        matches!(
            self,
            Self::WriteAll | Self::Append(..) | Self::AppendNamed(..)
        )
    }

    /// Returns the same workload with axes given by number, for an array whose axes have these
    /// names. A box has the length 1 along an axis that its shape does not name.
    pub fn by_position(&self, axes: &[String]) -> Result<Self> {
        let placed = |shape: &Shape| {
            shape
                .by_position(axes)
                .map(|shape| shape.or_unnamed(&vec![1; axes.len()]))
        };
        Ok(match self {
            Self::Window(window, boxes) => Self::Window(placed(window)?, *boxes),
            Self::Tile(tile, boxes) => Self::Tile(placed(tile)?, *boxes),
            Self::Sweep(axis, tile, boxes) => Self::Sweep(*axis, placed(tile)?, *boxes),
            Self::TakeNamed(name, indices) => Self::Take(
                position(name, axes).map_err(|error| error.within(self))?,
                *indices,
            ),
            Self::RunsNamed(name, length, runs) => Self::Runs(
                position(name, axes).map_err(|error| error.within(self))?,
                *length,
                *runs,
            ),
            Self::AppendNamed(name, steps) => Self::Append(
                position(name, axes).map_err(|error| error.within(self))?,
                *steps,
            ),
            _ => self.clone(),
        })
    }

    /// Lists the settings that change what the workload does on an array of this shape. Each is a
    /// flag's name with its value.
    pub fn settings(&self, shape: &[u64], params: &Params) -> Vec<(&'static str, String)> {
        let length = |axis: usize| shape.get(axis).copied().unwrap_or(u64::MAX);
        let rows = ("slice-obs", params.slice_obs.min(length(0)).to_string());
        let columns = ("slice-vars", params.slice_vars.min(length(1)).to_string());
        let target = ("target-sum", params.target_sum.to_string());
        match self {
            Self::SubsetMean => vec![rows, columns],
            Self::NormalizeSlice => vec![rows, columns, target],
            Self::Normalize => vec![columns, target],
            // These select everything, so the seed has nothing to choose.
            Self::Window(size, _) | Self::Tile(size, _) | Self::Sweep(_, size, _)
                if size.clip(shape).is_ok_and(|size| *size == *shape) =>
            {
                Vec::new()
            }
            Self::Take(axis, indices) if *indices >= length(*axis) => Vec::new(),
            Self::Runs(axis, run, runs) if *runs >= length(*axis).div_ceil(*run) => Vec::new(),
            Self::Window(..)
            | Self::Tile(..)
            | Self::Sweep(..)
            | Self::Take(..)
            | Self::TakeNamed(..)
            | Self::Runs(..)
            | Self::RunsNamed(..) => {
                vec![("seed", params.seed.to_string())]
            }
            Self::Sum(_)
            | Self::ReadAll
            | Self::Slice(_)
            | Self::Trace(_)
            | Self::Call(..)
            | Self::WriteAll
            | Self::Append(..)
            | Self::AppendNamed(..) => Vec::new(),
        }
    }

    /// Builds the job for an array of this shape: the selections, and what is computed on them.
    /// `read_trace` returns the text of a trace file.
    ///
    /// A workload that does not apply to the array gives [`ErrorKind::Unsupported`].
    pub fn job(
        &self,
        shape: &[u64],
        params: &Params,
        read_trace: &dyn Fn(&str) -> Result<String>,
    ) -> Result<WorkloadJob> {
        // Fails unless the array `fits`. `what` names what the array lacks.
        let require = |fits: bool, what: &str| {
            if fits {
                return Ok(());
            }
            let cause = format!("{self} needs {what}, but the array is {}", join(shape));
            Err(Error::new(ErrorKind::Unsupported, cause))
        };
        // Makes one selection, which ends at these lengths along the first axes. With no lengths it
        // is the whole array.
        let select_up_to = |limits: &[u64]| {
            let mut region = whole(shape);
            for (range, &limit) in region.iter_mut().zip(limits) {
                range.end = range.end.min(limit);
            }
            vec![Selection::from(&region[..])]
        };
        let mut random = Random::new(params.seed, "selections");
        let (op, steps) = match self {
            Self::ReadAll => (Op::Total, select_up_to(&[])),
            Self::Sum(axis) => {
                require(*axis < shape.len(), &format!("an axis {axis}"))?;
                (Op::Sum { axis: *axis }, select_up_to(&[]))
            }
            Self::SubsetMean => {
                require(shape.len() >= 2, "two axes")?;
                let corner = [params.slice_obs, params.slice_vars];
                (Op::Mean, select_up_to(&corner))
            }
            Self::NormalizeSlice | Self::Normalize => {
                require(shape.len() == 2, "two axes")?;
                let scanpy = *self == Self::Normalize;
                let op = Op::Normalize {
                    vars: params.slice_vars.min(shape[1]),
                    target_sum: params.target_sum,
                    scanpy,
                };
                let rows = if scanpy { u64::MAX } else { params.slice_obs };
                (op, select_up_to(&[rows]))
            }
            Self::Slice(index) => {
                let selection = index.select(shape).map_err(|error| error.within(self))?;
                (Op::Total, vec![selection])
            }
            Self::Window(size, boxes) | Self::Tile(size, boxes) => {
                let size = size.clip(shape).map_err(|error| error.within(self))?;
                let count = boxes.unwrap_or(DEFAULT_WINDOWS);
                let are_tiles = matches!(self, Self::Tile(..));
                let next_box = |_| random_box(shape, &size, are_tiles, &mut random);
                (Op::Total, (0..count).map(next_box).collect())
            }
            Self::Sweep(axis, size, boxes) => {
                require(*axis < shape.len(), &format!("an axis {axis}"))?;
                let size = size.clip(shape).map_err(|error| error.within(self))?;
                (Op::Total, sweep(shape, *axis, &size, *boxes, &mut random))
            }
            Self::Take(axis, indices) => {
                require(*axis < shape.len(), &format!("an axis {axis}"))?;
                let mut selection = Selection::all(shape);
                selection.0[*axis] = Pick::List(random.distinct(*indices, shape[*axis]));
                (Op::Total, vec![selection])
            }
            &Self::Runs(axis, length, runs) => {
                require(axis < shape.len(), &format!("an axis {axis}"))?;
                (
                    Op::Total,
                    vec![random_runs(shape, axis, length, runs, &mut random)],
                )
            }
            Self::WriteAll => (Op::WriteAll, select_up_to(&[])),
            &Self::Append(axis, steps) => {
                let is_long_enough = shape.get(axis).is_some_and(|&length| length > steps);
                let long_axis = format!("an axis {axis} longer than {steps}");
                require(is_long_enough, &long_axis)?;
                (Op::Append { axis }, last_steps(shape, axis, steps))
            }
            Self::TakeNamed(..) | Self::RunsNamed(..) | Self::AppendNamed(..) => {
                // No axis names are known here, so this gives the error that says so.
                return self.by_position(&[])?.job(shape, params, read_trace);
            }
            Self::Trace(file) => {
                let steps = trace(&read_trace(file)?, shape).map_err(|error| error.within(file))?;
                (Op::Total, steps)
            }
            Self::Call(file, function) => {
                let op = Op::Call {
                    file: file.clone(),
                    function: function.clone(),
                };
                (op, Vec::new())
            }
        };
        let job = WorkloadJob {
            op,
            steps,
            batch: matches!(self, Self::Take(..) | Self::Runs(..)),
            starts_a_scan: false,
        };
        if job.op == Op::Total && job.values() == 0 {
            let cause = format!("{self} selects no value of the {} array", join(shape));
            let fix = "choose a selection that lies inside the array";
            return Err(Error::invalid(cause).with_fix(fix));
        }
        Ok(job)
    }
}

/// Returns a box of the shape `size` at a random place in an array. A tile starts at a multiple of
/// `size`.
fn random_box(shape: &[u64], size: &[u64], is_tile: bool, random: &mut Random) -> Selection {
    let mut picks = Vec::with_capacity(shape.len());
    for (&size, &length) in size.iter().zip(shape) {
        let start = if is_tile {
            random.below(length.div_ceil(size)) * size
        } else {
            random.below(length - size + 1)
        };
        picks.push(Pick::from(start..length.min(start + size)));
    }
    Selection(picks)
}

/// Returns the selections of a sweep: `boxes` consecutive tiles of the shape `size`, first along
/// `axis`.
fn sweep(
    shape: &[u64],
    axis: usize,
    size: &[u64],
    boxes: u64,
    random: &mut Random,
) -> Vec<Selection> {
    let grid = grid_shape(shape, size);
    let mut cell: Dims = grid.iter().map(|&cells| random.below(cells)).collect();
    // If all tiles fit into one line along the axis, start early enough for that.
    cell[axis] = random.below(grid[axis].saturating_sub(boxes) + 1);
    let next = |_| {
        let within = |((&at, &size), &length): ((&u64, &u64), &u64)| {
            Pick::from(at * size..length.min((at + 1) * size))
        };
        let selection = Selection(cell.iter().zip(size).zip(shape).map(within).collect());
        // Advance like an odometer, in which `axis` turns fastest.
        for turning in [axis]
            .into_iter()
            .chain((0..shape.len()).rev().filter(|&other| other != axis))
        {
            cell[turning] = (cell[turning] + 1) % grid[turning];
            if cell[turning] > 0 {
                break;
            }
        }
        selection
    };
    (0..boxes).map(next).collect()
}

/// Parses a trace file into its selections. It skips blank lines and `#` comments, and accepts the
/// quotes and empty rows of a CSV.
fn trace(text: &str, shape: &[u64]) -> Result<Vec<Selection>> {
    let lines = || {
        let lines = text.lines().map(|line| {
            line.split('#')
                .next()
                .unwrap_or_default()
                .trim()
                .trim_matches('"')
        });
        lines
            .enumerate()
            .filter(|(_, line)| !line.trim_matches([',', ';']).is_empty())
    };
    if lines().count() as u64 > MAX_STEPS {
        return Err(
            Error::invalid(format!("it has more than {} selections", count(MAX_STEPS)))
                .with_fix("keep a part of the trace that is typical"),
        );
    }
    let select = |line: &str| line.parse::<NumpyIndex>()?.select(shape);
    lines()
        .map(|(number, line)| {
            select(line).map_err(|error| error.within(format!("line {}", number + 1)))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape::volume;
    use proptest::prelude::*;

    fn job(text: &str, shape: &[u64]) -> Result<WorkloadJob> {
        text.parse::<Workload>()?
            .job(shape, &Params::default(), &|_| {
                Ok("# rows\n0, :\n\n2:4, 1 # two\n".into())
            })
    }

    #[test]
    fn a_trace_skips_comments_and_names_a_wrong_line() {
        assert_eq!(job("trace:t", &[9, 5]).unwrap().values(), 5 + 2);
        assert!(
            job("trace:t", &[9, 1])
                .unwrap_err()
                .cause()
                .starts_with("t: line 4: index 1")
        );
    }

    #[test]
    fn a_workload_that_does_not_apply_is_unsupported() {
        for name in [
            "sum_axis1",
            "subset_mean",
            "scanpy_normalize_log1p",
            "take:1:3",
            "append:1:1",
            "append:0:9",
        ] {
            assert_eq!(job(name, &[9]).unwrap_err().kind(), ErrorKind::Unsupported);
        }
    }

    #[test]
    fn the_settings_differ_exactly_where_the_jobs_do() {
        let usual = Params {
            seed: 0,
            slice_obs: 50,
            slice_vars: 5,
            target_sum: 1.0,
        };
        let others = [
            Params { seed: 1, ..usual },
            Params {
                slice_obs: 7,
                ..usual
            },
            Params {
                slice_obs: 60,
                ..usual
            },
            Params {
                slice_vars: 6,
                ..usual
            },
            Params {
                target_sum: 2.0,
                ..usual
            },
        ];
        let names = "sum_axis0 read_all slice:1 subset_mean normalize_log1p_slice scanpy_normalize_log1p window:2x2 \
                     window:-1x99 tile:8x8 sweep:0:2x-1:3 tile:40x-1 take:0:9 take:1:30 runs:0:4:3 runs:0:7:6 trace:t call:f.py:f";
        for workload in names
            .split(' ')
            .map(|name| name.parse::<Workload>().unwrap())
        {
            let job = |params| {
                workload
                    .job(&[40, 30], params, &|_| Ok("1".into()))
                    .unwrap()
            };
            let settings = |params| workload.settings(&[40, 30], params);
            for other in &others {
                assert_eq!(
                    settings(other) == settings(&usual),
                    job(other) == job(&usual),
                    "{workload} {other:?}"
                );
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn windows_and_takes_stay_inside(shape in [1u64..50, 1u64..50], size in 1u64..60) {
            let windows = job(&format!("window:{size}x-1:5"), &shape).unwrap();
            let take = job(&format!("take:0:{size}"), &shape).unwrap();
            prop_assert_eq!(windows.steps.len(), 5);
            for step in windows.steps.iter().chain(&take.steps) {
                prop_assert_eq!(&step.shape()[..], [size.min(shape[0]), shape[1]]);
                prop_assert!(step.bounds(&step.positions())[0].end <= shape[0]);
            }
        }

        #[test]
        fn runs_are_whole_and_do_not_overlap(rows in 1u64..200, length in 1u64..20, runs in 1u64..9) {
            let job = job(&format!("runs:0:{length}:{runs}"), &[rows, 3]).unwrap();
            let Pick::List(indices) = &job.steps[0].0[0] else { panic!("a batch lists its indices") };
            let found: Vec<&[u64]> = indices.chunk_by(|a, b| a / length == b / length).collect();
            prop_assert_eq!(found.len() as u64, runs.min(rows.div_ceil(length)));
            for run in found {
                prop_assert_eq!(run, (run[0]..rows.min(run[0] + length)).collect::<Vec<_>>());
            }
        }

        #[test]
        fn tiles_lie_on_their_grid(shape in [1u64..50, 1u64..50], size in 1u64..60) {
            for step in job(&format!("tile:{size}x-1:9"), &shape).unwrap().steps {
                let bounds = step.bounds(&step.positions());
                prop_assert!(bounds[0].start % size == 0 && bounds[0].start < shape[0]);
                prop_assert_eq!(&bounds[..], [bounds[0].start..shape[0].min(bounds[0].start + size), 0..shape[1]]);
            }
        }

        #[test]
        fn a_sweep_of_every_tile_reads_each_value_once(shape in [1u64..20, 1u64..20], size in [1u64..9, 1u64..9], axis in 0..2) {
            let tiles = volume(&grid_shape(&shape, &size));
            let job = job(&format!("sweep:{axis}:{}:{tiles}", join(&size)), &shape).unwrap();
            let corners = job.steps.iter().map(|step| (step.0[0].at(0), step.0[1].at(0)));
            prop_assert_eq!(corners.collect::<std::collections::BTreeSet<_>>().len() as u64, tiles);
            prop_assert_eq!(job.values(), volume(&shape));
        }
    }
}
