//! Translates a dataset between HDF5, Zarr v2 and Zarr v3, so that xarray, anndata and other
//! readers see the same data. `docs/translations.md` lists the rules for users.
//!
//! The *source* is the dataset that is translated, and the *target* is the new format. Each node (a
//! group, an array or a link) is copied into a *draft*, which a series of steps edits. The first
//! steps read the source's conventions into the drafts' own fields, and the later steps write those
//! in the target's terms. For example, netCDF's dimension scales become names of axes, and those
//! become the attribute `_ARRAY_DIMENSIONS` of Zarr v2.
//!
//! A *mask* is the value that stands for "missing". A *refusal* is a line of text that names
//! something which the target cannot hold. A *user block* is free space at the start of an HDF5
//! file.

mod anndata;
mod attributes;
mod draft;
mod layout;
mod nczarr;
mod netcdf_details;
mod netcdf_dimensions;
mod netcdf_in;
mod netcdf_out;
mod netcdf_types;
mod normal_form;
mod ome;
mod origin;
mod recode;
mod terminators;
mod text_chunks;
mod texts;
mod variables;
mod view;
mod xarray;

use std::sync::Arc;

use chunkbench_model::format::FormatName;
use chunkbench_model::shared::Interner;
use chunkbench_storage::format;

use crate::contents::DatasetContents;
use crate::contents::words::first_and_more;
use crate::convention::{NodeIndex, is_signature};
use crate::{Error, Result};
use draft::{Draft, Translation};
use view::Translated;

pub(crate) use attributes::typed as typed_attribute;
pub(crate) use normal_form::normal_form;
pub(crate) use variables::{as_netcdf4, plain_variables};
pub use xarray::float_from_base64;

/// The most refusals that one error lists.
const MAX_REFUSALS: usize = 100;

/// Returns a view of a dataset in another format, whose values are converted as they are read.
///
/// Arrays of text are read once, to find their lengths. If anything has no translation, the error
/// names all such things. A Zarr store that is one array gets the name `X` in HDF5.
pub fn translate(
    contents: Arc<dyn DatasetContents>,
    to: FormatName,
) -> Result<Arc<dyn DatasetContents>> {
    let original = contents.meta();
    let from = original.format;
    if from == to {
        return Ok(contents);
    }
    if !to.features().writable {
        return Err(Error::invalid(format!("chunkbench only reads {to}"))
            .with_fix("use hdf5, zarr2 or zarr3"));
    }
    if !from.features().writable {
        return translate(as_netcdf4(&contents)?, to);
    }
    let translation = &mut Translation {
        source: &*contents,
        tree: NodeIndex::new(original),
        from,
        to,
        refusals: Vec::new(),
    };
    let mut drafts: Vec<Draft> = original.nodes.iter().map(Draft::new).collect();
    // A user block that only says what kind of file this is, as MuData's does, holds no data and is
    // dropped. Any other is kept, so that it is not lost in silence.
    let mut user_block = if is_signature(&original.user_block) {
        Vec::new()
    } else {
        original.user_block.clone()
    };
    // First, read the source's conventions.
    if from == FormatName::Hdf5 {
        let is_netcdf = netcdf_in::translate(&mut drafts, translation);
        texts::end_at_terminators(&mut drafts, is_netcdf, translation)?;
        anndata::to_zarr(&mut drafts, translation);
        attributes::translate(&mut drafts, translation);
    } else {
        nczarr::translate(&mut drafts, translation);
        xarray::find_variables(&mut drafts, translation);
    }
    xarray::take_masks(&mut drafts, translation);
    // Then write what concerns the whole dataset in the target's terms.
    if to == FormatName::Hdf5 {
        draft::put_in_a_group(&mut drafts);
        anndata::to_hdf5(&mut drafts, translation);
        user_block = anndata::user_block(translation);
        netcdf_out::translate(&mut drafts, translation);
        attributes::translate(&mut drafts, translation);
    } else if from != FormatName::Hdf5 {
        ome::translate(&mut drafts, translation);
    }
    // Last come the steps for one node at a time. The interner lets nodes with equal metadata share
    // its memory.
    let mut interner = Interner::default();
    for draft in &mut drafts {
        texts::translate(draft, translation)?;
        if to != FormatName::Hdf5 {
            xarray::write_axes_and_mask(draft, translation);
        }
        layout::translate(draft, translation);
        draft.node.intern(&mut interner);
    }

    let translated = Translated::new(&contents, drafts, to, user_block);
    // The translation fails. The target's writer is asked what else it cannot hold, so that the
    // user learns of everything at once.
    if !translation.refusals.is_empty() {
        let writer = format::writer(to);
        translation
            .refusals
            .extend(writer.refusals(translated.meta()));
        let lines = first_and_more(translation.refusals.iter(), MAX_REFUSALS);
        let cause = format!("{to} cannot hold all of it:\n    {}", lines.join("\n    "));
        let fix =
            format!("keep its format with --format {from}, or remove these from a copy first");
        return Err(Error::invalid(cause).with_fix(fix));
    }
    Ok(Arc::new(translated))
}
