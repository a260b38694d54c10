//! Finds the arrays that may hold the bounds of times: the start and the end of each time step.
//! Bounds have the units of their times, whether they say so or not, so joining must convert both
//! together.
//!
//! Joining puts several files end to end along one named axis, such as `time`, which is called the
//! joined axis. The times of all files then get the same units. The array of times that some bounds
//! belong to is called their owner. CF is the Climate and Forecast conventions.
//!
//! For example, `time_bnds` of the shape 365 x 2 holds the bounds of `time` of the shape 365. A
//! `tree` is an index of a dataset's groups and arrays by path.

use std::collections::HashMap;

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_storage::store::{child, split};

use crate::convention::{NodeIndex, Tree, ancestors, netcdf};
use crate::times::split_units;

/// The attributes by which an array of times names its bounds. The first two are from the CF
/// conventions, and `edges` is from the program Ferret.
const BOUNDS_ATTRIBUTES: [&str; 3] = ["bounds", "climatology", "edges"];
/// The words that mark an array's name as that of bounds, as in `time_bnds`.
const BOUNDS_WORDS: [&str; 5] = ["bnds", "bnd", "bounds", "bound", "edges"];

/// The reason to take an array for bounds, from the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    /// An attribute of the times names them.
    Attribute,
    /// They are named after the times.
    Name,
    /// They only look like bounds: two numbers with no units for each time.
    Shape,
}

/// An array that may hold bounds.
#[derive(Clone, Debug)]
pub(super) struct Bounds {
    /// The path of the times that the bounds belong to.
    pub(super) owner: String,
    /// Why the array is taken for bounds.
    pub(super) evidence: Evidence,
}

/// Finds every array that holds or may hold bounds along an axis. The keys are the paths of those
/// arrays.
pub(super) fn find(tree: &NodeIndex, dataset: &DatasetMeta, axis: &str) -> HashMap<String, Bounds> {
    let mut found = HashMap::new();
    let mut times = Vec::new();
    // First find the bounds that an attribute names, and list the arrays of times along the axis.
    for (path, array) in dataset.arrays() {
        for bounds in BOUNDS_ATTRIBUTES
            .iter()
            .filter_map(|link| resolve(tree, path, tree.text(path, link)?.trim()))
        {
            if bounds != path {
                found.insert(
                    bounds,
                    Bounds {
                        owner: path.to_owned(),
                        evidence: Evidence::Attribute,
                    },
                );
            }
        }
        if array.shape.len() == 1 && has_axis(tree, path, axis) && has_dates(tree, path) {
            times.push(path);
        }
    }
    // Then look at the other arrays with two numbers for each step along the axis. One that is
    // named after some times is their bounds by its name. One that lacks units of its own may be
    // the bounds of the axis's coordinate, by its shape.
    for (path, array) in dataset.arrays() {
        if array.shape.len() != 2
            || array.data_type.number().is_none()
            || !has_axis(tree, path, axis)
        {
            continue;
        }
        let axes = netcdf::axes(tree, path).unwrap_or_default();
        let is_pair = axes
            .iter()
            .zip(&array.shape)
            .any(|(name, &length)| name != axis && length == 2);
        if !is_pair || found.contains_key(path) {
            continue;
        }
        // The times in this array's group and in the groups above it, the nearest first.
        let nearby_times = || {
            ancestors(path)
                .flat_map(|group| times.iter().filter(move |owner| split(owner).0 == group))
        };
        let has_same_calendar = |owner: &str| {
            tree.text(path, "calendar")
                .is_none_or(|calendar| Some(calendar) == tree.text(owner, "calendar"))
        };
        if let Some(&owner) =
            nearby_times().find(|owner| is_named_after(path, owner) && has_same_calendar(owner))
        {
            found.insert(
                path.to_owned(),
                Bounds {
                    owner: owner.to_owned(),
                    evidence: Evidence::Name,
                },
            );
        } else if let Some(&owner) =
            nearby_times().find(|owner| split(owner).1 == axis && lacks_units(tree, path, owner))
        {
            let name = split(path).1.to_lowercase();
            // A name such as `climatology_bounds` marks bounds too, though it does not name the
            // times.
            let is_climatology =
                name.starts_with("clim") && BOUNDS_WORDS.iter().any(|part| name.ends_with(part));
            let evidence = if is_climatology {
                Evidence::Name
            } else {
                Evidence::Shape
            };
            found.insert(
                path.to_owned(),
                Bounds {
                    owner: owner.to_owned(),
                    evidence,
                },
            );
        }
    }
    found
}

/// Returns the units of an array's numbers: its own, or else those of the times whose bounds it is.
pub(super) fn units(tree: &NodeIndex, path: &str, bounds: Option<&Bounds>) -> Option<String> {
    match bounds {
        Some(Bounds { owner, .. }) if lacks_units(tree, path, owner) => tree.text(owner, "units"),
        _ => tree.text(path, "units"),
    }
}

/// Returns whether an array needs the units of its owner. That is so if it has none, or if it has
/// only `days` where its owner has `days since 2000-01-01`.
fn lacks_units(tree: &NodeIndex, path: &str, owner: &str) -> bool {
    let own = tree.text(path, "units").unwrap_or_default();
    let owner_units = tree.text(owner, "units").unwrap_or_default();
    own.trim().is_empty()
        || split_units(&owner_units).is_some_and(|(step, _)| step.eq_ignore_ascii_case(own.trim()))
}

/// Returns whether an array's units have the form `STEP since DATE`.
pub(super) fn has_dates(tree: &NodeIndex, path: &str) -> bool {
    tree.text(path, "units")
        .is_some_and(|units| split_units(&units).is_some())
}

/// Returns whether an array has an axis of this name.
fn has_axis(tree: &NodeIndex, path: &str, axis: &str) -> bool {
    netcdf::axes(tree, path).is_some_and(|axes| axes.iter().any(|name| name == axis))
}

/// Returns whether the array at `path` is named like the bounds of `owner`, as `time_bnds` or
/// `bounds_time` are.
fn is_named_after(path: &str, owner: &str) -> bool {
    let name = split(path).1.to_lowercase();
    let owner = split(owner).1.to_lowercase();
    let rest = name
        .strip_prefix(&owner)
        .or_else(|| name.strip_suffix(&owner));
    rest.is_some_and(|rest| BOUNDS_WORDS.contains(&rest.trim_matches(['_', '-'])))
}

/// Finds the array that an attribute of the node `holder` refers to by `name`, and returns its
/// path. A name without a slash is looked up in each group from the nearest to the root.
fn resolve(tree: &NodeIndex, holder: &str, name: &str) -> Option<String> {
    if !name.contains('/') {
        return ancestors(holder)
            .map(|group| child(group, name))
            .find(|path| tree.has(path));
    }
    let mut path = if name.starts_with('/') {
        String::new()
    } else {
        split(holder).0.to_owned()
    };
    for part in name.split('/').filter(|part| !["", "."].contains(part)) {
        path = if part == ".." {
            split(&path).0.to_owned()
        } else {
            child(&path, part)
        };
    }
    tree.has(&path).then_some(path)
}
