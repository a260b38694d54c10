//! Reads the entries of a zip file as if they were the objects of a store. The zip file is never
//! unpacked: each entry is fetched by its byte range.
//!
//! A store is a folder, a bucket or a server, and an object is what one of its keys holds. A zip
//! file ends with a directory of all its entries. Each entry also has a local header, just before
//! its data. A span is the part of an object that a read asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read as _, Seek, SeekFrom};
use std::sync::{Arc, OnceLock};

use super::NODE_DOCUMENTS;
use crate::buffer::Buffer;
use crate::store::{ByteSpan, ReadableStore, Reply, split};
use crate::{Error, Result};

/// The size of the fixed part of an entry's local header, which ends with the lengths of the
/// entry's name and extra field.
const HEADER_BYTES: u64 = 30;
/// Enough for the extra fields that writers add, so that one request brings header and data.
const EXTRA_BYTES: u64 = 64;
/// The best ratio that deflate can reach.
const MOST_DEFLATED: u64 = 1032;
/// The method of an entry that is not compressed.
const STORED: zip::CompressionMethod = zip::CompressionMethod::STORE;

/// One file in the zip, as the zip's directory describes it.
struct ZipEntry {
    /// The offset of the entry's local header in the zip file.
    header: u64,
    /// The offset of the entry's data, which is known once the local header has been read.
    data: OnceLock<u64>,
    /// The entry's size in the zip file.
    stored_len: u64,
    /// The entry's size once it is unpacked.
    len: u64,
    /// The CRC-32 checksum of the unpacked bytes.
    crc: u32,
    /// How the entry is compressed. We read only uncompressed and deflated entries.
    method: zip::CompressionMethod,
}

/// An opened zip file that holds a Zarr store.
pub(super) struct ZipStore {
    store: Arc<dyn ReadableStore>,
    /// The zip file's key in `store`.
    key: String,
    /// The files, by their paths from the top of the zip file.
    entries: BTreeMap<String, ZipEntry>,
    /// The folder inside the zip file that holds the Zarr store.
    pub(super) root: String,
}

/// Makes an object of a store look like a file, as the zip library needs.
struct ObjectCursor<'a> {
    store: &'a dyn ReadableStore,
    key: &'a str,
    size: u64,
    /// The offset of the next read.
    at: u64,
    /// Keeps the store's own error, since the libraries pass on only an `io::Error`.
    failure: &'a OnceLock<Error>,
}

impl io::Read for ObjectCursor<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut bytes = Buffer::default();
        let read = self.store.read(
            self.key,
            &ByteSpan::Range(self.at..self.at.saturating_add(out.len() as u64)),
            &mut bytes,
        );
        read.map_err(|error| io::Error::other(self.failure.get_or_init(|| error).clone()))?;
        out[..bytes.len()].copy_from_slice(&bytes);
        self.at += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Seek for ObjectCursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(by) => self.size.checked_add_signed(by),
            SeekFrom::Current(by) => self.at.checked_add_signed(by),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}

/// Returns the error for a zip file that is truncated or corrupt.
fn damaged(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the zip file is truncated or corrupt: {why}"))
        .with_fix("download or copy it again")
}

/// Returns the error for an entry whose checksum is wrong.
fn checksum_error(name: &str) -> Error {
    damaged(format!("the checksum of {name} does not match"))
}

/// Returns the error for an entry that has another compression than deflate.
fn unreadable(name: &str) -> Error {
    Error::invalid(format!(
        "{name} is compressed in a way that chunkbench cannot read"
    ))
    .with_fix("unzip it, and give the folder")
}

/// Returns the deepest folder that holds both of two folders.
fn shared_folder<'a>(a: &'a str, b: &'a str) -> &'a str {
    let same = a.split('/').zip(b.split('/')).take_while(|(a, b)| a == b);
    let len_with_slash: usize = same.map(|(name, _)| name.len() + 1).sum();
    &a[..len_with_slash.saturating_sub(1)]
}

impl ZipStore {
    /// Opens the zip file at a key, and reads its directory.
    pub(super) fn open(store: Arc<dyn ReadableStore>, key: &str) -> Result<Self> {
        // Read one byte, only to learn the file's size from the reply.
        let size = store
            .read(key, &ByteSpan::Range(0..1), &mut Buffer::default())?
            .size
            .unwrap_or(0);
        let failure = OnceLock::new();
        let cursor = BufReader::with_capacity(
            1 << 16,
            ObjectCursor {
                store: &*store,
                key,
                size,
                at: 0,
                failure: &failure,
            },
        );
        let archive = zip::ZipArchive::new(cursor)
            .map_err(|error| failure.get().cloned().unwrap_or_else(|| damaged(error)))?;
        let mut entries = BTreeMap::<String, ZipEntry>::new();
        for place in 0..archive.len() {
            let file = archive.by_index_data(place).map_err(damaged)?;
            let name = file
                .name()
                .map_err(damaged)?
                .replace('\\', "/")
                .trim_start_matches("./")
                .to_owned();
            let header = file.header_start();
            let stored_len = file.compressed_size();
            // Writing an object again adds a second entry, and the last one counts.
            if !name.ends_with('/')
                && entries
                    .get(&name)
                    .is_none_or(|earlier| earlier.header < header)
            {
                if file.encrypted() {
                    return Err(Error::invalid("the zip file is encrypted")
                        .with_fix("unzip it, and give the folder"));
                }
                if header > size
                    || stored_len > size
                    || (file.compression() == STORED && file.size() != stored_len)
                {
                    return Err(damaged(format!("{name} has an impossible place or size")));
                }
                entries.insert(
                    name,
                    ZipEntry {
                        header,
                        data: OnceLock::new(),
                        stored_len,
                        len: file.size(),
                        crc: file.crc32(),
                        method: file.compression(),
                    },
                );
            }
        }
        drop(archive);
        // A zipped folder has the store further down: in the deepest folder that holds every node.
        let nodes = entries.keys().filter_map(|name| {
            let (folder, file) = split(name);
            NODE_DOCUMENTS.contains(&file).then_some(folder)
        });
        let root = nodes.reduce(shared_folder).unwrap_or_default().to_owned();
        Ok(Self {
            store,
            key: key.to_owned(),
            entries,
            root,
        })
    }

    /// Returns the entries under a folder, at any depth, each with its path from that folder.
    fn under(&self, folder: &str) -> impl Iterator<Item = (&str, &ZipEntry)> + use<'_> {
        let prefix = if folder.is_empty() {
            String::new()
        } else {
            format!("{folder}/")
        };
        self.entries
            .range(prefix.clone()..)
            .map_while(move |(name, entry)| Some((name.strip_prefix(&prefix)?, entry)))
    }

    /// Returns the names of the folders directly inside a folder.
    pub(super) fn folders(&self, folder: &str) -> Vec<String> {
        let names: BTreeSet<&str> = self
            .under(folder)
            .filter_map(|(name, _)| Some(name.split_once('/')?.0))
            .collect();
        names.into_iter().map(String::from).collect()
    }

    /// Returns the files under a folder, each with its path from there and its unpacked size.
    pub(super) fn files(&self, folder: &str) -> impl Iterator<Item = (&str, u64)> + use<'_> {
        self.under(folder).map(|(name, entry)| (name, entry.len))
    }

    /// Passes an unpacked entry to `on_piece` in pieces of at most `piece` bytes, and verifies its
    /// checksum at the end.
    pub(super) fn stream(
        &self,
        name: &str,
        piece: u64,
        on_piece: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let entry = self
            .entries
            .get(name)
            .ok_or_else(|| damaged(format!("it has no {name}")))?;
        if entry.len <= piece {
            let mut whole = Buffer::default();
            self.read(name, &ByteSpan::Whole, &mut whole)?;
            return on_piece(&whole);
        }
        // Read no bytes, only to learn from the header where the data starts.
        self.stored(name, entry, 0..0)?;
        let at = entry.data.get().copied().unwrap_or_default();
        let failure = OnceLock::new();
        let cursor = ObjectCursor {
            store: &*self.store,
            key: &self.key,
            size: at + entry.stored_len,
            at,
            failure: &failure,
        };
        let stored = BufReader::with_capacity(piece as usize, cursor.take(entry.stored_len));
        let unpacked: Box<dyn io::Read> = match entry.method {
            STORED => Box::new(stored),
            zip::CompressionMethod::DEFLATE => {
                Box::new(flate2::bufread::DeflateDecoder::new(stored))
            }
            _ => return Err(unreadable(name)),
        };
        let mut unpacked = flate2::CrcReader::new(unpacked);
        let mut bytes = Buffer::default();
        for start in (0..entry.len).step_by(piece as usize) {
            let read = unpacked.read_exact(bytes.reset(piece.min(entry.len - start) as usize));
            read.map_err(|error| {
                failure
                    .get()
                    .cloned()
                    .unwrap_or_else(|| damaged(format!("{name}: {error}")))
            })?;
            on_piece(&bytes)?;
        }
        if unpacked.crc().sum() == entry.crc {
            Ok(())
        } else {
            Err(checksum_error(name))
        }
    }

    /// Returns the bytes that the entries under a folder take in the zip file.
    pub(super) fn size_under(&self, folder: &str) -> u64 {
        self.under(folder).map(|(_, entry)| entry.stored_len).sum()
    }

    /// Returns an entry's unpacked length, if reading this span needs all of the entry in memory.
    /// Returns `None` if the span can be read by itself.
    pub(super) fn unpacked_len(&self, name: &str, span: &ByteSpan) -> Option<u64> {
        self.entries
            .get(name)
            .filter(|entry| entry.method != STORED || span.is_whole())
            .map(|entry| entry.len)
    }

    /// Reads a range of an entry's bytes as they are stored, without inflating them. It also notes
    /// in `entry` where the data starts.
    fn stored(&self, name: &str, entry: &ZipEntry, range: std::ops::Range<u64>) -> Result<Buffer> {
        let mut bytes = Buffer::default();
        // Find where the entry's data starts, from the cache or else from the local header. A range
        // that starts at 0 fetches the header even if the answer is cached. Otherwise the bytes
        // that a benchmark counts would depend on which thread had come first.
        let start = if range.start > 0
            && let Some(&start) = entry.data.get()
        {
            start
        } else {
            // Data that follows the header directly comes in the same request.
            let data_bytes = if range.start == 0 { range.end } else { 0 };
            let reach = HEADER_BYTES + name.len() as u64 + EXTRA_BYTES + data_bytes;
            self.store.read(
                &self.key,
                &ByteSpan::Range(entry.header..entry.header + reach),
                &mut bytes,
            )?;
            // A local header starts with a signature of 4 bytes, and ends with two 16-bit lengths.
            let Some(&[b'P', b'K', 3, 4, .., a, b, c, d]) = bytes.get(..HEADER_BYTES as usize)
            else {
                return Err(damaged(format!("{name} has no header")));
            };
            let name_len = u64::from(u16::from_le_bytes([a, b]));
            let extra_len = u64::from(u16::from_le_bytes([c, d]));
            let skip = HEADER_BYTES + name_len + extra_len;
            let start = *entry.data.get_or_init(|| entry.header + skip);
            if let Some(wanted) =
                bytes.get((skip + range.start) as usize..(skip + range.end) as usize)
            {
                return Ok(Buffer::copy_of(wanted));
            }
            start
        };
        self.store.read(
            &self.key,
            &ByteSpan::Range(start + range.start..start + range.end),
            &mut bytes,
        )?;
        if bytes.len() as u64 == range.end - range.start {
            Ok(bytes)
        } else {
            Err(damaged(format!("it ends inside {name}")))
        }
    }
}

impl ReadableStore for ZipStore {
    fn read(&self, name: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let Some(entry) = self.entries.get(name) else {
            out.truncate(0);
            return Ok(Reply::default());
        };
        let range = span.clip(entry.len);
        if entry.method == STORED && !span.is_whole() {
            *out = self.stored(name, entry, range)?;
        } else {
            let mut whole = self.stored(name, entry, 0..entry.stored_len)?;
            if entry.method == zip::CompressionMethod::DEFLATE {
                // Refuse a size that deflate cannot reach, with 64 bytes of slack, before
                // allocating it.
                if entry.len > entry.stored_len * MOST_DEFLATED + 64 {
                    return Err(damaged(format!("{name} claims an impossible size")));
                }
                let deflated = std::mem::replace(&mut whole, Buffer::with_len(entry.len as usize));
                libdeflater::Decompressor::new()
                    .deflate_decompress(&deflated, &mut whole)
                    .map_err(|_| damaged(format!("{name} does not inflate")))?;
            } else if entry.method != STORED {
                return Err(unreadable(name));
            }
            if whole.len() as u64 != entry.len || libdeflater::crc32(&whole) != entry.crc {
                return Err(checksum_error(name));
            }
            *out = if range == (0..entry.len) {
                whole
            } else {
                Buffer::copy_of(&whole[range.start as usize..range.end as usize])
            };
        }
        Ok(Reply {
            size: Some(entry.len),
            ..Reply::default()
        })
    }

    fn waits_for_network(&self) -> bool {
        self.store.waits_for_network()
    }
}
