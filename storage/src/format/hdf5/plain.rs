//! Describes a file's plain groups and arrays, which are those that `direct/` can read, without
//! opening each in libhdf5.
//!
//! Most files have many objects of a few kinds. So libhdf5 is asked about the first array with
//! some properties, and about the first attribute of some type, and its answer serves for the rest.
//! Every function gives `None` if libhdf5 must do the work.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::whole;
use chunkbench_model::shape::volume;
use chunkbench_model::units::KIB;
use parking_lot::{Mutex, RwLock};
use twox_hash::XxHash3_128;

use super::direct::{
    ADDRESS_BYTES, FileBytes, PlainArray, PlainAttribute, PlainObject, TextHeaps, ValuesAt,
    few_chunks, text_memory,
};
use super::element::{Representation, ValueLayout};
use super::space::region_in_bytes;
use crate::array::copy_box;
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::format::{ArraySummary, MemoryLimit};

/// The most answers of one sort that are remembered.
const MOST_REMEMBERED: usize = 4096;
/// How many objects stay parsed. A caller often asks several things about one, and about the groups
/// above it.
const RECENT_OBJECTS: usize = 8;
/// A chunked array is read here if neither it nor a chunk is larger. Beyond that, opening it in
/// libhdf5 is a small part of the time.
const SMALL_CHUNKED_BYTES: u64 = 256 * KIB;

/// libhdf5's answers, by the stored bytes that they are about.
struct Answers<T>(RwLock<HashMap<Vec<u8>, Arc<T>>>);

impl<T> Answers<T> {
    fn new() -> Self {
        Self(RwLock::default())
    }

    /// Returns the answer about these bytes, and calls `ask` if there is none yet.
    fn about(&self, stored: &[u8], ask: impl FnOnce() -> Option<T>) -> Option<Arc<T>> {
        if let Some(answer) = self.0.read().get(stored) {
            return Some(answer.clone());
        }
        let answer = Arc::new(ask()?);
        let mut answers = self.0.write();
        if answers.len() >= MOST_REMEMBERED {
            answers.clear();
        }
        answers.insert(stored.to_vec(), answer.clone());
        Some(answer)
    }
}

/// What libhdf5 has said of one array, and holds for all with the same properties.
pub(super) struct ArrayKind {
    pub(super) meta: ArrayMeta,
    pub(super) layout: ValueLayout,
    /// The filters, for values of their [`stored_size`].
    pub(super) filters: Pipeline,
}

/// Returns the bytes of one value in the file, if it is a text or has a fixed size.
pub(super) fn stored_size(layout: &ValueLayout) -> Option<usize> {
    match layout.parts {
        Representation::Text => Some(ADDRESS_BYTES),
        _ => layout.packed_size.map(|_| layout.size),
    }
}

/// The plain objects of one file.
pub(super) struct PlainObjects {
    pub(super) bytes: FileBytes,
    /// The address of each object, by a hash of its path, once the file has been walked.
    addresses: OnceLock<HashMap<[u8; 16], u64>>,
    recent: Mutex<VecDeque<(u64, Arc<PlainObject>)>>,
    attribute_types: Answers<ValueLayout>,
    arrays: Answers<ArrayKind>,
    summaries: Answers<ArraySummary>,
}

/// Returns the key of a path, which takes less memory than the path itself.
fn key_of(path: &str) -> [u8; 16] {
    XxHash3_128::oneshot(path.as_bytes()).to_le_bytes()
}

/// Converts the first `count` stored values to our model, if they have a fixed size.
fn packed(layout: &ValueLayout, stored: &[u8], count: u64) -> Option<Values> {
    layout.packed_size?;
    let stored = stored.get(..(count as usize).checked_mul(layout.size)?)?;
    let mut packed = Vec::with_capacity(stored.len());
    layout.pack(stored, &mut packed).ok()?;
    Some(Values::Packed(packed))
}

impl PlainObjects {
    pub(super) fn new(bytes: FileBytes) -> Self {
        Self {
            bytes,
            addresses: OnceLock::new(),
            recent: Mutex::default(),
            attribute_types: Answers::new(),
            arrays: Answers::new(),
            summaries: Answers::new(),
        }
    }

    /// Notes each object's address and path, which [`Self::at`] needs.
    pub(super) fn learn_paths<'a>(&self, objects: impl Iterator<Item = (u64, &'a str)>) {
        let by_key = objects.map(|(address, path)| (key_of(path), address));
        self.addresses.get_or_init(|| by_key.collect());
    }

    /// Returns the object at a path.
    pub(super) fn at(&self, path: &str) -> Option<Arc<PlainObject>> {
        let address = *self.addresses.get()?.get(&key_of(path))?;
        let mut recent = self.recent.lock();
        let known = recent.iter().position(|(known, _)| *known == address);
        let object = match known.and_then(|place| recent.remove(place)) {
            Some((_, object)) => object,
            None => Arc::new(PlainObject::read(&self.bytes, address)?),
        };
        recent.push_front((address, object.clone()));
        recent.truncate(RECENT_OBJECTS);
        Some(object)
    }

    /// Reads an attribute. `ask` has libhdf5 analyse its type.
    pub(super) fn attribute(
        &self,
        attribute: &PlainAttribute,
        heaps: &mut TextHeaps,
        ask: impl FnOnce() -> Option<ValueLayout>,
    ) -> Option<Attribute> {
        let layout = self.attribute_types.about(&attribute.stored_type, ask)?;
        let count = volume(&attribute.shape);
        let values = if let Representation::Text = layout.parts {
            let len = (count as usize).checked_mul(ADDRESS_BYTES)?;
            Values::Each(heaps.read(&self.bytes, attribute.values.get(..len)?)?)
        } else {
            packed(&layout, &attribute.values, count)?
        };
        let value = AttributeValue::Typed {
            data_type: layout.data_type.clone(),
            shape: Some(attribute.shape.clone()),
            values,
        };
        let name = attribute.name.clone();
        Some(Attribute { name, value })
    }

    /// Returns an array's metadata, without the names of its axes. `ask` has libhdf5 describe it.
    pub(super) fn meta(
        &self,
        array: &PlainArray,
        ask: impl FnOnce() -> Option<ArrayKind>,
    ) -> Option<ArrayMeta> {
        let kind = self.arrays.about(&array.properties, ask)?;
        Some(ArrayMeta {
            shape: array.shape.clone(),
            max_shape: (array.max_shape != array.shape).then(|| array.max_shape.clone()),
            ..kind.meta.clone()
        })
    }

    /// Returns an array's summary. `ask` has libhdf5 summarise it.
    pub(super) fn summary(
        &self,
        array: &PlainArray,
        ask: impl FnOnce() -> Option<ArraySummary>,
    ) -> Option<ArraySummary> {
        let like = self.summaries.about(&array.properties, ask)?;
        let unlimited_axes = array.max_shape.iter().map(|&most| most == u64::MAX);
        Some(ArraySummary {
            shape: array.shape.clone(),
            unlimited_axes: unlimited_axes.collect(),
            ..ArraySummary::clone(&like)
        })
    }

    /// Reads all values of an array that [`Self::meta`] has described.
    pub(super) fn values(&self, array: &PlainArray, limit: MemoryLimit) -> Option<Values> {
        let kind = self.arrays.about(&array.properties, || None)?;
        let stored = self.stored(array, &kind)?;
        if let Representation::Text = kind.layout.parts {
            limit.check_values("a value", text_memory(&stored)).ok()?;
            let texts = TextHeaps::default().read(&self.bytes, &stored)?;
            return Some(Values::Each(texts));
        }
        packed(&kind.layout, &stored, volume(&array.shape))
    }

    /// Returns the memory that an array of texts takes once it is read.
    pub(super) fn memory_of_texts(&self, array: &PlainArray) -> Option<u64> {
        let kind = self.arrays.about(&array.properties, || None)?;
        Some(text_memory(&self.stored(array, &kind)?))
    }

    /// Reads all values of an array as the file holds them, without their filters.
    fn stored(&self, array: &PlainArray, kind: &ArrayKind) -> Option<Buffer> {
        let size = stored_size(&kind.layout)? as u64;
        let all_bytes = volume(&array.shape).checked_mul(size)?;
        match &array.values_at {
            &ValuesAt::Contiguous { address, len } if len == all_bytes => {
                self.bytes.read(address, len)
            }
            ValuesAt::Compact(bytes) if bytes.len() as u64 == all_bytes => {
                Some(Buffer::copy_of(bytes))
            }
            _ => self.stored_in_chunks(array, kind, size),
        }
    }

    /// The same for a small array with a few chunks, whose values take `size` bytes each.
    fn stored_in_chunks(&self, array: &PlainArray, kind: &ArrayKind, size: u64) -> Option<Buffer> {
        let chunk = kind.meta.layout.chunks.as_ref()?;
        let chunk_bytes = volume(chunk).saturating_mul(size);
        let all_bytes = volume(&array.shape) * size;
        if chunk_bytes.max(all_bytes) > SMALL_CHUNKED_BYTES {
            return None;
        }
        let all = region_in_bytes(&whole(&array.shape), size);
        let mut stored = Buffer::with_len(all_bytes as usize);
        for chunk in few_chunks(&self.bytes, array, chunk, chunk_bytes)? {
            if chunk.len > 2 * SMALL_CHUNKED_BYTES {
                return None;
            }
            let encoded = self.bytes.read(chunk.address, chunk.len)?;
            let decoded = kind
                .filters
                .decode(&encoded, chunk.skipped, chunk_bytes as usize);
            let region = region_in_bytes(&chunk.region, size);
            copy_box(Dtype::U8, (&decoded.ok()?, &region), (&mut stored, &all));
        }
        Some(stored)
    }
}
