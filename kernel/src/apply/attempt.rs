//! One try at making OUTPUT: claim it, write, verify, publish.

use std::collections::HashMap;
use std::sync::Arc;

use chunkbench_model::layout::{FormatName, Layout};
use chunkbench_model::random::hash;
use chunkbench_model::text::shell_word;

use super::cluster::Cluster;
use super::job::Job;
use super::journal::{Journal, Position};
use super::output::{Manner, Output};
use super::progress::{Meter, READING, Show};
use super::request::Request;
use super::write::{self, Writing};
use super::{held_back, matrices};
use crate::contents::StoredContents;
use crate::convention::Input;
use crate::format::{self, Destination, Stored};
use crate::source::Digest;
use crate::store::{Scratch, Store};
use crate::{Error, ErrorKind, Result, verify};

/// The most differences that an error lists.
const MOST_DIFFERENCES: usize = 10;

/// One array whose layout has changed.
#[derive(Clone, Debug)]
pub struct ArrayChange {
    /// Its path.
    pub path: String,
    /// Its layout in INPUT.
    pub old: Layout,
    /// Its layout in OUTPUT.
    pub new: Layout,
}

/// What `apply` has made.
#[derive(Clone, Debug)]
pub struct Applied {
    /// OUTPUT's format.
    pub format: FormatName,
    /// The arrays that were chosen.
    pub chosen: Vec<ArrayChange>,
    /// How many arrays there are besides.
    pub others: usize,
    /// OUTPUT's size in its store.
    pub bytes: u64,
    /// OUTPUT's files.
    pub objects: u64,
    /// Whether OUTPUT was read back and found to hold the same as INPUT.
    pub verified: bool,
}

/// A job that was accepted, with its place in OUTPUT's store claimed.
pub struct Attempt {
    job: Job,
    verify: bool,
    output: Output,
    cluster: Option<Cluster>,
    journal: Journal,
    scratch: Scratch,
    /// INPUT's version when it was opened.
    version: Option<u64>,
    /// Whether an earlier try got as far as giving the dataset OUTPUT's address.
    published: bool,
    notes: Vec<String>,
}

fn exists(job: &Job) -> Error {
    Error::invalid(format!("{} exists, and is never replaced", job.output.safe_name("OUTPUT")))
        .with_fix("choose another OUTPUT, or remove it yourself")
}

/// OUTPUT, and whether anything is at its address. It fails if that is not from an earlier try.
pub(super) fn open_output(job: &Job) -> Result<(Output, bool)> {
    let output = Output::open(&job.output, job.target.dataset.format, job.spec.stores.access, &job.workspace.stop)?;
    let there = output.exists()?;
    if there && !output.was_begun()? {
        return Err(exists(job));
    }
    Ok((output, there))
}

impl Attempt {
    /// Plans the job and claims OUTPUT. An error means that the request is refused, and that nothing is left of it.
    pub fn begin(request: &Request) -> Result<Self> {
        let job = Job::plan(request)?;
        let (output, there) = open_output(&job)?;
        let (begun, version) = (output.was_begun()?, job.origin.version()?);
        let (store, key) = output.unfinished();
        job.check_room(if begun && output.manner == Manner::Renamed { Stored::of(&*store, &key)?.bytes } else { 0 })?;
        let mut cluster =
            job.spec.reading.python.scheduler.as_deref().map(|address| Cluster::connect(&job, address)).transpose()?;

        let scratch = Scratch::take_over(output.store.clone(), &output.scratch_name)?;
        let mut notes = job.notes();
        let claimed = Self::take_up(&job, &output, version, there, begun.then_some(&mut notes)).and_then(|found| {
            cluster.iter_mut().try_for_each(|cluster| cluster.check(request, &job, &output))?;
            Ok(found)
        });
        match claimed {
            Ok((journal, published)) => Ok(Self {
                job,
                verify: !request.no_verify,
                output,
                cluster,
                journal,
                scratch,
                version,
                published,
                notes,
            }),
            Err(error) => {
                drop(cluster);
                if begun {
                    scratch.keep();
                }
                Err(error)
            }
        }
    }

    /// The journal to go on with, and whether the dataset has its address already. `notes` is given if there was an earlier try.
    fn take_up(
        job: &Job,
        output: &Output,
        version: Option<u64>,
        there: bool,
        notes: Option<&mut Vec<String>>,
    ) -> Result<(Journal, bool)> {
        let identity = hash(version.unwrap_or(0), job.dataset_digest());
        let Some(notes) = notes else {
            return Ok((Journal::start(&output.store, &output.scratch(), identity)?, false));
        };
        // Without a version, nothing says that INPUT is still what it was.
        let journal = Journal::find(&output.store, &output.scratch(), identity)?.filter(|_| version.is_some());
        let published = there && (output.manner != Manner::InPlace || held_back::opens(&*output.store)?);
        match journal {
            Some(journal) if published && journal.position().steps == job.steps.len() => {
                return Ok((journal, output.manner != Manner::InPlace));
            }
            _ if published => return Err(exists(job)),
            Some(journal) if job.target.dataset.format != FormatName::Hdf5 => {
                notes.push("going on from where an earlier try stopped".into());
                output.store.abort_uploads(&output.key)?;
                return Ok((journal, false));
            }
            Some(_) => {}
            None => notes.push("starting again, since INPUT or the layout has changed since the earlier try".into()),
        }
        // The journal goes first, so that it never speaks of objects that are gone.
        let journal = Journal::start(&output.store, &output.scratch(), identity)?;
        output.discard().map(|()| (journal, false))
    }

    /// What the user should know before it starts.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Writes, verifies and publishes OUTPUT. After an error, the same request finishes the job.
    pub fn finish(mut self, show: Show) -> Result<Applied> {
        let outcome = self.make(show);
        self.cluster = None;
        let name = self.job.output.safe_name("OUTPUT").to_owned();
        match outcome {
            Ok(Ok(applied)) => self.scratch.remove().map(|()| applied),
            // What was written is wrong, so no later try may build on it.
            Ok(Err(error)) => {
                self.output.discard()?;
                if self.output.manner == Manner::Uploaded && !self.published {
                    self.output.store.delete(&self.output.key)?;
                }
                self.scratch.remove().and(Err(error))
            }
            Err(error)
                if self.job.target.dataset.format == FormatName::Hdf5 && self.output.manner == Manner::Renamed =>
            {
                Err(error)
            }
            Err(error) => {
                // If this fails too, the next try goes on from the position that was saved last.
                let _ = self.journal.save();
                self.scratch.keep();
                let first = error.fix().map(|fix| format!("{fix}; then ")).unwrap_or_default();
                Err(error.with_fix(format!(
                    "{first}run the same command to go on, or remove what was written with: chunkbench clean {}",
                    shell_word(&name)
                )))
            }
        }
    }

    /// The inner error says that what was written is not what INPUT holds.
    fn make(&mut self, show: Show) -> Result<Result<Applied>> {
        let job = &self.job;
        let bytes = job.steps.iter().fold(0, |sum: u64, step| sum.saturating_add(step.bytes));
        let verifying = if self.verify { bytes.saturating_mul(READING) } else { 0 };
        let work =
            job.steps.iter().map(write::work).chain([matrices::work(job), verifying]).fold(0, u64::saturating_add);
        let meter = Meter::new(work, show);
        let ((store, key), digests) = if self.published {
            ((self.output.store.clone(), self.output.key.clone()), HashMap::new())
        } else {
            (self.output.unfinished(), self.write(&meter)?)
        };
        self.job.free_plan();
        let (job, output, stage) =
            (&self.job, &self.output, meter.stage(if self.verify { "verifying" } else { "syncing" }.into(), verifying));
        // The disk takes its time while the processor verifies.
        let (synced, differences) = std::thread::scope(|threads| {
            let syncing = threads.spawn(|| if self.published { Ok(()) } else { output.sync() });
            let differences =
                self.verify.then(|| compare(job, &store, &key, &digests, &|bytes| stage.advance(bytes * READING)));
            (syncing.join().expect("syncing does not panic"), differences)
        });
        synced?;
        if job.origin.version()? != self.version {
            return Ok(Err(Error::invalid("INPUT changed while it was read")
                .with_fix("run the same command when nothing writes to it")));
        }
        match differences.transpose() {
            Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
            Err(error) => return Ok(Err(error)),
            Ok(_) => {}
        }
        let Stored { bytes, objects } = Stored::of(&*store, &key)?;
        if !self.published {
            job.workspace.stop.check()?;
            output.publish()?;
        }
        let chosen = job.target.changes.iter();
        let chosen: Vec<_> = chosen
            .map(|change| ArrayChange {
                path: change.array.path.clone(),
                old: change.old.clone(),
                new: change.new.clone(),
            })
            .collect();
        let others = job.target.others;
        Ok(Ok(Applied { format: job.target.dataset.format, chosen, others, bytes, objects, verified: self.verify }))
    }

    /// Writes all that is left to write, and gives the digests of what it read whole.
    fn write(&mut self, meter: &Meter) -> Result<HashMap<String, Digest>> {
        let (job, (store, key)) = (&self.job, self.output.unfinished());
        let (dataset, staged) = matrices::stage(job, meter)?;
        let to = Destination { store: &store, key: &key, workspace: &job.workspace, partial: None, consolidated: true };
        let mut writer = format::of(dataset.format).create(&to, &dataset, job.source.original())?;
        let journal = Some(&mut self.journal).filter(|_| dataset.format != FormatName::Hdf5);
        let (cluster, digests) = (self.cluster.as_mut(), self.verify.then(HashMap::new));
        let mut writing = Writing { job, to: &to, writer: &mut *writer, staged, journal, cluster, digests };
        writing.all(dataset.arrays().map(|(_, array)| array), meter)?;
        let digests = writing.digests.take().unwrap_or_default();
        drop(writing);
        // A try that is killed from here on may have given the dataset its address, and the next must know that.
        self.journal.advance(|position| *position = Position { steps: job.steps.len(), ..Position::default() })?;
        self.journal.save()?;
        writer.finish().map(|()| digests)
    }
}

/// Reads a dataset back, and fails unless it holds what INPUT does.
fn compare(
    job: &Job,
    store: &Arc<dyn Store>,
    key: &str,
    digests: &HashMap<String, Digest>,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    let written = Input::open_in(store.clone(), key, "").and_then(|input| StoredContents::open(input, &job.workspace));
    let written = Arc::new(written.map_err(|error| error.within("what was written does not open"))?);
    let differences = verify::compare(job.input.clone(), written, digests, &job.workspace, progress)?;
    if differences.is_empty() {
        return Ok(());
    }
    let lines: Vec<String> = differences.iter().take(MOST_DIFFERENCES).map(ToString::to_string).collect();
    Err(Error::invalid(format!(
        "what was written differs from INPUT, and is removed again:\n  - {}",
        lines.join("\n  - ")
    ))
    .with_fix("check the disk or the store, and run the same command again"))
}
