//! What a dataset's nodes mean. Each community's convention has one file.

pub(crate) mod anndata;
mod input;
mod ome;
mod stored_array;

pub(crate) use input::{Input, Item};
pub(crate) use stored_array::StoredArray;
