//! One picture of the grid chart: what a workload selects, and the chunks that one layout must read
//! for it. Both are worked out from the result's shapes, and not measured.
//!
//! A *selection* is the part of the array that one read asks for. A *cell* is one box of a grid: a
//! chunk, a shard or a read chunk. *Read chunks* are the blocks in which a reader such as Dask asks
//! for the array.
//!
//! A *workload* is a pattern of reads, such as time series. A *result*, or *run*, holds the saved
//! measurements of one benchmark. A *case* is one layout timed with one workload, and an *entry* is
//! a layout's row in a ranking. A *pick* is the indices that a selection takes along one axis.

use std::ops::Range;

use plotters::style::{Color, RGBAColor};

use crate::plot::canvas::Canvas;
use crate::plot::palette::{BAND, BLUE, INK, MUTED, ORANGE, QUIET, RULE};
use crate::rank::{CaseRef, Entry};
use crate::summary::factor;
use chunkbench_model::Error;
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::index::NumpyIndex;
use chunkbench_model::layout::Encoding;
use chunkbench_model::record::Data;
use chunkbench_model::shape::{self, Dims, MAX_AXES, join, volume};
use chunkbench_model::units::count;
use chunkbench_model::workload::Workload;

/// Past this many indices or cells along an axis, the arithmetic would hold up the page.
const MOST_CELLS: u64 = 200_000;
/// The fewest pixels between grid lines. Closer ones would hide what is under them.
pub(super) const SPACING: f64 = 3.0;
/// The index of the vertical direction in a [`Viewport`]'s fields.
const DOWN: usize = 0;
/// The index of the horizontal direction.
const ACROSS: usize = 1;

/// The part of the array that a chart's pictures show. Each field is for down, then across.
pub(super) struct Viewport {
    /// The array's axis in each direction. A one-dimensional array has none that runs down.
    pub axes: [Option<usize>; 2],
    /// The indices that are shown along each of those axes.
    pub views: [Range<u64>; 2],
}

/// One layout's grid, with one selection on it.
pub(super) struct Picture<'e, 'a> {
    /// The ranking's row for the layout, which gives the picture its label.
    pub entry: &'e Entry<'a>,
    /// The entry's case for the pictured workload.
    pub at: CaseRef<'a>,
    /// The facts about the case's array.
    pub data: &'a Data,
    /// The part of the array that one read asks for.
    pub selection: Selection,
    /// Whether that is a read which the user's program made. Otherwise it is the workload's first.
    pub is_recorded: bool,
    /// Whether the selection is the first of several that the workload makes.
    pub is_first_of_several: bool,
    /// The shape and the name of the unit that is read whole: a `chunk`, or a sparse array's `row`
    /// or `column`. Contiguous data has none.
    pub read_unit: Option<(Dims, &'static str)>,
    /// The shape of the shards, or `None` if the layout has no shards.
    pub shards: Option<Dims>,
    /// The shape of the read chunks, if their edges split stored chunks so that some chunk is
    /// fetched more than once. Otherwise `None`, and the read chunks are not drawn.
    pub read_chunks: Option<Dims>,
}

/// Returns one of the program's reads that a case's workload stands for, if the result has one.
fn recorded_read(CaseRef { run, case, .. }: CaseRef, shape: &[u64]) -> Option<Selection> {
    let mut gains = run.advice.as_ref()?.gains.iter();
    let read = &gains
        .find(|gain| gain.workload == case.workload)?
        .recorded_read;
    // The read is that of the first array with this workload, and of joined files it may be a place
    // in one of them.
    let first = run
        .cases
        .iter()
        .find(|other| other.workload == case.workload)?;
    if read.is_empty() || first.array != case.array || run.spec.contains_key("concat") {
        return None;
    }
    NumpyIndex::with_many_lists(read).ok()?.select(shape).ok()
}

impl<'e, 'a> Picture<'e, 'a> {
    /// Works out the picture of one of an entry's cases. Returns `None` for a workload that writes,
    /// or whose selection is unknown or too large. It also returns `None` if the case's layout
    /// cannot be parsed, or the run did not save the shape of the case's array.
    pub(super) fn new(entry: &'e Entry<'a>, at: CaseRef<'a>) -> Option<Self> {
        let data = at.run.data_of(at.case)?;
        let shape = &data.shape[..];
        let layout = at.case.layout.typed()?;
        // The shape comes from a file, so refuse an empty axis, and an axis of 2^48 indices or
        // more.
        if !(1..=MAX_AXES).contains(&shape.len())
            || shape.iter().any(|length| !(1..1 << 48).contains(length))
        {
            return None;
        }
        // Only the first selection is drawn, so cut a workload of many boxes down to one box.
        let (workload, several) = match at.case.workload.parse().ok()? {
            Workload::Window(size, boxes) => (Workload::Window(size, Some(1)), boxes != Some(1)),
            Workload::Tile(size, boxes) => (Workload::Tile(size, Some(1)), boxes != Some(1)),
            Workload::Sweep(axis, size, boxes) => (Workload::Sweep(axis, size, 1), boxes != 1),
            workload if workload.writes() => return None,
            Workload::Take(_, indices) if indices > MOST_CELLS => return None,
            Workload::Runs(_, length, runs) if length * runs > MOST_CELLS => return None,
            workload => (workload, false),
        };
        // A workload that replays a recorded trace needs the trace's file, and so gets no picture.
        let no_trace = |_: &_| Err(Error::invalid("a result holds no trace"));
        let job = workload.job(shape, &at.run.params, &no_trace).ok()?;
        let recorded = recorded_read(at, shape);
        let is_recorded = recorded.is_some();
        let selection = recorded.or(job.steps.into_iter().next());
        let selection = selection.filter(|read| volume(&read.shape()) > 0)?;
        // Cuts the shape of a chunk or a shard down to the array's shape.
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
        let cuts_across_chunks = |blocks: &Dims| {
            let mut lengths = shape.iter().zip(blocks);
            let is_countable = lengths.all(|(length, block)| length / block <= MOST_CELLS);
            match chunks {
                Some(size) if is_countable => {
                    selection.fetch_count(blocks, size) > selection.cell_count(size)
                }
                _ => false,
            }
        };
        // A batch fetches each chunk once whatever the read chunks are, so they do not matter to
        // it.
        let mut blocks = None;
        if !job.batch
            && let Ok(requested) = at.case.read_chunksize.parse::<shape::Shape>()
        {
            blocks = requested.clip(shape).ok().filter(cuts_across_chunks);
        }
        Some(Self {
            entry,
            at,
            data,
            selection,
            is_recorded,
            is_first_of_several: several,
            read_unit: unit,
            shards,
            read_chunks: blocks,
        })
    }

    /// Returns the array's shape.
    pub(super) fn shape(&self) -> &[u64] {
        &self.data.shape
    }

    /// Returns the read amplification along one axis: the indices that are read, divided by those
    /// selected.
    pub(super) fn amplification_along(&self, axis: usize) -> f64 {
        let Some((size, _)) = &self.read_unit else {
            return 1.0;
        };
        let pick = &self.selection.0[axis];
        let size = size[axis];
        let length = self.shape()[axis];
        // The last chunk may reach beyond the array's end.
        let padding = ((pick.at(pick.count() - 1) / size + 1) * size).saturating_sub(length);
        (pick.cell_count(0..pick.count(), size) * size - padding) as f64 / pick.count() as f64
    }

    /// Returns the read amplification: the values that are read, divided by those selected.
    pub(super) fn amplification(&self) -> f64 {
        (0..self.shape().len())
            .map(|axis| self.amplification_along(axis))
            .product()
    }

    /// Returns the sentences under the picture, which say how much is read and how much of it is
    /// needed.
    pub(super) fn explanation(&self) -> String {
        let Some((size, name)) = &self.read_unit else {
            return "No chunks: it is read as runs of rows.".to_owned();
        };
        // Not `summary::plural`, since a count may not fit in WASM's usize.
        let counted =
            |n: u64, name: &str| format!("{} {name}{}", count(n), if n == 1 { "" } else { "s" });
        let mut parts = vec![format!(
            "Touches {}",
            counted(self.selection.cell_count(size), name)
        )];
        if let Some(shards) = &self.shards {
            let shards = counted(self.selection.cell_count(shards), "shard");
            parts.push(format!(" in {shards}"));
        }
        // Under 1.005, the amplification would round to 1. From 1,000 on, it is shown as a whole
        // number.
        parts.push(match self.amplification() {
            ..1.005 => ", and needs all of their values.".to_owned(),
            amplification @ ..1000.0 => {
                format!(": {}x the values that it needs.", factor(amplification))
            }
            amplification => format!(
                ": {}x the values that it needs.",
                count(amplification.round() as u64)
            ),
        });
        if *name != "chunk" {
            parts.push(
                " Its values and indices are read in chunks of their own, which may add more."
                    .to_owned(),
            );
        }
        if let Some(blocks) = &self.read_chunks {
            let fetches = count(self.selection.fetch_count(blocks, size));
            parts.push(format!(
                " Read chunks of {} cut across them, which makes {fetches} fetches.",
                join(blocks)
            ));
        }
        parts.concat()
    }

    /// Draws the picture: the grid lines, the selection in blue, and in orange what is read without
    /// being selected. `area` holds the range of pixels down, and then the range of pixels across.
    pub(super) fn draw(&self, canvas: &mut Canvas, viewport: &Viewport, area: &[Range<f64>; 2]) {
        let Viewport { axes, views } = viewport;
        let [ys, xs] = area;
        // The pixel of an index. Here and below, `side` is `DOWN` or `ACROSS`.
        let pixel_of = |side: usize, coordinate: u64| {
            let view = &views[side];
            let fraction = (coordinate.clamp(view.start, view.end) - view.start) as f64
                / (view.end - view.start) as f64;
            area[side].start + fraction * (area[side].end - area[side].start)
        };
        // The ranges of pixels that the selection covers in one direction. With a `size`, the
        // selection is first widened to whole cells of that shape. Ranges that touch are joined.
        let stretches = |side: usize, size: Option<&Dims>| {
            let Some(axis) = axes[side] else {
                return vec![area[side].clone()];
            };
            // Tiny cells are merged so that about 400 at most are in view, which bounds the work.
            let smallest_cell = (views[side].end - views[side].start).div_ceil(400);
            let cell = size.map_or(1, |size| size[axis]).max(smallest_cell);
            let pick: &Pick = &self.selection.0[axis];
            let mut stretches: Vec<Range<f64>> = Vec::new();
            for positions in pick.cells(pick.within(&views[side]), cell) {
                let start = pick.at(positions.start) / cell * cell;
                // Start at least 2 pixels before the far edge, so that the last index stays
                // visible.
                let from = pixel_of(side, start).min(area[side].end - 2.0);
                let to = pixel_of(side, start + cell);
                match stretches.last_mut() {
                    Some(last) if from <= last.end + 0.01 => last.end = last.end.max(to),
                    _ => stretches.push(from..to),
                }
            }
            stretches
        };
        // Fills the selection, widened to whole cells of `size` if that is given.
        let fill = |canvas: &mut Canvas, size: Option<&Dims>, colour: RGBAColor| {
            let downs = stretches(DOWN, size);
            let acrosses = stretches(ACROSS, size);
            // A box is at least 2 pixels each way, or 1 where there are many. At most 10,000 are
            // drawn.
            let is_crowded = downs.len() + acrosses.len() > 40;
            let least = if is_crowded { 1.0 } else { 2.0 };
            let boxes = downs
                .iter()
                .flat_map(|ys| acrosses.iter().map(move |xs| (ys, xs)));
            for (ys, xs) in boxes.take(10_000) {
                let end = (xs.end.max(xs.start + least), ys.end.max(ys.start + least));
                canvas.rect((xs.start, ys.start), end, colour);
            }
        };
        // The lines between cells of `size`, except in a direction where they lie too close.
        let grid_lines = |size: Option<&Dims>| {
            let mut lines = Vec::new();
            for side in [DOWN, ACROSS] {
                let (Some(size), Some(axis)) = (size, axes[side]) else {
                    continue;
                };
                let size = size[axis];
                let cells = views[side].start / size + 1..views[side].end.div_ceil(size);
                let line_count = cells.end.saturating_sub(cells.start) as f64;
                let most_lines = (area[side].end - area[side].start) / SPACING;
                if line_count >= most_lines {
                    continue;
                }
                for cell in cells {
                    let pixel = pixel_of(side, cell * size);
                    if side == DOWN {
                        lines.push(((xs.start, pixel), (xs.end, pixel)));
                    } else {
                        lines.push(((pixel, ys.start), (pixel, ys.end)));
                    }
                }
            }
            lines
        };

        let unit = self.read_unit.as_ref().map(|(size, _)| size);
        canvas.rect((xs.start, ys.start), (xs.end, ys.end), BAND);
        if unit.is_some() {
            fill(canvas, unit, ORANGE.mix(0.65));
        }
        let is_thick = |side| {
            stretches(side, None)
                .iter()
                .any(|pixels| pixels.end - pixels.start > 8.0)
        };
        let is_large = is_thick(DOWN) && is_thick(ACROSS);
        // A thin selection goes over the lines, which would hide it, and a large one under them.
        if is_large {
            fill(canvas, None, BLUE.mix(0.8));
        }
        let lines = grid_lines(unit);
        // Many lines get the lighter grey.
        let colour = if lines.len() > 40 { RULE } else { QUIET };
        for (from, to) in lines {
            canvas.line(from, to, colour, 1);
        }
        for (from, to) in grid_lines(self.shards.as_ref()) {
            canvas.line(from, to, INK, 2);
        }
        for (from, to) in grid_lines(self.read_chunks.as_ref()) {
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
        if !is_large {
            fill(canvas, None, BLUE.mix(1.0));
        }
    }
}
