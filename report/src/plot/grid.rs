//! The chart of a workload's selection on the chunk and shard grid, which shows why a layout reads
//! more than it needs. Two layouts are drawn side by side, each as a [`Picture`].
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. The *baseline* is the
//! entry that the others are compared with. *Read amplification* is the number of values that are
//! read, divided by the number selected.

mod picture;

use std::ops::Range;

use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, MARGIN};
use super::palette::{BLUE, INK, ORANGE};
use super::symbol::Outline;
use super::words::Font;
use super::{Chart, Options, caption};
use crate::rank::{Entry, Ranking};
use chunkbench_model::shape::Dims;
use chunkbench_model::units::count;
use picture::{Picture, SPACING, Viewport};

/// A picture zooms in rather than show more chunks than this along a partly selected axis.
const MOST_IN_VIEW: u64 = 20;
/// The most workloads that get a chart when there is a recommended layout.
const MOST_WORKLOADS: usize = 4;
/// The height of a picture, in pixels.
const HEIGHT: f64 = 190.0;

/// Returns the indices of an axis that the pictures show: all, unless the chunks would be too small
/// to see.
fn visible_range(pictures: &[Picture], axis: Option<usize>) -> Range<u64> {
    let Some(axis) = axis else { return 0..1 };
    let length = pictures[0].shape()[axis];
    let pick = &pictures[0].selection.0[axis];
    let chunks = || {
        pictures
            .iter()
            .filter_map(|picture| picture.read_unit.as_ref())
            .filter(|(_, name)| *name == "chunk")
            .map(|(size, _)| size[axis])
    };
    let (Some(least), Some(most)) = (chunks().min(), chunks().max()) else {
        return 0..length;
    };
    let touched = pick.bounds(&(0..pick.count()));
    let touched = touched.start / most * most..touched.end.next_multiple_of(most).min(length);
    let span = (least * MOST_IN_VIEW)
        .max((touched.end - touched.start) * 3 / 2)
        .min(length);
    let start = (touched.start.midpoint(touched.end).saturating_sub(span / 2) / least * least)
        .min(length - span);
    start..start + span
}

/// Returns the highest read amplification among these pictures.
fn worst_amplification(pictures: &[Picture]) -> f64 {
    pictures
        .iter()
        .map(Picture::amplification)
        .fold(0.0, f64::max)
}

/// Draws the best layout beside the baseline, for the workload with the highest read amplification.
/// If a layout is recommended, it is drawn instead of the best, for several workloads.
pub(super) fn draw(ranking: &Ranking, options: Options) -> Vec<Chart> {
    let recommended = ranking
        .entries
        .iter()
        .find(|entry| entry.case().recommended && options.metric.follows_time());
    let Some(first) = recommended.or(options.metric.best(ranking).map(|(entry, _)| entry)) else {
        return Vec::new();
    };
    let differs = |entry: &&Entry| {
        let layout = &entry.case().layout;
        let first_layout = &first.case().layout;
        layout.chunks != first_layout.chunks
            || layout.shards != first_layout.shards
            || layout.encoding != first_layout.encoding
            || entry.case().read_chunksize != first.case().read_chunksize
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
        .filter(|pictures| !pictures.is_empty())
        .collect();
    all.sort_by(|a, b| worst_amplification(b).total_cmp(&worst_amplification(a)));
    let is_advice = recommended.is_some();
    let most = if is_advice { MOST_WORKLOADS } else { 1 };
    let role = if is_advice {
        "Recommended"
    } else {
        "Ranked first"
    };
    all.iter()
        .take(most)
        .filter_map(|pictures| chart(pictures, &ranking.data, first, role, options))
        .collect()
}

/// Chooses the two axes to draw, and the range to show on each. One is the axis with the most
/// selected indices. The other is the remaining axis with the highest read amplification.
fn choose_viewport(pictures: &[Picture]) -> Option<Viewport> {
    let first_picture = &pictures[0];
    let all = 0..first_picture.shape().len();
    let longest = all
        .clone()
        .max_by_key(|&axis| first_picture.selection.0[axis].count())?;
    let waste = |axis: &usize| {
        pictures
            .iter()
            .map(|picture| picture.amplification_along(*axis))
            .fold(0.0, f64::max)
    };
    let axes = match all
        .filter(|&axis| axis != longest)
        .max_by(|a, b| waste(a).total_cmp(&waste(b)))
    {
        Some(second) => [Some(longest.min(second)), Some(longest.max(second))],
        None => [None, Some(longest)],
    };
    let views = axes.map(|axis| visible_range(pictures, axis));
    Some(Viewport { axes, views })
}

/// Draws one workload's pictures. `first` is the best or the recommended entry, and
/// `first_role` is the word for that.
fn chart(
    pictures: &[Picture],
    data: &str,
    first: &Entry,
    first_role: &str,
    options: Options,
) -> Option<Chart> {
    let first_picture = &pictures[0];
    let run = first_picture.at.run;
    let viewport = choose_viewport(pictures)?;
    let workload = &first_picture.at.case.workload;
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
    let which = if first_picture.is_first_of_several {
        "Its first selection"
    } else {
        "Its selection"
    };
    let mut canvas = Canvas::new(options.width, &title, &format!("{which} on {data}"));
    let mut legend = vec![((Outline::Square, BLUE), "selected")];
    if worst_amplification(pictures) > 1.0 {
        legend.push(((Outline::Square, ORANGE), "read, and not needed"));
    }
    if pictures.iter().any(|picture| picture.shards.is_some()) {
        legend.push(((Outline::Bar, INK), "shard"));
    }
    if pictures.iter().any(|picture| picture.read_chunks.is_some()) {
        legend.push(((Outline::Dash, INK), "read chunk"));
    }
    canvas.legend(legend);

    let columns = if canvas.width < 620.0 { 1 } else { 2 };
    let width = (canvas.inner_width() - 28.0 * (columns - 1) as f64) / columns as f64;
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
        let most_lines = row.iter().map(|picture| name(picture).len()).max();
        let top = canvas.y + most_lines.unwrap_or(1) as f64 * 14.0 + 6.0;
        for (place, picture) in row.iter().enumerate() {
            let left = MARGIN + place as f64 * (width + 28.0);
            let name = name(picture);
            let name_at = (left, top - 6.0 - name.len() as f64 * 7.0);
            canvas.lines(name_at, &name, Font::BOLD, HPos::Left);
            draw_labelled(&mut canvas, picture, &viewport, (left, top), width);
        }
    }
    canvas.note(&footnote(pictures, &viewport, width));
    Some(canvas.finish("grid"))
}

/// Draws a picture from its top left corner, with the indices at its edges and its explanation
/// below.
fn draw_labelled(
    canvas: &mut Canvas,
    picture: &Picture,
    viewport: &Viewport,
    (left, top): (f64, f64),
    width: f64,
) {
    let [down, across] = &viewport.views;
    let has_rows = viewport.axes[0].is_some();
    let bottom = top + if has_rows { HEIGHT } else { 40.0 };
    let row_labels = [count(down.start), count(down.end)];
    let gutter = if has_rows {
        Font::SMALL.widest(&row_labels) + 6.0
    } else {
        0.0
    };
    let plot = left + gutter..left + width;

    let explanation = picture.explanation();
    let hover = format!("{}\n{explanation}", picture.entry.label);
    canvas.data_point(
        &picture.entry.label,
        picture.amplification(),
        &hover,
        |canvas| {
            picture.draw(canvas, viewport, &[top..bottom, plot.clone()]);
        },
    );

    let mut label = |at, text: &str, anchor| canvas.text(at, text, Font::SMALL, anchor);
    if has_rows {
        label((plot.start - 5.0, top + 5.0), &row_labels[0], HPos::Right);
        label(
            (plot.start - 5.0, bottom - 5.0),
            &row_labels[1],
            HPos::Right,
        );
    }
    label(
        (plot.start, bottom + 11.0),
        &count(across.start),
        HPos::Left,
    );
    label((plot.end, bottom + 11.0), &count(across.end), HPos::Right);

    let explanation = Font::BODY.wrap(&explanation, width, 6);
    let verdict_at = (left, bottom + 24.0 + explanation.len() as f64 * 7.0);
    canvas.lines(verdict_at, &explanation, Font::BODY, HPos::Left);
    canvas.y = canvas
        .y
        .max(bottom + 36.0 + explanation.len() as f64 * 14.0);
}

/// Returns the note under the chart: which axes are drawn, and what was left out. `width` is one
/// picture's.
fn footnote(pictures: &[Picture], viewport: &Viewport, width: f64) -> String {
    let Viewport { axes, views } = viewport;
    let first_picture = &pictures[0];
    let run = first_picture.at.run;
    let name = |axis: usize| {
        run.data
            .axes
            .get(axis)
            .cloned()
            .unwrap_or_else(|| format!("axis {axis}"))
    };
    let zoomed = (0..2)
        .any(|side| axes[side].is_some_and(|axis| views[side] != (0..first_picture.shape()[axis])));
    let is_too_fine = |size: &Dims| {
        let cells = |side: usize| {
            axes[side].map_or(0, |axis| (views[side].end - views[side].start) / size[axis])
        };
        cells(0) as f64 >= HEIGHT / SPACING || cells(1) as f64 >= (width - 60.0) / SPACING
    };
    let crowded = pictures
        .iter()
        .flat_map(|picture| &picture.read_unit)
        .any(|(size, _)| is_too_fine(size));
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
    caption::joined(notes, " ")
}
