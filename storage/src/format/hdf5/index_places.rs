//! Finds out whether a file's chunk indexes all come before its chunks, so that a reader on a server
//! gets every chunk's address with its first request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chunkbench_model::dataset::DatasetMeta;

use super::driver::Backing;
use super::{Hdf5File, index};
use crate::Result;
use crate::buffer::Buffer;
use crate::store::{ByteSpan, ReadableStore, Reply};

/// A store that notes where the last of its reads began.
struct ReachOfReads {
    store: Arc<dyn ReadableStore>,
    last_start: AtomicU64,
}

impl ReadableStore for ReachOfReads {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        self.last_start
            .fetch_max(span.clip(u64::MAX).start, Relaxed);
        self.store.read(key, span, out)
    }
}

/// Returns whether no chunk lies before a part of any chunk index. `dataset` describes the file.
pub(super) fn come_first(file: &Hdf5File, dataset: &DatasetMeta) -> Result<bool> {
    let reads = Arc::new(ReachOfReads {
        store: file.location.reads.clone(),
        last_start: 0.into(),
    });
    // Opened anew, the file has no index in libhdf5's cache.
    let backing = Backing::reading(reads.clone(), &file.location.key)?;
    let page_buffer_bytes = 0;
    let file = file.reopen(Some((backing, page_buffer_bytes)))?;
    let mut first_chunk = u64::MAX;
    let mut last_index = 0;
    for (path, array) in dataset.arrays() {
        let Some(chunk) = &array.layout.chunks else {
            continue;
        };
        // While the array is open, listing its chunks reads nothing but their index.
        let _open_array = file.array(path)?;
        reads.last_start.store(0, Relaxed);
        index::each_chunk(&file, path, &array.shape, chunk, &mut |_, stored| {
            first_chunk = first_chunk.min(stored.start);
            Ok(())
        })?;
        last_index = last_index.max(reads.last_start.load(Relaxed));
    }
    Ok(last_index < first_chunk)
}
