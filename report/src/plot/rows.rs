//! Lays out a chart that has one labelled row for each layout. Labels stand beside their rows, or
//! above them on a narrow page.
//!
//! A *mark* is what shows a row's value: a bar, a dot or a coloured cell. A chart first makes a
//! [`Frame`] from its labels, and then calls [`Frame::place`] to get the position of each [`Row`].

use std::cmp::Reverse;
use std::ops::Range;

use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, MARGIN, Point};
use super::scale::Above;
use super::words::Font;

/// Under this width in pixels, a label beside its row would leave the row too little room.
const NARROW: f64 = 620.0;
/// The height of one line of a label, in pixels.
const LINE_HEIGHT: f64 = 14.0;

/// One row, once it has been placed.
pub(super) struct Row {
    /// The lines of the row's label.
    lines: Vec<String>,
    font: Font,
    /// The left edge and the vertical centre of the label.
    pub label_at: Point,
    /// The pixels of the whole row, from top to bottom.
    pub whole: Range<f64>,
    /// The part of `whole` that is free for bars or dots.
    pub marks: Range<f64>,
}

impl Row {
    /// Returns the vertical centre of the room for marks.
    pub(super) fn middle(&self) -> f64 {
        self.marks.start.midpoint(self.marks.end)
    }

    /// Draws the row's label at its position.
    pub(super) fn draw_label(&self, canvas: &mut Canvas) {
        canvas.lines(self.label_at, &self.lines, self.font, HPos::Left);
    }
}

/// The wrapped labels of all rows, and the room that they leave for marks.
pub(super) struct Frame {
    /// The lines of each row's label, and its font.
    labels: Vec<(Vec<String>, Font)>,
    indent: f64,
    /// Whether labels stand above their rows.
    pub narrow: bool,
    /// The x coordinate at which the room for marks starts.
    pub left: f64,
}

impl Frame {
    /// Wraps these labels, each of which comes with whether it is bold. They start `indent` pixels
    /// from the margin.
    pub(super) fn new(
        canvas: &Canvas,
        labels: impl IntoIterator<Item = (String, bool)>,
        indent: f64,
    ) -> Self {
        let narrow = canvas.width < NARROW;
        // Labels beside their rows may take 42% of the width. A label has at most 4 lines.
        let room = canvas.inner_width() * if narrow { 1.0 } else { 0.42 } - indent;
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
            // Beside the labels, the marks start 14 pixels after the widest label.
            left: MARGIN + indent + if narrow { 0.0 } else { widest + 14.0 },
        }
    }

    /// Places the rows below the content so far, each with at least `height` pixels for its marks.
    /// Moves `canvas.y` below the last row, and draws nothing.
    pub(super) fn place(&self, canvas: &mut Canvas, height: f64) -> Vec<Row> {
        let mut rows = Vec::new();
        for (lines, font) in &self.labels {
            let top = canvas.y;
            let label_height = lines.len() as f64 * LINE_HEIGHT + 6.0;
            let height_above_marks = if self.narrow { label_height } else { 0.0 };
            let marks_height = if self.narrow {
                height
            } else {
                height.max(label_height)
            };
            let label_down = if self.narrow {
                label_height / 2.0 + 2.0
            } else {
                marks_height / 2.0
            };
            canvas.y += height_above_marks + marks_height;
            rows.push(Row {
                lines: lines.clone(),
                font: *font,
                label_at: (MARGIN + self.indent, top + label_down),
                whole: top..canvas.y,
                marks: top + height_above_marks..canvas.y,
            });
        }
        rows
    }

    /// Returns the height up to which the horizontal axis draws its vertical grid lines. The lines
    /// run through all `rows` if the labels stand beside the rows. Labels above the rows would be
    /// crossed by the lines, so in that case the lines are only 1 pixel long.
    pub(super) fn above(&self, rows: &[Row]) -> Above<'static> {
        let top = if self.narrow {
            rows.last().map(|row| row.whole.end - 1.0)
        } else {
            rows.first().map(|row| row.whole.start)
        };
        Above::Rows(top.unwrap_or_default())
    }
}

/// Chooses the rows to draw from `items`, which are sorted with the best first. It keeps the first
/// `most` items. It also keeps up to `more` later items that matter for another reason, such as the
/// layout that the others are compared with. Those are the later items with the highest `priority`,
/// where 0 means never. The order stays as it is.
pub(super) fn best<T>(
    items: Vec<T>,
    most: usize,
    more: usize,
    priority: impl Fn(&T) -> u8,
) -> Vec<T> {
    let priorities = items
        .iter()
        .enumerate()
        .skip(most)
        .map(|(place, item)| (Reverse(priority(item)), place));
    let mut priorities: Vec<_> = priorities.filter(|(priority, _)| priority.0 > 0).collect();
    priorities.sort_unstable();
    priorities.truncate(more);
    let kept = |place: usize| place < most || priorities.iter().any(|priority| priority.1 == place);
    items
        .into_iter()
        .enumerate()
        .filter(|(place, _)| kept(*place))
        .map(|(_, item)| item)
        .collect()
}
