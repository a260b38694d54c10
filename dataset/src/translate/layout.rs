//! The last step of a translation: gives each array the chunks, the codec and the fill value that
//! it keeps in the new format.
//!
//! A draft is a copy of a node, which each step of the translation edits. A variable is an array
//! with named axes, as xarray reads it. To refuse something is to record that it has no
//! translation, which makes the translation fail at its end.
//!
//! The *source* is the dataset that is translated, and an array's *origin* is the source's array
//! from which its values are read.

use chunkbench_model::data_type::DataType;
use chunkbench_model::format::FormatName;

use super::draft::{Draft, Translation};
use super::recode::zero;
use crate::layout::in_format;

/// Gives one array its layout and its fill value in the new format. Other nodes are left alone.
///
/// An array from HDF5 also loses its maximum shape, which Zarr does not have. It is refused if it
/// has no shape, or an opaque type.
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
    // Between Zarr v2 and v3, most chunks can be copied without being decoded. Such an array keeps
    // its codec, even one that chunkbench cannot encode itself.
    if to.is_zarr()
        && let Some(original) = translation.source.original()
        && original.fits_other_version(&path)
    {
        layout.codec = array.layout.codec.clone();
    }
    array.layout = layout;
    // HDF5 reads unwritten values as zero if an array has no fill value, so a plain array's fill
    // value of zero is dropped. Zarr needs the zero to be stated, so it is added. The exception is
    // a variable in Zarr v2: xarray would take a fill value of zero to mean that all zeros are
    // missing.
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
