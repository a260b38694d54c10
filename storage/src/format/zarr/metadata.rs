//! Parses a Zarr array's metadata in either version. It accepts any valid array, also one whose
//! values we cannot read, so that `inspect` can list it.
//!
//! zarrs does the parsing. [`normalize_for_zarrs`] first mends what zarrs refuses and other readers
//! accept.
//!
//! zarrs is the Rust library for Zarr. A stage is one step of encoding a chunk, such as a shuffle
//! or a compressor. A census sorts the names in an array's folder, to notice misnamed chunks.
//!
//! An object is what one key of the store holds. A document is an object with metadata, such as
//! `.zarray`. Our model is the description of datasets and values that all formats share, from the
//! crate `chunkbench_model`.

use chunkbench_model::data_type::{self as model, ByteOrder, DataType};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::Dims;
use serde::Deserialize;
use serde_json::{Value, json};
use zarrs::metadata::v2::ArrayMetadataV2;
use zarrs::metadata::v3::{AdditionalFieldsV3, ArrayMetadataV3, GroupMetadataV3};
use zarrs::metadata::{ArrayMetadata, ChunkKeySeparator};

use super::chain::{CodecChain, dims, settings};
use super::data_type::{self, extension, text_codec, unit};
use super::keys::{FolderCensus, KeyEncoding};
use super::{fill, json, malformed};
use crate::codec::{Pipeline, Role};
use crate::format::ArraySummary;
use crate::{Error, Result};

/// One array's metadata, both as it is stored and as we interpret it.
pub(super) struct ZarrMetadata {
    /// The document as it is stored.
    pub(super) json: Value,
    /// The document as zarrs parsed it.
    pub(super) parsed: ArrayMetadata,
    /// The array's shape, type of numbers and layout.
    pub(super) summary: ArraySummary,
    /// The type of its values, which need not be numbers.
    pub(super) data_type: DataType,
    /// How the keys of its chunks or shards are spelled.
    pub(super) keys: KeyEncoding,
    /// The shape that one object holds: a shard, or a chunk.
    pub(super) object: Dims,
    /// The array's codecs.
    pub(super) chain: CodecChain,
}

/// Returns the error for metadata that zarrs cannot parse.
fn invalid(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("its metadata is not valid: {why}"))
        .with_fix("check that zarr-python opens it")
}

/// Prepares metadata for zarrs. It drops the fields that we read ourselves, and adds defaults for
/// those that early writers left out.
fn normalize_for_zarrs(json: &Value) -> Value {
    let is_ours = |key: &str| ["attributes", "dimension_names"].contains(&key);
    let fields = json
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| !value.is_null() && !is_ours(key));
    let mut normalized = Value::Object(
        fields
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    );
    normalized["fill_value"] =
        json::word(&json["fill_value"]).map_or_else(|| json["fill_value"].clone(), Value::from);
    if json["zarr_format"] == 3 {
        normalized["node_type"] = "array".into();
        return normalized;
    }
    normalized["order"] = if json["order"] == "F" { "F" } else { "C" }.into();
    // Drop a null codec. A codec without a name gets an empty name, so that the metadata still
    // parses and only decoding fails.
    let codec = |codec: &Value| {
        if codec.is_null() {
            None
        } else if codec["id"].is_string() {
            Some(codec.clone())
        } else {
            Some(json!({"id": ""}))
        }
    };
    normalized["filters"] = json["filters"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(codec)
        .collect();
    normalized["compressor"] = codec(&json["compressor"]).into();
    // zarrs has no form for most compound types.
    if !json["dtype"].is_string() {
        normalized["dtype"] = "compound".into();
    }
    normalized
}

/// Returns the name that messages use for a v2 type that holds no numbers.
fn kind_of_v2(dtype: &Value) -> &str {
    let name = dtype.as_str().unwrap_or("-");
    match name.trim_start_matches(['<', '>', '|', '=']).chars().next() {
        _ if !dtype.is_string() => "compound",
        Some('U' | 'S' | 'O') => "string",
        Some('b') => "bool",
        Some('c') => "complex",
        Some('M' | 'm') => "datetime",
        _ => name,
    }
}

/// Returns the key encoding of a v3 array. It fails if an extension that we lack decides where
/// chunks lie.
fn keys_of_v3(array: &ArrayMetadataV3) -> Result<KeyEncoding> {
    let grid = array.chunk_grid.name();
    let keys = array.chunk_key_encoding.name();
    let transformer = array
        .storage_transformers
        .iter()
        .find(|transformer| transformer.must_understand());
    let lacking = if grid != "regular" {
        Some(("chunk grid", grid))
    } else if !["default", "v2"].contains(&keys) {
        Some(("chunk key encoding", keys))
    } else {
        transformer.map(|transformer| ("storage transformer", transformer.name()))
    };
    if let Some((kind, name)) = lacking {
        return Err(Error::invalid(format!(
            "it uses a Zarr extension that chunkbench lacks: the {kind} `{name}`"
        ))
        .with_fix("copy it to an array with regular chunks and default keys"));
    }
    let separator = Option::<ChunkKeySeparator>::deserialize(
        &settings(array.chunk_key_encoding.configuration())["separator"],
    );
    let separator = separator
        .map_err(|_| malformed("separator"))?
        .map(char::from);
    Ok(KeyEncoding {
        lettered: keys == "default",
        separator: separator.unwrap_or(if keys == "v2" { '.' } else { '/' }),
    })
}

/// Fails on a field that Zarr does not define, unless the field says that readers may ignore it.
pub(super) fn check_fields(fields: &AdditionalFieldsV3) -> Result<()> {
    let is_known = |name: &str, value: &Value| name == "consolidated_metadata" || value.is_null();
    let mut needed = fields
        .iter()
        .filter(|(name, field)| field.must_understand() && !is_known(name, field.as_value()));
    let Some((name, _)) = needed.next() else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "its metadata has the extension `{name}`, which a reader must understand, and chunkbench does not"
    ))
    .with_fix(
        "write a copy without it; if it is safe to ignore, make it an object with \"must_understand\": false",
    ))
}

/// Fails if a v3 group's metadata is not valid, or has an extension that readers must understand.
pub(super) fn check_group(mut json: Value) -> Result<()> {
    let Some(fields) = json
        .as_object_mut()
        .filter(|fields| fields.get("zarr_format") == Some(&json!(3)))
    else {
        return Ok(());
    };
    fields.retain(|key, _| key != "attributes" && key != "consolidated_metadata");
    let group = GroupMetadataV3::deserialize(&json).map_err(invalid)?;
    check_fields(&group.additional_fields)
}

/// Returns the names in a list such as `dimension_names`. An axis without a name gets an empty one.
pub(super) fn names(list: &Value) -> Option<Vec<String>> {
    list.as_array().map(|list| {
        list.iter()
            .map(|axis| axis.as_str().unwrap_or_default().to_owned())
            .collect()
    })
}

impl ZarrMetadata {
    /// Parses the contents of an array's `.zarray` or `zarr.json`.
    pub(super) fn parse(json: Value) -> Result<Self> {
        let shape = dims(&json["shape"], "shape")?;
        // An empty array, such as the values of a matrix of zeros, may have chunks of length 0.
        // Those lengths are raised to 1. In any other array they are an error.
        let min_length = u64::from(shape.contains(&0));
        let checked_chunk = |lengths: &[u64]| {
            let lengths: Dims = lengths
                .iter()
                .map(|&length| length.max(min_length))
                .collect();
            if lengths.len() != shape.len() || lengths.contains(&0) {
                Err(malformed("chunk shape"))
            } else {
                Ok(lengths)
            }
        };
        let mut normalized = normalize_for_zarrs(&json);
        // Each version's branch sets all of these. `name` is the type's name in messages.
        let (format, name, data_type, object, keys, mut chain, parsed);
        if json["zarr_format"] == 2 {
            format = FormatName::Zarr2;
            name = kind_of_v2(&json["dtype"]);
            object = checked_chunk(&dims(&json["chunks"], "chunk shape")?)?;
            normalized["chunks"] = object[..].into();
            let array = ArrayMetadataV2::deserialize(&normalized).map_err(invalid)?;
            let filters = array.filters.iter().flatten();
            let first = filters.chain(&array.compressor).next();
            data_type = data_type::from_v2(&json["dtype"], first.map_or("", |filter| filter.id()));
            let big_endian = data_type.number().is_some()
                && json["dtype"]
                    .as_str()
                    .is_some_and(|name| name.starts_with('>'));
            chain = CodecChain::of_v2(&array, unit(&data_type).size(), big_endian)?;
            keys = KeyEncoding {
                lettered: false,
                separator: array.dimension_separator.into(),
            };
            parsed = ArrayMetadata::V2(array);
        } else if json["zarr_format"] == 3 {
            format = FormatName::Zarr3;
            name = extension(&json["data_type"]).0;
            let array = ArrayMetadataV3::deserialize(&normalized).map_err(invalid)?;
            let size = unit(&data_type::from_v3(&json["data_type"], ByteOrder::Little)).size();
            chain = CodecChain::of_v3(&array.codecs, shape.len(), size)?;
            let order = if chain.is_big_endian() {
                ByteOrder::Big
            } else {
                ByteOrder::Little
            };
            data_type = data_type::from_v3(&json["data_type"], order);
            keys = keys_of_v3(&array)?;
            let (_, grid) = extension(&json["chunk_grid"]);
            object = checked_chunk(&dims(&grid["chunk_shape"], "chunk shape")?)?;
            parsed = ArrayMetadata::V3(array);
        } else {
            return Err(malformed("zarr_format"));
        }

        if let Some(shard) = &mut chain.shard {
            shard.chunk = checked_chunk(&shard.chunk)?;
        }
        if data_type
            .number()
            .is_some_and(|dtype| fill::parse_number(&json["fill_value"], dtype).is_none())
        {
            return Err(malformed("fill value"));
        }
        // An incidental stage, such as a checksum or a byte order, is one that a copy made for a
        // benchmark would lack. `extras` names all such properties for the user.
        let incidental = chain
            .pipeline
            .0
            .iter()
            .filter(|stage| stage.is_incidental());
        let mut extras: Vec<String> = incidental.map(|stage| stage.name().to_owned()).collect();
        if !chain.order.is_sorted() {
            extras.push("transposed chunks".into());
        }
        if chain.misplaced.is_some() {
            extras.push("arrangement of codecs".into());
        }
        let chunk = chain.shard.as_ref().map_or(&object, |shard| &shard.chunk);
        let layout = Layout {
            format,
            encoding: Encoding::Dense,
            chunks: Some(chunk.clone()),
            shards: chain.shard.as_ref().map(|_| object.clone()),
            codec: chain.pipeline.codec(),
            hdf5_page: None,
        };
        let summary = ArraySummary {
            shape,
            dtype: data_type.number().ok_or_else(|| name.to_owned()),
            layout,
            extras,
            unlimited_axes: Vec::new(),
        };
        Ok(Self {
            json,
            parsed,
            summary,
            data_type,
            keys,
            object,
            chain,
        })
    }

    /// Returns whether it is a v2 array that does not say how its keys are separated.
    pub(super) fn omits_separator(&self) -> bool {
        self.json["zarr_format"] == 2 && self.json["dimension_separator"].is_null()
    }

    /// Returns the shape of the smallest piece that we can fetch: a chunk, or a whole shard if we
    /// cannot use its index.
    pub(super) fn piece(&self) -> &Dims {
        self.chain
            .shard
            .as_ref()
            .filter(|shard| shard.indexed)
            .map_or(&self.object, |shard| &shard.chunk)
    }

    /// Returns an empty census, with which to check the names in the array's folder.
    pub(super) fn census(&self) -> FolderCensus {
        FolderCensus::new(self.keys, grid_shape(&self.summary.shape, &self.object))
    }

    /// Returns the stages between a chunk's values and its stored bytes. For types other than
    /// numbers, two stages are left out: the byte order, and the codec that turns texts into bytes.
    /// `chunk.rs` does that work.
    pub(super) fn stages(&self) -> Pipeline {
        let mut stages = self.chain.pipeline.clone();
        if self.data_type.number().is_none() {
            stages.0.retain(|stage| {
                stage.role() != Role::ByteOrder && Some(stage.name()) != text_codec(&self.data_type)
            });
        }
        stages
    }

    /// Returns the fill value, or `None` if there is none and unwritten values read as zeros.
    pub(super) fn fill(&self) -> Result<Option<model::Value>> {
        let json = &self.json["fill_value"];
        if json.is_null() && !matches!(self.data_type, DataType::Time(..)) {
            return Ok(None);
        }
        let bytes = fill::parse(json, &self.data_type).ok_or_else(|| malformed("fill value"))?;
        Ok(Some(model::Value::Bytes(bytes.into())))
    }

    /// Returns the array's metadata in our model, which is the same for all formats.
    pub(super) fn describe(&self) -> Result<ArrayMeta> {
        let ArraySummary { shape, layout, .. } = &self.summary;
        let mut axes = names(&self.json["dimension_names"]).unwrap_or_default();
        if layout.format != FormatName::Zarr3 || axes.iter().all(String::is_empty) {
            axes.clear();
        }
        if !axes.is_empty() && axes.len() != shape.len() {
            return Err(malformed("dimension_names"));
        }
        Ok(ArrayMeta {
            shape: shape.clone(),
            max_shape: None,
            axes,
            data_type: self.data_type.clone(),
            fill: self.fill()?,
            layout: Layout {
                codec: self.stages().codec(),
                ..layout.clone()
            },
        })
    }
}
