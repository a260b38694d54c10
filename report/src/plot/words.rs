//! Measures, wraps and escapes the text in charts. No font is at hand, so widths are upper
//! estimates, which keep labels from overlapping.

use plotters::style::{FontStyle, IntoFont, RGBColor, TextStyle};

use super::palette::{INK, MUTED};

/// These three fonts have the same widths, and every common system has one of them.
const FAMILY: &str = "Helvetica, Arial, Liberation Sans, sans-serif";

/// A style of text. Its size is in pixels.
#[derive(Clone, Copy)]
pub(super) struct Font {
    pub size: f64,
    pub bold: bool,
    pub colour: RGBColor,
}

impl Font {
    pub(super) const TITLE: Self = Self {
        size: 15.0,
        bold: true,
        colour: INK,
    };
    pub(super) const BODY: Self = Self {
        size: 12.0,
        bold: false,
        colour: INK,
    };
    pub(super) const BOLD: Self = Self {
        bold: true,
        ..Self::BODY
    };
    pub(super) const NOTE: Self = Self {
        colour: MUTED,
        ..Self::BODY
    };
    pub(super) const SMALL: Self = Self {
        size: 11.0,
        ..Self::NOTE
    };

    /// Returns the font as a style for the plotters crate.
    pub(super) fn style(self) -> TextStyle<'static> {
        let weight = if self.bold {
            FontStyle::Bold
        } else {
            FontStyle::Normal
        };
        // plotters divides a font's size by 1.24.
        (FAMILY, self.size * 1.24, weight)
            .into_font()
            .color(&self.colour)
    }

    /// Returns an upper bound on a character's width in pixels.
    fn char_width(self, c: char) -> f64 {
        // Widths are in ems, which are multiples of the font's size. The wide scripts of East Asia
        // start at U+2E80.
        let ems = match c {
            'i' | 'j' | 'l' | '\'' => 0.23,
            ' ' | '\u{a0}' | ',' | '.' | ':' | ';' | '/' | '!' | '|' | '[' | ']' | '\\' | 'f'
            | 't' | 'I' => 0.28,
            '(' | ')' | '-' | '"' | '{' | '}' | '`' | 'r' => 0.36,
            'c' | 'k' | 's' | 'v' | 'x' | 'y' | 'z' => 0.5,
            'm' | 'M' | '%' => 0.89,
            'W' | '@' => 1.02,
            'w' | '&' | 'A'..='Z' => 0.78,
            '0'..='9' | 'a'..='z' | '_' => 0.56,
            ' '..='~' | 'µ' | '×' | '≈' => 0.6,
            _ if c < '\u{2e80}' => 1.0,
            _ => 1.3,
        };
        // Add 2% to stay above the true width, or 12% for bold text.
        ems * self.size * if self.bold { 1.12 } else { 1.02 }
    }

    /// Returns an upper bound on a text's width in pixels.
    pub(super) fn width(self, text: &str) -> f64 {
        text.chars().map(|c| self.char_width(c)).sum()
    }

    /// Returns the width of the widest of these texts.
    pub(super) fn widest(self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> f64 {
        texts
            .into_iter()
            .map(|text| self.width(text.as_ref()))
            .fold(0.0, f64::max)
    }

    /// Wraps text into at most `most` lines of at most `width` pixels. A line breaks at a space if
    /// it can, else after punctuation, else anywhere. Text that is left over becomes `…`.
    pub(super) fn wrap(self, text: &str, width: f64, most: usize) -> Vec<String> {
        let text = plain(text);
        let mut rest = text.trim();
        let mut lines = Vec::new();
        while !rest.is_empty() {
            let Some(end) = self.overflow(rest, width) else {
                lines.push(rest.to_owned());
                break;
            };
            if lines.len() + 1 >= most {
                let end = self
                    .overflow(rest, width - self.char_width('…'))
                    .unwrap_or(end);
                lines.push(format!("{}…", &rest[..end]));
                break;
            }
            let fits = &rest[..end];
            let space = if rest[end..].starts_with(' ') {
                Some(end)
            } else {
                fits.rfind(' ')
            };
            let end = space
                .or_else(|| fits.rfind(['_', ':', '/', '+', ',', 'x']).map(|at| at + 1))
                .unwrap_or(end);
            lines.push(rest[..end].trim_end().to_owned());
            rest = rest[end..].trim_start();
        }
        lines
    }

    /// Returns the byte offset of the first character of `text` that does not fit in `width`
    /// pixels, or `None` if all of it fits. The text's first character always counts as fitting, so
    /// that wrapping makes progress.
    fn overflow(self, text: &str, width: f64) -> Option<usize> {
        let mut used = 0.0;
        text.char_indices().find_map(|(at, c)| {
            used += self.char_width(c);
            (used > width + 1e-6 && at > 0).then_some(at)
        })
    }
}

/// Replaces the characters that XML forbids.
pub(super) fn plain(text: &str) -> String {
    chunkbench_model::text::printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Escapes one line of text for HTML or SVG, in an attribute too.
pub fn escape(text: &str) -> String {
    plain(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
