//! Four bytes after a chunk that show whether it is damaged.

use std::sync::Arc;

use chunkbench_model::codec::CodecStage;
use chunkbench_model::codec::{Checksum as Kind, Codec};
use chunkbench_model::format::FormatName;
use serde_json::{Value, json};

use super::stage::{
    DAMAGED, Decoded, Encoder, Family, Fault, Hdf5Filter, Role, SharedStage, Stage, copy_into,
    found,
};
use crate::Error;

const FLETCHER32_ID: i32 = 3;

pub(super) const CRC32C: Family = Family {
    zarr: |name, settings, _| {
        found(Checksum("crc32c", crc32c::crc32c))
            .filter(|_| name == "crc32c" && settings["location"] != "start")
    },
    ..Family::NONE
};

pub(super) const FLETCHER32: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: FLETCHER32_ID,
        name: c"fletcher32",
        stage: |_, _| found(Checksum("fletcher32", fletcher32)),
    }),
    zarr: |name, _, _| found(Checksum("fletcher32", fletcher32)).filter(|_| name == "fletcher32"),
    ..Family::NONE
};

/// The stage that writes a checksum. It fails if the format lacks that one.
pub(super) fn writer(kind: Kind, format: FormatName) -> crate::Result<SharedStage> {
    match (kind, format) {
        (Kind::Crc32c, FormatName::Hdf5) => {
            Err(Error::invalid("hdf5 cannot hold the checksum crc32c")
                .with_fix("end the codec with +fletcher32"))
        }
        (Kind::Crc32c, _) => Ok(Arc::new(Checksum("crc32c", crc32c::crc32c))),
        (Kind::Fletcher32, _) => Ok(Arc::new(Checksum("fletcher32", fletcher32))),
    }
}

/// The codec with a format's usual checksum, unless it has one already.
pub fn with_checksum(codec: &Codec, format: FormatName) -> Codec {
    let usual = match format {
        FormatName::Zarr3 => Some(Kind::Crc32c),
        // Both frames of deflate end with a checksum, and TensorStore reads no separate one in v2.
        FormatName::Zarr2
            if matches!(
                codec.compressor(),
                Some(CodecStage::Gzip | CodecStage::Zlib)
            ) =>
        {
            None
        }
        FormatName::Zarr2 | FormatName::Hdf5 => Some(Kind::Fletcher32),
    };
    Codec {
        checksum: codec.checksum.or(usual),
        ..codec.clone()
    }
}

/// Its name, and how it is computed.
#[derive(Debug)]
struct Checksum(&'static str, fn(&[u8]) -> u32);

impl Checksum {
    /// The bytes before the checksum, if it matches them.
    fn body<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], Fault> {
        let (body, stored) = bytes.split_last_chunk().ok_or(DAMAGED)?;
        if self.1(body) == u32::from_le_bytes(*stored) {
            Ok(body)
        } else {
            Err("the checksum does not match")
        }
    }
}

impl Stage for Checksum {
    fn name(&self) -> &str {
        self.0
    }

    fn role(&self) -> Role {
        Role::Checksum
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        copy_into(self.body(bytes).ok()?, out)
    }

    fn decode<'a>(&self, bytes: Decoded<'a>, _: usize) -> Result<Decoded<'a>, Fault> {
        Ok(match bytes {
            Decoded::Fetched(bytes) => Decoded::Fetched(self.body(bytes)?),
            Decoded::Made(mut buffer) => {
                buffer.truncate(self.body(&buffer)?.len());
                Decoded::Made(buffer)
            }
        })
    }

    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Checksum {
    fn codec(&self) -> Codec {
        Codec::default()
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, Fault> {
        let (body, rest) = out.split_at_mut(bytes.len());
        body.copy_from_slice(bytes);
        rest[..4].copy_from_slice(&self.1(bytes).to_le_bytes());
        Ok(Some(bytes.len() + 4))
    }

    fn hdf5_filter(&self, _: u32) -> Option<(i32, Vec<u32>)> {
        (self.0 == "fletcher32").then_some((FLETCHER32_ID, Vec::new()))
    }

    fn zarr_codec(&self, version: FormatName) -> Option<(&'static str, Value)> {
        let is_extension = version == FormatName::Zarr3 && self.0 == "fletcher32";
        Some((
            if is_extension {
                "numcodecs.fletcher32"
            } else {
                self.0
            },
            json!({}),
        ))
    }

    fn python(&self, format: FormatName) -> String {
        let code = match (format, self.0) {
            (FormatName::Hdf5, _) => "fletcher32=True",
            (FormatName::Zarr2, "crc32c") => "numcodecs.CRC32C()",
            (FormatName::Zarr2, _) => "numcodecs.Fletcher32()",
            (FormatName::Zarr3, "crc32c") => "zarr.codecs.Crc32cCodec()",
            (FormatName::Zarr3, _) => "{\"name\": \"numcodecs.fletcher32\", \"configuration\": {}}",
        };
        code.to_owned()
    }
}

/// HDF5's variant: big-endian 16-bit words, and sums that are 65535 rather than 0.
fn fletcher32(bytes: &[u8]) -> u32 {
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
    let (mut low, mut high) = (0, 0);
    for run in bytes.chunks(1 << 16) {
        for word in run.chunks(2) {
            low += u64::from(u16::from_be_bytes([
                word[0],
                word.get(1).copied().unwrap_or(0),
            ]));
            high += low;
        }
        (low, high) = (fold(low), fold(high));
    }
    (high << 16 | low) as u32
}
