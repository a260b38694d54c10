//! What a file holds and what is wrong with its layout, from metadata and listings alone.

mod advice;
mod axis_lengths;
mod entry;
mod listing;
mod reads;
mod view;
mod warnings;

use std::sync::Arc;

use chunkbench_model::layout::FormatName;
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::{Read, child};
use serde::Serialize;

use crate::convention::{Input, Item};
use crate::spec::Spec;
use crate::{Error, Result};
use view::{Consolidation, View};

pub use entry::Entry;
pub use reads::Reads;
pub use warnings::Warning;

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
    pub format: &'static str,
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
    let address =
        spec.data.input.as_ref().ok_or_else(|| Error::invalid("there is no INPUT").with_fix("name a file"))?;
    survey(address, spec).map_err(|error| error.within(address.safe_name("INPUT")))
}

fn survey(address: &chunkbench_model::store_url::StoreUrl, spec: &Spec) -> Result<Inspection> {
    let asked = spec.data.one_array()?.filter(|path| !path.is_empty());
    let (root, wanted) = (asked.unwrap_or_default(), asked.unwrap_or("X"));
    let Input { store, key, .. } = Input::open(address, wanted, spec.stores.access, &spec.stop)?;
    let view = Arc::new(View::new(store, &key, root)?);
    let input = Input::open_in(view.clone(), &key, wanted)?;
    if input.item(root)?.is_none() {
        // Its error lists what there is.
        input.choose(Some(root))?;
    }
    let mut arrays = entry::all(&input, &view, root)?;
    arrays.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));

    let layout = arrays.iter().find_map(|array| array.layout.as_ref());
    let is_hdf5 = view.file_size().is_some() && !input.zipped;
    let format = match layout.map(|layout| layout.format) {
        _ if is_hdf5 => "hdf5",
        Some(FormatName::Zarr3) => "zarr3",
        None if !input.zipped && view.get(&child(&key, "zarr.json"))?.is_some() => "zarr3",
        _ => "zarr2",
    };
    let listed = view.listing().filter(|_| asked.is_none()).and_then(|listing| listing.stored(&key));
    let stored = view.file_size().map(|bytes| StoredSize { bytes, objects: 1 }).or(listed);
    let is_group = view.file_size().is_none() && matches!(input.item("")?, Some(Item::Group | Item::Frame));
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
        metadata_places: is_hdf5.then(|| view.places_read()),
        workloads: reads::all(spec, &input, asked, &arrays)?,
        warnings: Vec::new(),
        notes: notes(&input, &view, asked),
        arrays,
    };
    inspection.warnings = warnings::all(spec, &inspection, consolidation, view.waits());
    inspection.warnings.extend(axis_lengths::warnings(&input, &inspection));
    inspection.warnings.extend(advice::all(spec, &input, &inspection));
    Ok(inspection)
}

fn notes(input: &Input, view: &View, asked: Option<&str>) -> Vec<String> {
    let mut notes = Vec::new();
    if asked.is_none() && input.lacks_main_array() {
        notes.push("It has no X: give run and tune one of its arrays with --array.".to_owned());
    }
    if view.file_size().is_none() && view.listing().and_then(|listing| listing.stored(&input.key)).is_none() {
        notes.push("The bucket may not be listed, so sizes and object counts are not known.".to_owned());
    }
    notes
}
