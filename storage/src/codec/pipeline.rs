//! Encodes and decodes a chunk by running all of an array's codec stages in order. A *stage* is one
//! step, such as a shuffle, a compressor or a checksum.

use chunkbench_model::codec::{Codec, CodecStage};
use chunkbench_model::units;

use super::stage::{Decoded, Encoder, Role, SharedStage};
use crate::buffer::Buffer;
use crate::{Error, Result};

/// The stages that turn a chunk's values into its stored bytes, in that order.
#[derive(Clone, Debug, Default)]
pub struct Pipeline(pub Vec<SharedStage>);

impl Pipeline {
    /// Returns the codec that these stages amount to. Byte order and checksums are no part of its
    /// name.
    pub fn codec(&self) -> Codec {
        let mut stages: Vec<&SharedStage> = self
            .0
            .iter()
            .filter(|stage| !stage.is_incidental())
            .collect();
        let shuffle = stages
            .first()
            .is_some_and(|stage| stage.role() == Role::Shuffle);
        if shuffle {
            stages.remove(0);
        }
        let writable = match stages[..] {
            [only] if only.role() == Role::Compressor => only.encoder().map(Encoder::codec),
            _ => None,
        };
        if let Some(codec) = writable {
            return Codec { shuffle, ..codec };
        }
        // HDF5's bitshuffle filter holds a compressor, so one stage here may have two names.
        let names = stages.iter().flat_map(|stage| stage.name().split('+'));
        Codec {
            shuffle,
            stages: names.map(CodecStage::from).collect(),
            ..Codec::default()
        }
    }

    /// Returns whether any stage would detect a damaged chunk.
    pub fn has_checksum(&self) -> bool {
        self.0.iter().any(|stage| stage.has_checksum())
    }

    /// Returns the encoder of each stage that we can write.
    pub fn encoders(&self) -> impl Iterator<Item = &dyn Encoder> {
        self.0.iter().filter_map(|stage| stage.encoder())
    }

    /// Returns a text that is equal for two pipelines only if either can decode the other's chunks.
    /// It is `None` unless Zarr v3 has a name for each stage.
    pub fn signature(&self) -> Option<String> {
        let spell = |stage: &SharedStage| stage.encoder()?.signature();
        self.0.iter().map(spell).collect()
    }

    /// Encodes a chunk. It returns the stored bytes, and HDF5's filter mask: a bit for each stage
    /// that was skipped because it gained nothing.
    pub fn encode(&self, mut bytes: Buffer) -> Result<(Buffer, u32)> {
        let mut skipped = 0;
        for (index, stage) in self.0.iter().enumerate() {
            // The extra room is for data that grows when it is compressed.
            let mut out = Buffer::with_len(bytes.len() + bytes.len() / 128 + 1024);
            let encoder = stage.encoder().ok_or("it can be read, but not written");
            let len = encoder.and_then(|encoder| encoder.encode(&bytes, &mut out));
            match len.map_err(|why| Error::invalid(why).within(stage.name()))? {
                Some(len) => {
                    out.truncate(len);
                    bytes = out;
                }
                None => skipped |= 1 << index,
            }
        }
        Ok((bytes, skipped))
    }

    /// Decodes a chunk, which must come to exactly `len` bytes. `skipped` has a bit for each stage
    /// that was left out when the chunk was written.
    pub fn decode<'a>(&self, stored: &'a [u8], skipped: u32, len: usize) -> Result<Decoded<'a>> {
        // The room beyond `len` is for checksums, and for data that was compressed twice.
        let mut max_len = len + 64;
        let compressors = self
            .0
            .iter()
            .filter(|stage| stage.role() == Role::Compressor);
        if compressors.count() > 1 {
            max_len += len / 8;
        }
        let bytes = self.decode_within(stored, skipped, max_len)?;
        if bytes.len() != len {
            let found = units::count(bytes.len() as u64);
            let len = units::count(len as u64);
            return Err(Error::invalid(format!(
                "it holds {found} bytes instead of {len}"
            )));
        }
        Ok(bytes)
    }

    /// Decodes a chunk whose length is not known. No stage may inflate it to over `max_len` bytes.
    pub fn decode_within<'a>(
        &self,
        stored: &'a [u8],
        skipped: u32,
        max_len: usize,
    ) -> Result<Decoded<'a>> {
        let mut bytes = Decoded::Fetched(stored);
        for (index, stage) in self.0.iter().enumerate().rev() {
            let was_skipped = skipped.checked_shr(index as u32).unwrap_or(0) & 1 == 1;
            if !was_skipped {
                bytes = stage
                    .decode(bytes, max_len)
                    .map_err(|why| Error::invalid(why).within(stage.name()))?;
            }
        }
        Ok(bytes)
    }
}
