//! Edits the metadata of a Zarr store whose arrays get new shapes, and changes nothing else in it.

use std::collections::BTreeMap;

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::shape::Dims;
use serde_json::{Map, Value, json};

use super::CONSOLIDATED;
use super::json::{parse_json, print};
use super::objects::below;
use crate::store::{Store, child};
use crate::{Error, Result};

/// A metadata object: its key within the store's root, and its new text.
pub type Document = (String, String);

/// The metadata of one store.
pub struct Resizing<'a> {
    /// The store, whose root is the dataset.
    pub store: &'a dyn Store,
    /// What the store holds now.
    pub dataset: &'a DatasetMeta,
}

fn document(key: String, json: &Value) -> Document {
    let indented = true;
    (key, print(json, indented))
}

impl Resizing<'_> {
    fn is_v3(&self) -> bool {
        self.dataset.format == FormatName::Zarr3
    }

    fn read(&self, key: &str) -> Result<Option<Value>> {
        let parse =
            |bytes: &[u8]| parse_json(bytes).map_err(|error| Error::invalid(error).within(key));
        self.store.get(key)?.map(|bytes| parse(&bytes)).transpose()
    }

    fn read_existing(&self, key: &str) -> Result<Value> {
        self.read(key)?
            .ok_or_else(|| Error::invalid(format!("{key} is missing")))
    }

    /// Returns the key of the object that holds an array's shape.
    pub fn array_key(&self, path: &str) -> String {
        child(path, if self.is_v3() { "zarr.json" } else { ".zarray" })
    }

    /// Returns the copies within a consolidated object, if it has any.
    fn copies<'j>(&self, json: &'j mut Value) -> Option<&'j mut Map<String, Value>> {
        let pointer = if self.is_v3() {
            "/consolidated_metadata/metadata"
        } else {
            "/metadata"
        };
        json.pointer_mut(pointer)?.as_object_mut()
    }

    /// Returns each of a group's objects that holds consolidated metadata, with its key.
    fn consolidated(&self, group: &str) -> Result<Vec<(String, Value)>> {
        let names: &[&str] = if self.is_v3() {
            &["zarr.json"]
        } else {
            &CONSOLIDATED
        };
        let mut found = Vec::new();
        for name in names {
            let key = child(group, name);
            if let Some(mut json) = self.read(&key)?
                && self.copies(&mut json).is_some()
            {
                found.push((key, json));
            }
        }
        Ok(found)
    }

    /// Returns consolidated metadata for the store as it is now, with its key.
    fn consolidate(&self) -> Result<(String, Value)> {
        let mut copies = Map::new();
        for node in &self.dataset.nodes {
            if !self.is_v3() {
                let own = if node.array().is_some() {
                    ".zarray"
                } else {
                    ".zgroup"
                };
                for key in [child(&node.path, own), child(&node.path, ".zattrs")] {
                    copies.extend(self.read(&key)?.map(|json| (key, json)));
                }
            } else if !node.path.is_empty() {
                let mut json = self.read_existing(&child(&node.path, "zarr.json"))?;
                if node.array().is_none() {
                    json["consolidated_metadata"] = inline(Map::new());
                }
                copies.insert(node.path.clone(), json);
            }
        }
        if !self.is_v3() {
            let json = json!({"zarr_consolidated_format": 1, "metadata": copies});
            return Ok((CONSOLIDATED[0].to_owned(), json));
        }
        let mut root = self.read_existing("zarr.json")?;
        root["consolidated_metadata"] = inline(copies);
        Ok(("zarr.json".to_owned(), root))
    }

    /// Returns the objects to write so that these arrays have these shapes, in the order in which
    /// to write them. A reader of the root's consolidated metadata sees the old shapes until the
    /// last one is written. If the root has no such metadata, the first object adds it.
    pub fn documents(&self, shapes: &BTreeMap<String, Dims>) -> Result<Vec<Document>> {
        let mut documents = Vec::new();
        let mut of_root = self.consolidated("")?;
        if of_root.is_empty() {
            let (key, json) = self.consolidate()?;
            documents.push(document(key.clone(), &json));
            of_root.push((key, json));
        }
        for (path, shape) in shapes {
            let key = self.array_key(path);
            let mut json = self.read_existing(&key)?;
            json["shape"] = shape.to_vec().into();
            documents.push(document(key, &json));
        }
        let mut consolidated = Vec::new();
        for node in self
            .dataset
            .nodes
            .iter()
            .filter(|node| !node.path.is_empty())
        {
            if node.array().is_none() && shapes.keys().any(|path| below(path, &node.path).is_some())
            {
                consolidated.extend(
                    self.consolidated(&node.path)?
                        .into_iter()
                        .map(|each| (&*node.path, each)),
                );
            }
        }
        consolidated.extend(of_root.into_iter().map(|each| ("", each)));
        for (group, (key, mut json)) in consolidated {
            for (path, shape) in shapes {
                let Some(within) = below(path, group) else {
                    continue;
                };
                let entry = if self.is_v3() {
                    within.to_owned()
                } else {
                    self.array_key(within)
                };
                if let Some(copy) = self
                    .copies(&mut json)
                    .and_then(|copies| copies.get_mut(&entry))
                {
                    copy["shape"] = shape.to_vec().into();
                }
            }
            documents.push(document(key, &json));
        }
        Ok(documents)
    }
}

/// Returns the field of a v3 group that holds these copies.
fn inline(copies: Map<String, Value>) -> Value {
    json!({"kind": "inline", "must_understand": false, "metadata": Value::Object(copies)})
}
