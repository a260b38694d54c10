//! Resolves the *baseline* of a plan: the value on one axis, such as `--base codec=none`, whose
//! cases the other cases are compared with.
//! A *case* is one thing to time: a layout in a store, with a reader and a workload. An *axis* of
//! the plan is a setting that the cases differ in, such as the codec, the chunks or the reader. The
//! array's own axes, such as `time`, appear here only inside shapes.

use std::collections::BTreeSet;

use chunkbench_dataset::layout::clip_shards;
use chunkbench_model::axis::{Axis, Baseline};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Shape, join};
use chunkbench_model::workload::Workload;

use super::cases::{Plan, PlannedCase};
use super::settings::PlanSettings;
use crate::{Error, Result};

/// Returns the baseline: `--base`, or else the first of several Python environments. Fails if it
/// does not suit the cases that can run.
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
                // Chunks are clipped to the array in every layout but the current one, which is
                // INPUT's own.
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

/// Returns a case's shards or read chunks as text, if they match the shape `asked`. An axis that
/// `asked` does not name gets its length from the case's layout, so each case is tried by itself.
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
    let with_asked = Layout {
        shards: unclipped.clone(),
        ..layout.clone()
    };
    let clipped = clip_shards(with_asked, shape).shards;
    let matches = layout.shards == unclipped || layout.shards == clipped;
    matches.then(|| join(own))
}
