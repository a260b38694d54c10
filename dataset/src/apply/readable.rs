//! Refusing an `apply` early if INPUT cannot be decoded, or if the usual libraries, such as
//! zarr-python, would misread INPUT or OUTPUT.

use std::collections::HashSet;

use chunkbench_model::data_type::DataType;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::whole;
use chunkbench_storage::codec;
use chunkbench_storage::format::{FormatReader, check_consolidated, shown};

use super::target::TargetDataset;
use crate::contents::DatasetContents;
use crate::{Error, Result};

/// Fails if writing `target`, the planned OUTPUT, cannot give a dataset that the usual libraries
/// read correctly. `verifies` says whether OUTPUT will be read back.
pub(super) fn check(
    input: &dyn DatasetContents,
    target: &TargetDataset,
    verifies: bool,
) -> Result<()> {
    // A field of a compound type may itself be a small array. Zarr v2 can store that. But
    // zarr-python 3 then shows the whole group around such an array as empty.
    if input.meta().format == FormatName::Hdf5 && target.dataset.format == FormatName::Zarr2 {
        for (path, array) in target.dataset.arrays() {
            if holds_arrays(&array.data_type) {
                let cause = format!(
                    "{path} has fields that are small arrays, which zarr-python 3 cannot read"
                );
                return Err(Error::invalid(cause).with_fix("write an HDF5 file instead"));
            }
        }
    }
    // The other checks need one stored dataset, and several joined files are not that.
    let Some(container) = input.original() else {
        return Ok(());
    };
    check_consolidated(container).map_err(|error| error.within("INPUT"))?;
    check_codecs(input, container, target, verifies)
}

/// Returns whether a type is an array type, or a compound with one at any depth.
fn holds_arrays(data_type: &DataType) -> bool {
    match data_type {
        DataType::Compound(fields) => fields.iter().any(|(_, field)| holds_arrays(field)),
        other => matches!(other, DataType::Array(..)),
    }
}

/// Fails if we must decode an array and lack its codec. An array is decoded if it is rewritten, and
/// also if it is copied and then verified. `container` is the file or store behind `input`.
fn check_codecs(
    input: &dyn DatasetContents,
    container: &dyn FormatReader,
    target: &TargetDataset,
    verifies: bool,
) -> Result<()> {
    let arrays = target.dataset.arrays().zip(&target.unchanged);
    let copied: HashSet<&str> = arrays
        .filter(|(_, is_unchanged)| **is_unchanged)
        .map(|((path, _), _)| path)
        .collect();
    for (path, array) in input.meta().arrays() {
        let is_copied = copied.contains(path);
        let is_decoded = !array.shape.contains(&0) && (verifies || !is_copied);
        if !is_decoded || codec::can_write(&array.layout.codec, array.layout.format) {
            continue;
        }
        if let Err(mut error) = container.check_decodable(path) {
            if is_copied {
                let fix = format!(
                    "{}; or copy its bytes unchecked, with --no-verify",
                    error.fix().unwrap_or_default()
                );
                error = error.with_fix(fix);
            }
            return Err(error.within(shown(path)));
        }
        // A missing codec in an array of numbers is found when the steps are planned. For any other
        // array, we read the first value here to learn whether the zarrs library has its codec.
        if !is_copied && (array.data_type.number().is_none() || array.shape.is_empty()) {
            let first_value = whole(&vec![1; array.shape.len()]);
            input.values(path, &first_value)?;
        }
    }
    Ok(())
}
