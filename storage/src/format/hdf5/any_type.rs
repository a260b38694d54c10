//! Decodes and encodes the chunks of an array of any type on all workers, where libhdf5 would run
//! the filters on one thread. Compounds and texts are the usual cases.
//!
//! A stored value has a fixed size, since a text is stored as an address. So the array is treated
//! as one of bytes, whose last axis is longer by that factor.

use std::borrow::Cow;
use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Selection, cell_region, extent};
use chunkbench_model::shape::{Dims, strides, volume};
use chunkbench_model::units::KIB;
use hdf5::h5check;
use hdf5_sys::h5d::{H5D_fill_value_t, H5D_layout_t};
use hdf5_sys::h5p::H5Pget_fill_value;
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use super::array::Hdf5Array;
use super::direct::{ADDRESS_BYTES, TextHeaps, text_memory};
use super::element::Representation;
use super::ffi::{StepResult, locked};
use super::index::{Hdf5Index, can_list};
use super::records::StoredRecord;
use super::space::region_in_bytes;
use super::{Hdf5File, sink};
use crate::Result;
use crate::array::{ChunkAddress, ChunkIndex, Chunked, Dense, Fetcher, Storage, copy_box};
use crate::buffer::Buffer;
use crate::codec::{Pipeline, Role};
use crate::format::MemoryLimit;
use crate::workspace::Workspace;

/// libhdf5 is as quick for a smaller box. Unit tests reach this with small arrays.
const LEAST_BYTES: u64 = if cfg!(test) { 1 } else { 16 * KIB };
/// The most chunks of a box, since each takes some memory while it is planned or waits.
const MOST_CHUNKS: u64 = 16_384;

/// Returns a shape in bytes, for values of this size.
fn shape_in_bytes(shape: &[u64], size: u64) -> Option<Dims> {
    let mut bytes = Dims::from(shape);
    let last = bytes.last_mut()?;
    *last = last.checked_mul(size)?;
    Some(bytes)
}

/// Returns an array's filters, if a box is worth our threads and each can hold a chunk.
fn filters_for_workers(
    array: &Hdf5Array,
    region: &[Range<u64>],
    size: u64,
    limit: MemoryLimit,
    workers: usize,
) -> Option<Pipeline> {
    let storage = &array.storage;
    let pipeline = storage.pipeline(size as usize);
    let is_usual = !storage.unfiltered_edges
        && !storage.in_other_files
        && pipeline.0.iter().all(|stage| stage.role() != Role::Foreign);
    let fits = |chunk: &Dims| {
        volume(chunk).saturating_mul(size) <= limit.chunks() / workers as u64
            && Selection::from(region).cell_count(chunk) <= MOST_CHUNKS
    };
    let is_large = volume(&extent(region)).saturating_mul(size) >= LEAST_BYTES;
    (is_usual && is_large && storage.chunks.as_ref().is_none_or(fits)).then_some(pipeline)
}

/// An index that has loaded all that a read needs, by coordinates in values.
struct LoadedIndex(Box<dyn ChunkIndex>);

impl ChunkIndex for LoadedIndex {
    fn load(&self, _: &[Selection], _: &Fetcher) -> Result<()> {
        Ok(())
    }

    fn locate(&self, cell: &[u64]) -> Result<Option<ChunkAddress>> {
        self.0.locate(cell)
    }
}

/// Reads a box of values of `size` bytes as the file holds them, without their filters.
fn read_stored(
    file: &Hdf5File,
    path: &str,
    array: &Hdf5Array,
    region: &[Range<u64>],
    size: u64,
) -> Option<Vec<u8>> {
    let fetcher = file.fetcher.as_ref()?;
    let workers = fetcher.pool.current_num_threads();
    let pipeline = filters_for_workers(array, region, size, file.limit?, workers)?;
    let dataset = file.dataset(path).ok()?;
    let storage = match &array.storage.chunks {
        Some(_) if file.page.is_some() && !can_list(&dataset).ok()? => return None,
        Some(chunk) => {
            let mask_shift = 0;
            let index =
                Hdf5Index::open(file, path, dataset, &array.shape, chunk.clone(), mask_shift)
                    .ok()?;
            index.load(&[Selection::from(region)], fetcher).ok()?;
            let chunk = shape_in_bytes(chunk, size)?;
            Storage::Chunked(Chunked {
                strides: strides(&chunk, 1),
                chunk,
                shard: None,
                index: Box::new(LoadedIndex(index)),
                decoder: Box::new(pipeline),
            })
        }
        None if array.storage.class == H5D_layout_t::H5D_CONTIGUOUS => {
            let all_bytes = volume(&array.shape).checked_mul(size)?;
            let is_sound = |offset: &u64| {
                dataset.storage_size() == all_bytes && offset.checked_add(all_bytes).is_some()
            };
            Storage::Contiguous {
                key: file.location.key.as_str().into(),
                offset: dataset.offset().filter(is_sound)?,
                pipeline,
            }
        }
        None => return None,
    };
    // With a fill value, an unwritten chunk fails the read.
    let has_fill =
        array.storage.fill_status().ok()? == H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED;
    let as_bytes = Dense {
        name: path.to_owned(),
        shape: shape_in_bytes(&array.shape, size)?,
        dtype: Dtype::U8,
        store: file.location.reads.clone(),
        storage,
        fill: (!has_fill).then_some([0; 8]),
        fallback: None,
        counted: true,
    };
    let region = region_in_bytes(region, size);
    let mut stored = vec![0; volume(&extent(&region)) as usize];
    as_bytes.read(&region, fetcher, &mut stored).ok()?;
    Some(stored)
}

/// Reads a box of texts, of values with a fixed size, or of compounds of both. Returns `None` if
/// libhdf5 must read it, which includes any damage. It fails if texts exceed the limit on memory.
pub(super) fn read(
    file: &Hdf5File,
    path: &str,
    array: &Hdf5Array,
    region: &[Range<u64>],
) -> Result<Option<Values>> {
    let layout = &array.transfer.element;
    let (Some(plain), Some(limit)) = (&file.plain, file.limit) else {
        return Ok(None);
    };
    if let Representation::Text = layout.parts {
        let Some(addresses) = read_stored(file, path, array, region, ADDRESS_BYTES as u64) else {
            return Ok(None);
        };
        limit.check_values("a value", text_memory(&addresses))?;
        let texts = TextHeaps::default().read(&plain.bytes, &addresses);
        return Ok(texts.map(Values::Each));
    }
    if let (Representation::Fields(fields), None) = (&layout.parts, layout.packed_size) {
        let Some(record) = StoredRecord::of(layout, fields) else {
            return Ok(None);
        };
        let Some(stored) = read_stored(file, path, array, region, record.size as u64) else {
            return Ok(None);
        };
        return record.values(&stored, &plain.bytes, limit);
    }
    if layout.packed_size.is_none() || array.storage.filters.is_empty() {
        return Ok(None);
    }
    let Some(stored) = read_stored(file, path, array, region, layout.size as u64) else {
        return Ok(None);
    };
    file.check(layout.packed_from(stored))
        .map(Values::Packed)
        .map(Some)
}

/// Returns an array's fill value as the file holds it, or zeros if it has none.
fn stored_fill(array: &Hdf5Array) -> hdf5::Result<Vec<u8>> {
    let mut fill = vec![0_u8; array.transfer.element.size];
    if array.storage.fill_status()? == H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED {
        let list = array.storage.list.id();
        let out = fill.as_mut_ptr().cast();
        // SAFETY: the buffer has room for one value of the array's own type.
        locked(|| h5check(unsafe { H5Pget_fill_value(list, array.transfer.id.id(), out) }))?;
    }
    Ok(fill)
}

/// Writes a box of whole chunks of values with a fixed size. Returns false, having written nothing,
/// if libhdf5 must write it.
pub(super) fn write(
    array: &Hdf5Array,
    region: &[Range<u64>],
    values: &Values,
    workspace: &Workspace,
) -> StepResult<bool> {
    let layout = &array.transfer.element;
    let size = layout.size as u64;
    let limit = MemoryLimit(workspace.memory);
    let workers = workspace.pool.current_num_threads();
    let pipeline = filters_for_workers(array, region, size, limit, workers);
    let (Values::Packed(packed), Some(chunk), Some(pipeline)) =
        (values, &array.storage.chunks, pipeline)
    else {
        return Ok(false);
    };
    let is_whole_chunks = (0..chunk.len()).all(|axis| {
        let Range { start, end } = region[axis];
        start % chunk[axis] == 0 && (end % chunk[axis] == 0 || end == array.shape[axis])
    });
    let count = volume(&extent(region)) as usize;
    let fits_region = layout.packed_size.map(|size| size * count) == Some(packed.len());
    if pipeline.0.is_empty() || !is_whole_chunks || !fits_region {
        return Ok(false);
    }
    let mut stored = Cow::Borrowed(&packed[..]);
    if !matches!(layout.parts, Representation::Plain) {
        stored = vec![0; count * layout.size].into();
        layout.unpack(&mut &packed[..], stored.to_mut())?;
    }
    let fill = stored_fill(array)?;
    let box_in_bytes = region_in_bytes(region, size);
    let encode = |cell: &Dims| {
        workspace.stop.check()?;
        let padded = cell_region(cell, chunk);
        let mut bytes = Buffer::with_len((volume(chunk) * size) as usize);
        let mut ends = padded.iter().zip(&array.shape);
        if ends.any(|(range, &edge)| range.end > edge) {
            for value in bytes.chunks_exact_mut(fill.len()) {
                value.copy_from_slice(&fill);
            }
        }
        let target = region_in_bytes(&padded, size);
        copy_box(Dtype::U8, (&stored, &box_in_bytes), (&mut bytes, &target));
        let (bytes, skipped) = pipeline.encode(bytes)?;
        Ok((bytes.shrunk_to_fit(), skipped))
    };
    let selection = Selection::from(region);
    let cells = selection.cells(&selection.positions(), chunk);
    let cells: Vec<Dims> = cells.iter().map(|(cell, _)| cell).collect();
    let encode_all = || cells.par_iter().map(encode).collect::<Result<Vec<_>>>();
    for (cell, (bytes, skipped)) in cells.iter().zip(workspace.pool.install(encode_all)?) {
        sink::write_chunk(array, cell, skipped, &bytes)?;
    }
    Ok(true)
}
