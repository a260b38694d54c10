//! Finds the attributes by which xarray masks and scales the values of INPUT, the user's dataset.
//!
//! We time xarray on **copies**, which hold INPUT's values in other layouts. Masking and scaling
//! take time, so xarray is given the same attributes when it reads a copy. Otherwise the copy's
//! layout would seem faster than it will be for the user.

use std::collections::BTreeMap;

use chunkbench_dataset::convention::netcdf::FILL_VALUE;
use chunkbench_dataset::open::InputArray;
use chunkbench_dataset::translate::float_from_base64;
use chunkbench_model::data_type::Value;
use chunkbench_model::format::FormatName;
use chunkbench_model::json::as_f64;

/// Returns the array's `_FillValue`, `missing_value`, `scale_factor` and `add_offset`, by name. An
/// attribute that is missing or is not a finite number is left out: masking NaN, for example, costs
/// xarray nothing.
pub(super) fn attributes(input: &InputArray) -> BTreeMap<&'static str, f64> {
    let container = &input.file.container;
    let array = &input.original;
    let attribute = |name: &str| {
        let json = container.attribute(&array.path, name)?;
        // xarray may store a float in Zarr as base64 text, and netCDF stores a number as a list
        // with one item. Anything else is taken as it is.
        as_f64(&float_from_base64(&json).unwrap_or_else(|| json.get(0).unwrap_or(&json).clone()))
    };
    let array_fill_value = || match container
        .describe()
        .ok()?
        .node(&array.path)?
        .array()?
        .fill
        .as_ref()?
    {
        Value::Bytes(bytes) => Some(array.dtype.get(bytes)),
        _ => None,
    };
    let mut numbers = BTreeMap::new();
    for name in [FILL_VALUE, "missing_value", "scale_factor", "add_offset"] {
        // In Zarr v2, xarray takes the array's own fill value for the mask.
        let is_zarr_fill = name == FILL_VALUE && array.layout.format == FormatName::Zarr2;
        let number = if is_zarr_fill {
            array_fill_value()
        } else {
            attribute(name)
        };
        if let Some(number) = number
            && number.is_finite()
        {
            numbers.insert(name, number);
        }
    }
    numbers
}
