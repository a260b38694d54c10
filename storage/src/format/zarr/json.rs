//! JSON as Python writes it. That has more numbers than `serde_json` does: bare `NaN` and
//! `Infinity`, and integers of any size. Each stands in a [`Value`] as a [`BARE_WORD`].

use std::fmt::Write;

use chunkbench_model::json::BARE_WORD;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// [`BARE_WORD`] as a key in JSON text.
const BARE_KEY: &str = r#""\u0000bare":"#;

fn is_bare(word: &str) -> bool {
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

/// Parses metadata, which may also start with a byte order mark. Bytes that are not UTF-8 are replaced.
pub fn parse_json(bytes: &[u8]) -> serde_json::Result<Value> {
    parse_as(bytes)
}

/// The same into a type, which may take less memory than a [`Value`] does.
pub(super) fn parse_as<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    let text = String::from_utf8_lossy(bytes);
    let (mut rest, mut plain) = (
        text.trim_start_matches('\u{feff}'),
        String::with_capacity(text.len()),
    );
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
    while let Some(&first) = rest.as_bytes().first() {
        let (mut after, mut escaped) = (rest.bytes().skip(1), false);
        let more = match first {
            b'"' => after
                .position(|byte| {
                    !std::mem::replace(&mut escaped, false) && {
                        escaped = byte == b'\\';
                        byte == b'"'
                    }
                })
                .map(|quote| quote + 1),
            _ => after.position(|byte| byte == b'"' || in_word(byte) != in_word(first)),
        };
        let token;
        (token, rest) = rest.split_at(more.map_or(rest.len(), |more| more + 1));
        if is_bare(token) {
            plain.extend(["{", BARE_KEY, "\"", token, "\"}"])
        } else {
            plain.push_str(token)
        }
    }
    serde_json::from_str(&plain)
}

/// Text for Python, on one line or indented. It is ASCII, which zarr-python once required.
pub(super) fn print(json: &Value, indented: bool) -> String {
    let text = if indented {
        format!("{json:#}")
    } else {
        json.to_string()
    };
    let (mut rest, mut out) = (text.as_str(), String::with_capacity(text.len()));
    while let Some((before, after)) = rest.split_once(BARE_KEY) {
        let word = after
            .trim_start()
            .strip_prefix('"')
            .and_then(|after| after.split_once('"'));
        let word =
            word.and_then(|(word, after)| Some((word, after.trim_start().strip_prefix('}')?)));
        if let (Some(before), Some((word, after))) = (
            before.trim_end().strip_suffix('{'),
            word.filter(|word| is_bare(word.0)),
        ) {
            out.extend([before, word]);
            rest = after;
        } else {
            out.extend([before, BARE_KEY]);
            rest = after;
        }
    }
    out.push_str(rest);
    if out.is_ascii() {
        return out;
    }
    out.encode_utf16()
        .fold(String::with_capacity(out.len()), |mut ascii, unit| {
            let _ = if unit < 0x80 {
                ascii.write_char(char::from(unit as u8))
            } else {
                write!(ascii, "\\u{unit:04x}")
            };
            ascii
        })
}

/// The text of a string or of a bare word. In a fill value they mean the same.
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
