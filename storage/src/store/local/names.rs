//! File names as keys. A name need not be UTF-8, so each of its bytes that is not stands in the key
//! as a private-use character.

use std::borrow::Cow;
use std::ffi::OsStr;

use crate::host;

/// Added to a byte from 0x80 on, it gives one of the last 128 characters of Unicode.
const ESCAPE: u32 = 0x10_FF00;

pub(super) fn to_key(name: &OsStr) -> String {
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
