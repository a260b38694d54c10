//! The layout and the fill value that an array keeps in another format.

use chunkbench_model::data_type::DataType;
use chunkbench_model::format::FormatName;

use super::entry::{Entry, Job};
use super::recode::zero;
use crate::layout::in_format;

pub(super) fn translate(entry: &mut Entry, job: &mut Job) {
    let (to, is_variable, path) = (job.to, entry.is_variable, entry.node.path.clone());
    let Some((array, origin)) = entry.with_origin() else {
        return;
    };
    if job.from == FormatName::Hdf5 {
        if array.is_null() {
            job.refuse(
                &path,
                "has no shape and no value, and every Zarr array has a shape",
            );
        } else if let DataType::Opaque(_, name) = &array.data_type {
            job.refuse(
                &path,
                format!("holds values of the type `{name}`, which Zarr has no name for"),
            );
        }
        array.max_shape = None;
    }
    let has_checksum = job.source.has_checksum(&origin.path);
    let mut layout = in_format(array, job.from, to, is_variable, has_checksum);
    // The other version of Zarr takes most chunks as they are, even with a codec that we cannot write.
    if to.is_zarr()
        && job
            .source
            .original()
            .is_some_and(|original| original.fits_other_version(&path))
    {
        layout.codec = array.layout.codec.clone();
    }
    array.layout = layout;
    // Each format spells a fill value of zero in its own way. In v2, xarray would take it for "missing".
    let zero = zero(&array.data_type);
    if to == FormatName::Hdf5 {
        array.fill.take_if(|fill| *fill == zero && !is_variable);
    } else if (to == FormatName::Zarr3 || !is_variable)
        && !matches!(array.data_type, DataType::Unknown(_))
    {
        array.fill.get_or_insert(zero);
    }
}
