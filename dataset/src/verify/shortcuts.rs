//! Quick ways to find that two arrays are the same. Each reads all of NEW's array, and can only
//! answer "the same" or "not known". The usual comparison follows the second answer, and words any
//! difference or damage.
//!
//! In every pair `[T; 2]`, OLD's item comes first and NEW's second. A *digest* is a checksum that
//! does not depend on the order of reading.

use chunkbench_model::grid::{Region, extent, grid_shape, linear, whole};
use chunkbench_model::shape::volume;
use chunkbench_model::units::MIB;
use chunkbench_storage::array::ChunkCheck;
use chunkbench_storage::parallel;
use parking_lot::Mutex;

use super::arrays::{DatasetPair, uncompressed_bytes};
use super::fingerprint::digest_of_values;
use super::metadata::ArrayPair;
use crate::rewrite::LEAST_SHARE_TO_ASK;
use crate::values::{Digest, KnownDigest, slabs_of};
use crate::{ErrorKind, Result};

/// The uncompressed size of the chunks that one thread asks for at once.
const BLOCK_BYTES: u64 = 16 * MIB;
/// Up to this many texts are compared sooner than other threads could be woken for them.
const FEW_VALUES: u64 = 1024;

/// Turns damage into the answer "not known". Any other failure, as of a server, stays one.
fn unless_damaged(is_same: Result<bool>) -> Result<bool> {
    match is_same {
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(false),
        other => other,
    }
}

impl<'a> DatasetPair<'a> {
    /// Compares the small arrays, several at a time. Returns all pairs but those found the same.
    pub(super) fn without_small_and_same(
        &self,
        pairs: &'a [ArrayPair],
    ) -> Result<impl Iterator<Item = &'a ArrayPair>> {
        let mut is_same = vec![false; pairs.len()];
        let lanes = self.workspace.lanes();
        parallel::each(lanes, pairs.iter().zip(&mut is_same), |(pair, is_same)| {
            self.workspace.stop.check()?;
            if let ArrayPair::Arrays([old, new]) = pair {
                *is_same = unless_damaged(self.is_small_and_same([old, new]))?;
            }
            Ok(())
        })?;
        let all = pairs.iter().zip(is_same);
        Ok(all.filter_map(|(pair, is_same)| (!is_same).then_some(pair)))
    }

    /// Returns whether two arrays are small enough to be read in one piece, and have one digest.
    fn is_small_and_same(&self, paths: [&str; 2]) -> Result<bool> {
        let arrays = [0, 1].map(|side| self.meta(side, paths[side]));
        let most = self.workspace.small_array_bytes();
        // Values that are no numbers get a fingerprint of 8 bytes each.
        let is_small = arrays.iter().all(|array| array.is_within(most))
            && (1..=most / 2).contains(&volume(&arrays[1].shape));
        if !is_small {
            return Ok(false);
        }
        if let Some(KnownDigest::Chunks(..)) = self.known(paths[0]) {
            return self.has_moved_chunks(paths);
        }
        self.have_one_digest(paths)
    }

    /// Returns whether two arrays have only a few values of no fixed size, such as texts, and one
    /// digest. Those may take all the memory, so only one such pair is read at a time.
    pub(super) fn has_few_and_same(&self, paths: [&str; 2]) -> Result<bool> {
        let array = self.meta(1, paths[1]);
        let is_few = array.data_type.packed_size().is_none()
            && !array.data_type.has_references()
            && volume(&array.shape) <= FEW_VALUES;
        if !is_few {
            return Ok(false);
        }
        unless_damaged(self.have_one_digest(paths))
    }

    /// Reads each of two arrays in one piece, and returns whether they have one digest.
    fn have_one_digest(&self, paths: [&str; 2]) -> Result<bool> {
        let arrays = [0, 1].map(|side| self.meta(side, paths[side]));
        let read = |side: usize| {
            let all = whole(&arrays[side].shape);
            let values = self.contents[side].values(paths[side], &all)?;
            let digest = digest_of_values(arrays[side], &all, &values);
            Ok::<_, crate::Error>(digest)
        };
        let old = match self.known_values(paths[0]) {
            None => read(0)?,
            known => known,
        };
        let is_same = old.is_some() && old == read(1)?;
        if is_same {
            (self.progress)(uncompressed_bytes(arrays[1]));
        }
        Ok(is_same)
    }

    /// Returns whether `apply` has moved OLD's chunks as they were, and NEW has those very bytes,
    /// in the same places and with the same meaning.
    pub(super) fn has_moved_chunks(&self, paths: [&str; 2]) -> Result<bool> {
        let Some(KnownDigest::Chunks(form, known)) = self.known(paths[0]) else {
            return Ok(false);
        };
        if let Some(new) = self.contents[1].original()
            && new.share_of_objects(paths[1])? < LEAST_SHARE_TO_ASK
        {
            return Ok(false);
        }
        let source = self.contents[1].numbers(paths[1])?;
        let Some(stored) = source
            .stored_chunks()
            .filter(|stored| stored.form == **form)
        else {
            return Ok(false);
        };
        let array = self.meta(1, paths[1]);
        let dtype = source.dtype();
        let grid = grid_shape(&array.shape, &form.chunk);
        let sum = Mutex::new(Digest::default());
        let add_block = |block: Region| {
            stored.each(&block, ChunkCheck::None, &|cell, bytes| {
                let digest = Digest::of_chunk(linear(&cell, &grid), bytes);
                *sum.lock() += digest;
            })?;
            (self.progress)(dtype.bytes(volume(&extent(&block))));
            Ok(())
        };
        // A block of whole shards is read with few requests.
        let fits = |shard: &&[u64]| dtype.bytes(volume(shard)) <= BLOCK_BYTES;
        let shard = array.layout.shards.as_deref().filter(fits);
        let unit = shard.unwrap_or(&form.chunk);
        let blocks = slabs_of(BLOCK_BYTES / dtype.bytes(1), &whole(&array.shape), unit);
        let block_bytes = BLOCK_BYTES.max(dtype.bytes(volume(unit)));
        let fitting = (self.workspace.memory / 2 / block_bytes) as usize;
        let read = parallel::each(self.workspace.lanes().min(fitting), blocks, add_block);
        unless_damaged(read.map(|()| sum.into_inner() == *known))
    }
}
