//! The second judge. Our own check sees two formats through the translation that wrote one of them, and so cannot see
//! its mistakes. The dataset's own library can.

use std::collections::HashMap;

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta};
use chunkbench_model::layout::Encoding;
use chunkbench_model::units::count;
use chunkbench_storage::format::Location;

use crate::convention::{self, Indexed, netcdf};
use crate::python::protocol::Convention;
use crate::python::{Brief, Environment, RunningJudge};
use crate::{Result, Stop};

/// What the second judge has said.
#[derive(Clone, Debug, Default)]
pub struct Opinion {
    /// The libraries that judged, each with its version. There are none if they could not.
    pub libraries: Vec<String>,
    /// Where they read the two datasets differently.
    pub differences: Vec<String>,
    /// A sentence on what they compared, or on why they could not.
    pub summary: String,
}

/// What the judge compares a dataset with.
pub(crate) struct Original<'a> {
    pub dataset: &'a DatasetMeta,
    /// Where it is, or where its files are if they are joined along `axis`.
    pub places: Vec<Location>,
    pub axis: Option<&'a str>,
}

pub(crate) struct SecondJudge {
    convention: Convention,
    running: RunningJudge,
}

impl SecondJudge {
    /// Whether two datasets differ in more than chunks and codecs. `axis` is that of a join.
    pub(crate) fn is_needed(old: &DatasetMeta, new: &DatasetMeta, axis: Option<&str>) -> bool {
        axis.is_some() || old.format != new.format || sparse_encodings(old) != sparse_encodings(new)
    }

    /// Starts reading the original, in this Python or else the default one. Messages call the two sides by `names`.
    pub(crate) fn start(
        original: Original,
        python: Option<&Environment>,
        names: [&'static str; 2],
    ) -> Self {
        let convention = if original.axis.is_some() {
            Convention::Xarray
        } else {
            convention_of(original.dataset)
        };
        let axis = original.axis.map(str::to_owned);
        let environment = python.cloned().unwrap_or_default();
        let running = RunningJudge::start(Brief {
            convention,
            inputs: original.places,
            axis,
            names,
            environment,
        });
        Self {
            convention,
            running,
        }
    }

    /// Lets it begin on the new dataset, which must be whole.
    pub(crate) fn offer(&self, new: Location) {
        self.running.offer(new);
    }

    /// Waits until it has read the dataset that it was offered.
    pub(crate) fn opinion(&self, stop: &Stop) -> Result<Opinion> {
        let findings = self.running.findings(stop)?;
        if let Some(why) = findings.unable {
            let library = match self.convention {
                Convention::Xarray => "xarray",
                Convention::Anndata => "anndata",
                Convention::Plain => "h5py or zarr-python",
            };
            let summary = format!("Judged by chunkbench alone, and not by {library}: {why}.");
            return Ok(Opinion {
                summary,
                ..Opinion::default()
            });
        }
        let of = |(some, all): (u64, u64), what: &str| {
            if some == all {
                String::new()
            } else {
                format!(", in {} of {} {what}", count(some), count(all))
            }
        };
        let metadata = if self.convention == Convention::Xarray {
            "metadata, coordinates"
        } else {
            "metadata"
        };
        let summary = format!(
            "Judged by chunkbench (every value), and by {} ({metadata} and sampled values{}{}).",
            findings.libraries.join(" and "),
            of(findings.arrays, "arrays"),
            of(findings.files, "files"),
        );
        Ok(Opinion {
            libraries: findings.libraries,
            differences: findings.differences,
            summary,
        })
    }
}

fn sparse_encodings(dataset: &DatasetMeta) -> HashMap<String, Encoding> {
    let encodings = convention::arrays(dataset)
        .into_iter()
        .map(|array| (array.path.clone(), array.layout.encoding));
    encodings
        .filter(|(_, encoding)| *encoding != Encoding::Dense)
        .collect()
}

fn convention_of(dataset: &DatasetMeta) -> Convention {
    let tree = Indexed::new(dataset);
    // netCDF's own attributes, also those that it or we leave in Zarr, start so.
    let is_netcdfs = |name: &str| {
        ["_nc", "_netcdf4"]
            .iter()
            .any(|start| name.to_ascii_lowercase().starts_with(start))
    };
    let is_netcdf = dataset
        .nodes
        .iter()
        .flat_map(|node| &node.attributes)
        .any(|attribute| is_netcdfs(&attribute.name))
        || dataset
            .arrays()
            .any(|(path, _)| netcdf::is_bare_dimension(&tree, path));
    if is_netcdf || dataset.format.is_zarr() && names_all_axes(dataset, &tree) {
        Convention::Xarray
    } else if convention::anndata::is_object(&tree, "") {
        Convention::Anndata
    } else {
        Convention::Plain
    }
}

/// Whether a Zarr store is one that xarray opens. An image names its axes too, for other readers.
fn names_all_axes(dataset: &DatasetMeta, tree: &Indexed) -> bool {
    let is_image = dataset.nodes.iter().any(|node| {
        node.attribute("multiscales")
            .or(node.attribute("ome"))
            .is_some()
    });
    let has_names = dataset
        .arrays()
        .any(|(path, _)| netcdf::axes(tree, path).is_some());
    let is_variable = |(path, array): (&str, &ArrayMeta)| {
        let names = netcdf::axes(tree, path).unwrap_or_default();
        !path.is_empty()
            && names.len() == array.shape.len()
            && names.iter().all(|name| !name.is_empty())
    };
    has_names && !is_image && dataset.arrays().all(is_variable)
}
