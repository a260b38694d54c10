//! `append`: adds the steps in some new files to a published Zarr store. It is the only command that
//! changes a dataset. NEW is those files, and DATASET is the store.
//!
//! `plan` checks that NEW continues the store. `write` makes the new chunks in a scratch prefix
//! inside it, which also keeps a second append away. They are verified there, and only then does
//! `staged` move them into place.

mod part;
mod plan;
mod staged;
mod texts;
mod write;

use std::collections::HashSet;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use chunkbench_model::dataset::{DatasetMeta, NodeKind};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::format::{
    self, Destination, Document, Location, Resizing, check_consolidated,
};
use chunkbench_storage::store::{self, Scratch, Store, child};
use chunkbench_storage::workspace::{Resources, Workspace};

use crate::append_scratch::{SCRATCH, half_published};
use crate::apply::WatchedInput;
use crate::contents::{DatasetContents, StoredContents};
use crate::convention::DatasetFile;
use crate::join::Ordering;
use crate::open::DatasetAddress;
use crate::python::Environment;
use crate::verify::{self, Opinion, SecondJudge};
use crate::{Error, Result, Stop};
use part::Part;
use plan::{Growth, Sides};
use staged::StagedStore;

/// The arguments of `chunkbench append`.
pub struct AppendRequest {
    /// NEW. Without an axis to join along, it is DATASET's time axis.
    pub new: DatasetAddress,
    /// DATASET's path or URL.
    pub dataset: String,
    /// The memory, the threads and the folder for temporary files.
    pub resources: Resources,
    /// The Python in which the second judge runs.
    pub python: Option<Environment>,
    /// The signal to stop early, as on Ctrl-C.
    pub stop: Stop,
}

/// What an append has done.
#[derive(Default)]
pub struct Appended {
    /// The axis that has grown.
    pub axis: String,
    /// The steps that were added, which is none if the store had them already.
    pub steps: u64,
    /// The steps that the store has now.
    pub all_steps: u64,
    /// The bytes of the chunks and shards that were written.
    pub written_bytes: u64,
    /// The bytes of those that they replaced.
    pub replaced_bytes: u64,
    /// Whether an interrupted append was finished first.
    pub finished_earlier: bool,
    /// What the second judge found.
    pub opinion: Option<Opinion>,
    /// Remarks for the user.
    pub notes: Vec<String>,
}

/// Why an append has failed.
pub enum AppendFailure {
    /// It was refused before it wrote anything.
    Refused(Error),
    /// It failed later. Readers still see the old store, or already the new one.
    Failed(Error),
}

/// Opens the Zarr store at the root of `store`.
fn open_contents(
    store: &Arc<dyn Store>,
    workspace: &Workspace,
) -> Result<Arc<dyn DatasetContents>> {
    let file = DatasetFile::open(store.clone(), "", "")?;
    Ok(Arc::new(StoredContents::open(file, workspace)?))
}

/// Opens DATASET's store, and returns it with its time axis. Fails unless it is Zarr that can grow.
fn open_store(request: &AppendRequest) -> Result<(Arc<dyn Store>, Option<String>)> {
    let url = StoreUrl::of_dataset(&request.dataset);
    store::check_writable(&url)?;
    let (parent, name) = url.split();
    let file = DatasetFile::open(
        store::open(&parent, request.new.access, &request.stop)?,
        name,
        "",
    )?;
    if file.zipped || !file.container.format()?.is_zarr() || file.has_cells() {
        return Err(
            Error::invalid("only a Zarr store of named variables can be appended to")
                .with_fix("write a new dataset from all files, with chunkbench apply --concat"),
        );
    }
    let store = store::open(&url, request.new.access, &request.stop)?;
    Ok((store, file.likely_joined_axis()))
}

/// One run of `append`, which holds the store's scratch prefix.
struct Appending<'a> {
    request: &'a AppendRequest,
    /// DATASET's store, whose root is the dataset.
    store: Arc<dyn Store>,
    scratch: &'a Scratch,
    workspace: Workspace,
    new: WatchedInput,
    axis: String,
}

/// Adds NEW's steps to DATASET. After a failure, the same request finishes the job.
pub fn append(request: &AppendRequest) -> std::result::Result<Appended, AppendFailure> {
    let url = StoreUrl::of_dataset(&request.dataset);
    let prepare = || {
        let (store, time_axis) =
            open_store(request).map_err(|error| error.within(url.safe_name("DATASET")))?;
        let axis = request
            .new
            .joining
            .concat
            .clone()
            .or(time_axis)
            .ok_or_else(|| {
                Error::invalid("DATASET has no axis with `time` in its name")
                    .with_fix("name the axis with --concat")
            })?;
        let mut new = request.new.clone();
        new.joining.concat = Some(axis.clone());
        let new = WatchedInput::new(&new, &request.stop)?;
        new.check_outside(&url, "DATASET")?;
        let workspace = Workspace::within(
            &request.resources,
            url.split().0.path().unwrap_or(Path::new(".")),
            &request.stop,
        )?;
        Ok((
            Scratch::take_over(store.clone(), SCRATCH)?,
            store,
            workspace,
            new,
            axis,
        ))
    };
    let (scratch, store, workspace, new, axis) = prepare().map_err(AppendFailure::Refused)?;
    let appending = Appending {
        request,
        store,
        scratch: &scratch,
        workspace,
        new,
        axis,
    };
    let outcome = appending.run();
    drop(appending);
    if half_published(scratch.store()).is_some() {
        return outcome;
    }
    let removed = scratch.remove_only(&[staged::CHUNKS, staged::UNFINISHED]);
    let appended = outcome?;
    removed.map_err(AppendFailure::Failed)?;
    Ok(appended)
}

impl Appending<'_> {
    fn run(&self) -> std::result::Result<Appended, AppendFailure> {
        let finished_earlier =
            staged::finish_publishing(self.scratch).map_err(AppendFailure::Failed)?;
        let (stored, growth) = self.plan().map_err(AppendFailure::Refused)?;
        let appended = match growth {
            Some(growth) => self
                .write_verify_publish(&stored, growth)
                .map_err(AppendFailure::Failed)?,
            None => Appended::default(),
        };
        Ok(Appended {
            axis: self.axis.clone(),
            finished_earlier,
            ..appended
        })
    }

    fn plan(&self) -> Result<(Arc<dyn DatasetContents>, Option<Growth>)> {
        let store = &self.store;
        store.delete(&child(self.scratch.key(), staged::CHUNKS))?;
        self.new.note_state()?;
        let stored = open_contents(store, &self.workspace)?;
        stored.original().map(check_consolidated).transpose()?;
        let order_by = self.request.new.joining.order_by.clone();
        let sides = Sides {
            store: &stored,
            store_name: Location::new(store, "DATASET"),
            new_files: &self.new.dataset.files,
            axis: &self.axis,
            ordering: order_by.map_or(Ordering::Usual, Ordering::By),
        };
        let growth = plan::plan(&sides, &self.workspace)?;
        Ok((stored, growth))
    }

    fn write_verify_publish(
        &self,
        stored: &Arc<dyn DatasetContents>,
        growth: Growth,
    ) -> Result<Appended> {
        let store = &self.store;
        let judge = SecondJudge::start(
            stored.meta(),
            self.new.dataset.files.clone(),
            Some(growth.facts.clone()),
            self.request.python.as_ref(),
            ["NEW", "DATASET"],
        );
        let (grown, shapes) = grown_meta(stored.meta(), &growth);
        let resizing = Resizing {
            store: &**store,
            dataset: stored.meta(),
        };
        let documents: Vec<Document> = resizing.documents(&shapes)?;
        let tail_steps = growth.tails(stored.meta());
        let tails = Part::cut(&growth.joined, &grown, &tail_steps);
        let to = Destination {
            store,
            key: &child(self.scratch.key(), staged::CHUNKS),
            workspace: &self.workspace,
            partial: None,
            consolidated: false,
            unchanged: HashSet::new(),
        };
        let mut writer = format::writer(grown.format).create(&to, &grown, stored.original())?;
        write::write_tails(&*tails, &tail_steps, &to, &mut *writer)?;
        drop(writer);

        let staged = Arc::new(StagedStore::new(store.clone(), self.scratch, &documents)?);
        let as_store: Arc<dyn Store> = staged.clone();
        judge.running.begin_comparing(Location::new(&as_store, ""));
        let future = open_contents(&as_store, &self.workspace)?;
        self.check_same(tails, Part::cut(&future, &grown, &tail_steps))?;
        // The old steps in the tails are also compared with the store itself, and not only as joined.
        let mut old_steps = tail_steps;
        for (path, steps) in &mut old_steps {
            steps.range.end = growth.added[path].range.start;
        }
        self.check_same(
            Part::cut(stored, &grown, &old_steps),
            Part::cut(&future, &grown, &old_steps),
        )?;
        let opinion = judge.wait_for_opinion(&self.request.stop)?;
        if let Some(difference) = opinion.differences.first() {
            let libraries = opinion.libraries.join(" and ");
            return Err(unchanged(&format!(
                "{libraries} would read it wrongly: {difference}"
            )));
        }
        if self.new.files_have_changed()? {
            return Err(Error::invalid("NEW changed while it was read")
                .with_fix("run the same command when nothing writes to it"));
        }

        let model = resizing.array_key(shapes.keys().next().expect("some array grows"));
        self.scratch.check_held()?;
        let replaced_bytes = staged.publish_chunks(&model, &self.request.stop)?;
        staged::publish_documents(self.scratch, &documents, &model)?;
        let longest = growth
            .added
            .values()
            .map(|steps| steps.range.clone())
            .max_by_key(|range| range.end);
        let range = longest.unwrap_or_default();
        let mut notes = growth.notes;
        if documents[1..].iter().any(|(key, _)| *key == documents[0].0) {
            notes.push("DATASET now has consolidated metadata, by which readers see all arrays grow at once".into());
        }
        Ok(Appended {
            steps: range.end - range.start,
            all_steps: range.end,
            written_bytes: staged.chunks.values().sum(),
            replaced_bytes,
            opinion: Some(opinion),
            notes,
            ..Appended::default()
        })
    }

    fn check_same(
        &self,
        expected: Arc<dyn DatasetContents>,
        found: Arc<dyn DatasetContents>,
    ) -> Result<()> {
        match verify::compare(expected, found, &HashMap::new(), &self.workspace, &|_| {})?.first() {
            Some(difference) => Err(unchanged(&format!(
                "the new chunks do not read back as they were written: {difference}"
            ))),
            None => Ok(()),
        }
    }
}

/// Returns the error for a failed check, after which nothing was published.
fn unchanged(cause: &str) -> Error {
    Error::invalid(cause).with_fix(
        "DATASET is unchanged; write a new store from all files, with chunkbench apply --concat",
    )
}

/// Returns a store's metadata as it will be, and the new shape of each array that grows.
fn grown_meta(
    stored: &DatasetMeta,
    growth: &Growth,
) -> (DatasetMeta, BTreeMap<String, chunkbench_model::shape::Dims>) {
    let mut grown = DatasetMeta {
        other_files: Vec::new(),
        ..stored.clone()
    };
    let mut shapes = BTreeMap::new();
    for node in &mut grown.nodes {
        if let (NodeKind::Array(array), Some(steps)) =
            (&mut node.kind, growth.added.get(&node.path))
        {
            array.shape[steps.axis] = steps.range.end;
            shapes.insert(node.path.clone(), array.shape.clone());
        }
    }
    (grown, shapes)
}
