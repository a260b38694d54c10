//! Writing an object: in one request if it is small, and otherwise in parts.
//!
//! The parts of an unfinished upload cost money but show in no listing of objects, and not every
//! server can list uploads by prefix. So a small object beside the key holds the upload's ID for as
//! long as it is unfinished. Removing that record aborts the upload, also after a `kill -9`.
//! Azure has no IDs, and drops such parts by itself after a week.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};

use super::client::Client;
use super::read::read;
use crate::buffer::Buffer;
use crate::store::remote::{Action, Fault};
use crate::store::{Span, Upload};
use crate::{Error, ErrorKind, Result};

pub(super) const RECORD_SUFFIX: &str = ".chunkbench-upload";
const PARTS_IN_FLIGHT: usize = 4;

/// Some servers want equal parts, so they grow only once S3's limit of 10,000 comes into sight.
fn part_bytes(index: usize) -> usize {
    8 << 20 << (index.saturating_sub(3400) / 600).min(9)
}

pub(super) struct BucketUpload {
    client: Arc<Client>,
    path: Path,
    pending: Vec<u8>,
    size: u64,
    /// The ID of a multipart upload that is neither complete nor aborted.
    id: Option<String>,
    sent: Vec<PartId>,
    sending: VecDeque<JoinHandle<Result<PartId>>>,
}

impl BucketUpload {
    pub(super) fn new(client: Arc<Client>, path: Path) -> Self {
        Self { client, path, pending: Vec::new(), size: 0, id: None, sent: Vec::new(), sending: VecDeque::new() }
    }

    fn next_index(&self) -> usize {
        self.sent.len() + self.sending.len()
    }

    fn begin(&mut self) -> Result<String> {
        let begun = self.client.request(Action::Write, &self.path, |store| {
            let path = self.path.clone();
            async move { Ok(store.create_multipart(&path).await?) }
        })?;
        self.id = Some(begun.value.clone());
        if !begun.value.is_empty() {
            put(&self.client, &record_of(&self.path), &begun.value.clone().into())?;
        }
        Ok(begun.value)
    }

    fn send_pending(&mut self) -> Result<()> {
        let id = self.id.clone().map_or_else(|| self.begin(), Ok)?;
        self.wait_until(PARTS_IN_FLIGHT - 1)?;
        let (client, path, index) = (self.client.clone(), self.path.clone(), self.next_index());
        let part = PutPayload::from(std::mem::take(&mut self.pending));
        let send = move || {
            let done = client.request(Action::Write, &path, |store| {
                let (path, id, part) = (path.clone(), id.clone(), part.clone());
                async move { Ok(store.put_part(&path, &id, index, part).await?) }
            });
            Ok(done?.value)
        };
        self.sending.push_back(std::thread::Builder::new().spawn(send).map_err(|_| self.thread_failure())?);
        Ok(())
    }

    fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.sending.len() > in_flight
            && let Some(thread) = self.sending.pop_front()
        {
            self.sent.push(thread.join().map_err(|_| self.thread_failure())??);
        }
        Ok(())
    }

    fn thread_failure(&self) -> Error {
        Error::new(ErrorKind::Store, format!("cannot run a thread to write {}", self.client.location(&self.path)))
    }

    fn complete(&self, id: &str) -> Result<()> {
        let done = self.client.request(Action::Write, &self.path, |store| {
            let (path, id, parts) = (self.path.clone(), id.to_owned(), self.sent.clone());
            async move {
                match store.complete_multipart(&path, &id, parts).await.map_err(Fault::from) {
                    Err(fault) if fault.is("NoSuchUpload") => Ok(Some(fault)),
                    outcome => outcome.map(|_| None),
                }
            }
        })?;
        let Some(fault) = done.value else { return Ok(()) };
        // An earlier attempt may have completed it, and only the reply was lost.
        let found = read(&self.client, Action::Read, &self.path, &Span::Suffix(0), false, &mut Buffer::default())?;
        if done.retries > 0 && found.size == Some(self.size) {
            Ok(())
        } else {
            Err(self.client.error(Action::Write, &self.path, &fault))
        }
    }
}

impl Upload for BucketUpload {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.pending.len() == part_bytes(self.next_index()) {
                self.send_pending()?;
            }
            let room = part_bytes(self.next_index()) - self.pending.len();
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.pending.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let Some(id) = self.id.clone() else {
            return put(&self.client, &self.path, &std::mem::take(&mut self.pending).into());
        };
        self.send_pending()?;
        self.wait_until(0)?;
        self.complete(&id)?;
        self.id = None;
        if id.is_empty() { Ok(()) } else { remove_object(&self.client, &record_of(&self.path)) }
    }
}

impl Drop for BucketUpload {
    fn drop(&mut self) {
        // A part that arrives after the abort would be kept.
        self.sending.drain(..).for_each(|thread| drop(thread.join()));
        if let Some(id) = self.id.as_ref().filter(|id| !id.is_empty()) {
            // If this fails the record stays, and whoever removes it tries again.
            let _ =
                abort(&self.client, &self.path, id).and_then(|()| remove_object(&self.client, &record_of(&self.path)));
        }
    }
}

fn record_of(path: &Path) -> Path {
    Path::parse(format!("{path}{RECORD_SUFFIX}")).expect("the suffix is valid in any key")
}

fn put(client: &Client, path: &Path, payload: &PutPayload) -> Result<()> {
    let done = client.request(Action::Write, path, |store| {
        let (path, payload) = (path.clone(), payload.clone());
        async move { Ok(store.put(&path, payload).await?) }
    });
    done.map(drop)
}

pub(super) fn remove_object(client: &Client, path: &Path) -> Result<()> {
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

/// Aborts the upload that this object stands for, if it is such a record.
pub(super) fn abort_recorded(client: &Client, record: &Path) -> Result<()> {
    let Some(Ok(path)) = record.as_ref().strip_suffix(RECORD_SUFFIX).map(Path::parse) else { return Ok(()) };
    let mut id = Buffer::default();
    read(client, Action::Remove, record, &Span::Range(0..4096), false, &mut id)?;
    // With an empty ID, a server may take the request for one to delete the object.
    if id.is_empty() { Ok(()) } else { abort(client, &path, &String::from_utf8_lossy(&id)) }
}

#[cfg(test)]
mod tests {
    use super::part_bytes;

    #[test]
    fn parts_stay_within_the_limits_of_s3_up_to_its_largest_object() {
        let sizes: Vec<usize> = (0..10_000).map(part_bytes).collect();
        assert!(sizes.iter().all(|size| (5 << 20..=5 << 30).contains(size)));
        assert!(sizes.iter().sum::<usize>() >= 5_000_000_000_000);
    }
}
