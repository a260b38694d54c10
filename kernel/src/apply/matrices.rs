//! Matrices that change their encoding. They are read before OUTPUT is begun, since only then is it
//! known how long their new arrays are.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use chunkbench_model::dataset::{Dataset, NodeKind};
use chunkbench_model::layout::Encoding;

use super::job::Job;
use super::progress::{Meter, READING};
use crate::Result;
use crate::format::shown;
use crate::rewrite::new_array;
use crate::source::{Data, DenseSource, Source};

/// The values of new stored arrays, by their paths.
pub(super) type Staged = HashMap<String, Arc<dyn DenseSource>>;

/// The work of [`stage`].
pub(super) fn work(job: &Job) -> u64 {
    job.target.reencodings().map(|change| change.array.bytes.saturating_mul(READING)).fold(0, u64::saturating_add)
}

/// Reads those matrices into scratch, and gives the dataset with the true lengths of their new arrays.
pub(super) fn stage<'a>(job: &'a Job, meter: &Meter) -> Result<(Cow<'a, Dataset>, Staged)> {
    let (workspace, mut staged, mut layouts) = (&job.workspace, Staged::new(), HashMap::new());
    for change in job.target.reencodings() {
        let path = &change.array.path;
        let _stage = meter.stage(format!("reading {}", shown(path)), change.array.bytes.saturating_mul(READING));
        let source = match change.array.layout.encoding {
            Encoding::Dense => Source::Dense(job.source.numbers(path)?),
            _ => Source::Sparse(job.source.matrix(path)?),
        };
        let (data, parts) = (Data::new(source, &workspace.stop), change.parts.iter().cloned());
        match change.new.encoding.major() {
            Some(major) => {
                staged.extend(parts.clone().zip(data.compressed(major, workspace)?));
                layouts.extend(parts.map(|part| (part, &change.new)));
            }
            None => staged.extend(parts.zip([data.decoded(workspace)?.dense()])),
        }
    }
    if layouts.is_empty() {
        return Ok((Cow::Borrowed(&job.target.dataset), staged));
    }
    let mut dataset = job.target.dataset.clone();
    for node in &mut dataset.nodes {
        if let (Some(layout), NodeKind::Array(array)) = (layouts.get(&node.path), &mut node.kind) {
            let source = &staged[&node.path];
            **array = new_array(source.shape(), source.dtype(), layout.of_part(source.shape()[0]));
        }
    }
    Ok((Cow::Owned(dataset), staged))
}
