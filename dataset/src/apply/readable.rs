//! Refusing a job that would fail on the way, or whose datasets readers see otherwise than we do.

use std::collections::HashSet;

use chunkbench_model::data_type::DataType;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::whole;
use chunkbench_storage::codec;
use chunkbench_storage::format::{Container, check_consolidated, shown};

use super::target::Target;
use crate::contents::Contents;
use crate::{Error, Result};

pub(super) fn check(input: &dyn Contents, target: &Target, verifies: bool) -> Result<()> {
    if input.meta().format == FormatName::Hdf5 && target.dataset.format == FormatName::Zarr2 {
        check_fields(&target.dataset)?;
    }
    let Some(container) = input.original() else {
        return Ok(());
    };
    check_consolidated(container).map_err(|error| error.within("INPUT"))?;
    check_codecs(input, container, target, verifies)
}

/// Zarr v2 can spell a field that is an array, but zarr-python 3 then lists no member of the array's group.
fn check_fields(dataset: &DatasetMeta) -> Result<()> {
    let Some((path, _)) = dataset
        .arrays()
        .find(|(_, array)| holds_arrays(&array.data_type))
    else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "{path} has fields that are small arrays, which zarr-python 3 cannot read"
    ))
    .with_fix("write an HDF5 file instead"))
}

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
    target: &Target,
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
        // Planning opens an array of numbers anyway. For any other, only a read shows whether zarrs has its codec.
        if !is_copied && (array.data_type.number().is_none() || array.shape.is_empty()) {
            input.values(path, &whole(&vec![1; array.shape.len()]))?;
        }
    }
    Ok(())
}
