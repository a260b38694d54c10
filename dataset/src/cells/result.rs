//! Collects the nodes of a joined AnnData dataset, as anndata writes them, each array with the place
//! that its values come from.
//!
//! An *element* is anything that anndata stores. Its attributes say which kind it is.

use std::collections::HashMap;
use std::sync::Arc;

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue, Node, NodeKind};
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;
use serde_json::Value as Json;

use super::columns::{ColumnPart, JoinedColumn, TEXT, values_of};
use super::reading::{CellArray, JoinedRows, Part};
use crate::Result;
use crate::convention::anndata::{KIND, VERSION};
use crate::translate::typed_attribute;

/// Where the values of one array come from.
pub(super) enum Origin {
    /// The rows of all files.
    Cells(Arc<CellArray>),
    /// Memory. Such an array has one axis.
    Held(Values),
}

/// The result so far.
pub(super) struct ResultNodes {
    pub(super) nodes: Vec<Node>,
    pub(super) origins: HashMap<String, Origin>,
    /// The layout of a long array with one axis.
    list_layout: Layout,
}

impl ResultNodes {
    pub(super) fn new(list_layout: Layout) -> Self {
        Self {
            nodes: Vec::new(),
            origins: HashMap::new(),
            list_layout,
        }
    }

    fn attribute(&self, name: &str, json: Json) -> Attribute {
        let typed = typed_attribute(&json)
            .ok()
            .filter(|_| !self.list_layout.format.is_zarr());
        Attribute {
            name: name.into(),
            value: typed.unwrap_or(AttributeValue::Json(json)),
        }
    }

    /// Adds an element of a kind and a version, with some more attributes.
    fn add(&mut self, path: &str, kind: NodeKind, marks: [&str; 2], more: Vec<(&str, Json)>) {
        let marks = [KIND, VERSION].into_iter().zip(marks.map(Json::from));
        let attributes = marks
            .chain(more)
            .map(|(name, json)| self.attribute(name, json));
        let node = Node {
            path: path.to_owned(),
            attributes: attributes.collect(),
            kind,
        };
        self.nodes.push(node);
    }

    pub(super) fn add_group(&mut self, path: &str, marks: [&str; 2], more: Vec<(&str, Json)>) {
        self.add(path, NodeKind::Group, marks, more);
    }

    /// Returns the metadata of an array with one axis.
    pub(super) fn list(&self, length: u64, data_type: DataType) -> ArrayMeta {
        let layout = self.list_layout.of_part(length);
        let zero = Value::Bytes(vec![0; data_type.packed_size().unwrap_or(0) as usize].into());
        ArrayMeta {
            shape: Dims::from_elem(length, 1),
            max_shape: None,
            axes: Vec::new(),
            data_type,
            fill: layout.format.is_zarr().then_some(zero),
            layout,
        }
    }

    fn add_array(&mut self, path: &str, array: ArrayMeta, origin: Origin) {
        let kind = if array.data_type == TEXT {
            "string-array"
        } else {
            "array"
        };
        self.add(
            path,
            NodeKind::Array(array.into()),
            [kind, "0.2.0"],
            Vec::new(),
        );
        self.origins.insert(path.to_owned(), origin);
    }

    /// Adds a dense array with a row for each cell.
    pub(super) fn add_rows(&mut self, path: &str, array: ArrayMeta, rows: Arc<JoinedRows>) {
        let origin = CellArray {
            rows,
            part: Part::Whole,
            array: array.clone(),
        };
        self.add_array(path, array, Origin::Cells(Arc::new(origin)));
    }

    /// Adds an array with one axis, whose values are in memory.
    pub(super) fn add_held(
        &mut self,
        path: &str,
        entries: &[super::columns::Entry],
        data_type: &DataType,
    ) {
        let array = self.list(entries.len() as u64, data_type.clone());
        self.add_array(path, array, Origin::Held(values_of(entries, data_type)));
    }

    /// Adds a column of a data frame. `add_part` must add each of its arrays that has a value for
    /// each row, at the path that it is given.
    pub(super) fn add_column(
        &mut self,
        path: &str,
        column: &JoinedColumn,
        add_part: &mut dyn FnMut(&mut Self, &str, ColumnPart) -> Result<()>,
    ) -> Result<()> {
        if let Some(categories) = &column.categories {
            let is_ordered = ("ordered", categories.is_ordered.into());
            self.add_group(path, ["categorical", "0.2.0"], vec![is_ordered]);
            self.add_held(
                &format!("{path}/categories"),
                &categories.entries,
                &column.data_type,
            );
        } else if column.has_mask {
            let kind = match column.data_type {
                DataType::Bool => "nullable-boolean",
                DataType::Number(..) => "nullable-integer",
                _ => "nullable-string-array",
            };
            let missing_text = column.missing_text.clone().map(|json| ("na-value", json));
            self.add_group(path, [kind, "0.1.0"], Vec::from_iter(missing_text));
        }
        for (name, part) in column.parts() {
            add_part(self, &chunkbench_storage::store::child(path, name), part)?;
        }
        Ok(())
    }

    /// Adds the group of a data frame before its members, which begin at the node `first_member`.
    pub(super) fn insert_frame(
        &mut self,
        path: &str,
        first_member: usize,
        index_name: &str,
        columns: Vec<String>,
    ) {
        let more = vec![
            ("_index", index_name.into()),
            ("column-order", columns.into()),
        ];
        self.add_group(path, ["dataframe", "0.2.0"], more);
        self.nodes[first_member..].rotate_right(1);
    }
}
