//! Collects what the messages in the header of a plain group or array say.

use std::ffi::CStr;

use chunkbench_model::shape::{Dims, MAX_AXES};

use super::bytes::{Cursor, FileBytes, NO_ADDRESS};
use super::header::{Message, each_message};
use crate::format::hdf5::names;

// The types of message.
const DATASPACE: u64 = 0x01;
const LINK_INFO: u64 = 0x02;
const DATATYPE: u64 = 0x03;
const OLD_FILL: u64 = 0x04;
const FILL: u64 = 0x05;
const LAYOUT: u64 = 0x08;
const FILTERS: u64 = 0x0B;
const ATTRIBUTE: u64 = 0x0C;
const SYMBOL_TABLE: u64 = 0x11;
const ATTRIBUTE_INFO: u64 = 0x15;
const LINK_COUNT: u64 = 0x16;
/// Padding, a link, a group's settings, a comment, and the old and the new form of a time.
const NOT_NEEDED: [u64; 6] = [0x00, 0x06, 0x0A, 0x0D, 0x0E, 0x12];

/// An attribute as it is stored.
pub(crate) struct PlainAttribute {
    pub(crate) name: String,
    /// The bytes that describe its type.
    pub(crate) stored_type: Vec<u8>,
    pub(crate) shape: Dims,
    /// Its values, perhaps with padding after them.
    pub(crate) values: Vec<u8>,
    /// Its place in the order of creation, if the object tracks that.
    order: Option<u64>,
}

/// Where an array's values lie.
#[derive(Default)]
pub(crate) enum ValuesAt {
    /// In one piece.
    Contiguous { address: u64, len: u64 },
    /// Nowhere, since the one piece was never written.
    Unwritten,
    /// Inside the header, which holds these bytes.
    Compact(Vec<u8>),
    /// In the chunks that the B-tree at this address lists. That is the oldest kind of index.
    Tree(u64),
    /// In a single chunk. Without filters it has no `len`, and none was `skipped`.
    OneChunk {
        address: u64,
        len: Option<u64>,
        skipped: u32,
    },
    /// In chunks with another kind of index.
    #[default]
    Elsewhere,
}

/// An array as it is stored.
#[derive(Default)]
pub(crate) struct PlainArray {
    pub(crate) shape: Dims,
    /// The length to which each axis may grow.
    pub(crate) max_shape: Dims,
    /// The bytes that describe its type, fill value, filters and chunks. Two arrays of a file that
    /// have the same differ only in their shapes and values.
    pub(crate) properties: Vec<u8>,
    pub(crate) values_at: ValuesAt,
}

/// A group or an array.
pub(crate) struct PlainObject {
    /// It is `None` for a group.
    pub(crate) array: Option<PlainArray>,
    /// They are in the order of creation if the object tracks that, and otherwise sorted by name.
    pub(crate) attributes: Vec<PlainAttribute>,
    /// Whether `H5Ocopy` keeps all about it. It would not keep a second name, nor the order of the
    /// members of a large group.
    pub(crate) survives_copying: bool,
}

/// Parses a dataspace into its lengths, now and at most. One that holds no value gives `None`.
fn dataspace(body: &[u8]) -> Option<(Dims, Dims)> {
    const NULL: u64 = 2;
    let mut fields = Cursor(body);
    let version = fields.number(1)?;
    let axes = fields.number(1)?;
    let has_limits = fields.number(1)? & 1 == 1;
    match version {
        1 => drop(fields.bytes(5)?),
        2 if fields.number(1)? != NULL => {}
        _ => return None,
    }
    let mut lengths = || {
        (0..axes)
            .map(|_| fields.number(8))
            .collect::<Option<Dims>>()
    };
    let shape = lengths()?;
    let most = if has_limits {
        lengths()?
    } else {
        shape.clone()
    };
    let is_within = shape.iter().zip(&most).all(|(length, most)| length <= most);
    (is_within && shape.len() <= MAX_AXES).then_some((shape, most))
}

/// Parses an attribute's message. One with a named type gives `None`.
fn attribute(message: &Message) -> Option<PlainAttribute> {
    let mut fields = Cursor(message.body);
    let version = fields.number(1)?;
    let shares_parts = fields.number(1)? != 0 && version > 1;
    if shares_parts || !(1..=3).contains(&version) {
        return None;
    }
    let name_len = fields.number(2)?;
    let type_len = fields.number(2)?;
    let space_len = fields.number(2)?;
    if version == 3 {
        // The name's character set.
        fields.bytes(1)?;
    }
    let alignment = if version == 1 { 8 } else { 1 };
    let mut part = |len: u64| Some(&fields.bytes(len.next_multiple_of(alignment))?[..len as usize]);
    let name = CStr::from_bytes_with_nul(part(name_len)?).ok()?;
    Some(PlainAttribute {
        name: names::spell(name.to_bytes()),
        stored_type: part(type_len)?.to_vec(),
        shape: dataspace(part(space_len)?)?.0,
        values: fields.0.to_vec(),
        order: message.order,
    })
}

/// Parses a message about where links or attributes are kept. Returns whether their order is
/// tracked, and whether they lie outside the header. The count of them has `count_bytes`.
fn storage_of_many(body: &[u8], count_bytes: u64) -> Option<(bool, bool)> {
    let mut fields = Cursor(body);
    fields.bytes(1)?;
    let tracks_order = fields.number(1)? & 1 == 1;
    if tracks_order {
        fields.bytes(count_bytes)?;
    }
    Some((tracks_order, fields.number(8)? != NO_ADDRESS))
}

/// Parses the end of the layout message of an array that is a single chunk.
fn one_chunk(flags: u8, mut fields: Cursor) -> Option<ValuesAt> {
    const IS_FILTERED: u8 = 0x02;
    let (len, skipped) = match flags {
        0 => (None, 0),
        IS_FILTERED => (Some(fields.number(8)?), fields.number(4)? as u32),
        _ => return None,
    };
    let address = fields.number(8)?;
    Some(ValuesAt::OneChunk {
        address,
        len,
        skipped,
    })
}

impl PlainArray {
    /// Adds a part to [`Self::properties`], marked so that no other parts give the same bytes.
    fn add_property(&mut self, kind: u64, bytes: &[u8]) {
        self.properties.push(kind as u8);
        self.properties.extend((bytes.len() as u16).to_le_bytes());
        self.properties.extend(bytes);
    }

    /// Parses the message that says how the values are stored. A virtual array gives `None`.
    fn add_layout(&mut self, body: &[u8]) -> Option<()> {
        const COMPACT: u64 = 0;
        const CONTIGUOUS: u64 = 1;
        const CHUNKED: u64 = 2;
        const SINGLE_CHUNK_INDEX: u8 = 1;
        let mut fields = Cursor(body);
        let version = fields.number(1)?;
        let class = fields.number(1)?;
        self.add_property(LAYOUT, &body[..2]);
        match (version, class) {
            (3..=5, COMPACT) => {
                let len = fields.number(2)?;
                self.values_at = ValuesAt::Compact(fields.bytes(len)?.to_vec());
            }
            (3..=5, CONTIGUOUS) => {
                let address = fields.number(8)?;
                let len = fields.number(8)?;
                self.values_at = match address {
                    NO_ADDRESS => ValuesAt::Unwritten,
                    _ => ValuesAt::Contiguous { address, len },
                };
            }
            (3, CHUNKED) => {
                let axes = fields.number(1)?;
                self.values_at = ValuesAt::Tree(fields.number(8)?);
                self.add_property(LAYOUT, fields.bytes(4 * axes)?);
            }
            (4..=5, CHUNKED) => {
                let start @ &[flags, axes, length_bytes] = fields.bytes(3)? else {
                    return None;
                };
                self.add_property(LAYOUT, start);
                // The chunk's lengths, and the kind of index.
                let len = u64::from(axes) * u64::from(length_bytes) + 1;
                let chunk_and_index = fields.bytes(len)?;
                self.add_property(LAYOUT, chunk_and_index);
                if chunk_and_index.ends_with(&[SINGLE_CHUNK_INDEX]) {
                    self.values_at = one_chunk(flags, fields).unwrap_or_default();
                }
            }
            _ => return None,
        }
        Some(())
    }
}

impl PlainObject {
    /// Reads the object whose header is at an address.
    pub(crate) fn read(file: &FileBytes, address: u64) -> Option<Self> {
        let mut array = PlainArray::default();
        let mut attributes = Vec::new();
        let mut survives_copying = true;
        // A bit for each type of message that was seen.
        let mut seen = 0_u32;
        let link_count = each_message(file, address, &mut |message| {
            let Message { kind, body, .. } = message;
            match kind {
                DATASPACE => (array.shape, array.max_shape) = dataspace(body)?,
                DATATYPE | OLD_FILL | FILL | FILTERS => array.add_property(kind, body),
                LAYOUT => array.add_layout(body)?,
                ATTRIBUTE => attributes.push(attribute(&message)?),
                ATTRIBUTE_INFO if !storage_of_many(body, 2)?.1 => {}
                LINK_INFO => survives_copying &= storage_of_many(body, 8)? != (true, true),
                LINK_COUNT => survives_copying = false,
                _ if kind == SYMBOL_TABLE || NOT_NEEDED.contains(&kind) => {}
                _ => return None,
            }
            seen |= 1 << kind;
            Some(())
        })?;
        let has = |kind: u64| seen >> kind & 1 == 1;
        let is_group = has(SYMBOL_TABLE) || has(LINK_INFO);
        let is_array = has(DATASPACE) && has(DATATYPE) && has(LAYOUT);
        if is_group == is_array {
            return None;
        }
        // How libhdf5 reads the other properties also depends on these two.
        let grows_first = array.max_shape.first() == Some(&u64::MAX);
        array.add_property(DATASPACE, &[array.shape.len() as u8, grows_first.into()]);
        attributes.sort_by_cached_key(|attribute| (attribute.order, names::bytes(&attribute.name)));
        Some(Self {
            array: is_array.then_some(array),
            attributes,
            survives_copying: survives_copying && link_count == 1,
        })
    }
}
