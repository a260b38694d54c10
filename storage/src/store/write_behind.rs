//! A store whose uploads go on in the background, so that a writer never waits for a round trip.
//!
//! Each object gets a thread, which takes the object's bytes from a queue and passes them to the
//! real store. Objects are numbered as they are begun, so a caller can learn which have arrived.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};

use parking_lot::{Condvar, Mutex};

use super::{ByteSpan, ReadableStore, Reply, Store, Upload};
use crate::buffer::Buffer;
use crate::{Error, ErrorKind, Result};

/// The state of all uploads.
#[derive(Default)]
struct Backlog {
    /// How many objects were begun.
    begun: u64,
    /// The numbers of the objects that have not arrived. One that failed stays here.
    missing: BTreeSet<u64>,
    threads: usize,
    /// The bytes in all queues.
    queued_bytes: usize,
    /// The first failure, which every later call returns.
    failure: Option<Error>,
}

/// What the writers and the uploading threads share.
struct Uploads {
    store: Arc<dyn Store>,
    most_threads: usize,
    most_bytes: usize,
    backlog: Mutex<Backlog>,
    has_changed: Condvar,
}

/// What a queue carries.
enum Message {
    Bytes(Vec<u8>),
    /// The object is whole. A queue that closes without this abandons its object.
    End,
}

/// The bytes in one object's queue.
type QueuedBytes = Arc<AtomicUsize>;

impl Uploads {
    /// Changes the backlog, and wakes all who wait for that.
    fn update(&self, change: impl FnOnce(&mut Backlog)) {
        change(&mut self.backlog.lock());
        self.has_changed.notify_all();
    }

    /// Waits while `is_full`, and then makes a change. It fails if any upload has.
    fn once_there_is_room<T>(
        &self,
        is_full: impl Fn(&Backlog) -> bool,
        change: impl FnOnce(&mut Backlog) -> T,
    ) -> Result<T> {
        let mut backlog = self.backlog.lock();
        while backlog.failure.is_none() && is_full(&backlog) {
            self.has_changed.wait(&mut backlog);
        }
        match &backlog.failure {
            Some(error) => Err(error.clone()),
            None => Ok(change(&mut backlog)),
        }
    }

    /// Passes one object's queue to the store. Returns false if the object was abandoned.
    fn upload(
        &self,
        key: &str,
        most_bytes: Option<u64>,
        queue: &Receiver<Message>,
        own_bytes: &QueuedBytes,
    ) -> Result<bool> {
        let mut upload = match most_bytes {
            Some(most_bytes) => self.store.create_sized(key, most_bytes)?,
            None => self.store.create(key)?,
        };
        for message in queue {
            let Message::Bytes(bytes) = message else {
                return upload.finish().map(|()| true);
            };
            upload.append(&bytes)?;
            self.update(|backlog| {
                own_bytes.fetch_sub(bytes.len(), Relaxed);
                backlog.queued_bytes -= bytes.len();
            });
        }
        Ok(false)
    }
}

/// Wraps a store. An object may be missing until [`WriteBehind::wait`] has returned, which must be
/// called after a failure too.
pub struct WriteBehind(Arc<Uploads>);

impl WriteBehind {
    /// Lets up to `most_objects` be uploaded at once, with about `most_bytes` in their queues.
    pub fn new(store: Arc<dyn Store>, most_objects: usize, most_bytes: usize) -> Self {
        Self(Arc::new(Uploads {
            store,
            most_threads: most_objects,
            most_bytes,
            backlog: Mutex::default(),
            has_changed: Condvar::new(),
        }))
    }

    /// Returns how many objects were begun.
    pub fn begun(&self) -> u64 {
        self.0.backlog.lock().begun
    }

    /// Returns how many objects have arrived, counting from the first up to any that has not.
    pub fn arrived(&self) -> u64 {
        let backlog = self.0.backlog.lock();
        backlog.missing.first().copied().unwrap_or(backlog.begun)
    }

    /// Waits until no upload is under way, and returns the first failure. Each upload must have
    /// been finished or dropped.
    pub fn wait(&self) -> Result<()> {
        let mut backlog = self.0.backlog.lock();
        while backlog.threads > 0 {
            self.0.has_changed.wait(&mut backlog);
        }
        backlog.failure.clone().map_or(Ok(()), Err)
    }

    /// Starts an object's thread, once there is room for one more.
    fn begin(&self, key: &str, most_bytes: Option<u64>) -> Result<Box<dyn Upload + '_>> {
        let uploads = self.0.clone();
        let is_full = |backlog: &Backlog| {
            backlog.threads >= uploads.most_threads || backlog.queued_bytes > uploads.most_bytes
        };
        let number = uploads.once_there_is_room(is_full, |backlog| {
            backlog.missing.insert(backlog.begun);
            backlog.threads += 1;
            backlog.begun += 1;
            backlog.begun - 1
        })?;
        let (sender, queue) = mpsc::channel();
        let own_bytes = QueuedBytes::default();
        let queued = QueuedUpload {
            uploads: &self.0,
            sender,
            own_bytes: own_bytes.clone(),
        };
        let key = key.to_owned();
        let end = move |uploads: &Uploads, outcome: Result<bool>| {
            uploads.update(|backlog| {
                backlog.threads -= 1;
                match outcome {
                    Ok(true) => drop(backlog.missing.remove(&number)),
                    Ok(false) => {}
                    Err(error) => drop(backlog.failure.get_or_insert(error)),
                }
            });
        };
        let run = move || {
            let outcome = uploads.upload(&key, most_bytes, &queue, &own_bytes);
            end(&uploads, outcome);
        };
        if let Err(error) = std::thread::Builder::new().spawn(run) {
            let cause = format!("cannot start a thread: {error}");
            let error = Error::new(ErrorKind::Store, cause).with_fix("lower --in-flight");
            end(&self.0, Err(error));
        }
        Ok(Box::new(queued))
    }
}

/// The writer's end of one object's queue.
struct QueuedUpload<'a> {
    uploads: &'a Uploads,
    sender: Sender<Message>,
    own_bytes: QueuedBytes,
}

impl Upload for QueuedUpload<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        // An empty queue always takes bytes. Its upload may hold memory that the others wait for.
        let is_full = |backlog: &Backlog| {
            backlog.queued_bytes > self.uploads.most_bytes && self.own_bytes.load(Relaxed) > 0
        };
        self.uploads.once_there_is_room(is_full, |backlog| {
            self.own_bytes.fetch_add(bytes.len(), Relaxed);
            backlog.queued_bytes += bytes.len();
        })?;
        // A thread that has ended has failed, which the next call reports.
        let _ = self.sender.send(Message::Bytes(bytes.to_vec()));
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let _ = self.sender.send(Message::End);
        Ok(())
    }
}

impl ReadableStore for WriteBehind {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        self.0.store.read(key, span, out)
    }

    fn waits_for_network(&self) -> bool {
        self.0.store.waits_for_network()
    }
}

impl Store for WriteBehind {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        self.begin(key, None)
    }

    fn create_sized(&self, key: &str, most_bytes: u64) -> Result<Box<dyn Upload + '_>> {
        self.begin(key, Some(most_bytes))
    }

    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.0.store.walk(key, visit)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        self.0.store.folders(key)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.0.store.delete(key)
    }

    fn location(&self, key: &str) -> String {
        self.0.store.location(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{LocalStore, MemoryStore};

    #[test]
    fn an_object_counts_only_once_all_before_it_have_arrived() {
        let store = Arc::new(MemoryStore::default());
        let behind = WriteBehind::new(store.clone(), 3, 10);
        behind.put("first", &[1; 100]).unwrap();
        let mut abandoned = behind.create("abandoned").unwrap();
        abandoned.append(&[2; 100]).unwrap();
        drop(abandoned);
        for number in 0..20 {
            behind.put(&number.to_string(), &[number; 100]).unwrap();
        }
        behind.wait().unwrap();
        assert_eq!((behind.begun(), behind.arrived()), (22, 1));
        assert!(store.get("abandoned").unwrap().is_none());
        assert_eq!(store.get("19").unwrap().unwrap()[..], [19; 100]);
    }

    #[test]
    fn a_failure_in_the_background_is_reported() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let not_a_folder = LocalStore::new(file.path()).unwrap();
        let behind = WriteBehind::new(Arc::new(not_a_folder), 3, 10);
        let _ = behind.put("a", b"bytes");
        assert!(behind.wait().is_err());
        assert!(behind.put("b", b"bytes").is_err());
        assert_eq!(behind.arrived(), 0);
    }
}
