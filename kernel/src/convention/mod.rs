//! What a dataset's nodes mean. Each community's convention has one file.

pub(crate) mod anndata;
mod arrays;
pub(crate) mod attribute;
mod cell_ranger;
mod input;
mod matlab;
mod matrix;
mod meaning;
pub(crate) mod netcdf;
pub(crate) mod ome;
mod private;
mod reencode;
mod stored_array;
mod tree;

pub(crate) use arrays::{Logical, all_arrays, arrays, default_arrays, large_arrays, logical, main_arrays};
pub(crate) use input::{Input, Item};
pub(crate) use matrix::Parts;
pub(crate) use meaning::is_signature;
pub(crate) use private::has_index_by_chunks;
pub(crate) use reencode::reencode;
pub(crate) use stored_array::StoredArray;
pub(crate) use tree::{Indexed, Tree, ancestors};
