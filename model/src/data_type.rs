//! Every type that an array or an attribute can have, and values of those types in memory.
//!
//! A type is packed if all its values have the same size, so that they can lie side by side in one
//! buffer. [`Dtype`] is the subset that workloads can compute on: integers and floats.

use smallvec::SmallVec;

use crate::dtype::Dtype;
use crate::shape::{Dims, volume};

/// The order of a number's bytes in a store. In memory, every number is little-endian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ByteOrder {
    /// The least significant byte comes first. A type of one byte has this order too.
    #[default]
    Little,
    /// The most significant byte comes first.
    Big,
}

/// How a text is encoded in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Charset {
    /// ASCII, or bytes with no stated meaning, as in NumPy's `S`.
    Bytes,
    /// UTF-8.
    Utf8,
    /// UTF-32, as in NumPy's `U`.
    Utf32(ByteOrder),
}

/// The type of one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DataType {
    /// An integer or a float.
    Number(Dtype, ByteOrder),
    /// One byte that is 0 or 1.
    Bool,
    /// A complex number, whose real and imaginary parts each have this type.
    Complex(Dtype, ByteOrder),
    /// Text of any length.
    Text(Charset),
    /// Text that is padded with zeros to this many bytes.
    FixedText(Charset, u64),
    /// An int64 that counts a unit of time, with NumPy's name for it: `M8[ns]` or `m8[s]`.
    Time(String, ByteOrder),
    /// An integer whose values have names.
    Enum(Dtype, ByteOrder, Vec<(String, i128)>),
    /// A record of named fields.
    Compound(Vec<(String, DataType)>),
    /// A small array of a fixed shape.
    Array(Box<DataType>, Dims),
    /// A list of any length.
    List(Box<DataType>),
    /// A reference to a node of the same dataset.
    Reference,
    /// A reference to a part of an array of the same dataset.
    RegionReference,
    /// Bytes that we copy without knowing their meaning: how many there are, and the type's name.
    Opaque(u64, String),
    /// A type whose values we cannot read, by its name.
    Unknown(String),
}

impl From<Dtype> for DataType {
    fn from(dtype: Dtype) -> Self {
        Self::Number(dtype, ByteOrder::Little)
    }
}

impl DataType {
    /// Returns whether the type holds references anywhere inside it.
    pub fn has_references(&self) -> bool {
        match self {
            Self::Reference | Self::RegionReference => true,
            Self::Compound(fields) => fields.iter().any(|(_, field)| field.has_references()),
            Self::Array(item, _) | Self::List(item) => item.has_references(),
            _ => false,
        }
    }

    /// Returns the type of the numbers, if this is an integer or a float.
    pub fn number(&self) -> Option<Dtype> {
        if let Self::Number(dtype, _) = self {
            Some(*dtype)
        } else {
            None
        }
    }

    /// Returns the bytes of one value in [`Values::Packed`], if all values have the same size.
    pub fn packed_size(&self) -> Option<u64> {
        match self {
            Self::Number(dtype, _) | Self::Enum(dtype, ..) => Some(dtype.bytes(1)),
            Self::Bool => Some(1),
            Self::Complex(part, _) => Some(part.bytes(2)),
            Self::Time(..) => Some(8),
            Self::FixedText(_, bytes) | Self::Opaque(bytes, _) => Some(*bytes),
            Self::Compound(fields) => fields.iter().map(|(_, field)| field.packed_size()).sum(),
            Self::Array(item, shape) => Some(item.packed_size()?.saturating_mul(volume(shape))),
            Self::Text(_)
            | Self::List(_)
            | Self::Reference
            | Self::RegionReference
            | Self::Unknown(_) => None,
        }
    }
}

/// The values of a box (a rectangular part) of an array, in C order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Values {
    /// The bytes of all values, for a type with a [`DataType::packed_size`]. They are
    /// little-endian, with no padding between fields.
    Packed(Vec<u8>),
    /// One [`Value`] for each value, for any other type.
    Each(Vec<Value>),
}

/// The bytes of one value. Most texts fit in it with no memory of their own, which would take longer
/// to allocate than they take to read.
pub type ValueBytes = SmallVec<[u8; 32]>;

/// One value of any type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// Bytes in one of three roles: a packed value, a list of packed values, or a text.
    Bytes(ValueBytes),
    /// The parts of a value that has no packed size: the items of a list or a small array, or the
    /// fields of a compound.
    Items(Vec<Value>),
    /// The path of the node that a reference points to, and for a region its selection as HDF5
    /// encodes it.
    Reference(String, Option<Vec<u8>>),
    /// A reference to nothing, or a text that was never set.
    Null,
}

impl Value {
    /// Returns the value that has a copy of these bytes.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::Bytes(ValueBytes::from_slice(bytes))
    }
}
