//! Results go to standard output, and all else to standard error.

use std::io::{self, Write};

use chunkbench::{Error, Result};
use chunkbench_model::text::printable;
use chunkbench_report::export::Style;
use console::Term;

/// Writes a result. A reader that has gone away, as `head` does, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// How standard output takes tables: its width if it is a terminal, and whether in colour.
pub(crate) fn style() -> Style {
    Style { width: Term::stdout().size_checked().map(|(_, columns)| columns.into()), colour: console::colors_enabled() }
}

pub(crate) fn note(text: &str) {
    tell("", text);
}

pub(crate) fn warning(text: &str) {
    tell(&format!("{} ", console::style("warning:").for_stderr().yellow().bold()), text);
}

pub(crate) fn error(error: &Error) {
    tell(&format!("{} ", console::style("error:").for_stderr().red().bold()), &error.to_string());
}

fn tell(prefix: &str, text: &str) {
    let lines: Vec<String> = text.lines().map(printable).collect();
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{prefix}{}", lines.join("\n"));
}
