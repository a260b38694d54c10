//! The colours and symbols of all charts.

use plotters::style::RGBColor;

use super::symbol::{Outline, Symbol};

// viewer/page/theme.css finds these colours by their value, and swaps them for dark ones.

/// Text and strong lines.
pub(super) const INK: RGBColor = RGBColor(0x1F, 0x23, 0x28);
/// Notes and axes.
pub(super) const MUTED: RGBColor = RGBColor(0x59, 0x63, 0x6E);
/// Marks that should not stand out.
pub(super) const QUIET: RGBColor = RGBColor(0xA3, 0xAE, 0xBA);
/// Grid lines.
pub(super) const RULE: RGBColor = RGBColor(0xDD, 0xE2, 0xE8);
/// The background of alternate rows and of empty cells.
pub(super) const BAND: RGBColor = RGBColor(0xF3, 0xF5, 0xF8);
/// The chart's background.
pub(super) const PAPER: RGBColor = RGBColor(0xFF, 0xFF, 0xFF);

// Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
pub(super) const BLUE: RGBColor = RGBColor(0x00, 0x72, 0xB2);
pub(super) const ORANGE: RGBColor = RGBColor(0xE6, 0x9F, 0x00);
pub(super) const GREEN: RGBColor = RGBColor(0x00, 0x9E, 0x73);
pub(super) const RED: RGBColor = RGBColor(0xD5, 0x5E, 0x00);
const PINK: RGBColor = RGBColor(0xCC, 0x79, 0xA7);
const SKY: RGBColor = RGBColor(0x56, 0xB4, 0xE9);

/// The symbol of each series in turn. They differ in shape too, so that a chart can be printed in
/// grey.
pub(super) const SERIES: [Symbol; 8] = [
    (Outline::Circle, BLUE),
    (Outline::Square, ORANGE),
    (Outline::Diamond, GREEN),
    (Outline::Triangle, RED),
    (Outline::Square, PINK),
    (Outline::Diamond, SKY),
    (Outline::Triangle, INK),
    (Outline::Circle, QUIET),
];
