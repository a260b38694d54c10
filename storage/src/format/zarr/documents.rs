//! The metadata objects of a store: read as they are needed, or all at once.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::OnceLock;

use chunkbench_model::format::FormatName;
use chunkbench_model::shared::{Interner, Shared};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::json::{parse_as, parse_json, print};
use super::metadata::Metadata;
use super::objects::Objects;
use super::{CONSOLIDATED, DOCUMENTS, NODE_DOCUMENTS, unlisted};
use crate::buffer::Buffer;
use crate::parallel;
use crate::store::{Entry, MAX_METADATA_BYTES, Read, Span, child, split};
use crate::{Error, Result};

pub(super) struct Documents {
    pub(super) objects: Objects,
    /// `None` until it is known, and then both versions' keys are tried.
    format: Option<FormatName>,
    all: OnceLock<All>,
    named_nodes: OnceLock<Option<BTreeSet<String>>>,
    /// The root's consolidated metadata, by the path of each object. It is read only in place of one that we do not get.
    copies: OnceLock<Option<HashMap<String, Vec<u8>>>>,
}

/// What a store gives for a metadata object.
enum Fetched {
    Text(Vec<u8>),
    Absent,
    /// The server refuses it, so it may or may not exist.
    Withheld,
}

/// Every metadata object of a store, by its path.
#[derive(Default)]
pub(super) struct All {
    /// They are parsed only when asked for, since that takes ten times the memory. Equal ones share theirs.
    pub(super) texts: HashMap<String, Shared<Vec<u8>>>,
    /// Those that hold consolidated metadata. That may be stale, so it is not kept.
    pub(super) consolidated: HashSet<String>,
    /// Whether they are only those that other metadata names.
    pub(super) is_unlisted: bool,
}

/// A v3 group's metadata. Its consolidated part is skipped, since that may take gigabytes once it is parsed.
#[derive(Deserialize)]
struct Group {
    consolidated_metadata: Option<IgnoredAny>,
    #[serde(flatten)]
    own: Map<String, Value>,
}

/// A v3 group's metadata without its consolidated part, if it has one.
fn unconsolidated(text: &[u8]) -> Option<Vec<u8>> {
    std::str::from_utf8(text)
        .ok()
        .filter(|text| text.contains("consolidated_metadata"))?;
    let Group {
        consolidated_metadata,
        own,
    } = parse_as(text).ok()?;
    consolidated_metadata.map(|_| print(&own.into(), false).into_bytes())
}

fn withheld(path: &str) -> Error {
    Error::invalid(format!("the server refuses {path}, and no consolidated metadata says what it holds, if it exists"))
        .with_fix("get the right to read it and to list the store, or have its owner run zarr.consolidate_metadata")
}

impl Documents {
    pub(super) fn new(objects: Objects, format: Option<FormatName>) -> Self {
        Self {
            objects,
            format,
            all: OnceLock::new(),
            named_nodes: OnceLock::new(),
            copies: OnceLock::new(),
        }
    }

    fn request(&self, path: &str) -> Result<Fetched> {
        let mut bytes = Buffer::default();
        let reply = self.objects.reads(MAX_METADATA_BYTES).read(
            &self.objects.key(path),
            &Span::Whole,
            &mut bytes,
        )?;
        Ok(match reply.size {
            Some(_) => Fetched::Text(bytes.to_vec()),
            None if reply.withheld => Fetched::Withheld,
            None => Fetched::Absent,
        })
    }

    /// A metadata object. In place of one that is withheld it takes the consolidated copy.
    fn fetch(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.request(path)? {
            Fetched::Text(text) => return Ok(Some(text)),
            Fetched::Absent => return Ok(None),
            Fetched::Withheld => {}
        }
        if let Some(copies) = self.copies()? {
            return Ok(copies.get(path).cloned());
        }
        // The other names are tried to learn what a node is, and a node for which all are withheld is not found.
        let (node, name) = split(path);
        if name == ".zattrs"
            && (self
                .fetch(&child(node, ".zarray"))?
                .or(self.fetch(&child(node, ".zgroup"))?))
            .is_some()
        {
            return Err(withheld(path));
        }
        Ok(None)
    }

    fn copies(&self) -> Result<Option<&HashMap<String, Vec<u8>>>> {
        if self.copies.get().is_none() {
            let copies = match self.request("zarr.json")? {
                Fetched::Text(root) => unlisted::copies(&root, FormatName::Zarr3),
                _ => match self.request(CONSOLIDATED[0])? {
                    Fetched::Text(all) => unlisted::copies(&all, FormatName::Zarr2),
                    _ => None,
                },
            };
            let _ = self.copies.set(copies);
        }
        Ok(self.copies.get().and_then(Option::as_ref))
    }

    /// A metadata object of a node that other metadata names. Some servers answer "not found" for what they hide.
    fn fetch_named(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let text = self.fetch(path)?;
        Ok(if text.is_some() {
            text
        } else {
            self.copies()?.and_then(|copies| copies.get(path).cloned())
        })
    }

    /// Fails if a node that other metadata names was not found only because its own is withheld.
    fn check_none_withheld(&self, all: &All, names: &[&str]) -> Result<()> {
        if self.copies()?.is_some() {
            return Ok(());
        }
        let is_withheld =
            |path: &str| Ok::<_, Error>(matches!(self.request(path)?, Fetched::Withheld));
        let nodes = self.named_nodes.get().into_iter().flatten().flatten();
        for node in nodes.filter(|node| {
            !NODE_DOCUMENTS
                .iter()
                .any(|name| all.texts.contains_key(&child(node, name)))
        }) {
            // Nothing names an image's labels: we only look for them. A server that refuses all that is absent
            // cannot tell us of them, and the verdict says which arrays it covers.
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

    /// Lists the store, and reads all its metadata in parallel. Later questions take no request.
    pub(super) fn all(&self) -> Result<&All> {
        if let Some(all) = self.all.get() {
            return Ok(all);
        }
        let (mut all, mut paths) = (All::default(), Vec::new());
        let listed = self
            .objects
            .survey_all(&mut |path, entry| match (split(path).1, entry) {
                (name, Entry::Object(_)) if CONSOLIDATED.contains(&name) => {
                    drop(all.consolidated.insert(path.to_owned()))
                }
                (name, Entry::Object(_)) if DOCUMENTS.contains(&name) => {
                    paths.push(path.to_owned())
                }
                _ => {}
            });
        let (v3, mut names) = DOCUMENTS.split_at(1);
        match listed {
            Err(denial) if denial.is_denied() => {
                // Threads that each found an object missing would each fetch the copies.
                self.copies()?;
                if self.json("", "zarr.json")?.is_some() {
                    names = v3;
                }
                let nodes = self.named_nodes(&denial)?.iter();
                paths.extend(nodes.flat_map(|node| names.iter().map(|name| child(node, name))));
                all.consolidated.extend(
                    self.json("", CONSOLIDATED[0])?
                        .map(|_| CONSOLIDATED[0].to_owned()),
                );
                all.is_unlisted = true;
            }
            listed => listed?,
        }
        let (is_unlisted, all) = (all.is_unlisted, Mutex::new(all));
        let alike = Mutex::new(Interner::default());
        parallel::each(parallel::threads(self.objects.waits()), paths, |path| {
            let text = if is_unlisted {
                self.fetch_named(&path)?
            } else {
                self.fetch(&path)?
            };
            let text = match text {
                None if is_unlisted => return Ok(()),
                text => text.ok_or_else(|| {
                    Error::invalid(format!("{path} is listed, but cannot be read"))
                        .with_fix("check its permissions")
                })?,
            };
            let (shorter, mut all) = (
                unconsolidated(&text).filter(|_| split(&path).1 == "zarr.json"),
                all.lock(),
            );
            all.consolidated
                .extend(shorter.is_some().then(|| path.clone()));
            let mut text = Shared::from(shorter.unwrap_or(text));
            alike.lock().intern(&mut text);
            all.texts.insert(path, text);
            Ok(())
        })?;
        let all = all.into_inner();
        if is_unlisted {
            self.check_none_withheld(&all, names)?;
        }
        Ok(self.all.get_or_init(|| all))
    }

    /// The nodes that the metadata names, in place of a listing that was denied.
    pub(super) fn named_nodes(&self, denial: &Error) -> Result<&BTreeSet<String>> {
        if self.named_nodes.get().is_none() {
            let mut root = self.document("")?;
            if root
                .as_ref()
                .is_some_and(|root| root["node_type"] == "group")
            {
                // Only the text has the consolidated part.
                root = self
                    .fetch("zarr.json")?
                    .and_then(|text| parse_json(&text).ok());
            }
            let consolidated = self.json("", CONSOLIDATED[0])?;
            let _ = self
                .named_nodes
                .set(unlisted::nodes(root, consolidated, &|path| {
                    self.attributes(path)
                })?);
        }
        self.named_nodes.get().and_then(Option::as_ref).ok_or_else(|| {
            let others = denial.fix().unwrap_or_default();
            denial.clone().with_fix(format!(
                "it has no consolidated metadata to name its arrays: give one array's own address, or in `run` and `tune` name it with --array; or {others}"
            ))
        })
    }

    /// One metadata file of a node, if it is there and of the store's version. A v3 group's lacks its consolidated part.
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
                .map(|text| unconsolidated(&text).unwrap_or(text).into()),
            None => self.fetch(&path)?.map(Shared::from),
        };
        text.map(|text| parse_json(&text))
            .transpose()
            .map_err(|why| {
                Error::invalid(format!("{path} is not valid JSON: {why}"))
                    .with_fix("restore it from a good copy")
            })
    }

    /// The metadata of an array or of a v3 group.
    pub(super) fn document(&self, path: &str) -> Result<Option<Value>> {
        self.json(path, "zarr.json")?
            .map_or_else(|| self.json(path, ".zarray"), |json| Ok(Some(json)))
    }

    pub(super) fn attributes(&self, path: &str) -> Result<Map<String, Value>> {
        let v3 = self
            .json(path, "zarr.json")?
            .and_then(|mut json| Some(json.get_mut("attributes")?.take()));
        match v3.map_or_else(|| self.json(path, ".zattrs"), |json| Ok(Some(json)))? {
            Some(Value::Object(attributes)) => Ok(attributes),
            None | Some(Value::Null) => Ok(Map::new()),
            Some(_) => Err(Error::invalid("its attributes are not a JSON object")
                .with_fix("check that zarr-python opens it")),
        }
    }

    /// The array at a path, to read its chunks. `None` if there is none.
    pub(super) fn find_array(&self, path: &str) -> Result<Option<Metadata>> {
        let Some(json) = self
            .document(path)?
            .filter(|json| json["node_type"] != "group")
        else {
            return Ok(None);
        };
        let mut metadata = Metadata::parse(json)?;
        metadata.check_extensions()?;
        // Early writers of nested keys did not say so, and then every chunk would seem to be missing.
        if metadata.omits_separator() && self.objects.has_folder(&child(path, "0")) {
            metadata.keys.separator = '/';
        }
        Ok(Some(metadata))
    }

    pub(super) fn array(&self, path: &str) -> Result<Metadata> {
        self.find_array(path)?.ok_or_else(|| {
            Error::invalid("there is no such array").with_fix("check that the store is whole")
        })
    }
}
