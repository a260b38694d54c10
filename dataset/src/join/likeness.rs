//! Compares the values that two files have for one array, such as their latitudes.

use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;

use super::survey::{Likeness, blocks};
use crate::times::{Number, TimeUnits};
use crate::{Result, Stop};

/// Rounding may have gathered over a few steps of arithmetic.
const ROUNDING_STEPS: f64 = 4.0;
/// A difference above this fraction of a grid's spacing is a shift, however small the numbers say
/// it is.
const MOST_OF_SPACING: f64 = 0.01;

/// One of the two arrays.
pub(super) struct Side<'a> {
    pub(super) array: &'a ArrayMeta,
    /// Reads a box of it.
    pub(super) read: &'a dyn Fn(&[Range<u64>]) -> Result<Values>,
    /// The units of its times, if it holds times.
    pub(super) units: Option<TimeUnits>,
}

/// The extremes of the floats that were compared so far.
struct Spread {
    lowest: f64,
    highest: f64,
    largest_difference: f64,
}

impl Spread {
    /// Returns the largest difference that rounding explains. A grid in float64 may have passed
    /// through float32, but a single number is held to float64.
    fn tolerance(&self, shape: &[u64]) -> f64 {
        let magnitude = ROUNDING_STEPS * self.lowest.abs().max(self.highest.abs());
        let longest_axis = shape.iter().max().copied().unwrap_or(1);
        let spacing = (self.highest - self.lowest) / longest_axis as f64;
        let of_float32 = (magnitude * f64::from(f32::EPSILON)).min(MOST_OF_SPACING * spacing);
        of_float32.max(magnitude * f64::EPSILON)
    }
}

fn numbers(dtype: Dtype, bytes: &[u8]) -> impl Iterator<Item = Number> {
    let values = bytes.chunks_exact(dtype.size());
    values.map(move |value| Number::read(dtype, value))
}

/// Compares two arrays of one shape. Times count by their instants, and other numbers by their
/// values, whatever their types.
pub(super) fn compare([first, second]: [Side; 2], stop: &Stop) -> Result<Likeness> {
    let dtypes = first
        .array
        .data_type
        .number()
        .zip(second.array.data_type.number());
    let mut spread = Spread {
        lowest: f64::INFINITY,
        highest: f64::NEG_INFINITY,
        largest_difference: 0.0,
    };
    for block in blocks(&first.array.shape, first.array.layout.chunks.as_ref()) {
        stop.check()?;
        let values = [(first.read)(&block)?, (second.read)(&block)?];
        let ([Values::Packed(these), Values::Packed(those)], Some(dtypes)) = (&values, dtypes)
        else {
            if values[0] != values[1] {
                return Ok(Likeness::Different);
            }
            continue;
        };
        for (this, that) in numbers(dtypes.0, these).zip(numbers(dtypes.1, those)) {
            let is_alike = match (first.units.zip(second.units), this, that) {
                (Some((own, other)), ..) => {
                    this.rounded_instant(own) == that.rounded_instant(other)
                }
                (None, Number::Float(this), Number::Float(that)) if (this - that).is_finite() => {
                    spread.lowest = spread.lowest.min(this);
                    spread.highest = spread.highest.max(this);
                    spread.largest_difference = spread.largest_difference.max((this - that).abs());
                    true
                }
                (None, Number::Float(this), Number::Float(_)) if this.is_nan() => {
                    that.as_f64().is_nan()
                }
                (None, ..) => {
                    this == that
                        || this
                            .bytes(dtypes.1)
                            .is_some_and(|bytes| Number::read(dtypes.1, &bytes) == that)
                }
            };
            if !is_alike {
                return Ok(Likeness::Different);
            }
        }
    }
    Ok(match spread.largest_difference {
        0.0 => Likeness::Same,
        most if most <= spread.tolerance(&first.array.shape) => Likeness::Rounded(most),
        _ => Likeness::Different,
    })
}

/// Returns the note on a coordinate whose files differ by rounding. `kept` names the file whose
/// values the result has.
pub(super) fn note_on_rounding(path: &str, difference: f64, kept: &str) -> String {
    format!(
        "{path} differs between the files by rounding, by up to {difference:.1e}, and is that of {kept}"
    )
}
