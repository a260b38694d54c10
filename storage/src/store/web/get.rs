//! One GET to a plain web server, and the meaning of its reply.
//!
//! Web servers differ far more than clouds do. One may ignore a range, compress an object, send no
//! length, or answer with a login page.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;
use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, ETAG, HeaderName,
    LAST_MODIFIED, LOCATION, RANGE,
};
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, Response, Url};

use crate::buffer::Buffer;
use crate::store::ByteSpan;
use crate::store::remote::{
    AttemptResult, ContentEncoding, PROGRESS, Refusal, RequestFault, connection_error,
};

/// After this many redirects, a request is taken to go in a circle.
const MOST_REDIRECTS: usize = 10;
/// The largest offset that we send, since servers parse it as a signed number.
const MAX_OFFSET: u64 = i64::MAX as u64 - 1;

/// What one GET found.
pub(super) enum WebOutcome {
    /// The object exists.
    Object {
        /// The part that was asked for. For a compressed object these are the compressed bytes.
        /// They are left out unless the read is for the whole object and it fits the read's size
        /// limit.
        bytes: Buffer,
        /// The whole object's size.
        size: u64,
        /// The headers `ETag` and `Last-Modified`, which change when the object does.
        version: String,
        /// How the server compressed the bytes, if it did.
        encoding: Option<ContentEncoding>,
    },
    /// The range starts past the object's end, and the server does not say where that is.
    PastTheEnd,
    /// There is no such object.
    Missing,
    /// Access was denied, and the caller treats that as no error.
    Denied,
    /// The server sent a web page in place of the data, such as a login or the index of a folder.
    Page,
    /// The server does not serve ranges.
    RangeIgnored,
}

/// Returns whether a redirect only adds the slash that a folder's URL ends in.
fn leads_to_folder(from: &Url, to: &Url) -> bool {
    to.path().strip_suffix('/') == Some(from.path())
}

/// Returns the rule for redirects. They are followed, except to a folder, from HTTPS to HTTP, or in
/// a circle.
pub(super) fn redirects() -> Policy {
    Policy::custom(|attempt| match attempt.previous() {
        [.., from] if leads_to_folder(from, attempt.url()) => attempt.stop(),
        [.., from] if from.scheme() == "https" && attempt.url().scheme() != "https" => {
            attempt.error("it redirects from HTTPS to plain HTTP")
        }
        all if all.len() > MOST_REDIRECTS => attempt.error("it redirects in a circle"),
        _ => attempt.follow(),
    })
}

/// Returns the range to request for a read. HTTP has no empty range, so a read that wants only the
/// size asks for one byte.
fn span_to_request(span: &ByteSpan) -> ByteSpan {
    match span {
        ByteSpan::Whole | ByteSpan::AtMost(_) => ByteSpan::Whole,
        ByteSpan::Range(range) if !range.is_empty() => {
            ByteSpan::Range(range.start.min(MAX_OFFSET - 1)..range.end.min(MAX_OFFSET))
        }
        ByteSpan::Suffix(len @ 1..) => ByteSpan::Suffix((*len).min(MAX_OFFSET)),
        _ => ByteSpan::Range(0..1),
    }
}

/// Returns a header of the reply. It is empty if the reply lacks it.
fn header<'r>(reply: &'r Response, name: &HeaderName) -> &'r str {
    reply
        .headers()
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

/// Parses a `Content-Range` such as `bytes 0-9/100` into the range and the object's size.
fn content_range(text: &str) -> Option<(Range<u64>, u64)> {
    let (range, size) = text.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let start = first.parse().ok()?;
    let end = last.parse::<u64>().ok()?.checked_add(1)?;
    Some((start..end, size.parse().ok()?))
}

/// Makes one attempt to read `span` of an object. The bytes go into the buffer in `spare_buffer`,
/// which is taken out to reuse its memory.
pub(super) async fn get(
    request: RequestBuilder,
    span: ByteSpan,
    spare_buffer: Arc<Mutex<Buffer>>,
) -> AttemptResult<WebOutcome> {
    let requested = span_to_request(&span);
    let request = request.header(ACCEPT_ENCODING, "identity");
    let request = match &requested {
        ByteSpan::Range(range) => {
            request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1))
        }
        ByteSpan::Suffix(len) => request.header(RANGE, format!("bytes=-{len}")),
        _ => request,
    };
    let reply = request.send().await.map_err(classify_error)?;
    PROGRESS.get().step();
    let version = format!(
        "{} {}",
        header(&reply, &ETAG),
        header(&reply, &LAST_MODIFIED)
    );
    let status = reply.status();
    if let Some(encoding) = ContentEncoding::parse(header(&reply, &CONTENT_ENCODING))
        && status.is_success()
    {
        return read_encoded(reply, &span, version, encoding).await;
    }
    let size = match status {
        StatusCode::OK => reply.content_length(),
        StatusCode::PARTIAL_CONTENT => match content_range(header(&reply, &CONTENT_RANGE)) {
            Some((sent, size)) if sent == requested.clip(size) => Some(size),
            _ => {
                let cause = "it sent another range than was asked for";
                return Err(RequestFault::Unexpected(cause.into()));
            }
        },
        _ => return interpret_error_status(reply, &requested, version).await,
    };
    let mut body = Body::start(reply).await?;
    // Gives the offsets that the body holds, for an object of this size.
    let offsets_sent = |size| {
        if status == StatusCode::OK {
            0..size
        } else {
            requested.clip(size)
        }
    };
    // A web page must also start like HTML, since some servers call every file HTML.
    let starts_like_html = body
        .piece
        .as_ref()
        .is_some_and(|piece| matches!(piece.trim_ascii_start().first(), None | Some(b'<')));
    let is_page = starts_like_html && header(&body.reply, &CONTENT_TYPE).starts_with("text/html");
    if is_page && size.is_none_or(|size| offsets_sent(size).start == 0) {
        return Ok(WebOutcome::Page);
    }
    let mut bytes = std::mem::take(&mut *spare_buffer.lock());
    bytes.truncate(0);
    let Some(size) = size else {
        // With no length, the only way to learn the size is to read the whole object.
        if !span.is_whole() {
            return Ok(WebOutcome::RangeIgnored);
        }
        let most = if let ByteSpan::AtMost(most) = span {
            most
        } else {
            u64::MAX
        };
        let all = body.read_rest(most).await?;
        let size = all.len() as u64;
        if !span.clip(size).is_empty() {
            bytes = all.into();
        }
        return Ok(WebOutcome::Object {
            bytes,
            size,
            version,
            encoding: None,
        });
    };
    let wanted = span.clip(size);
    let sent = offsets_sent(size);
    if wanted.is_empty() {
        // A reply that is read to its end leaves the connection open.
        if sent.end - sent.start <= 1 {
            body.read_rest(1).await?;
        }
    } else if wanted == sent {
        body.fill(&mut bytes, sent.end - sent.start).await?;
    } else {
        return Ok(WebOutcome::RangeIgnored);
    }
    Ok(WebOutcome::Object {
        bytes,
        size,
        version,
        encoding: None,
    })
}

/// Reads a reply that the server has compressed. Its bytes are kept only if the whole object was
/// asked for.
async fn read_encoded(
    reply: Response,
    span: &ByteSpan,
    version: String,
    encoding: ContentEncoding,
) -> AttemptResult<WebOutcome> {
    let most = match span {
        ByteSpan::Whole => crate::host::memory_budget(),
        ByteSpan::AtMost(most) => *most,
        ByteSpan::Range(_) | ByteSpan::Suffix(_) => 0,
    };
    let mut bytes = Body::start(reply).await?.read_rest(most).await?;
    let size = bytes.len() as u64;
    if size > most {
        bytes.clear();
    }
    Ok(WebOutcome::Object {
        bytes: bytes.into(),
        size,
        version,
        encoding: Some(encoding),
    })
}

/// Interprets a reply whose status says that it brings no part of an object.
async fn interpret_error_status(
    reply: Response,
    requested: &ByteSpan,
    version: String,
) -> AttemptResult<WebOutcome> {
    /// An error's page is read, so that the connection stays open, unless it is longer than this.
    const MOST_BYTES: u64 = 1 << 20;
    let status = reply.status();
    let is_folder = reply
        .url()
        .join(header(&reply, &LOCATION))
        .is_ok_and(|to| leads_to_folder(reply.url(), &to));
    let size = header(&reply, &CONTENT_RANGE)
        .strip_prefix("bytes */")
        .and_then(|size| size.parse().ok());
    let headers = reply.headers().clone();
    let document = Body::start(reply).await?.read_rest(MOST_BYTES).await?;
    PROGRESS.get().received.store(0, Relaxed);
    if status == StatusCode::NOT_FOUND || (status.is_redirection() && is_folder) {
        return Ok(WebOutcome::Missing);
    }
    if status != StatusCode::RANGE_NOT_SATISFIABLE {
        return Err(RequestFault::Refused(Refusal::parse(
            status, &headers, &document,
        )));
    }
    if size.is_none() && matches!(requested, ByteSpan::Range(range) if range.start > 0) {
        return Ok(WebOutcome::PastTheEnd);
    }
    // Only an empty object has no first or last byte.
    let size = size.unwrap_or(0);
    if !requested.clip(size).is_empty() {
        return Ok(WebOutcome::RangeIgnored);
    }
    Ok(WebOutcome::Object {
        bytes: Buffer::default(),
        size,
        version,
        encoding: None,
    })
}

/// Classifies an error of the HTTP client. A redirect that we refuse is an unexpected reply, not a
/// broken connection.
fn classify_error(error: reqwest::Error) -> RequestFault {
    let is_redirect = error.is_redirect();
    match RequestFault::of(&connection_error(error)) {
        RequestFault::Broken(cause) if is_redirect => RequestFault::Unexpected(cause),
        fault => fault,
    }
}

/// A reply's body, read one piece ahead so that its start can be inspected.
struct Body {
    reply: Response,
    /// The next piece, which has arrived already. `None` at the end.
    piece: Option<bytes::Bytes>,
}

impl Body {
    /// Waits for the first piece.
    async fn start(reply: Response) -> AttemptResult<Self> {
        let mut body = Self { reply, piece: None };
        body.advance().await?;
        Ok(body)
    }

    /// Waits for the next piece, and records the progress.
    async fn advance(&mut self) -> AttemptResult<()> {
        self.piece = self.reply.chunk().await.map_err(classify_error)?;
        let progress = PROGRESS.get();
        progress.step();
        if let Some(piece) = &self.piece {
            progress.received.fetch_add(piece.len() as u64, Relaxed);
        }
        Ok(())
    }

    /// Reads the rest of the body, but stops once it has more than `most` bytes.
    async fn read_rest(&mut self, most: u64) -> AttemptResult<Vec<u8>> {
        let mut all = Vec::new();
        while all.len() as u64 <= most
            && let Some(piece) = &self.piece
        {
            all.extend_from_slice(piece);
            self.advance().await?;
        }
        Ok(all)
    }

    /// Reads the body into `bytes`. It fails unless there are exactly `len` bytes.
    async fn fill(&mut self, bytes: &mut Buffer, len: u64) -> AttemptResult<()> {
        let room = bytes.reset(RequestFault::checked_len(len)?);
        let mut filled = 0;
        while filled <= room.len()
            && let Some(piece) = &self.piece
        {
            if let Some(room) = room.get_mut(filled..filled + piece.len()) {
                room.copy_from_slice(piece);
            }
            filled += piece.len();
            self.advance().await?;
        }
        if filled == room.len() {
            Ok(())
        } else {
            Err(RequestFault::Broken(format!(
                "it sent {filled} bytes for a range of {len}"
            )))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_content_range_reads_back_and_no_text_panics(first: u32, last: u32, size: u64, text in "bytes [0-9*/-]{0,44}") {
            let expected = (first.into()..u64::from(last) + 1, size);
            prop_assert_eq!(super::content_range(&format!("bytes {first}-{last}/{size}")), Some(expected));
            let _ = super::content_range(&text);
        }
    }
}
