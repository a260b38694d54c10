//! A store of one temporary file that has no name, and so vanishes even if we are killed. An HDF5
//! file for a bucket is written here first, since a bucket cannot be written in any order.

use std::fs::File;
use std::path::PathBuf;

use super::{ByteSpan, ReadableStore, Reply, Store, Upload};
use crate::buffer::Buffer;
use crate::host;
use crate::host::PositionedIo;
use crate::{Error, Result, Stop};

/// A store whose only object is an open temporary file.
pub struct UnnamedFile {
    file: File,
    /// The one key that the store has.
    key: String,
    /// Where the file lies, for messages.
    folder: PathBuf,
}

impl UnnamedFile {
    /// Serves `file` under `key`. `folder` is where the file was created.
    pub fn new(file: File, key: &str, folder: PathBuf) -> Self {
        Self {
            file,
            key: key.to_owned(),
            folder,
        }
    }

    /// Returns the error for a failure to read or write the file.
    fn error(&self, error: &std::io::Error) -> Error {
        host::file_error("use a temporary file in", &self.folder, error)
    }

    /// Returns the file's current length in bytes.
    pub fn size(&self) -> Result<u64> {
        let metadata = self.file.metadata().map_err(|error| self.error(&error))?;
        Ok(metadata.len())
    }

    /// Copies the whole file into an object.
    pub fn append_to(&self, upload: &mut dyn Upload, stop: &Stop) -> Result<()> {
        super::each_piece(self, &self.key, &mut |piece| {
            stop.check()?;
            upload.append(piece)
        })
    }

    /// Returns the error for the operations of a store that make no sense for one open file.
    fn unsupported_error() -> Error {
        Error::invalid("a temporary file can only be written as a file")
    }
}

impl ReadableStore for UnnamedFile {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        if key != self.key {
            out.truncate(0);
            return Ok(Reply::default());
        }
        let size = self.size()?;
        let range = span.clip(size);
        let room = out.reset((range.end - range.start) as usize);
        self.file
            .read_exact_at(room, range.start)
            .map_err(|error| self.error(&error))?;
        Ok(Reply {
            size: Some(size),
            ..Reply::default()
        })
    }
}

impl Store for UnnamedFile {
    fn create(&self, _: &str) -> Result<Box<dyn Upload + '_>> {
        Err(Self::unsupported_error())
    }

    fn create_file(&self, _: &str) -> Result<Option<File>> {
        self.file
            .try_clone()
            .map(Some)
            .map_err(|error| self.error(&error))
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        if key.is_empty() || key == self.key {
            visit(&self.key, self.size()?);
        }
        Ok(())
    }

    fn folders(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn delete(&self, _: &str) -> Result<()> {
        Err(Self::unsupported_error())
    }

    fn location(&self, _: &str) -> String {
        self.folder.display().to_string()
    }
}
