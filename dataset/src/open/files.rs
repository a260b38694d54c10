//! Finding the files that `--concat` reads as one dataset, from a folder or a glob.

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format::Location;
use chunkbench_storage::store::{self, Access, child};
use glob::Pattern;

use crate::{Error, Result, Stop};

/// The characters that make an address a glob, unless a file has that very name.
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// The top folder of a Zarr store holds one of these.
const ZARR_METADATA: [&str; 3] = ["zarr.json", ".zgroup", ".zarray"];

/// Lists the files and Zarr stores that a folder holds or a glob matches, sorted by name. A name
/// that starts with a dot is left out, unless the glob spells out that dot. Fails if nothing
/// matches, or if the address is a single dataset.
pub(super) fn matching(address: &StoreUrl, access: Access, stop: &Stop) -> Result<Vec<Location>> {
    let text = address.as_str().trim_end_matches('/');
    let wildcard = text
        .find(WILDCARDS)
        .filter(|_| !address.path().is_some_and(std::path::Path::exists));
    // The folder is what comes before the first part with a wildcard.
    let (folder, glob) = match wildcard {
        None => (address.as_str(), None),
        Some(wildcard) => match text[..wildcard].rfind('/') {
            None => (".", Some(text)),
            Some(slash) => (&text[..=slash], Some(&text[slash + 1..])),
        },
    };
    let one_dataset_error = || {
        Error::invalid("it is one dataset, and --concat joins several")
            .with_fix("give their folder, or a quoted glob such as 'data/*.nc'")
    };
    if glob.is_none() && address.path().is_some_and(std::path::Path::is_file) {
        return Err(one_dataset_error());
    }
    let store = store::open(&StoreUrl::of_dataset(folder), access, stop)?;
    // The keys that match the levels of the glob so far. At first that is the folder itself, whose
    // key is empty.
    let mut keys = vec![String::new()];
    let levels: Vec<&str> = glob
        .unwrap_or("*")
        .split('/')
        .filter(|level| !level.is_empty())
        .collect();
    for (depth, &level) in levels.iter().enumerate() {
        let pattern = match Pattern::new(level) {
            Ok(pattern) if level != "**" => pattern,
            _ => {
                let error = Error::invalid(format!("`{level}` is no valid part of a glob"));
                return Err(error.with_fix(
                    "use *, ? and [...], with one part for each level of folders, as in '*/*.nc'",
                ));
            }
        };
        for key in std::mem::take(&mut keys) {
            let mut names = store.folders(&key)?;
            if depth + 1 == levels.len() {
                names.extend(store.objects(&key)?);
            }
            if glob.is_none() && names.iter().any(|name| ZARR_METADATA.contains(&&**name)) {
                return Err(one_dataset_error());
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
