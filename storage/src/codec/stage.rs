//! The interface that each codec's file implements: a [`Stage`] that does the work, and a
//! [`Family`] that says what `--codec`, HDF5 and Zarr call it.
//!
//! A *stage* is one step from a chunk's values to its stored bytes, such as a shuffle, a compressor
//! or a checksum. A *family* is one codec's entry in the table that names are looked up in.

use std::ffi::{CStr, c_int};
use std::fmt::Debug;
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use serde_json::Value;

use crate::buffer::Buffer;

/// Why a stage failed, in words that follow its name.
pub(super) type StageError = &'static str;

/// The error of a stage that cannot decode a chunk.
pub(super) const DAMAGED: StageError = "the data is damaged, or larger than the chunk";
/// The error of a stage that cannot encode a chunk.
pub(super) const REFUSED: StageError = "it cannot compress this chunk";

/// A chunk's bytes on their way through the stages. They are copied only when a stage changes them.
pub enum Decoded<'a> {
    /// The bytes are still in the buffer that they were fetched to.
    Fetched(&'a [u8]),
    /// A stage has written the bytes to a new buffer.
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
    /// Makes the data smaller.
    Compressor,
    /// The byte shuffle that `shuffle+` names.
    Shuffle,
    /// Changes the values' bytes, so that they compress better.
    Filter,
    /// Rounds the values, which leaves nothing to undo.
    Rounding,
    /// Changes the order of the bytes in a value, or of the axes in a chunk.
    ByteOrder,
    /// Appends a checksum.
    Checksum,
    /// A stage that we know only by its name, and leave to the format's own library.
    Foreign,
}

/// One step from a chunk's values to its stored bytes.
pub trait Stage: Debug + Send + Sync {
    /// Returns the stage's name in messages, and in the name of a codec that we cannot write.
    fn name(&self) -> &str;

    /// Returns what the stage is for.
    fn role(&self) -> Role {
        Role::Compressor
    }

    /// Decodes `bytes` into `out`, and returns the length. Returns `None` if the data is damaged or
    /// `out` is too short.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize>;

    /// Decodes `bytes` by calling [`Self::decode_into`] with a new buffer. A compressor's buffer has
    /// `room` bytes. A stage overrides this if it needs no copy, or changes the size of the values.
    fn decode<'a>(&self, bytes: Decoded<'a>, room: usize) -> Result<Decoded<'a>, StageError> {
        let is_compressor = self.role() == Role::Compressor;
        let mut out = Buffer::with_len(if is_compressor { room } else { bytes.len() });
        let len = self.decode_into(&bytes, &mut out).ok_or(DAMAGED)?;
        out.truncate(len);
        Ok(Decoded::Made(out))
    }

    /// Returns the decoded length that the data's own header states, if it has one.
    fn claimed_len(&self, _bytes: &[u8]) -> Option<u64> {
        None
    }

    /// Returns the stage's writing half. Returns `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        None
    }

    /// Returns whether the stage is a checksum, or has one built in that is turned on.
    fn has_checksum(&self) -> bool {
        self.role() == Role::Checksum
    }

    /// Returns whether the stage is left out of the codec's name, as byte order and checksums are.
    /// Two arrays that differ only in such a stage count as having the same layout.
    fn is_incidental(&self) -> bool {
        matches!(self.role(), Role::ByteOrder | Role::Checksum)
    }
}

/// The writing half of a stage.
pub trait Encoder: Stage {
    /// Returns the codec that `--codec` names a compressor by. One with settings overrides this.
    fn codec(&self) -> Codec {
        Codec::new(self.name().into(), None)
    }

    /// Encodes into `out`, which is somewhat longer than `bytes`, and returns the length. Returns
    /// `None` if encoding gains nothing, and HDF5 should store the chunk without this stage.
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError>;

    /// Returns the filter ID and the parameters that h5py and hdf5plugin save for this stage, with
    /// chunks of this size.
    fn hdf5_filter(&self, _chunk_bytes: u32) -> Option<(i32, Vec<u32>)> {
        None
    }

    /// Returns the stage's name and settings in Zarr's metadata.
    fn zarr_codec(&self, _version: FormatName) -> Option<(&'static str, Value)> {
        None
    }

    /// Returns a text that is equal for two stages that encode alike. It is `None` unless Zarr v3
    /// has a name for the stage.
    fn signature(&self) -> Option<String> {
        let (name, settings) = self.zarr_codec(FormatName::Zarr3)?;
        Some(format!("{name}{settings}"))
    }

    /// Returns the Python code that asks for this stage: keyword arguments for h5py, or a codec
    /// object for zarr-python. It is empty for a stage that `--codec` cannot name.
    fn python(&self, _format: FormatName) -> String {
        String::new()
    }

    /// Returns the most bytes in a chunk, if the stage has a limit.
    fn chunk_limit(&self) -> Option<u64> {
        None
    }
}

/// A stage of any codec, which threads can share.
pub(crate) type SharedStage = Arc<dyn Stage>;

/// Wraps a stage as the functions of a [`Family`] return it.
#[expect(
    clippy::unnecessary_wraps,
    reason = "it is what a family's functions return"
)]
pub(super) fn some_stage(stage: impl Stage + 'static) -> Option<SharedStage> {
    Some(Arc::new(stage))
}

/// Copies `bytes` to the start of `out`, and returns their length. Returns `None` if `out` is too
/// short.
pub(super) fn copy_into(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    out.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(bytes.len())
}

/// Returns the length of an output buffer, limited to what a C library can count.
pub(super) fn room(out: &[u8]) -> c_int {
    out.len().try_into().unwrap_or(c_int::MAX)
}

/// The levels that `--codec` takes after a name.
pub(super) enum Levels {
    /// The codec has no levels.
    None,
    /// The range of levels, and the default level.
    Within(RangeInclusive<i32>, i32),
}

/// How HDF5 knows a codec.
pub(crate) struct Hdf5Filter {
    /// The filter's registered ID.
    pub id: i32,
    /// The name under which we register the filter with libhdf5.
    pub name: &'static CStr,
    /// Makes the stage from the filter's parameters and the size of a value.
    pub stage: fn(&[u32], usize) -> Option<SharedStage>,
}

/// The names of one codec, with functions that make its stage from each of them. Fill in what
/// applies, and take the rest from [`Family::NONE`].
pub(super) struct Family {
    /// The examples in `--help`, each with its default level.
    pub(super) examples: &'static [&'static str],
    /// Gives the levels for a compressor's name in `--codec`, if the name is this family's.
    pub(super) levels: fn(&str) -> Option<Levels>,
    /// Makes the stage that writes a codec, given the size of a value. `None` unless the codec is
    /// this family's and the format can hold it.
    pub(super) writer: fn(&Codec, usize, FormatName) -> Option<SharedStage>,
    /// The HDF5 filter, if there is one.
    pub(super) hdf5: Option<Hdf5Filter>,
    /// Makes the stage from a Zarr codec's name and settings, and the size of a value. `None`
    /// unless the name is this family's. It serves both v2 and v3.
    pub(super) zarr: fn(&str, &Value, usize) -> Option<SharedStage>,
    /// Suggests a replacement for a codec of this family that we can only read. It takes that
    /// codec's name, and gives the most similar `--codec`.
    pub(super) nearest: fn(&str) -> Option<&'static str>,
}

impl Family {
    /// A family that answers to no name.
    pub(super) const NONE: Self = Self {
        examples: &[],
        levels: |_| None,
        writer: |_, _, _| None,
        hdf5: None,
        zarr: |_, _, _| None,
        nearest: |_| None,
    };
}

/// Returns the parameter of an HDF5 filter at an index, or `default` if there are fewer.
pub(super) fn parameter(parameters: &[u32], index: usize, default: i32) -> i32 {
    parameters.get(index).map_or(default, |&value| value as i32)
}

/// Returns an integer in a Zarr codec's settings, or `default` if it is missing.
pub(super) fn setting(settings: &Value, key: &str, default: i32) -> i32 {
    // Older versions of netCDF put numbers in quotes.
    let quoted = || settings[key].as_str()?.parse().ok();
    settings[key]
        .as_i64()
        .or_else(quoted)
        .map_or(default, |value| value as i32)
}

/// A stage that we know only by its name, and cannot run.
#[derive(Debug)]
pub(super) struct Foreign(pub(super) String);

impl Stage for Foreign {
    fn name(&self) -> &str {
        &self.0
    }

    /// Returns what kind of stage this is, such as a compressor or a checksum.
    fn role(&self) -> Role {
        Role::Foreign
    }

    fn has_checksum(&self) -> bool {
        ["adler32", "crc32", "crc32c", "jenkins_lookup3"].contains(&self.name())
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, _: &[u8], _: &mut [u8]) -> Option<usize> {
        None
    }
}
