//! The types of numbers that workloads compute on. In memory, numbers are always little-endian
//! bytes, with no alignment.
//!
//! A workload is a pattern of reads or writes to time, such as `window:64x64`.

use std::fmt;
use std::str::FromStr;

use crate::units::squeeze;
pub use half::f16;

use crate::{Error, Result};

/// A type of numbers that workloads can compute on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(
    missing_docs,
    reason = "each variant is the Rust type with the same name"
)]
pub enum Dtype {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
}

/// Each type with NumPy's name, kind letter and size, in the order of the variants.
const TYPES: [(Dtype, &str, char, usize); 11] = [
    (Dtype::I8, "int8", 'i', 1),
    (Dtype::I16, "int16", 'i', 2),
    (Dtype::I32, "int32", 'i', 4),
    (Dtype::I64, "int64", 'i', 8),
    (Dtype::U8, "uint8", 'u', 1),
    (Dtype::U16, "uint16", 'u', 2),
    (Dtype::U32, "uint32", 'u', 4),
    (Dtype::U64, "uint64", 'u', 8),
    (Dtype::F16, "float16", 'f', 2),
    (Dtype::F32, "float32", 'f', 4),
    (Dtype::F64, "float64", 'f', 8),
];

impl Dtype {
    /// Returns the type with NumPy's kind letter (`i`, `u` or `f`) and this size.
    pub fn new(kind: char, size: usize) -> Option<Self> {
        let found = TYPES
            .iter()
            .find(|&&(_, _, its_kind, its_size)| its_kind == kind && its_size == size);
        found.map(|&(dtype, ..)| dtype)
    }

    /// NumPy's kind letter.
    pub fn kind(self) -> char {
        TYPES[self as usize].2
    }

    /// Returns the bytes of one value.
    pub fn size(self) -> usize {
        TYPES[self as usize].3
    }

    /// Returns the bytes of this many values.
    pub fn bytes(self, values: u64) -> u64 {
        values.saturating_mul(self.size() as u64)
    }

    /// Reads the value at the start of `bytes`.
    pub fn get(self, bytes: &[u8]) -> f64 {
        with_type!(self, T => T::load(bytes).to_f64())
    }

    /// Writes a value to the start of `bytes`, rounded and clamped to the type.
    pub fn set(self, value: f64, bytes: &mut [u8]) {
        with_type!(self, T => T::from_f64(value).store(bytes));
    }
}

impl FromStr for Dtype {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = squeeze(text);
        // NumPy's short names, such as `<f4`, may start with a byte order.
        let short = name.trim_start_matches(['<', '|', '=']);
        let found = TYPES
            .iter()
            .find(|(_, long, kind, size)| *long == name || format!("{kind}{size}") == short);
        found
            .map(|entry| entry.0)
            .ok_or_else(|| Error::unknown("type", text, &TYPES.map(|entry| entry.1)))
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(TYPES[*self as usize].1)
    }
}

/// The Rust type of a [`Dtype`], for writing loops that are generic over it. [`with_type`] chooses
/// the type at run time.
pub trait Element: Copy + Send + Sync + 'static {
    /// The bytes of one value.
    const SIZE: usize;
    /// One value's bytes, as an array, which lets loops over them vectorise.
    type Raw: Copy + Send + Sync;

    /// Views a buffer as the bytes of its values.
    fn raw(bytes: &[u8]) -> &[Self::Raw];
    /// Like [`Element::raw`], for changing the values.
    fn raw_mut(bytes: &mut [u8]) -> &mut [Self::Raw];
    /// Returns the value that little-endian bytes stand for.
    fn from_raw(raw: Self::Raw) -> Self;
    /// Returns the value's little-endian bytes.
    fn to_raw(self) -> Self::Raw;
    /// Returns the value as a float.
    fn to_f64(self) -> f64;
    /// Returns the value that is nearest to a float.
    fn from_f64(value: f64) -> Self;

    /// Returns the float that little-endian bytes stand for.
    #[inline]
    fn widen(raw: Self::Raw) -> f64 {
        Self::from_raw(raw).to_f64()
    }

    /// Reads the value at the start of `bytes`.
    #[inline]
    fn load(bytes: &[u8]) -> Self {
        Self::from_raw(Self::raw(bytes)[0])
    }

    /// Writes the value to the start of `bytes`.
    #[inline]
    fn store(self, bytes: &mut [u8]) {
        Self::raw_mut(bytes)[0] = self.to_raw();
    }
}

/// Implements [`Element`] for some types, given the expressions for `to_f64` and `from_f64`.
macro_rules! element {
    ($($type:ty),+ => |$value:ident| $to:expr, $from:expr) => {$(
        #[allow(clippy::cast_lossless, reason = "one expression serves types of every width")]
        impl Element for $type {
            const SIZE: usize = size_of::<$type>();
            type Raw = [u8; size_of::<$type>()];

            #[inline]
            fn raw(bytes: &[u8]) -> &[Self::Raw] { bytes.as_chunks().0 }
            #[inline]
            fn raw_mut(bytes: &mut [u8]) -> &mut [Self::Raw] { bytes.as_chunks_mut().0 }
            #[inline]
            fn from_raw(raw: Self::Raw) -> Self { Self::from_le_bytes(raw) }
            #[inline]
            fn to_raw(self) -> Self::Raw { self.to_le_bytes() }
            #[inline]
            fn to_f64(self) -> f64 { let $value = self; $to }
            #[inline]
            fn from_f64($value: f64) -> Self { $from }
        }
    )+};
}

element!(i8, i16, i32, i64, u8, u16, u32, u64 => |value| value as f64, value.round_ties_even() as Self);
element!(f32, f64 => |value| value as f64, value as Self);
element!(f16 => |value| value.to_f64_const(), f16::from_f64(value));

/// Evaluates an expression with a name bound to the [`Element`] of a [`Dtype`].
#[macro_export]
macro_rules! with_type {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::dtype::with_type!(@arms $dtype, $name, $body,
            I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F16 $crate::dtype::f16, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $name:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::dtype::Dtype::$variant => {
                type $name = $type;
                $body
            })+
        }
    };
}
pub use with_type;
