//! Decodes one Blosc 2 chunk.
//!
//! A chunk has a header, the offsets of its blocks, and the blocks. Each block went through filters
//! such as the shuffle, and was then compressed as one *stream*, or as one stream for each byte of
//! a value.

use crate::buffer::Buffer;
use crate::codec::{bitshuffle, blosc, shuffle};

/// The bytes of Blosc 2's long header.
const HEADER_LEN: usize = 32;
/// The flags that mark the long header. In Blosc 1 they would ask for both shuffles at once.
const IS_LONG: u8 = 0b101;
/// The flag for a chunk that is stored without compression.
const IS_RAW: u8 = 0b10;
/// The flag for blocks that are not split into streams.
const IS_ONE_STREAM: u8 = 0b1_0000;
/// The header's last byte for a chunk of zeros. Its other values ask for what hdf5plugin never
/// writes.
const ZEROS: u8 = 0x10;
/// The code of the byte shuffle among the filters.
const SHUFFLE: u8 = 1;
/// The code of the bit shuffle.
const BITSHUFFLE: u8 = 2;
/// The code of the delta filter.
const DELTA: u8 = 3;
/// The code of the filter that truncates floats, which leaves nothing to undo.
const TRUNCATE: u8 = 4;

/// Returns the little-endian `i32` at an offset.
fn read_i32(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Returns the length or offset that is stored at an offset. Returns `None` if it is negative.
fn read_length(bytes: &[u8], at: usize) -> Option<usize> {
    read_i32(bytes, at)?.try_into().ok()
}

/// Fills `out` from the stream that `bytes` begin with, and returns the bytes after that stream.
fn unpack<'a>(bytes: &'a [u8], flags: u8, out: &mut [u8]) -> Option<&'a [u8]> {
    let len = read_i32(bytes, 0)?;
    let rest = &bytes[4..];
    if len <= 0 {
        // The stream is one repeated byte, whose value is minus the length. Unless that is 0, a
        // token follows.
        out.fill(len.unsigned_abs().try_into().ok()?);
        return if len == 0 {
            Some(rest)
        } else {
            rest.strip_prefix(&[1])
        };
    }
    let (stream, rest) = rest.split_at_checked(len as usize)?;
    blosc::decompress_stream(stream, flags >> 5, out).map(|()| rest)
}

/// Undoes the delta filter on a block.
///
/// In a chunk's first block, the filter combined each value by XOR with the value before it. In
/// later blocks, it used the value at the same offset in the first block. `first` is the decoded
/// start of the chunk, and is empty if `block` is the first.
fn undo_delta(first: &[u8], block: &mut [u8], value_size: usize) {
    let step = match value_size {
        1 | 2 | 4 => value_size,
        _ if value_size.is_multiple_of(8) => 8,
        _ => 1,
    };
    let end = block.len() / step * step;
    if first.is_empty() {
        for at in step..end {
            block[at] ^= block[at - step];
        }
    } else {
        for (byte, at) in block.iter_mut().zip(0..end) {
            *byte ^= first[at];
        }
    }
}

/// Decodes a chunk that holds exactly as many bytes as `out`.
pub(super) fn decode(bytes: &[u8], out: &mut [u8]) -> Option<()> {
    let header: &[u8; HEADER_LEN] = bytes.first_chunk()?;
    let flags = header[2];
    let value_size = usize::from(header[3]);
    let block_len = read_length(header, 8)?;
    if flags & IS_LONG != IS_LONG
        || read_length(header, 4)? != out.len()
        || value_size == 0
        || block_len == 0
    {
        return None;
    }
    // The header's last two bytes are flags for special chunks, and both are 0 for an ordinary one.
    match header[30..] {
        [0, ZEROS] => out.fill(0),
        [0, 0] if flags & IS_RAW != 0 => out.copy_from_slice(bytes[HEADER_LEN..].get(..out.len())?),
        [0, 0] => {
            for (place, start) in (0..out.len()).step_by(block_len).enumerate() {
                let (before, rest) = out.split_at_mut(start);
                let len = block_len.min(rest.len());
                let streams = if flags & IS_ONE_STREAM == 0 && len == block_len {
                    value_size
                } else {
                    1
                };
                if !len.is_multiple_of(streams) {
                    return None;
                }
                let offset = read_length(bytes, HEADER_LEN + 4 * place)?;
                let mut stored = bytes.get(offset..)?;
                for stream in rest[..len].chunks_mut(len / streams) {
                    stored = unpack(stored, flags, stream)?;
                }
                undo_filters(header, before, &mut rest[..len])?;
            }
        }
        _ => return None,
    }
    Some(())
}

/// Undoes the header's filters on one block, last filter first. `before` is the part of the chunk
/// that has been decoded.
fn undo_filters(header: &[u8; HEADER_LEN], before: &[u8], block: &mut [u8]) -> Option<()> {
    let value_size = usize::from(header[3]);
    // The header has six slots for filters, and a setting for each. The code 0 is an empty slot.
    for (&filter, &setting) in header[16..22].iter().zip(&header[24..30]).rev() {
        match (filter, setting) {
            (0 | TRUNCATE, _) => {}
            (SHUFFLE, 0) => shuffle::join(&Buffer::copy_of(block), block, value_size),
            (BITSHUFFLE, 0) => bitshuffle::join(&Buffer::copy_of(block), block, value_size)?,
            (DELTA, 0) => undo_delta(before, block, value_size),
            _ => return None,
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_bytes_panic(
            flags: u8, value_size in 0u8..10, block_len in 0u8..70, filter in 0u8..6, first in 30u8..44,
            body in prop::collection::vec(prop_oneof![Just(0u8), Just(0u8), 0u8..64, any::<u8>()], 0..200),
        ) {
            let mut bytes = [&[0; HEADER_LEN][..], &[first, 0, 0, 0, first, 0, 0, 0], &body].concat();
            bytes[2] = flags | IS_LONG;
            bytes[3] = value_size;
            bytes[4] = 64;
            bytes[8] = block_len;
            bytes[21] = filter;
            let _ = decode(&bytes, &mut [0; 64]);
            prop_assert_eq!(decode(&bytes, &mut [0; 63]), None);
        }
    }
}
