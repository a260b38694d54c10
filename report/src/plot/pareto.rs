//! Draws stored size against a metric as a scatter plot. It marks the *Pareto front*: the layouts
//! that no other beats on both.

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
struct Spot<'e, 'a> {
    entry: &'e Entry<'a>,
    /// The stored size in bytes.
    size: f64,
    /// The value of the metric.
    value: f64,
    /// Whether the dot is on the Pareto front.
    front: bool,
}

/// The dots of a ranking, sorted by size. `None` if the sizes are all alike, since the ranking
/// then says it all.
fn spots<'e, 'a>(ranking: &'e Ranking<'a>, metric: Metric) -> Option<Vec<Spot<'e, 'a>>> {
    let spot = |entry| {
        Some(Spot {
            entry,
            size: Entry::case(entry).stored_bytes? as f64,
            value: metric.of(entry)?,
            front: false,
        })
    };
    let mut spots: Vec<Spot> = ranking.entries.iter().filter_map(spot).collect();
    spots.sort_by(|a, b| {
        a.size
            .total_cmp(&b.size)
            .then(metric.cost(a.value).total_cmp(&metric.cost(b.value)))
    });
    if spots.last()?.size <= spots[0].size * 1.01 {
        return None;
    }
    let mut least = f64::INFINITY;
    for spot in &mut spots {
        spot.front = metric.cost(spot.value) < least;
        least = least.min(metric.cost(spot.value));
    }
    Some(spots)
}

/// Draws the chart, if the layouts differ in stored size.
pub(super) fn draw(ranking: &Ranking, options: Options) -> Option<Chart> {
    let metric = options.metric;
    let spots = spots(ranking, metric)?;
    let title = format!(
        "Stored size against {}: {}",
        metric.name(),
        caption::workload(ranking)
    );
    let mut canvas = Canvas::new(options.width, &title, &caption::setting(ranking));
    let front_name = "Pareto front: nothing is both smaller and better";
    let mut legend = vec![((Outline::Circle, BLUE), front_name)];
    if spots.iter().any(|spot| !spot.front) {
        legend.push(((Outline::Circle, QUIET), "others"));
    }
    if spots.iter().any(|spot| spot.entry.baseline) {
        legend.push(((Outline::Ring, ORANGE), "baseline"));
    }
    canvas.legend(legend);
    let values = Scale::around(spots.iter().map(|spot| spot.value), metric.unit(), 0.0..1.0);
    let axis_title = metric.title(ranking.workload.is_none());
    let (values, across) = vertical_axis(&mut canvas, values, &axis_title, 260.0);
    let plot = (across.clone(), values.pixels.end - 6.0..values.pixels.start);
    let sizes = Scale::around(spots.iter().map(|spot| spot.size), Unit::Bytes, across);
    axes(&mut canvas, &sizes, "Stored size", Above::Plot(&values));
    let point = |spot: &Spot| (sizes.at(spot.size), values.at(spot.value));

    let front: Vec<Point> = spots.iter().filter(|spot| spot.front).map(point).collect();
    let stairs: Vec<Point> = front
        .windows(2)
        .flat_map(|pair| [pair[0], (pair[1].0, pair[0].1), pair[1]])
        .collect();
    canvas.path(&stairs, BLUE, 1);
    let current = ranking
        .baseline()
        .filter(|entry| entry.case().current)
        .or(ranking.entries.iter().find(|entry| entry.case().current));
    let named = |spot: &Spot| {
        spot.front
            || caption::priority(spot.entry) > caption::WINNER
            || current.is_some_and(|entry| std::ptr::eq(entry, spot.entry))
    };
    // Dots that lie on top of each other are drawn once, which bounds the chart's size.
    let mut taken = HashSet::new();
    let mut drawn: Vec<&Spot> = spots.iter().collect();
    drawn.retain(|spot| {
        named(spot) || taken.insert(<[f64; 2]>::from(point(spot)).map(|at| (at / 5.0) as i32))
    });
    drawn.sort_by_key(|spot| named(spot));
    for spot in &drawn {
        let colour = if spot.front { BLUE } else { QUIET };
        let radius = if spot.front { 5.0 } else { 4.0 };
        let hover = caption::hover(spot.entry, ranking);
        canvas.datum(&spot.entry.label, spot.value, &hover, |canvas| {
            canvas.symbol(point(spot), (Outline::Circle, colour), radius);
            if spot.entry.baseline {
                canvas.symbol(point(spot), (Outline::Ring, ORANGE), 8.0);
            }
        });
    }

    let mut wanted: Vec<&Spot> = drawn
        .iter()
        .copied()
        .filter(|spot| named(spot) || spots.len() <= 6)
        .collect();
    // If there are too many, the labels go to the baseline and to the fast end of the front.
    wanted.sort_by(|a, b| {
        caption::priority(b.entry)
            .cmp(&caption::priority(a.entry))
            .then(b.size.total_cmp(&a.size))
    });
    wanted.truncate(MOST_NAMED);
    wanted.sort_by(|a, b| a.size.total_cmp(&b.size));
    let mut crowd: Vec<Area> = drawn.iter().map(|spot| around(point(spot), 4.0)).collect();
    for line in stairs.windows(2) {
        let (x1, y1) = line[0];
        let (x2, y2) = line[1];
        crowd.push((x1 - 1.0..x2 + 1.0, y1.min(y2) - 1.0..y1.max(y2) + 1.0));
    }
    draw_labels(&mut canvas, &wanted, point, crowd, &plot, metric);
    let entries = wanted.iter().map(|spot| (ranking, spot.entry));
    caption::qualify(&mut canvas, metric, entries, []);
    Some(canvas.finish("size"))
}

/// The square of this radius around a point.
fn around((x, y): Point, radius: f64) -> Area {
    (x - radius..x + radius, y - radius..y + radius)
}

/// Writes the names of the `wanted` dots beside them, inside `plot` and clear of the marks in
/// `crowd`. If a name does not fit, all dots get numbers instead, which are listed below the
/// plot.
fn draw_labels(
    canvas: &mut Canvas,
    wanted: &[&Spot],
    point: impl Fn(&Spot) -> Point,
    mut crowd: Vec<Area>,
    plot: &Area,
    metric: Metric,
) {
    // A number that finds no clear room may cover other marks, but never these obstacles.
    let mut obstacles: Vec<Area> = wanted.iter().map(|spot| around(point(spot), 7.0)).collect();
    crowd.extend(obstacles.clone());

    let names: Vec<String> = wanted
        .iter()
        .map(|spot| caption::label(spot.entry))
        .collect();
    let mut taken = crowd.clone();
    let places: Option<Vec<Point>> = wanted
        .iter()
        .zip(&names)
        .map(|(spot, name)| place(point(spot), Font::BODY.width(name), plot, &mut taken))
        .collect();
    if let Some(places) = places {
        for ((at, name), spot) in places.into_iter().zip(&names).zip(wanted) {
            tag(canvas, point(spot), at, name, Font::BODY);
        }
        return;
    }

    for ((spot, name), number) in wanted.iter().zip(&names).zip(1..) {
        let number = format!("{number}");
        let dot = point(spot);
        let width = Font::BOLD.width(&number);
        let clear = place(dot, width, plot, &mut crowd);
        if clear.is_some() {
            obstacles.extend(crowd.last().cloned());
        }
        if let Some(at) = clear.or_else(|| place(dot, width, plot, &mut obstacles)) {
            crowd.extend(obstacles.last().cloned());
            tag(canvas, dot, at, &number, Font::BOLD);
        }
        // These spaces do not break, so that a number keeps its unit.
        let size = Unit::Bytes.show(spot.size).replace(' ', "\u{a0}");
        let value = caption::value(spot.entry, metric, spot.value).replace(' ', "\u{a0}");
        canvas.paragraph(&format!("{number}. {name}: {size}, {value}"), Font::BODY);
    }
    canvas.y += 6.0;
}

/// Writes a dot's label over a blank box that hides the grid lines. A line ties the label to the
/// dot, unless they are level.
fn tag(canvas: &mut Canvas, dot: Point, (x, y): Point, text: &str, font: Font) {
    let end = x + font.width(text);
    if (y - dot.1).abs() > 1.0 {
        canvas.line(
            dot,
            (dot.0.clamp(x + 2.0, (end - 2.0).max(x + 2.0)), y),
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
/// `taken`. Returns the label's left edge and vertical centre.
fn place((x, y): Point, width: f64, plot: &Area, taken: &mut Vec<Area>) -> Option<Point> {
    let right = x + 11.0;
    let left = x - 11.0 - width;
    let middle = x - width / 2.0;
    let spots = [
        (right, 0.0),
        (left, 0.0),
        (right - 3.0, -13.0),
        (left + 3.0, 13.0),
        (right - 3.0, 13.0),
        (left + 3.0, -13.0),
        (middle, -17.0),
        (middle, 17.0),
    ];
    let meet = |a: &Range<f64>, b: &Range<f64>| a.start < b.end && b.start < a.end;
    let inside = |a: &Range<f64>, b: &Range<f64>| a.start >= b.start && a.end <= b.end;
    let mut areas = spots
        .into_iter()
        .map(|(x, dy)| (x..x + width, y + dy - 7.0..y + dy + 7.0));
    let area = areas.find(|(xs, ys)| {
        inside(xs, &plot.0)
            && inside(ys, &plot.1)
            && !taken
                .iter()
                .any(|other| meet(xs, &other.0) && meet(ys, &other.1))
    })?;
    let at = (area.0.start, area.1.start + 7.0);
    taken.push(area);
    Some(at)
}
