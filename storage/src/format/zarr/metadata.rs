//! An array's metadata in either version. It describes any array, also one that we cannot read, so
//! that `inspect` can list it.
//!
//! zarrs parses it, after [`tolerate`] has mended what zarrs refuses and other readers accept.

use chunkbench_model::data_type::{self as model, ByteOrder, DataType};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::Dims;
use serde::Deserialize;
use serde_json::{Value, json};
use zarrs::metadata::v2::ArrayMetadataV2;
use zarrs::metadata::v3::{AdditionalFieldsV3, ArrayMetadataV3, GroupMetadataV3, MetadataV3};
use zarrs::metadata::{ArrayMetadata, ChunkKeySeparator};

use super::chain::{Chain, dims, settings};
use super::data_type::{self, extension, text_codec, unit};
use super::keys::{Census, Keys};
use super::{fill, json, malformed};
use crate::codec::{Pipeline, Role};
use crate::format::ArraySummary;
use crate::{Error, Result};

pub(super) struct Metadata {
    /// As it is stored.
    pub(super) json: Value,
    pub(super) parsed: ArrayMetadata,
    pub(super) summary: ArraySummary,
    pub(super) data_type: DataType,
    pub(super) keys: Keys,
    /// The shape that one object holds: a shard, or a chunk.
    pub(super) object: Dims,
    pub(super) chain: Chain,
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("its metadata is not valid: {why}"))
        .with_fix("check that zarr-python opens it")
}

/// The metadata without what we read ourselves, and with defaults for what early writers left out.
fn tolerate(json: &Value) -> Value {
    let is_ours = |key: &str| ["attributes", "dimension_names"].contains(&key);
    let fields = json
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| !value.is_null() && !is_ours(key));
    let mut plain = Value::Object(
        fields
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    );
    plain["fill_value"] =
        json::word(&json["fill_value"]).map_or_else(|| json["fill_value"].clone(), Value::from);
    if json["zarr_format"] == 3 {
        plain["node_type"] = "array".into();
        return plain;
    }
    plain["order"] = if json["order"] == "F" { "F" } else { "C" }.into();
    let codec = |codec: &Value| {
        (!codec.is_null()).then(|| {
            if codec["id"].is_string() {
                codec.clone()
            } else {
                json!({"id": ""})
            }
        })
    };
    plain["filters"] = json["filters"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(codec)
        .collect();
    plain["compressor"] = codec(&json["compressor"]).into();
    // zarrs has no form for most compound types.
    if !json["dtype"].is_string() {
        plain["dtype"] = "compound".into();
    }
    plain
}

/// What messages call a v2 type that holds no numbers.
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

fn keys_of_v3(array: &ArrayMetadataV3) -> Result<Keys> {
    let (grid, keys) = (array.chunk_grid.name(), array.chunk_key_encoding.name());
    let transformer = array
        .storage_transformers
        .iter()
        .find(|transformer| transformer.must_understand());
    let lacking = [
        ("chunk grid", Some(grid).filter(|&grid| grid != "regular")),
        (
            "chunk key encoding",
            Some(keys).filter(|keys| !["default", "v2"].contains(keys)),
        ),
        ("storage transformer", transformer.map(MetadataV3::name)),
    ];
    if let Some((kind, name)) = lacking
        .into_iter()
        .find_map(|(kind, name)| Some((kind, name?)))
    {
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
    Ok(Keys {
        lettered: keys == "default",
        separator: separator.unwrap_or(if keys == "v2" { '.' } else { '/' }),
    })
}

/// Fails on a field that Zarr does not define, unless it says that a reader may ignore it.
fn check_fields(fields: &AdditionalFieldsV3) -> Result<()> {
    let is_known = |name: &str, value: &Value| name == "consolidated_metadata" || value.is_null();
    let mut needed = fields
        .iter()
        .filter(|(name, field)| field.must_understand() && !is_known(name, field.as_value()));
    needed.next().map_or(Ok(()), |(name, _)| {
        Err(Error::invalid(format!(
            "its metadata has the extension `{name}`, which a reader must understand, and chunkbench does not"
        ))
        .with_fix(
            "write a copy without it; if it is safe to ignore, make it an object with \"must_understand\": false",
        ))
    })
}

/// Fails if a v3 group needs an extension.
pub(super) fn check_group(mut json: Value) -> Result<()> {
    let Some(fields) = json
        .as_object_mut()
        .filter(|fields| fields.get("zarr_format") == Some(&json!(3)))
    else {
        return Ok(());
    };
    fields.retain(|key, _| key != "attributes" && key != "consolidated_metadata");
    check_fields(
        &GroupMetadataV3::deserialize(&json)
            .map_err(invalid)?
            .additional_fields,
    )
}

/// The names in a list such as `dimension_names`, where an axis may have none.
pub(super) fn names(list: &Value) -> Option<Vec<String>> {
    list.as_array().map(|list| {
        list.iter()
            .map(|axis| axis.as_str().unwrap_or_default().to_owned())
            .collect()
    })
}

impl Metadata {
    pub(super) fn parse(json: Value) -> Result<Self> {
        let shape = dims(&json["shape"], "shape")?;
        // An empty array, such as the values of a matrix of zeros, may have empty chunks.
        let least = u64::from(shape.contains(&0));
        let checked = |lengths: &[u64]| {
            let lengths: Dims = lengths.iter().map(|&length| length.max(least)).collect();
            if lengths.len() != shape.len() || lengths.contains(&0) {
                Err(malformed("chunk shape"))
            } else {
                Ok(lengths)
            }
        };
        let mut plain = tolerate(&json);
        let (format, name, data_type, object, keys, mut chain, parsed);
        if json["zarr_format"] == 2 {
            (format, name) = (FormatName::Zarr2, kind_of_v2(&json["dtype"]));
            object = checked(&dims(&json["chunks"], "chunk shape")?)?;
            plain["chunks"] = object[..].into();
            let array = ArrayMetadataV2::deserialize(&plain).map_err(invalid)?;
            let first = array
                .filters
                .iter()
                .flatten()
                .chain(&array.compressor)
                .next();
            data_type = data_type::from_v2(&json["dtype"], first.map_or("", |filter| filter.id()));
            let big_endian = data_type.number().is_some()
                && json["dtype"]
                    .as_str()
                    .is_some_and(|name| name.starts_with('>'));
            chain = Chain::of_v2(&array, unit(&data_type).size(), big_endian)?;
            keys = Keys {
                lettered: false,
                separator: array.dimension_separator.into(),
            };
            parsed = ArrayMetadata::V2(array);
        } else if json["zarr_format"] == 3 {
            (format, name) = (FormatName::Zarr3, extension(&json["data_type"]).0);
            let array = ArrayMetadataV3::deserialize(&plain).map_err(invalid)?;
            let size = unit(&data_type::from_v3(&json["data_type"], ByteOrder::Little)).size();
            chain = Chain::of_v3(&array.codecs, shape.len(), size)?;
            data_type = data_type::from_v3(
                &json["data_type"],
                if chain.is_big_endian() {
                    ByteOrder::Big
                } else {
                    ByteOrder::Little
                },
            );
            keys = keys_of_v3(&array)?;
            object = checked(&dims(
                &extension(&json["chunk_grid"]).1["chunk_shape"],
                "chunk shape",
            )?)?;
            parsed = ArrayMetadata::V3(array);
        } else {
            return Err(malformed("zarr_format"));
        }

        if let Some(shard) = &mut chain.shard {
            shard.chunk = checked(&shard.chunk)?;
        }
        if data_type
            .number()
            .is_some_and(|dtype| fill::parse_number(&json["fill_value"], dtype).is_none())
        {
            return Err(malformed("fill value"));
        }
        let incidental = chain
            .pipeline
            .0
            .iter()
            .filter(|stage| stage.is_incidental())
            .map(|stage| stage.name());
        let transposed = (!chain.order.is_sorted()).then_some("transposed chunks");
        let misplaced = chain.misplaced.as_ref().map(|_| "arrangement of codecs");
        let extras = incidental
            .chain(transposed)
            .chain(misplaced)
            .map(String::from)
            .collect();
        let layout = Layout {
            format,
            encoding: Encoding::Dense,
            chunks: Some(
                chain
                    .shard
                    .as_ref()
                    .map_or(&object, |shard| &shard.chunk)
                    .clone(),
            ),
            shards: chain.shard.as_ref().map(|_| object.clone()),
            codec: chain.pipeline.codec(),
            hdf5_page: None,
        };
        let summary = ArraySummary {
            shape,
            dtype: data_type.number().ok_or_else(|| name.to_owned()),
            layout,
            extras,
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

    /// Fails if the array needs an extension.
    pub(super) fn check_extensions(&self) -> Result<()> {
        if let ArrayMetadata::V3(array) = &self.parsed {
            check_fields(&array.additional_fields)
        } else {
            Ok(())
        }
    }

    /// Whether it is a v2 array that does not say how its keys are separated.
    pub(super) fn omits_separator(&self) -> bool {
        self.json["zarr_format"] == 2 && self.json["dimension_separator"].is_null()
    }

    /// The smallest piece that we can fetch: a chunk, or a whole shard if we cannot use its index.
    pub(super) fn piece(&self) -> &Dims {
        self.chain
            .shard
            .as_ref()
            .filter(|shard| shard.indexed)
            .map_or(&self.object, |shard| &shard.chunk)
    }

    pub(super) fn census(&self) -> Census {
        Census::new(self.keys, grid_shape(&self.summary.shape, &self.object))
    }

    /// The stages between a chunk's values and its stored bytes. For other values than numbers, those
    /// leave out the byte order and the framing of texts, which go by the type.
    pub(super) fn stages(&self) -> Pipeline {
        let mut stages = self.chain.pipeline.clone();
        if self.data_type.number().is_none() {
            stages.0.retain(|stage| {
                stage.role() != Role::ByteOrder && Some(stage.name()) != text_codec(&self.data_type)
            });
        }
        stages
    }

    /// `None` if it is null.
    pub(super) fn fill(&self) -> Result<Option<model::Value>> {
        let parse = |json| {
            fill::parse(json, &self.data_type)
                .map(model::Value::Bytes)
                .ok_or_else(|| malformed("fill value"))
        };
        Some(&self.json["fill_value"])
            .filter(|json| !json.is_null())
            .map(parse)
            .transpose()
    }

    pub(super) fn describe(&self) -> Result<ArrayMeta> {
        let ArraySummary { shape, layout, .. } = &self.summary;
        let axes = names(&self.json["dimension_names"])
            .filter(|axes| axes.iter().any(|axis| !axis.is_empty()));
        let axes = axes
            .filter(|_| layout.format == FormatName::Zarr3)
            .unwrap_or_default();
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
