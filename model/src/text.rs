//! Text files as people save them, and users' text on its way into a terminal or a command.

use crate::{Error, Result};

/// Decodes UTF-8, UTF-16 or Latin-1, drops a byte order mark, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok()
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes),
        _ => Some(match std::str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => bytes.iter().map(|&byte| char::from(byte)).collect(),
        }),
    };
    let text = text.filter(|text| !text.contains('\0')).ok_or_else(|| {
        Error::invalid("it is binary data, not text").with_fix("check the file name, or save it as UTF-8")
    })?;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.to_owned() })
}

/// The text as one word of a POSIX shell command.
pub fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// The text with control characters spelled out, so that it cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_saved_form_gives_the_same_text() {
        for bytes in [
            &b"a\n\xc3\xa9"[..],
            b"\xef\xbb\xbfa\r\n\xc3\xa9",
            b"\xff\xfea\0\r\0\n\0\xe9\0",
            b"\0a\0\n\0\xe9",
            b"a\r\xe9",
        ] {
            assert_eq!(decode(bytes).unwrap(), "a\né");
        }
        assert!(decode(b"\x89HDF\r\n\x1a\n\0\0").is_err());
    }

    #[test]
    fn users_text_stays_text() {
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(printable("a\u{1b}[2J"), r"a\u{1b}[2J");
    }
}
