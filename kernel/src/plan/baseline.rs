//! Resolves the *baseline* of a plan, which says what the results are compared with. For example,
//! with `--base codec=none` each compressed case is compared with its uncompressed counterpart.
//!
//! A *case* is one thing to time, such as h5py summing a local HDF5 file with chunks of 256x1024. A
//! *plan* is the list of all cases of a run. An *axis* of the plan is a setting that the cases
//! differ in, such as the codec, the chunks or the reader. The array's own axes, such as `time`,
//! appear here only inside shapes.
//!
//! INPUT is the dataset that the user names on the command line. The *current* layout is the one
//! that INPUT has. *Read chunks* are the parts of the array that single read calls ask for. An
//! *environment* is a Python installation with its packages.

use std::collections::BTreeSet;

use chunkbench_dataset::layout::clip_shards;
use chunkbench_model::axis::{Axis, Baseline};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Shape, join};
use chunkbench_model::workload::Workload;

use super::cases::{Plan, PlannedCase};
use super::settings::PlanSettings;
use crate::{Error, Result};

/// Returns the baseline, with its value spelled as the cases spell it. The baseline is `--base`.
/// Without that flag, it is the first Python environment if there are several, and otherwise
/// `None`.
///
/// Fails if the baseline does not suit the cases that can run. Cases that will be skipped do not
/// count.
pub(super) fn baseline(settings: &PlanSettings, plan: &Plan) -> Result<Option<Baseline>> {
    let environments = &settings.reading.environments;
    let mut base = match settings.base {
        Some(base) => base.clone(),
        None if environments.len() > 1 => Baseline {
            axis: Axis::Python,
            value: environments[0].name.clone(),
        },
        None => return Ok(None),
    };
    if let Some(value) = canonical_value(&base, plan).map_err(|error| error.within("--base"))? {
        base.value = value;
    }
    let runnable: Vec<_> = plan
        .cases
        .iter()
        .filter(|case| plan.runnable_job(case).is_ok())
        .map(|case| plan.axes(case))
        .collect();
    base.check(&runnable)
        .map_err(|error| error.within("--base"))?;
    Ok(Some(base))
}

/// Returns the baseline's value as the cases spell it, or `None` if it needs no change. For
/// example, the user may give the chunks as `time=1`, whereas a case has them as `1x180x360`.
fn canonical_value(base: &Baseline, plan: &Plan) -> Result<Option<String>> {
    let array = &plan.array;
    // Only a shape that names the array's axes, such as `time=1`, contains `=`.
    let names_array_axes = base.value.contains('=');
    let parse_shape = || base.value.parse::<Shape>()?.by_position(&array.axes);
    match base.axis {
        Axis::Workload => match base.value.parse::<Workload>() {
            Ok(workload) => Ok(Some(workload.by_position(&array.axes)?.to_string())),
            Err(_) => Ok(None),
        },
        Axis::Chunks => {
            let mut choices = plan.layouts.iter().map(|planned| &planned.choice);
            let current = choices.find(|choice| choice.current);
            let lengths = parse_shape().and_then(|asked| {
                let asked = asked.or_unnamed(array.own_chunks().unwrap_or(&[]));
                // The user may ask for a chunk that is longer than the array. The current layout
                // keeps such a length, but every other layout has it clipped to the array. So the
                // value is clipped too, unless it is the current layout's chunk.
                let unclipped = asked.resolve(&array.shape)?;
                let is_current =
                    current.is_some_and(|own| own.layout.chunks.as_ref() == Some(&unclipped));
                if is_current {
                    Ok(unclipped)
                } else {
                    asked.clip(&array.shape)
                }
            });
            match lengths {
                Ok(chunks) => Ok(Some(join(&chunks))),
                Err(error) if names_array_axes => Err(error),
                // The value may be a word, such as `contiguous`.
                Err(_) => Ok(None),
            }
        }
        Axis::Shards | Axis::ReadChunks if names_array_axes => {
            let asked = parse_shape()?;
            let values: BTreeSet<String> = plan
                .cases
                .iter()
                .filter_map(|case| matching_value(base.axis, &asked, case, plan))
                .collect();
            if values.len() > 1 {
                let meanings = Vec::from_iter(values).join(" and ");
                let cause = format!("{base} stands for {meanings}");
                return Err(Error::invalid(cause).with_fix("name every axis"));
            }
            Ok(values.into_iter().next())
        }
        _ => Ok(None),
    }
}

/// Returns one case's shards or read chunks as text, if they are what the user means by the shape
/// `asked`. `axis` says which of the two settings is compared.
///
/// `asked` may leave out axes of the array, as `time=10` does. Such an axis takes its length from
/// the case's layout. So `asked` may mean other lengths in each case.
fn matching_value(axis: Axis, asked: &Shape, case: &PlannedCase, plan: &Plan) -> Option<String> {
    let layout = &plan.layouts[case.layout].choice.layout;
    let shape = &plan.array.shape;
    if axis == Axis::ReadChunks {
        let own = case.read_chunks.as_ref()?.shape()?;
        let meant = asked.or_unnamed(&layout.default_block(shape));
        return (*own == meant).then(|| own.to_string());
    }
    if layout.encoding != Encoding::Dense {
        return None;
    }
    let chunks = layout.chunks.as_deref()?;
    let own = layout.shards.as_deref()?;
    let unclipped = asked.or_unnamed(chunks).resolve(shape).ok();
    // A layout's shards may have been clipped to the array, so both forms count as a match.
    let with_asked = Layout {
        shards: unclipped.clone(),
        ..layout.clone()
    };
    let clipped = clip_shards(with_asked, shape).shards;
    let matches = layout.shards == unclipped || layout.shards == clipped;
    matches.then(|| join(own))
}
