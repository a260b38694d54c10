//! The *job*: the plan of an `apply`, with all that is decided before anything is written.
//!
//! The plan holds the metadata that OUTPUT will have, and one *step* for each stored array, which
//! says how that array gets its values. With `--scheduler`, each worker of the cluster makes the
//! same plan from the same request.
//!
//! A box is a rectangular region of an array. An array's read unit is the smallest box that is
//! worth reading from it, which is usually one of its chunks. A matrix's encoding is dense, CSR or
//! CSC.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{grid_shape, whole};
use chunkbench_model::random::{digest, hash};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::array::{Fetcher, StoredChunks};
use chunkbench_storage::format::Writer;
use chunkbench_storage::workspace::Workspace;
use twox_hash::XxHash3_64;

use super::change::LayoutChange;
use super::choice::RequestedLayouts;
use super::input::WatchedInput;
use super::request::ApplyRequest;
use super::steps::{MOST_CHUNKS, Method, Step, check_chunks_fit, fit_to_memory, plan_steps};
use super::target::TargetDataset;
use crate::Result;
use crate::contents::{self, BoxReader, DatasetContents};
use crate::rewrite::{
    ArrayWriting, Concurrency, LEAST_SHARE_TO_ASK, MemoryNeeds, WrittenChunks, rechunking,
};
use crate::translate::translate;
use crate::values::{DenseSource, Passes, pieces};

/// Blocks are made of whole old shards only if this many fit in memory, so that several can be
/// fetched at once.
const BLOCKS_OF_WHOLE_SHARDS: u64 = 8;

/// Which of an array's new chunks are written, and how.
pub(super) enum ChunkWork {
    /// All are encoded.
    EncodeAll,
    /// These are encoded. INPUT has never written the values of the others.
    EncodeOnly(WrittenChunks),
    /// Those that INPUT has are stored as they are.
    Move,
}

/// A request that has been checked and planned.
pub(super) struct ApplyJob {
    pub(super) request: ApplyRequest,
    /// INPUT's files, which are watched for changes.
    pub(super) watched_input: WatchedInput,
    /// OUTPUT's address.
    pub(super) output: StoreUrl,
    /// INPUT as it is stored.
    pub(super) input: Arc<dyn DatasetContents>,
    /// INPUT as it looks in OUTPUT's format. The values that are written come from here.
    pub(super) translated: Arc<dyn DatasetContents>,
    /// The metadata that OUTPUT will have.
    pub(super) target: TargetDataset,
    /// One step for each stored array of `target`, in the same order.
    pub(super) steps: Vec<Step>,
    /// The threads, the memory and the scratch folder to work with.
    pub(super) workspace: Workspace,
}

impl ApplyJob {
    /// Reads INPUT's metadata, and refuses what cannot be done. It writes nothing.
    pub(super) fn plan(request: &ApplyRequest) -> Result<Self> {
        let output = StoreUrl::of_dataset(&request.output);
        // Temporary files go beside a local OUTPUT, since that is where the user has room.
        let (parent, _) = output.split();
        let mut workspace = Workspace::within(
            &request.resources,
            parent.path().unwrap_or(Path::new(".")),
            &request.stop,
        )?;
        let watched_input = WatchedInput::new(&request.input, &request.stop)?;
        watched_input.check_outside(&output, &format!("OUTPUT {}", output.safe_name("")))?;
        if let Some(folder) = &request.resources.work_dir {
            let folder = StoreUrl::of_dataset(&folder.to_string_lossy());
            watched_input.check_outside(&folder, "--work-dir")?;
        }
        let is_remote = watched_input.dataset.url().is_remote() || output.is_remote();
        workspace.syncs = !output.is_remote();
        if is_remote {
            workspace.expect_a_server();
        }
        let mut input = open_input(request, &watched_input, &workspace)?;
        let format = request.format(input.meta().format)?;
        let mut translated = translate(input.clone(), format)?;
        let requested = RequestedLayouts::new(request, translated.meta().format)?;
        let target = TargetDataset::new(input.meta(), &*translated, &requested)?;
        let verifies = !request.no_verify;
        super::readable::check(&*input, &target, verifies)?;
        let steps = plan_steps(&target, &*input, &*translated, is_remote)?;
        check_chunks_fit(&target, &steps, &*input, verifies)?;

        let asked = Concurrency {
            workers: workspace.pool.current_num_threads() as u64,
            in_flight: workspace.most_in_flight() as u64,
        };
        let affordable = fit_to_memory(&target, &steps, &*translated, workspace.memory, asked)?;
        workspace.limit_in_flight(affordable.in_flight as usize);
        watched_input.dataset.set_pace(&workspace);
        if affordable.workers != asked.workers {
            workspace.pool = Fetcher::pool(affordable.workers as usize)?;
            // An open INPUT keeps the thread pool that it was opened with, so it is opened again
            // with the smaller one.
            input = open_input(request, &watched_input, &workspace)?;
            translated = translate(input.clone(), format)?;
        }
        Ok(Self {
            request: request.clone(),
            watched_input,
            output,
            input,
            translated,
            target,
            steps,
            workspace,
        })
    }

    /// Plans how a step's array of numbers is cut into blocks that fit in memory, and whether those
    /// must pass through scratch. `read_unit` is that of the array in INPUT.
    pub(super) fn passes(
        &self,
        step: &Step,
        array: &ArrayMeta,
        dtype: Dtype,
        read_unit: &[u64],
        needs: &MemoryNeeds,
    ) -> Passes {
        let workers = self.workspace.pool.current_num_threads() as u64;
        let memory = needs.block_memory(self.workspace.memory, workers);
        let plan = |unit, room| rechunking(&array.shape, dtype, unit, &array.layout).plan(room);
        // A server sends a whole shard in one request, where a part of it may take many.
        if let Some(shard) = &step.old_shard
            && self.watched_input.dataset.url().is_remote()
        {
            let room = memory / BLOCKS_OF_WHOLE_SHARDS;
            let passes = plan(shard, room);
            let fits = dtype.bytes(passes.most_values()) <= room;
            if fits && passes.spill.is_none() && passes.decodes == 1 {
                return passes;
            }
        }
        plan(read_unit, memory)
    }

    /// Describes the writing of a whole array of numbers, as [`Self::passes`] has planned it.
    pub(super) fn writing<'a>(
        &self,
        whole: ArrayWriting<'a>,
        needs: &MemoryNeeds,
        work: &'a ChunkWork,
    ) -> ArrayWriting<'a> {
        let workers = self.workspace.pool.current_num_threads() as u64;
        let memory = needs.block_memory(self.workspace.memory, workers);
        // While a block is read, its stored chunks may take as much memory again.
        let lane_bytes = 2 * whole.source.dtype().bytes(whole.passes.most_values());
        let only_chunks = match work {
            ChunkWork::EncodeOnly(chunks) => Some(chunks),
            ChunkWork::EncodeAll | ChunkWork::Move => None,
        };
        ArrayWriting {
            only_chunks,
            lanes: self
                .workspace
                .lanes()
                .min((memory / lane_bytes.max(1)) as usize),
            moves_chunks: matches!(work, ChunkWork::Move),
            ..whole
        }
    }

    /// Decides whether an array's chunks move or are encoded. `source` reads the array in INPUT.
    pub(super) fn chunk_work(
        &self,
        path: &str,
        array: &ArrayMeta,
        source: &dyn DenseSource,
        writer: &mut dyn Writer,
    ) -> Result<ChunkWork> {
        if array.layout.format.is_zarr()
            && self.translated.is_original(path)
            && let Some(original) = self.translated.original()
            && let Some(StoredChunks { form, .. }) = source.stored_chunks()
            && array.layout.chunks.as_ref() == Some(&form.chunk)
            && writer.start_array(path)?.signature() == Some(form.signature)
            && original.share_of_objects(path)? >= LEAST_SHARE_TO_ASK
        {
            return Ok(ChunkWork::Move);
        }
        let only_chunks = self.chunks_to_write(path, array)?;
        Ok(only_chunks.map_or(ChunkWork::EncodeAll, ChunkWork::EncodeOnly))
    }

    /// Finds the new chunks of an array that must be written. INPUT may have chunks that were never
    /// written, and a new chunk that overlaps only those is left out. `None` means that every chunk
    /// is to be written.
    pub(super) fn chunks_to_write(
        &self,
        path: &str,
        array: &ArrayMeta,
    ) -> Result<Option<WrittenChunks>> {
        let whole: Dims = array.shape.iter().map(|&edge| edge.max(1)).collect();
        let chunk = array.layout.chunks.as_ref().unwrap_or(&whole);
        if self.reencoding_of(path).is_some()
            || volume(&grid_shape(&array.shape, chunk)) > MOST_CHUNKS
        {
            return Ok(None);
        }
        let mut written = WrittenChunks::new(&array.shape, chunk);
        self.translated
            .each_written(path, &mut |region| written.add(region))?;
        if written.is_full() {
            return Ok(None);
        }
        Ok(Some(written))
    }

    /// Reads an array of any type, and calls `visit` with each box and its values. Parts that were
    /// never written in INPUT are skipped. Returns true if the whole array was visited, and false
    /// if it is empty or a part was skipped.
    pub(super) fn read_each_box(
        &self,
        path: &str,
        array: &ArrayMeta,
        mut visit: impl FnMut(&[Range<u64>], Values) -> Result<()>,
    ) -> Result<bool> {
        if array.shape.contains(&0) {
            return Ok(false);
        }
        let mut reader = if array.layout.format.features().one_file {
            BoxReader::new(&*self.translated, path, array)
        } else {
            BoxReader::of_whole_chunks(&*self.translated, path, array)
        };
        let mut read = |region: &[Range<u64>]| {
            reader.read(region, &mut |part, values| {
                self.workspace.stop.check()?;
                visit(part, values)
            })
        };
        let all = whole(&array.shape);
        let Some(to_write) = self.chunks_to_write(path, array)? else {
            read(&all)?;
            return Ok(true);
        };
        // A shard or a chunk that was never written must not be written along with its neighbours.
        let layout = &array.layout;
        if let Some(object) = layout.shards.as_ref().or(layout.chunks.as_ref()) {
            for region in pieces(&all, object).filter(|region| to_write.touches(region)) {
                read(&region)?;
            }
        }
        Ok(false)
    }

    /// Returns whether a step needs so little memory that one may run in each lane.
    pub(super) fn is_small(&self, step: &Step, array: &ArrayMeta) -> bool {
        let most = self.workspace.small_array_bytes();
        let old_chunk = match &step.method {
            Method::Rewrite(_, needs) => needs.old_chunk.saturating_add(needs.fixed),
            _ => 0,
        };
        array.is_within(most) && old_chunk <= most && self.reencoding_of(&step.path).is_none()
    }

    /// Returns the change of the matrix that the stored array at `path` belongs to, such as `X` for
    /// `X/indices`. Returns `None` unless that matrix changes its encoding.
    pub(super) fn reencoding_of(&self, path: &str) -> Option<&LayoutChange> {
        let is_part = |change: &&LayoutChange| change.parts.iter().any(|part| part == path);
        self.target.reencodings().find(is_part)
    }

    /// Returns a hash of OUTPUT's metadata. It tells whether two processes have planned the same
    /// OUTPUT.
    pub(super) fn dataset_digest(&self) -> u64 {
        let dataset = &self.target.dataset;
        let mut sum = digest(&format!("{} {:?}", dataset.format, dataset.hdf5_page));
        for node in &dataset.nodes {
            sum = hash(sum, XxHash3_64::oneshot(format!("{node:?}").as_bytes()));
        }
        sum
    }

    /// Returns remarks for the user on how INPUT is read and OUTPUT is laid out.
    pub(super) fn notes(&self) -> Vec<String> {
        let dataset = &self.watched_input.dataset;
        let of_input = if dataset.is_view() {
            dataset.notes()
        } else {
            self.input.notes().to_vec()
        };
        [&of_input[..], &self.target.notes].concat()
    }
}

/// Opens INPUT. If OUTPUT's format has external links, their file names are rewritten, so that they
/// lead to the same files from OUTPUT's folder.
fn open_input(
    request: &ApplyRequest,
    watched_input: &WatchedInput,
    workspace: &Workspace,
) -> Result<Arc<dyn DatasetContents>> {
    let input = watched_input.contents(workspace)?;
    let format = request.format(input.meta().format)?;
    if format.features().links {
        return contents::relink_for(input, &StoreUrl::of_dataset(&request.output));
    }
    Ok(input)
}
