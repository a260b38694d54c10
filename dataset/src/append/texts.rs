//! Gives NEW's texts the type that the store has for them. xarray stores texts in Zarr with the
//! length of the longest, and in netCDF with any length.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{DatasetMeta, Node, NodeKind};
use chunkbench_storage::format::{FormatReader, MemoryLimit};

use crate::contents::DatasetContents;
use crate::values::{DenseSource, SparseSource};
use crate::{Error, Result};

/// The fix for files that a store cannot take as it is.
pub(super) const JOIN_ANEW: &str =
    "write a new store from all files, with chunkbench apply --concat";
/// The bytes of one letter in UTF-32.
const LETTER_BYTES: usize = 4;

/// NEW, with its texts of any length padded to the store's fixed length.
pub(super) struct PaddedTexts {
    new: Arc<dyn DatasetContents>,
    meta: DatasetMeta,
}

impl PaddedTexts {
    pub(super) fn view(
        new: Arc<dyn DatasetContents>,
        store: &DatasetMeta,
    ) -> Arc<dyn DatasetContents> {
        let mut meta = new.meta().clone();
        for node in &mut meta.nodes {
            if let NodeKind::Array(array) = &mut node.kind
                && let Some(stored) = store.node(&node.path).and_then(Node::array)
                && matches!(array.data_type, DataType::Text(_))
                && matches!(stored.data_type, DataType::FixedText(Charset::Utf32(_), _))
            {
                array.data_type = stored.data_type.clone();
                array.fill.clone_from(&stored.fill);
            }
        }
        Arc::new(Self { new, meta })
    }
}

/// Returns texts as UTF-32, each padded to `size` bytes. Fails if one is longer.
fn padded(texts: &[Value], size: usize) -> Result<Vec<u8>> {
    let mut packed = Vec::with_capacity(texts.len() * size);
    for text in texts {
        let end = packed.len() + size;
        if let Value::Bytes(bytes) = text {
            let text = std::str::from_utf8(bytes).map_err(Error::invalid)?;
            packed.extend(
                text.chars()
                    .flat_map(|letter| u32::from(letter).to_le_bytes()),
            );
        }
        if packed.len() > end {
            let cause = format!(
                "a text is longer than the {} letters that DATASET holds",
                size / LETTER_BYTES
            );
            return Err(Error::invalid(cause).with_fix(JOIN_ANEW));
        }
        packed.resize(end, 0);
    }
    Ok(packed)
}

impl DatasetContents for PaddedTexts {
    fn meta(&self) -> &DatasetMeta {
        &self.meta
    }

    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        self.new.numbers(path)
    }

    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.new.matrix(path)
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        let values = self.new.values(path, region)?;
        let data_type = self
            .meta
            .node(path)
            .and_then(Node::array)
            .map(|array| &array.data_type);
        match (&values, data_type) {
            (Values::Each(texts), Some(DataType::FixedText(_, size))) => {
                padded(texts, *size as usize).map(Values::Packed)
            }
            _ => Ok(values),
        }
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        self.new.each_written(path, visit)
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.new.memory_limit()
    }

    fn original(&self) -> Option<&dyn FormatReader> {
        None
    }

    fn is_original(&self, _: &str) -> bool {
        false
    }
}
