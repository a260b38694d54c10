//! Plans how the times of all joined files get the same units, which is called rebasing them.
//!
//! Each file often counts from its own first day. The result uses the first file's units if those
//! hold all times exactly, and otherwise shorter steps or a wider type.
//!
//! Joining puts several files end to end along one named axis, such as `time`, which is called the
//! joined axis. A survey holds what was read of one file beforehand, such as its units and its
//! length along that axis. In the units `days since 2000-01-01`, the step is a day. Bounds are an
//! array with the start and the end of each time step. netCDF's classic model is its older subset,
//! which has no groups, no strings and few types of integers.
//!
//! For example, a file in `days since 2000-02-01` has 31 added to its times if the first file is in
//! `days since 2000-01-01`. The *first* file is the first along the joined axis. The *owner* of
//! some bounds is their array of times, and a *family* is an array of times together with its
//! bounds.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::{AttributeValue, DatasetMeta, Node};
use chunkbench_model::dtype::Dtype;
use chunkbench_storage::parallel;

use super::bounds;
use super::bounds_check::BoundsCheck;
use super::files::MemberFiles;
use super::order::{differing_units, parse_units};
use super::survey::{FileSurvey, blocks};
use super::unpack::Packing;
use crate::convention::{NodeIndex, Tree, netcdf};
use crate::times::{
    MICROSECOND, MissingValues, STEPS, TimeEncoding, TimeUnits, retype, split_units,
};
use crate::{Error, Result};

/// Attributes that are stated in each file's own units, and so would be wrong after a conversion.
const IN_OWN_UNITS: [&str; 5] = [
    "scale_factor",
    "add_offset",
    "valid_min",
    "valid_max",
    "valid_range",
];

/// Returns the types to try for converted times, narrowest first: the times' present type `own`,
/// and then wider ones. `step` is the length of the new unit in nanoseconds.
///
/// netCDF's classic model has no `int64`, so with `is_classic` the wider types are `int32` and
/// `float64`.
fn types_for(own: Dtype, step: i128, is_classic: bool) -> Vec<Dtype> {
    let is_float = own.kind() == 'f';
    let mut types = vec![own];
    if is_classic {
        if !is_float {
            types.push(Dtype::I32);
        }
        types.push(Dtype::F64);
    } else if is_float && step > MICROSECOND {
        types.push(Dtype::F64);
    } else {
        // No float counts microseconds or shorter steps exactly.
        types.push(Dtype::I64);
    }
    types.dedup();
    types
}

/// How the times of one array are converted.
pub(super) struct Rebase {
    /// The units and the type in each file.
    from: Vec<TimeEncoding>,
    /// The units and the type in the result.
    to: TimeEncoding,
    /// The values that stand for "missing", and so are no times.
    missing: MissingValues,
    /// The text of the new units.
    units: String,
}

impl Rebase {
    /// Converts a file's stored times to the new units and type. Returns `None` if those cannot
    /// hold them all.
    pub(super) fn convert(&self, file: usize, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut converted = Vec::new();
        let from = self.from[file];
        for value in bytes.chunks_exact(from.dtype.size()) {
            let new = from.convert(value, self.to, &self.missing)?;
            converted.extend(&new[..self.to.dtype.size()]);
        }
        Some(converted)
    }

    /// Gives an array's `node` the new units and type. The node comes from the file with the index
    /// `first`. If the units change, the attribute `actual_range` is removed, since it is stated in
    /// the old units.
    ///
    /// Returns a note for the user if the units or the type change.
    pub(super) fn update_metadata(&self, node: &mut Node, first: usize) -> Option<String> {
        let from = self.from[first];
        if from == self.to {
            return None;
        }
        let dtype = self.to.dtype;
        if from.dtype != dtype {
            retype(node, from.dtype, dtype);
        }
        if from.units != self.to.units {
            for attribute in &mut node.attributes {
                if attribute.name == "units" {
                    set_text(&mut attribute.value, &self.units);
                }
            }
            node.attributes
                .retain(|attribute| attribute.name != "actual_range");
        }
        Some(format!(
            "{} is now {dtype} in {}, since the first file's cannot hold all times",
            node.path, self.units
        ))
    }
}

/// Replaces the text of an attribute, and keeps the kind of type that the attribute has.
fn set_text(value: &mut AttributeValue, text: &str) {
    match value {
        AttributeValue::Json(json) => *json = text.into(),
        AttributeValue::Typed {
            data_type: DataType::FixedText(_, size),
            values,
            ..
        } => {
            *size = text.len() as u64;
            *values = Values::Packed(text.into());
        }
        AttributeValue::Typed { values, .. } => {
            *values = Values::Each(vec![Value::from_bytes(text.as_bytes())]);
        }
    }
}

/// Plans the conversions of all arrays of times.
pub(super) struct RebasePlanner<'a> {
    /// The metadata of the first file along the joined axis.
    pub(super) dataset: &'a DatasetMeta,
    /// The name of the joined axis.
    pub(super) axis: &'a str,
    /// The index of that first file.
    pub(super) first: usize,
    /// The survey of each file, in the order of `files`.
    pub(super) surveys: &'a [FileSurvey],
    pub(super) files: &'a MemberFiles,
}

impl RebasePlanner<'_> {
    /// Plans a conversion for each array whose time units or types differ between the files. The keys are
    /// the arrays' paths.
    pub(super) fn plan(&self) -> Result<HashMap<String, Rebase>> {
        let tree = NodeIndex::new(self.dataset);
        let parts = &self.surveys[self.first].parts;
        let check = BoundsCheck {
            dataset: self.dataset,
            tree: &tree,
            surveys: self.surveys,
            files: self.files,
        };
        let owners = check.owners(self.axis)?;
        let mut plans = HashMap::new();
        for (path, _) in self.dataset.arrays() {
            if !parts.contains_key(path) || owners.contains_key(path) {
                continue;
            }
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
            let mut must_convert = false;
            for member in &family {
                let mut types = self.packings(member).map(|packing| packing.stored);
                let first_type = types.next();
                must_convert |= types.any(|dtype| Some(dtype) != first_type);
                must_convert |=
                    differing_units(member, calendar.as_deref(), self.surveys, self.files)?
                        .is_some();
            }
            if must_convert {
                plans.extend(self.plan_family(&family, calendar.as_deref(), &tree)?);
            }
        }
        Ok(plans)
    }

    /// Returns how each file stores the numbers of an array.
    fn packings(&self, path: &str) -> impl Iterator<Item = &Packing> {
        let parts = self.surveys.iter().map(move |survey| &survey.parts[path]);
        parts.filter_map(|part| part.packing.as_ref())
    }

    /// Plans a family: an array of times followed by its bounds, which must share their units. They
    /// get the longest step, and then the narrowest types, that hold all their values.
    fn plan_family(
        &self,
        family: &[&str],
        calendar: Option<&str>,
        tree: &NodeIndex,
    ) -> Result<Vec<(String, Rebase)>> {
        let text = self.surveys[self.first].parts[family[0]].units.as_deref();
        let own = parse_units(family[0], text, calendar, self.files.name(self.first))?;
        let date = text.and_then(split_units).map_or("", |(_, date)| date);
        // The units to try, each with its text: the first file's own, and then each shorter step
        // since the same date.
        let mut choices = vec![(own, text.unwrap_or_default().to_owned())];
        for (step, names) in STEPS {
            if step < own.step {
                choices.push((
                    TimeUnits { step, ..own },
                    format!("{} since {date}", names[0]),
                ));
            }
        }
        let mut conversions_by_array = Vec::new();
        for path in family {
            conversions_by_array.push(self.exact_conversions(path, calendar, &choices, tree)?);
        }
        let fits_all = |units: &TimeUnits| {
            conversions_by_array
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
        let plans = conversions_by_array
            .into_iter()
            .filter_map(|plans| plans.into_iter().find(|plan| plan.to.units == chosen));
        Ok(family
            .iter()
            .map(|&path| path.to_owned())
            .zip(plans)
            .collect())
    }

    /// Reads all values of an array in every file, and tries to convert them to each of the
    /// `choices` of units, in each type from [`types_for`]. A choice is the units with their text.
    ///
    /// Returns the conversions that keep every value exactly, with narrower types first. Fails if
    /// the array holds no numbers, or has an attribute in [`IN_OWN_UNITS`].
    fn exact_conversions(
        &self,
        path: &str,
        calendar: Option<&str>,
        choices: &[(TimeUnits, String)],
        tree: &NodeIndex,
    ) -> Result<Vec<Rebase>> {
        let node = tree.node(path).expect("a joined array is a node");
        let array = node.array().expect("a joined array is an array");
        let refusal = |why: &str| {
            let cause =
                format!("{path} has other units in each file and {why}, so it cannot be converted");
            Error::invalid(cause).with_fix("give all files the same units")
        };
        if let Some(name) = IN_OWN_UNITS
            .iter()
            .find(|name| node.attribute(name).is_some())
        {
            return Err(refusal(&format!("has a {name}")));
        }
        let Some(dtype) = array.data_type.number() else {
            return Err(refusal("holds no numbers"));
        };
        let packings: Vec<&Packing> = self.packings(path).collect();
        if packings
            .iter()
            .any(|packing| !packing.decodes_like(packings[0]))
        {
            return Err(refusal("is packed or masked differently"));
        }
        let mut from = Vec::new();
        for (file, survey) in self.surveys.iter().enumerate() {
            let text = survey.parts[path].units.as_deref();
            let units = parse_units(path, text, calendar, self.files.name(file))?;
            let dtype = packings[file].stored;
            from.push(TimeEncoding { units, dtype });
        }
        let missing = MissingValues::of(node, dtype, self.dataset.format);
        let is_classic = tree
            .node("")
            .is_some_and(|root| root.attribute(netcdf::CLASSIC).is_some());
        // Each conversion comes with whether it has kept all values so far.
        let mut plans = Vec::new();
        for (units, text) in choices {
            for dtype in types_for(dtype, units.step, is_classic) {
                let plan = Rebase {
                    from: from.clone(),
                    to: TimeEncoding {
                        units: *units,
                        dtype,
                    },
                    missing: missing.clone(),
                    units: text.clone(),
                };
                plans.push((plan, AtomicBool::new(true)));
            }
        }
        parallel::each(self.files.threads(), 0..from.len(), |file| {
            let part = &self.surveys[file].parts[path];
            let mut shape = array.shape.clone();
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
