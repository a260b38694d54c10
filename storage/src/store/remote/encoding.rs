//! Objects that a server sends compressed, with a `Content-Encoding`.
//!
//! A range of such an object counts the compressed bytes. So any part of it takes fetching and decoding all of it.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chunkbench_model::units::{self, MIB};

use crate::buffer::Buffer;
use crate::store::{Reply, Span};
use crate::{Error, ErrorKind, Result, host};

/// The largest encoded object of which a part can be read, since each such read fetches all of it.
const MOST_BYTES_FOR_A_PART: u64 = 16 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentEncoding {
    Gzip,
    Deflate,
    Zstd,
    Brotli,
}

impl ContentEncoding {
    /// `None` if the header names no compression. Like browsers, we pass over words such as `identity` or `utf-8`.
    pub(in crate::store) fn parse(header: &str) -> Option<Self> {
        header
            .split(',')
            .find_map(|word| match word.trim().to_ascii_lowercase().as_str() {
                "gzip" | "x-gzip" => Some(Self::Gzip),
                "deflate" => Some(Self::Deflate),
                "zstd" => Some(Self::Zstd),
                "br" => Some(Self::Brotli),
                _ => None,
            })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Brotli => "br",
        }
    }

    /// All of the object, or else more than `most` bytes of it.
    fn decode(self, encoded: &[u8], most: u64) -> io::Result<Vec<u8>> {
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(encoded)),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(encoded)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(encoded)?),
            Self::Brotli => {
                return Err(io::Error::other(
                    "chunkbench decodes only gzip, deflate and zstd",
                ));
            }
        };
        let mut decoded = Vec::new();
        decoder
            .take(most.saturating_add(1))
            .read_to_end(&mut decoded)?;
        Ok(decoded)
    }
}

/// Undoes the encodings of one server.
#[derive(Default)]
pub(in crate::store) struct Decoder {
    has_seen_encoding: AtomicBool,
}

impl Decoder {
    /// Reads a span of the decoded object. `fetch` reads it as the server sends it, and `location` names it.
    pub(in crate::store) fn read(
        &self,
        span: &Span,
        out: &mut Buffer,
        fetch: &dyn Fn(&Span, &mut Buffer) -> Result<Reply>,
        location: &dyn Fn() -> String,
    ) -> Result<Reply> {
        let mut reply = fetch(span, out)?;
        if !span.is_whole() {
            // The refusal of a range that lies past the compressed bytes names no encoding.
            let is_past_the_end =
                reply.size.is_some() && out.is_empty() && !span.clip(u64::MAX).is_empty();
            let may_be_encoded = is_past_the_end && self.has_seen_encoding.load(Relaxed);
            if reply.encoding.is_none() && !may_be_encoded {
                return Ok(reply);
            }
            reply = reply.followed_by(fetch(&Span::AtMost(MOST_BYTES_FOR_A_PART), out)?);
        }
        let Some(encoding) = reply.encoding else {
            if !span.is_whole() {
                copy_span(&std::mem::take(out), span, out);
            }
            return Ok(reply);
        };
        self.has_seen_encoding.store(true, Relaxed);
        let failure = |why: String| {
            let cause = format!(
                "cannot read {}: it has Content-Encoding: {}, and {why}",
                location(),
                encoding.name()
            );
            Error::new(ErrorKind::Store, cause)
                .with_fix("download it with `curl --compressed` and give its path, or serve it without that encoding")
        };
        let most = match span {
            Span::Whole => host::memory_budget(),
            Span::AtMost(most) => host::memory_budget().min(*most).max(MOST_BYTES_FOR_A_PART),
            Span::Range(_) | Span::Suffix(_) => MOST_BYTES_FOR_A_PART,
        };
        let too_large = || failure(format!("decodes to over {}", units::size(most)));
        if out.is_empty() && reply.size != Some(0) {
            // It was over the limit even as it is sent, and the caller of a whole read reports that.
            return if span.is_whole() {
                Ok(reply)
            } else {
                Err(too_large())
            };
        }
        let decoded = encoding
            .decode(out, most)
            .map_err(|error| failure(format!("does not decode: {error}")))?;
        if decoded.len() as u64 > most {
            return Err(too_large());
        }
        copy_span(&decoded, span, out);
        Ok(Reply {
            size: Some(decoded.len() as u64),
            ..reply
        })
    }
}

fn copy_span(object: &[u8], span: &Span, out: &mut Buffer) {
    let range = span.clip(object.len() as u64);
    let part = &object[range.start as usize..range.end as usize];
    out.reset(part.len()).copy_from_slice(part);
}
