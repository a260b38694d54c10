//! Converting the matrices that change their encoding between dense, CSR and CSC.
//!
//! A matrix's *parts* are the stored arrays that hold it: `data`, `indices` and `indptr`, or one
//! dense array. The lengths of the new parts are known only after the conversion, and OUTPUT's
//! metadata needs them. So each matrix is *staged* first: it is converted into temporary storage,
//! from which OUTPUT is written later.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use chunkbench_model::dataset::{DatasetMeta, NodeKind};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::shown;

use super::change::LayoutChange;
use super::job::ApplyJob;
use super::progress::{ProgressMeter, READING};
use crate::Result;
use crate::rewrite::new_array;
use crate::values::{
    self, ArrayValues, DenseSource, KnownDigest, KnownDigests, SummingMatrix, ValueSource,
};

/// The values of the converted matrices' parts, by the parts' paths.
pub(super) type StagedParts = HashMap<String, Arc<dyn DenseSource>>;

/// Converts a matrix, and returns the values of its parts in the new encoding. `digests` gets the
/// matrix's digest, if that is taken on the way.
fn convert(
    job: &ApplyJob,
    change: &LayoutChange,
    digests: &mut Option<KnownDigests>,
) -> Result<Vec<Arc<dyn DenseSource>>> {
    let matrix = &change.array;
    let workspace = &job.workspace;
    if values::is_large_matrix(matrix, workspace.memory) {
        return values::reencode(
            matrix,
            &|path| job.translated.numbers(path),
            change.new.encoding,
            workspace,
        );
    }
    let convert = |source: ValueSource| {
        let data = ArrayValues::new(source, &workspace.stop);
        // A sparse encoding has a major axis: 0 for CSR, and 1 for CSC.
        Ok(match change.new.encoding.major() {
            Some(major) => data.compressed(major, workspace)?.into(),
            None => vec![data.decoded(workspace)?.dense()],
        })
    };
    if matrix.layout.encoding == Encoding::Dense {
        return convert(ValueSource::Dense(job.translated.numbers(&matrix.path)?));
    }
    let sparse = job.translated.matrix(&matrix.path)?;
    let Some(digests) = digests else {
        return convert(ValueSource::Sparse(sparse));
    };
    let summing = Arc::new(SummingMatrix::new(sparse, workspace.pool.clone()));
    let parts = convert(ValueSource::Sparse(summing.clone()))?;
    if let Some(digest) = summing.digest() {
        digests.insert(matrix.path.clone(), KnownDigest::Values(digest));
    }
    Ok(parts)
}

/// Converts all matrices that change their encoding. It returns OUTPUT's metadata with the true
/// lengths of their parts, and the values of those parts.
pub(super) fn convert_all<'a>(
    job: &'a ApplyJob,
    meter: &ProgressMeter,
    digests: &mut Option<KnownDigests>,
) -> Result<(Cow<'a, DatasetMeta>, StagedParts)> {
    let mut staged = StagedParts::new();
    // The layout of each sparse part, by its path.
    let mut layouts = HashMap::new();
    for change in job.target.reencodings() {
        let path = &change.array.path;
        let _stage = meter.stage(
            format!("reading {}", shown(path)),
            change.array.bytes.saturating_mul(READING),
        );
        let values = convert(job, change, digests)?;
        staged.extend(change.parts.iter().cloned().zip(values));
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
            // anndata appends to a matrix by resizing its parts, so they get no limit.
            if array.layout.format.features().max_shape && array.layout.chunks.is_some() {
                array.max_shape = Some(Dims::from_elem(u64::MAX, 1));
            }
        }
    }
    Ok((Cow::Owned(dataset), staged))
}
