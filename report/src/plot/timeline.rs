//! One case over time, with its steps marked.

use plotters::style::Color;
use plotters::style::text_anchor::HPos;

use super::canvas::{BLUE, Canvas, GREEN, INK, Point, RED};
use super::metric::Unit;
use super::scale::{Above, Scale, axes, upright};
use super::symbol::Shape;
use super::words::Font;
use super::{Chart, caption};
use crate::history::{Digest, Figure, Series, Step, values};

/// One figure of a series, if any run measured it.
pub fn timeline(series: &Series, figure: Figure, width: u32) -> Option<Chart> {
    let values = Some(values(&series.points, figure)).filter(|values| !values.is_empty())?;
    let steps: Vec<&Step> = series
        .steps
        .iter()
        .filter(|step| step.figure == figure)
        .collect();
    let setting = caption::capital(&caption::joined(
        [Some(series.setting()), Some(series.machine())],
        "; machine: ",
    ));
    let mut canvas = Canvas::new(width, series.name(), &setting);
    let (unit, name) = match figure {
        Figure::Time => (Unit::Seconds, "Median time".to_owned()),
        Figure::Requests => (Unit::Count, caption::capital(figure.name())),
        Figure::Bytes | Figure::Stored => (Unit::Bytes, caption::capital(figure.name())),
    };
    let scale = Scale::from_zero(values.iter().map(|&(_, value)| value * 1.2), unit, 0.0..1.0);
    let scale = if scale.log {
        Scale::around(values.iter().map(|&(_, value)| value), unit, 0.0..1.0)
    } else {
        scale
    };
    let (scale, across) = upright(&mut canvas, scale, &name, 170.0);
    let (top, foot, n) = (scale.pixels.end, scale.pixels.start, series.points.len());
    let pitch = (across.end - across.start) / n as f64;
    let x = |at: usize| across.start + (at as f64 + 0.5) * pitch;

    // Dates tell runs apart unless most were made on one day.
    let by_date = series.points[0].0.date != series.points[n - 1].0.date;
    let label = |run: &Digest| {
        if by_date {
            run.date.clone()
        } else {
            Font::SMALL.wrap(&run.name(), 120.0, 1).concat()
        }
    };
    let ticks: Vec<_> = (0..n)
        .step_by((110.0 / pitch).ceil() as usize)
        .map(|at| (at as f64 + 0.5, label(series.points[at].0)))
        .collect();
    let results = Scale::labelled(0.0..n as f64, false, ticks, across.clone());
    axes(
        &mut canvas,
        &results,
        "Results, oldest first",
        Above::Plot(&scale),
    );

    let interval = |at: usize| {
        series.points[at]
            .1
            .interval
            .filter(|_| figure == Figure::Time)
    };
    let edge = |pick: fn((f64, f64)) -> f64| -> Vec<Point> {
        values
            .iter()
            .map(|&(at, value)| (x(at), scale.at(interval(at).map_or(value, pick))))
            .collect()
    };
    let banded = values.iter().any(|&(at, _)| interval(at).is_some());
    if banded {
        let outline: Vec<Point> = edge(|ends| ends.0)
            .into_iter()
            .chain(edge(|ends| ends.1).into_iter().rev())
            .collect();
        canvas.area(&outline, BLUE.mix(0.18));
    }
    canvas.path(
        &values
            .iter()
            .map(|&(at, value)| (x(at), scale.at(value)))
            .collect::<Vec<_>>(),
        BLUE,
        1,
    );

    for (at, (run, reading)) in series.points.iter().enumerate() {
        let value = figure.of(reading);
        let what = value.map(|value| format!("{}: {}", figure.name(), figure.show(value)));
        let Some(what) = what.or_else(|| reading.failed.then(|| "failed".to_owned())) else {
            continue;
        };
        let span = interval(at)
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
        canvas.datum(&run.name(), value.unwrap_or(f64::NAN), &hover, |canvas| {
            canvas.target((x(at) - pitch / 2.0, top), (x(at) + pitch / 2.0, foot));
            match value {
                Some(value) if pitch >= 5.0 => {
                    canvas.symbol(
                        (x(at), scale.at(value)),
                        (Shape::Circle, BLUE),
                        (pitch / 3.0).clamp(2.0, 3.0),
                    );
                }
                Some(_) => {}
                None => canvas.symbol((x(at), foot - 6.0), (Shape::Triangle, INK), 4.0),
            }
        });
    }

    let mut taken = f64::MIN;
    for step in &steps {
        let (middle, colour) = (
            x(step.from).midpoint(x(step.to)),
            if step.ratio() > 1.0 { RED } else { GREEN },
        );
        let (before, after, change) = (
            figure.show(step.before),
            figure.show(step.after),
            step.change(),
        );
        let hover = format!("{change}: {before} to {after}\n{}", series.span(step));
        canvas.datum(
            &format!("step at {}", series.points[step.to].0.name()),
            step.ratio(),
            &hover,
            |canvas| {
                canvas.line((middle, top), (middle, foot), colour, 2);
                let width = Font::BOLD.width(&change);
                let left = if middle + 5.0 + width > across.end {
                    middle - 5.0 - width
                } else {
                    middle + 5.0
                };
                if left > taken {
                    canvas.text(
                        (left, top + 6.0),
                        &change,
                        Font {
                            colour,
                            ..Font::BOLD
                        },
                        HPos::Left,
                    );
                    taken = left + width + 4.0;
                }
            },
        );
    }
    let notes = [
        banded.then_some("The band is each result's 95% interval."),
        (!steps.is_empty()).then_some("An upright line marks a step."),
        series
            .points
            .iter()
            .any(|(_, reading)| reading.failed)
            .then_some("A triangle marks a failure."),
        (figure == Figure::Time)
            .then_some("Results are unpaired: each was timed in a run of its own."),
    ];
    canvas.note(&caption::joined(notes, " "));
    Some(canvas.finish("history"))
}
