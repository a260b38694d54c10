//! Stores: where bytes live. One small blocking trait, and wrappers that each add one thing.
//!
//! Keys are relative to the store's root, with `/` between their parts.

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
mod scratch;
mod size;
mod stand_in;
mod unnamed_file;
mod web;

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::store_url::{StoreKind, StoreUrl};
use chunkbench_model::units;

use crate::buffer::Buffer;
use crate::{Error, Result, Stop};
use remote::ContentEncoding;

pub use link::{BehindLink, Link};
pub use local::Local;
pub use memory::Memory;
pub use metered::{Counts, Metered};
pub use owned::{Owned, OwnedFiles, OwnedObjects};
pub use paths::{lands_in, real_path};
pub use scratch::temporary_file;
pub use scratch::{
    Leftover, SCRATCH_PREFIX, Scratch, WORK_DIR_LOCK, clean, find_attempt, has_marker,
};
pub use size::StoredSize;
pub use stand_in::StandIn;
pub use unnamed_file::UnnamedFile;

/// Consolidated metadata is the largest that there is.
pub(crate) const MAX_METADATA_BYTES: u64 = 64 * units::MIB;

/// The part of an object to read. What lies past the object's end is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Span {
    Whole,
    /// All of an object of at most this size, and nothing of a larger one.
    AtMost(u64),
    Range(Range<u64>),
    /// The last bytes.
    Suffix(u64),
}

impl Span {
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Whole | Self::AtMost(_))
    }

    /// The bytes that it covers of an object of this size.
    pub fn clip(&self, size: u64) -> Range<u64> {
        match self {
            Self::AtMost(most) if size > *most => 0..0,
            Self::Whole | Self::AtMost(_) => 0..size,
            Self::Range(range) => range.start.min(size)..range.end.min(size),
            Self::Suffix(len) => size.saturating_sub(*len)..size,
        }
    }
}

/// How a read went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// The whole object's size, or `None` if there is no such object.
    pub size: Option<u64>,
    /// The attempts after the first.
    pub retries: u64,
    /// Bytes that failed attempts brought.
    pub discarded: u64,
    /// Requests that did not fail, and only served to learn the size.
    pub extra_requests: u64,
    /// Whether the size is `None` only because the server refused to show a piece of metadata, which may well exist.
    pub withheld: bool,
    /// How the server had compressed the object. A store's reads undo that, so its listing gives another size.
    pub encoding: Option<ContentEncoding>,
}

impl Reply {
    /// The reply to a read that took a second request.
    fn followed_by(self, second: Self) -> Self {
        Self {
            retries: self.retries + second.retries,
            discarded: self.discarded + second.discarded,
            extra_requests: self.extra_requests + 1 + second.extra_requests,
            ..second
        }
    }
}

/// What a survey finds at a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// An object of this size.
    Object(u64),
    Folder,
    /// Something that cannot be read or copied, with the reason as words that follow its name.
    Unusable(&'static str),
}

/// The reading half of a store, which is all that a wrapper changes.
pub trait Read: Send + Sync {
    /// Makes one request, and replaces the contents of `out` with its bytes: none if the object is missing.
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply>;

    /// Whether a read mostly waits, so that many should be in flight while the workers decode.
    fn waits(&self) -> bool;

    /// A whole metadata object, if it exists.
    fn get(&self, key: &str) -> Result<Option<Buffer>> {
        let mut bytes = Buffer::default();
        let size = self
            .read(key, &Span::AtMost(MAX_METADATA_BYTES), &mut bytes)?
            .size;
        check_size(key, size, MAX_METADATA_BYTES).map(|()| size.map(|_| bytes))
    }
}

pub trait Store: Read {
    /// Starts an object, which may be of any size. It is whole once the upload is finished.
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>>;

    /// The same for an object of at most about this size, by which a server's parts are chosen.
    fn create_sized(&self, key: &str, _most_bytes: u64) -> Result<Box<dyn Upload + '_>> {
        self.create(key)
    }

    /// Starts an object as a file that can be written in any order, if the store holds files.
    fn create_file(&self, key: &str) -> Result<Option<File>> {
        self.path(key)
            .map(|path| Local::create_file(&path))
            .transpose()
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()>;

    /// Like [`Store::walk`], but a file system also shows its folders, and what a walk leaves out.
    fn survey(&self, key: &str, visit: &mut dyn FnMut(&str, Entry)) -> Result<()> {
        self.walk(key, &mut |key, size| visit(key, Entry::Object(size)))
    }

    /// The names of the folders directly under `key/`, sorted.
    fn folders(&self, key: &str) -> Result<Vec<String>>;

    /// The names of the objects directly under `key/`.
    fn objects(&self, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.walk(key, &mut |object, _| {
            let name = object
                .strip_prefix(key)
                .unwrap_or_default()
                .trim_start_matches('/');
            names.extend((!name.is_empty() && !name.contains('/')).then(|| name.to_owned()));
        })?;
        Ok(names)
    }

    /// Removes the object `key`, or else all objects under `key/`. It is no error if there are none.
    fn delete(&self, key: &str) -> Result<()>;

    /// Removes the objects and folders directly under `key/` whose names are chosen, and gives the keys of the others.
    fn delete_chosen(&self, key: &str, is_chosen: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
        let names = self.folders(key)?.into_iter().chain(self.objects(key)?);
        delete_named(self, key, names, is_chosen)
    }

    /// What another program calls the key: an absolute path, or a URL that holds no secret.
    fn location(&self, key: &str) -> String;

    /// The key's path, if the store is a folder.
    fn path(&self, _key: &str) -> Option<PathBuf> {
        None
    }

    /// A faster way to read while nothing is written, if the store has one. It is dropped after the sample.
    fn for_one_sample(&self) -> Option<Arc<dyn Read>> {
        None
    }

    /// As [`Store::walk`], but with a text for each object that changes when the object does. It says whether that is
    /// certain, which it is not of a size alone.
    fn versions(&self, key: &str, visit: &mut dyn FnMut(&str, &str)) -> Result<bool> {
        self.walk(key, &mut |key, size| visit(key, &size.to_string()))?;
        Ok(false)
    }

    /// The store as a bucket, which can write on a condition and tag what it writes.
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

/// [`Store::walk`] for a store that has its own [`Store::survey`].
fn walk_by_survey(store: &dyn Store, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
    store.survey(key, &mut |key, entry| {
        if let Entry::Object(size) = entry {
            visit(key, size);
        }
    })
}

/// [`Store::delete_chosen`], given the names directly under `key/`.
fn delete_named(
    store: &(impl Store + ?Sized),
    key: &str,
    names: impl IntoIterator<Item = String>,
    is_chosen: &dyn Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let mut left = Vec::new();
    for name in names {
        if is_chosen(&name) {
            store.delete(&child(key, &name))?;
        } else {
            left.push(child(key, &name));
        }
    }
    Ok(left)
}

/// Shows an object a piece at a time, so that it may be of any size. One that is missing has no pieces.
fn each_piece(
    store: &dyn Read,
    key: &str,
    take: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    const PIECE_BYTES: u64 = 8 * units::MIB;
    let mut piece = Buffer::default();
    let mut start = 0;
    loop {
        let reply = store.read(key, &Span::Range(start..start + PIECE_BYTES), &mut piece)?;
        take(&piece)?;
        start += PIECE_BYTES;
        if reply.size.is_none_or(|size| start >= size) {
            return Ok(());
        }
    }
}

/// An object that is being written.
pub trait Upload: Send {
    fn append(&mut self, bytes: &[u8]) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

/// How a cloud may be used, besides what the environment and its own files say.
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
    /// The names of the flags that set it.
    pub const FLAGS: [&str; 3] = ["anonymous", "instance-credentials", "requester-pays"];

    /// The names of the flags that are on.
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

/// A kind of store that lies on a server. Each has one file, and one line in [`SCHEMES`].
pub(crate) struct Scheme {
    /// What comes before `://`, in lower case.
    name: &'static str,
    /// An address, for the help. `None` if it cannot be written to.
    example: Option<&'static str>,
    open: Opener,
    /// The package through which fsspec reaches it. Without one, Python readers go through our gateway.
    fsspec_package: Option<&'static str>,
    /// What tells fsspec to send no credentials, as Python that follows another argument.
    fsspec_anonymous: &'static str,
}

/// Opens a store, without a request to its server.
type Opener = fn(&StoreUrl, &remote::Variables, Access, &Stop) -> Result<Arc<dyn Store>>;

const SCHEMES: &[Scheme] = &[
    s3::SCHEME,
    gcs::SCHEME,
    azure::SCHEME,
    web::HTTPS,
    web::HTTP,
];

fn scheme_of(address: &StoreUrl) -> Option<&'static Scheme> {
    SCHEMES
        .iter()
        .find(|scheme| Some(scheme.name) == address.scheme())
}

/// The kinds of address, for the help.
pub fn examples() -> Vec<&'static str> {
    ["a folder", "memory"]
        .into_iter()
        .chain(SCHEMES.iter().filter_map(|scheme| scheme.example))
        .collect()
}

/// The package through which fsspec reaches a store on a server, if there is one.
pub fn fsspec_package(address: &StoreUrl) -> Option<&'static str> {
    scheme_of(address)?.fsspec_package
}

/// The arguments with which fsspec opens an address as we do, as Python that follows another argument.
pub fn fsspec_arguments(address: &StoreUrl, access: Access) -> &'static str {
    match scheme_of(address) {
        Some(scheme) if access.anonymous => scheme.fsspec_anonymous,
        Some(scheme) if access.requester_pays && scheme.name == s3::SCHEME.name => {
            ", requester_pays=True"
        }
        _ => "",
    }
}

/// Fails if an address is of a kind that can only be read.
pub fn check_writable(address: &StoreUrl) -> Result<()> {
    if scheme_of(address).is_some_and(|scheme| scheme.example.is_none()) {
        return Err(read_only(address.safe_name("that URL")));
    }
    Ok(())
}

fn read_only(address: &str) -> Error {
    Error::invalid(format!(
        "cannot write to {address}: a web server can only hold INPUT"
    ))
    .with_fix(format!("use one of: {}", examples().join(", ")))
}

/// Opens the store at an address. It creates nothing.
pub fn open(address: &StoreUrl, access: Access, stop: &Stop) -> Result<Arc<dyn Store>> {
    match (address.kind(), scheme_of(address)) {
        (StoreKind::Folder, _) => Ok(Arc::new(
            Local::new(address.as_str().as_ref())?.stopping_on(stop),
        )),
        (StoreKind::Memory, _) => Ok(Arc::new(Memory::default())),
        (StoreKind::Remote(_), Some(scheme)) => {
            (scheme.open)(address, &remote::Variables::of_process(), access, stop)
        }
        (StoreKind::Remote(scheme), None) => Err(Error::invalid(format!(
            "{scheme}:// is not a kind of store"
        ))
        .with_fix(format!(
            "use one of: {}, or https:// for INPUT; AWS_ENDPOINT_URL names an S3-compatible server",
            examples().join(", ")
        ))),
    }
}

/// Fails if an object is too large to be what its name says.
pub fn check_size(key: &str, size: Option<u64>, most: u64) -> Result<()> {
    let Some(size) = size.filter(|&size| size > most) else {
        return Ok(());
    };
    let (size, most) = (units::size(size), units::size(most));
    Err(Error::invalid(format!(
        "{key} is corrupt: it holds {size}, over the limit of {most}"
    ))
    .with_fix("restore it from a good copy"))
}

/// A key's or a node's parent, and its last name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The key of `name` under `parent`. Either may be empty.
pub fn child(parent: &str, name: &str) -> String {
    if parent.is_empty() || name.is_empty() {
        format!("{parent}{name}")
    } else {
        format!("{parent}/{name}")
    }
}
