//! Helpers for Zarr chunks of any type: copying values between a chunk and a box of the array, and
//! converting values to and from the bytes that the codecs take.
//!
//! A box, or region, is a rectangular part of an array: one range for each axis. Packed values have
//! a fixed size, and lie side by side as little-endian bytes with no padding. A stage is one step
//! of encoding a chunk, such as a shuffle or a compressor. A pipeline is a list of stages.

use std::ops::Range;

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::grid::{extent, unravel};
use chunkbench_model::layout::MAX_CHUNK_BYTES;
use chunkbench_model::shape::{Dims, strides, volume};

use super::data_type::swap;
use crate::buffer::Buffer;
use crate::codec::{Decoded, Pipeline};
use crate::{Error, Result};

/// The most bytes that a chunk of texts may take at any step of its codecs, as in numcodecs.
pub(super) const MAX_TEXT_BYTES: u64 = MAX_CHUNK_BYTES / 2;

/// The highest ratio that gzip can reach. A chunk that fails to decode with this much room is
/// damaged, rather than too large.
const MOST_INFLATION: u64 = 1032;

/// Returns `count` copies of one value, such as a fill value.
pub(super) fn repeated(value: &[u8], data_type: &DataType, count: u64) -> Values {
    match data_type.packed_size() {
        Some(_) => Values::Packed(value.repeat(count as usize)),
        None => Values::Each(vec![Value::from_bytes(value); count as usize]),
    }
}

/// Returns the distance between neighbours along each axis of a chunk that stores its axes in this
/// order. `item` is the size of one value. For example, a 2 x 3 chunk of 4-byte values has the
/// strides `[12, 4]` in the order `[0, 1]`, and `[4, 8]` in the order `[1, 0]`.
pub(super) fn stored_strides(chunk: &[u64], order: &[usize], item: u64) -> Dims {
    let stored_shape: Dims = order.iter().map(|&axis| chunk[axis]).collect();
    let stored = strides(&stored_shape, item);
    let mut strides = stored.clone();
    for (&axis, stride) in order.iter().zip(stored) {
        strides[axis] = stride;
    }
    strides
}

/// How the values of a box of an array are laid out in a flat buffer.
pub(super) struct BoxLayout<'a> {
    /// The box, in the array's coordinates.
    pub(super) region: &'a [Range<u64>],
    /// The distance in the buffer between neighbours along each axis, counted in values.
    pub(super) strides: &'a [u64],
}

/// Calls `visit` for each run of consecutive values that two boxes share, with the run's positions
/// in the source's buffer and in the target's.
pub(super) fn each_run(
    source: &BoxLayout,
    target: &BoxLayout,
    mut visit: impl FnMut(Range<usize>, Range<usize>),
) {
    let Some(shared) = chunkbench_model::grid::overlap(source.region, target.region) else {
        return;
    };
    let mut runs = extent(&shared);
    let in_rows = [source, target]
        .iter()
        .all(|frame| frame.strides.last() == Some(&1));
    // If the last axis is contiguous in both buffers, a whole row is one run.
    let len = match runs.last_mut() {
        Some(last) if in_rows => std::mem::replace(last, 1) as usize,
        _ => 1,
    };
    for run in 0..volume(&runs) {
        let offsets = unravel(run, &runs);
        let [start, at] = [source, target].map(|BoxLayout { region, strides }| {
            let place = |axis: usize| {
                (shared[axis].start + offsets[axis] - region[axis].start) * strides[axis]
            };
            (0..offsets.len()).map(place).sum::<u64>() as usize
        });
        visit(start..start + len, at..at + len);
    }
}

/// Copies the values that two boxes share, from one buffer to the other. Packed values have `size`
/// bytes each.
pub(super) fn copy(
    size: usize,
    from: &Values,
    source: &BoxLayout,
    to: &mut Values,
    target: &BoxLayout,
) {
    each_run(source, target, |from_run, to_run| match (from, &mut *to) {
        (Values::Packed(from), Values::Packed(to)) => {
            to[to_run.start * size..to_run.end * size]
                .copy_from_slice(&from[from_run.start * size..from_run.end * size]);
        }
        (Values::Each(from), Values::Each(to)) => to[to_run].clone_from_slice(&from[from_run]),
        _ => unreachable!("both hold values of one type"),
    });
}

/// Converts a chunk's values to the bytes that its first stage takes.
///
/// Variable-length texts get numcodecs' `vlen` form: a 32-bit count, and then each text after its
/// 32-bit length. Plain numbers are left as they are, since a stage gives them their byte order.
/// Other packed values, such as compounds, get their stored byte order here. It fails on text that
/// should be UTF-8 and is not.
pub(super) fn to_bytes(values: Values, data_type: &DataType) -> Result<Vec<u8>> {
    let texts = match values {
        Values::Packed(mut bytes) => {
            if data_type.number().is_none() {
                swap(data_type, &mut bytes);
            }
            return Ok(bytes);
        }
        Values::Each(texts) => texts,
    };
    let mut bytes = (texts.len() as u32).to_le_bytes().to_vec();
    for text in &texts {
        let text = if let Value::Bytes(text) = text {
            &text[..]
        } else {
            &[]
        };
        if *data_type == DataType::Text(Charset::Utf8) && str::from_utf8(text).is_err() {
            return Err(Error::invalid(format!(
                "the text `{}` is not UTF-8",
                text[..text.len().min(40)].escape_ascii()
            ))
            .with_fix("correct it in the source, since Zarr's readers would fail on it"));
        }
        bytes.extend((text.len() as u32).to_le_bytes());
        bytes.extend_from_slice(text);
        if bytes.len() as u64 > MAX_TEXT_BYTES {
            return Err(
                Error::invalid("a chunk holds over 2 GiB of text").with_fix("use smaller chunks")
            );
        }
    }
    Ok(bytes)
}

/// A decoded chunk of variable-length texts: a 32-bit count, and then each text after its 32-bit
/// length.
pub(super) struct TextChunk {
    bytes: Buffer,
    /// The offset of each text's length in `bytes`, followed by the end of the last text.
    starts: Vec<u32>,
}

impl TextChunk {
    /// Decodes a stored chunk, which must hold `count` texts. A chunk that inflates to over
    /// `most_bytes` gives `Ok(Err(size))`, where `size` is its size or an estimate of it.
    pub(super) fn decode(
        mut bytes: Buffer,
        stages: &Pipeline,
        count: u64,
        most_bytes: u64,
    ) -> Result<std::result::Result<Self, u64>> {
        let most_room = most_bytes.min(MAX_TEXT_BYTES);
        for stage in stages.0.iter().rev() {
            let one = Pipeline(vec![stage.clone()]);
            let claimed = stage.claimed_len(&bytes);
            if let Some(claimed) = claimed
                && claimed > most_bytes
                && claimed <= MAX_TEXT_BYTES
            {
                return Ok(Err(claimed));
            }
            // Not every compressor states its length, and then only trying shows how much room it
            // needs. Start with 8 times the input plus 64 KiB, and take 8 times more after each
            // failure.
            let mut room = claimed
                .unwrap_or(8 * bytes.len() as u64 + (1 << 16))
                .min(most_room);
            let most_inflated = (MOST_INFLATION * bytes.len() as u64).min(MAX_TEXT_BYTES);
            bytes = loop {
                match one.decode_within(&bytes, 0, room as usize) {
                    Ok(Decoded::Made(made)) => break made,
                    Ok(Decoded::Fetched(part)) => break Buffer::copy_of(part),
                    Err(_) if claimed.is_none() && room < most_room => {
                        room = (8 * room).min(most_room);
                    }
                    // All allowed room was too little, but a sound chunk could need more. Report it
                    // as too large, with twice the room as a guess of its size.
                    Err(_) if claimed.is_none() && room < most_inflated => {
                        return Ok(Err(2 * room));
                    }
                    Err(error) => return Err(error),
                }
            };
        }
        let starts = Self::find_starts(&bytes, count);
        let starts =
            starts.ok_or_else(|| Error::invalid(format!("it does not hold {count} texts")))?;
        Ok(Ok(Self { bytes, starts }))
    }

    /// Returns the offsets for [`TextChunk::starts`]. The result is `None` unless the bytes hold
    /// `count` whole texts. Each 4 below is the size of the count or of one length.
    fn find_starts(bytes: &[u8], count: u64) -> Option<Vec<u32>> {
        let number_at = |at: u32| {
            Some(u32::from_le_bytes(
                *bytes.get(at as usize..)?.first_chunk()?,
            ))
        };
        if u64::from(number_at(0)?) != count {
            return None;
        }
        let mut end: u32 = 4;
        let mut starts = vec![end];
        for _ in 0..count {
            end = end.checked_add(number_at(end)?)?.checked_add(4)?;
            starts.push(end);
        }
        (end as usize <= bytes.len()).then_some(starts)
    }

    /// Returns the text at a position in the chunk.
    pub(super) fn get(&self, place: usize) -> &[u8] {
        // Skip the 4 bytes of the text's length.
        &self.bytes[self.starts[place] as usize + 4..self.starts[place + 1] as usize]
    }
}
