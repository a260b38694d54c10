//! Describes a whole Zarr store as a [`DatasetMeta`], from one listing and each node's own
//! metadata.
//!
//! A node is a group or an array. A census sorts the names in an array's folder, to notice chunks
//! that are stored under wrong names. A document is a metadata object, such as `zarr.json` or
//! `.zattrs`.

use std::collections::{HashMap, HashSet};

use chunkbench_model::dataset::{
    Attribute, AttributeValue, DatasetMeta, Node, NodeKind, OtherFile,
};
use chunkbench_model::format::FormatName;
use chunkbench_model::shared::Interner;

use super::documents::{AllDocuments, Documents};
use super::keys::{EntryKind, FolderCensus, unusable};
use super::metadata::check_group;
use super::objects::{ancestors, below};
use super::{CONSOLIDATED, DOCUMENTS, NODE_DOCUMENTS, node_name, probe};
use crate::store::{ListingEntry, child, split};
use crate::{Error, Result};

/// Describes every node of a store, and the files that belong to no node.
pub(super) fn describe(documents: &Documents) -> Result<DatasetMeta> {
    let all = documents.all()?;
    // A folder with no metadata of its own is a group if there are nodes below it.
    let node_documents = all
        .texts
        .keys()
        .map(|path| split(path))
        .filter(|(_, name)| *name != ".zattrs");
    let folders: HashSet<&str> = node_documents
        .flat_map(|(folder, _)| ancestors(folder).chain([folder]))
        .chain([""])
        .collect();
    let mut folders = Vec::from_iter(folders);
    // Compare name by name, so that each group is followed directly by all that is inside it.
    folders.sort_unstable_by(|a, b| a.split('/').cmp(b.split('/')));

    let mut nodes = Vec::new();
    let mut arrays = HashMap::new();
    let mut interner = Interner::default();
    for path in folders {
        if !ancestors(path).any(|folder| arrays.contains_key(folder)) {
            let (mut node, census) =
                node(documents, all, path).map_err(|error| error.within(node_name(path)))?;
            node.intern(&mut interner);
            nodes.push(node);
            if let Some(census) = census {
                arrays.insert(path, census);
            }
        }
    }
    let has = |node: &Node, name| all.texts.contains_key(&child(&node.path, name));
    // The store has the version of its first node that has metadata of its own.
    let first = nodes
        .iter()
        .find(|node| NODE_DOCUMENTS.iter().any(|name| has(node, name)));
    let format = if first.is_some_and(|node| has(node, "zarr.json")) {
        FormatName::Zarr3
    } else {
        FormatName::Zarr2
    };
    // `is_unlisted` means that the server forbids listing, so other files cannot be found.
    let other_files = if all.is_unlisted {
        Vec::new()
    } else {
        other_files(documents, &nodes, arrays)?
    };
    Ok(DatasetMeta {
        format,
        nodes,
        user_block: Vec::new(),
        hdf5_page: None,
        other_files,
    })
}

/// Describes one node. For an array it also returns an empty census of the array's folder.
fn node(
    documents: &Documents,
    all: &AllDocuments,
    path: &str,
) -> Result<(Node, Option<FolderCensus>)> {
    let is_damaged = |name: &&str| {
        all.texts
            .get(&child(path, name))
            .is_some_and(|text| str::from_utf8(text).is_err())
    };
    if let Some(name) = DOCUMENTS.into_iter().find(is_damaged) {
        return Err(Error::invalid(format!(
            "its {name} is not UTF-8, so a copy would change its text"
        ))
        .with_fix("convert that file with iconv"));
    }
    let (kind, census) = if let Some(array) = documents.find_array(path)? {
        if all.is_unlisted && array.omits_separator() {
            probe::check_keys(&documents.objects, path, &array)?;
        }
        (
            NodeKind::Array(array.describe()?.into()),
            Some(array.census()),
        )
    } else {
        // The contents are not needed, but this fails if they are not valid JSON.
        documents.json(path, ".zgroup")?;
        if let Some(json) = documents.document(path)? {
            check_group(json)?;
        }
        (NodeKind::Group, None)
    };
    let attributes = documents.attributes(path)?.into_iter();
    let attributes = attributes
        .map(|(name, json)| Attribute {
            name,
            value: AttributeValue::Json(json),
        })
        .collect();
    let node = Node {
        path: path.to_owned(),
        attributes,
        kind,
    };
    Ok((node, census))
}

/// Lists the objects that belong to no node. `arrays` has a census for each array's path. It fails
/// if an array has chunks that a read would miss.
fn other_files(
    documents: &Documents,
    nodes: &[Node],
    mut arrays: HashMap<&str, FolderCensus>,
) -> Result<Vec<OtherFile>> {
    let paths: HashSet<&str> = nodes.iter().map(|node| node.path.as_str()).collect();
    let mut files = Vec::new();
    documents.objects.survey("", &mut |path, entry| {
        let belongs_to_no_node = if let Some(array) =
            ancestors(path).find(|folder| arrays.contains_key(folder))
        {
            let census = arrays.get_mut(array).expect("it was just found");
            let kind = census.sort(below(path, array).unwrap_or(path), entry);
            let kind = kind.map_err(|error| error.within(node_name(array)))?;
            matches!(kind, EntryKind::Other)
        } else {
            let (folder, name) = split(path);
            !(paths.contains(folder) && (DOCUMENTS.contains(&name) || CONSOLIDATED.contains(&name)))
        };
        match entry {
            ListingEntry::Unusable(why) => return Err(unusable(path, why)),
            ListingEntry::Object(bytes) if belongs_to_no_node => files.push(OtherFile {
                path: path.to_owned(),
                bytes,
            }),
            _ => {}
        }
        Ok(())
    })?;
    for node in nodes {
        if let Some(census) = arrays.get(node.path.as_str()) {
            census
                .check()
                .map_err(|error| error.within(node_name(&node.path)))?;
        }
    }
    // Some tools mark each folder on S3 with an empty object. Such a marker is no file of the
    // user's, so drop every empty object that has the path of a folder.
    let folders: HashSet<String> = files
        .iter()
        .flat_map(|file| ancestors(&file.path))
        .map(String::from)
        .collect();
    files.retain(|file| {
        file.bytes > 0 || !(paths.contains(file.path.as_str()) || folders.contains(&file.path))
    });
    files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}
