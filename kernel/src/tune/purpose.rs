//! Guesses from an array's axes how it is usually read, for when the user gives no `--workloads`.
//! An array with the axes time, lat and lon, for example, is read as maps and as time series. This
//! file also describes a workload's reads in such everyday words, for the advice that `tune`
//! prints.
//!
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **window** is a box at a random place. A **tile** is a box that starts at a multiple of its
//!   own shape, as an image viewer reads. A **take** is a batch of random indices along one axis.
//! - In AnnData, the axis `obs` counts **cells**, and the axis `var` counts **genes**.

use chunkbench_model::grid::balanced;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::{Dims, Shape, join, join_named};
use chunkbench_model::units::count;
use chunkbench_model::workload::Workload;

use super::rules::{BATCH_ROWS, BOX_VALUES, CROP_SIDE, TILE_SIDE, USUAL_TILES, USUAL_WINDOWS};
use crate::measure::trials::TimingSetup;
use crate::measured_array::MeasuredArray;

/// What an array is called if its axes do not say what it is.
const UNKNOWN_PURPOSE: &str = "an array of unknown purpose";

/// Returns the index of the first of `axes` that has one of these names, in any letter case.
fn axis_named(axes: &[String], names: &[&str]) -> Option<usize> {
    axes.iter()
        .position(|axis| names.iter().any(|name| axis.eq_ignore_ascii_case(name)))
}

/// Returns the index of the time axis: the first with a usual name for time, or else the first
/// whose name contains `time`.
fn time_axis(axes: &[String]) -> Option<usize> {
    axis_named(axes, &["time", "t", "valid_time", "date", "day"]).or_else(|| {
        axes.iter()
            .position(|axis| axis.to_ascii_lowercase().contains("time"))
    })
}

/// Returns the indices of the axes named y and x, if the array is an image. An xarray variable that
/// also has a time axis does not count as an image, since it is read as maps and time series.
fn image_plane(array: &MeasuredArray) -> Option<[usize; 2]> {
    let axes = &array.record.axes;
    let plane = [axis_named(axes, &["y"])?, axis_named(axes, &["x"])?];
    Some(plane).filter(|_| !array.is_labelled() || time_axis(axes).is_none())
}

/// Returns the indices of the axes that a map spans, such as lon and lat. They are the last two
/// axes other than the axis `time`, in reverse order.
fn map_axes(array: &MeasuredArray, time: usize) -> Vec<usize> {
    (0..array.whole.len())
        .rev()
        .filter(|&axis| axis != time)
        .take(2)
        .collect()
}

/// Returns the workloads to tune for if the user gives none. With them comes the guess at what the
/// array is, such as `an image`, which the advice shows to the user.
pub(super) fn usual_workloads(array: &MeasuredArray) -> (Vec<Workload>, &'static str) {
    let shape = &array.whole;
    let axes = &array.record.axes;
    // Returns the shape of a read that has `length` on the axes `along`, and 1 on the others. A
    // `length` of `None` is the whole axis. It is spelled -1, so that the same workload fits a
    // longer array with the same axes.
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
    let window =
        |along: &[usize], length| Workload::Window(sized(along, length), Some(USUAL_WINDOWS));
    // A matrix is read in batches of random rows, and in whole columns.
    let has_cells = axis_named(axes, &["obs"]) == Some(0) && shape.len() == 2;
    if has_cells && axis_named(axes, &["var"]).is_some() {
        (
            vec![Workload::Take(0, BATCH_ROWS), window(&[0], None)],
            "cells by genes",
        )
    } else if array.encoding() != Encoding::Dense || has_cells {
        (
            vec![Workload::Take(0, BATCH_ROWS), window(&[0], None)],
            "a matrix",
        )
    } else if let Some([y, x]) = image_plane(array) {
        let crops = axis_named(axes, &["z"])
            .filter(|&z| shape[z] > 1)
            .map(|z| window(&[z, y, x], Some(CROP_SIDE)));
        (
            [Workload::Tile(
                sized(&[y, x], Some(TILE_SIDE)),
                Some(USUAL_TILES),
            )]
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
        // A small array gets smaller boxes, so that all of them together are about its size.
        let size: Dims = balanced(
            shape,
            BOX_VALUES.min(chunkbench_model::shape::volume(shape).div_ceil(USUAL_TILES)),
        );
        (
            vec![Workload::Window(Shape::from(&size[..]), Some(USUAL_TILES))],
            UNKNOWN_PURPOSE,
        )
    }
}

/// Returns workloads that between them resemble what any program may do with the array, for a
/// program whose reads could not be recorded. They are the usual ones. If the array's purpose is
/// unknown, reads along its first axis and across it join them.
pub(super) fn possible_workloads(array: &MeasuredArray) -> (Vec<Workload>, &'static str) {
    let (mut workloads, purpose) = usual_workloads(array);
    let other_axes = array.whole.len() - 1;
    if purpose == UNKNOWN_PURPOSE && other_axes > 0 {
        for (first, others) in [("-1", "x1"), ("1", "x-1")] {
            let size = format!("{first}{}", others.repeat(other_axes));
            workloads.extend(
                size.parse()
                    .map(|size| Workload::Window(size, Some(USUAL_WINDOWS))),
            );
        }
    }
    (workloads, purpose)
}

/// Returns the usual workloads of INPUT's array whose reads the timed workloads do not make. There
/// are none if the array's purpose is unknown.
pub(super) fn other_usual_workloads(setup: &TimingSetup) -> Vec<Workload> {
    let (mut usual, purpose) = usual_workloads(setup.array);
    if purpose == UNKNOWN_PURPOSE || setup.array.input.is_none() {
        return Vec::new();
    }
    let timed = setup.workloads.iter();
    let timed: Vec<String> = timed.map(|each| in_words(setup, &each.workload)).collect();
    usual.retain(|workload| !timed.contains(&in_words(setup, workload)));
    usual
}

/// Describes one read of a workload in everyday words, such as `a time series` or
/// `a batch of 256 cells`. The advice labels its times with these words.
pub(super) fn in_words(setup: &TimingSetup, workload: &Workload) -> String {
    let array = setup.array;
    let shape = &setup.shape;
    let axes = &array.record.axes;
    let name = |axis: usize| {
        axes.get(axis)
            .filter(|name| !name.is_empty())
            .cloned()
            .unwrap_or_else(|| format!("axis {axis}"))
    };
    // The word for all values at one index of an axis, if there is such a word.
    let line = |axis: usize| match (name(axis).as_str(), shape.len()) {
        ("obs", _) => Some("cell"),
        ("var", _) => Some("gene"),
        (_, 2) => Some(["row", "column"][axis]),
        _ => None,
    };
    match workload {
        Workload::Window(size, _) | Workload::Tile(size, _) | Workload::Sweep(_, size, _) => {
            let size = size.clip(shape).unwrap_or_default();
            // Whether the read covers all of the axes `along`, and one index of every other axis.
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
            // In a matrix, the word for a read of exactly one row or one column. `1 - axis` is the
            // other of the two axes.
            let line_word = (0..size.len())
                .find(|&axis| size.len() == 2 && spans(&[1 - axis]))
                .and_then(line);
            // In a matrix, the words for a read of several whole rows or columns.
            let lines = (0..size.len())
                .find(|&axis| size.len() == 2 && size[1 - axis] == shape[1 - axis])
                .and_then(|axis| Some(format!("a run of {} {}s", count(size[axis]), line(axis)?)));
            match (time, line_word, workload) {
                (Some(time), ..) if spans(&[time]) => "a time series".into(),
                (Some(time), ..) if size.len() > 2 && spans(&map_axes(array, time)) => {
                    "a map".into()
                }
                (_, Some(line), _) => format!("a {line}"),
                (.., Workload::Tile(..)) => format!("a tile of {}", join(&size)),
                _ if image_plane(array).is_some() => format!("a crop of {}", join(&size)),
                _ => lines.unwrap_or_else(|| format!("a box of {}", join_named(&size, axes))),
            }
        }
        &Workload::Take(axis, indices) => match (line(axis), indices.min(shape[axis])) {
            (Some(line), 1) => format!("a {line}"),
            (Some(line), indices) => format!("a batch of {} {line}s", count(indices)),
            (None, indices) => format!("a batch of {} along {}", count(indices), name(axis)),
        },
        &Workload::Runs(axis, length, runs) => {
            let noun = line(axis).unwrap_or("step");
            format!(
                "a batch of {} runs of {} {noun}s",
                count(runs),
                count(length)
            )
        }
        &Workload::Sum(axis) => format!("a sum along {}", name(axis)),
        Workload::WriteAll => "a write of everything".into(),
        &Workload::Append(axis, _) => format!("an append along {}", name(axis)),
        Workload::AppendNamed(axis, _) => format!("an append along {axis}"),
        Workload::ReadAll => "a read of everything".into(),
        Workload::SubsetMean => "a mean of a corner".into(),
        Workload::Normalize | Workload::NormalizeSlice => "a normalisation".into(),
        Workload::Trace(_) => "a read of the trace".into(),
        Workload::Slice(_)
        | Workload::TakeNamed(..)
        | Workload::RunsNamed(..)
        | Workload::Call(..) => "a slice".into(),
    }
}
