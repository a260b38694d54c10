//! Shapes as flags give them, where an axis may be "whole".

use std::fmt;
use std::str::FromStr;

use smallvec::SmallVec;

use crate::units::squeeze;
use crate::{Error, Result};

/// The most axes that an array may have, which is also HDF5's limit.
pub const MAX_AXES: usize = 32;

/// One number per axis.
pub type Dims = SmallVec<[u64; 4]>;

/// Lengths as a flag takes them: `256x1024`.
pub fn join(dims: &[u64]) -> String {
    dims.iter().map(u64::to_string).collect::<Vec<_>>().join("x")
}

/// The product of the lengths, which stops at `u64::MAX`.
pub fn volume(dims: &[u64]) -> u64 {
    dims.iter().fold(1, |total: u64, &length| total.saturating_mul(length))
}

/// The distance between neighbours along each axis in C order, where a value is `item` long.
pub fn strides(dims: &[u64], item: u64) -> Dims {
    (1..=dims.len()).map(|axis| volume(&dims[axis..]).saturating_mul(item)).collect()
}

/// A shape whose axes are a length or the whole axis. With no axes, it is the whole array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape(Vec<Option<u64>>);

impl Shape {
    /// The lengths, if every axis has one.
    pub fn exact(&self) -> Option<Dims> {
        self.0.iter().copied().collect::<Option<Dims>>().filter(|dims| !dims.is_empty())
    }

    /// The lengths for an array, not clipped to its edge.
    pub fn resolve(&self, array: &[u64]) -> Result<Dims> {
        if self.0.is_empty() {
            return Ok(array.into());
        }
        if self.0.len() != array.len() {
            let (has, needs) = (self.0.len(), array.len());
            let example = Self((0..needs).map(|axis| self.0.get(axis).copied().flatten()).collect());
            let axes = if has == 1 { "axis" } else { "axes" };
            return Err(Error::invalid(format!(
                "{self} has {has} {axes}, but the array ({}) has {needs}",
                join(array)
            ))
            .with_fix(format!("give one length for each axis, such as {example}")));
        }
        Ok(self.0.iter().zip(array).map(|(length, &whole)| length.unwrap_or(whole)).collect())
    }

    /// The lengths for an array, clipped to its edge.
    pub fn clip(&self, array: &[u64]) -> Result<Dims> {
        Ok(self.resolve(array)?.iter().zip(array).map(|(&length, &edge)| length.min(edge)).collect())
    }
}

impl From<&[u64]> for Shape {
    fn from(dims: &[u64]) -> Self {
        Self(dims.iter().copied().map(Some).collect())
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = squeeze(&text.replace(['(', ')', '[', ']'], " ")).replace(['×', ','], "x").replace('_', "");
        if bare == "full" || bare == "-1" {
            return Ok(Self(Vec::new()));
        }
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
            .split('x')
            .map(|axis| match (axis, axis.parse::<u64>()) {
                ("-1" | "full" | "default" | "none", _) => Ok(None),
                (_, Ok(0)) => Err(wrong("has an axis of length zero")),
                (_, Ok(length)) if length < 1 << 62 => Ok(Some(length)),
                _ => Err(wrong("is not a shape")),
            })
            .collect::<Result<Vec<_>>>()?;
        if axes.len() > MAX_AXES {
            return Err(wrong(&format!("has more than {MAX_AXES} axes")));
        }
        Ok(Self(if axes == [None] { Vec::new() } else { axes }))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("full");
        }
        let axes = self.0.iter().map(|axis| axis.map_or("-1".into(), |length| length.to_string()));
        f.write_str(&axes.collect::<Vec<String>>().join("x"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn spellings_of_one_shape_agree() {
        for text in ["256x-1", "256,full", " 256 X FULL", "(256, -1)", "256,default", "256x5000"] {
            assert_eq!(text.parse::<Shape>().unwrap().clip(&[1000, 300]).unwrap()[..], [256, 300]);
        }
        assert_eq!("full".parse::<Shape>().unwrap().clip(&[7, 8, 9]).unwrap()[..], [7, 8, 9]);
    }

    #[test]
    fn wrong_shapes_name_their_fault() {
        assert!("0x5".parse::<Shape>().unwrap_err().cause().contains("zero"));
        for text in ["", "5x", "-2x5", "1.5x2", "200 300", "10x10 20", "[200][300]", "(2\t3)"] {
            assert!(text.parse::<Shape>().is_err(), "{text}");
        }
        let error = "4x4".parse::<Shape>().unwrap().clip(&[9, 9, 9]).unwrap_err();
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
