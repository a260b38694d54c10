//! Which arrays `apply` changes, and the layout that each of them gets.
//!
//! A layout comes from the flags and from advice: the layouts that a `tune` or `run` result
//! recommends, as given with `--from`. Flags win over advice.
//!
//! The user may *name* arrays with `--array`. Other arrays are *implied*: by `--array all`, by axis
//! names in a flag, or by default. The default is the dataset's *main* arrays, such as `X` in an
//! `.h5ad` file or the levels of an image. If it has none, the default is all arrays of numbers
//! over 1 MiB. An implied array is *chosen* only if the flags fit it. An array's *encoding* is
//! dense, CSR or CSC.

use std::collections::HashSet;

use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::Shape;
use chunkbench_model::text::flag_words;
use chunkbench_storage::codec;
use chunkbench_storage::format::shown;

use super::request::ApplyRequest;
use crate::convention::{LogicalArray, SelectedArrays, list_of_arrays, select_arrays};
use crate::layout::{self, ArrayToLayOut, LayoutFlag, LayoutRequest};
use crate::python::Chooser;
use crate::{Error, Result};

/// The layouts that a request asks for, once OUTPUT's format is known.
pub(super) struct RequestedLayouts<'a> {
    request: &'a ApplyRequest,
    /// The request's layout flags, with OUTPUT's format filled in.
    pub(super) flags: LayoutRequest,
    /// The path of each array that the result is about, with its recommended layout.
    advice: Vec<(&'a str, &'a Layout)>,
    /// OUTPUT's format.
    format: FormatName,
    /// Asks h5py or zarr-python what `auto` stands for.
    chooser: Chooser,
}

impl<'a> RequestedLayouts<'a> {
    /// Combines the request's flags and advice. It fails if a flag cannot apply to OUTPUT's
    /// `format`.
    pub(super) fn new(request: &'a ApplyRequest, format: FormatName) -> Result<Self> {
        let flags = LayoutRequest {
            format: LayoutFlag::Value(format),
            ..request.layout.clone()
        };
        if flags.shards.value().is_some() && !format.features().shards {
            return Err(
                Error::invalid(format!("OUTPUT is {format}, which has no shards"))
                    .with_fix("add --format zarr3, or leave out --shards"),
            );
        }
        if flags.hdf5_page.value().is_some() && !format.features().pages {
            return Err(
                Error::invalid(format!("OUTPUT is {format}, which has no pages"))
                    .with_fix("add --format hdf5, or leave out --hdf5-page"),
            );
        }
        if request.preset.is_some() && format != FormatName::Hdf5 {
            let cause = format!("--preset is for netCDF-4 files, and OUTPUT is {format}");
            return Err(Error::invalid(cause).with_fix("give an OUTPUT that ends in .nc"));
        }
        let auto = LayoutFlag::Value(Shape::AUTO);
        let has_auto = flags.chunks == auto || flags.shards == auto;
        if has_auto && request.scheduler.is_some() {
            return Err(Error::invalid(
                "each worker of a cluster could choose different lengths for `auto`",
            )
            .with_fix("give the lengths that --dry-run shows without --scheduler"));
        }
        let mut advice = Vec::new();
        for (path, saved) in &request.advice {
            let layout = saved.typed().ok_or_else(|| {
                Error::invalid(format!(
                    "the result's layout, {saved}, is not known exactly"
                ))
                .with_fix("give it with flags")
            })?;
            advice.push((path.as_str(), layout));
        }
        Ok(Self {
            request,
            flags,
            advice,
            format,
            chooser: Chooser::default(),
        })
    }

    /// Returns the recommended layout for an array. An array that the result is not about gets the
    /// layout of the result's first array.
    fn advised(&self, array: &LogicalArray) -> Option<&Layout> {
        self.advice
            .iter()
            .find(|(path, _)| *path == array.path)
            .or(self.advice.first())
            .map(|&(_, layout)| layout)
    }

    /// Returns the encoding that an array gets if it is chosen.
    fn encoding(&self, array: &LogicalArray) -> Encoding {
        let advised = self.advised(array).map(|layout| layout.encoding);
        self.flags
            .encoding
            .or(advised)
            .unwrap_or(array.layout.encoding)
    }

    /// Returns OUTPUT's HDF5 page size, or `None` for no pages. `input_page` is INPUT's.
    pub(super) fn page(&self, input_page: Option<u64>) -> Option<u64> {
        let advised = self.advice.first().map(|(_, layout)| layout.hdf5_page);
        // With pages, metadata and chunks take turns in the file, which a preset does not allow.
        let input_page = input_page.filter(|_| self.request.preset.is_none());
        self.flags
            .page_for(advised.unwrap_or(input_page), self.format)
    }

    /// Chooses the arrays that get a new layout. `arrays` are all that `dataset` has.
    pub(super) fn choose<'l>(
        &self,
        dataset: &DatasetMeta,
        arrays: &'l [LogicalArray],
    ) -> Result<Vec<&'l LogicalArray>> {
        let Some(preset) = self.request.preset else {
            return self.choose_by_flags(dataset, arrays);
        };
        let mut chosen = Vec::new();
        if self.flags.changes_arrays() {
            chosen = self.choose_by_flags(dataset, arrays)?;
        }
        chosen.extend(
            arrays
                .iter()
                .filter(|array| preset.broken_rule(array).is_some()),
        );
        Ok(chosen)
    }

    /// Chooses the arrays that the flags and the advice are about.
    fn choose_by_flags<'l>(
        &self,
        dataset: &DatasetMeta,
        arrays: &'l [LogicalArray],
    ) -> Result<Vec<&'l LogicalArray>> {
        let mut names = self.request.arrays.clone();
        if names.is_empty() {
            // The array at the root has the empty path, and is found by default.
            let advised_paths = self.advice.iter().map(|&(path, _)| path);
            names.extend(
                advised_paths
                    .filter(|path| !path.is_empty())
                    .map(str::to_owned),
            );
            // A file with other variables than the tuned one gets the layout for its main array.
            let has = |name: &String| arrays.iter().any(|array| array.path == *name);
            if self.request.is_one_of_many && !names.first().is_none_or(has) {
                names.clear();
            }
            names.retain(|name| has(name) || !self.request.is_one_of_many);
        }
        let shapes = [self.flags.chunks.value(), self.flags.shards.value()];
        let axes: Vec<&str> = shapes
            .into_iter()
            .flatten()
            .flat_map(Shape::axis_names)
            .collect();
        let SelectedArrays {
            named: mut chosen,
            mut implied,
            are_main,
        } = if names.is_empty() && !axes.is_empty() {
            // A shape with axis names means every array that has some of those axes.
            // Arrays that a library keeps for its own bookkeeping are left out.
            let implied = arrays
                .iter()
                .filter(|array| array.private_to.is_none())
                .collect();
            SelectedArrays {
                implied,
                ..SelectedArrays::default()
            }
        } else {
            select_arrays(&names, dataset, arrays)?
        };
        if self.advice.is_empty() && !self.flags.changes_arrays() {
            return Ok(Vec::new());
        }
        if !are_main {
            self.keep_dense_arrays_dense(&mut implied, &chosen)?;
        }
        chosen.extend(implied.iter().filter(|array| self.flags_fit(array, &axes)));
        if chosen.is_empty() && axes.is_empty() {
            // No array fits the flags, and the error about the first one will say why.
            chosen.extend(implied.first());
        }
        // An array may have been named twice, or be both named and implied.
        let mut seen = HashSet::new();
        chosen.retain(|array| seen.insert(&array.path));
        self.check_each_flag_applies(&chosen, &axes, arrays)?;
        Ok(chosen)
    }

    /// Returns whether the flags fit an implied array. It needs the right number of axes, and one
    /// of `axes`, which are the axis names in the flags. A coordinate needs all of them, since it is
    /// best read whole.
    fn flags_fit(&self, array: &LogicalArray, axes: &[&str]) -> bool {
        let has = |axis: &&str| array.axes.iter().any(|name| name == axis);
        let has_axes = axes.iter().all(has) || (!array.is_coordinate && axes.iter().any(has));
        if self.encoding(array) != Encoding::Dense {
            return has_axes && array.shape.len() == 2;
        }
        let has_same_rank = |shape: &Shape| {
            *shape == Shape::AUTO
                || !shape.axis_names().is_empty()
                || shape.resolve(&array.shape).is_ok()
        };
        has_axes && self.flags.chunks.value().is_none_or(has_same_rank)
    }

    /// Removes from `implied` the dense arrays that would become sparse, unless the advice is about
    /// them. Programs expect such arrays to be dense, as with the result of a PCA. Fails if no
    /// array is left, and none was `named`.
    fn keep_dense_arrays_dense(
        &self,
        implied: &mut Vec<&LogicalArray>,
        named: &[&LogicalArray],
    ) -> Result<()> {
        let Some(&first) = implied.first() else {
            return Ok(());
        };
        implied.retain(|array| {
            let becomes_sparse =
                array.layout.encoding == Encoding::Dense && self.encoding(array) != Encoding::Dense;
            !becomes_sparse || self.advice.iter().any(|(path, _)| *path == array.path)
        });
        if implied.is_empty() && named.is_empty() {
            let encoding = self.encoding(first);
            let cause = format!(
                "INPUT has no sparse matrix over 1 MiB, and a dense array becomes {encoding} only by name"
            );
            return Err(Error::invalid(cause).with_fix(format!(
                "name it, as in {}",
                flag_words("array", &first.path)
            )));
        }
        Ok(())
    }

    /// Fails if no array was chosen, or if a flag applies to none of the chosen ones.
    fn check_each_flag_applies(
        &self,
        chosen: &[&LogicalArray],
        axes: &[&str],
        all: &[LogicalArray],
    ) -> Result<()> {
        let is_known = |axis: &&str| {
            all.iter()
                .any(|array| array.axes.iter().any(|name| name == axis))
        };
        if !axes.is_empty() && (chosen.is_empty() || !axes.iter().all(is_known)) {
            return Err(
                Error::invalid(format!("no array has the axes {}", axes.join(", "))).with_fix(
                    format!("name axes of one of these: {}", list_of_arrays(all)),
                ),
            );
        }
        let Some(first) = chosen.first() else {
            return Err(
                Error::invalid("INPUT has no main array, and none of numbers over 1 MiB")
                    .with_fix(format!("choose with --array from {}", list_of_arrays(all))),
            );
        };
        let is_dense = |array: &&LogicalArray| self.encoding(array) == Encoding::Dense;
        let first = shown(&first.path);
        if self.flags.chunks.is_given() && !chosen.iter().any(is_dense) {
            return Err(Error::invalid(format!(
                "--chunks is for dense arrays, and {first} is sparse"
            ))
            .with_fix("give --sparse-chunks N instead, or add --encoding dense"));
        }
        if self.flags.sparse_chunks.is_given() && chosen.iter().all(is_dense) {
            return Err(Error::invalid(format!(
                "--sparse-chunks is for sparse matrices, and {first} is dense"
            ))
            .with_fix("give --chunks instead, or add --encoding csr or csc"));
        }
        Ok(())
    }

    /// Returns the flags with each shape cut down to the axes that an array has. An array with none
    /// of them gets the whole shape, whose error lists the axes that it does have.
    fn flags_for(&self, array: &LogicalArray) -> LayoutRequest {
        let has = |name: &str| array.axes.iter().any(|axis| axis == name);
        let mut flags = self.flags.clone();
        let shapes = [flags.chunks.value(), flags.shards.value()];
        if !shapes
            .into_iter()
            .flatten()
            .flat_map(Shape::axis_names)
            .any(has)
        {
            return flags;
        }
        for flag in [&mut flags.chunks, &mut flags.shards] {
            if let LayoutFlag::Value(shape) = flag {
                *shape = shape.with_axes(has);
            }
        }
        flags
    }

    /// Works out a chosen array's new layout.
    ///
    /// `array` is already in OUTPUT's format, and `old` is its layout in INPUT. For a sparse
    /// matrix, `stored_values` is the number of values that it stores, as far as that is known.
    /// `max_shape` is the shape to which the array may grow in INPUT, with `u64::MAX` for an
    /// unlimited axis.
    pub(super) fn layout(
        &self,
        array: &LogicalArray,
        old: &Layout,
        stored_values: u64,
        max_shape: &[u64],
    ) -> Result<Layout> {
        let encoding = self.encoding(array);
        if array.shape.is_empty() {
            return Err(Error::invalid("it is a single value, which has no chunks")
                .with_fix("choose another --array"));
        }
        let becomes_sparse = encoding != Encoding::Dense && encoding != array.layout.encoding;
        if becomes_sparse && (array.shape.len() != 2 || array.data_type.number().is_none()) {
            return Err(Error::invalid(format!(
                "{encoding} needs an array of numbers with two axes"
            ))
            .with_fix("leave out --encoding"));
        }
        let all_axes_grow = self.request.will_grow && !self.format.features().max_shape;
        let grows = |axis: usize| all_axes_grow || max_shape.get(axis) == Some(&u64::MAX);
        // A coordinate shares the shards of its variables, so its chunks must give way to them.
        let follows_shards = array.is_coordinate && !self.flags.chunks.is_given();
        let mut subject = ArrayToLayOut {
            shape: array.shape.clone(),
            whole_shape: array.shape.clone(),
            axes: array.axes.clone(),
            data_type: array.data_type.clone(),
            stored_values,
            layout: array.layout.clone(),
            has_own_chunks: old.chunks.is_some() && !follows_shards,
            growing: (0..array.shape.len()).map(grows).collect(),
            // These two matter only for a change of format, which has been made already.
            is_variable: false,
            has_checksum: false,
        };
        if let Some(prescribed) = self
            .request
            .preset
            .and_then(|preset| preset.layout_for(array))
        {
            subject.layout = prescribed;
            subject.has_own_chunks = true;
        }
        if let Some(advised) = self.advised(array) {
            let edges = subject.edges(advised.encoding);
            if let Some(chunks) = &advised.chunks
                && chunks.len() != edges.len()
            {
                let cause = format!(
                    "the result's layout, {advised}, is for an array with {} axes",
                    chunks.len()
                );
                return Err(Error::invalid(cause)
                    .with_fix("choose its array with --array, or tune this one"));
            }
            subject.layout = layout::clip(advised.clone(), &edges);
            subject.has_own_chunks = advised.chunks.is_some();
        }
        let ask_library = |question| self.chooser.choose(self.request.python.as_ref(), question);
        let new = layout::resolve(&self.flags_for(array), &subject, &ask_library)?;
        // The page size is set later, for all arrays at once.
        Ok(Layout {
            hdf5_page: array.layout.hdf5_page,
            ..new
        })
    }
}

/// Replaces a codec that chunkbench cannot write by the nearest one that it can. If it did so, it
/// returns a note for the user.
pub(super) fn replace_unwritable_codec(path: &str, layout: &mut Layout) -> Option<String> {
    if codec::can_write(&layout.codec, layout.format) {
        return None;
    }
    let nearest = layout::nearest_writable(layout);
    let unwritable = std::mem::replace(&mut layout.codec, nearest);
    Some(format!(
        "{}: chunkbench cannot write {unwritable} in {}, so it gets {}; --codec chooses another",
        shown(path),
        layout.format,
        layout.codec
    ))
}

#[cfg(test)]
mod tests;
