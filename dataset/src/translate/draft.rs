//! The state of a translation between formats: a draft of each node, which the steps edit in turn,
//! and the context that all steps share.
//!
//! To refuse something is to record that it has no translation, which makes the translation fail at
//! its end. A variable is an array with named axes, as xarray reads it.
//!
//! A *node* is a group, an array or a link, and a *draft* is an editable copy of one. The *source*
//! is the dataset that is translated. A *step* is a function that handles one concern, such as
//! attributes or texts, for example when netCDF becomes Zarr.

use std::fmt::Display;

use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue, Node, NodeKind};
use chunkbench_model::format::FormatName;
use serde_json::Value as Json;

use super::origin::ArrayOrigin;
use crate::contents::DatasetContents;
use crate::convention::NodeIndex;

/// The context that all steps of one translation share.
pub(super) struct Translation<'a> {
    /// The dataset that is translated.
    pub(super) source: &'a dyn DatasetContents,
    /// The source's nodes, as they were before any step.
    pub(super) tree: NodeIndex<'a>,
    /// The source's format.
    pub(super) from: FormatName,
    /// The format of the result.
    pub(super) to: FormatName,
    /// A line for each thing that has no translation. They are all reported together at the end.
    pub(super) refusals: Vec<String>,
}

impl Translation<'_> {
    /// Notes that something has no translation. `why` is a phrase that follows the node's path.
    pub(super) fn refuse(&mut self, path: &str, why: impl Display) {
        let name = if path.is_empty() { "the root" } else { path };
        self.refusals.push(format!("{name} {why}"));
    }
}

/// A node on its way from one format to another.
pub(super) struct Draft {
    /// The node as the steps so far have left it.
    pub(super) node: Node,
    /// Where an array's values come from. Other nodes have `None`.
    pub(super) origin: Option<ArrayOrigin>,
    /// Whether xarray reads the node as a variable, so that its fill value may mean "missing".
    pub(super) is_variable: bool,
    /// The value that stands for "missing" in a variable, which is its `_FillValue`: a number, the
    /// two parts of a complex number, a boolean or a text.
    pub(super) mask: Option<Json>,
    /// Whether the source array's fill value also serves as its `mask`. xarray reads Zarr v2 that
    /// way. In the other formats, the mask is only in the attribute `_FillValue`.
    pub(super) fill_is_mask: bool,
}

impl Draft {
    /// Returns a draft that is still the same as the source's node.
    pub(super) fn new(node: &Node) -> Self {
        let origin = node
            .shared_array()
            .map(|array| ArrayOrigin::new(&node.path, array));
        let fill_is_mask = node
            .array()
            .is_some_and(|array| array.layout.format == FormatName::Zarr2);
        Self {
            node: node.clone(),
            origin,
            is_variable: false,
            mask: None,
            fill_is_mask,
        }
    }

    /// Returns the array's metadata, if the node is an array.
    pub(super) fn array_mut(&mut self) -> Option<&mut ArrayMeta> {
        if let NodeKind::Array(array) = &mut self.node.kind {
            Some(array)
        } else {
            None
        }
    }

    /// Returns the array's metadata together with its origin, so that a step can change both.
    pub(super) fn array_and_origin(&mut self) -> Option<(&mut ArrayMeta, &mut ArrayOrigin)> {
        if let NodeKind::Array(array) = &mut self.node.kind {
            Some((array, self.origin.as_mut()?))
        } else {
            None
        }
    }

    /// Returns the value of an attribute. Returns `None` if the node lacks the attribute, or if the
    /// value still has an HDF5 type and is not JSON.
    pub(super) fn json(&self, name: &str) -> Option<&Json> {
        if let AttributeValue::Json(json) = self.node.attribute(name)? {
            Some(json)
        } else {
            None
        }
    }

    /// Removes an attribute, and returns its value.
    pub(super) fn take(&mut self, name: &str) -> Option<AttributeValue> {
        let place = self
            .node
            .attributes
            .iter()
            .position(|attribute| attribute.name == name)?;
        Some(self.node.attributes.remove(place).value)
    }

    /// Removes an attribute if it is JSON already, and returns its value.
    pub(super) fn take_json(&mut self, name: &str) -> Option<Json> {
        self.json(name)?;
        if let AttributeValue::Json(json) = self.take(name)? {
            Some(json)
        } else {
            None
        }
    }

    /// Adds an attribute. If the node has one of that name with another value, the translation is
    /// refused.
    pub(super) fn add(&mut self, name: &str, value: AttributeValue, translation: &mut Translation) {
        match self.node.attribute(name) {
            None => self.node.attributes.push(Attribute {
                name: name.into(),
                value,
            }),
            Some(own) if *own == value => {}
            Some(_) => {
                translation.refuse(
                    &self.node.path,
                    format!("has an attribute {name}, whose name the translation needs"),
                );
            }
        }
    }

    /// Adds an attribute whose value is JSON, as [`Self::add`] does.
    pub(super) fn add_json(
        &mut self,
        name: &str,
        json: impl Into<Json>,
        translation: &mut Translation,
    ) {
        self.add(name, AttributeValue::Json(json.into()), translation);
    }
}

/// Moves an array that is the root of a Zarr store into a group, as `X`. The root of an HDF5 file
/// must be a group.
pub(super) fn put_in_a_group(drafts: &mut Vec<Draft>) {
    if let [only] = &mut drafts[..]
        && only.node.array().is_some()
    {
        only.node.path = "X".into();
        let root = Node {
            path: String::new(),
            attributes: Vec::new(),
            kind: NodeKind::Group,
        };
        drafts.insert(0, Draft::new(&root));
    }
}
