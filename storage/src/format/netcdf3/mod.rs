//! Reads netCDF-3, which is a short header and then raw big-endian arrays. Copies become netCDF-4.
//!
//! `header.rs` parses the header, `contents.rs` describes the dataset, and this file reads values.
//! A *record* is one step along the unlimited dimension.

mod contents;
mod header;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::{DataType, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, DatasetMeta, Node};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Selection, extent, whole};
use chunkbench_model::json;
use chunkbench_model::shape::{Dims, strides, volume};
use chunkbench_model::units::KIB;
use serde_json::Value;

use super::{ArraySummary, Format, FormatReader, Location, NodeSummary, hdf5, not_numbers};
use crate::array::{ChunkAddress, ChunkIndex, Chunked, Dense, Fetcher, Storage};
use crate::buffer::Buffer;
use crate::codec::{self, Pipeline};
use crate::store::{ByteSpan, MAX_METADATA_BYTES, StoredSize};
use crate::workspace::{DEFAULT_MERGE_GAP, Workspace};
use crate::{Error, Result, Stop};
use contents::Contents;
use header::Fault;

/// The size of the first request for the header. Each further request is eight times as large.
const FIRST_READ_BYTES: u64 = 32 * KIB;

/// netCDF-3's row in the table of formats.
pub(super) const FORMAT: Format = Format {
    name: FormatName::Netcdf3,
    signature: Some(b"CDF"),
    open: |location, _| Ok(Box::new(Netcdf3File::open(location)?)),
    writer: hdf5::FORMAT.writer,
};

/// An opened netCDF-3 file.
struct Netcdf3File {
    location: Location,
    contents: Contents,
    /// Fetches for [`FormatReader::values`], once a workspace has been given.
    fetcher: Option<Fetcher>,
}

/// Finds the records of one variable.
struct Records {
    key: Arc<str>,
    /// The bytes of the first record in the file.
    first: Range<u64>,
    /// The bytes from one record to the next.
    stride: u64,
}

impl ChunkIndex for Records {
    fn load(&self, _: &[Selection], _: &Fetcher) -> Result<()> {
        Ok(())
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<ChunkAddress>> {
        let shift = cell[0] * self.stride;
        Ok(Some(ChunkAddress {
            key: self.key.clone(),
            range: Some(self.first.start + shift..self.first.end + shift),
            skipped: 0,
        }))
    }
}

fn damaged(how: &str) -> Error {
    Error::invalid(format!("it is a damaged netCDF-3 file: {how}"))
        .with_fix("download or copy it again")
}

/// Returns the type of numbers as which an array is stored. Characters are bytes.
fn stored_type(array: &ArrayMeta) -> Dtype {
    array.data_type.number().unwrap_or(Dtype::U8)
}

impl Netcdf3File {
    /// Reads the header, and checks that all values lie inside the file.
    fn open(location: &Location) -> Result<Self> {
        let mut bytes = Buffer::default();
        let mut wanted = FIRST_READ_BYTES;
        loop {
            let span = ByteSpan::Range(0..wanted);
            let reply = location.reads.read(&location.key, &span, &mut bytes)?;
            let file_size = reply.size.unwrap_or(0);
            match header::parse(&bytes) {
                Ok(header) => {
                    return Ok(Self {
                        location: location.clone(),
                        contents: Contents::of(&header, file_size).map_err(|how| damaged(&how))?,
                        fetcher: None,
                    });
                }
                Err(Fault::Damaged(how)) => return Err(damaged(&format!("in its header, {how}"))),
                Err(Fault::Incomplete) if wanted >= file_size.min(MAX_METADATA_BYTES) => {
                    return Err(damaged("its header has no end"));
                }
                Err(Fault::Incomplete) => wanted = MAX_METADATA_BYTES.min(8 * wanted),
            }
        }
    }

    fn find(&self, path: &str) -> Option<&Node> {
        let index = self.contents.indices.get(path)?;
        Some(&self.contents.dataset.nodes[*index])
    }

    fn array(&self, path: &str) -> Result<&ArrayMeta> {
        let array = self.find(path).and_then(Node::array);
        array.ok_or_else(|| Error::invalid(format!("it has no variable {path}")))
    }

    /// Opens a variable as numbers, whatever its type. A single value gets one axis.
    fn open_variable(&self, path: &str) -> Result<Dense> {
        let array = self.array(path)?;
        let Some(&offset) = self.contents.offsets.get(path) else {
            return Err(Error::invalid(format!(
                "{path} is a dimension without values"
            )));
        };
        let dtype = stored_type(array);
        let key: Arc<str> = self.location.key.as_str().into();
        let swap = (dtype.size() > 1).then(|| codec::big_endian(dtype.size()));
        let pipeline = Pipeline(Vec::from_iter(swap));
        let stride = self.contents.record_stride;
        let storage = match &array.layout.chunks {
            // The records of a lone variable lie side by side, and so need no index.
            Some(record) if dtype.bytes(volume(record)) != stride => Storage::Chunked(Chunked {
                chunk: record.clone(),
                shard: None,
                strides: strides(record, dtype.bytes(1)),
                index: Box::new(Records {
                    key,
                    first: offset..offset.saturating_add(dtype.bytes(volume(record))),
                    stride,
                }),
                decoder: Box::new(pipeline),
            }),
            _ => Storage::Contiguous {
                key,
                offset,
                pipeline,
            },
        };
        let mut shape = array.shape.clone();
        if shape.is_empty() {
            shape = Dims::from_elem(1, 1);
        }
        Ok(Dense {
            name: path.to_owned(),
            shape,
            dtype,
            store: self.location.reads.clone(),
            storage,
            fill: None,
            fallback: None,
            counted: true,
        })
    }

    /// Returns the workspace's fetcher, or else one with a single thread.
    fn fetcher(&self) -> Result<Fetcher> {
        if let Some(fetcher) = &self.fetcher {
            return Ok(fetcher.clone());
        }
        Ok(Fetcher {
            pool: Fetcher::pool(1)?,
            in_flight: crate::parallel::IN_FLIGHT,
            ahead: self.location.reads.waits_for_network(),
            merge_gap: DEFAULT_MERGE_GAP,
            stop: Stop::default(),
        })
    }
}

impl FormatReader for Netcdf3File {
    fn format(&self) -> Result<FormatName> {
        Ok(FormatName::Netcdf3)
    }

    fn node(&self, path: &str) -> Result<Option<NodeSummary>> {
        Ok(self.find(path).map(|node| match node.array() {
            Some(array) => NodeSummary::Array(Box::new(ArraySummary::of(array, "string"))),
            None => NodeSummary::Group,
        }))
    }

    fn limit_memory(&mut self, workspace: &Workspace) -> Result<()> {
        self.fetcher = Some(workspace.fetcher(&*self.location.reads));
        Ok(())
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        let arrays = self.contents.dataset.arrays().filter(|_| path.is_empty());
        Ok(arrays.map(|(name, _)| name.to_owned()).collect())
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        let AttributeValue::Typed {
            data_type,
            values: Values::Packed(bytes),
            ..
        } = self.find(path)?.attribute(name)?
        else {
            return None;
        };
        Some(match data_type {
            DataType::Number(dtype, _) => bytes
                .chunks_exact(dtype.size())
                .map(|value| json::from_f64(dtype.get(value)))
                .collect(),
            _ => String::from_utf8_lossy(bytes).trim_end_matches('\0').into(),
        })
    }

    fn axes(&self, path: &str) -> Vec<String> {
        self.array(path)
            .map_or(Vec::new(), |array| array.axes.clone())
    }

    fn stored(&self, path: &str) -> Result<StoredSize> {
        let array = self.array(path)?;
        Ok(StoredSize {
            bytes: stored_type(array).bytes(volume(&array.shape)),
            objects: 1,
        })
    }

    fn dense(&self, path: &str) -> Result<Dense> {
        if self.array(path)?.data_type.number().is_none() {
            return Err(not_numbers(path, "string"));
        }
        self.open_variable(path)
    }

    fn describe(&self) -> Result<DatasetMeta> {
        Ok(self.contents.dataset.clone())
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        let variable = self.open_variable(path)?;
        let only_value = whole(&[1]);
        let region = if region.is_empty() {
            &only_value
        } else {
            region
        };
        let mut bytes = vec![0; variable.dtype.bytes(volume(&extent(region))) as usize];
        if !bytes.is_empty() {
            variable.read(region, &self.fetcher()?, &mut bytes)?;
        }
        Ok(Values::Packed(bytes))
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        visit(&whole(&self.array(path)?.shape));
        Ok(())
    }
}
