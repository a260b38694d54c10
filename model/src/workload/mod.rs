//! Workloads by name, and the job that each stands for on a given array.

mod job;
mod spelling;

use serde::{Deserialize, Serialize};

use crate::grid::{Pick, Selection, grid_shape, whole};
use crate::index::Index;
use crate::named_shape::position;
use crate::random::Random;
use crate::shape::{Dims, Shape, join};
use crate::units::count;
use crate::{Error, ErrorKind, Result};

pub use job::{Job, Op};

/// The most selections in one workload: windows, or lines of a trace.
const MAX_STEPS: u64 = 1_000_000;
/// The boxes of a `window` that gives no number.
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
    /// The same over all rows.
    Normalize,
    /// Every value.
    ReadAll,
    /// One selection.
    Slice(Index),
    /// Boxes of this shape at seeded places, and how many if that was given.
    Window(Shape, Option<u64>),
    /// The same at multiples of the shape, as a viewer reads. One at the array's edge is smaller.
    Tile(Shape, Option<u64>),
    /// An axis, a shape and a number of tiles. From a seeded one on, they follow each other along that axis and then
    /// along the others, as a loop reads them.
    Sweep(usize, Shape, u64),
    /// An axis, and how many seeded indices to take along it as one batch.
    Take(usize, u64),
    /// The same along an axis of this name, until [`Workload::by_position`] has found it.
    TakeNamed(String, u64),
    /// A file with one selection per line.
    Trace(String),
    /// A Python file, and the function in it to time.
    Call(String, String),
    /// The reader's library writes the array.
    WriteAll,
    /// An axis, and how many steps the library adds along it, one at a time. They are the array's last.
    Append(usize, u64),
    /// The same along an axis of this name, until [`Workload::by_position`] has found it.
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

impl Workload {
    /// Whether it writes, and does not read.
    pub fn writes(&self) -> bool {
        matches!(
            self,
            Self::WriteAll | Self::Append(..) | Self::AppendNamed(..)
        )
    }

    /// The same workload with no axis names, on an array whose axes have these.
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
            Self::TakeNamed(name, indices) => {
                Self::Take(position(name, axes).map_err(|e| e.within(self))?, *indices)
            }
            Self::AppendNamed(name, steps) => {
                Self::Append(position(name, axes).map_err(|e| e.within(self))?, *steps)
            }
            _ => self.clone(),
        })
    }

    /// The settings that change what it does on an array of this shape: each one's flag and value.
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
            Self::Window(..)
            | Self::Tile(..)
            | Self::Sweep(..)
            | Self::Take(..)
            | Self::TakeNamed(..) => {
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

    /// The job on an array of this shape. `read` gives the text of a trace file.
    ///
    /// A workload that does not apply to the array gives [`ErrorKind::Unsupported`].
    pub fn job(
        &self,
        shape: &[u64],
        params: &Params,
        read: &dyn Fn(&str) -> Result<String>,
    ) -> Result<Job> {
        let needs = |fits: bool, what: &str| {
            let cause = format!("{self} needs {what}, but the array is {}", join(shape));
            if fits {
                Ok(())
            } else {
                Err(Error::new(ErrorKind::Unsupported, cause))
            }
        };
        let leading = |limits: &[u64]| {
            let mut region = whole(shape);
            region
                .iter_mut()
                .zip(limits)
                .for_each(|(range, &limit)| range.end = range.end.min(limit));
            vec![Selection::from(&region[..])]
        };
        let mut random = Random::new(params.seed, "selections");
        let (op, steps) = match self {
            Self::ReadAll => (Op::Total, leading(&[])),
            Self::Sum(axis) => {
                needs(*axis < shape.len(), &format!("an axis {axis}"))?;
                (Op::Sum { axis: *axis }, leading(&[]))
            }
            Self::SubsetMean => {
                needs(shape.len() >= 2, "two axes")?;
                (Op::Mean, leading(&[params.slice_obs, params.slice_vars]))
            }
            Self::NormalizeSlice | Self::Normalize => {
                needs(shape.len() == 2, "two axes")?;
                let scanpy = *self == Self::Normalize;
                let op = Op::Normalize {
                    vars: params.slice_vars.min(shape[1]),
                    target_sum: params.target_sum,
                    scanpy,
                };
                (
                    op,
                    leading(&[if scanpy { u64::MAX } else { params.slice_obs }]),
                )
            }
            Self::Slice(index) => (
                Op::Total,
                vec![index.select(shape).map_err(|e| e.within(self))?],
            ),
            Self::Window(size, boxes) | Self::Tile(size, boxes) => {
                let size = size.clip(shape).map_err(|e| e.within(self))?;
                let mut place = |(&size, &length): (&u64, &u64)| {
                    let start = match self {
                        Self::Tile(..) => random.below(length.div_ceil(size)) * size,
                        _ => random.below(length - size + 1),
                    };
                    Pick::from(start..length.min(start + size))
                };
                let boxes = 0..boxes.unwrap_or(DEFAULT_WINDOWS);
                (
                    Op::Total,
                    boxes
                        .map(|_| Selection(size.iter().zip(shape).map(&mut place).collect()))
                        .collect(),
                )
            }
            Self::Sweep(axis, size, boxes) => {
                needs(*axis < shape.len(), &format!("an axis {axis}"))?;
                (
                    Op::Total,
                    sweep(
                        shape,
                        *axis,
                        &size.clip(shape).map_err(|e| e.within(self))?,
                        *boxes,
                        &mut random,
                    ),
                )
            }
            Self::Take(axis, indices) => {
                needs(*axis < shape.len(), &format!("an axis {axis}"))?;
                let mut selection = Selection::all(shape);
                selection.0[*axis] = Pick::List(random.distinct(*indices, shape[*axis]));
                (Op::Total, vec![selection])
            }
            Self::WriteAll => (Op::WriteAll, leading(&[])),
            &Self::Append(axis, steps) => {
                needs(
                    shape.get(axis).is_some_and(|&length| length > steps),
                    &format!("an axis {axis} longer than {steps}"),
                )?;
                let step = |position: u64| {
                    let mut selection = Selection::all(shape);
                    selection.0[axis] = (position..position + 1).into();
                    selection
                };
                (
                    Op::Append { axis },
                    (shape[axis] - steps..shape[axis]).map(step).collect(),
                )
            }
            Self::TakeNamed(..) | Self::AppendNamed(..) => {
                return self.by_position(&[])?.job(shape, params, read);
            }
            Self::Trace(file) => (
                Op::Total,
                trace(&read(file)?, shape).map_err(|e| e.within(file))?,
            ),
            Self::Call(file, function) => (
                Op::Call {
                    file: file.clone(),
                    function: function.clone(),
                },
                Vec::new(),
            ),
        };
        let job = Job {
            op,
            steps,
            batch: matches!(self, Self::Take(..)),
            starts_a_scan: false,
        };
        if job.op == Op::Total && job.values() == 0 {
            return Err(Error::invalid(format!(
                "{self} selects no value of the {} array",
                join(shape)
            ))
            .with_fix("choose a selection that lies inside the array"));
        }
        Ok(job)
    }
}

fn sweep(
    shape: &[u64],
    axis: usize,
    size: &[u64],
    boxes: u64,
    random: &mut Random,
) -> Vec<Selection> {
    let grid = grid_shape(shape, size);
    let mut cell: Dims = grid.iter().map(|&cells| random.below(cells)).collect();
    cell[axis] = random.below(grid[axis].saturating_sub(boxes) + 1);
    let next = |_| {
        let within = |((&at, &size), &length): ((&u64, &u64), &u64)| {
            Pick::from(at * size..length.min((at + 1) * size))
        };
        let selection = Selection(cell.iter().zip(size).zip(shape).map(within).collect());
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
    let select = |line: &str| line.parse::<Index>()?.select(shape);
    lines()
        .map(|(number, line)| select(line).map_err(|e| e.within(format!("line {}", number + 1))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape::volume;
    use proptest::prelude::*;

    fn job(text: &str, shape: &[u64]) -> Result<Job> {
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
                     window:-1x99 tile:8x8 sweep:0:2x-1:3 tile:40x-1 take:0:9 take:1:30 trace:t call:f.py:f";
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
