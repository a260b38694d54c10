//! Writing the copies of an array that `run` and `tune` time. Each copy is a dataset of its own in
//! one layout, and is checked against its source.
//!
//! A partial copy has only the chunks that the benchmark will read. The check compares digests,
//! which are checksums of the values.
//!
//! A copy's *members* are its stored arrays: one for a dense array, and `data`, `indices` and
//! `indptr` for a sparse matrix. A *slab* is a region with its values in memory. An array's read
//! unit is the smallest region that is worth reading from it, which is usually a chunk.
//!
//! The *source* is the reader of the values that are copied, such as the user's array or a
//! generator. A *selection* is the set of indices that one read of the benchmark asks for.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use chunkbench_model::dataset::{
    ArrayMeta, Attribute, AttributeValue, DatasetMeta, Node, NodeKind,
};
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, Selection, cell_region, extent, overlap, whole};
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::format::{self, ChunkDecoder, Destination, Location, Writer};
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::child;
use chunkbench_storage::workspace::Workspace;

use super::array::{ArrayWriting, Effort, Watcher, new_array, rechunking};
use super::feed::{Feed, place_in_file};
use crate::convention::netcdf::ARRAY_DIMENSIONS;
use crate::convention::{StoredArray, anndata};
use crate::values::{ArrayValues, DenseSource, Digest, Slab, ValueBlock, scattered, slabs};
use crate::{Error, Result};

/// The size of a copy, and the time that writing it took.
#[derive(Clone, Copy, Debug, Default)]
pub struct WrittenCopy {
    /// The copy's size in its store.
    pub stored: StoredSize,
    /// The time to encode and store, without the time to read the source.
    pub seconds: f64,
    /// The size of the written values before encoding.
    pub value_bytes: u64,
    /// The size of the written values after encoding.
    pub encoded_bytes: u64,
}

/// One dense array of a copy: the array itself, or one of a sparse matrix's three.
struct CopyMember {
    path: String,
    source: Arc<dyn DenseSource>,
    array: ArrayMeta,
    /// In a partial copy, the regions of the chunks to write, in the order of the file. `None`
    /// means that the whole array is written.
    only: Option<Vec<Region>>,
}

impl CopyMember {
    /// Plans an array in a layout. With `only`, it gets just the chunks that those selections
    /// touch.
    fn new(
        path: String,
        source: Arc<dyn DenseSource>,
        layout: Layout,
        only: Option<&[Selection]>,
    ) -> Self {
        let shape = source.shape();
        let mut array = new_array(shape, source.dtype(), layout);
        // In HDF5, only an axis that can grow may be shorter than its chunks. So such an axis is
        // made unlimited, which `u64::MAX` stands for.
        if array.layout.format == FormatName::Hdf5
            && let Some(chunk) = &array.layout.chunks
        {
            let limit = |(&chunk_length, &length): (&u64, &u64)| {
                if chunk_length > length {
                    u64::MAX
                } else {
                    length
                }
            };
            let max_shape: Dims = chunk.iter().zip(shape).map(limit).collect();
            if max_shape[..] != *shape {
                array.max_shape = Some(max_shape);
            }
        }
        let mut regions = None;
        if let (Some(selections), Some(chunk)) = (only, &array.layout.chunks) {
            // Each touched chunk's index in the file, to sort by, and its grid coordinates.
            let mut cells: Vec<(u64, Dims)> = Vec::new();
            for selection in selections {
                let positions = selection.positions();
                let touched = selection.cells(&positions, chunk);
                cells.extend(
                    touched
                        .iter()
                        .map(|(cell, _)| (place_in_file(&array, &cell), cell)),
                );
            }
            cells.sort_unstable();
            cells.dedup();
            let region =
                |(_, cell): &(u64, Dims)| overlap(&cell_region(cell, chunk), &whole(shape));
            regions = Some(cells.iter().filter_map(region).collect());
        }
        Self {
            path,
            source,
            array,
            only: regions,
        }
    }

    /// Reads the regions that the copy has, and returns the digest of their values. `read` fills a
    /// buffer with a region's values, from the source or from the copy. A whole array is read in
    /// multiples of the shape `read_unit`.
    fn digest(
        &self,
        read_unit: &[u64],
        workspace: &Workspace,
        read: impl Fn(&Region, &mut [u8]) -> Result<()>,
    ) -> Result<Digest> {
        let mut tally = Tally {
            member: self,
            workspace,
            digest: Digest::default(),
            value_count: 0,
        };
        let regions: Box<dyn Iterator<Item = Region>> = match &self.only {
            Some(regions) => Box::new(regions.iter().cloned()),
            None => Box::new(slabs(
                &whole(&self.array.shape),
                read_unit,
                self.source.dtype(),
            )),
        };
        for region in regions {
            workspace.stop.check()?;
            let mut slab = Slab::new(region, self.source.dtype());
            read(&slab.region, &mut slab.bytes)?;
            tally.on_read(&slab.region, &slab.bytes);
        }
        Ok(tally.digest)
    }

    /// Writes the array, and returns the time that encoding and storing took, with the encoded
    /// size. The values are added to `tally` as they are read, so that the later check need not
    /// read the source again.
    fn write(
        &self,
        to: &Destination,
        writer: &mut dyn Writer,
        tally: &mut Tally,
    ) -> Result<Effort> {
        let Self {
            path,
            source,
            array,
            only,
        } = self;
        let dtype = source.dtype();
        // A whole array is written block by block, in blocks of up to half of the memory. The rest
        // of this function writes the chunks of a partial copy.
        let (Some(regions), Some(chunk)) = (only, &array.layout.chunks) else {
            let passes = rechunking(&array.shape, dtype, &source.read_unit(), &array.layout)
                .plan(to.workspace.memory / 2);
            return ArrayWriting::whole(path, array, &**source, &passes).run(to, writer, tally);
        };
        let mut feed = Feed::start(path, array, dtype, to, writer)?;
        let mut seconds = 0.0;
        scattered(&**source, regions, chunk, to.workspace, &mut |slabs| {
            for slab in &*slabs {
                tally.on_read(&slab.region, &slab.bytes);
            }
            let start = Instant::now();
            // Each block is one chunk.
            let blocks: Vec<_> = slabs
                .into_iter()
                .map(|slab| ValueBlock::from_slab(slab, dtype))
                .collect();
            let cell = |block: &ValueBlock| {
                block
                    .region
                    .iter()
                    .zip(chunk)
                    .map(|(range, length)| range.start / length)
                    .collect()
            };
            feed.add_chunks(
                blocks.iter().map(|block| (block, cell(block))),
                &mut |_, _| Ok(()),
            )?;
            seconds += start.elapsed().as_secs_f64();
            Ok(())
        })?;
        let start = Instant::now();
        let encoded_bytes = feed.finish(&mut |_, _| Ok(()))?;
        Ok(Effort {
            seconds: seconds + start.elapsed().as_secs_f64(),
            encoded_bytes,
        })
    }
}

/// The digest and the number of the values that were read for one array of a copy.
struct Tally<'a> {
    member: &'a CopyMember,
    workspace: &'a Workspace,
    digest: Digest,
    value_count: u64,
}

impl Watcher for Tally<'_> {
    fn on_read(&mut self, region: &[Range<u64>], bytes: &[u8]) {
        let CopyMember { array, source, .. } = self.member;
        let digest = || Digest::of_box(&array.shape, source.dtype(), region, bytes);
        // A region of over 1 MiB is hashed on the worker threads. For a smaller one, waking a
        // worker costs more than the digest does.
        self.digest += if bytes.len() > 1 << 20 {
            self.workspace.pool.install(digest)
        } else {
            digest()
        };
        self.value_count += volume(&extent(region));
    }
}

/// Plans the members of a copy of `data`, in the order of
/// [`chunkbench_storage::array::Array::parts`]. `copy` has the path and the layout, and `only` is
/// as in [`write()`].
fn plan_members(
    data: &ArrayValues,
    copy: &StoredArray,
    only: Option<&[Selection]>,
    workspace: &Workspace,
) -> Result<Vec<CopyMember>> {
    let layout = &copy.layout;
    let Some(major) = layout.encoding.major() else {
        return Ok(vec![CopyMember::new(
            copy.path.clone(),
            data.dense(),
            layout.clone(),
            only,
        )]);
    };
    let pointers = data.pointers(major, workspace)?;
    // `pointers` says where each row (in CSC, each column) starts in `data` and `indices`.
    let values_of = |lines: Range<u64>| {
        let values = pointers[lines.start as usize]..pointers[lines.end as usize];
        Selection(vec![values.into()])
    };
    // The selections of the matrix become selections of `data` and `indices`.
    let only: Option<Vec<Selection>> = only.map(|selections| {
        let mut ranges = Vec::new();
        for selection in selections {
            let pick = &selection.0[major];
            ranges.extend(
                pick.runs(0..pick.count())
                    .map(|run| values_of(pick.bounds(&run))),
            );
        }
        ranges
    });
    let [values, indices, indptr] = data.compressed(major, workspace)?;
    let member = |name, source: Arc<dyn DenseSource>, only| {
        let len = source.shape()[0];
        let layout = if name == "indptr" {
            layout.of_part(len)
        } else {
            layout.of_values(len)
        };
        CopyMember::new(child(&copy.path, name), source, layout, only)
    };
    Ok(vec![
        member("data", values, only.as_deref()),
        member("indices", indices, only.as_deref()),
        // `indptr` is written whole, even in a partial copy.
        member("indptr", indptr, None),
    ])
}

/// Gives a Zarr array the axis names `dim_0`, `dim_1` and so on, since xarray needs names.
fn name_axes(node: &mut Node) {
    let NodeKind::Array(array) = &mut node.kind else {
        return;
    };
    let names: Vec<String> = (0..array.shape.len())
        .map(|axis| format!("dim_{axis}"))
        .collect();
    if array.layout.format == FormatName::Zarr2 {
        node.attributes.push(Attribute {
            name: ARRAY_DIMENSIONS.into(),
            value: AttributeValue::Json(names.into()),
        });
    } else {
        array.axes = names;
    }
}

/// Writes the values `data` as a new dataset at `to`, with the path and the layout of `copy`. Then
/// reads the copy back, and fails unless it matches the source. The time that is returned leaves
/// out that check.
///
/// With `only`, the copy gets just the chunks that those selections touch, with unused bytes in
/// place of the others.
pub fn write(
    data: &ArrayValues,
    copy: &StoredArray,
    to: &Destination,
    only: Option<&[Selection]>,
) -> Result<WrittenCopy> {
    let layout = &copy.layout;
    let workspace = to.workspace;
    let members = plan_members(data, copy, only, workspace)?;
    let mut nodes = vec![Node {
        path: String::new(),
        attributes: Vec::new(),
        kind: NodeKind::Group,
    }];
    nodes.extend(anndata::nodes(
        &copy.path,
        &copy.shape,
        layout.encoding,
        members.iter().map(|member| member.array.clone()).collect(),
    ));
    if copy.for_xarray {
        nodes.iter_mut().for_each(name_axes);
    }
    let dataset = DatasetMeta {
        format: layout.format,
        nodes,
        user_block: Vec::new(),
        hdf5_page: layout.hdf5_page,
        other_files: Vec::new(),
    };

    let start = Instant::now();
    let mut writer = format::writer(layout.format).create(to, &dataset, None)?;
    let mut written = WrittenCopy {
        seconds: start.elapsed().as_secs_f64(),
        ..WrittenCopy::default()
    };
    let mut digests = Vec::new();
    for member in &members {
        let mut tally = Tally {
            member,
            workspace,
            digest: Digest::default(),
            value_count: 0,
        };
        let effort = member.write(to, &mut *writer, &mut tally)?;
        written.seconds += effort.seconds;
        written.encoded_bytes += effort.encoded_bytes;
        written.value_bytes += member.source.dtype().bytes(tally.value_count);
        digests.push(tally.digest);
    }
    let start = Instant::now();
    writer.finish()?;
    written.seconds += start.elapsed().as_secs_f64();
    check_digests(&members, &digests, copy, to)?;
    Ok(WrittenCopy {
        stored: StoredSize::of(&**to.store, to.key)?,
        ..written
    })
}

/// Fails unless a copy that was written earlier holds exactly the source's values.
pub fn check(data: &ArrayValues, copy: &StoredArray, to: &Destination) -> Result<()> {
    let members = plan_members(data, copy, None, to.workspace)?;
    let mut digests = Vec::new();
    for member in &members {
        let source = &member.source;
        let read = |region: &Region, out: &mut [u8]| source.read(region, out);
        digests.push(member.digest(&source.read_unit(), to.workspace, read)?);
    }
    check_digests(&members, &digests, copy, to)
}

/// Reads a copy back, and fails unless each of its members has the source's shape, type and digest.
/// `digests` has the source's digest for each member.
fn check_digests(
    members: &[CopyMember],
    digests: &[Digest],
    copy: &StoredArray,
    to: &Destination,
) -> Result<()> {
    let opened = copy.open(&Location::new(to.store, to.key), ChunkDecoder::Native)?;
    let fetcher = to.workspace.fetcher(&**to.store);
    for ((member, digest), stored) in members.iter().zip(digests).zip(opened.parts()) {
        let read_unit = member
            .array
            .layout
            .chunks
            .clone()
            .unwrap_or_else(|| Dims::from_elem(1, stored.shape.len()));
        let read = |region: &Region, out: &mut [u8]| stored.read(region, &fetcher, out);
        let same = stored.shape == member.array.shape
            && stored.dtype == member.source.dtype()
            && member.digest(&read_unit, to.workspace, read)? == *digest;
        if !same {
            return Err(Error::invalid(format!(
                "what was written to {} differs from the source",
                member.path
            ))
            .with_fix("check the disk or the store"));
        }
    }
    Ok(())
}
