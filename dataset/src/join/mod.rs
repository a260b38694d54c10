//! Several files as one dataset, joined along a named axis. `docs/apply.md` lists the rules for
//! users.
//!
//! Joining has three steps: `reference` checks each file against the first, `order` sorts the files
//! by their coordinate, and `rebase` plans one set of units for their times. Values are read only
//! on demand.
//!
//! To join files is to put them end to end along that axis, such as `time`. The coordinate is the
//! array that labels the positions along it. A survey holds what was read of one file beforehand,
//! such as its units and its length along that axis. To rebase times is to convert them to the
//! shared units.
//!
//! The *reference* file is the first by name. The *first* file is the first along the joined axis,
//! which may be another one, and it gives the result its metadata. A file's *span* is its range
//! along the joined axis of the result.

mod attributes;
mod bounds;
mod bounds_check;
mod files;
mod joined;
mod order;
mod rebase;
mod reference;
mod survey;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::OnceLock;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, NodeKind};
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::FormatReader;
use chunkbench_storage::format::Location;
use chunkbench_storage::parallel;
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use crate::contents::words::first_and_more;
use crate::contents::{DatasetContents, StoredContents};
use crate::convention::{DatasetFile, NodeIndex};
use crate::values::{DenseSource, SparseSource};
use crate::{Error, ErrorKind, Result};
use files::MemberFiles;
use joined::JoinedArray;
use rebase::RebasePlanner;
use reference::ReferenceFile;
use survey::{FileSurvey, is_coordinate};

/// The most attributes that a note lists.
const MOST_NAMED: usize = 12;

/// Several files as one dataset. Whatever lacks the joined axis comes from the first file along
/// that axis.
pub(crate) struct JoinedFiles {
    /// The first file along the joined axis.
    first: StoredContents,
    /// The place of that first file among the files as they were given.
    pub(crate) first_index: usize,
    /// The metadata of the result: that of the first file, with the full lengths along the joined
    /// axis and the shared units of time.
    dataset: DatasetMeta,
    /// The arrays that have the axis, by their paths.
    arrays: HashMap<String, Arc<JoinedArray>>,
    /// What the user should know, such as the attributes that were left out.
    notes: Vec<String>,
    /// The other files that hold some of the values, such as the sources of virtual datasets.
    source_files: Vec<PathBuf>,
    /// All files, of which only the recently used ones are open.
    files: Arc<MemberFiles>,
    /// The stored size of each of `arrays` in all files together, measured on first use.
    sizes: OnceLock<Result<HashMap<String, StoredSize>>>,
}

impl JoinedFiles {
    /// Joins files along an axis, in the order of its coordinate. [`DatasetContents::notes`] then
    /// lists the metadata that was left out or changed.
    ///
    /// This opens every file, and reads its coordinate and its arrays that lack the axis. It fails
    /// if the files differ in a way that would change the meaning of a value, or if they overlap.
    pub(crate) fn new(files: Vec<Location>, axis: &str, workspace: &Workspace) -> Result<Self> {
        let files = Arc::new(MemberFiles::new(files, workspace));
        let (reference, surveys) = survey_all(&files, axis)?;
        let tree = NodeIndex::new(&reference);
        let mut coordinates: Vec<&str> = reference.arrays().map(|(path, _)| path).collect();
        coordinates.retain(|path| is_coordinate(&tree, path, axis));
        // Each group may have its own coordinate. The one nearest to the root decides the order.
        coordinates.sort_by_key(|path| path.matches('/').count());
        let order = order::order(&coordinates, &tree, &surveys, &files)?;

        let first = files
            .open_uncached(order[0])
            .and_then(|input| StoredContents::open(input, workspace));
        let first = first.map_err(|error| error.within(files.name(order[0])))?;
        let planner = RebasePlanner {
            dataset: first.meta(),
            axis,
            first: order[0],
            surveys: &surveys,
            files: &files,
        };
        let mut rebases = planner.plan()?;
        let mut dataset = first.meta().clone();
        let mut arrays = HashMap::new();
        let mut notes = notes_on_left_out(&dataset, &surveys, files.name(order[0]));
        // Give each array that has the joined axis its full length, and note which file holds which
        // span. In this loop, `axis` is the index of that axis in the array.
        for node in &mut dataset.nodes {
            let Some(&survey::FilePart { axis, .. }) = surveys[0].parts.get(&node.path) else {
                continue;
            };
            let path = node.path.clone();
            let rebase = rebases.remove(&path);
            if let Some(rebase) = &rebase {
                let note = rebase.update_metadata(node, order[0]);
                notes.extend(note);
            }
            let NodeKind::Array(array) = &mut node.kind else {
                continue;
            };
            let mut spans = Vec::new();
            let mut end = 0_u64;
            for &file in &order {
                let start = end;
                end = end.saturating_add(surveys[file].parts[&path].length);
                if start < end {
                    spans.push((file, start..end));
                }
            }
            array.shape[axis] = end;
            if let Some(most) = &mut array.max_shape {
                most[axis] = most[axis].max(end);
            }
            // A maximum shape that equals the shape says nothing.
            if end > 0 && array.max_shape.as_ref() == Some(&array.shape) {
                array.max_shape = None;
            }
            let chunks = surveys
                .iter()
                .filter_map(|survey| survey.parts[&path].chunks.clone());
            let chunks = chunks.reduce(|a, b| {
                a.into_iter()
                    .zip(b)
                    .map(|(a, b)| a.max(b))
                    .collect::<Dims>()
            });
            let joined = JoinedArray {
                path: path.clone(),
                array: (**array).clone(),
                axis,
                spans,
                chunks,
                rebase,
                files: files.clone(),
            };
            arrays.insert(path, Arc::new(joined));
        }
        let source_files = surveys
            .into_iter()
            .flat_map(|survey| survey.source_files)
            .collect();
        Ok(Self {
            first,
            first_index: order[0],
            dataset,
            arrays,
            notes,
            source_files,
            files,
            sizes: OnceLock::new(),
        })
    }

    /// Returns the array at a path, if it has the joined axis.
    pub(crate) fn array(&self, path: &str) -> Option<&ArrayMeta> {
        self.arrays.get(path).map(|joined| &joined.array)
    }

    /// Returns the stored size, in all files together, of an array that has the joined axis.
    pub(crate) fn array_size(&self, path: &str) -> Result<StoredSize> {
        // Opening the files is what takes time, so the first call measures every array.
        let sizes = self.sizes.get_or_init(|| {
            let sizes = Mutex::new(HashMap::<String, StoredSize>::new());
            parallel::each(self.files.threads(), 0..self.files.members.len(), |file| {
                let file = self.files.open_uncached(file)?;
                for path in self.arrays.keys() {
                    let size = file.container.stored(path)?;
                    *sizes.lock().entry(path.clone()).or_default() += size;
                }
                Ok(())
            })?;
            Ok(sizes.into_inner())
        });
        Ok(sizes.as_ref().map_err(Error::clone)?[path])
    }
}

/// Surveys every file. Also returns the metadata of the reference file, which is the first by name.
fn survey_all(files: &MemberFiles, axis: &str) -> Result<(DatasetMeta, Vec<FileSurvey>)> {
    let open = |file: usize| -> Result<DatasetFile> {
        files
            .open_uncached(file)
            .map_err(|error| match error.kind() {
                ErrorKind::Invalid => {
                    let fix = error
                        .fix()
                        .map(|fix| format!("; or {fix}"))
                        .unwrap_or_default();
                    error.with_fix(format!(
                        "choose the files with a quoted glob, such as 'data/*.nc'{fix}"
                    ))
                }
                _ => error,
            })
    };
    let reference = open(0)
        .and_then(|input| ReferenceFile::new(files.name(0), &input, axis, &files.workspace.stop));
    let reference = reference.map_err(|error| error.within(files.name(0)))?;
    let surveys = Mutex::new(Vec::new());
    // Several files may fail. `each` returns whichever error happened first, which varies from run
    // to run, so its result is ignored. All results are sorted by file instead, and the user gets
    // the error of the first file by name.
    let _ = parallel::each(files.threads(), 0..files.members.len(), |file| {
        let survey = open(file)
            .and_then(|input| reference.survey(&input))
            .map_err(|error| error.within(files.name(file)));
        let outcome = survey.as_ref().map(drop).map_err(Error::clone);
        surveys.lock().push((file, survey));
        outcome
    });
    let mut surveys = surveys.into_inner();
    surveys.sort_by_key(|(file, _)| *file);
    let surveys: Result<_> = surveys.into_iter().map(|(_, survey)| survey).collect();
    Ok((reference.dataset, surveys?))
}

/// Returns messages that tell the user which metadata of the later files is lost. `first` is the
/// metadata of the first file, which is kept, and `name` is that file's name.
fn notes_on_left_out(first: &DatasetMeta, surveys: &[FileSurvey], name: &str) -> Vec<String> {
    let attributes: BTreeSet<&String> = surveys
        .iter()
        .flat_map(|survey| &survey.other_attributes)
        .collect();
    let names = first_and_more(attributes.iter().copied(), MOST_NAMED);
    let mut notes = Vec::new();
    if !attributes.is_empty() {
        notes.push(format!(
            "these attributes differ between the files, and are those of {name}: {}",
            names.join(", ")
        ));
    }
    if surveys.len() > 1 && surveys.iter().any(|survey| survey.has_extras) {
        let note = if first.format.features().one_file {
            format!("the user block is that of {name}")
        } else {
            format!("the files in the stores that are no part of Zarr are those of {name}")
        };
        notes.push(note);
    }
    notes
}

impl DatasetContents for JoinedFiles {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    /// Opens an array of integers or floats, for reading straight into a buffer.
    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        match self.arrays.get(path) {
            Some(array) => array.numbers(),
            None => self.first.numbers(path),
        }
    }

    /// Opens the sparse matrix that a group stands for.
    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.first.matrix(path)
    }

    /// Reads a box of an array of any type.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        match self.arrays.get(path) {
            Some(array) => array.values(region),
            None => self.first.values(path, region),
        }
    }

    /// Calls `visit` with boxes that cover all written values of an array.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        match self.arrays.get(path) {
            Some(array) => array.each_written(visit),
            None => self.first.each_written(path, visit),
        }
    }

    fn memory_limit(&self) -> chunkbench_storage::format::MemoryLimit {
        self.first.memory_limit()
    }

    /// Returns the reader of the stored dataset behind this one.
    fn original(&self) -> Option<&dyn FormatReader> {
        self.first.original()
    }

    /// Returns whether an array has the same values as in the stored dataset behind this one.
    fn is_original(&self, path: &str) -> bool {
        !self.arrays.contains_key(path)
    }

    fn source_files(&self) -> Vec<PathBuf> {
        self.source_files.clone()
    }

    /// Returns messages for the user about how this view was made, such as which attributes were
    /// left out.
    fn notes(&self) -> &[String] {
        &self.notes
    }
}
