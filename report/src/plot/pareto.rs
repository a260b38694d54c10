//! Stored size against a metric, with the choices that no other beats on both.

use std::collections::HashSet;
use std::ops::Range;

use plotters::style::text_anchor::HPos;

use super::canvas::{BLUE, Canvas, MUTED, ORANGE, PAPER, Point, QUIET};
use super::metric::Unit;
use super::scale::{Above, Scale, axes, upright};
use super::symbol::Shape;
use super::words::Font;
use super::{Chart, Options, caption};
use crate::rank::{Entry, Ranking};

const MOST_NAMED: usize = 12;

struct Spot<'e, 'a> {
    entry: &'e Entry<'a>,
    size: f64,
    value: f64,
    front: bool,
}

pub(super) fn draw(ranking: &Ranking, options: Options) -> Option<Chart> {
    let metric = options.metric;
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
    // Where all layouts take the same room, the ranking says it all.
    if spots.last()?.size <= spots[0].size * 1.01 {
        return None;
    }
    let mut least = f64::INFINITY;
    for spot in &mut spots {
        spot.front = metric.cost(spot.value) < least;
        least = least.min(metric.cost(spot.value));
    }

    let title = format!(
        "Stored size against {}: {}",
        metric.name(),
        caption::workload(ranking)
    );
    let mut canvas = Canvas::new(options.width, &title, &caption::setting(ranking));
    let items = [
        (
            true,
            (Shape::Circle, BLUE),
            "Pareto front: nothing is both smaller and better",
        ),
        (
            spots.iter().any(|spot| !spot.front),
            (Shape::Circle, QUIET),
            "others",
        ),
        (
            spots.iter().any(|spot| spot.entry.baseline),
            (Shape::Ring, ORANGE),
            "baseline",
        ),
    ];
    canvas.legend(
        &items
            .iter()
            .filter(|item| item.0)
            .map(|item| (item.1, item.2.to_owned()))
            .collect::<Vec<_>>(),
    );
    let values = Scale::around(spots.iter().map(|spot| spot.value), metric.unit(), 0.0..1.0);
    let (values, across) = upright(
        &mut canvas,
        values,
        &metric.title(ranking.workload.is_none()),
        260.0,
    );
    let down = values.pixels.end..values.pixels.start;
    let sizes = Scale::around(
        spots.iter().map(|spot| spot.size),
        Unit::Bytes,
        across.clone(),
    );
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
            || caption::claim(spot.entry) > caption::WINNER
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
        canvas.datum(
            &spot.entry.label,
            spot.value,
            &caption::hover(spot.entry, ranking),
            |canvas| {
                let (colour, radius) = if spot.front {
                    (BLUE, 5.0)
                } else {
                    (QUIET, 4.0)
                };
                canvas.symbol(point(spot), (Shape::Circle, colour), radius);
                if spot.entry.baseline {
                    canvas.symbol(point(spot), (Shape::Ring, ORANGE), 8.0);
                }
            },
        );
    }

    let mut wanted: Vec<&Spot> = drawn
        .iter()
        .copied()
        .filter(|spot| named(spot) || spots.len() <= 6)
        .collect();
    // From the front's best end, should there be too many.
    wanted.sort_by(|a, b| {
        caption::claim(b.entry)
            .cmp(&caption::claim(a.entry))
            .then(b.size.total_cmp(&a.size))
    });
    wanted.truncate(MOST_NAMED);
    wanted.sort_by(|a, b| a.size.total_cmp(&b.size));
    let around = |(x, y): Point, r: f64| (x - r..x + r, y - r..y + r);
    let mut obstacles: Vec<Area> = wanted.iter().map(|spot| around(point(spot), 7.0)).collect();
    let lines = stairs.windows(2).map(|p| {
        (
            p[0].0 - 1.0..p[1].0 + 1.0,
            p[0].1.min(p[1].1) - 1.0..p[0].1.max(p[1].1) + 1.0,
        )
    });
    let crowd: Vec<Area> = drawn
        .iter()
        .map(|spot| around(point(spot), 4.0))
        .chain(lines)
        .chain(obstacles.clone())
        .collect();
    let plot = (across.start..across.end, down.start - 6.0..down.end);

    let mut free = crowd.clone();
    let names: Vec<String> = wanted
        .iter()
        .map(|spot| caption::label(spot.entry))
        .collect();
    let places: Option<Vec<Point>> = wanted
        .iter()
        .zip(&names)
        .map(|(spot, name)| place(point(spot), Font::BODY.width(name), &plot, &mut free))
        .collect();
    if let Some(places) = places {
        for ((at, name), spot) in places.into_iter().zip(&names).zip(&wanted) {
            tag(&mut canvas, point(spot), at, name, Font::BODY);
        }
    } else {
        free = crowd;
        for ((spot, name), number) in wanted.iter().zip(&names).zip(1..) {
            let (number, at) = (format!("{number}"), point(spot));
            let width = Font::BOLD.width(&number);
            let clear = place(at, width, &plot, &mut free);
            obstacles.extend(clear.and(free.last().cloned()));
            if let Some(at) = clear.or_else(|| place(at, width, &plot, &mut obstacles)) {
                free.extend(obstacles.last().cloned());
                tag(&mut canvas, point(spot), at, &number, Font::BOLD);
            }
            // Spaces that do not break, so that a number keeps its unit.
            let [size, value] = [
                Unit::Bytes.show(spot.size),
                caption::value(spot.entry, metric, spot.value),
            ]
            .map(|text| text.replace(' ', "\u{a0}"));
            canvas.paragraph(&format!("{number}. {name}: {size}, {value}"), Font::BODY);
        }
        canvas.y += 6.0;
    }
    caption::qualify(
        &mut canvas,
        metric,
        wanted.iter().map(|spot| (ranking, spot.entry)),
        [],
    );
    Some(canvas.finish("size"))
}

/// Writes a dot's label clear of the grid lines, and ties it to the dot if it is not level with it.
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

type Area = (Range<f64>, Range<f64>);

/// Finds room for a label next to a point, and takes it.
fn place((x, y): Point, width: f64, plot: &Area, taken: &mut Vec<Area>) -> Option<Point> {
    let (right, left, middle) = (x + 11.0, x - 11.0 - width, x - width / 2.0);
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
