//! Fetches the metadata objects of a Zarr store, either one by one or all at once.
//!
//! A document is one such object: `zarr.json`, `.zarray`, `.zgroup` or `.zattrs`. A document is
//! withheld if the server refuses it without saying whether it exists. Its copy in the consolidated
//! metadata is then used instead.
//!
//! Consolidated metadata is one object with a copy of the metadata of all nodes in a Zarr group. A
//! node is a group or an array. The root's path is empty.
//!
//! OME-Zarr is a convention for microscopy images, whose attributes name the arrays and groups
//! below them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::OnceLock;

use chunkbench_model::format::FormatName;
use chunkbench_model::shared::{Interner, Shared};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use zarrs::metadata::ArrayMetadata;

use super::json::{parse_as, parse_json, print};
use super::metadata::{ZarrMetadata, check_fields};
use super::objects::StoreObjects;
use super::{CONSOLIDATED, DOCUMENTS, NODE_DOCUMENTS, consolidated, unlisted};
use crate::buffer::Buffer;
use crate::parallel;
use crate::store::{ByteSpan, ListingEntry, MAX_METADATA_BYTES, ReadableStore, child, split};
use crate::{Error, Result};

/// The metadata objects of an opened store, with caches of what was fetched. `root.rs` makes this
/// the store's [`FormatReader`](crate::format::FormatReader).
pub(super) struct Documents {
    /// Lists and reads the store's files.
    pub(super) objects: StoreObjects,
    /// The store's version. If it is `None`, the documents of both versions are tried.
    format: Option<FormatName>,
    /// Every document, once [`Documents::all`] has fetched them.
    all: OnceLock<AllDocuments>,
    /// The paths of the nodes that consolidated or OME-Zarr metadata names. They replace the
    /// listing of a store that cannot be listed. The inner `None` means that no node is named.
    named_nodes: OnceLock<Option<BTreeSet<String>>>,
    /// The copies of documents in the root's consolidated metadata, each under the path of the
    /// document that it copies. They are read only to replace a document that we cannot get. The
    /// inner `None` means that the root has no consolidated metadata.
    copies: OnceLock<Option<HashMap<String, Vec<u8>>>>,
}

/// The store's answer to a request for a document.
enum FetchedDocument {
    /// The document's contents.
    Text(Vec<u8>),
    /// The store says that there is no such document.
    Absent,
    /// The server refuses it, so it may or may not exist.
    Withheld,
}

/// Every metadata object of a store, by its path.
#[derive(Default)]
pub(super) struct AllDocuments {
    /// The text of each document. It is parsed only when needed, since parsed JSON takes ten times
    /// the memory. Equal texts share their memory.
    pub(super) texts: HashMap<String, Shared<Vec<u8>>>,
    /// The paths of the objects that hold consolidated metadata. Their copies may be stale, so
    /// those are not kept.
    pub(super) consolidated: HashSet<String>,
    /// Whether the store could not be listed, so that only the nodes named by other metadata are
    /// here.
    pub(super) is_unlisted: bool,
}

/// A v3 group's metadata. Its consolidated part is skipped, since that may take gigabytes once it
/// is parsed.
#[derive(Deserialize)]
struct GroupDocument {
    consolidated_metadata: Option<IgnoredAny>,
    /// All other fields.
    #[serde(flatten)]
    own: Map<String, Value>,
}

/// Removes the consolidated part from a v3 group's metadata. Returns `None` if it has no such part.
fn without_consolidated(text: &[u8]) -> Option<Vec<u8>> {
    if !str::from_utf8(text).ok()?.contains("consolidated_metadata") {
        return None;
    }
    let GroupDocument {
        consolidated_metadata,
        own,
    } = parse_as(text).ok()?;
    let indented = false;
    consolidated_metadata.map(|_| print(&own.into(), indented).into_bytes())
}

/// Returns the error for a document that is needed, withheld, and not in any consolidated metadata.
fn withheld(path: &str) -> Error {
    Error::invalid(format!("the server refuses {path}, and no consolidated metadata says what it holds, if it exists"))
        .with_fix("get the right to read it and to list the store, or have its owner run zarr.consolidate_metadata")
}

impl Documents {
    pub(super) fn new(objects: StoreObjects, format: Option<FormatName>) -> Self {
        Self {
            objects,
            format,
            all: OnceLock::new(),
            named_nodes: OnceLock::new(),
            copies: OnceLock::new(),
        }
    }

    /// Asks the store for one document.
    fn request(&self, path: &str) -> Result<FetchedDocument> {
        let mut bytes = Buffer::default();
        let reply = self.objects.reads(MAX_METADATA_BYTES).read(
            &self.objects.key(path),
            &ByteSpan::Whole,
            &mut bytes,
        )?;
        Ok(match reply.size {
            Some(_) => FetchedDocument::Text(bytes.to_vec()),
            None if reply.withheld => FetchedDocument::Withheld,
            None => FetchedDocument::Absent,
        })
    }

    /// Fetches one document, and returns `None` if it is absent. If the server withholds it, this
    /// returns the consolidated copy. If there is no consolidated metadata, a withheld document
    /// counts as absent, except that the `.zattrs` of an existing node gives an error.
    fn fetch(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.request(path)? {
            FetchedDocument::Text(text) => return Ok(Some(text)),
            FetchedDocument::Absent => return Ok(None),
            FetchedDocument::Withheld => {}
        }
        if let Some(copies) = self.copies()? {
            return Ok(copies.get(path).cloned());
        }
        // Most documents are requested only to learn what a node is, so a withheld one counts as
        // absent. Attributes are different: if the node exists, they would be lost unnoticed.
        let (node, name) = split(path);
        if name == ".zattrs" {
            let array = self.fetch(&child(node, ".zarray"))?;
            let group = self.fetch(&child(node, ".zgroup"))?;
            if array.is_some() || group.is_some() {
                return Err(withheld(path));
            }
        }
        Ok(None)
    }

    /// Returns the copies in the root's consolidated metadata, if it has any. They are fetched
    /// once.
    fn copies(&self) -> Result<Option<&HashMap<String, Vec<u8>>>> {
        if self.copies.get().is_none() {
            let copies = match self.request("zarr.json")? {
                FetchedDocument::Text(root) => consolidated::copies(&root, "", FormatName::Zarr3),
                _ => match self.request(CONSOLIDATED[0])? {
                    FetchedDocument::Text(all) => consolidated::copies(&all, "", FormatName::Zarr2),
                    _ => None,
                },
            };
            let _ = self.copies.set(copies);
        }
        Ok(self.copies.get().and_then(Option::as_ref))
    }

    /// Fails if a node would be missed because the server withholds its documents. Only nodes that
    /// other metadata names can be checked. `names` are the documents to try for each.
    fn check_none_withheld(&self, all: &AllDocuments, names: &[&str]) -> Result<()> {
        if self.copies()?.is_some() {
            return Ok(());
        }
        let is_withheld =
            |path: &str| Ok::<_, Error>(matches!(self.request(path)?, FetchedDocument::Withheld));
        let nodes = self.named_nodes.get().into_iter().flatten().flatten();
        for node in nodes {
            let was_found = NODE_DOCUMENTS
                .iter()
                .any(|name| all.texts.contains_key(&child(node, name)));
            if was_found {
                continue;
            }
            // No metadata names an image's `labels` group: we only guess that it exists. If the
            // server also refuses a path that cannot exist, its refusal tells us nothing.
            if split(node).1 == unlisted::LABELS
                && is_withheld(&child(node, "no-such-node/zarr.json"))?
            {
                continue;
            }
            for path in names.iter().map(|name| child(node, name)) {
                if is_withheld(&path)? {
                    return Err(withheld(&path));
                }
            }
        }
        Ok(())
    }

    /// Lists the store, and reads all its documents in parallel. Later calls for a document then
    /// take no request. If the server forbids listing, it reads the documents of
    /// [`Documents::named_nodes`] instead.
    pub(super) fn all(&self) -> Result<&AllDocuments> {
        if let Some(all) = self.all.get() {
            return Ok(all);
        }
        let mut all = AllDocuments::default();
        let mut paths = Vec::new();
        let listed = self.objects.survey_all(&mut |path, entry| {
            if !matches!(entry, ListingEntry::Object(_)) {
                return;
            }
            let name = split(path).1;
            if CONSOLIDATED.contains(&name) {
                all.consolidated.insert(path.to_owned());
            } else if DOCUMENTS.contains(&name) {
                paths.push(path.to_owned());
            }
        });
        // The documents to try for each node if the store cannot be listed: v2's, unless the root
        // has v3's.
        let (v3, mut names) = DOCUMENTS.split_at(1);
        match listed {
            Err(denial) if denial.is_denied() => {
                // Fetch the copies now, or each thread that misses a document would fetch them
                // again.
                self.copies()?;
                if self.json("", "zarr.json")?.is_some() {
                    names = v3;
                }
                let nodes = self.named_nodes(&denial)?.iter();
                paths.extend(nodes.flat_map(|node| names.iter().map(|name| child(node, name))));
                if self.json("", CONSOLIDATED[0])?.is_some() {
                    all.consolidated.insert(CONSOLIDATED[0].to_owned());
                }
                all.is_unlisted = true;
            }
            listed => listed?,
        }
        let is_unlisted = all.is_unlisted;
        let all = Mutex::new(all);
        let interner = Mutex::new(Interner::default());
        parallel::each(self.objects.threads(), paths, |path| {
            let mut text = self.fetch(&path)?;
            if text.is_none() && is_unlisted {
                // Some servers answer "not found" for what they hide.
                text = self.copies()?.and_then(|copies| copies.get(&path).cloned());
            }
            let text = match text {
                Some(text) => text,
                None if is_unlisted => return Ok(()),
                None => {
                    return Err(
                        Error::invalid(format!("{path} is listed, but cannot be read"))
                            .with_fix("check its permissions"),
                    );
                }
            };
            let shorter = without_consolidated(&text).filter(|_| split(&path).1 == "zarr.json");
            let mut all = all.lock();
            if shorter.is_some() {
                all.consolidated.insert(path.clone());
            }
            let mut text = Shared::from(shorter.unwrap_or(text));
            interner.lock().intern(&mut text);
            all.texts.insert(path, text);
            Ok(())
        })?;
        let all = all.into_inner();
        if is_unlisted {
            self.check_none_withheld(&all, names)?;
        }
        Ok(self.all.get_or_init(|| all))
    }

    /// Returns the paths of the nodes that the metadata names, which replace a listing. `denial` is
    /// the listing's error. It is returned if the metadata names no nodes.
    pub(super) fn named_nodes(&self, denial: &Error) -> Result<&BTreeSet<String>> {
        if self.named_nodes.get().is_none() {
            let mut root = self.document("")?;
            if root
                .as_ref()
                .is_some_and(|root| root["node_type"] == "group")
            {
                // `document` drops the consolidated part, so fetch the whole text again.
                root = self
                    .fetch("zarr.json")?
                    .and_then(|text| parse_json(&text).ok());
            }
            let consolidated = self.json("", CONSOLIDATED[0])?;
            let nodes = unlisted::nodes(root, consolidated, &|path| self.attributes(path))?;
            let _ = self.named_nodes.set(nodes);
        }
        self.named_nodes.get().and_then(Option::as_ref).ok_or_else(|| {
            let others = denial.fix().unwrap_or_default();
            denial.clone().with_fix(format!(
                "it has no consolidated metadata to name its arrays: give one array's own address, or in `run` and `tune` name it with --array; or {others}"
            ))
        })
    }

    /// Parses the document `name` of the node at `path`. Returns `None` if it is absent, or belongs
    /// to the other version. A v3 group's consolidated part is left out.
    pub(super) fn json(&self, path: &str, name: &str) -> Result<Option<Value>> {
        if self
            .format
            .is_some_and(|format| (format == FormatName::Zarr3) != (name == "zarr.json"))
        {
            return Ok(None);
        }
        let path = child(path, name);
        let text = match self.all.get() {
            Some(all) => all.texts.get(&path).cloned(),
            None if name == "zarr.json" => self
                .fetch(&path)?
                .map(|text| without_consolidated(&text).unwrap_or(text).into()),
            None => self.fetch(&path)?.map(Shared::from),
        };
        let Some(text) = text else {
            return Ok(None);
        };
        let json = parse_json(&text).map_err(|why| {
            Error::invalid(format!("{path} is not valid JSON: {why}"))
                .with_fix("restore it from a good copy")
        })?;
        Ok(Some(json))
    }

    /// Returns a node's `zarr.json`, or else its `.zarray`. A v2 group has neither.
    pub(super) fn document(&self, path: &str) -> Result<Option<Value>> {
        match self.json(path, "zarr.json")? {
            Some(json) => Ok(Some(json)),
            None => self.json(path, ".zarray"),
        }
    }

    /// Returns a node's attributes, in either version.
    pub(super) fn attributes(&self, path: &str) -> Result<Map<String, Value>> {
        let v3 = self
            .json(path, "zarr.json")?
            .and_then(|mut json| Some(json.get_mut("attributes")?.take()));
        let attributes = if v3.is_some() {
            v3
        } else {
            self.json(path, ".zattrs")?
        };
        match attributes {
            Some(Value::Object(attributes)) => Ok(attributes),
            None | Some(Value::Null) => Ok(Map::new()),
            Some(_) => Err(Error::invalid("its attributes are not a JSON object")
                .with_fix("check that zarr-python opens it")),
        }
    }

    /// Returns the metadata of the array at a path, checked and ready for reading its chunks. The
    /// result is `None` if there is no array.
    pub(super) fn find_array(&self, path: &str) -> Result<Option<ZarrMetadata>> {
        let Some(json) = self
            .document(path)?
            .filter(|json| json["node_type"] != "group")
        else {
            return Ok(None);
        };
        let mut metadata = ZarrMetadata::parse(json)?;
        if let ArrayMetadata::V3(array) = &metadata.parsed {
            check_fields(&array.additional_fields)?;
        }
        // Early v2 writers stored chunks under nested keys, such as `0/0`, without saying so in the
        // metadata. We would look for `0.0` and find no chunk. A folder named `0` gives such an
        // array away.
        if metadata.omits_separator() && self.objects.has_folder(&child(path, "0")) {
            metadata.keys.separator = '/';
        }
        Ok(Some(metadata))
    }

    /// Like [`Documents::find_array`], but fails if there is no array.
    pub(super) fn array(&self, path: &str) -> Result<ZarrMetadata> {
        self.find_array(path)?.ok_or_else(|| {
            Error::invalid("there is no such array").with_fix("check that the store is whole")
        })
    }
}
