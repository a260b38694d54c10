//! Represents the numbers that JSON lacks. Python writes a bare `NaN` or `Infinity` into Zarr's
//! attributes, and those must stay distinct from the strings with the same spelling.

use serde_json::{Value, json};

/// A JSON object with only this key stands for a bare word, such as `NaN`, which is the key's
/// value.
pub const BARE_WORD: &str = "\u{0}bare";

/// Returns any float as a JSON value.
pub fn from_f64(number: f64) -> Value {
    match number {
        f64::INFINITY => json!({BARE_WORD: "Infinity"}),
        f64::NEG_INFINITY => json!({BARE_WORD: "-Infinity"}),
        _ if number.is_nan() => json!({BARE_WORD: "NaN"}),
        _ => number.into(),
    }
}

/// Returns the number that a value stands for, also one that [`from_f64`] made.
pub fn as_f64(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.get(BARE_WORD)?.as_str()?.parse().ok())
}
