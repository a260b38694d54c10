//! `--work-dir`: a folder whose layouts are kept between runs, so that a later run need not write
//! them again.
//!
//! Each layout has a subfolder, whose name depends on the layout and on the array's values. A
//! **marker** file in the subfolder shows that chunkbench wrote it, and says whether the layout is
//! complete. A subfolder that has files and no marker is never overwritten.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::rewrite::{self, WrittenCopy};
use chunkbench_dataset::values::ArrayValues;
use chunkbench_model::grid::Selection;
use chunkbench_model::layout::Layout;
use chunkbench_model::random::digest;
use chunkbench_storage::format::Destination;
use chunkbench_storage::host;
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::{Store, WORK_DIR_LOCK, child};

use super::report::Event;
use crate::{Error, ErrorKind, Result, Stop};

/// The file that marks a layout's folder as ours, and says whether the layout is complete.
const MARKER: &str = "chunkbench-layout.json";

/// The lock on a work folder, which lasts until it is dropped or the process ends. The type also
/// has the functions that name, find and write the folder's layouts, which take no `self`.
pub(super) struct WorkDir {
    /// The path of the lock file.
    path: PathBuf,
    /// The open lock file. Closing it releases the lock.
    _file: File,
}

impl Drop for WorkDir {
    fn drop(&mut self) {
        // A lock file that stays does no harm: the next run takes it over.
        let _ = fs::remove_file(&self.path);
    }
}

impl WorkDir {
    /// Creates the folder if need be, and locks it. If another run holds the lock, this tells the
    /// user and waits, since the other run could rewrite what we read, and would disturb our times.
    pub(super) fn lock(
        store: &dyn Store,
        stop: &Stop,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self> {
        let folder = store.path("").unwrap_or_default();
        let path = folder.join(WORK_DIR_LOCK);
        let mut told_user = false;
        loop {
            let file = fs::create_dir_all(&folder)
                .and_then(|()| File::options().append(true).create(true).open(&path))
                .map_err(|error| host::file_error("write", &folder, &error))?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if !told_user => {
                    told_user = true;
                    on_event(Event::Notice(&format!(
                        "waiting for another run that uses {}",
                        folder.display()
                    )));
                }
                Err(TryLockError::WouldBlock) => {}
                // We got the lock, but the run before us removed the file after we had opened it. A
                // lock on a removed file keeps nobody out, so we try again.
                Ok(())
                    if file.metadata().ok().as_ref().map(host::FileId::of)
                        != host::FileId::at(&path) => {}
                // Either we have the lock, or the file system has no locks and is used without one.
                _ => return Ok(Self { path, _file: file }),
            }
            stop.check()?;
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Returns the name of a layout's subfolder: up to 80 characters of the layout's description,
    /// for people to read, and a hash that makes the name unique. `data` is a text that identifies
    /// the array's values.
    pub(super) fn name(data: &str, layout: &Layout) -> String {
        let words: String = layout
            .to_string()
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
            .take(80)
            .collect();
        format!("{words}-{:016x}", digest(&format!("{data} {layout}")))
    }

    /// Whether the subfolder `name` has a marker that says that its layout is complete.
    pub(super) fn holds(store: &dyn Store, name: &str) -> bool {
        let marker = store.get(&child(name, MARKER)).ok().flatten();
        marker
            .and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok())
            .is_some_and(|json| json["complete"] == true)
    }

    /// Writes `data` as `array` into the subfolder `name`. With `only`, just the chunks of those
    /// selections are written. A complete copy with the same values is reused instead, unless
    /// `force` or `only` is set. The returned flag says whether it was reused.
    pub(super) fn write(
        data: &ArrayValues,
        array: &StoredArray,
        to: &Destination,
        only: Option<&[Selection]>,
        name: &str,
        force: bool,
    ) -> Result<(WrittenCopy, bool)> {
        let store = &**to.store;
        if !force && only.is_none() && Self::holds(store, name) {
            match rewrite::check(data, array, to) {
                Ok(()) => {
                    return Ok((
                        WrittenCopy {
                            stored: StoredSize::of(store, to.key)?,
                            ..WrittenCopy::default()
                        },
                        true,
                    ));
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                // The kept copy is damaged or has other values, so it is written again below.
                Err(_) => {}
            }
        }
        let marker = child(name, MARKER);
        if store.get(&marker)?.is_none() && StoredSize::of(store, name)?.objects > 0 {
            return Err(Error::invalid(format!(
                "{} is in the way, and is not ours",
                store.location(name)
            ))
            .with_fix("move it, or choose another --work-dir"));
        }
        if let Some(folder) = store.path(name).filter(|folder| !folder.exists()) {
            // The subfolder will hold a copy of the user's data, so other users must not read it.
            host::create_private_folder(&folder)
                .map_err(|error| host::file_error("write", &folder, &error))?;
        }
        let write_marker = |complete: bool| {
            let json = serde_json::json!({
                "complete": complete,
                "layout": array.layout.saved(),
                "shape": array.shape[..],
                "dtype": array.dtype.to_string(),
            });
            store.put(&marker, format!("{json:#}\n").as_bytes())
        };
        // The marker comes first, so that a run that is killed leaves a subfolder that is known to
        // be ours and incomplete.
        let written = write_marker(false)
            .and_then(|()| store.delete(to.key))
            .and_then(|()| rewrite::write(data, array, to, only));
        match written.and_then(|written| write_marker(only.is_none()).map(|()| written)) {
            Ok(written) => Ok((written, false)),
            Err(error) => {
                // Half a layout is of no use. The first error is the one to report.
                let _ = store.delete(to.key).and_then(|()| store.delete(&marker));
                let _ = store.path(name).map(fs::remove_dir);
                Err(error)
            }
        }
    }
}
