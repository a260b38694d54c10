//! The warnings of `inspect --preset`, about what breaks the rules that a community has set.

use chunkbench_dataset::convention::{self, DatasetFile};
use chunkbench_dataset::layout::Preset;
use chunkbench_model::format::FormatName;

use super::warnings::Warning;
use crate::Result;
use crate::spec::Spec;

/// Returns a warning for each rule that INPUT breaks.
pub(super) fn warnings(spec: &Spec, preset: Preset, input: &DatasetFile) -> Result<Vec<Warning>> {
    let (paths, _) = spec.input_words();
    let warning = |array, reason: &str| Warning {
        code: "cmip7-packing",
        array,
        reason: reason.to_owned(),
        command: Some(format!(
            "chunkbench apply {} repacked.nc --preset {preset}",
            paths.join(" ")
        )),
    };
    let dataset = input.container.describe()?;
    if dataset.format != FormatName::Hdf5 {
        return Ok(vec![warning(None, "CMIP7 requires a netCDF-4 file")]);
    }
    let mut found = Vec::new();
    for array in convention::arrays(&dataset) {
        found.extend(
            preset
                .broken_rule(&array)
                .map(|rule| warning(Some(array.path.clone()), rule)),
        );
    }
    if !input.container.has_indexes_first(&dataset)? {
        let reason =
            "CMIP7 requires the indexes of all chunks to come before the chunks themselves";
        found.push(warning(None, reason));
    }
    Ok(found)
}
