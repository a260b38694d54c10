//! The surface that every chart is drawn on, from top to bottom. The plotters crate draws the
//! marks. This file adds what it lacks: hover text, and a height that follows the content.

use std::fmt::Write;

use plotters::prelude::{
    ChartBuilder, Color, DrawingBackend, IntoDrawingArea, RGBColor, SVGBackend, SeriesLabelPosition,
};
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Chart;
use super::palette::PAPER;
use super::symbol::{Mark, Symbol};
use super::words::{self, Font, escape};

/// A position, in pixels from the left and from the top.
pub(super) type Point = (f64, f64);

/// The empty space around a chart, in pixels.
pub(super) const MARGIN: f64 = 14.0;

/// Rounds a position to whole pixels.
fn pixel((x, y): Point) -> (i32, i32) {
    // plotters subtracts coordinates, which must not overflow whatever a file holds.
    let bounded = |value: f64| value.round().clamp(-1e6, 1e6) as i32;
    (bounded(x), bounded(y))
}

/// A chart that is being drawn.
pub(super) struct Canvas {
    /// The SVG elements so far.
    body: String,
    title: String,
    /// The width of the whole chart in pixels, with its margins.
    pub width: f64,
    /// How far down the content reaches so far, in pixels.
    pub y: f64,
}

impl Canvas {
    /// Starts a chart, and draws its title and the subtitle `setting`. The subtitle says where the
    /// numbers were measured, such as on which store and with which reader. `width` is brought into
    /// the range of 280 to 4,000 pixels.
    pub(super) fn new(width: u32, title: &str, setting: &str) -> Self {
        let width = f64::from(width.clamp(280, 4000));
        let mut canvas = Self {
            body: String::new(),
            title: title.to_owned(),
            width,
            y: MARGIN,
        };
        canvas.paragraph(title, Font::TITLE);
        canvas.y += 2.0;
        canvas.note(setting);
        canvas.y += 8.0;
        canvas
    }

    /// Returns the x coordinate of the right margin.
    pub(super) fn right(&self) -> f64 {
        self.width - MARGIN
    }

    /// Returns the width between the margins.
    pub(super) fn inner_width(&self) -> f64 {
        self.width - 2.0 * MARGIN
    }

    /// Ends the chart. `name` is its kind, as a word that suits a file name.
    pub(super) fn finish(self, name: &'static str) -> Chart {
        let width = self.width as u32;
        let height = (self.y + MARGIN).ceil() as u32;
        Chart {
            name,
            title: self.title,
            width,
            height,
            body: self.body,
        }
    }

    /// Runs `draw` on a scratch SVG document of the plotters crate, and appends the elements that
    /// were drawn to this chart. The scratch document's height is 0, which single marks do not
    /// depend on.
    fn paint<E>(&mut self, draw: impl FnOnce(&mut SVGBackend) -> Result<(), E>) {
        self.paint_down_to(0.0, |mut svg| draw(&mut svg));
    }

    /// Like [`Self::paint`], for plotters' chart builder, which needs to know the surface's height.
    pub(super) fn paint_down_to<E>(
        &mut self,
        bottom: f64,
        draw: impl FnOnce(SVGBackend) -> Result<(), E>,
    ) {
        let mut document = String::new();
        // Drawing into a string cannot fail.
        let _ = draw(SVGBackend::with_string(
            &mut document,
            (self.width as u32, bottom as u32),
        ));
        // Drop the first line, which is the opening `<svg>` tag, and then the closing tag.
        let marks = document.split_once('\n').map_or("", |(_, rest)| rest);
        self.body
            .push_str(marks.trim_end().trim_end_matches("</svg>"));
    }

    /// Draws the marks of one data point as a group with a hover text. Scripts can read `label` and
    /// `value` from the group's attributes.
    pub(super) fn data_point(
        &mut self,
        label: &str,
        value: f64,
        hover: &str,
        draw: impl FnOnce(&mut Self),
    ) {
        let hover: Vec<String> = hover.lines().map(escape).collect();
        let hover = hover.join("\n");
        let label = escape(label);
        let _ = write!(
            self.body,
            "<g data-label=\"{label}\" data-value=\"{value}\"><title>{hover}</title>"
        );
        draw(self);
        self.body.push_str("</g>\n");
    }

    /// Draws marks that stand for one run. A script can open the run by the `key` in the group.
    pub(super) fn of_run(&mut self, key: &str, draw: impl FnOnce(&mut Self)) {
        let _ = write!(self.body, "<g data-run=\"{}\">", escape(key));
        draw(self);
        self.body.push_str("</g>\n");
    }

    /// Draws one line of text, centred vertically on `at`.
    pub(super) fn text(&mut self, at: Point, text: &str, font: Font, anchor: HPos) {
        if text.is_empty() {
            return;
        }
        self.paint(|svg| {
            svg.draw_text(
                &words::plain(text),
                &font.style().pos(Pos::new(anchor, VPos::Center)),
                pixel(at),
            )
        });
    }

    /// Draws several lines of text, centred vertically on the given point.
    pub(super) fn lines(&mut self, (x, y): Point, lines: &[String], font: Font, anchor: HPos) {
        for (index, line) in lines.iter().enumerate() {
            // The distance from the middle of the block, in lines. Lines are 2 pixels apart.
            let offset = index as f64 - (lines.len() - 1) as f64 / 2.0;
            self.text((x, y + offset * (font.size + 2.0)), line, font, anchor);
        }
    }

    /// Adds text across the whole width, below the content so far, and moves `y` below the text.
    /// The text is cut after 12 lines, which are 4 pixels apart.
    pub(super) fn paragraph(&mut self, text: &str, font: Font) {
        for line in font.wrap(text, self.inner_width(), 12) {
            let at = (MARGIN, self.y + font.size / 2.0 + 2.0);
            self.text(at, &line, font, HPos::Left);
            self.y += font.size + 4.0;
        }
    }

    /// Adds a paragraph in the muted font of notes.
    pub(super) fn note(&mut self, text: &str) {
        self.paragraph(text, Font::NOTE);
    }

    /// Adds symbols and their meanings, below the content so far.
    pub(super) fn legend(&mut self, items: impl IntoIterator<Item = (Symbol, impl AsRef<str>)>) {
        // plotters breaks no lines, so each further line of a text is an entry with no symbol.
        let mut entries = Vec::new();
        for (symbol, text) in items {
            let mut symbol = Some(symbol);
            // The symbol takes 20 pixels of the width, and a text is cut after 3 lines.
            for line in Font::BODY.wrap(text.as_ref(), self.inner_width() - 20.0, 3) {
                entries.push((symbol.take(), line));
            }
        }
        let top = self.y + 2.0;
        // The distance from one line of the legend to the next, as plotters spaces them.
        let pitch = Font::BODY.style().font.get_size() * 1.25;
        if !entries.is_empty() {
            self.y += entries.len() as f64 * pitch + 6.0;
        }
        self.paint_down_to(self.y + MARGIN, |svg| {
            // plotters draws a legend only for a chart's series, so make a chart of empty series.
            let area = svg.into_drawing_area();
            let mut chart = ChartBuilder::on(&area).build_cartesian_2d(0..1, 0..1)?;
            for ((symbol, text), place) in entries.into_iter().zip(0..) {
                let series = chart.draw_series(std::iter::empty::<Mark>())?.label(text);
                // plotters would centre a symbol by measuring the text, which gives different
                // results in the browser and in the command.
                let y = (top + f64::from(place) * pitch) as i32 + 5;
                if let Some(symbol) = symbol {
                    series.legend(move |(x, _)| Mark {
                        at: (x + 6, y),
                        symbol,
                        radius: 5,
                    });
                }
            }
            let corner = SeriesLabelPosition::Coordinate(MARGIN as i32, top as i32);
            chart
                .configure_series_labels()
                .position(corner)
                .margin(0)
                .legend_area_size(20)
                .label_font(Font::BODY.style())
                .draw()
        });
    }

    /// Draws a straight line.
    pub(super) fn line(&mut self, from: Point, to: Point, colour: RGBColor, width: u32) {
        self.paint(|svg| svg.draw_line(pixel(from), pixel(to), &colour.stroke_width(width)));
    }

    /// Draws a thin dashed line.
    pub(super) fn dashed(&mut self, from: Point, to: Point, colour: RGBColor) {
        self.body.push_str("<g stroke-dasharray=\"4 3\">");
        self.line(from, to, colour, 1);
        self.body.push_str("</g>\n");
    }

    /// Draws a line through several points.
    pub(super) fn path(&mut self, points: &[Point], colour: RGBColor, width: u32) {
        self.paint(|svg| {
            svg.draw_path(
                points.iter().copied().map(pixel),
                &colour.stroke_width(width),
            )
        });
    }

    /// Fills a polygon.
    pub(super) fn area(&mut self, points: &[Point], colour: impl Color) {
        self.paint(|svg| svg.fill_polygon(points.iter().copied().map(pixel), &colour.filled()));
    }

    /// Fills a box, at least one pixel each way.
    pub(super) fn rect(&mut self, from: Point, to: Point, colour: impl Color) {
        let from = pixel(from);
        let to = pixel(to);
        let to = (to.0.max(from.0 + 1), to.1.max(from.1 + 1));
        self.paint(|svg| svg.draw_rect(from, to, &colour.filled(), true));
    }

    /// Draws an invisible box, so that the hover text also appears over empty space.
    pub(super) fn hover_area(&mut self, from: Point, to: Point) {
        // plotters leaves out what is wholly transparent.
        self.rect(from, to, PAPER.mix(0.001));
    }

    /// Draws an error bar: a horizontal or vertical line with a cap at each end.
    pub(super) fn whisker(&mut self, from: Point, to: Point, colour: RGBColor) {
        // The caps lie across the line, and reach 3 pixels to each side.
        let (dx, dy) = if pixel(from).1 == pixel(to).1 {
            (0.0, 3.0)
        } else {
            (3.0, 0.0)
        };
        self.line(from, to, colour, 1);
        for (x, y) in [from, to] {
            self.line((x - dx, y - dy), (x + dx, y + dy), colour, 1);
        }
    }

    /// Draws a symbol, centred on `at`.
    pub(super) fn symbol(&mut self, at: Point, symbol: Symbol, radius: f64) {
        self.paint(|svg| {
            Mark {
                at: pixel(at),
                symbol,
                radius: radius as i32,
            }
            .draw_on(svg)
        });
    }
}
