//! A chart's surface. plotters draws the marks; this adds what it lacks: hover text, and a height
//! that follows the content.

use std::fmt::Write;

use plotters::prelude::{
    ChartBuilder, Color, DrawingBackend, IntoDrawingArea, RGBColor, SVGBackend, SeriesLabelPosition,
};
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Chart;
use super::symbol::{Mark, Shape, Symbol};
use super::words::{self, Font, escape};

// viewer/page/theme.css swaps these for dark ones by their value.
pub(super) const INK: RGBColor = RGBColor(0x1F, 0x23, 0x28);
pub(super) const MUTED: RGBColor = RGBColor(0x59, 0x63, 0x6E);
pub(super) const QUIET: RGBColor = RGBColor(0xA3, 0xAE, 0xBA);
pub(super) const RULE: RGBColor = RGBColor(0xDD, 0xE2, 0xE8);
pub(super) const BAND: RGBColor = RGBColor(0xF3, 0xF5, 0xF8);
pub(super) const PAPER: RGBColor = RGBColor(0xFF, 0xFF, 0xFF);

// Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
pub(super) const BLUE: RGBColor = RGBColor(0x00, 0x72, 0xB2);
pub(super) const ORANGE: RGBColor = RGBColor(0xE6, 0x9F, 0x00);
pub(super) const GREEN: RGBColor = RGBColor(0x00, 0x9E, 0x73);
pub(super) const RED: RGBColor = RGBColor(0xD5, 0x5E, 0x00);
const PINK: RGBColor = RGBColor(0xCC, 0x79, 0xA7);
const SKY: RGBColor = RGBColor(0x56, 0xB4, 0xE9);

/// Series differ in shape too, so that a chart survives printing in grey.
pub(super) const SERIES: [Symbol; 8] = [
    (Shape::Circle, BLUE),
    (Shape::Square, ORANGE),
    (Shape::Diamond, GREEN),
    (Shape::Triangle, RED),
    (Shape::Square, PINK),
    (Shape::Diamond, SKY),
    (Shape::Triangle, INK),
    (Shape::Circle, QUIET),
];

/// Pixels from the left and from the top.
pub(super) type Point = (f64, f64);

pub(super) const MARGIN: f64 = 14.0;

fn pixel((x, y): Point) -> (i32, i32) {
    // plotters subtracts coordinates, which must not overflow whatever a file holds.
    let bounded = |value: f64| value.round().clamp(-1e6, 1e6) as i32;
    (bounded(x), bounded(y))
}

pub(super) struct Canvas {
    body: String,
    title: String,
    pub width: f64,
    /// How far down the content reaches so far.
    pub y: f64,
}

impl Canvas {
    /// A chart that starts with its title, and the setting that its numbers hold for.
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

    pub(super) fn right(&self) -> f64 {
        self.width - MARGIN
    }

    pub(super) fn inner(&self) -> f64 {
        self.width - 2.0 * MARGIN
    }

    pub(super) fn finish(self, name: &'static str) -> Chart {
        let (width, height) = (self.width as u32, (self.y + MARGIN).ceil() as u32);
        Chart {
            name,
            title: self.title,
            width,
            height,
            body: self.body,
        }
    }

    /// Lets plotters draw, and keeps what it wrote inside its `<svg>` element.
    fn paint<E>(&mut self, draw: impl FnOnce(&mut SVGBackend) -> Result<(), E>) {
        self.paint_down_to(0.0, |mut svg| draw(&mut svg));
    }

    /// The same for plotters' chart builder, which lays out a surface of a known size.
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
        let marks = document.split_once('\n').map_or("", |(_, rest)| rest);
        self.body
            .push_str(marks.trim_end().trim_end_matches("</svg>"));
    }

    /// Groups marks under a hover text. Scripts can read `label` and `value` from the group.
    pub(super) fn datum(
        &mut self,
        label: &str,
        value: f64,
        hover: &str,
        draw: impl FnOnce(&mut Self),
    ) {
        let hover: Vec<String> = hover.lines().map(escape).collect();
        let (label, hover) = (escape(label), hover.join("\n"));
        let _ = write!(
            self.body,
            "<g data-label=\"{label}\" data-value=\"{value}\"><title>{hover}</title>"
        );
        draw(self);
        self.body.push_str("</g>\n");
    }

    /// One line of text, centred on `at` from top to bottom.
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

    /// Lines of text, centred on `at` from top to bottom.
    pub(super) fn lines(&mut self, (x, y): Point, lines: &[String], font: Font, anchor: HPos) {
        for (place, line) in lines.iter().enumerate() {
            let offset = place as f64 - (lines.len() - 1) as f64 / 2.0;
            self.text((x, y + offset * (font.size + 2.0)), line, font, anchor);
        }
    }

    /// Text across the whole width, under what is there.
    pub(super) fn paragraph(&mut self, text: &str, font: Font) {
        for line in font.wrap(text, self.inner(), 12) {
            self.text(
                (MARGIN, self.y + font.size / 2.0 + 2.0),
                &line,
                font,
                HPos::Left,
            );
            self.y += font.size + 4.0;
        }
    }

    pub(super) fn note(&mut self, text: &str) {
        self.paragraph(text, Font::NOTE);
    }

    /// Symbols and their meanings, under what is there.
    pub(super) fn legend(&mut self, items: &[(Symbol, String)]) {
        // plotters breaks no lines, so each further line of a text is an entry with no symbol.
        let lines = |(symbol, text): &(Symbol, String)| {
            let symbols = std::iter::once(Some(*symbol)).chain(std::iter::repeat(None));
            symbols.zip(Font::BODY.wrap(text, self.inner() - 20.0, 3))
        };
        let entries: Vec<_> = items.iter().flat_map(lines).collect();
        let (top, pitch) = (self.y + 2.0, Font::BODY.style().font.get_size() * 1.25);
        self.y += entries.len() as f64 * pitch + if entries.is_empty() { 0.0 } else { 6.0 };
        self.paint_down_to(self.y + MARGIN, |svg| {
            let area = svg.into_drawing_area();
            let mut chart = ChartBuilder::on(&area).build_cartesian_2d(0..1, 0..1)?;
            for ((symbol, text), place) in entries.into_iter().zip(0..) {
                let series = chart.draw_series(std::iter::empty::<Mark>())?.label(text);
                // plotters centres a symbol by measuring the text, which a browser and a terminal do differently.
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

    pub(super) fn line(&mut self, from: Point, to: Point, colour: RGBColor, width: u32) {
        self.paint(|svg| svg.draw_line(pixel(from), pixel(to), &colour.stroke_width(width)));
    }

    pub(super) fn dashed(&mut self, from: Point, to: Point, colour: RGBColor) {
        self.body.push_str("<g stroke-dasharray=\"4 3\">");
        self.line(from, to, colour, 1);
        self.body.push_str("</g>\n");
    }

    pub(super) fn path(&mut self, points: &[Point], colour: RGBColor, width: u32) {
        self.paint(|svg| {
            svg.draw_path(
                points.iter().copied().map(pixel),
                &colour.stroke_width(width),
            )
        });
    }

    pub(super) fn area(&mut self, points: &[Point], colour: impl Color) {
        self.paint(|svg| svg.fill_polygon(points.iter().copied().map(pixel), &colour.filled()));
    }

    /// A filled box, at least one pixel each way.
    pub(super) fn rect(&mut self, from: Point, to: Point, colour: impl Color) {
        let (from, to) = (pixel(from), pixel(to));
        let to = (to.0.max(from.0 + 1), to.1.max(from.1 + 1));
        self.paint(|svg| svg.draw_rect(from, to, &colour.filled(), true));
    }

    /// A box that shows nothing, and catches the pointer.
    pub(super) fn target(&mut self, from: Point, to: Point) {
        // plotters leaves out what is wholly transparent.
        self.rect(from, to, PAPER.mix(0.001));
    }

    /// An interval between two points on one level or one above the other, with a cap at each end.
    pub(super) fn whisker(&mut self, from: Point, to: Point, colour: RGBColor) {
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
