//! Workloads by name, and the job that each stands for on a given array.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::grid::{Pick, Selection, grid_shape, whole};
use crate::index::Index;
use crate::named_shape::position;
use crate::random::Random;
use crate::shape::{Dims, Shape, join, volume};
use crate::units::{count, squeeze};
use crate::{Error, ErrorKind, Result};

/// The most selections in one workload: windows, or lines of a trace.
const MAX_STEPS: u64 = 1_000_000;
/// The most indices in one `take`.
const MAX_TAKE: u64 = 10_000_000;
/// The boxes of a `window` that gives no number.
pub const DEFAULT_WINDOWS: u64 = 64;

const NAMES: [&str; 15] = [
    "sum_axis0",
    "sum_axis1",
    "subset_mean",
    "normalize_log1p_slice",
    "scanpy_normalize_log1p",
    "read_all",
    "slice",
    "window",
    "tile",
    "sweep",
    "take",
    "trace",
    "call",
    "write_all",
    "append",
];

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
        Self { seed: 0, slice_obs: 4096, slice_vars: 1024, target_sum: 1e4 }
    }
}

/// What is computed on the selected values. Every result is an array of float64 in C order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Op {
    /// One sum for each selection.
    Total,
    /// The sum of the one selection along an axis.
    Sum {
        /// The axis that is summed away.
        axis: usize,
    },
    /// The mean of the one selection along axis 0.
    Mean,
    /// Each row of the one selection scaled, then `log1p`, then the mean of the first columns.
    Normalize {
        /// How many columns the result has.
        vars: u64,
        /// What each row is scaled to sum to.
        target_sum: f64,
        /// Whether a Dask reader calls Scanpy for it.
        scanpy: bool,
    },
    /// The user's own Python function. Nothing checks its result.
    Call {
        /// The Python file.
        file: String,
        /// The function in it.
        function: String,
    },
    /// Nothing: the one selection is written as a new array.
    WriteAll,
    /// Nothing: each selection is added to an array that ends just before it.
    Append {
        /// The axis that grows.
        axis: usize,
    },
}

impl Op {
    /// Whether the selections are written, and not read.
    pub fn writes(&self) -> bool {
        matches!(self, Self::WriteAll | Self::Append { .. })
    }
}

/// A workload on one array: the value that every reader runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// What is computed.
    #[serde(flatten)]
    pub op: Op,
    /// What is read, one selection after another.
    pub steps: Vec<Selection>,
    /// Whether each selection is one batch, which fetches each chunk once whatever the read chunks.
    pub batch: bool,
    /// Whether its selection is the start of a read of the whole array. It is then read as a smaller array would be.
    pub starts_a_scan: bool,
}

impl Job {
    /// The same computation on other selections.
    #[must_use]
    pub fn with_steps(&self, steps: Vec<Selection>) -> Self {
        Self { op: self.op.clone(), steps, batch: self.batch, starts_a_scan: false }
    }

    /// The shape of the result. It has no axes where the result is one sum.
    pub fn result_shape(&self) -> Dims {
        let without = |axis| {
            let mut shape = self.steps[0].shape();
            shape.remove(axis);
            shape
        };
        match self.op {
            Op::Sum { axis } => without(axis),
            Op::Mean => without(0),
            Op::Normalize { vars, .. } => Dims::from_elem(vars, 1),
            Op::Total | Op::Call { .. } | Op::WriteAll | Op::Append { .. } => Dims::new(),
        }
    }

    /// How many numbers a reader's answer holds.
    pub fn answer_len(&self) -> u64 {
        match self.op {
            Op::Total => self.steps.len() as u64,
            Op::Call { .. } | Op::WriteAll | Op::Append { .. } => 0,
            _ => volume(&self.result_shape()),
        }
    }

    /// How many values it selects.
    pub fn values(&self) -> u64 {
        self.steps.iter().fold(0, |total: u64, step| total.saturating_add(volume(&step.shape())))
    }
}

impl Workload {
    /// Parses `NAME` or `NAME@WEIGHT`.
    pub fn parse_weighted(text: &str) -> Result<(Self, f64)> {
        let weighted =
            text.rsplit_once('@').and_then(|(name, weight)| Some((name, weight.trim().parse::<f64>().ok()?)));
        match weighted {
            Some((name, weight)) if weight > 0.0 && weight < 1e9 => Ok((name.parse()?, weight)),
            Some(_) => Err(Error::invalid(format!("the weight in `{text}` is not a positive number"))
                .with_fix("write it as sum_axis0@3")),
            None => Ok((text.parse()?, 1.0)),
        }
    }

    /// Whether it writes, and does not read.
    pub fn writes(&self) -> bool {
        matches!(self, Self::WriteAll | Self::Append(..) | Self::AppendNamed(..))
    }

    /// The same workload with no axis names, on an array whose axes have these.
    pub fn by_position(&self, axes: &[String]) -> Result<Self> {
        let placed = |shape: &Shape| shape.by_position(axes).map(|shape| shape.or_unnamed(&vec![1; axes.len()]));
        Ok(match self {
            Self::Window(window, boxes) => Self::Window(placed(window)?, *boxes),
            Self::Tile(tile, boxes) => Self::Tile(placed(tile)?, *boxes),
            Self::Sweep(axis, tile, boxes) => Self::Sweep(*axis, placed(tile)?, *boxes),
            Self::TakeNamed(name, indices) => Self::Take(position(name, axes).map_err(|e| e.within(self))?, *indices),
            Self::AppendNamed(name, steps) => Self::Append(position(name, axes).map_err(|e| e.within(self))?, *steps),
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
            Self::Window(..) | Self::Tile(..) | Self::Sweep(..) | Self::Take(..) | Self::TakeNamed(..) => {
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
    pub fn job(&self, shape: &[u64], params: &Params, read: &dyn Fn(&str) -> Result<String>) -> Result<Job> {
        let needs = |fits: bool, what: &str| {
            let cause = format!("{self} needs {what}, but the array is {}", join(shape));
            if fits { Ok(()) } else { Err(Error::new(ErrorKind::Unsupported, cause)) }
        };
        let leading = |limits: &[u64]| {
            let mut region = whole(shape);
            region.iter_mut().zip(limits).for_each(|(range, &limit)| range.end = range.end.min(limit));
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
                let op = Op::Normalize { vars: params.slice_vars.min(shape[1]), target_sum: params.target_sum, scanpy };
                (op, leading(&[if scanpy { u64::MAX } else { params.slice_obs }]))
            }
            Self::Slice(index) => (Op::Total, vec![index.select(shape).map_err(|e| e.within(self))?]),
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
                (Op::Total, boxes.map(|_| Selection(size.iter().zip(shape).map(&mut place).collect())).collect())
            }
            Self::Sweep(axis, size, boxes) => {
                needs(*axis < shape.len(), &format!("an axis {axis}"))?;
                (Op::Total, sweep(shape, *axis, &size.clip(shape).map_err(|e| e.within(self))?, *boxes, &mut random))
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
                (Op::Append { axis }, (shape[axis] - steps..shape[axis]).map(step).collect())
            }
            Self::TakeNamed(..) | Self::AppendNamed(..) => return self.by_position(&[])?.job(shape, params, read),
            Self::Trace(file) => (Op::Total, trace(&read(file)?, shape).map_err(|e| e.within(file))?),
            Self::Call(file, function) => (Op::Call { file: file.clone(), function: function.clone() }, Vec::new()),
        };
        let job = Job { op, steps, batch: matches!(self, Self::Take(..)), starts_a_scan: false };
        if job.op == Op::Total && job.values() == 0 {
            return Err(Error::invalid(format!("{self} selects no value of the {} array", join(shape)))
                .with_fix("choose a selection that lies inside the array"));
        }
        Ok(job)
    }
}

fn sweep(shape: &[u64], axis: usize, size: &[u64], boxes: u64, random: &mut Random) -> Vec<Selection> {
    let grid = grid_shape(shape, size);
    let mut cell: Dims = grid.iter().map(|&cells| random.below(cells)).collect();
    cell[axis] = random.below(grid[axis].saturating_sub(boxes) + 1);
    let next = |_| {
        let within = |((&at, &size), &length): ((&u64, &u64), &u64)| Pick::from(at * size..length.min((at + 1) * size));
        let selection = Selection(cell.iter().zip(size).zip(shape).map(within).collect());
        for turning in [axis].into_iter().chain((0..shape.len()).rev().filter(|&other| other != axis)) {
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
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim().trim_matches('"'));
        lines.enumerate().filter(|(_, line)| !line.trim_matches([',', ';']).is_empty())
    };
    if lines().count() as u64 > MAX_STEPS {
        return Err(Error::invalid(format!("it has more than {} selections", count(MAX_STEPS)))
            .with_fix("keep a part of the trace that is typical"));
    }
    let select = |line: &str| line.parse::<Index>()?.select(shape);
    lines().map(|(number, line)| select(line).map_err(|e| e.within(format!("line {}", number + 1)))).collect()
}

impl FromStr for Workload {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, rest) = text.split_once(':').map_or((text, None), |(name, rest)| (name, Some(rest.trim())));
        let name = squeeze(name).replace('-', "_");
        let usage =
            |form: &str| Error::invalid(format!("`{text}` is not a workload")).with_fix(format!("write it as {form}"));
        let number = |text: &str, most: u64| squeeze(text).parse().ok().filter(|n| (1..=most).contains(n));
        let along_axis =
            |numbered: fn(usize, u64) -> Self, named: fn(String, u64) -> Self, most: u64, example: &str| {
                let parsed = rest.and_then(|rest| rest.split_once(':')).and_then(|(axis, n)| {
                    match (axis.trim(), number(n, most)?) {
                        (axis, n) if axis.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
                            Some(named(axis.into(), n))
                        }
                        (axis, n) => Some(numbered(axis.parse::<u8>().ok()?.into(), n)),
                    }
                });
                parsed.ok_or_else(|| {
                    usage(&format!("{name}:AXIS:N, such as {name}:{example}, with N from 1 to {}", count(most)))
                })
            };
        if let (Some(Ok(axis)), None) = (name.strip_prefix("sum_axis").map(str::parse::<u8>), rest) {
            return Ok(Self::Sum(axis.into()));
        }
        match (name.as_str(), rest) {
            ("subset_mean", None) => Ok(Self::SubsetMean),
            ("normalize_log1p_slice", None) => Ok(Self::NormalizeSlice),
            ("scanpy_normalize_log1p", None) => Ok(Self::Normalize),
            ("read_all", None) => Ok(Self::ReadAll),
            ("slice", Some(index)) => index.parse().map(Self::Slice),
            ("slice", None) => Err(usage("slice:100:200,:")),
            ("window" | "tile", _) => {
                let boxes = if name == "tile" { Self::Tile } else { Self::Window };
                let wrong = || usage(&format!("{name}:SHAPE or {name}:SHAPE:N, with N from 1 to {}", count(MAX_STEPS)));
                let rest = rest.ok_or_else(wrong)?;
                match rest.split_once(':') {
                    Some((shape, n)) => Ok(boxes(shape.parse()?, Some(number(n, MAX_STEPS).ok_or_else(wrong)?))),
                    None => Ok(boxes(rest.parse()?, None)),
                }
            }
            ("sweep", _) => match rest.map(|rest| rest.split(':').collect::<Vec<_>>()).as_deref() {
                Some([axis, shape, n]) => match (axis.trim().parse::<u8>(), number(n, MAX_STEPS)) {
                    (Ok(axis), Some(n)) => Ok(Self::Sweep(axis.into(), shape.parse()?, n)),
                    _ => Err(usage(&format!("sweep:0:16x-1:N, with N from 1 to {}", count(MAX_STEPS)))),
                },
                _ => Err(usage("sweep:AXIS:SHAPE:N, such as sweep:0:16x-1:100")),
            },
            ("take", _) => along_axis(Self::Take, Self::TakeNamed, MAX_TAKE, "0:1024"),
            ("write_all", None) => Ok(Self::WriteAll),
            ("append", _) => along_axis(Self::Append, Self::AppendNamed, MAX_STEPS, "time:4"),
            ("trace", _) => rest
                .filter(|file| !file.is_empty())
                .map(|file| Self::Trace(file.into()))
                .ok_or_else(|| usage("trace:FILE")),
            ("call", _) => rest
                .and_then(|rest| rest.rsplit_once(':'))
                .filter(|(file, function)| !file.is_empty() && !function.is_empty())
                .map(|(file, function)| Self::Call(file.into(), function.trim().into()))
                .ok_or_else(|| usage("call:FILE.py:FUNCTION")),
            _ => Err(Error::unknown("workload", text, &NAMES)),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sum(axis) => write!(f, "sum_axis{axis}"),
            Self::SubsetMean => f.write_str("subset_mean"),
            Self::NormalizeSlice => f.write_str("normalize_log1p_slice"),
            Self::Normalize => f.write_str("scanpy_normalize_log1p"),
            Self::ReadAll => f.write_str("read_all"),
            Self::Slice(index) => write!(f, "slice:{index}"),
            Self::Window(shape, None) => write!(f, "window:{shape}"),
            Self::Window(shape, Some(boxes)) => write!(f, "window:{shape}:{boxes}"),
            Self::Tile(shape, None) => write!(f, "tile:{shape}"),
            Self::Tile(shape, Some(boxes)) => write!(f, "tile:{shape}:{boxes}"),
            Self::Sweep(axis, shape, boxes) => write!(f, "sweep:{axis}:{shape}:{boxes}"),
            Self::Take(axis, indices) => write!(f, "take:{axis}:{indices}"),
            Self::TakeNamed(name, indices) => write!(f, "take:{name}:{indices}"),
            Self::Trace(file) => write!(f, "trace:{file}"),
            Self::Call(file, function) => write!(f, "call:{file}:{function}"),
            Self::WriteAll => f.write_str("write_all"),
            Self::Append(axis, steps) => write!(f, "append:{axis}:{steps}"),
            Self::AppendNamed(name, steps) => write!(f, "append:{name}:{steps}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn job(text: &str, shape: &[u64]) -> Result<Job> {
        text.parse::<Workload>()?.job(shape, &Params::default(), &|_| Ok("# rows\n0, :\n\n2:4, 1 # two\n".into()))
    }

    #[test]
    fn a_weight_follows_the_name() {
        assert_eq!(Workload::parse_weighted("Sum_Axis0 @ 3"), Ok((Workload::Sum(0), 3.0)));
        assert_eq!(Workload::parse_weighted("trace:A@b.txt"), Ok((Workload::Trace("A@b.txt".into()), 1.0)));
        assert!(Workload::parse_weighted("read_all@0").is_err());
    }

    #[test]
    fn a_trace_skips_comments_and_names_a_wrong_line() {
        assert_eq!(job("trace:t", &[9, 5]).unwrap().values(), 5 + 2);
        assert!(job("trace:t", &[9, 1]).unwrap_err().cause().starts_with("t: line 4: index 1"));
    }

    #[test]
    fn a_workload_that_does_not_apply_is_unsupported() {
        for name in ["sum_axis1", "subset_mean", "scanpy_normalize_log1p", "take:1:3", "append:1:1", "append:0:9"] {
            assert_eq!(job(name, &[9]).unwrap_err().kind(), ErrorKind::Unsupported);
        }
    }

    #[test]
    fn the_settings_differ_exactly_where_the_jobs_do() {
        let usual = Params { seed: 0, slice_obs: 50, slice_vars: 5, target_sum: 1.0 };
        let others = [
            Params { seed: 1, ..usual },
            Params { slice_obs: 7, ..usual },
            Params { slice_obs: 60, ..usual },
            Params { slice_vars: 6, ..usual },
            Params { target_sum: 2.0, ..usual },
        ];
        let names = "sum_axis0 read_all slice:1 subset_mean normalize_log1p_slice scanpy_normalize_log1p window:2x2 \
                     window:-1x99 tile:8x8 sweep:0:2x-1:3 tile:40x-1 take:0:9 take:1:30 trace:t call:f.py:f";
        for workload in names.split(' ').map(|name| name.parse::<Workload>().unwrap()) {
            let job = |params| workload.job(&[40, 30], params, &|_| Ok("1".into())).unwrap();
            let settings = |params| workload.settings(&[40, 30], params);
            for other in &others {
                assert_eq!(settings(other) == settings(&usual), job(other) == job(&usual), "{workload} {other:?}");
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

        #[test]
        fn what_parses_prints_back(text in "(window|tile|sweep|take|append|slice|call|sum_axis)[-0-9x:,]{0,8}") {
            if let Ok(workload) = text.parse::<Workload>() {
                prop_assert_eq!(workload.to_string().parse(), Ok(workload));
            }
        }
    }
}
