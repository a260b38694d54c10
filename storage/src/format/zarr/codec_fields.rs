//! Builds the fields of a new Zarr array's metadata that name its codecs: `order`, `filters` and
//! `compressor` in v2, and `codecs` in v3. They come from a layout, or from the original array that
//! is being copied, which may have the other version.
//!
//! The framing of texts is the codec that turns variable-length texts into bytes, such as
//! `vlen-utf8`.
//!
//! To spell a codec is to write it as the JSON of one version. A layout is the chunks, shards and
//! codec that were chosen for the new array.

use chunkbench_model::codec::BloscShuffle;
use chunkbench_model::data_type::{ByteOrder, DataType};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::format::FormatName;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;
use crate::codec::{self, Role};
use crate::format::zarr::data_type::{extension, parts_in, text_codec, unit};
use crate::format::zarr::metadata::ZarrMetadata;

/// The codecs on bytes that v3 has under the prefix `numcodecs.`.
const ON_BYTES: [&str; 9] = [
    "adler32",
    "bz2",
    "crc32",
    "fletcher32",
    "jenkins_lookup3",
    "lz4",
    "lzma",
    "shuffle",
    "zlib",
];
/// The codecs on values (filters) that v3 has under the prefix `numcodecs.`.
const ON_VALUES: [&str; 4] = ["bitround", "delta", "fixedscaleoffset", "quantize"];

/// An array's codecs in a form from which the fields of either version can be built. Each codec is
/// spelled as in v3. The byte order and the framing of texts are left out, since they follow from
/// the type.
#[derive(Default)]
struct PortableCodecs {
    /// The array's axes in the order in which a chunk stores them.
    order: Vec<usize>,
    /// The codecs that come before the values are turned into bytes.
    on_values: Vec<Value>,
    /// The codecs that come after that, such as a compressor.
    on_bytes: Vec<Value>,
}

/// Returns a v3 codec as JSON.
fn v3_codec(name: &str, settings: &Value) -> Value {
    if settings.as_object().is_some_and(serde_json::Map::is_empty) && name == "crc32c" {
        json!({"name": name})
    } else {
        json!({"name": name, "configuration": settings})
    }
}

/// Returns whether an order of axes is Fortran's.
fn is_reversed(order: &[usize]) -> bool {
    order.len() > 1 && order.iter().rev().is_sorted()
}

/// Spells a v3 codec as v2 does.
fn codec_to_v2(codec: &Value) -> Value {
    let (name, settings) = extension(codec);
    let mut settings = settings.as_object().cloned().unwrap_or_default();
    if name == "blosc" {
        settings.shift_remove("typesize");
        let name = settings.get("shuffle").filter(|name| name.is_string());
        let shuffle = name.and_then(|name| BloscShuffle::deserialize(name).ok());
        let code = shuffle.unwrap_or(BloscShuffle::Bytes) as u32;
        settings.insert("shuffle".into(), code.into());
    }
    // Drop `"checksum": false`, which is zstd's default. Older versions of numcodecs refuse that
    // setting.
    settings.retain(|key, value| key != "checksum" || *value != false);
    settings.insert("id".into(), name.trim_start_matches("numcodecs.").into());
    settings.into()
}

/// Spells a v2 codec as v3 does, for values of `size` bytes. The result is `None` if the JSON is no
/// codec, or we cannot translate its settings.
fn codec_to_v3(codec: &Value, size: usize) -> Option<Value> {
    let id = codec["id"].as_str()?;
    let mut settings = codec.as_object()?.clone();
    settings.shift_remove("id");
    Some(match id {
        "crc32c" if codec["location"] != "start" => v3_codec(id, &json!({})),
        "gzip" | "zstd" | "blosc" | "shuffle" => {
            let (name, mut settings) = codec::from_zarr(id, codec, size)
                .encoder()?
                .zarr_codec(FormatName::Zarr3)?;
            for key in ["checksum", "blocksize"] {
                if !codec[key].is_null() {
                    settings[key] = codec[key].clone();
                }
            }
            v3_codec(name, &settings)
        }
        _ => v3_codec(&format!("numcodecs.{id}"), &settings.into()),
    })
}

impl PortableCodecs {
    /// Returns the codecs of a stored array. The result is `None` unless both versions have them
    /// all, and read them alike.
    fn of(metadata: &ZarrMetadata) -> Option<Self> {
        let ZarrMetadata {
            json,
            chain,
            data_type,
            ..
        } = metadata;
        let text = text_codec(data_type);
        let all: Vec<Value> = if json["zarr_format"] == 2 {
            let filters = json["filters"].as_array().into_iter().flatten();
            let all = filters
                .chain([&json["compressor"]])
                .filter(|codec| !codec.is_null());
            // The first filter of an array of texts is their framing.
            let all = all.skip(usize::from(text.is_some()));
            all.map(|codec| codec_to_v3(codec, unit(data_type).size()))
                .collect::<Option<_>>()?
        } else {
            let is_implied =
                |name| ["transpose", "bytes", "endian"].contains(&name) || Some(name) == text;
            json["codecs"]
                .as_array()?
                .iter()
                .filter(|codec| !is_implied(extension(codec).0))
                .cloned()
                .collect()
        };
        let mut codecs = Self {
            order: chain.order.clone(),
            ..Self::default()
        };
        // zarr-python gives a filter other bytes in v3 than in v2, unless they are little-endian
        // and in C order.
        let is_little_endian_c_order =
            data_type.number().is_some() && !chain.is_big_endian() && chain.order.is_sorted();
        for codec in all {
            let (name, settings) = extension(&codec);
            let name = name.trim_start_matches("numcodecs.");
            if ON_BYTES.contains(&name) || ["blosc", "crc32c", "gzip", "zstd"].contains(&name) {
                codecs.on_bytes.push(codec);
                continue;
            }
            let has_big_type = ["dtype", "astype"].iter().any(|key| {
                settings[key]
                    .as_str()
                    .is_some_and(|name| name.starts_with('>'))
            });
            let converts = name == "quantize"
                && !settings["astype"].is_null()
                && settings["astype"] != settings["dtype"];
            if !ON_VALUES.contains(&name)
                || !is_little_endian_c_order
                || has_big_type
                || converts
                || !codecs.on_bytes.is_empty()
            {
                return None;
            }
            codecs.on_values.push(codec);
        }
        let v2_has_order = chain.order.is_sorted() || is_reversed(&chain.order);
        (chain.misplaced.is_none() && v2_has_order).then_some(codecs)
    }

    /// Returns the metadata fields that give an array these codecs in one version.
    fn fields(self, array: &ArrayMeta, version: FormatName) -> Value {
        let Self {
            order,
            on_values,
            on_bytes,
        } = self;
        let text = text_codec(&array.data_type);
        if version == FormatName::Zarr2 {
            let mut filters: Vec<Value> = text.map(|id| json!({"id": id})).into_iter().collect();
            filters.extend(on_values.iter().chain(&on_bytes).map(codec_to_v2));
            // v2 has a list of filters and one compressor. The last codec becomes the compressor if
            // it works on bytes and is no shuffle.
            let compressor = filters.pop_if(|last| !on_bytes.is_empty() && last["id"] != "shuffle");
            let order = if is_reversed(&order) { "F" } else { "C" };
            let filters = if filters.is_empty() {
                None
            } else {
                Some(filters)
            };
            return json!({"order": order, "filters": filters, "compressor": compressor});
        }
        let bytes_codec = |endian: &str| v3_codec("bytes", &json!({"endian": endian}));
        let mut codecs = Vec::new();
        if !order.is_sorted() {
            codecs.push(v3_codec("transpose", &json!({"order": order})));
        }
        codecs.extend(on_values);
        codecs.push(match text {
            Some(name) => v3_codec(name, &json!({})),
            None if parts_in(ByteOrder::Big, &array.data_type).is_empty() => bytes_codec("little"),
            None => bytes_codec("big"),
        });
        codecs.extend(on_bytes);
        if array.layout.shards.is_none() {
            return json!({"codecs": codecs});
        }
        let settings = json!({
            "chunk_shape": array.layout.chunks.as_deref(), "codecs": codecs,
            "index_codecs": [bytes_codec("little"), {"name": "crc32c"}],
            "index_location": "end",
        });
        json!({"codecs": [v3_codec("sharding_indexed", &settings)]})
    }
}

/// Returns whether the other version could use a stored array's chunks unchanged.
pub(super) fn are_in_both_versions(array: &ZarrMetadata) -> bool {
    array.summary.layout.shards.is_none() && PortableCodecs::of(array).is_some()
}

/// Returns the fields that give a new array exactly the codecs of its original, so that the stored
/// chunks can be copied unchanged. The result is `None` if `version` cannot spell those codecs.
pub(super) fn kept(
    array: &ArrayMeta,
    original: &ZarrMetadata,
    version: FormatName,
) -> Option<Value> {
    let json = &original.json;
    if original.summary.layout.format != version {
        if matches!(array.data_type, DataType::Unknown(_)) {
            return None;
        }
        return Some(PortableCodecs::of(original)?.fields(array, version));
    }
    if version == FormatName::Zarr2 {
        let order = if json["order"] == "F" { "F" } else { "C" };
        Some(json!({"order": order, "filters": json["filters"], "compressor": json["compressor"]}))
    } else {
        Some(json!({"codecs": json["codecs"]}))
    }
}

/// Returns whether we can write new chunks with each of a stored array's own codecs.
pub(super) fn can_be_written(array: &ZarrMetadata) -> bool {
    let stages = array.stages();
    stages.0.iter().all(|stage| stage.encoder().is_some()) && PortableCodecs::of(array).is_some()
}

/// Returns the fields with the original's own codecs, for an array whose chunks change while its
/// codec stays. The result is `None` if the version, the type or the codec changes, or if we cannot
/// encode with the original's codecs.
///
/// A layout knows a codec only by a short name, such as `zstd:3`. Building the fields from that
/// name would lose details, such as zlib's frame, zstd's checksum and the order of the codecs.
fn same_codec(array: &ArrayMeta, original: &ZarrMetadata, version: FormatName) -> Option<Value> {
    let is_same = original.summary.layout.format == version
        && original.data_type == array.data_type
        && original.summary.shape.len() == array.shape.len()
        && original.stages().codec() == array.layout.codec;
    if !is_same || !can_be_written(original) {
        return None;
    }
    Some(PortableCodecs::of(original)?.fields(array, version))
}

/// Returns the fields for an array's new layout. They keep the original's checksum and order of
/// axes.
pub(super) fn new(
    array: &ArrayMeta,
    original: Option<&ZarrMetadata>,
    version: FormatName,
) -> Result<Value> {
    if let Some(fields) = original.and_then(|original| same_codec(array, original, version)) {
        return Ok(fields);
    }
    let chain = original.map(|original| &original.chain);
    let mut codec = array.layout.codec.clone();
    if let Some(earlier) = chain.map(|chain| &chain.pipeline)
        && earlier.has_checksum()
    {
        let own = earlier
            .0
            .iter()
            .filter(|stage| stage.role() == Role::Checksum)
            .find_map(|stage| stage.name().parse().ok());
        codec.checksum = codec.checksum.or(own);
        codec = codec::with_checksum(&codec, version);
    }
    let stages = codec::pipeline(&codec, unit(&array.data_type), version)?;
    let spelled = stages
        .encoders()
        .filter_map(|stage| stage.zarr_codec(FormatName::Zarr3));
    let on_bytes = spelled
        .map(|(name, settings)| v3_codec(name, &settings))
        .collect();
    let order = chain
        .map(|chain| chain.order.clone())
        .filter(|order| order.len() == array.shape.len());
    let codecs = PortableCodecs {
        order: order.unwrap_or_default(),
        on_values: Vec::new(),
        on_bytes,
    };
    Ok(codecs.fields(array, version))
}
