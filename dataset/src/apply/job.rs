//! All that is decided before anything is written: the new dataset, and how each of its arrays gets its values.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{grid_shape, whole};
use chunkbench_model::layout::{Encoding, MAX_CHUNKS};
use chunkbench_model::random::{digest, hash};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units;
use chunkbench_storage::array::{Fetcher, MAX_LENGTH};
use chunkbench_storage::format::{self, MemoryLimit, check_shape, shard_index_bytes, shown};
use chunkbench_storage::host;
use chunkbench_storage::workspace::Workspace;

use super::choice::LayoutChanges;
use super::input::WatchedInput;
use super::request::Request;
use super::target::{Change, Target};
use crate::contents::{self, BoxReader, Contents};
use crate::rewrite::{Budget, Needs, WrittenChunks, rechunking};
use crate::source::{
    FREE_STAGING_BYTES, Passes, is_large_matrix, pieces, scratch_grain, staging_memory,
};
use crate::translate::translate;
use crate::{Error, Result};

/// The most chunks in a new array. Which of them were written takes a bit for each.
const MOST_CHUNKS: u64 = 10 * MAX_CHUNKS;
/// What is kept of each line of a sparse matrix while it is written.
const LINE_BYTES: u64 = 24;
/// What a value of no fixed size is taken to need.
const VARIABLE_BYTES: u64 = 128;

/// How a stored array gets its values.
pub(super) enum Way {
    /// Its stored bytes are copied, if the format can do that.
    Copy,
    /// Its numbers are decoded and encoded again. It has these old chunks.
    Rewrite(Dims, Needs),
    /// Its values pass one box at a time, whatever their type.
    Values,
}

/// Takes a box of an array, with its values.
type BoxVisitor<'a> = &'a mut dyn FnMut(&[Range<u64>], Values) -> Result<()>;

pub(super) struct Step {
    pub(super) path: String,
    pub(super) way: Way,
    /// The size of its values without compression.
    pub(super) bytes: u64,
}

pub(super) struct Job {
    pub(super) request: Request,
    pub(super) origin: WatchedInput,
    pub(super) output: StoreUrl,
    /// INPUT as it is stored, and the same in OUTPUT's format.
    pub(super) input: Arc<dyn Contents>,
    pub(super) source: Arc<dyn Contents>,
    pub(super) target: Target,
    pub(super) steps: Vec<Step>,
    pub(super) workspace: Workspace,
    /// Whether OUTPUT will be read back.
    pub(super) verifies: bool,
}

pub(super) fn value_bytes(array: &ArrayMeta) -> u64 {
    array.data_type.packed_size().unwrap_or(VARIABLE_BYTES)
}

/// The type of an array that the fast path can read.
pub(super) fn numbers_in(array: &ArrayMeta) -> Option<Dtype> {
    array
        .data_type
        .number()
        .filter(|_| check_shape(&array.shape).is_ok())
}

impl Job {
    /// Reads INPUT's metadata, and refuses what cannot be done. It writes nothing.
    pub(super) fn plan(request: &Request) -> Result<Self> {
        let output = StoreUrl::of_dataset(&request.output);
        // Temporary files go beside a local OUTPUT, since that is where the user has room.
        let parent = output.split().0;
        let mut workspace = Workspace::within(
            &request.resources,
            parent.path().unwrap_or(Path::new(".")),
            &request.stop,
        )?;
        let origin = WatchedInput::new(&request.input, &request.stop)?;
        origin.check_outside(&output, &format!("OUTPUT {}", output.safe_name("")))?;
        if let Some(folder) = &request.resources.work_dir {
            origin.check_outside(
                &StoreUrl::of_dataset(&folder.to_string_lossy()),
                "--work-dir",
            )?;
        }
        let (input, source) = open(request, &origin, &workspace)?;
        let changes = LayoutChanges::new(request, source.meta().format)?;
        let target = Target::new(input.meta(), &*source, &changes)?;
        super::readable::check(&*input, &target, !request.no_verify)?;
        let steps = steps(
            &target,
            &*input,
            &*source,
            origin.dataset.url().is_remote() || output.is_remote(),
        )?;

        check_chunks(&target, &steps, &*input, !request.no_verify)?;

        let asked = Budget {
            workers: workspace.pool.current_num_threads() as u64,
            in_flight: workspace.most_in_flight() as u64,
        };
        let budget = fit(&target, &steps, &*source, workspace.memory, asked)?;
        let (input, source) = if budget == asked {
            (input, source)
        } else {
            // An open INPUT keeps the thread pool that it was opened with, so it is opened again with the smaller one.
            (workspace.pool, workspace.in_flight) = (
                Fetcher::pool(budget.workers as usize)?,
                Some(budget.in_flight as usize),
            );
            open(request, &origin, &workspace)?
        };
        Ok(Self {
            request: request.clone(),
            origin,
            output,
            input,
            source,
            target,
            steps,
            workspace,
            verifies: !request.no_verify,
        })
    }

    /// The blocks in which an array of numbers goes from these old chunks into its layout.
    pub(super) fn passes(
        &self,
        array: &ArrayMeta,
        dtype: Dtype,
        grain: &[u64],
        needs: &Needs,
    ) -> Passes {
        let room = needs.room(
            self.workspace.memory,
            self.workspace.pool.current_num_threads() as u64,
        );
        rechunking(&array.shape, dtype, grain, &array.layout).plan(room)
    }

    /// Which of an array's new chunks hold anything that was ever written, unless all do.
    pub(super) fn written_chunks(
        &self,
        path: &str,
        array: &ArrayMeta,
    ) -> Result<Option<WrittenChunks>> {
        let whole: Dims = array.shape.iter().map(|&edge| edge.max(1)).collect();
        let chunk = array.layout.chunks.as_ref().unwrap_or(&whole);
        if self.reencoded(path).is_some() || volume(&grid_shape(&array.shape, chunk)) > MOST_CHUNKS
        {
            return Ok(None);
        }
        let mut written = WrittenChunks::new(&array.shape, chunk);
        self.source
            .each_written(path, &mut |region| written.add(region))?;
        Ok(Some(written).filter(|written| !written.is_full()))
    }

    /// Shows the values of an array of any type, in the boxes in which it is written. It returns false if it left
    /// out some that were never written.
    pub(super) fn each_box(
        &self,
        path: &str,
        array: &ArrayMeta,
        visit: BoxVisitor,
    ) -> Result<bool> {
        if array.shape.contains(&0) {
            return Ok(false);
        }
        let mut reader = if array.layout.format.features().one_file {
            BoxReader::new(&*self.source, path, array)
        } else {
            BoxReader::of_whole_chunks(&*self.source, path, array)
        };
        let mut read = |region: &[Range<u64>]| {
            reader.read(region, &mut |part, values| {
                self.workspace
                    .stop
                    .check()
                    .and_then(|()| visit(part, values))
            })
        };
        let all = whole(&array.shape);
        let Some(written) = self.written_chunks(path, array)? else {
            return read(&all).map(|()| true);
        };
        // An object that was never written must not be written along with its neighbours.
        if let Some(object) = array
            .layout
            .shards
            .as_ref()
            .or(array.layout.chunks.as_ref())
        {
            for region in pieces(&all, object).filter(|region| written.touches(region)) {
                read(&region)?;
            }
        }
        Ok(false)
    }

    /// The matrix that a stored array is a part of, if that changes its encoding.
    pub(super) fn reencoded(&self, path: &str) -> Option<&Change> {
        let is_part = |change: &&Change| change.parts.iter().any(|part| part == path);
        self.target.reencodings().find(is_part)
    }

    /// A hash of OUTPUT's metadata: all of the dataset that it will be, except the values.
    pub(super) fn dataset_digest(&self) -> u64 {
        let nodes = self
            .target
            .dataset
            .nodes
            .iter()
            .map(|node| digest(&format!("{node:?}")));
        nodes.fold(
            digest(&format!(
                "{} {:?}",
                self.target.dataset.format, self.target.dataset.hdf5_page
            )),
            hash,
        )
    }

    /// Frees the steps, OUTPUT's nodes and INPUT's translation once all is written, since verifying makes its own.
    pub(super) fn free_plan(&mut self) {
        self.steps = Vec::new();
        self.source = self.input.clone();
        self.target.dataset.nodes = Vec::new();
        host::return_free_memory();
    }

    /// What the user should know of how INPUT is read and OUTPUT is laid out.
    pub(super) fn notes(&self) -> Vec<String> {
        self.input
            .notes()
            .iter()
            .chain(&self.target.notes)
            .cloned()
            .collect()
    }

    /// Whether INPUT or OUTPUT is on a server.
    pub(super) fn is_remote(&self) -> bool {
        self.origin.dataset.url().is_remote() || self.output.is_remote()
    }
}

type Views = (Arc<dyn Contents>, Arc<dyn Contents>);

/// INPUT as it is stored, and in OUTPUT's format.
fn open(request: &Request, origin: &WatchedInput, workspace: &Workspace) -> Result<Views> {
    let mut input = origin.contents(workspace)?;
    let format = request.format(input.meta().format)?;
    if format.features().links {
        input = contents::relink_for(input, &StoreUrl::of_dataset(&request.output))?;
    }
    Ok((input.clone(), translate(input, format)?))
}

/// What rewriting an array from these old chunks needs. `old` is the array in INPUT, if it is there.
pub(super) fn needs(
    array: &ArrayMeta,
    dtype: Dtype,
    grain: &[u64],
    old: Option<&ArrayMeta>,
    limit: MemoryLimit,
    remote: bool,
) -> Needs {
    let stored = old
        .and_then(|old| old.layout.chunks.as_deref())
        .filter(|chunk| chunk.len() == grain.len());
    Needs {
        old_chunk: dtype.bytes(volume(stored.unwrap_or(grain))),
        new_chunk: dtype.bytes(array.layout.chunks.as_deref().map_or(1, volume)),
        // A new shard's index is copied as it is encoded.
        fixed: old
            .map_or(0, |old| limit.index_bytes(old))
            .saturating_add(2 * shard_index_bytes(array)),
        remote,
    }
}

fn steps(
    target: &Target,
    input: &dyn Contents,
    source: &dyn Contents,
    remote: bool,
) -> Result<Vec<Step>> {
    let limit = source.memory_limit();
    let old: HashMap<&str, &ArrayMeta> = input.meta().arrays().collect();
    let matrices: HashMap<&str, &Change> = target
        .reencodings()
        .flat_map(|change| change.parts.iter().map(move |part| (&**part, change)))
        .collect();
    let step = |((path, array), &is_unchanged): ((&str, &ArrayMeta), &bool)| {
        let way = match (matrices.get(path), numbers_in(array)) {
            (Some(change), Some(dtype)) if is_large_matrix(&change.array, limit.0) => {
                let grain = scratch_grain(&array.shape);
                let needs = needs(array, dtype, &grain, None, limit, remote);
                Way::Rewrite(grain, needs)
            }
            (Some(change), _) => {
                let mut grain = Dims::from_elem(1, array.shape.len());
                // A dense array is made of the whole lines of a sparse one.
                if let (Encoding::Dense, Some(major)) =
                    (change.new.encoding, change.array.layout.encoding.major())
                {
                    grain[1 - major] = array.shape[1 - major];
                }
                let mut needs = needs(
                    array,
                    array.data_type.number().unwrap_or(Dtype::F64),
                    &grain,
                    None,
                    limit,
                    remote,
                );
                if !is_large_matrix(&change.array, limit.0) {
                    needs.fixed +=
                        LINE_BYTES.saturating_mul(change.array.shape[0].max(change.array.shape[1]));
                }
                Way::Rewrite(grain, needs)
            }
            _ if is_unchanged => Way::Copy,
            (None, None) => Way::Values,
            (None, Some(dtype)) => {
                let grain = source.numbers(path)?.grain();
                let needs = needs(array, dtype, &grain, old.get(path).copied(), limit, remote);
                Way::Rewrite(grain, needs)
            }
        };
        let chunks = array
            .layout
            .chunks
            .as_ref()
            .map_or(1, |chunk| volume(&grid_shape(&array.shape, chunk)));
        if chunks > MOST_CHUNKS
            && !matches!(way, Way::Copy)
            && matrices
                .get(path)
                .is_none_or(|change| change.parts.len() == 1)
        {
            let cause = format!(
                "{} would have over {} chunks",
                shown(path),
                units::count(MOST_CHUNKS)
            );
            return Err(Error::invalid(cause).with_fix("use larger chunks"));
        }
        Ok(Step {
            path: path.to_owned(),
            way,
            bytes: volume(&array.shape).saturating_mul(value_bytes(array)),
        })
    };
    target
        .dataset
        .arrays()
        .zip(&target.unchanged)
        .map(step)
        .collect()
}

pub(super) fn too_little_memory(path: &str, what: &str, needed: u64, memory: u64) -> Error {
    format::too_little_memory(what, needed, memory).within(shown(path))
}

/// Fails if a chunk is too large for the memory. Those that are rewritten as numbers are left to [`fit`].
fn check_chunks(
    target: &Target,
    steps: &[Step],
    input: &dyn Contents,
    verifies: bool,
) -> Result<()> {
    let limit = input.memory_limit();
    let old: HashMap<&str, &ArrayMeta> = input.meta().arrays().collect();
    for (step, (path, array)) in steps.iter().zip(target.dataset.arrays()) {
        if matches!(step.way, Way::Values) || (verifies && matches!(step.way, Way::Copy)) {
            for array in old.get(path).into_iter().chain([&array]) {
                limit
                    .check_chunk(array)
                    .map_err(|error| error.within(shown(path)))?;
            }
        }
    }
    Ok(())
}

/// The workers and the requests with which every step stays within the memory. It fails if some cannot.
fn fit(
    target: &Target,
    steps: &[Step],
    source: &dyn Contents,
    memory: u64,
    asked: Budget,
) -> Result<Budget> {
    let mut least: Vec<(u64, &str, &str)> = Vec::new();
    let mut budget = asked;
    for step in steps {
        if let Way::Rewrite(_, needs) = &step.way {
            least.push((
                needs.least_memory(),
                &step.path,
                "moving single chunks into the new ones needs",
            ));
            budget = needs.fit(memory, budget);
        }
    }
    for Change { array, .. } in target.reencodings() {
        if array.shape.iter().any(|&length| length > MAX_LENGTH) {
            let cause = format!(
                "{}: a sparse matrix may have at most {} rows or columns",
                shown(&array.path),
                units::count(MAX_LENGTH)
            );
            return Err(Error::invalid(cause).with_fix("leave out --encoding"));
        }
        if is_large_matrix(array, memory) {
            source
                .memory_limit()
                .check_chunk(array)
                .map_err(|error| error.within(shown(&array.path)))?;
            continue;
        }
        let needed = if array.layout.encoding == Encoding::Dense {
            let dense = source.numbers(&array.path)?;
            let (old_chunk, new_chunk) = (
                dense.dtype().bytes(volume(&dense.grain())),
                dense.dtype().bytes(array.shape[1]),
            );
            // Half of the memory goes to the block of rows.
            let needs = Needs {
                old_chunk,
                new_chunk,
                ..Needs::default()
            };
            budget = needs.fit(memory / 2, budget);
            needs
                .least_memory()
                .max(2 * old_chunk)
                .max(staging_memory(&array.shape, 0).saturating_sub(FREE_STAGING_BYTES))
        } else {
            let chunk = array
                .layout
                .chunks
                .as_ref()
                .map_or(0, |chunk| chunk[0].min(array.bytes));
            staging_memory(&array.shape, chunk).saturating_sub(FREE_STAGING_BYTES)
        };
        least.push((needed, &array.path, "changing its encoding needs"));
    }
    match least.into_iter().max() {
        Some((needed, path, what)) if needed > memory => {
            Err(too_little_memory(path, what, needed, memory))
        }
        _ => Ok(budget),
    }
}
