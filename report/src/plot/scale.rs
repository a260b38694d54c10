//! Axes: where a value lies, and which ticks fit.

use std::ops::Range;

use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;
use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, LINE, MARGIN, MUTED, RULE};
use super::metric::Unit;
use super::words::Font;

/// Beyond this ratio between the largest and the smallest value, a linear axis hides the small ones.
const WIDE: f64 = 50.0;

#[derive(Clone)]
pub(super) struct Scale {
    low: f64,
    high: f64,
    pub log: bool,
    unit: Unit,
    /// Where the lowest and the highest value lie.
    pub pixels: Range<f64>,
}

fn extremes(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let sane = values.into_iter().filter(|value| value.is_finite()).map(|value| value.clamp(0.0, 1e30));
    sane.fold(None, |ends, value| Some(ends.map_or((value, value), |(a, b)| (value.min(a), value.max(b)))))
        .filter(|&(_, high)| high > 1e-30)
        .unwrap_or((0.0, 1.0))
}

impl Scale {
    /// From zero, unless the values are so far apart that they need a log scale.
    pub(super) fn from_zero(values: impl IntoIterator<Item = f64>, unit: Unit, pixels: Range<f64>) -> Self {
        let (low, high) = extremes(values);
        if low > 1e-30 && high / low > WIDE {
            return Self::around([low, high], unit, pixels);
        }
        Self { low: 0.0, high: high * 1.04, log: false, unit, pixels }
    }

    /// Close around the values, on a log scale if they are far apart.
    pub(super) fn around(values: impl IntoIterator<Item = f64>, unit: Unit, pixels: Range<f64>) -> Self {
        let (low, high) = extremes(values);
        if low > 1e-30 && high / low > 6.0 {
            let room = (high / low).powf(0.07);
            return Self { low: low / room, high: high * room, log: true, unit, pixels };
        }
        let room = ((high - low) * 0.1).max(high * 0.05);
        Self { low: (low - room).max(0.0), high: high + room, log: false, unit, pixels }
    }

    pub(super) fn at(&self, value: f64) -> f64 {
        let value = if value.is_nan() { self.low } else { value.clamp(self.low, self.high) };
        let bend = |value: f64| if self.log { value.ln() } else { value };
        let limits = (self.pixels.start as i32, self.pixels.end as i32);
        RangedCoordf64::from(bend(self.low)..bend(self.high)).map(&bend(value), limits).into()
    }

    /// The axis's title, which owns up to a log scale.
    pub(super) fn title(&self, name: &str) -> String {
        if self.log { format!("{name} (log scale)") } else { name.to_owned() }
    }

    /// Round values and their labels, as many as fit if a label takes `room` pixels.
    fn ticks(&self, room: impl Fn(&str) -> f64) -> Vec<(f64, String)> {
        let fit = |ticks: &Vec<(f64, String)>| {
            let apart = |a: &(f64, String), b: &(f64, String)| (a.0 - b.0).abs() >= room(&a.1).midpoint(room(&b.1));
            ticks.windows(2).all(|pair| apart(&pair[0], &pair[1]))
        };
        let tick = |value: f64, (factor, suffix): (f64, &str)| {
            let number = value / factor;
            let text = match number {
                1e6.. => format!("{number:e}"),
                1e3.. if self.unit == Unit::Count => chunkbench_model::units::count(number.round() as u64),
                _ => format!("{number:.4}").trim_end_matches('0').trim_end_matches('.').to_owned(),
            };
            (self.at(value), if value > 0.0 { format!("{text} {suffix}").trim_end().to_owned() } else { text })
        };
        let dense = |level: usize| -> Vec<(f64, String)> {
            if self.log {
                return self.round_numbers(level).into_iter().map(|value| tick(value, self.unit.step(value))).collect();
            }
            let step = self.unit.step(self.high);
            let points = RangedCoordf64::from(self.low / step.0..self.high / step.0).key_points(8 - level.min(6));
            let whole = points.into_iter().filter(|point| self.unit != Unit::Count || point.fract().abs() < 1e-9);
            whole.map(|point| tick(point * step.0, step)).collect()
        };
        (0..40).map(dense).find(fit).unwrap_or_default()
    }

    /// Ticks for a log scale, fewer with each level.
    fn round_numbers(&self, level: usize) -> Vec<f64> {
        let (base, multiples, every): (f64, &[f64], usize) = match (self.unit, level) {
            (Unit::Bytes | Unit::Rate, _) => (2.0, &[1.0], level + 1),
            (_, 0) => (10.0, &[1.0, 2.0, 5.0], 1),
            (_, 1) => (10.0, &[1.0, 3.0], 1),
            _ => (10.0, &[1.0], level - 1),
        };
        let powers = self.low.log(base).floor() as i32..=self.high.log(base).ceil() as i32;
        let powers = powers.filter(|power| power % every as i32 == 0);
        let values = powers.flat_map(|power| multiples.iter().map(move |multiple| multiple * base.powi(power)));
        values.filter(|value| (self.low..=self.high).contains(value)).collect()
    }

    fn upright_ticks(&self) -> Vec<(f64, String)> {
        self.ticks(|_| 30.0)
    }

    /// The width that its labels need as the upright axis.
    pub(super) fn gutter(&self) -> f64 {
        Font::SMALL.widest(self.upright_ticks().iter().map(|(_, text)| text)) + 8.0
    }

    /// Draws it as the upright axis, with a grid line at each tick.
    pub(super) fn draw_left(&self, canvas: &mut Canvas, across: &Range<f64>) {
        for (y, text) in self.upright_ticks() {
            canvas.line((across.start, y), (across.end, y), RULE, 1);
            canvas.text((across.start - 6.0, y), &text, Font::SMALL, HPos::Right);
        }
    }

    /// Draws it under a plot, with a grid line at each tick through each of `spans`.
    pub(super) fn draw_below(&self, canvas: &mut Canvas, spans: &[Range<f64>], name: &str) {
        let ticks = self.ticks(|text| Font::SMALL.width(text) + 18.0);
        for (span, (x, _)) in spans.iter().flat_map(|span| ticks.iter().map(move |tick| (span, tick))) {
            canvas.line((*x, span.start), (*x, span.end), RULE, 1);
        }
        below(canvas, &self.pixels, &ticks, &self.title(name));
    }
}

/// An axis at the foot of what is there, with those of its labels that fit.
pub(super) fn below(canvas: &mut Canvas, across: &Range<f64>, ticks: &[(f64, String)], title: &str) {
    let y = canvas.y;
    canvas.line((across.start, y), (across.end, y), MUTED, 1);
    let mut taken = f64::MIN;
    for (x, text) in ticks {
        let half = Font::SMALL.width(text) / 2.0;
        let middle = x.max(half + 2.0).min(canvas.width - half - 2.0);
        if middle - half >= taken {
            canvas.line((*x, y), (*x, y + 4.0), MUTED, 1);
            canvas.text((middle, y + 13.0), text, Font::SMALL, HPos::Center);
            taken = middle + half + 10.0;
        }
    }
    canvas.y += 24.0;
    for line in Font::BODY.wrap(title, canvas.inner(), 2) {
        let half = Font::BODY.width(&line) / 2.0;
        let middle = across.start.midpoint(across.end).max(MARGIN + half).min(canvas.right() - half);
        canvas.text((middle, canvas.y + LINE / 2.0), &line, Font::BODY, HPos::Center);
        canvas.y += LINE;
    }
    canvas.y += 8.0;
}

/// Starts a plot with an upright axis: writes its title, draws it, and moves to its foot. It
/// gives the axis, and the pixels that are left beside it.
pub(super) fn upright(canvas: &mut Canvas, mut scale: Scale, name: &str, height: f64) -> (Scale, Range<f64>) {
    canvas.paragraph(&scale.title(name), Font::BODY);
    let top = canvas.y + 10.0;
    canvas.y = top + height;
    scale.pixels = canvas.y..top;
    let across = MARGIN + scale.gutter()..canvas.right();
    scale.draw_left(canvas, &across);
    (scale, across)
}
