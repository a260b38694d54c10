//! Reads a part of an object in a bucket. One read is one GET, unless the cloud needs a second
//! request to tell the object's size.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::TryStreamExt;
use http::StatusCode;
use object_store::path::Path;
use object_store::{Attribute, GetOptions, GetRange, ObjectStore};
use parking_lot::Mutex;

use super::client::{Client, CloudApi};
use crate::Result;
use crate::buffer::Buffer;
use crate::store::remote::{
    Action, AttemptResult, ContentEncoding, PROGRESS, RefusalKind, RequestFault,
};
use crate::store::{ByteSpan, Reply};

/// What one GET found.
enum GetOutcome {
    /// The bytes that were asked for, and the whole object's size.
    Bytes {
        bytes: Buffer,
        size: u64,
        encoding: Option<ContentEncoding>,
    },
    /// The range starts past the object's end. Not every server says where that is.
    PastTheEnd { size: Option<u64> },
    /// There is no such object.
    Missing,
    /// Access was denied, and the caller allowed that with `may_be_denied`.
    Withheld,
}

/// Reads `span` of an object into `out`, without undoing a `Content-Encoding`. With
/// `may_be_denied`, an object that we may not read is no error.
pub(super) fn read(
    client: &Client,
    action: Action,
    path: &Path,
    span: &ByteSpan,
    may_be_denied: bool,
    out: &mut Buffer,
) -> Result<Reply> {
    let read_again =
        |span: ByteSpan, out: &mut Buffer| read(client, action, path, &span, may_be_denied, out);
    let reads_suffixes = client.cloud.reads_suffixes;
    if !reads_suffixes && matches!(span, ByteSpan::Suffix(1..)) {
        // This cloud must first be asked for the size, and then for a plain range.
        let size_reply = read_again(ByteSpan::Suffix(0), out)?;
        let Some(size @ 1..) = size_reply.size else {
            return Ok(size_reply);
        };
        let second = read_again(ByteSpan::Range(span.clip(size)), out)?;
        return Ok(size_reply.followed_by(second));
    }
    // Servers parse offsets as signed numbers.
    let max_offset = i64::MAX as u64;
    // HTTP has no empty range. A caller that wants only the size gets one byte, which is dropped.
    let (range, wants_bytes) = match span {
        ByteSpan::Whole | ByteSpan::AtMost(_) => (None, true),
        ByteSpan::Range(range) if !range.is_empty() => {
            let range = range.start.min(max_offset - 1)..range.end.min(max_offset);
            (Some(GetRange::Bounded(range)), true)
        }
        ByteSpan::Suffix(len @ 1..) => (Some(GetRange::Suffix(max_offset.min(*len))), true),
        _ if reads_suffixes => (Some(GetRange::Suffix(1)), false),
        _ => (Some(GetRange::Bounded(0..1)), false),
    };
    let most = if let ByteSpan::AtMost(most) = *span {
        most
    } else {
        u64::MAX
    };
    // The attempt runs on another thread, and takes the caller's buffer from here.
    let spare_buffer = Arc::new(Mutex::new(std::mem::take(out)));
    let done = client.request(action, path, |api| {
        let attempt = get(api, path.clone(), range.clone(), most, spare_buffer.clone());
        async move {
            match attempt.await {
                Err(RequestFault::Refused(refusal))
                    if refusal.status == StatusCode::RANGE_NOT_SATISFIABLE =>
                {
                    Ok(GetOutcome::PastTheEnd { size: refusal.size })
                }
                Err(fault) if fault.means(RefusalKind::NoObject) => Ok(GetOutcome::Missing),
                Err(fault) if may_be_denied && fault.has_code("AccessDenied") => {
                    Ok(GetOutcome::Withheld)
                }
                outcome => outcome,
            }
        }
    })?;
    let mut reply = Reply {
        retries: done.retries,
        discarded: done.discarded,
        ..Reply::default()
    };
    match done.value {
        GetOutcome::Bytes {
            bytes,
            size,
            encoding,
        } => {
            *out = bytes;
            reply.size = Some(size);
            reply.encoding = encoding;
            if wants_bytes {
                return Ok(reply);
            }
            reply.discarded += out.len() as u64;
        }
        // Even the first byte is past the end. On Azure that is an empty object or a folder, and
        // only a read with no range tells which.
        GetOutcome::PastTheEnd { .. }
            if !reads_suffixes
                && matches!(&range, Some(GetRange::Bounded(range)) if range.start == 0) =>
        {
            reply = reply.followed_by(read_again(ByteSpan::AtMost(0), out)?);
        }
        GetOutcome::PastTheEnd { size: Some(size) } => reply.size = Some(size),
        GetOutcome::PastTheEnd { size: None } if matches!(range, Some(GetRange::Bounded(_))) => {
            reply = reply.followed_by(read_again(ByteSpan::Suffix(0), out)?);
        }
        // Only an empty object has no last byte.
        GetOutcome::PastTheEnd { size: None } => reply.size = Some(0),
        GetOutcome::Missing => {}
        GetOutcome::Withheld => reply.withheld = true,
    }
    out.truncate(0);
    Ok(reply)
}

/// Makes one attempt at a GET. The body goes into the buffer in `spare_buffer`, which is taken out
/// to reuse its memory. An object of over `most` bytes gives only its size.
async fn get(
    api: Arc<dyn CloudApi>,
    path: Path,
    range: Option<GetRange>,
    most: u64,
    spare_buffer: Arc<Mutex<Buffer>>,
) -> AttemptResult<GetOutcome> {
    let options = GetOptions {
        range,
        ..GetOptions::default()
    };
    let reply = api.get_opts(&path, options).await?;
    let size = reply.meta.size;
    let encoding = reply
        .attributes
        .get(&Attribute::ContentEncoding)
        .and_then(|header| ContentEncoding::parse(header));
    if size > most {
        return Ok(GetOutcome::Bytes {
            bytes: Buffer::default(),
            size,
            encoding,
        });
    }
    let len = RequestFault::checked_len(reply.range.end - reply.range.start)?;
    let mut bytes = std::mem::take(&mut *spare_buffer.lock());
    bytes.reset(len);
    let mut frames = reply.into_stream();
    let mut filled = 0;
    let progress = PROGRESS.get();
    while let Some(frame) = frames.try_next().await? {
        progress.step();
        progress.received.fetch_add(frame.len() as u64, Relaxed);
        if let Some(room) = bytes.get_mut(filled..filled + frame.len()) {
            room.copy_from_slice(&frame);
        }
        filled += frame.len();
    }
    if filled != len {
        return Err(RequestFault::Broken(format!(
            "it sent {filled} bytes for a range of {len}"
        )));
    }
    Ok(GetOutcome::Bytes {
        bytes,
        size,
        encoding,
    })
}
