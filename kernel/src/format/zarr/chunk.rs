//! One chunk of any type: between its values and its stored bytes, and between it and a box.

use std::ops::Range;

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::grid::{extent, unravel};
use chunkbench_model::layout::MAX_CHUNK_BYTES;
use chunkbench_model::shape::{Dims, strides, volume};

use super::data_type::swap;
use crate::codec::{Decoded, Pipeline};
use crate::{Error, Result};

/// A chunk of texts may take at most this much at any step, as in numcodecs.
pub(super) const MAX_TEXT_BYTES: u64 = MAX_CHUNK_BYTES / 2;

/// This many times one value.
pub(super) fn repeated(value: &[u8], data_type: &DataType, count: u64) -> Values {
    match data_type.packed_size() {
        Some(_) => Values::Packed(value.repeat(count as usize)),
        None => Values::Each(vec![Value::Bytes(value.to_vec()); count as usize]),
    }
}

/// The distance between neighbours along each axis of a chunk that stores its axes in this order.
pub(super) fn stored_strides(chunk: &[u64], order: &[usize], item: u64) -> Dims {
    let stored = strides(&order.iter().map(|&axis| chunk[axis]).collect::<Dims>(), item);
    let mut strides = stored.clone();
    order.iter().zip(stored).for_each(|(&axis, stride)| strides[axis] = stride);
    strides
}

/// Where the values of a box lie in a list of them.
pub(super) struct Frame<'a> {
    pub(super) region: &'a [Range<u64>],
    /// Counted in values.
    pub(super) strides: &'a [u64],
}

/// Copies the values that two boxes share. Packed ones have `size` bytes each.
pub(super) fn copy(size: usize, (from, source): (&Values, &Frame), (to, target): (&mut Values, &Frame)) {
    let Some(shared) = chunkbench_model::grid::overlap(source.region, target.region) else { return };
    let mut runs = extent(&shared);
    let in_rows = [source, target].iter().all(|frame| frame.strides.last() == Some(&1));
    let len = runs.last_mut().filter(|_| in_rows).map_or(1, |last| std::mem::replace(last, 1)) as usize;
    for run in 0..volume(&runs) {
        let offsets = unravel(run, &runs);
        let [start, at] = [source, target].map(|Frame { region, strides }| {
            let place = |axis: usize| (shared[axis].start + offsets[axis] - region[axis].start) * strides[axis];
            (0..offsets.len()).map(place).sum::<u64>() as usize
        });
        match (from, &mut *to) {
            (Values::Packed(from), Values::Packed(to)) => {
                to[at * size..][..len * size].copy_from_slice(&from[start * size..][..len * size]);
            }
            (Values::Each(from), Values::Each(to)) => to[at..at + len].clone_from_slice(&from[start..start + len]),
            _ => unreachable!("both hold values of one type"),
        }
    }
}

/// A chunk's values as the first of its stages takes them. Numbers get their byte order from a stage.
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
        let text = if let Value::Bytes(text) = text { &text[..] } else { &[] };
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
            return Err(Error::invalid("a chunk holds over 2 GiB of text").with_fix("use smaller chunks"));
        }
    }
    Ok(bytes)
}

/// The texts in a stored chunk, which must be `count`.
pub(super) fn decode_texts(stored: &[u8], stages: &Pipeline, count: u64) -> Result<Values> {
    let mut bytes = Decoded::Fetched(stored);
    for stage in stages.0.iter().rev() {
        // Not every compressor states its length, and then only trying shows how much room it needs.
        let (one, claimed) = (Pipeline(vec![stage.clone()]), stage.claimed_len(&bytes));
        let mut room = claimed.unwrap_or(8 * bytes.len() as u64 + (1 << 16)).min(MAX_TEXT_BYTES);
        let decoded = loop {
            match one.decode_within(&bytes, 0, room as usize) {
                Err(_) if claimed.is_none() && room < MAX_TEXT_BYTES => room = (8 * room).min(MAX_TEXT_BYTES),
                decoded => break decoded?,
            }
        };
        bytes = Decoded::Made(match decoded {
            Decoded::Made(made) => made,
            Decoded::Fetched(part) => crate::buffer::Buffer::copy_of(part),
        });
    }
    let length = |rest: &mut &[u8]| Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize);
    let mut rest = &bytes[..];
    let stated = length(&mut rest).filter(|&stated| stated as u64 == count);
    let text = |_| length(&mut rest).and_then(|len| rest.split_off(..len)).map(|text| Value::Bytes(text.to_vec()));
    let texts = stated.and_then(|count| (0..count).map(text).collect());
    texts.map(Values::Each).ok_or_else(|| Error::invalid(format!("it does not hold {count} texts")))
}
