//! Writing an object: in one request if it is small, and otherwise in parts.
//!
//! While an upload in parts is unfinished, a small object called its *record* holds its ID, so that
//! any process can abort it. See [`super::unfinished`].
//!
//! A write may carry *the condition* that its key is still free: see [`WriteMode::Create`]. A *tag*
//! is a word in an object's metadata that shows who wrote it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use chunkbench_model::prices::UPLOAD_PART_BYTES;
use chunkbench_model::random::digest;
use chunkbench_model::units::{self, MIB};
use http::header::IF_NONE_MATCH;
use http::{HeaderMap, HeaderName, HeaderValue};
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload,
};

use super::Bucket;
use super::client::Client;
use super::part_memory::{PartMemory, Permit};
use super::read::read;
use super::unfinished::{RECORD_SUFFIX, abort};
use crate::buffer::Buffer;
use crate::store::remote::{Action, COMPLETION_HEADERS, RefusalKind, RequestFault};
use crate::store::{ByteSpan, Upload};
use crate::{Error, ErrorKind, Result};

/// The name of the user metadata that holds an object's tag.
pub(super) const TAG: &str = "chunkbench";
/// The most parts of one upload that are sent at once, unless a [`PartMemory`] limits them.
const PARTS_IN_FLIGHT: usize = 4;
/// The most parts in one upload, which is the limit of S3 and of GCS.
const MOST_PARTS: u64 = 10_000;

/// Returns the size of the parts for an object of about `most_bytes`. All but the last are equal,
/// since some servers require that. A tenth of the parts is held in reserve, for data that grows
/// when it is compressed.
fn part_bytes(most_bytes: u64) -> usize {
    most_bytes
        .div_ceil(MOST_PARTS * 9 / 10)
        .next_multiple_of(MIB)
        .clamp(UPLOAD_PART_BYTES, 5 << 30) as usize
}

/// The optional settings of an upload.
#[derive(Default)]
pub(crate) struct UploadOptions {
    /// About the most that the object will hold, if that is known.
    pub(crate) most_bytes: Option<u64>,
    /// A word that the server keeps in the object's metadata, to show who wrote it.
    pub(crate) tag: Option<String>,
    /// The folder for the upload's record, which otherwise lies beside the object.
    pub(crate) record_folder: Option<String>,
    /// The limit on the memory for parts, if the upload shares one with others.
    pub(crate) memory: Option<Arc<PartMemory>>,
}

/// What to do if there is an object at the key already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteMode {
    /// Have the server refuse the write.
    Create,
    /// Write over it.
    Replace,
}

/// An object that is being written to a bucket. Dropping it before it is committed aborts the
/// upload.
pub(crate) struct BucketUpload {
    client: Arc<Client>,
    path: Path,
    /// The path of the object that records the upload's ID.
    record: Path,
    options: UploadOptions,
    part_bytes: usize,
    /// The bytes of the part that is being filled.
    pending: Vec<u8>,
    /// The right to hold the pending part in memory.
    permit: Option<Permit>,
    /// The bytes of an object that is sent in one request. They are kept, since a refused
    /// [`Self::commit`] may be called again.
    payload: Option<PutPayload>,
    /// The bytes that have been appended so far.
    size: u64,
    /// The ID of a multipart upload that is neither complete nor aborted.
    multipart_id: Option<String>,
    /// The parts that the server has, in order.
    sent: Vec<PartId>,
    /// A thread for each part that is on its way, in order.
    sending: VecDeque<JoinHandle<Result<PartId>>>,
    /// Whether a request to complete the upload got no reply, and so may have succeeded.
    may_be_complete: bool,
}

impl BucketUpload {
    /// Starts an upload to a key of the bucket. Nothing is sent yet.
    pub(crate) fn new(bucket: &Bucket, key: &str, options: UploadOptions) -> Result<Self> {
        let path = bucket.join(key)?;
        let record = match &options.record_folder {
            Some(folder) => {
                let folder = bucket.join(folder)?;
                format!("{folder}/{:016x}{RECORD_SUFFIX}", digest(path.as_ref()))
            }
            None => format!("{path}{RECORD_SUFFIX}"),
        };
        Ok(Self {
            client: bucket.client.clone(),
            path,
            record: Path::parse(record).expect("the suffix is valid in any key"),
            part_bytes: part_bytes(options.most_bytes.unwrap_or(0)),
            options,
            pending: Vec::new(),
            permit: None,
            payload: None,
            size: 0,
            multipart_id: None,
            sent: Vec::new(),
            sending: VecDeque::new(),
            may_be_complete: false,
        })
    }

    /// Returns whether a multipart upload has begun, because the object outgrew one part.
    pub(crate) fn is_in_parts(&self) -> bool {
        self.multipart_id.is_some()
    }

    /// Waits until the server has every part, so that only [`Self::commit`] is left.
    pub(crate) fn send_all_parts(&mut self) -> Result<()> {
        if self.is_in_parts() && !self.pending.is_empty() {
            self.send_pending()?;
        }
        self.wait_for_parts(0)
    }

    /// Makes the object appear in the bucket. It returns false if the server refused because the
    /// key is taken, and can then be called again.
    pub(crate) fn commit(&mut self, mode: WriteMode) -> Result<bool> {
        self.send_all_parts()?;
        let mode = if self.client.rejects_conditions.load(Relaxed) {
            WriteMode::Replace
        } else {
            mode
        };
        let refusal = match self.multipart_id.clone() {
            Some(id) => self.complete(&id, mode)?,
            None => self.put_whole(mode)?,
        };
        match refusal {
            None => Ok(true),
            Some(fault) if mode == WriteMode::Create && fault.means(RefusalKind::Exists) => {
                Ok(false)
            }
            Some(fault)
                if mode == WriteMode::Create && fault.means(RefusalKind::NotImplemented) =>
            {
                self.client.rejects_conditions.store(true, Relaxed);
                self.commit(WriteMode::Replace)
            }
            Some(fault) => Err(self.client.error(Action::Write, &self.path, &fault)),
        }
    }

    /// Returns the object's metadata, which is its tag if it has one.
    fn attributes(&self) -> Attributes {
        self.options
            .tag
            .iter()
            .map(|tag| (Attribute::Metadata(TAG.into()), tag.clone()))
            .collect()
    }

    /// Sends a small object in one request. It returns the server's refusal of the condition, if
    /// there is one.
    fn put_whole(&mut self, mode: WriteMode) -> Result<Option<RequestFault>> {
        let payload = self
            .payload
            .get_or_insert_with(|| std::mem::take(&mut self.pending).into())
            .clone();
        let mode = if mode == WriteMode::Create {
            PutMode::Create
        } else {
            PutMode::Overwrite
        };
        let options = PutOptions {
            mode,
            attributes: self.attributes(),
            ..PutOptions::default()
        };
        put(&self.client, &self.path, &payload, &options)
    }

    /// Begins a multipart upload, writes its record, and returns its ID.
    fn begin(&mut self) -> Result<String> {
        let mut options = PutMultipartOptions::default();
        if self.client.cloud.late_metadata_prefix.is_none() {
            options.attributes = self.attributes();
        }
        let begun = self.client.request(Action::Write, &self.path, |api| {
            let path = self.path.clone();
            let options = options.clone();
            async move { Ok(api.create_multipart_opts(&path, options).await?) }
        })?;
        let id = begun.value;
        self.multipart_id = Some(id.clone());
        // Azure gives an empty ID. Its uploads cannot be aborted, and so need no record.
        if !id.is_empty() {
            let record = PutPayload::from(format!("{id}\n{}", self.path));
            let refusal = put(&self.client, &self.record, &record, &PutOptions::default())?;
            if let Some(fault) = refusal {
                return Err(self.client.error(Action::Write, &self.record, &fault));
            }
        }
        Ok(id)
    }

    /// Sends the pending part on a thread of its own, once few enough others are on their way.
    fn send_pending(&mut self) -> Result<()> {
        let id = match &self.multipart_id {
            Some(id) => id.clone(),
            None => self.begin()?,
        };
        let most_at_once = match &self.options.memory {
            Some(memory) => memory.parts_of(self.part_bytes),
            None => PARTS_IN_FLIGHT,
        };
        self.wait_for_parts(most_at_once - 1)?;
        let index = self.sent.len() + self.sending.len();
        if index as u64 >= MOST_PARTS {
            let location = self.client.location(&self.path);
            let size = units::size(self.size);
            let cause = format!("{location} is over {size}, which takes too many parts");
            return Err(Error::invalid(cause).with_fix("use smaller shards"));
        }
        let client = self.client.clone();
        let path = self.path.clone();
        let part = PutPayload::from(std::mem::take(&mut self.pending));
        let permit = self.permit.take();
        let send = move || {
            let done = client.request(Action::Write, &path, |api| {
                let path = path.clone();
                let id = id.clone();
                let part = part.clone();
                async move { Ok(api.put_part(&path, &id, index, part).await?) }
            });
            drop(part);
            drop(permit);
            Ok(done?.value)
        };
        let thread = std::thread::Builder::new().spawn(send);
        let thread = thread.map_err(|_| self.thread_failure())?;
        self.sending.push_back(thread);
        Ok(())
    }

    /// Waits until at most `in_flight` parts are still on their way.
    fn wait_for_parts(&mut self, in_flight: usize) -> Result<()> {
        while self.sending.len() > in_flight
            && let Some(thread) = self.sending.pop_front()
        {
            let outcome = thread.join().map_err(|_| self.thread_failure())?;
            self.sent.push(outcome?);
        }
        Ok(())
    }

    /// Returns the error for a sending thread that could not start, or that panicked.
    fn thread_failure(&self) -> Error {
        let location = self.client.location(&self.path);
        let cause = format!("cannot run a thread to write {location}");
        Error::new(ErrorKind::Store, cause)
    }

    /// Returns the extra headers of the request that completes the upload: the condition, and on
    /// Azure the tag.
    fn completion_headers(&self, mode: WriteMode) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if mode == WriteMode::Create && self.client.cloud.completes_conditionally {
            headers.insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
        }
        if let Some(prefix) = self.client.cloud.late_metadata_prefix
            && let Some(tag) = &self.options.tag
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

    /// Asks the server to join the parts into the object, and then removes the record. Returns the
    /// server's refusal if it is about the condition, or if the server does not know the upload.
    fn complete(&mut self, id: &str, mode: WriteMode) -> Result<Option<RequestFault>> {
        let headers = self.completion_headers(mode);
        let done = self.client.request(Action::Complete, &self.path, |api| {
            let path = self.path.clone();
            let id = id.to_owned();
            let parts = self.sent.clone();
            COMPLETION_HEADERS.scope(headers.clone(), async move {
                let outcome = api.complete_multipart(&path, &id, parts).await;
                match outcome.map_err(RequestFault::from) {
                    Err(fault)
                        if fault.has_code("NoSuchUpload") || is_about_the_condition(&fault) =>
                    {
                        Ok(Some(fault))
                    }
                    outcome => outcome.map(|_| None),
                }
            })
        })?;
        self.may_be_complete |= done.retries > 0;
        if let Some(fault) = done.value {
            // The server forgets an upload once an attempt has completed it, even if we never saw
            // the reply.
            let was_completed = fault.has_code("NoSuchUpload")
                && self.may_be_complete
                && self.object_has_arrived()?;
            if !was_completed {
                return Ok(Some(fault));
            }
        }
        self.multipart_id = None;
        if !id.is_empty() {
            self.remove_record()?;
        }
        Ok(None)
    }

    /// Returns whether the bucket has an object of the right size at our key.
    fn object_has_arrived(&self) -> Result<bool> {
        let may_be_denied = false;
        let found = read(
            &self.client,
            Action::Read,
            &self.path,
            &ByteSpan::Suffix(0),
            may_be_denied,
            &mut Buffer::default(),
        )?;
        Ok(found.size == Some(self.size))
    }

    /// Removes the record, once the upload is complete or aborted.
    fn remove_record(&self) -> Result<()> {
        super::remove_objects(
            &self.client,
            &self.record,
            std::slice::from_ref(&self.record),
        )
    }

    /// Makes room for the next part, once the limit on memory allows it.
    fn start_part(&mut self) {
        let bytes = match self.options.most_bytes {
            Some(most) if !self.is_in_parts() => most.min(self.part_bytes as u64) as usize,
            _ => self.part_bytes,
        };
        // Release the old permit first, or we could wait for memory that we hold ourselves.
        self.permit = None;
        if let Some(memory) = &self.options.memory {
            self.permit = Some(memory.acquire(bytes));
        }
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
        self.commit(WriteMode::Replace).map(drop)
    }
}

impl Drop for BucketUpload {
    fn drop(&mut self) {
        // A part that arrives after the abort would be kept.
        for thread in self.sending.drain(..) {
            let _ = thread.join();
        }
        // If the abort fails the record stays, and whoever removes it tries again.
        if let Some(id) = &self.multipart_id
            && !id.is_empty()
        {
            let aborted = abort(&self.client, &self.path, id);
            if aborted.is_ok() {
                let _ = self.remove_record();
            }
        }
    }
}

/// Returns whether the server refused a conditional write because the key is taken, or because it
/// has no conditional writes.
fn is_about_the_condition(fault: &RequestFault) -> bool {
    fault.means(RefusalKind::Exists) || fault.means(RefusalKind::NotImplemented)
}

/// Writes an object in one request. It returns the server's refusal of the condition, if there is
/// one.
fn put(
    client: &Client,
    path: &Path,
    payload: &PutPayload,
    options: &PutOptions,
) -> Result<Option<RequestFault>> {
    let done = client.request(Action::Write, path, |api| {
        let path = path.clone();
        let payload = payload.clone();
        let options = options.clone();
        async move {
            let outcome = api.put_opts(&path, payload, options).await;
            match outcome.map_err(RequestFault::from) {
                Err(fault) if is_about_the_condition(&fault) => Ok(Some(fault)),
                outcome => outcome.map(|_| None),
            }
        }
    })?;
    Ok(done.value)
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
