//! A workload's selection on the chunk and shard grid, which shows why a layout reads too much.

use std::ops::Range;

use plotters::style::Color;
use plotters::style::text_anchor::HPos;

use super::canvas::{BAND, BLUE, Canvas, INK, MARGIN, MUTED, ORANGE, QUIET, RULE};
use super::symbol::Shape;
use super::words::Font;
use super::{Chart, Options, caption};
use crate::rank::{CaseRef, Entry, Ranking};
use crate::summary::factor;
use chunkbench_model::Error;
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::{self, Dims, MAX_AXES, join, volume};
use chunkbench_model::units::count;
use chunkbench_model::workload::Workload;

/// Past this many indices or cells along an axis, the arithmetic would hold up the page.
const MOST: u64 = 200_000;
/// A picture zooms in rather than show more chunks than this along an axis that is selected in part.
const MOST_IN_VIEW: u64 = 20;
/// The most kinds of read that are drawn for advice.
const MOST_READS: usize = 4;
const HEIGHT: f64 = 190.0;
/// Lines closer than this would hide what is under them.
const SPACING: f64 = 3.0;

/// One layout under one selection.
struct Picture<'e, 'a> {
    entry: &'e Entry<'a>,
    at: CaseRef<'a>,
    selection: Selection,
    /// Whether the selection is the first of several.
    several: bool,
    /// What is read whole: a chunk, or a sparse array's row or column. Contiguous data has none.
    unit: Option<(Dims, &'static str)>,
    shards: Option<Dims>,
    /// The read blocks, where they cut across chunks.
    blocks: Option<Dims>,
}

impl<'e, 'a> Picture<'e, 'a> {
    fn new(entry: &'e Entry<'a>, at: CaseRef<'a>) -> Option<Self> {
        let (shape, layout) = (&at.run.data.shape[..], at.case.layout.typed()?);
        // A run keeps the shape of its first array only.
        if at.run.array_of(at.case) != at.run.data.array {
            return None;
        }
        if !(1..=MAX_AXES).contains(&shape.len())
            || shape.iter().any(|length| !(1..1 << 48).contains(length))
        {
            return None;
        }
        let (workload, several) = match at.case.workload.parse().ok()? {
            Workload::Window(size, boxes) => (Workload::Window(size, Some(1)), boxes != Some(1)),
            Workload::Tile(size, boxes) => (Workload::Tile(size, Some(1)), boxes != Some(1)),
            Workload::Sweep(axis, size, boxes) => (Workload::Sweep(axis, size, 1), boxes != 1),
            workload if workload.writes() => return None,
            Workload::Take(_, indices) if indices > MOST => return None,
            workload => (workload, false),
        };
        let job = workload
            .job(shape, &at.run.params, &|_| {
                Err(Error::invalid("a result holds no trace"))
            })
            .ok()?;
        let selection = job
            .steps
            .into_iter()
            .next()
            .filter(|step| volume(&step.shape()) > 0)?;
        let clipped = |lengths: &Dims| shape::Shape::from(&lengths[..]).clip(shape).ok();
        let unit = match (layout.encoding, shape, &layout.chunks) {
            (Encoding::Csr, &[_, columns], _) => Some((Dims::from_slice(&[1, columns]), "row")),
            (Encoding::Csc, &[rows, _], _) => Some((Dims::from_slice(&[rows, 1]), "column")),
            (_, _, None) => None,
            (_, _, Some(chunks)) => Some((clipped(chunks)?, "chunk")),
        };
        let chunks = unit
            .as_ref()
            .filter(|(_, name)| *name == "chunk")
            .map(|(size, _)| size);
        let shards = chunks.and(layout.shards.as_ref()).and_then(clipped);
        let blocks = at
            .case
            .read_chunksize
            .parse::<shape::Shape>()
            .and_then(|blocks| blocks.clip(shape));
        let blocks = blocks.ok().filter(|_| !job.batch).filter(|blocks| {
            let few = shape
                .iter()
                .zip(blocks)
                .all(|(length, block)| length / block <= MOST);
            few && chunks.is_some_and(|size| {
                selection.fetch_count(blocks, size) > selection.cell_count(size)
            })
        });
        Some(Self {
            entry,
            at,
            selection,
            several,
            unit,
            shards,
            blocks,
        })
    }

    fn shape(&self) -> &[u64] {
        &self.at.run.data.shape
    }

    /// How many times as many values as it selects lie in what it touches, along one axis.
    fn excess_along(&self, axis: usize) -> f64 {
        let Some((size, _)) = &self.unit else {
            return 1.0;
        };
        let (pick, size, length) = (&self.selection.0[axis], size[axis], self.shape()[axis]);
        let padding = ((pick.at(pick.count() - 1) / size + 1) * size).saturating_sub(length);
        (pick.cell_count(0..pick.count(), size) * size - padding) as f64 / pick.count() as f64
    }

    fn excess(&self) -> f64 {
        (0..self.shape().len())
            .map(|axis| self.excess_along(axis))
            .product()
    }

    fn verdict(&self) -> String {
        let Some((size, name)) = &self.unit else {
            return "No chunks: it is read as runs of rows.".to_owned();
        };
        // Not `summary::plural`, since a count may not fit in WASM's usize.
        let several =
            |n: u64, name: &str| format!("{} {name}{}", count(n), if n == 1 { "" } else { "s" });
        let mut parts = vec![format!(
            "Touches {}",
            several(self.selection.cell_count(size), name)
        )];
        parts.extend(
            self.shards
                .iter()
                .map(|size| format!(" in {}", several(self.selection.cell_count(size), "shard"))),
        );
        parts.push(match self.excess() {
            ..1.005 => ", and needs all of their values.".to_owned(),
            excess @ ..1000.0 => format!(": {}x the values that it needs.", factor(excess)),
            excess => format!(
                ": {}x the values that it needs.",
                count(excess.round() as u64)
            ),
        });
        if *name != "chunk" {
            parts.push(
                " Its values and indices are read in chunks of their own, which may add more."
                    .to_owned(),
            );
        }
        parts.extend(self.blocks.iter().map(|blocks| {
            let fetches = count(self.selection.fetch_count(blocks, size));
            format!(
                " Read chunks of {} cut across them, which makes {fetches} fetches.",
                join(blocks)
            )
        }));
        parts.concat()
    }

    /// Draws the grid into a box. `axes` are the array's axes that run down and across.
    fn draw(
        &self,
        canvas: &mut Canvas,
        axes: [Option<usize>; 2],
        views: &[Range<u64>; 2],
        area: &[Range<f64>; 2],
    ) {
        let at = |side: usize, coordinate: u64| {
            let view = &views[side];
            let share = (coordinate.clamp(view.start, view.end) - view.start) as f64
                / (view.end - view.start) as f64;
            area[side].start + share * (area[side].end - area[side].start)
        };
        // The stretches of pixels that the selection covers, in whole cells of a grid.
        let stretches = |side: usize, size: Option<&Dims>| {
            let Some(axis) = axes[side] else {
                return vec![area[side].clone()];
            };
            let pixel = (views[side].end - views[side].start).div_ceil(400);
            let cell = size.map_or(1, |size| size[axis]).max(pixel);
            let pick: &Pick = &self.selection.0[axis];
            let mut stretches: Vec<Range<f64>> = Vec::new();
            for positions in pick.cells(pick.within(&views[side]), cell) {
                let start = pick.at(positions.start) / cell * cell;
                let (from, to) = (at(side, start), at(side, start + cell));
                let from = from.min(area[side].end - 2.0);
                match stretches.last_mut() {
                    Some(last) if from <= last.end + 0.01 => last.end = last.end.max(to),
                    _ => stretches.push(from..to),
                }
            }
            stretches
        };
        let fill =
            |canvas: &mut Canvas, size: Option<&Dims>, colour: plotters::style::RGBAColor| {
                let (downs, acrosses) = (stretches(0, size), stretches(1, size));
                let least = if downs.len() + acrosses.len() > 40 {
                    1.0
                } else {
                    2.0
                };
                for (ys, xs) in downs
                    .iter()
                    .flat_map(|ys| acrosses.iter().map(move |xs| (ys, xs)))
                    .take(10_000)
                {
                    canvas.rect(
                        (xs.start, ys.start),
                        (xs.end.max(xs.start + least), ys.end.max(ys.start + least)),
                        colour,
                    );
                }
            };
        let edges = |size: Option<&Dims>| {
            let along = |side: usize| {
                let size = size
                    .zip(axes[side])
                    .map_or(u64::MAX, |(size, axis)| size[axis]);
                let cells = views[side].start / size + 1..views[side].end.div_ceil(size);
                let room = (cells.end.saturating_sub(cells.start) as f64)
                    < (area[side].end - area[side].start) / SPACING;
                if room {
                    cells.map(|cell| at(side, cell * size)).collect()
                } else {
                    Vec::new()
                }
            };
            let level = along(0)
                .into_iter()
                .map(|y| ((area[1].start, y), (area[1].end, y)));
            level
                .chain(
                    along(1)
                        .into_iter()
                        .map(|x| ((x, area[0].start), (x, area[0].end))),
                )
                .collect::<Vec<_>>()
        };

        let unit = self.unit.as_ref().map(|(size, _)| size);
        let [ys, xs] = area;
        canvas.rect((xs.start, ys.start), (xs.end, ys.end), BAND);
        if unit.is_some() {
            fill(canvas, unit, ORANGE.mix(0.65));
        }
        let large = stretches(0, None).iter().any(|s| s.end - s.start > 8.0)
            && stretches(1, None).iter().any(|s| s.end - s.start > 8.0);
        // A thin selection goes over the lines, which would hide it, and a large one under them.
        if large {
            fill(canvas, None, BLUE.mix(0.8));
        }
        let lines = edges(unit);
        let colour = if lines.len() > 40 { RULE } else { QUIET };
        for (from, to) in lines {
            canvas.line(from, to, colour, 1);
        }
        for (from, to) in edges(self.shards.as_ref()) {
            canvas.line(from, to, INK, 2);
        }
        for (from, to) in edges(self.blocks.as_ref()) {
            canvas.dashed(from, to, INK);
        }
        let corners = [
            (xs.start, ys.start),
            (xs.end, ys.start),
            (xs.end, ys.end),
            (xs.start, ys.end),
            (xs.start, ys.start),
        ];
        canvas.path(&corners, MUTED, 1);
        if !large {
            fill(canvas, None, BLUE.mix(1.0));
        }
    }
}

/// The part of an axis that all pictures show: all of it, unless their chunks would be too small to see.
fn view(pictures: &[Picture], axis: Option<usize>) -> Range<u64> {
    let Some(axis) = axis else { return 0..1 };
    let (length, pick) = (pictures[0].shape()[axis], &pictures[0].selection.0[axis]);
    let chunks = || {
        pictures
            .iter()
            .filter_map(|p| p.unit.as_ref().filter(|unit| unit.1 == "chunk"))
            .map(|unit| unit.0[axis])
    };
    let (Some(least), Some(most)) = (chunks().min(), chunks().max()) else {
        return 0..length;
    };
    let reach = pick.bounds(&(0..pick.count()));
    let reach = reach.start / most * most..reach.end.next_multiple_of(most).min(length);
    let span = (least * MOST_IN_VIEW)
        .max((reach.end - reach.start) * 3 / 2)
        .min(length);
    let start = (reach.start.midpoint(reach.end).saturating_sub(span / 2) / least * least)
        .min(length - span);
    start..start + span
}

/// How many times as many values as it needs the most wasteful of these reads.
fn worst(pictures: &[Picture]) -> f64 {
    pictures.iter().map(Picture::excess).fold(0.0, f64::max)
}

/// The best choice beside the baseline, under the workload on which one of them reads the most in vain.
/// Advice gets a chart for each kind of read, which for a recorded program are its own.
pub(super) fn draw(ranking: &Ranking, options: Options) -> Vec<Chart> {
    let recommended = ranking
        .entries
        .iter()
        .find(|entry| entry.case().recommended && options.metric.follows_time());
    let Some(first) = recommended.or(options.metric.best(ranking).map(|(entry, _)| entry)) else {
        return Vec::new();
    };
    let differs = |entry: &&Entry| {
        let (a, b) = (entry.case(), first.case());
        (
            &a.layout.chunks,
            &a.layout.shards,
            &a.layout.encoding,
            &a.read_chunksize,
        ) != (
            &b.layout.chunks,
            &b.layout.shards,
            &b.layout.encoding,
            &b.read_chunksize,
        )
    };
    let other = ranking
        .baseline()
        .filter(differs)
        .or_else(|| ranking.entries.iter().rfind(differs));
    let pictures = |workload: &str| -> Vec<Picture> {
        let entries = [Some(first), other].into_iter().flatten();
        entries
            .filter_map(|e| {
                Picture::new(e, *e.cases.iter().find(|at| at.case.workload == workload)?)
            })
            .collect()
    };
    let mut all: Vec<_> = first
        .cases
        .iter()
        .map(|at| pictures(&at.case.workload))
        .filter(|it| !it.is_empty())
        .collect();
    all.sort_by(|a, b| worst(b).total_cmp(&worst(a)));
    let (most, role) = if recommended.is_some() {
        (MOST_READS, "Recommended")
    } else {
        (1, "Ranked first")
    };
    all.iter()
        .take(most)
        .filter_map(|pictures| chart(pictures, &ranking.data, (first, role), options))
        .collect()
}

/// One workload's pictures. `first` is the entry that leads, and what to call it.
fn chart(
    pictures: &[Picture],
    data: &str,
    (first, first_role): (&Entry, &str),
    options: Options,
) -> Option<Chart> {
    let (run, lead) = (pictures[0].at.run, &pictures[0]);

    // The axis along which most is selected, and of the others the one along which most is wasted.
    let all = 0..lead.shape().len();
    let longest = all
        .clone()
        .max_by_key(|&axis| lead.selection.0[axis].count())?;
    let waste = |axis: &usize| {
        pictures
            .iter()
            .map(|picture| picture.excess_along(*axis))
            .fold(0.0, f64::max)
    };
    let axes = match all
        .filter(|&axis| axis != longest)
        .max_by(|a, b| waste(a).total_cmp(&waste(b)))
    {
        Some(second) => [Some(longest.min(second)), Some(longest.max(second))],
        None => [None, Some(longest)],
    };
    let views = axes.map(|axis| view(pictures, axis));

    let workload = &lead.at.case.workload;
    let gain = run
        .advice
        .iter()
        .flat_map(|advice| &advice.gains)
        .find(|gain| gain.workload == *workload);
    let title = match gain {
        Some(gain) if gain.program_s.is_some() => {
            format!("What the program touches for {} ({workload})", gain.words)
        }
        _ => format!("What {workload} touches"),
    };
    let which = if lead.several {
        "Its first selection"
    } else {
        "Its selection"
    };
    let mut canvas = Canvas::new(options.width, &title, &format!("{which} on {data}"));
    let items = [
        (true, (Shape::Square, BLUE), "selected"),
        (
            worst(pictures) > 1.0,
            (Shape::Square, ORANGE),
            "read, and not needed",
        ),
        (
            pictures.iter().any(|picture| picture.shards.is_some()),
            (Shape::Bar, INK),
            "shard",
        ),
        (
            pictures.iter().any(|picture| picture.blocks.is_some()),
            (Shape::Dash, INK),
            "read chunk",
        ),
    ];
    canvas.legend(
        &items
            .iter()
            .filter(|item| item.0)
            .map(|item| (item.1, item.2.to_owned()))
            .collect::<Vec<_>>(),
    );

    let columns = if canvas.width < 620.0 { 1 } else { 2 };
    let width = (canvas.inner() - 28.0 * (columns - 1) as f64) / columns as f64;
    for row in pictures.chunks(columns) {
        let name = |picture: &Picture| {
            let entry = picture.entry;
            let role = if std::ptr::eq(entry, first) {
                first_role
            } else if entry.baseline {
                "Baseline"
            } else {
                "For contrast"
            };
            Font::BOLD.wrap(&format!("{role}: {}", caption::label(entry)), width, 3)
        };
        let top = canvas.y
            + row
                .iter()
                .map(|picture| name(picture).len())
                .max()
                .unwrap_or(1) as f64
                * 14.0
            + 6.0;
        let bottom = top + if axes[0].is_some() { HEIGHT } else { 40.0 };
        for (place, picture) in row.iter().enumerate() {
            let (left, name, verdict) = (
                MARGIN + place as f64 * (width + 28.0),
                name(picture),
                picture.verdict(),
            );
            canvas.lines(
                (left, top - 6.0 - name.len() as f64 * 7.0),
                &name,
                Font::BOLD,
                HPos::Left,
            );
            let ends = [count(views[0].start), count(views[0].end)];
            let plot = left
                + if axes[0].is_some() {
                    Font::SMALL.widest(&ends) + 6.0
                } else {
                    0.0
                }..left + width;
            canvas.datum(
                &picture.entry.label,
                picture.excess(),
                &format!("{}\n{verdict}", picture.entry.label),
                |canvas| {
                    picture.draw(canvas, axes, &views, &[top..bottom, plot.clone()]);
                },
            );
            if axes[0].is_some() {
                canvas.text(
                    (plot.start - 5.0, top + 5.0),
                    &ends[0],
                    Font::SMALL,
                    HPos::Right,
                );
                canvas.text(
                    (plot.start - 5.0, bottom - 5.0),
                    &ends[1],
                    Font::SMALL,
                    HPos::Right,
                );
            }
            canvas.text(
                (plot.start, bottom + 11.0),
                &count(views[1].start),
                Font::SMALL,
                HPos::Left,
            );
            canvas.text(
                (plot.end, bottom + 11.0),
                &count(views[1].end),
                Font::SMALL,
                HPos::Right,
            );
            let verdict = Font::BODY.wrap(&verdict, width, 6);
            canvas.lines(
                (left, bottom + 24.0 + verdict.len() as f64 * 7.0),
                &verdict,
                Font::BODY,
                HPos::Left,
            );
            canvas.y = canvas.y.max(bottom + 36.0 + verdict.len() as f64 * 14.0);
        }
    }
    let name = |axis: usize| {
        run.data
            .axes
            .get(axis)
            .cloned()
            .unwrap_or_else(|| format!("axis {axis}"))
    };
    let zoomed =
        (0..2).any(|side| axes[side].is_some_and(|axis| views[side] != (0..lead.shape()[axis])));
    let fine = |size: &Dims| {
        let cells = |side: usize| {
            axes[side].map_or(0, |axis| (views[side].end - views[side].start) / size[axis])
        };
        cells(0) as f64 >= HEIGHT / SPACING || cells(1) as f64 >= (width - 60.0) / SPACING
    };
    let crowded = pictures
        .iter()
        .flat_map(|picture| &picture.unit)
        .any(|(size, _)| fine(size));
    let notes = [
        axes[0].map(|axis| format!("Down: {}.", name(axis))),
        axes[1].map(|axis| format!("Across: {}.", name(axis))),
        Some("Not to scale.".to_owned()),
        crowded.then(|| "Edges that lie too close together are left out.".to_owned()),
        zoomed.then(|| "Zoomed in; the counts are for the whole selection.".to_owned()),
        run.data
            .sampled
            .as_ref()
            .map(|part| format!("Sampled: measured on {part}.")),
    ];
    canvas.note(&caption::joined(notes, " "));
    Some(canvas.finish("grid"))
}
