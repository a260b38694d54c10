//! The dataset that OUTPUT will be: INPUT in OUTPUT's format, with the chosen arrays in their new layouts.

use std::collections::{HashMap, HashSet};

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::shared::Interner;
use chunkbench_storage::codec;
use chunkbench_storage::format::{self, shown};

use super::choice::{LayoutChanges, make_writable};
use crate::contents::Contents;
use crate::convention::{self, Indexed, Logical};
use crate::rewrite::new_array;
use crate::{Error, Result};

/// The most refusals that an error lists.
const MOST_REFUSALS: usize = 20;

/// One array as the user sees it, before and after.
pub(super) struct Change {
    /// The array in OUTPUT's format, with the layout that it would have if it were not chosen.
    pub(super) array: Logical,
    pub(super) old: Layout,
    pub(super) new: Layout,
    /// The stored arrays that will hold it.
    pub(super) parts: Vec<String>,
}

impl Change {
    /// An array before it gets a new layout. `input` is INPUT as it is stored.
    fn new(array: &Logical, input: &Indexed) -> Self {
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

    /// Takes the layout that the array has in OUTPUT in the end.
    fn settle(&mut self, output: &Indexed) {
        let first =
            stored_array(output, &self.parts[0]).expect("a change names the arrays that hold it");
        self.new = Layout {
            encoding: self.new.encoding,
            ..first.layout.clone()
        };
    }

    /// Whether it moves between dense, CSR and CSC.
    pub(super) fn reencodes(&self) -> bool {
        self.new.encoding != self.array.layout.encoding
    }
}

pub(super) struct Target {
    pub(super) dataset: DatasetMeta,
    /// The arrays that were chosen, and how many there are besides.
    pub(super) changes: Vec<Change>,
    pub(super) others: usize,
    /// The indices in `changes` of those that change an encoding.
    reencoded: Vec<usize>,
    /// For each stored array in order, whether its bytes can be copied without decoding.
    pub(super) unchanged: Vec<bool>,
    pub(super) notes: Vec<String>,
}

pub(super) fn stored_array<'a>(tree: &Indexed<'a>, path: &str) -> Option<&'a ArrayMeta> {
    tree.node(path)?.array()
}

/// The arrays that get a new layout, in the order of the dataset, and how many there are besides.
fn choose(dataset: &DatasetMeta, requested: &LayoutChanges) -> Result<(Vec<Logical>, usize)> {
    let arrays = convention::arrays(dataset);
    let paths: HashSet<&str> = requested
        .choose(dataset, &arrays)?
        .into_iter()
        .map(|array| &*array.path)
        .collect();
    let chosen: Vec<Logical> = arrays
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
        chunks
            .iter_mut()
            .zip(most)
            .for_each(|(length, &most)| *length = most.clamp(1, *length));
    }
}

/// The layout of one of a sparse matrix's arrays. One that may grow needs chunks even while it is empty.
fn of_part(layout: &Layout, part: &ArrayMeta) -> Layout {
    layout.of_part(volume(&part.shape).max(part.max_shape.is_some().into()))
}

/// Whether a stored array keeps a codec that we can write only by taking its settings from INPUT.
fn keeps_own_codec(path: &str, new: &ArrayMeta, input: &Indexed, source: &dyn Contents) -> bool {
    let is_alike = |old: &ArrayMeta| {
        (old.layout.format, &old.layout.codec) == (new.layout.format, &new.layout.codec)
            && (&old.data_type, old.shape.len()) == (&new.data_type, new.shape.len())
    };
    !codec::can_write(&new.layout.codec, new.layout.format)
        && stored_array(input, path).is_some_and(is_alike)
        && source
            .original()
            .is_some_and(|original| original.can_keep_codec(path))
}

impl Target {
    /// `input` is INPUT as it is stored, and `source` the same in OUTPUT's format.
    pub(super) fn new(
        input: &DatasetMeta,
        source: &dyn Contents,
        requested: &LayoutChanges,
    ) -> Result<Self> {
        let (chosen, others) = choose(source.meta(), requested)?;
        let mut dataset = source.meta().clone();
        let stored = Indexed::new(source.meta());
        let own = Indexed::new(input);
        let (mut changes, mut notes, mut relaid) = (Vec::new(), Vec::new(), HashMap::new());
        for array in &chosen {
            let path = &array.path;
            let mut change = Change::new(array, &own);
            let max_shape = stored_array(&own, path).and_then(|own| own.max_shape.as_deref());
            let stored_values =
                stored_array(&stored, &array.parts[0]).map_or(0, |first| volume(&first.shape));
            let named = |error: Error| error.within(shown(path));
            change.new = requested
                .layout(
                    array,
                    &change.old,
                    stored_values,
                    max_shape.unwrap_or_default(),
                )
                .map_err(named)?;
            if change.new.chunks != array.layout.chunks
                && convention::has_index_by_chunks(input, &own, path)
            {
                let cause = "its PyTables index finds rows by their chunks, and would find the wrong ones in others";
                let fix = "leave out --chunks, or have PyTables rebuild the index: ptrepack --propindexes --chunkshape N";
                return Err(named(Error::invalid(cause).with_fix(fix)));
            }
            // The array's own codec may yet be kept, unless its parts are new.
            if (change.reencodes() || change.new.codec != array.layout.codec)
                && !requested.flags.codec.is_given()
            {
                notes.extend(make_writable(path, &mut change.new));
            }
            if let Some(library) = array.private_to {
                notes.push(format!(
                    "{path} is private to {library}, which may misread it in another layout"
                ));
            }
            // Within one format, the writer finds the checksum on the original, unless the parts are new.
            let has_original = source.original().is_some() && !change.reencodes();
            if !has_original && change.new.chunks.is_some() && source.has_checksum(&array.parts[0])
            {
                change.new.codec = codec::with_checksum(&change.new.codec, change.new.format);
            }
            change
                .plan_parts(&mut dataset, stored_values, &stored, &mut relaid)
                .map_err(named)?;
            changes.push(change);
        }
        let reencoded: HashSet<&String> = changes
            .iter()
            .filter(|change| change.reencodes())
            .flat_map(|change| &change.parts)
            .collect();
        // Only arrays with chunks can grow. From Zarr, growing is our choice, which gives way to the user's.
        let stops_growing =
            input.format.is_zarr() && changes.iter().any(|change| change.new.chunks.is_none());
        let page = requested.page(dataset.hdf5_page);
        let mut unchanged = Vec::new();
        let mut alike = Interner::default();
        for node in &mut dataset.nodes {
            let NodeKind::Array(array) = &mut node.kind else {
                continue;
            };
            if stops_growing && array.max_shape.is_some() && !array.is_null() {
                array.max_shape = None;
            }
            if let Some(layout) = relaid.remove(&node.path) {
                lay_out(array, layout);
            }
            let is_stored_alike = |own: &ArrayMeta| {
                own.layout
                    == Layout {
                        format: input.format,
                        ..array.layout.clone()
                    }
            };
            let is_unchanged = !reencoded.contains(&node.path)
                && stored_array(&own, &node.path).is_some_and(is_stored_alike)
                && source.is_original(&node.path)
                && stored_array(&stored, &node.path) == Some(&**array);
            unchanged.push(is_unchanged);
            let keeps_codec = || {
                !reencoded.contains(&node.path) && keeps_own_codec(&node.path, array, &own, source)
            };
            if !is_unchanged && !keeps_codec() {
                notes.extend(make_writable(&node.path, &mut array.layout));
            }
            if array.layout.hdf5_page != page {
                array.layout.hdf5_page = page;
            }
            alike.intern(array);
        }
        dataset.hdf5_page = page;
        drop((stored, own));
        let output = Indexed::new(&dataset);
        for change in &mut changes {
            change.settle(&output);
        }
        refuse(&dataset)?;
        source.original().iter().try_for_each(|&original| {
            format::writer(dataset.format).check_copy(&dataset, original)
        })?;
        let reencoded = (0..changes.len())
            .filter(|&place| changes[place].reencodes())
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

    /// Shows every array before and after, and whether it was chosen. `input` and `source` are as in [`Target::new`].
    pub(super) fn each_array(
        &self,
        input: &DatasetMeta,
        source: &DatasetMeta,
        visit: &mut dyn FnMut(&Change, bool),
    ) {
        let input = Indexed::new(input);
        let output = Indexed::new(&self.dataset);
        let mut chosen = self.changes.iter().peekable();
        for array in convention::arrays(source) {
            if let Some(change) = chosen.next_if(|change| change.array.path == array.path) {
                visit(change, true);
            } else {
                let mut change = Change::new(&array, &input);
                change.settle(&output);
                visit(&change, false);
            }
        }
    }

    /// The changes that move a matrix between dense, CSR and CSC.
    pub(super) fn reencodings(&self) -> impl Iterator<Item = &Change> {
        self.reencoded.iter().map(|&place| &self.changes[place])
    }
}

impl Change {
    /// Puts the parts of its new encoding into the dataset, or notes the new layouts of the parts that it has.
    fn plan_parts(
        &mut self,
        dataset: &mut DatasetMeta,
        stored_values: u64,
        stored: &Indexed,
        relaid: &mut HashMap<String, Layout>,
    ) -> Result<()> {
        let (array, new) = (&self.array, &self.new);
        if *new == array.layout {
            return Ok(());
        }
        let extent = if new.encoding == Encoding::Dense {
            array.shape.clone()
        } else {
            Dims::from_elem(stored_values, 1)
        };
        let dtype = array.data_type.number();
        // A sparse float16 matrix is refused only if we would make it, so one that INPUT has is checked as dense.
        let encoding = if self.reencodes() {
            new.encoding
        } else {
            Encoding::Dense
        };
        // A codec of INPUT's that we cannot write is settled later, for each stored array.
        let mut checked = Layout {
            encoding,
            ..new.clone()
        };
        if new.codec == array.layout.codec {
            make_writable(&array.path, &mut checked);
        }
        format::check_layout(&checked, &extent, dtype.unwrap_or(Dtype::U8))?;
        match (dtype.filter(|_| self.reencodes()), new.encoding.major()) {
            (None, _) if self.reencodes() => {
                return Err(Error::invalid(
                    "only a matrix of integers or floats can change its encoding",
                )
                .with_fix("leave out --encoding"));
            }
            (None, None) => drop(relaid.insert(array.path.clone(), new.clone())),
            (None, Some(_)) => {
                for part in &array.parts {
                    relaid.extend(
                        stored_array(stored, part)
                            .map(|stored| (part.clone(), of_part(new, stored))),
                    );
                }
            }
            (Some(dtype), major) => {
                format::check_shape(&array.shape)?;
                // How many values a new sparse matrix stores is settled once they have been read.
                let part = |(len, dtype)| new_array(&[len], dtype, new.of_part(len));
                let parts = match major {
                    None => vec![new_array(&array.shape, dtype, new.clone())],
                    Some(major) => [
                        (stored_values, dtype),
                        (stored_values, Dtype::I32),
                        (array.shape[major] + 1, Dtype::I32),
                    ]
                    .map(part)
                    .into(),
                };
                self.parts = convention::reencode(dataset, &array.path, new.encoding, parts)?;
            }
        }
        Ok(())
    }
}

/// Fails if OUTPUT's format cannot hold all of a dataset.
fn refuse(dataset: &DatasetMeta) -> Result<()> {
    let refusals = format::writer(dataset.format).refusals(dataset);
    if refusals.is_empty() {
        return Ok(());
    }
    let more = refusals
        .len()
        .checked_sub(MOST_REFUSALS + 1)
        .map(|more| format!("and {} more", more + 1));
    let lines: Vec<String> = refusals
        .into_iter()
        .take(MOST_REFUSALS)
        .chain(more)
        .collect();
    Err(Error::invalid(format!(
        "{} cannot hold all of INPUT:\n  - {}",
        dataset.format,
        lines.join("\n  - ")
    ))
    .with_fix("keep INPUT's format, or choose another layout"))
}
