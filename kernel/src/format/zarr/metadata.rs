//! An array's metadata in either version, as our stages. It describes any array, also one that we
//! cannot read, so that `inspect` can list it.

use chunkbench_model::shape::{Dims, MAX_AXES};
use serde_json::Value;

use crate::codec::{self, Pipeline, Role};
use crate::format::ArraySummary;
use crate::{Error, Result};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::{Encoding, FormatName, Layout};

/// The most codecs in one list.
const MAX_CODECS: usize = 16;

/// How the index of an object in the grid becomes its key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Keys {
    /// Whether it starts with `c`, as by default in v3.
    pub(super) lettered: bool,
    pub(super) separator: char,
}

impl Keys {
    pub(super) fn key(self, prefix: &str, cell: &[u64]) -> String {
        use std::fmt::Write;
        let mut key = String::with_capacity(prefix.len() + 24);
        key.push_str(prefix);
        key.extend((!prefix.is_empty()).then_some('/').into_iter().chain(self.lettered.then_some('c')));
        for (axis, index) in cell.iter().enumerate() {
            key.extend((self.lettered || axis > 0).then_some(self.separator));
            let _ = write!(key, "{index}");
        }
        key
    }
}

pub(super) struct Shard {
    pub(super) chunk: Dims,
    /// The array's axes in the order in which the index lists chunks.
    pub(super) order: Vec<usize>,
    /// Whether its index gives ranges of the object. If not, only zarrs can read it, and whole.
    pub(super) indexed: bool,
    pub(super) index_at_start: bool,
    pub(super) index: Pipeline,
}

/// The codecs of an array.
#[derive(Default)]
pub(super) struct Chain {
    /// The array's axes in the order in which a chunk stores them.
    pub(super) order: Vec<usize>,
    pub(super) shard: Option<Shard>,
    /// The stages of a chunk, inside the shard if there is one.
    pub(super) pipeline: Pipeline,
    /// For v3, the codecs that turn the smallest piece that we can fetch into its stored bytes.
    pub(super) chunk_codecs: Vec<Value>,
    /// A codec in a place where we do not expect it.
    misplaced: Option<String>,
}

pub(super) struct Metadata {
    pub(super) meta: ArraySummary,
    pub(super) keys: Keys,
    /// The shape that one object holds: a shard, or a chunk.
    pub(super) object: Dims,
    pub(super) chain: Chain,
    pub(super) fill: [u8; 8],
}

/// Parses JSON as Python writes it, where attributes may hold a bare `NaN` or `Infinity`.
pub(crate) fn parse_json(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes).or_else(|error| {
        let text = String::from_utf8_lossy(bytes).replace("\\\\", "\\u005c").replace("\\\"", "\\u0022");
        let quote = |outside: &str| {
            outside.replace("NaN", "\"NaN\"").replace("Infinity", "\"Infinity\"").replace("-\"Inf", "\"-Inf")
        };
        let pieces = text
            .split('"')
            .enumerate()
            .map(|(place, piece)| if place % 2 == 0 { quote(piece) } else { piece.to_owned() });
        serde_json::from_str(pieces.collect::<Vec<_>>().join("\"").trim_start_matches('\u{feff}')).or(Err(error))
    })
}

fn malformed(what: &str) -> Error {
    Error::invalid(format!("its metadata has no valid {what}")).with_fix("check that zarr-python opens it")
}

fn dims(value: &Value, what: &str) -> Result<Dims> {
    let lengths = value.as_array().ok_or_else(|| malformed(what))?;
    if lengths.len() > MAX_AXES {
        return Err(Error::invalid(format!("its {what} has {} axes, over the limit of {MAX_AXES}", lengths.len()))
            .with_fix("check that its metadata is not damaged"));
    }
    lengths.iter().map(Value::as_u64).collect::<Option<_>>().ok_or_else(|| malformed(what))
}

/// A v2 type such as `>f4`: ours, and whether it is big-endian.
fn typestr(value: &Value) -> std::result::Result<(Dtype, bool), String> {
    let text = value.as_str().ok_or("compound")?;
    let bare = text.trim_start_matches(['<', '>', '|', '=']);
    let dtype = bare.parse::<Dtype>().map_err(|_| match bare.chars().next() {
        Some('U' | 'S' | 'O') => "string",
        Some('b') => "bool",
        Some('c') => "complex",
        Some('M' | 'm') => "datetime",
        _ => text,
    })?;
    Ok((dtype, text.starts_with('>')))
}

/// A v3 extension is an object with a name and settings, or its name alone.
pub(super) fn extension(value: &Value) -> (&str, &Value) {
    (value.as_str().or(value["name"].as_str()).unwrap_or_default(), &value["configuration"])
}

impl Chain {
    /// The first codec that needs zarrs.
    pub(super) fn foreign(&self) -> Option<String> {
        let mut stages = self.pipeline.0.iter();
        self.misplaced
            .clone()
            .or_else(|| stages.find(|stage| stage.role() == Role::Foreign).map(|stage| stage.name().to_owned()))
    }

    fn add_v3(&mut self, codecs: &Value, size: usize) -> Result<()> {
        let codecs = codecs.as_array().filter(|codecs| (1..=MAX_CODECS).contains(&codecs.len()));
        let codecs = codecs.ok_or_else(|| malformed("list of codecs"))?;
        if self.shard.is_none() {
            self.chunk_codecs.clone_from(codecs);
        }
        for (place, (name, settings)) in codecs.iter().map(extension).enumerate() {
            match name {
                "transpose" => {
                    let order: Vec<usize> =
                        dims(&settings["order"], "order")?.iter().map(|&axis| axis as usize).collect();
                    if order.len() != self.order.len() || !(0..order.len()).all(|axis| order.contains(&axis)) {
                        return Err(malformed("order"));
                    }
                    if self.pipeline.0.iter().any(|stage| stage.role() != Role::Rounding) {
                        self.misplaced = Some(name.to_owned());
                    }
                    self.order = order.iter().map(|&axis| self.order[axis]).collect();
                }
                "bytes" | "endian" => {
                    self.pipeline.0.extend((settings["endian"] == "big").then_some(codec::big_endian(size)));
                }
                "sharding_indexed" if self.shard.is_some() => {
                    self.misplaced = Some(format!("nested {name}"));
                    self.add_v3(&settings["codecs"], size)?;
                }
                "sharding_indexed" => self.add_shard(settings, &codecs[..place], place + 1 == codecs.len(), size)?,
                _ => self.pipeline.0.push(codec::from_zarr(name, settings, size)),
            }
        }
        Ok(())
    }

    /// Adds the sharding codec, which comes after `before`, and perhaps last.
    fn add_shard(&mut self, settings: &Value, before: &[Value], last: bool, size: usize) -> Result<()> {
        let lengths = dims(&settings["chunk_shape"], "inner chunk shape")?;
        if lengths.len() != self.order.len() {
            return Err(malformed("inner chunk shape"));
        }
        // After a transpose, the lengths are in its order.
        let mut chunk = lengths.clone();
        self.order.iter().zip(lengths).for_each(|(&axis, length)| chunk[axis] = length);
        let mut index = Self::default();
        let plain_index = index.add_v3(&settings["index_codecs"], 8).is_ok()
            && index.shard.is_none()
            && index.pipeline.0.iter().all(|stage| stage.is_incidental());
        let indexed = plain_index && last && self.pipeline.0.is_empty();
        if indexed {
            self.chunk_codecs =
                before.iter().chain(settings["codecs"].as_array().into_iter().flatten()).cloned().collect();
        } else {
            self.misplaced = Some("sharding_indexed".to_owned());
        }
        let (order, index_at_start) = (self.order.clone(), settings["index_location"] == "start");
        self.shard = Some(Shard { chunk, order, indexed, index_at_start, index: index.pipeline });
        self.add_v3(&settings["codecs"], size)
    }
}

fn fill(value: &Value, dtype: Dtype) -> Result<[u8; 8]> {
    let mut bytes = [0; 8];
    let whole = value.as_i64().map(|n| n as u64).or(value.as_u64()).filter(|_| dtype.kind() != 'f');
    let bits = value.as_str().and_then(|text| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok());
    match (whole.or(bits), value) {
        (Some(bits), _) => bytes = bits.to_le_bytes(),
        (None, Value::Null) => {}
        (None, Value::String(text)) => dtype.set(text.parse().map_err(|_| malformed("fill value"))?, &mut bytes),
        (None, value) => dtype.set(value.as_f64().ok_or_else(|| malformed("fill value"))?, &mut bytes),
    }
    Ok(bytes)
}

impl Metadata {
    pub(super) fn parse(json: &Value) -> Result<Self> {
        let shape = dims(&json["shape"], "shape")?;
        let mut chain = Chain { order: (0..shape.len()).collect(), ..Chain::default() };
        let separator = |value: &Value, default| match value.as_str() {
            Some("/") => Ok('/'),
            Some(".") => Ok('.'),
            _ if value.is_null() => Ok(default),
            _ => Err(malformed("separator")),
        };
        let (format, dtype, mut object, keys) = if json["zarr_format"] == 2 {
            let typed = typestr(&json["dtype"]);
            let size = typed.as_ref().map_or(1, |(dtype, _)| dtype.size());
            if json["order"] == "F" {
                chain.order.reverse();
            }
            chain.pipeline.0.extend(matches!(typed, Ok((_, true))).then_some(codec::big_endian(size)));
            let codecs = json["filters"]
                .as_array()
                .into_iter()
                .flatten()
                .chain(json.get("compressor"))
                .filter(|codec| !codec.is_null());
            chain
                .pipeline
                .0
                .extend(codecs.map(|codec| codec::from_zarr(codec["id"].as_str().unwrap_or_default(), codec, size)));
            let keys = Keys { lettered: false, separator: separator(&json["dimension_separator"], '.')? };
            if chain.pipeline.0.len() > MAX_CODECS {
                return Err(malformed("list of filters"));
            }
            (FormatName::Zarr2, typed.map(|(dtype, _)| dtype), dims(&json["chunks"], "chunk shape")?, keys)
        } else if json["zarr_format"] == 3 {
            let name = extension(&json["data_type"]).0;
            let dtype = name.parse::<Dtype>().map_err(|_| name.to_owned());
            chain.add_v3(&json["codecs"], dtype.as_ref().map_or(1, |dtype| dtype.size()))?;
            let ((grid, lengths), (keys, settings)) =
                (extension(&json["chunk_grid"]), extension(&json["chunk_key_encoding"]));
            if grid != "regular" || !["default", "v2"].contains(&keys) || json["storage_transformers"].get(0).is_some()
            {
                return Err(Error::invalid(format!(
                    "it uses a Zarr extension that chunkbench lacks (chunk grid `{grid}`, keys `{keys}`)"
                ))
                .with_fix("copy it to an array with regular chunks and default keys"));
            }
            let keys = Keys {
                lettered: keys == "default",
                separator: separator(&settings["separator"], if keys == "v2" { '.' } else { '/' })?,
            };
            (FormatName::Zarr3, dtype, dims(&lengths["chunk_shape"], "chunk shape")?, keys)
        } else {
            return Err(malformed("zarr_format"));
        };

        // An empty array, such as the values of a matrix of zeros, may have empty chunks.
        if shape.contains(&0) {
            let inner = chain.shard.iter_mut().flat_map(|shard| &mut shard.chunk);
            object.iter_mut().chain(inner).for_each(|length| *length = (*length).max(1));
        }
        let (chunks, shards) =
            chain.shard.as_ref().map_or((object.clone(), None), |shard| (shard.chunk.clone(), Some(object.clone())));
        if [&chunks, &object].iter().any(|lengths| lengths.len() != shape.len() || lengths.contains(&0)) {
            return Err(malformed("chunk shape"));
        }
        let incidental = chain.pipeline.0.iter().filter(|stage| stage.is_incidental()).map(|stage| stage.name());
        let transposed = (!chain.order.is_sorted()).then_some("transposed chunks");
        let misplaced = chain.misplaced.as_ref().map(|_| "arrangement of codecs");
        let extras = incidental.chain(transposed).chain(misplaced).map(String::from).collect();
        let layout = Layout {
            format,
            encoding: Encoding::Dense,
            chunks: Some(chunks),
            shards,
            codec: chain.pipeline.codec(),
            hdf5_page: None,
        };
        let fill = dtype.as_ref().map_or(Ok([0; 8]), |&dtype| fill(&json["fill_value"], dtype))?;
        Ok(Self { meta: ArraySummary { shape, dtype, layout, extras }, keys, object, chain, fill })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pythons_bare_nan_is_read() {
        let json = parse_json(br#"{"a": NaN, "b": [-Infinity], "NaN \" Infinity": "NaN\\"}"#).unwrap();
        assert_eq!(json, serde_json::json!({"a": "NaN", "b": ["-Infinity"], "NaN \" Infinity": "NaN\\"}));
    }
}
