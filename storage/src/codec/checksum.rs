//! The checksums CRC-32C and Fletcher-32: four bytes after a chunk that show whether it is damaged.

use std::sync::Arc;

use chunkbench_model::codec::{Checksum, Codec, CodecStage};
use chunkbench_model::format::FormatName;
use serde_json::{Value, json};

use super::stage::{
    DAMAGED, Decoded, Encoder, Family, Hdf5Filter, Role, SharedStage, Stage, StageError, copy_into,
    some_stage,
};
use crate::Error;

/// The ID of Fletcher-32 among HDF5's filters.
const FLETCHER32_ID: i32 = 3;

/// The entry for CRC-32C in the table of codecs. Only Zarr has it.
pub(super) const CRC32C: Family = Family {
    zarr: |name, settings, _| {
        if name != "crc32c" || settings["location"] == "start" {
            return None;
        }
        some_stage(ChecksumStage(Checksum::Crc32c))
    },
    ..Family::NONE
};

/// The entry for Fletcher-32 in the table of codecs.
pub(super) const FLETCHER32: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: FLETCHER32_ID,
        name: c"fletcher32",
        stage: |_, _| some_stage(ChecksumStage(Checksum::Fletcher32)),
    }),
    zarr: |name, _, _| match name {
        "fletcher32" => some_stage(ChecksumStage(Checksum::Fletcher32)),
        _ => None,
    },
    ..Family::NONE
};

/// Returns the stage that writes a checksum. It fails if the format lacks that checksum.
pub(super) fn writer(checksum: Checksum, format: FormatName) -> crate::Result<SharedStage> {
    if checksum == Checksum::Crc32c && format == FormatName::Hdf5 {
        return Err(Error::invalid("hdf5 cannot hold the checksum crc32c")
            .with_fix("end the codec with +fletcher32"));
    }
    Ok(Arc::new(ChecksumStage(checksum)))
}

/// Returns the codec with a format's usual checksum, unless it has one already.
pub fn with_checksum(codec: &Codec, format: FormatName) -> Codec {
    let is_deflate = matches!(
        codec.compressor(),
        Some(CodecStage::Gzip | CodecStage::Zlib)
    );
    let usual = match format {
        FormatName::Zarr3 => Some(Checksum::Crc32c),
        // gzip and zlib end with their own checksum, and TensorStore reads no separate one in v2.
        FormatName::Zarr2 if is_deflate => None,
        _ => Some(Checksum::Fletcher32),
    };
    Codec {
        checksum: codec.checksum.or(usual),
        ..codec.clone()
    }
}

/// The stage that appends a checksum to a chunk, and checks it when the chunk is read.
#[derive(Debug)]
struct ChecksumStage(Checksum);

impl ChecksumStage {
    /// Returns the checksum of these bytes, as it is stored.
    fn compute(&self, bytes: &[u8]) -> [u8; 4] {
        let sum = match self.0 {
            Checksum::Crc32c => crc32c::crc32c(bytes),
            Checksum::Fletcher32 => fletcher32(bytes),
        };
        sum.to_le_bytes()
    }

    /// Returns the bytes before the checksum. It fails if the checksum does not match them.
    fn verified_body<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], StageError> {
        let (body, stored) = bytes.split_last_chunk::<4>().ok_or(DAMAGED)?;
        if self.compute(body) == *stored {
            Ok(body)
        } else {
            Err("the checksum does not match")
        }
    }
}

impl Stage for ChecksumStage {
    fn name(&self) -> &'static str {
        match self.0 {
            Checksum::Crc32c => "crc32c",
            Checksum::Fletcher32 => "fletcher32",
        }
    }

    /// Returns what kind of stage this is, such as a compressor or a checksum.
    fn role(&self) -> Role {
        Role::Checksum
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        copy_into(self.verified_body(bytes).ok()?, out)
    }

    /// Decodes a whole chunk for a caller that has no buffer for it, and says why if that fails.
    fn decode<'a>(&self, bytes: Decoded<'a>, _: usize) -> Result<Decoded<'a>, StageError> {
        Ok(match bytes {
            Decoded::Fetched(bytes) => Decoded::Fetched(self.verified_body(bytes)?),
            Decoded::Made(mut buffer) => {
                buffer.truncate(self.verified_body(&buffer)?.len());
                Decoded::Made(buffer)
            }
        })
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for ChecksumStage {
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        let (body, rest) = out.split_at_mut(bytes.len());
        body.copy_from_slice(bytes);
        rest[..4].copy_from_slice(&self.compute(bytes));
        Ok(Some(bytes.len() + 4))
    }

    /// Returns the filter ID and the parameters that h5py and hdf5plugin save for this stage, with
    /// chunks of this size.
    fn hdf5_filter(&self, _: u32) -> Option<(i32, Vec<u32>)> {
        (self.0 == Checksum::Fletcher32).then_some((FLETCHER32_ID, Vec::new()))
    }

    fn zarr_codec(&self, version: FormatName) -> Option<(&'static str, Value)> {
        let name = match self.0 {
            Checksum::Crc32c => "crc32c",
            Checksum::Fletcher32 if version == FormatName::Zarr3 => "numcodecs.fletcher32",
            Checksum::Fletcher32 => "fletcher32",
        };
        Some((name, json!({})))
    }

    /// Returns the Python code that asks h5py or zarr-python for this stage, for `tune --emit`.
    fn python(&self, format: FormatName) -> String {
        let code = match (format, self.0) {
            (FormatName::Hdf5, _) => "fletcher32=True",
            (FormatName::Zarr2, Checksum::Crc32c) => "numcodecs.CRC32C()",
            (FormatName::Zarr2, _) => "numcodecs.Fletcher32()",
            (_, Checksum::Crc32c) => "zarr.codecs.Crc32cCodec()",
            _ => "{\"name\": \"numcodecs.fletcher32\", \"configuration\": {}}",
        };
        code.to_owned()
    }
}

/// Computes Fletcher-32 as HDF5 does. The words are big-endian and have 16 bits. A sum that is a
/// nonzero multiple of 65535 is reduced to 65535, and not to 0.
fn fletcher32(bytes: &[u8]) -> u32 {
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
    let mut low = 0;
    let mut high = 0;
    // The sums are folded after each run, before they can overflow.
    for run in bytes.chunks(1 << 16) {
        for word in run.chunks(2) {
            low += u64::from(u16::from_be_bytes([
                word[0],
                word.get(1).copied().unwrap_or(0),
            ]));
            high += low;
        }
        low = fold(low);
        high = fold(high);
    }
    (high << 16 | low) as u32
}
