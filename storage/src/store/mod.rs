//! Stores: the places where bytes live, such as a folder, memory, a bucket or a web server.
//!
//! A store holds *objects*, each under a *key*. Keys are relative to the store's root, with `/`
//! between their parts. This file has the blocking traits that every store implements. [`open`]
//! gives the store for an address, and wrappers such as [`Metered`] each add one thing.
//!
//! A *stop* is a request to end the work early, as after Ctrl-C.

mod azure;
mod bucket;
#[cfg(test)]
mod conformance;
mod gcs;
mod link;
mod local;
mod memory;
mod metered;
mod owned;
mod paths;
mod remote;
mod s3;
mod schemes;
mod scratch;
mod size;
mod stand_in;
mod unnamed_file;
mod web;
mod write_behind;

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units;

use crate::buffer::Buffer;
use crate::{Error, Result, Stop};
use remote::ContentEncoding;

pub use link::{BehindLink, LinkLog};
pub use local::LocalStore;
pub use memory::MemoryStore;
pub use metered::{Metered, ReadCounts};
pub use owned::{OwnedFiles, OwnedObjects, OwnedStore};
pub use paths::{lands_in, real_path};
pub use remote::Pace;
pub use schemes::{check_writable, examples, fsspec_arguments, fsspec_package, open};
pub use scratch::temporary_file;
pub use scratch::{
    Leftover, SCRATCH_PREFIX, Scratch, WORK_DIR_LOCK, clean, find_attempt, has_marker,
};
pub use size::StoredSize;
pub use stand_in::StandIn;
pub use unnamed_file::UnnamedFile;
pub use write_behind::WriteBehind;

/// The largest metadata object that we read. Consolidated metadata is the largest kind.
pub(crate) const MAX_METADATA_BYTES: u64 = 64 * units::MIB;

/// The part of an object to read. What lies past the object's end is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ByteSpan {
    /// All of the object.
    Whole,
    /// All of an object of at most this size, and nothing of a larger one.
    AtMost(u64),
    /// The bytes at these offsets.
    Range(Range<u64>),
    /// This many bytes at the object's end.
    Suffix(u64),
}

impl ByteSpan {
    /// Returns whether the read is for a whole object, and not for a part of one.
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Whole | Self::AtMost(_))
    }

    /// Returns the offsets that are read from an object of this size.
    pub fn clip(&self, size: u64) -> Range<u64> {
        match self {
            Self::AtMost(most) if size > *most => 0..0,
            Self::Whole | Self::AtMost(_) => 0..size,
            Self::Range(range) => range.start.min(size)..range.end.min(size),
            Self::Suffix(len) => size.saturating_sub(*len)..size,
        }
    }

    /// Replaces the contents of `out` with this part of an object that is in memory.
    fn copy_from(&self, object: &[u8], out: &mut Buffer) {
        let range = self.clip(object.len() as u64);
        let part = &object[range.start as usize..range.end as usize];
        out.reset(part.len()).copy_from_slice(part);
    }
}

/// What a read found out besides the bytes: the object's size, and what the read cost. A read may
/// take several *attempts*, since a failed request is retried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// The whole object's size, or `None` if there is no such object.
    pub size: Option<u64>,
    /// The attempts after the first.
    pub retries: u64,
    /// The bytes that failed attempts brought, and that were thrown away.
    pub discarded: u64,
    /// Requests that did not fail, and only served to learn the size.
    pub extra_requests: u64,
    /// Whether the server denied access to a metadata object. `size` is then `None`, although the
    /// object may exist.
    pub withheld: bool,
    /// The `Content-Encoding` with which the server sent the object. Reads decode it, so `size`
    /// then differs from the size in a listing.
    pub encoding: Option<ContentEncoding>,
}

impl Reply {
    /// Combines the replies of a read that took a second request. The costs add up, and the rest
    /// comes from the second reply.
    fn followed_by(self, second: Self) -> Self {
        Self {
            retries: self.retries + second.retries,
            discarded: self.discarded + second.discarded,
            extra_requests: self.extra_requests + 1 + second.extra_requests,
            ..second
        }
    }
}

/// The kind of thing that [`Store::survey`] finds at a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListingEntry {
    /// An object of this size.
    Object(u64),
    /// A folder in a file system.
    Folder,
    /// Something that cannot be read or copied. The text completes a sentence about it, such as "is
    /// a broken link".
    Unusable(&'static str),
}

/// The reading half of a store. Wrappers that count or delay reads implement only this.
pub trait ReadableStore: Send + Sync {
    /// Makes one request, and replaces the contents of `out` with its bytes: none if the object is
    /// missing.
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply>;

    /// Returns whether a read mostly waits for a network. Callers then keep many reads in flight
    /// while they decode. A wrapper must pass on the answer of the store inside it.
    fn waits_for_network(&self) -> bool {
        false
    }

    /// Reads a whole metadata object. `None` if it does not exist.
    fn get(&self, key: &str) -> Result<Option<Buffer>> {
        let mut bytes = Buffer::default();
        let reply = self.read(key, &ByteSpan::AtMost(MAX_METADATA_BYTES), &mut bytes)?;
        check_size(key, reply.size, MAX_METADATA_BYTES)?;
        Ok(reply.size.map(|_| bytes))
    }
}

/// A store that can also be listed, written to and deleted from.
pub trait Store: ReadableStore {
    /// Starts an object, which may be of any size. It is whole once the upload is finished.
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>>;

    /// Like [`Store::create`], for an object of at most about this size. A bucket chooses the size
    /// of an upload's parts by it.
    fn create_sized(&self, key: &str, _most_bytes: u64) -> Result<Box<dyn Upload + '_>> {
        self.create(key)
    }

    /// Starts an object as a file that can be written in any order, if the store holds files.
    fn create_file(&self, key: &str) -> Result<Option<File>> {
        match self.path(key) {
            Some(path) => LocalStore::create_file(&path).map(Some),
            None => Ok(None),
        }
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()>;

    /// Like [`Store::walk`], but also shows a file system's folders, and anything that cannot be
    /// read, such as a broken link.
    fn survey(&self, key: &str, visit: &mut dyn FnMut(&str, ListingEntry)) -> Result<()> {
        self.walk(key, &mut |key, size| visit(key, ListingEntry::Object(size)))
    }

    /// Returns the names of the folders directly under `key/`, sorted.
    fn folders(&self, key: &str) -> Result<Vec<String>>;

    /// Returns the names of the objects directly under `key/`.
    fn objects(&self, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.walk(key, &mut |object, _| {
            let name = object
                .strip_prefix(key)
                .unwrap_or_default()
                .trim_start_matches('/');
            if !name.is_empty() && !name.contains('/') {
                names.push(name.to_owned());
            }
        })?;
        Ok(names)
    }

    /// Removes the object `key`, or else all objects under `key/`. It is no error if there are
    /// none.
    fn delete(&self, key: &str) -> Result<()>;

    /// Removes the objects and folders directly under `key/` whose names pass `is_chosen`, and
    /// returns the keys of the others.
    fn delete_chosen(&self, key: &str, is_chosen: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
        let names = self.folders(key)?.into_iter().chain(self.objects(key)?);
        delete_named(self, key, names, is_chosen)
    }

    /// Returns the key's address for another program: an absolute path, or a URL that holds no
    /// secret.
    fn location(&self, key: &str) -> String;

    /// Returns the key's path, if the store is a folder.
    fn path(&self, _key: &str) -> Option<PathBuf> {
        None
    }

    /// Returns a faster reader for use during one timing, if the store has one. The reader may keep
    /// files open, so nothing may be written while it is in use.
    fn for_one_sample(&self) -> Option<Arc<dyn ReadableStore>> {
        None
    }

    /// Like [`Store::walk`], but gives each object's *version*: a text that changes when the object
    /// does.
    ///
    /// Returns whether every change is sure to show in the version. The default uses only the size,
    /// and so returns false.
    fn versions(&self, key: &str, visit: &mut dyn FnMut(&str, &str)) -> Result<bool> {
        self.walk(key, &mut |key, size| visit(key, &size.to_string()))?;
        Ok(false)
    }

    /// Limits the requests that all threads have under way, if the store is on a server.
    fn set_pace(&self, _pace: Pace) {}

    /// Returns the store as a bucket, which can write on a condition and tag what it writes.
    fn as_bucket(&self) -> Option<&bucket::Bucket> {
        None
    }

    /// Writes a whole object.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let mut upload = self.create_sized(key, bytes.len() as u64)?;
        upload.append(bytes)?;
        upload.finish()
    }
}

/// Implements [`Store::walk`] for a store that has its own [`Store::survey`].
fn walk_by_survey(store: &dyn Store, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
    store.survey(key, &mut |key, entry| {
        if let ListingEntry::Object(size) = entry {
            visit(key, size);
        }
    })
}

/// Implements [`Store::delete_chosen`], given the names directly under `key/`.
fn delete_named(
    store: &(impl Store + ?Sized),
    key: &str,
    names: impl IntoIterator<Item = String>,
    is_chosen: &dyn Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let mut kept = Vec::new();
    for name in names {
        if is_chosen(&name) {
            store.delete(&child(key, &name))?;
        } else {
            kept.push(child(key, &name));
        }
    }
    Ok(kept)
}

/// Copies an object of `size` bytes within a store, a piece at a time.
pub fn copy_object(store: &dyn Store, from: &str, to: &str, size: u64) -> Result<()> {
    let mut upload = store.create_sized(to, size)?;
    let mut copied = 0;
    each_piece(store, from, &mut |piece| {
        copied += piece.len() as u64;
        upload.append(piece)
    })?;
    if copied != size {
        return Err(Error::invalid(format!(
            "{} has changed since it was written",
            store.location(from)
        )));
    }
    upload.finish()
}

/// Reads an object a piece at a time, so that it may be of any size, and passes each piece to
/// `on_piece`. A missing object gives no bytes.
fn each_piece(
    store: &dyn ReadableStore,
    key: &str,
    on_piece: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    const PIECE_BYTES: u64 = 8 * units::MIB;
    let mut piece = Buffer::default();
    let mut start = 0;
    loop {
        let reply = store.read(
            key,
            &ByteSpan::Range(start..start + PIECE_BYTES),
            &mut piece,
        )?;
        on_piece(&piece)?;
        start += PIECE_BYTES;
        if reply.size.is_none_or(|size| start >= size) {
            return Ok(());
        }
    }
}

/// An object that is being written.
pub trait Upload: Send {
    /// Adds bytes at the object's end.
    fn append(&mut self, bytes: &[u8]) -> Result<()>;
    /// Completes the object.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// The flags that say how to sign in to a cloud, besides what the environment and the cloud's own
/// files say.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Access {
    /// Send no credentials.
    pub anonymous: bool,
    /// Ask the instance metadata service if there are no others.
    pub instance_credentials: bool,
    /// Agree to pay for the requests to an S3 bucket whose owner does not.
    pub requester_pays: bool,
}

impl Access {
    /// The names of the command-line flags, in the order of the fields.
    pub const FLAGS: [&str; 3] = ["anonymous", "instance-credentials", "requester-pays"];

    /// Returns the names of the flags that are on.
    pub fn flags(self) -> impl Iterator<Item = &'static str> {
        let values = [
            self.anonymous,
            self.instance_credentials,
            self.requester_pays,
        ];
        Self::FLAGS
            .into_iter()
            .zip(values)
            .filter_map(|(name, is_on)| is_on.then_some(name))
    }
}

/// A kind of store that lies on a server. Each has one module, and one line in `schemes.rs`.
struct Scheme {
    /// The text before `://`, in lower case.
    name: &'static str,
    /// An example address, for the help. `None` if this kind of store cannot be written to.
    example: Option<&'static str>,
    /// The function that opens a store of this kind.
    open: Opener,
    /// The Python package through which fsspec reaches this kind of store. Without one, Python
    /// readers go through our *gateway*, a local server that reads the store for them.
    fsspec_package: Option<&'static str>,
    /// The Python text that tells fsspec to send no credentials, such as `, anon=True`.
    fsspec_anonymous: &'static str,
}

/// Opens a store, without a request to its server.
type Opener = fn(&StoreUrl, &remote::Variables, Access, &Stop) -> Result<Arc<dyn Store>>;

/// Returns the error for an attempt to write to a web server.
fn read_only(address: &str) -> Error {
    Error::invalid(format!(
        "cannot write to {address}: a web server can only hold INPUT"
    ))
    .with_fix(format!("use one of: {}", examples().join(", ")))
}

/// Fails if the object `key` has over `most` bytes, which is too large for what it should hold.
pub fn check_size(key: &str, size: Option<u64>, most: u64) -> Result<()> {
    let Some(size) = size.filter(|&size| size > most) else {
        return Ok(());
    };
    let size = units::size(size);
    let most = units::size(most);
    Err(Error::invalid(format!(
        "{key} is corrupt: it holds {size}, over the limit of {most}"
    ))
    .with_fix("restore it from a good copy"))
}

/// Splits a key, or the path of an array or a group, into its parent and its last name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Returns the key of `name` under `parent`. Either may be empty.
pub fn child(parent: &str, name: &str) -> String {
    if parent.is_empty() || name.is_empty() {
        format!("{parent}{name}")
    } else {
        format!("{parent}/{name}")
    }
}
