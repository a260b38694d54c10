//! Writing an HDF5 file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{DatasetMeta, Node, NodeKind};
use hdf5::h5check;
use hdf5_sys::h5f::{H5F_ACC_TRUNC, H5Fclose, H5Fcreate};

use super::array::Array;
use super::copy::Copying;
use super::creation_order::creation_order;
use super::driver::{self, Backing};
use super::ffi::{Id, Outcome, call, locked, make};
use super::nodes::{Nodes, has_references, points_to_others};
use super::sink::{self, Sink};
use super::{File, creation, filter, metadata_cache, refusals};
use crate::codec::Pipeline;
use crate::format::{Destination, Encoded, MemoryLimit, Writer};
use crate::host;
use crate::store::UnnamedFile;
use crate::{Error, Result};

/// The array that values are coming for.
enum Current {
    Nothing,
    Numbers(Sink),
    Values(Array),
}

struct Hdf5Writer<'a> {
    current: Current,
    current_path: String,
    nodes: Nodes<'a>,
    /// The arrays that are not made yet, by path.
    waiting: HashMap<&'a str, &'a Node>,
    backing: Arc<Backing>,
    to: &'a Destination<'a>,
    dataset: &'a DatasetMeta,
    /// The file on disk, if it must still be uploaded.
    staged: Option<std::fs::File>,
}

fn create_file(
    backing: &Arc<Backing>,
    dataset: &DatasetMeta,
    original: Option<&File>,
) -> Outcome<Id> {
    let (access, creation) = (
        creation::file_access(dataset, original)?,
        creation::file(dataset, original)?,
    );
    locked(|| h5check(backing.install(access.id())))?;
    let file = make!(H5Fcreate(driver::NAME, H5F_ACC_TRUNC, &creation, &access))?;
    backing.write_at(0, &dataset.user_block)?;
    Ok(file)
}

/// Whether a node needs others to be made before it, or before its values.
fn needs_others(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Link(_))
        || points_to_others(node)
        || node
            .array()
            .is_some_and(|array| has_references(&array.data_type))
}

pub(super) fn create<'a>(
    to: &'a Destination,
    dataset: &'a DatasetMeta,
    original: Option<&'a File>,
) -> Result<Box<dyn Writer + 'a>> {
    if let Some(refusal) = refusals::refusals(dataset).into_iter().next() {
        return Err(Error::invalid(refusal));
    }
    filter::register();
    let (backing, staged) = if let Some(file) = to.store.create_file(to.key)? {
        (
            Backing::writing(file, to.store.location(to.key).into()),
            None,
        )
    } else {
        let staged = to.workspace.temporary()?;
        let name = to.workspace.folder.clone();
        (
            Backing::writing(
                staged
                    .try_clone()
                    .map_err(|error| host::file_error("write", &name, &error))?,
                name,
            ),
            Some(staged),
        )
    };
    let file = backing.check(create_file(&backing, dataset, original))?;
    let mut nodes = Nodes::new(file, original, creation::is_new_netcdf(dataset, original));
    let room = metadata_cache::room_for(dataset.nodes.iter().map(|node| node.path.as_str()));
    backing.check(metadata_cache::bound(
        &nodes.file,
        MemoryLimit(to.workspace.memory),
        room,
    ))?;
    // Where the order does not matter, an array is made when its values come. Its header then lies
    // just before them, as in a file that h5py writes.
    let (in_order, mut waiting) = (
        original.is_some() || dataset.nodes.iter().any(needs_others),
        HashMap::new(),
    );
    for node in creation_order(dataset) {
        to.workspace.stop.check()?;
        if in_order || node.array().is_none() {
            check_at(&backing, &node.path, nodes.make(node, false))?;
        } else {
            waiting.insert(node.path.as_str(), node);
        }
    }
    for node in dataset.nodes.iter().filter(|node| points_to_others(node)) {
        to.workspace.stop.check()?;
        check_at(&backing, &node.path, nodes.complete(node))?;
    }
    let (current, current_path) = (Current::Nothing, String::new());
    Ok(Box::new(Hdf5Writer {
        current,
        current_path,
        nodes,
        waiting,
        backing,
        to,
        dataset,
        staged,
    }))
}

fn check_at<T>(backing: &Backing, path: &str, outcome: Outcome<T>) -> Result<T> {
    backing
        .check(outcome)
        .map_err(|error| error.within(format!("/{path}")))
}

impl Hdf5Writer<'_> {
    /// Closes the current array, and opens another. `allocated` is as in [`Nodes::make`].
    fn turn_to(&mut self, path: &str, allocated: bool) -> Outcome<Array> {
        (self.current, self.current_path) = (Current::Nothing, path.to_owned());
        if let Some(node) = self.waiting.remove(path) {
            self.nodes.make(node, allocated)?;
        }
        Ok(self.nodes.array(path)?)
    }

    fn write_values(&mut self, path: &str, region: &[Range<u64>], values: &Values) -> Outcome<()> {
        if self.current_path != path || !matches!(self.current, Current::Values(_)) {
            let array = self.turn_to(path, false)?;
            sink::check_encodable(&array.storage.pipeline(1))?;
            self.current = Current::Values(array);
        }
        let Current::Values(array) = &self.current else {
            unreachable!("it was just opened")
        };
        array.write(region, values)
    }
}

impl Writer for Hdf5Writer<'_> {
    fn start_array(&mut self, path: &str) -> Result<Pipeline> {
        let started = self.turn_to(path, true).and_then(Sink::new);
        let (sink, pipeline) = check_at(&self.backing, path, started)?;
        self.current = Current::Numbers(sink);
        Ok(pipeline)
    }

    fn put_chunks(&mut self, chunks: Vec<Encoded>) -> Result<()> {
        let Current::Numbers(sink) = &self.current else {
            unreachable!("an array is started before its chunks come")
        };
        // The gaps of a partial copy must stay holes.
        if self.to.partial.is_none() {
            self.backing
                .reserve(chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum());
        }
        chunks.into_iter().try_for_each(|chunk| {
            self.backing
                .check(sink.put(&self.nodes.file, &self.backing, &chunk))
        })
    }

    fn put_values(&mut self, path: &str, region: &[Range<u64>], values: &Values) -> Result<()> {
        let written = self.write_values(path, region, values);
        check_at(&self.backing, path, written)
    }

    fn copy_array(&mut self, path: &str, progress: &(dyn Fn(u64) + Sync)) -> Result<bool> {
        let Some(original) = self.nodes.original else {
            return Ok(false);
        };
        let array = self.turn_to(path, false);
        let copying = Copying {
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
            check_at(&backing, &node.path, nodes.make(node, false))?;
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
