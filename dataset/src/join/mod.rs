//! Several files as one dataset, joined along a named axis. `docs/apply.md` lists the rules for users.

mod attributes;
mod bounds;
mod bounds_check;
mod files;
mod joined;
mod order;
mod rebase;
mod survey;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::OnceLock;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, NodeKind};
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::Container;
use chunkbench_storage::format::Location;
use chunkbench_storage::parallel;
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use crate::contents::{Contents, StoredContents};
use crate::convention::{DatasetFile, Indexed};
use crate::source::{DenseSource, SparseSource};
use crate::{Error, ErrorKind, Result};
use files::Files;
use joined::JoinedArray;
use rebase::Planner;
use survey::{Model, Survey, is_coordinate};

/// The most attributes that a note lists.
const MOST_NAMED: usize = 12;

/// Several files as one dataset. What does not have the joined axis comes from the first file along it.
pub(crate) struct Joined {
    first: StoredContents,
    /// The place of that first file among the files as they were given.
    pub(crate) first_index: usize,
    dataset: DatasetMeta,
    /// The arrays that have the axis, by their paths.
    arrays: HashMap<String, Arc<JoinedArray>>,
    notes: Vec<String>,
    source_files: Vec<PathBuf>,
    files: Arc<Files>,
    /// What each of `arrays` takes up in all files together, once that was asked for.
    sizes: OnceLock<Result<HashMap<String, StoredSize>>>,
}

impl Joined {
    /// Joins files along an axis, in the order of its coordinate. [`Contents::notes`] says what that leaves out.
    pub(crate) fn new(files: Vec<Location>, axis: &str, workspace: &Workspace) -> Result<Self> {
        let files = Arc::new(Files::new(files, workspace));
        let (model, surveys) = survey_all(&files, axis)?;
        let tree = Indexed::new(&model);
        let mut coordinates: Vec<&str> = model.arrays().map(|(path, _)| path).collect();
        coordinates.retain(|path| is_coordinate(&tree, path, axis));
        coordinates.sort_by_key(|path| path.matches('/').count());
        let order = order::order(&coordinates, &tree, &surveys, &files)?;

        let first = files
            .input(order[0])
            .and_then(|input| StoredContents::open(input, workspace));
        let first = first.map_err(|error| error.within(files.name(order[0])))?;
        let planner = Planner {
            dataset: first.meta(),
            axis,
            first: order[0],
            surveys: &surveys,
            files: &files,
        };
        let mut rebases = planner.plan()?;
        let (mut dataset, mut arrays) = (first.meta().clone(), HashMap::new());
        let mut notes = left_out(&dataset, &surveys, files.name(order[0]));
        for node in &mut dataset.nodes {
            let Some(&survey::Part { axis, .. }) = surveys[0].parts.get(&node.path) else {
                continue;
            };
            let (path, rebase) = (node.path.clone(), rebases.remove(&node.path));
            notes.extend(
                rebase
                    .as_ref()
                    .and_then(|rebase| rebase.describe(node, order[0])),
            );
            let NodeKind::Array(array) = &mut node.kind else {
                continue;
            };
            let (mut spans, mut end) = (Vec::new(), 0_u64);
            for &file in &order {
                let start = end;
                end = end.saturating_add(surveys[file].parts[&path].length);
                spans.extend((start < end).then_some((file, start..end)));
            }
            lengthen(array, axis, end);
            let chunks = surveys
                .iter()
                .filter_map(|survey| survey.parts[&path].chunks.clone());
            let chunks = chunks.reduce(|a, b| {
                a.into_iter()
                    .zip(b)
                    .map(|(a, b)| a.max(b))
                    .collect::<Dims>()
            });
            let (array, files) = ((**array).clone(), files.clone());
            arrays.insert(
                path.clone(),
                Arc::new(JoinedArray {
                    path,
                    array,
                    axis,
                    spans,
                    chunks,
                    rebase,
                    files,
                }),
            );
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

    /// The array at a path, if it has the joined axis.
    pub(crate) fn array(&self, path: &str) -> Option<&ArrayMeta> {
        self.arrays.get(path).map(|joined| &joined.array)
    }

    /// What an array that has the joined axis takes up in all files together.
    pub(crate) fn array_size(&self, path: &str) -> Result<StoredSize> {
        // Opening the files is what takes time, so the first call measures every array.
        let sizes = self.sizes.get_or_init(|| {
            let sizes = Mutex::new(HashMap::<String, StoredSize>::new());
            parallel::each(self.files.threads(), 0..self.files.members.len(), |file| {
                let file = self.files.input(file)?;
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

/// The dataset of the file with the first name, and a survey of each file.
fn survey_all(files: &Files, axis: &str) -> Result<(DatasetMeta, Vec<Survey>)> {
    let open = |file: usize| -> Result<DatasetFile> {
        files.input(file).map_err(|error| match error.kind() {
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
    let model =
        open(0).and_then(|input| Model::new(files.name(0), &input, axis, &files.workspace.stop));
    let model = model.map_err(|error| error.within(files.name(0)))?;
    let surveys = Mutex::new(Vec::new());
    // The error that counts is that of the first name, which need not be the first to fail.
    let _ = parallel::each(files.threads(), 0..files.members.len(), |file| {
        let survey = open(file)
            .and_then(|input| model.survey(&input))
            .map_err(|error| error.within(files.name(file)));
        let outcome = survey.as_ref().map(drop).map_err(Error::clone);
        surveys.lock().push((file, survey));
        outcome
    });
    let mut surveys = surveys.into_inner();
    surveys.sort_by_key(|(file, _)| *file);
    Ok((
        model.dataset,
        surveys
            .into_iter()
            .map(|(_, survey)| survey)
            .collect::<Result<_>>()?,
    ))
}

fn lengthen(array: &mut ArrayMeta, axis: usize, length: u64) {
    array.shape[axis] = length;
    if let Some(most) = &mut array.max_shape {
        most[axis] = most[axis].max(length);
    }
    array
        .max_shape
        .take_if(|most| *most == array.shape && length > 0);
}

/// A note on what only the later files have.
fn left_out(first: &DatasetMeta, surveys: &[Survey], name: &str) -> Vec<String> {
    let attributes: BTreeSet<&String> = surveys
        .iter()
        .flat_map(|survey| &survey.other_attributes)
        .collect();
    let mut names: Vec<String> = attributes
        .iter()
        .take(MOST_NAMED)
        .map(|&name| name.clone())
        .collect();
    names.extend(
        attributes
            .len()
            .checked_sub(MOST_NAMED + 1)
            .map(|more| format!("and {} more", more + 1)),
    );
    let differing = format!(
        "these attributes differ between the files, and are those of {name}: {}",
        names.join(", ")
    );
    let has_extras = surveys.len() > 1 && surveys.iter().any(|survey| survey.has_extras);
    let extras = if first.format.features().one_file {
        format!("the user block is that of {name}")
    } else {
        format!("the files in the stores that are no part of Zarr are those of {name}")
    };
    (!attributes.is_empty())
        .then_some(differing)
        .into_iter()
        .chain(has_extras.then_some(extras))
        .collect()
}

impl Contents for Joined {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        self.arrays
            .get(path)
            .map_or_else(|| self.first.numbers(path), JoinedArray::numbers)
    }

    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.first.matrix(path)
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.arrays.get(path).map_or_else(
            || self.first.values(path, region),
            |array| array.values(region),
        )
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        match self.arrays.get(path) {
            Some(array) => array.each_written(visit),
            None => self.first.each_written(path, visit),
        }
    }

    fn memory_limit(&self) -> chunkbench_storage::format::MemoryLimit {
        self.first.memory_limit()
    }

    fn original(&self) -> Option<&dyn Container> {
        self.first.original()
    }

    fn is_original(&self, path: &str) -> bool {
        !self.arrays.contains_key(path)
    }

    fn source_files(&self) -> Vec<PathBuf> {
        self.source_files.clone()
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }
}
