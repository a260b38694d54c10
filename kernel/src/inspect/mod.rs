//! The verb `inspect`: lists what a dataset holds, and warns of what is wrong with its layout.
//!
//! It reads only metadata and listings, and never the values of an array.
//!
//! INPUT is the dataset that the user names on the command line. A `Spec` holds the settings that
//! the user gave. A *workload* is a pattern of reads, such as a sum over the whole array.

mod advice;
mod axis_lengths;
mod entry;
mod listing;
mod metadata_cache;
mod preset;
mod reads;
mod warnings;

use std::sync::Arc;

use chunkbench_dataset::convention::{DatasetFile, DatasetItem};
use chunkbench_dataset::layout::Preset;
use chunkbench_dataset::open::Dataset;
use chunkbench_model::format::FormatName;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::store::{ReadableStore, StoredSize};
use serde::Serialize;

use crate::spec::Spec;
use crate::{Error, Result};
use metadata_cache::{Consolidation, MetadataCache};

pub use entry::InspectedItem;
pub use reads::PredictedReads;
pub use warnings::{WARNING_CODES, Warning};

pub(crate) use advice::warning_about;

/// The version of `inspect --json`. Adding a field or a warning does not change it.
const VERSION: u32 = 1;

/// All that `inspect` found, as `--json` prints it. A field is `None` if it does not apply or is
/// not known.
#[derive(Debug, Serialize)]
pub struct Inspection {
    /// The version of the JSON format.
    pub inspect_version: u32,
    /// INPUT as it was given.
    pub input: String,
    /// `hdf5`, `netcdf3`, `zarr2` or `zarr3`.
    pub format: FormatName,
    /// Whether INPUT is a Zarr store in a zip file.
    pub zipped: bool,
    /// The size of all of INPUT.
    pub stored_bytes: Option<u64>,
    /// How many files make up INPUT.
    pub objects: Option<u64>,
    /// Whether a Zarr group has consolidated metadata.
    pub consolidated: Option<bool>,
    /// HDF5's page size.
    pub hdf5_page: Option<u64>,
    /// In how many separate places an HDF5 file keeps the metadata of the listed items. On S3, each
    /// place takes a request.
    pub metadata_places: Option<u64>,
    /// The items in INPUT, in the order of their paths.
    pub arrays: Vec<InspectedItem>,
    /// The predicted reads of each workload that was given.
    pub workloads: Vec<PredictedReads>,
    /// The problems that were found.
    pub warnings: Vec<Warning>,
    /// Remarks that are worth knowing, and are not problems.
    pub notes: Vec<String>,
}

/// Inspects the INPUT of `spec`. Of its other settings, only those for the array, the workloads and
/// access to the store apply.
///
/// With a `preset`, what breaks its rules is warned of too.
pub fn inspect(spec: &Spec, preset: Option<Preset>) -> Result<Inspection> {
    let address = spec
        .data
        .input
        .as_ref()
        .ok_or_else(|| Error::invalid("there is no INPUT").with_fix("name a file"))?;
    inspect_input(address, spec, preset).map_err(|error| error.within(address.safe_name("INPUT")))
}

/// Opens INPUT at `address`, lists its items, predicts the reads of any workloads, and collects the
/// warnings and notes. [`inspect`] calls this, and adds INPUT's name to any error.
fn inspect_input(address: &StoreUrl, spec: &Spec, preset: Option<Preset>) -> Result<Inspection> {
    let asked = spec.data.one_array()?.filter(|path| !path.is_empty());
    // Without `--array`, everything is listed, starting from the root, whose path is empty.
    let root = asked.unwrap_or_default();
    // A Zarr root may lack metadata of its own. It is then accepted if it contains the array
    // `wanted`, which by default is `X`, the main matrix of AnnData.
    let wanted = asked.unwrap_or("X");
    let dataset = Dataset::open(&spec.input_address().unwrap_or_default(), &spec.stop)?;
    let workspace = spec.stores.workspace(&spec.stop)?;
    let is_joined = dataset.is_view();
    let mut input = dataset.as_file(wanted, &workspace)?;
    let key = input.key.clone();
    let cache = Arc::new(MetadataCache::new(input.store.clone(), &key, root)?);
    if !is_joined {
        input = DatasetFile::open(cache.clone(), &key, wanted)?;
    }
    if input.item(root)?.is_none() {
        // There is nothing at `--array`. This call fails with a list of the arrays that there are.
        input.choose(Some(root))?;
    }
    let mut arrays = entry::all(&dataset, &input, &cache, root)?;
    arrays.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));

    let layout = arrays.iter().find_map(|array| array.layout.as_ref());
    // A Zarr root may lack metadata of its own, so the format is taken from an array if there is
    // one.
    let format = match layout {
        Some(layout) => layout.format,
        None => input.container.format()?,
    };
    let stored = if is_joined {
        Some(dataset.size()?)
    } else if let Some(bytes) = cache.file_size() {
        Some(StoredSize { bytes, objects: 1 })
    } else if asked.is_none() {
        cache.stored(&key)
    } else {
        // Only the folder of `--array` was listed.
        None
    };
    // Only an unzipped Zarr store whose root, the path "", is a group can be consolidated.
    let is_group = cache.file_size().is_none()
        && matches!(
            input.item("")?,
            Some(DatasetItem::Group | DatasetItem::Frame)
        );
    let consolidation = is_group.then_some(cache.consolidation);
    // Pages are the cure for scattered metadata, so it is counted only in a format that has them.
    let may_scatter = format.features().pages && !is_joined;
    let mut inspection = Inspection {
        inspect_version: VERSION,
        input: address.to_string(),
        format,
        zipped: input.zipped,
        stored_bytes: stored.map(|stored| stored.bytes),
        objects: stored.map(|stored| stored.objects),
        consolidated: consolidation.map(|state| state != Consolidation::Missing),
        hdf5_page: layout.and_then(|layout| layout.hdf5_page),
        metadata_places: may_scatter.then(|| cache.places_read()),
        workloads: reads::all(spec, &input, asked, &arrays)?,
        warnings: Vec::new(),
        notes: notes(&dataset, &input, &cache, asked),
        arrays,
    };
    // Only a remote store has requests that wait for a network.
    let is_remote = cache.waits_for_network();
    let mut found = warnings::all(spec, &inspection, consolidation, is_remote);
    found.extend(axis_lengths::of_variables(&input, &inspection));
    found.extend(axis_lengths::of_anndata(&input, &inspection.arrays));
    inspection.warnings = found;
    let advice = advice::all(spec, &input, &inspection);
    inspection.warnings.extend(advice);
    if let Some(preset) = preset {
        inspection
            .warnings
            .extend(preset::warnings(spec, preset, &input)?);
    }
    Ok(inspection)
}

/// Returns the remarks for [`Inspection::notes`]. `asked` is the value of `--array`.
fn notes(
    dataset: &Dataset,
    input: &DatasetFile,
    cache: &MetadataCache,
    asked: Option<&str>,
) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(axis) = &dataset.address.joining.concat {
        let files = dataset.files.len();
        notes.push(format!(
            "{files} files are joined along {axis}. Chunks and codecs are those of the first, {}.",
            input.key
        ));
    }
    notes.extend(dataset.notes());
    if asked.is_none() && input.lacks_main_array() {
        notes.push("It has no X: give run and tune one of its arrays with --array.".to_owned());
    }
    if cache.file_size().is_none() && cache.stored(&input.key).is_none() {
        notes.push(
            "The bucket may not be listed, so sizes and object counts are not known.".to_owned(),
        );
    }
    notes
}
