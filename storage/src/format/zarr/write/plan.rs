//! Decides the metadata of each node of a new Zarr store. It follows from the dataset and its
//! original alone, so that all processes that write parts of the store agree on it.
//!
//! The JSON is built here and not by zarrs, which would add and drop fields, and lacks compound
//! types.
//!
//! A node is a group or an array. The original is the Zarr store that is being copied, if there is
//! one.
//!
//! To spell a type or a value is to write it as the JSON of one version. zarrs is the Rust library
//! for Zarr.

use std::collections::HashMap;

use chunkbench_model::data_type::{self as model, DataType};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, DatasetMeta, Node};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;
use serde_json::{Map, Value, json};

use crate::format::zarr::codec_fields;
use crate::format::zarr::data_type::{to_v2, to_v3, unreadable};
use crate::format::zarr::documents::Documents;
use crate::format::zarr::fill;
use crate::format::zarr::keys::KeyEncoding;
use crate::format::zarr::metadata::ZarrMetadata;
use crate::format::zarr::objects::ancestors;
use crate::{Error, Result};

/// The fields that Zarr defines, in either version.
const DEFINED: [&str; 17] = [
    "attributes",
    "chunk_grid",
    "chunk_key_encoding",
    "chunks",
    "codecs",
    "compressor",
    "consolidated_metadata",
    "data_type",
    "dimension_names",
    "dimension_separator",
    "dtype",
    "fill_value",
    "filters",
    "node_type",
    "order",
    "shape",
    "zarr_format",
];

/// The inputs from which the metadata of a new store is derived.
pub(super) struct MetadataPlan<'a> {
    /// The description of all that the new store will hold.
    pub(super) dataset: &'a DatasetMeta,
    /// The new store's version of Zarr.
    pub(super) version: FormatName,
    /// The Zarr store that is being copied, if there is one.
    pub(super) original: Option<&'a Documents>,
    /// The dataset's nodes by path.
    nodes: HashMap<&'a str, &'a Node>,
}

/// The plan for one array.
pub(super) struct PlannedArray {
    /// The array's metadata, without the attributes.
    pub(super) json: Value,
    /// Whether the array is encoded exactly as its original, so that chunks can be copied
    /// unchanged.
    pub(super) can_be_copied: bool,
}

/// Adds the fields of one JSON object to another.
fn merge(json: &mut Value, fields: Value) {
    if let (Some(json), Value::Object(fields)) = (json.as_object_mut(), fields) {
        json.extend(fields);
    }
}

/// Returns a node's attributes as a JSON object. Typed attributes, which Zarr refuses, are left
/// out.
pub(super) fn attributes(node: &Node) -> Map<String, Value> {
    let pairs = node
        .attributes
        .iter()
        .filter_map(|attribute| match &attribute.value {
            AttributeValue::Json(json) => Some((attribute.name.clone(), json.clone())),
            AttributeValue::Typed { .. } => None,
        });
    pairs.collect()
}

impl<'a> MetadataPlan<'a> {
    /// Makes the plan. This lists the original and fetches all its metadata, so that planning a
    /// node later takes no request.
    pub(super) fn new(
        dataset: &'a DatasetMeta,
        version: FormatName,
        original: Option<&'a Documents>,
    ) -> Result<Self> {
        // From here on, looking at the original takes no request.
        if let Some(original) = original {
            original.all()?;
        }
        Ok(Self {
            dataset,
            version,
            original,
            nodes: dataset
                .nodes
                .iter()
                .map(|node| (node.path.as_str(), node))
                .collect(),
        })
    }

    /// Returns a node's metadata, without the attributes.
    pub(super) fn node(&self, node: &Node) -> Result<Value> {
        if node.array().is_some() {
            return Ok(self.array(&node.path)?.json);
        }
        let v3 = self.version == FormatName::Zarr3;
        let mut json = if v3 {
            json!({"zarr_format": 3, "node_type": "group"})
        } else {
            json!({"zarr_format": 2})
        };
        if let Some(original) = self.original {
            let original_json = match original.document(&node.path)? {
                Some(json) => Some(json).filter(|json| json["node_type"] == "group"),
                None => original.json(&node.path, ".zgroup")?,
            };
            merge(
                &mut json,
                self.extensions(&original_json.unwrap_or_default())?,
            );
        }
        Ok(json)
    }

    /// Returns the extensions in the original's metadata, `original_json`. Those are the fields
    /// that Zarr does not define. It fails if there are any and the version changes.
    fn extensions(&self, original_json: &Value) -> Result<Value> {
        let says_nothing =
            |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        let fields = original_json.as_object().into_iter().flatten();
        let fields =
            fields.filter(|(key, value)| !DEFINED.contains(&key.as_str()) && !says_nothing(value));
        let fields: Map<String, Value> = fields
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        match fields.keys().next() {
            Some(key)
                if (original_json["zarr_format"] == 3) != (self.version == FormatName::Zarr3) =>
            {
                Err(Error::invalid(format!(
                    "its metadata has the extension `{key}`, which {} has no place for",
                    self.version
                ))
                .with_fix("keep its version of Zarr"))
            }
            _ => Ok(fields.into()),
        }
    }

    /// Chooses an array's key encoding. An `original` in the same version keeps its own. Otherwise
    /// it is the version's default, except that OME-Zarr images have nested keys in v2 too.
    fn keys(&self, path: &str, original: Option<&ZarrMetadata>) -> KeyEncoding {
        let is_image = |group: &str| {
            self.nodes
                .get(group)
                .is_some_and(|group| group.attribute("multiscales").is_some())
        };
        match original {
            Some(original) => original.keys,
            None if self.version == FormatName::Zarr3 => KeyEncoding {
                lettered: true,
                separator: '/',
            },
            None => KeyEncoding {
                lettered: false,
                separator: if ancestors(path).any(is_image) {
                    '/'
                } else {
                    '.'
                },
            },
        }
    }

    /// Returns an array's type and fill value as JSON. Each keeps the original's spelling if it is
    /// unchanged.
    fn type_and_fill(
        &self,
        array: &ArrayMeta,
        original: Option<&ZarrMetadata>,
    ) -> Result<(Value, Value)> {
        let v2 = self.version == FormatName::Zarr2;
        let data_type = &array.data_type;
        let original = original.filter(|original| original.data_type == *data_type);
        let spelled = match original {
            Some(original) => Some(original.json[if v2 { "dtype" } else { "data_type" }].clone()),
            None if v2 => to_v2(data_type),
            None => to_v3(data_type),
        };
        let fill = match (original, &array.fill) {
            (_, None | Some(model::Value::Null)) if v2 => Some(Value::Null),
            (Some(original), Some(_)) if original.fill()? == array.fill => {
                Some(original.json["fill_value"].clone())
            }
            (_, fill) => fill::spell(
                &fill::or_zero(fill.as_ref(), data_type),
                data_type,
                self.version,
            ),
        };
        spelled.zip(fill).ok_or_else(|| {
            Error::invalid(format!(
                "{} cannot hold its type or its fill value",
                self.version
            ))
        })
    }

    /// Builds the metadata of the array at a path, and decides whether the original's stored chunks
    /// can be copied into it unchanged. They can if the shape, type, chunks, shards and codec stay
    /// the same, and the new version can spell the original's codecs. It fails for a type that we
    /// cannot read, unless the chunks can be copied.
    pub(super) fn array(&self, path: &str) -> Result<PlannedArray> {
        let version = self.version;
        let Some(array) = self.nodes.get(path).and_then(|node| node.array()) else {
            return Err(Error::invalid(format!("there is no array {path}")));
        };
        let original = match self.original {
            Some(original) => original.find_array(path)?,
            None => None,
        };
        let original = original.as_ref();
        let Layout {
            chunks,
            shards,
            codec,
            ..
        } = &array.layout;
        let shape = &array.shape[..];
        let chunks = chunks.as_deref().unwrap_or_default();
        let is_unchanged = |original: &&ZarrMetadata| {
            let earlier = &original.summary.layout;
            original.summary.shape[..] == *shape
                && original.data_type == array.data_type
                && earlier.chunks.as_deref() == Some(chunks)
                && earlier.shards == *shards
                && original.stages().codec() == *codec
        };
        let kept_codecs = original
            .filter(is_unchanged)
            .and_then(|original| codec_fields::kept(array, original, version));
        let can_be_copied = kept_codecs.is_some();
        if !can_be_copied && let DataType::Unknown(name) = &array.data_type {
            return Err(unreadable(name));
        }
        let codecs = match kept_codecs {
            Some(fields) => fields,
            None => codec_fields::new(array, original, version)?,
        };

        let of_this_version = original.filter(|original| original.summary.layout.format == version);
        let (data_type, fill) = self.type_and_fill(array, of_this_version)?;
        let keys = self.keys(path, of_this_version);
        let mut json = if version == FormatName::Zarr2 {
            json!({
                "zarr_format": 2, "shape": shape, "chunks": chunks, "dtype": data_type, "fill_value": fill,
                "dimension_separator": keys.separator,
            })
        } else {
            let encoding = if keys.lettered { "default" } else { "v2" };
            json!({
                "zarr_format": 3, "node_type": "array", "shape": shape, "data_type": data_type, "fill_value": fill,
                "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shards.as_deref().unwrap_or(chunks)}},
                "chunk_key_encoding": {"name": encoding, "configuration": {"separator": keys.separator}},
            })
        };
        merge(&mut json, codecs);
        if version == FormatName::Zarr3 && !array.axes.is_empty() {
            json["dimension_names"] = array
                .axes
                .iter()
                .map(|axis| Some(axis.as_str()).filter(|axis| !axis.is_empty()))
                .collect();
        }
        if let Some(original) = original {
            merge(&mut json, self.extensions(&original.json)?);
        }
        Ok(PlannedArray {
            json,
            can_be_copied,
        })
    }
}
