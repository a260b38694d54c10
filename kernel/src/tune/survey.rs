//! Surveys a dataset before `tune` searches for layouts: which of its arrays are tuned, which of
//! them have the same axes and so get the same chunks, and how much room everything else in it
//! takes.
//!
//! - INPUT is the user's dataset.
//! - A **spec** holds the user's settings, from flags and config files.
//! - A **selected** array is one that is tuned. Selected arrays with the same axes form a
//!   **group**, such as all variables over time, lat and lon.
//! - An **object** is one file of a store, or one key in a bucket.
//! - The **budget** is the time limit of the search, from `--budget`.
//! - A **recorded program** is a program of the user whose reads were logged, as by
//!   `chunkbench tune FILE -- python analysis.py {}`.
//! - A dataset is **joined** if `--concat` makes it of several files.
//! - `--shape` asks to tune for the size that INPUT will **grow** to, such as ten years of data
//!   where it now has one.

use std::sync::Arc;

use chunkbench_dataset::convention::{self, LogicalArray};
use chunkbench_dataset::open::{Dataset, DatasetAddress};
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_report::rank::group;
use chunkbench_storage::format::shown;
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::workspace::Workspace;

use super::other_arrays::{OtherArrays, RAW};
use super::rules::{LEAST_TUNED_BYTES, MIN_SURVEY_S, SURVEY_FRACTION, WORTH_TUNING};
use crate::measured_array::DataSettings;
use crate::measured_array::MeasuredArray;
use crate::recording::InputReads;
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result, Stop};

/// How large one selected array is compared with its dataset. The limits on size and objects apply
/// to the whole dataset, but a search sees one array. With these figures, it scales the array's
/// size and objects up to an estimate for the dataset.
#[derive(Clone, Debug)]
pub(super) struct DatasetShare {
    /// The stored bytes of everything that is not tuned.
    pub(super) rest_bytes: u64,
    /// The objects that the dataset has as Zarr whatever the search chooses: its metadata, one
    /// chunk of every array, and the further chunks of the arrays that are not tuned or are decided
    /// already. It is `None` if there is no survey, so that only the one array counts.
    pub(super) settled_objects: Option<u64>,
    /// The array's stored bytes divided by those of all selected arrays.
    pub(super) of_size: f64,
    /// The stored bytes of the array's group divided by those of this group and all later ones. The
    /// group may use this fraction of the objects that the limit leaves.
    pub(super) of_objects: f64,
    /// The shape and the uncompressed bytes of each other array in the array's group.
    pub(super) siblings: Vec<(Vec<u64>, u64)>,
}

/// An array that is to be tuned, as the dataset's metadata describes it. No values are read yet.
pub(super) struct SelectedArray {
    /// The array, grown to `--shape`.
    pub(super) array: LogicalArray,
    /// The array's bytes and objects in the store. The bytes are scaled up to `--shape`.
    pub(super) stored: StoredSize,
    /// A weight that decides how much of the budget the array gets: the seconds that a recorded
    /// program waited for it, or else its uncompressed bytes. It is never zero.
    pub(super) importance: f64,
}

/// The arrays to tune, and the rest of their dataset.
#[derive(Default)]
pub(super) struct Survey {
    /// The groups of selected arrays, each with its most important array first. The list is empty
    /// for generated data, and where the survey failed or found no array. One array is then tuned,
    /// which is opened just as `run` would open it.
    pub(super) groups: Vec<Vec<SelectedArray>>,
    /// What all of INPUT takes up.
    pub(super) size: StoredSize,
    /// The stored bytes of everything that is not selected.
    pub(super) rest_bytes: u64,
    /// The arrays that are not selected.
    pub(super) others: OtherArrays,
    /// INPUT, kept open so that its arrays can be opened later. It is `None` if there are no
    /// groups.
    dataset: Option<Arc<Dataset>>,
}

/// Returns the arrays to tune, largest first and each once. `asked` holds the values of `--array`.
/// If it is empty, the dataset's main arrays are taken, or else its large ones. Fails if an array
/// does not hold numbers, or if `--array` selects nothing.
fn arrays_by_flag<'a>(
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
    // Scanpy reads genes from `raw/X` in place of `X`, so a faster `X` alone may not help.
    if asked.is_empty() && found.iter().map(|array| &array.path).eq(["X"]) {
        found.extend(
            arrays
                .iter()
                .find(|array| array.path == RAW && array.is_numbers()),
        );
        return Ok(found);
    }
    found.sort_by_key(|array| std::cmp::Reverse(array.bytes));
    Ok(found)
}

/// Returns the arrays to tune for a recorded program, starting with the array that it waited for
/// longest. If `--array` was given (`asked`), they are all named arrays that the program read.
/// Otherwise further arrays are left out if they are small or took little time. Fails if the
/// program read none of the arrays.
fn arrays_read_by<'a>(
    reads: &InputReads,
    asked: &[String],
    dataset: &DatasetMeta,
    arrays: &'a [LogicalArray],
) -> Result<Vec<&'a LogicalArray>> {
    let allowed = if asked.is_empty() {
        arrays.iter().collect()
    } else {
        arrays_by_flag(asked, dataset, arrays)?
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

/// Enlarges the shapes and sizes in `selected_arrays` for `--shape`, if it was given. No data
/// changes. The first array, which matters most, gets the lengths of `--shape`. The others grow by
/// the same factor along the axes that they share with it. Fails if `--shape` would shrink an axis.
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
        // An axis's new length is its own length times the growth of the same axis in the first
        // array, rounded up. An axis that the first array lacks keeps its length.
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
    /// Surveys INPUT to find the arrays to tune. `recorded` holds the reads of a recorded program.
    ///
    /// The survey is empty for generated data. It is also empty if only one array is wanted, and
    /// the dataset is too slow to survey or cannot be surveyed.
    pub(super) fn of(spec: &Spec, recorded: Option<&InputReads>) -> Result<Self> {
        let workspace = spec.stores.workspace(&spec.stop)?;
        let Some(input) = &spec.data.input else {
            if spec.data.joining.is_view() || spec.tuning.apply.is_some() {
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
        // `--concat`, `--shape` and a recorded program each need the survey. Without them, one
        // array can be opened directly, so the survey may time out or fail without harm.
        let is_optional =
            !spec.data.joining.is_view() && spec.data.shape.is_none() && recorded.is_none();
        let outcome = match &spec.data.arrays[..] {
            [one] if is_optional && one != "all" => workspace.stop.with_timeout(
                (SURVEY_FRACTION * spec.budget_s()).max(MIN_SURVEY_S),
                survey,
            ),
            _ => survey(&workspace.stop).map(Some),
        };
        let wants_one_array = spec.data.arrays.len() < 2 && spec.data.arrays != ["all"];
        match outcome {
            // One array can be measured even where the rest of its dataset cannot be read.
            Err(error)
                if is_optional && wants_one_array && error.kind() != ErrorKind::Interrupted =>
            {
                Ok(Self::default())
            }
            outcome => outcome
                .map(Option::unwrap_or_default)
                .map_err(|error| error.within(input.safe_name("INPUT"))),
        }
    }

    /// Does the work of [`Self::of`]: opens the dataset, selects the arrays to tune, finds their
    /// stored sizes and the size of the rest, grows them to `--shape`, and groups them. `program`
    /// holds the reads of a recorded program.
    fn read(
        spec: &Spec,
        program: Option<&InputReads>,
        address: &DatasetAddress,
        workspace: &Workspace,
    ) -> Result<Self> {
        let opened = Arc::new(Dataset::open(address, &workspace.stop)?);
        let is_joined = address.joining.is_view();
        let input = opened.as_file("", workspace)?;
        let dataset = input.container.describe()?;
        let arrays = convention::arrays(&dataset);
        let size = opened.size()?;
        let recorded = |array: &LogicalArray| program.and_then(|reads| reads.array(&array.path));
        let selected_array = |array: &LogicalArray| {
            let (_, summary) = input.choose(Some(&array.path))?;
            let stored = input
                .stored_size(&array.path, &summary)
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
            None => arrays_by_flag(&spec.data.arrays, &dataset, &arrays)?,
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
        let is_selected = |array: &LogicalArray| {
            selected_arrays
                .iter()
                .any(|selected| selected.array.path == array.path)
        };
        let others = arrays.iter().filter(|array| !is_selected(array));
        let others = OtherArrays::new(&dataset, others, spec.tuning.max_objects);
        grow(spec, &mut selected_arrays)?;

        // Two arrays belong to the same group if this key is equal for both.
        let group_key = |SelectedArray { array, .. }: &SelectedArray| {
            // Without axis names, only equal shapes show equal axes. The resolution levels of an
            // image are exempt, since they have the same axes but differ in shape.
            let goes_by_shape = array.axes.iter().all(String::is_empty) && !array.is_level;
            let shape = goes_by_shape.then(|| array.shape.clone());
            // Arrays that a program reads in different ways need chunks of their own.
            let how_read = recorded(array).map(|reads| {
                (
                    &reads.source.library,
                    &reads.source.dask_chunks,
                    &reads.kinds[0].shape,
                )
            });
            let is_dense = array.layout.encoding == Encoding::Dense;
            (
                array.axes.clone(),
                shape,
                array.shape.len(),
                is_dense,
                how_read,
            )
        };
        Ok(Self {
            groups: group(selected_arrays, group_key),
            size,
            rest_bytes: size.bytes.saturating_sub(selected_bytes),
            others,
            dataset: Some(opened),
        })
    }

    /// Returns all arrays to tune.
    pub(super) fn arrays(&self) -> impl Iterator<Item = &SelectedArray> {
        self.groups.iter().flatten()
    }

    /// Returns how large the array `selected` is compared with its dataset. Pass `None` if the
    /// survey has no groups: the one array that is tuned then counts as all of the selected bytes.
    ///
    /// Objects are counted for `format`. `decided_objects` is how many objects the earlier groups
    /// have got, beyond one chunk for each array.
    pub(super) fn share_of(
        &self,
        selected: Option<&SelectedArray>,
        format: FormatName,
        decided_objects: u64,
    ) -> DatasetShare {
        let mut share = DatasetShare {
            rest_bytes: self.rest_bytes,
            settled_objects: None,
            of_size: 1.0,
            of_objects: 1.0,
            siblings: Vec::new(),
        };
        let Some(selected) = selected else {
            return share;
        };
        let is_selected = |other: &SelectedArray| other.array.path == selected.array.path;
        let earlier = self
            .groups
            .iter()
            .take_while(|group| !group.iter().any(is_selected));
        let undecided = &self.groups[earlier.count()..];
        let group = undecided[0].iter();
        let size = |array: &SelectedArray| array.stored.bytes.max(1) as f64;
        let undecided_size: f64 = undecided.iter().flatten().map(size).sum();
        share.of_size = size(selected) / self.arrays().map(size).sum::<f64>();
        share.of_objects = group.clone().map(size).sum::<f64>() / undecided_size;
        share.settled_objects = Some(self.others.objects(format).saturating_add(decided_objects));
        for other in group.filter(|other| !is_selected(other)) {
            share
                .siblings
                .push((other.array.shape.to_vec(), other.array.bytes));
        }
        share
    }

    /// Opens `selected_array` so that its values can be read. With `None`, it opens or generates
    /// the one array that the spec describes. Fails if INPUT comes with a flag that describes
    /// generated data.
    pub(super) fn open(
        &self,
        spec: &Spec,
        selected_array: Option<&SelectedArray>,
        workspace: &Workspace,
    ) -> Result<MeasuredArray> {
        match (selected_array, &self.dataset, &spec.data.input) {
            (Some(selected_array), Some(dataset), Some(name)) => {
                // `--shape` usually describes generated data, and would fail this check. Here it is
                // the shape that INPUT will grow to, so the check must not see it.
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
