//! The warnings of `inspect` about the sizes of chunks and shards, the number of objects, and
//! metadata that is slow to read. Each comes with a command that finds a better layout.
//!
//! An *object* is one file of a store, such as a chunk or a shard of Zarr. `--strict` fails a
//! pipeline on any warning, so each is given only where it costs a reader much.
//!
//! INPUT is the dataset that the user names on the command line. A `Spec` holds the settings that
//! the user gave. A *measurable* array is one that `run` can time: it holds numbers, and its shape
//! is within our limits. HDF5 can gather its metadata in *pages* of a fixed size.

use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::MAX_CHUNK_BYTES;
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::text::flag_words;
use chunkbench_model::units::{KIB, MIB, count, size};
use chunkbench_storage::codec::chunk_limit;
use chunkbench_storage::store::Access;
use serde::Serialize;

use super::Inspection;
use super::entry::{InspectedItem, NumericArray};
use super::metadata_cache::Consolidation;
use crate::spec::Spec;

/// An array under this size is taken for a small companion of the real data, such as a list of
/// labels. Its chunks are not checked, unless it is the largest array.
const MIN_CHECKED_BYTES: u64 = MIB;
/// Chunks under this size get `tiny-chunks`, if there are at least [`MANY_CHUNKS`].
const TINY_CHUNK_BYTES: u64 = 16 * KIB;
/// The least number of tiny chunks that gets a warning.
const MANY_CHUNKS: u64 = 500;
/// Chunks over this size get `huge-chunks`.
const HUGE_CHUNK_BYTES: u64 = 128 * MIB;
/// A stored object, such as a shard, is small if it is under this size.
const SMALL_OBJECT_BYTES: u64 = MIB;
/// This many small shards get `small-shards`.
const MANY_SHARDS: u64 = 100;
/// Shards over this size get `huge-shards`.
const HUGE_SHARD_BYTES: u64 = 512 * MIB;
/// An array with this many small objects gets `too-many-objects`.
const MANY_SMALL_OBJECTS: u64 = 10_000;
/// The limit for `too-many-objects` in two further cases. One is that all arrays of INPUT together
/// have this many small objects. The other is that one array would have more objects than this once
/// all its chunks are written.
const MANY_OBJECTS: u64 = 100_000;
/// Objects of this size or more get no warning, since they are many only if the array is large.
const LARGE_OBJECT_BYTES: u64 = 64 * MIB;
/// The most separate places that a remote file's metadata may lie in without a warning. At 30 ms
/// for each request, reading this many takes a second.
const SCATTERED_ON_S3: u64 = 32;
/// The most separate places that a local file's metadata may lie in without a warning. Scattered
/// metadata costs little on a disk, so only a file that would be very slow on S3 gets the warning.
const SCATTERED_ON_DISK: u64 = 200;

/// The `flags` for a [`command`] that needs none.
pub(super) const NO_FLAGS: &str = "";

/// Every value that [`Warning::code`] may have.
pub const WARNING_CODES: [&str; 15] = [
    "cmip7-packing",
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

/// A problem that `inspect` found.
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

/// Returns the command `chunkbench VERB` for an array of INPUT, with `flags` added. It repeats the
/// user's flags for access to the store, and their workloads unless `flags` has some.
pub(super) fn command(spec: &Spec, verb: &str, array: &InspectedItem, flags: &str) -> String {
    let (paths, joining) = spec.input_words();
    let mut words = vec![format!("chunkbench {verb}")];
    words.extend(paths);
    words.extend(joining);
    if !array.path.is_empty() {
        words.push(flag_words("array", &array.path));
    }
    if !flags.is_empty() {
        words.push(flags.to_owned());
    }
    if !flags.contains("--workloads") {
        words.extend(
            spec.given("workloads")
                .iter()
                .map(|workload| flag_words("workloads", workload)),
        );
    }
    let access = Access::FLAGS.iter().filter(|name| spec.is_on(name));
    words.extend(access.map(|name| format!("--{name}")));
    words.join(" ")
}

/// Returns a `tune` command that generates data with this array's shape, type and density. It is
/// suggested where the array's chunks are too large for us to read its real values.
fn tune_generated(array: &InspectedItem, numbers: &NumericArray) -> String {
    let NumericArray { layout, dtype, .. } = numbers;
    let shape = array.shape.as_deref().unwrap_or_default();
    let density = match array.stored_values {
        Some(values) => {
            let density = (values as f64 / volume(shape) as f64).min(1.0);
            format!(" --density {density:.2e}")
        }
        None => String::new(),
    };
    format!(
        "chunkbench tune --shape {} --dtype {dtype}{density} --format {}",
        join(shape),
        layout.format
    )
}

/// Returns the warnings about one array's chunks, shards and number of objects. `one_file` says
/// that the array lies in a single file, so that its chunks are not objects of their own.
pub(super) fn of_array(
    spec: &Spec,
    array: &InspectedItem,
    numbers: &NumericArray,
    one_file: bool,
) -> Vec<Warning> {
    let NumericArray { layout, extent, .. } = numbers;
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
    // How many chunks or shards of these lengths the array has.
    let cells = |lengths: &[u64]| volume(&grid_shape(extent, lengths));
    let unit = if array.stored_values.is_some() {
        " values"
    } else {
        ""
    };

    let bytes = numbers.bytes(chunks);
    let description = format!("chunks of {}{unit} hold {}", join(chunks), size(bytes));
    if let Some(limit) = chunk_limit(&layout.codec, layout.format)
        && bytes > limit
    {
        let limit = size(limit);
        let codec = &layout.codec;
        let reason = format!(
            "{description}, over the {limit} that {codec} can compress, so writing one fails"
        );
        warn("codec-limit", reason, tune_generated(array, numbers));
    } else if bytes > HUGE_CHUNK_BYTES {
        let reason = format!(
            "{description}, all of which most readers fetch and keep in memory to get one value"
        );
        let command = if bytes > MAX_CHUNK_BYTES {
            tune_generated(array, numbers)
        } else {
            tune(NO_FLAGS)
        };
        warn("huge-chunks", reason, command);
    } else if bytes < TINY_CHUNK_BYTES && cells(chunks) >= MANY_CHUNKS {
        let many = count(cells(chunks));
        let reason = format!(
            "{description}, and there are {many}: finding and fetching each costs more than its \
             values do"
        );
        warn("tiny-chunks", reason, tune(NO_FLAGS));
    }

    if let Some(shards) = &layout.shards {
        let clipped: Dims = shards
            .iter()
            .zip(extent)
            .map(|(&shard, &edge)| shard.min(edge))
            .collect();
        let bytes = numbers.bytes(&clipped);
        let description = format!("shards of {}{unit} hold {}", join(shards), size(bytes));
        if bytes > HUGE_SHARD_BYTES {
            let reason = format!(
                "{description}: a writer, or a reader of whole shards, needs a multiple of that \
                 in memory for each worker"
            );
            warn("huge-shards", reason, tune("--max-memory 1GiB"));
        } else if bytes < SMALL_OBJECT_BYTES && cells(shards) >= MANY_SHARDS {
            let many = count(cells(shards));
            let reason = format!(
                "{description}, so there are still {many} files, and each has an index to read \
                 first"
            );
            warn("small-shards", reason, tune(NO_FLAGS));
        }
    }

    let object = layout.shards.as_ref().unwrap_or(chunks);
    let too_many = if one_file {
        None
    } else if let Some((objects, bytes)) = array.objects.zip(array.stored_bytes)
        && objects >= MANY_SMALL_OBJECTS
        && bytes / objects < SMALL_OBJECT_BYTES
    {
        Some(many_objects_reason(objects, bytes))
    } else if cells(object) > MANY_OBJECTS && numbers.bytes(object) < LARGE_OBJECT_BYTES {
        let objects = count(cells(object));
        Some(format!(
            "written in full it has {objects} objects{SLOW_TO_HANDLE}"
        ))
    } else {
        None
    };
    if let Some(reason) = too_many {
        // Only a format with shards can put many chunks into one object.
        let flags = if layout.format.features().shards {
            NO_FLAGS
        } else {
            "--format zarr2 zarr3"
        };
        warn("too-many-objects", reason, tune(flags));
    }
    found
}

/// The end of every reason for `too-many-objects`.
const SLOW_TO_HANDLE: &str =
    ", which are slow to list, copy and delete, and each takes a request to read";

/// Returns the reason for `too-many-objects`, given their number and their total size.
fn many_objects_reason(objects: u64, bytes: u64) -> String {
    format!(
        "it has {} objects of {} on average{SLOW_TO_HANDLE}",
        count(objects),
        size(bytes / objects)
    )
}

/// Returns the warnings about the chunks, shards and objects of each array, then those about
/// unreadable items, and then those about INPUT as a whole.
///
/// `consolidation` says whether Zarr's consolidated metadata is there and complete. It is `None`
/// unless INPUT is a Zarr group that is not zipped. `remote` says whether INPUT is in a remote
/// store.
pub(super) fn all(
    spec: &Spec,
    inspection: &Inspection,
    consolidation: Option<Consolidation>,
    remote: bool,
) -> Vec<Warning> {
    let bytes_of = |numbers: &NumericArray| numbers.bytes(&numbers.extent);
    let measurable = || {
        inspection
            .arrays
            .iter()
            .filter_map(|array| Some((array, array.numbers.as_ref()?)))
    };
    // A warning about INPUT as a whole suggests a command on the largest array. `max_by_key` takes
    // the last among equals, so the order is reversed to get the first.
    let largest = measurable()
        .rev()
        .max_by_key(|(_, numbers)| bytes_of(numbers))
        .map(|(array, _)| array);
    let one_file = inspection.zipped || inspection.format.features().one_file;
    let mut found = Vec::new();
    for (array, numbers) in measurable() {
        let is_largest = largest.is_some_and(|largest| largest.path == array.path);
        if is_largest || bytes_of(numbers) >= MIN_CHECKED_BYTES {
            found.extend(of_array(spec, array, numbers, one_file));
        }
    }
    for array in &inspection.arrays {
        if let Some(error) = &array.error {
            found.push(Warning {
                code: "unreadable",
                array: Some(array.path.clone()),
                reason: error.clone(),
                command: None,
            });
        }
    }

    let an_array_has_too_many = found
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
        && !an_array_has_too_many
    {
        warn(
            "too-many-objects",
            many_objects_reason(objects, bytes),
            "tune",
            "--format zarr3",
        );
    }
    let unconsolidated = match consolidation {
        Some(Consolidation::Missing) => Some(
            "it has no consolidated metadata, so a reader lists each group and sends requests \
             for each array",
        ),
        Some(Consolidation::Stale) => Some(
            "its consolidated metadata lacks some arrays or groups, which readers will not see",
        ),
        _ => None,
    };
    if remote && let Some(what) = unconsolidated {
        let flags = if spec.data.joining.is_view() {
            NO_FLAGS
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
            "its metadata is scattered over {} places, and on S3 each is a request that waits \
             for the one before; large pages gather it",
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
