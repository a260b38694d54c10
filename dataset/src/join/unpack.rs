//! Gives one type to an array whose files store its numbers differently.
//!
//! A file may *pack* floats into small integers, with a `scale_factor` and an `add_offset` of its
//! own. A *mask* is a stored value that stands for "missing". If the files differ in these, no one
//! packing holds them all. Each file is then *unpacked* to the floats that xarray decodes.

use std::ops::RangeInclusive;

use chunkbench_model::data_type::{Value, Values};
use chunkbench_model::dataset::{Attribute, AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::format::FormatName;
use chunkbench_model::json;
use chunkbench_model::shape::Dims;

use super::attributes::plain;
use crate::convention::attribute::{integer, to_json};
use crate::convention::netcdf::FILL_VALUE;
use crate::translate::float_from_base64;

/// The attributes by which xarray unpacks and masks stored numbers.
pub(super) const PACKING: [&str; 5] = [
    "scale_factor",
    "add_offset",
    FILL_VALUE,
    "missing_value",
    "_Unsigned",
];
/// The attributes that limit the stored numbers, and would hide unpacked ones.
pub(super) const STORED_LIMITS: [&str; 3] = ["valid_min", "valid_max", "valid_range"];

/// How one file stores the numbers of an array.
#[derive(Clone, Debug)]
pub(crate) struct Packing {
    /// The type that the file declares.
    pub(super) stored: Dtype,
    /// The type as which the stored bits are read. It is unsigned if `_Unsigned` says so.
    meant: Dtype,
    scale: Option<f64>,
    offset: Option<f64>,
    /// The masks, sorted. NaN is left out, since it is missing anyway.
    masks: Vec<f64>,
    /// The stored numbers that are valid, by [`STORED_LIMITS`]. netCDF4 masks the others, and xarray
    /// does not.
    valid: RangeInclusive<f64>,
    /// The floats in which xarray unpacks.
    decoded: Dtype,
}

/// Returns the numbers in an attribute, with their type. JSON has only float64.
fn numbers_in(node: &Node, name: &str) -> (Vec<f64>, Dtype) {
    let Some(value) = node.attribute(name) else {
        return (Vec::new(), Dtype::F64);
    };
    let json = to_json(value).unwrap_or_default();
    let items = json.as_array().cloned().unwrap_or_else(|| vec![json]);
    let number = |item| json::as_f64(&float_from_base64(&item).unwrap_or(item));
    let dtype = match value {
        AttributeValue::Typed { data_type, .. } => data_type.number(),
        AttributeValue::Json(_) => None,
    };
    let numbers = items.into_iter().filter_map(number).collect();
    (numbers, dtype.unwrap_or(Dtype::F64))
}

/// Returns the range that a node's limits allow. A limit in floats is not about stored integers.
fn valid_numbers(node: &Node, stored: Dtype) -> RangeInclusive<f64> {
    let limit = |name: &str, index: usize| {
        let (numbers, dtype) = numbers_in(node, name);
        numbers
            .get(index)
            .copied()
            .filter(|_| dtype.kind() != 'f' || stored.kind() == 'f')
    };
    let least = limit("valid_range", 0).or(limit("valid_min", 0));
    let most = limit("valid_range", 1).or(limit("valid_max", 0));
    least.unwrap_or(f64::NEG_INFINITY)..=most.unwrap_or(f64::INFINITY)
}

impl Packing {
    /// Reads the packing of a node. Returns `None` unless it is an array of numbers.
    pub(crate) fn of(node: &Node) -> Option<Self> {
        let array = node.array()?;
        let stored = array.data_type.number()?;
        let unsigned = node.attribute("_Unsigned").and_then(plain);
        let kind = match (
            stored.kind(),
            unsigned.as_ref().and_then(|json| json.as_str()),
        ) {
            ('i', Some("true")) => 'u',
            ('u', Some("false")) => 'i',
            (kind, _) => kind,
        };
        let meant = Dtype::new(kind, stored.size())?;

        let mut masks = numbers_in(node, FILL_VALUE).0;
        masks.extend(numbers_in(node, "missing_value").0);
        if let (FormatName::Zarr2, Some(Value::Bytes(fill))) = (array.layout.format, &array.fill) {
            masks.push(stored.get(fill));
        }
        masks.retain(|mask| !mask.is_nan());
        for mask in &mut masks {
            // A mask may be spelled in the declared type, or in the one that is meant.
            let mut bytes = [0; 8];
            stored.set(*mask, &mut bytes);
            if stored.get(&bytes).total_cmp(mask).is_eq() {
                *mask = meant.get(&bytes);
            }
        }
        masks.sort_by(f64::total_cmp);
        masks.dedup();

        let (scale, scale_type) = numbers_in(node, "scale_factor");
        let (offset, offset_type) = numbers_in(node, "add_offset");
        let is_wide_integer = kind != 'f' && stored.size() == 4;
        let fits_float32 = match (scale.first(), offset.first()) {
            (Some(_), Some(_)) => [scale_type, offset_type] == [Dtype::F32; 2] && !is_wide_integer,
            (Some(_), None) => scale_type == Dtype::F32,
            (None, Some(_)) => false,
            (None, None) => stored.size() <= 4 && !is_wide_integer,
        };
        Some(Self {
            stored,
            meant,
            scale: scale.first().copied(),
            offset: offset.first().copied(),
            masks,
            valid: valid_numbers(node, stored),
            decoded: if fits_float32 { Dtype::F32 } else { Dtype::F64 },
        })
    }

    /// Returns whether readers scale or shift the stored numbers.
    pub(super) fn is_packed(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    /// Returns whether a stored number means the same in both, if the types can hold it.
    pub(crate) fn decodes_like(&self, other: &Self) -> bool {
        (self.scale, self.offset, &self.masks) == (other.scale, other.offset, &other.masks)
            && (self.stored == self.meant) == (other.stored == other.meant)
    }

    /// Returns whether the same bytes mean the same in both.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.stored == other.stored && self.decodes_like(other)
    }

    /// Unpacks stored numbers of the Rust type `S` into floats of the Rust type `T`.
    fn unpack<S: Element, T: Element>(&self, stored: &[u8], out: &mut [u8]) {
        let scale = self.scale.unwrap_or(1.0);
        // Adding a negative zero changes no number, not even the sign of a zero.
        let offset = self.offset.unwrap_or(-0.0);
        let in_float32 = self.decoded == Dtype::F32;
        for (&raw, out) in S::raw(stored).iter().zip(T::raw_mut(out)) {
            let number = S::widen(raw);
            let value = if self.masks.contains(&number) {
                f64::NAN
            } else if in_float32 {
                (number as f32 * scale as f32 + offset as f32).into()
            } else {
                number * scale + offset
            };
            *out = T::from_f64(value).to_raw();
        }
    }
}

/// How the numbers of one array are converted.
pub(super) struct Unpacking {
    /// The packing of each file.
    from: Vec<Packing>,
    /// The type in the result. It is one of integers only if the files differ in nothing but the
    /// widths of theirs.
    pub(super) to: Dtype,
}

impl Unpacking {
    /// Plans the conversion of files with these packings. Returns `None` if no type holds all their
    /// values, as with 64-bit integers that would have to become floats.
    pub(super) fn plan(from: Vec<Packing>) -> Option<Self> {
        let first = from.first()?;
        let is_plain_integer = |packing: &Packing| {
            packing.stored.kind() == first.stored.kind()
                && packing.stored.kind() != 'f'
                && packing.stored == packing.meant
                && packing.masks.is_empty()
                && !packing.is_packed()
        };
        if from.iter().all(is_plain_integer) {
            let to = from
                .iter()
                .map(|packing| packing.stored)
                .max_by_key(|dtype| dtype.size())?;
            return Some(Self { from, to });
        }
        let is_long_integer = |packing: &Packing| matches!(packing.stored, Dtype::I64 | Dtype::U64);
        if from.iter().any(is_long_integer) {
            return None;
        }
        let to = from
            .iter()
            .map(|packing| packing.decoded)
            .max_by_key(|dtype| dtype.size())?;
        Some(Self { from, to })
    }

    /// Returns the type in which a file stores the array.
    pub(super) fn stored_type(&self, file: usize) -> Dtype {
        self.from[file].stored
    }

    /// Returns a stored number of a file that its limits mask, if unpacking would drop those limits.
    pub(super) fn find_invalid(&self, file: usize, stored: &[u8]) -> Option<f64> {
        let packing = &self.from[file];
        let has_limits = packing.valid.start().is_finite() || packing.valid.end().is_finite();
        if !has_limits
            || !self.from.iter().any(Packing::is_packed)
            || packing.stored != packing.meant
        {
            return None;
        }
        let mut numbers = stored
            .chunks_exact(packing.stored.size())
            .map(|bytes| packing.stored.get(bytes));
        numbers.find(|number| {
            !number.is_nan() && !packing.valid.contains(number) && !packing.masks.contains(number)
        })
    }

    /// Converts the stored numbers of a file.
    pub(super) fn convert(&self, file: usize, stored: &[u8], out: &mut [u8]) {
        let packing = &self.from[file];
        match self.to {
            Dtype::F32 => with_type!(packing.meant, S => packing.unpack::<S, f32>(stored, out)),
            Dtype::F64 => with_type!(packing.meant, S => packing.unpack::<S, f64>(stored, out)),
            wider => {
                let numbers = stored.chunks_exact(packing.stored.size());
                for (number, out) in numbers.zip(out.chunks_exact_mut(wider.size())) {
                    let bytes = integer(packing.stored, number).to_le_bytes();
                    out.copy_from_slice(&bytes[..wider.size()]);
                }
            }
        }
    }

    /// Gives an array's node the new type, and removes the attributes that are about the old one.
    pub(super) fn update_metadata(&self, node: &mut Node) {
        let NodeKind::Array(array) = &mut node.kind else {
            return;
        };
        array.data_type = self.to.into();
        let mut fill = vec![0; self.to.size()];
        if self.to.kind() != 'f' {
            // In Zarr v2, a fill value would be a mask.
            let needs_fill = array.layout.format == FormatName::Zarr3;
            array.fill = needs_fill.then(|| Value::from_bytes(&fill));
            return;
        }
        self.to.set(f64::NAN, &mut fill);
        array.fill = Some(Value::from_bytes(&fill));
        let has_typed_attributes = !array.layout.format.is_zarr();
        let was_packed = self.from.iter().any(Packing::is_packed);
        node.attributes.retain(|attribute| {
            let is_old_limit = was_packed && STORED_LIMITS.contains(&&*attribute.name);
            !is_old_limit && !PACKING.contains(&&*attribute.name)
        });
        if has_typed_attributes {
            let value = AttributeValue::Typed {
                data_type: self.to.into(),
                shape: Some(Dims::from_elem(1, 1)),
                values: Values::Packed(fill),
            };
            let name = FILL_VALUE.into();
            node.attributes.push(Attribute { name, value });
        }
    }
}
