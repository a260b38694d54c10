//! Headings, sentences and tables, drawn for a terminal or as Markdown. All text is escaped here.

use std::fmt::Write;

use chunkbench_model::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// How every table for people begins, which tells our files from others.
pub const MARK: &str = "chunkbench: ";

const GAP: usize = 2;
/// A column of text is not wrapped to less than this.
const NARROWEST: usize = 12;
/// Sentences are hard to read when they are longer than this.
const WIDEST_TEXT: usize = 110;

/// How a table is drawn.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// The terminal's width, if there is one.
    pub width: Option<usize>,
    /// Whether to use ANSI colours.
    pub colour: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Good,
    Bad,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Column {
    head: String,
    cells: Vec<String>,
    numeric: bool,
    /// In a narrow terminal the highest goes first, and 0 always stays.
    spare: u8,
}

impl Column {
    pub(crate) fn text(head: impl Into<String>, cells: impl IntoIterator<Item = String>) -> Self {
        let cells = cells.into_iter().map(|cell| printable(&cell)).collect();
        Self {
            head: printable(&head.into()),
            cells,
            ..Self::default()
        }
    }

    /// Figures, aligned to the right. One that was not measured is left blank.
    pub(crate) fn figures(
        head: impl Into<String>,
        cells: impl IntoIterator<Item = Option<String>>,
    ) -> Self {
        Self {
            numeric: true,
            ..Self::text(head, cells.into_iter().map(Option::unwrap_or_default))
        }
    }

    pub(crate) fn spare(self, spare: u8) -> Self {
        Self { spare, ..self }
    }

    fn width(&self) -> usize {
        self.cells
            .iter()
            .chain([&self.head])
            .map(|cell| cell.width())
            .max()
            .unwrap_or(0)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    pub(crate) columns: Vec<Column>,
    /// A tone for each row, or none.
    pub(crate) tones: Vec<Tone>,
    /// If set, what does not fit goes into a second table, whose rows this column names.
    pub(crate) spill: Option<Column>,
}

#[derive(Clone, Debug)]
enum Block {
    Title(String),
    Heading(String),
    Text(String, Tone),
    Item(String),
    Table(Table),
    Code(String, String),
    Space,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Document(Vec<Block>);

impl Document {
    pub(crate) fn new(title: &str) -> Self {
        Self(vec![Block::Title(format!("{MARK}{title}"))])
    }

    pub(crate) fn heading(&mut self, text: impl Into<String>) {
        self.space();
        self.0.push(Block::Heading(text.into()));
    }

    pub(crate) fn text(&mut self, text: impl Into<String>, tone: Tone) {
        self.0.push(Block::Text(text.into(), tone));
    }

    pub(crate) fn items(&mut self, items: impl IntoIterator<Item = String>) {
        self.0.extend(items.into_iter().map(Block::Item));
    }

    /// A heading and its items, or nothing if there are none.
    pub(crate) fn list(&mut self, heading: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.heading(heading);
            self.items(items);
        }
    }

    /// Adds a table, without the columns that have no value.
    pub(crate) fn table(&mut self, mut table: Table) {
        table
            .columns
            .retain(|column| column.cells.iter().any(|cell| !cell.is_empty()));
        self.0.push(Block::Table(table));
    }

    pub(crate) fn code(&mut self, language: &str, code: &str) {
        self.0.push(Block::Code(language.into(), code.into()));
    }

    pub(crate) fn space(&mut self) {
        if !matches!(self.0.last(), Some(Block::Space)) {
            self.0.push(Block::Space);
        }
    }

    pub(crate) fn terminal(&self, style: Style) -> String {
        let mut screen = Screen {
            out: String::new(),
            style,
            hidden: Vec::new(),
            spilled: Vec::new(),
        };
        for block in &self.0 {
            match block {
                Block::Title(text) | Block::Heading(text) => {
                    screen.paragraph("", text, Tone::Strong)
                }
                Block::Text(text, tone) => screen.paragraph("", text, *tone),
                Block::Item(text) => screen.paragraph("- ", text, Tone::Plain),
                Block::Table(table) => screen.table(table),
                Block::Code(_, code) => code
                    .lines()
                    .for_each(|line| screen.line(&printable(line), Tone::Plain)),
                Block::Space => screen.out.push('\n'),
            }
        }
        screen.hidden.retain(|head| !screen.spilled.contains(head));
        if !screen.hidden.is_empty() {
            let hint = format!("A wider terminal also shows: {}.", screen.hidden.join(", "));
            screen.paragraph("", &hint, Tone::Faint);
        }
        screen.out
    }

    pub(crate) fn markdown(&self) -> String {
        let mut out = String::new();
        let mut in_list = false;
        for block in &self.0 {
            let text = match block {
                Block::Title(text) => format!("## {}", escape(text)),
                Block::Heading(text) => format!("### {}", escape(text)),
                Block::Text(text, _) => escape(text),
                Block::Item(text) => format!("- {}", escape(text)),
                Block::Table(table) => markdown_table(table),
                Block::Code(language, code) => {
                    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
                    let fence = "`".repeat(longest.max(2) + 1);
                    let lines: Vec<String> = code.lines().map(printable).collect();
                    format!("{fence}{language}\n{}\n{fence}", lines.join("\n"))
                }
                Block::Space => {
                    in_list = false;
                    continue;
                }
            };
            let is_item = matches!(block, Block::Item(_));
            let gap = if out.is_empty() || (in_list && is_item) {
                ""
            } else {
                "\n"
            };
            let _ = writeln!(out, "{gap}{text}");
            in_list = is_item;
        }
        out
    }
}

struct Screen {
    out: String,
    style: Style,
    /// The heads of the columns that did not fit.
    hidden: Vec<String>,
    /// The heads of those that a second table showed.
    spilled: Vec<String>,
}

impl Screen {
    fn line(&mut self, text: &str, tone: Tone) {
        let code = match tone {
            Tone::Strong if self.style.colour => "1",
            Tone::Faint if self.style.colour => "2",
            Tone::Bad if self.style.colour => "31",
            Tone::Good if self.style.colour => "32",
            _ => "",
        };
        let text = text.trim_end();
        let _ = if code.is_empty() {
            writeln!(self.out, "{text}")
        } else {
            writeln!(self.out, "\x1b[{code}m{text}\x1b[0m")
        };
    }

    fn paragraph(&mut self, bullet: &str, text: &str, tone: Tone) {
        let width = self
            .style
            .width
            .map_or(usize::MAX, |width| width.clamp(NARROWEST, WIDEST_TEXT))
            - bullet.len();
        for (place, line) in wrap(&printable(text), width).iter().enumerate() {
            let lead = if place == 0 { bullet } else { "" };
            self.line(&format!("{lead:0$}{line}", bullet.len()), tone);
        }
    }

    fn table(&mut self, table: &Table) {
        let room = self.style.width.unwrap_or(usize::MAX);
        let needed = |columns: &[Column]| {
            columns
                .iter()
                .map(|column| column.width() + GAP)
                .sum::<usize>()
        };
        let mut columns = table.columns.clone();
        let mut left_out: Vec<(usize, Column)> = Vec::new();
        while needed(&columns) > room {
            let spare = columns
                .iter()
                .enumerate()
                .filter(|(_, column)| column.spare > 0);
            let Some((place, _)) = spare.max_by_key(|(_, column)| column.spare) else {
                break;
            };
            let column = columns.remove(place);
            left_out.push((
                table
                    .columns
                    .iter()
                    .position(|other| other.head == column.head)
                    .unwrap_or(0),
                column,
            ));
        }
        self.rows(&columns, &table.tones, room);

        left_out.sort_by_key(|(place, _)| *place);
        let left_out: Vec<Column> = left_out.into_iter().map(|(_, column)| column).collect();
        match &table.spill {
            Some(names) if !left_out.is_empty() => {
                self.spilled
                    .extend(left_out.iter().map(|column| column.head.clone()));
                let mut columns: Vec<Column> =
                    std::iter::once(names.clone()).chain(left_out).collect();
                // One always stays, so that spilling again comes to an end.
                columns[1].spare = 0;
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

    /// Draws the columns, wrapping the widest texts until they fit.
    fn rows(&mut self, columns: &[Column], tones: &[Tone], room: usize) {
        let mut widths: Vec<usize> = columns
            .iter()
            .map(|column| column.width().min(room))
            .collect();
        while widths.iter().map(|width| width + GAP).sum::<usize>() > room {
            let texts = widths
                .iter_mut()
                .zip(columns)
                .filter(|(width, column)| !column.numeric && **width > NARROWEST);
            let Some((widest, _)) = texts.max_by_key(|(width, _)| **width) else {
                break;
            };
            *widest -= 1;
        }
        for row in 0..=columns.first().map_or(0, |column| column.cells.len()) {
            let cell = |(column, &width): (&Column, &usize)| {
                wrap(
                    if row == 0 {
                        &column.head
                    } else {
                        &column.cells[row - 1]
                    },
                    width,
                )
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
                self.line(
                    &text,
                    if row == 0 {
                        Tone::Faint
                    } else {
                        tones.get(row - 1).copied().unwrap_or_default()
                    },
                );
            }
        }
    }
}

/// The first character that does not fit on a line, and its place. At least one always fits.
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

fn markdown_table(table: &Table) -> String {
    let line = |cell: &dyn Fn(&Column) -> String| {
        format!(
            "| {} |",
            table
                .columns
                .iter()
                .map(cell)
                .collect::<Vec<_>>()
                .join(" | ")
        )
    };
    let mut lines = vec![
        line(&|column| escape(&column.head)),
        line(&|column| if column.numeric { "--:" } else { ":--" }.into()),
    ];
    let rows = table.columns.first().map_or(0, |column| column.cells.len());
    lines.extend((0..rows).map(|row| line(&|column| escape(&column.cells[row]))));
    lines.join("\n")
}

/// Text that stays text on GitHub: no markup, no HTML, and no mention of a user.
fn escape(text: &str) -> String {
    let chars: Vec<char> = printable(text.trim()).chars().collect();
    let in_word = |place: Option<usize>| {
        place
            .and_then(|at| chars.get(at))
            .is_some_and(|c| c.is_alphanumeric())
    };
    let mut out = String::new();
    for (at, &c) in chars.iter().enumerate() {
        match c {
            '<' => out.push_str("&lt;"),
            '_' if in_word(at.checked_sub(1)) && in_word(Some(at + 1)) => out.push(c),
            '@' if !in_word(at.checked_sub(1)) => out.push_str("@&#8203;"),
            '>' | '#' | '+' | '-' if at == 0 && chars.len() > 1 => out.extend(['\\', c]),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '&' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_is_not_markup() {
        assert_eq!(
            escape("sum_axis0 _a_ <b>|[x](y) @me\n"),
            r"sum_axis0 \_a\_ &lt;b>\|\[x\](y) @&#8203;me"
        );
    }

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
