//! The files that a folder or a glob stands for.

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format::Location;
use chunkbench_storage::store::{self, Access, Store, child};
use glob::Pattern;

use crate::{Error, Result, Stop};

/// What makes an address a glob, unless something has that very name.
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// What the top folder of a Zarr store holds.
const ZARR_METADATA: [&str; 3] = ["zarr.json", ".zgroup", ".zarray"];

/// What a folder holds, or what a glob matches, in the order of the names. Hidden names are left out.
pub(super) fn matching(address: &StoreUrl, access: Access, stop: &Stop) -> Result<Vec<Location>> {
    let text = address.as_str().trim_end_matches('/');
    let wildcard = text
        .find(WILDCARDS)
        .filter(|_| !address.path().is_some_and(std::path::Path::exists));
    let (folder, glob) = match wildcard.map(|place| text[..place].rfind('/')) {
        None => (address.as_str(), None),
        Some(None) => (".", Some(text)),
        Some(Some(slash)) => (&text[..=slash], Some(&text[slash + 1..])),
    };
    let one_dataset = || {
        Error::invalid("it is one dataset, and --concat joins several")
            .with_fix("give their folder, or a quoted glob such as 'data/*.nc'")
    };
    if glob.is_none() && address.path().is_some_and(std::path::Path::is_file) {
        return Err(one_dataset());
    }
    let store = store::open(&StoreUrl::of_dataset(folder), access, stop)?;
    let mut keys = vec![String::new()];
    let levels: Vec<&str> = glob
        .unwrap_or("*")
        .split('/')
        .filter(|level| !level.is_empty())
        .collect();
    for (depth, &level) in levels.iter().enumerate() {
        let pattern = Pattern::new(level)
            .ok()
            .filter(|_| level != "**")
            .ok_or_else(|| {
                Error::invalid(format!("`{level}` is no valid part of a glob")).with_fix(
                    "use *, ? and [...], with one part for each level of folders, as in '*/*.nc'",
                )
            })?;
        for key in std::mem::take(&mut keys) {
            let mut names = store.folders(&key)?;
            if depth + 1 == levels.len() {
                names.extend(store.objects(&key)?);
            }
            if glob.is_none() && names.iter().any(|name| ZARR_METADATA.contains(&&**name)) {
                return Err(one_dataset());
            }
            names.retain(|name| {
                pattern.matches(name) && (!name.starts_with('.') || level.starts_with('.'))
            });
            keys.extend(names.iter().map(|name| child(&key, name)));
        }
    }
    if keys.is_empty() {
        let cause = if glob.is_some() {
            "no file matches it"
        } else {
            "there is no such folder, or it is empty"
        };
        return Err(Error::invalid(cause).with_fix("check the path"));
    }
    keys.sort();
    keys.dedup();
    Ok(keys.iter().map(|key| Location::new(&store, key)).collect())
}
