//! The symbols that mark data points, as an element that the plotters crate can draw in a plot or
//! in a legend.

use plotters::element::{Drawable, PointCollection};
use plotters::prelude::{Color, DrawingBackend, RGBColor};
use plotters_backend::DrawingErrorKind;

/// A symbol's outline.
#[derive(Clone, Copy)]
pub(super) enum Outline {
    Circle,
    Square,
    Diamond,
    Triangle,
    Ring,
    /// A short solid line.
    Bar,
    /// A short dashed line.
    Dash,
}

/// The outline and the colour that stand for one series.
pub(super) type Symbol = (Outline, RGBColor);

/// A symbol, with its position and its radius in pixels.
pub(super) struct Mark {
    pub at: (i32, i32),
    pub symbol: Symbol,
    pub radius: i32,
}

impl Mark {
    /// Draws the symbol, centred on its position.
    pub(super) fn draw_on<B: DrawingBackend>(
        &self,
        surface: &mut B,
    ) -> Result<(), DrawingErrorKind<B::ErrorType>> {
        let Self {
            at: (x, y),
            symbol: (shape, colour),
            radius: r,
        } = *self;
        let filled = &colour.filled();
        let stroke = &colour.stroke_width(2);
        // A diamond and a triangle reach 1 pixel beyond the radius. A bar and a dash ignore the
        // radius, and are 13 pixels long.
        match shape {
            Outline::Circle => surface.draw_circle(self.at, r.unsigned_abs(), filled, true),
            Outline::Ring => surface.draw_circle(self.at, r.unsigned_abs(), stroke, false),
            Outline::Square => surface.draw_rect((x - r, y - r), (x + r, y + r), filled, true),
            Outline::Diamond => surface.fill_polygon(
                [
                    (x - r - 1, y),
                    (x, y - r - 1),
                    (x + r + 1, y),
                    (x, y + r + 1),
                ],
                filled,
            ),
            Outline::Triangle => surface.fill_polygon(
                [(x - r - 1, y + r), (x, y - r - 1), (x + r + 1, y + r)],
                filled,
            ),
            Outline::Bar => surface.draw_line((x - 6, y), (x + 7, y), stroke),
            Outline::Dash => {
                surface.draw_line((x - 6, y), (x - 1, y), &colour)?;
                surface.draw_line((x + 2, y), (x + 7, y), &colour)
            }
        }
    }
}

/// Tells plotters the one position of a mark, which plotters converts to pixels.
impl<'a> PointCollection<'a, (i32, i32)> for &'a Mark {
    type Point = &'a (i32, i32);
    type IntoIter = std::iter::Once<Self::Point>;

    fn point_iter(self) -> Self::IntoIter {
        std::iter::once(&self.at)
    }
}

/// Lets plotters draw a mark at the position that it has converted.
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
