//! Shapes as flags give them, where an axis may be "whole".

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::named_shape::NamedShape;
use crate::units::squeeze;
use crate::{Error, Result};

/// The most axes that an array may have, which is also HDF5's limit.
pub const MAX_AXES: usize = 32;

/// One number per axis.
pub type Dims = SmallVec<[u64; 4]>;

/// Lengths as a flag takes them: `256x1024`.
pub fn join(dims: &[u64]) -> String {
    dims.iter()
        .map(u64::to_string)
        .collect::<Vec<_>>()
        .join("x")
}

/// The product of the lengths, which stops at `u64::MAX`.
pub fn volume(dims: &[u64]) -> u64 {
    dims.iter()
        .fold(1, |total: u64, &length| total.saturating_mul(length))
}

/// The distance between neighbours along each axis in C order, where a value is `item` long.
pub fn strides(dims: &[u64], item: u64) -> Dims {
    (1..=dims.len())
        .map(|axis| volume(&dims[axis..]).saturating_mul(item))
        .collect()
}

/// What a shape says about one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Length {
    Exactly(u64),
    Whole,
    /// A shape by names left it out. It is whole unless [`Shape::or_unnamed`] gives it a length.
    Unnamed,
}

impl Length {
    /// `Err` says what is wrong with the shape that has this length.
    pub(crate) fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        let bare = squeeze(text).replace('_', "");
        match (bare.as_str(), bare.parse::<u64>()) {
            ("-1" | "full" | "default" | "none", _) => Ok(Self::Whole),
            (_, Ok(0)) => Err("has an axis of length zero"),
            (_, Ok(length)) if length < 1 << 62 => Ok(Self::Exactly(length)),
            _ => Err("is not a shape"),
        }
    }

    fn exact(self) -> Option<u64> {
        if let Self::Exactly(length) = self {
            Some(length)
        } else {
            None
        }
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.exact()
            .map_or("-1".into(), |length| length.to_string())
            .fmt(f)
    }
}

/// A shape whose axes are a length or the whole axis. With no axes, it is the whole array.
///
/// One that names its axes has no lengths until [`Shape::by_position`] has placed them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape(Form);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Form {
    Positional(Vec<Length>),
    Named(NamedShape),
    Auto,
}

impl Shape {
    /// What a library would choose by itself. It has no lengths: they must be asked for.
    pub const AUTO: Self = Self(Form::Auto);

    fn positional(lengths: Vec<Length>) -> Self {
        Self(Form::Positional(if lengths == [Length::Whole] {
            Vec::new()
        } else {
            lengths
        }))
    }

    /// The axis names that it mentions. There are none if it goes by position.
    pub fn axis_names(&self) -> Vec<&str> {
        if let Form::Named(named) = &self.0 {
            named.names().collect()
        } else {
            Vec::new()
        }
    }

    /// The same shape by position, for an array whose axes have these names.
    pub fn by_position(&self, axes: &[String]) -> Result<Self> {
        if let Form::Named(named) = &self.0 {
            named.lengths(axes).map(Self::positional)
        } else {
            Ok(self.clone())
        }
    }

    /// Gives each axis that was not named its length in `lengths`, which has one for every axis.
    #[must_use]
    pub fn or_unnamed(&self, lengths: &[u64]) -> Self {
        let Form::Positional(own) = &self.0 else {
            return self.clone();
        };
        let fill = |(axis, &length): (usize, &Length)| match (length, lengths.get(axis)) {
            (Length::Unnamed, Some(&given)) => Length::Exactly(given),
            _ => length,
        };
        Self::positional(own.iter().enumerate().map(fill).collect())
    }

    /// The lengths for an array whose axes have these names, not clipped to its edge. An axis
    /// that a shape by names leaves out has its length in `unnamed`.
    pub fn resolve_named(&self, axes: &[String], array: &[u64], unnamed: &[u64]) -> Result<Dims> {
        self.by_position(axes)?.or_unnamed(unnamed).resolve(array)
    }

    /// The lengths, if every axis has one.
    pub fn exact(&self) -> Option<Dims> {
        let Form::Positional(lengths) = &self.0 else {
            return None;
        };
        lengths
            .iter()
            .map(|length| length.exact())
            .collect::<Option<Dims>>()
            .filter(|dims| !dims.is_empty())
    }

    /// The lengths for an array, not clipped to its edge.
    pub fn resolve(&self, array: &[u64]) -> Result<Dims> {
        let lengths = match &self.0 {
            Form::Positional(lengths) if lengths.is_empty() => return Ok(array.into()),
            Form::Positional(lengths) => lengths.clone(),
            Form::Named(named) => named.lengths(&[])?,
            Form::Auto => {
                return Err(Error::invalid("`auto` cannot stand here").with_fix("give the lengths"));
            }
        };
        if lengths.len() != array.len() {
            let (has, needs) = (lengths.len(), array.len());
            let example =
                (0..needs).map(|axis| lengths.get(axis).copied().unwrap_or(Length::Whole));
            let axes = if has == 1 { "axis" } else { "axes" };
            return Err(Error::invalid(format!(
                "{self} has {has} {axes}, but the array ({}) has {needs}",
                join(array)
            ))
            .with_fix(format!(
                "give one length for each axis, such as {}",
                Self(Form::Positional(example.collect()))
            )));
        }
        Ok(lengths
            .iter()
            .zip(array)
            .map(|(length, &whole)| length.exact().unwrap_or(whole))
            .collect())
    }

    /// The lengths for an array, clipped to its edge.
    pub fn clip(&self, array: &[u64]) -> Result<Dims> {
        Ok(self
            .resolve(array)?
            .iter()
            .zip(array)
            .map(|(&length, &edge)| length.min(edge))
            .collect())
    }
}

impl From<&[u64]> for Shape {
    fn from(dims: &[u64]) -> Self {
        Self::positional(dims.iter().copied().map(Length::Exactly).collect())
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('=') {
            return text.parse().map(|named| Self(Form::Named(named)));
        }
        let bare = squeeze(&text.replace(['(', ')', '[', ']'], " "))
            .replace(['×', ','], "x")
            .replace('_', "");
        let wrong = |why: &str| {
            Error::invalid(format!("`{text}` {why}"))
                .with_fix("write positive lengths such as 256x1024, with -1 for a whole axis")
        };
        if bare.contains(' ') {
            return Err(wrong("has a space between two numbers"));
        }
        let axes = bare
            .strip_suffix('x')
            .filter(|_| text.contains(','))
            .unwrap_or(&bare)
            .split('x');
        let axes = axes
            .map(|axis| Length::parse(axis).map_err(wrong))
            .collect::<Result<Vec<_>>>()?;
        if axes.len() > MAX_AXES {
            return Err(wrong(&format!("has more than {MAX_AXES} axes")));
        }
        Ok(Self::positional(axes))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Named(named) => named.fmt(f),
            Form::Auto => f.write_str("auto"),
            Form::Positional(lengths) if lengths.is_empty() => f.write_str("full"),
            Form::Positional(lengths) => f.write_str(
                &lengths
                    .iter()
                    .map(Length::to_string)
                    .collect::<Vec<_>>()
                    .join("x"),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn spellings_of_one_shape_agree() {
        for text in [
            "256x-1",
            "256,full",
            " 256 X FULL",
            "(256, -1)",
            "256,default",
            "256x5000",
        ] {
            assert_eq!(
                text.parse::<Shape>().unwrap().clip(&[1000, 300]).unwrap()[..],
                [256, 300]
            );
        }
        assert_eq!(
            "full".parse::<Shape>().unwrap().clip(&[7, 8, 9]).unwrap()[..],
            [7, 8, 9]
        );
    }

    #[test]
    fn wrong_shapes_name_their_fault() {
        assert!("0x5".parse::<Shape>().unwrap_err().cause().contains("zero"));
        for text in [
            "",
            "5x",
            "-2x5",
            "1.5x2",
            "200 300",
            "10x10 20",
            "[200][300]",
            "(2\t3)",
        ] {
            assert!(text.parse::<Shape>().is_err(), "{text}");
        }
        let error = "4x4"
            .parse::<Shape>()
            .unwrap()
            .clip(&[9, 9, 9])
            .unwrap_err();
        assert!(error.fix().unwrap().ends_with("4x4x-1"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_parses_prints_to_the_same_shape(text in "[-0-9x, ]{0,9}|\\PC{0,9}") {
            if let Ok(shape) = text.parse::<Shape>() {
                prop_assert_eq!(shape.to_string().parse(), Ok(shape));
            }
        }
    }
}
