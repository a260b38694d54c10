//! What a codec's file provides: a [`Stage`] that does the work, and a [`Family`] that says what
//! flags, HDF5 and Zarr call it.

use std::ffi::CStr;
use std::fmt::Debug;
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use serde_json::Value;

use crate::buffer::Buffer;

/// Why a stage failed, in words that follow its name.
pub(super) type Fault = &'static str;

pub(super) const DAMAGED: Fault = "the data is damaged, or larger than the chunk";
pub(super) const REFUSED: Fault = "it cannot compress this chunk";

/// Bytes that are still where they were fetched to, or that a stage made.
pub enum Decoded<'a> {
    Fetched(&'a [u8]),
    Made(Buffer),
}

impl Deref for Decoded<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Fetched(bytes) => bytes,
            Self::Made(buffer) => buffer,
        }
    }
}

/// What a stage is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Compressor,
    /// The byte shuffle that `shuffle+` names.
    Shuffle,
    /// It changes the values' bytes, so that they compress better.
    Filter,
    /// It rounds the values, which leaves nothing to undo.
    Rounding,
    ByteOrder,
    Checksum,
    /// We know only its name, and leave it to the format's own library.
    Foreign,
}

/// One step from a chunk's values to its stored bytes.
pub trait Stage: Debug + Send + Sync {
    /// Its name in messages, and in the name of a codec that we cannot write.
    fn name(&self) -> &str;

    fn role(&self) -> Role {
        Role::Compressor
    }

    /// Undoes it into `out`, and gives the length. `None` if the data is damaged or `out` is too short.
    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize>;

    /// Undoes it, into at most `room` bytes. A stage that needs no copy replaces this.
    fn decode<'a>(&self, bytes: Decoded<'a>, room: usize) -> Result<Decoded<'a>, Fault> {
        let mut out = Buffer::with_len(if self.role() == Role::Compressor {
            room
        } else {
            bytes.len()
        });
        let len = self.undo(&bytes, &mut out).ok_or(DAMAGED)?;
        out.truncate(len);
        Ok(Decoded::Made(out))
    }

    /// The length that compressed data says it decompresses to.
    fn claimed_len(&self, _bytes: &[u8]) -> Option<u64> {
        None
    }

    /// Its writing half. `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        None
    }

    /// Whether it is a checksum, or was told to add one.
    fn has_checksum(&self) -> bool {
        self.role() == Role::Checksum
    }

    /// Whether a layout that lacks it still counts as the same layout.
    fn is_incidental(&self) -> bool {
        matches!(self.role(), Role::ByteOrder | Role::Checksum)
    }
}

/// The writing half of a stage.
pub trait Encoder {
    /// The codec that `--codec` names it by.
    fn codec(&self) -> Codec;

    /// Encodes into `out`, which is somewhat longer than `bytes`, and gives the length. `None` if
    /// it gains nothing, and HDF5 should store the chunk without it.
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, Fault>;

    /// The filter and the parameters that h5py and hdf5plugin save for it, with chunks of this size.
    fn hdf5_filter(&self, _chunk_bytes: u32) -> Option<(i32, Vec<u32>)> {
        None
    }

    /// Its name and settings in Zarr's metadata.
    fn zarr_codec(&self, _version: FormatName) -> Option<(&'static str, Value)> {
        None
    }

    /// How Python asks for it: keyword arguments for h5py, or a codec object for zarr-python. A stage that
    /// `--codec` cannot name has none.
    fn python(&self, _format: FormatName) -> String {
        String::new()
    }

    /// The most bytes in a chunk, if it has a limit.
    fn chunk_limit(&self) -> Option<u64> {
        None
    }
}

pub(crate) type SharedStage = Arc<dyn Stage>;

#[expect(
    clippy::unnecessary_wraps,
    reason = "it is what a family's functions return"
)]
pub(super) fn found(stage: impl Stage + 'static) -> Option<SharedStage> {
    Some(Arc::new(stage))
}

/// Copies `bytes` to the start of `out`, and gives their length. `None` if `out` is too short.
pub(super) fn copy_into(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    out.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(bytes.len())
}

/// The levels that `--codec` takes after a name.
pub(super) enum Levels {
    None,
    /// The range, and the default.
    Within(RangeInclusive<i32>, i32),
}

pub(crate) struct Hdf5Filter {
    pub id: i32,
    pub name: &'static CStr,
    /// The stage for the filter's parameters, on values of a size.
    pub stage: fn(&[u32], usize) -> Option<SharedStage>,
}

/// One codec's names. Fill in what applies, and take the rest from [`Family::NONE`].
pub(super) struct Family {
    /// How `--help` shows it. Each has its default level.
    pub(super) examples: &'static [&'static str],
    /// The levels of a compressor's name in `--codec`, if the name is this family's.
    pub(super) levels: fn(&str) -> Option<Levels>,
    /// The stage that writes a codec, on values of a size, if the codec is this family's and the format holds it.
    pub(super) writer: fn(&Codec, usize, FormatName) -> Option<SharedStage>,
    pub(super) hdf5: Option<Hdf5Filter>,
    /// The stage for a Zarr codec's name and settings, on values of a size. Those of v2 and v3 are close enough to share.
    pub(super) zarr: fn(&str, &Value, usize) -> Option<SharedStage>,
    /// For a name of this family that we cannot write, the `--codec` that is most like it.
    pub(super) nearest: fn(&str) -> Option<&'static str>,
}

impl Family {
    pub(super) const NONE: Self = Self {
        examples: &[],
        levels: |_| None,
        writer: |_, _, _| None,
        hdf5: None,
        zarr: |_, _, _| None,
        nearest: |_| None,
    };
}

/// One of an HDF5 filter's parameters.
pub(super) fn parameter(parameters: &[u32], place: usize, default: i32) -> i32 {
    parameters.get(place).map_or(default, |&value| value as i32)
}

/// One of a Zarr codec's settings.
pub(super) fn setting(settings: &Value, key: &str, default: i32) -> i32 {
    // Older versions of netCDF put numbers in quotes.
    let quoted = || settings[key].as_str()?.parse().ok();
    settings[key]
        .as_i64()
        .or_else(quoted)
        .map_or(default, |value| value as i32)
}

/// A stage that we know by its name alone.
#[derive(Debug)]
pub(super) struct Foreign(pub(super) String);

impl Stage for Foreign {
    fn name(&self) -> &str {
        &self.0
    }

    fn role(&self) -> Role {
        Role::Foreign
    }

    fn has_checksum(&self) -> bool {
        ["adler32", "crc32", "crc32c", "jenkins_lookup3"].contains(&self.name())
    }

    fn undo(&self, _: &[u8], _: &mut [u8]) -> Option<usize> {
        None
    }
}
