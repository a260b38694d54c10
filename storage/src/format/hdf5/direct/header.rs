//! Splits an object's header into its messages. A *message* states one thing about a group or an
//! array, such as its shape or an attribute. A header may go on in further *blocks* elsewhere.

use std::ffi::c_void;

use super::bytes::{Cursor, FileBytes};

/// The type of the message that gives the address and the length of the next block.
const CONTINUATION: u64 = 0x10;
/// A larger header is left to libhdf5. This also ends blocks that lead round in a circle.
const MOST_BYTES: u64 = 1 << 20;
/// A message with this flag only points to where it is really stored.
const IS_SHARED: u64 = 0x02;
/// The bytes before the messages of a header in version 1. No header in version 2 is shorter.
const PREFIX_BYTES: u64 = 16;

// The flags of a header in version 2.
const SIZE_WIDTH: u64 = 0x03;
const TRACKS_ORDER: u64 = 0x04;
const HAS_LIMITS: u64 = 0x10;
const HAS_TIMES: u64 = 0x20;

unsafe extern "C" {
    /// libhdf5's checksum of metadata. It uses no state, and so needs no lock.
    fn H5_checksum_metadata(bytes: *const c_void, len: usize, seed: u32) -> u32;
}

/// One message of a header.
pub(super) struct Message<'a> {
    /// The number of its type.
    pub(super) kind: u64,
    /// For an attribute, its place in the order of creation, if the object tracks that.
    pub(super) order: Option<u64>,
    pub(super) body: &'a [u8],
}

/// How a header's messages are framed.
#[derive(Clone, Copy)]
enum Version {
    One,
    Two { tracks_order: bool },
}

/// Returns a block of version 2 without the checksum at its end, if that is right.
fn checked(block: &[u8]) -> Option<&[u8]> {
    let (bytes, stored) = block.split_last_chunk()?;
    // SAFETY: the pointer and the length are those of a slice.
    let computed = unsafe { H5_checksum_metadata(bytes.as_ptr().cast(), bytes.len(), 0) };
    (computed == u32::from_le_bytes(*stored)).then_some(bytes)
}

/// Takes the next message of a block.
fn next_message<'a>(block: &mut Cursor<'a>, version: Version) -> Option<Message<'a>> {
    let kind = block.number(if let Version::One = version { 2 } else { 1 })?;
    let len = block.number(2)?;
    let flags = block.number(1)?;
    let mut order = None;
    match version {
        Version::One => drop(block.bytes(3)?),
        Version::Two { tracks_order: true } => order = Some(block.number(2)?),
        Version::Two { .. } => {}
    }
    let body = block.bytes(len)?;
    (flags & IS_SHARED == 0).then_some(Message { kind, order, body })
}

/// Calls `visit` with each message of the header at an address. Returns the number of hard links
/// to the object, or 1 if a message of its own states that.
pub(super) fn each_message(
    file: &FileBytes,
    address: u64,
    visit: &mut dyn FnMut(Message) -> Option<()>,
) -> Option<u64> {
    let prefix = file.read(address, PREFIX_BYTES)?;
    let mut fields = Cursor(&prefix);
    let mut link_count = 1;
    let version;
    // The bytes of the first block: before its messages, and of the messages themselves.
    let mut before;
    let len;
    if prefix.starts_with(b"OHDR\x02") {
        let flags = u64::from(prefix[5]);
        let width = 1 << (flags & SIZE_WIDTH);
        let optional = |flag: u64, len: u64| if flags & flag == 0 { 0 } else { len };
        let size_at = 6 + optional(HAS_TIMES, 16) + optional(HAS_LIMITS, 4);
        len = Cursor(&file.read(address + size_at, width)?).number(width)?;
        let tracks_order = flags & TRACKS_ORDER != 0;
        version = Version::Two { tracks_order };
        before = size_at + width;
    } else if fields.number(1)? == 1 {
        // A reserved byte, and the number of messages.
        fields.bytes(3)?;
        link_count = fields.number(4)?;
        len = fields.number(4)?;
        version = Version::One;
        before = PREFIX_BYTES;
    } else {
        return None;
    }
    // The bytes after the messages of each block, which hold its checksum.
    let after = match version {
        Version::One => 0,
        Version::Two { .. } => 4,
    };
    let frame_bytes = match version {
        Version::One => 8,
        Version::Two { tracks_order } => 4 + 2 * usize::from(tracks_order),
    };
    let mut blocks =
        std::collections::VecDeque::from([(address, len.checked_add(before + after)?)]);
    let mut bytes_left = MOST_BYTES;
    while let Some((address, len)) = blocks.pop_front() {
        bytes_left = bytes_left.checked_sub(len.max(1))?;
        let block = file.read(address, len)?;
        let mut messages = Cursor(if after == 0 { &block } else { checked(&block)? });
        messages.bytes(before)?;
        // A later block of version 2 begins with the 4 letters OCHK.
        before = after;
        // What is too short for a message is a gap.
        while messages.0.len() >= frame_bytes {
            let message = next_message(&mut messages, version)?;
            if message.kind == CONTINUATION {
                let mut body = Cursor(message.body);
                blocks.push_back((body.number(8)?, body.number(8)?));
            } else {
                visit(message)?;
            }
        }
    }
    Some(link_count)
}
