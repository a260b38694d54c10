//! Writes whole copies of the user's dataset in other layouts, for their command to run on. The
//! copies lie under a scratch prefix, which is removed at the end however the work ends.

use std::time::Instant;

use chunkbench_dataset::apply::{Applied, ApplyAttempt, ApplyRequest};
use chunkbench_storage::store::child;

use crate::measure::report::Event;
use crate::measure::stores::RunStore;
use crate::{Error, Result, Stop};

/// A copy of the whole dataset that has been written.
pub(crate) struct WholeCopy {
    /// Its path or URL.
    pub(crate) address: String,
    /// What was written: the new layouts and the size.
    pub(crate) applied: Applied,
    /// The seconds that writing took.
    pub(crate) write_s: f64,
    /// The key of the folder that holds it, and nothing else.
    folder: String,
}

/// A scratch prefix in one store, which holds whole copies.
pub(crate) struct ScratchCopies {
    pub(crate) store: RunStore,
    /// How many copies have been begun. Each lies in a folder that is named by its number.
    begun: usize,
}

impl ScratchCopies {
    /// Claims a scratch prefix in `store` for the run with this ID.
    pub(crate) fn claim(
        mut store: RunStore,
        run_id: &str,
        stop: &Stop,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self> {
        store.claim(run_id, stop, on_event)?;
        Ok(Self { store, begun: 0 })
    }

    /// Writes the dataset as `request` asks, but under the file name `name` in the scratch prefix.
    /// The copy is not read back, since the command's own output is compared instead.
    pub(crate) fn write(&mut self, request: &ApplyRequest, name: &str) -> Result<WholeCopy> {
        let Some((store, prefix)) = self.store.scratch() else {
            return Err(
                Error::invalid("copies for a command cannot be kept in --work-dir")
                    .with_fix("give the folder with --store"),
            );
        };
        let folder = child(prefix, &self.begun.to_string());
        self.begun += 1;
        let request = ApplyRequest {
            output: store.location(&child(&folder, name)),
            no_verify: true,
            ..request.clone()
        };
        let started = Instant::now();
        let applied = ApplyAttempt::begin(&request)?.finish(&|_| {})?;
        Ok(WholeCopy {
            address: request.output,
            applied,
            write_s: started.elapsed().as_secs_f64(),
            folder,
        })
    }

    /// Deletes one copy, to make room for another.
    pub(crate) fn remove(&self, copy: &WholeCopy) -> Result<()> {
        self.store.store.delete(&copy.folder)
    }

    /// Deletes all copies. A failure does not affect the result, and is only a warning.
    pub(crate) fn release(mut self, on_event: &mut dyn FnMut(Event)) {
        if let Err(error) = self.store.release() {
            on_event(Event::Warning(&error.to_string()));
        }
    }
}
