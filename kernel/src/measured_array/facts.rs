//! The facts about the measured array that planning needs. They are plain data, so that planning
//! can do without the array's values.
//!
//! The *measured array* is the one that `run` and `tune` write and time in several layouts. A
//! *layout* is the way an array is stored: its format, chunks, shards and codec. INPUT is the
//! dataset that the user names on the command line. Without an INPUT, we *generate* the array's
//! values. A *sample* of INPUT is a part of its array that is measured in place of the whole.

use chunkbench_dataset::layout::ArrayToLayOut;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::record::Basis;
use chunkbench_model::shape::{Dims, volume};

/// The shape, the type and the present layout of the array that is measured.
#[derive(Clone, Debug)]
pub(crate) struct ArrayFacts {
    /// The shape that is measured. It is smaller than `whole` if only a part of the array is
    /// measured.
    pub(crate) shape: Dims,
    /// The shape of the whole array.
    pub(crate) whole: Dims,
    /// The names of the axes, if any has one.
    pub(crate) axes: Vec<String>,
    pub(crate) dtype: Dtype,
    /// The encoding that the values come in.
    pub(crate) encoding: Encoding,
    /// How many values a sparse layout of the array stores, which are those that are not zero. For
    /// a dense array, this is `None` until they are counted.
    pub(crate) stored_values: Option<u64>,
    /// INPUT's layout. Generated data has none.
    pub(crate) current: Option<Layout>,
    /// The features of INPUT that our copy of it would lack, each as a phrase to show to the user.
    pub(crate) extras: Vec<String>,
    /// Whether xarray reads INPUT's array as a variable.
    pub(crate) is_variable: bool,
    /// Whether INPUT's chunks have a checksum.
    pub(crate) has_checksum: bool,
    /// For each axis, whether INPUT declares it unlimited. It is empty for a sample of INPUT.
    pub(crate) unlimited_axes: Vec<bool>,
    /// Whether the results are of the whole array or of a sample of it.
    pub(crate) basis: Basis,
}

impl ArrayFacts {
    /// Returns the description of the array that is needed to turn flags, such as `--chunks
    /// time=1`, into a full layout. `layout` supplies the settings for which no flag is given.
    pub(crate) fn to_lay_out(&self, layout: Layout) -> ArrayToLayOut {
        ArrayToLayOut {
            shape: self.shape.clone(),
            whole_shape: self.whole.clone(),
            axes: self.axes.clone(),
            data_type: self.dtype.into(),
            stored_values: self.stored_values.unwrap_or(0),
            has_own_chunks: layout.chunks.is_some(),
            layout,
            growing: self.unlimited_axes.clone(),
            is_variable: self.is_variable,
            has_checksum: self.has_checksum,
        }
    }

    /// Returns the memory for the list of slabs of an array of `bytes` bytes. A *slab* is one of
    /// the pieces in which an array is streamed.
    pub(crate) fn slab_list_bytes(bytes: u64) -> u64 {
        // A slab has 16 MiB, and its entry in the list about 100 bytes. So the list takes one byte
        // for every 160 KiB of the array.
        bytes / (160 << 10)
    }

    /// Returns the chunks of INPUT, if it is dense and has any.
    pub(crate) fn own_chunks(&self) -> Option<&[u64]> {
        let layout = self.current.as_ref()?;
        if layout.encoding != Encoding::Dense {
            return None;
        }
        layout.chunks.as_deref()
    }

    /// Returns the uncompressed size of the measured shape. A sparse matrix counts its stored
    /// values, each with an index of 4 bytes. With `as_dense`, it counts as a dense array with all
    /// its zeros.
    pub(crate) fn bytes(&self, as_dense: bool) -> u64 {
        match self.stored_values {
            Some(stored) if !as_dense && self.encoding != Encoding::Dense => {
                let index_bytes = stored.saturating_mul(4);
                self.dtype.bytes(stored).saturating_add(index_bytes)
            }
            _ => self.dtype.bytes(volume(&self.shape)),
        }
    }
}
