//! Reads the cells of a results CSV, even after a spreadsheet has saved it: with any separator, any
//! order of columns, and numbers in any locale.

use csv::StringRecord;

use super::{FIX_DAMAGED, not_a_result, truncated};
use crate::columns::{COLUMNS, Column, unguard};
use chunkbench_model::{Error, Result};

/// How many lines may stand above the header.
const TITLE_LINES: usize = 50;
/// How many cells of a line are looked at, to decide whether the line is the header.
const MOST_HEADER_CELLS: usize = 1000;
/// A line is the header if it names at least this many of our columns.
const FEWEST_KNOWN_COLUMNS: usize = 5;
/// The columns that every results CSV must have.
const REQUIRED_COLUMNS: [Column; 7] = [
    Column::elapsed_s,
    Column::workload,
    Column::store_type,
    Column::on_disk_chunks,
    Column::dask_chunks_arg,
    Column::repeat,
    Column::shape,
];

/// The header line of a CSV, which says where each column is.
pub(super) struct Header {
    /// The character between cells: a comma, a semicolon, a tab or `|`.
    separator: u8,
    /// The byte offset at which the header line begins.
    pub(super) offset: usize,
    /// For each of our columns, in the order of [`Column`], the index of its cell in a row. It is
    /// `None` if the file lacks the column.
    cell_indices: Vec<Option<usize>>,
    /// The number of cells up to the last one with a name.
    width: usize,
    /// The names of the columns that are not ours.
    pub(super) unknown: Vec<String>,
}

/// Returns a CSV reader that treats the header as a row, and allows rows of different lengths.
fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes())
}

/// Returns the column that a header cell names, ignoring letter case, quotes, spaces and hyphens.
///
/// A byte order mark (U+FEFF), which a spreadsheet may put before the first cell, is ignored too.
fn column_named(cell: &str) -> Option<Column> {
    let name = cell
        .trim_matches(|c: char| c.is_whitespace() || "\"\u{feff}".contains(c))
        .to_lowercase()
        .replace([' ', '-'], "_");
    COLUMNS
        .iter()
        .find(|(_, known_name)| *known_name == name)
        .map(|&(column, _)| column)
}

impl Header {
    /// Finds the header: the first line that, with some separator, names at least five of our
    /// columns.
    pub(super) fn find(text: &str) -> Result<Self> {
        let mut offset = 0;
        for line in text.split_inclusive('\n').take(TITLE_LINES) {
            for separator in *b",;\t|" {
                let Some(Ok(cells)) = reader(line, separator).into_records().next() else {
                    continue;
                };
                let first_cells = cells.iter().take(MOST_HEADER_CELLS);
                let known_columns = first_cells.filter_map(column_named).count();
                if known_columns >= FEWEST_KNOWN_COLUMNS {
                    return Self::new(&cells, separator, offset);
                }
            }
            offset += line.len();
        }
        Err(not_a_result(
            "it is not JSON, and has no header with columns such as workload and elapsed_s",
        ))
    }

    /// Reads a header's cells. Fails if a column is there twice, or a needed one is missing.
    fn new(cells: &StringRecord, separator: u8, offset: usize) -> Result<Self> {
        let mut header = Self {
            separator,
            offset,
            cell_indices: vec![None; COLUMNS.len()],
            width: 0,
            unknown: Vec::new(),
        };
        for (place, cell) in cells
            .iter()
            .enumerate()
            .filter(|(_, cell)| !cell.trim().is_empty())
        {
            header.width = place + 1;
            let Some(column) = column_named(cell) else {
                header.unknown.push(cell.to_owned());
                continue;
            };
            if header.has(column) {
                let cause = format!("it has two columns named {}", column.name());
                return Err(Error::invalid(cause).with_fix("delete one"));
            }
            header.cell_indices[column as usize] = Some(place);
        }
        match REQUIRED_COLUMNS.iter().find(|&&column| !header.has(column)) {
            Some(column) => Err(not_a_result(&format!("it has no column {}", column.name()))),
            None => Ok(header),
        }
    }

    /// Returns whether the file has this column.
    pub(super) fn has(&self, column: Column) -> bool {
        self.cell_indices[column as usize].is_some()
    }
}

/// Calls `visit` with each row that holds data, and adds the line number to any error.
///
/// Empty rows and `#` comments are skipped, and a repeated header replaces the earlier header.
/// Fails if the last line was cut short, or if a row has more cells than the header.
pub(super) fn each_row(text: &str, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
    let mut header = Header::find(text)?;
    let (above, body) = text.split_at(header.offset);
    let lines_above = above.matches('\n').count() as u64;
    let decimal_comma = uses_decimal_comma(body, &header);
    let mut reader = reader(body, header.separator);
    let mut cells = StringRecord::new();
    while reader
        .read_record(&mut cells)
        .map_err(|error| Error::invalid(error).with_fix(FIX_DAMAGED))?
    {
        let line = lines_above + cells.position().map_or(0, csv::Position::line);
        let mut filled = cells.iter().map(str::trim).filter(|cell| !cell.is_empty());
        let Some(first) = filled.next() else { continue };
        let lacks_final_newline =
            reader.position().byte() == body.len() as u64 && !body.ends_with('\n');
        let is_only_cell = filled.next().is_none();
        let is_comment = first.starts_with('#') && is_only_cell;
        if is_comment {
            continue;
        }
        // Files that were joined end to end bring their headers with them.
        if column_named(first).is_some()
            && cells
                .iter()
                .any(|cell| column_named(cell) == Some(Column::elapsed_s))
        {
            header = Header::new(&cells, header.separator, 0)?;
            continue;
        }
        if lacks_final_newline && cells.len() < header.width {
            return Err(truncated(&format!("in line {line}")));
        }
        let has_extra_cells = cells
            .iter()
            .skip(header.width)
            .any(|cell| !cell.trim().is_empty());
        let visited = if has_extra_cells {
            let cause = format!(
                "it has {} cells, and the header has {}",
                cells.len(),
                header.width
            );
            Err(Error::invalid(cause).with_fix(
                "put text or decimal commas in quotes, or separate the cells by semicolons",
            ))
        } else {
            visit(&Row {
                header: &header,
                cells: &cells,
                decimal_comma,
            })
        };
        visited.map_err(|error| error.within(format!("line {line}")))?;
    }
    Ok(())
}

/// Returns whether the file writes a half as `0,5`. The first cell of `elapsed_s` that has a comma
/// or a point decides. If there is no such cell, a file that separates its cells by semicolons is
/// taken to use decimal commas.
fn uses_decimal_comma(body: &str, header: &Header) -> bool {
    let mark = |cells: StringRecord| {
        cells
            .get(header.cell_indices[Column::elapsed_s as usize]?)?
            .chars()
            .rfind(|c| matches!(c, ',' | '.'))
    };
    let found = reader(body, header.separator)
        .into_records()
        .map_while(std::result::Result::ok)
        .find_map(mark);
    found.map_or(header.separator == b';', |mark| mark == ',')
}

/// One row of data, whose cells are looked up by column.
pub(super) struct Row<'a> {
    header: &'a Header,
    cells: &'a StringRecord,
    /// Whether the file writes `0,5` for a half.
    decimal_comma: bool,
}

impl Row<'_> {
    /// Returns whether the file has this column.
    pub(super) fn has(&self, column: Column) -> bool {
        self.header.has(column)
    }

    /// Returns a cell's text, which is empty if the column is missing.
    pub(super) fn get(&self, column: Column) -> &str {
        let place = self.header.cell_indices[column as usize];
        let cell = place.and_then(|place| self.cells.get(place));
        unguard(cell.unwrap_or_default().trim())
    }

    /// Returns a copy of a cell's text.
    pub(super) fn text(&self, column: Column) -> String {
        self.get(column).to_owned()
    }

    /// Returns a cell in lower case. This is for fixed words such as `zarr` or `cold`, whose letter
    /// case a spreadsheet may have changed.
    pub(super) fn lowercase(&self, column: Column) -> String {
        self.get(column).to_lowercase()
    }

    /// Returns the error for a cell that does not hold what is `wanted`, such as `a whole number`.
    pub(super) fn invalid_cell(&self, column: Column, wanted: &str) -> Error {
        let value: String = self.get(column).chars().take(60).collect();
        let value = if value.is_empty() {
            "empty".into()
        } else {
            format!("`{value}`")
        };
        Error::invalid(format!(
            "{} is {value}, and must be {wanted}",
            column.name()
        ))
        .with_fix(FIX_DAMAGED)
    }

    /// Parses a cell. Returns `None` if it is empty or marked as missing, and fails if `parse`
    /// refuses it.
    ///
    /// `wanted` describes a valid cell for the error, such as `a whole number`.
    pub(super) fn parsed<T>(
        &self,
        column: Column,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        // What R, pandas and spreadsheets write for a missing value.
        const MISSING: [&str; 6] = ["na", "n/a", "#n/a", "nan", "null", "none"];
        let cell = self.get(column);
        if cell.is_empty() {
            return Ok(None);
        }
        match parse(cell) {
            Some(value) => Ok(Some(value)),
            None if MISSING.contains(&self.lowercase(column).as_str()) => Ok(None),
            None => Err(self.invalid_cell(column, wanted)),
        }
    }

    /// Parses any number, even a negative one or NaN.
    pub(super) fn any_number(&self, column: Column) -> Result<Option<f64>> {
        self.parsed(column, self.wanted_number(), |cell| {
            number(cell, self.decimal_comma)
        })
    }

    /// Parses a finite number that is not negative.
    pub(super) fn amount(&self, column: Column) -> Result<Option<f64>> {
        let amount = |cell: &str| {
            number(cell, self.decimal_comma).filter(|value| value.is_finite() && *value >= 0.0)
        };
        self.parsed(column, self.wanted_number(), amount)
    }

    /// Returns how an error describes a number, with this file's decimal mark.
    fn wanted_number(&self) -> &'static str {
        if self.decimal_comma {
            "a positive number such as 1,25"
        } else {
            "a positive number such as 1.25"
        }
    }

    /// Parses a whole number, which a spreadsheet may have written as `9,600,000` or `9.6E+06`.
    pub(super) fn integer(&self, column: Column) -> Result<Option<u64>> {
        let spelled = |cell: &str| {
            number(cell, self.decimal_comma)
                .filter(|n| *n >= 0.0 && n.fract() == 0.0)
                .map(|n| n as u64)
        };
        self.parsed(column, "a whole number", |cell| {
            cell.parse().ok().or_else(|| spelled(cell))
        })
    }

    /// Parses a boolean.
    pub(super) fn boolean(&self, column: Column) -> Result<Option<bool>> {
        // A spreadsheet saves these in its own language.
        const TRUE: [&str; 10] = [
            "true",
            "1",
            "yes",
            "y",
            "t",
            "wahr",
            "vrai",
            "verdadero",
            "vero",
            "waar",
        ];
        const FALSE: [&str; 9] = [
            "false", "0", "no", "n", "f", "falsch", "faux", "falso", "onwaar",
        ];
        self.parsed(column, "True or False", |cell| {
            let word = cell.to_lowercase();
            if TRUE.contains(&word.as_str()) {
                Some(true)
            } else if FALSE.contains(&word.as_str()) {
                Some(false)
            } else {
                None
            }
        })
    }
}

/// Parses a number as a spreadsheet may write it, such as `1,234.5`, or `1.234,5` if
/// `decimal_comma` is set. Returns `None` if the cell is no such number.
fn number(cell: &str, decimal_comma: bool) -> Option<f64> {
    let point = if decimal_comma { ',' } else { '.' };
    let other = if decimal_comma { '.' } else { ',' };
    if !decimal_comma && let Ok(plain) = cell.parse() {
        return Some(plain);
    }
    // U+2212 is the typographic minus sign.
    let cell = cell.replace('\u{2212}', "-");
    let (whole, fraction) = cell
        .split_once(point)
        .map_or((cell.as_str(), None), |(whole, rest)| (whole, Some(rest)));
    // Thousands may be set apart by the mark that is not the decimal one, by a space (plain,
    // no-break or narrow), or by an apostrophe (straight or curly).
    let groups: Vec<&str> = whole
        .split([other, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'])
        .collect();
    // Accept only true groups of thousands: one to three digits with no leading zero, then threes.
    // Otherwise `0,136` in a file with decimal points would silently become 136.
    let lead = groups[0].trim_start_matches(['-', '+']);
    let has_valid_groups = (1..=3).contains(&lead.len())
        && !lead.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    if groups.len() > 1 && !has_valid_groups {
        return None;
    }
    let whole = groups.concat();
    match fraction {
        Some(fraction) => format!("{whole}.{fraction}").parse().ok(),
        None => whole.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::number;

    #[test]
    fn a_mark_is_never_read_as_the_other_one() {
        for (cell, comma, value) in [
            ("1,234.5", false, Some(1234.5)),
            ("1.234,5", true, Some(1234.5)),
            ("9 600 000", true, Some(9.6e6)),
            ("9,6E+06", true, Some(9.6e6)),
            ("0,136", false, None),
            ("0.136", true, None),
            ("1,25", false, None),
            ("41.721.048", false, None),
        ] {
            assert_eq!(number(cell, comma), value, "{cell}");
        }
    }
}
