//! Surveys a dataset before the search: which of its arrays are tuned, which of them have the same
//! axes and so get the same chunks, and what everything else in it takes up.
//!
//! Arrays with the same axes form a **group**. A **recorded program** is a program of the user
//! whose reads were logged. A dataset is **joined** if `--concat` makes it of several files.

use std::sync::Arc;

use chunkbench_dataset::convention::{self, LogicalArray};
use chunkbench_dataset::open::{Dataset, DatasetAddress};
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_report::rank::group;
use chunkbench_storage::format::shown;
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::workspace::Workspace;

use crate::measured_array::DataSettings;
use crate::measured_array::MeasuredArray;
use crate::recording::InputReads;
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result, Stop};

/// If `--array` names one array, the fraction of the budget for looking at the others.
const SURVEY_FRACTION: f64 = 0.1;
/// An array that a recorded program reads is tuned if it takes this fraction of the time of the one
/// that is read most.
const WORTH_TUNING: f64 = 0.03;
/// Such an array must also be at least this large.
const LEAST_TUNED_BYTES: u64 = 256 << 10;

/// How one array relates to its whole dataset, which the limits apply to.
#[derive(Clone, Debug)]
pub(super) struct DatasetShare {
    /// The size of everything that is not tuned. Its objects are counted as in Zarr.
    pub(super) rest: StoredSize,
    /// The array's fraction of the size of all tuned arrays.
    pub(super) of_size: f64,
    /// The fraction of the size of all tuned arrays that the array's group has. It stands in for
    /// the group's fraction of the objects.
    pub(super) of_objects: f64,
    /// The shape and the uncompressed size of each other array with its axes.
    pub(super) siblings: Vec<(Vec<u64>, u64)>,
}

/// An array that is tuned.
pub(super) struct SelectedArray {
    /// The array, grown to `--shape`.
    pub(super) array: LogicalArray,
    /// What it takes up, grown likewise.
    pub(super) stored: StoredSize,
    /// What decides its share of the budget: the time that a recorded program read it, or else its
    /// size.
    pub(super) importance: f64,
}

/// The arrays to tune, and the rest of their dataset.
#[derive(Default)]
pub(super) struct Survey {
    /// The arrays with the same axes, each largest first. There are none for generated data, or
    /// where the dataset cannot be described and the one array is found as `run` finds it.
    pub(super) groups: Vec<Vec<SelectedArray>>,
    /// What everything else in the dataset takes up.
    pub(super) other_arrays: StoredSize,
    /// INPUT, if there are groups.
    dataset: Option<Arc<Dataset>>,
}

/// Returns how many values an array stores if it is sparse, where each comes with a 4-byte index.
pub(super) fn sparse_values(array: &LogicalArray) -> u64 {
    array.bytes / (array.data_type.packed_size().unwrap_or(0) + 4)
}

/// Returns the arrays that `--array` names, or else the default ones.
fn chosen<'a>(
    asked: &[String],
    dataset: &DatasetMeta,
    arrays: &'a [LogicalArray],
) -> Result<Vec<&'a LogicalArray>> {
    let selected = convention::select_arrays(asked, dataset, arrays)?;
    let mut found: Vec<&LogicalArray> = Vec::new();
    for array in selected.named.into_iter().chain(selected.implied) {
        if !array.is_numbers() {
            return Err(Error::invalid(format!(
                "it has no array of numbers {}",
                shown(&array.path)
            ))
            .with_fix("`chunkbench inspect` lists its arrays"));
        }
        if found.iter().all(|known| known.path != array.path) {
            found.push(array);
        }
    }
    if found.is_empty() && !asked.is_empty() {
        return Err(Error::invalid("it has no array of numbers over 1 MiB")
            .with_fix("`chunkbench inspect` lists its arrays"));
    }
    found.sort_by_key(|array| std::cmp::Reverse(array.bytes));
    Ok(found)
}

/// Returns the arrays that a recorded program spends its time on, the most costly first. `--array`
/// narrows them.
fn arrays_read_by<'a>(
    reads: &InputReads,
    asked: &[String],
    dataset: &DatasetMeta,
    arrays: &'a [LogicalArray],
) -> Result<Vec<&'a LogicalArray>> {
    let allowed = if asked.is_empty() {
        arrays.iter().collect()
    } else {
        chosen(asked, dataset, arrays)?
    };
    // Each array comes with the seconds for which the program waited for its reads.
    let mut found: Vec<(&LogicalArray, f64)> = Vec::new();
    for read in &reads.arrays {
        let same_array = allowed
            .iter()
            .find(|array| array.path == read.path && array.shape.len() == read.source.shape.len());
        if let Some(&array) = same_array
            && array.is_numbers()
        {
            found.push((array, read.held_up_s));
        }
    }
    let Some(&(_, most_s)) = found.first() else {
        return Err(reads.lacks(if asked.is_empty() {
            "an array of numbers in it"
        } else {
            "what --array names"
        }));
    };
    let mut worth_tuning = Vec::new();
    for (rank, (array, seconds)) in found.into_iter().enumerate() {
        let matters = seconds >= WORTH_TUNING * most_s && array.bytes >= LEAST_TUNED_BYTES;
        if rank == 0 || !asked.is_empty() || matters {
            worth_tuning.push(array);
        }
    }
    Ok(worth_tuning)
}

/// Gives the arrays the lengths that `--shape` asks of the largest. The others grow as much along
/// the same axes.
fn grow(spec: &Spec, selected_arrays: &mut [SelectedArray]) -> Result<()> {
    let Some(asked) = &spec.data.shape else {
        return Ok(());
    };
    let Some(first) = selected_arrays.first() else {
        return Ok(());
    };
    let first = first.array.clone();
    let grown = asked
        .resolve_named(&first.axes, &first.shape, &first.shape)
        .map_err(|error| error.within("--shape"))?;
    if grown
        .iter()
        .zip(&first.shape)
        .any(|(grown, own)| grown < own)
    {
        return Err(Error::invalid(format!(
            "--shape {} is smaller than {} is, {}",
            join(&grown),
            shown(&first.path),
            join(&first.shape)
        ))
        .with_fix("give the shape that it will grow to, or use --sample"));
    }
    for SelectedArray { array, stored, .. } in selected_arrays {
        // Finds the same axis in the first array, by its name or else by equal shapes.
        let in_first = |axis: usize| match array.axes.get(axis).filter(|name| !name.is_empty()) {
            Some(name) => first.axes.iter().position(|own| own == name),
            None => (array.shape == first.shape).then_some(axis),
        };
        let length = |(axis, &own): (usize, &u64)| {
            in_first(axis).map_or(own, |at| {
                (u128::from(own) * u128::from(grown[at])).div_ceil(first.shape[at].into()) as u64
            })
        };
        let shape: Dims = array.shape.iter().enumerate().map(length).collect();
        let growth = volume(&shape) as f64 / volume(&array.shape) as f64;
        array.bytes = (array.bytes as f64 * growth) as u64;
        stored.bytes = (stored.bytes as f64 * growth) as u64;
        array.meta.shape = shape;
    }
    Ok(())
}

impl Survey {
    /// Finds the arrays to tune. `recorded` holds the reads of a recorded program.
    pub(super) fn of(spec: &Spec, recorded: Option<&InputReads>) -> Result<Self> {
        let workspace = spec.stores.workspace(&spec.stop)?;
        let Some(input) = &spec.data.input else {
            if spec.data.concat.is_some() || spec.tuning.apply.is_some() {
                return Err(Error::invalid("--concat and --apply need an INPUT")
                    .with_fix("name it first: chunkbench tune FILE ..."));
            }
            return Ok(Self::default());
        };
        let address = spec.input_address().unwrap_or_default();
        let survey = |stop: &Stop| {
            Self::read(
                spec,
                recorded,
                &address,
                &Workspace {
                    stop: stop.clone(),
                    ..workspace.clone()
                },
            )
        };
        // Without these three, one array can be opened without a survey, so the survey may give up.
        let is_plain =
            spec.data.concat.is_none() && spec.data.shape.is_none() && recorded.is_none();
        let outcome = match &spec.data.arrays[..] {
            [one] if is_plain && one != "all" => workspace
                .stop
                .with_timeout((SURVEY_FRACTION * spec.budget_s()).max(0.5), survey),
            _ => survey(&workspace.stop).map(Some),
        };
        let wants_one_array = spec.data.arrays.len() < 2 && spec.data.arrays != ["all"];
        match outcome {
            // One array can be measured even where the rest of its dataset cannot be read.
            Err(error) if is_plain && wants_one_array && error.kind() != ErrorKind::Interrupted => {
                Ok(Self::default())
            }
            outcome => outcome
                .map(Option::unwrap_or_default)
                .map_err(|error| error.within(input.safe_name("INPUT"))),
        }
    }

    /// Opens the dataset, and measures and groups its arrays.
    fn read(
        spec: &Spec,
        program: Option<&InputReads>,
        address: &DatasetAddress,
        workspace: &Workspace,
    ) -> Result<Self> {
        let opened = Arc::new(Dataset::open(address, &workspace.stop)?);
        let is_joined = address.concat.is_some();
        let input = opened.first_file("", workspace)?;
        let dataset = opened.describe(&input, workspace)?;
        let arrays = convention::arrays(&dataset);
        let size = opened.size()?;
        let recorded = |array: &LogicalArray| program.and_then(|reads| reads.array(&array.path));
        let selected_array = |array: &LogicalArray| {
            let (_, summary) = input.choose(Some(&array.path))?;
            let stored = opened
                .array_size(&input, &array.path, &summary, workspace)
                .or_else(StoredSize::unknown_if_denied)?;
            let importance = recorded(array)
                .map_or(array.bytes.max(1) as f64, |reads| reads.held_up_s.max(1e-9));
            Ok(SelectedArray {
                array: array.clone(),
                stored,
                importance,
            })
        };
        let chosen = match program {
            Some(reads) => arrays_read_by(reads, &spec.data.arrays, &dataset, &arrays)?,
            None => chosen(&spec.data.arrays, &dataset, &arrays)?,
        };
        let mut selected_arrays = chosen
            .into_iter()
            .map(selected_array)
            .collect::<Result<Vec<_>>>()?;
        if selected_arrays.is_empty() && (is_joined || spec.data.shape.is_some()) {
            return Err(
                Error::invalid("it is not clear which of its arrays is meant")
                    .with_fix("name one with --array"),
            );
        }
        if selected_arrays.is_empty() {
            return Ok(Self::default());
        }

        let selected_bytes: u64 = selected_arrays
            .iter()
            .map(|selected| selected.stored.bytes)
            .sum();
        let selected_objects: u64 = selected_arrays
            .iter()
            .map(|selected| selected.stored.objects)
            .sum();
        // The root's metadata is counted with the tuned arrays.
        let mut rest = StoredSize {
            bytes: size.bytes.saturating_sub(selected_bytes),
            objects: size.objects.saturating_sub(1 + selected_objects),
        };
        // Where INPUT's own objects say nothing, count those that the other arrays would have in
        // Zarr.
        if dataset.format.features().one_file || input.zipped || is_joined {
            rest.objects = 0;
            for array in &arrays {
                if selected_arrays
                    .iter()
                    .all(|selected| selected.array.path != array.path)
                {
                    let in_zarr = Layout {
                        format: FormatName::Zarr3,
                        ..array.layout.clone()
                    };
                    let objects = in_zarr.objects(&array.shape, sparse_values(array));
                    rest.objects = rest.objects.saturating_add(objects - 1);
                }
            }
        }
        grow(spec, &mut selected_arrays)?;

        // Arrays belong to one group if all of this is equal.
        let kind = |SelectedArray { array, .. }: &SelectedArray| {
            // Without axis names, only equal shapes show equal axes. The levels of an image differ
            // in shape.
            let goes_by_shape = array.axes.iter().all(String::is_empty) && !array.is_level;
            let shape = goes_by_shape.then(|| array.shape.clone());
            // Arrays that a program reads in different ways need chunks of their own.
            let way = recorded(array).map(|reads| {
                (
                    &reads.source.library,
                    &reads.source.dask_chunks,
                    &reads.kinds[0].shape,
                )
            });
            let is_dense = array.layout.encoding == Encoding::Dense;
            (array.axes.clone(), shape, array.shape.len(), is_dense, way)
        };
        Ok(Self {
            groups: group(selected_arrays, kind),
            other_arrays: rest,
            dataset: Some(opened),
        })
    }

    /// Returns all arrays to tune.
    pub(super) fn arrays(&self) -> impl Iterator<Item = &SelectedArray> {
        self.groups.iter().flatten()
    }

    /// Returns how a selected array relates to its dataset. `None` stands for an array that is the
    /// only one to be tuned.
    pub(super) fn share_of(&self, selected: Option<&SelectedArray>) -> DatasetShare {
        let mut share = DatasetShare {
            rest: self.other_arrays,
            of_size: 1.0,
            of_objects: 1.0,
            siblings: Vec::new(),
        };
        let Some(selected) = selected else {
            return share;
        };
        let is_selected = |other: &SelectedArray| other.array.path == selected.array.path;
        let group = self
            .groups
            .iter()
            .filter(|group| group.iter().any(is_selected))
            .flatten();
        let size = |array: &SelectedArray| array.stored.bytes.max(1) as f64;
        let total: f64 = self.arrays().map(size).sum();
        share.of_size = size(selected) / total;
        share.of_objects = group.clone().map(size).sum::<f64>() / total;
        for other in group.filter(|other| !is_selected(other)) {
            share
                .siblings
                .push((other.array.shape.to_vec(), other.array.bytes));
        }
        share
    }

    /// Opens a selected array, or else the one array that the settings describe.
    pub(super) fn open(
        &self,
        spec: &Spec,
        selected_array: Option<&SelectedArray>,
        workspace: &Workspace,
    ) -> Result<MeasuredArray> {
        match (selected_array, &self.dataset, &spec.data.input) {
            (Some(selected_array), Some(dataset), Some(name)) => {
                // `--shape` is the shape that INPUT will grow to, and no flag for generated data
                // here.
                DataSettings {
                    shape: None,
                    ..spec.data.clone()
                }
                .check_not_generated()?;
                MeasuredArray::of_dataset(
                    dataset,
                    name,
                    Some(&selected_array.array.path),
                    workspace,
                )
            }
            _ => spec.open_array(workspace),
        }
    }
}
