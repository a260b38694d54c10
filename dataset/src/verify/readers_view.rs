//! What readers see beside a dataset's own nodes: its consolidated metadata, and the files that its links lead to.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkbench_storage::format::Stale;
use chunkbench_storage::workspace::Workspace;

use super::{Difference, SIDES, compare};
use crate::Result;
use crate::contents::{Contents, external_links, relink};
use crate::open::{Dataset, DatasetAddress};

/// What differs between pairs of linked files. A pair that is still being compared has no differences yet.
type Compared = HashMap<[PathBuf; 2], Vec<Difference>>;

/// All that [`compare`] finds, and all else that a reader would see differently.
pub(super) fn compare_as_read(
    old: Arc<dyn Contents>,
    new: Arc<dyn Contents>,
    workspace: &Workspace,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Vec<Difference>> {
    let mut differences = stale_metadata([&*old, &*new])?;
    differences.extend(compare_with_links(
        old,
        new,
        workspace,
        progress,
        &mut Compared::new(),
    )?);
    Ok(differences)
}

fn compare_with_links(
    old: Arc<dyn Contents>,
    new: Arc<dyn Contents>,
    workspace: &Workspace,
    progress: &(dyn Fn(u64) + Sync),
    compared: &mut Compared,
) -> Result<Vec<Difference>> {
    let links = links(&*old, &*new);
    let mut differences = compare(
        relink(old, &links.file_names),
        new,
        &HashMap::new(),
        workspace,
        progress,
    )?;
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

fn open_linked(file: &Path, workspace: &Workspace) -> Result<Arc<dyn Contents>> {
    let name = file.to_string_lossy();
    let address = DatasetAddress {
        url: name.to_string(),
        ..DatasetAddress::default()
    };
    let contents =
        Dataset::open(&address, &workspace.stop).and_then(|dataset| dataset.contents(workspace));
    contents.map_err(|error| error.within(format!("the linked file {name}")))
}

/// Where the consolidated metadata of one side is stale, unless that of the other is stale in the same way.
fn stale_metadata(sides: [&dyn Contents; 2]) -> Result<Vec<Difference>> {
    let mut stale = [BTreeSet::new(), BTreeSet::new()];
    for side in 0..2 {
        if let Some(container) = sides[side].original() {
            stale[side].extend(
                container
                    .stale_metadata()
                    .map_err(|error| error.within(SIDES[side]))?,
            );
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
            let mut seen = [own.clone(), own.clone()];
            seen[side].clone_from(copy);
            let what = format!("{what}, by {}'s stale consolidated metadata", SIDES[side]);
            differences.push(Difference::new(node, what, seen));
        }
    }
    Ok(differences)
}

/// How the external links that both sides have compare, by where they lead.
#[derive(Default)]
struct Links {
    /// NEW's name for the file of each link that leads to a file on both sides, where OLD's is another.
    file_names: HashMap<String, String>,
    /// The links that lead to two files, whose contents decide.
    to_two_files: Vec<LinkPair>,
    differences: Vec<Difference>,
}

struct LinkPair {
    path: String,
    /// The path in both files.
    target: String,
    files: [PathBuf; 2],
}

fn links(old: &dyn Contents, new: &dyn Contents) -> Links {
    let is_local =
        |side: &dyn Contents| side.original().is_some_and(|it| it.local_file().is_some());
    let mut found = Links::default();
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
            [None, None] => {}
            // Comparing the nodes reports that.
            _ if old.file_name != new.file_name => {}
            files => {
                let files = files.map(|file| {
                    Some(
                        file.as_ref()
                            .map_or("missing".into(), |it| it.display().to_string()),
                    )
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
    /// Of the differences between the two files, those that a reader meets through the link.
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
