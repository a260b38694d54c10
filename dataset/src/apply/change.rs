//! The change of one array's layout, and the stored arrays that will hold it in OUTPUT.
//!
//! A logical array is an array as the user sees it. Its parts are the stored arrays that hold it:
//! one for a dense array, and `data`, `indices` and `indptr` for a sparse matrix.
//!
//! An array is *chosen* if the user's flags give it a new layout. Its *encoding* is dense, CSR or
//! CSC.

use std::collections::HashMap;

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::{codec, format};

use super::choice::{RequestedLayouts, replace_unwritable_codec};
use crate::contents::DatasetContents;
use crate::convention::{self, LogicalArray, NodeIndex};
use crate::rewrite::new_array;
use crate::{Error, Result};

/// The layout of one logical array, before and after.
pub(super) struct LayoutChange {
    /// The array in OUTPUT's format, with the layout that it would have if it were not chosen.
    pub(super) array: LogicalArray,
    /// The layout in INPUT.
    pub(super) old: Layout,
    /// The layout in OUTPUT.
    pub(super) new: Layout,
    /// The paths of the stored arrays that will hold the array.
    pub(super) parts: Vec<String>,
}

impl LayoutChange {
    /// Starts the change of an array, with no new layout yet. `input` is INPUT as it is stored.
    pub(super) fn new(array: &LogicalArray, input: &NodeIndex) -> Self {
        let stored = input
            .node(&array.path)
            .and_then(|node| convention::logical(input, node));
        Self {
            array: array.clone(),
            old: stored.as_ref().unwrap_or(array).layout.clone(),
            new: array.layout.clone(),
            parts: array.parts.clone(),
        }
    }

    /// Sets `new` to the layout that the array has in the finished metadata of OUTPUT.
    pub(super) fn set_final_layout(&mut self, output: &NodeIndex) {
        let first =
            stored_array(output, &self.parts[0]).expect("a change names the arrays that hold it");
        self.new = Layout {
            encoding: self.new.encoding,
            ..first.layout.clone()
        };
    }

    /// Returns whether the array moves between dense, CSR and CSC.
    pub(super) fn reencodes(&self) -> bool {
        self.new.encoding != self.array.layout.encoding
    }

    /// Sets `new` to the layout that the user asks for. A codec that we cannot write is replaced,
    /// and a note on that is returned. If INPUT's chunks have a checksum, the new ones get one too.
    ///
    /// `input` is INPUT as it is stored, and `input_tree` finds its nodes by path. `source` is
    /// INPUT in OUTPUT's format. `stored_values` is the number of values in the array's first part.
    pub(super) fn choose_layout(
        &mut self,
        requested: &RequestedLayouts,
        input: &DatasetMeta,
        input_tree: &NodeIndex,
        source: &dyn DatasetContents,
        stored_values: u64,
    ) -> Result<Option<String>> {
        let path = &self.array.path;
        let max_shape =
            stored_array(input_tree, path).and_then(|stored| stored.max_shape.as_deref());
        self.new = requested.layout(
            &self.array,
            &self.old,
            stored_values,
            max_shape.unwrap_or_default(),
        )?;
        if self.new.chunks != self.array.layout.chunks
            && convention::has_index_by_chunks(input, input_tree, path)
        {
            let cause = "its PyTables index finds rows by their chunks, and would find the wrong ones in others";
            let fix = "leave out --chunks, or have PyTables rebuild the index: ptrepack --propindexes --chunkshape N";
            return Err(Error::invalid(cause).with_fix(fix));
        }
        let mut note = None;
        // An unchanged codec is left alone here, since the writer may be able to take its settings
        // from INPUT. That is not possible if the encoding changes.
        let has_new_codec = self.reencodes() || self.new.codec != self.array.layout.codec;
        if has_new_codec && !requested.flags.codec.is_given() {
            note = replace_unwritable_codec(&self.array.path, &mut self.new);
        }
        // The writer copies the checksum from INPUT's array, if the format and the encoding stay
        // the same. Otherwise we must add the checksum to the codec.
        let has_original = source.original().is_some() && !self.reencodes();
        if !has_original && self.new.chunks.is_some() && source.has_checksum(&self.array.parts[0]) {
            self.new.codec = codec::with_checksum(&self.new.codec, self.new.format);
        }
        Ok(note)
    }

    /// Checks the new layout, and plans the stored arrays. If the encoding changes, new parts
    /// replace the old ones in `dataset`, which is OUTPUT's metadata. Otherwise the parts' layouts
    /// are added to `new_layouts`, by path.
    ///
    /// `translated` is INPUT in OUTPUT's format. `stored_values` is as in [`Self::choose_layout`].
    pub(super) fn plan_parts(
        &mut self,
        dataset: &mut DatasetMeta,
        stored_values: u64,
        translated: &NodeIndex,
        new_layouts: &mut HashMap<String, Layout>,
    ) -> Result<()> {
        let array = &self.array;
        let new = &self.new;
        if *new == array.layout {
            return Ok(());
        }
        let extent = if new.encoding == Encoding::Dense {
            array.shape.clone()
        } else {
            Dims::from_elem(stored_values, 1)
        };
        let dtype = array.data_type.number();
        // The check refuses a sparse matrix of float16, but one that INPUT already has may stay. So
        // a matrix that keeps its encoding is checked as if it were dense.
        let encoding = if self.reencodes() {
            new.encoding
        } else {
            Encoding::Dense
        };
        // INPUT may have a codec that we cannot write. `target.rs` deals with that later, so here
        // the check uses a codec that we can write.
        let mut checked = Layout {
            encoding,
            ..new.clone()
        };
        if new.codec == array.layout.codec {
            replace_unwritable_codec(&array.path, &mut checked);
        }
        format::check_layout(&checked, &extent, dtype.unwrap_or(Dtype::U8))?;

        if !self.reencodes() {
            if new.encoding == Encoding::Dense {
                new_layouts.insert(array.path.clone(), new.clone());
                return Ok(());
            }
            for path in &array.parts {
                if let Some(part) = stored_array(translated, path) {
                    // A part that may grow needs chunks even while it is empty.
                    let length = volume(&part.shape).max(u64::from(part.max_shape.is_some()));
                    new_layouts.insert(path.clone(), new.of_part(length));
                }
            }
            return Ok(());
        }

        let Some(dtype) = dtype else {
            return Err(Error::invalid(
                "only a matrix of integers or floats can change its encoding",
            )
            .with_fix("leave out --encoding"));
        };
        format::check_shape(&array.shape)?;
        // These lengths are provisional. The true ones are known once the matrix has been read.
        let part = |length, dtype| new_array(&[length], dtype, new.of_part(length));
        let parts = match new.encoding.major() {
            None => vec![new_array(&array.shape, dtype, new.clone())],
            Some(major) => {
                let data = part(stored_values, dtype);
                let indices = part(stored_values, Dtype::I32);
                let indptr = part(array.shape[major] + 1, Dtype::I32);
                vec![data, indices, indptr]
            }
        };
        self.parts = convention::reencode(dataset, &array.path, new.encoding, parts)?;
        Ok(())
    }
}

/// Returns the stored array at a path, if there is one.
pub(super) fn stored_array<'a>(tree: &NodeIndex<'a>, path: &str) -> Option<&'a ArrayMeta> {
    tree.node(path)?.array()
}
