//! A node on its way from one format to another.

use std::fmt::Display;

use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue, Node, NodeKind};
use chunkbench_model::format::FormatName;
use serde_json::Value as Json;

use super::origin::Origin;
use crate::contents::Contents;
use crate::convention::Indexed;

/// What all steps of a translation share.
pub(super) struct Job<'a> {
    pub(super) source: &'a dyn Contents,
    /// The source's nodes, as they were before any step.
    pub(super) tree: Indexed<'a>,
    pub(super) from: FormatName,
    pub(super) to: FormatName,
    pub(super) refusals: Vec<String>,
}

impl Job<'_> {
    /// Notes what has no translation. `why` follows the node's path.
    pub(super) fn refuse(&mut self, path: &str, why: impl Display) {
        self.refusals.push(format!(
            "{} {why}",
            if path.is_empty() { "the root" } else { path }
        ));
    }
}

pub(super) struct Entry {
    pub(super) node: Node,
    /// Where an array's values come from.
    pub(super) origin: Option<Origin>,
    /// Whether xarray reads it as a variable, so that its fill value may mean "missing".
    pub(super) is_variable: bool,
    /// A variable's `_FillValue`: a number, a pair of them, a boolean or a text.
    pub(super) mask: Option<Json>,
    /// Whether the source's fill value is that mask, as it is for xarray in Zarr v2.
    pub(super) fill_is_mask: bool,
}

impl Entry {
    pub(super) fn new(node: &Node) -> Self {
        let origin = node
            .shared_array()
            .map(|array| Origin::new(&node.path, array));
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

    pub(super) fn array_mut(&mut self) -> Option<&mut ArrayMeta> {
        if let NodeKind::Array(array) = &mut self.node.kind {
            Some(array)
        } else {
            None
        }
    }

    /// An array and where its values come from.
    pub(super) fn with_origin(&mut self) -> Option<(&mut ArrayMeta, &mut Origin)> {
        if let NodeKind::Array(array) = &mut self.node.kind {
            Some((array, self.origin.as_mut()?))
        } else {
            None
        }
    }

    /// An attribute that is JSON already.
    pub(super) fn json(&self, name: &str) -> Option<&Json> {
        if let AttributeValue::Json(json) = self.node.attribute(name)? {
            Some(json)
        } else {
            None
        }
    }

    /// Removes an attribute.
    pub(super) fn take(&mut self, name: &str) -> Option<AttributeValue> {
        let place = self
            .node
            .attributes
            .iter()
            .position(|attribute| attribute.name == name)?;
        Some(self.node.attributes.remove(place).value)
    }

    /// Removes an attribute that is JSON already.
    pub(super) fn take_json(&mut self, name: &str) -> Option<Json> {
        self.json(name)?;
        if let AttributeValue::Json(json) = self.take(name)? {
            Some(json)
        } else {
            None
        }
    }

    /// Adds an attribute. It is refused if that would replace one with another value.
    pub(super) fn add(&mut self, name: &str, value: AttributeValue, job: &mut Job) {
        match self.node.attribute(name) {
            None => self.node.attributes.push(Attribute {
                name: name.into(),
                value,
            }),
            Some(own) if *own == value => {}
            Some(_) => {
                job.refuse(
                    &self.node.path,
                    format!("has an attribute {name}, whose name the translation needs"),
                );
            }
        }
    }

    pub(super) fn add_json(&mut self, name: &str, json: impl Into<Json>, job: &mut Job) {
        self.add(name, AttributeValue::Json(json.into()), job);
    }
}

/// The root of an HDF5 file is a group, so an array at the root becomes the default array in one.
pub(super) fn put_in_a_group(entries: &mut Vec<Entry>) {
    if let [only] = &mut entries[..]
        && only.node.array().is_some()
    {
        only.node.path = "X".into();
        entries.insert(
            0,
            Entry::new(&Node {
                path: String::new(),
                attributes: Vec::new(),
                kind: NodeKind::Group,
            }),
        );
    }
}
