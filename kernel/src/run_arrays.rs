//! Finds the arrays that `run` measures, and the size of all else in their dataset, which a
//! month's cost includes.
//!
//! INPUT is the user's dataset. An **object** is one file of a store, or one key in a bucket.

use chunkbench_dataset::convention::{self, LogicalArray};
use chunkbench_dataset::open::Dataset;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;
use chunkbench_model::record::{Case, Run};
use chunkbench_storage::store::StoredSize;

use crate::spec::Spec;
use crate::{Error, ErrorKind, Result, Stop};

/// The most seconds for sizing up the rest of a dataset, which may have millions of objects.
const SIZING_S: f64 = 20.0;
/// The objects of a Zarr copy of one array in one chunk: the chunk, and two of metadata.
const OBJECTS_OF_A_COPY: u64 = 3;

/// Returns the settings for each array that is to be measured. Those of one array are the user's
/// own, so that its dataset need not be listed.
pub(crate) fn spec_of_each(spec: &Spec) -> Result<Vec<Spec>> {
    let asked = &spec.data.arrays;
    let is_one = asked.len() < 2 && *asked != ["all"];
    let Some(address) = spec.input_address().filter(|_| !is_one) else {
        return Ok(vec![spec.clone()]);
    };
    let workspace = spec.stores.workspace(&spec.stop)?;
    let dataset = Dataset::open(&address, &spec.stop)?;
    let described = dataset.as_file("", &workspace)?.container.describe()?;
    let arrays = convention::arrays(&described);
    let selected = convention::select_arrays(asked, &described, &arrays)?;
    let mut specs: Vec<Spec> = Vec::new();
    for array in selected.named.into_iter().chain(selected.implied) {
        let mut own = spec.clone();
        own.data.arrays = vec![array.path.clone()];
        if specs
            .iter()
            .all(|known| known.data.arrays != own.data.arrays)
        {
            specs.push(own);
        }
    }
    if specs.is_empty() {
        return Err(Error::invalid("INPUT has no array of numbers over 1 MiB")
            .with_fix("name its arrays with --array; `chunkbench inspect` lists them"));
    }
    Ok(specs)
}

/// Returns the bytes of all that INPUT holds besides the arrays of `run`, and its objects as Zarr.
fn rest_of(spec: &Spec, run: &Run, stop: &Stop) -> Result<StoredSize> {
    let workspace = spec.stores.workspace(stop)?;
    let dataset = Dataset::open(&spec.input_address().unwrap_or_default(), stop)?;
    let file = dataset.as_file("", &workspace)?;
    let described = file.container.describe()?;
    let mut rest = StoredSize {
        bytes: dataset.size()?.bytes,
        objects: described.least_objects_as(FormatName::Zarr3),
    };
    for array in convention::arrays(&described) {
        if run.cases.iter().any(|case| case.array == array.path) {
            let (_, summary) = file.choose(Some(&array.path))?;
            let stored = file.stored_size(&array.path, &summary)?;
            rest.bytes = rest.bytes.saturating_sub(stored.bytes);
            rest.objects = rest.objects.saturating_sub(OBJECTS_OF_A_COPY);
        } else {
            rest.objects = rest.objects.saturating_add(extra_objects(&array));
        }
    }
    Ok(rest)
}

/// Returns how many more objects an array has as Zarr, in its own chunks, than in one chunk.
fn extra_objects(array: &LogicalArray) -> u64 {
    let as_zarr = Layout {
        format: FormatName::Zarr3,
        ..array.layout.clone()
    };
    as_zarr.extra_objects(&array.shape, array.sparse_values())
}

/// Saves the size of the rest of INPUT in `run`, if any of its cases has a cost. If the size cannot
/// be found, a note says that the cost lacks it.
pub(crate) fn record_rest(spec: &Spec, run: &mut Run) {
    if spec.data.input.is_none() || !run.cases.iter().any(Case::is_remote) {
        return;
    }
    let reason = match spec
        .stop
        .with_timeout(SIZING_S, |stop| rest_of(spec, run, stop))
    {
        Ok(Some(rest)) => {
            run.data.rest_bytes = Some(rest.bytes);
            run.data.rest_objects = Some(rest.objects);
            return;
        }
        Ok(None) => "listing all of INPUT took too long".to_owned(),
        Err(error) if error.kind() == ErrorKind::Interrupted => "the run was stopped".to_owned(),
        Err(error) => error.cause().to_owned(),
    };
    run.notes.push(format!(
        "a month's cost is of the measured arrays alone, since {reason}"
    ));
}
