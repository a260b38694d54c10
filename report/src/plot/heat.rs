//! Draws the two heat maps: layouts against workloads, and disk chunks against read chunks.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. A *setting* is the data,
//! store and reader that the entries of a ranking share. The *focus* is the ranking that the user
//! chose to look at. A *metric* is the quantity that a chart shows, such as time or requests. *Read
//! chunks* are the blocks in which a reader such as Dask asks for the array.
//!
//! An *overall* ranking combines several workloads. A *run* is one saved result. A metric's *cost*
//! is its value turned so that less is better: throughput is inverted, and the others stay as they
//! are.

use std::collections::HashMap;

use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, MARGIN, Point};
use super::palette::BAND;
use super::rows::{Frame, best};
use super::words::Font;
use super::{Chart, Metric, Options, caption};
use crate::rank::{Entry, Ranking, describe, group, run_name};
use crate::summary::factor;
use chunkbench_model::axis::Axis;

/// The most columns that a heat map draws.
const MOST_COLUMNS: usize = 24;

/// The colours from the best to the worst, as RGB. They darken steadily, so that they can be read
/// in grey and with any colour vision.
const RAMP: [[f64; 3]; 4] = [
    [255.0, 248.0, 214.0],
    [150.0, 211.0, 188.0],
    [45.0, 141.0, 186.0],
    [28.0, 46.0, 116.0],
];

/// One entry's value in a heat map.
struct HeatCell<'e, 'a> {
    /// The label of the cell's row.
    row: String,
    ranking: &'e Ranking<'a>,
    entry: &'e Entry<'a>,
    /// The entry's value of the metric, which is written in the cell.
    value: f64,
    /// How many times worse this cell is than the best one that it is compared with.
    times_worse: f64,
}

/// The cells of one workload, or of one choice of read chunks.
struct HeatColumn<'e, 'a> {
    /// The column's heading.
    name: String,
    cells: Vec<HeatCell<'e, 'a>>,
}

/// Returns an entry's cell, if it measured the metric. [`set_times_worse`] completes it later.
fn cell<'e, 'a>(
    row: String,
    ranking: &'e Ranking<'a>,
    entry: &'e Entry<'a>,
    metric: Metric,
) -> Option<HeatCell<'e, 'a>> {
    Some(HeatCell {
        row,
        ranking,
        entry,
        value: metric.of(entry)?,
        times_worse: 1.0,
    })
}

/// Records in each cell how many times worse it is than the best of these cells.
fn set_times_worse(mut cells: Vec<&mut HeatCell>, metric: Metric) {
    let least = cells
        .iter()
        .map(|cell| metric.cost(cell.value))
        .fold(f64::INFINITY, f64::min);
    for cell in &mut cells {
        let cost = metric.cost(cell.value);
        cell.times_worse = if cost > least {
            // The cap keeps the ratio finite when the best cost is zero.
            (cost / least).min(1e9)
        } else {
            1.0
        };
    }
}

/// Draws a heat map with a row for each layout and a column for each workload that was measured in
/// the focus's setting. Each cell is compared with the best of its column. Returns `None` if there
/// are fewer than two columns.
pub(super) fn workloads(rankings: &[Ranking], focus: &Ranking, options: Options) -> Option<Chart> {
    let mut same_setting: Vec<&Ranking> = rankings
        .iter()
        .filter(|ranking| ranking.setting == focus.setting)
        .collect();
    if same_setting.len() < 2 {
        return None;
    }
    // The overall ranking has no workload, and so becomes the first column.
    same_setting.sort_by_key(|ranking| ranking.workload.is_some());
    // Cells are put into rows by their labels, so a layout needs the same label in every column.
    // But a ranking adds the run's name to its labels only if that ranking spans several runs. So
    // if any entry is from another run, add the run's name to every label that lacks it.
    let focus_run = focus.entries[0].cases[0].run;
    let several_runs = same_setting
        .iter()
        .flat_map(|r| &r.entries)
        .any(|entry| !std::ptr::eq(entry.cases[0].run, focus_run));
    let row = |entry: &Entry| {
        let label = caption::label(entry);
        let run = format!(", run {}", run_name(entry.cases[0].run));
        if several_runs && !entry.label.ends_with(&run) {
            label.replacen(&entry.label, &(entry.label.clone() + &run), 1)
        } else {
            label
        }
    };
    let mut columns = Vec::new();
    for ranking in same_setting {
        let mut cells: Vec<HeatCell> = ranking
            .entries
            .iter()
            .filter_map(|entry| cell(row(entry), ranking, entry, options.metric))
            .collect();
        set_times_worse(cells.iter_mut().collect(), options.metric);
        columns.push(HeatColumn {
            name: caption::workload(ranking),
            cells,
        });
    }
    let title = format!(
        "{} by layout and workload",
        caption::capital(options.metric.name())
    );
    let canvas = draw(columns, &title, "the best of its column", focus, options)?;
    Some(canvas.finish("workloads"))
}

/// Draws a heat map with a row for each layout and a column for each choice of read chunks. Each
/// cell is compared with the best of the whole map. Returns `None` if there are fewer than two
/// columns.
pub(super) fn read_chunks(focus: &Ranking, options: Options) -> Option<Chart> {
    let first = &focus.entries[0].case().read_chunks;
    if focus
        .entries
        .iter()
        .all(|entry| entry.case().read_chunks == *first)
    {
        return None;
    }
    let mut columns = Vec::new();
    for entries in group(&focus.entries, |entry| &entry.case().read_chunks) {
        let Some(name) = describe(Axis::ReadChunks, entries[0].case()) else {
            continue;
        };
        // The column names the read chunks, so take them out of the row's label.
        let row = |entry: &Entry| caption::label(entry).replacen(&format!(", {name}"), "", 1);
        let cells = entries
            .into_iter()
            .filter_map(|entry| cell(row(entry), focus, entry, options.metric))
            .collect();
        columns.push(HeatColumn { name, cells });
    }
    // Put the columns in the order in which the run lists their cases.
    columns.sort_by_key(|column| {
        column
            .cells
            .iter()
            .map(|cell| cell.entry.cases[0].index)
            .min()
    });
    set_times_worse(
        columns
            .iter_mut()
            .flat_map(|column| &mut column.cells)
            .collect(),
        options.metric,
    );
    let metric = caption::capital(options.metric.name());
    let title = format!(
        "{metric} by disk chunks and read chunks: {}",
        caption::workload(focus)
    );
    let canvas = draw(columns, &title, "the best cell", focus, options)?;
    Some(canvas.finish("read-chunks"))
}

/// Regroups the columns' cells into rows, with the best row first. A row is a list of pairs: the
/// index of a column, and the row's cell in that column. There must be at least two columns.
fn sorted_rows<'c, 'e, 'a>(
    columns: &'c [HeatColumn<'e, 'a>],
) -> Vec<Vec<(usize, &'c HeatCell<'e, 'a>)>> {
    let cells = columns
        .iter()
        .enumerate()
        .flat_map(|(at, column)| column.cells.iter().map(move |cell| (at, cell)));
    let mut lines = group(cells, |(_, cell)| &cell.row);
    // The overall column decides the order where there is one, and else each row's best cell.
    let overall = |column: &HeatColumn| column.cells[0].ranking.workload.is_none();
    let has_overall_column = overall(&columns[0]) && !overall(&columns[1]);
    // The sort key. `false` sorts first, so rows with an overall cell come before those without.
    let order = |line: &[(usize, &HeatCell)]| match line[0] {
        (0, cell) if has_overall_column => (false, cell.times_worse),
        _ => (
            true,
            line.iter()
                .map(|(_, cell)| cell.times_worse)
                .fold(f64::INFINITY, f64::min),
        ),
    };
    lines.sort_by(|a, b| {
        order(a)
            .partial_cmp(&order(b))
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    lines
}

/// Draws a heat map, unless it would have only one column. `against` names what the colours are
/// relative to. Columns that do not fit side by side continue in another block below. Only the best
/// rows and the first [`MOST_COLUMNS`] columns are drawn. The caller still has to finish the
/// canvas, which gives the chart its name.
fn draw(
    mut columns: Vec<HeatColumn>,
    title: &str,
    against: &str,
    focus: &Ranking,
    options: Options,
) -> Option<Canvas> {
    let metric = options.metric;
    columns.retain(|column| !column.cells.is_empty());
    let all_columns = columns.len();
    if all_columns < 2 {
        return None;
    }
    columns.truncate(MOST_COLUMNS);
    let lines = sorted_rows(&columns);
    let all_lines = lines.len();
    let priority = |cell: &HeatCell| {
        let role_priority = caption::priority(cell.entry);
        if cell.times_worse <= 1.0 {
            role_priority.max(caption::WINNER)
        } else {
            role_priority
        }
    };
    // Beyond the best rows, keep up to 8 that have a role, such as the baseline, or that win a
    // column.
    let lines = best(lines, options.rows, 8, |line| {
        line.iter()
            .map(|(_, cell)| priority(cell))
            .max()
            .unwrap_or(0)
    });
    let drawn = || lines.iter().flatten().map(|(_, cell)| *cell);
    // The scale reaches at least 2x, so that differences of a few percent do not look dramatic.
    let worst = drawn().map(|cell| cell.times_worse).fold(2.0, f64::max);

    let mut canvas = Canvas::new(options.width, title, &caption::setting(focus));
    let label = |line: &Vec<(usize, &HeatCell)>| {
        let is_bold = line.iter().any(|(_, cell)| caption::is_notable(cell.entry));
        (line[0].1.row.clone(), is_bold)
    };
    let frame = Frame::new(&canvas, lines.iter().map(label), 0.0);
    // A column fits the widest value, or 60 pixels if that is more, plus 12 pixels of padding. The
    // columns are spread evenly over the fewest blocks that fit, and are at most 240 pixels wide.
    let least_width = Font::BODY
        .widest(drawn().map(|cell| caption::value(cell.entry, metric, cell.value)))
        .max(60.0)
        + 12.0;
    let room = canvas.right() - frame.left;
    let blocks = columns
        .len()
        .div_ceil(((room / least_width) as usize).max(1));
    let per_block = columns.len().div_ceil(blocks);
    let width = (room / per_block as f64).min(240.0).floor();

    for (block, names) in columns.chunks(per_block).enumerate() {
        // A heading has at most 4 lines of 14 pixels. Its last line ends 3 pixels above the cells.
        let names: Vec<Vec<String>> = names
            .iter()
            .map(|c| Font::BODY.wrap(&c.name, width - 6.0, 4))
            .collect();
        let height = names.iter().map(Vec::len).max().unwrap_or(1) as f64 * 14.0 + 6.0;
        for (index, name) in names.iter().enumerate() {
            let y = canvas.y + height - 3.0 - name.len() as f64 * 7.0;
            let x = frame.left + (index as f64 + 0.5) * width;
            canvas.lines((x, y), name, Font::BODY, HPos::Center);
        }
        canvas.y += height;
        for (row, line) in frame.place(&mut canvas, 24.0).iter().zip(&lines) {
            row.draw_label(&mut canvas);
            let cells: HashMap<usize, &HeatCell> = line.iter().copied().collect();
            for index in 0..names.len() {
                let x = frame.left + index as f64 * width;
                // Leave 2 pixels between neighbouring cells, both down and across.
                let from = (x, row.marks.start + 1.0);
                let to = (x + width - 2.0, row.marks.end - 1.0);
                let centre = (x + width / 2.0 - 1.0, row.middle());
                match cells.get(&(block * per_block + index)) {
                    Some(cell) => draw_cell(&mut canvas, cell, metric, worst, [from, to], centre),
                    None => canvas.rect(from, to, BAND),
                }
            }
        }
        canvas.y += 12.0;
    }

    colour_bar(&mut canvas, worst);
    let notes = [
        Some(format!(
            "Colour shows how many times worse a cell is than {against}, which is in bold."
        )),
        caption::omitted_rows_note(lines.len(), all_lines),
        (all_columns > columns.len())
            .then(|| format!("Showing {} of {all_columns} columns.", columns.len())),
    ];
    let entries = drawn().map(|cell| (cell.ranking, cell.entry));
    caption::write_caveats(&mut canvas, metric, entries, notes);
    Some(canvas)
}

/// Fills the box between two corners with a cell's colour, and writes its value at `centre`.
/// `worst` is the `times_worse` that gets the darkest colour.
fn draw_cell(
    canvas: &mut Canvas,
    cell: &HeatCell,
    metric: Metric,
    worst: f64,
    [from, to]: [Point; 2],
    centre: Point,
) {
    let depth = cell.times_worse.log(worst);
    // The text is white on a dark cell and black on a light cell. The page's dark theme replaces
    // the palette's colours, but leaves the cells' colours alone. So the text must stay as it is
    // too, and uses a white and a black that are not in the palette.
    let colour = if depth > 0.7 {
        RGBColor(254, 254, 254)
    } else {
        RGBColor(0, 0, 0)
    };
    let font = Font {
        colour,
        bold: cell.times_worse <= 1.0,
        ..Font::BODY
    };
    let text = caption::value(cell.entry, metric, cell.value);
    let hover = caption::hover(cell.entry, cell.ranking);
    canvas.data_point(&cell.entry.label, cell.value, &hover, |canvas| {
        canvas.rect(from, to, shade(depth));
        canvas.text(centre, &text, font, HPos::Center);
    });
}

/// Returns the colour for a `depth` from 0 (best) to 1 (worst), interpolated along [`RAMP`].
fn shade(depth: f64) -> RGBColor {
    // The four colours of the ramp have three gaps. `lower` is the colour at the start of the gap.
    let position = depth.clamp(0.0, 1.0) * 3.0;
    let lower = (position as usize).min(2);
    let mix = |channel: usize| {
        let from = RAMP[lower][channel];
        let to = RAMP[lower + 1][channel];
        (from + (to - from) * (position - lower as f64)) as u8
    };
    RGBColor(mix(0), mix(1), mix(2))
}

/// Draws the colour bar that explains the shades. The bar is 24 boxes of 5 pixels, from the best
/// colour to the worst. `worst` is how many times worse than the best the darkest colour is.
fn colour_bar(canvas: &mut Canvas, worst: f64) {
    let left = MARGIN + 30.0;
    let y = canvas.y + 6.0;
    canvas.text((MARGIN, y), "best", Font::SMALL, HPos::Left);
    for step in (0..24).map(f64::from) {
        canvas.rect(
            (left + step * 5.0, y - 5.0),
            (left + step * 5.0 + 5.0, y + 5.0),
            shade(step / 23.0),
        );
    }
    canvas.text(
        (left + 126.0, y),
        &format!("{}x worse (log scale)", factor(worst)),
        Font::SMALL,
        HPos::Left,
    );
    canvas.y += 20.0;
}
