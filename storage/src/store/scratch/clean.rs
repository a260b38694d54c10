//! Removing what killed runs left.

use std::io::ErrorKind::NotFound;
use std::path::Path;

use chunkbench_model::store_url::StoreUrl;

use super::marker::Marker;
use super::{MARKER, PREFIX, remove_emptied, temporary};
use crate::host;
use crate::store::{Access, Store, child, open};
use crate::{Error, Result, Stop};

/// A prefix with the name of scratch data or a temporary file, and what became of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leftover {
    /// Its path or URL.
    pub location: String,
    /// Why it was left alone, if it was. It is then not measured.
    pub kept_because: Option<String>,
    /// The objects that it held.
    pub objects: u64,
    /// Their total size.
    pub bytes: u64,
    /// What stays in it because it is not ours, in words.
    pub foreign: Option<String>,
}

/// Removes the scratch data and the temporary files that killed runs left directly under `address`,
/// or the scratch data that `address` itself names. Each is reported when it has been dealt with,
/// and one that fails does not stop the rest. It passes over each prefix that `is_an_output`.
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
    let (store, only) = match location.split() {
        (parent, name) if name.starts_with(PREFIX) => (open(&parent, access, &stop)?, Some(name)),
        _ => (store, None),
    };
    for name in store.folders("")? {
        if name.starts_with(PREFIX) && !is_an_output(&name) && only.is_none_or(|only| only == name)
        {
            report(clean_prefix(store.as_ref(), &name, dry_run));
        }
    }
    match store
        .path("")
        .filter(|folder| only.is_none() && folder.exists())
    {
        Some(folder) => clean_files(&folder, dry_run, report),
        None => Ok(()),
    }
}

fn clean_files(
    folder: &Path,
    dry_run: bool,
    report: &mut dyn FnMut(Result<Leftover>),
) -> Result<()> {
    for entry in folder
        .read_dir()
        .map_err(|error| host::file_error("list", folder, &error))?
    {
        let path = entry
            .map_err(|error| host::file_error("list", folder, &error))?
            .path();
        if !temporary::is_ours(&path) {
            continue;
        }
        let leftover = Leftover {
            location: path.display().to_string(),
            ..Leftover::default()
        };
        report(match temporary::remove_if_abandoned(&path, dry_run) {
            Ok(Some(bytes)) => Ok(Leftover {
                objects: 1,
                bytes,
                ..leftover
            }),
            Ok(None) => Ok(Leftover {
                kept_because: Some("a run in progress is using it".into()),
                ..leftover
            }),
            // Its run has just finished with it.
            Err(error) if error.kind() == NotFound => continue,
            Err(error) => Err(host::file_error("remove", &path, &error)),
        });
    }
    Ok(())
}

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
    leftover.kept_because =
        marker.sign_of_life(&Marker::new(key, 0), store.path(&marker_key).as_deref());
    if leftover.kept_because.is_none() {
        store.walk(key, &mut |_, size| {
            (leftover.objects, leftover.bytes) = (leftover.objects + 1, leftover.bytes + size);
        })?;
        if !dry_run {
            store.delete_chosen(key, &|name| name != MARKER)?;
            remove_emptied(store, key, marker.made_folders)?;
        }
    }
    Ok(leftover)
}
