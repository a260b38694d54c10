//! A part of a dataset as a dataset of its own: some of its arrays, each from a step on.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{DatasetMeta, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, whole};
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::{FormatReader, MemoryLimit};

use crate::contents::DatasetContents;
use crate::values::{DenseSource, SparseSource};
use crate::{Error, Result};

/// Some steps of an array, along one of its axes.
#[derive(Clone)]
pub(super) struct Steps {
    pub(super) axis: usize,
    pub(super) range: Range<u64>,
}

impl Steps {
    /// Returns where a box within the steps lies in the whole array.
    pub(super) fn in_whole(&self, region: &[Range<u64>]) -> Region {
        let mut moved: Region = region.iter().cloned().collect();
        let own = &region[self.axis];
        moved[self.axis] = own.start + self.range.start..own.end + self.range.start;
        moved
    }
}

/// Some arrays of a dataset, cut to some steps.
pub(super) struct Part {
    whole: Arc<dyn DatasetContents>,
    meta: DatasetMeta,
    steps: HashMap<String, Steps>,
}

impl Part {
    /// Returns the arrays that have `steps`, with the metadata that they have in `meta`.
    pub(super) fn cut(
        whole: &Arc<dyn DatasetContents>,
        meta: &DatasetMeta,
        steps: &HashMap<String, Steps>,
    ) -> Arc<dyn DatasetContents> {
        let mut meta = DatasetMeta {
            other_files: Vec::new(),
            ..meta.clone()
        };
        meta.nodes
            .retain(|node| node.array().is_none() || steps.contains_key(&node.path));
        for node in &mut meta.nodes {
            if let NodeKind::Array(array) = &mut node.kind {
                let Steps { axis, range } = &steps[&node.path];
                array.shape[*axis] = range.end - range.start;
            }
        }
        Arc::new(Self {
            whole: whole.clone(),
            meta,
            steps: steps.clone(),
        })
    }

    /// Returns the nodes that `other` has too, uncut.
    pub(super) fn shared_with(
        whole: &Arc<dyn DatasetContents>,
        other: &DatasetMeta,
    ) -> Arc<dyn DatasetContents> {
        let mut meta = DatasetMeta {
            other_files: Vec::new(),
            ..whole.meta().clone()
        };
        meta.nodes.retain(|node| other.node(&node.path).is_some());
        Arc::new(Self {
            whole: whole.clone(),
            meta,
            steps: HashMap::new(),
        })
    }

    fn shape(&self, path: &str) -> Dims {
        let array = self.meta.node(path).and_then(|node| node.array());
        array.map(|array| array.shape.clone()).unwrap_or_default()
    }
}

impl DatasetContents for Part {
    fn meta(&self) -> &DatasetMeta {
        &self.meta
    }

    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        let whole = self.whole.numbers(path)?;
        let Some(steps) = self.steps.get(path) else {
            return Ok(whole);
        };
        Ok(Arc::new(CutNumbers {
            whole,
            shape: self.shape(path),
            steps: steps.clone(),
        }))
    }

    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        Err(Error::invalid(format!(
            "{path} is a sparse matrix, which has no steps"
        )))
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        match self.steps.get(path) {
            Some(steps) => self.whole.values(path, &steps.in_whole(region)),
            None => self.whole.values(path, region),
        }
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        visit(&whole(&self.shape(path)));
        Ok(())
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.whole.memory_limit()
    }

    fn original(&self) -> Option<&dyn FormatReader> {
        None
    }

    fn is_original(&self, _: &str) -> bool {
        false
    }
}

/// Some steps of an array of numbers.
struct CutNumbers {
    whole: Arc<dyn DenseSource>,
    shape: Dims,
    steps: Steps,
}

impl DenseSource for CutNumbers {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.whole.dtype()
    }

    fn read_unit(&self) -> Dims {
        let unit = self.whole.read_unit();
        unit.iter()
            .zip(&self.shape)
            .map(|(&unit, &edge)| unit.min(edge))
            .collect()
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        self.whole.read(&self.steps.in_whole(region), out)
    }
}
