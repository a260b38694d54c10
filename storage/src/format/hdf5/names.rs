//! Converts between names in an HDF5 file, which are any bytes, and our names, which are text.
//!
//! A byte that is not UTF-8 is spelled like `\xe9`, which a user can type. So that no two names
//! share a spelling, a backslash that would look like the start of such an escape is spelled
//! `\x5c`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt::Write;

use hdf5_sys::h5i::hid_t;

/// Returns the byte that the escape at the start of `text` stands for, such as 0xe9 for `\xe9`. The
/// result is `None` if there is no escape. Only what [`spell`] writes counts as one: lower-case
/// digits, for a backslash or a byte that is not ASCII.
fn leading_escape(text: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *text else {
        return None;
    };
    let digit = |letter: u8| {
        char::from(letter)
            .to_digit(16)
            .filter(|_| !letter.is_ascii_uppercase())
    };
    Some((digit(high)? * 16 + digit(low)?) as u8).filter(|&byte| byte == b'\\' || !byte.is_ascii())
}

/// Spells a name from a file as text.
pub(super) fn spell(bytes: &[u8]) -> String {
    let mut name = String::with_capacity(bytes.len());
    for part in bytes.utf8_chunks() {
        for (place, letter) in part.valid().char_indices() {
            name.push(letter);
            if leading_escape(&part.valid().as_bytes()[place..]).is_some() {
                name.push_str("x5c");
            }
        }
        for byte in part.invalid() {
            write!(name, "\\x{byte:02x}").expect("a string takes any text");
        }
    }
    name
}

/// Undoes [`spell`].
pub(super) fn bytes(name: &str) -> Vec<u8> {
    let mut rest = name.as_bytes();
    let mut bytes = Vec::with_capacity(name.len());
    while let Some(&first) = rest.first() {
        // An escape takes 4 bytes of the name, and anything else is copied byte by byte.
        let (byte, len) = leading_escape(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[len..];
    }
    bytes
}

/// libhdf5's callback for iterating over links or attributes. It adds each name to a list.
///
/// # Safety
/// `name` must be a C string, and `found` must point to a `Vec<String>`.
pub(super) unsafe extern "C" fn push_name<Info>(
    _: hid_t,
    name: *const c_char,
    _: *const Info,
    found: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        (*found.cast::<Vec<String>>()).push(spell(CStr::from_ptr(name).to_bytes()));
    }
    0
}

/// Converts one of our names to the C string that libhdf5 takes.
pub(super) fn c_name(name: &str) -> hdf5::Result<CString> {
    CString::new(bytes(name)).map_err(|_| "the name holds a NUL character".into())
}

/// Converts one of our paths to the absolute C string that libhdf5 takes.
pub(super) fn c_path(path: &str) -> hdf5::Result<CString> {
    c_name(&format!("/{path}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_is_not_text_is_escaped() {
        assert_eq!(spell(b"temp\xe9rature"), r"temp\xe9rature");
        assert_eq!(spell(r"é a\b \x41 \xE9".as_bytes()), r"é a\b \x41 \xE9");
        assert_eq!(spell(br"temp\xe9rature"), r"temp\x5cxe9rature");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_name_keeps_its_bytes(
            parts in prop::collection::vec(prop::sample::select(vec![&b"\\"[..], b"x", b"\\x", b"5c", b"e9", b"\xe9", b"\xc3", b"\xa9"]), 0..12)
        ) {
            prop_assert_eq!(bytes(&spell(&parts.concat())), parts.concat());
        }
    }
}
