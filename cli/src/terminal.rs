//! Prints to the terminal. Results go to standard output, and everything else to standard error.
//!
//! When the Python package runs the command, progress and errors go to it as JSON messages. A
//! **judge** is a program that compared two datasets: chunkbench, or a Python library, whose
//! finding is an **opinion**.

use std::io::{self, Write};
use std::path::Path;

use chunkbench::{Error, Result};
use chunkbench_dataset::verify::Opinion;
use chunkbench_model::secrets::{has_secrets, without_secrets};
use chunkbench_model::text::{node_name, path_word, printable};
use chunkbench_report::export::Style;
use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::messages;

/// How often progress is sent to the Python package. Python wakes for each message, and shares the
/// cores with what is being timed.
const MESSAGES_PER_SECOND: u8 = 4;
/// The length of a bar that shows a share of the work.
pub(crate) const BAR_STEPS: u64 = 1000;

/// Writes to standard output. A closed pipe, as after `| head`, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    // Results may be data for other programs, and are left as they are unless they could repeat a
    // secret argument.
    let was_given_secrets = std::env::args_os().any(|word| has_secrets(&word.to_string_lossy()));
    let text = if was_given_secrets {
        without_secrets(text)
    } else {
        text.into()
    };
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::invalid(format!(
            "cannot write to standard output: {error}"
        ))),
        _ => Ok(()),
    }
}

/// How standard output takes tables: its width if it is a terminal, and whether in colour.
pub(crate) fn style() -> Style {
    Style {
        width: Term::stdout()
            .size_checked()
            .map(|(_, columns)| columns.into()),
        colour: console::colors_enabled(),
    }
}

/// A bar that shows on a terminal, and in the Python package.
pub(crate) fn progress_bar(steps: Option<u64>) -> ProgressBar {
    let target = if *messages::WANTED {
        ProgressDrawTarget::term_like_with_hz(
            Box::<messages::Screen>::default(),
            MESSAGES_PER_SECOND,
        )
    } else {
        ProgressDrawTarget::stderr()
    };
    ProgressBar::with_draw_target(steps, target)
}

/// Sets what a bar shows, in indicatif's template language.
pub(crate) fn set_template(bar: &ProgressBar, template: &str) {
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style.progress_chars("=> "));
    }
}

/// An array's path for a table.
pub(crate) fn array_name(path: &str) -> String {
    printable(node_name(path))
}

pub(crate) fn note(text: &str) {
    print_to_stderr("", text);
}

pub(crate) fn warning(text: &str) {
    print_to_stderr(
        &format!(
            "{} ",
            console::style("warning:").for_stderr().yellow().bold()
        ),
        text,
    );
}

pub(crate) fn error(error: &Error) {
    if *messages::WANTED {
        return messages::send("error", error.cause(), error.fix());
    }
    print_to_stderr(
        &format!("{} ", console::style("error:").for_stderr().red().bold()),
        &error.to_string(),
    );
}

/// Says where a result is.
pub(crate) fn saved(path: &Path) {
    if *messages::WANTED {
        return messages::send("saved", &path.to_string_lossy(), None);
    }
    let path = path_word(&path.to_string_lossy());
    note(&format!(
        "saved {path}; plot it with: chunkbench view {path}"
    ));
}

/// The names of those who checked a dataset: chunkbench itself, and the libraries that gave an
/// opinion.
pub(crate) fn judges(opinion: Option<&Opinion>) -> Vec<&str> {
    let libraries = opinion
        .iter()
        .flat_map(|opinion| opinion.libraries.iter().map(String::as_str));
    std::iter::once("chunkbench").chain(libraries).collect()
}

/// Tells the Python package who checked a dataset.
pub(crate) fn send_judges(opinion: Option<&Opinion>) {
    if *messages::WANTED {
        for judge in judges(opinion) {
            messages::send("judge", judge, None);
        }
    }
}

/// Prints to standard error, with control characters made harmless.
fn print_to_stderr(prefix: &str, text: &str) {
    let lines: Vec<String> = text.lines().map(printable).collect();
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{prefix}{}", lines.join("\n"));
}

/// The names of some arrays on one line. Of very many, it gives the first ones and the number of
/// the rest.
pub(crate) fn array_list(paths: &[String]) -> String {
    const MOST_NAMED: usize = 50;
    let names = printable(&paths[..paths.len().min(MOST_NAMED)].join(", "));
    match paths.len().saturating_sub(MOST_NAMED) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
