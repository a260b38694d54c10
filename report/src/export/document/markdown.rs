//! Writes a report's headings, sentences and tables as GitHub's Markdown.

use std::fmt::Write;

use chunkbench_model::text::printable;

use super::{Block, Column, Document, Table};

impl Document {
    /// Writes the document as Markdown.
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
                    // The fence must be longer than any row of backticks in the code.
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
            // An empty line separates blocks, except the items of one list.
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

/// Writes a table in GitHub's Markdown.
fn markdown_table(table: &Table) -> String {
    // Builds one line of the table from the text that `cell` gives for each column.
    let line = |cell: &dyn Fn(&Column) -> String| {
        let cells: Vec<String> = table.columns.iter().map(cell).collect();
        format!("| {} |", cells.join(" | "))
    };
    let mut lines = vec![
        line(&|column| escape(&column.head)),
        // The second line aligns each column: `--:` to the right, and `:--` to the left.
        line(&|column| if column.numeric { "--:" } else { ":--" }.into()),
    ];
    let rows = table.columns.first().map_or(0, |column| column.cells.len());
    lines.extend((0..rows).map(|row| line(&|column| escape(&column.cells[row]))));
    lines.join("\n")
}

/// Escapes text so that GitHub shows it as it is: no markup, no HTML, and no mention of a user.
fn escape(text: &str) -> String {
    let chars: Vec<char> = printable(text.trim()).chars().collect();
    // Whether there is a letter or a digit at an index. `None` is the place before the text.
    let in_word = |place: Option<usize>| {
        place
            .and_then(|at| chars.get(at))
            .is_some_and(|c| c.is_alphanumeric())
    };
    let mut out = String::new();
    for (at, &c) in chars.iter().enumerate() {
        match c {
            '<' => out.push_str("&lt;"),
            // An underscore inside a word is not markup.
            '_' if in_word(at.checked_sub(1)) && in_word(Some(at + 1)) => out.push(c),
            // A zero-width space after `@` keeps GitHub from notifying a user of that name.
            '@' if !in_word(at.checked_sub(1)) => out.push_str("@&#8203;"),
            // At the start of a line, these would begin a quote, a heading or a list.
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
}
