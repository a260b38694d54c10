//! Reads texts of any length. An array or an attribute holds only their *addresses*. Each gives a
//! text's length, the *heap* that holds it among many others, and its number there.

use std::collections::HashMap;
use std::ops::Range;

use chunkbench_model::data_type::Value;
use chunkbench_model::units::MIB;

use super::bytes::{Cursor, FileBytes};
use crate::buffer::Buffer;
use crate::format::VALUE_OVERHEAD_BYTES;

/// The size of one text's address.
pub(crate) const ADDRESS_BYTES: usize = 16;
/// The size of the header of a heap, and of that of each text in it.
const HEADER_BYTES: u64 = 16;
/// The heaps that are kept may take this much. A larger one is left to libhdf5.
const KEPT_BYTES: u64 = 4 * MIB;

/// Returns the memory that the texts at these addresses will take.
pub(crate) fn text_memory(addresses: &[u8]) -> u64 {
    let memory = |address: &[u8]| Cursor(address).number(4).unwrap_or(0) + 1 + VALUE_OVERHEAD_BYTES;
    addresses.chunks_exact(ADDRESS_BYTES).map(memory).sum()
}

/// One heap, with the place of each text in its bytes, by the text's number.
struct Heap {
    bytes: Buffer,
    places: Vec<Range<u32>>,
}

impl Heap {
    fn read(file: &FileBytes, address: u64) -> Option<Self> {
        let header = file.read(address, HEADER_BYTES)?;
        let size = Cursor(&header[8..]).number(8)?;
        if !header.starts_with(b"GCOL\x01") || size > KEPT_BYTES {
            return None;
        }
        let bytes = file.read(address, size)?;
        let mut rest = Cursor(bytes.get(HEADER_BYTES as usize..)?);
        let mut places = Vec::new();
        // The number 0 marks the free space at the end.
        while rest.0.len() as u64 >= HEADER_BYTES
            && let number @ 1.. = rest.number(2)? as usize
        {
            rest.bytes(6)?;
            let len = rest.number(8)?;
            let start = (bytes.len() - rest.0.len()) as u32;
            rest.bytes(len.checked_next_multiple_of(8)?)?;
            places.resize(places.len().max(number + 1), 0..0);
            places[number] = start..start + len as u32;
        }
        Some(Self { bytes, places })
    }
}

/// The heaps of one file that were read last.
#[derive(Default)]
pub(crate) struct TextHeaps {
    by_address: HashMap<u64, Heap>,
    kept_bytes: u64,
}

impl TextHeaps {
    /// Returns the heap at an address, and reads it unless it was kept.
    fn heap(&mut self, file: &FileBytes, address: u64) -> Option<&Heap> {
        if !self.by_address.contains_key(&address) {
            if self.kept_bytes > KEPT_BYTES {
                *self = Self::default();
            }
            let heap = Heap::read(file, address)?;
            self.kept_bytes += (heap.bytes.len() + size_of_val(&heap.places[..])) as u64;
            self.by_address.insert(address, heap);
        }
        self.by_address.get(&address)
    }

    /// Reads the texts at these addresses.
    pub(crate) fn read(&mut self, file: &FileBytes, addresses: &[u8]) -> Option<Vec<Value>> {
        let addresses = addresses.as_chunks::<ADDRESS_BYTES>().0;
        let mut texts = Vec::with_capacity(addresses.len());
        for in_one_heap in addresses.chunk_by(|one, next| one[4..12] == next[4..12]) {
            let heap_address = Cursor(&in_one_heap[0][4..]).number(8)?;
            if heap_address == 0 {
                texts.resize(texts.len() + in_one_heap.len(), Value::Null);
                continue;
            }
            let Heap { bytes, places } = self.heap(file, heap_address)?;
            for address in in_one_heap {
                let len = Cursor(address).number(4)?;
                let place = places.get(Cursor(&address[12..]).number(4)? as usize)?;
                let text = &bytes[place.start as usize..place.end as usize];
                // libhdf5 would end a text at a NUL.
                if text.len() as u64 != len || text.contains(&0) {
                    return None;
                }
                texts.push(Value::from_bytes(text));
            }
        }
        Some(texts)
    }
}
