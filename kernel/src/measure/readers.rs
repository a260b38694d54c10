//! The readers of a run, each started when it is first needed.

use crate::Result;
use crate::plan::PlannedReader;
use crate::reader::{Reader, ReaderContext};

#[derive(Default)]
pub(crate) struct RunningReaders {
    context: ReaderContext,
    /// `Err` for one that could not be started.
    started: Vec<(PlannedReader, Result<Box<dyn Reader>>)>,
}

impl RunningReaders {
    pub(super) fn new(context: ReaderContext) -> Self {
        Self {
            context,
            started: Vec::new(),
        }
    }

    pub(super) fn is_started(&self, reader: &PlannedReader) -> bool {
        self.started.iter().any(|(known, _)| known == reader)
    }

    pub(super) fn get(&mut self, reader: &PlannedReader) -> Result<&mut dyn Reader> {
        let place = self
            .started
            .iter()
            .position(|(known, _)| known == reader)
            .unwrap_or_else(|| {
                self.started.push((
                    reader.clone(),
                    reader
                        .name
                        .start(reader.environment.as_ref(), &self.context),
                ));
                self.started.len() - 1
            });
        match &mut self.started[place].1 {
            Ok(reader) => Ok(&mut **reader),
            Err(error) => Err(error.clone()),
        }
    }

    /// Ends all readers but these, and so their processes.
    pub(super) fn keep_only(&mut self, readers: &[&PlannedReader]) {
        self.started.retain(|(reader, _)| readers.contains(&reader));
    }

    /// Takes over the readers that another session has started.
    pub(crate) fn take_from(&mut self, other: &mut Self) {
        self.started.append(&mut other.started);
    }
}
