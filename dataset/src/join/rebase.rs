//! Giving the times of all files the same units: the first file's, if those can hold them exactly.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::{AttributeValue, DatasetMeta, Node};
use chunkbench_model::dtype::Dtype;
use chunkbench_storage::parallel;

use super::bounds;
use super::bounds_check::BoundsCheck;
use super::files::Files;
use super::order::{differing_units, parse_units};
use super::survey::{Survey, blocks};
use crate::convention::{Indexed, Tree};
use crate::times::{MICROSECOND, Missing, STEPS, Spelling, TimeUnits, retype, split_units};
use crate::{Error, Result};

/// These are stated in each file's own units, so they would be wrong in any others.
const IN_OWN_UNITS: [&str; 5] = [
    "scale_factor",
    "add_offset",
    "valid_min",
    "valid_max",
    "valid_range",
];

/// The attribute of a netCDF-4 file that keeps to the classic model, which has no `int64`.
const CLASSIC_MODEL: &str = "_nc3_strict";

/// The types to try for times of this type in steps of this length, narrowest first.
fn types_for(own: Dtype, step: i128, is_classic: bool) -> Vec<Dtype> {
    let mut types = match (own.kind(), is_classic) {
        ('f', true) => vec![own, Dtype::F64],
        (_, true) => vec![own, Dtype::I32, Dtype::F64],
        // No float counts that many steps exactly.
        ('f', false) if step <= MICROSECOND => vec![own, Dtype::I64],
        ('f', false) => vec![own, Dtype::F64],
        (_, false) => vec![own, Dtype::I64],
    };
    types.dedup();
    types
}

/// How the times of one array are converted.
pub(super) struct Rebase {
    /// Each file's spelling.
    from: Vec<Spelling>,
    to: Spelling,
    missing: Missing,
    /// The text of the new units.
    units: String,
}

impl Rebase {
    /// A file's values in the new spelling, if that holds them all.
    pub(super) fn convert(&self, file: usize, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut converted = Vec::new();
        for value in bytes.chunks_exact(self.from[file].dtype.size()) {
            converted.extend(
                &self.from[file].convert(value, self.to, &self.missing)?[..self.to.dtype.size()],
            );
        }
        Some(converted)
    }

    /// Gives the first file's node the new units and type, and says so if either changes.
    pub(super) fn describe(&self, node: &mut Node, first: usize) -> Option<String> {
        let (from, to) = (self.from[first], self.to);
        if from.dtype != to.dtype {
            retype(node, from.dtype, to.dtype);
        }
        let units = node
            .attributes
            .iter_mut()
            .filter(|it| it.name == "units" && from.units != to.units);
        units.for_each(|attribute| set_text(&mut attribute.value, &self.units));
        node.attributes
            .retain(|attribute| attribute.name != "actual_range" || from.units == to.units);
        let (path, units, dtype) = (&node.path, &self.units, to.dtype);
        (from != to).then(|| {
            format!(
                "{path} is now {dtype} in {units}, since the first file's cannot hold all times"
            )
        })
    }
}

/// Replaces a text, and keeps its kind of type.
fn set_text(value: &mut AttributeValue, text: &str) {
    match value {
        AttributeValue::Json(json) => *json = text.into(),
        AttributeValue::Typed {
            data_type: DataType::FixedText(_, size),
            values,
            ..
        } => {
            (*size, *values) = (text.len() as u64, Values::Packed(text.into()));
        }
        AttributeValue::Typed { values, .. } => {
            *values = Values::Each(vec![Value::Bytes(text.into())])
        }
    }
}

/// What all steps of planning share. `dataset` is that of the file `first`.
pub(super) struct Planner<'a> {
    pub(super) dataset: &'a DatasetMeta,
    pub(super) axis: &'a str,
    pub(super) first: usize,
    pub(super) surveys: &'a [Survey],
    pub(super) files: &'a Files,
}

impl Planner<'_> {
    /// A conversion for each array whose units differ between the files.
    pub(super) fn plan(&self) -> Result<HashMap<String, Rebase>> {
        let (tree, parts) = (Indexed::new(self.dataset), &self.surveys[self.first].parts);
        let check = BoundsCheck {
            dataset: self.dataset,
            tree: &tree,
            surveys: self.surveys,
            files: self.files,
        };
        let owners = check.owners(self.axis)?;
        let mut plans = HashMap::new();
        for (path, _) in self
            .dataset
            .arrays()
            .filter(|(path, _)| parts.contains_key(*path) && !owners.contains_key(*path))
        {
            // Bounds have the units of their coordinate, whether they say so or not.
            let bounds = owners
                .iter()
                .filter(|(_, owner)| *owner == path)
                .map(|(bounds, _)| bounds.as_str());
            let family: Vec<&str> = std::iter::once(path).chain(bounds).collect();
            if family.len() == 1 && !bounds::has_dates(&tree, path) {
                continue;
            }
            let calendar = tree.text(path, "calendar");
            let differing = family
                .iter()
                .map(|path| differing_units(path, calendar.as_deref(), self.surveys, self.files));
            if differing
                .collect::<Result<Vec<_>>>()?
                .iter()
                .any(Option::is_some)
            {
                plans.extend(self.plan_family(&family, calendar.as_deref(), &tree)?);
            }
        }
        Ok(plans)
    }

    /// Arrays that must share their units get the longest step, and then the narrowest types, that hold them.
    fn plan_family(
        &self,
        family: &[&str],
        calendar: Option<&str>,
        tree: &Indexed,
    ) -> Result<Vec<(String, Rebase)>> {
        let text = self.surveys[self.first].parts[family[0]].units.as_deref();
        let own = parse_units(family[0], text, calendar, self.files.name(self.first))?;
        let date = text.and_then(split_units).map_or("", |(_, date)| date);
        let shorter = STEPS.iter().filter(|(step, _)| *step < own.step);
        let shorter = shorter
            .map(|(step, names)| (own.with_step(*step), format!("{} since {date}", names[0])));
        let choices: Vec<_> = std::iter::once((own, text.unwrap_or_default().to_owned()))
            .chain(shorter)
            .collect();
        let fitting = family
            .iter()
            .map(|path| self.fitting(path, calendar, &choices, tree));
        let mut fitting = fitting.collect::<Result<Vec<_>>>()?;
        let fits_all = |units: &TimeUnits| {
            fitting
                .iter()
                .all(|plans| plans.iter().any(|plan| plan.to.units == *units))
        };
        let chosen = choices
            .iter()
            .map(|(units, _)| *units)
            .find(fits_all)
            .ok_or_else(|| {
                Error::invalid(format!(
                    "no units since {date} hold all values of {} exactly",
                    family.join(" and ")
                ))
                .with_fix("round the times, or give all files the same units")
            })?;
        let plans = fitting
            .drain(..)
            .filter_map(|plans| plans.into_iter().find(|plan| plan.to.units == chosen));
        Ok(family
            .iter()
            .map(|&path| path.to_owned())
            .zip(plans)
            .collect())
    }

    /// Each conversion to one of these units that keeps all values of an array, with narrower types first.
    fn fitting(
        &self,
        path: &str,
        calendar: Option<&str>,
        choices: &[(TimeUnits, String)],
        tree: &Indexed,
    ) -> Result<Vec<Rebase>> {
        let node = tree.node(path).expect("a joined array is a node");
        let array = node.array().expect("a joined array is an array");
        let obstacle = IN_OWN_UNITS
            .iter()
            .find(|name| node.attribute(name).is_some())
            .map(|name| format!("has a {name}"));
        let dtype = array
            .data_type
            .number()
            .filter(|_| obstacle.is_none())
            .ok_or_else(|| {
                let why = obstacle.unwrap_or_else(|| "holds no numbers".into());
                Error::invalid(format!(
                    "{path} has other units in each file and {why}, so it cannot be converted"
                ))
                .with_fix("give all files the same units")
            })?;
        let spelling = |(file, survey): (usize, &Survey)| {
            let units = parse_units(
                path,
                survey.parts[path].units.as_deref(),
                calendar,
                self.files.name(file),
            )?;
            Ok(Spelling { units, dtype })
        };
        let from: Vec<Spelling> = self
            .surveys
            .iter()
            .enumerate()
            .map(spelling)
            .collect::<Result<_>>()?;
        let missing = Missing::of(node, dtype, self.dataset.format);
        let is_classic = tree
            .node("")
            .is_some_and(|root| root.attribute(CLASSIC_MODEL).is_some());
        let mut targets = Vec::new();
        for choice in choices {
            targets.extend(
                types_for(dtype, choice.0.step, is_classic)
                    .into_iter()
                    .map(|dtype| (choice, dtype)),
            );
        }
        let plan = |((units, text), dtype): (&(TimeUnits, String), Dtype)| {
            let to = Spelling {
                units: *units,
                dtype,
            };
            (
                Rebase {
                    from: from.clone(),
                    to,
                    missing: missing.clone(),
                    units: text.clone(),
                },
                true.into(),
            )
        };
        let plans: Vec<(Rebase, AtomicBool)> = targets.into_iter().map(plan).collect();
        parallel::each(self.files.threads(), 0..from.len(), |file| {
            let (part, mut shape) = (&self.surveys[file].parts[path], array.shape.clone());
            shape[part.axis] = part.length;
            for block in blocks(&shape, part.chunks.as_ref()) {
                let Values::Packed(bytes) = self.files.values(file, path, &block)? else {
                    unreachable!("numbers are packed")
                };
                for (plan, fits) in plans.iter().filter(|(_, fits)| fits.load(Relaxed)) {
                    fits.fetch_and(plan.convert(file, &bytes).is_some(), Relaxed);
                }
            }
            Ok(())
        })?;
        Ok(plans
            .into_iter()
            .filter_map(|(plan, fits)| fits.into_inner().then_some(plan))
            .collect())
    }
}
