//! Writes an HDF5 file: first its nodes and attributes, and then the values of one array after
//! another.
//!
//! libhdf5 needs a local file. For any other store the file is staged on disk, and uploaded at the
//! end.
//!
//! A node is a group, an array, a link or a named type. A box, or region, is a rectangular part of
//! an array: one range for each axis. The original is the HDF5 file that is being copied, if there
//! is one.
//!
//! To stage the file is to write it to a temporary local file first. A store is the place that
//! holds a dataset's bytes under keys: a folder, a bucket, a server or memory. A backing is the
//! object through which our file driver reads or writes one file's bytes for libhdf5.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{DatasetMeta, Node, NodeKind};
use hdf5::h5check;
use hdf5_sys::h5f::{H5F_ACC_TRUNC, H5Fclose, H5Fcreate};

use super::array::Hdf5Array;
use super::copy::RawCopier;
use super::creation_order::creation_order;
use super::driver::{self, Backing};
use super::ffi::{Id, StepResult, call, locked, make};
use super::nodes::{NodeWriter, points_to_others};
use super::sink::{self, ChunkSink};
use super::{Hdf5File, any_type, creation, filter, metadata_cache, refusals, small_trees};
use crate::codec::Pipeline;
use crate::format::{Destination, Encoded, MemoryLimit, Writer};
use crate::host;
use crate::store::{UnnamedFile, split};
use crate::{Error, Result};

/// The disk gets this much at a time while the rest is still being written.
const SYNC_EVERY_BYTES: u64 = 64 << 20;

/// The array that is being written.
enum CurrentArray {
    /// No array is open.
    Nothing,
    /// An array of numbers, which is given encoded chunks.
    Numbers(ChunkSink),
    /// An array of any type, which is given boxes of values.
    Values(Hdf5Array),
}

/// An HDF5 file that is being written.
struct Hdf5Writer<'a> {
    current: CurrentArray,
    /// The path of the `current` array.
    current_path: String,
    /// Creates the nodes, and holds the identifier of the new file.
    nodes: NodeWriter<'a>,
    /// The arrays that will be created when their values come, by path.
    waiting: HashMap<&'a str, &'a Node>,
    /// The nodes that were copied with their values when the file was created.
    copied: HashSet<&'a str>,
    /// The bytes of chunks that were written since the disk was last told to store them.
    unsynced_bytes: u64,
    /// The new file's bytes. It also keeps the error of a write that failed.
    backing: Arc<Backing>,
    /// The store and the key that get the file.
    to: &'a Destination<'a>,
    dataset: &'a DatasetMeta,
    /// The temporary file that is uploaded at the end. It is `None` if the store is a local folder,
    /// where the file is written in place.
    staged: Option<std::fs::File>,
}

/// Creates the empty file, with its user block.
fn create_file(
    backing: &Arc<Backing>,
    dataset: &DatasetMeta,
    original: Option<&Hdf5File>,
) -> StepResult<Id> {
    let access = creation::file_access(dataset, original)?;
    let creation = creation::file(dataset, original)?;
    locked(|| h5check(backing.install(access.id())))?;
    let file = make!(H5Fcreate(driver::NAME, H5F_ACC_TRUNC, &creation, &access))?;
    backing.write_at(0, &dataset.user_block)?;
    Ok(file)
}

/// Creates a file with the dataset's nodes and attributes, and returns the writer for its values.
/// It fails if HDF5 cannot hold the dataset.
pub(super) fn create<'a>(
    to: &'a Destination,
    dataset: &'a DatasetMeta,
    original: Option<&'a Hdf5File>,
) -> Result<Box<dyn Writer + 'a>> {
    if let Some(refusal) = refusals::refusals(dataset).into_iter().next() {
        return Err(Error::invalid(refusal));
    }
    filter::register();
    let (backing, staged) = if let Some(file) = to.store.create_file(to.key)? {
        let name = to.store.location(to.key).into();
        (Backing::writing(file, name), None)
    } else {
        let staged = to.workspace.temporary()?;
        let name = to.workspace.folder.clone();
        let file = staged
            .try_clone()
            .map_err(|error| host::file_error("write", &name, &error))?;
        (Backing::writing(file, name), Some(staged))
    };
    let file = backing.check(create_file(&backing, dataset, original))?;
    let mut nodes = NodeWriter::new(file, original, creation::is_new_netcdf(dataset, original));
    let room = metadata_cache::room_for(dataset.nodes.iter().map(|node| node.path.as_str()));
    backing.check(metadata_cache::bound(
        &nodes.file,
        MemoryLimit(to.workspace.memory),
        room,
    ))?;
    // `in_order` means that all nodes are created now. A copy needs that to keep the original's
    // order, and links and references need it so that their targets exist. Otherwise an array is
    // created only when its values come. Its header then lies just before them, as in a file that
    // h5py writes.
    let in_order = original.is_some()
        || dataset.nodes.iter().any(|node| {
            matches!(node.kind, NodeKind::Link(_))
                || points_to_others(node)
                || node
                    .array()
                    .is_some_and(|array| array.data_type.has_references())
        });
    // Only `start_array` needs an array's space to be allocated at once.
    let allocate_now = false;
    let mut waiting = HashMap::new();
    let copied = original.map(|original| small_trees::find(dataset, original, &to.unchanged));
    let copied = copied.unwrap_or_default();
    for node in creation_order(dataset) {
        to.workspace.stop.check()?;
        if let Some(original) = original.filter(|_| copied.contains(&*node.path)) {
            let is_top_of_tree = !copied.contains(split(&node.path).0);
            if is_top_of_tree {
                check_at(&backing, &node.path, nodes.copy_tree(original, &node.path))?;
            }
        } else if in_order || node.array().is_none() {
            check_at(&backing, &node.path, nodes.make(node, allocate_now))?;
        } else {
            waiting.insert(node.path.as_str(), node);
        }
    }
    for node in dataset.nodes.iter().filter(|node| points_to_others(node)) {
        to.workspace.stop.check()?;
        check_at(&backing, &node.path, nodes.complete(node))?;
    }
    Ok(Box::new(Hdf5Writer {
        current: CurrentArray::Nothing,
        current_path: String::new(),
        nodes,
        waiting,
        copied,
        unsynced_bytes: 0,
        backing,
        to,
        dataset,
        staged,
    }))
}

/// Turns the outcome of a step on the node at `path` into a result whose error names that node.
fn check_at<T>(backing: &Backing, path: &str, outcome: StepResult<T>) -> Result<T> {
    backing
        .check(outcome)
        .map_err(|error| error.within(format!("/{path}")))
}

impl Hdf5Writer<'_> {
    /// Closes the current array, and opens the one at `path`. An array that was waiting is created
    /// first. With `allocate_now`, a new contiguous array gets its space in the file at once.
    fn switch_to(&mut self, path: &str, allocate_now: bool) -> StepResult<Hdf5Array> {
        self.current = CurrentArray::Nothing;
        path.clone_into(&mut self.current_path);
        if let Some(node) = self.waiting.remove(path) {
            self.nodes.make(node, allocate_now)?;
        }
        Ok(self.nodes.array(path)?)
    }

    /// Writes a box of an array of any type through libhdf5.
    fn write_values(
        &mut self,
        path: &str,
        region: &[Range<u64>],
        values: &Values,
    ) -> StepResult<()> {
        if self.current_path != path || !matches!(self.current, CurrentArray::Values(_)) {
            let allocate_now = false;
            let array = self.switch_to(path, allocate_now)?;
            sink::check_encodable(&array.storage.pipeline(1))?;
            self.current = CurrentArray::Values(array);
        }
        let CurrentArray::Values(array) = &self.current else {
            unreachable!("it was just opened")
        };
        let was_written = any_type::write(array, region, values, self.to.workspace)?;
        if was_written {
            return Ok(());
        }
        array.write(region, values)
    }
}

impl Writer for Hdf5Writer<'_> {
    fn start_array(&mut self, path: &str) -> Result<Pipeline> {
        let allocate_now = true;
        let started = self.switch_to(path, allocate_now).and_then(ChunkSink::new);
        let (sink, pipeline) = check_at(&self.backing, path, started)?;
        self.current = CurrentArray::Numbers(sink);
        Ok(pipeline)
    }

    fn put_chunks(&mut self, chunks: Vec<Encoded>) -> Result<()> {
        let CurrentArray::Numbers(sink) = &self.current else {
            unreachable!("an array is started before its chunks come")
        };
        // A partial copy leaves gaps in place of the chunks that it omits. Reserving space would
        // make those gaps take up disk.
        let bytes = chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum();
        if self.to.partial.is_none() {
            self.backing.reserve(bytes);
        }
        for chunk in chunks {
            self.backing
                .check(sink.put(&self.nodes.file, &self.backing, &chunk))?;
        }
        self.unsynced_bytes += bytes;
        if self.to.workspace.syncs && self.unsynced_bytes >= SYNC_EVERY_BYTES {
            self.backing.begin_syncing();
            self.unsynced_bytes = 0;
        }
        Ok(())
    }

    fn put_values(&mut self, path: &str, region: &[Range<u64>], values: &Values) -> Result<()> {
        let outcome = self.write_values(path, region, values);
        check_at(&self.backing, path, outcome)
    }

    fn copy_array(&mut self, path: &str, progress: &(dyn Fn(u64) + Sync)) -> Result<bool> {
        if self.copied.contains(path) {
            return Ok(true);
        }
        let Some(original) = self.nodes.original else {
            return Ok(false);
        };
        let allocate_now = false;
        let array = self.switch_to(path, allocate_now);
        let copying = RawCopier {
            original,
            new: &self.backing,
            workspace: self.to.workspace,
            progress,
        };
        check_at(
            &self.backing,
            path,
            array.and_then(|array| copying.array(path, array)),
        )
    }

    fn flush(&mut self) -> Result<()> {
        self.backing.take_error().map_or(Ok(()), Err)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self {
            current,
            mut nodes,
            waiting,
            backing,
            to,
            dataset,
            staged,
            ..
        } = *self;
        drop(current);
        for node in dataset
            .nodes
            .iter()
            .filter(|node| waiting.contains_key(node.path.as_str()))
        {
            to.workspace.stop.check()?;
            let allocate_now = false;
            check_at(&backing, &node.path, nodes.make(node, allocate_now))?;
        }
        // Dropping the identifier would close the file too, but hide a failure.
        let file = std::mem::ManuallyDrop::new(nodes.file.clone());
        drop(nodes);
        backing.check(call!(H5Fclose(&*file)))?;
        assert_eq!(
            Arc::strong_count(&backing),
            1,
            "libhdf5 completes a file only once all its objects are closed"
        );
        let Some(staged) = staged else { return Ok(()) };
        let staged = UnnamedFile::new(staged, to.key, to.workspace.folder.clone());
        let mut upload = to.store.create_sized(to.key, staged.size()?)?;
        staged.append_to(&mut *upload, &to.workspace.stop)?;
        upload.finish()
    }
}
