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

/// The little-endian `i32` at an offset.
fn number(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The length or offset that is stored at an offset. `None` if it is negative.
fn length(bytes: &[u8], at: usize) -> Option<usize> {
    number(bytes, at)?.try_into().ok()
}

/// Fills `out` from the stream that `bytes` begin with, and returns the bytes after that stream.
fn unpack<'a>(bytes: &'a [u8], flags: u8, out: &mut [u8]) -> Option<&'a [u8]> {
    let len = number(bytes, 0)?;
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

/// Undoes the delta filter on a block. In the first block each value was combined by XOR with the
/// one before, and in the others with the value at the same place in the first block. `first`
/// begins with the decoded first block, and is empty if `block` is that one.
fn undo_delta(first: &[u8], block: &mut [u8], size: usize) {
    let step = match size {
        1 | 2 | 4 => size,
        _ if size.is_multiple_of(8) => 8,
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
    let size = usize::from(header[3]);
    let block_len = length(header, 8)?;
    if flags & IS_LONG != IS_LONG || length(header, 4)? != out.len() || size == 0 || block_len == 0
    {
        return None;
    }
    match header[30..] {
        [0, ZEROS] => out.fill(0),
        [0, 0] if flags & IS_RAW != 0 => out.copy_from_slice(bytes[HEADER_LEN..].get(..out.len())?),
        [0, 0] => {
            for (place, start) in (0..out.len()).step_by(block_len).enumerate() {
                let (before, rest) = out.split_at_mut(start);
                let len = block_len.min(rest.len());
                let streams = if flags & IS_ONE_STREAM == 0 && len == block_len {
                    size
                } else {
                    1
                };
                if !len.is_multiple_of(streams) {
                    return None;
                }
                let offset = length(bytes, HEADER_LEN + 4 * place)?;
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
    let size = usize::from(header[3]);
    for (&filter, &setting) in header[16..22].iter().zip(&header[24..30]).rev() {
        match (filter, setting) {
            (0 | TRUNCATE, _) => {}
            (SHUFFLE, 0) => shuffle::join(&Buffer::copy_of(block), block, size),
            (BITSHUFFLE, 0) => bitshuffle::join(&Buffer::copy_of(block), block, size)?,
            (DELTA, 0) => undo_delta(before, block, size),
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
            flags: u8, size in 0u8..10, block_len in 0u8..70, filter in 0u8..6, first in 30u8..44,
            body in prop::collection::vec(prop_oneof![Just(0u8), Just(0u8), 0u8..64, any::<u8>()], 0..200),
        ) {
            let mut bytes = [&[0; HEADER_LEN][..], &[first, 0, 0, 0, first, 0, 0, 0], &body].concat();
            bytes[2] = flags | IS_LONG;
            bytes[3] = size;
            bytes[4] = 64;
            bytes[8] = block_len;
            bytes[21] = filter;
            let _ = decode(&bytes, &mut [0; 64]);
            prop_assert_eq!(decode(&bytes, &mut [0; 63]), None);
        }
    }
}
