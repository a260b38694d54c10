//! The byte shuffle, which puts the first bytes of all values together, then the second ones, and
//! so on, so that they compress better. The loop that swaps the byte order is here too.
//!
//! A *plane* is one byte of every value. Bytes beyond the last whole value stay where they are.

use std::sync::Arc;

use chunkbench_model::format::FormatName;
use serde_json::{Value, json};

use super::stage::{
    Encoder, Family, Hdf5Filter, Role, SharedStage, Stage, StageError, setting, some_stage,
};
use crate::vectorised;

/// The shuffle's ID among HDF5's filters.
const HDF5_FILTER_ID: i32 = 2;
/// Values of an unusual size are shuffled this many at a time, which stay in the processor's cache.
const RUN_VALUES: usize = 256;

/// The entry for the shuffle in the table of codecs.
pub(super) const FAMILY: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: HDF5_FILTER_ID,
        name: c"shuffle",
        stage: |parameters, size| {
            let size = parameters.first().map_or(size, |&stated| stated as usize);
            some_stage(Shuffle(size))
        },
    }),
    zarr: |name, settings, size| {
        if name != "shuffle" {
            return None;
        }
        let stated = setting(settings, "elementsize", 4).max(0) as usize;
        // netCDF writes 0 for the size of the array's values.
        some_stage(Shuffle(if stated == 0 { size } else { stated }))
    },
    ..Family::NONE
};

/// Returns the stage that shuffles values of `size` bytes.
pub(super) fn stage(size: usize) -> SharedStage {
    Arc::new(Shuffle(size))
}

/// The shuffle stage. It holds the size of a value in bytes.
#[derive(Debug)]
struct Shuffle(usize);

impl Stage for Shuffle {
    fn name(&self) -> &'static str {
        "shuffle"
    }

    /// Returns what kind of stage this is, such as a compressor or a checksum.
    fn role(&self) -> Role {
        Role::Shuffle
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        join(bytes, out.get_mut(..bytes.len())?, self.0);
        Some(bytes.len())
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Shuffle {
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        split(bytes, &mut out[..bytes.len()], self.0);
        Ok(Some(bytes.len()))
    }

    /// Returns the filter ID and the parameters that h5py and hdf5plugin save for this stage, with
    /// chunks of this size.
    fn hdf5_filter(&self, _: u32) -> Option<(i32, Vec<u32>)> {
        Some((HDF5_FILTER_ID, vec![self.0 as u32]))
    }

    fn zarr_codec(&self, version: FormatName) -> Option<(&'static str, Value)> {
        let name = if version == FormatName::Zarr3 {
            "numcodecs.shuffle"
        } else {
            "shuffle"
        };
        Some((name, json!({"elementsize": self.0})))
    }

    /// Returns the Python code that asks h5py or zarr-python for this stage, for `tune --emit`.
    fn python(&self, format: FormatName) -> String {
        match format {
            FormatName::Hdf5 => "shuffle=True".into(),
            FormatName::Zarr2 => format!("numcodecs.Shuffle(elementsize={})", self.0),
            _ => format!("zarr.codecs.numcodecs.Shuffle(elementsize={})", self.0),
        }
    }
}

/// Runs a loop that is chosen by the size of a value. Sizes 2, 4 and 8 call `$fixed::<N>`, which
/// the compiler can vectorise. Size 0 or 1 is a plain copy, and any other size evaluates `$other`.
/// Bytes beyond the last whole value are copied as they are.
macro_rules! by_size {
    ($fixed:ident($bytes:ident, $out:ident, $size:ident), $other:expr) => {{
        let whole = $bytes.len() - $bytes.len() % $size.max(1);
        $out[whole..].copy_from_slice(&$bytes[whole..]);
        let $bytes = &$bytes[..whole];
        let $out = &mut $out[..whole];
        match $size {
            0 | 1 => $out.copy_from_slice($bytes),
            2 => $fixed::<2>($bytes, $out),
            4 => $fixed::<4>($bytes, $out),
            8 => $fixed::<8>($bytes, $out),
            _ => $other,
        }
    }};
}

/// Shuffles values of `size` bytes into planes.
fn split(bytes: &[u8], out: &mut [u8], size: usize) {
    by_size!(split_fixed(bytes, out, size), split_any(bytes, out, size));
}

/// Joins planes into values of `size` bytes, which undoes [`split`].
pub(super) fn join(bytes: &[u8], out: &mut [u8], size: usize) {
    by_size!(join_fixed(bytes, out, size), join_any(bytes, out, size));
}

/// Reverses the bytes of each value.
pub(super) fn swap(bytes: &[u8], out: &mut [u8], size: usize) {
    by_size!(
        swap_fixed(bytes, out, size),
        unreachable!("no type has {size} bytes")
    );
}

/// Shuffles values of any size into planes, such as the rows of a table.
fn split_any(bytes: &[u8], out: &mut [u8], size: usize) {
    let count = bytes.len() / size;
    for (number, run) in bytes.chunks(RUN_VALUES * size).enumerate() {
        for (byte, plane) in out.chunks_exact_mut(count).enumerate() {
            let slots = &mut plane[number * RUN_VALUES..];
            for (slot, value) in slots.iter_mut().zip(run.chunks_exact(size)) {
                *slot = value[byte];
            }
        }
    }
}

/// Joins planes into values of any size.
fn join_any(bytes: &[u8], out: &mut [u8], size: usize) {
    let count = bytes.len() / size;
    for (number, run) in out.chunks_mut(RUN_VALUES * size).enumerate() {
        for (byte, plane) in bytes.chunks_exact(count).enumerate() {
            let slots = &plane[number * RUN_VALUES..];
            for (value, slot) in run.chunks_exact_mut(size).zip(slots) {
                value[byte] = *slot;
            }
        }
    }
}

vectorised! {
    /// Shuffles values of `N` bytes into planes.
    fn split_fixed<const N: usize>(bytes: &[u8], out: &mut [u8]) {
        let values = bytes.as_chunks::<N>().0;
        for (byte, plane) in out.chunks_exact_mut(values.len().max(1)).enumerate() {
            for (out, value) in plane.iter_mut().zip(values) {
                let mut wide = [0; 8];
                wide[..N].copy_from_slice(value);
                *out = (u64::from_le_bytes(wide) >> (8 * byte)) as u8;
            }
        }
    }

    /// Joins planes into values of `N` bytes.
    fn join_fixed<const N: usize>(bytes: &[u8], out: &mut [u8]) {
        let values = out.as_chunks_mut::<N>().0;
        let len = values.len();
        let planes: [&[u8]; N] = std::array::from_fn(|byte| &bytes[byte * len..][..len]);
        for place in 0..len {
            for byte in 0..N {
                values[place][byte] = planes[byte][place];
            }
        }
    }

    /// Reverses the bytes of each value of `N` bytes.
    fn swap_fixed<const N: usize>(bytes: &[u8], out: &mut [u8]) {
        for (out, value) in out.as_chunks_mut::<N>().0.iter_mut().zip(bytes.as_chunks::<N>().0) {
            *out = *value;
            out.reverse();
        }
    }
}
