//! A layout as a result saves it, which is text, and the conversions between that and a [`Layout`].
//!
//! A result is the JSON file of a benchmark run. A layout is an array's format, encoding, chunks,
//! shards and codec.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::codec::Codec;
use crate::layout::{Encoding, Layout};
use crate::shape::{Shape, join};
use crate::units::{exact_size, parse_size};

/// A layout as a result spells it. Each field has the text that its flag takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct LayoutText {
    /// `hdf5`, `zarr2` or `zarr3`.
    pub format: String,
    /// `dense`, `csr` or `csc`.
    pub encoding: String,
    /// A shape or `contiguous`. It is empty for a sparse layout.
    pub chunks: String,
    /// A shape or `none`. For a sparse layout it is a number of elements.
    pub shards: String,
    /// Such as `zstd:3`.
    pub codec: String,
    /// Elements per chunk or `contiguous`. It is empty for a dense layout.
    pub sparse_chunks: String,
    /// A size or `none`.
    pub hdf5_page: String,
}

impl fmt::Display for LayoutText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let given = |value: &str| !value.is_empty() && value != "none";
        // A function that is timed without an array has no layout.
        if self.format.is_empty() && self.chunks.is_empty() {
            return Ok(());
        }
        f.write_str(&self.format)?;
        match self.encoding.as_str() {
            "" | "dense" => write!(f, " {}", self.chunks)?,
            encoding => write!(f, " {encoding} {}", self.sparse_chunks)?,
        }
        if given(&self.shards) {
            write!(f, " in {}", self.shards)?;
        }
        if given(&self.codec) {
            write!(f, " {}", self.codec)?;
        }
        if given(&self.hdf5_page) {
            write!(f, " page {}", self.hdf5_page)?;
        }
        Ok(())
    }
}

impl LayoutText {
    /// Returns the layout that the text stands for, or `None` if this release cannot parse it.
    fn parse(&self) -> Option<Layout> {
        /// Returns the text of a field, or `None` if it says that the field does not apply.
        fn given(text: &str) -> Option<&str> {
            Some(text).filter(|text| !matches!(*text, "" | "none" | "default" | "contiguous"))
        }
        // The outer `None` is a text that cannot be parsed.
        let lengths = |text: &str| match given(text) {
            Some(text) => text.parse::<Shape>().ok()?.exact().map(Some),
            None => Some(None),
        };
        let encoding = given(&self.encoding)
            .map_or(Ok(Encoding::Dense), str::parse)
            .ok()?;
        let chunks = if encoding == Encoding::Dense {
            &self.chunks
        } else {
            &self.sparse_chunks
        };
        Some(Layout {
            format: self.format.parse().ok()?,
            encoding,
            chunks: lengths(chunks)?,
            shards: lengths(&self.shards)?,
            codec: Codec::from(self.codec.clone()),
            hdf5_page: given(&self.hdf5_page).map(parse_size).transpose().ok()?,
        })
    }
}

/// A layout in a result, both as text and parsed. It is saved again exactly as it was spelled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "LayoutText", into = "LayoutText")]
pub struct SavedLayout {
    text: LayoutText,
    typed: Option<Layout>,
}

impl SavedLayout {
    /// Returns the layout, unless the text names a format or a shape that this release does not
    /// know.
    pub fn typed(&self) -> Option<&Layout> {
        self.typed.as_ref()
    }
}

impl From<LayoutText> for SavedLayout {
    fn from(text: LayoutText) -> Self {
        Self {
            typed: text.parse(),
            text,
        }
    }
}

impl From<SavedLayout> for LayoutText {
    fn from(saved: SavedLayout) -> Self {
        saved.text
    }
}

impl Deref for SavedLayout {
    type Target = LayoutText;

    fn deref(&self) -> &LayoutText {
        &self.text
    }
}

impl fmt::Display for SavedLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Layout {
    /// Returns the layout as a result holds it.
    pub fn saved(&self) -> SavedLayout {
        self.text().into()
    }

    /// Returns the layout spelled as text.
    fn text(&self) -> LayoutText {
        let spelled = self.chunks.as_deref().map_or("contiguous".into(), join);
        let mut chunks = String::new();
        let mut sparse_chunks = String::new();
        if self.encoding == Encoding::Dense {
            chunks = spelled;
        } else {
            sparse_chunks = spelled;
        }
        LayoutText {
            format: self.format.to_string(),
            encoding: self.encoding.to_string(),
            chunks,
            shards: self.shards.as_deref().map_or("none".into(), join),
            codec: self.codec.to_string(),
            sparse_chunks,
            hdf5_page: self.hdf5_page.map_or("none".into(), exact_size),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::FormatName;
    use crate::shape::Dims;

    fn read(json: &str) -> SavedLayout {
        let saved = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&saved).unwrap(), json);
        saved
    }

    #[test]
    fn a_saved_layout_is_typed_when_it_is_read() {
        let json = r#"{"format":"hdf5","encoding":"csr","chunks":"","shards":"none","codec":"shuffle+new:4","sparse_chunks":"64","hdf5_page":"4MiB"}"#;
        let layout = Layout {
            format: FormatName::Hdf5,
            encoding: Encoding::Csr,
            chunks: Some(Dims::from_elem(64, 1)),
            shards: None,
            codec: Codec {
                shuffle: true,
                ..Codec::new(crate::codec::CodecStage::Other("new".into()), Some(4))
            },
            hdf5_page: Some(4 << 20),
        };
        assert_eq!(read(json).typed(), Some(&layout));
        assert_eq!(layout.saved(), read(json));
    }

    #[test]
    fn odd_text_is_kept() {
        let json = r#"{"format":"N5","encoding":"","chunks":"a|b","shards":"","codec":"<x>","sparse_chunks":"","hdf5_page":"?"}"#;
        assert_eq!(
            (read(json).typed(), read(json).to_string()),
            (None, "N5 a|b <x> page ?".into())
        );
    }
}
