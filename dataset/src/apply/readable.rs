//! Refusing a job early if INPUT cannot be decoded, or if the usual libraries would misread INPUT
//! or OUTPUT.

use std::collections::HashSet;

use chunkbench_model::data_type::DataType;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::whole;
use chunkbench_storage::codec;
use chunkbench_storage::format::{Container, check_consolidated, shown};

use super::target::TargetDataset;
use crate::contents::Contents;
use crate::{Error, Result};

/// Fails if a job cannot give a dataset that the usual libraries read correctly. `verifies` says
/// whether OUTPUT will be read back.
pub(super) fn check(input: &dyn Contents, target: &TargetDataset, verifies: bool) -> Result<()> {
    // Zarr v2 can express a compound's field that is an array, but zarr-python 3 then lists no
    // member of the array's group.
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
    let Some(container) = input.original() else {
        return Ok(());
    };
    check_consolidated(container).map_err(|error| error.within("INPUT"))?;
    check_codecs(input, container, target, verifies)
}

/// Whether a type is an array type, or a compound with one at any depth.
fn holds_arrays(data_type: &DataType) -> bool {
    match data_type {
        DataType::Compound(fields) => fields.iter().any(|(_, field)| holds_arrays(field)),
        other => matches!(other, DataType::Array(..)),
    }
}

/// Fails if an array that must be decoded, to be rewritten or verified, has a codec that we lack.
fn check_codecs(
    input: &dyn Contents,
    container: &dyn Container,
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
        // Planning opens an array of numbers anyway. For any other, only a read shows whether zarrs
        // has its codec.
        if !is_copied && (array.data_type.number().is_none() || array.shape.is_empty()) {
            input.values(path, &whole(&vec![1; array.shape.len()]))?;
        }
    }
    Ok(())
}
