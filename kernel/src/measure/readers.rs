//! The readers of a run, each started when it is first needed.
//!
//! A **reader** is the library or the code whose reads are timed, such as h5py or our native one.

use crate::Result;
use crate::plan::PlannedReader;
use crate::reader::{Reader, ReaderContext};

/// The readers that have been started. Dropping one ends its processes.
#[derive(Default)]
pub(crate) struct RunningReaders {
    /// The settings that every reader is started with.
    pub(super) context: ReaderContext,
    /// Each reader, or the error with which it failed to start.
    pub(super) started: Vec<(PlannedReader, Result<Box<dyn Reader>>)>,
}

impl RunningReaders {
    /// Returns a running reader, and starts it if this is its first use. A reader that has failed
    /// to start is not tried again: the same error is returned each time.
    pub(super) fn get(&mut self, reader: &PlannedReader) -> Result<&mut dyn Reader> {
        let known = self.started.iter().position(|(known, _)| known == reader);
        let index = known.unwrap_or(self.started.len());
        if known.is_none() {
            let running = reader
                .name
                .start(reader.environment.as_ref(), &self.context);
            self.started.push((reader.clone(), running));
        }
        match &mut self.started[index].1 {
            Ok(reader) => Ok(&mut **reader),
            Err(error) => Err(error.clone()),
        }
    }

    /// Moves all started readers out of `other` and into `self`. `tune` times one array after
    /// another, and passes the readers on so that their processes need not start again.
    pub(crate) fn take_from(&mut self, other: &mut Self) {
        self.started.append(&mut other.started);
    }
}
