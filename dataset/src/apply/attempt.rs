//! One try at making OUTPUT: claim it, write, verify, publish.

use std::collections::HashMap;
use std::sync::Arc;

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;
use chunkbench_model::random::{digest, hash};
use chunkbench_model::text::path_word;
use chunkbench_storage::format::{self, Destination};
use chunkbench_storage::store::{Scratch, Store, StoredSize};

use super::cluster::Cluster;
use super::foreign::Foreign;
use super::job::Job;
use super::journal::{self, Journal, Position};
use super::judging::{self, MOST_DIFFERENCES};
use super::matrices;
use super::output::{Inventory, Output};
use super::place::{self, Place, Publishing};
use super::progress::{Meter, READING, Show};
use super::request::Request;
use super::write::{self, Writing};
use crate::contents::StoredContents;
use crate::convention::DatasetFile;
use crate::source::Digest;
use crate::verify::{Opinion, SecondJudge};
use crate::{Error, ErrorKind, Result, verify};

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
    /// What the dataset's own library said, if more than chunks and codecs changed.
    pub opinion: Option<Opinion>,
    /// If INPUT could not be listed and so may hold more, the arrays that were copied.
    pub only_arrays: Option<Vec<String>>,
    /// What the user should know of OUTPUT.
    pub notes: Vec<String>,
}

/// A job that was accepted, with its place in OUTPUT's store claimed.
pub struct Attempt {
    job: Job,
    verify: bool,
    output: Output,
    cluster: Option<Cluster>,
    journal: Journal,
    scratch: Scratch,
    /// Whether an earlier try got as far as giving the dataset OUTPUT's address.
    was_published: bool,
    notes: Vec<String>,
}

/// Why an attempt ended without its OUTPUT.
enum Failure {
    /// What was written is wrong, so no later try may build on it.
    Wrong(Error),
    /// Something stood in the way, and what was written is still good.
    Stopped(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Stopped(error)
    }
}

/// Where a try begins.
enum Start {
    Writing(Journal),
    /// An earlier try was killed after it had published the dataset.
    Published(Journal),
}

fn exists(job: &Job) -> Error {
    Error::invalid(format!(
        "{} exists, and is never replaced",
        job.output.safe_name("OUTPUT")
    ))
    .with_fix("choose another OUTPUT, or remove it yourself")
}

/// The place of OUTPUT. It fails if something is there and no earlier try can have put it there.
pub(super) fn free_place(job: &Job) -> Result<Place> {
    let place = Place::of_output(
        &job.output,
        job.target.dataset.format,
        job.request.input.access,
        &job.workspace.stop,
    )?;
    if place.is_taken()? && !place.was_begun()? {
        return Err(exists(job));
    }
    job.origin.check_not_in(&place.store.location(&place.key))?;
    job.origin
        .check_not_in(&place.store.location(&place.scratch))?;
    Ok(place)
}

/// Decides what to do with all that an earlier try has left, if there was one.
fn take_up(
    job: &Job,
    output: &Output,
    scratch: &Scratch,
    notes: &mut Vec<String>,
) -> Result<Start> {
    let Place {
        store,
        scratch: prefix,
        ..
    } = &output.place;
    let version = job.origin.at_opening().version;
    let identity = hash(
        hash(version.unwrap_or(0), job.dataset_digest()),
        digest(scratch.attempt()),
    );
    if scratch.is_new() {
        // Another `apply` may have finished between our first look and our claim.
        if output.place.is_taken()? {
            return Err(exists(job));
        }
        return Journal::start(store, prefix, identity).map(Start::Writing);
    }
    // Without a version, nothing says that INPUT is still what it was.
    let journal = Journal::find(store, prefix, identity)?.filter(|_| version.is_some());
    if output.is_published()? {
        return journal.map(Start::Published).ok_or_else(|| exists(job));
    }
    output
        .take_inventory()
        .map_err(|error| with_ways_on(error, job))?;
    match journal {
        Some(journal) if !job.target.dataset.format.features().one_file => {
            notes.push("going on from where an earlier try stopped".into());
            output.abort_uploads()?;
            return Ok(Start::Writing(journal));
        }
        Some(_) => {}
        None => notes.push(
            "starting again, since INPUT or the layout has changed since the earlier try".into(),
        ),
    }
    // The journal goes first, so that it never speaks of objects that are gone.
    journal::forget(&**store, prefix)?;
    output.discard()?;
    Journal::start(store, prefix, identity).map(Start::Writing)
}

/// Adds to an error's fix what can be done with an unfinished OUTPUT.
fn with_ways_on(error: Error, job: &Job) -> Error {
    let first = error
        .fix()
        .map(|fix| format!("{fix}; then "))
        .unwrap_or_default();
    let output = path_word(job.output.safe_name("OUTPUT"));
    error.with_fix(format!(
        "{first}run the same command to go on, or remove what was written with: chunkbench clean {output}"
    ))
}

fn input_changed() -> Failure {
    let error = Error::invalid("INPUT changed while it was read");
    Failure::Wrong(error.with_fix("run the same command when nothing writes to it"))
}

impl Attempt {
    /// Plans the job and claims OUTPUT. An error means that the request is refused, and that nothing is left of it.
    pub fn begin(request: &Request) -> Result<Self> {
        let job = Job::plan(request)?;
        let place = free_place(&job)?;
        let is_on_disk = place.publishing == Publishing::Rename;
        job.check_room(if is_on_disk {
            StoredSize::of(&*place.store, &place.staged())?.bytes
        } else {
            0
        })?;
        let scheduler = job.request.scheduler.as_deref();
        let mut cluster = scheduler
            .map(|address| Cluster::connect(&job, address))
            .transpose()?;

        let scratch = place.claim()?;
        let mut notes = job.notes();
        let prepared = Output::new(place, scratch.attempt(), &job).and_then(|output| {
            let start = take_up(&job, &output, &scratch, &mut notes)?;
            if let Some(cluster) = &mut cluster {
                cluster.check(&job, &output.place)?;
            }
            Ok((output, start))
        });
        match prepared {
            Ok((output, start)) => {
                let was_published = matches!(start, Start::Published(_));
                let (Start::Writing(journal) | Start::Published(journal)) = start;
                Ok(Self {
                    job,
                    verify: !request.no_verify,
                    output,
                    cluster,
                    journal,
                    scratch,
                    was_published,
                    notes,
                })
            }
            Err(error) => {
                drop(cluster);
                if scratch.is_new() {
                    // The first error is the one to report.
                    let _ = place::remove_scratch(scratch);
                }
                Err(error)
            }
        }
    }

    /// What the user should know before it starts.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Writes, verifies and publishes OUTPUT. After an error, the same request finishes the job.
    pub fn finish(mut self, show: Show) -> Result<Applied> {
        let outcome = self.make(show);
        self.cluster = None;
        match outcome {
            Ok((mut inventory, opinion)) => {
                inventory
                    .foreign
                    .add_unless_named(place::remove_scratch(self.scratch)?);
                Ok(applied(&self.job, &inventory, self.verify, opinion))
            }
            // A dataset that has appeared is the user's, who may have changed it since.
            Err(Failure::Wrong(_)) if self.was_published => {
                place::remove_scratch(self.scratch)?;
                let name = self.job.output.safe_name("OUTPUT");
                Err(Error::invalid(format!("an earlier try wrote {name}, which now differs from INPUT"))
                    .with_fix("`chunkbench verify` lists the differences; to write it again, remove it yourself"))
            }
            Err(Failure::Wrong(error)) => Err(self.give_up(error)),
            // No later try can go on with an HDF5 file.
            Err(Failure::Stopped(error))
                if self.job.target.dataset.format.features().one_file
                    && self.output.is_published() == Ok(false) =>
            {
                Err(self.give_up(error))
            }
            Err(Failure::Stopped(error)) => {
                if self.scratch.check_held().is_ok() {
                    // If this fails too, the next try goes on from the position that was saved last.
                    let _ = self.journal.save();
                }
                Err(with_ways_on(error, &self.job))
            }
        }
    }

    /// Removes all that this attempt wrote, and adds to the error what stays.
    fn give_up(self, error: Error) -> Error {
        let Self {
            job,
            output,
            scratch,
            ..
        } = self;
        let remove = || {
            scratch.check_held()?;
            journal::forget(&*output.place.store, &output.place.scratch)?;
            let mut foreign = output.discard()?;
            foreign.add_unless_named(place::remove_scratch(scratch)?);
            Ok::<_, Error>(foreign)
        };
        let fix = error
            .fix()
            .map(|fix| format!("{fix}\n  "))
            .unwrap_or_default();
        match remove().map(|foreign| foreign.left_alone()) {
            Ok(None) => error,
            Ok(Some(left)) => error.with_fix(format!("{fix}{left}")),
            Err(_) => with_ways_on(error, &job),
        }
    }

    fn make(&mut self, show: Show) -> std::result::Result<(Inventory, Option<Opinion>), Failure> {
        let job = &self.job;
        // Python starts and reads INPUT while we write.
        let judge = if self.verify {
            judging::start(job)
        } else {
            None
        };
        let bytes = job
            .steps
            .iter()
            .fold(0, |sum: u64, step| sum.saturating_add(step.bytes));
        let verifying = if self.verify {
            bytes.saturating_mul(READING)
        } else {
            0
        };
        let work = job
            .steps
            .iter()
            .map(write::work)
            .chain([matrices::work(job), verifying])
            .fold(0, u64::saturating_add);
        let meter = Meter::new(work, show);
        let digests = if self.was_published {
            HashMap::new()
        } else {
            self.write(&meter)?
        };
        self.job.free_plan();
        let stage = meter.stage(
            if self.verify { "verifying" } else { "syncing" }.into(),
            verifying,
        );
        let progress = |bytes| stage.advance(bytes * READING);
        if self.was_published {
            let (store, key) = self.output.published();
            let opinion = self.check(&store, &key, &digests, judge, &progress)?;
            let StoredSize { bytes, objects } = StoredSize::of(&*store, &key)?;
            return Ok((
                Inventory {
                    ours: StoredSize { objects, bytes },
                    foreign: Foreign::default(),
                },
                opinion,
            ));
        }

        let (store, key) = self.output.unfinished();
        let output = &self.output;
        let readers = self.job.origin.at_opening().readers;
        // The disk takes its time while the processor verifies.
        let (sealed, checked) = std::thread::scope(|threads| {
            let sealing = threads.spawn(|| output.seal(readers));
            let checked = self.check(&store, &key, &digests, judge, &progress);
            (sealing.join().expect("syncing does not panic"), checked)
        });
        sealed?;
        if let Err(Failure::Stopped(error)) = checked {
            return Err(error.into());
        }
        // Another's object among ours, or a change to INPUT, explains a difference better than a faulty store does.
        let inventory = output.take_inventory()?;
        if checked.is_err() && self.input_has_changed()? {
            return Err(input_changed());
        }
        let opinion = checked?;
        drop(stage);
        let _stage = meter.stage("publishing".into(), 0);
        self.publish()?;
        Ok((inventory, opinion))
    }

    fn input_has_changed(&self) -> Result<bool> {
        self.job
            .origin
            .has_changed(&*self.job.input, &self.job.workspace)
    }

    /// Verifies a dataset against INPUT, if that is wanted.
    fn check(
        &self,
        store: &Arc<dyn Store>,
        key: &str,
        digests: &HashMap<String, Digest>,
        judge: Option<SecondJudge>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> std::result::Result<Option<Opinion>, Failure> {
        if !self.verify {
            return Ok(None);
        }
        if let Some(judge) = &judge {
            judge.offer(format::Location::new(store, key));
        }
        match compare(&self.job, store, key, digests, progress) {
            Err(error) if error.kind() == ErrorKind::Invalid => return Err(Failure::Wrong(error)),
            outcome => outcome?,
        }
        let Some(judge) = judge else { return Ok(None) };
        let opinion = judge.opinion(&self.job.workspace.stop)?;
        judging::check(&opinion).map_err(Failure::Wrong)?;
        Ok(Some(opinion))
    }

    fn publish(&self) -> std::result::Result<(), Failure> {
        let mut has_changed = false;
        let published = self.output.publish(&mut || {
            has_changed = self.input_has_changed()?;
            if has_changed {
                return Err(Error::invalid("INPUT has changed"));
            }
            self.scratch.check_held()?;
            self.job.workspace.stop.check()
        });
        if has_changed {
            return Err(input_changed());
        }
        published?;
        if self.verify && !self.output.upload_is_intact()? {
            let error = Error::invalid("the server does not give back the file that was uploaded");
            return Err(Failure::Wrong(
                error.with_fix("check the store, and run the same command again"),
            ));
        }
        Ok(())
    }

    /// Writes all that is left to write, and gives the digests of what it read whole.
    fn write(&mut self, meter: &Meter) -> Result<HashMap<String, Digest>> {
        let job = &self.job;
        let (store, key) = self.output.writable();
        let (dataset, staged) = matrices::stage(job, meter)?;
        let to = Destination {
            store: &store,
            key: &key,
            workspace: &job.workspace,
            partial: None,
            consolidated: true,
        };
        let mut writer =
            format::writer(dataset.format).create(&to, &dataset, job.source.original())?;
        let journal = Some(&mut self.journal).filter(|_| !dataset.format.features().one_file);
        let cluster = self.cluster.as_mut();
        // Where a change to INPUT might not show in its version, verifying reads it a second time.
        let digests = (self.verify && job.origin.at_opening().is_certain).then(HashMap::new);
        let mut writing = Writing {
            job,
            to: &to,
            writer: &mut *writer,
            staged,
            journal,
            cluster,
            digests,
        };
        writing.all(dataset.arrays().map(|(_, array)| array), meter)?;
        let digests = writing.digests.take().unwrap_or_default();
        drop(writing);
        self.journal.advance(|position| {
            *position = Position {
                steps: job.steps.len(),
                ..Position::default()
            }
        })?;
        self.journal.save()?;
        writer.finish().map(|()| digests)
    }
}

fn applied(job: &Job, inventory: &Inventory, verified: bool, opinion: Option<Opinion>) -> Applied {
    let chosen = job.target.changes.iter();
    let chosen: Vec<_> = chosen
        .map(|change| ArrayChange {
            path: change.array.path.clone(),
            old: change.old.clone(),
            new: change.new.clone(),
        })
        .collect();
    Applied {
        format: job.target.dataset.format,
        others: job.target.others,
        chosen,
        bytes: inventory.ours.bytes,
        objects: inventory.ours.objects,
        verified,
        opinion,
        only_arrays: verify::arrays_if_unlisted(&*job.input),
        notes: Vec::from_iter(inventory.foreign.left_alone()),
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
    let written = DatasetFile::open(store.clone(), key, "")
        .and_then(|input| StoredContents::open(input, &job.workspace));
    let written =
        Arc::new(written.map_err(|error| error.within("what was written does not open"))?);
    let is_certain = job.origin.at_opening().is_certain;
    let input = if is_certain {
        job.input.clone()
    } else {
        job.origin.contents(&job.workspace)?
    };
    let differences = verify::compare(input, written, digests, &job.workspace, progress)?;
    if differences.is_empty() {
        return Ok(());
    }
    let lines: Vec<String> = differences
        .iter()
        .take(MOST_DIFFERENCES)
        .map(ToString::to_string)
        .collect();
    Err(Error::invalid(format!(
        "what was written differs from INPUT, and is removed again:\n  - {}",
        lines.join("\n  - ")
    ))
    .with_fix("check that nothing writes to INPUT, and that the disk or the store is sound; then run it again"))
}
