//! Decodes the bytes of a result file that the user has added to the page, which may not be UTF-8.
//! The browser does the decoding, so that the page need not carry tables of encodings.

use std::borrow::Cow;

use chunkbench_model::text::encoding_of;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen::prelude::wasm_bindgen;

#[cfg(target_arch = "wasm32")]
#[wasm_bindgen]
extern "C" {
    /// The browser's own `TextDecoder`.
    type TextDecoder;

    #[wasm_bindgen(constructor)]
    fn new(encoding: &str) -> TextDecoder;

    #[wasm_bindgen(method)]
    fn decode(this: &TextDecoder, bytes: &[u8]) -> String;
}

/// Decodes bytes in the encoding that they appear to have.
#[cfg(target_arch = "wasm32")]
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    match (encoding_of(bytes).name(), str::from_utf8(bytes)) {
        ("UTF-8", Ok(text)) => text.into(),
        (encoding, _) => TextDecoder::new(encoding).decode(bytes).into(),
    }
}

/// Decodes bytes outside a browser, so that the crate also compiles for the host.
#[cfg(not(target_arch = "wasm32"))]
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_of(bytes).decode_without_bom_handling(bytes).0
}
