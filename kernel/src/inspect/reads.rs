//! Predicts for `inspect --workloads` how much each workload would read, by arithmetic on the
//! array's metadata.
//!
//! A *workload* is a pattern of reads, such as a sum over the whole array. A `Spec` holds the
//! settings that the user gave. *Read chunks* are the parts of the array that single read calls ask
//! for.

use chunkbench_dataset::convention::DatasetFile;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::volume;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::workspace::DEFAULT_MERGE_GAP;
use serde::Serialize;

use super::entry::{InspectedItem, NumericArray};
use crate::cost::{self, Cost, ModelledArray};
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result};

/// For how many chunks the prediction works out the exact requests. The requests for further chunks
/// are extrapolated, so that a huge array does not take long.
const EFFORT: u64 = 1 << 14;

/// The predicted reads of one workload, by our own reader `native` with the default read chunks.
#[derive(Debug, Default, Serialize)]
pub struct PredictedReads {
    /// The array's path.
    pub array: String,
    /// The workload, without its weight.
    pub workload: String,
    /// The number of requests to the store, including those for chunk indexes.
    pub requests: Option<u64>,
    /// The bytes that these requests return.
    pub bytes_read: Option<u64>,
    /// The uncompressed size of the stored values that the workload selects.
    pub selected_bytes: Option<u64>,
    /// The uncompressed size of all that must be read to get the selected values.
    pub decoded_bytes: Option<u64>,
    /// `decoded_bytes` divided by `selected_bytes`.
    pub amplification: Option<f64>,
    /// Why there is no prediction, if there is none.
    pub skipped: Option<String>,
}

/// Predicts the reads of each workload that was given. They are made on the array `asked`, which
/// `--array` names, or else on the array that `run` would choose.
pub(super) fn all(
    spec: &Spec,
    input: &DatasetFile,
    asked: Option<&str>,
    arrays: &[InspectedItem],
) -> Result<Vec<PredictedReads>> {
    if spec.workloads.given.is_empty() {
        return Ok(Vec::new());
    }
    let (chosen, _) = input
        .choose(asked)
        .map_err(|error| error.within("--workloads needs one array"))?;
    let path = chosen.path;
    let array = arrays.iter().find(|array| array.path == path);
    let rounded = |figure: f64| Some(figure.round() as u64);
    let mut predictions = Vec::new();
    for (workload, _) in spec.workloads.by_position(&input.axes(&path))? {
        let mut reads = PredictedReads {
            array: path.clone(),
            workload: workload.to_string(),
            ..PredictedReads::default()
        };
        match predict(spec, array, &workload) {
            Ok(cost) => {
                reads.requests = rounded(cost.all_requests());
                reads.bytes_read = rounded(cost.all_bytes());
                reads.selected_bytes = rounded(cost.wanted_bytes);
                reads.decoded_bytes = rounded(cost.decoded_bytes);
                if cost.wanted_bytes > 0.0 {
                    reads.amplification = Some(cost.decoded_bytes / cost.wanted_bytes);
                }
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                reads.skipped = Some(error.one_line());
            }
            Err(error) => return Err(error),
        }
        predictions.push(reads);
    }
    Ok(predictions)
}

/// Returns the cost of one workload. Fails as unsupported if it cannot be predicted.
fn predict(spec: &Spec, array: Option<&InspectedItem>, workload: &Workload) -> Result<Cost> {
    let skip = |why: &str| Err(Error::new(ErrorKind::Unsupported, why));
    let Some(
        array @ InspectedItem {
            shape: Some(shape),
            numbers: Some(numbers),
            ..
        },
    ) = array
    else {
        return skip("the array stores no values that can be read");
    };
    let layout = &numbers.layout;
    // The rows of CSR, or the columns of CSC. A dense array does not use this number.
    let lines = layout.encoding.major().map_or(1, |major| shape[major]);
    if matches!(workload, Workload::Call(..)) {
        return skip("only running the function shows what it reads");
    } else if workload.writes() {
        return skip("it reads nothing: `run` measures what it writes");
    } else if lines > MAX_LENGTH {
        return skip("the sparse matrix is too long to be read");
    }
    let job = spec.workloads.job(workload, shape)?;
    // `pointer` imitates `indptr`: it returns how many values are stored before a row of CSR, or a
    // column of CSC. `inspect` reads no values, so it assumes that all rows or columns are equally
    // full.
    let pointer =
        |line: u64| (u128::from(line) * u128::from(numbers.extent[0]) / u128::from(lines)) as u64;
    let modelled = ModelledArray {
        layout,
        shape,
        dtype: numbers.dtype,
        share: stored_share(array, numbers),
        pointer: &pointer,
        merge_gap: DEFAULT_MERGE_GAP,
        merges_in_shards: spec.data.input.as_ref().is_some_and(StoreUrl::is_remote),
        effort: EFFORT,
        stop: &spec.stop,
    };
    let costs = cost::steps(&modelled, &job, &layout.default_block(shape));
    Ok(costs.into_iter().sum())
}

/// Returns a chunk's mean stored size divided by its decoded size, such as 0.25 if compression
/// saves three quarters. Returns 1 if there is no codec, or if the size is not known.
fn stored_share(array: &InspectedItem, numbers: &NumericArray) -> f64 {
    let NumericArray {
        layout,
        extent,
        dtype,
    } = numbers;
    if layout.codec.is_none() {
        return 1.0;
    }
    let (Some(chunks), Some(stored)) = (&layout.chunks, array.stored_bytes) else {
        return 1.0;
    };
    // The stored size of a sparse matrix includes an index for each value. An index is taken to
    // have 4 bytes, or 8 if the number of values does not fit in an `i32`.
    let index_size = match array.stored_values {
        None => 0,
        Some(values) if i32::try_from(values).is_ok() => 4,
        Some(_) => 8,
    };
    let values = volume(&grid_shape(extent, chunks)) as f64 * volume(chunks) as f64;
    stored as f64 / (values * (dtype.size() + index_size) as f64)
}
