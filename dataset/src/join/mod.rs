//! Several files of named variables as one dataset, joined along an axis such as `time`.
//! `docs/archives.md` lists the rules for users.
//!
//! Files that hold the same variables form a *series*, and are put end to end along the *joined
//! axis*. The series are then *merged*: their variables are put side by side. Values are read only
//! on demand.
//!
//! For each series, `reference` checks every file against the first by name, and keeps a *survey*
//! of what it found. `order` sorts the files, `rebase` plans one set of units for their times, and
//! `unpack` one type for their other numbers. `series` puts those together.

mod attributes;
mod bounds;
mod bounds_check;
mod files;
mod gaps;
mod joined;
mod likeness;
mod merge;
mod order;
mod rebase;
mod reference;
mod series;
mod survey;
mod unpack;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chunkbench_model::nearest_word;
use chunkbench_storage::parallel;
use parking_lot::Mutex;

use crate::contents::DatasetContents;
use crate::convention::DatasetFile;
use crate::translate::as_netcdf4;
use crate::{Error, ErrorKind, Result};
use merge::MergedSeries;
use reference::{ReferenceFile, Surveyed};
use series::Series;
use survey::FileSurvey;

pub(crate) use files::{Member, MemberFiles};
pub(crate) use order::Ordering;
pub(crate) use unpack::Packing;

/// How files are to be joined.
#[derive(Clone, Copy)]
pub(crate) struct JoinRules<'a> {
    /// The name of the joined axis.
    pub(crate) axis: &'a str,
    pub(crate) ordering: &'a Ordering,
    /// The dataset that the result will be appended to. Its arrays show which variables must be
    /// stacked and unpacked, even if these files alone would not need it.
    pub(crate) follows: Option<&'a dyn DatasetContents>,
}

/// Files as one dataset.
pub(crate) struct Joined {
    pub(crate) contents: Arc<dyn DatasetContents>,
    /// The index of the file that gives the result its metadata.
    pub(crate) first: usize,
    /// Where each file begins along the joined axis, unless the axis's coordinate shows that.
    pub(crate) starts: Option<Vec<u64>>,
    /// The path of the array of numbers that orders the steps, if there is one.
    pub(crate) ordered_by: Option<String>,
}

/// The files that hold the same variables, with what was found in each.
struct SurveyedSeries<'a> {
    reference: ReferenceFile<'a>,
    /// The index of each file among all files.
    indices: Vec<usize>,
    surveys: Vec<FileSurvey>,
}

/// Joins files. [`DatasetContents::notes`] then lists what was left out or changed.
///
/// This opens every file, and reads its coordinate and its arrays that lack the axis. It fails if
/// the files differ in a way that would change the meaning of a value, or if they overlap.
pub(crate) fn join(files: &MemberFiles, rules: JoinRules) -> Result<Joined> {
    let surveyed = survey_all(files, rules)?;
    let has_axis = surveyed.iter().any(|series| series.reference.has_axis);
    if !has_axis {
        check_new_axis(&surveyed[0].reference, rules.axis)?;
    }
    let is_merge = surveyed.len() > 1;
    let mut starts = vec![0; files.count()];
    let mut all_series = Vec::new();
    let mut first = None;
    for SurveyedSeries {
        reference,
        indices,
        surveys,
    } in surveyed
    {
        // One file without the axis, beside others that have it, holds constants such as a mask.
        let is_constant = has_axis && !reference.has_axis && indices.len() == 1;
        let members = files.only(&indices);
        let series = Series::new(members, &reference, surveys, is_merge, is_constant)?;
        for (&index, &start) in indices.iter().zip(&series.starts) {
            starts[index] = start;
        }
        if is_constant {
            all_series.push(series);
        } else {
            // The series that have the axis come first, since the very first gives the metadata.
            first.get_or_insert(indices[series.first_index]);
            let place = all_series.partition_point(|known: &Series| known.has_steps());
            all_series.insert(place, series);
        }
    }
    let is_by_coordinate = |series: &Series| series.is_by_coordinate || !series.has_steps();
    let starts = (!all_series.iter().all(is_by_coordinate)).then_some(starts);
    let ordered_by = all_series[0].ordered_by.clone();
    let needs_scales = all_series[0].needs_scales;
    let mut contents: Arc<dyn DatasetContents> = if is_merge {
        Arc::new(MergedSeries::new(all_series, rules.axis)?)
    } else {
        Arc::new(all_series.remove(0))
    };
    if needs_scales {
        contents = as_netcdf4(&contents)?;
    }
    Ok(Joined {
        contents,
        first: first.unwrap_or(0),
        starts,
        ordered_by,
    })
}

/// Fails if an axis that no file has is more likely a mistake than a new axis to stack them on.
fn check_new_axis(reference: &ReferenceFile, axis: &str) -> Result<()> {
    let arrays = reference.dataset.arrays();
    let names: BTreeSet<String> = arrays.flat_map(|(path, _)| reference.axes(path)).collect();
    let mut names: Vec<&str> = names.iter().map(String::as_str).collect();
    names.retain(|name| !name.is_empty());
    let is_a_variable = reference.dataset.node(axis).is_some();
    if !is_a_variable && nearest_word(axis, &names).is_some() {
        return Err(Error::unknown("axis", axis, &names));
    }
    Ok(())
}

/// Opens a file for its survey. If it is no dataset, the error says how to leave it out.
fn open_for_survey(files: &MemberFiles, file: usize) -> Result<DatasetFile> {
    files.open_uncached(file).map_err(|error| {
        if error.kind() != ErrorKind::Invalid {
            return error;
        }
        let other_fix = error
            .fix()
            .map(|fix| format!("; or {fix}"))
            .unwrap_or_default();
        error.with_fix(format!(
            "choose the files with a quoted glob, such as 'data/*.nc'{other_fix}"
        ))
    })
}

/// Sorts the files into series, and surveys each file.
fn survey_all<'a>(files: &'a MemberFiles, rules: JoinRules<'a>) -> Result<Vec<SurveyedSeries<'a>>> {
    let mut all_series = Vec::new();
    // Most often all files are like the first. Those that are not come back sorted by their
    // variables, so that no file is opened more than twice.
    let mut pending: Vec<Vec<usize>> = vec![(0..files.count()).collect()];
    while let Some(candidates) = pending.pop() {
        let name = files.name(candidates[0]);
        let reference = open_for_survey(files, candidates[0])
            .and_then(|input| ReferenceFile::new(name, input, rules, &files.workspace.stop))
            .map_err(|error| error.within(name))?;
        let mut series = SurveyedSeries {
            reference,
            indices: Vec::new(),
            surveys: Vec::new(),
        };
        let mut others = BTreeMap::<Vec<String>, Vec<usize>>::new();
        for (file, outcome) in survey_each(files, &candidates, &series.reference) {
            match outcome? {
                Surveyed::Alike(survey) => {
                    series.indices.push(file);
                    series.surveys.push(survey);
                }
                Surveyed::OtherVariables(paths) => others.entry(paths).or_default().push(file),
            }
        }
        all_series.push(series);
        pending.extend(others.into_values());
    }
    all_series.sort_by_key(|series| series.indices.first().copied());
    Ok(all_series)
}

/// Surveys some files in parallel, until one fails. The outcomes are in the order of the files, so
/// that the user gets the same error in every run.
fn survey_each(
    files: &MemberFiles,
    candidates: &[usize],
    reference: &ReferenceFile,
) -> BTreeMap<usize, Result<Surveyed>> {
    let outcomes = Mutex::new(BTreeMap::new());
    // The error that ends the work is among the outcomes.
    let _ = parallel::each(files.threads(), candidates, |&file| {
        let outcome = open_for_survey(files, file)
            .and_then(|input| reference.survey(&input))
            .map_err(|error| error.within(files.name(file)));
        let success = outcome.as_ref().map(drop).map_err(Error::clone);
        outcomes.lock().insert(file, outcome);
        success
    });
    outcomes.into_inner()
}
