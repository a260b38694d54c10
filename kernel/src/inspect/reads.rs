//! What workloads would read of an array, by arithmetic on its metadata.

use chunkbench_dataset::convention::DatasetFile;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::volume;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::Workload;
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::workspace::DEFAULT_MERGE_GAP;
use serde::Serialize;

use super::entry::{Entry, Numbers};
use crate::cost::{self, Cost, Imagined};
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result};

/// The chunks whose requests are planned one by one.
const EFFORT: u64 = 1 << 14;

/// What `native` would read for one workload, with the default read chunks.
#[derive(Debug, Default, Serialize)]
pub struct Reads {
    /// The array's path.
    pub array: String,
    /// The workload, without its weight.
    pub workload: String,
    /// Store reads, those of indexes included.
    pub requests: Option<u64>,
    /// The bytes that they bring.
    pub bytes_read: Option<u64>,
    /// The uncompressed size of the stored values that the workload selects.
    pub selected_bytes: Option<u64>,
    /// The uncompressed size of all that is read to get those.
    pub decoded_bytes: Option<u64>,
    /// `decoded_bytes` over `selected_bytes`.
    pub amplification: Option<f64>,
    /// Why it has no figures.
    pub skipped: Option<String>,
}

/// The workloads that were given, on the array that `run` would choose.
pub(super) fn all(
    spec: &Spec,
    input: &DatasetFile,
    asked: Option<&str>,
    arrays: &[Entry],
) -> Result<Vec<Reads>> {
    if spec.workloads.given.is_empty() {
        return Ok(Vec::new());
    }
    let path = input
        .choose(asked)
        .map_err(|error| error.within("--workloads needs one array"))?
        .0
        .path;
    let array = arrays.iter().find(|array| array.path == path);
    let reads = |(workload, _): &(Workload, f64)| {
        let named = Reads {
            array: path.clone(),
            workload: workload.to_string(),
            ..Reads::default()
        };
        let cost = match count(spec, array, workload) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return Ok(Reads {
                    skipped: Some(error.one_line()),
                    ..named
                });
            }
            cost => cost?,
        };
        let whole = |figure: f64| Some(figure.round() as u64);
        Ok(Reads {
            requests: whole(cost.all_requests()),
            bytes_read: whole(cost.all_bytes()),
            selected_bytes: whole(cost.wanted_bytes),
            decoded_bytes: whole(cost.decoded_bytes),
            amplification: (cost.wanted_bytes > 0.0)
                .then(|| cost.decoded_bytes / cost.wanted_bytes),
            ..named
        })
    };
    spec.workloads
        .by_position(&input.axes(&path))?
        .iter()
        .map(reads)
        .collect()
}

fn count(spec: &Spec, array: Option<&Entry>, workload: &Workload) -> Result<Cost> {
    let skip = |why: &str| Err(Error::new(ErrorKind::Unsupported, why));
    let Some(
        array @ Entry {
            shape: Some(shape),
            numbers: Some(numbers),
            ..
        },
    ) = array
    else {
        return skip("the array stores no values that can be read");
    };
    let layout = &numbers.layout;
    let lines = layout.encoding.major().map_or(1, |major| shape[major]);
    if matches!(workload, Workload::Call(..)) {
        return skip("only running the function shows what it reads");
    } else if workload.writes() {
        return skip("it reads nothing: `run` measures what it writes");
    } else if lines > MAX_LENGTH {
        return skip("the sparse matrix is too long to be read");
    }
    let job = spec.workloads.job(workload, shape)?;
    // `indptr` is data, so the values are taken to be spread evenly.
    let pointer =
        |line: u64| (u128::from(line) * u128::from(numbers.extent[0]) / u128::from(lines)) as u64;
    let imagined = Imagined {
        layout,
        shape,
        dtype: numbers.dtype,
        share: share(array, numbers),
        pointer: &pointer,
        merge_gap: DEFAULT_MERGE_GAP,
        merges_in_shards: spec.data.input.as_ref().is_some_and(StoreUrl::is_remote),
        effort: EFFORT,
        stop: &spec.stop,
    };
    Ok(cost::steps(&imagined, &job, &layout.default_block(shape))
        .into_iter()
        .sum())
}

/// A chunk's mean stored size over its decoded size, or 1 if that is not known.
fn share(
    array: &Entry,
    Numbers {
        layout,
        extent,
        dtype,
    }: &Numbers,
) -> f64 {
    let (Some(chunks), Some(stored), false) =
        (&layout.chunks, array.stored_bytes, layout.codec.is_none())
    else {
        return 1.0;
    };
    let index_size =
        array.stored_values.map_or(
            0,
            |values| if i32::try_from(values).is_ok() { 4 } else { 8 },
        );
    let values = volume(&grid_shape(extent, chunks)) as f64 * volume(chunks) as f64;
    stored as f64 / (values * (dtype.size() + index_size) as f64)
}
