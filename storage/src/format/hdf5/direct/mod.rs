//! Reads the common parts of an HDF5 file straight from its bytes, where libhdf5 would be slow.
//!
//! libhdf5 takes tens of microseconds to open one object, and holds one lock for all its work. That
//! is most of the time for a file with many small objects, or with millions of texts.
//!
//! The code here only finds where things lie. What a type or a filter means is still asked of
//! libhdf5, once for each distinct one. Anything that is unusual or looks damaged gives `None`, and
//! the caller then has libhdf5 read it. An object that can be read here is called *plain*.
//!
//! The layouts are those of the HDF5 File Format Specification, version 3.0.

mod bytes;
mod chunks;
mod header;
mod object;
mod texts;

pub(super) use bytes::FileBytes;
pub(super) use chunks::few_chunks;
pub(super) use object::{PlainArray, PlainAttribute, PlainObject, ValuesAt};
pub(super) use texts::{ADDRESS_BYTES, TextHeaps, text_memory};
