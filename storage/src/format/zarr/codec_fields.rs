//! The fields of an array's metadata that say how a chunk is encoded: new ones, or the original's.

use chunkbench_model::data_type::{ByteOrder, DataType};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::format::FormatName;
use serde_json::{Value, json};

use crate::Result;
use crate::codec::{self, BLOSC_SHUFFLES, Role};
use crate::format::zarr::data_type::{extension, parts_in, text_codec, unit};
use crate::format::zarr::metadata::Metadata;

/// numcodecs' codecs that v3 has under its prefix: those on bytes, and those on an array's values.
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
const ON_VALUES: [&str; 4] = ["bitround", "delta", "fixedscaleoffset", "quantize"];

/// Codecs in the terms of v3, without those that follow from the type.
#[derive(Default)]
struct Codecs {
    order: Vec<usize>,
    on_values: Vec<Value>,
    on_bytes: Vec<Value>,
}

fn named(name: &str, settings: &Value) -> Value {
    if settings.as_object().is_some_and(serde_json::Map::is_empty) && name == "crc32c" {
        json!({"name": name})
    } else {
        json!({"name": name, "configuration": settings})
    }
}

fn is_big_endian(data_type: &DataType) -> bool {
    !parts_in(ByteOrder::Big, data_type).is_empty()
}

fn is_reversed(order: &[usize]) -> bool {
    order.len() > 1 && order.iter().rev().is_sorted()
}

fn codec_to_v2(codec: &Value) -> Value {
    let (name, settings) = extension(codec);
    let mut settings = settings.as_object().cloned().unwrap_or_default();
    if name == "blosc" {
        settings.shift_remove("typesize");
        let shuffle = BLOSC_SHUFFLES
            .iter()
            .position(|shuffle| settings.get("shuffle") == Some(&json!(shuffle)));
        settings.insert("shuffle".into(), shuffle.unwrap_or(1).into());
    }
    // Older versions of numcodecs refuse this setting of zstd.
    settings.retain(|key, value| key != "checksum" || *value != false);
    settings.insert("id".into(), name.trim_start_matches("numcodecs.").into());
    settings.into()
}

/// The same codec in v3, on values of `size` bytes.
fn codec_to_v3(codec: &Value, size: usize) -> Option<Value> {
    let (id, mut settings) = (codec["id"].as_str()?, codec.as_object()?.clone());
    settings.shift_remove("id");
    Some(match id {
        "crc32c" if codec["location"] != "start" => named(id, &json!({})),
        "gzip" | "zstd" | "blosc" | "shuffle" => {
            let (name, mut settings) = codec::from_zarr(id, codec, size)
                .encoder()?
                .zarr_codec(FormatName::Zarr3)?;
            for key in ["checksum", "blocksize"]
                .into_iter()
                .filter(|key| !codec[key].is_null())
            {
                settings[key] = codec[key].clone();
            }
            named(name, &settings)
        }
        _ => named(&format!("numcodecs.{id}"), &settings.into()),
    })
}

impl Codecs {
    /// Those of a stored array, if both versions have them all and read them alike.
    fn of(
        Metadata {
            json,
            chain,
            data_type,
            ..
        }: &Metadata,
    ) -> Option<Self> {
        let text = text_codec(data_type);
        let all: Vec<Value> = if json["zarr_format"] == 2 {
            let all = json["filters"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&json["compressor"]]);
            let all = all.filter(|codec| !codec.is_null()).skip(text.iter().len());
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
        // zarr-python gives a filter other bytes in v3 than in v2, unless they are little-endian and in C order.
        let is_plain =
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
                || !is_plain
                || has_big_type
                || converts
                || !codecs.on_bytes.is_empty()
            {
                return None;
            }
            codecs.on_values.push(codec);
        }
        Some(codecs).filter(|_| {
            chain.misplaced.is_none() && (chain.order.is_sorted() || is_reversed(&chain.order))
        })
    }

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
            let compressor = filters.pop_if(|last| !on_bytes.is_empty() && last["id"] != "shuffle");
            let (order, filters) = (
                if is_reversed(&order) { "F" } else { "C" },
                Some(filters).filter(|all| !all.is_empty()),
            );
            return json!({"order": order, "filters": filters, "compressor": compressor});
        }
        let bytes = |big: bool| {
            named(
                "bytes",
                &json!({"endian": if big { "big" } else { "little" }}),
            )
        };
        let transpose = (!order.is_sorted()).then(|| named("transpose", &json!({"order": order})));
        let to_bytes = text.map_or_else(
            || bytes(is_big_endian(&array.data_type)),
            |name| named(name, &json!({})),
        );
        let codecs: Vec<Value> = transpose
            .into_iter()
            .chain(on_values)
            .chain([to_bytes])
            .chain(on_bytes)
            .collect();
        if array.layout.shards.is_none() {
            return json!({"codecs": codecs});
        }
        let settings = json!({
            "chunk_shape": array.layout.chunks.as_deref(), "codecs": codecs,
            "index_codecs": [bytes(false), {"name": "crc32c"}], "index_location": "end",
        });
        json!({"codecs": [named("sharding_indexed", &settings)]})
    }
}

/// Whether a stored array's objects would do as they are in the other version.
pub(super) fn are_in_both_versions(array: &Metadata) -> bool {
    array.summary.layout.shards.is_none() && Codecs::of(array).is_some()
}

/// The fields that give an array the very codecs of its original, if the version can spell those.
pub(super) fn kept(array: &ArrayMeta, original: &Metadata, version: FormatName) -> Option<Value> {
    let json = &original.json;
    match (original.summary.layout.format == version, version) {
        (true, FormatName::Zarr2) => {
            let order = if json["order"] == "F" { "F" } else { "C" };
            Some(
                json!({"order": order, "filters": json["filters"], "compressor": json["compressor"]}),
            )
        }
        (true, _) => Some(json!({"codecs": json["codecs"]})),
        (false, _) if matches!(array.data_type, DataType::Unknown(_)) => None,
        (false, _) => Some(Codecs::of(original)?.fields(array, version)),
    }
}

/// Whether we can write new chunks with each of a stored array's own codecs.
pub(super) fn can_be_written(array: &Metadata) -> bool {
    array
        .stages()
        .0
        .iter()
        .all(|stage| stage.encoder().is_some())
        && Codecs::of(array).is_some()
}

/// The original's own fields for new chunks, if the codec has the same name. That name alone would lose such
/// things as zlib's frame, zstd's checksum and the order of the stages.
fn same_codec(array: &ArrayMeta, original: &Metadata, version: FormatName) -> Option<Value> {
    let is_same = (original.summary.layout.format, &original.data_type)
        == (version, &array.data_type)
        && original.summary.shape.len() == array.shape.len()
        && original.stages().codec() == array.layout.codec;
    if !is_same || !can_be_written(original) {
        return None;
    }
    Some(Codecs::of(original)?.fields(array, version))
}

/// The fields for an array's layout, with the checksums and the order of axes that its original has.
pub(super) fn new(
    array: &ArrayMeta,
    original: Option<&Metadata>,
    version: FormatName,
) -> Result<Value> {
    if let Some(fields) = original.and_then(|original| same_codec(array, original, version)) {
        return Ok(fields);
    }
    let chain = original.map(|original| &original.chain);
    let mut codec = array.layout.codec.clone();
    if let Some(earlier) = chain
        .map(|chain| &chain.pipeline)
        .filter(|earlier| earlier.has_checksum())
    {
        let own = earlier
            .0
            .iter()
            .filter(|stage| stage.role() == Role::Checksum)
            .find_map(|it| it.name().parse().ok());
        codec.checksum = codec.checksum.or(own);
        codec = codec::with_checksum(&codec, version);
    }
    let stages = codec::pipeline(&codec, unit(&array.data_type), version)?;
    let spelled = stages
        .encoders()
        .filter_map(|stage| stage.zarr_codec(FormatName::Zarr3));
    let on_bytes = spelled
        .map(|(name, settings)| named(name, &settings))
        .collect();
    let order = chain
        .map(|chain| chain.order.clone())
        .filter(|order| order.len() == array.shape.len());
    Ok(Codecs {
        order: order.unwrap_or_default(),
        on_values: Vec::new(),
        on_bytes,
    }
    .fields(array, version))
}
