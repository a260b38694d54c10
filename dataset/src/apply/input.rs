//! INPUT while `apply` works on it: whether it has changed, and whether OUTPUT would overlap it.
//!
//! With `--concat`, INPUT is a *join*: all files in a folder, or all that match a glob, read as one
//! dataset.

use std::sync::{Arc, OnceLock};

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::workspace::Workspace;

use super::snapshot::Snapshot;
use crate::contents::DatasetContents;
use crate::open::{self, Dataset, DatasetAddress, lies_in};
use crate::{Error, Result, Stop};

/// INPUT, with the state in which its files were when it was first read.
pub(crate) struct WatchedInput {
    pub(crate) dataset: Dataset,
    /// The state of the files, taken before the first byte was read.
    at_opening: OnceLock<Snapshot>,
}

/// Adds to a snapshot the files outside INPUT that hold some of its values, such as the sources of
/// an HDF5 virtual dataset.
fn with_sources(mut snapshot: Snapshot, input: &dyn DatasetContents) -> Snapshot {
    for path in input.source_files() {
        snapshot.add_path(&path.to_string_lossy(), &path);
    }
    snapshot
}

impl WatchedInput {
    /// Finds INPUT's files, and reads nothing yet.
    pub(crate) fn new(address: &DatasetAddress, stop: &Stop) -> Result<Self> {
        let url = StoreUrl::of_dataset(&address.url);
        let dataset =
            Dataset::open(address, stop).map_err(|error| error.within(url.safe_name("INPUT")))?;
        Ok(Self {
            dataset,
            at_opening: OnceLock::new(),
        })
    }

    /// Reads INPUT's metadata. The first call notes the state of the files before it does so.
    pub(super) fn contents(&self, workspace: &Workspace) -> Result<Arc<dyn DatasetContents>> {
        let name_input = |error: Error| error.within(self.dataset.url().safe_name("INPUT"));
        if self.at_opening.get().is_some() {
            return self.dataset.contents(workspace).map_err(name_input);
        }
        let before = Snapshot::of(&self.dataset).map_err(name_input)?;
        let contents = self.dataset.contents(workspace).map_err(name_input)?;
        self.at_opening
            .get_or_init(|| with_sources(before, &*contents));
        Ok(contents)
    }

    /// Notes the state of the files, for a caller that reads them by itself.
    pub(crate) fn note_state(&self) -> Result<()> {
        let before = Snapshot::of(&self.dataset)?;
        self.at_opening.get_or_init(|| before);
        Ok(())
    }

    /// Returns whether the files have changed since [`Self::note_state`].
    pub(crate) fn files_have_changed(&self) -> Result<bool> {
        Ok(Snapshot::of(&self.dataset)?.version != self.at_opening().version)
    }

    /// Returns the state of INPUT's files when they were first read. Panics unless
    /// [`Self::contents`] has been called.
    pub(super) fn at_opening(&self) -> Snapshot {
        *self.at_opening.get().expect("a job opens its INPUT")
    }

    /// Returns whether any of INPUT's files has changed since it was first read. A join has also
    /// changed if it has gained or lost a file. `opened` is what [`Self::contents`] returned.
    pub(super) fn has_changed(
        &self,
        opened: &dyn DatasetContents,
        workspace: &Workspace,
    ) -> Result<bool> {
        let now = match self.dataset.address.joining.concat {
            Some(_) => Snapshot::of(&Dataset::open(&self.dataset.address, &workspace.stop)?)?,
            None => Snapshot::of(&self.dataset)?,
        };
        Ok(with_sources(now, opened).version != self.at_opening().version)
    }

    /// Returns the addresses of INPUT's files. For a join it adds their folder, since a new file
    /// there would become part of INPUT.
    fn addresses(&self) -> impl Iterator<Item = StoreUrl> {
        let address = &self.dataset.address;
        let folders = address.joining.concat.iter().flat_map(|_| address.urls());
        self.dataset.file_urls().chain(folders)
    }

    /// Fails if writing at an address would change INPUT. `what` names the address for the error.
    pub(crate) fn check_outside(&self, address: &StoreUrl, what: &str) -> Result<()> {
        self.addresses()
            .try_for_each(|input| open::check_outside(address, &input, what))
    }

    /// Fails if INPUT lies inside `location`, which is OUTPUT or the folder of our working files.
    pub(super) fn check_not_in(&self, location: &str) -> Result<()> {
        if self
            .addresses()
            .any(|input| lies_in(&input, &StoreUrl::of_dataset(location)))
        {
            return Err(Error::invalid(format!(
                "INPUT lies in {location}, where OUTPUT is written"
            ))
            .with_fix("choose another OUTPUT"));
        }
        Ok(())
    }
}
