//! Parses and prints workloads, such as `read_all`, `window:64x64:10` or `take:time:8@2`.

use std::fmt;
use std::str::FromStr;

use super::{MAX_STEPS, Workload};
use crate::units::{count, squeeze};
use crate::{Error, Result};

/// The most indices in one `take`.
const MAX_TAKE: u64 = 10_000_000;

/// The names that an error offers for an unknown workload.
const NAMES: [&str; 16] = [
    "sum_axis0",
    "sum_axis1",
    "subset_mean",
    "normalize_log1p_slice",
    "scanpy_normalize_log1p",
    "read_all",
    "slice",
    "window",
    "tile",
    "sweep",
    "take",
    "runs",
    "trace",
    "call",
    "write_all",
    "append",
];

impl Workload {
    /// Parses `WORKLOAD` or `WORKLOAD@WEIGHT`. The default weight is 1.
    pub fn parse_weighted(text: &str) -> Result<(Self, f64)> {
        let weighted = text
            .rsplit_once('@')
            .and_then(|(name, weight)| Some((name, weight.trim().parse::<f64>().ok()?)));
        match weighted {
            Some((name, weight)) if weight > 0.0 && weight < 1e9 => Ok((name.parse()?, weight)),
            Some(_) => Err(Error::invalid(format!(
                "the weight in `{text}` is not a positive number"
            ))
            .with_fix("write it as sum_axis0@3")),
            None => Ok((text.parse()?, 1.0)),
        }
    }
}

/// Parses the `AXIS:LENGTH:N` of `runs`.
fn parse_runs(text: &str) -> Option<Workload> {
    let parts: Vec<&str> = text.split(':').map(str::trim).collect();
    let [axis, length, runs] = parts[..] else {
        return None;
    };
    let length: u64 = squeeze(length).parse().ok()?;
    let runs: u64 = squeeze(runs).parse().ok()?;
    if !(1..=MAX_TAKE).contains(&length.checked_mul(runs)?) {
        return None;
    }
    if axis.starts_with(|c: char| c.is_alphabetic() || c == '_') {
        return Some(Workload::RunsNamed(axis.into(), length, runs));
    }
    Some(Workload::Runs(
        axis.parse::<u8>().ok()?.into(),
        length,
        runs,
    ))
}

/// Splits the `AXIS:SHAPE:N` of a `sweep`.
fn split_sweep(text: &str) -> Option<(usize, &str, u64)> {
    let [axis, shape, n] = text.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let axis: u8 = axis.trim().parse().ok()?;
    let n = squeeze(n)
        .parse()
        .ok()
        .filter(|n| (1..=MAX_STEPS).contains(n))?;
    Some((axis.into(), shape, n))
}

impl FromStr for Workload {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, rest) = text
            .split_once(':')
            .map_or((text, None), |(name, rest)| (name, Some(rest.trim())));
        let name = squeeze(name).replace('-', "_");
        // The error that shows the right `form`.
        let usage = |form: &str| {
            Error::invalid(format!("`{text}` is not a workload"))
                .with_fix(format!("write it as {form}"))
        };
        // Parses a number from 1 to `most`.
        let number = |text: &str, most: u64| {
            squeeze(text)
                .parse()
                .ok()
                .filter(|n| (1..=most).contains(n))
        };
        // Parses the `AXIS:N` of `take` and `append`. `numbered` makes the variant for an axis
        // given by number, and `named` for one given by name.
        let along_axis = |numbered: fn(usize, u64) -> Self,
                          named: fn(String, u64) -> Self,
                          most: u64,
                          example: &str| {
            let wrong = || {
                usage(&format!(
                    "{name}:AXIS:N, such as {name}:{example}, with N from 1 to {}",
                    count(most)
                ))
            };
            let (axis, n) = rest
                .and_then(|rest| rest.split_once(':'))
                .ok_or_else(wrong)?;
            let axis = axis.trim();
            let n = number(n, most).ok_or_else(wrong)?;
            if axis.starts_with(|c: char| c.is_alphabetic() || c == '_') {
                return Ok(named(axis.into(), n));
            }
            let axis: u8 = axis.parse().map_err(|_| wrong())?;
            Ok(numbered(axis.into(), n))
        };
        if rest.is_none()
            && let Some(axis) = name.strip_prefix("sum_axis")
            && let Ok(axis) = axis.parse::<u8>()
        {
            return Ok(Self::Sum(axis.into()));
        }
        match (name.as_str(), rest) {
            ("subset_mean", None) => Ok(Self::SubsetMean),
            ("normalize_log1p_slice", None) => Ok(Self::NormalizeSlice),
            ("scanpy_normalize_log1p", None) => Ok(Self::Normalize),
            ("read_all", None) => Ok(Self::ReadAll),
            ("slice", Some(index)) => index.parse().map(Self::Slice),
            ("slice", None) => Err(usage("slice:100:200,:")),
            ("window" | "tile", _) => {
                let variant = if name == "tile" {
                    Self::Tile
                } else {
                    Self::Window
                };
                let wrong = || {
                    usage(&format!(
                        "{name}:SHAPE or {name}:SHAPE:N, with N from 1 to {}",
                        count(MAX_STEPS)
                    ))
                };
                let rest = rest.ok_or_else(wrong)?;
                match rest.split_once(':') {
                    Some((shape, n)) => Ok(variant(
                        shape.parse()?,
                        Some(number(n, MAX_STEPS).ok_or_else(wrong)?),
                    )),
                    None => Ok(variant(rest.parse()?, None)),
                }
            }
            ("sweep", _) => {
                let (axis, shape, n) = split_sweep(rest.unwrap_or_default()).ok_or_else(|| {
                    let most = count(MAX_STEPS);
                    usage(&format!(
                        "sweep:AXIS:SHAPE:N, such as sweep:0:16x-1:100, with N from 1 to {most}"
                    ))
                })?;
                Ok(Self::Sweep(axis, shape.parse()?, n))
            }
            ("take", _) => along_axis(Self::Take, Self::TakeNamed, MAX_TAKE, "0:1024"),
            ("runs", _) => parse_runs(rest.unwrap_or_default()).ok_or_else(|| {
                usage(&format!(
                    "runs:AXIS:LENGTH:N, such as runs:0:32:256, with at most {} indices in all",
                    count(MAX_TAKE)
                ))
            }),
            ("write_all", None) => Ok(Self::WriteAll),
            ("append", _) => along_axis(Self::Append, Self::AppendNamed, MAX_STEPS, "time:4"),
            ("trace", _) => rest
                .filter(|file| !file.is_empty())
                .map(|file| Self::Trace(file.into()))
                .ok_or_else(|| usage("trace:FILE")),
            ("call", _) => rest
                .and_then(|rest| rest.rsplit_once(':'))
                .filter(|(file, function)| !file.is_empty() && !function.is_empty())
                .map(|(file, function)| Self::Call(file.into(), function.trim().into()))
                .ok_or_else(|| usage("call:FILE.py:FUNCTION")),
            _ => Err(Error::unknown("workload", text, &NAMES)),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sum(axis) => write!(f, "sum_axis{axis}"),
            Self::SubsetMean => f.write_str("subset_mean"),
            Self::NormalizeSlice => f.write_str("normalize_log1p_slice"),
            Self::Normalize => f.write_str("scanpy_normalize_log1p"),
            Self::ReadAll => f.write_str("read_all"),
            Self::Slice(index) => write!(f, "slice:{index}"),
            Self::Window(shape, None) => write!(f, "window:{shape}"),
            Self::Window(shape, Some(boxes)) => write!(f, "window:{shape}:{boxes}"),
            Self::Tile(shape, None) => write!(f, "tile:{shape}"),
            Self::Tile(shape, Some(boxes)) => write!(f, "tile:{shape}:{boxes}"),
            Self::Sweep(axis, shape, boxes) => write!(f, "sweep:{axis}:{shape}:{boxes}"),
            Self::Take(axis, indices) => write!(f, "take:{axis}:{indices}"),
            Self::TakeNamed(name, indices) => write!(f, "take:{name}:{indices}"),
            Self::Runs(axis, length, runs) => write!(f, "runs:{axis}:{length}:{runs}"),
            Self::RunsNamed(name, length, runs) => write!(f, "runs:{name}:{length}:{runs}"),
            Self::Trace(file) => write!(f, "trace:{file}"),
            Self::Call(file, function) => write!(f, "call:{file}:{function}"),
            Self::WriteAll => f.write_str("write_all"),
            Self::Append(axis, steps) => write!(f, "append:{axis}:{steps}"),
            Self::AppendNamed(name, steps) => write!(f, "append:{name}:{steps}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_weight_follows_the_name() {
        assert_eq!(
            Workload::parse_weighted("Sum_Axis0 @ 3"),
            Ok((Workload::Sum(0), 3.0))
        );
        assert_eq!(
            Workload::parse_weighted("trace:A@b.txt"),
            Ok((Workload::Trace("A@b.txt".into()), 1.0))
        );
        assert!(Workload::parse_weighted("read_all@0").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_parses_prints_back(text in "(window|tile|sweep|take|runs|append|slice|call|sum_axis)[-0-9x:,]{0,8}") {
            if let Ok(workload) = text.parse::<Workload>() {
                prop_assert_eq!(workload.to_string().parse(), Ok(workload));
            }
        }
    }
}
