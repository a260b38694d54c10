//! Converts between file names and a store's keys. A key is UTF-8 and a name need not be, so each
//! invalid byte of a name becomes a private-use character in the key.

use std::borrow::Cow;
use std::ffi::OsStr;

use crate::host;

/// The code point that an invalid byte is added to. Such a byte is at least 0x80, so the sum is one
/// of the last 128 characters of Unicode.
const ESCAPE: u32 = 0x10_FF00;

/// Returns the part of a key that stands for a file's name.
pub(crate) fn to_key(name: &OsStr) -> String {
    let mut key = String::with_capacity(name.len());
    for run in name.as_encoded_bytes().utf8_chunks() {
        key.push_str(run.valid());
        key.extend(
            run.invalid()
                .iter()
                .filter_map(|&byte| char::from_u32(ESCAPE + u32::from(byte))),
        );
    }
    key
}

/// Returns the relative path that a key stands for. It undoes [`to_key`].
pub(super) fn from_key(key: &str) -> Cow<'_, OsStr> {
    if key.is_ascii() {
        return Cow::Borrowed(key.as_ref());
    }
    let mut bytes = Vec::with_capacity(key.len());
    for character in key.chars() {
        match u32::from(character).checked_sub(ESCAPE) {
            Some(byte @ 0x80..) => bytes.push(byte as u8),
            _ => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    Cow::Owned(host::os_string(bytes))
}
