//! Makes a view, such as several files joined, look like one stored file. Code that lists a file's
//! arrays, or chooses one of them, then needs no case of its own for views.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{DatasetMeta, Node, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_storage::array::Dense;
use chunkbench_storage::format::{ArraySummary, FormatReader, Location, NodeSummary, shown};
use chunkbench_storage::parallel;
use chunkbench_storage::store::{StoredSize, split};
use parking_lot::Mutex;
use serde_json::Value;

use super::DatasetContents;
use super::words::describe_type;
use crate::convention::{DatasetFile, ancestors, attribute};
use crate::{Error, Result};

/// Reads a view as if it were a stored file.
pub(crate) struct ContentsReader {
    contents: Arc<dyn DatasetContents>,
    /// The index of each node, by its path.
    indices: HashMap<String, usize>,
    /// The stored files behind the view.
    files: Vec<Location>,
    /// The size of each array in all those files together, measured on first use.
    sizes: OnceLock<Result<HashMap<String, StoredSize>>>,
}

impl ContentsReader {
    /// Returns a view as an opened file that is named after `location`. `files` are those behind
    /// the view, which give its arrays their stored sizes.
    pub(crate) fn as_file(
        contents: Arc<dyn DatasetContents>,
        location: &Location,
        files: Vec<Location>,
    ) -> DatasetFile {
        let paths = contents.meta().nodes.iter().map(|node| node.path.clone());
        let reader = Self {
            indices: paths.zip(0..).collect(),
            contents,
            files,
            sizes: OnceLock::new(),
        };
        DatasetFile {
            store: location.store.clone(),
            key: location.key.clone(),
            zipped: false,
            container: Box::new(reader),
        }
    }

    fn find(&self, path: &str) -> Option<&Node> {
        Some(&self.contents.meta().nodes[*self.indices.get(path)?])
    }

    /// Measures every array at once, since opening the files is what takes time.
    fn measure(&self) -> Result<HashMap<String, StoredSize>> {
        let sizes = Mutex::new(HashMap::<String, StoredSize>::new());
        let waits = self.files.iter().any(|file| file.store.waits_for_network());
        parallel::each(parallel::threads(waits), &self.files, |file| {
            let file = DatasetFile::open(file.store.clone(), &file.key, "")?;
            for (path, _) in self.contents.meta().arrays() {
                if let Some(NodeSummary::Array(_)) = file.container.node(path)? {
                    let size = file.container.stored(path)?;
                    *sizes.lock().entry(path.to_owned()).or_default() += size;
                }
            }
            Ok(())
        })?;
        Ok(sizes.into_inner())
    }
}

impl FormatReader for ContentsReader {
    fn format(&self) -> Result<FormatName> {
        Ok(self.contents.meta().format)
    }

    fn node(&self, path: &str) -> Result<Option<NodeSummary>> {
        Ok(match self.find(path).map(|node| &node.kind) {
            Some(NodeKind::Group) => Some(NodeSummary::Group),
            Some(NodeKind::Array(array)) => {
                let summary = ArraySummary::of(array, &describe_type(&array.data_type));
                Some(NodeSummary::Array(Box::new(summary)))
            }
            _ => None,
        })
    }

    fn members(&self, path: &str) -> Result<Vec<String>> {
        let nodes = self.contents.meta().nodes.iter();
        let names = nodes.map(|node| split(&node.path));
        let members = names.filter(|&(group, name)| group == path && !name.is_empty());
        Ok(members.map(|(_, name)| name.to_owned()).collect())
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        attribute::as_read(self.find(path)?.attribute(name)?)
    }

    fn axes(&self, path: &str) -> Vec<String> {
        let array = self.find(path).and_then(Node::array);
        array.map_or(Vec::new(), |array| array.axes.clone())
    }

    fn stored(&self, path: &str) -> Result<StoredSize> {
        let sizes = self.sizes.get_or_init(|| self.measure());
        let mut total = StoredSize::default();
        for (array, &size) in sizes.as_ref().map_err(Error::clone)? {
            if array == path || ancestors(array).any(|group| group == path) {
                total += size;
            }
        }
        Ok(total)
    }

    fn dense(&self, path: &str) -> Result<Dense> {
        let cause = format!(
            "{} lies in several files, so it cannot be timed in place",
            shown(path)
        );
        Err(Error::invalid(cause))
    }

    fn describe(&self) -> Result<DatasetMeta> {
        Ok(self.contents.meta().clone())
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.contents.values(path, region)
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        self.contents.each_written(path, visit)
    }

    fn has_checksum(&self, path: &str) -> bool {
        self.contents.has_checksum(path)
    }
}
