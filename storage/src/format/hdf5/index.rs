//! Gets the addresses of an HDF5 array's chunks from libhdf5, so that our own threads can read the
//! chunks without libhdf5's lock.
//!
//! The chunks are either all listed at once, or looked up one by one. A cell is a chunk's index in
//! the grid of chunks, and its place is its position in that grid in C order.
//!
//! A chunk's filter mask has a bit for each filter that the chunk was stored without.
//!
//! An array's chunk index is the structure in the file, such as a B-tree, that maps cells to
//! addresses. A paged file is one that HDF5 has divided into pages of equal size. libhdf5 fetches
//! such pages whole, and caches them in its page buffer.

use std::collections::HashMap;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chunkbench_model::grid::{Selection, grid_shape, linear, unravel};
use chunkbench_model::shape::{Dims, MAX_AXES, volume};
use hdf5::h5check;
use hdf5_sys::h5d::{H5Dchunk_iter, H5Dget_chunk_index_type, H5Dread_chunk2};
use hdf5_sys::h5p::H5P_DEFAULT;
use parking_lot::RwLock;

use super::Hdf5File;
use super::driver::Backing;
use super::ffi::{Id, locked, message};
use crate::Result;
use crate::array::{ChunkAddress, ChunkIndex, Fetcher};

/// Looking up one chunk takes about as long as listing this many chunks. So listing all chunks is
/// faster once a read needs one in this many.
pub const LOOKUP_COST: u64 = 8;
/// How many children a node of HDF5's B-tree of chunks keeps when it splits. It is exported for
/// estimates of how many nodes an array's index has.
pub const NODE_KEPT: u64 = 57;
/// `H5D_CHUNK_IDX_EARRAY`: the kind of chunk index that newer files use for an array with one
/// unlimited axis.
const EXTENSIBLE_ARRAY: c_uint = 4;

/// Where a chunk lies in its file.
#[derive(Clone, Copy)]
pub(super) struct StoredChunk {
    pub(super) start: u64,
    pub(super) len: u64,
    /// The filter mask: a bit for each filter that the chunk was stored without.
    pub(super) skipped: u32,
}

/// Returns whether `H5Dchunk_iter` lists an array's chunks with their true coordinates. If not,
/// each chunk must be looked up.
///
/// When the chunk index is an extensible array, that function gives coordinates as if the unlimited
/// axis were the first. They are then right only if the unlimited axis really is the first.
pub(super) fn can_list(dataset: &hdf5::Dataset) -> hdf5::Result<bool> {
    let mut kind = 0;
    // SAFETY: a plain call with a live identifier and pointer.
    locked(|| h5check(unsafe { H5Dget_chunk_index_type(dataset.id(), &raw mut kind) }))?;
    Ok(kind != EXTENSIBLE_ARRAY || dataset.space()?.maxdims()[0].is_none())
}

/// Returns the coordinates of the first value of the chunk at a cell, by which libhdf5 names a
/// chunk.
pub(super) fn chunk_origin(cell: &[u64], chunk: &[u64]) -> Dims {
    cell.iter()
        .zip(chunk)
        .map(|(index, length)| index * length)
        .collect()
}

/// Returns the stored length of the chunk whose first value is at `origin`, or `None` if that chunk
/// was never written.
pub(super) fn stored_len(array: &Id, origin: &[u64]) -> hdf5::Result<Option<usize>> {
    let mut skipped = 0;
    let mut len = 0;
    let mut padded = [0; MAX_AXES];
    padded[..origin.len()].copy_from_slice(origin);
    // SAFETY: there is a coordinate for any axis, and without a buffer it gives only the length.
    let asked = locked(|| unsafe {
        h5check(H5Dread_chunk2(
            array.id(),
            H5P_DEFAULT,
            padded.as_ptr(),
            &raw mut skipped,
            null_mut(),
            &raw mut len,
        ))
    });
    match asked {
        Err(error)
            if ["chunk address isn't defined", "storage is not initialized"]
                .contains(&&*message(&error)) =>
        {
            Ok(None)
        }
        asked => asked.map(|_| Some(len)),
    }
}

/// Calls `visit` with the place and the address of each stored chunk of an array. libhdf5's lock
/// may be held during the calls. `shape` is the array's shape, and `chunk` the shape of one chunk.
pub(super) fn each_chunk(
    file: &Hdf5File,
    path: &str,
    shape: &[u64],
    chunk: &[u64],
    visit: &mut dyn FnMut(u64, StoredChunk) -> Result<()>,
) -> Result<()> {
    let dataset = file.dataset(path)?;
    if chunk.len() != shape.len() || chunk.contains(&0) {
        return file.check(Err(hdf5::Error::from("its chunks do not fit its shape")));
    }
    // The caller gets filter masks as the file has them.
    let mask_shift = 0;
    if file.check(can_list(&dataset))? {
        let mut outcome = Ok(());
        let listed = Hdf5Index::new(file.clone(), dataset, shape, chunk.into(), mask_shift).list(
            &mut |place, entry| {
                outcome = visit(place, entry);
                outcome.is_ok()
            },
        );
        return outcome.and_then(|()| file.check(listed));
    }
    let index = Hdf5Index::for_look_ups(file, path, shape, chunk.into(), mask_shift)?;
    for place in 0..volume(&index.grid) {
        let cell = unravel(place, &index.grid);
        if let Some(entry) = index.file.check(locked(|| index.look_up(&cell)))? {
            visit(place, entry)?;
        }
    }
    Ok(())
}

/// The chunk index of one array. It caches the addresses that it has found, if they fit.
pub(super) struct Hdf5Index {
    file: Hdf5File,
    dataset: hdf5::Dataset,
    /// The file's key in its store.
    key: Arc<str>,
    /// The shape of a chunk.
    chunk: Dims,
    /// How many chunks there are along each axis.
    grid: Dims,
    /// How many stages of our pipeline come before HDF5's filters. A filter mask is shifted by
    /// this.
    mask_shift: u32,
    /// A cache of the addresses found so far, by place. An entry is `None` for a chunk that was
    /// never written. The whole field is `None` if nothing is cached, and each chunk is then looked
    /// up whenever it is needed.
    known: Option<RwLock<HashMap<u64, Option<StoredChunk>>>>,
    /// Whether every chunk was listed, so that one that is not in `known` was never written. It is
    /// used only under the lock of `known`.
    is_listed: AtomicBool,
}

impl Hdf5Index {
    /// Makes an index that caches no addresses.
    fn new(
        file: Hdf5File,
        dataset: hdf5::Dataset,
        shape: &[u64],
        chunk: Dims,
        mask_shift: u32,
    ) -> Self {
        let key = file.location.key.as_str().into();
        Self {
            file,
            dataset,
            key,
            grid: grid_shape(shape, &chunk),
            chunk,
            mask_shift,
            known: None,
            is_listed: false.into(),
        }
    }

    /// Makes the index of an array that is read. If the array has too many chunks to cache their
    /// addresses, each chunk is looked up whenever it is needed.
    pub(super) fn open(
        file: &Hdf5File,
        path: &str,
        dataset: hdf5::Dataset,
        shape: &[u64],
        chunk: Dims,
        mask_shift: u32,
    ) -> Result<Box<dyn ChunkIndex>> {
        let chunks = volume(&grid_shape(shape, &chunk));
        if file
            .limit
            .is_none_or(|limit| limit.can_keep_addresses(chunks))
        {
            let cached = Self {
                known: Some(RwLock::default()),
                ..Self::new(file.clone(), dataset, shape, chunk, mask_shift)
            };
            return Ok(Box::new(cached));
        }
        let index = Self::for_look_ups(file, path, shape, chunk, mask_shift)?;
        Ok(Box::new(index))
    }

    /// Makes an index for looking up single chunks. A paged file is opened again without its page
    /// buffer, which would turn each lookup into a read of a whole page.
    fn for_look_ups(
        file: &Hdf5File,
        path: &str,
        shape: &[u64],
        chunk: Dims,
        mask_shift: u32,
    ) -> Result<Self> {
        let file = if file.page.is_some() {
            let backing = Backing::reading(file.location.reads.clone(), &file.location.key)?;
            let page_buffer_bytes = 0;
            file.reopen(Some((backing, page_buffer_bytes)))?
        } else {
            file.clone()
        };
        Ok(Self::new(
            file.clone(),
            file.dataset(path)?,
            shape,
            chunk,
            mask_shift,
        ))
    }

    /// Calls `on_chunk` with the place and the address of each stored chunk, until it returns
    /// false.
    fn list(&self, on_chunk: &mut dyn FnMut(u64, StoredChunk) -> bool) -> hdf5::Result<()> {
        /// What the callback needs: the index, and `on_chunk`.
        type ListState<'a> = (&'a Hdf5Index, &'a mut dyn FnMut(u64, StoredChunk) -> bool);
        /// libhdf5's callback for one chunk. It returns 1 to end the listing, and 0 to go on.
        unsafe extern "C" fn visit(
            origin: *const u64,
            skipped: c_uint,
            start: u64,
            len: u64,
            state: *mut c_void,
        ) -> c_int {
            // SAFETY: `state` is the one passed below, and `origin` has one coordinate for each
            // axis.
            let (index, on_chunk) = unsafe { &mut *state.cast::<ListState>() };
            // SAFETY: as above.
            let origin = unsafe { std::slice::from_raw_parts(origin, index.chunk.len()) };
            let cell: Dims = origin
                .iter()
                .zip(&index.chunk)
                .map(|(at, length)| at / length)
                .collect();
            let inside = cell.iter().zip(&index.grid).all(|(at, length)| at < length);
            if !inside {
                return 0;
            }
            let entry = StoredChunk {
                start,
                len,
                skipped,
            };
            let goes_on = on_chunk(linear(&cell, &index.grid), entry);
            c_int::from(!goes_on)
        }
        let mut state: ListState = (self, on_chunk);
        locked(|| {
            // SAFETY: `state` outlives the call.
            h5check(unsafe {
                H5Dchunk_iter(
                    self.dataset.id(),
                    H5P_DEFAULT,
                    Some(visit),
                    (&raw mut state).cast(),
                )
            })
        })?;
        Ok(())
    }

    /// Returns where the chunk at a cell lies, or `None` if it was never written.
    ///
    /// The obvious call, `H5Dget_chunk_info_by_coord`, walks the whole chunk index, while reading a
    /// chunk descends straight to it. So we ask libhdf5 to read the chunk. Our file driver skips
    /// that read, and notes the byte range that libhdf5 asked for.
    fn look_up(&self, cell: &[u64]) -> hdf5::Result<Option<StoredChunk>> {
        let origin = chunk_origin(cell, &self.chunk);
        let Some(mut len) = stored_len(&self.dataset, &origin)? else {
            return Ok(None);
        };
        let mut skipped = 0;
        let mut room: Vec<u8> = Vec::new();
        room.try_reserve_exact(len)
            .map_err(|_| "a chunk claims an absurd size")?;
        let Some(backing) = &self.file.backing else {
            return Err("the file is not read through a store".into());
        };
        let (outcome, range) = backing.intercept(|| {
            let id = self.dataset.id();
            let out = room.as_mut_ptr().cast();
            // SAFETY: `origin` has one coordinate for each axis, and `out` has room for `len`
            // bytes.
            locked(|| unsafe {
                h5check(H5Dread_chunk2(
                    id,
                    H5P_DEFAULT,
                    origin.as_ptr(),
                    &raw mut skipped,
                    out,
                    &raw mut len,
                ))
            })
        });
        outcome?;
        Ok(Some(StoredChunk {
            start: range.start,
            len: range.end - range.start,
            skipped,
        }))
    }
}

impl ChunkIndex for Hdf5Index {
    /// Caches the addresses of the chunks that the selections touch. It looks up each of them if
    /// they are few, and otherwise lists all chunks of the array. It does nothing if there is no
    /// cache.
    fn load(&self, selections: &[Selection], _: &Fetcher) -> Result<()> {
        let Some(known) = &self.known else {
            return Ok(());
        };
        let mut known = known.write();
        if self.is_listed.load(Relaxed) {
            return Ok(());
        }
        let wanted = selections.iter().fold(0, |sum: u64, selection| {
            sum.saturating_add(selection.cell_count(&self.chunk))
        });
        // A paged file is always listed, since its page buffer would turn each lookup into a read
        // of a whole page.
        let needs_few_chunks =
            self.file.page.is_none() && wanted.saturating_mul(LOOKUP_COST) < volume(&self.grid);
        self.file.check(locked(|| {
            if !needs_few_chunks && can_list(&self.dataset)? {
                // Reserve an entry for each chunk of the grid, up to about a million.
                known.reserve(volume(&self.grid).min(1 << 20) as usize);
                self.list(&mut |place, entry| {
                    known.insert(place, Some(entry));
                    true
                })?;
                self.is_listed.store(true, Relaxed);
                return Ok(());
            }
            for selection in selections {
                for (cell, _) in selection.cells(&selection.positions(), &self.chunk).iter() {
                    if let std::collections::hash_map::Entry::Vacant(slot) =
                        known.entry(linear(&cell, &self.grid))
                    {
                        slot.insert(self.look_up(&cell)?);
                    }
                }
            }
            Ok(())
        }))
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<ChunkAddress>> {
        let entry = match &self.known {
            Some(known) => {
                let place = linear(cell, &self.grid);
                known.read().get(&place).copied().flatten()
            }
            None => self.file.check(locked(|| self.look_up(cell)))?,
        };
        Ok(entry.map(|entry| ChunkAddress {
            key: self.key.clone(),
            range: Some(entry.start..entry.start.saturating_add(entry.len)),
            skipped: entry.skipped << self.mask_shift,
        }))
    }
}
