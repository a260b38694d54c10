//! Matrices that change their encoding. They are read before OUTPUT is begun, since only then is it
//! known how long their new arrays are.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use chunkbench_model::dataset::{DatasetMeta, NodeKind};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::shown;

use super::job::Job;
use super::progress::{Meter, READING};
use super::target::Change;
use crate::Result;
use crate::rewrite::new_array;
use crate::source::{self, Data, DenseSource, Source};

/// The values of new stored arrays, by their paths.
pub(super) type Staged = HashMap<String, Arc<dyn DenseSource>>;

/// The work of [`stage`].
pub(super) fn work(job: &Job) -> u64 {
    job.target
        .reencodings()
        .map(|change| change.array.bytes.saturating_mul(READING))
        .fold(0, u64::saturating_add)
}

/// The stored arrays of a matrix in its new encoding.
fn new_parts(job: &Job, change: &Change) -> Result<Vec<Arc<dyn DenseSource>>> {
    let matrix = &change.array;
    let workspace = &job.workspace;
    if source::is_large_matrix(matrix, workspace.memory) {
        return source::reencode(
            matrix,
            &|path| job.source.numbers(path),
            change.new.encoding,
            workspace,
        );
    }
    let source = match matrix.layout.encoding {
        Encoding::Dense => Source::Dense(job.source.numbers(&matrix.path)?),
        _ => Source::Sparse(job.source.matrix(&matrix.path)?),
    };
    let data = Data::new(source, &workspace.stop);
    Ok(match change.new.encoding.major() {
        Some(major) => data.compressed(major, workspace)?.into(),
        None => vec![data.decoded(workspace)?.dense()],
    })
}

/// Reads those matrices into scratch, and gives the dataset with the true lengths of their new arrays.
pub(super) fn stage<'a>(job: &'a Job, meter: &Meter) -> Result<(Cow<'a, DatasetMeta>, Staged)> {
    let mut staged = Staged::new();
    let mut layouts = HashMap::new();
    for change in job.target.reencodings() {
        let path = &change.array.path;
        let _stage = meter.stage(
            format!("reading {}", shown(path)),
            change.array.bytes.saturating_mul(READING),
        );
        staged.extend(change.parts.iter().cloned().zip(new_parts(job, change)?));
        if change.new.encoding != Encoding::Dense {
            layouts.extend(change.parts.iter().map(|part| (part.clone(), &change.new)));
        }
    }
    if layouts.is_empty() {
        return Ok((Cow::Borrowed(&job.target.dataset), staged));
    }
    let mut dataset = job.target.dataset.clone();
    for node in &mut dataset.nodes {
        if let (Some(layout), NodeKind::Array(array)) = (layouts.get(&node.path), &mut node.kind) {
            let source = &staged[&node.path];
            **array = new_array(
                source.shape(),
                source.dtype(),
                layout.of_part(source.shape()[0]),
            );
            // anndata appends to a matrix by resizing its parts.
            if array.layout.format.features().max_shape && array.layout.chunks.is_some() {
                array.max_shape = Some(Dims::from_elem(u64::MAX, 1));
            }
        }
    }
    Ok((Cow::Owned(dataset), staged))
}
