//! Codecs: their names, and how they encode and decode a chunk.

mod name;

pub(crate) use name::{Blosc, BloscShuffle, Codec, Compressor};
