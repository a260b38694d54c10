//! What a dataset's groups and arrays mean.
//!
//! HDF5 and Zarr know only groups, arrays and attributes. A convention, such as AnnData, netCDF or
//! OME-Zarr, says which group is a sparse matrix, what the axes are called, and which array is the
//! data. Each convention has one file here, and `meaning` combines their answers.

pub mod anndata;
mod arrays;
pub mod attribute;
mod cell_ranger;
mod file;
mod matlab;
mod matrix;
mod meaning;
pub mod netcdf;
pub(crate) mod ome;
mod private;
mod reencode;
mod selection;
mod stored_array;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use arrays::logical;
pub use arrays::{LogicalArray, arrays};
pub use file::{DatasetFile, DatasetItem};
pub use matrix::MatrixParts;
pub(crate) use meaning::is_signature;
pub(crate) use private::has_index_by_chunks;
pub(crate) use reencode::reencode;
pub(crate) use selection::list_of_arrays;
pub use selection::{SelectedArrays, select_arrays};
pub use stored_array::StoredArray;
pub use tree::{NodeIndex, Tree, ancestors};
