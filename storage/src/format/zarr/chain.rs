//! Turns the codecs in a Zarr array's metadata, v2 or v3, into a pipeline of our own stages.
//!
//! Transposing and sharding are not stages. They are kept beside the pipeline, since they change
//! where values lie.
//!
//! A stage is one step of encoding a chunk, such as a shuffle or a compressor. A pipeline is a list
//! of stages. A foreign stage is one that we have not implemented. A piece is the smallest part
//! that can be fetched: a chunk, or a whole shard if its index cannot be used. zarrs is the library
//! that decodes what we cannot.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::{Dims, MAX_AXES};
use serde::Deserialize;
use serde_json::Value;
use zarrs::metadata::Configuration;
use zarrs::metadata::v2::{ArrayMetadataV2, ArrayMetadataV2Order};
use zarrs::metadata::v3::MetadataV3;

use super::malformed;
use crate::codec::{self, Pipeline, Role};
use crate::{Error, Result};

/// The most codecs that we accept in one list.
const MAX_CODECS: usize = 16;

/// The settings of v3's sharding codec.
#[derive(Clone)]
pub(super) struct ShardingCodec {
    /// The shape of the chunks inside a shard.
    pub(super) chunk: Dims,
    /// The array's axes in the order in which the index lists chunks.
    pub(super) order: Vec<usize>,
    /// Whether the index gives byte ranges of the stored object, so that single chunks can be
    /// fetched. If not, only zarrs can read the shard, and only whole.
    pub(super) indexed: bool,
    /// Whether the index comes before the chunks, and not after them.
    pub(super) index_at_start: bool,
    /// The stages that encode the index.
    pub(super) index: Pipeline,
}

/// The codecs of an array, in the form in which we run them. It is built by adding the codecs of
/// the metadata one after another.
#[derive(Default)]
pub(super) struct CodecChain {
    /// The array's axes in the order in which a chunk stores them.
    pub(super) order: Vec<usize>,
    /// The sharding codec, or `None` if the array has no shards.
    pub(super) shard: Option<ShardingCodec>,
    /// The stages of a chunk, inside the shard if there is one.
    pub(super) pipeline: Pipeline,
    /// For v3, the codecs that encode the smallest piece that we can fetch. zarrs is given these.
    pub(super) chunk_codecs: Vec<MetadataV3>,
    /// The settings of each filter, shuffle and foreign stage, as JSON with sorted keys. Two arrays
    /// that we cannot decode are compared by a hash of their stored bytes. Equal bytes mean equal
    /// values only if these settings are equal too, so the hash includes them.
    pub(super) filter_settings: Vec<String>,
    /// Whether a filter stores the values in a larger type than it is given.
    pub(super) widens: bool,
    /// The name of a codec whose position in the list our pipeline cannot handle, such as a
    /// transpose after a filter. zarrs must then decode the array.
    pub(super) misplaced: Option<String>,
    /// The bytes of one value after the stages added so far. The next stage is built for this size.
    size: usize,
}

/// Parses a JSON list with one number for each axis. `what` names the list in an error.
pub(super) fn dims(value: &Value, what: &str) -> Result<Dims> {
    let lengths = value.as_array().ok_or_else(|| malformed(what))?;
    if lengths.len() > MAX_AXES {
        return Err(Error::invalid(format!(
            "its {what} has {} axes, over the limit of {MAX_AXES}",
            lengths.len()
        ))
        .with_fix("check that its metadata is not damaged"));
    }
    lengths
        .iter()
        .map(Value::as_u64)
        .collect::<Option<_>>()
        .ok_or_else(|| malformed(what))
}

/// Returns a codec's configuration as JSON, which is null if there is none.
pub(super) fn settings(configuration: Option<&Configuration>) -> Value {
    configuration.map_or(Value::Null, |configuration| {
        Value::Object(configuration.clone().into())
    })
}

/// Parses a JSON list of v3 codecs.
fn list(codecs: &Value) -> Result<Vec<MetadataV3>> {
    Vec::deserialize(codecs).map_err(|_| malformed("list of codecs"))
}

impl CodecChain {
    /// Returns a chain without codecs, for values of `size` bytes.
    fn new(axes: usize, size: usize) -> Self {
        Self {
            order: (0..axes).collect(),
            size,
            ..Self::default()
        }
    }

    /// Returns the codecs of a v2 array whose values have `size` bytes.
    pub(super) fn of_v2(array: &ArrayMetadataV2, size: usize, big_endian: bool) -> Result<Self> {
        let mut chain = Self::new(array.shape.len(), size);
        if array.order == ArrayMetadataV2Order::F {
            chain.order.reverse();
        }
        if big_endian {
            chain.pipeline.0.push(codec::big_endian(size));
        }
        for codec in array.filters.iter().flatten().chain(&array.compressor) {
            chain.add_stage(codec.id(), &settings(Some(codec.configuration())));
        }
        if chain.pipeline.0.len() > MAX_CODECS {
            Err(malformed("list of filters"))
        } else {
            Ok(chain)
        }
    }

    /// Returns the codecs of a v3 array whose values have `size` bytes.
    pub(super) fn of_v3(codecs: &[MetadataV3], axes: usize, size: usize) -> Result<Self> {
        let mut chain = Self::new(axes, size);
        chain.add_v3(codecs)?;
        Ok(chain)
    }

    /// Returns the name of the first codec that only zarrs can decode, if the chunks go through
    /// `stages`.
    pub(super) fn foreign(&self, stages: &Pipeline) -> Option<String> {
        let foreign = stages.0.iter().find(|stage| stage.role() == Role::Foreign);
        self.misplaced
            .clone()
            .or(foreign.map(|stage| stage.name().to_owned()))
    }

    pub(super) fn is_big_endian(&self) -> bool {
        self.pipeline
            .0
            .iter()
            .any(|stage| stage.role() == Role::ByteOrder)
    }

    /// Appends the stage for one codec, and notes if that changes the size of a value.
    fn add_stage(&mut self, name: &str, settings: &Value) {
        let stage = codec::from_zarr(name, settings, self.size);
        if matches!(stage.role(), Role::Filter | Role::Shuffle | Role::Foreign) {
            let mut sorted = settings.as_object().cloned().unwrap_or_default();
            sorted.sort_keys();
            self.filter_settings.push(Value::Object(sorted).to_string());
        }
        self.pipeline.0.push(stage);
        // A numcodecs filter with the setting `astype` stores its output in that type. A leading
        // `>` gives only the byte order.
        let astype = settings["astype"]
            .as_str()
            .and_then(|name| name.trim_start_matches('>').parse::<Dtype>().ok());
        if let Some(stored) = astype {
            self.widens |= stored.size() > self.size;
            self.size = stored.size();
        }
    }

    /// Appends a list of v3 codecs, and those inside any sharding codec in it.
    fn add_v3(&mut self, codecs: &[MetadataV3]) -> Result<()> {
        if !(1..=MAX_CODECS).contains(&codecs.len()) {
            return Err(malformed("list of codecs"));
        }
        if self.shard.is_none() {
            self.chunk_codecs = codecs.to_vec();
        }
        for (place, codec) in codecs.iter().enumerate() {
            let name = codec.name();
            let settings = &settings(codec.configuration());
            match name {
                "transpose" => {
                    let order: Vec<usize> = dims(&settings["order"], "order")?
                        .iter()
                        .map(|&axis| axis as usize)
                        .collect();
                    if order.len() != self.order.len()
                        || !(0..order.len()).all(|axis| order.contains(&axis))
                    {
                        return Err(malformed("order"));
                    }
                    // We treat a transpose as if it came before all stages. That gives the same
                    // bytes only if the earlier stages merely round each value.
                    let stages = &self.pipeline.0;
                    if stages.iter().any(|stage| stage.role() != Role::Rounding) {
                        self.misplaced = Some(name.to_owned());
                    }
                    self.order = order.iter().map(|&axis| self.order[axis]).collect();
                }
                "bytes" | "endian" => {
                    if settings["endian"] == "big" {
                        self.pipeline.0.push(codec::big_endian(self.size));
                    }
                }
                "sharding_indexed" if self.shard.is_some() => {
                    self.misplaced = Some(format!("nested {name}"));
                    self.add_v3(&list(&settings["codecs"])?)?;
                }
                "sharding_indexed" => {
                    let is_last = place + 1 == codecs.len();
                    self.add_shard(settings, &codecs[..place], is_last)?;
                }
                _ => self.add_stage(name, settings),
            }
        }
        Ok(())
    }

    /// Adds the sharding codec. `before` are the codecs ahead of it in its list, and `last` says
    /// whether it ends that list.
    fn add_shard(&mut self, settings: &Value, before: &[MetadataV3], last: bool) -> Result<()> {
        let lengths = dims(&settings["chunk_shape"], "inner chunk shape")?;
        let inner = list(&settings["codecs"])?;
        if lengths.len() != self.order.len() {
            return Err(malformed("inner chunk shape"));
        }
        // After a transpose, the lengths are listed in the transposed order.
        let mut chunk = lengths.clone();
        for (&axis, length) in self.order.iter().zip(lengths) {
            chunk[axis] = length;
        }
        // We can use an index whose only codecs are a byte order and checksums. Its values have 8
        // bytes, and are treated as having no axes.
        let index = list(&settings["index_codecs"])
            .and_then(|codecs| Self::of_v3(&codecs, 0, 8))
            .ok();
        let index = index.filter(|index| {
            index.shard.is_none() && index.pipeline.0.iter().all(|stage| stage.is_incidental())
        });
        // The index gives ranges of the stored object only if no codec encodes the shard
        // afterwards. We also need all stages to lie inside the shard, so none may come before it.
        let indexed = index.is_some() && last && self.pipeline.0.is_empty();
        if indexed {
            self.chunk_codecs = [before, &inner].concat();
        } else {
            self.misplaced = Some("sharding_indexed".to_owned());
        }
        self.shard = Some(ShardingCodec {
            chunk,
            order: self.order.clone(),
            indexed,
            index_at_start: settings["index_location"] == "start",
            index: index.unwrap_or_default().pipeline,
        });
        self.add_v3(&inner)
    }
}
