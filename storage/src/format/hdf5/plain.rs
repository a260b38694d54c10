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
use chunkbench_model::shape::volume;
use parking_lot::{Mutex, RwLock};
use twox_hash::XxHash3_128;

use super::direct::{
    ADDRESS_BYTES, FileBytes, PlainArray, PlainAttribute, PlainObject, TextHeaps, ValuesAt,
};
use super::element::{Representation, ValueLayout};
use crate::format::ArraySummary;

/// The most answers of one sort that are remembered.
const MOST_REMEMBERED: usize = 4096;
/// How many objects stay parsed. A caller often asks several things about one, and about the groups
/// above it.
const RECENT_OBJECTS: usize = 8;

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

/// The plain objects of one file.
pub(super) struct PlainObjects {
    pub(super) bytes: FileBytes,
    /// The address of each object, by a hash of its path, once the file has been walked.
    addresses: OnceLock<HashMap<[u8; 16], u64>>,
    recent: Mutex<VecDeque<(u64, Arc<PlainObject>)>>,
    attribute_types: Answers<ValueLayout>,
    arrays: Answers<(ArrayMeta, ValueLayout)>,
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
        ask: impl FnOnce() -> Option<(ArrayMeta, ValueLayout)>,
    ) -> Option<ArrayMeta> {
        let (like, _) = &*self.arrays.about(&array.properties, ask)?;
        Some(ArrayMeta {
            shape: array.shape.clone(),
            max_shape: (array.max_shape != array.shape).then(|| array.max_shape.clone()),
            ..like.clone()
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

    /// Reads all values of a contiguous array that [`Self::meta`] has described.
    pub(super) fn values(&self, array: &PlainArray) -> Option<Values> {
        let ValuesAt::Contiguous { address, len } = array.values_at else {
            return None;
        };
        let (_, layout) = &*self.arrays.about(&array.properties, || None)?;
        let count = volume(&array.shape);
        if layout.packed_size.is_none() || count.checked_mul(layout.size as u64)? != len {
            return None;
        }
        packed(layout, &self.bytes.read(address, len)?, count)
    }
}
