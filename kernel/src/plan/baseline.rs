//! The cases that the others are compared with.

use std::collections::BTreeSet;

use chunkbench_dataset::layout::clip_shards;
use chunkbench_model::axis::{Axis, Base};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Shape, join};
use chunkbench_model::workload::Workload;

use super::cases::{Plan, PlannedCase};
use super::settings::PlanSettings;
use crate::{Error, Result};

/// `--base`, or else the first of several Python environments.
pub(super) fn baseline(settings: &PlanSettings, plan: &Plan) -> Result<Option<Base>> {
    let environments = &settings.reading.environments;
    let oldest = environments.first().filter(|_| environments.len() > 1);
    let implied = || {
        Some(Base {
            axis: Axis::Python,
            value: oldest?.name.clone(),
        })
    };
    let Some(mut base) = settings.base.cloned().or_else(implied) else {
        return Ok(None);
    };
    if let Some(value) = as_cases_spell_it(&base, plan).map_err(|error| error.within("--base"))? {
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

/// The baseline's value with positions for axis names, and with lengths where a case has those.
fn as_cases_spell_it(base: &Base, plan: &Plan) -> Result<Option<String>> {
    let (array, is_named) = (&plan.array, base.value.contains('='));
    let placed = || base.value.parse::<Shape>()?.by_position(&array.axes);
    match base.axis {
        Axis::Workload => base
            .value
            .parse::<Workload>()
            .ok()
            .map(|named| Ok(named.by_position(&array.axes)?.to_string()))
            .transpose(),
        Axis::Chunks => {
            let current = plan
                .layouts
                .iter()
                .map(|planned| &planned.choice)
                .find(|choice| choice.current);
            let asked = placed().map(|asked| asked.or_unnamed(array.own_chunks().unwrap_or(&[])));
            let lengths = asked.and_then(|asked| {
                // Only the current layout's chunks are not clipped to the array.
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
                Err(error) if is_named => Err(error),
                Err(_) => Ok(None),
            }
        }
        Axis::Shards | Axis::ReadChunks if is_named => {
            let asked = placed()?;
            let values: BTreeSet<String> = plan
                .cases
                .iter()
                .filter_map(|case| value_if_held(base.axis, &asked, case, plan))
                .collect();
            if values.len() > 1 {
                return Err(Error::invalid(format!(
                    "{base} stands for {}",
                    Vec::from_iter(values).join(" and ")
                ))
                .with_fix("name every axis"));
            }
            Ok(values.into_iter().next())
        }
        _ => Ok(None),
    }
}

/// A case's shards or read chunks, if they are what `asked` means on its layout.
fn value_if_held(axis: Axis, asked: &Shape, case: &PlannedCase, plan: &Plan) -> Option<String> {
    let (layout, shape) = (&plan.layouts[case.layout].choice.layout, &plan.array.shape);
    if axis == Axis::ReadChunks {
        let held = case.read_chunks.as_ref()?.shape()?;
        return (*held == asked.or_unnamed(&layout.default_block(shape))).then(|| held.to_string());
    }
    let chunks = layout
        .chunks
        .as_deref()
        .filter(|_| layout.encoding == Encoding::Dense)?;
    let lengths = asked.or_unnamed(chunks).resolve(shape).ok();
    let meant = clip_shards(
        Layout {
            shards: lengths.clone(),
            ..layout.clone()
        },
        shape,
    );
    layout
        .shards
        .as_deref()
        .filter(|_| layout.shards == lengths || layout.shards == meant.shards)
        .map(join)
}
