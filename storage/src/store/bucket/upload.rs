//! Writing an object: in one request if it is small, and otherwise in parts.
//!
//! The parts of an unfinished upload cost money but show in no listing of objects, and not every
//! server can list uploads by prefix. So a small object, its record, holds the upload's ID for as
//! long as it is unfinished. Removing that record aborts the upload, also after a `kill -9`.
//! Azure has no IDs, and drops such parts by itself after a week.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use chunkbench_model::random::digest;
use chunkbench_model::units::{self, MIB};
use http::header::IF_NONE_MATCH;
use http::{HeaderMap, HeaderName, HeaderValue};
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload,
};

use super::client::Client;
use super::part_memory::{PartMemory, Permit};
use super::read::read;
use crate::buffer::Buffer;
use crate::store::remote::{Action, COMPLETION_HEADERS, Fault, Meaning};
use crate::store::{Span, Upload};
use crate::{Error, ErrorKind, Result};

/// The name of the user metadata that holds an object's tag.
pub(super) const TAG: &str = "chunkbench";
const RECORD_SUFFIX: &str = ".chunkbench-upload";
const PARTS_IN_FLIGHT: usize = 4;
const USUAL_PART_BYTES: u64 = 8 * MIB;
/// The limit of S3 and of GCS.
const MOST_PARTS: u64 = 10_000;

/// The size of every part but the last, since some servers want them equal. A tenth of the parts is held in reserve,
/// for data that grows when it is compressed.
fn part_bytes(most_bytes: u64) -> usize {
    most_bytes
        .div_ceil(MOST_PARTS * 9 / 10)
        .next_multiple_of(MIB)
        .clamp(USUAL_PART_BYTES, 5 << 30) as usize
}

#[derive(Default)]
pub(in crate::store) struct UploadOptions {
    /// About the most that the object will hold, if that is known.
    pub(in crate::store) most_bytes: Option<u64>,
    /// A word that the server keeps with the object.
    pub(in crate::store) tag: Option<String>,
    /// The folder for the upload's record, which otherwise lies beside the object.
    pub(in crate::store) records: Option<String>,
    pub(in crate::store) memory: Option<Arc<PartMemory>>,
}

/// What to do if there is an object at the key already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum Mode {
    /// Have the server refuse the write.
    Create,
    Replace,
}

pub(in crate::store) struct BucketUpload {
    client: Arc<Client>,
    path: Path,
    record: Path,
    options: UploadOptions,
    part_bytes: usize,
    /// The part that is being filled, and the right to hold it.
    pending: Vec<u8>,
    permit: Option<Permit>,
    /// All of a small object, once it is whole.
    payload: Option<PutPayload>,
    size: u64,
    /// The ID of a multipart upload that is neither complete nor aborted.
    id: Option<String>,
    sent: Vec<PartId>,
    sending: VecDeque<JoinHandle<Result<PartId>>>,
    /// Whether a request to complete it got no reply, and so may have succeeded.
    may_be_complete: bool,
}

impl BucketUpload {
    pub(super) fn new(
        client: Arc<Client>,
        path: Path,
        records: Option<Path>,
        options: UploadOptions,
    ) -> Self {
        let record = match records {
            Some(folder) => format!("{folder}/{:016x}{RECORD_SUFFIX}", digest(path.as_ref())),
            None => format!("{path}{RECORD_SUFFIX}"),
        };
        Self {
            client,
            path,
            record: Path::parse(record).expect("the suffix is valid in any key"),
            part_bytes: part_bytes(options.most_bytes.unwrap_or(0)),
            options,
            pending: Vec::new(),
            permit: None,
            payload: None,
            size: 0,
            id: None,
            sent: Vec::new(),
            sending: VecDeque::new(),
            may_be_complete: false,
        }
    }

    pub(in crate::store) fn is_in_parts(&self) -> bool {
        self.id.is_some()
    }

    /// Waits until the server has every part, so that only [`Self::commit`] is left.
    pub(in crate::store) fn send_all_parts(&mut self) -> Result<()> {
        if self.is_in_parts() && !self.pending.is_empty() {
            self.send_pending()?;
        }
        self.wait_until(0)
    }

    /// Makes the object appear. It gives false if the server refused since the key is taken, and can then be called again.
    pub(in crate::store) fn commit(&mut self, mode: Mode) -> Result<bool> {
        self.send_all_parts()?;
        let mode = if self.client.rejects_conditions.load(Relaxed) {
            Mode::Replace
        } else {
            mode
        };
        let refusal = match self.id.clone() {
            Some(id) => self.complete(&id, mode)?,
            None => self.put_whole(mode)?,
        };
        match refusal {
            None => Ok(true),
            Some(fault) if mode == Mode::Create && fault.means(Meaning::Exists) => Ok(false),
            Some(fault) if mode == Mode::Create && fault.means(Meaning::NotImplemented) => {
                self.client.rejects_conditions.store(true, Relaxed);
                self.commit(Mode::Replace)
            }
            Some(fault) => Err(self.client.error(Action::Write, &self.path, &fault)),
        }
    }

    fn attributes(&self) -> Attributes {
        self.options
            .tag
            .iter()
            .map(|tag| (Attribute::Metadata(TAG.into()), tag.clone()))
            .collect()
    }

    fn put_whole(&mut self, mode: Mode) -> Result<Option<Fault>> {
        let payload = self
            .payload
            .get_or_insert_with(|| std::mem::take(&mut self.pending).into())
            .clone();
        let mode = if mode == Mode::Create {
            PutMode::Create
        } else {
            PutMode::Overwrite
        };
        put(
            &self.client,
            &self.path,
            &payload,
            &PutOptions {
                mode,
                attributes: self.attributes(),
                ..Default::default()
            },
        )
    }

    fn begin(&mut self) -> Result<String> {
        let mut options = PutMultipartOptions::default();
        if self.client.cloud.late_metadata_prefix.is_none() {
            options.attributes = self.attributes();
        }
        let begun = self.client.request(Action::Write, &self.path, |store| {
            let path = self.path.clone();
            let options = options.clone();
            async move { Ok(store.create_multipart_opts(&path, options).await?) }
        })?;
        let id = begun.value;
        self.id = Some(id.clone());
        if !id.is_empty() {
            let record = format!("{id}\n{}", self.path);
            if let Some(fault) = put(
                &self.client,
                &self.record,
                &record.into(),
                &PutOptions::default(),
            )? {
                return Err(self.client.error(Action::Write, &self.record, &fault));
            }
        }
        Ok(id)
    }

    fn send_pending(&mut self) -> Result<()> {
        let id = self.id.clone().map_or_else(|| self.begin(), Ok)?;
        self.wait_until(PARTS_IN_FLIGHT - 1)?;
        let index = self.sent.len() + self.sending.len();
        if index as u64 >= MOST_PARTS {
            let cause = format!(
                "{} is over {}",
                self.client.location(&self.path),
                units::size(self.size)
            );
            return Err(
                Error::invalid(format!("{cause}, which takes too many parts"))
                    .with_fix("use smaller shards"),
            );
        }
        let client = self.client.clone();
        let path = self.path.clone();
        let part = PutPayload::from(std::mem::take(&mut self.pending));
        let permit = self.permit.take();
        let send = move || {
            let done = client.request(Action::Write, &path, |store| {
                let (path, id, part) = (path.clone(), id.clone(), part.clone());
                async move { Ok(store.put_part(&path, &id, index, part).await?) }
            });
            drop((part, permit));
            Ok(done?.value)
        };
        self.sending.push_back(
            std::thread::Builder::new()
                .spawn(send)
                .map_err(|_| self.thread_failure())?,
        );
        Ok(())
    }

    fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.sending.len() > in_flight
            && let Some(thread) = self.sending.pop_front()
        {
            self.sent
                .push(thread.join().map_err(|_| self.thread_failure())??);
        }
        Ok(())
    }

    fn thread_failure(&self) -> Error {
        Error::new(
            ErrorKind::Store,
            format!(
                "cannot run a thread to write {}",
                self.client.location(&self.path)
            ),
        )
    }

    fn completion_headers(&self, mode: Mode) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if mode == Mode::Create && self.client.cloud.completes_conditionally {
            headers.insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
        }
        if let (Some(prefix), Some(tag)) =
            (self.client.cloud.late_metadata_prefix, &self.options.tag)
        {
            let name = HeaderName::try_from(format!("{prefix}{TAG}"))
                .expect("the name is made of letters");
            headers.insert(
                name,
                HeaderValue::try_from(tag).expect("a tag is made of digits and letters"),
            );
        }
        headers
    }

    /// Joins the parts. It gives the server's refusal of the condition, if there is one.
    fn complete(&mut self, id: &str, mode: Mode) -> Result<Option<Fault>> {
        let headers = self.completion_headers(mode);
        let done = self.client.request(Action::Complete, &self.path, |store| {
            let (path, id, parts) = (self.path.clone(), id.to_owned(), self.sent.clone());
            COMPLETION_HEADERS.scope(headers.clone(), async move {
                match store
                    .complete_multipart(&path, &id, parts)
                    .await
                    .map_err(Fault::from)
                {
                    Err(fault) if fault.is("NoSuchUpload") || is_about_the_condition(&fault) => {
                        Ok(Some(fault))
                    }
                    outcome => outcome.map(|_| None),
                }
            })
        })?;
        self.may_be_complete |= done.retries > 0;
        if let Some(fault) = done.value {
            let was_completed =
                fault.is("NoSuchUpload") && self.may_be_complete && self.is_there()?;
            if !was_completed {
                return Ok(Some(fault));
            }
        }
        self.id = None;
        if !id.is_empty() {
            remove_object(&self.client, &self.record)?;
        }
        Ok(None)
    }

    fn is_there(&self) -> Result<bool> {
        let found = read(
            &self.client,
            Action::Read,
            &self.path,
            &Span::Suffix(0),
            false,
            &mut Buffer::default(),
        )?;
        Ok(found.size == Some(self.size))
    }

    /// Makes room for the next part, once the limit on memory allows it.
    fn start_part(&mut self) {
        let expected = self
            .options
            .most_bytes
            .filter(|_| !self.is_in_parts())
            .unwrap_or(u64::MAX);
        let bytes = expected.min(self.part_bytes as u64) as usize;
        self.permit = None;
        self.permit = self
            .options
            .memory
            .as_ref()
            .map(|memory| memory.acquire(bytes));
        self.pending.reserve_exact(bytes);
    }
}

impl Upload for BucketUpload {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.pending.len() == self.part_bytes {
                self.send_pending()?;
            }
            if self.pending.is_empty() {
                self.start_part();
            }
            let room = self.part_bytes - self.pending.len();
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.pending.extend_from_slice(now);
            self.size += now.len() as u64;
            bytes = later;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.commit(Mode::Replace).map(drop)
    }
}

impl Drop for BucketUpload {
    fn drop(&mut self) {
        // A part that arrives after the abort would be kept.
        self.sending
            .drain(..)
            .for_each(|thread| drop(thread.join()));
        if let Some(id) = self.id.as_ref().filter(|id| !id.is_empty()) {
            // If this fails the record stays, and whoever removes it tries again.
            let _ = abort(&self.client, &self.path, id)
                .and_then(|()| remove_object(&self.client, &self.record));
        }
    }
}

fn is_about_the_condition(fault: &Fault) -> bool {
    fault.means(Meaning::Exists) || fault.means(Meaning::NotImplemented)
}

/// Writes an object in one request. It gives the server's refusal of the condition, if there is one.
fn put(
    client: &Client,
    path: &Path,
    payload: &PutPayload,
    options: &PutOptions,
) -> Result<Option<Fault>> {
    let done = client.request(Action::Write, path, |store| {
        let path = path.clone();
        let payload = payload.clone();
        let options = options.clone();
        async move {
            match store
                .put_opts(&path, payload, options)
                .await
                .map_err(Fault::from)
            {
                Err(fault) if is_about_the_condition(&fault) => Ok(Some(fault)),
                outcome => outcome.map(|_| None),
            }
        }
    })?;
    Ok(done.value)
}

fn remove_object(client: &Client, path: &Path) -> Result<()> {
    super::remove_objects(client, path, std::slice::from_ref(path))
}

fn abort(client: &Client, path: &Path, id: &str) -> Result<()> {
    let done = client.request(Action::Remove, path, |store| {
        let (path, id) = (path.clone(), id.to_owned());
        async move {
            match store.abort_multipart(&path, &id).await.map_err(Fault::from) {
                Err(fault) if fault.is("NoSuchUpload") => Ok(()),
                outcome => outcome,
            }
        }
    });
    done.map(drop)
}

/// Aborts the upload that this object stands for, if it is such a record: a line with the ID, and one with the key. A
/// record that lies beside its object may lack the key.
pub(super) fn abort_recorded(client: &Client, record: &Path) -> Result<()> {
    let Some(beside) = record.as_ref().strip_suffix(RECORD_SUFFIX) else {
        return Ok(());
    };
    let mut bytes = Buffer::default();
    read(
        client,
        Action::Remove,
        record,
        &Span::Range(0..8192),
        false,
        &mut bytes,
    )?;
    let text = String::from_utf8_lossy(&bytes);
    let (id, key) = text.split_once('\n').unwrap_or((&text, beside));
    match Path::parse(key) {
        // With an empty ID, a server may take the request for one to delete the object.
        Ok(path) if !id.is_empty() => abort(client, &path, id),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn parts_stay_within_the_limits_of_s3_up_to_its_largest_object(size in 0..5_500_000_000_000u64, shift in 0..40) {
            let size = size >> shift;
            let part = super::part_bytes(size) as u64;
            prop_assert!((5 << 20..=5 << 30).contains(&part));
            prop_assert!((size + size / 20).div_ceil(part) <= 10_000);
        }
    }
}
