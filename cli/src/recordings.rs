//! Saves the recording of what a user's program read.

use std::path::{Path, PathBuf};

use chunkbench::internal::summarize;
use chunkbench::{Error, Result};
use chunkbench_model::recording::Recording;

use crate::{output, terminal};

/// Checks that a recording can be saved at `path`, before the program is run.
pub(crate) fn check_output(path: &Path) -> Result<()> {
    output::check_replaceable(path, "a recording", Recording::begins)?;
    output::check_writable(path)
}

/// Returns the path to save a recording at. That is `path`, unless the program has meanwhile
/// written something else there. It then warns, and returns a numbered name beside it.
fn choose_path(path: &Path) -> PathBuf {
    let Err(error) = output::check_replaceable(path, "a recording", Recording::begins) else {
        return path.to_owned();
    };
    terminal::warning(error.cause());
    let mut number = 1;
    loop {
        let other = path.with_extension(format!("{number}.jsonl"));
        if other.symlink_metadata().is_err() {
            return other;
        }
        number += 1;
    }
}

/// Saves a recording, and gives the path that it got. `with_summary`, it also says what the
/// recording holds, on standard error.
pub(crate) fn save(
    recording: Option<&Recording>,
    path: &Path,
    with_summary: bool,
) -> Result<PathBuf> {
    let recording = recording.ok_or_else(|| {
        Error::invalid("the command started no Python that could be recorded").with_fix(
            "it needs Python 3.9 or later on this machine, run without -I, -E or -S. Any other \
                 program is timed whole by: chunkbench tune INPUT --rerun -- COMMAND {}",
        )
    })?;
    recording
        .sources
        .iter()
        .try_for_each(|source| output::check_outside(path, Path::new(&source.dataset)))?;
    let path = &choose_path(path);
    let (written, summary) = std::thread::scope(|scope| {
        let written = scope.spawn(|| output::write_with(path, |file| write!(file, "{recording}")));
        let summary = with_summary.then(|| summarize(recording));
        (written.join(), summary)
    });
    if let Some(summary) = summary {
        terminal::note(&format!("\n{summary}"));
    }
    written.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    terminal::note(&format!("saved {}", path.display()));
    Ok(path.clone())
}
