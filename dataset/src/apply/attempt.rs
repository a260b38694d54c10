//! One attempt at making OUTPUT. Its stages are: plan, claim OUTPUT's place, write, verify,
//! publish.
//!
//! To publish is to give the finished dataset OUTPUT's address, so that readers can open it. An
//! attempt that is interrupted leaves a scratch prefix (a folder of working files) with a journal,
//! from which the same command resumes. The order of the steps here protects the user's data.
//!
//! The *job* is the plan, with one *step* for each array to write. The *second judge* is the
//! dataset's own Python library, such as xarray, which compares OUTPUT with INPUT after we have. A
//! *digest* is a checksum of an array's values. A *foreign* object is a file under OUTPUT that
//! somebody else wrote.

use std::sync::Arc;

use chunkbench_storage::format::{self, Destination};
use chunkbench_storage::store::{Scratch, Store, StoredSize};
use chunkbench_storage::{host, parallel};

use super::applied::Applied;
use super::cluster::Cluster;
use super::foreign::ForeignObjects;
use super::job::ApplyJob;
use super::journal::{self, Journal};
use super::matrices;
use super::output::{Inventory, Output};
use super::place::{self, Publishing};
use super::progress::{ApplyProgress, ProgressMeter, READING};
use super::read_back;
use super::request::ApplyRequest;
use super::resume::{Start, find_available_place, resume_or_restart, with_resume_hint};
use super::write::StepWriter;
use crate::values::KnownDigests;
use crate::verify::{Opinion, SecondJudge};
use crate::{Error, ErrorKind, Result};

/// One run of `apply`. Its job has been planned, and this process has claimed OUTPUT, so no other
/// `apply` writes there.
pub struct ApplyAttempt {
    job: ApplyJob,
    /// The dataset that is being made.
    output: Output,
    /// The Dask cluster that shares the writing, with `--scheduler`.
    cluster: Option<Cluster>,
    /// The record of how much has been written.
    journal: Journal,
    /// The claim on the scratch prefix, which keeps a second `apply` away from this OUTPUT.
    scratch: Scratch,
    /// Whether an earlier attempt published the dataset, and was killed before it could clean up.
    was_published: bool,
    /// See [`Self::notes`].
    notes: Vec<String>,
}

/// Why an attempt ended without its OUTPUT.
enum Failure {
    /// The written data is wrong, so no later attempt may resume from it.
    WrongData(Error),
    /// The attempt was interrupted, as by Ctrl-C or a full disk. The written data is still good.
    Interrupted(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Interrupted(error)
    }
}

/// Returns the failure for an INPUT that somebody changed during the attempt.
fn input_changed() -> Failure {
    let error = Error::invalid("INPUT changed while it was read");
    Failure::WrongData(error.with_fix("run the same command when nothing writes to it"))
}

impl ApplyAttempt {
    /// Plans the job and claims OUTPUT. An error means that the request is refused, and that
    /// nothing was left behind.
    pub fn begin(request: &ApplyRequest) -> Result<Self> {
        let job = ApplyJob::plan(request)?;
        let place = find_available_place(&job)?;
        let already_written = if place.publishing == Publishing::Rename {
            StoredSize::of(&*place.store, &place.staged())?.bytes
        } else {
            0
        };
        job.check_disk_space(already_written)?;
        job.check_long_values()?;
        let mut cluster = match &job.request.scheduler {
            Some(address) => Some(Cluster::connect(&job, address)?),
            None => None,
        };

        let scratch = place.claim()?;
        let mut notes = job.notes();
        let prepared = Output::new(place, scratch.attempt(), &job).and_then(|output| {
            let start = resume_or_restart(&job, &output, &scratch, &mut notes)?;
            if let Some(cluster) = &mut cluster {
                cluster.announce_attempt(&job, &output.place)?;
            }
            Ok((output, start))
        });
        match prepared {
            Ok((output, start)) => {
                let was_published = matches!(start, Start::Published(_));
                let (Start::Writing(journal) | Start::Published(journal)) = start;
                Ok(Self {
                    job,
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

    /// Returns the remarks that the user should read before the writing starts.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Writes, verifies and publishes OUTPUT. After an error, the same request finishes the job.
    /// `show` gets each report of progress, on any thread.
    pub fn finish(mut self, show: &(dyn Fn(ApplyProgress) + Sync)) -> Result<Applied> {
        let outcome = self.write_verify_publish(show);
        // Dropping the cluster ends its tasks, before anything is removed.
        self.cluster = None;
        match outcome {
            Ok((mut inventory, opinion)) => {
                let left_in_scratch = place::remove_scratch(self.scratch)?;
                inventory.foreign.add_unless_named(left_in_scratch);
                Ok(Applied::new(&self.job, &inventory, opinion))
            }
            // A published dataset belongs to the user, who may have changed it since. So it stays.
            Err(Failure::WrongData(_)) if self.was_published => {
                place::remove_scratch(self.scratch)?;
                let name = self.job.output.safe_name("OUTPUT");
                Err(Error::invalid(format!("an earlier try wrote {name}, which now differs from INPUT"))
                    .with_fix("`chunkbench verify` lists the differences; to write it again, remove it yourself"))
            }
            Err(Failure::WrongData(error)) => Err(self.give_up(error)),
            // A half-written HDF5 file cannot be resumed.
            Err(Failure::Interrupted(error))
                if self.job.target.dataset.format.features().one_file
                    && self.output.is_published() == Ok(false) =>
            {
                Err(self.give_up(error))
            }
            Err(Failure::Interrupted(error)) => {
                if self.scratch.check_held().is_ok() {
                    // If this fails too, the next attempt resumes from the position that was saved
                    // last.
                    let _ = self.journal.save();
                }
                Err(with_resume_hint(error, &self.job))
            }
        }
    }

    /// Removes all that this attempt wrote, and returns `error` for the caller to report. Foreign
    /// objects stay, and their names are added to the error.
    fn give_up(self, error: Error) -> Error {
        let Self {
            job,
            output,
            scratch,
            ..
        } = self;
        let remove_our_files = || {
            scratch.check_held()?;
            journal::delete(&*output.place.store, &output.place.scratch)?;
            let mut foreign = output.discard()?;
            foreign.add_unless_named(place::remove_scratch(scratch)?);
            Ok::<_, Error>(foreign)
        };
        let fix = error
            .fix()
            .map(|fix| format!("{fix}\n  "))
            .unwrap_or_default();
        let removal = remove_our_files();
        match removal.map(|foreign| foreign.left_alone_note()) {
            Ok(None) => error,
            Ok(Some(left)) => error.with_fix(format!("{fix}{left}")),
            Err(_) => with_resume_hint(error, &job),
        }
    }

    /// Writes, verifies and publishes the dataset. It returns what OUTPUT holds, and the opinion of
    /// the second judge (the dataset's own Python library) if that was asked.
    fn write_verify_publish(
        &mut self,
        show: &(dyn Fn(ApplyProgress) + Sync),
    ) -> std::result::Result<(Inventory, Option<Opinion>), Failure> {
        let job = &self.job;
        let verifies = !job.request.no_verify;
        // The second judge starts and reads INPUT while we write.
        let judge = if verifies {
            read_back::start_judge(job)
        } else {
            None
        };

        // The progress bar counts units of work, of which each byte takes a few.
        let mut writing_work: u64 = 0;
        let mut verifying_work: u64 = 0;
        for change in job.target.reencodings() {
            writing_work = writing_work.saturating_add(change.array.bytes.saturating_mul(READING));
        }
        for step in &job.steps {
            writing_work = writing_work.saturating_add(step.work());
            if verifies {
                verifying_work = verifying_work.saturating_add(step.bytes.saturating_mul(READING));
            }
        }
        let meter = ProgressMeter::new(writing_work.saturating_add(verifying_work), show);

        let digests = if self.was_published {
            KnownDigests::new()
        } else {
            self.write(&meter)?
        };
        // All is written, so the steps, OUTPUT's nodes and the translation of INPUT are freed.
        // Verifying needs the memory, and makes its own translation.
        self.job.steps = Vec::new();
        self.job.translated = self.job.input.clone();
        self.job.target.dataset.nodes = Vec::new();
        host::return_free_memory();

        let stage_name = if verifies { "verifying" } else { "syncing" };
        let stage = meter.stage(stage_name.into(), verifying_work);
        let progress = |bytes| stage.advance(bytes * READING);
        if self.was_published {
            let (store, key) = self.output.published_location();
            let opinion = self.verify(&store, &key, &digests, judge, &progress)?;
            let inventory = Inventory {
                ours: StoredSize::of(&*store, &key)?,
                foreign: ForeignObjects::default(),
            };
            return Ok((inventory, opinion));
        }

        let (store, key) = self.output.unfinished_location();
        let output = &self.output;
        let readers = self.job.watched_input.at_opening().readers;
        // Syncing waits for the disk, so it runs beside verifying, which needs the processor.
        let (checked, ()) = parallel::both(
            || Ok(self.verify(&store, &key, &digests, judge, &progress)),
            || output.restrict_and_sync(readers),
        )?;
        if let Err(Failure::Interrupted(error)) = checked {
            return Err(error.into());
        }
        // A foreign object among ours, or a change to INPUT, explains a difference better than a
        // faulty store does. So those two are reported first.
        let inventory = output.take_inventory()?;
        if checked.is_err() && self.input_has_changed()? {
            return Err(input_changed());
        }
        let opinion = checked?;
        drop(stage);
        // Publishing gets a label on the progress bar, but counts as no work.
        let _stage = meter.stage("publishing".into(), 0);
        self.publish()?;
        Ok((inventory, opinion))
    }

    /// Returns whether any of INPUT's files has changed since it was first read.
    fn input_has_changed(&self) -> Result<bool> {
        self.job
            .watched_input
            .has_changed(&*self.job.input, &self.job.workspace)
    }

    /// Compares the dataset at `key` with INPUT, and then asks the second judge. With `--no-verify`
    /// it does nothing.
    ///
    /// `digests` has the arrays of INPUT that need not be read again. `progress` is called with the
    /// size of each piece that was compared.
    fn verify(
        &self,
        store: &Arc<dyn Store>,
        key: &str,
        digests: &KnownDigests,
        judge: Option<SecondJudge>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> std::result::Result<Option<Opinion>, Failure> {
        if self.job.request.no_verify {
            return Ok(None);
        }
        if let Some(judge) = &judge {
            judge
                .running
                .begin_comparing(format::Location::new(store, key));
        }
        match read_back::compare(&self.job, store, key, digests, progress) {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                return Err(Failure::WrongData(error));
            }
            outcome => outcome?,
        }
        let Some(judge) = judge else { return Ok(None) };
        let opinion = judge.wait_for_opinion(&self.job.workspace.stop)?;
        read_back::check_opinion(&opinion).map_err(Failure::WrongData)?;
        Ok(Some(opinion))
    }

    /// Publishes the dataset, unless INPUT has changed, the claim was lost or the user has asked to
    /// stop.
    fn publish(&self) -> std::result::Result<(), Failure> {
        let mut has_changed = false;
        let published = self.output.publish(&mut || {
            let check_input = || {
                has_changed = self.input_has_changed()?;
                if has_changed {
                    return Err(Error::invalid("INPUT has changed"));
                }
                Ok(())
            };
            let scratch = &self.scratch;
            parallel::both(check_input, || scratch.check_held())?;
            self.job.workspace.stop.check()
        });
        if has_changed {
            return Err(input_changed());
        }
        published?;
        if self.job.request.no_verify {
            return Ok(());
        }
        let is_intact = self.output.check_upload()?;
        if !is_intact {
            let error = Error::invalid("the server does not give back the file that was uploaded");
            return Err(Failure::WrongData(
                error.with_fix("check the store, and run the same command again"),
            ));
        }
        Ok(())
    }

    /// Writes all that is left to write. It returns the digest (a checksum of the values) of each
    /// array that it read whole, so that verifying need not read those again.
    fn write(&mut self, meter: &ProgressMeter) -> Result<KnownDigests> {
        let (store, key) = self.output.write_location();
        let Some(uploads) = self.output.in_the_background() else {
            return self.write_to(&store, &key, meter);
        };
        self.journal.follow(uploads.clone());
        let written = self.write_to(&(uploads.clone() as Arc<dyn Store>), &key, meter);
        // Nothing may be on its way when a failure is cleaned up.
        let arrived = uploads.wait();
        let digests = written?;
        arrived?;
        self.journal.save()?;
        Ok(digests)
    }

    /// Does the work of [`Self::write`], for the dataset at a key of a store.
    fn write_to(
        &mut self,
        store: &Arc<dyn Store>,
        key: &str,
        meter: &ProgressMeter,
    ) -> Result<KnownDigests> {
        let job = &self.job;
        // Some servers do not tell us when a file changes. Then no digests are kept, so that
        // verifying reads INPUT a second time and notices a change.
        let keeps_digests =
            !job.request.no_verify && job.watched_input.at_opening().detects_every_change;
        let mut digests = keeps_digests.then(KnownDigests::new);
        let (dataset, staged) = matrices::convert_all(job, meter, &mut digests)?;
        let to = Destination {
            store,
            key,
            workspace: &job.workspace,
            partial: None,
            consolidated: true,
            unchanged: job.target.unchanged_trees(job.input.meta()),
        };
        let mut writer =
            format::writer(dataset.format).create(&to, &dataset, job.translated.original())?;
        let can_resume = !dataset.format.features().one_file;
        let mut writing = StepWriter {
            job,
            to: &to,
            writer: &mut *writer,
            staged,
            journal: can_resume.then_some(&mut self.journal),
            cluster: self.cluster.as_mut(),
            digests,
        };
        writing.run_remaining_steps(dataset.arrays().map(|(_, array)| array), meter)?;
        let digests = writing.digests.take().unwrap_or_default();
        drop(writing);
        self.journal.finish_steps(job.steps.len())?;
        self.journal.save()?;
        writer.finish()?;
        Ok(digests)
    }
}
