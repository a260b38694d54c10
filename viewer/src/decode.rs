//! A dropped file's bytes as text. The browser decodes them, so that the page holds no tables of encodings.

use std::borrow::Cow;

use chunkbench_model::text::encoding_of;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen::prelude::wasm_bindgen;

#[cfg(target_arch = "wasm32")]
#[wasm_bindgen]
extern "C" {
    type TextDecoder;

    #[wasm_bindgen(constructor)]
    fn new(encoding: &str) -> TextDecoder;

    #[wasm_bindgen(method)]
    fn decode(this: &TextDecoder, bytes: &[u8]) -> String;
}

#[cfg(target_arch = "wasm32")]
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    match (encoding_of(bytes).name(), str::from_utf8(bytes)) {
        ("UTF-8", Ok(text)) => text.into(),
        (encoding, _) => TextDecoder::new(encoding).decode(bytes).into(),
    }
}

#[cfg(not(target_arch = "wasm32"))]
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_of(bytes).decode_without_bom_handling(bytes).0
}
