//! A series: files that hold the same variables, end to end along the joined axis.
//!
//! The *first* file is the first along that axis, and gives the result its metadata and its
//! constant arrays. A file's *span* is its range along the axis in the result. An array is
//! *stacked* if the files hold it without the axis, and the result has it in front of its own.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, DatasetMeta, Node, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::{MIB, size};
use chunkbench_storage::format::{FormatReader, MemoryLimit};

use super::files::MemberFiles;
use super::gaps::note_on_gaps;
use super::joined::JoinedArray;
use super::likeness::note_on_rounding;
use super::order::{self, OrderKey};
use super::rebase::RebasePlanner;
use super::reference::{MAKE_ALIKE, ReferenceFile};
use super::survey::{FilePart, FileSurvey, Likeness};
use super::unpack::{Packing, Unpacking};
use crate::contents::words::first_and_more;
use crate::contents::{DatasetContents, StoredContents};
use crate::convention::netcdf::ARRAY_DIMENSIONS;
use crate::convention::{NodeIndex, netcdf};
use crate::translate::plain_variables;
use crate::values::{DenseSource, SparseSource};
use crate::{Error, Result};

/// The most names that a note lists.
const MOST_NAMED: usize = 12;
/// The size of the chunks of a joined coordinate. Readers load a coordinate whole, so it should
/// take few requests.
const COORDINATE_CHUNK_BYTES: u64 = MIB;

/// The files of one series as one dataset.
pub(super) struct Series {
    first: StoredContents,
    /// The index of the first file.
    pub(super) first_index: usize,
    /// Where each file begins along the joined axis.
    pub(super) starts: Vec<u64>,
    /// The path of the array of numbers that orders the steps, if there is one.
    pub(super) ordered_by: Option<String>,
    /// Whether the axis's coordinate gave the order.
    pub(super) is_by_coordinate: bool,
    /// Whether `dataset` is plain variables, which still need the dimension scales of netCDF-4.
    pub(super) needs_scales: bool,
    dataset: DatasetMeta,
    /// The arrays that have the axis, by their paths.
    arrays: HashMap<String, Arc<JoinedArray>>,
    /// What the user should know, such as the attributes that were left out.
    notes: Vec<String>,
    /// The other files that hold some of the values, such as the sources of virtual datasets.
    source_files: Vec<PathBuf>,
    pub(super) files: Arc<MemberFiles>,
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let sorted: BTreeSet<&String> = names.into_iter().collect();
    first_and_more(sorted.into_iter(), MOST_NAMED).join(", ")
}

/// Decides which arrays without the joined axis are stacked, and removes the others from the
/// surveys. Returns the largest difference of each coordinate that differs by rounding.
fn choose_stacked(
    files: &mut MemberFiles,
    reference: &ReferenceFile,
    surveys: &mut [FileSurvey],
    is_constant: bool,
) -> Vec<(String, f64)> {
    let mut rounded = Vec::new();
    for (path, _) in reference.dataset.arrays() {
        let likenesses: Vec<Likeness> = surveys
            .iter()
            .filter_map(|survey| survey.parts[path].likeness)
            .collect();
        if likenesses.is_empty() {
            continue;
        }
        let must_order = matches!(&reference.key, OrderKey::Variable(key) if key == path);
        if !is_constant && (must_order || likenesses.contains(&Likeness::Different)) {
            files.stacked.insert(path.to_owned());
            continue;
        }
        let differences = likenesses.iter().filter_map(|likeness| match likeness {
            Likeness::Rounded(difference) => Some(*difference),
            _ => None,
        });
        rounded.extend(
            differences
                .reduce(f64::max)
                .map(|most| (path.to_owned(), most)),
        );
        for survey in surveys.iter_mut() {
            survey.parts.remove(path);
        }
    }
    rounded
}

/// Puts the joined axis in front of an array's own, with a length of `steps`.
fn stack(node: &mut Node, mut axes: Vec<String>, axis: &str, steps: u64) {
    let NodeKind::Array(array) = &mut node.kind else {
        return;
    };
    axes.insert(0, axis.to_owned());
    array.shape.insert(0, steps);
    let ArrayMeta {
        max_shape, layout, ..
    } = &mut **array;
    for lengths in [max_shape, &mut layout.chunks, &mut layout.shards]
        .into_iter()
        .flatten()
    {
        lengths.insert(0, 1);
    }
    // Zarr v2 keeps the names in an attribute.
    let listed = node
        .attributes
        .iter_mut()
        .find(|attribute| attribute.name == ARRAY_DIMENSIONS);
    match listed {
        Some(attribute) if array.axes.is_empty() => {
            attribute.value = AttributeValue::Json(axes.into());
        }
        Some(attribute) => {
            attribute.value = AttributeValue::Json(axes.clone().into());
            array.axes = axes;
        }
        None => array.axes = axes,
    }
}

/// Gives a joined coordinate as few chunks as [`COORDINATE_CHUNK_BYTES`] allows, where the first
/// file's would be more.
fn gather_chunks(array: &mut ArrayMeta, axis: usize) {
    let steps = array.shape[axis].max(1);
    let step_bytes = (volume(&array.shape) / steps) * array.data_type.packed_size().unwrap_or(8);
    let wanted = (COORDINATE_CHUNK_BYTES / step_bytes.max(1)).min(steps);
    if array
        .layout
        .chunks
        .as_ref()
        .is_some_and(|chunks| chunks[axis] < wanted)
    {
        let mut chunks: Dims = array.shape.iter().map(|&length| length.max(1)).collect();
        chunks[axis] = wanted;
        array.layout.chunks = Some(chunks);
        array.layout.shards = None;
    }
}

/// Plans how an array's numbers get one type, or returns `None` if they can stay as they are.
fn plan_unpacking(
    path: &str,
    surveys: &[FileSurvey],
    reference: &ReferenceFile,
    files: &MemberFiles,
) -> Result<Option<Unpacking>> {
    let parts = surveys.iter().map(|survey| &survey.parts[path]);
    let packings: Vec<Packing> = parts.filter_map(|part| part.packing.clone()).collect();
    let Some(first) = packings.first() else {
        return Ok(None);
    };
    let followed = reference
        .rules
        .follows
        .and_then(|dataset| Packing::of(dataset.meta().node(path)?));
    let follows_unpacked = followed.is_some_and(|theirs| first.is_packed() && !theirs.is_packed());
    let odd_one = packings.iter().position(|packing| !packing.is_like(first));
    if odd_one.is_none() && !follows_unpacked {
        return Ok(None);
    }
    Unpacking::plan(packings).map(Some).ok_or_else(|| {
        let cause = format!(
            "{}: {path} has another type or mask than in {}, and floats cannot hold its 64-bit integers",
            files.name(odd_one.unwrap_or(0)),
            files.name(0)
        );
        Error::invalid(cause).with_fix(MAKE_ALIKE)
    })
}

/// Returns the note on the arrays that were unpacked to floats, if there are any.
fn note_on_unpacking(arrays: &HashMap<String, Arc<JoinedArray>>) -> Option<String> {
    let mut paths = Vec::new();
    let mut types = BTreeSet::new();
    let mut stored_bytes = 0;
    let mut unpacked_bytes = 0;
    for (path, joined) in arrays {
        let Some(unpacking) = &joined.unpacking else {
            continue;
        };
        let step_values = volume(&joined.array.shape) / joined.array.shape[joined.axis].max(1);
        for (file, span) in &joined.spans {
            let values = step_values * (span.end - span.start);
            stored_bytes += unpacking.stored_type(*file).bytes(values);
            unpacked_bytes += unpacking.to.bytes(values);
        }
        paths.push(path);
        types.insert(unpacking.to.to_string());
    }
    (!paths.is_empty()).then(|| {
        format!(
            "the files pack or store {} differently, so each is unpacked to {}, as xarray decodes \
             it. Before compression, that makes its size {} in place of {}",
            listed(paths),
            listed(&types),
            size(unpacked_bytes),
            size(stored_bytes)
        )
    })
}

/// Returns messages that tell the user which metadata of the later files is lost. `name` is that of
/// the first file, whose metadata is kept.
fn notes_on_left_out(surveys: &[FileSurvey], name: &str) -> Vec<String> {
    let mut notes = Vec::new();
    let attributes = listed(surveys.iter().flat_map(|survey| &survey.other_attributes));
    if !attributes.is_empty() {
        notes.push(format!(
            "these attributes differ between the files, and are those of {name}: {attributes}"
        ));
    }
    if surveys.len() > 1 && surveys.iter().any(|survey| survey.has_extras) {
        notes.push(if surveys[0].format.is_zarr() {
            format!("the files in the stores that are no part of Zarr are those of {name}")
        } else {
            format!("the user block is that of {name}")
        });
    }
    notes
}

/// Returns the span of each file that has steps, in their order. `parts` has each file's part.
fn spans_of(order: &[usize], parts: &[&FilePart]) -> Vec<(usize, Range<u64>)> {
    let mut spans = Vec::new();
    let mut end = 0_u64;
    for &file in order {
        let start = end;
        end = end.saturating_add(parts[file].length);
        if start < end {
            spans.push((file, start..end));
        }
    }
    spans
}

/// Returns the longest chunk length of any file along each axis.
fn longest_chunks(parts: &[&FilePart]) -> Option<Dims> {
    let chunks = parts.iter().filter_map(|part| part.chunks.clone());
    chunks.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect())
}

/// Gives an array its length along the joined axis.
fn lengthen(array: &mut ArrayMeta, axis: usize, length: u64) {
    array.shape[axis] = length;
    if let Some(most) = &mut array.max_shape {
        most[axis] = most[axis].max(length);
    }
    // A maximum shape that equals the shape says nothing.
    if length > 0 && array.max_shape.as_ref() == Some(&array.shape) {
        array.max_shape = None;
    }
}

impl Series {
    /// Joins the surveyed files of one series. `is_merged` says that there are other series too,
    /// and `is_constant` that this is one file whose arrays get no joined axis.
    pub(super) fn new(
        mut files: MemberFiles,
        reference: &ReferenceFile,
        mut surveys: Vec<FileSurvey>,
        is_merged: bool,
        is_constant: bool,
    ) -> Result<Self> {
        let axis = reference.rules.axis;
        let rounded = choose_stacked(&mut files, reference, &mut surveys, is_constant);
        let files = Arc::new(files);
        let tree = NodeIndex::new(&reference.dataset);
        let key = if is_constant {
            &OrderKey::FileName
        } else {
            &reference.key
        };
        let order = order::order(key, reference.rules.ordering, &tree, &surveys, &files)?;
        let first_name = files.name(order[0]);
        let first = files
            .open_uncached(order[0])
            .and_then(|input| StoredContents::open(input, &files.workspace))
            .map_err(|error| error.within(first_name))?;

        // The first file's own scales serve as long as only the lengths of its variables change.
        let is_stored_alike = |survey: &FileSurvey| {
            let is_alike = |(path, part): (&String, &FilePart)| {
                let packings = part
                    .packing
                    .as_ref()
                    .zip(surveys[0].parts[path].packing.as_ref());
                packings.is_none_or(|(own, first)| own.is_like(first))
            };
            survey.format == FormatName::Hdf5 && survey.parts.iter().all(is_alike)
        };
        let is_bare = |(path, _): (&str, _)| {
            path.rsplit('/').next() == Some(axis)
                && netcdf::is_bare_dimension(&NodeIndex::new(first.meta()), path)
        };
        let keeps_scales = !is_merged
            && files.stacked.is_empty()
            && reference.rules.follows.is_none()
            && surveys.iter().all(is_stored_alike)
            && !first.meta().arrays().any(is_bare);
        let mut dataset = if keeps_scales {
            first.meta().clone()
        } else {
            plain_variables(first.meta())
        };
        for node in &mut dataset.nodes {
            if files.stacked.contains(&node.path) {
                stack(
                    node,
                    reference.axes(&node.path),
                    axis,
                    surveys[order[0]].steps,
                );
            }
        }

        let mut notes = notes_on_left_out(&surveys, first_name);
        for (path, difference) in rounded {
            notes.push(note_on_rounding(&path, difference, first_name));
        }
        if !files.stacked.is_empty() {
            let stacked = listed(&files.stacked);
            notes.push(format!(
                "the files hold these without {axis}, and they are stacked along it: {stacked}"
            ));
        }
        let has_course = |path: &&String| {
            let mut parts = surveys.iter().filter_map(|survey| survey.parts.get(*path));
            parts.any(|part| part.course.is_some())
        };
        let ordered_by = key.arrays().first().filter(has_course).cloned();
        if let Some(path) = &ordered_by {
            notes.extend(note_on_gaps(path, &tree, &order, &surveys, &files));
        } else if surveys.len() > 1 && surveys[0].label.is_none() {
            let last_name = files.name(order[order.len() - 1]);
            notes.push(format!(
                "the files are in the order of their names, from {first_name} to {last_name}"
            ));
        }

        let mut starts = vec![0; surveys.len()];
        for pair in order.windows(2) {
            starts[pair[1]] = starts[pair[0]] + surveys[pair[0]].steps;
        }
        let mut series = Self {
            first,
            first_index: order[0],
            starts,
            is_by_coordinate: matches!(key, OrderKey::Coordinates(_)) && ordered_by.is_some(),
            ordered_by,
            needs_scales: !keeps_scales && !dataset.format.is_zarr(),
            dataset,
            arrays: HashMap::new(),
            notes,
            source_files: surveys
                .iter()
                .flat_map(|survey| survey.source_files.clone())
                .collect(),
            files: files.clone(),
        };
        series.join_arrays(reference, &order, &surveys)?;
        Ok(series)
    }

    /// Gives each array that has the joined axis its full length and one type, and notes which file
    /// holds which span of it.
    fn join_arrays(
        &mut self,
        reference: &ReferenceFile,
        order: &[usize],
        surveys: &[FileSurvey],
    ) -> Result<()> {
        let planner = RebasePlanner {
            dataset: &self.dataset,
            axis: reference.rules.axis,
            first: order[0],
            surveys,
            files: &self.files,
        };
        let mut rebases = planner.plan()?;
        for node in &mut self.dataset.nodes {
            let path = node.path.clone();
            let parts: Vec<&FilePart> = surveys
                .iter()
                .filter_map(|survey| survey.parts.get(&path))
                .collect();
            let Some(&&FilePart { axis, .. }) = parts.first() else {
                continue;
            };
            let rebase = rebases.remove(&path);
            let mut unpacking = None;
            if let Some(rebase) = &rebase {
                self.notes.extend(rebase.update_metadata(node, order[0]));
            } else {
                unpacking = plan_unpacking(&path, surveys, reference, &self.files)?;
            }
            if let Some(unpacking) = &unpacking {
                unpacking.update_metadata(node);
            }
            let NodeKind::Array(array) = &mut node.kind else {
                continue;
            };
            let spans = spans_of(order, &parts);
            lengthen(array, axis, spans.last().map_or(0, |(_, span)| span.end));
            if reference.coordinates.contains(&path) || array.shape.len() == 1 {
                gather_chunks(array, axis);
            }
            // A value that was never written is converted like any other, and then no longer equals
            // the fill value.
            let is_converted = rebase.is_some() || unpacking.is_some();
            let joined = JoinedArray {
                path: path.clone(),
                array: (**array).clone(),
                axis,
                spans,
                chunks: longest_chunks(&parts),
                keeps_gaps: !is_converted && parts.iter().all(|part| part.fill == array.fill),
                rebase,
                unpacking,
                files: self.files.clone(),
            };
            self.arrays.insert(path, Arc::new(joined));
        }
        self.notes.extend(note_on_unpacking(&self.arrays));
        Ok(())
    }

    /// Returns whether any array has the joined axis.
    pub(super) fn has_steps(&self) -> bool {
        !self.arrays.is_empty()
    }

    /// Returns whether the array at `path` has the joined axis.
    pub(super) fn is_joined(&self, path: &str) -> bool {
        self.arrays.contains_key(path)
    }

    /// Returns the name of the first file, for messages.
    pub(super) fn name(&self) -> &str {
        self.files.name(self.first_index)
    }
}

impl DatasetContents for Series {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        match self.arrays.get(path) {
            Some(array) => array.numbers(),
            None => self.first.numbers(path),
        }
    }

    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.first.matrix(path)
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        match self.arrays.get(path) {
            Some(array) => array.values(region),
            None => self.first.values(path, region),
        }
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        match self.arrays.get(path) {
            Some(array) => array.each_written(visit),
            None => self.first.each_written(path, visit),
        }
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.first.memory_limit()
    }

    fn original(&self) -> Option<&dyn FormatReader> {
        self.first.original()
    }

    fn is_original(&self, path: &str) -> bool {
        !self.is_joined(path)
    }

    fn source_files(&self) -> Vec<PathBuf> {
        self.source_files.clone()
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }
}
