//! Decides whether two spellings of a calendar, or of time units, give an array's numbers the same
//! dates. `verify` uses this to accept the harmless changes that xarray makes.
//!
//! Time units have the form `days since 2000-01-01`. Bounds are an array with the start and the end
//! of each time step.

use chunkbench_model::data_type::Values;
use chunkbench_model::grid::whole;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::{child, split};

use super::units::{Calendar, TimeUnits};
use super::values::{MissingValues, Number};
use crate::contents::DatasetContents;
use crate::convention::{NodeIndex, Tree};
use crate::values::slabs;
use crate::{Result, Stop};

/// Returns whether an array has the same dates under both `names`, which are two values of its
/// attribute `calendar`.
///
/// xarray writes `proleptic_gregorian` where a file had none, which means `standard`. Those two
/// agree only from the Gregorian reform of 1582 on, so the times and their bounds are read.
pub(crate) fn calendars_agree(
    contents: &dyn DatasetContents,
    tree: &NodeIndex,
    path: &str,
    names: [Option<&str>; 2],
    stop: &Stop,
) -> Result<bool> {
    let Some(units) = tree.text(path, "units") else {
        return Ok(false);
    };
    match names.map(Calendar::named) {
        [Some(first), Some(second)] if first == second => return Ok(true),
        [Some(Calendar::Standard), Some(Calendar::Gregorian)]
        | [Some(Calendar::Gregorian), Some(Calendar::Standard)] => {}
        _ => return Ok(false),
    }
    let Some(units) = TimeUnits::parse(&units, Calendar::Standard) else {
        return Ok(false);
    };
    if !is_after_reform(contents, tree, path, units, stop)? {
        return Ok(false);
    }
    if let Some(name) = tree.text(path, "bounds") {
        let bounds = child(split(path).0, &name);
        if tree.has(&bounds) {
            return is_after_reform(contents, tree, &bounds, units, stop);
        }
    }
    Ok(true)
}

/// Returns whether an array's `units` are the same step since the same instant in two datasets,
/// however they are spelled.
pub(crate) fn time_units_agree(trees: &[NodeIndex; 2], path: &str) -> bool {
    let [old, new] = trees.each_ref().map(|tree| {
        let calendar = Calendar::named(tree.text(path, "calendar").as_deref())?;
        TimeUnits::parse(&tree.text(path, "units")?, calendar)
    });
    old.is_some() && old == new
}

/// Returns whether the date in an array's units and all of its times are known to lie after the
/// Gregorian reform of 1582.
fn is_after_reform(
    contents: &dyn DatasetContents,
    tree: &NodeIndex,
    path: &str,
    units: TimeUnits,
    stop: &Stop,
) -> Result<bool> {
    let reform = Calendar::reform();
    let Some((node, array)) = tree.node(path).and_then(|node| Some((node, node.array()?))) else {
        return Ok(false);
    };
    let Some(dtype) = array.data_type.number() else {
        return Ok(false);
    };
    let is_packed = ["scale_factor", "add_offset"]
        .iter()
        .any(|name| node.attribute(name).is_some());
    if is_packed || units.start < reform {
        return Ok(false);
    }
    if array.shape.contains(&0) {
        return Ok(true);
    }
    let missing = MissingValues::of(node, dtype, contents.meta().format);
    let chunks = array
        .layout
        .chunks
        .clone()
        .unwrap_or_else(|| Dims::from_elem(1, array.shape.len()));
    for block in slabs(&whole(&array.shape), &chunks, dtype) {
        stop.check()?;
        let Values::Packed(bytes) = contents.values(path, &block)? else {
            unreachable!("numbers are packed")
        };
        let numbers = bytes
            .chunks_exact(dtype.size())
            .map(|value| Number::read(dtype, value));
        let mut instants = numbers
            .filter(|number| !missing.contains(*number))
            .map(|number| number.instant(units));
        if instants.any(|instant| instant.is_some_and(|instant| instant < reform)) {
            return Ok(false);
        }
    }
    Ok(true)
}
