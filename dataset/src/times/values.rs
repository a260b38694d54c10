//! Converts the stored numbers of a time variable to other units and another type, without changing
//! their instants.
//!
//! An instant is the nanoseconds since a fixed day. A mask is a value that stands for "missing".
//!
//! A time is stored as a number of steps since a date, in units such as `days since 2000-01-01`.
//! cftime is the library with which Python's readers decode such numbers.

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::{AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::json;

use super::units::{MICROSECOND, SECOND, TimeUnits};
use crate::convention::attribute::{self, integer, to_json};
use crate::convention::netcdf::FILL_VALUE;
use crate::translate::float_from_base64;

/// The attributes that list values which stand for "missing".
pub(crate) const MASKS: [&str; 2] = [FILL_VALUE, "missing_value"];
/// The limit on the number of steps in a time. No real time comes near it, and below it the
/// nanoseconds fit in an `i128`.
const MOST_STEPS: f64 = 1e20;

/// A number of any integer or float type, held exactly.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Number {
    Whole(i128),
    Float(f64),
}

impl Number {
    /// Reads a little-endian number from the start of `bytes`.
    pub(crate) fn read(dtype: Dtype, bytes: &[u8]) -> Self {
        if dtype.kind() == 'f' {
            Self::Float(dtype.get(bytes))
        } else {
            Self::Whole(integer(dtype, bytes))
        }
    }

    /// Returns the little-endian bytes of the number in a type, or `None` if that type cannot hold
    /// it exactly. Only the first `dtype.size()` bytes count.
    pub(crate) fn bytes(self, dtype: Dtype) -> Option<[u8; 16]> {
        let mut bytes = [0; 16];
        match self {
            Self::Float(float) if dtype.kind() == 'f' => {
                dtype.set(float, &mut bytes);
                (float.is_nan() || dtype.get(&bytes).to_bits() == float.to_bits()).then_some(bytes)
            }
            Self::Float(float) if float.fract() == 0.0 => Self::Whole(float as i128).bytes(dtype),
            Self::Whole(whole) if dtype.kind() != 'f' => {
                Some(whole.to_le_bytes()).filter(|bytes| integer(dtype, bytes) == whole)
            }
            Self::Whole(whole) if whole as f64 as i128 == whole => {
                Self::Float(whole as f64).bytes(dtype)
            }
            _ => None,
        }
    }

    /// Returns the nearest float.
    pub(crate) fn as_f64(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Float(float) => float,
        }
    }

    /// Returns the instant that the number stands for. A float is rounded to the nearest
    /// nanosecond. Returns `None` for a float that is too large or not finite.
    pub(crate) fn instant(self, units: TimeUnits) -> Option<i128> {
        match self {
            Self::Whole(steps) => Some(units.start + steps * units.step),
            Self::Float(steps) if steps.abs() < MOST_STEPS => {
                let fraction = (steps.fract() * units.step as f64).round() as i128;
                Some(units.start + steps as i128 * units.step + fraction)
            }
            Self::Float(_) => None,
        }
    }

    /// Returns the instant that Python's cftime reads: the nearest microsecond, or a whole second
    /// if one is less than a microsecond away.
    pub(crate) fn rounded_instant(self, units: TimeUnits) -> Option<i128> {
        let exact = self.instant(units)?;
        let Self::Float(steps) = self else {
            return Some(exact);
        };
        if units.step < MICROSECOND {
            return Some(exact);
        }
        let mut microseconds = steps.fract() * (units.step / MICROSECOND) as f64;
        let whole_second = (microseconds / 1e6).round() * 1e6;
        if units.step >= SECOND && (microseconds - whole_second).abs() < 1.0 {
            microseconds = whole_second;
        }
        let fraction = microseconds.round_ties_even() as i128 * MICROSECOND;
        Some(units.start + steps as i128 * units.step + fraction)
    }
}

/// The values that stand for "missing" in one array.
#[derive(Clone, Debug)]
pub(crate) struct MissingValues(Vec<Number>);

impl MissingValues {
    /// Collects an array's masks from its attributes and its fill value. `dtype` is the array's
    /// type.
    pub(crate) fn of(node: &Node, dtype: Dtype, format: FormatName) -> Self {
        let listed = MASKS
            .iter()
            .filter_map(|name| to_json(node.attribute(name)?).ok());
        let listed = listed.flat_map(|json| json.as_array().cloned().unwrap_or_else(|| vec![json]));
        let number = |json: serde_json::Value| {
            let number = match json.as_number().and_then(serde_json::Number::as_i128) {
                Some(whole) => Number::Whole(whole),
                None => Number::Float(json::as_f64(&float_from_base64(&json).unwrap_or(json))?),
            };
            Some(Number::read(dtype, &number.bytes(dtype)?))
        };
        let mut numbers: Vec<Number> = listed.filter_map(number).collect();
        if let Some(Value::Bytes(fill)) = node.array().and_then(|array| array.fill.as_ref()) {
            // Zarr v3 must have a fill value, so a zero there means nothing.
            let is_mask = format == FormatName::Zarr2 || fill.iter().any(|&byte| byte != 0);
            if is_mask {
                numbers.push(Number::read(dtype, fill));
            }
        }
        Self(numbers)
    }

    /// Returns whether a number stands for "missing". NaN and the infinities always do.
    pub(crate) fn contains(&self, number: Number) -> bool {
        let equals = |mask: &Number| match (*mask, number) {
            (Number::Float(mask), Number::Whole(whole)) => {
                Number::Whole(whole).bytes(Dtype::F64) == Number::Float(mask).bytes(Dtype::F64)
            }
            _ => *mask == number,
        };
        match number {
            // This is how xarray writes NaT, NumPy's "not a time".
            Number::Whole(whole) if whole == i64::MIN.into() => true,
            Number::Float(float) if !float.is_finite() => true,
            _ => self.0.iter().any(equals),
        }
    }
}

/// How an array stores times: their units and their type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TimeEncoding {
    pub units: TimeUnits,
    pub dtype: Dtype,
}

impl TimeEncoding {
    /// Converts one stored time to the units and the type `to`. A mask keeps its number. The new
    /// value is in the first `to.dtype.size()` bytes of the result.
    ///
    /// Returns `None` if readers would decode the new value to another instant.
    pub(crate) fn convert(
        self,
        value: &[u8],
        to: Self,
        missing: &MissingValues,
    ) -> Option<[u8; 16]> {
        let number = Number::read(self.dtype, value);
        if missing.contains(number) || self.units == to.units {
            return number.bytes(to.dtype);
        }
        let exact = number.instant(self.units)?;
        let rounded = number.rounded_instant(self.units)?;
        let has_nanoseconds = self.units.decodes_to_nanoseconds(exact);
        // cftime cannot read steps that are shorter than a microsecond.
        let gets_finer_steps = to.units.step < MICROSECOND && self.units.step >= MICROSECOND;
        if gets_finer_steps && !to.units.decodes_to_nanoseconds(exact) {
            return None;
        }
        // A float cannot hold most times of day. Its rounding error is no part of the time, and
        // need not be kept.
        let may_round =
            !has_nanoseconds || (exact - rounded).abs() as f64 <= self.precision(number);
        let instants = if !may_round {
            [exact, exact]
        } else if self.dtype == Dtype::F64 {
            [rounded, exact]
        } else {
            // The error of a narrower float is large enough for readers to show it, so it stays if
            // it can.
            [exact, rounded]
        };
        instants.into_iter().find_map(|instant| {
            let bytes = to.encode(instant);
            let stored = Number::read(to.dtype, &bytes);
            let is_read_alike =
                has_nanoseconds || stored.rounded_instant(to.units) == Some(rounded);
            let is_exact = stored.instant(to.units) == Some(instant);
            (is_exact && is_read_alike && !missing.contains(stored)).then_some(bytes)
        })
    }

    /// Returns an upper bound on the nanoseconds between a number and the next one that its type
    /// can hold.
    fn precision(self, number: Number) -> f64 {
        let Number::Float(steps) = number else {
            return 0.0;
        };
        let epsilon = if self.dtype == Dtype::F64 {
            f64::EPSILON
        } else {
            f32::EPSILON.into()
        };
        steps.abs() * epsilon * self.units.step as f64
    }

    /// Returns the bytes of a number that is near an instant. Only the first `self.dtype.size()`
    /// bytes count.
    fn encode(self, instant: i128) -> [u8; 16] {
        let elapsed = instant - self.units.start;
        let step = self.units.step;
        let mut bytes = (elapsed / step).to_le_bytes();
        if self.dtype.kind() == 'f' {
            let steps = (elapsed / step) as f64 + (elapsed % step) as f64 / step as f64;
            self.dtype.set(steps, &mut bytes);
        }
        bytes
    }
}

/// Converts an array's type, its fill value and its masks from the type `from` to the type `to`.
///
/// A mask that the new type cannot hold is removed. That is safe, because the caller chose a type
/// that holds every value in the array.
pub(crate) fn retype(node: &mut Node, from: Dtype, to: Dtype) {
    let convert = |from: Dtype, bytes: &[u8]| -> Option<Vec<u8>> {
        let each = bytes
            .chunks_exact(from.size())
            .map(|value| Some(Number::read(from, value).bytes(to)?[..to.size()].to_vec()));
        Some(each.collect::<Option<Vec<_>>>()?.concat())
    };
    node.attributes.retain_mut(|attribute| {
        if !MASKS.contains(&&*attribute.name) {
            return true;
        }
        match &mut attribute.value {
            AttributeValue::Typed {
                data_type: DataType::Number(dtype, _),
                values: Values::Packed(bytes),
                ..
            } => {
                let Some(converted) = convert(*dtype, bytes) else {
                    return false;
                };
                *dtype = to;
                *bytes = converted;
            }
            AttributeValue::Json(json) if from.kind() == 'f' && to.kind() != 'f' => {
                let float = json::as_f64(&float_from_base64(json).unwrap_or_else(|| json.clone()));
                let Some(bytes) = float.and_then(|float| Number::Float(float).bytes(to)) else {
                    return false;
                };
                *json = attribute::number(to, &bytes);
            }
            _ => {}
        }
        true
    });
    let NodeKind::Array(array) = &mut node.kind else {
        return;
    };
    if let DataType::Number(dtype, _) = &mut array.data_type {
        *dtype = to;
    }
    let mut fill = match &array.fill {
        Some(Value::Bytes(bytes)) => convert(from, bytes),
        _ => None,
    };
    // Zarr v3 must have a fill value.
    if fill.is_none() && array.layout.format == FormatName::Zarr3 {
        fill = Some(vec![0; to.size()]);
    }
    array.fill = fill.as_deref().map(Value::from_bytes);
}
