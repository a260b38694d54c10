//! One GET, and what web servers make of it.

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
use crate::store::Span;
use crate::store::remote::{Attempt, ContentEncoding, Fault, PROGRESS, Refusal, broken};

const MOST_REDIRECTS: usize = 10;
/// Servers parse a signed number.
const LAST_PLACE: u64 = i64::MAX as u64 - 1;

pub(super) enum Found {
    Bytes {
        bytes: Buffer,
        size: u64,
        version: String,
    },
    /// The object is sent compressed. Its bytes are there only if all of it was asked for, and is within the limit.
    Encoded {
        bytes: Buffer,
        size: u64,
        version: String,
        encoding: ContentEncoding,
    },
    /// The range starts past the object's end, and the server does not say where that is.
    PastTheEnd,
    Missing,
    Denied,
    /// A login, or the index of a folder.
    Page,
    RangeIgnored,
}

/// Whether a redirect only adds the slash that a folder's URL ends in.
fn leads_to_folder(from: &Url, to: &Url) -> bool {
    to.path().strip_suffix('/') == Some(from.path())
}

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

/// What to ask for. HTTP has no empty range, and the caller still wants the size.
fn asked(span: &Span) -> Span {
    match span {
        Span::Whole | Span::AtMost(_) => Span::Whole,
        Span::Range(range) if !range.is_empty() => {
            Span::Range(range.start.min(LAST_PLACE - 1)..range.end.min(LAST_PLACE))
        }
        Span::Suffix(len @ 1..) => Span::Suffix((*len).min(LAST_PLACE)),
        _ => Span::Range(0..1),
    }
}

fn header<'r>(reply: &'r Response, name: &HeaderName) -> &'r str {
    reply
        .headers()
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

/// The range and the object's size in `bytes 0-9/100`.
fn content_range(text: &str) -> Option<(Range<u64>, u64)> {
    let (range, size) = text.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((
        first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?,
        size.parse().ok()?,
    ))
}

pub(super) async fn get(
    request: RequestBuilder,
    span: Span,
    memory: Arc<Mutex<Buffer>>,
) -> Attempt<Found> {
    let (asked, request) = (asked(&span), request.header(ACCEPT_ENCODING, "identity"));
    let request = match &asked {
        Span::Range(range) => {
            request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1))
        }
        Span::Suffix(len) => request.header(RANGE, format!("bytes=-{len}")),
        _ => request,
    };
    let reply = request.send().await.map_err(fault)?;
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
        return encoded(reply, &span, version, encoding).await;
    }
    let size = match status {
        StatusCode::OK => reply.content_length(),
        StatusCode::PARTIAL_CONTENT => {
            let sent = content_range(header(&reply, &CONTENT_RANGE))
                .filter(|(sent, size)| *sent == asked.clip(*size));
            Some(
                sent.ok_or_else(|| {
                    Fault::Unexpected("it sent another range than was asked for".into())
                })?
                .1,
            )
        }
        _ => return without_data(reply, &asked, version).await,
    };
    let mut body = Body::start(reply).await?;
    let sent = |size| {
        if status == StatusCode::OK {
            0..size
        } else {
            asked.clip(size)
        }
    };
    if body.is_page() && size.is_none_or(|size| sent(size).start == 0) {
        return Ok(Found::Page);
    }
    let mut bytes = std::mem::take(&mut *memory.lock());
    bytes.truncate(0);
    let Some(size) = size else {
        if !span.is_whole() {
            return Ok(Found::RangeIgnored);
        }
        let all = body
            .rest(if let Span::AtMost(most) = span {
                most
            } else {
                u64::MAX
            })
            .await?;
        let size = all.len() as u64;
        return Ok(Found::Bytes {
            bytes: if span.clip(size).is_empty() {
                bytes
            } else {
                all.into()
            },
            size,
            version,
        });
    };
    match (span.clip(size), sent(size)) {
        // A reply that is read to its end leaves the connection open.
        (wanted, sent) if wanted.is_empty() && sent.end - sent.start <= 1 => {
            drop(body.rest(1).await?)
        }
        (wanted, _) if wanted.is_empty() => {}
        (wanted, sent) if wanted == sent => body.fill(&mut bytes, sent.end - sent.start).await?,
        _ => return Ok(Found::RangeIgnored),
    }
    Ok(Found::Bytes {
        bytes,
        size,
        version,
    })
}

async fn encoded(
    reply: Response,
    span: &Span,
    version: String,
    encoding: ContentEncoding,
) -> Attempt<Found> {
    let most = match span {
        Span::Whole => crate::host::memory_budget(),
        Span::AtMost(most) => *most,
        Span::Range(_) | Span::Suffix(_) => 0,
    };
    let mut bytes = Body::start(reply).await?.rest(most).await?;
    let size = bytes.len() as u64;
    if size > most {
        bytes.clear();
    }
    Ok(Found::Encoded {
        bytes: bytes.into(),
        size,
        version,
        encoding,
    })
}

/// What a reply means that brings no part of an object.
async fn without_data(reply: Response, asked: &Span, version: String) -> Attempt<Found> {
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
    let (mut head, ()) = http::Response::new(()).into_parts();
    (head.status, head.headers) = (status, reply.headers().clone());
    let document = Body::start(reply).await?.rest(MOST_BYTES).await?;
    PROGRESS.get().received.store(0, Relaxed);
    match (status, size, asked) {
        (StatusCode::NOT_FOUND, ..) => Ok(Found::Missing),
        _ if status.is_redirection() && is_folder => Ok(Found::Missing),
        (StatusCode::RANGE_NOT_SATISFIABLE, None, Span::Range(Range { start: 1.., .. })) => {
            Ok(Found::PastTheEnd)
        }
        // Only an empty object has no first or last byte.
        (StatusCode::RANGE_NOT_SATISFIABLE, ..) if asked.clip(size.unwrap_or(0)).is_empty() => {
            Ok(Found::Bytes {
                bytes: Buffer::default(),
                size: size.unwrap_or(0),
                version,
            })
        }
        (StatusCode::RANGE_NOT_SATISFIABLE, ..) => Ok(Found::RangeIgnored),
        _ => Err(Fault::Refused(Refusal::parse(
            &head,
            &String::from_utf8_lossy(&document),
        ))),
    }
}

fn fault(error: reqwest::Error) -> Fault {
    let is_redirect = error.is_redirect();
    match Fault::of(&broken(error)) {
        Fault::Broken(cause) if is_redirect => Fault::Unexpected(cause),
        fault => fault,
    }
}

/// A reply's bytes, of which the first have arrived.
struct Body {
    reply: Response,
    piece: Option<bytes::Bytes>,
}

impl Body {
    async fn start(reply: Response) -> Attempt<Self> {
        let mut body = Self { reply, piece: None };
        body.advance().await.map(|()| body)
    }

    async fn advance(&mut self) -> Attempt<()> {
        self.piece = self.reply.chunk().await.map_err(fault)?;
        let progress = PROGRESS.get();
        progress.step();
        progress.received.fetch_add(
            self.piece.as_ref().map_or(0, |piece| piece.len() as u64),
            Relaxed,
        );
        Ok(())
    }

    /// Both signs are needed, since some servers call every file HTML.
    fn is_page(&self) -> bool {
        let first = self
            .piece
            .as_ref()
            .map(|piece| piece.trim_ascii_start().first());
        header(&self.reply, &CONTENT_TYPE).starts_with("text/html")
            && matches!(first, Some(None | Some(b'<')))
    }

    /// All of it, or else more than `most` bytes.
    async fn rest(&mut self, most: u64) -> Attempt<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(piece) = self.piece.as_ref().filter(|_| all.len() as u64 <= most) {
            all.extend_from_slice(piece);
            self.advance().await?;
        }
        Ok(all)
    }

    async fn fill(&mut self, bytes: &mut Buffer, len: u64) -> Attempt<()> {
        let (room, mut filled) = (bytes.reset(Fault::unless_too_long(len)?), 0);
        while let Some(piece) = self.piece.as_ref().filter(|_| filled <= room.len()) {
            if let Some(room) = room.get_mut(filled..filled + piece.len()) {
                room.copy_from_slice(piece);
            }
            filled += piece.len();
            self.advance().await?;
        }
        if filled == room.len() {
            Ok(())
        } else {
            Err(Fault::Broken(format!(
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
