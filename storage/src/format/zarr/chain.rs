//! An array's codecs in either version, as our stages.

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

/// The most codecs in one list.
const MAX_CODECS: usize = 16;

#[derive(Clone)]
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
    pub(super) chunk_codecs: Vec<MetadataV3>,
    /// The settings of the stages whose stored bytes do not say how to undo them, as sorted text.
    pub(super) filter_settings: Vec<String>,
    /// Whether a filter stores the values in a larger type than it is given.
    pub(super) widens: bool,
    /// A codec in a place where we do not expect it.
    pub(super) misplaced: Option<String>,
    /// The bytes of a value after the last stage.
    size: usize,
}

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

pub(super) fn settings(configuration: Option<&Configuration>) -> Value {
    configuration.map_or(Value::Null, |configuration| {
        Value::Object(configuration.clone().into())
    })
}

fn list(codecs: &Value) -> Result<Vec<MetadataV3>> {
    Vec::deserialize(codecs).map_err(|_| malformed("list of codecs"))
}

impl Chain {
    fn new(axes: usize, size: usize) -> Self {
        Self {
            order: (0..axes).collect(),
            size,
            ..Self::default()
        }
    }

    /// The codecs of a v2 array whose values have `size` bytes.
    pub(super) fn of_v2(array: &ArrayMetadataV2, size: usize, big_endian: bool) -> Result<Self> {
        let mut chain = Self::new(array.shape.len(), size);
        if array.order == ArrayMetadataV2Order::F {
            chain.order.reverse();
        }
        chain
            .pipeline
            .0
            .extend(big_endian.then(|| codec::big_endian(size)));
        for codec in array.filters.iter().flatten().chain(&array.compressor) {
            chain.add_stage(codec.id(), &settings(Some(codec.configuration())));
        }
        if chain.pipeline.0.len() > MAX_CODECS {
            Err(malformed("list of filters"))
        } else {
            Ok(chain)
        }
    }

    pub(super) fn of_v3(codecs: &[MetadataV3], axes: usize, size: usize) -> Result<Self> {
        let mut chain = Self::new(axes, size);
        chain.add_v3(codecs).map(|()| chain)
    }

    /// The first codec that needs zarrs, if the chunks go through these stages.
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

    fn add_stage(&mut self, name: &str, settings: &Value) {
        let stage = codec::from_zarr(name, settings, self.size);
        if matches!(stage.role(), Role::Filter | Role::Shuffle | Role::Foreign) {
            let mut sorted = settings.as_object().cloned().unwrap_or_default();
            sorted.sort_keys();
            self.filter_settings.push(Value::Object(sorted).to_string());
        }
        self.pipeline.0.push(stage);
        let astype = settings["astype"]
            .as_str()
            .and_then(|name| name.trim_start_matches('>').parse::<Dtype>().ok());
        if let Some(stored) = astype {
            self.widens |= stored.size() > self.size;
            self.size = stored.size();
        }
    }

    fn add_v3(&mut self, codecs: &[MetadataV3]) -> Result<()> {
        if !(1..=MAX_CODECS).contains(&codecs.len()) {
            return Err(malformed("list of codecs"));
        }
        if self.shard.is_none() {
            self.chunk_codecs = codecs.to_vec();
        }
        for (place, codec) in codecs.iter().enumerate() {
            let (name, settings) = (codec.name(), &settings(codec.configuration()));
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
                    if self
                        .pipeline
                        .0
                        .iter()
                        .any(|stage| stage.role() != Role::Rounding)
                    {
                        self.misplaced = Some(name.to_owned());
                    }
                    self.order = order.iter().map(|&axis| self.order[axis]).collect();
                }
                "bytes" | "endian" => {
                    self.pipeline.0.extend(
                        (settings["endian"] == "big").then(|| codec::big_endian(self.size)),
                    );
                }
                "sharding_indexed" if self.shard.is_some() => {
                    self.misplaced = Some(format!("nested {name}"));
                    self.add_v3(&list(&settings["codecs"])?)?;
                }
                "sharding_indexed" => {
                    self.add_shard(settings, &codecs[..place], place + 1 == codecs.len())?
                }
                _ => self.add_stage(name, settings),
            }
        }
        Ok(())
    }

    /// Adds the sharding codec, which comes after `before`, and perhaps last.
    fn add_shard(&mut self, settings: &Value, before: &[MetadataV3], last: bool) -> Result<()> {
        let (lengths, inner) = (
            dims(&settings["chunk_shape"], "inner chunk shape")?,
            list(&settings["codecs"])?,
        );
        if lengths.len() != self.order.len() {
            return Err(malformed("inner chunk shape"));
        }
        // After a transpose, the lengths are in its order.
        let mut chunk = lengths.clone();
        self.order
            .iter()
            .zip(lengths)
            .for_each(|(&axis, length)| chunk[axis] = length);
        let index = list(&settings["index_codecs"])
            .and_then(|codecs| Self::of_v3(&codecs, 0, 8))
            .ok();
        let index = index.filter(|index| {
            index.shard.is_none() && index.pipeline.0.iter().all(|stage| stage.is_incidental())
        });
        let indexed = index.is_some() && last && self.pipeline.0.is_empty();
        if indexed {
            self.chunk_codecs = [before, &inner].concat();
        } else {
            self.misplaced = Some("sharding_indexed".to_owned());
        }
        let (order, index_at_start) = (self.order.clone(), settings["index_location"] == "start");
        self.shard = Some(Shard {
            chunk,
            order,
            indexed,
            index_at_start,
            index: index.unwrap_or_default().pipeline,
        });
        self.add_v3(&inner)
    }
}
