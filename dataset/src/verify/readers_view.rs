//! Comparing what readers see beyond a dataset's own nodes: Zarr's consolidated metadata, and the
//! files that HDF5's external links lead to.
//!
//! In every pair `[T; 2]`, OLD's item comes first and NEW's second.
//!
//! Consolidated metadata is a copy of the metadata of all nodes in one file, which readers use in
//! place of the nodes' own. It is *stale* if a node has changed since the copy was made.
//!
//! OLD and NEW are the two datasets that are compared. An *external link* is a node of an HDF5 file
//! that stands for a node in another file, which is the link's *target*.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkbench_storage::format::Stale;
use chunkbench_storage::workspace::Workspace;

use super::{Difference, SIDES, compare};
use crate::Result;
use crate::contents::{DatasetContents, external_links, relink};
use crate::open::{Dataset, DatasetAddress};

/// Finds all differences that a reader would see: those that [`compare`] finds, those from stale
/// consolidated metadata, and those in linked files. `progress` is as in [`compare`].
pub(super) fn compare_as_read(
    old: Arc<dyn DatasetContents>,
    new: Arc<dyn DatasetContents>,
    workspace: &Workspace,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Vec<Difference>> {
    let mut differences = stale_metadata([&*old, &*new])?;
    differences.extend(compare_with_links(
        old,
        new,
        workspace,
        progress,
        &mut HashMap::new(),
    )?);
    Ok(differences)
}

/// Compares two datasets, and then the files that their external links lead to.
///
/// `compared` is a cache, with the differences of each pair of linked files. A pair gets an empty
/// entry before its comparison starts, so that a cycle of links ends.
fn compare_with_links(
    old: Arc<dyn DatasetContents>,
    new: Arc<dyn DatasetContents>,
    workspace: &Workspace,
    progress: &(dyn Fn(u64) + Sync),
    compared: &mut HashMap<[PathBuf; 2], Vec<Difference>>,
) -> Result<Vec<Difference>> {
    let links = match_links(&*old, &*new);
    // A link may name its file differently in the two datasets, as `a.h5` and `../a.h5`. That alone
    // is no difference, so OLD is viewed with NEW's file names. The files' contents are compared
    // below.
    let old = relink(old, &links.file_names);
    let no_digests = HashMap::new();
    let mut differences = compare(old, new, &no_digests, workspace, progress)?;
    differences.extend(links.differences);
    for pair in links.to_two_files {
        if !compared.contains_key(&pair.files) {
            compared.insert(pair.files.clone(), Vec::new());
            let old = open_linked(&pair.files[0], workspace)?;
            let new = open_linked(&pair.files[1], workspace)?;
            let found = compare_with_links(old, new, workspace, &|_| {}, compared)?;
            compared.insert(pair.files.clone(), found);
        }
        differences.extend(pair.seen_through(&compared[&pair.files]));
    }
    Ok(differences)
}

/// Opens the local file that an external link leads to.
fn open_linked(file: &Path, workspace: &Workspace) -> Result<Arc<dyn DatasetContents>> {
    let name = file.to_string_lossy();
    let address = DatasetAddress {
        url: name.to_string(),
        ..DatasetAddress::default()
    };
    let contents =
        Dataset::open(&address, &workspace.stop).and_then(|dataset| dataset.contents(workspace));
    contents.map_err(|error| error.within(format!("the linked file {name}")))
}

/// Finds the differences that come from stale consolidated metadata. An entry that is stale in the
/// same way in both datasets is no difference.
fn stale_metadata(sides: [&dyn DatasetContents; 2]) -> Result<Vec<Difference>> {
    let mut stale = [BTreeSet::new(), BTreeSet::new()];
    for side in 0..2 {
        if let Some(container) = sides[side].original() {
            let found = container.stale_metadata();
            stale[side].extend(found.map_err(|error| error.within(SIDES[side]))?);
        }
    }
    let mut differences = Vec::new();
    for side in 0..2 {
        for Stale {
            node,
            what,
            own,
            copy,
        } in stale[side].difference(&stale[1 - side])
        {
            // A reader sees the stale copy on this side, and the node's own value on the other.
            let mut seen = [own.clone(), own.clone()];
            seen[side].clone_from(copy);
            let what = format!("{what}, by {}'s stale consolidated metadata", SIDES[side]);
            differences.push(Difference::new(node, what, seen));
        }
    }
    Ok(differences)
}

/// The external links that both datasets have, grouped by where they lead.
#[derive(Default)]
struct MatchedLinks {
    /// Maps a link's path to the file name that NEW's link has. It holds the links that lead to a
    /// file in both datasets, but spell its name differently.
    file_names: HashMap<String, String>,
    /// The links that lead to two different files, whose contents must be compared.
    to_two_files: Vec<LinkPair>,
    /// The links that lead to a file on one side only.
    differences: Vec<Difference>,
}

/// An external link that leads to one file from OLD, and to another from NEW.
struct LinkPair {
    /// The link's own path.
    path: String,
    /// The path that the link points to inside both files.
    target: String,
    /// The files that the link leads to.
    files: [PathBuf; 2],
}

/// Matches the external links of two local files. It finds none in a dataset on a server.
fn match_links(old: &dyn DatasetContents, new: &dyn DatasetContents) -> MatchedLinks {
    let is_local = |side: &dyn DatasetContents| {
        side.original()
            .is_some_and(|container| container.local_file().is_some())
    };
    let mut found = MatchedLinks::default();
    if !is_local(old) || !is_local(new) {
        return found;
    }
    let new_links: HashMap<_, _> = external_links(new)
        .into_iter()
        .map(|link| (link.path, link))
        .collect();
    for old in external_links(old) {
        let Some(new) = new_links
            .get(old.path)
            .filter(|new| new.target == old.target)
        else {
            continue;
        };
        match [&old.file, &new.file] {
            [Some(old_file), Some(new_file)] => {
                if old.file_name != new.file_name {
                    found
                        .file_names
                        .insert(old.path.into(), new.file_name.into());
                }
                if old_file != new_file {
                    let files = [old_file.clone(), new_file.clone()];
                    let target = old.target.trim_matches('/').into();
                    found.to_two_files.push(LinkPair {
                        path: old.path.into(),
                        target,
                        files,
                    });
                }
            }
            // The link is broken in both datasets.
            [None, None] => {}
            // Only one side's file exists. If the links also name different files, the comparison
            // of the nodes reports that, so nothing is added here.
            _ if old.file_name != new.file_name => {}
            files => {
                let files = files.map(|file| match file {
                    Some(file) => Some(file.display().to_string()),
                    None => Some("missing".into()),
                });
                found.differences.push(Difference::new(
                    old.path,
                    "the file that the link leads to",
                    files,
                ));
            }
        }
    }
    found
}

impl LinkPair {
    /// Picks from the differences between the two files those that a reader meets through the link,
    /// and gives them paths under the link. If `link` points to `a`, a difference at `a/b` becomes
    /// one at `link/b`.
    fn seen_through(&self, differences: &[Difference]) -> Vec<Difference> {
        let mut seen = Vec::new();
        for difference in differences {
            let node = match difference.node.strip_prefix(&self.target) {
                Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                    format!("{}{rest}", self.path)
                }
                Some(rest) if self.target.is_empty() => format!("{}/{rest}", self.path),
                // One file lacks a group above the target.
                _ if difference.what == "node"
                    && self.target.starts_with(&format!("{}/", difference.node)) =>
                {
                    self.path.clone()
                }
                _ => continue,
            };
            seen.push(Difference {
                node,
                ..difference.clone()
            });
        }
        seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where a difference at `node` shows through a link at `link` that points to `target`.
    fn seen_at(target: &str, node: &str, what: &str) -> Option<String> {
        let link = LinkPair {
            path: "link".into(),
            target: target.into(),
            files: ["old.h5".into(), "new.h5".into()],
        };
        let seen = link.seen_through(&[Difference::new(node, what, [None, None])]);
        seen.first().map(|difference| difference.node.clone())
    }

    #[test]
    fn a_link_shows_only_what_is_under_its_target() {
        assert_eq!(seen_at("a/b", "a/b", "type").unwrap(), "link");
        assert_eq!(seen_at("a/b", "a/b/c", "type").unwrap(), "link/c");
        assert_eq!(seen_at("", "c", "type").unwrap(), "link/c");
        assert_eq!(seen_at("a/b", "a/bc", "type"), None);
        assert_eq!(seen_at("a/b", "a", "attribute title"), None);
    }

    #[test]
    fn a_missing_group_above_the_target_breaks_the_link() {
        assert_eq!(seen_at("a/b", "a", "node").unwrap(), "link");
    }
}
