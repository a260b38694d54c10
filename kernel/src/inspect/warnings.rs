//! What is wrong with a layout, and the command that finds a better one.
//!
//! `--strict` fails a pipeline on any of these, so each fires only where it costs a reader much.

use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::MAX_CHUNK_BYTES;
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::text::{flag_words, path_word};
use chunkbench_model::units::{KIB, MIB, count, size};
use serde::Serialize;

use super::Inspection;
use super::entry::{Entry, Numbers};
use super::view::Consolidation;
use crate::spec::Spec;

/// A smaller array is an annotation, unless it is the largest that there is.
const ANNOTATION_BYTES: u64 = MIB;
const TINY_CHUNK_BYTES: u64 = 16 * KIB;
const MANY_CHUNKS: u64 = 500;
const HUGE_CHUNK_BYTES: u64 = 128 * MIB;
const SMALL_OBJECT_BYTES: u64 = MIB;
const MANY_SHARDS: u64 = 100;
const HUGE_SHARD_BYTES: u64 = 512 * MIB;
const MANY_SMALL_OBJECTS: u64 = 10_000;
const MANY_OBJECTS: u64 = 100_000;
/// Objects of this size are many only because the array is large.
const LARGE_OBJECT_BYTES: u64 = 64 * MIB;
/// At 30 ms each, this many requests take a second.
const SCATTERED_ON_S3: u64 = 32;
/// A disk hardly minds, so there only a file that would be very slow once published is named.
const SCATTERED_ON_DISK: u64 = 200;

/// Every value that [`Warning::code`] may have.
pub const WARNING_CODES: [&str; 14] = [
    "tiny-chunks",
    "huge-chunks",
    "codec-limit",
    "small-shards",
    "huge-shards",
    "too-many-objects",
    "unconsolidated-metadata",
    "scattered-metadata",
    "unreadable",
    "mismatched-axis",
    "short-variable",
    "high-amplification",
    "padded-chunks",
    "fragmented-coordinate",
];

/// One thing that is wrong.
#[derive(Debug, Serialize)]
pub struct Warning {
    /// A fixed name, such as `tiny-chunks`.
    pub code: &'static str,
    /// The array's path, or `None` if it is about all of INPUT.
    pub array: Option<String>,
    /// What is wrong, and what it costs.
    pub reason: String,
    /// A command to try, quoted for a POSIX shell. There is none if nothing can be measured.
    pub command: Option<String>,
}

/// `chunkbench VERB` on an array of INPUT, with the access that was given, and the workloads unless `flags` has some.
pub(super) fn command(spec: &Spec, verb: &str, array: &Entry, flags: &str) -> String {
    let input = spec.data.input.as_ref().map_or("", |input| input.as_str());
    let mut words = vec![format!("chunkbench {verb}")];
    words.push(path_word(input));
    words.extend(
        spec.data
            .concat
            .iter()
            .map(|axis| flag_words("concat", axis)),
    );
    words.extend((!array.path.is_empty()).then(|| flag_words("array", &array.path)));
    words.extend((!flags.is_empty()).then(|| flags.to_owned()));
    words.extend(
        spec.given("workloads")
            .iter()
            .filter(|_| !flags.contains("--workloads"))
            .map(|workload| flag_words("workloads", workload)),
    );
    words.extend(
        chunkbench_storage::store::Access::FLAGS
            .iter()
            .filter(|name| spec.is_on(name))
            .map(|name| format!("--{name}")),
    );
    words.join(" ")
}

/// `tune` on generated values, for an array whose own cannot be read.
fn stand_in(array: &Entry, Numbers { layout, dtype, .. }: &Numbers) -> String {
    let shape = array.shape.as_deref().unwrap_or_default();
    let density = array
        .stored_values
        .map(|values| (values as f64 / volume(shape) as f64).min(1.0));
    let density = density
        .map(|density| format!(" --density {density:.2e}"))
        .unwrap_or_default();
    format!(
        "chunkbench tune --shape {} --dtype {dtype}{density} --format {}",
        join(shape),
        layout.format
    )
}

pub(super) fn of_array(
    spec: &Spec,
    array: &Entry,
    numbers: &Numbers,
    one_file: bool,
) -> Vec<Warning> {
    let Numbers { layout, extent, .. } = numbers;
    let Some(chunks) = &layout.chunks else {
        return Vec::new();
    };
    let mut found = Vec::new();
    let mut warn = |code, reason, command| {
        found.push(Warning {
            code,
            array: Some(array.path.clone()),
            reason,
            command: Some(command),
        });
    };
    let tune = |flags| command(spec, "tune", array, flags);
    let cells = |lengths: &[u64]| volume(&grid_shape(extent, lengths));
    let named = |lengths: &[u64]| {
        join(lengths)
            + if array.stored_values.is_some() {
                " values"
            } else {
                ""
            }
    };

    let bytes = numbers.bytes(chunks);
    let held = format!("chunks of {} hold {}", named(chunks), size(bytes));
    if let Some(limit) = chunkbench_storage::codec::chunk_limit(&layout.codec, layout.format)
        .filter(|&limit| bytes > limit)
    {
        let (limit, codec) = (size(limit), &layout.codec);
        let reason =
            format!("{held}, over the {limit} that {codec} can compress, so writing one fails");
        warn("codec-limit", reason, stand_in(array, numbers));
    } else if bytes > HUGE_CHUNK_BYTES {
        let reason =
            format!("{held}, all of which most readers fetch and keep in memory to get one value");
        warn(
            "huge-chunks",
            reason,
            if bytes > MAX_CHUNK_BYTES {
                stand_in(array, numbers)
            } else {
                tune("")
            },
        );
    } else if bytes < TINY_CHUNK_BYTES && cells(chunks) >= MANY_CHUNKS {
        let many = count(cells(chunks));
        let reason = format!(
            "{held}, and there are {many}: finding and fetching each costs more than its values do"
        );
        warn("tiny-chunks", reason, tune(""));
    }

    if let Some(shards) = &layout.shards {
        let filled: Dims = shards
            .iter()
            .zip(extent)
            .map(|(&shard, &edge)| shard.min(edge))
            .collect();
        let bytes = numbers.bytes(&filled);
        let held = format!("shards of {} hold {}", named(shards), size(bytes));
        if bytes > HUGE_SHARD_BYTES {
            let reason = format!(
                "{held}: a writer, or a reader of whole shards, needs a multiple of that in memory for each worker"
            );
            warn("huge-shards", reason, tune("--max-memory 1GiB"));
        } else if bytes < SMALL_OBJECT_BYTES && cells(shards) >= MANY_SHARDS {
            let many = count(cells(shards));
            let reason = format!(
                "{held}, so there are still {many} files, and each has an index to read first"
            );
            warn("small-shards", reason, tune(""));
        }
    }

    let object = layout.shards.as_ref().unwrap_or(chunks);
    let too_many = match array.objects.zip(array.stored_bytes) {
        Some((objects, bytes))
            if objects >= MANY_SMALL_OBJECTS && bytes / objects < SMALL_OBJECT_BYTES =>
        {
            Some(crowd(objects, bytes))
        }
        _ => (cells(object) > MANY_OBJECTS && numbers.bytes(object) < LARGE_OBJECT_BYTES).then(
            || {
                format!(
                    "written in full it has {} objects{SLOW_TO_HANDLE}",
                    count(cells(object))
                )
            },
        ),
    };
    if let Some(reason) = too_many.filter(|_| !one_file) {
        // Only Zarr v3 can put many chunks into one object.
        warn(
            "too-many-objects",
            reason,
            tune(if layout.format.features().shards {
                ""
            } else {
                "--format zarr2 zarr3"
            }),
        );
    }
    found
}

const SLOW_TO_HANDLE: &str =
    ", which are slow to list, copy and delete, and each takes a request to read";

fn crowd(objects: u64, bytes: u64) -> String {
    format!(
        "it has {} objects of {} on average{SLOW_TO_HANDLE}",
        count(objects),
        size(bytes / objects)
    )
}

/// Every warning. `consolidation` is given for a Zarr group that is no zip.
pub(super) fn all(
    spec: &Spec,
    inspection: &Inspection,
    consolidation: Option<Consolidation>,
    remote: bool,
) -> Vec<Warning> {
    let weight = |numbers: &Numbers| numbers.bytes(&numbers.extent);
    let measurable = || {
        inspection
            .arrays
            .iter()
            .filter_map(|array| Some((array, array.numbers.as_ref()?)))
    };
    let largest = measurable()
        .rev()
        .max_by_key(|(_, numbers)| weight(numbers))
        .map(|(array, _)| array);
    let one_file = inspection.zipped || inspection.format.features().one_file;
    let mut found: Vec<Warning> = measurable()
        .filter(|&(array, numbers)| {
            weight(numbers) >= ANNOTATION_BYTES
                || largest.is_some_and(|main| main.path == array.path)
        })
        .flat_map(|(array, numbers)| of_array(spec, array, numbers, one_file))
        .collect();
    found.extend(inspection.arrays.iter().filter_map(|array| {
        let reason = array.error.clone()?;
        Some(Warning {
            code: "unreadable",
            array: Some(array.path.clone()),
            reason,
            command: None,
        })
    }));

    let crowded = found
        .iter()
        .any(|warning| warning.code == "too-many-objects");
    let mut warn = |code, reason, verb, flags| {
        found.push(Warning {
            code,
            array: None,
            reason,
            command: largest.map(|array| command(spec, verb, array, flags)),
        });
    };
    if let Some((objects, bytes)) = inspection.objects.zip(inspection.stored_bytes)
        && objects >= MANY_OBJECTS
        && bytes / objects < SMALL_OBJECT_BYTES
        && !crowded
    {
        warn(
            "too-many-objects",
            crowd(objects, bytes),
            "tune",
            "--format zarr3",
        );
    }
    let unconsolidated = match consolidation.filter(|_| remote) {
        Some(Consolidation::Missing) => Some(
            "it has no consolidated metadata, so a reader lists each group and sends requests for each array",
        ),
        Some(Consolidation::Stale) => Some(
            "its consolidated metadata lacks some arrays or groups, which readers will not see",
        ),
        _ => None,
    };
    if let Some(what) = unconsolidated {
        let flags = if spec.data.concat.is_some() {
            ""
        } else {
            "--in-place"
        };
        warn(
            "unconsolidated-metadata",
            format!("{what}; zarr.consolidate_metadata writes it"),
            "run",
            flags,
        );
    }
    let most = if remote {
        SCATTERED_ON_S3
    } else {
        SCATTERED_ON_DISK
    };
    if let Some(places) = inspection.metadata_places.filter(|&places| places > most) {
        let reason = format!(
            "its metadata is scattered over {} places, and on S3 each is a request that waits for the one before; \
             large pages gather it",
            count(places)
        );
        warn(
            "scattered-metadata",
            reason,
            "run",
            "--hdf5-page none 8MiB --network cloud",
        );
    }
    found
}
