//! Parses and prints JSON as Python does. Python has more numbers than `serde_json`: bare `NaN` and
//! `Infinity`, and integers of any size. In a [`Value`], each of those bare words is an object
//! whose only key is [`BARE_WORD`].
//!
//! For example, `[NaN]` is parsed as if it were `[{"\u0000bare": "NaN"}]`, and is printed as
//! `[NaN]` again.

use std::fmt::Write;

use chunkbench_model::json::BARE_WORD;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// [`BARE_WORD`] as a key in JSON text.
const BARE_KEY: &str = r#""\u0000bare":"#;

/// Returns whether a token is a number that Python reads and `serde_json` cannot hold.
fn is_bare_word(word: &str) -> bool {
    let digits = word.strip_prefix('-').unwrap_or(word);
    if digits.starts_with(|first: char| first.is_ascii_digit()) {
        let is_whole = digits.bytes().all(|byte| byte.is_ascii_digit());
        if is_whole {
            word.parse::<i64>().is_err() && word.parse::<u64>().is_err()
        } else {
            word.parse().is_ok_and(f64::is_infinite)
        }
    } else {
        word == "NaN" || digits == "Infinity"
    }
}

/// Parses metadata, which may also start with a byte order mark. Bytes that are not UTF-8 are
/// replaced.
pub fn parse_json(bytes: &[u8]) -> serde_json::Result<Value> {
    parse_as(bytes)
}

/// Like [`parse_json`], but into a type, which may take less memory than a [`Value`].
pub(super) fn parse_as<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    let text = String::from_utf8_lossy(bytes);
    let mut rest = text.trim_start_matches('\u{feff}');
    // The same text with each bare word wrapped in an object.
    let mut wrapped = String::with_capacity(text.len());
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
    // A token is a string, a word or number, or a run of other characters.
    while let Some(&first) = rest.as_bytes().first() {
        let mut after = rest.bytes().skip(1);
        // How many bytes the token has after its first, or `None` if it runs to the end of the
        // text. A string includes its closing quote.
        let more = if first == b'"' {
            let mut is_escaped = false;
            let closing_quote = after.position(|byte| {
                let closes = !is_escaped && byte == b'"';
                is_escaped = !is_escaped && byte == b'\\';
                closes
            });
            closing_quote.map(|quote| quote + 1)
        } else {
            after.position(|byte| byte == b'"' || in_word(byte) != in_word(first))
        };
        let (token, later) = rest.split_at(more.map_or(rest.len(), |more| more + 1));
        rest = later;
        if is_bare_word(token) {
            wrapped.extend(["{", BARE_KEY, "\"", token, "\"}"]);
        } else {
            wrapped.push_str(token);
        }
    }
    serde_json::from_str(&wrapped)
}

/// Prints JSON for Python, on one line or indented. The text is ASCII, which zarr-python once
/// required.
pub(super) fn print(json: &Value, indented: bool) -> String {
    let text = if indented {
        format!("{json:#}")
    } else {
        json.to_string()
    };
    let mut rest = text.as_str();
    let mut out = String::with_capacity(text.len());
    // Unwrap each object that stands for a bare word.
    while let Some((before, after)) = rest.split_once(BARE_KEY) {
        if let Some(before_object) = before.trim_end().strip_suffix('{')
            && let Some(quoted) = after.trim_start().strip_prefix('"')
            && let Some((word, after_word)) = quoted.split_once('"')
            && let Some(after_object) = after_word.trim_start().strip_prefix('}')
            && is_bare_word(word)
        {
            out.extend([before_object, word]);
            rest = after_object;
        } else {
            out.extend([before, BARE_KEY]);
            rest = after;
        }
    }
    out.push_str(rest);
    if out.is_ascii() {
        return out;
    }
    // Write each character beyond ASCII as JSON's escapes, which count in UTF-16 units.
    let mut ascii = String::with_capacity(out.len());
    for unit in out.encode_utf16() {
        if unit < 0x80 {
            ascii.push(char::from(unit as u8));
        } else {
            let _ = write!(ascii, "\\u{unit:04x}");
        }
    }
    ascii
}

/// Returns the text of a string or of a bare word. In a fill value they mean the same.
pub(super) fn word(json: &Value) -> Option<&str> {
    json.as_str().or(json[BARE_WORD].as_str())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_python_writes_comes_out_the_same() {
        let text = r#"{"z":NaN,"a":["NaN",-Infinity,1,1.0,-0.0],"NaN \" Infinity":"\\","n":[18446744073709551615,18446744073709551616,-9223372036854775809,1e999],"\u00e9":"\ud83d\ude00"}"#;
        let json = parse_json(format!("\u{feff}{text}").as_bytes()).unwrap();
        assert!(chunkbench_model::json::as_f64(&json["z"]).unwrap().is_nan());
        assert_eq!(print(&json, false), text);
        assert_eq!(parse_json(print(&json, true).as_bytes()).unwrap(), json);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_parses_as_in_serde_json(key in "(NaN|[\\\\\"é 1:{}]|\u{0}bare){0,8}", broken in "[\\\\\"é 1e.,\\[\\]-]{0,8}") {
            let json = serde_json::json!({&key: [&key, 1.5]});
            prop_assert_eq!(parse_json(print(&json, true).as_bytes()).unwrap(), json);
            if let Ok(parsed) = serde_json::from_str::<Value>(&broken) {
                prop_assert_eq!(parse_json(broken.as_bytes()).unwrap(), parsed);
            } else if !broken.contains('e') {
                prop_assert!(parse_json(broken.as_bytes()).is_err());
            }
        }
    }
}
