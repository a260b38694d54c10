//! Working out one array's new layout from a *request*, which is the user's layout flags. What the
//! request leaves out stays as the array has it: the array's *own* chunks, shards or codec.
//!
//! The *encoding* is dense, CSR or CSC. `auto`, as in `--chunks auto`, stands for the lengths that
//! h5py or zarr-python would choose.

use chunkbench_model::codec::Codec;
use chunkbench_model::data_type::DataType;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::balanced;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::units::MIB;
use chunkbench_storage::codec;
use chunkbench_storage::format;

use super::clip::{clip_shards, dividing_shards};
use super::convert::in_format;
use super::request::{LayoutFlag, LayoutRequest};
use crate::Result;
use crate::python::protocol::{ChunkQuestion, LibraryChoice};

/// The size of a dense array's chunks, if it has none and is given none.
const DEFAULT_CHUNK_BYTES: u64 = MIB;
/// The values in a chunk of a sparse matrix, if it has none and is given none.
pub const DEFAULT_SPARSE_CHUNK: u64 = 1 << 16;

/// All that an array's new layout depends on, besides the request.
#[derive(Clone, Debug)]
pub struct ArrayToLayOut {
    /// The array's shape.
    pub shape: Dims,
    /// The shape for which the library chooses `auto` lengths. It differs from `shape` only if the
    /// array is a piece of a larger one, and is then the larger one's.
    pub whole_shape: Dims,
    /// The names of its axes, if it has any.
    pub axes: Vec<String>,
    /// The type of its values.
    pub data_type: DataType,
    /// How many values it stores as a sparse matrix, as far as that is known.
    pub stored_values: u64,
    /// The array's present layout, which fills in what the request leaves out.
    pub layout: Layout,
    /// Whether the chunks in `layout` come from the user's data. If not, we made them up, and may
    /// change them to divide the requested shards.
    pub has_own_chunks: bool,
    /// For each axis, whether it will grow, so that a chunk may reach past its end. Empty if none
    /// will.
    pub growing: Vec<bool>,
    /// Whether xarray reads it as a variable.
    pub is_variable: bool,
    /// Whether its chunks have a checksum.
    pub has_checksum: bool,
}

impl ArrayToLayOut {
    /// Returns the shape that is cut into chunks in an encoding. For a sparse matrix it has one
    /// axis, which is its stored values.
    pub fn stored_shape(&self, encoding: Encoding) -> Dims {
        if encoding == Encoding::Dense {
            self.shape.iter().map(|&length| length.max(1)).collect()
        } else {
            Dims::from_elem(self.stored_values.max(1), 1)
        }
    }

    /// Returns the most that a chunk may measure along each axis. That is [`Self::stored_shape`],
    /// with `u64::MAX` for each axis that will grow.
    pub fn edges(&self, encoding: Encoding) -> Dims {
        let mut edges = self.stored_shape(encoding);
        for (edge, &grows) in edges.iter_mut().zip(&self.growing) {
            if grows && encoding == Encoding::Dense {
                *edge = u64::MAX;
            }
        }
        edges
    }

    /// Returns the array's present layout, converted to a format.
    fn layout_in(&self, format: FormatName) -> Layout {
        if format == self.layout.format {
            return self.layout.clone();
        }
        let stored = ArrayMeta {
            shape: self.stored_shape(self.layout.encoding),
            max_shape: None,
            axes: Vec::new(),
            data_type: self.data_type.clone(),
            fill: None,
            layout: self.layout.clone(),
        };
        in_format(
            &stored,
            self.layout.format,
            format,
            self.is_variable,
            self.has_checksum,
        )
    }
}

/// Works out the layout that `request` gives to `array`. `ask_library` is called only to learn what
/// `auto` stands for.
///
/// It does not check that the layout can be written. [`format::check_layout`] does that.
pub fn resolve(
    request: &LayoutRequest,
    array: &ArrayToLayOut,
    ask_library: &dyn Fn(ChunkQuestion) -> Result<LibraryChoice>,
) -> Result<Layout> {
    let format = request.format_for(array.layout.format);
    let own = array.layout_in(format);
    let encoding = request.encoding.unwrap_or(own.encoding);
    let stays_dense_or_sparse = (own.encoding == Encoding::Dense) == (encoding == Encoding::Dense);
    let resolver = Resolver {
        request,
        array,
        ask_library,
        format,
        encoding,
        stored_shape: array.stored_shape(encoding),
        own: stays_dense_or_sparse.then_some(&own),
    };
    let chunks = resolver
        .chunks()
        .map_err(|error| error.within("--chunks"))?;
    let shards = match &chunks {
        Some(chunks) if format.features().shards => resolver
            .shards(chunks)
            .map_err(|error| error.within("--shards"))?,
        _ => None,
    };
    // Within one format, the writer copies the checksum by itself.
    let keeps_checksum = array.has_checksum && chunks.is_some() && format != array.layout.format;
    let codec = match resolver.requested_codec() {
        Some(codec) if keeps_checksum => codec::with_checksum(&codec, format),
        Some(codec) => codec,
        None if chunks.is_none() && format.features().contiguous => Codec::default(),
        None => own.codec.clone(),
    };
    let layout = Layout {
        format,
        encoding,
        chunks,
        shards,
        codec,
        hdf5_page: request.page_for(own.hdf5_page, format),
    };
    Ok(resolver.with_shards_clipped(layout))
}

/// The state of one call of [`resolve`], once the format and the encoding are known.
struct Resolver<'a> {
    request: &'a LayoutRequest,
    array: &'a ArrayToLayOut,
    ask_library: &'a dyn Fn(ChunkQuestion) -> Result<LibraryChoice>,
    format: FormatName,
    encoding: Encoding,
    /// The shape that the new chunks divide.
    stored_shape: Dims,
    /// The array's layout in the new format. It is `None` if a dense array becomes sparse or the
    /// reverse, since the old chunks then mean nothing.
    own: Option<&'a Layout>,
}

impl Resolver<'_> {
    fn is_dense(&self) -> bool {
        self.encoding == Encoding::Dense
    }

    /// Returns the chunks that the user's array has, or `None` if it has none or they cannot stay.
    fn own_chunks(&self) -> Option<&Dims> {
        self.own
            .filter(|_| self.array.has_own_chunks)?
            .chunks
            .as_ref()
    }

    /// Returns the codec that `--codec` asks for, if it was given.
    fn requested_codec(&self) -> Option<Codec> {
        match &self.request.codec {
            LayoutFlag::Absent => None,
            LayoutFlag::Keyword => Some(format::writer(self.format).default_codec()),
            LayoutFlag::Value(codec) => Some(codec.clone()),
        }
    }

    /// Works out the new chunks. `None` means a contiguous array.
    fn chunks(&self) -> Result<Option<Dims>> {
        let requested = if self.is_dense() {
            match &self.request.chunks {
                LayoutFlag::Absent => return Ok(self.default_chunks()),
                LayoutFlag::Keyword => return Ok(None),
                LayoutFlag::Value(shape) if *shape == Shape::AUTO => self.ask(None)?.chunks,
                LayoutFlag::Value(shape) => {
                    let for_unnamed_axes = self.own_chunks().unwrap_or(&self.stored_shape);
                    shape.resolve_named(&self.array.axes, &self.stored_shape, for_unnamed_axes)?
                }
            }
        } else {
            match self.request.sparse_chunks {
                LayoutFlag::Absent => return Ok(self.default_chunks()),
                LayoutFlag::Keyword => return Ok(None),
                LayoutFlag::Value(length) => Dims::from_elem(length, 1),
            }
        };
        // The array's own chunks stay as they are, even if they reach past its end.
        if self.own_chunks() == Some(&requested) {
            return Ok(Some(requested));
        }
        let edges = self.array.edges(self.encoding);
        Ok(Some(
            requested
                .iter()
                .zip(edges)
                .map(|(&length, edge)| length.min(edge))
                .collect(),
        ))
    }

    /// Chooses the chunks when no flag gives any. `None` means a contiguous array.
    fn default_chunks(&self) -> Option<Dims> {
        if let Some(own) = self.own_chunks() {
            return Some(own.clone());
        }
        let needs_chunks = self.requested_codec().is_some_and(|codec| !codec.is_none());
        let usual = match self.own.map(|own| &own.chunks) {
            // A contiguous array stays so, if the format and the codec allow that.
            Some(None) if self.format.features().contiguous && !needs_chunks => return None,
            Some(Some(chunks)) => chunks.clone(),
            _ if self.is_dense() => {
                let value_bytes = self.array.data_type.packed_size().unwrap_or(8).max(1);
                balanced(&self.stored_shape, DEFAULT_CHUNK_BYTES / value_bytes)
            }
            _ => Dims::from_elem(DEFAULT_SPARSE_CHUNK.min(self.stored_shape[0]), 1),
        };
        // Our chunks must divide the requested shards. An error in those is ignored here, since
        // `Self::shards` reports it.
        let mut shards = None;
        if let Some(shape) = self.request.shards.value()
            && self.is_dense()
            && self.format.features().shards
        {
            shards = shape
                .resolve_named(&self.array.axes, &self.stored_shape, &usual)
                .ok();
        }
        Some(dividing_shards(
            &usual,
            shards.as_slice(),
            &self.stored_shape,
        ))
    }

    /// Works out the shards for these chunks. They may still reach past the array's end.
    fn shards(&self, chunks: &[u64]) -> Result<Option<Dims>> {
        let in_whole_chunks = |shards: &[u64]| -> Dims {
            shards
                .iter()
                .zip(chunks)
                .map(|(shard, &chunk)| shard.next_multiple_of(chunk))
                .collect()
        };
        let shape = match &self.request.shards {
            LayoutFlag::Absent => {
                return Ok(self
                    .own
                    .and_then(|own| own.shards.as_deref())
                    .map(in_whole_chunks));
            }
            LayoutFlag::Keyword => return Ok(None),
            LayoutFlag::Value(shape) if *shape == Shape::AUTO => {
                return Ok(self.ask(Some(chunks))?.shards);
            }
            LayoutFlag::Value(shape) => shape,
        };
        if self.is_dense() {
            return shape
                .resolve_named(&self.array.axes, &self.stored_shape, chunks)
                .map(Some);
        }
        if let Some(values) = shape.exact().filter(|lengths| lengths.len() == 1) {
            return Ok(Some(values));
        }
        // A sparse matrix has shards of one axis. So a shape such as 100x50 stands for 5,000
        // values.
        let values = volume(&shape.resolve_named(&self.array.axes, &self.array.shape, &[1, 1])?);
        Ok(Some(in_whole_chunks(&[values.min(self.stored_shape[0])])))
    }

    /// Shortens the shards that reach past the array's end, unless they and their chunks are the
    /// array's own.
    fn with_shards_clipped(&self, layout: Layout) -> Layout {
        let (Some(chunks), Some(shards)) = (&layout.chunks, &layout.shards) else {
            return layout;
        };
        if self
            .own
            .is_some_and(|own| own.chunks == layout.chunks && own.shards == layout.shards)
        {
            return layout;
        }
        let mut edges = self.array.edges(self.encoding);
        for (axis, edge) in edges.iter_mut().enumerate() {
            // The user's `-1` stands for the whole axis. On a growing axis, that gives its present
            // length, which may not be whole chunks. Treating the axis as fixed has it rounded up.
            if !shards[axis].is_multiple_of(chunks[axis]) {
                *edge = self.stored_shape[axis];
            }
        }
        clip_shards(layout, &edges)
    }

    /// Asks h5py or zarr-python what it would choose. Without `chunks` it chooses the chunks, and
    /// with them the shards.
    fn ask(&self, chunks: Option<&[u64]>) -> Result<LibraryChoice> {
        let shape = if self.is_dense() {
            &self.array.whole_shape
        } else {
            &self.stored_shape
        };
        let question = ChunkQuestion {
            format: self.format,
            shape: shape.iter().map(|&length| length.max(1)).collect(),
            // Values that are no numbers count as eight bytes.
            dtype: self
                .array
                .data_type
                .number()
                .unwrap_or(Dtype::F64)
                .to_string(),
            chunks: chunks.map(<[u64]>::to_vec),
            // zarr-python chooses other chunks if it chooses the shards too.
            sharded: self.format.features().shards
                && self.request.shards == LayoutFlag::Value(Shape::AUTO),
        };
        (self.ask_library)(question).map_err(|error| error.within("`auto`"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A float32 array of 100 x 60 in Zarr v2, with chunks of 10 x 60.
    fn array() -> ArrayToLayOut {
        let layout = Layout {
            format: FormatName::Zarr2,
            encoding: Encoding::Dense,
            chunks: Some(Dims::from_slice(&[10, 60])),
            shards: None,
            codec: Codec::from("zstd:3".to_owned()),
            hdf5_page: None,
        };
        ArrayToLayOut {
            shape: Dims::from_slice(&[100, 60]),
            whole_shape: Dims::from_slice(&[100, 60]),
            axes: vec!["time".into(), "x".into()],
            data_type: Dtype::F32.into(),
            stored_values: 500,
            layout,
            has_own_chunks: true,
            growing: Vec::new(),
            is_variable: false,
            has_checksum: false,
        }
    }

    fn shape(text: &str) -> LayoutFlag<Shape> {
        LayoutFlag::Value(text.parse().unwrap())
    }

    fn resolved(request: &LayoutRequest, array: &ArrayToLayOut) -> Layout {
        resolve(request, array, &|_| unreachable!("nothing is `auto`")).unwrap()
    }

    #[test]
    fn zarr_keeps_the_version_that_the_array_has() {
        let request = LayoutRequest {
            format: LayoutFlag::Keyword,
            ..LayoutRequest::default()
        };
        assert_eq!(resolved(&request, &array()), array().layout);
    }

    #[test]
    fn an_axis_that_is_not_named_keeps_its_chunks() {
        let request = LayoutRequest {
            chunks: shape("x=7"),
            ..LayoutRequest::default()
        };
        assert_eq!(resolved(&request, &array()).chunks.unwrap()[..], [10, 7]);
    }

    #[test]
    fn only_a_growing_axis_has_chunks_past_its_end() {
        let request = LayoutRequest {
            chunks: shape("500x500"),
            ..LayoutRequest::default()
        };
        let growing = ArrayToLayOut {
            growing: vec![true, false],
            ..array()
        };
        assert_eq!(resolved(&request, &growing).chunks.unwrap()[..], [500, 60]);
    }

    #[test]
    fn a_new_sparse_matrix_has_no_chunk_longer_than_its_values() {
        let request = LayoutRequest {
            encoding: Some(Encoding::Csc),
            ..LayoutRequest::default()
        };
        assert_eq!(resolved(&request, &array()).chunks.unwrap()[..], [500]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shards_alone_always_give_a_contiguous_array_a_writable_layout(
            lengths in [1u64..5000, 1u64..5000],
            shards in [1u64..6000, 1u64..6000],
        ) {
            let mut array = ArrayToLayOut { shape: lengths[..].into(), has_own_chunks: false, ..array() };
            array.layout = Layout { format: FormatName::Hdf5, chunks: None, codec: Codec::default(), ..array.layout };
            let request = LayoutRequest {
                format: LayoutFlag::Keyword,
                shards: LayoutFlag::Value(shards[..].into()),
                ..LayoutRequest::default()
            };
            prop_assert_eq!(format::check_layout(&resolved(&request, &array), &lengths, Dtype::F32), Ok(()));
        }
    }
}
