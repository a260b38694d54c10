//! Draws the grid chart, which shows why a layout reads more than it needs. The chart lays a
//! workload's selection over the array's grid of chunks and shards. It shows up to two layouts side
//! by side, each as a [`Picture`].
//!
//! [`draw`] is the way in. It chooses the layouts and the workloads, and then calls
//! [`draw_workload_chart`] once for each chosen workload.
//!
//! A *workload* is a pattern of reads, such as time series. A *selection* is the part of the array
//! that one read asks for. *Read amplification* is the number of values that are read, divided by
//! the number selected: selecting 10 values of a chunk of 1,000 gives 100. *Read chunks* are the
//! blocks in which a reader such as Dask asks for the array.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. An entry has one *case*,
//! a set of timings, for each workload that the ranking covers. The *baseline* is the entry that
//! the others are compared with. The *recommended* entry is the layout that `chunkbench tune`
//! advises, which need not be the fastest. A *metric* is the quantity by which the user compares
//! entries, such as time or requests.

mod picture;

use std::ops::Range;

use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, MARGIN};
use super::palette::{BLUE, INK, ORANGE};
use super::symbol::Outline;
use super::words::Font;
use super::{Chart, Options, caption};
use crate::rank::{Entry, Ranking};
use crate::summary;
use chunkbench_model::shape::Dims;
use chunkbench_model::units::count;
use picture::{Picture, SPACING, Viewport};

/// The most chunks that a picture shows along one axis, unless the selection needs a longer range.
const MOST_IN_VIEW: u64 = 20;
/// The most workloads that get a chart when there is a recommended layout.
const MOST_WORKLOADS: usize = 4;
/// The height of a picture, in pixels.
const HEIGHT: f64 = 190.0;
/// The height in pixels of the picture of a one-dimensional array, which is a single strip.
const STRIP_HEIGHT: f64 = 40.0;
/// The least width of a chart, in pixels, at which two pictures stand side by side.
const TWO_COLUMN_WIDTH: f64 = 620.0;
/// The space between two pictures that stand side by side, in pixels.
const COLUMN_GAP: f64 = 28.0;
/// The height of one line of text, in pixels.
const LINE_HEIGHT: f64 = 14.0;

/// Returns the range of indices along one of the array's axes that the pictures show. All pictures
/// of a chart show the same range, so that their grids can be compared.
///
/// An axis with thousands of chunks would make each chunk too small to see, so the range zooms in
/// on the selection. The range is [`MOST_IN_VIEW`] chunks long, or longer if the selection needs
/// more room, and never longer than the axis. For example, take an axis of 10,000 indices in chunks
/// of 10, of which index 5,000 is selected. The range is then `4900..5100`.
///
/// If no picture has chunks, the range is the whole axis. `axis` is `None` for the vertical
/// direction of a one-dimensional array, which is drawn as the single row `0..1`.
fn visible_range(pictures: &[Picture], axis: Option<usize>) -> Range<u64> {
    let Some(axis) = axis else { return 0..1 };
    let axis_length = pictures[0].shape()[axis];
    // The pictures share the array and the selection, so the first picture speaks for all.
    let selected = &pictures[0].selection.0[axis];
    let chunk_lengths = || {
        pictures
            .iter()
            .filter_map(|picture| picture.read_unit.as_ref())
            .filter(|(_, name)| *name == "chunk")
            .map(|(size, _)| size[axis])
    };
    let (Some(shortest_chunk), Some(longest_chunk)) =
        (chunk_lengths().min(), chunk_lengths().max())
    else {
        return 0..axis_length;
    };
    // The indices from the first selected index to the last.
    let bounds = selected.bounds(&(0..selected.count()));
    // Widen those bounds to whole chunks of the layout with the longest chunks.
    let touched_start = bounds.start / longest_chunk * longest_chunk;
    let touched_end = bounds.end.next_multiple_of(longest_chunk).min(axis_length);
    // Show half as much again as the touched chunks, so that their neighbours appear too.
    let touched_with_margin = (touched_end - touched_start) * 3 / 2;
    let visible_length = (shortest_chunk * MOST_IN_VIEW)
        .max(touched_with_margin)
        .min(axis_length);
    // Centre the range on the touched chunks. Then move it back to the edge of a chunk, and
    // further back if it would pass the end of the axis.
    let centred_start = touched_start
        .midpoint(touched_end)
        .saturating_sub(visible_length / 2);
    let start = (centred_start / shortest_chunk * shortest_chunk).min(axis_length - visible_length);
    start..start + visible_length
}

/// Returns the highest read amplification among these pictures.
fn worst_amplification(pictures: &[Picture]) -> f64 {
    pictures
        .iter()
        .map(Picture::amplification)
        .fold(0.0, f64::max)
}

/// Chooses what the grid charts of a ranking show, and returns the charts, one for each chosen
/// workload. It makes three choices, and leaves the drawing to [`draw_workload_chart`].
///
/// The *featured* entry is drawn first. It is the recommended entry, if there is one and the metric
/// is time or throughput. Otherwise it is the best entry by the metric.
///
/// The *contrast* entry is drawn beside the featured entry, and must have a different grid. It is
/// the baseline if the baseline's grid differs. Otherwise it is the last entry of the ranking whose
/// grid differs. If all grids are alike, the featured entry is drawn alone.
///
/// The workloads with the highest read amplification are drawn: up to [`MOST_WORKLOADS`] for a
/// recommended entry, and otherwise one. The list is empty if no entry measured the metric, or if
/// no workload can be pictured, as when all of them write.
pub(super) fn draw(ranking: &Ranking, options: Options) -> Vec<Chart> {
    let recommended = ranking
        .entries
        .iter()
        .find(|entry| entry.case().recommended && options.metric.follows_time());
    let Some(featured) = recommended.or(options.metric.best(ranking).map(|(entry, _)| entry))
    else {
        return Vec::new();
    };
    let at = featured.cases[0];
    if at.run.data_of(at.case).is_none() {
        let text = format!(
            "This result does not hold the shape of {}, so its reads cannot be drawn. A new run would.",
            at.case.array
        );
        return vec![Canvas::new(options.width, "What a read touches", &text).finish("note")];
    }
    let has_other_grid = |entry: &&Entry| {
        let layout = &entry.case().layout;
        let featured_layout = &featured.case().layout;
        layout.chunks != featured_layout.chunks
            || layout.shards != featured_layout.shards
            || layout.encoding != featured_layout.encoding
            || entry.case().read_chunksize != featured.case().read_chunksize
    };
    let contrast = ranking
        .baseline()
        .filter(has_other_grid)
        .or_else(|| ranking.entries.iter().rfind(has_other_grid));
    let pictures_of = |workload: &str| -> Vec<Picture> {
        let entries = [Some(featured), contrast].into_iter().flatten();
        entries
            .filter_map(|entry| {
                let case = entry.cases.iter().find(|at| at.case.workload == workload)?;
                Picture::new(entry, *case)
            })
            .collect()
    };
    let mut pictures_by_workload: Vec<_> = featured
        .cases
        .iter()
        .map(|at| pictures_of(&at.case.workload))
        .filter(|pictures| !pictures.is_empty())
        .collect();
    pictures_by_workload.sort_by(|a, b| worst_amplification(b).total_cmp(&worst_amplification(a)));
    let is_advice = recommended.is_some();
    let most_charts = if is_advice { MOST_WORKLOADS } else { 1 };
    let role = if is_advice {
        "Recommended"
    } else {
        "Ranked first"
    };
    pictures_by_workload
        .iter()
        .take(most_charts)
        .filter_map(|pictures| {
            draw_workload_chart(pictures, &ranking.data, featured, role, options)
        })
        .collect()
}

/// Chooses which two of the array's axes to draw, since a picture is flat, and the range to show on
/// each. One is the axis with the most selected indices. The other is the remaining axis with the
/// highest read amplification. Returns `None` if the array has no axes.
fn choose_viewport(pictures: &[Picture]) -> Option<Viewport> {
    let first_picture = &pictures[0];
    let all_axes = 0..first_picture.shape().len();
    let most_selected = all_axes
        .clone()
        .max_by_key(|&axis| first_picture.selection.0[axis].count())?;
    let worst_along = |axis: &usize| {
        pictures
            .iter()
            .map(|picture| picture.amplification_along(*axis))
            .fold(0.0, f64::max)
    };
    // The pair is the axis that runs down, then the axis that runs across. The earlier of the
    // array's two axes runs down. A one-dimensional array has only an axis across.
    let axes = match all_axes
        .filter(|&axis| axis != most_selected)
        .max_by(|a, b| worst_along(a).total_cmp(&worst_along(b)))
    {
        Some(second) => [
            Some(most_selected.min(second)),
            Some(most_selected.max(second)),
        ],
        None => [None, Some(most_selected)],
    };
    let views = axes.map(|axis| visible_range(pictures, axis));
    Some(Viewport { axes, views })
}

/// Draws the chart of one workload: a title, a legend, the one or two `pictures` under their
/// headings, and a footnote. Returns `None` if the array has no axes.
///
/// The picture of the entry `featured` is headed by `featured_role`, which is `Recommended` or
/// `Ranked first`. Any other picture is headed `Baseline` or `For contrast`.
fn draw_workload_chart(
    pictures: &[Picture],
    array_name: &str,
    featured: &Entry,
    featured_role: &str,
    options: Options,
) -> Option<Chart> {
    let first_picture = &pictures[0];
    let run = first_picture.at.run;
    let viewport = choose_viewport(pictures)?;
    let workload = &first_picture.at.case.workload;
    // `tune` saves a gain, or speed-up, for each workload. If the gain has `program_s`, the
    // workload comes from a recording of the user's program, and the gain's `words` describe its
    // reads.
    let gain = run
        .advice
        .iter()
        .flat_map(|advice| &advice.gains)
        .find(|gain| gain.workload == *workload);
    let (title, which) = match gain.filter(|gain| gain.program_s.is_some()) {
        Some(gain) if first_picture.is_recorded => (
            format!("What the program touches for {}", gain.words),
            "One of its recorded reads",
        ),
        Some(gain) => (
            format!("What {} touches", gain.words),
            "A read of the same shape as the program's, at another place",
        ),
        None => {
            let reads = summary::in_few_words(run, first_picture.at.case);
            let which = if first_picture.is_first_of_several {
                "The first read"
            } else {
                "The selection"
            };
            (format!("What is touched for {reads}"), which)
        }
    };
    let mut canvas = Canvas::new(options.width, &title, &format!("{which}, in {array_name}"));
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

    let columns = if canvas.width < TWO_COLUMN_WIDTH {
        1
    } else {
        2
    };
    let width = (canvas.inner_width() - COLUMN_GAP * (columns - 1) as f64) / columns as f64;
    for row in pictures.chunks(columns) {
        // A picture's heading, wrapped to at most three lines.
        let heading_of = |picture: &Picture| {
            let entry = picture.entry;
            let role = if std::ptr::eq(entry, featured) {
                featured_role
            } else if entry.baseline {
                "Baseline"
            } else {
                "For contrast"
            };
            Font::BOLD.wrap(&format!("{role}: {}", caption::label(entry)), width, 3)
        };
        let most_lines = row.iter().map(|picture| heading_of(picture).len()).max();
        // The pictures of a row start level, 6 pixels below the room for the tallest heading.
        let top = canvas.y + most_lines.unwrap_or(1) as f64 * LINE_HEIGHT + 6.0;
        for (column, picture) in row.iter().enumerate() {
            let left = MARGIN + column as f64 * (width + COLUMN_GAP);
            let heading = heading_of(picture);
            // Text is placed by its vertical centre. The heading ends 6 pixels above the picture.
            let heading_at = (left, top - 6.0 - heading.len() as f64 * LINE_HEIGHT / 2.0);
            canvas.lines(heading_at, &heading, Font::BOLD, HPos::Left);
            draw_labelled(&mut canvas, picture, &viewport, (left, top), width);
        }
    }
    canvas.note(&footnote(pictures, &viewport, width));
    Some(canvas.finish("grid"))
}

/// Draws one picture with the text around it: the bounds of the visible indices at its edges, and
/// its explanation below. `left`, `top` and `width` are in pixels, and include the labels on the
/// left. Moves `canvas.y` below the explanation, unless a neighbouring picture already reaches
/// lower.
fn draw_labelled(
    canvas: &mut Canvas,
    picture: &Picture,
    viewport: &Viewport,
    (left, top): (f64, f64),
    width: f64,
) {
    let [down, across] = &viewport.views;
    let has_rows = viewport.axes[0].is_some();
    let bottom = top + if has_rows { HEIGHT } else { STRIP_HEIGHT };
    let row_labels = [count(down.start), count(down.end)];
    // The gutter is the room left of the grid for the row labels, with a gap of 6 pixels.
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

    // Row labels end 5 pixels left of the grid, and lie 5 pixels inside its top and bottom edges.
    // Column labels are centred 11 pixels below the grid.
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

    // The explanation has at most 6 lines. It starts 24 pixels below the grid, and 12 more pixels
    // stay free after it.
    let explanation = Font::BODY.wrap(&explanation, width, 6);
    let explanation_at = (
        left,
        bottom + 24.0 + explanation.len() as f64 * LINE_HEIGHT / 2.0,
    );
    canvas.lines(explanation_at, &explanation, Font::BODY, HPos::Left);
    canvas.y = canvas
        .y
        .max(bottom + 36.0 + explanation.len() as f64 * LINE_HEIGHT);
}

/// Returns the note under the chart. The note names the two axes that are drawn, and says whether
/// grid lines were left out, the pictures are zoomed in, or only a part of the array was measured.
/// `width` is the width of one picture, in pixels.
fn footnote(pictures: &[Picture], viewport: &Viewport, width: f64) -> String {
    let Viewport { axes, views } = viewport;
    let first_picture = &pictures[0];
    let data = first_picture.data;
    let axis_name = |axis: usize| {
        data.axes
            .get(axis)
            .cloned()
            .unwrap_or_else(|| format!("axis {axis}"))
    };
    // Direction 0 is down and direction 1 is across, here and below.
    let zoomed = (0..2).any(|direction| {
        axes[direction].is_some_and(|axis| views[direction] != (0..first_picture.shape()[axis]))
    });
    // Whether chunks of this size would put grid lines under `SPACING` pixels apart, in which case
    // the picture leaves the lines out. 60 pixels of the width are allowed for the row labels.
    let is_too_fine = |size: &Dims| {
        let cells = |direction: usize| {
            axes[direction].map_or(0, |axis| {
                (views[direction].end - views[direction].start) / size[axis]
            })
        };
        cells(0) as f64 >= HEIGHT / SPACING || cells(1) as f64 >= (width - 60.0) / SPACING
    };
    let crowded = pictures
        .iter()
        .flat_map(|picture| &picture.read_unit)
        .any(|(size, _)| is_too_fine(size));
    let notes = [
        axes[0].map(|axis| format!("Down: {}.", axis_name(axis))),
        axes[1].map(|axis| format!("Across: {}.", axis_name(axis))),
        Some("Not to scale.".to_owned()),
        crowded.then(|| "Edges that lie too close together are left out.".to_owned()),
        zoomed.then(|| "Zoomed in; the counts are for the whole selection.".to_owned()),
        data.sampled
            .as_ref()
            .map(|part| format!("Sampled: measured on {part}.")),
    ];
    caption::joined(notes, " ")
}
