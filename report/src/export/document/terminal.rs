//! Draws a report's headings, sentences and tables for a terminal, wrapped to its width.
//!
//! A table that is too wide first loses its optional columns, and then has its text wrapped. The
//! lost columns either *spill* into a second table below, or are *hidden* and named in a hint at
//! the end. A *tone* is a line's emphasis: bold, dim, green or red.

use std::fmt::Write;

use chunkbench_model::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Block, Column, Document, Style, Table, Tone};

/// The number of spaces before each column.
const GAP: usize = 2;
/// A column of text is not wrapped to fewer characters than this.
const NARROWEST: usize = 12;
/// Sentences are wrapped at this many characters, since longer lines are hard to read.
const WIDEST_TEXT: usize = 110;

impl Document {
    /// Draws the document for a terminal, and names at the end any columns that did not fit.
    pub(crate) fn terminal(&self, style: Style) -> String {
        let mut screen = TerminalText {
            out: String::new(),
            style,
            hidden: Vec::new(),
            spilled: Vec::new(),
        };
        for block in &self.0 {
            match block {
                Block::Title(text) | Block::Heading(text) => {
                    screen.paragraph("", text, Tone::Strong);
                }
                Block::Text(text, tone) => screen.paragraph("", text, *tone),
                Block::Item(text) => screen.paragraph("- ", text, Tone::Plain),
                Block::Table(table) => screen.table(table),
                Block::Code(_, code) => {
                    for line in code.lines() {
                        screen.line(&printable(line), Tone::Plain);
                    }
                }
                Block::Space => screen.out.push('\n'),
            }
        }
        // The hint need not name a column that one table hid, if another table showed it.
        screen.hidden.retain(|head| !screen.spilled.contains(head));
        if !screen.hidden.is_empty() {
            let hint = format!("A wider terminal also shows: {}.", screen.hidden.join(", "));
            screen.paragraph("", &hint, Tone::Faint);
        }
        screen.out
    }
}

/// The terminal text of a document, while it is being written.
struct TerminalText {
    /// The text so far.
    out: String,
    style: Style,
    /// The headings of the columns that did not fit.
    hidden: Vec<String>,
    /// The headings of the columns that were shown in a second table.
    spilled: Vec<String>,
}

impl TerminalText {
    /// Writes one line, in the tone's ANSI style if colour is on.
    fn line(&mut self, text: &str, tone: Tone) {
        let code = match tone {
            Tone::Plain => "",
            Tone::Strong => "1",
            Tone::Faint => "2",
            Tone::Bad => "31",
            Tone::Good => "32",
        };
        let text = text.trim_end();
        let _ = if code.is_empty() || !self.style.colour {
            writeln!(self.out, "{text}")
        } else {
            writeln!(self.out, "\x1b[{code}m{text}\x1b[0m")
        };
    }

    /// Writes wrapped text. The first line starts with `bullet`, and the others are indented to
    /// match.
    fn paragraph(&mut self, bullet: &str, text: &str, tone: Tone) {
        let width = self
            .style
            .width
            .map_or(usize::MAX, |width| width.clamp(NARROWEST, WIDEST_TEXT))
            - bullet.len();
        for (place, line) in wrap(&printable(text), width).iter().enumerate() {
            let lead = if place == 0 { bullet } else { "" };
            // `0$` pads `lead` with spaces to the length of the bullet.
            self.line(&format!("{lead:0$}{line}", bullet.len()), tone);
        }
    }

    /// Writes a table, dropping optional columns until it fits the terminal's width. If the table
    /// has a `spill` column, which names its rows, the dropped columns follow in a second table.
    /// Otherwise their headings are recorded in `self.hidden`.
    fn table(&mut self, table: &Table) {
        let max_width = self.style.width.unwrap_or(usize::MAX);
        let needed = |columns: &[Column]| {
            columns
                .iter()
                .map(|column| column.width() + GAP)
                .sum::<usize>()
        };
        let mut columns = table.columns.clone();
        // Each dropped column comes with its index in the table, by which their order is restored.
        let mut left_out: Vec<(usize, Column)> = Vec::new();
        while needed(&columns) > max_width {
            let droppable = columns
                .iter()
                .enumerate()
                .filter(|(_, column)| column.drop_order > 0);
            let Some((place, _)) = droppable.max_by_key(|(_, column)| column.drop_order) else {
                break;
            };
            let column = columns.remove(place);
            let original_place = table
                .columns
                .iter()
                .position(|other| other.head == column.head);
            left_out.push((original_place.unwrap_or(0), column));
        }
        self.rows(&columns, &table.tones, max_width);

        left_out.sort_by_key(|(place, _)| *place);
        let left_out: Vec<Column> = left_out.into_iter().map(|(_, column)| column).collect();
        match &table.spill {
            Some(names) if !left_out.is_empty() => {
                self.spilled
                    .extend(left_out.iter().map(|column| column.head.clone()));
                let mut columns: Vec<Column> =
                    std::iter::once(names.clone()).chain(left_out).collect();
                // Column 0 names the rows, so column 1 is the first spilled column. It must stay in
                // the second table, or a column that never fits would spill for ever.
                columns[1].drop_order = 0;
                self.table(&Table {
                    columns,
                    ..table.clone()
                });
            }
            _ => {
                for Column { head, .. } in left_out {
                    if !self.hidden.contains(&head) {
                        self.hidden.push(head);
                    }
                }
            }
        }
    }

    /// Writes the heading row and all other rows, wrapping the widest texts to fit into
    /// `max_width`.
    fn rows(&mut self, columns: &[Column], tones: &[Tone], max_width: usize) {
        let mut widths: Vec<usize> = columns
            .iter()
            .map(|column| column.width().min(max_width))
            .collect();
        // Narrow the widest column of text by one character at a time, until the table fits.
        while widths.iter().map(|width| width + GAP).sum::<usize>() > max_width {
            let texts = widths
                .iter_mut()
                .zip(columns)
                .filter(|(width, column)| !column.numeric && **width > NARROWEST);
            let Some((widest, _)) = texts.max_by_key(|(width, _)| **width) else {
                break;
            };
            *widest -= 1;
        }
        // Row 0 is the headings, so row `n` shows the cells at index `n - 1`.
        for row in 0..=columns.first().map_or(0, |column| column.cells.len()) {
            let cell = |(column, &width): (&Column, &usize)| {
                let text = if row == 0 {
                    &column.head
                } else {
                    &column.cells[row - 1]
                };
                wrap(text, width)
            };
            let tone = if row == 0 {
                Tone::Faint
            } else {
                tones.get(row - 1).copied().unwrap_or_default()
            };
            let cells: Vec<Vec<String>> = columns.iter().zip(&widths).map(cell).collect();
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let mut text = String::new();
                for ((cell, column), &width) in cells.iter().zip(columns).zip(&widths) {
                    let part = cell.get(line).map_or("", String::as_str);
                    let padding = " ".repeat(width.saturating_sub(part.width()));
                    text.extend(if column.numeric {
                        ["  ", &padding, part]
                    } else {
                        ["  ", part, &padding]
                    });
                }
                self.line(&text, tone);
            }
        }
    }
}

/// Returns the byte offset of the first character that does not fit on a line, and that character.
/// At least one character always fits.
fn overflow(text: &str, width: usize) -> Option<(usize, char)> {
    let mut used = 0;
    text.char_indices().find(|&(at, c)| {
        used += c.width().unwrap_or(0);
        used > width && at > 0
    })
}

/// Breaks text at spaces, and inside a word only if that is longer than a line.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut rest = text;
    while let Some((end, next)) = overflow(rest, width) {
        let space = if next == ' ' {
            Some(end)
        } else {
            rest[..end].rfind(' ').filter(|&at| at > 0)
        };
        let (line, tail) = rest.split_at(space.unwrap_or(end));
        lines.push(line.to_owned());
        rest = tail.trim_start();
    }
    lines.push(rest.to_owned());
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_words_and_sentences_wrap() {
        assert_eq!(wrap("ab cd éfghijk l", 5), ["ab cd", "éfghi", "jk l"]);
        assert_eq!(
            wrap("漢字漢 e\u{301}abcd", 5),
            ["漢字", "漢", "e\u{301}abcd"]
        );
    }

    #[test]
    fn wide_characters_keep_the_columns_aligned() {
        let names = Column::text("name", ["漢字漢".to_owned(), "ab".to_owned()]);
        let mut document = Document::default();
        let columns = vec![
            names,
            Column::figures("n", [Some("1".into()), Some("22".into())]),
        ];
        document.table(Table {
            columns,
            ..Table::default()
        });
        assert_eq!(
            document.terminal(Style::default()),
            "  name     n\n  漢字漢   1\n  ab      22\n"
        );
    }
}
