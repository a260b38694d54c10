//! A report as a list of headings, sentences and tables, which can be drawn for a terminal or as
//! Markdown. Callers pass plain text, and all escaping is done in this module.

mod markdown;
mod terminal;

use chunkbench_model::text::printable;
use unicode_width::UnicodeWidthStr;

/// The first words of every report, by which we recognise a file that we wrote.
pub const MARK: &str = "chunkbench: ";

/// How a report is drawn in a terminal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// The terminal's width, if there is one.
    pub width: Option<usize>,
    /// Whether to use ANSI colours.
    pub colour: bool,
}

/// The emphasis of a line in a terminal: bold, dim, green or red. Markdown ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Good,
    Bad,
}

/// One column of a table, with its heading.
#[derive(Clone, Debug, Default)]
pub(crate) struct Column {
    /// The text of the heading.
    head: String,
    cells: Vec<String>,
    /// Whether the cells are numbers, which are aligned to the right and never wrapped.
    numeric: bool,
    /// A narrow terminal drops the column with the highest number first. A column with 0 is never
    /// dropped.
    drop_order: u8,
}

impl Column {
    /// Returns a column of text, aligned to the left.
    pub(crate) fn text(head: impl Into<String>, cells: impl IntoIterator<Item = String>) -> Self {
        let cells = cells.into_iter().map(|cell| printable(&cell)).collect();
        Self {
            head: printable(&head.into()),
            cells,
            ..Self::default()
        }
    }

    /// Returns a column of numbers, aligned to the right. `None` is left blank.
    pub(crate) fn figures(
        head: impl Into<String>,
        cells: impl IntoIterator<Item = Option<String>>,
    ) -> Self {
        Self {
            numeric: true,
            ..Self::text(head, cells.into_iter().map(Option::unwrap_or_default))
        }
    }

    /// Lets a narrow terminal drop this column. The column with the highest number goes first.
    pub(crate) fn droppable(self, drop_order: u8) -> Self {
        Self { drop_order, ..self }
    }

    /// Returns the width of the heading or the widest cell, in terminal columns.
    fn width(&self) -> usize {
        self.cells
            .iter()
            .chain([&self.head])
            .map(|cell| cell.width())
            .max()
            .unwrap_or(0)
    }
}

/// A table, whose columns all have the same number of cells.
#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    pub(crate) columns: Vec<Column>,
    /// The tone of each row. If this is empty, all rows are plain.
    pub(crate) tones: Vec<Tone>,
    /// The column that names the rows. If it is given, the columns that do not fit the terminal go
    /// into a second table, which starts with this column. Otherwise they are hidden. To *spill* is
    /// to move columns into that second table.
    pub(crate) spill: Option<Column>,
}

/// One piece of a document.
#[derive(Clone, Debug)]
enum Block {
    Title(String),
    Heading(String),
    Text(String, Tone),
    /// An item of a bulleted list.
    Item(String),
    Table(Table),
    /// A language's name, and code in it that is never wrapped.
    Code(String, String),
    /// An empty line.
    Space,
}

/// A report's pieces, from top to bottom.
#[derive(Clone, Debug, Default)]
pub(crate) struct Document(Vec<Block>);

impl Document {
    /// Starts a document with its title.
    pub(crate) fn new(title: &str) -> Self {
        Self(vec![Block::Title(format!("{MARK}{title}"))])
    }

    /// Adds a heading, after an empty line.
    pub(crate) fn heading(&mut self, text: impl Into<String>) {
        self.space();
        self.0.push(Block::Heading(text.into()));
    }

    /// Adds a paragraph.
    pub(crate) fn text(&mut self, text: impl Into<String>, tone: Tone) {
        self.0.push(Block::Text(text.into(), tone));
    }

    /// Adds a bulleted list.
    pub(crate) fn items(&mut self, items: impl IntoIterator<Item = String>) {
        self.0.extend(items.into_iter().map(Block::Item));
    }

    /// Adds a heading and a bulleted list, or nothing if there are no items.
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

    /// Adds a block of code.
    pub(crate) fn code(&mut self, language: &str, code: &str) {
        self.0.push(Block::Code(language.into(), code.into()));
    }

    /// Adds an empty line, unless the document ends with one.
    pub(crate) fn space(&mut self) {
        if !matches!(self.0.last(), Some(Block::Space)) {
            self.0.push(Block::Space);
        }
    }
}
