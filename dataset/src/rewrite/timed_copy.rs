//! The copies that `run` and `tune` time: one array as `X` in a dataset of its own, checked against its source.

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
use chunkbench_storage::format::{self, Destination, Engine, Location, Writer};
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::child;
use chunkbench_storage::workspace::Workspace;

use super::array::{ArrayWriting, Effort, Watcher, new_array, rechunking};
use super::feed::{Feed, place_in_file};
use crate::convention::netcdf::ARRAY_DIMENSIONS;
use crate::convention::{StoredArray, anndata};
use crate::source::{Block, Data, DenseSource, Digest, Slab, scattered, slabs};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    pub stored: StoredSize,
    /// The time to encode and store, without that to get the values from the source.
    pub seconds: f64,
    /// The values that were written, before and after encoding.
    pub value_bytes: u64,
    pub encoded_bytes: u64,
}

/// One dense array of a copy: the array itself, or one of a sparse matrix's three.
struct Member {
    path: String,
    source: Arc<dyn DenseSource>,
    array: ArrayMeta,
    /// The boxes of the chunks to write, in the order of the file, if it does not get all.
    only: Option<Vec<Region>>,
}

impl Member {
    fn new(
        path: String,
        source: Arc<dyn DenseSource>,
        layout: Layout,
        only: Option<&[Selection]>,
    ) -> Self {
        let (shape, dtype, hdf5) = (
            source.shape(),
            source.dtype(),
            layout.format == FormatName::Hdf5,
        );
        // In HDF5, only an axis that can grow may be shorter than its chunks.
        let grown = |chunk: &Dims| {
            chunk
                .iter()
                .zip(shape)
                .map(|(&length, &edge)| if length > edge { u64::MAX } else { edge })
                .collect()
        };
        let max_shape = layout
            .chunks
            .as_ref()
            .filter(|_| hdf5)
            .map(grown)
            .filter(|most: &Dims| most[..] != *shape);
        let array = ArrayMeta {
            max_shape,
            ..new_array(shape, dtype, layout)
        };
        let only = only
            .zip(array.layout.chunks.as_ref())
            .map(|(selections, chunk)| {
                let touched = |step: &Selection| {
                    step.cells(&step.positions(), chunk)
                        .iter()
                        .map(|(cell, _)| cell)
                        .collect::<Vec<_>>()
                };
                let mut cells: Vec<(u64, Dims)> = selections
                    .iter()
                    .flat_map(touched)
                    .map(|cell| (place_in_file(&array, &cell), cell))
                    .collect();
                cells.sort_unstable();
                cells.dedup();
                cells
                    .iter()
                    .filter_map(|(_, cell)| overlap(&cell_region(cell, chunk), &whole(shape)))
                    .collect()
            });
        Self {
            path,
            source,
            array,
            only,
        }
    }

    /// Boxes that cover what it gets, each made of whole cells of `grain`, or of whole chunks of its own.
    fn regions(&self, grain: &[u64]) -> Box<dyn Iterator<Item = Region> + '_> {
        match &self.only {
            Some(regions) => Box::new(regions.iter().cloned()),
            None => Box::new(slabs(&whole(&self.array.shape), grain, self.source.dtype())),
        }
    }

    /// The digest of what it gets, with the values that `read` gives.
    fn digest(
        &self,
        grain: &[u64],
        workspace: &Workspace,
        read: impl Fn(&Region, &mut [u8]) -> Result<()>,
    ) -> Result<Digest> {
        let mut tally = Tally {
            member: self,
            workspace,
            digest: Digest::default(),
            values: 0,
        };
        for region in self.regions(grain) {
            workspace.stop.check()?;
            let mut slab = Slab::new(region, self.source.dtype());
            read(&slab.region, &mut slab.bytes)?;
            tally.read(&slab.region, &slab.bytes);
        }
        Ok(tally.digest)
    }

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
        let (Some(regions), Some(chunk)) = (only, &array.layout.chunks) else {
            let passes = rechunking(&array.shape, dtype, &source.grain(), &array.layout)
                .plan(to.workspace.memory / 2);
            return ArrayWriting::whole(path, array, &**source, &passes).run(to, writer, tally);
        };
        let (mut feed, mut seconds) = (Feed::start(path, array, dtype, to, writer)?, 0.0);
        scattered(&**source, regions, chunk, to.workspace, &mut |slabs| {
            for slab in &*slabs {
                tally.read(&slab.region, &slab.bytes);
            }
            let (start, blocks) = (
                Instant::now(),
                slabs
                    .into_iter()
                    .map(|slab| Block::of(slab, dtype))
                    .collect::<Vec<_>>(),
            );
            let cell = |block: &Block| {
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
        let (start, encoded_bytes) = (Instant::now(), feed.finish(&mut |_, _| Ok(()))?);
        Ok(Effort {
            seconds: seconds + start.elapsed().as_secs_f64(),
            encoded_bytes,
        })
    }
}

/// The digest and the number of the values that were read for a member.
struct Tally<'a> {
    member: &'a Member,
    workspace: &'a Workspace,
    digest: Digest,
    values: u64,
}

impl Watcher for Tally<'_> {
    fn read(&mut self, region: &[Range<u64>], values: &[u8]) {
        let Member { array, source, .. } = self.member;
        let digest = || Digest::of_box(&array.shape, source.dtype(), region, values);
        // Waking a worker costs more than a small box does.
        self.digest += if values.len() > 1 << 20 {
            self.workspace.pool.install(digest)
        } else {
            digest()
        };
        self.values += volume(&extent(region));
    }

    fn stored(&mut self, _: u64, _: Option<&[u64]>) -> Result<()> {
        Ok(())
    }
}

/// The dense arrays of a copy, in the order of [`chunkbench_storage::array::Array::parts`].
fn members(
    data: &Data,
    copy: &StoredArray,
    only: Option<&[Selection]>,
    workspace: &Workspace,
) -> Result<Vec<Member>> {
    let layout = &copy.layout;
    let Some(major) = layout.encoding.major() else {
        return Ok(vec![Member::new(
            copy.path.clone(),
            data.dense(),
            layout.clone(),
            only,
        )]);
    };
    let pointers = data.pointers(major, workspace)?;
    let elements = |lines: Range<u64>| {
        Selection(vec![
            (pointers[lines.start as usize]..pointers[lines.end as usize]).into(),
        ])
    };
    let only: Option<Vec<Selection>> = only.map(|steps| {
        let picks = steps.iter().map(|step| &step.0[major]);
        picks
            .flat_map(|pick| {
                pick.runs(0..pick.count())
                    .map(|run| elements(pick.bounds(&run)))
            })
            .collect()
    });
    let [values, indices, indptr] = data.compressed(major, workspace)?;
    let member = |name, source: Arc<dyn DenseSource>, only| {
        let len = source.shape()[0];
        let layout = if name == "indptr" {
            layout.of_part(len)
        } else {
            layout.of_values(len)
        };
        Member::new(child(&copy.path, name), source, layout, only)
    };
    Ok(vec![
        member("data", values, only.as_deref()),
        member("indices", indices, only.as_deref()),
        member("indptr", indptr, None),
    ])
}

/// Names the axes of a Zarr array as xarray does.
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

/// Writes a copy, and checks it against the source.
///
/// With `only`, it gets just the chunks that those selections touch. Those that are left out leave a gap.
pub fn write(
    data: &Data,
    copy: &StoredArray,
    to: &Destination,
    only: Option<&[Selection]>,
) -> Result<Written> {
    let (layout, workspace) = (&copy.layout, to.workspace);
    let members = members(data, copy, only, workspace)?;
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
    let (user_block, other_files) = Default::default();
    let dataset = DatasetMeta {
        format: layout.format,
        nodes,
        user_block,
        hdf5_page: layout.hdf5_page,
        other_files,
    };

    let start = Instant::now();
    let mut writer = format::writer(layout.format).create(to, &dataset, None)?;
    let (mut written, mut digests) = (
        Written {
            seconds: start.elapsed().as_secs_f64(),
            ..Written::default()
        },
        Vec::new(),
    );
    for member in &members {
        let mut tally = Tally {
            member,
            workspace,
            digest: Digest::default(),
            values: 0,
        };
        let effort = member.write(to, &mut *writer, &mut tally)?;
        written.seconds += effort.seconds;
        written.encoded_bytes += effort.encoded_bytes;
        written.value_bytes += member.source.dtype().bytes(tally.values);
        digests.push(tally.digest);
    }
    let start = Instant::now();
    writer.finish()?;
    written.seconds += start.elapsed().as_secs_f64();
    compare(&members, &digests, copy, to)?;
    Ok(Written {
        stored: StoredSize::of(&**to.store, to.key)?,
        ..written
    })
}

/// Fails unless a copy that was written earlier holds exactly the source's values.
pub fn check(data: &Data, copy: &StoredArray, to: &Destination) -> Result<()> {
    let members = members(data, copy, None, to.workspace)?;
    let digest = |member: &Member| {
        member.digest(&member.source.grain(), to.workspace, |region, out| {
            member.source.read(region, out)
        })
    };
    compare(
        &members,
        &members.iter().map(digest).collect::<Result<Vec<_>>>()?,
        copy,
        to,
    )
}

/// Reads a copy back, and compares the digest of each of its arrays with the source's.
fn compare(
    members: &[Member],
    digests: &[Digest],
    copy: &StoredArray,
    to: &Destination,
) -> Result<()> {
    let opened = copy.open(&Location::new(to.store, to.key), Engine::Native)?;
    let fetcher = to.workspace.fetcher(&**to.store);
    for ((member, digest), stored) in members.iter().zip(digests).zip(opened.parts()) {
        let grain = member
            .array
            .layout
            .chunks
            .clone()
            .unwrap_or_else(|| Dims::from_elem(1, stored.shape.len()));
        let same = (&stored.shape, stored.dtype) == (&member.array.shape, member.source.dtype())
            && member.digest(&grain, to.workspace, |region, out| {
                stored.read(region, &fetcher, out)
            })? == *digest;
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
