//! The facts about a netCDF file that Zarr has no place for. They are kept in one attribute of the
//! root, which xarray hides, so that the store can become the same netCDF file again.
//!
//! A draft is a copy of a node, which each step of the translation edits. An unlimited dimension is
//! an axis that can grow. netCDF's classic model is its older subset, which has no groups, no
//! strings and few types of integers.

use std::collections::{BTreeMap, BTreeSet};

use chunkbench_model::dataset::{Attribute, AttributeValue};
use chunkbench_storage::store::split;
use serde::{Deserialize, Serialize};

use super::draft::Draft;

/// The root's attribute that holds the [`NetcdfDetails`].
pub(super) const DETAILS: &str = "_nc_details";
/// A variable's attribute with the names of an enum's values. A copy by xarray would lose them.
pub(super) const ENUM_NAMES: &str = "_nc_enum";

/// The netCDF facts of one dataset. Each field holds only what differs from the default that is
/// chosen for a store without details.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NetcdfDetails {
    /// Whether the file keeps to the classic model.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) classic: bool,
    /// Whether the file is netCDF and has only scalars. A store is usually known to be netCDF by
    /// the names of its axes, and such a file has no axes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) no_dimensions: bool,
    /// The paths of the unlimited dimensions. It is empty if those are exactly the axes of time,
    /// which is the default. An empty set is also stored for a file with no unlimited dimension.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) unlimited: BTreeSet<String>,
    /// The paths of the dimensions, if the store says in which groups they lie, as NCZarr does.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) dimensions: BTreeSet<String>,
    /// The types of attributes, such as `float32`, by the path of their node and their name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) attribute_types: BTreeMap<String, BTreeMap<String, String>>,
    /// The path of each enum variable's type.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) enum_types: BTreeMap<String, String>,
}

impl NetcdfDetails {
    /// Stores the details as an attribute of the root, unless they are all defaults.
    pub(super) fn store(&self, drafts: &mut [Draft]) {
        let Some(root) = drafts.iter_mut().find(|draft| draft.node.path.is_empty()) else {
            return;
        };
        if *self != Self::default()
            && root.node.attribute(DETAILS).is_none()
            && let Ok(json) = serde_json::to_value(self)
        {
            let value = AttributeValue::Json(json);
            root.node.attributes.push(Attribute {
                name: DETAILS.into(),
                value,
            });
        }
    }

    /// Removes the details from the root, and returns them. An attribute of that name which holds
    /// something else stays.
    pub(super) fn take(drafts: &mut [Draft]) -> Self {
        let Some(root) = drafts.iter_mut().find(|draft| draft.node.path.is_empty()) else {
            return Self::default();
        };
        let Some(Ok(details)) = root.json(DETAILS).map(Self::deserialize) else {
            return Self::default();
        };
        root.take(DETAILS);
        details
    }
}

/// Returns whether the dimension at `path` is one of time: it is named `time`, or its coordinate
/// has `units` such as `days since 2000-01-01`. Such dimensions become unlimited by default.
pub(super) fn is_time_axis(path: &str, units: Option<&str>) -> bool {
    split(path).1.eq_ignore_ascii_case("time")
        || units.is_some_and(|units| units.contains(" since "))
}
