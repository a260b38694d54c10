//! Handles users' text: decodes text files in the encodings that people save them in, and makes
//! text safe for a terminal or a shell command.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::secrets::without_secrets;
use crate::{Error, Result};

/// Decodes UTF-8, UTF-16 or Latin-1, drops a byte order mark, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    plain_lines(&encoding_of(bytes).decode_without_bom_handling(bytes).0)
}

/// Guesses the encoding of a text file. The viewer's page lets the browser do the decoding, so that
/// it need not ship the decoders' tables.
pub fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [0xFF, 0xFE, ..] | [1..=127, 0, ..] => UTF_16LE,
        [0xFE, 0xFF, ..] | [0, 1..=127, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    }
}

/// Removes the byte order mark from decoded text, and ends each line with `\n`. It fails if the
/// text is binary data.
pub fn plain_lines(text: &str) -> Result<String> {
    if text.contains('\0') {
        return Err(Error::invalid("it is binary data, not text")
            .with_fix("check the file name, or save it as UTF-8"));
    }
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}');
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.to_owned()
    })
}

/// Returns the path of a group or an array as it is shown. The root's is empty, and shows as `/`.
pub fn node_name(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}

/// Quotes a text as one word of a shell command.
pub fn shell_word(text: &str) -> String {
    match shell_words::quote(text) {
        // POSIX gives these no meaning, but bash and zsh expand them.
        Cow::Borrowed(word) if word.contains(['{', '!', '^']) => format!("'{word}'"),
        word => word.into_owned(),
    }
}

/// Quotes a path or a URL as one word of a shell command. A leading `-` gets `./` before it, so
/// that it is not taken for a flag.
pub fn path_word(path: &str) -> String {
    let prefix = if path.starts_with('-') { "./" } else { "" };
    shell_word(&format!("{prefix}{path}"))
}

/// Spells a flag with its value for a shell command, so that neither the shell nor our own parser
/// misreads the value.
pub fn flag_words(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!("--{name}{separator}{}", shell_word(value))
}

/// Makes a text safe to print: its URLs lose their secrets, and control characters are escaped so
/// that they cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in without_secrets(text).chars() {
        if c.is_control() {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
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
        assert_eq!(decode(b"\x80 \x96").unwrap(), "€ –");
        assert!(decode(b"\x89HDF\r\n\x1a\n\0\0").is_err());
    }

    #[test]
    fn users_text_stays_text() {
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(
            ["a/b.h5", "{a,b}", "~", ""].map(shell_word),
            ["a/b.h5", "'{a,b}'", "'~'", "''"]
        );
        assert_eq!(printable("a\u{1b}[2J"), r"a\u{1b}[2J");
    }
}
