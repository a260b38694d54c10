//! The readers of a run, each started when it is first needed.

use std::collections::HashMap;

use crate::Result;
use crate::plan::Plan;
use crate::reader::{Reader, ReaderContext};

pub(super) struct RunningReaders {
    context: ReaderContext,
    /// By their places in the plan. `Err` for one that could not be started.
    started: HashMap<usize, Result<Box<dyn Reader>>>,
}

impl RunningReaders {
    pub(super) fn new(context: ReaderContext) -> Self {
        Self { context, started: HashMap::new() }
    }

    pub(super) fn is_started(&self, reader: usize) -> bool {
        self.started.contains_key(&reader)
    }

    pub(super) fn get(&mut self, plan: &Plan, reader: usize) -> Result<&mut dyn Reader> {
        let planned = &plan.readers[reader];
        match self
            .started
            .entry(reader)
            .or_insert_with(|| planned.name.start(planned.environment.as_ref(), &self.context))
        {
            Ok(reader) => Ok(&mut **reader),
            Err(error) => Err(error.clone()),
        }
    }

    /// Ends all readers but these, and so their processes.
    pub(super) fn keep_only(&mut self, readers: &[usize]) {
        self.started.retain(|reader, _| readers.contains(reader));
    }
}
