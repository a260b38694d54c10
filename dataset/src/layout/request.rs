//! The layout that the user asks for with flags such as `--chunks` and `--codec`, where each flag
//! has one value.

use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::Shape;
use chunkbench_storage::format;
use serde::{Deserialize, Serialize};

/// The value of one layout flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum LayoutFlag<T> {
    /// The flag was not given, so the array keeps what it has.
    #[default]
    Absent,
    /// The flag was given with its keyword: a special word in place of a value, as in
    /// `--shards none`.
    Keyword,
    /// Any other value.
    Value(T),
}

impl<T> LayoutFlag<T> {
    /// Returns the value, unless the flag is absent or has its keyword.
    pub fn value(&self) -> Option<&T> {
        if let Self::Value(value) = self {
            Some(value)
        } else {
            None
        }
    }

    /// Returns whether the flag was given at all.
    pub fn is_given(&self) -> bool {
        !matches!(self, Self::Absent)
    }
}

/// Makes a flag that was given. `None` stands for its keyword.
impl<T> From<Option<T>> for LayoutFlag<T> {
    fn from(given: Option<T>) -> Self {
        given.map_or(Self::Keyword, Self::Value)
    }
}

/// The layout that the user asks for. The default asks for no change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LayoutRequest {
    /// `--format`. Its keyword is `zarr`, with no version.
    pub format: LayoutFlag<FormatName>,
    /// `--zarr-format`: the version that `zarr` stands for.
    pub zarr_format: Option<FormatName>,
    /// `--encoding`.
    pub encoding: Option<Encoding>,
    /// `--chunks`, for a dense layout. Its keyword is `contiguous`.
    pub chunks: LayoutFlag<Shape>,
    /// `--sparse-chunks`, for a sparse layout. Its keyword is `contiguous`.
    pub sparse_chunks: LayoutFlag<u64>,
    /// `--shards`. Its keyword is `none`.
    pub shards: LayoutFlag<Shape>,
    /// `--codec`. Its keyword is `default`, for the format's usual codec.
    pub codec: LayoutFlag<Codec>,
    /// `--hdf5-page`. Its keyword is `none`.
    pub hdf5_page: LayoutFlag<u64>,
}

impl LayoutRequest {
    /// Returns the Zarr version that `--format zarr` stands for. `--zarr-format` decides first.
    /// Otherwise a Zarr dataset keeps the version that it has, which is `own`, and any other gets
    /// v3.
    pub fn zarr_version(&self, own: Option<FormatName>) -> FormatName {
        self.zarr_format
            .or(own.filter(|own| own.is_zarr()))
            .unwrap_or(FormatName::Zarr3)
    }

    /// Returns the format to write, for a dataset whose present format is `own`.
    pub fn format_for(&self, own: FormatName) -> FormatName {
        match self.format {
            LayoutFlag::Value(format) => format,
            LayoutFlag::Keyword => self.zarr_version(Some(own)),
            LayoutFlag::Absent => format::writer(own).name(),
        }
    }

    /// Returns the HDF5 page size to write in `format`, or `None` for no pages. `own` is the file's
    /// present page size.
    pub fn page_for(&self, own: Option<u64>, format: FormatName) -> Option<u64> {
        match self.hdf5_page {
            _ if !format.features().pages => None,
            LayoutFlag::Value(page) => Some(page),
            LayoutFlag::Keyword => None,
            LayoutFlag::Absent => own,
        }
    }

    /// Returns whether the request changes the layout of single arrays. The format and the page
    /// size do not count, since they belong to the whole dataset.
    pub(crate) fn changes_arrays(&self) -> bool {
        self.encoding.is_some()
            || self.chunks.is_given()
            || self.sparse_chunks.is_given()
            || self.shards.is_given()
            || self.codec.is_given()
    }
}
