//! How a figure changes with the number of workers, or of requests in flight.

use super::canvas::{Canvas, SERIES};
use super::facet::{Dot, Facet};
use super::rows::best;
use super::scale::{self, Above, Scale, upright};
use super::{Chart, Options, caption};
use crate::rank::Ranking;
use chunkbench_model::axis::Axis;

/// The axes that are numbers, each with its name in a file and in words.
pub(super) const AXES: [(&[Axis], &str, &str); 3] = [
    (&[Axis::Workers], "workers", "workers"),
    (&[Axis::ThreadsPerWorker], "threads", "threads per worker"),
    (&[Axis::InFlight], "in-flight", "requests in flight"),
];

pub(super) fn draw(
    (axes, name, words): (&'static [Axis], &'static str, &str),
    rankings: &[Ranking],
    focus: &Ranking,
    options: Options,
) -> Option<Chart> {
    let metric = options.metric;
    let mut spread = Facet { axes, loose: &[] }.spread(rankings, focus, metric)?;
    let number = |dot: &Dot| axes[0].of(dot.entry.case()).parse::<u64>().unwrap_or(0);
    for (_, dots) in &mut spread.rows {
        dots.retain(|dot| number(dot) > 0);
        dots.sort_by_key(number);
    }
    spread.rows.retain(|(_, dots)| dots.len() > 1);
    let all = spread.rows.len();
    let most = if all <= 6 { all } else { 4 };
    let lines = best(spread.rows, most, 1, |(_, dots)| {
        dots.iter()
            .map(|dot| caption::claim(dot.entry))
            .max()
            .unwrap_or(0)
    });
    let dots = || lines.iter().flat_map(|(_, dots)| dots);
    let mut numbers: Vec<u64> = dots().map(number).collect();
    numbers.sort_unstable();
    numbers.dedup();
    let (least, most) = (*numbers.first()? as f64, *numbers.last()? as f64);

    let title = format!(
        "{} against {words}: {}",
        caption::capital(metric.name()),
        caption::workload(focus)
    );
    let mut canvas = Canvas::new(options.width, &title, &spread.setting);
    canvas.legend(
        &SERIES
            .into_iter()
            .zip(lines.iter().map(|(label, _)| label.clone()))
            .collect::<Vec<_>>(),
    );
    let ends = dots().flat_map(|dot| {
        <[f64; 2]>::from(metric.interval(dot.entry).unwrap_or((dot.value, dot.value)))
    });
    let scale = Scale::from_zero(ends, metric.unit(), 0.0..1.0);
    let (scale, across) = upright(
        &mut canvas,
        scale,
        &metric.title(focus.workload.is_none()),
        230.0,
    );
    let (room, labels) = (
        (most / least).powf(0.08),
        numbers.iter().map(|&n| (n as f64, n.to_string())).collect(),
    );
    let across = Scale::labelled(least / room..most * room, numbers.len() > 2, labels, across);
    scale::axes(
        &mut canvas,
        &across,
        &caption::capital(words),
        Above::Plot(&scale),
    );

    for ((label, dots), symbol) in lines.iter().zip(SERIES).rev() {
        let point = |dot: &Dot| (across.at(number(dot) as f64), scale.at(dot.value));
        canvas.path(&dots.iter().map(point).collect::<Vec<_>>(), symbol.1, 2);
        for dot in dots {
            let label = format!("{label}, {}", spread.sides[dot.side]);
            canvas.datum(
                &label,
                dot.value,
                &caption::hover(dot.entry, dot.ranking),
                |canvas| {
                    let (x, y) = point(dot);
                    if let Some((low, high)) = metric.interval(dot.entry) {
                        canvas.whisker((x, scale.at(low)), (x, scale.at(high)), symbol.1);
                    }
                    canvas.target((x - 12.0, y - 5.0), (x + 12.0, y + 5.0));
                    canvas.symbol((x, y), symbol, 4.0);
                },
            );
        }
    }
    let whiskers = dots().any(|dot| metric.interval(dot.entry).is_some());
    let notes = [
        caption::cut(lines.len(), all),
        whiskers.then(|| "Whiskers are 95% intervals.".to_owned()),
    ];
    caption::qualify(
        &mut canvas,
        metric,
        dots().map(|dot| (dot.ranking, dot.entry)),
        notes,
    );
    Some(canvas.finish(name))
}
