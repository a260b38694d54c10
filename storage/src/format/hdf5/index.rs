//! Chunk addresses from libhdf5.

use std::collections::HashMap;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use chunkbench_model::grid::{Selection, grid_shape, linear, unravel};
use chunkbench_model::shape::{Dims, MAX_AXES, volume};
use hdf5::h5check;
use hdf5_sys::h5d::{H5Dchunk_iter, H5Dget_chunk_index_type, H5Dread_chunk2};
use hdf5_sys::h5p::H5P_DEFAULT;
use parking_lot::RwLock;

use super::File;
use super::ffi::{Id, locked, message};
use crate::Result;
use crate::array::{Address, ChunkIndex, Fetcher};

/// One lookup costs about as much as listing this many chunks.
pub const LOOKUP_COST: u64 = 8;
/// A node of the B-tree of chunks keeps this many children when it splits.
pub const NODE_KEPT: u64 = 57;
/// `H5D_CHUNK_IDX_EARRAY`.
const EXTENSIBLE_ARRAY: c_uint = 4;

/// Where a chunk lies in its file, and a bit for each filter that it was stored without.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) skipped: u32,
}

#[derive(Default)]
struct Known {
    /// By place in C order. `None` is a chunk that was never written.
    chunks: HashMap<u64, Option<Entry>>,
    /// Whether every chunk was listed, so that one that is not here was never written.
    complete: bool,
}

/// Whether `H5Dchunk_iter` gives true coordinates. For an extensible array it gives them as if the
/// unlimited axis were the first.
pub(super) fn can_list(dataset: &hdf5::Dataset) -> hdf5::Result<bool> {
    let mut kind = 0;
    // SAFETY: a plain call with a live identifier and pointer.
    locked(|| h5check(unsafe { H5Dget_chunk_index_type(dataset.id(), &raw mut kind) }))?;
    Ok(kind != EXTENSIBLE_ARRAY || dataset.space()?.maxdims()[0].is_none())
}

/// The stored length of the chunk that starts at `origin`, which has a coordinate for each axis, if it was written.
pub(super) fn stored_len(array: &Id, origin: &[u64]) -> hdf5::Result<Option<usize>> {
    let (mut padded, mut skipped, mut len) = ([0; MAX_AXES], 0, 0);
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

/// Shows each stored chunk of an array, with its place in C order. libhdf5's lock may be held meanwhile.
pub(super) fn each_chunk(
    file: &File,
    path: &str,
    shape: &[u64],
    chunk: &[u64],
    visit: &mut dyn FnMut(u64, Entry) -> Result<()>,
) -> Result<()> {
    let dataset = file.dataset(path)?;
    if chunk.len() != shape.len() || chunk.contains(&0) {
        return file.check(Err(hdf5::Error::from("its chunks do not fit its shape")));
    }
    if file.check(can_list(&dataset))? {
        let mut outcome = Ok(());
        let listed =
            Index::new(file.clone(), dataset, shape, chunk.into(), 0).list(&mut |place, entry| {
                outcome = visit(place, entry);
                outcome.is_ok()
            });
        return outcome.and_then(|()| file.check(listed));
    }
    let index = Index::for_look_ups(file, path, shape, chunk.into(), 0)?;
    for place in 0..volume(&index.grid) {
        if let Some(entry) = index
            .file
            .check(locked(|| index.look_up(&unravel(place, &index.grid))))?
        {
            visit(place, entry)?;
        }
    }
    Ok(())
}

pub(super) struct Index {
    file: File,
    dataset: hdf5::Dataset,
    key: Arc<str>,
    chunk: Dims,
    grid: Dims,
    /// The stages of the pipeline that come before the filters.
    shift: u32,
    known: RwLock<Known>,
}

impl Index {
    fn new(file: File, dataset: hdf5::Dataset, shape: &[u64], chunk: Dims, shift: u32) -> Self {
        let key = file.location.key.as_str().into();
        Self {
            file,
            dataset,
            key,
            grid: grid_shape(shape, &chunk),
            chunk,
            shift,
            known: RwLock::default(),
        }
    }

    /// The index of an array that is read. If it has too many chunks to keep their addresses, each is looked up.
    pub(super) fn open(
        file: &File,
        path: &str,
        dataset: hdf5::Dataset,
        shape: &[u64],
        chunk: Dims,
        shift: u32,
    ) -> Result<Box<dyn ChunkIndex>> {
        let chunks = volume(&grid_shape(shape, &chunk));
        if file
            .limit
            .is_none_or(|limit| limit.can_keep_addresses(chunks))
        {
            return Ok(Box::new(Self::new(
                file.clone(),
                dataset,
                shape,
                chunk,
                shift,
            )));
        }
        Ok(Box::new(Uncached(Self::for_look_ups(
            file, path, shape, chunk, shift,
        )?)))
    }

    fn for_look_ups(
        file: &File,
        path: &str,
        shape: &[u64],
        chunk: Dims,
        shift: u32,
    ) -> Result<Self> {
        let file = if file.page.is_some() {
            file.reopen_unbuffered()?
        } else {
            file.clone()
        };
        Ok(Self::new(
            file.clone(),
            file.dataset(path)?,
            shape,
            chunk,
            shift,
        ))
    }

    fn address(
        &self,
        Entry {
            start,
            len,
            skipped,
        }: Entry,
    ) -> Address {
        Address {
            key: self.key.clone(),
            range: Some(start..start.saturating_add(len)),
            skipped: skipped << self.shift,
        }
    }

    /// Shows each stored chunk with its place in C order, for as long as `show` gives true.
    fn list(&self, show: &mut dyn FnMut(u64, Entry) -> bool) -> hdf5::Result<()> {
        type State<'a> = (&'a Index, &'a mut dyn FnMut(u64, Entry) -> bool);
        unsafe extern "C" fn visit(
            origin: *const u64,
            skipped: c_uint,
            start: u64,
            len: u64,
            state: *mut c_void,
        ) -> c_int {
            // SAFETY: `state` is the one passed below, and `origin` has one coordinate for each axis.
            let (index, show) = unsafe { &mut *state.cast::<State>() };
            // SAFETY: as above.
            let origin = unsafe { std::slice::from_raw_parts(origin, index.chunk.len()) };
            let cell: Dims = origin
                .iter()
                .zip(&index.chunk)
                .map(|(at, length)| at / length)
                .collect();
            let inside = cell.iter().zip(&index.grid).all(|(at, length)| at < length);
            c_int::from(
                inside
                    && !show(
                        linear(&cell, &index.grid),
                        Entry {
                            start,
                            len,
                            skipped,
                        },
                    ),
            )
        }
        let mut state: State = (self, show);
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

    /// One chunk, by a descent of the index. `H5Dget_chunk_info_by_coord` would walk all of it, so
    /// libhdf5 is asked to read the chunk, and the driver notes the address in place of reading.
    fn look_up(&self, cell: &[u64]) -> hdf5::Result<Option<Entry>> {
        let origin: Dims = cell
            .iter()
            .zip(&self.chunk)
            .map(|(index, length)| index * length)
            .collect();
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
            let (id, out) = (self.dataset.id(), room.as_mut_ptr().cast());
            // SAFETY: `origin` has one coordinate for each axis, and `out` has room for `len` bytes.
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
        Ok(Some(Entry {
            start: range.start,
            len: range.end - range.start,
            skipped,
        }))
    }
}

impl ChunkIndex for Index {
    fn load(&self, selections: &[Selection], _: &Fetcher) -> Result<()> {
        let mut known = self.known.write();
        if known.complete {
            return Ok(());
        }
        let wanted = selections.iter().fold(0, |sum: u64, selection| {
            sum.saturating_add(selection.cell_count(&self.chunk))
        });
        // The page buffer would turn a lookup into a read of the whole page.
        let few =
            self.file.page.is_none() && wanted.saturating_mul(LOOKUP_COST) < volume(&self.grid);
        self.file.check(locked(|| {
            if !few && can_list(&self.dataset)? {
                known
                    .chunks
                    .reserve(volume(&self.grid).min(1 << 20) as usize);
                self.list(&mut |place, entry| {
                    known.chunks.insert(place, Some(entry));
                    true
                })?;
                known.complete = true;
                return Ok(());
            }
            for selection in selections {
                for (cell, _) in selection.cells(&selection.positions(), &self.chunk).iter() {
                    if let std::collections::hash_map::Entry::Vacant(slot) =
                        known.chunks.entry(linear(&cell, &self.grid))
                    {
                        slot.insert(self.look_up(&cell)?);
                    }
                }
            }
            Ok(())
        }))
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<Address>> {
        let entry = self
            .known
            .read()
            .chunks
            .get(&linear(cell, &self.grid))
            .copied()
            .flatten();
        Ok(entry.map(|entry| self.address(entry)))
    }
}

/// An index that keeps nothing but what libhdf5 has in its cache.
struct Uncached(Index);

impl ChunkIndex for Uncached {
    fn load(&self, _: &[Selection], _: &Fetcher) -> Result<()> {
        Ok(())
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<Address>> {
        let index = &self.0;
        let entry = index.file.check(locked(|| index.look_up(cell)))?;
        Ok(entry.map(|entry| index.address(entry)))
    }
}
