//! Comparing the values of each pair of arrays in two datasets, OLD and NEW. This file opens the
//! arrays and handles the special cases, and `values.rs` does the comparison.
//!
//! In every pair `[T; 2]`, OLD's item comes first and NEW's second. A `side` is an index into such
//! a pair.
//!
//! A *scanner* is the reader of one side's array. A *fingerprint* is a 64-bit hash that stands for
//! a value which is no plain number, such as a text or a reference to another node.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_storage::workspace::Workspace;

use super::fingerprint::Fingerprinter;
use super::scan::Scanner;
use super::{Difference, SIDES, values};
use crate::contents::DatasetContents;
use crate::convention::{LogicalArray, NodeIndex};
use crate::values::{Digest, KnownDigest, KnownDigests};
use crate::{ErrorKind, Result};

/// Two datasets in one format, whose arrays are to be compared.
pub(super) struct DatasetPair<'a> {
    /// The metadata and the values of each dataset.
    pub(super) contents: [&'a dyn DatasetContents; 2],
    /// The nodes of each dataset, by path.
    pub(super) trees: [NodeIndex<'a>; 2],
    /// Maps a node's path in OLD to its path in NEW, where the two differ. That can happen to a
    /// node with several hard links.
    pub(super) renamed: &'a HashMap<String, String>,
    /// A digest (a checksum of the values) for each array of OLD that was read earlier, by path.
    /// These arrays need not be read again.
    pub(super) known_digests: Option<&'a KnownDigests>,
    pub(super) workspace: &'a Workspace,
    /// Is called with the uncompressed size of each piece that has been compared.
    pub(super) progress: &'a (dyn Fn(u64) + Sync),
}

impl<'a> DatasetPair<'a> {
    /// Returns the metadata of one side's array.
    pub(super) fn meta(&self, side: usize, path: &str) -> &'a ArrayMeta {
        self.trees[side]
            .node(path)
            .and_then(|node| node.array())
            .expect("only arrays are paired")
    }

    /// Returns what is known of OLD's array at a path.
    pub(super) fn known(&self, path: &str) -> Option<&'a KnownDigest> {
        self.known_digests?.get(path)
    }

    /// Returns the digest of the values of OLD's array at a path, if that is known.
    pub(super) fn known_values(&self, path: &str) -> Option<Digest> {
        match self.known(path)? {
            KnownDigest::Values(digest) => Some(*digest),
            KnownDigest::Chunks(..) => None,
        }
    }

    /// Opens one side's array for reading. `matrix` is given if either side is a sparse matrix, and
    /// then describes this side's matrix.
    fn scanner(
        &self,
        side: usize,
        path: &'a str,
        matrix: Option<&'a LogicalArray>,
    ) -> Result<Scanner<'a>> {
        let scanner = if let Some(matrix) = matrix
            && matrix.layout.encoding != Encoding::Dense
        {
            Scanner::of_matrix(self.contents[side], matrix, self.workspace)
        } else {
            let array = self.meta(side, path);
            let fingerprinter = Fingerprinter {
                data_type: &array.data_type,
                // Only OLD's references need to be translated to NEW's paths.
                renamed: (side == 0).then_some(self.renamed),
            };
            Scanner::of_array(
                self.contents[side],
                path,
                array,
                fingerprinter,
                self.workspace,
            )
        };
        scanner.map_err(|error| error.within(SIDES[side]))
    }

    /// Reads two arrays, and returns the first difference in their values, if any.
    ///
    /// `matrices` describes both sides if either is a sparse matrix, and is otherwise
    /// `[None, None]`. The progress that is reported adds up to `bytes`.
    fn compare_values(
        &self,
        paths: [&'a str; 2],
        matrices: [Option<&'a LogicalArray>; 2],
        bytes: u64,
    ) -> Result<Option<Difference>> {
        let arrays = [
            self.scanner(0, paths[0], matrices[0])?,
            self.scanner(1, paths[1], matrices[1])?,
        ];
        let known = self.known_values(paths[0]);
        let reported = AtomicU64::new(0);
        let report = |share: f64| {
            let more = (share * bytes as f64) as u64;
            reported.fetch_add(more, Ordering::Relaxed);
            (self.progress)(more);
        };
        let found = values::compare(&arrays, paths[0], known, &report)?;
        // Report the bytes that rounding, or a read that ended early, has left out.
        (self.progress)(bytes.saturating_sub(reported.into_inner()));
        Ok(found)
    }

    /// Compares the values of two dense arrays of the same shape, and returns the first difference,
    /// if any. Arrays with a codec that chunkbench cannot decode are compared by their stored
    /// bytes.
    pub(super) fn compare_arrays(&self, paths: [&'a str; 2]) -> Result<Option<Difference>> {
        let array = self.meta(1, paths[1]);
        if array.shape.contains(&0) {
            return Ok(None);
        }
        if self.has_moved_chunks(paths)? {
            return Ok(None);
        }
        // Arrays that we cannot decode count as equal if their stored bytes are. If those differ,
        // the read below fails, and its error says why the values cannot be compared.
        let digest_if_undecodable = |side: usize| {
            let contents = self.contents[side];
            let path = paths[side];
            match contents.original() {
                Some(stored) if contents.is_original(path) => {
                    stored.undecoded_digest(path, &self.workspace.stop)
                }
                _ => Ok(None),
            }
        };
        if let Some(old) = digest_if_undecodable(0)?
            && digest_if_undecodable(1)? == Some(old)
        {
            (self.progress)(uncompressed_bytes(array));
            return Ok(None);
        }
        if self.has_few_and_same(paths)? {
            return Ok(None);
        }
        let no_matrices = [None; 2];
        self.compare_values(paths, no_matrices, uncompressed_bytes(array))
    }

    /// Compares the values of two matrices, at least one of which is sparse. If a matrix is damaged
    /// and both are stored alike, their stored arrays are compared instead, and each may give a
    /// difference.
    pub(super) fn compare_matrices(
        &self,
        [old, new]: &'a [LogicalArray; 2],
    ) -> Result<Vec<Difference>> {
        let parts = || old.parts.iter().zip(&new.parts);
        let is_alike = |(old, new): (&String, &String)| {
            let old = self.meta(0, old);
            let new = self.meta(1, new);
            old.shape == new.shape && old.data_type == new.data_type
        };
        let has_like_parts = old.layout.encoding == new.layout.encoding
            && old.parts.len() == new.parts.len()
            && parts().all(is_alike);
        let compare_parts = || {
            let mut differences = Vec::new();
            for (old, new) in parts() {
                differences.extend(self.compare_arrays([old, new])?);
            }
            Ok(differences)
        };
        // `apply` has written these parts one by one: `data`, `indices` and `indptr`. With their
        // digests, OLD need not be read.
        if has_like_parts && old.shape == new.shape && self.known(&old.parts[0]).is_some() {
            return compare_parts();
        }
        match self.compare_values([&old.path, &new.path], [Some(old), Some(new)], new.bytes) {
            // A damaged matrix, such as one with an index out of range, cannot be read as a matrix.
            // But `apply` can still copy its parts.
            Err(error) if error.kind() == ErrorKind::Invalid && has_like_parts => compare_parts(),
            found => found.map(Vec::from_iter),
        }
    }
}

/// Returns the size of an array's values without compression, or 0 if they have no fixed size.
pub(super) fn uncompressed_bytes(array: &ArrayMeta) -> u64 {
    volume(&array.shape).saturating_mul(array.data_type.packed_size().unwrap_or(0))
}
