//! Draws one case over many runs, and marks its *steps*: the lasting changes in its value.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *series* has the case's numbers from each run. A *figure* is a measured quantity,
//! such as time or requests.

use std::collections::HashMap;

use plotters::style::Color;
use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, Point};
use super::metric::Unit;
use super::palette::{BLUE, GREEN, INK, RED};
use super::scale::{Above, Scale, axes, vertical_axis};
use super::symbol::Outline;
use super::words::Font;
use super::{Chart, caption};
use crate::history::{CaseSummary, HistoryFigure, RunSummary, Series, values};

/// Draws one figure of a series, such as its time, if any run measured it.
pub fn timeline(series: &Series, figure: HistoryFigure, width: u32) -> Option<Chart> {
    // Each value comes with the index of its run in `series.points`. A point is a run and the
    // case's numbers in that run.
    let values = values(&series.points, figure);
    if values.is_empty() {
        return None;
    }
    let parts = [Some(series.setting.as_str()), Some(series.machine())];
    let setting = caption::capital(&caption::joined(parts, "; machine: "));
    let mut canvas = Canvas::new(width, &series.name, &setting);
    let (unit, name) = match figure {
        HistoryFigure::Time if series.is_paced() => (
            Unit::Seconds,
            "Median time, at the machine's usual speed".to_owned(),
        ),
        HistoryFigure::Time => (Unit::Seconds, "Median time".to_owned()),
        HistoryFigure::Requests => (Unit::Count, caption::capital(figure.name())),
        HistoryFigure::Bytes | HistoryFigure::Stored => {
            (Unit::Bytes, caption::capital(figure.name()))
        }
    };
    // A linear axis gets 20% of room above the values. A log axis is fitted to the true values
    // instead. `0.0..1.0` is a placeholder for the pixels, which `vertical_axis` sets.
    let scale = Scale::from_zero(values.iter().map(|&(_, value)| value * 1.2), unit, 0.0..1.0);
    let scale = if scale.log {
        Scale::around(values.iter().map(|&(_, value)| value), unit, 0.0..1.0)
    } else {
        scale
    };
    let (scale, across) = vertical_axis(&mut canvas, scale, &name, 170.0);
    let n = series.points.len();
    // Each run gets a slot that is `pitch` pixels wide, and `x` gives the centre of a run's slot.
    let pitch = (across.end - across.start) / n as f64;
    let x = |at: usize| across.start + (at as f64 + 0.5) * pitch;

    // The axis shows dates, unless the first and the last run are from the same day.
    let by_date = series.points[0].0.date != series.points[n - 1].0.date;
    let label = |run: &RunSummary| {
        if by_date {
            run.date.clone()
        } else {
            Font::SMALL.wrap(&run.name(), 120.0, 1).concat()
        }
    };
    // Label only so many runs that the labels are at least 110 pixels apart.
    let ticks: Vec<_> = (0..n)
        .step_by((110.0 / pitch).ceil() as usize)
        .map(|at| (at as f64 + 0.5, label(series.points[at].0)))
        .collect();
    let log = false;
    let results = Scale::labelled(0.0..n as f64, log, ticks, across.clone());
    let axis_title = "Results, oldest first";
    axes(&mut canvas, &results, axis_title, Above::Plot(&scale));

    let interval = |at: usize, value| interval_around(value, series.points[at].1, figure);
    // One edge of the band of 95% intervals. `pick` takes an interval's lower or upper end.
    let edge = |pick: fn((f64, f64)) -> f64| -> Vec<Point> {
        values
            .iter()
            .map(|&(at, value)| (x(at), scale.at(interval(at, value).map_or(value, pick))))
            .collect()
    };
    let has_band = values
        .iter()
        .any(|&(at, value)| interval(at, value).is_some());
    if has_band {
        let outline: Vec<Point> = edge(|ends| ends.0)
            .into_iter()
            .chain(edge(|ends| ends.1).into_iter().rev())
            .collect();
        canvas.area(&outline, BLUE.mix(0.18));
    }
    let line: Vec<Point> = values
        .iter()
        .map(|&(at, value)| (x(at), scale.at(value)))
        .collect();
    canvas.path(&line, BLUE, 1);
    draw_runs(&mut canvas, series, figure, &scale, x, pitch);
    draw_steps(&mut canvas, series, figure, &scale, x);

    let has_steps = series.steps.iter().any(|step| step.figure == figure);
    let notes = [
        has_band.then_some("The band is each result's 95% interval."),
        has_steps.then_some("An upright line marks a step."),
        series
            .points
            .iter()
            .any(|(_, case)| case.failed)
            .then_some("A triangle marks a failure."),
        (figure == HistoryFigure::Time && !series.is_paced())
            .then_some("Each result was timed at another moment, so a busy machine shows too."),
    ];
    canvas.note(&caption::joined(notes, " "));
    Some(canvas.finish("history"))
}

/// Returns the interval of a case's time. It moves with the time, if the `shown` one was corrected
/// for the machine's speed.
fn interval_around(shown: f64, case: &CaseSummary, figure: HistoryFigure) -> Option<(f64, f64)> {
    let (low, high) = case.interval.filter(|_| figure == HistoryFigure::Time)?;
    let correction = shown / figure.of(case)?;
    Some((low * correction, high * correction))
}

/// Draws a dot and a hover text for each run, or a triangle where the case failed. `x` gives
/// the pixel of a run's index, and `pitch` is the distance between two runs.
fn draw_runs(
    canvas: &mut Canvas,
    series: &Series,
    figure: HistoryFigure,
    scale: &Scale,
    x: impl Fn(usize) -> f64,
    pitch: f64,
) {
    let top = scale.pixels.end;
    let bottom = scale.pixels.start;
    let values: HashMap<usize, f64> = values(&series.points, figure).into_iter().collect();
    for (at, (run, case)) in series.points.iter().enumerate() {
        let value = values.get(&at).copied();
        let what = match value {
            Some(value) => format!("{}: {}", figure.name(), figure.show(value)),
            None if case.failed => "failed".to_owned(),
            None => continue,
        };
        let span = value
            .and_then(|value| interval_around(value, case, figure))
            .map(|(low, high)| format!("({} to {})", figure.show(low), figure.show(high)));
        let when = [
            Some(run.name()),
            Some(run.branch.clone()),
            run.dirty.then(|| "with uncommitted changes".to_owned()),
            Some(run.date.clone()),
        ];
        let hover = format!(
            "{}\n{}",
            caption::joined(when, ", "),
            caption::joined([Some(what), span], " ")
        );
        let draw_mark = |canvas: &mut Canvas| {
            canvas.hover_area((x(at) - pitch / 2.0, top), (x(at) + pitch / 2.0, bottom));
            match value {
                // Runs that are under 5 pixels apart get no dots, and only the line shows them.
                Some(value) if pitch >= 5.0 => {
                    let radius = (pitch / 3.0).clamp(2.0, 3.0);
                    canvas.symbol((x(at), scale.at(value)), (Outline::Circle, BLUE), radius);
                }
                Some(_) => {}
                None => canvas.symbol((x(at), bottom - 6.0), (Outline::Triangle, INK), 4.0),
            }
        };
        canvas.of_run(&run.key, |canvas| {
            canvas.data_point(&run.name(), value.unwrap_or(f64::NAN), &hover, draw_mark);
        });
    }
}

/// Draws a vertical line for each step, with its size where there is room. `x` gives the pixel of a
/// run's index. A step up is a regression, and is red. A step down is green.
fn draw_steps(
    canvas: &mut Canvas,
    series: &Series,
    figure: HistoryFigure,
    scale: &Scale,
    x: impl Fn(usize) -> f64,
) {
    let top = scale.pixels.end;
    let bottom = scale.pixels.start;
    let right = canvas.right();
    let mut last_label_end = f64::MIN;
    for step in series.steps.iter().filter(|step| step.figure == figure) {
        let middle = x(step.from).midpoint(x(step.to));
        let colour = if step.ratio() > 1.0 { RED } else { GREEN };
        let before = figure.show(step.before);
        let after = figure.show(step.after);
        let change = step.change();
        let label = format!("step at {}", series.points[step.to].0.name());
        let hover = format!("{change}: {before} to {after}\n{}", series.span(step));
        canvas.data_point(&label, step.ratio(), &hover, |canvas| {
            canvas.line((middle, top), (middle, bottom), colour, 2);
            let width = Font::BOLD.width(&change);
            // The label stands 5 pixels right of the line, or left of it if it would pass the
            // margin.
            let left = if middle + 5.0 + width > right {
                middle - 5.0 - width
            } else {
                middle + 5.0
            };
            if left > last_label_end {
                let font = Font {
                    colour,
                    ..Font::BOLD
                };
                canvas.text((left, top + 6.0), &change, font, HPos::Left);
                last_label_end = left + width + 4.0;
            }
        });
    }
}
