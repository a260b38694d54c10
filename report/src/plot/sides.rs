//! Draws the charts that compare stores, or readers. Each layout has a row, with one dot for each
//! *side*, which is a store or a reader.
//!
//! A *ranking* orders layouts by time, on one store and with one reader. The *focus* is the ranking
//! that the user chose to look at. A [`Facet`] says in which respect the sides differ.
//!
//! A *link* is a simulated network between the reader and the store, such as `--network cloud`. A
//! facet's *loose* axes may differ between sides too, because they do not apply to every side: a
//! server has no page cache. A *metric* is the quantity that is shown, such as time, and its *cost*
//! is its value turned so that less is better.

use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, MARGIN};
use super::facet::{Dot, Facet};
use super::palette::{BAND, SERIES};
use super::rows::{Frame, best};
use super::scale::{Scale, axes};
use super::words::Font;
use super::{Chart, Options, caption};
use crate::rank::Ranking;
use chunkbench_model::axis::Axis;

/// The vertical distance between the dots of one row, in pixels.
const DOT_SPACING: f64 = 15.0;

/// Draws the focus's workload on each store and link, if there are several.
pub(super) fn stores(rankings: &[Ranking], focus: &Ranking, options: Options) -> Option<Chart> {
    let facet = Facet {
        axes: &[Axis::Store, Axis::Network],
        loose: &[Axis::Workers, Axis::InFlight, Axis::Cache],
    };
    draw(facet, "store", rankings, focus, options).map(|canvas| canvas.finish("stores"))
}

/// Draws the focus's workload with each reader, if there are several.
pub(super) fn readers(rankings: &[Ranking], focus: &Ranking, options: Options) -> Option<Chart> {
    let loose = &[Axis::Workers, Axis::ThreadsPerWorker, Axis::InFlight];
    let facet = Facet {
        axes: &[Axis::Reader, Axis::Python],
        loose,
    };
    draw(facet, "reader", rankings, focus, options).map(|canvas| canvas.finish("readers"))
}

/// Draws the chart that compares the sides of `facet`. `what` is the noun for a side, such as
/// `store`. Returns `None` if there are fewer than two sides. The caller still has to finish the
/// canvas, which gives the chart its name.
fn draw(
    facet: Facet,
    what: &str,
    rankings: &[Ranking],
    focus: &Ranking,
    options: Options,
) -> Option<Canvas> {
    let metric = options.metric;
    let mut facet_values = facet.values_by_side(rankings, focus, metric)?;
    // Each side needs a symbol of its own, so sides beyond the last symbol are left out.
    let sides = facet_values.sides.len().min(SERIES.len());
    for (_, dots) in &mut facet_values.rows {
        dots.retain(|dot| dot.side < sides);
    }
    facet_values.rows.retain(|(_, dots)| !dots.is_empty());
    let notable = |dots: &[Dot]| dots.iter().any(|dot| caption::is_notable(dot.entry));
    let all = facet_values.rows.len();
    let mut best_cost = [f64::INFINITY; SERIES.len()];
    for dot in facet_values.rows.iter().flat_map(|(_, dots)| dots) {
        best_cost[dot.side] = best_cost[dot.side].min(metric.cost(dot.value));
    }
    let wins = |dot: &Dot| metric.cost(dot.value) <= best_cost[dot.side];
    let priority =
        |dot: &Dot| caption::priority(dot.entry).max(if wins(dot) { caption::WINNER } else { 0 });
    // A row grows with its number of sides, so fewer rows are shown, but at least 4. Beyond those,
    // there is room for each side's winner and for 2 rows with a role, such as the baseline.
    let most = (options.rows / sides).max(4);
    let shown = best(facet_values.rows, most, sides + 2, |(_, dots)| {
        dots.iter().map(priority).max().unwrap_or(0)
    });
    let dots = || shown.iter().flat_map(|(_, dots)| dots);

    let subject = caption::capital(metric.name());
    let title = format!("{subject} by {what}: {}", caption::workload(focus));
    let mut canvas = Canvas::new(options.width, &title, &facet_values.setting);
    // A store is described as `on s3://bench`, and the legend drops the `on`.
    let names = facet_values
        .sides
        .iter()
        .map(|name| name.strip_prefix("on ").unwrap_or(name));
    canvas.legend(SERIES.into_iter().zip(names));
    let labels = shown
        .iter()
        .map(|(label, dots)| (label.clone(), notable(dots)));
    let frame = Frame::new(&canvas, labels, 4.0);
    let right = canvas.right();
    let rows = frame.place(&mut canvas, sides as f64 * DOT_SPACING + 8.0);
    for row in rows.iter().step_by(2) {
        canvas.rect((MARGIN, row.whole.start), (right, row.whole.end), BAND);
    }
    let ends = |dot: &Dot| metric.interval(dot.entry).unwrap_or((dot.value, dot.value));
    let text = |dot: &Dot| caption::value(dot.entry, metric, dot.value);
    let winner_font = Font {
        size: Font::SMALL.size,
        ..Font::BOLD
    };
    // The axis ends early enough for a value to be written after the last dot.
    let end = right - winner_font.widest(dots().map(text)) - 10.0;
    let values = dots().flat_map(|dot| <[f64; 2]>::from(ends(dot)));
    let scale = Scale::from_zero(values, metric.unit(), frame.left..end);
    let axis_title = metric.title(focus.workload.is_none());
    axes(&mut canvas, &scale, &axis_title, frame.above(&rows));

    for (row, (label, dots)) in rows.iter().zip(&shown) {
        row.draw_label(&mut canvas);
        for dot in dots {
            // The dots of a row are stacked in the order of the sides, around the row's middle.
            let y = row.middle() + (dot.side as f64 - (sides - 1) as f64 / 2.0) * DOT_SPACING;
            let low = scale.at(ends(dot).0);
            let high = scale.at(ends(dot).1);
            let symbol = SERIES[dot.side];
            let font = if wins(dot) { winner_font } else { Font::SMALL };
            let label = format!("{label}, {}", facet_values.sides[dot.side]);
            let hover = caption::hover(dot.entry, dot.ranking);
            canvas.data_point(&label, dot.value, &hover, |canvas| {
                canvas.hover_area(
                    (frame.left, y - DOT_SPACING / 2.0),
                    (right, y + DOT_SPACING / 2.0),
                );
                canvas.whisker((low, y), (high, y), symbol.1);
                canvas.symbol((scale.at(dot.value), y), symbol, 4.0);
                canvas.text((high + 9.0, y), &text(dot), font, HPos::Left);
            });
        }
    }
    let notes = [
        Some(format!("The best for each {what} is in bold.")),
        caption::omitted_rows_note(shown.len(), all),
        (sides < facet_values.sides.len())
            .then(|| format!("Showing {sides} of {} {what}s.", facet_values.sides.len())),
        dots()
            .any(|dot| metric.interval(dot.entry).is_some())
            .then(|| "Whiskers are 95% intervals.".to_owned()),
    ];
    let entries = dots().map(|dot| (dot.ranking, dot.entry));
    caption::write_caveats(&mut canvas, metric, entries, notes);
    Some(canvas)
}
