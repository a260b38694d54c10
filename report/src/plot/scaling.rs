//! Draws how a metric changes with the number of workers, threads or requests in flight, with one
//! line for each layout.
//!
//! A *metric* is the quantity that a chart shows, such as time or requests. The *focus* is the
//! ranking that the user chose to look at. An *axis* is one respect in which cases differ, such as
//! codec, store or reader.
//!
//! A *ranking* orders layouts by time. A *case* is a layout timed with one store, reader and
//! workload. *Requests in flight* are the reads that wait for a store at the same time. A *dot* is
//! one layout's value at one number, such as its time with 4 workers.

use super::canvas::Canvas;
use super::facet::{Dot, Facet};
use super::palette::SERIES;
use super::rows::best;
use super::scale::{self, Above, Scale, vertical_axis};
use super::{Chart, Options, caption};
use crate::rank::Ranking;
use chunkbench_model::axis::Axis;

/// The three charts of this kind. Each tuple has the axis whose number varies (as a list of one),
/// the chart's name for a file, and the words for the axis in a title.
pub(super) const AXES: [(&[Axis], &str, &str); 3] = [
    (&[Axis::Workers], "workers", "workers"),
    (&[Axis::ThreadsPerWorker], "threads", "threads per worker"),
    (&[Axis::InFlight], "in-flight", "requests in flight"),
];

/// Draws the chart for one of [`AXES`], if some layout was measured at two values of that axis.
pub(super) fn draw(
    (axes, name, axis_name): (&'static [Axis], &'static str, &str),
    rankings: &[Ranking],
    focus: &Ranking,
    options: Options,
) -> Option<Chart> {
    let metric = options.metric;
    let mut facet_values = Facet { axes, loose: &[] }.values_by_side(rankings, focus, metric)?;
    // A dot's number of workers, threads or requests. It is 0 if the axis does not apply to the
    // case, and such dots are dropped.
    let number = |dot: &Dot| axes[0].of(dot.entry.case()).parse::<u64>().unwrap_or(0);
    for (_, dots) in &mut facet_values.rows {
        dots.retain(|dot| number(dot) > 0);
        dots.sort_by_key(number);
    }
    facet_values.rows.retain(|(_, dots)| dots.len() > 1);
    let all = facet_values.rows.len();
    // Up to 6 layouts are all drawn. Of more, draw the best 4 and one such as the baseline.
    let most_lines = if all <= 6 { all } else { 4 };
    let lines = best(facet_values.rows, most_lines, 1, |(_, dots)| {
        dots.iter()
            .map(|dot| caption::priority(dot.entry))
            .max()
            .unwrap_or(0)
    });
    let dots = || lines.iter().flat_map(|(_, dots)| dots);
    let mut numbers: Vec<u64> = dots().map(number).collect();
    numbers.sort_unstable();
    numbers.dedup();
    let least = *numbers.first()? as f64;
    let most = *numbers.last()? as f64;

    let title = format!(
        "{} against {axis_name}: {}",
        caption::capital(metric.name()),
        caption::workload(focus)
    );
    let mut canvas = Canvas::new(options.width, &title, &facet_values.setting);
    canvas.legend(SERIES.into_iter().zip(lines.iter().map(|(label, _)| label)));
    let ends = dots().flat_map(|dot| {
        <[f64; 2]>::from(metric.interval(dot.entry).unwrap_or((dot.value, dot.value)))
    });
    // `0.0..1.0` is a placeholder for the pixels, which `vertical_axis` sets, 230 pixels high.
    let scale = Scale::from_zero(ends, metric.unit(), 0.0..1.0);
    let axis_title = metric.title(focus.workload.is_none());
    let (scale, across) = vertical_axis(&mut canvas, scale, &axis_title, 230.0);
    // Widen the horizontal axis a little at each end, so that no dot lies on the plot's edge.
    let padding = (most / least).powf(0.08);
    let labels = numbers.iter().map(|&n| (n as f64, n.to_string())).collect();
    let log = numbers.len() > 2;
    let across = Scale::labelled(least / padding..most * padding, log, labels, across);
    let axis_title = caption::capital(axis_name);
    scale::axes(&mut canvas, &across, &axis_title, Above::Plot(&scale));

    // Draw the best line last, so that it lies on top. A symbol is an outline and a colour.
    for ((label, dots), symbol) in lines.iter().zip(SERIES).rev() {
        let point = |dot: &Dot| (across.at(number(dot) as f64), scale.at(dot.value));
        canvas.path(&dots.iter().map(point).collect::<Vec<_>>(), symbol.1, 2);
        for dot in dots {
            let label = format!("{label}, {}", facet_values.sides[dot.side]);
            let hover = caption::hover(dot.entry, dot.ranking);
            canvas.data_point(&label, dot.value, &hover, |canvas| {
                let (x, y) = point(dot);
                if let Some((low, high)) = metric.interval(dot.entry) {
                    canvas.whisker((x, scale.at(low)), (x, scale.at(high)), symbol.1);
                }
                canvas.hover_area((x - 12.0, y - 5.0), (x + 12.0, y + 5.0));
                canvas.symbol((x, y), symbol, 4.0);
            });
        }
    }
    let whiskers = dots().any(|dot| metric.interval(dot.entry).is_some());
    let notes = [
        caption::omitted_rows_note(lines.len(), all),
        whiskers.then(|| "Whiskers are 95% intervals.".to_owned()),
    ];
    let entries = dots().map(|dot| (dot.ranking, dot.entry));
    caption::write_caveats(&mut canvas, metric, entries, notes);
    Some(canvas.finish(name))
}
