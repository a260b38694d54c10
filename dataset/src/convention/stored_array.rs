//! Describes an array in a store, and opens it for reading. The array is dense, or a sparse matrix.
//! The parts of a sparse matrix are the three arrays in its group: `data`, `indices` and `indptr`.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;
use chunkbench_storage::array::{Array, Dense, Sparse, Storage};
use chunkbench_storage::codec::Pipeline;
use chunkbench_storage::format::{self, ChunkDecoder, Location, shown};
use chunkbench_storage::store::child;

use super::anndata;
use super::matrix::MatrixParts;
use crate::Result;

/// A dense array or a sparse matrix in a store. It is a trial copy that chunkbench wrote, or an
/// array of the user's dataset.
#[derive(Clone, Debug)]
pub struct StoredArray {
    /// The key of the HDF5 file, the zip file, or the Zarr root.
    pub key: String,
    /// The array's path inside that: `X` for what we wrote, and empty for a Zarr root that is the
    /// array.
    pub path: String,
    /// Whether `key` is a zip file that holds a Zarr store.
    pub zipped: bool,
    /// Whether chunkbench wrote the array. Then it has AnnData's attributes, and a missing chunk is
    /// an error.
    pub ours: bool,
    /// Whether chunkbench added what xarray needs to open a Zarr store: axis names and consolidated
    /// metadata.
    pub for_xarray: bool,
    /// The names of a sparse matrix's three arrays. A dense array has the default, which is not
    /// used.
    pub parts: MatrixParts,
    /// The format, encoding, chunks and codec.
    pub layout: Layout,
    /// The length of each axis.
    pub shape: Dims,
    /// The type of the values.
    pub dtype: Dtype,
}

impl StoredArray {
    /// Describes an array that chunkbench writes, as `X` in a dataset of its own.
    pub fn ours(key: String, layout: Layout, shape: Dims, dtype: Dtype) -> Self {
        Self {
            key,
            path: anndata::MAIN.into(),
            zipped: false,
            ours: true,
            for_xarray: false,
            parts: MatrixParts::default(),
            layout,
            shape,
            dtype,
        }
    }

    /// Opens the array with as few requests as its format allows.
    pub fn open(&self, location: &Location, engine: ChunkDecoder) -> Result<Array> {
        let location = Location {
            zipped: self.zipped,
            ..location.clone()
        };
        let container = format::open(self.layout.format, &location, engine)?;
        self.assemble(&|path| {
            let array = container
                .dense(path)
                .map_err(|error| error.within(shown(path)))?;
            Ok(Dense {
                fill: array.fill.filter(|_| !self.ours),
                ..array
            })
        })
    }

    /// Builds the array from its stored arrays. The callback `open_part` opens one of those by its
    /// path.
    pub fn assemble(&self, open_part: &dyn Fn(&str) -> Result<Dense>) -> Result<Array> {
        let Some(major) = self.layout.encoding.major() else {
            return Ok(Array::Dense(Box::new(open_part(&self.path)?)));
        };
        let [data, indices, indptr] = self.parts.names.map(|name| child(&self.path, name));
        let parts = if self.parts.has_only_indptr {
            let indptr = open_part(&indptr)?;
            [
                empty_part(data, self.dtype, &indptr),
                empty_part(indices, indptr.dtype, &indptr),
                indptr,
            ]
        } else {
            [open_part(&data)?, open_part(&indices)?, open_part(&indptr)?]
        };
        let matrix = Sparse::new(self.shape.clone(), major, parts)?;
        Ok(Array::Sparse(Box::new(matrix)))
    }
}

/// Returns an array with no values, in place of a part that MATLAB leaves out. It is never read.
/// `beside` is another part of the same matrix.
fn empty_part(name: String, dtype: Dtype, beside: &Dense) -> Dense {
    Dense {
        name,
        shape: Dims::from_elem(0, 1),
        dtype,
        store: beside.store.clone(),
        storage: Storage::Contiguous {
            key: "".into(),
            offset: 0,
            pipeline: Pipeline(Vec::new()),
        },
        fill: None,
        fallback: None,
        counted: beside.counted,
    }
}
