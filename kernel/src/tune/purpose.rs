//! Guesses what an array is read for from its axes, and names a workload's reads in the user's
//! words.

use chunkbench_model::grid::balanced;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::{Dims, Shape, join};
use chunkbench_model::units::count;
use chunkbench_model::workload::Workload;

use crate::measure::trials::{TimedWorkload, TimingSetup};
use crate::measured_array::MeasuredArray;

/// The cells in a batch for training.
const BATCH: u64 = 256;
/// The reads of each kind. Few enough that a slow layout can be timed whole, and enough to average
/// their places.
const READS: u64 = 8;
/// The tiles of an image, or the boxes of an unknown array, that are read.
const TILES: u64 = 16;
/// The side of a viewer's tile.
const TILE: u64 = 512;
/// The side of a crop for training.
const CROP: u64 = 64;
/// The values in a box of an array of unknown purpose.
const BOX_VALUES: u64 = 1 << 18;

/// Returns the first axis with one of these names, in any letter case.
fn axis_named(axes: &[String], names: &[&str]) -> Option<usize> {
    axes.iter()
        .position(|axis| names.iter().any(|name| axis.eq_ignore_ascii_case(name)))
}

fn time_axis(axes: &[String]) -> Option<usize> {
    axis_named(axes, &["time", "t", "valid_time", "date", "day"]).or_else(|| {
        axes.iter()
            .position(|axis| axis.to_ascii_lowercase().contains("time"))
    })
}

/// Returns the y and x axes, if the array is an image. A field that xarray reads over time is none.
fn image_plane(array: &MeasuredArray) -> Option<[usize; 2]> {
    let axes = &array.record.axes;
    let plane = [axis_named(axes, &["y"])?, axis_named(axes, &["x"])?];
    Some(plane).filter(|_| !array.is_labelled() || time_axis(axes).is_none())
}

/// Returns the two last axes but time, which is what a map spans.
fn map_axes(array: &MeasuredArray, time: usize) -> Vec<usize> {
    (0..array.whole.len())
        .rev()
        .filter(|&axis| axis != time)
        .take(2)
        .collect()
}

/// Returns the workloads for an array if none is given, and what it was taken to be.
pub(super) fn usual_workloads(array: &MeasuredArray) -> (Vec<Workload>, &'static str) {
    let shape = &array.whole;
    let axes = &array.record.axes;
    // A whole axis is -1, so that the same workload fits a longer array with the same axes.
    let sized = |along: &[usize], length: Option<u64>| -> Shape {
        let text = |axis: usize| {
            if along.contains(&axis) {
                length.map_or("-1".into(), |length| length.to_string())
            } else {
                "1".to_owned()
            }
        };
        (0..shape.len())
            .map(text)
            .collect::<Vec<_>>()
            .join("x")
            .parse()
            .expect("these are lengths")
    };
    let window = |along: &[usize], length| Workload::Window(sized(along, length), Some(READS));
    let has_cells = axis_named(axes, &["obs"]) == Some(0) && shape.len() == 2;
    if has_cells && axis_named(axes, &["var"]).is_some() {
        (
            vec![Workload::Take(0, BATCH), window(&[0], None)],
            "cells by genes",
        )
    } else if array.encoding() != Encoding::Dense || has_cells {
        (
            vec![Workload::Take(0, BATCH), window(&[0], None)],
            "a matrix",
        )
    } else if let Some([y, x]) = image_plane(array) {
        let crops = axis_named(axes, &["z"])
            .filter(|&z| shape[z] > 1)
            .map(|z| window(&[z, y, x], Some(CROP)));
        (
            [Workload::Tile(sized(&[y, x], Some(TILE)), Some(TILES))]
                .into_iter()
                .chain(crops)
                .collect(),
            "an image",
        )
    } else if let Some(time) = time_axis(axes).filter(|&time| shape.len() > 1 && shape[time] > 1) {
        (
            vec![window(&map_axes(array, time), None), window(&[time], None)],
            "a field with a time axis",
        )
    } else {
        let size: Dims = balanced(
            shape,
            BOX_VALUES.min(chunkbench_model::shape::volume(shape).div_ceil(TILES)),
        );
        (
            vec![Workload::Window(Shape::from(&size[..]), Some(TILES))],
            "an array of unknown purpose",
        )
    }
}

/// Returns one of a workload's reads, such as `a time series`.
pub(super) fn in_words(setup: &TimingSetup, read: &TimedWorkload) -> String {
    let array = setup.array;
    let shape = &setup.shape;
    let axes = &array.record.axes;
    let name = |axis: usize| {
        axes.get(axis)
            .filter(|name| !name.is_empty())
            .cloned()
            .unwrap_or_else(|| format!("axis {axis}"))
    };
    let line = |axis: usize| match (name(axis).as_str(), shape.len()) {
        ("obs", _) => Some("cell"),
        ("var", _) => Some("gene"),
        (_, 2) => Some(["row", "column"][axis]),
        _ => None,
    };
    match &read.workload {
        Workload::Window(size, _) | Workload::Tile(size, _) | Workload::Sweep(_, size, _) => {
            let size = size.clip(shape).unwrap_or_default();
            let spans = |along: &[usize]| {
                (0..size.len()).all(|axis| {
                    size[axis]
                        == if along.contains(&axis) {
                            shape[axis]
                        } else {
                            1
                        }
                })
            };
            let time = time_axis(axes).filter(|_| image_plane(array).is_none());
            let across = (0..size.len())
                .find(|&axis| size.len() == 2 && spans(&[1 - axis]))
                .and_then(line);
            match (time, across, &read.workload) {
                (Some(time), ..) if spans(&[time]) => "a time series".into(),
                (Some(time), ..) if size.len() > 2 && spans(&map_axes(array, time)) => {
                    "a map".into()
                }
                (_, Some(line), _) => format!("a {line}"),
                (.., Workload::Tile(..)) => format!("a tile of {}", join(&size)),
                _ if image_plane(array).is_some() => format!("a crop of {}", join(&size)),
                _ => format!("a box of {}", join(&size)),
            }
        }
        &Workload::Take(axis, indices) => match (line(axis), indices.min(shape[axis])) {
            (Some(line), 1) => format!("a {line}"),
            (Some(line), indices) => format!("a batch of {} {line}s", count(indices)),
            (None, indices) => format!("a batch of {} along {}", count(indices), name(axis)),
        },
        &Workload::Sum(axis) => format!("a sum along {}", name(axis)),
        Workload::WriteAll => "a write of everything".into(),
        &Workload::Append(axis, _) => format!("an append along {}", name(axis)),
        Workload::AppendNamed(axis, _) => format!("an append along {axis}"),
        Workload::ReadAll => "a read of everything".into(),
        Workload::SubsetMean => "a mean of a corner".into(),
        Workload::Normalize | Workload::NormalizeSlice => "a normalisation".into(),
        Workload::Trace(_) => "a read of the trace".into(),
        Workload::Slice(_) | Workload::TakeNamed(..) | Workload::Call(..) => "a slice".into(),
    }
}
