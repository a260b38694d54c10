//! Decodes objects that a server sends compressed, with a `Content-Encoding` header.
//!
//! A range request for such an object counts the compressed bytes. So reading any part of it takes
//! fetching and decoding all of it.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chunkbench_model::units::{self, MIB};

use crate::buffer::Buffer;
use crate::store::{ByteSpan, Reply};
use crate::{Error, ErrorKind, Result, host};

/// The size limit for reading a part of an encoded object. Each such read fetches the whole object.
const MOST_BYTES_FOR_A_PART: u64 = 16 * MIB;

/// A compression that the header `Content-Encoding` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentEncoding {
    /// Deflate in gzip's frame.
    Gzip,
    /// Deflate in zlib's frame.
    Deflate,
    /// Zstandard.
    Zstd,
    /// Brotli, which we recognise but cannot decode.
    Brotli,
}

impl ContentEncoding {
    /// Parses the header. `None` if it names no compression. Like browsers, we ignore words such as
    /// `identity` or `utf-8`.
    pub(crate) fn parse(header: &str) -> Option<Self> {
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

    /// Returns the encoding's word in the header.
    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Brotli => "br",
        }
    }

    /// Decompresses an object. It stops after `most + 1` bytes, so that the caller can see that the
    /// object is too large.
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

/// Undoes the content encodings of one server's objects.
#[derive(Default)]
pub(crate) struct Decoder {
    /// Whether the server has sent any encoded object so far.
    has_seen_encoding: AtomicBool,
}

impl Decoder {
    /// Reads a part of the decoded object into `out`. `fetch` reads bytes as the server sends them,
    /// and `location` names the object in errors.
    pub(crate) fn read(
        &self,
        span: &ByteSpan,
        out: &mut Buffer,
        fetch: &dyn Fn(&ByteSpan, &mut Buffer) -> Result<Reply>,
        location: &dyn Fn() -> String,
    ) -> Result<Reply> {
        let mut reply = fetch(span, out)?;
        if !span.is_whole() {
            // A range may lie past the end of the compressed bytes, but inside the decoded ones.
            // The server then refuses the range without naming the encoding. So if this server has
            // sent encoded objects before, we fetch the whole object to find out.
            let is_past_the_end =
                reply.size.is_some() && out.is_empty() && !span.clip(u64::MAX).is_empty();
            let may_be_encoded = is_past_the_end && self.has_seen_encoding.load(Relaxed);
            if reply.encoding.is_none() && !may_be_encoded {
                return Ok(reply);
            }
            let whole = fetch(&ByteSpan::AtMost(MOST_BYTES_FOR_A_PART), out)?;
            reply = reply.followed_by(whole);
        }
        let Some(encoding) = reply.encoding else {
            if !span.is_whole() {
                let whole = std::mem::take(out);
                span.copy_from(&whole, out);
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
            let fix = "download it with `curl --compressed` and give its path, or serve it \
                       without that encoding";
            Error::new(ErrorKind::Store, cause).with_fix(fix)
        };
        let most = match span {
            ByteSpan::Whole => host::memory_budget(),
            ByteSpan::AtMost(most) => host::memory_budget().min(*most).max(MOST_BYTES_FOR_A_PART),
            ByteSpan::Range(_) | ByteSpan::Suffix(_) => MOST_BYTES_FOR_A_PART,
        };
        let too_large = || failure(format!("decodes to over {}", units::size(most)));
        if out.is_empty() && reply.size != Some(0) {
            // The object is over the limit even while compressed. The caller of a whole read
            // reports that itself.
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
        span.copy_from(&decoded, out);
        Ok(Reply {
            size: Some(decoded.len() as u64),
            ..reply
        })
    }
}
