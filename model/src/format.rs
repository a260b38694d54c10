//! The file formats, and what each of them can do.

use crate::enum_of_words;

enum_of_words! {
    /// The format of a dataset.
    pub FormatName, "format" {
        Hdf5 = "hdf5" | "h5ad",
        Zarr2 = "zarr2",
        Zarr3 = "zarr3",
        Netcdf3 = "netcdf3",
    }
}

/// What a format can do. Code outside `chunkbench_storage::format` looks at these features, rather
/// than at the format's name.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Features {
    /// We can write the format. A format that is only read has none of the features below, except
    /// `one_file`.
    pub writable: bool,
    /// A dataset is one file, which one process writes from start to end. Otherwise each chunk or
    /// shard is an object.
    pub one_file: bool,
    /// An array may have no chunks.
    pub contiguous: bool,
    /// An array may have shards.
    pub shards: bool,
    /// A file may be divided into pages.
    pub pages: bool,
    /// An array states how long each axis may become, and no chunk is longer. Otherwise every axis
    /// can grow.
    pub max_shape: bool,
    /// An attribute has a type and a shape, as an array has. Otherwise it is JSON.
    pub typed_attributes: bool,
    /// A node may be a link to another, also in another file.
    pub links: bool,
}

impl FormatName {
    /// Returns what the format can do.
    pub fn features(self) -> Features {
        if self.is_zarr() {
            return Features {
                writable: true,
                shards: self == Self::Zarr3,
                ..Features::default()
            };
        }
        if self == Self::Hdf5 {
            return Features {
                writable: true,
                one_file: true,
                contiguous: true,
                shards: false,
                pages: true,
                max_shape: true,
                typed_attributes: true,
                links: true,
            };
        }
        // Any other format is one that we only read.
        Features {
            one_file: true,
            ..Features::default()
        }
    }

    /// Returns whether the format is Zarr, in either version.
    pub fn is_zarr(self) -> bool {
        matches!(self, Self::Zarr2 | Self::Zarr3)
    }
}
