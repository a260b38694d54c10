//! The work of `chunkbench clean`: removing the scratch data and the temporary files that killed
//! runs left behind.
//!
//! A run keeps its data in a *scratch prefix*, a private folder in a store. The *marker* is a small
//! JSON object in that prefix, which shows that it is ours and whether its run is still going.

use std::io::ErrorKind::NotFound;
use std::path::Path;

use chunkbench_model::store_url::StoreUrl;

use super::marker::Marker;
use super::{MARKER, SCRATCH_PREFIX, remove_emptied, temporary};
use crate::host;
use crate::store::{Access, Store, child, open};
use crate::{Error, Result, Stop};

/// A scratch prefix or a temporary file that `clean` found, and what became of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leftover {
    /// Its path or URL.
    pub location: String,
    /// Why it was left alone, or `None` if it was not. What is left alone is not measured.
    pub kept_because: Option<String>,
    /// The objects that it held.
    pub objects: u64,
    /// Their total size.
    pub bytes: u64,
    /// A description of the files in it that are not ours, and so were left.
    pub foreign: Option<String>,
}

/// Removes the scratch data and the temporary files that killed runs left directly under `address`.
/// If `address` is itself a scratch prefix, only that is removed.
///
/// `report` gets the outcome for each prefix or file, and one failure does not stop the rest.
/// `is_an_output` picks the prefixes that belong to an unfinished output dataset, which are
/// skipped. With `dry_run`, nothing is removed.
pub fn clean(
    address: &str,
    access: Access,
    dry_run: bool,
    is_an_output: fn(&str) -> bool,
    report: &mut dyn FnMut(Result<Leftover>),
) -> Result<()> {
    let stop = Stop::default();
    let store = open(&address.into(), access, &stop)?;
    if store
        .path("")
        .is_some_and(|root| root.exists() && !root.is_dir())
    {
        return Err(Error::invalid(format!("{address} is not a folder"))
            .with_fix("name the --store of the killed run"));
    }
    let location = StoreUrl::from(store.location(""));
    // If the address is itself a scratch prefix, only that one is cleaned, from its parent.
    let (store, only) = match location.split() {
        (parent, name) if name.starts_with(SCRATCH_PREFIX) => {
            (open(&parent, access, &stop)?, Some(name))
        }
        _ => (store, None),
    };
    for name in store.folders("")? {
        if name.starts_with(SCRATCH_PREFIX)
            && !is_an_output(&name)
            && only.is_none_or(|only| only == name)
        {
            report(clean_prefix(store.as_ref(), &name, dry_run));
        }
    }
    if only.is_none()
        && let Some(folder) = store.path("")
        && folder.exists()
    {
        clean_files(&folder, dry_run, report)?;
    }
    Ok(())
}

/// Removes our abandoned temporary files directly in a folder, and reports each of ours.
fn clean_files(
    folder: &Path,
    dry_run: bool,
    report: &mut dyn FnMut(Result<Leftover>),
) -> Result<()> {
    let failure = |error| host::file_error("list", folder, &error);
    for entry in folder.read_dir().map_err(failure)? {
        let path = entry.map_err(failure)?.path();
        if !temporary::is_ours(&path) {
            continue;
        }
        let mut leftover = Leftover {
            location: path.display().to_string(),
            ..Leftover::default()
        };
        match temporary::remove_if_abandoned(&path, dry_run) {
            Ok(Some(bytes)) => {
                leftover.objects = 1;
                leftover.bytes = bytes;
                report(Ok(leftover));
            }
            Ok(None) => {
                leftover.kept_because = Some("a run in progress is using it".into());
                report(Ok(leftover));
            }
            // The file's run has just finished with it.
            Err(error) if error.kind() == NotFound => {}
            Err(error) => report(Err(host::file_error("remove", &path, &error))),
        }
    }
    Ok(())
}

/// Removes one scratch prefix, if its marker shows that it is ours and that its run has ended.
pub(super) fn clean_prefix(store: &dyn Store, key: &str, dry_run: bool) -> Result<Leftover> {
    let mut leftover = Leftover {
        location: store.location(key),
        ..Leftover::default()
    };
    let marker_key = child(key, MARKER);
    let Some(marker) = Marker::read(store, key)? else {
        return Ok(Leftover {
            kept_because: Some("no marker shows that a run made it".into()),
            ..leftover
        });
    };
    let us = Marker::new(key, 0);
    let marker_file = store.path(&marker_key);
    leftover.kept_because = marker.sign_of_life(&us, marker_file.as_deref());
    if leftover.kept_because.is_none() {
        store.walk(key, &mut |_, size| {
            leftover.objects += 1;
            leftover.bytes += size;
        })?;
        if !dry_run {
            store.delete_chosen(key, &|name| name != MARKER)?;
            remove_emptied(store, key, marker.made_folders)?;
        }
    }
    Ok(leftover)
}
