//! Several files as one dataset, joined along a named axis. `docs/apply.md` lists the rules for users.

mod attributes;
mod bounds;
mod bounds_check;
mod files;
mod joined;
mod members;
mod order;
mod rebase;
mod survey;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, Dataset, NodeKind};
use chunkbench_model::shape::Dims;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format::Container;
use chunkbench_storage::parallel;
use chunkbench_storage::store::Access;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use super::{Contents, StoredContents};
use crate::convention::{Indexed, Input};
use crate::source::{DenseSource, SparseSource};
use crate::{Error, ErrorKind, Result};
use files::Files;
use joined::JoinedArray;
use rebase::Planner;
use survey::{Model, Survey, is_coordinate};

pub(crate) use members::concat_members;

/// The most attributes that a note lists.
const MOST_NAMED: usize = 12;

/// The files of a folder or a glob, joined along an axis in the order of its coordinate.
///
/// What is not joined comes from the first file in that order, and [`Contents::notes`] says what that leaves out.
pub(crate) fn concat(
    address: &StoreUrl,
    axis: &str,
    access: Access,
    workspace: &Workspace,
) -> Result<Arc<dyn Contents>> {
    let files = Arc::new(Files::new(concat_members(address, access, &workspace.stop)?, workspace));
    let (model, surveys) = survey_all(&files, axis)?;
    let tree = Indexed::new(&model);
    let mut coordinates: Vec<&str> = model.arrays().map(|(path, _)| path).collect();
    coordinates.retain(|path| is_coordinate(&tree, path, axis));
    coordinates.sort_by_key(|path| path.matches('/').count());
    let order = order::order(&coordinates, &tree, &surveys, &files)?;

    let first = files.input(order[0]).and_then(|input| StoredContents::open(input, workspace));
    let first = first.map_err(|error| error.within(files.name(order[0])))?;
    let planner = Planner { dataset: first.dataset(), axis, first: order[0], surveys: &surveys, files: &files };
    let mut rebases = planner.plan()?;
    let (mut dataset, mut arrays) = (first.dataset().clone(), HashMap::new());
    let mut notes = left_out(&dataset, &surveys, files.name(order[0]));
    for node in &mut dataset.nodes {
        let Some(&survey::Part { axis, .. }) = surveys[0].parts.get(&node.path) else { continue };
        let (path, rebase) = (node.path.clone(), rebases.remove(&node.path));
        notes.extend(rebase.as_ref().and_then(|rebase| rebase.describe(node, order[0])));
        let NodeKind::Array(array) = &mut node.kind else { continue };
        let (mut spans, mut end) = (Vec::new(), 0_u64);
        for &file in &order {
            let start = end;
            end = end.saturating_add(surveys[file].parts[&path].length);
            spans.extend((start < end).then_some((file, start..end)));
        }
        lengthen(array, axis, end);
        let chunks = surveys.iter().filter_map(|survey| survey.parts[&path].chunks.clone());
        let chunks = chunks.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect::<Dims>());
        let (array, files) = ((**array).clone(), files.clone());
        arrays.insert(path.clone(), Arc::new(JoinedArray { path, array, axis, spans, chunks, rebase, files }));
    }
    let source_files = surveys.into_iter().flat_map(|survey| survey.source_files).collect();
    Ok(Arc::new(Joined { first, dataset, arrays, notes, source_files }))
}

/// The dataset of the file with the first name, and a survey of each file.
fn survey_all(files: &Files, axis: &str) -> Result<(Dataset, Vec<Survey>)> {
    let open = |file: usize| -> Result<Input> {
        files.input(file).map_err(|error| match error.kind() {
            ErrorKind::Invalid => {
                let fix = error.fix().map(|fix| format!("; or {fix}")).unwrap_or_default();
                error.with_fix(format!("choose the files with a quoted glob, such as 'data/*.nc'{fix}"))
            }
            _ => error,
        })
    };
    let model = open(0).and_then(|input| Model::new(files.name(0), &input, axis, &files.workspace.stop));
    let model = model.map_err(|error| error.within(files.name(0)))?;
    let surveys = Mutex::new(Vec::new());
    // The error that counts is that of the first name, which need not be the first to fail.
    let _ = parallel::each(files.threads(), 0..files.members.len(), |file| {
        let survey = open(file).and_then(|input| model.survey(&input)).map_err(|error| error.within(files.name(file)));
        let outcome = survey.as_ref().map(drop).map_err(Error::clone);
        surveys.lock().push((file, survey));
        outcome
    });
    let mut surveys = surveys.into_inner();
    surveys.sort_by_key(|(file, _)| *file);
    Ok((model.dataset, surveys.into_iter().map(|(_, survey)| survey).collect::<Result<_>>()?))
}

fn lengthen(array: &mut ArrayMeta, axis: usize, length: u64) {
    array.shape[axis] = length;
    if let Some(most) = &mut array.max_shape {
        most[axis] = most[axis].max(length);
    }
    array.max_shape.take_if(|most| *most == array.shape && length > 0);
}

/// A note on what only the later files have.
fn left_out(first: &Dataset, surveys: &[Survey], name: &str) -> Vec<String> {
    let attributes: BTreeSet<&String> = surveys.iter().flat_map(|survey| &survey.other_attributes).collect();
    let mut names: Vec<String> = attributes.iter().take(MOST_NAMED).map(|&name| name.clone()).collect();
    names.extend(attributes.len().checked_sub(MOST_NAMED + 1).map(|more| format!("and {} more", more + 1)));
    let differing = format!("these attributes differ between the files, and are those of {name}: {}", names.join(", "));
    let has_extras = surveys.len() > 1 && surveys.iter().any(|survey| survey.has_extras);
    let extras = if first.format.features().one_file {
        format!("the user block is that of {name}")
    } else {
        format!("the files in the stores that are no part of Zarr are those of {name}")
    };
    (!attributes.is_empty()).then_some(differing).into_iter().chain(has_extras.then_some(extras)).collect()
}

struct Joined {
    first: StoredContents,
    dataset: Dataset,
    /// Those that have the axis.
    arrays: HashMap<String, Arc<JoinedArray>>,
    notes: Vec<String>,
    source_files: Vec<PathBuf>,
}

impl Contents for Joined {
    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        self.arrays.get(path).map_or_else(|| self.first.numbers(path), JoinedArray::numbers)
    }

    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.first.matrix(path)
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.arrays.get(path).map_or_else(|| self.first.values(path, region), |array| array.values(region))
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
