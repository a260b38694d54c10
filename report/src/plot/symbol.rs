//! The symbols of series, as an element that plotters can draw in a plot or in a legend.

use plotters::element::{Drawable, PointCollection};
use plotters::prelude::{Color, DrawingBackend, RGBColor};
use plotters_backend::DrawingErrorKind;

/// A symbol's outline.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Circle,
    Square,
    Diamond,
    Triangle,
    Ring,
    Bar,
    Dash,
}

pub(super) type Symbol = (Shape, RGBColor);

/// A symbol at a pixel.
pub(super) struct Mark {
    pub at: (i32, i32),
    pub symbol: Symbol,
    pub radius: i32,
}

impl Mark {
    pub(super) fn draw_on<B: DrawingBackend>(
        &self,
        surface: &mut B,
    ) -> Result<(), DrawingErrorKind<B::ErrorType>> {
        let Self {
            at: (x, y),
            symbol: (shape, colour),
            radius: r,
        } = *self;
        let (filled, stroke) = (&colour.filled(), &colour.stroke_width(2));
        match shape {
            Shape::Circle => surface.draw_circle(self.at, r.unsigned_abs(), filled, true),
            Shape::Ring => surface.draw_circle(self.at, r.unsigned_abs(), stroke, false),
            Shape::Square => surface.draw_rect((x - r, y - r), (x + r, y + r), filled, true),
            Shape::Diamond => surface.fill_polygon(
                [
                    (x - r - 1, y),
                    (x, y - r - 1),
                    (x + r + 1, y),
                    (x, y + r + 1),
                ],
                filled,
            ),
            Shape::Triangle => surface.fill_polygon(
                [(x - r - 1, y + r), (x, y - r - 1), (x + r + 1, y + r)],
                filled,
            ),
            Shape::Bar => surface.draw_line((x - 6, y), (x + 7, y), stroke),
            Shape::Dash => [x - 6, x + 2]
                .into_iter()
                .try_for_each(|x| surface.draw_line((x, y), (x + 5, y), &colour)),
        }
    }
}

impl<'a> PointCollection<'a, (i32, i32)> for &'a Mark {
    type Point = &'a (i32, i32);
    type IntoIter = std::iter::Once<Self::Point>;

    fn point_iter(self) -> Self::IntoIter {
        std::iter::once(&self.at)
    }
}

impl<B: DrawingBackend> Drawable<B> for Mark {
    fn draw<I: Iterator<Item = (i32, i32)>>(
        &self,
        mut places: I,
        surface: &mut B,
        _: (u32, u32),
    ) -> Result<(), DrawingErrorKind<B::ErrorType>> {
        places.try_for_each(|at| Self { at, ..*self }.draw_on(surface))
    }
}
