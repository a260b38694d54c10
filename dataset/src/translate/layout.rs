//! The last step of a translation: gives each array the chunks, the codec and the fill value that
//! it keeps in the new format.
//!
//! A draft is a copy of a node, which each step of the translation edits. A variable is an array
//! with named axes, as xarray reads it. To refuse something is to record that it has no
//! translation, which makes the translation fail at its end.

use chunkbench_model::data_type::DataType;
use chunkbench_model::format::FormatName;

use super::draft::{Draft, Translation};
use super::recode::zero;
use crate::layout::in_format;

/// Translates one array's layout and fill value, and refuses the HDF5 arrays that Zarr cannot hold.
pub(super) fn translate(draft: &mut Draft, translation: &mut Translation) {
    let to = translation.to;
    let is_variable = draft.is_variable;
    let path = draft.node.path.clone();
    let Some((array, origin)) = draft.array_and_origin() else {
        return;
    };
    if translation.from == FormatName::Hdf5 {
        if array.is_null() {
            translation.refuse(
                &path,
                "has no shape and no value, and every Zarr array has a shape",
            );
        } else if let DataType::Opaque(_, name) = &array.data_type {
            translation.refuse(
                &path,
                format!("holds values of the type `{name}`, which Zarr has no name for"),
            );
        }
        array.max_shape = None;
    }
    let has_checksum = translation.source.has_checksum(&origin.path);
    let mut layout = in_format(array, translation.from, to, is_variable, has_checksum);
    // The other version of Zarr takes most chunks as they are, even with a codec that we cannot
    // write.
    if to.is_zarr()
        && let Some(original) = translation.source.original()
        && original.fits_other_version(&path)
    {
        layout.codec = array.layout.codec.clone();
    }
    array.layout = layout;
    // Each format states a fill value of zero in its own way. In Zarr v2, xarray would take it for
    // "missing".
    let zero = zero(&array.data_type);
    if to == FormatName::Hdf5 {
        if !is_variable && array.fill == Some(zero) {
            array.fill = None;
        }
    } else if (to == FormatName::Zarr3 || !is_variable)
        && !matches!(array.data_type, DataType::Unknown(_))
    {
        array.fill.get_or_insert(zero);
    }
}
