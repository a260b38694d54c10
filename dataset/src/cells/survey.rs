//! What one AnnData file holds, as far as joining must know. A survey is kept for every file, so
//! that the files need not stay open.
//!
//! An *element* is anything that anndata stores, such as a matrix or a data frame.

use std::collections::BTreeMap;

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_storage::store::child;

use super::columns::StoredColumn;
use super::sources::array_at;
use crate::convention::anndata::{KIND, VERSION};
use crate::convention::{self, DatasetFile, LogicalArray, NodeIndex, Tree};
use crate::{Error, Result};

/// The groups whose members all have a row for each cell.
const GROUPS_ALONG_CELLS: [&str; 3] = ["layers", "obsm", "obsp"];
/// The groups whose members are not about cells.
const OTHER_GROUPS: [&str; 4] = ["uns", "varm", "varp", "raw/varm"];
/// The data frames of the genes.
pub(super) const GENE_FRAMES: [&str; 2] = ["var", "raw/var"];

/// A data frame as one file stores it.
pub(super) struct StoredFrame {
    /// The name of the member that holds the index.
    pub(super) index_name: String,
    pub(super) index: StoredColumn,
    /// The columns in their order, with `None` for one that cannot be joined.
    pub(super) columns: Vec<(String, Option<StoredColumn>)>,
}

/// A dense or sparse array of numbers with a row for each cell.
#[derive(Clone)]
pub(super) struct StoredMatrix {
    pub(super) array: LogicalArray,
    /// How many values it stores.
    pub(super) values: u64,
}

/// The survey of one file.
pub(super) struct CellSurvey {
    pub(super) cells: u64,
    pub(super) frames: BTreeMap<String, StoredFrame>,
    pub(super) matrices: BTreeMap<String, StoredMatrix>,
    /// The paths of the elements that lie along the cells, and cannot be joined.
    pub(super) unjoinable: Vec<String>,
    /// The paths of the elements that are not about cells, except the genes' data frames.
    pub(super) others: Vec<String>,
}

impl StoredFrame {
    /// Describes the data frame at a path. Returns `None` unless it has the form that anndata has
    /// written by default since version 0.8.
    fn at(file: &DatasetFile, tree: &NodeIndex, path: &str) -> Result<Option<Self>> {
        let (Some("0.2.0"), Some(index_name)) = (
            tree.text(path, VERSION).as_deref(),
            tree.text(path, "_index"),
        ) else {
            return Ok(None);
        };
        let Some(index) = StoredColumn::at(file, tree, &child(path, &index_name))? else {
            return Ok(None);
        };
        // A list of one name is read as that name.
        let order = tree.json(path, "column-order").unwrap_or_default();
        let names = order.as_array().cloned().unwrap_or_else(|| vec![order]);
        let mut columns = Vec::new();
        for name in names.iter().filter_map(|name| name.as_str()) {
            let column = StoredColumn::at(file, tree, &child(path, name))?;
            columns.push((
                name.to_owned(),
                column.filter(|column| column.length == index.length),
            ));
        }
        Ok(Some(Self {
            index_name,
            index,
            columns,
        }))
    }

    pub(super) fn column(&self, name: &str) -> Option<&Option<StoredColumn>> {
        let found = self.columns.iter().find(|(own, _)| own == name);
        found.map(|(_, column)| column)
    }
}

impl CellSurvey {
    /// Surveys a file, whose metadata is `dataset`.
    pub(super) fn of(file: &DatasetFile, dataset: &DatasetMeta) -> Result<Self> {
        let tree = NodeIndex::new(dataset);
        let mut frames = BTreeMap::new();
        for path in ["obs"].into_iter().chain(GENE_FRAMES) {
            match StoredFrame::at(file, &tree, path)? {
                Some(frame) => drop(frames.insert(path.to_owned(), frame)),
                None if path == "raw/var" && !tree.has(path) => {}
                None => {
                    let cause = format!(
                        "it has no data frame {path} in the usual form of anndata 0.8 and later"
                    );
                    let fix = "join only AnnData files, and write this one again: anndata.read_h5ad(old).write_h5ad(new)";
                    return Err(Error::invalid(cause).with_fix(fix));
                }
            }
        }
        let mut survey = Self {
            cells: frames["obs"].index.length,
            frames,
            matrices: BTreeMap::new(),
            unjoinable: Vec::new(),
            others: OTHER_GROUPS
                .iter()
                .flat_map(|group| tree.children(group))
                .collect(),
        };
        let is_known = |path: &String| {
            ["X", "obs", "var", "raw"]
                .iter()
                .chain(&GROUPS_ALONG_CELLS)
                .chain(&OTHER_GROUPS)
                .any(|known| known == path)
        };
        survey
            .others
            .extend(tree.children("").into_iter().filter(|path| !is_known(path)));

        let mut along_cells = vec!["X".to_owned(), "raw/X".to_owned()];
        along_cells.extend(
            GROUPS_ALONG_CELLS
                .iter()
                .flat_map(|group| tree.children(group)),
        );
        for path in along_cells {
            let kind = tree.text(&path, KIND);
            let Some(node) = tree.node(&path).filter(|_| kind.as_deref() != Some("null")) else {
                continue;
            };
            let frame = StoredFrame::at(file, &tree, &path)?;
            let array = convention::logical(&tree, node).filter(|array| {
                array.data_type.number().is_some() && array.shape.first() == Some(&survey.cells)
            });
            if let Some(frame) = frame.filter(|frame| frame.index.length == survey.cells) {
                survey.frames.insert(path, frame);
            } else if let Some(array) = array {
                let values = match array.layout.encoding {
                    Encoding::Dense => volume(&array.shape),
                    _ => array_at(dataset, &array.parts[0]).map_or(0, |data| volume(&data.shape)),
                };
                survey.matrices.insert(path, StoredMatrix { array, values });
            } else {
                survey.unjoinable.push(path);
            }
        }
        Ok(survey)
    }
}
