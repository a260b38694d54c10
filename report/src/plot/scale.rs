//! The axes of charts: maps values to pixels, picks round tick labels in our units, and draws the
//! axes with the plotters crate.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::{ChartBuilder, IntoDrawingArea};

use super::canvas::{Canvas, MARGIN};
use super::metric::Unit;
use super::palette::{MUTED, RULE};
use super::words::Font;

/// If the largest value is over this many times the smallest, a linear axis would hide the small
/// ones.
const MOST_LINEAR_RATIO: f64 = 50.0;

/// One axis: a range of values, and the pixels that it is drawn over.
#[derive(Clone)]
pub(super) struct Scale {
    /// The value at the start of the axis.
    low: f64,
    /// The value at the end of the axis.
    high: f64,
    /// Whether the axis is logarithmic.
    pub log: bool,
    unit: Unit,
    /// The pixels at which the lowest and the highest value lie.
    pub pixels: Range<f64>,
    /// The ticks, each with its label. If this is empty, round values are chosen.
    labels: Vec<(f64, String)>,
}

/// Returns the lowest and the highest finite value, or 0 and 1 if no value is above zero. Values
/// are clamped to between 0 and 1e30. Here and below, a value up to 1e-30 counts as zero.
fn extremes(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let mut low = f64::INFINITY;
    let mut high = 0.0;
    for value in values.into_iter().filter(|value| value.is_finite()) {
        let value = value.clamp(0.0, 1e30);
        low = value.min(low);
        high = value.max(high);
    }
    if high > 1e-30 {
        (low, high)
    } else {
        (0.0, 1.0)
    }
}

impl Scale {
    /// Returns an axis that starts at zero, unless the values are so far apart that they need a log
    /// scale.
    pub(super) fn from_zero(
        values: impl IntoIterator<Item = f64>,
        unit: Unit,
        pixels: Range<f64>,
    ) -> Self {
        let (low, high) = extremes(values);
        if low > 1e-30 && high / low > MOST_LINEAR_RATIO {
            return Self::around([low, high], unit, pixels);
        }
        Self {
            low: 0.0,
            // Leave 4% of room after the highest value.
            high: high * 1.04,
            log: false,
            unit,
            pixels,
            labels: Vec::new(),
        }
    }

    /// Returns an axis that fits closely around the values, on a log scale if they are far apart.
    pub(super) fn around(
        values: impl IntoIterator<Item = f64>,
        unit: Unit,
        pixels: Range<f64>,
    ) -> Self {
        let (low, high) = extremes(values);
        // A log scale is used above a ratio of 6, with 7% of its length added at each end.
        if low > 1e-30 && high / low > 6.0 {
            let padding = (high / low).powf(0.07);
            return Self {
                low: low / padding,
                high: high * padding,
                log: true,
                unit,
                pixels,
                labels: Vec::new(),
            };
        }
        // Add a tenth of the range at each end, and at least 5% of the highest value.
        let padding = ((high - low) * 0.1).max(high * 0.05);
        Self {
            low: (low - padding).max(0.0),
            high: high + padding,
            log: false,
            unit,
            pixels,
            labels: Vec::new(),
        }
    }

    /// Returns an axis over a given range, with the caller's own ticks and labels.
    pub(super) fn labelled(
        values: Range<f64>,
        log: bool,
        labels: Vec<(f64, String)>,
        pixels: Range<f64>,
    ) -> Self {
        Self {
            low: values.start,
            high: values.end,
            log,
            unit: Unit::Count,
            pixels,
            labels,
        }
    }

    /// Returns the pixel at which a value lies.
    pub(super) fn at(&self, value: f64) -> f64 {
        self.map(&value, (self.pixels.start as i32, self.pixels.end as i32))
            .into()
    }

    /// Returns the axis's title, which mentions a log scale.
    fn title(&self, name: &str) -> String {
        if self.log {
            format!("{name} (log scale)")
        } else {
            name.to_owned()
        }
    }

    /// Picks as many round ticks as fit, with their labels. `pixels_needed` returns the room that
    /// a label takes along the axis.
    fn round_labels(&self, pixels_needed: impl Fn(&str) -> f64) -> Vec<(f64, String)> {
        let are_apart = |pair: &[(f64, String)]| {
            let (first, first_label) = &pair[0];
            let (second, second_label) = &pair[1];
            let distance = (self.at(*first) - self.at(*second)).abs();
            distance >= pixels_needed(first_label).midpoint(pixels_needed(second_label))
        };
        // Each level has fewer ticks than the one before.
        for level in 0..40 {
            let mut ticks = Vec::new();
            if self.log {
                for value in self.log_ticks(level) {
                    ticks.push((value, self.tick_label(value, value)));
                }
            } else {
                let (factor, _) = self.unit.step(self.high);
                let range = RangedCoordf64::from(self.low / factor..self.high / factor);
                // Ask for at most 8 ticks, and one fewer at each level, down to 2.
                for point in range.key_points(8 - level.min(6)) {
                    let is_whole = point.fract().abs() < 1e-9;
                    if is_whole || self.unit != Unit::Count {
                        let value = point * factor;
                        ticks.push((value, self.tick_label(value, self.high)));
                    }
                }
            }
            if ticks.windows(2).all(are_apart) {
                return ticks;
            }
        }
        Vec::new()
    }

    /// Formats a tick's value, such as `1.5 KiB`, in the multiple of the unit that suits
    /// `magnitude`. Zero gets no unit.
    fn tick_label(&self, value: f64, magnitude: f64) -> String {
        let (factor, suffix) = self.unit.step(magnitude);
        let number = value / factor;
        let text = match number {
            1e6.. => format!("{number:e}"),
            1e3.. if self.unit == Unit::Count => {
                chunkbench_model::units::count(number.round() as u64)
            }
            _ => format!("{number:.4}")
                .trim_end_matches('0')
                .trim_end_matches('.')
                .to_owned(),
        };
        if value > 0.0 {
            format!("{text} {suffix}").trim_end().to_owned()
        } else {
            text
        }
    }

    /// Returns the ticks of a log scale, which get fewer with each `level`.
    fn log_ticks(&self, level: usize) -> Vec<f64> {
        // The ticks are each of `multiples` times every `power_step`th power of `base`. Sizes get
        // powers of 2. Other units get 1, 2, 5, 10, then 1, 3, 10, and then ever fewer powers of
        // 10.
        let (base, multiples, power_step): (f64, &[f64], usize) = match (self.unit, level) {
            (Unit::Bytes | Unit::Rate, _) => (2.0, &[1.0], level + 1),
            (_, 0) => (10.0, &[1.0, 2.0, 5.0], 1),
            (_, 1) => (10.0, &[1.0, 3.0], 1),
            _ => (10.0, &[1.0], level - 1),
        };
        let powers = self.low.log(base).floor() as i32..=self.high.log(base).ceil() as i32;
        let mut ticks = Vec::new();
        for power in powers.filter(|power| power % power_step as i32 == 0) {
            for multiple in multiples {
                ticks.push(multiple * base.powi(power));
            }
        }
        ticks.retain(|value| (self.low..=self.high).contains(value));
        ticks
    }

    /// Returns a copy for use as the horizontal axis, with only those labels that fit side by side.
    /// `width` is the chart's width in pixels. Labels are at least 10 pixels apart, and round ticks
    /// are chosen to leave 18.
    fn horizontal(&self, width: f64) -> Self {
        let mut labels = if self.labels.is_empty() {
            self.round_labels(|text| Font::SMALL.width(text) + 18.0)
        } else {
            self.labels.clone()
        };
        let mut free_from = 0.0;
        labels.retain(|(value, text)| {
            let x = self.at(*value);
            let half = Font::SMALL.width(text) / 2.0;
            let fits = x - half >= free_from && x + half <= width;
            if fits {
                free_from = x + half + 10.0;
            }
            fits
        });
        Self {
            labels,
            ..self.clone()
        }
    }
}

impl Ranged for Scale {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limits: (i32, i32)) -> i32 {
        let value = if value.is_nan() {
            self.low
        } else {
            value.clamp(self.low, self.high)
        };
        let to_linear = |value: f64| if self.log { value.ln() } else { value };
        RangedCoordf64::from(to_linear(self.low)..to_linear(self.high))
            .map(&to_linear(value), limits)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        // We draw no minor grid lines.
        if hint.weight().allow_light_points() {
            return Vec::new();
        }
        self.labels.iter().map(|(value, _)| *value).collect()
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Scale {
    fn format_ext(&self, value: &f64) -> String {
        let label = self
            .labels
            .iter()
            .find(|(tick, _)| tick.total_cmp(value).is_eq());
        label.map(|(_, text)| text.clone()).unwrap_or_default()
    }
}

/// Makes room for a plot with a vertical axis: writes that axis's title, and moves to the bottom of
/// the plot. Returns the axis with its pixels set, and the pixels left for the horizontal axis.
/// `name` is the title, and `height` is the plot's height in pixels. The axis itself is drawn
/// later, by [`axes`].
pub(super) fn vertical_axis(
    canvas: &mut Canvas,
    mut scale: Scale,
    name: &str,
    height: f64,
) -> (Scale, Range<f64>) {
    canvas.paragraph(&scale.title(name), Font::BODY);
    let top = canvas.y + 10.0;
    canvas.y = top + height;
    scale.pixels = canvas.y..top;
    // Ticks are at least 30 pixels apart. The gutter is the room for their labels, left of the
    // plot.
    scale.labels = scale.round_labels(|_| 30.0);
    let gutter = Font::SMALL.widest(scale.labels.iter().map(|(_, text)| text)) + 10.0;
    (scale, MARGIN + gutter..canvas.right())
}

/// The content above a horizontal axis.
#[derive(Clone, Copy)]
pub(super) enum Above<'s> {
    /// A plot with this vertical axis.
    Plot(&'s Scale),
    /// Rows of bars or dots, through which grid lines run up to this pixel.
    Rows(f64),
}

/// Draws the axes and the grid of a plot whose bottom edge is the end of the content so far.
/// `across` is the horizontal axis, and `name` is its title.
pub(super) fn axes(canvas: &mut Canvas, across: &Scale, name: &str, above: Above) {
    let bottom = canvas.y;
    let title = across.title(name);
    let (down, gutter) = match above {
        Above::Plot(scale) => (scale.clone(), across.pixels.start as i32),
        Above::Rows(top) => {
            // Rows have no vertical axis, but plotters needs one.
            let log = false;
            let blank = Scale::labelled(0.0..1.0, log, Vec::new(), bottom..top);
            (blank, 0)
        }
    };
    // plotters centres the title under the plot, and breaks no lines.
    let middle = across.pixels.start.midpoint(across.pixels.end);
    let fits = Font::BODY.width(&title) / 2.0 <= middle.min(canvas.width - middle) - 4.0;
    let width = canvas.width;
    // The pixels below the axis: for the tick labels, and for the title too if it fits there.
    let below = if fits { 42 } else { 24 };
    canvas.y += f64::from(below);
    canvas.paint_down_to(canvas.y + 1.0, |svg| {
        let area = svg.into_drawing_area();
        ChartBuilder::on(&area)
            .margin_top(down.pixels.end as i32)
            .margin_left(across.pixels.start as i32 - gutter)
            .margin_right(width as i32 - across.pixels.end as i32 - 1)
            .y_label_area_size(gutter)
            .x_label_area_size(below)
            .build_cartesian_2d(across.horizontal(width), down)?
            .configure_mesh()
            .bold_line_style(RULE)
            .axis_style(MUTED)
            .set_all_tick_mark_size(4)
            .label_style(Font::SMALL.style())
            .axis_desc_style(Font::BODY.style())
            .x_desc(if fits { title.as_str() } else { "" })
            .draw()
    });
    if !fits {
        canvas.paragraph(&title, Font::BODY);
    }
    canvas.y += 10.0;
}
