//! The readers of a run: starting them, asking what they can do, and letting them go.

use chunkbench_model::workload::{Job, Op};

use super::Session;
use crate::reader::{Kind, Reader, Trial};
use crate::spec::{Environment, Origin};
use crate::{Error, ErrorKind, Event, Result};

pub(super) struct Started {
    pub(super) kind: Kind,
    pub(super) environment: Option<Environment>,
    /// `None` until it is started. An error is why it could not be.
    pub(super) reader: Option<Result<Box<dyn Reader>>>,
}

impl Session<'_> {
    pub(crate) fn add_reader(&mut self, kind: &Kind, environment: Option<Environment>) -> usize {
        self.readers.iter().position(|known| known.kind == *kind && known.environment == environment).unwrap_or_else(
            || {
                self.readers.push(Started { kind: kind.clone(), environment, reader: None });
                self.readers.len() - 1
            },
        )
    }

    /// Runs `with` on a case's reader and its trial, with the job's op replaced if one is given.
    pub(super) fn with_trial<T>(
        &mut self,
        case: usize,
        op: Option<Op>,
        with: impl FnOnce(&mut dyn Reader, &Trial) -> Result<T>,
    ) -> Result<T> {
        let setup = &self.setups[case];
        let (copy, job) = (&self.copies[setup.copy], self.tasks[setup.task].job.as_ref().map_err(Error::clone)?);
        let replaced = op.map(|op| Job { op, ..job.clone() });
        let trial = Trial {
            store: &self.places[copy.place].store,
            link: setup.link.as_ref(),
            stored_array: &copy.stored_array,
            job: replaced.as_ref().unwrap_or(job),
            read_chunks: setup.read_chunks.as_ref(),
            block: self.block(setup),
            workers: setup.workers as usize,
            threads_per_worker: setup.threads_per_worker as usize,
            in_flight: setup.in_flight as usize,
            merge_gap: self.workspace.merge_gap,
            cold: self.report.0.cases[case].cache == "cold",
            stop: &self.spec.stop,
        };
        let Started { kind, environment, reader } = &mut self.readers[setup.reader];
        match reader.get_or_insert_with(|| kind.start(environment.as_ref(), self.spec)) {
            Ok(reader) => with(&mut **reader, &trial),
            Err(error) => Err(error.clone()),
        }
    }

    /// Starts the readers of these cases, and skips what they cannot do. A reader that lacks
    /// something ends the run, unless its environment was ours to build: then its cases fail.
    pub(crate) fn admit(&mut self, cases: &[usize]) -> Result<()> {
        for &case in cases {
            let Started { kind, environment, reader } = &self.readers[self.setups[case].reader];
            let ours = matches!(environment, Some(Environment { origin: Origin::Requirements { .. }, .. }));
            if let (None, Some(Environment { name, .. })) = (reader, environment) {
                let doing = format!("starting {kind} in {name}");
                self.emit(Event::Preparing(&doing));
            }
            match self.with_trial(case, None, |reader, trial| reader.admit(trial)) {
                Err(error)
                    if error.kind() == ErrorKind::Unsupported || (ours && error.kind() != ErrorKind::Interrupted) =>
                {
                    self.give_up(case, &error);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Skips those of these cases that their reader cannot run, for whatever reason.
    pub(crate) fn admit_or_skip(&mut self, cases: &[usize]) -> Result<()> {
        for &case in cases {
            match self.admit(&[case]) {
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    self.give_up(case, &Error::new(ErrorKind::Unsupported, error.one_line()));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Lets go of readers that have no case left, so that their processes end.
    pub(crate) fn dismiss_idle_readers(&mut self) {
        let busy: Vec<usize> = self.live().into_iter().map(|case| self.setups[case].reader).collect();
        (0..self.readers.len())
            .filter(|reader| !busy.contains(reader))
            .for_each(|reader| self.readers[reader].reader = None);
    }
}
