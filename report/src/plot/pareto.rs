//! Draws stored size against a metric as a scatter plot. It marks the *Pareto front*: the layouts
//! that no other beats on both.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. A *metric* is the
//! quantity that a chart shows, such as time or requests. The *baseline* is the entry that the
//! others are compared with.
//!
//! The *current* layout is the one that the user's data has now, and the *recommended* layout is
//! the one that `tune` advises. A metric's *cost* is its value turned so that less is better.

use std::collections::HashSet;
use std::ops::Range;

use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, Point};
use super::metric::Unit;
use super::palette::{BLUE, MUTED, ORANGE, PAPER, QUIET};
use super::scale::{Above, Scale, axes, vertical_axis};
use super::symbol::Outline;
use super::words::Font;
use super::{Chart, Metric, Options, caption};
use crate::rank::{Entry, Ranking};

/// The most dots that get a label.
const MOST_NAMED: usize = 12;

/// One layout's dot.
struct Dot<'e, 'a> {
    entry: &'e Entry<'a>,
    /// The stored size in bytes.
    size: f64,
    /// The value of the metric.
    value: f64,
    /// Whether the dot is on the Pareto front.
    front: bool,
}

/// Returns the dots of a ranking, sorted by size, with those on the Pareto front marked. Returns
/// `None` if all sizes are within 1% of each other, since the chart would then add nothing to the
/// ranking's bar chart.
fn dots<'e, 'a>(ranking: &'e Ranking<'a>, metric: Metric) -> Option<Vec<Dot<'e, 'a>>> {
    let dot = |entry| {
        Some(Dot {
            entry,
            size: Entry::case(entry).stored_bytes? as f64,
            value: metric.of(entry)?,
            front: false,
        })
    };
    let mut dots: Vec<Dot> = ranking.entries.iter().filter_map(dot).collect();
    dots.sort_by(|a, b| {
        a.size
            .total_cmp(&b.size)
            .then(metric.cost(a.value).total_cmp(&metric.cost(b.value)))
    });
    if dots.last()?.size <= dots[0].size * 1.01 {
        return None;
    }
    // Going from small to large, a dot is on the front if it is better than every dot before it.
    let mut least = f64::INFINITY;
    for dot in &mut dots {
        dot.front = metric.cost(dot.value) < least;
        least = least.min(metric.cost(dot.value));
    }
    Some(dots)
}

/// Draws the chart, if the layouts differ in stored size.
pub(super) fn draw(ranking: &Ranking, options: Options) -> Option<Chart> {
    let metric = options.metric;
    let dots = dots(ranking, metric)?;
    let title = format!(
        "Stored size against {}: {}",
        metric.name(),
        caption::workload(ranking)
    );
    let mut canvas = Canvas::new(options.width, &title, &caption::setting(ranking));
    let front_name = "Pareto front: nothing is both smaller and better";
    let mut legend = vec![((Outline::Circle, BLUE), front_name)];
    if dots.iter().any(|dot| !dot.front) {
        legend.push(((Outline::Circle, QUIET), "others"));
    }
    if dots.iter().any(|dot| dot.entry.baseline) {
        legend.push(((Outline::Ring, ORANGE), "baseline"));
    }
    canvas.legend(legend);
    // `0.0..1.0` is a placeholder for the pixels, which `vertical_axis` sets, 260 pixels high.
    let values = Scale::around(dots.iter().map(|dot| dot.value), metric.unit(), 0.0..1.0);
    let axis_title = metric.title(ranking.workload.is_none());
    let (values, across) = vertical_axis(&mut canvas, values, &axis_title, 260.0);
    // The area in which labels may lie. It reaches 6 pixels above the top of the axis.
    let plot = (across.clone(), values.pixels.end - 6.0..values.pixels.start);
    let sizes = Scale::around(dots.iter().map(|dot| dot.size), Unit::Bytes, across);
    axes(&mut canvas, &sizes, "Stored size", Above::Plot(&values));
    let point = |dot: &Dot| (sizes.at(dot.size), values.at(dot.value));

    let front: Vec<Point> = dots.iter().filter(|dot| dot.front).map(point).collect();
    // Join the dots of the front by steps: across to the next size, then to the next value.
    let stairs: Vec<Point> = front
        .windows(2)
        .flat_map(|pair| [pair[0], (pair[1].0, pair[0].1), pair[1]])
        .collect();
    canvas.path(&stairs, BLUE, 1);
    let current = ranking
        .baseline()
        .filter(|entry| entry.case().current)
        .or(ranking.entries.iter().find(|entry| entry.case().current));
    // Only the baseline and the recommended layout have a priority above `WINNER`.
    let needs_label = |dot: &Dot| {
        dot.front
            || caption::priority(dot.entry) > caption::WINNER
            || current.is_some_and(|entry| std::ptr::eq(entry, dot.entry))
    };
    // Of the unlabelled dots in each square of 5 pixels, only one is drawn. That bounds the SVG's
    // size.
    let mut taken = HashSet::new();
    let mut drawn: Vec<&Dot> = dots.iter().collect();
    drawn.retain(|dot| {
        if needs_label(dot) {
            return true;
        }
        let (x, y) = point(dot);
        let square = ((x / 5.0) as i32, (y / 5.0) as i32);
        taken.insert(square)
    });
    // Dots with a label are drawn last, and so on top.
    drawn.sort_by_key(|dot| needs_label(dot));
    for dot in &drawn {
        let colour = if dot.front { BLUE } else { QUIET };
        let radius = if dot.front { 5.0 } else { 4.0 };
        let hover = caption::hover(dot.entry, ranking);
        canvas.data_point(&dot.entry.label, dot.value, &hover, |canvas| {
            canvas.symbol(point(dot), (Outline::Circle, colour), radius);
            if dot.entry.baseline {
                canvas.symbol(point(dot), (Outline::Ring, ORANGE), 8.0);
            }
        });
    }

    // A chart of up to 6 dots has room to label them all.
    let mut to_label: Vec<&Dot> = drawn
        .iter()
        .copied()
        .filter(|dot| needs_label(dot) || dots.len() <= 6)
        .collect();
    // If there are too many, the labels go to the baseline and to the fast end of the front.
    to_label.sort_by(|a, b| {
        caption::priority(b.entry)
            .cmp(&caption::priority(a.entry))
            .then(b.size.total_cmp(&a.size))
    });
    to_label.truncate(MOST_NAMED);
    to_label.sort_by(|a, b| a.size.total_cmp(&b.size));
    // Labels must keep clear of the dots, and of the steps of the front.
    let mut occupied: Vec<Area> = drawn.iter().map(|dot| around(point(dot), 4.0)).collect();
    for line in stairs.windows(2) {
        let (x1, y1) = line[0];
        let (x2, y2) = line[1];
        occupied.push((x1 - 1.0..x2 + 1.0, y1.min(y2) - 1.0..y1.max(y2) + 1.0));
    }
    draw_labels(&mut canvas, &to_label, point, occupied, &plot, metric);
    let entries = to_label.iter().map(|dot| (ranking, dot.entry));
    caption::write_caveats(&mut canvas, metric, entries, []);
    Some(canvas.finish("size"))
}

/// Returns the square of this radius around a point.
fn around((x, y): Point, radius: f64) -> Area {
    (x - radius..x + radius, y - radius..y + radius)
}

/// Writes the names of the `to_label` dots beside them, inside `plot` and clear of the marks in
/// `occupied`. If a name does not fit, all dots get numbers instead, which are listed below the
/// plot. `point` gives a dot's position in pixels.
fn draw_labels(
    canvas: &mut Canvas,
    to_label: &[&Dot],
    point: impl Fn(&Dot) -> Point,
    mut occupied: Vec<Area>,
    plot: &Area,
    metric: Metric,
) {
    // There are two lists of areas to avoid. `occupied` has every mark. `obstacles` has only the
    // labelled dots and the numbers placed so far. A number first looks for room clear of
    // `occupied`. Failing that, it only keeps clear of `obstacles`, and may cover lesser marks.
    let mut obstacles: Vec<Area> = to_label.iter().map(|dot| around(point(dot), 7.0)).collect();
    occupied.extend(obstacles.clone());

    let names: Vec<String> = to_label
        .iter()
        .map(|dot| caption::label(dot.entry))
        .collect();
    // Try the names on a copy, so that a failed attempt reserves nothing.
    let mut taken = occupied.clone();
    let places: Option<Vec<Point>> = to_label
        .iter()
        .zip(&names)
        .map(|(dot, name)| reserve_label_area(point(dot), Font::BODY.width(name), plot, &mut taken))
        .collect();
    if let Some(places) = places {
        for ((at, name), dot) in places.into_iter().zip(&names).zip(to_label) {
            draw_label(canvas, point(dot), at, name, Font::BODY);
        }
        return;
    }

    for ((dot, name), number) in to_label.iter().zip(&names).zip(1..) {
        let number = format!("{number}");
        let centre = point(dot);
        let width = Font::BOLD.width(&number);
        // A reservation is pushed onto one list only, so each is then copied to the other list.
        let clear = reserve_label_area(centre, width, plot, &mut occupied);
        if clear.is_some() {
            obstacles.extend(occupied.last().cloned());
        }
        if let Some(at) = clear.or_else(|| reserve_label_area(centre, width, plot, &mut obstacles))
        {
            occupied.extend(obstacles.last().cloned());
            draw_label(canvas, centre, at, &number, Font::BOLD);
        }
        // These spaces do not break, so that a number keeps its unit.
        let size = Unit::Bytes.show(dot.size).replace(' ', "\u{a0}");
        let value = caption::value(dot.entry, metric, dot.value).replace(' ', "\u{a0}");
        canvas.paragraph(&format!("{number}. {name}: {size}, {value}"), Font::BODY);
    }
    canvas.y += 6.0;
}

/// Writes a dot's label over a blank box that hides the grid lines. A line ties the label to the
/// dot, unless they are level. `centre` is the dot's position, and `(x, y)` is the label's left
/// edge and vertical centre.
fn draw_label(canvas: &mut Canvas, centre: Point, (x, y): Point, text: &str, font: Font) {
    let end = x + font.width(text);
    if (y - centre.1).abs() > 1.0 {
        canvas.line(
            centre,
            (centre.0.clamp(x + 2.0, (end - 2.0).max(x + 2.0)), y),
            MUTED,
            1,
        );
    }
    canvas.rect((x - 1.0, y - 6.0), (end, y + 6.0), PAPER);
    canvas.text((x, y), text, font, HPos::Left);
}

/// A rectangle, as its pixels across and down.
type Area = (Range<f64>, Range<f64>);

/// Finds room for a label of this width next to a point, inside `plot`, and adds that room to
/// `taken`. Returns the label's left edge and vertical centre. Returns `None` if no position next
/// to the point is free.
fn reserve_label_area(
    (x, y): Point,
    width: f64,
    plot: &Area,
    taken: &mut Vec<Area>,
) -> Option<Point> {
    let right = x + 11.0;
    let left = x - 11.0 - width;
    let middle = x - width / 2.0;
    // Each candidate is the label's left edge and its offset downwards, in pixels. In order of
    // preference they lie beside the point, at its four corners, above it and below it. A label
    // reaches 7 pixels above and below its centre.
    let candidates = [
        (right, 0.0),
        (left, 0.0),
        (right - 3.0, -13.0),
        (left + 3.0, 13.0),
        (right - 3.0, 13.0),
        (left + 3.0, -13.0),
        (middle, -17.0),
        (middle, 17.0),
    ];
    let overlap = |a: &Range<f64>, b: &Range<f64>| a.start < b.end && b.start < a.end;
    let inside = |a: &Range<f64>, b: &Range<f64>| a.start >= b.start && a.end <= b.end;
    let mut areas = candidates
        .into_iter()
        .map(|(x, dy)| (x..x + width, y + dy - 7.0..y + dy + 7.0));
    let area = areas.find(|(xs, ys)| {
        inside(xs, &plot.0)
            && inside(ys, &plot.1)
            && !taken
                .iter()
                .any(|other| overlap(xs, &other.0) && overlap(ys, &other.1))
    })?;
    let at = (area.0.start, area.1.start + 7.0);
    taken.push(area);
    Some(at)
}
