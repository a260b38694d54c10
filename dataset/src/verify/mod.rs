//! Checking whether two datasets, OLD and NEW, hold the same, whatever their layouts and formats.
//!
//! [`compare`] brings both into one format, and compares their metadata (`metadata/`), the values
//! of their arrays (`arrays.rs`), and any other files (`other_files.rs`). In every pair `[T; 2]`,
//! OLD's item comes first and NEW's second.
//!
//! To *translate* a dataset is to view it in another format, such as an HDF5 file as Zarr. Its
//! *normal form* is its metadata without the choices that make no difference to xarray or anndata.
//! A *digest* is a checksum of an array's values.

mod arrays;
mod command;
mod coverage;
mod difference;
mod fingerprint;
mod metadata;
mod other_files;
mod pairing;
mod readers_view;
mod scan;
mod second_judge;
mod shortcuts;
mod slices;
mod values;

use std::sync::Arc;

use chunkbench_storage::workspace::Workspace;

use crate::contents::DatasetContents;
use crate::convention::NodeIndex;
use crate::times::calendars_agree;
use crate::translate::{normal_form, translate};
use crate::values::KnownDigests;
use crate::{Error, ErrorKind, Result};
use arrays::DatasetPair;
use metadata::{ArrayPair, MetadataFindings};

pub use command::{Verdict, VerifyRequest, verify};
pub(crate) use coverage::arrays_if_unlisted;
pub use difference::Difference;
pub(crate) use fingerprint::digest_of_values;
pub use second_judge::Opinion;
pub(crate) use second_judge::SecondJudge;

/// The names of the two datasets in messages.
const SIDES: [&str; 2] = ["OLD", "NEW"];

/// Finds all differences between two datasets. Layouts do not count, and nor does the order of a
/// group's members.
///
/// `known_digests` has a checksum for each array of OLD that was read earlier, as it looks in NEW's
/// format. These arrays need not be read again. `progress` is called with the uncompressed size of
/// each piece that has been compared.
pub(crate) fn compare(
    old: Arc<dyn DatasetContents>,
    new: Arc<dyn DatasetContents>,
    known_digests: &KnownDigests,
    workspace: &Workspace,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Vec<Difference>> {
    let stored = [old, new];
    let (sides, findings) = in_one_format(&stored)?;
    let MetadataFindings {
        mut differences,
        pairs,
        renamed,
        calendars,
    } = findings;
    // The known digests are of OLD's values as they look in NEW's format. If NEW was translated
    // into OLD's format instead, the values are compared in another form, and the digests cannot be
    // used.
    let is_in_new_format = sides[0].meta().format == stored[1].meta().format;
    let sides = DatasetPair {
        contents: [&*sides[0], &*sides[1]],
        trees: [0, 1].map(|side| NodeIndex::new(sides[side].meta())),
        renamed: &renamed,
        known_digests: is_in_new_format.then_some(known_digests),
        workspace,
        progress,
    };
    // Two calendars with different names may still give the same dates for the times in an array.
    for (path, names) in calendars {
        let names = names.each_ref().map(Option::as_deref);
        if !calendars_agree(
            sides.contents[1],
            &sides.trees[1],
            &path,
            names,
            &workspace.stop,
        )? {
            let quoted = names.map(|name| Some(format!("{:?}", name?)));
            differences.push(Difference::new(&path, "attribute calendar", quoted));
        }
    }
    for pair in sides.without_small_and_same(&pairs)? {
        workspace.stop.check()?;
        match pair {
            ArrayPair::Arrays([old, new]) => differences.extend(sides.compare_arrays([old, new])?),
            ArrayPair::Matrices(both) => differences.extend(sides.compare_matrices(both)?),
        }
    }
    differences.extend(other_files::compare([&*stored[0], &*stored[1]], workspace)?);
    Ok(differences)
}

/// Brings both datasets into one format, and compares their metadata there. Returns the datasets in
/// that format, and the findings.
///
/// One format may record things that the other cannot, such as the type of an attribute. A
/// translation can thus show differences that no Python program would see. So we translate OLD
/// first, and if that shows differences, NEW instead. The way with fewer differences counts.
fn in_one_format(
    stored: &[Arc<dyn DatasetContents>; 2],
) -> Result<([Arc<dyn DatasetContents>; 2], MetadataFindings)> {
    let datasets = [0, 1].map(|side| stored[side].meta());
    if datasets[0].format == datasets[1].format {
        let is_translated = false;
        return Ok((stored.clone(), metadata::compare(datasets, is_translated)));
    }
    // Translates OLD (side 0) or NEW (side 1) into the other's format, and compares the metadata.
    let with_translated = |side: usize| -> Result<_> {
        let mut sides = stored.clone();
        sides[side] = translate(sides[side].clone(), datasets[1 - side].format)?;
        let [old, new] = [0, 1].map(|side| normal_form(sides[side].meta()));
        let is_translated = true;
        Ok((sides, metadata::compare([&old, &new], is_translated)))
    };
    // An `Invalid` error means that OLD cannot be translated into NEW's format. Translating NEW may
    // still work, so only other errors end the comparison.
    let forward = match with_translated(0) {
        Ok((sides, findings)) if findings.differences.is_empty() => return Ok((sides, findings)),
        Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
        forward => forward,
    };
    let backward = match with_translated(1) {
        Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
        backward => backward,
    };
    match (forward, backward) {
        (Ok(forward), Ok(backward)) => {
            let is_backward_closer = backward.1.differences.len() < forward.1.differences.len();
            Ok(if is_backward_closer {
                backward
            } else {
                forward
            })
        }
        (Ok(only), Err(_)) | (Err(_), Ok(only)) => Ok(only),
        (Err(error), Err(_)) => Err(Error::invalid(format!(
            "OLD cannot be compared in NEW's format: {}",
            error.cause()
        ))
        .with_fix("compare two datasets of one format")),
    }
}
