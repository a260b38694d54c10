//! Heat maps: layouts against workloads, and disk chunks against read chunks.

use std::collections::HashMap;

use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;

use super::canvas::{BAND, Canvas, MARGIN};
use super::rows::{Frame, best};
use super::words::Font;
use super::{Chart, Metric, Options, caption};
use crate::rank::{Entry, Ranking, describe, group, run_name};
use crate::summary::factor;
use chunkbench_model::axis::Axis;

const MOST_COLUMNS: usize = 24;

/// From the best to the worst. It darkens steadily, so it reads in grey and with any colour vision.
const RAMP: [[f64; 3]; 4] = [
    [255.0, 248.0, 214.0],
    [150.0, 211.0, 188.0],
    [45.0, 141.0, 186.0],
    [28.0, 46.0, 116.0],
];

struct Cell<'e, 'a> {
    row: String,
    ranking: &'e Ranking<'a>,
    entry: &'e Entry<'a>,
    value: f64,
    /// How many times worse it is than the best cell that it is compared with.
    excess: f64,
}

struct Column<'e, 'a> {
    name: String,
    cells: Vec<Cell<'e, 'a>>,
}

fn cell<'e, 'a>(
    row: String,
    ranking: &'e Ranking<'a>,
    entry: &'e Entry<'a>,
    metric: Metric,
) -> Option<Cell<'e, 'a>> {
    Some(Cell {
        row,
        ranking,
        entry,
        value: metric.of(entry)?,
        excess: 1.0,
    })
}

fn compare(mut cells: Vec<&mut Cell>, metric: Metric) {
    let least = cells
        .iter()
        .map(|cell| metric.cost(cell.value))
        .fold(f64::INFINITY, f64::min);
    for cell in &mut cells {
        let cost = metric.cost(cell.value);
        cell.excess = if cost > least {
            (cost / least).min(1e9)
        } else {
            1.0
        };
    }
}

/// Each choice under each workload of one setting.
pub(super) fn workloads(rankings: &[Ranking], focus: &Ranking, options: Options) -> Option<Chart> {
    let mut siblings: Vec<&Ranking> = rankings
        .iter()
        .filter(|ranking| ranking.setting == focus.setting)
        .collect();
    siblings.get(1)?;
    siblings.sort_by_key(|ranking| ranking.workload.is_some());
    // A ranking's labels name the run only if it spans several, so they need not match the next one's.
    let first = focus.entries[0].cases[0].run;
    let several = siblings
        .iter()
        .flat_map(|r| &r.entries)
        .any(|entry| !std::ptr::eq(entry.cases[0].run, first));
    let row = |entry: &Entry| {
        let (label, run) = (
            caption::label(entry),
            format!(", run {}", run_name(entry.cases[0].run)),
        );
        if several && !entry.label.ends_with(&run) {
            label.replacen(&entry.label, &(entry.label.clone() + &run), 1)
        } else {
            label
        }
    };
    let mut columns = Vec::new();
    for ranking in siblings {
        let mut cells: Vec<Cell> = ranking
            .entries
            .iter()
            .filter_map(|entry| cell(row(entry), ranking, entry, options.metric))
            .collect();
        compare(cells.iter_mut().collect(), options.metric);
        columns.push(Column {
            name: caption::workload(ranking).to_owned(),
            cells,
        });
    }
    let title = format!(
        "{} by layout and workload",
        caption::capital(options.metric.name())
    );
    draw(columns, (&title, "the best of its column"), focus, options)
        .map(|canvas| canvas.finish("workloads"))
}

/// Each layout under each choice of read chunks.
pub(super) fn read_chunks(focus: &Ranking, options: Options) -> Option<Chart> {
    focus
        .entries
        .iter()
        .find(|entry| entry.case().read_chunks != focus.entries[0].case().read_chunks)?;
    let mut columns = Vec::new();
    for entries in group(&focus.entries, |entry| &entry.case().read_chunks) {
        let Some(name) = describe(Axis::ReadChunks, entries[0].case()) else {
            continue;
        };
        let row = |entry: &Entry| caption::label(entry).replacen(&format!(", {name}"), "", 1);
        let cells = entries
            .into_iter()
            .filter_map(|entry| cell(row(entry), focus, entry, options.metric))
            .collect();
        columns.push(Column { name, cells });
    }
    columns.sort_by_key(|column| {
        column
            .cells
            .iter()
            .map(|cell| cell.entry.cases[0].index)
            .min()
    });
    compare(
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
    draw(columns, (&title, "the best cell"), focus, options)
        .map(|canvas| canvas.finish("read-chunks"))
}

fn draw(
    mut columns: Vec<Column>,
    (title, against): (&str, &str),
    focus: &Ranking,
    options: Options,
) -> Option<Canvas> {
    let metric = options.metric;
    columns.retain(|column| !column.cells.is_empty());
    let all_columns = Some(columns.len()).filter(|&columns| columns > 1)?;
    columns.truncate(MOST_COLUMNS);
    let cells = columns
        .iter()
        .enumerate()
        .flat_map(|(at, column)| column.cells.iter().map(move |cell| (at, cell)));
    let mut lines = group(cells, |(_, cell)| &cell.row);
    // The overall column decides the order where there is one, and else each row's best cell.
    let overall = |column: &Column| column.cells[0].ranking.workload.is_none();
    let led = overall(&columns[0]) && !overall(&columns[1]);
    let order = |line: &[(usize, &Cell)]| match line[0] {
        (0, cell) if led => (false, cell.excess),
        _ => (
            true,
            line.iter()
                .map(|(_, cell)| cell.excess)
                .fold(f64::INFINITY, f64::min),
        ),
    };
    lines.sort_by(|a, b| {
        order(a)
            .partial_cmp(&order(b))
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    let all_lines = lines.len();
    let claim = |cell: &Cell| {
        caption::claim(cell.entry).max(if cell.excess <= 1.0 {
            caption::WINNER
        } else {
            0
        })
    };
    let lines = best(lines, options.rows, 8, |line| {
        line.iter().map(|(_, cell)| claim(cell)).max().unwrap_or(0)
    });
    let drawn = || lines.iter().flatten().map(|(_, cell)| *cell);
    // With a floor, so that differences of a few percent do not look dramatic.
    let worst = drawn().map(|cell| cell.excess).fold(2.0, f64::max);

    let mut canvas = Canvas::new(options.width, title, &caption::setting(focus));
    let label = |line: &Vec<(usize, &Cell)>| {
        (
            line[0].1.row.clone(),
            line.iter().any(|(_, c)| caption::notable(c.entry)),
        )
    };
    let frame = Frame::new(&canvas, lines.iter().map(label), 0.0);
    let least = Font::BODY
        .widest(drawn().map(|cell| caption::value(cell.entry, metric, cell.value)))
        .max(60.0)
        + 12.0;
    let room = canvas.right() - frame.left;
    let blocks = columns.len().div_ceil(((room / least) as usize).max(1));
    let per_block = columns.len().div_ceil(blocks);
    let width = (room / per_block as f64).min(240.0).floor();

    for (block, names) in columns.chunks(per_block).enumerate() {
        let names: Vec<Vec<String>> = names
            .iter()
            .map(|c| Font::BODY.wrap(&c.name, width - 6.0, 4))
            .collect();
        let height = names.iter().map(Vec::len).max().unwrap_or(1) as f64 * 14.0 + 6.0;
        for (place, name) in names.iter().enumerate() {
            let y = canvas.y + height - 3.0 - name.len() as f64 * 7.0;
            canvas.lines(
                (frame.left + (place as f64 + 0.5) * width, y),
                name,
                Font::BODY,
                HPos::Center,
            );
        }
        canvas.y += height;
        for (row, line) in frame.place(&mut canvas, 24.0).iter().zip(&lines) {
            row.draw_label(&mut canvas);
            let cells: HashMap<usize, &Cell> = line.iter().copied().collect();
            for place in 0..names.len() {
                let x = frame.left + place as f64 * width;
                let (from, to) = (
                    (x, row.marks.start + 1.0),
                    (x + width - 2.0, row.marks.end - 1.0),
                );
                let Some(cell) = cells.get(&(block * per_block + place)) else {
                    canvas.rect(from, to, BAND);
                    continue;
                };
                canvas.datum(
                    &cell.entry.label,
                    cell.value,
                    &caption::hover(cell.entry, cell.ranking),
                    |canvas| {
                        let depth = cell.excess.log(worst);
                        canvas.rect(from, to, shade(depth));
                        // Neither is a colour that the dark theme swaps, since the cells stay as they are.
                        let colour = if depth > 0.7 {
                            RGBColor(254, 254, 254)
                        } else {
                            RGBColor(0, 0, 0)
                        };
                        let font = Font {
                            colour,
                            bold: cell.excess <= 1.0,
                            ..Font::BODY
                        };
                        let text = caption::value(cell.entry, metric, cell.value);
                        canvas.text(
                            (x + width / 2.0 - 1.0, row.middle()),
                            &text,
                            font,
                            HPos::Center,
                        );
                    },
                );
            }
        }
        canvas.y += 12.0;
    }

    key(&mut canvas, worst);
    let notes = [
        Some(format!(
            "Colour shows how many times worse a cell is than {against}, which is in bold."
        )),
        caption::cut(lines.len(), all_lines),
        (all_columns > columns.len())
            .then(|| format!("Showing {} of {all_columns} columns.", columns.len())),
    ];
    caption::qualify(
        &mut canvas,
        metric,
        drawn().map(|cell| (cell.ranking, cell.entry)),
        notes,
    );
    Some(canvas)
}

fn shade(depth: f64) -> RGBColor {
    let place = depth.clamp(0.0, 1.0) * 3.0;
    let lower = (place as usize).min(2);
    let mix = |channel: usize| {
        let (from, to) = (RAMP[lower][channel], RAMP[lower + 1][channel]);
        (from + (to - from) * (place - lower as f64)) as u8
    };
    RGBColor(mix(0), mix(1), mix(2))
}

fn key(canvas: &mut Canvas, worst: f64) {
    let (left, y) = (MARGIN + 30.0, canvas.y + 6.0);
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
        &format!("{}x (log scale)", factor(worst)),
        Font::SMALL,
        HPos::Left,
    );
    canvas.y += 20.0;
}
