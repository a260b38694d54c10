//! Hdf5Writer an HDF5 file. Chunks come encoded, and go in with `H5Dwrite_chunk`.

use std::io::{Read, Seek};
use std::ptr::null;
use std::sync::Arc;

use chunkbench_model::shape::{Dims, volume};
use hdf5::globals::{H5P_DATASET_CREATE, H5P_FILE_ACCESS, H5P_FILE_CREATE};
use hdf5::h5check;
use hdf5_sys::h5d::{H5D_alloc_time_t, H5D_fill_time_t, H5Dcreate2, H5Dwrite_chunk};
use hdf5_sys::h5f::{H5F_ACC_TRUNC, H5F_fspace_strategy_t, H5F_libver_t, H5Fcreate};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pcreate, H5Pset_alloc_time, H5Pset_chunk, H5Pset_file_space_page_size, H5Pset_file_space_strategy,
    H5Pset_fill_time, H5Pset_filter, H5Pset_libver_bounds, H5Pset_obj_track_times,
};
use hdf5_sys::h5s::H5Screate_simple;
use hdf5_sys::h5z::H5Z_FLAG_OPTIONAL;

use super::driver::{self, Backing};
use super::{attribute, c_path, filter, locked, message, own, types};
use crate::codec::{self, Pipeline};
use crate::format::{Destination, Encoded, Writer};
use crate::store::Local;
use crate::{Error, Result};
use chunkbench_model::dataset::{Dataset, NodeKind};

unsafe extern "C" {
    fn chunkbench_leave_gap(file: hid_t, len: u64) -> i32;
}

enum Current {
    Chunked(hdf5::Dataset, Dims),
    /// The address of the first value, and the size of one.
    Contiguous(u64, u64),
}

struct Hdf5Writer<'a> {
    current: Option<Current>,
    file: hdf5::File,
    backing: Arc<Backing>,
    to: &'a Destination<'a>,
    dataset: &'a Dataset,
    /// The file on disk, if it must still be uploaded.
    staged: Option<std::fs::File>,
}

pub(super) fn create<'a>(to: &'a Destination, dataset: &'a Dataset) -> Result<Box<dyn Writer + 'a>> {
    filter::register();
    let (backing, staged) = if let Some(path) = to.store.path(to.key) {
        (Backing::writing(Local::create_file(&path)?, path), None)
    } else {
        let staged = to.workspace.temporary()?;
        let name = to.workspace.folder.clone();
        (
            Backing::writing(staged.try_clone().map_err(|error| Local::error("write", &name, &error))?, name),
            Some(staged),
        )
    };
    // SAFETY: plain calls with live identifiers.
    let file = locked(|| unsafe {
        let (access, creation) = (own(H5Pcreate(*H5P_FILE_ACCESS))?, own(H5Pcreate(*H5P_FILE_CREATE))?);
        h5check(backing.install(access.id()))?;
        // h5py's default, so that the chunk index is the kind that users' files have.
        h5check(H5Pset_libver_bounds(access.id(), H5F_libver_t::H5F_LIBVER_EARLIEST, H5F_libver_t::H5F_LIBVER_V110))?;
        if let Some(page) = dataset.hdf5_page {
            h5check(H5Pset_file_space_strategy(creation.id(), H5F_fspace_strategy_t::H5F_FSPACE_STRATEGY_PAGE, 0, 1))?;
            h5check(H5Pset_file_space_page_size(creation.id(), page))?;
        }
        hdf5::from_id(h5check(H5Fcreate(driver::NAME.as_ptr(), H5F_ACC_TRUNC, creation.id(), access.id()))?)
    });
    let file: hdf5::File = check(&backing, file)?;
    for node in dataset.nodes.iter().filter(|node| node.kind == NodeKind::Group) {
        let group = if node.path.is_empty() { file.group("/") } else { file.create_group(&node.path) };
        check(&backing, group.and_then(|group| attribute::write(&group, &node.attributes)))?;
    }
    Ok(Box::new(Hdf5Writer { current: None, file, backing, to, dataset, staged }))
}

/// The driver hides failed writes from libhdf5, so they are looked for even after a success.
fn check<T>(backing: &Backing, outcome: hdf5::Result<T>) -> Result<T> {
    backing.take_error().map_or(Ok(()), Err)?;
    outcome.map_err(|error| Error::invalid(format!("libhdf5 cannot write it: {}", message(&error))))
}

impl Writer for Hdf5Writer<'_> {
    fn start_array(&mut self, path: &str) -> Result<Pipeline> {
        let node = self.dataset.node(path).expect("the dataset has the array");
        let (attributes, array) = (&node.attributes, node.array().expect("it is an array"));
        let (shape, layout, dtype) = (&array.shape, &array.layout, array.data_type.number().expect("it holds numbers"));
        let pipeline = codec::pipeline(&layout.codec, dtype, layout.format)?;
        // SAFETY: plain calls with live identifiers, and arrays of the lengths given.
        let current = locked(|| unsafe {
            let creation = own(H5Pcreate(*H5P_DATASET_CREATE))?;
            h5check(H5Pset_obj_track_times(creation.id(), 0))?;
            if let Some(chunk) = &layout.chunks {
                h5check(H5Pset_chunk(creation.id(), chunk.len() as i32, chunk.as_ptr()))?;
                for (id, values) in
                    pipeline.encoders().filter_map(|stage| stage.hdf5_filter(dtype.bytes(volume(chunk)) as u32))
                {
                    h5check(H5Pset_filter(creation.id(), id, H5Z_FLAG_OPTIONAL, values.len(), values.as_ptr()))?;
                }
            } else {
                h5check(H5Pset_alloc_time(creation.id(), H5D_alloc_time_t::H5D_ALLOC_TIME_EARLY))?;
                h5check(H5Pset_fill_time(creation.id(), H5D_fill_time_t::H5D_FILL_TIME_IFSET))?;
            }
            let (space, kind) =
                (own(H5Screate_simple(shape.len() as i32, shape.as_ptr(), null()))?, types::to_hdf5(dtype)?);
            let id = H5Dcreate2(
                self.file.id(),
                c_path(path)?.as_ptr(),
                kind.id(),
                space.id(),
                H5P_DEFAULT,
                creation.id(),
                H5P_DEFAULT,
            );
            let dataset: hdf5::Dataset = hdf5::from_id(h5check(id)?)?;
            attribute::write(&dataset, attributes)?;
            Ok(match &layout.chunks {
                Some(chunk) => Current::Chunked(dataset, chunk.clone()),
                None => Current::Contiguous(dataset.offset().unwrap_or_default(), dtype.size() as u64),
            })
        });
        self.current = Some(check(&self.backing, current)?);
        Ok(pipeline)
    }

    fn put_chunks(&mut self, chunks: Vec<Encoded>) -> Result<()> {
        // The gaps of a partial copy must stay holes.
        if !self.to.partial {
            self.backing.reserve(chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum());
        }
        for Encoded { cell, bytes, skipped, gap } in chunks {
            match &self.current {
                Some(Current::Chunked(dataset, chunk)) => {
                    let origin: Dims = cell.iter().zip(chunk).map(|(index, length)| index * length).collect();
                    // SAFETY: `origin` has one coordinate for each axis, and `bytes` has the length given.
                    let written = locked(|| unsafe {
                        if gap > 0 {
                            h5check(chunkbench_leave_gap(self.file.id(), gap))?;
                        }
                        h5check(H5Dwrite_chunk(
                            dataset.id(),
                            H5P_DEFAULT,
                            skipped,
                            origin.as_ptr(),
                            bytes.len(),
                            bytes.as_ptr().cast(),
                        ))
                    });
                    check(&self.backing, written)?;
                }
                Some(Current::Contiguous(address, size)) => self.backing.write_at(address + cell[0] * size, &bytes)?,
                None => unreachable!("an array is started before its chunks come"),
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self { current, file, backing, to, staged, .. } = *self;
        drop(current);
        check(&backing, file.close())?;
        let Some(mut staged) = staged else { return Ok(()) };
        let failed = |error| Local::error("read", &to.workspace.folder, &error);
        let (mut upload, mut part) = (to.store.create(to.key)?, vec![0; 8 << 20]);
        staged.rewind().map_err(failed)?;
        loop {
            to.workspace.stop.check()?;
            match staged.read(&mut part).map_err(failed)? {
                0 => return upload.finish(),
                len => upload.append(&part[..len])?,
            }
        }
    }
}
