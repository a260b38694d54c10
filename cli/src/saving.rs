//! The file to which a run is saved while it lasts, and how often that happens.
//!
//! A **run** is what one `run` or `tune` command measured. A result file may hold several.
//!
//! A **sample** is one timing. A **round** is one sample of everything that is compared. The **Dask
//! chunk grid script** is a benchmark script whose CSV files chunkbench also reads.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

use chunkbench::{Error, Result};
use chunkbench_model::record::Run;
use chunkbench_report::{export, import};
use chunkbench_storage::store::real_path;

use crate::output::{self, left_alone};
use crate::results::{has_extension, read_result};

/// After a save, the run goes on for this many times as long as the save took. Each save writes all
/// rounds so far, so saving after every one would take time that grows with the square of their
/// number.
const WORK_PER_SAVE: u32 = 10;

/// Spaces out the saves of a run, so that they take only a small part of its time.
#[derive(Default)]
pub(crate) struct Pace {
    due: Option<Instant>,
}

impl Pace {
    pub(crate) fn is_due(&self, now: Instant) -> bool {
        self.due.is_none_or(|due| now >= due)
    }

    /// Notes that a save lasted from `start` to `end`.
    pub(crate) fn saved(&mut self, start: Instant, end: Instant) {
        self.due = Some(end + (end - start) * WORK_PER_SAVE);
    }
}

/// The file to which a run is saved.
pub(crate) struct ResultFile {
    pub(crate) path: PathBuf,
    /// The file as we last saw it, so that it is parsed again only if another run has saved to it.
    last_seen: Vec<u8>,
    /// The runs that stay in the file beside ours.
    kept: Vec<Run>,
    /// The runs that the file held at the start, which our first save removes. If another process
    /// has added samples to one of them since, that run stays.
    replaced: Vec<Run>,
}

impl ResultFile {
    /// Fails unless the path can be written, and is free or holds an earlier result. It writes
    /// nothing.
    pub(crate) fn prepare(path: &Path, append: bool) -> Result<Self> {
        let last_seen = contents(path)?;
        let (kept, replaced) = match earlier(path, &last_seen)? {
            None => (Vec::new(), Vec::new()),
            Some(earlier) if append => (
                earlier.runs.map_err(|error| error.within(path.display()))?,
                Vec::new(),
            ),
            Some(earlier) if earlier.of_the_script => {
                return Err(
                    left_alone(path, "is a result of the Dask chunk grid script")
                        .with_fix("choose another name for --output, or add to it with --append"),
                );
            }
            Some(earlier) => (Vec::new(), earlier.runs.unwrap_or_default()),
        };
        output::check_writable(path)?;
        Ok(Self {
            path: path.to_owned(),
            last_seen,
            kept,
            replaced,
        })
    }

    /// Saves a run again in the file that holds it. A path that does not hold it is left alone.
    pub(crate) fn amend(path: &Path, run: &Run) -> Result<()> {
        let mut file = Self::prepare(path, true)?;
        let before = file.kept.len();
        file.kept.retain(|other| other.run_id != run.run_id);
        if file.kept.len() < before {
            file.save(run)
        } else {
            Ok(())
        }
    }

    /// Fails if the file could not be read again with so many more samples in it.
    pub(crate) fn check_room(&self, samples: u64) -> Result<()> {
        if output::is_discarded(&self.path) {
            Ok(())
        } else {
            self.new_text(None, samples).map(drop)
        }
    }

    /// Saves the run atomically, beside any that another process has saved there meanwhile.
    pub(crate) fn save(&mut self, run: &Run) -> Result<()> {
        if output::is_discarded(&self.path) {
            return Ok(());
        }
        let _lock = lock(&output::folder_of(&self.path));
        let found = contents(&self.path)?;
        if found != self.last_seen
            && let Some(earlier) = earlier(&self.path, &found)?
        {
            self.kept = earlier
                .runs
                .map_err(|error| error.within(self.path.display()))?;
            self.kept
                .retain(|other| other.run_id != run.run_id && !self.replaced.contains(other));
        }
        let text = self.new_text(Some(run), 0)?;
        output::write(&self.path, text.as_bytes())?;
        self.last_seen = text.into_bytes();
        self.replaced.clear();
        Ok(())
    }

    /// The file's new text, with `run` added. It fails if that could not be read again with
    /// `more_samples` in it.
    fn new_text(&self, run: Option<&Run>, more_samples: u64) -> Result<String> {
        let runs = self.kept.iter().chain(run);
        let text = if has_extension(&self.path, "csv") {
            export::csv(runs)
        } else {
            export::json_all(runs)
        };
        import::check_limits(&text, more_samples).map_err(|error| {
            let path = self.path.display();
            let why = error.cause();
            Error::invalid(format!(
                "with this run, {path} would be too large to read again: {why}"
            ))
            .with_fix(if self.kept.is_empty() {
                "use fewer --repeats, or a smaller grid"
            } else {
                "save to a new file"
            })
        })?;
        Ok(text)
    }
}

/// The bytes of the file that an output would replace. There are none if the path is free.
pub(crate) fn contents(path: &Path) -> Result<Vec<u8>> {
    if output::head_of(path)?.is_empty() {
        Ok(Vec::new())
    } else {
        read_result(&real_path(path))
    }
}

/// The earlier result in the bytes of the file at `path`, unless there are no bytes. It fails if
/// they hold anything else.
pub(crate) fn earlier(path: &Path, bytes: &[u8]) -> Result<Option<import::ExistingResult>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    import::existing_result(bytes)
        .map(Some)
        .map_err(|why| left_alone(path, &why))
}

/// Locks the folder until the returned file is dropped, so that other runs wait to save into it.
/// This leaves no lock file behind. It waits about five seconds at most. Without a lock, one run
/// may overwrite another, whose next save then restores it.
fn lock(folder: &Path) -> Option<File> {
    fs::create_dir_all(folder).ok()?;
    let folder = File::open(folder).ok()?;
    // Another program may hold the folder for good, as `flock . COMMAND` does.
    for _ in 0..1000 {
        match folder.try_lock() {
            Err(fs::TryLockError::WouldBlock) => {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            _ => break,
        }
    }
    Some(folder)
}

#[cfg(test)]
mod tests;
