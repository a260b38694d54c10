//! Lists the folders of a local store. Symbolic links are followed, and may be broken, lead in
//! circles, or lead to one place many times.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use super::{BROKEN_LINK, NOT_A_FILE, is_missing, names};
use crate::host;
use crate::store::{ListingEntry, child};
use crate::{Error, Result, Stop};

/// A listing checks for a *stop*, such as Ctrl-C, after this many entries. A shorter listing thus
/// still works after a stop, which cleaning up needs.
const ENTRIES_BETWEEN_CHECKS: u64 = 1024;
/// The most times that one link is followed. Links to folders with more links multiply the paths.
const MOST_FOLLOWED: u32 = 100;

/// The state of one walk through folders.
pub(super) struct FolderWalk<'a> {
    stop: &'a Stop,
    /// How many entries have been seen.
    entries: u64,
    /// The real paths of the links that led to the folder that is being listed.
    trail: Vec<PathBuf>,
    /// How often each link has been followed.
    followed: HashMap<PathBuf, u32>,
}

/// Finds out what kind of thing a folder's entry is, following a link. `None` if it was removed
/// meanwhile.
fn examine(entry: &DirEntry, is_link: bool) -> Option<ListingEntry> {
    let metadata = if is_link {
        fs::metadata(entry.path())
    } else {
        entry.metadata()
    };
    match metadata {
        Ok(metadata) if metadata.is_file() => Some(ListingEntry::Object(metadata.len())),
        Ok(metadata) if metadata.is_dir() => Some(ListingEntry::Folder),
        Ok(_) => Some(ListingEntry::Unusable(NOT_A_FILE)),
        Err(_) if is_link => Some(ListingEntry::Unusable(BROKEN_LINK)),
        Err(error) if is_missing(&error) => None,
        Err(_) => Some(ListingEntry::Unusable("cannot be read")),
    }
}

/// Returns the entries directly in a folder. A missing folder is empty.
fn entries_of(folder: &Path) -> Result<impl Iterator<Item = Result<DirEntry>>> {
    let failed = move |error| host::file_error("list", folder, &error);
    let entries = match fs::read_dir(folder) {
        Err(error) if is_missing(&error) => None,
        entries => Some(entries.map_err(failed)?),
    };
    Ok(entries
        .into_iter()
        .flatten()
        .map(move |entry| entry.map_err(failed)))
}

impl<'a> FolderWalk<'a> {
    /// Starts a walk that `stop` can end.
    pub(super) fn new(stop: &'a Stop) -> Self {
        Self {
            stop,
            entries: 0,
            trail: Vec::new(),
            followed: HashMap::new(),
        }
    }

    /// Calls `visit` for each entry directly in a folder. A missing folder is empty.
    pub(super) fn each_in(&mut self, folder: &Path, mut visit: impl FnMut(DirEntry)) -> Result<()> {
        for entry in entries_of(folder)? {
            self.count_entry()?;
            visit(entry?);
        }
        Ok(())
    }

    /// Counts one more entry, and now and then checks for a stop.
    fn count_entry(&mut self) -> Result<()> {
        self.entries += 1;
        if self.entries.is_multiple_of(ENTRIES_BETWEEN_CHECKS) {
            self.stop.check()
        } else {
            Ok(())
        }
    }

    /// Calls `visit` for everything under a folder, at any depth. `key` is the folder's key in the
    /// store.
    pub(super) fn survey(
        &mut self,
        folder: &Path,
        key: &str,
        visit: &mut dyn FnMut(&str, ListingEntry),
    ) -> Result<()> {
        // Each folder is entered at once and not queued, since an array may have a folder for each
        // of millions of chunks.
        for entry in entries_of(folder)? {
            self.count_entry()?;
            let entry = entry?;
            let name = entry.file_name();
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let key = child(key, &names::to_key(&name));
            if name.to_str().is_none() {
                visit(&key, ListingEntry::Unusable("has a name that is not UTF-8"));
            }
            let depth = self.trail.len();
            let found = examine(&entry, is_link);
            let mut is_circular = false;
            if is_link && found == Some(ListingEntry::Folder) {
                is_circular = self.enter_link(folder, &name)?;
            }
            match found {
                Some(ListingEntry::Folder) if is_circular => {
                    visit(
                        &key,
                        ListingEntry::Unusable("is a link to a folder that holds it"),
                    );
                }
                Some(ListingEntry::Folder) => {
                    visit(&key, ListingEntry::Folder);
                    self.survey(&folder.join(&name), &key, visit)?;
                }
                Some(found) => visit(&key, found),
                None => {}
            }
            self.trail.truncate(depth);
        }
        Ok(())
    }

    /// Records that the walk follows the link `name` in `folder`: counts it, and adds it to
    /// `trail`.
    ///
    /// Returns whether the link is circular. That is so if its target holds any link in `trail`, so
    /// that the walk would never end. Fails if the link has been followed too often.
    fn enter_link(&mut self, folder: &Path, name: &std::ffi::OsStr) -> Result<bool> {
        let resolve = |path: &Path| {
            path.canonicalize()
                .map_err(|error| host::file_error("list", path, &error))
        };
        let link = resolve(folder)?.join(name);
        let target = resolve(&link)?;
        let times = self.followed.entry(link.clone()).or_default();
        *times += 1;
        if *times > MOST_FOLLOWED {
            let cause = format!(
                "links lead to {} in over {MOST_FOLLOWED} ways",
                link.display()
            );
            let fix = "remove the links to folders, or put the folders in their place";
            return Err(Error::invalid(cause).with_fix(fix));
        }
        self.trail.push(link);
        Ok(self.trail.iter().any(|link| link.starts_with(&target)))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::ErrorKind;
    use crate::store::LocalStore;
    use crate::store::{ReadableStore, Store};

    fn survey(store: &LocalStore, key: &str) -> Result<Vec<(String, ListingEntry)>> {
        let mut found = Vec::new();
        store.survey(key, &mut |key, entry| found.push((key.to_owned(), entry)))?;
        found.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(found)
    }

    fn objects(store: &LocalStore) -> Vec<String> {
        let found = survey(store, "").unwrap().into_iter();
        found
            .filter(|(_, entry)| matches!(entry, ListingEntry::Object(_)))
            .map(|(key, _)| key)
            .collect()
    }

    #[test]
    fn links_are_followed_unless_they_lead_in_a_circle() {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore::new(folder.path()).unwrap();
        store.put("a/x", b"1").unwrap();
        store.put("b/y", b"1").unwrap();
        for (link, target) in [
            ("a/here", "."),
            ("a/top", "/"),
            ("a/b", "../b"),
            ("b/a", "../a"),
        ] {
            symlink(target, folder.path().join(link)).unwrap();
        }
        assert_eq!(objects(&store), ["a/b/y", "a/x", "b/a/x", "b/y"]);
    }

    #[test]
    fn links_that_multiply_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore::new(folder.path()).unwrap();
        for level in 0..30 {
            store.put(&format!("{level}/x"), b"").unwrap();
            for name in ["left", "right"] {
                symlink(
                    format!("../{}", level + 1),
                    folder.path().join(format!("{level}/{name}")),
                )
                .unwrap();
            }
        }
        assert!(
            survey(&store, "0")
                .unwrap_err()
                .cause()
                .contains("in over 100 ways")
        );
    }

    #[test]
    fn a_name_that_is_not_utf8_is_listed_and_read() {
        let folder = tempfile::tempdir().unwrap();
        let inner = folder
            .path()
            .join(std::ffi::OsStr::from_bytes(b"\xC3\xA9 caf\xE9"));
        fs::create_dir(&inner)
            .and_then(|()| fs::write(inner.join("x"), "7"))
            .unwrap();
        let store = LocalStore::new(folder.path()).unwrap();
        let key = child(&store.folders("").unwrap()[0], "x");
        assert_eq!(&*store.get(&key).unwrap().unwrap(), b"7");
        assert_eq!(objects(&store), [key]);
    }

    #[test]
    fn a_long_listing_stops_and_cleaning_up_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let stop = Stop::default();
        let store = LocalStore::new(folder.path()).unwrap().stopping_on(&stop);
        (0..1500).for_each(|name| store.put(&name.to_string(), b"").unwrap());
        stop.request();
        assert_eq!(
            survey(&store, "").unwrap_err().kind(),
            ErrorKind::Interrupted
        );
        assert_eq!(
            store.folders("").unwrap_err().kind(),
            ErrorKind::Interrupted
        );
        store.delete_chosen("", &|name| name != "7").unwrap();
        assert_eq!(objects(&store), ["7"]);
    }
}
