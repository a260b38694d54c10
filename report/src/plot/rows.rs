//! The frame of a chart with one row for each choice: labels beside the rows, or on a narrow page above them.

use std::cmp::Reverse;
use std::ops::Range;

use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, MARGIN};
use super::scale::Above;
use super::words::Font;

/// Under this width, a label beside its row leaves the row too little room.
const NARROW: f64 = 620.0;
const LEADING: f64 = 14.0;

pub(super) struct Row {
    lines: Vec<String>,
    font: Font,
    label_at: (f64, f64),
    /// The whole row, from top to bottom.
    pub whole: Range<f64>,
    /// The part of it that is free for marks.
    pub marks: Range<f64>,
}

impl Row {
    pub(super) fn middle(&self) -> f64 {
        self.marks.start.midpoint(self.marks.end)
    }

    pub(super) fn label_level(&self) -> f64 {
        self.label_at.1
    }

    pub(super) fn draw_label(&self, canvas: &mut Canvas) {
        canvas.lines(self.label_at, &self.lines, self.font, HPos::Left);
    }
}

pub(super) struct Frame {
    labels: Vec<(Vec<String>, Font)>,
    indent: f64,
    pub narrow: bool,
    /// Where the room for marks starts.
    pub left: f64,
}

impl Frame {
    /// A frame for these labels, each with whether it stands out. They start `indent` from the margin.
    pub(super) fn new(
        canvas: &Canvas,
        labels: impl IntoIterator<Item = (String, bool)>,
        indent: f64,
    ) -> Self {
        let narrow = canvas.width < NARROW;
        let room = canvas.inner() * if narrow { 1.0 } else { 0.42 } - indent;
        let wrap = |(label, bold): (String, bool)| {
            let font = if bold { Font::BOLD } else { Font::BODY };
            (font.wrap(&label, room, 4), font)
        };
        let labels: Vec<_> = labels.into_iter().map(wrap).collect();
        let widest = labels
            .iter()
            .map(|(lines, font)| font.widest(lines))
            .fold(0.0, f64::max);
        Self {
            labels,
            indent,
            narrow,
            left: MARGIN + indent + if narrow { 0.0 } else { widest + 14.0 },
        }
    }

    /// Places the rows under what is there, each with at least `height` for its marks.
    pub(super) fn place(&self, canvas: &mut Canvas, height: f64) -> Vec<Row> {
        let row = |(lines, font): &(Vec<String>, Font)| {
            let (top, text) = (canvas.y, lines.len() as f64 * LEADING + 6.0);
            let (above, tall) = if self.narrow {
                (text, height)
            } else {
                (0.0, height.max(text))
            };
            canvas.y += above + tall;
            let label_at = (
                MARGIN + self.indent,
                top + if self.narrow {
                    text / 2.0 + 2.0
                } else {
                    tall / 2.0
                },
            );
            Row {
                lines: lines.clone(),
                font: *font,
                label_at,
                whole: top..canvas.y,
                marks: top + above..canvas.y,
            }
        };
        self.labels.iter().map(row).collect()
    }

    /// How far up grid lines may run. Where labels stand above their rows, the lines would cross them.
    pub(super) fn above(&self, rows: &[Row]) -> Above<'static> {
        let top = if self.narrow {
            rows.last().map(|row| row.whole.end - 1.0)
        } else {
            rows.first().map(|row| row.whole.start)
        };
        Above::Rows(top.unwrap_or_default())
    }
}

/// The first `most` items, and up to `more` of the rest: those with the strongest claim above 0.
pub(super) fn best<T>(items: Vec<T>, most: usize, more: usize, claim: impl Fn(&T) -> u8) -> Vec<T> {
    let claims = items
        .iter()
        .enumerate()
        .skip(most)
        .map(|(place, item)| (Reverse(claim(item)), place));
    let mut claims: Vec<_> = claims.filter(|(claim, _)| claim.0 > 0).collect();
    claims.sort_unstable();
    claims.truncate(more);
    let kept = |place: usize| place < most || claims.iter().any(|claim| claim.1 == place);
    items
        .into_iter()
        .enumerate()
        .filter(|(place, _)| kept(*place))
        .map(|(_, item)| item)
        .collect()
}
