//! Codecs: their names, and how they encode and decode a chunk.

mod bitshuffle;
mod ffi;
mod name;
mod shuffle;
mod stage;

use std::ops::Deref;

use chunkbench_report::units;

use crate::buffer::Buffer;
use crate::dtype::Dtype;
use crate::{Error, Result};

pub(crate) use bitshuffle::Bitshuffle;
pub(crate) use name::{Blosc, BloscShuffle, Codec, Compressor};
pub(crate) use stage::Stage;

/// Bytes that are still where they were fetched to, or that a stage made.
pub(crate) enum Decoded<'a> {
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

/// The stages that turn a chunk's values into its stored bytes, in that order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pipeline(pub(crate) Vec<Stage>);

impl Pipeline {
    /// The stages of a codec that we can write. gzip has a zlib header in HDF5, and its own in Zarr.
    pub(crate) fn new(codec: &Codec, dtype: Dtype, gzip: fn(i32) -> Stage) -> Self {
        let compressor = match codec.compressor {
            Compressor::None | Compressor::Other(_) => None,
            Compressor::Gzip(level) => Some(gzip(level)),
            Compressor::Zstd(level) => Some(Stage::Zstd(level)),
            Compressor::Blosc(blosc) => Some(Stage::Blosc(blosc, dtype.size())),
            Compressor::Lzf => Some(Stage::Lzf),
            Compressor::Lz4 => Some(Stage::Lz4Blocks),
        };
        Self(codec.shuffle.then(|| Stage::Shuffle(dtype.size())).into_iter().chain(compressor).collect())
    }

    /// The codec that these stages amount to. Byte order and checksums are no part of its name.
    pub(crate) fn codec(&self) -> Codec {
        let mut stages: Vec<&Stage> = self.0.iter().filter(|stage| !stage.is_incidental()).collect();
        let shuffle = matches!(stages.first(), Some(Stage::Shuffle(_)));
        stages.drain(..usize::from(shuffle));
        let compressor = match stages[..] {
            [] => Compressor::None,
            [&Stage::Gzip(level) | &Stage::Zlib(level)] if (0..=9).contains(&level) => Compressor::Gzip(level),
            [&Stage::Zstd(level)] => Compressor::Zstd(if level == 0 { 3 } else { level }),
            [&Stage::Blosc(blosc, _)] => Compressor::Blosc(blosc),
            [Stage::Lzf] => Compressor::Lzf,
            [Stage::Lz4Blocks] => Compressor::Lz4,
            _ => Compressor::Other(stages.iter().map(|stage| stage.name()).collect::<Vec<_>>().join("+")),
        };
        Codec { shuffle, compressor }
    }

    /// The stored bytes of a chunk, and a bit for each stage that was left out as useless.
    pub(crate) fn encode(&self, mut bytes: Buffer) -> Result<(Buffer, u32)> {
        let mut skipped = 0;
        for (place, stage) in self.0.iter().enumerate() {
            match stage.encode(&bytes).map_err(|why| Error::invalid(why).within(stage.name()))? {
                Some(encoded) => bytes = encoded,
                None => skipped |= 1 << place,
            }
        }
        Ok((bytes, skipped))
    }

    /// The values of a chunk, which must come to exactly `len` bytes.
    pub(crate) fn decode<'a>(&self, stored: &'a [u8], skipped: u32, len: usize) -> Result<Decoded<'a>> {
        // The room beyond `len` is for checksums, and for data that was compressed twice.
        let room = len + 64 + if self.0.iter().filter(|stage| stage.compresses()).count() > 1 { len / 8 } else { 0 };
        let bytes = self.decode_within(stored, skipped, room)?;
        if bytes.len() != len {
            let (found, len) = (units::count(bytes.len() as u64), units::count(len as u64));
            return Err(Error::invalid(format!("it holds {found} bytes instead of {len}")));
        }
        Ok(bytes)
    }

    /// Undoes the stages, none of which may inflate to over `room` bytes.
    pub(crate) fn decode_within<'a>(&self, stored: &'a [u8], skipped: u32, room: usize) -> Result<Decoded<'a>> {
        let mut bytes = Decoded::Fetched(stored);
        for (place, stage) in self.0.iter().enumerate().rev() {
            if skipped.checked_shr(place as u32).unwrap_or(0) & 1 == 0 {
                bytes = stage.decode(bytes, room).map_err(|why| Error::invalid(why).within(stage.name()))?;
            }
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn pipelines() -> impl Iterator<Item = Pipeline> {
        let names = ["none", "shuffle", "gzip", "shuffle+zstd", "blosc-lz4", "blosc-zstd-bitshuffle", "lzf", "lz4"];
        names.into_iter().map(|name| Pipeline::new(&name.parse().unwrap(), Dtype::F32, Stage::Zlib))
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn decoding_undoes_encoding(values in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 1..600)) {
            for pipeline in pipelines() {
                let (stored, skipped) = pipeline.encode(Buffer::copy_of(&values)).unwrap();
                prop_assert_eq!(&*pipeline.decode(&stored, skipped, values.len()).unwrap(), &values[..]);
            }
        }

        #[test]
        fn damage_never_gives_another_length(place in 0usize..40, byte: u8, cut in 0usize..40) {
            for pipeline in pipelines() {
                let (mut stored, _) = pipeline.encode(Buffer::copy_of(&[7; 400])).unwrap();
                let place = place % stored.len();
                stored[place] = byte;
                let decoded = pipeline.decode(&stored[..stored.len().saturating_sub(cut)], 0, 400);
                prop_assert!(decoded.map_or(true, |bytes| bytes.len() == 400));
            }
        }
    }

    #[test]
    fn a_chunk_cannot_inflate_past_its_size() {
        for pipeline in pipelines() {
            let (stored, _) = pipeline.encode(Buffer::copy_of(&vec![0; 1 << 20])).unwrap();
            assert!(pipeline.decode(&stored, 0, 100).is_err(), "{pipeline:?}");
        }
    }
}
