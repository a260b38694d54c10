//! Rewrites the file names in HDF5's external links, so that a copy in another folder still leads
//! to the same files.
//!
//! The dataset itself is not changed. The functions return a view, which has other metadata and
//! reads the same values.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{DatasetMeta, Link, NodeKind};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format::{self, FormatReader, MemoryLimit};

use super::DatasetContents;
use crate::values::{DenseSource, SparseSource};
use crate::{Error, Result};

/// An external link of a dataset.
pub(crate) struct ExternalLink<'a> {
    /// The path of the link itself in the dataset.
    pub path: &'a str,
    /// The other file's name, as the link spells it.
    pub file_name: &'a str,
    /// The path in the other file.
    pub target: &'a str,
    /// The real path of the other file, if that is on a local disk.
    pub file: Option<PathBuf>,
}

/// Lists a dataset's external links, with the files that they lead to now.
pub(crate) fn external_links(contents: &dyn DatasetContents) -> Vec<ExternalLink<'_>> {
    let own_file = contents.original().and_then(FormatReader::local_file);
    let mut links = Vec::new();
    for node in &contents.meta().nodes {
        if let NodeKind::Link(Link::External(file_name, target)) = &node.kind {
            let file = own_file
                .as_ref()
                .and_then(|own_file| format::linked_file(file_name, own_file));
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

/// Returns a view of a dataset whose external links will still work once it is written to `output`.
/// Fails if `output` is on a server and a working link has a relative file name.
pub(crate) fn relink_for(
    contents: Arc<dyn DatasetContents>,
    output: &StoreUrl,
) -> Result<Arc<dyn DatasetContents>> {
    let mut file_names = HashMap::new();
    for link in external_links(&*contents) {
        let Some(file) = &link.file else { continue };
        if let Some(output) = output.path() {
            let still_works = format::linked_file(link.file_name, output).as_ref() == Some(file);
            if !still_works {
                file_names.insert(link.path.to_owned(), format::link_name(file, output));
            }
        } else if !Path::new(link.file_name).is_absolute() {
            let cause = format!(
                "{} is a link into {}, which no reader could follow from a file on a server",
                link.path, link.file_name
            );
            let fix = "write OUTPUT beside INPUT, and upload it together with the files that it \
                       links to";
            return Err(Error::invalid(cause).with_fix(fix));
        }
    }
    Ok(relink(contents, &file_names))
}

/// Returns a view of a dataset with other file names in its external links. `file_names` maps the
/// path of each link to its new file name.
pub(crate) fn relink(
    contents: Arc<dyn DatasetContents>,
    file_names: &HashMap<String, String>,
) -> Arc<dyn DatasetContents> {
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

/// A dataset whose external links were changed. All values come from `source`.
struct Relinked {
    source: Arc<dyn DatasetContents>,
    dataset: DatasetMeta,
    notes: Vec<String>,
}

impl DatasetContents for Relinked {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    /// Opens an array of integers or floats, for reading straight into a buffer.
    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        self.source.numbers(path)
    }

    /// Opens the sparse matrix that a group stands for.
    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.source.matrix(path)
    }

    /// Reads a box of an array of any type.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.source.values(path, region)
    }

    /// Calls `visit` with boxes that cover all written values of an array.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        self.source.each_written(path, visit)
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.source.memory_limit()
    }

    /// Returns the reader of the stored dataset behind this one.
    fn original(&self) -> Option<&dyn FormatReader> {
        self.source.original()
    }

    /// Returns whether an array has the same values as in the stored dataset behind this one.
    fn is_original(&self, path: &str) -> bool {
        self.source.is_original(path)
    }

    /// Returns messages for the user about how this view was made, such as which attributes were
    /// left out.
    fn notes(&self) -> &[String] {
        &self.notes
    }
}
