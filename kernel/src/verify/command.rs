//! `verify` as the command line calls it: from two addresses to what differs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::array::Fetcher;
use chunkbench_storage::store::{self, Access};
use chunkbench_storage::workspace::Workspace;

use super::readers_view::compare_as_read;
use super::{Difference, Opinion, Original, SIDES, SecondJudge, arrays_if_unlisted, total_bytes};
use crate::contents::{Contents, StoredContents, concat, concat_members};
use crate::convention::Input;
use crate::spec::Spec;
use crate::{Result, Stop};

/// What to compare, and with what means. `None` stands for the default.
#[derive(Clone, Debug, Default)]
pub struct Verification {
    /// The addresses of OLD and NEW.
    pub datasets: [String; 2],
    /// The axis along which the files at OLD are joined, if it is a folder or a glob of them.
    pub concat: Option<String>,
    /// The memory for values, in bytes.
    pub max_memory: Option<u64>,
    /// The folder for temporary files. Only a huge sparse line that is unsorted, or many large shards' indexes, need any.
    pub work_dir: Option<PathBuf>,
    /// The threads that decode.
    pub workers: Option<usize>,
    /// The most requests at once.
    pub in_flight: Option<usize>,
    /// The Python in which the dataset's own library judges too, as `--python` takes it.
    pub python: Option<String>,
    /// Which credentials S3 may use.
    pub access: Access,
    /// Stops it early.
    pub stop: Stop,
}

/// What a comparison found.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// All that differs.
    pub differences: Vec<Difference>,
    /// What joining the files of OLD changed or left out.
    pub notes: Vec<String>,
    /// If a side could not be listed and so may hold more, the arrays that were compared.
    pub only_arrays: Option<Vec<String>>,
    /// What the dataset's own library says, if more than layouts differ and our own check found nothing.
    pub opinion: Option<Opinion>,
}

/// Compares two datasets. `progress` is told about how many bytes are done, and of how many.
pub fn verify(asked: &Verification, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Verdict> {
    let mut workspace = Workspace::new(&asked.work_dir.clone().unwrap_or_else(std::env::temp_dir), &asked.stop)?;
    workspace.pool = asked.workers.map_or(Ok(workspace.pool), Fetcher::pool)?;
    workspace.limit_memory(asked.max_memory);
    workspace.in_flight = asked.in_flight;
    let open = |side: usize| {
        let address = StoreUrl::of_dataset(&asked.datasets[side]);
        let opened = match asked.concat.as_ref().filter(|_| side == 0) {
            Some(axis) => concat(&address, axis, asked.access, &workspace),
            None => Input::open(&address, "", asked.access, &asked.stop)
                .and_then(|input| Ok(Arc::new(StoredContents::open(input, &workspace)?) as Arc<dyn Contents>)),
        };
        opened.map_err(|error| error.within(address.safe_name(SIDES[side])))
    };
    let (old, new) = (open(0)?, open(1)?);
    let (total, done) = (total_bytes(new.dataset()), AtomicU64::new(0));
    let notes = old.notes().to_vec();
    let only_arrays = arrays_if_unlisted(&*old).or_else(|| arrays_if_unlisted(&*new));
    let judge = start_judge(asked, &*old, &*new)?;
    let differences = compare_as_read(old, new, &workspace, &|more| {
        progress(done.fetch_add(more, Ordering::Relaxed).saturating_add(more).min(total), total);
    })?;
    let opinion = judge.filter(|_| differences.is_empty()).map(|judge| judge.opinion(&asked.stop)).transpose()?;
    Ok(Verdict { differences, notes, only_arrays, opinion })
}

fn start_judge(asked: &Verification, old: &dyn Contents, new: &dyn Contents) -> Result<Option<SecondJudge>> {
    let mut spec = Spec::default();
    if let Some(python) = &asked.python {
        spec.set("python", [python])?;
    }
    let [old_address, new_address] = [0, 1].map(|side| StoreUrl::of_dataset(&asked.datasets[side]));
    let place = |address: &StoreUrl| {
        let (parent, key) = address.split();
        store::open(&parent, asked.access, &asked.stop).map(|store| (store, key.to_owned()))
    };
    let axis = asked.concat.as_deref();
    if !SecondJudge::is_needed(old.dataset(), new.dataset(), axis) {
        return Ok(None);
    }
    let places = match axis {
        Some(_) => concat_members(&old_address, asked.access, &asked.stop)?,
        None => vec![place(&old_address)?],
    };
    let original = Original { dataset: old.dataset(), places, axis };
    let judge = SecondJudge::start(original, spec.reading.environments.first(), SIDES);
    judge.offer(place(&new_address)?);
    Ok(Some(judge))
}
