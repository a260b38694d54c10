//! The second judge: the dataset's own Python library, such as xarray or anndata, which opens an
//! old and a new dataset and compares them.
//!
//! chunkbench's own comparison is the first judge. To compare two formats, it uses the same
//! translation that wrote one of them, so it cannot see that translation's mistakes. The library
//! can. This file chooses the library and words its verdict, and `python/judge.rs` runs it.
//!
//! The old dataset may be several files that are *joined*: they are read as one, end to end along
//! an axis.

use std::collections::HashMap;

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::units::count;
use chunkbench_storage::format::Location;

use crate::convention::{self, NodeIndex, netcdf};
use crate::python::protocol::{Convention, JoinFacts};
use crate::python::{Environment, JudgeInstructions, RunningJudge};
use crate::{Result, Stop};

/// The second judge's verdict.
#[derive(Clone, Debug, Default)]
pub struct Opinion {
    /// The libraries that judged, each with its version. There are none if they could not.
    pub libraries: Vec<String>,
    /// The places where the libraries read the two datasets differently.
    pub differences: Vec<String>,
    /// A sentence on what they compared, or on why they could not.
    pub summary: String,
}

/// A second judge that is at work in a Python process.
pub(crate) struct SecondJudge {
    /// The kind of dataset, which decides the library that judges it: xarray, anndata, or plain
    /// h5py and zarr-python.
    convention: Convention,
    /// The Python process. The caller gives it the new dataset once that is ready to be read.
    pub(crate) running: RunningJudge,
}

impl SecondJudge {
    /// Returns whether the second judge should be asked. It should if files were joined, if the
    /// formats differ, or if a matrix moved between dense, CSR and CSC.
    pub(crate) fn is_needed(old: &DatasetMeta, new: &DatasetMeta, is_joined: bool) -> bool {
        is_joined || old.format != new.format || sparse_encodings(old) != sparse_encodings(new)
    }

    /// Starts reading the old dataset, in `python` or else in the default Python.
    ///
    /// `files` has the dataset's one file, or all that are joined as `join` says. Messages call the
    /// old and the new dataset by `names`.
    pub(crate) fn start(
        old: &DatasetMeta,
        files: Vec<Location>,
        join: Option<JoinFacts>,
        python: Option<&Environment>,
        names: [&'static str; 2],
    ) -> Self {
        let convention = match &join {
            Some(join) if join.file_names.is_empty() => Convention::Xarray,
            Some(_) => Convention::Anndata,
            None => convention_of(old),
        };
        let environment = python.cloned().unwrap_or_default();
        let running = RunningJudge::start(JudgeInstructions {
            convention,
            inputs: files,
            join,
            names,
            environment,
        });
        Self {
            convention,
            running,
        }
    }

    /// Waits until the judge has read the new dataset, and words its verdict.
    ///
    /// If the library could not judge, as when it is not installed, that is no error: the opinion's
    /// summary says why.
    pub(crate) fn wait_for_opinion(&self, stop: &Stop) -> Result<Opinion> {
        let findings = self.running.wait_for_findings(stop)?;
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
        // Gives, say, ", in 3 of 20 arrays", or nothing if all were compared.
        let if_not_all = |(some, all): (u64, u64), what: &str| {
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
            if_not_all(findings.arrays, "arrays"),
            if_not_all(findings.files, "files"),
        );
        Ok(Opinion {
            libraries: findings.libraries,
            differences: findings.differences,
            summary,
        })
    }
}

/// Returns the encoding (CSR or CSC) of each sparse matrix, by its path.
fn sparse_encodings(dataset: &DatasetMeta) -> HashMap<&str, Encoding> {
    let tree = NodeIndex::new(dataset);
    let groups = dataset
        .nodes
        .iter()
        .filter(|node| node.kind == NodeKind::Group);
    groups
        .filter_map(|group| {
            Some((
                &*group.path,
                convention::logical(&tree, group)?.layout.encoding,
            ))
        })
        .collect()
}

/// Works out which library users read a dataset with: xarray, anndata, or plain h5py or
/// zarr-python.
fn convention_of(dataset: &DatasetMeta) -> Convention {
    let tree = NodeIndex::new(dataset);
    // netCDF keeps attributes of its own, whose names have these prefixes. They may be in a Zarr
    // store too.
    let belongs_to_netcdf = |name: &str| {
        let name = name.to_ascii_lowercase();
        name.starts_with("_nc") || name.starts_with("_netcdf4")
    };
    let mut attributes = dataset.nodes.iter().flat_map(|node| &node.attributes);
    let is_netcdf = attributes.any(|attribute| belongs_to_netcdf(&attribute.name))
        || dataset
            .arrays()
            .any(|(path, _)| netcdf::is_bare_dimension(&tree, path));
    if is_netcdf
        || dataset.format == FormatName::Netcdf3
        || (dataset.format.is_zarr() && is_xarray_store(dataset, &tree))
    {
        Convention::Xarray
    } else if convention::anndata::is_object(&tree, "") {
        Convention::Anndata
    } else {
        Convention::Plain
    }
}

/// Returns whether a Zarr store is meant for xarray, which needs a name for every axis of every
/// array. An OME-Zarr image has those names too, but is meant for other readers.
fn is_xarray_store(dataset: &DatasetMeta, tree: &NodeIndex) -> bool {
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
