//! Comparing the values of each pair of arrays in two datasets, OLD and NEW. This file opens the
//! arrays and handles the special cases, and `values.rs` does the comparison.
//!
//! In every pair `[T; 2]`, OLD's item comes first and NEW's second. A `side` is an index into such
//! a pair.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_storage::workspace::Workspace;

use super::fingerprint::Fingerprints;
use super::scan::Scanner;
use super::values::ScannerPair;
use super::{Difference, SIDES};
use crate::contents::Contents;
use crate::convention::{Indexed, Logical};
use crate::source::Digest;
use crate::{ErrorKind, Result};

/// Two datasets in one format, whose arrays are to be compared.
pub(super) struct DatasetPair<'a> {
    pub(super) contents: [&'a dyn Contents; 2],
    /// The nodes of each dataset, by path.
    pub(super) trees: [Indexed<'a>; 2],
    /// NEW's path for each of OLD's nodes that it lists under another name.
    pub(super) renamed: &'a HashMap<String, String>,
    /// The digests (checksums) of the arrays of OLD that need not be read again.
    pub(super) known: Option<&'a HashMap<String, Digest>>,
    pub(super) workspace: &'a Workspace,
    /// A callback that gets each further number of uncompressed bytes that were compared.
    pub(super) progress: &'a (dyn Fn(u64) + Sync),
}

impl<'a> DatasetPair<'a> {
    /// The metadata of one side's array.
    fn meta(&self, side: usize, path: &str) -> &'a ArrayMeta {
        self.trees[side]
            .node(path)
            .and_then(|node| node.array())
            .expect("only arrays are paired")
    }

    /// Opens one side's array for reading. `matrix` describes it if it is one of a pair of
    /// matrices.
    fn scanner(
        &self,
        side: usize,
        path: &'a str,
        matrix: Option<&'a Logical>,
    ) -> Result<Scanner<'a>> {
        let scanner = if let Some(matrix) = matrix
            && matrix.layout.encoding != Encoding::Dense
        {
            Scanner::of_matrix(self.contents[side], matrix, self.workspace)
        } else {
            let array = self.meta(side, path);
            let fingerprints = Fingerprints {
                data_type: &array.data_type,
                renamed: (side == 0).then_some(self.renamed),
            };
            Scanner::of_array(
                self.contents[side],
                path,
                array,
                fingerprints,
                self.workspace,
            )
        };
        scanner.map_err(|error| error.within(SIDES[side]))
    }

    /// Reads and compares the values of two arrays, and reports `bytes` of progress in all.
    fn compare_values(
        &self,
        paths: [&'a str; 2],
        matrices: [Option<&'a Logical>; 2],
        bytes: u64,
    ) -> Result<Option<Difference>> {
        let arrays = ScannerPair([
            self.scanner(0, paths[0], matrices[0])?,
            self.scanner(1, paths[1], matrices[1])?,
        ]);
        let known = self.known.and_then(|known| known.get(paths[0])).copied();
        let reported = AtomicU64::new(0);
        let report = |share: f64| {
            let more = (share * bytes as f64) as u64;
            reported.fetch_add(more, Ordering::Relaxed);
            (self.progress)(more);
        };
        let found = arrays.compare(paths[0], known, &report)?;
        (self.progress)(bytes.saturating_sub(reported.into_inner()));
        Ok(found)
    }

    /// Compares two dense arrays of the same shape.
    pub(super) fn compare_arrays(&self, paths: [&'a str; 2]) -> Result<Option<Difference>> {
        let array = self.meta(1, paths[1]);
        if array.shape.contains(&0) {
            return Ok(None);
        }
        // Arrays that we cannot decode count as equal if their stored bytes are. If those differ,
        // the read below fails, and its error says why the values cannot be compared.
        let undecoded = |side: usize| {
            let contents = self.contents[side];
            let path = paths[side];
            match contents.original() {
                Some(stored) if contents.is_original(path) => {
                    stored.undecoded_digest(path, &self.workspace.stop)
                }
                _ => Ok(None),
            }
        };
        if let Some(old) = undecoded(0)?
            && undecoded(1)? == Some(old)
        {
            (self.progress)(uncompressed_bytes(array));
            return Ok(None);
        }
        self.compare_values(paths, [None; 2], uncompressed_bytes(array))
    }

    /// Compares two matrices, at least one of which is sparse.
    pub(super) fn compare_matrices(&self, [old, new]: &'a [Logical; 2]) -> Result<Vec<Difference>> {
        let error =
            match self.compare_values([&old.path, &new.path], [Some(old), Some(new)], new.bytes) {
                Ok(found) => return Ok(Vec::from_iter(found)),
                Err(error) => error,
            };
        // A matrix with, say, an index out of range has no values as a matrix. But `apply` can copy
        // its `data`, `indices` and `indptr`, so those are compared instead.
        let parts = || old.parts.iter().zip(&new.parts);
        let is_alike = |(old, new): (&String, &String)| {
            let old = self.meta(0, old);
            let new = self.meta(1, new);
            old.shape == new.shape && old.data_type == new.data_type
        };
        let can_compare_parts = error.kind() == ErrorKind::Invalid
            && old.layout.encoding == new.layout.encoding
            && old.parts.len() == new.parts.len()
            && parts().all(is_alike);
        if !can_compare_parts {
            return Err(error);
        }
        let mut differences = Vec::new();
        for (old, new) in parts() {
            differences.extend(self.compare_arrays([old, new])?);
        }
        Ok(differences)
    }
}

/// The size of an array's values without compression, or 0 if they have no fixed size.
pub(super) fn uncompressed_bytes(array: &ArrayMeta) -> u64 {
    volume(&array.shape).saturating_mul(array.data_type.packed_size().unwrap_or(0))
}
