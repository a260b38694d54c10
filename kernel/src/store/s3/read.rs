//! One read is one GET.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::TryStreamExt;
use http::StatusCode;
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStore};
use parking_lot::Mutex;

use super::client::{Attempt, Client};
use super::fault::{Action, Fault};
use super::transport::PROGRESS;
use crate::Result;
use crate::buffer::Buffer;
use crate::store::{Reply, Span};

enum Found {
    Bytes {
        bytes: Buffer,
        size: u64,
    },
    /// The range starts past the object's end. Not every server says where that is.
    PastTheEnd {
        size: Option<u64>,
    },
    Missing,
}

/// Reads into `out`. With `denied_is_missing`, an object that we may not read counts as one that is not there.
pub(super) fn read(
    client: &Client,
    action: Action,
    path: &Path,
    span: &Span,
    denied_is_missing: bool,
    out: &mut Buffer,
) -> Result<Reply> {
    // HTTP has no empty range, and the caller still wants the size.
    let (range, wanted) = match span {
        Span::Whole | Span::AtMost(_) => (None, true),
        Span::Range(range) if !range.is_empty() => {
            // Servers parse a signed number.
            let limit = i64::MAX as u64;
            (Some(GetRange::Bounded(range.start.min(limit - 1)..range.end.min(limit))), true)
        }
        Span::Suffix(len @ 1..) => (Some(GetRange::Suffix((*len).min(i64::MAX as u64))), true),
        _ => (Some(GetRange::Suffix(1)), false),
    };
    let most = if let Span::AtMost(most) = *span { most } else { u64::MAX };
    let memory = Arc::new(Mutex::new(std::mem::take(out)));
    let done = client.request(action, path, |store| {
        let attempt = get(store, path.clone(), range.clone(), most, memory.clone());
        async move {
            match attempt.await {
                Err(Fault::Refused(refusal)) if refusal.status == StatusCode::RANGE_NOT_SATISFIABLE => {
                    Ok(Found::PastTheEnd { size: refusal.size })
                }
                // Any other 404 is a missing bucket, or no S3 server: not an array of fill values.
                Err(fault) if fault.is("NoSuchKey") || (denied_is_missing && fault.is("AccessDenied")) => {
                    Ok(Found::Missing)
                }
                outcome => outcome,
            }
        }
    })?;
    let mut reply = Reply { size: None, retries: done.retries, discarded: done.discarded };
    match done.value {
        Found::Bytes { bytes, size } => {
            (*out, reply.size) = (bytes, Some(size));
            if wanted {
                return Ok(reply);
            }
            reply.discarded += out.len() as u64;
        }
        Found::PastTheEnd { size: Some(size) } => reply.size = Some(size),
        Found::PastTheEnd { size: None } if matches!(range, Some(GetRange::Bounded(_))) => {
            let again = read(client, action, path, &Span::Suffix(0), denied_is_missing, out)?;
            let (retries, discarded) = (reply.retries + 1 + again.retries, reply.discarded + again.discarded);
            reply = Reply { size: again.size, retries, discarded };
        }
        // Only an empty object has no last byte.
        Found::PastTheEnd { size: None } => reply.size = Some(0),
        Found::Missing => {}
    }
    out.truncate(0);
    Ok(reply)
}

async fn get(
    store: AmazonS3,
    path: Path,
    range: Option<GetRange>,
    most: u64,
    memory: Arc<Mutex<Buffer>>,
) -> Attempt<Found> {
    let reply = store.get_opts(&path, GetOptions { range, ..GetOptions::default() }).await?;
    let (size, len) = (reply.meta.size, (reply.range.end - reply.range.start) as usize);
    if size > most {
        return Ok(Found::Bytes { bytes: Buffer::default(), size });
    }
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
        return Err(Fault::Broken(format!("it sent {filled} bytes for a range of {len}")));
    }
    Ok(Found::Bytes { bytes, size })
}
