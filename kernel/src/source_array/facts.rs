//! What planning needs to know of an array, as a plain value.

use chunkbench_dataset::layout::ArrayToLayOut;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::record::Basis;
use chunkbench_model::shape::{Dims, volume};

#[derive(Clone, Debug)]
pub(crate) struct ArrayFacts {
    /// The shape that is measured, and the one before any sampling.
    pub(crate) shape: Dims,
    pub(crate) whole: Dims,
    /// The names of the axes, if any has one.
    pub(crate) axes: Vec<String>,
    pub(crate) dtype: Dtype,
    /// The encoding that the values come in.
    pub(crate) encoding: Encoding,
    /// How many values a sparse layout of it stores. For a dense array that is known only once they were counted.
    pub(crate) stored_values: Option<u64>,
    /// INPUT's layout, and what INPUT has that our copy of it would lack.
    pub(crate) current: Option<Layout>,
    pub(crate) extras: Vec<String>,
    /// Whether xarray reads INPUT's array as a variable, and whether its chunks have a checksum.
    pub(crate) is_variable: bool,
    pub(crate) has_checksum: bool,
    pub(crate) basis: Basis,
}

impl ArrayFacts {
    /// The array as the layout flags are resolved on it. `layout` fills in what they leave out.
    pub(crate) fn to_lay_out(&self, layout: Layout) -> ArrayToLayOut {
        ArrayToLayOut {
            shape: self.shape.clone(),
            whole_shape: self.whole.clone(),
            axes: self.axes.clone(),
            data_type: self.dtype.into(),
            stored_values: self.stored_values.unwrap_or(0),
            has_own_chunks: layout.chunks.is_some(),
            layout,
            growing: Vec::new(),
            is_variable: self.is_variable,
            has_checksum: self.has_checksum,
        }
    }

    /// The memory for the list of the slabs in which an array of this size is streamed.
    pub(crate) fn to_list_slabs(bytes: u64) -> u64 {
        // A slab has 16 MiB, and its entry about 100 bytes.
        bytes / (160 << 10)
    }

    /// The chunks of a dense INPUT.
    pub(crate) fn own_chunks(&self) -> Option<&[u64]> {
        self.current
            .as_ref()
            .filter(|layout| layout.encoding == Encoding::Dense)?
            .chunks
            .as_deref()
    }

    /// The uncompressed size, as a dense array if `dense` is set or the values come as one.
    pub(crate) fn bytes(&self, dense: bool) -> u64 {
        let stored = self
            .stored_values
            .filter(|_| !dense && self.encoding != Encoding::Dense);
        stored.map_or(self.dtype.bytes(volume(&self.shape)), |stored| {
            self.dtype
                .bytes(stored)
                .saturating_add(stored.saturating_mul(4))
        })
    }
}
