//! The shapes of arrays and chunks. [`Dims`] is plain lengths. [`Shape`] is a shape as a flag gives
//! it, such as `256x-1` or `time=-1,lat=16`, which becomes lengths once the array is known.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::axis_names::position;
use crate::units::squeeze;
use crate::{Error, Result};

/// The most axes that an array may have, which is also HDF5's limit.
pub const MAX_AXES: usize = 32;

/// One number per axis.
pub type Dims = SmallVec<[u64; 4]>;

/// Spells lengths as a flag takes them, such as `256x1024`.
pub fn join(dims: &[u64]) -> String {
    dims.iter()
        .map(u64::to_string)
        .collect::<Vec<_>>()
        .join("x")
}

/// Spells lengths with the names of their axes, as in `time=1,lat=91`. Unless every axis has a name,
/// they are spelled as by [`join`].
pub fn join_named(lengths: &[u64], axes: &[String]) -> String {
    if axes.len() != lengths.len() || axes.iter().any(String::is_empty) {
        return join(lengths);
    }
    let pairs = axes.iter().zip(lengths);
    let named: Vec<String> = pairs
        .map(|(axis, length)| format!("{axis}={length}"))
        .collect();
    named.join(",")
}

/// Returns the product of the lengths. It saturates at `u64::MAX`.
pub fn volume(dims: &[u64]) -> u64 {
    dims.iter()
        .fold(1, |total: u64, &length| total.saturating_mul(length))
}

/// Returns the distance between neighbours along each axis in C order, if one value has the size
/// `item`.
pub fn strides(dims: &[u64], item: u64) -> Dims {
    (1..=dims.len())
        .map(|axis| volume(&dims[axis..]).saturating_mul(item))
        .collect()
}

/// What a shape says about one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Length {
    Exactly(u64),
    /// The array's whole length, which is spelled `-1`.
    Whole,
    /// The axis was left out of a shape that names its axes. It is whole unless
    /// [`Shape::or_unnamed`] gives it a length.
    Unnamed,
}

impl Length {
    /// Parses one length. `Err` completes a sentence about the shape that has this length.
    fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        let bare = squeeze(text).replace('_', "");
        match (bare.as_str(), bare.parse::<u64>()) {
            ("-1" | "full" | "default" | "none", _) => Ok(Self::Whole),
            (_, Ok(0)) => Err("has an axis of length zero"),
            (_, Ok(length)) if length < 1 << 62 => Ok(Self::Exactly(length)),
            _ => Err("is not a shape"),
        }
    }

    /// Returns the length as a number, if it is given as one.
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

/// A shape as a flag gives it. Each axis has a length, or stands for the array's whole axis.
///
/// A shape that names its axes has no lengths until [`Shape::by_position`] has put them in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape(ShapeForm);

/// The ways to give a shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum ShapeForm {
    /// A length for each axis, in order. An empty list is the whole array.
    Positional(Vec<Length>),
    /// Some axes by name, each with a length.
    Named(Vec<(String, Length)>),
    /// See [`Shape::AUTO`].
    Auto,
}

impl Shape {
    /// Stands for the shape that a library would choose by itself. Its lengths must be asked of
    /// that library.
    pub const AUTO: Self = Self(ShapeForm::Auto);

    /// Returns a shape with these lengths. A lone `-1` is the whole array, however many axes that
    /// has.
    fn positional(lengths: Vec<Length>) -> Self {
        if lengths == [Length::Whole] {
            return Self(ShapeForm::Positional(Vec::new()));
        }
        Self(ShapeForm::Positional(lengths))
    }

    /// Parses a shape that names its axes, such as `time=-1,lat=16,lon=16`.
    fn parse_named(text: &str) -> Result<Self> {
        let wrong = |why: String| {
            Error::invalid(format!("`{text}` {why}")).with_fix(
                "write each axis once, as in time=-1,lat=16,lon=16, where -1 is the whole axis",
            )
        };
        let mut axes: Vec<(String, Length)> = Vec::new();
        for part in text.trim().trim_end_matches(',').split(',') {
            let (name, length) = part.split_once('=').unwrap_or_default();
            let name = name.trim();
            if name.is_empty() {
                return Err(wrong("names some axes and not others".into()));
            }
            if axes.iter().any(|(earlier, _)| earlier == name) {
                return Err(wrong(format!("names the axis `{name}` twice")));
            }
            if axes.len() == MAX_AXES {
                return Err(wrong(format!("has more than {MAX_AXES} axes")));
            }
            let length = Length::parse(length)
                .map_err(|_| wrong(format!("has no positive length for `{name}`")))?;
            axes.push((name.to_owned(), length));
        }
        Ok(Self(ShapeForm::Named(axes)))
    }

    /// Returns the axis names that the shape mentions. There are none if it goes by position.
    pub fn axis_names(&self) -> Vec<&str> {
        if let ShapeForm::Named(named) = &self.0 {
            named.iter().map(|(name, _)| name.as_str()).collect()
        } else {
            Vec::new()
        }
    }

    /// Returns the shape with only those of its named axes that pass `is_kept`.
    #[must_use]
    pub fn with_axes(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let mut shape = self.clone();
        if let ShapeForm::Named(named) = &mut shape.0 {
            named.retain(|(name, _)| is_kept(name));
        }
        shape
    }

    /// Returns the same shape by position, for an array whose axes have these names. Axes that
    /// share a name, as a square matrix's may, get the same length.
    pub fn by_position(&self, axes: &[String]) -> Result<Self> {
        let ShapeForm::Named(named) = &self.0 else {
            return Ok(self.clone());
        };
        for (name, _) in named {
            position(name, axes).map_err(|error| error.within(self))?;
        }
        let length_of = |axis: &String| {
            let given = named.iter().find(|(name, _)| name == axis);
            given.map_or(Length::Unnamed, |&(_, length)| length)
        };
        Ok(Self::positional(axes.iter().map(length_of).collect()))
    }

    /// Fills in the axes that a named shape left out. Each gets its length from `lengths`, which
    /// has one for every axis.
    #[must_use]
    pub fn or_unnamed(&self, lengths: &[u64]) -> Self {
        let ShapeForm::Positional(own) = &self.0 else {
            return self.clone();
        };
        let fill = |(axis, &length): (usize, &Length)| match (length, lengths.get(axis)) {
            (Length::Unnamed, Some(&given)) => Length::Exactly(given),
            _ => length,
        };
        Self::positional(own.iter().enumerate().map(fill).collect())
    }

    /// Returns the lengths for an array with the shape `array` and the axis names `axes`. They are
    /// not clipped to the array's edge. An axis that a named shape leaves out gets its length from
    /// `unnamed`.
    pub fn resolve_named(&self, axes: &[String], array: &[u64], unnamed: &[u64]) -> Result<Dims> {
        self.by_position(axes)?.or_unnamed(unnamed).resolve(array)
    }

    /// Returns the lengths, if every axis has one.
    pub fn exact(&self) -> Option<Dims> {
        let ShapeForm::Positional(lengths) = &self.0 else {
            return None;
        };
        lengths
            .iter()
            .map(|length| length.exact())
            .collect::<Option<Dims>>()
            .filter(|dims| !dims.is_empty())
    }

    /// Returns the lengths for an array of the shape `array`, not clipped to its edge.
    pub fn resolve(&self, array: &[u64]) -> Result<Dims> {
        let lengths = match &self.0 {
            ShapeForm::Positional(lengths) if lengths.is_empty() => return Ok(array.into()),
            ShapeForm::Positional(lengths) => lengths,
            // No axis names are known here, so this gives the error that says so.
            ShapeForm::Named(_) => return self.by_position(&[])?.resolve(array),
            ShapeForm::Auto => {
                return Err(Error::invalid("`auto` cannot stand here").with_fix("give the lengths"));
            }
        };
        if lengths.len() != array.len() {
            let has = lengths.len();
            let needs = array.len();
            let example =
                (0..needs).map(|axis| lengths.get(axis).copied().unwrap_or(Length::Whole));
            let axes = if has == 1 { "axis" } else { "axes" };
            return Err(Error::invalid(format!(
                "{self} has {has} {axes}, but the array ({}) has {needs}",
                join(array)
            ))
            .with_fix(format!(
                "give one length for each axis, such as {}",
                Self(ShapeForm::Positional(example.collect()))
            )));
        }
        Ok(lengths
            .iter()
            .zip(array)
            .map(|(length, &whole)| length.exact().unwrap_or(whole))
            .collect())
    }

    /// Returns the lengths for an array of the shape `array`, clipped to its edge.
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
            return Self::parse_named(text);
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
        // A trailing comma is allowed, as in Python's `(256,)`.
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
            ShapeForm::Named(named) => {
                let axes: Vec<String> = named
                    .iter()
                    .map(|(name, length)| format!("{name}={length}"))
                    .collect();
                f.write_str(&axes.join(","))
            }
            ShapeForm::Auto => f.write_str("auto"),
            ShapeForm::Positional(lengths) if lengths.is_empty() => f.write_str("full"),
            ShapeForm::Positional(lengths) => {
                let axes: Vec<String> = lengths.iter().map(Length::to_string).collect();
                f.write_str(&axes.join("x"))
            }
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
