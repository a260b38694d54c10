//! The dataset that OUTPUT will be: INPUT in OUTPUT's format, with the chosen arrays in their new
//! layouts.
//!
//! A logical array is an array as the user sees it. Its parts are the stored arrays that hold it:
//! one for a dense array, and `data`, `indices` and `indptr` for a sparse matrix.
//!
//! An array is *chosen* if the user's flags give it a new layout. Its *encoding* is dense, CSR or
//! CSC.

use std::collections::{HashMap, HashSet};

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, NodeKind};
use chunkbench_model::layout::{CSC_DRAWBACKS, Encoding, Layout};
use chunkbench_model::shape::volume;
use chunkbench_model::shared::Interner;
use chunkbench_storage::codec;
use chunkbench_storage::format::{self, shown};
use chunkbench_storage::store::split;

use super::change::{LayoutChange, stored_array};
use super::choice::{RequestedLayouts, replace_unwritable_codec};
use crate::contents::DatasetContents;
use crate::contents::words::first_and_more;
use crate::convention::{self, LogicalArray, NodeIndex};
use crate::{Error, Result};

/// The most things that an error lists, of those that OUTPUT's format cannot hold.
const MOST_REFUSALS: usize = 20;

/// OUTPUT's metadata, and how it differs from INPUT's.
pub(super) struct TargetDataset {
    /// OUTPUT's metadata.
    pub(super) dataset: DatasetMeta,
    /// The changes of the arrays that were chosen.
    pub(super) changes: Vec<LayoutChange>,
    /// The number of logical arrays that were not chosen.
    pub(super) others: usize,
    /// The indices of the `changes` that change an encoding.
    reencoded: Vec<usize>,
    /// For each stored array in order, whether its bytes can be copied without decoding.
    pub(super) unchanged: Vec<bool>,
    /// Remarks for the user, such as that a codec had to be replaced.
    pub(super) notes: Vec<String>,
}

/// Returns the arrays that get a new layout, in the order of the dataset, and the number of other
/// arrays.
fn choose(
    dataset: &DatasetMeta,
    requested: &RequestedLayouts,
) -> Result<(Vec<LogicalArray>, usize)> {
    let arrays = convention::arrays(dataset);
    let paths: HashSet<&str> = requested
        .choose(dataset, &arrays)?
        .into_iter()
        .map(|array| &*array.path)
        .collect();
    let chosen: Vec<LogicalArray> = arrays
        .iter()
        .filter(|array| paths.contains(&*array.path))
        .cloned()
        .collect();
    Ok((chosen, arrays.len() - paths.len()))
}

/// Gives an array the chunks, shards and codec of a layout.
fn lay_out(array: &mut ArrayMeta, layout: Layout) {
    array.layout = Layout {
        encoding: Encoding::Dense,
        ..layout
    };
    // In HDF5, a chunk cannot be longer than its axis may ever be.
    if array.layout.format.features().max_shape
        && let Some(chunks) = &mut array.layout.chunks
    {
        let most = array.max_shape.as_ref().unwrap_or(&array.shape);
        for (length, &most) in chunks.iter_mut().zip(most) {
            *length = most.clamp(1, *length);
        }
    }
}

/// Returns whether a stored array can keep a codec that we cannot set up ourselves. That works if
/// the array is enough like its original for the writer to take the codec's settings from INPUT.
fn keeps_own_codec(
    path: &str,
    new: &ArrayMeta,
    input: &NodeIndex,
    source: &dyn DatasetContents,
) -> bool {
    let is_alike = |old: &ArrayMeta| {
        old.layout.format == new.layout.format
            && old.layout.codec == new.layout.codec
            && old.data_type == new.data_type
            && old.shape.len() == new.shape.len()
    };
    !codec::can_write(&new.layout.codec, new.layout.format)
        && stored_array(input, path).is_some_and(is_alike)
        && source
            .original()
            .is_some_and(|original| original.can_keep_codec(path))
}

impl TargetDataset {
    /// Plans OUTPUT's metadata. `input` is INPUT as it is stored, and `source` is INPUT in OUTPUT's
    /// format.
    pub(super) fn new(
        input: &DatasetMeta,
        source: &dyn DatasetContents,
        requested: &RequestedLayouts,
    ) -> Result<Self> {
        let (chosen, others) = choose(source.meta(), requested)?;
        let mut dataset = source.meta().clone();
        let translated = NodeIndex::new(source.meta());
        let input_tree = NodeIndex::new(input);
        let mut changes = Vec::new();
        let mut notes = Vec::new();
        // The new layouts of the stored arrays that keep their path and their values.
        let mut new_layouts = HashMap::new();
        for array in &chosen {
            let name_array = |error: Error| error.within(shown(&array.path));
            let stored_values =
                stored_array(&translated, &array.parts[0]).map_or(0, |first| volume(&first.shape));
            let mut change = LayoutChange::new(array, &input_tree);
            let note = change.choose_layout(requested, input, &input_tree, source, stored_values);
            notes.extend(note.map_err(name_array)?);
            if let Some(library) = array.private_to {
                let path = &array.path;
                notes.push(format!(
                    "{path} is private to {library}, which may misread it in another layout"
                ));
            }
            change
                .plan_parts(&mut dataset, stored_values, &translated, &mut new_layouts)
                .map_err(name_array)?;
            changes.push(change);
        }
        let becomes_csc =
            |change: &LayoutChange| change.reencodes() && change.new.encoding == Encoding::Csc;
        if changes.iter().any(becomes_csc) {
            notes.push(CSC_DRAWBACKS.to_owned());
        }
        let reencoded: HashSet<&String> = changes
            .iter()
            .filter(|change| change.reencodes())
            .flat_map(|change| &change.parts)
            .collect();
        // Our translation from Zarr to HDF5 lets arrays grow. But in HDF5, only an array with
        // chunks can grow. So if the user asks for a contiguous layout, the arrays get a fixed
        // size.
        let stops_growing =
            input.format.is_zarr() && changes.iter().any(|change| change.new.chunks.is_none());
        let page = requested.page(dataset.hdf5_page);
        let mut unchanged = Vec::new();
        let mut interner = Interner::default();
        for node in &mut dataset.nodes {
            let NodeKind::Array(array) = &mut node.kind else {
                continue;
            };
            if stops_growing && array.max_shape.is_some() && !array.is_null() {
                array.max_shape = None;
            }
            if let Some(layout) = new_layouts.remove(&node.path) {
                lay_out(array, layout);
            }
            let is_stored_alike = |old: &ArrayMeta| {
                old.layout
                    == Layout {
                        format: input.format,
                        ..array.layout.clone()
                    }
            };
            let is_new_part = reencoded.contains(&node.path);
            let is_unchanged = !is_new_part
                && stored_array(&input_tree, &node.path).is_some_and(is_stored_alike)
                && source.is_original(&node.path)
                && stored_array(&translated, &node.path) == Some(&**array);
            unchanged.push(is_unchanged);
            let keeps_codec = is_unchanged
                || (!is_new_part && keeps_own_codec(&node.path, array, &input_tree, source));
            if !keeps_codec {
                notes.extend(replace_unwritable_codec(&node.path, &mut array.layout));
            }
            // Arrays with equal metadata share one copy of it, to save memory. An assignment ends
            // that sharing, so it is made only if needed. `intern` then restores the sharing.
            if array.layout.hdf5_page != page {
                array.layout.hdf5_page = page;
            }
            interner.intern(array);
        }
        dataset.hdf5_page = page;
        drop((translated, input_tree));
        let output = NodeIndex::new(&dataset);
        for change in &mut changes {
            change.set_final_layout(&output);
        }
        check_format_can_store(&dataset)?;
        if let Some(original) = source.original() {
            format::writer(dataset.format).check_copy(&dataset, original)?;
        }
        let reencoded = (0..changes.len())
            .filter(|&index| changes[index].reencodes())
            .collect();
        Ok(Self {
            dataset,
            changes,
            others,
            reencoded,
            unchanged,
            notes,
        })
    }

    /// Calls `visit` with the change of every logical array, and whether it was chosen. `input` and
    /// `source` are as in [`TargetDataset::new`].
    pub(super) fn each_array(
        &self,
        input: &DatasetMeta,
        source: &DatasetMeta,
        visit: &mut dyn FnMut(&LayoutChange, bool),
    ) {
        let input = NodeIndex::new(input);
        let output = NodeIndex::new(&self.dataset);
        let mut chosen = self.changes.iter().peekable();
        for array in convention::arrays(source) {
            if let Some(change) = chosen.next_if(|change| change.array.path == array.path) {
                visit(change, true);
            } else {
                let mut change = LayoutChange::new(&array, &input);
                change.set_final_layout(&output);
                visit(&change, false);
            }
        }
    }

    /// Returns the paths of the nodes that are just as in INPUT, with their values and all that is
    /// below them.
    pub(super) fn unchanged_trees(&self, input: &DatasetMeta) -> HashSet<&str> {
        let mut trees = HashSet::new();
        // Only a file's writer gains by it.
        if input.format != self.dataset.format || !input.format.features().one_file {
            return trees;
        }
        let old = NodeIndex::new(input);
        let mut unchanged_members = HashMap::<&str, usize>::new();
        let mut arrays = self.unchanged.iter().rev();
        // Backwards, a group comes after its members.
        for node in self.dataset.nodes.iter().rev() {
            let path = node.path.as_str();
            let members = unchanged_members.remove(path).unwrap_or(0);
            let has_same_contents = match node.kind {
                NodeKind::Array(_) => arrays.next() == Some(&true),
                _ => members == old.members(path).len(),
            };
            if has_same_contents && old.node(path) == Some(node) {
                trees.insert(path);
                *unchanged_members.entry(split(path).0).or_default() += 1;
            }
        }
        trees
    }

    /// Returns the changes that move a matrix between dense, CSR and CSC.
    pub(super) fn reencodings(&self) -> impl Iterator<Item = &LayoutChange> {
        self.reencoded.iter().map(|&index| &self.changes[index])
    }
}

/// Fails if the dataset has anything that its format cannot store, and lists those things.
fn check_format_can_store(dataset: &DatasetMeta) -> Result<()> {
    let refusals = format::writer(dataset.format).refusals(dataset);
    if refusals.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} cannot hold all of INPUT:\n  - {}",
        dataset.format,
        first_and_more(refusals.iter(), MOST_REFUSALS).join("\n  - ")
    ))
    .with_fix("choose another layout, or a format that can hold it"))
}
