//! One Blosc 2 chunk: a header, the places of its blocks, and the blocks, each filtered and then compressed in streams.

use crate::buffer::Buffer;
use crate::codec::{bitshuffle, blosc, shuffle};

const HEADER_LEN: usize = 32;
/// Bits of the header's flags. Both shuffles together mark Blosc 2's long header.
const IS_LONG: u8 = 0b101;
const IS_RAW: u8 = 0b10;
const IS_ONE_STREAM: u8 = 0b1_0000;
/// The header's last byte for a chunk of zeros. Its other values ask for what hdf5plugin never writes.
const ZEROS: u8 = 0x10;
/// The codes of the filters. Truncating leaves nothing to undo.
const SHUFFLE: u8 = 1;
const BITSHUFFLE: u8 = 2;
const DELTA: u8 = 3;
const TRUNCATE: u8 = 4;

fn number(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn length(bytes: &[u8], at: usize) -> Option<usize> {
    number(bytes, at)?.try_into().ok()
}

/// Fills `out` from the stream that `bytes` begin with, and gives what follows it.
fn unpack<'a>(bytes: &'a [u8], flags: u8, out: &mut [u8]) -> Option<&'a [u8]> {
    let (len, rest) = (number(bytes, 0)?, &bytes[4..]);
    if len <= 0 {
        // A run of one byte. Unless that is 0, a token follows.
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

/// The first block holds the difference of each value from the one before, and the others that from the first block.
fn undo_delta(first: &[u8], block: &mut [u8], size: usize) {
    let step = match size {
        1 | 2 | 4 => size,
        _ if size.is_multiple_of(8) => 8,
        _ => 1,
    };
    for at in if first.is_empty() { step } else { 0 }..block.len() / step * step {
        block[at] ^= if first.is_empty() {
            block[at - step]
        } else {
            first[at]
        };
    }
}

/// Decodes a chunk that holds exactly as many bytes as `out`.
pub(super) fn decode(bytes: &[u8], out: &mut [u8]) -> Option<()> {
    let header: &[u8; HEADER_LEN] = bytes.first_chunk()?;
    let (flags, size, block_len) = (header[2], usize::from(header[3]), length(header, 8)?);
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
                let mut stored = bytes
                    .get(length(bytes, HEADER_LEN + 4 * place)?..)
                    .filter(|_| len % streams == 0)?;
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

/// `before` is what has been decoded of the chunk.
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
            (bytes[2], bytes[3], bytes[4], bytes[8], bytes[21]) = (flags | IS_LONG, size, 64, block_len, filter);
            let _ = decode(&bytes, &mut [0; 64]);
            prop_assert_eq!(decode(&bytes, &mut [0; 63]), None);
        }
    }
}
