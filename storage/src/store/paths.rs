//! Resolves local paths that need not exist yet, so that we never write into a user's dataset by
//! way of a link.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::host;

/// The most links that one path may lead through, so that a loop of links ends. Linux has the same
/// limit.
const MOST_LINKS: u32 = 40;

/// Returns the place that a write to `path` would reach, once its missing folders are made. Unlike
/// [`Path::canonicalize`], this also follows a broken link, and `..` after a missing folder.
pub fn real_path(path: &Path) -> PathBuf {
    /// Resolves an absolute path part by part, and counts each link against `links_left`.
    fn follow(path: &Path, links_left: &mut u32) -> PathBuf {
        let mut real = PathBuf::new();
        for part in path.components().filter(|part| *part != Component::CurDir) {
            if part == Component::ParentDir {
                real.pop();
            } else if *links_left > 0
                && let Ok(target) = fs::read_link(real.join(part))
            {
                *links_left -= 1;
                real = follow(&real.join(target), links_left);
            } else {
                real.push(part);
            }
        }
        real
    }
    let Ok(absolute) = std::path::absolute(path) else {
        return path.to_owned();
    };
    let mut links_left = MOST_LINKS;
    follow(&absolute, &mut links_left)
}

/// Returns whether writing to a path, or making the folders on the way to it, would change
/// `dataset`.
pub fn lands_in(path: &Path, dataset: &Path) -> bool {
    // Files are compared by identity, since a second mount or a disk that ignores letter case gives
    // one file several names.
    let Some(dataset) = host::FileId::at(&real_path(dataset)) else {
        return false;
    };
    let folders_to_create = path
        .ancestors()
        .filter(|step| !step.as_os_str().is_empty())
        .map(real_path)
        .filter(|step| !step.exists());
    let is_dataset = |place: &Path| host::FileId::at(place) == Some(dataset);
    let mut changed_places = folders_to_create.chain([real_path(path)]);
    changed_places.any(|place| place.ancestors().any(is_dataset))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_way_into_a_dataset_is_seen() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        fs::create_dir_all(at("x.zarr/c")).unwrap();
        for (link, target) in [
            ("deep", "x.zarr/c"),
            ("dangling", "x.zarr/new.json"),
            ("loop", "loop"),
        ] {
            symlink(target, at(link)).unwrap();
        }
        for path in [
            "x.zarr",
            "x.zarr/a/b",
            "new/../x.zarr/a",
            "deep/../a",
            "dangling",
            "x.zarr/new/../../a",
        ] {
            assert!(lands_in(&at(path), &at("x.zarr")), "{path}");
        }
        for path in ["x.zarr2", "x.zarr/../a", "deep/../../a", "loop/a", "."] {
            assert!(!lands_in(&at(path), &at("x.zarr")), "{path}");
        }
    }
}
