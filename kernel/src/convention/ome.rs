//! OME-Zarr: an image at several resolutions.

use serde_json::Value;

use crate::format::Container;

/// The description of an OME-Zarr image, if the group is one.
pub(super) fn multiscale(container: &dyn Container, path: &str) -> Option<Value> {
    let images = container
        .attribute(path, "multiscales")
        .or_else(|| container.attribute(path, "ome")?.get("multiscales").cloned());
    images?.get(0).cloned()
}

/// The names of the axes of one of an image's levels.
pub(super) fn axes(container: &dyn Container, path: &str) -> Option<Vec<String>> {
    let image = multiscale(container, path.rsplit_once('/').map_or("", |(parent, _)| parent))?;
    let name = |axis: &Value| axis.as_str().or(axis["name"].as_str()).unwrap_or_default().to_owned();
    Some(image["axes"].as_array()?.iter().map(name).collect())
}
