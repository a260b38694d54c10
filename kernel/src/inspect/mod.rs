//! What a file holds and what is wrong with its layout, from metadata and listings alone.

mod advice;
mod axis_lengths;
mod entry;
mod listing;
mod reads;
mod view;
mod warnings;

use std::sync::Arc;

use chunkbench_dataset::convention::{DatasetFile, Item};
use chunkbench_dataset::open::Dataset;
use chunkbench_model::format::FormatName;
use chunkbench_storage::store::Read;
use chunkbench_storage::store::StoredSize;
use serde::Serialize;

use crate::spec::Spec;
use crate::{Error, Result};
use view::{Consolidation, View};

pub use entry::Entry;
pub use reads::Reads;
pub use warnings::{WARNING_CODES, Warning};

pub(crate) use advice::warning_about;

/// The version of `inspect --json`. Adding a field or a warning does not change it.
const VERSION: u32 = 1;

/// All that `inspect` found. What does not apply, or is not known, is `None`.
#[derive(Debug, Serialize)]
pub struct Inspection {
    /// The version of this form.
    pub inspect_version: u32,
    /// INPUT as it was given.
    pub input: String,
    /// `hdf5`, `zarr2` or `zarr3`.
    pub format: FormatName,
    /// Whether it is a Zarr store in a zip file.
    pub zipped: bool,
    /// The size of all of INPUT.
    pub stored_bytes: Option<u64>,
    /// The files that make up INPUT.
    pub objects: Option<u64>,
    /// Whether a Zarr group has consolidated metadata.
    pub consolidated: Option<bool>,
    /// HDF5's page size.
    pub hdf5_page: Option<u64>,
    /// The separate places of an HDF5 file that hold the metadata of what is listed.
    pub metadata_places: Option<u64>,
    /// What it holds, in the order of the paths.
    pub arrays: Vec<Entry>,
    /// What each workload that was given would read.
    pub workloads: Vec<Reads>,
    /// What is wrong.
    pub warnings: Vec<Warning>,
    /// What is worth knowing, and not wrong.
    pub notes: Vec<String>,
}

/// Inspects the spec's INPUT. It uses the settings for the array, the workloads and S3.
pub fn inspect(spec: &Spec) -> Result<Inspection> {
    let address = spec
        .data
        .input
        .as_ref()
        .ok_or_else(|| Error::invalid("there is no INPUT").with_fix("name a file"))?;
    survey(address, spec).map_err(|error| error.within(address.safe_name("INPUT")))
}

fn survey(address: &chunkbench_model::store_url::StoreUrl, spec: &Spec) -> Result<Inspection> {
    let asked = spec.data.one_array()?.filter(|path| !path.is_empty());
    let (root, wanted) = (asked.unwrap_or_default(), asked.unwrap_or("X"));
    let dataset = Dataset::open(&spec.input_address().unwrap_or_default(), &spec.stop)?;
    let workspace = spec.stores.workspace(&spec.stop)?;
    let is_joined = dataset.address.concat.is_some();
    let DatasetFile { store, key, .. } = dataset.first_file(wanted, &workspace)?;
    let view = Arc::new(View::new(store, &key, root)?);
    let input = DatasetFile::open(view.clone(), &key, wanted)?;
    if input.item(root)?.is_none() {
        // Its error lists what there is.
        input.choose(Some(root))?;
    }
    let mut arrays = entry::all(&dataset, &input, &view, root, &workspace)?;
    arrays.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));

    let layout = arrays.iter().find_map(|array| array.layout.as_ref());
    // A Zarr root may lack metadata of its own, so an array knows the version better.
    let format = layout.map_or_else(|| input.container.format(), |layout| Ok(layout.format))?;
    let stored = match view.file_size() {
        _ if is_joined => Some(dataset.size()?),
        Some(bytes) => Some(StoredSize { bytes, objects: 1 }),
        None => view
            .listing()
            .filter(|_| asked.is_none())
            .and_then(|listing| listing.stored(&key)),
    };
    let is_group =
        view.file_size().is_none() && matches!(input.item("")?, Some(Item::Group | Item::Frame));
    let consolidation = is_group.then_some(view.consolidation);
    let mut inspection = Inspection {
        inspect_version: VERSION,
        input: address.to_string(),
        format,
        zipped: input.zipped,
        stored_bytes: stored.map(|stored| stored.bytes),
        objects: stored.map(|stored| stored.objects),
        consolidated: consolidation.map(|state| state != Consolidation::Missing),
        hdf5_page: layout.and_then(|layout| layout.hdf5_page),
        metadata_places: (format == FormatName::Hdf5 && !is_joined).then(|| view.places_read()),
        workloads: reads::all(spec, &input, asked, &arrays)?,
        warnings: Vec::new(),
        notes: notes(&dataset, &input, &view, asked),
        arrays,
    };
    inspection.warnings = warnings::all(spec, &inspection, consolidation, view.waits());
    inspection
        .warnings
        .extend(axis_lengths::warnings(&input, &inspection));
    inspection
        .warnings
        .extend(advice::all(spec, &input, &inspection));
    Ok(inspection)
}

fn notes(dataset: &Dataset, input: &DatasetFile, view: &View, asked: Option<&str>) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(axis) = &dataset.address.concat {
        let files = dataset.files.len();
        notes.push(format!(
            "{files} files are joined along {axis}. Chunks and codecs are those of the first, {}.",
            input.key
        ));
    }
    if asked.is_none() && input.lacks_main_array() {
        notes.push("It has no X: give run and tune one of its arrays with --array.".to_owned());
    }
    if view.file_size().is_none()
        && view
            .listing()
            .and_then(|listing| listing.stored(&input.key))
            .is_none()
    {
        notes.push(
            "The bucket may not be listed, so sizes and object counts are not known.".to_owned(),
        );
    }
    notes
}
