//! One read is one GET. Only where a cloud cannot serve the last bytes of an object is the size asked for first.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::TryStreamExt;
use http::StatusCode;
use object_store::path::Path;
use object_store::{Attribute, GetOptions, GetRange, ObjectStore};
use parking_lot::Mutex;

use super::client::{Api, Client};
use crate::Result;
use crate::buffer::Buffer;
use crate::store::remote::{Action, Attempt, ContentEncoding, Fault, Meaning, PROGRESS};
use crate::store::{Reply, Span};

enum Found {
    Bytes {
        bytes: Buffer,
        size: u64,
        encoding: Option<ContentEncoding>,
    },
    /// The range starts past the object's end. Not every server says where that is.
    PastTheEnd {
        size: Option<u64>,
    },
    Missing,
    Withheld,
}

/// Reads into `out`, as the server sends it. With `may_be_denied`, an object that we may not read is no error.
pub(super) fn read(
    client: &Client,
    action: Action,
    path: &Path,
    span: &Span,
    may_be_denied: bool,
    out: &mut Buffer,
) -> Result<Reply> {
    let again =
        |span: Span, out: &mut Buffer| read(client, action, path, &span, may_be_denied, out);
    let reads_suffixes = client.cloud.reads_suffixes;
    if let (Span::Suffix(1..), false) = (span, reads_suffixes) {
        let probe = again(Span::Suffix(0), out)?;
        let Some(size @ 1..) = probe.size else {
            return Ok(probe);
        };
        return Ok(probe.followed_by(again(Span::Range(span.clip(size)), out)?));
    }
    // HTTP has no empty range, and the caller still wants the size.
    let (range, wanted) = match span {
        Span::Whole | Span::AtMost(_) => (None, true),
        Span::Range(range) if !range.is_empty() => {
            // Servers parse a signed number.
            let limit = i64::MAX as u64;
            (
                Some(GetRange::Bounded(
                    range.start.min(limit - 1)..range.end.min(limit),
                )),
                true,
            )
        }
        Span::Suffix(len @ 1..) => (Some(GetRange::Suffix((*len).min(i64::MAX as u64))), true),
        _ if reads_suffixes => (Some(GetRange::Suffix(1)), false),
        _ => (Some(GetRange::Bounded(0..1)), false),
    };
    let most = if let Span::AtMost(most) = *span {
        most
    } else {
        u64::MAX
    };
    let memory = Arc::new(Mutex::new(std::mem::take(out)));
    let done = client.request(action, path, |store| {
        let attempt = get(store, path.clone(), range.clone(), most, memory.clone());
        async move {
            match attempt.await {
                Err(Fault::Refused(refusal))
                    if refusal.status == StatusCode::RANGE_NOT_SATISFIABLE =>
                {
                    Ok(Found::PastTheEnd { size: refusal.size })
                }
                Err(fault) if fault.means(Meaning::NoObject) => Ok(Found::Missing),
                Err(fault) if may_be_denied && fault.is("AccessDenied") => Ok(Found::Withheld),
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
        Found::Bytes {
            bytes,
            size,
            encoding,
        } => {
            *out = bytes;
            reply.size = Some(size);
            reply.encoding = encoding;
            if wanted {
                return Ok(reply);
            }
            reply.discarded += out.len() as u64;
        }
        // Only a whole read tells an empty object from a folder on Azure.
        Found::PastTheEnd { .. }
            if !reads_suffixes
                && matches!(&range, Some(GetRange::Bounded(range)) if range.start == 0) =>
        {
            reply = reply.followed_by(again(Span::AtMost(0), out)?);
        }
        Found::PastTheEnd { size: Some(size) } => reply.size = Some(size),
        Found::PastTheEnd { size: None } if matches!(range, Some(GetRange::Bounded(_))) => {
            reply = reply.followed_by(again(Span::Suffix(0), out)?);
        }
        // Only an empty object has no last byte.
        Found::PastTheEnd { size: None } => reply.size = Some(0),
        Found::Missing => {}
        Found::Withheld => reply.withheld = true,
    }
    out.truncate(0);
    Ok(reply)
}

async fn get(
    store: Api,
    path: Path,
    range: Option<GetRange>,
    most: u64,
    memory: Arc<Mutex<Buffer>>,
) -> Attempt<Found> {
    let reply = store
        .get_opts(
            &path,
            GetOptions {
                range,
                ..GetOptions::default()
            },
        )
        .await?;
    let size = reply.meta.size;
    let encoding = reply
        .attributes
        .get(&Attribute::ContentEncoding)
        .and_then(|header| ContentEncoding::parse(header));
    if size > most {
        return Ok(Found::Bytes {
            bytes: Buffer::default(),
            size,
            encoding,
        });
    }
    let len = Fault::unless_too_long(reply.range.end - reply.range.start)?;
    let mut bytes = std::mem::take(&mut *memory.lock());
    bytes.reset(len);
    let (mut frames, mut filled) = (reply.into_stream(), 0);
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
        return Err(Fault::Broken(format!(
            "it sent {filled} bytes for a range of {len}"
        )));
    }
    Ok(Found::Bytes {
        bytes,
        size,
        encoding,
    })
}
