//! External links, spelled so that they lead to the same files from another folder.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{DatasetMeta, Link, NodeKind};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format::{self, Container, MemoryLimit};

use super::Contents;
use crate::source::{DenseSource, SparseSource};
use crate::{Error, Result};

/// An external link of a dataset.
pub(crate) struct ExternalLink<'a> {
    /// Its own path in the dataset.
    pub path: &'a str,
    /// The other file's name, as the link spells it.
    pub file_name: &'a str,
    /// The path in the other file.
    pub target: &'a str,
    /// The real path of the other file, if that is on a local disk.
    pub file: Option<PathBuf>,
}

pub(crate) fn external_links(contents: &dyn Contents) -> Vec<ExternalLink<'_>> {
    let holder = contents.original().and_then(Container::local_file);
    let mut links = Vec::new();
    for node in &contents.meta().nodes {
        if let NodeKind::Link(Link::External(file_name, target)) = &node.kind {
            let file = holder
                .as_ref()
                .and_then(|holder| format::linked_file(file_name, holder));
            links.push(ExternalLink {
                path: &node.path,
                file_name,
                target,
                file,
            });
        }
    }
    links
}

/// A dataset as it must be written at `output`, for each external link that works now to lead to the same file.
pub(crate) fn relink_for(
    contents: Arc<dyn Contents>,
    output: &StoreUrl,
) -> Result<Arc<dyn Contents>> {
    let mut file_names = HashMap::new();
    for link in external_links(&*contents) {
        let Some(file) = &link.file else { continue };
        match output.path() {
            Some(output) if format::linked_file(link.file_name, output).as_ref() == Some(file) => {}
            Some(output) => {
                file_names.insert(link.path.to_owned(), format::link_name(file, output));
            }
            None if Path::new(link.file_name).is_absolute() => {}
            None => {
                let cause = format!(
                    "{} is a link into {}, which no reader could follow from a file on a server",
                    link.path, link.file_name
                );
                return Err(Error::invalid(cause)
                    .with_fix("write OUTPUT beside INPUT, and upload it together with the files that it links to"));
            }
        }
    }
    Ok(relink(contents, &file_names))
}

/// A dataset in which the external links at these paths name these files.
pub(crate) fn relink(
    contents: Arc<dyn Contents>,
    file_names: &HashMap<String, String>,
) -> Arc<dyn Contents> {
    if file_names.is_empty() {
        return contents;
    }
    let mut dataset = contents.meta().clone();
    let mut changes = Vec::new();
    for node in &mut dataset.nodes {
        if let NodeKind::Link(Link::External(old_name, _)) = &mut node.kind
            && let Some(new_name) = file_names.get(&node.path)
        {
            changes.push(format!(
                "the link {} names {new_name} instead of {old_name}",
                node.path
            ));
            old_name.clone_from(new_name);
        }
    }
    let mut notes = contents.notes().to_vec();
    match &changes[..] {
        [] => {}
        [only] => notes.push(format!("{only}, to lead to the same file")),
        [first, ..] => notes.push(format!(
            "{} links are respelled to lead to the same files: {first}",
            changes.len()
        )),
    }
    Arc::new(Relinked {
        source: contents,
        dataset,
        notes,
    })
}

struct Relinked {
    source: Arc<dyn Contents>,
    dataset: DatasetMeta,
    notes: Vec<String>,
}

impl Contents for Relinked {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        self.source.numbers(path)
    }

    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.source.matrix(path)
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.source.values(path, region)
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        self.source.each_written(path, visit)
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.source.memory_limit()
    }

    fn original(&self) -> Option<&dyn Container> {
        self.source.original()
    }

    fn is_original(&self, path: &str) -> bool {
        self.source.is_original(path)
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }
}
