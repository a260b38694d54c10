//! The warnings of `inspect` about wasted reading, which apply however small an array is:
//!
//! - A workload decodes far more than it selects, which is called *amplification*.
//! - The chunks reach so far past the end of the array that they are mostly padding.
//! - A *coordinate*, such as the array of times along an axis, lies in very many small chunks.
//!   Programs read a coordinate whole.
//!
//! A *workload* is a pattern of reads, such as a sum over the whole array. A `Spec` holds the
//! settings that the user gave.

use chunkbench_dataset::convention::DatasetFile;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{join, volume};
use chunkbench_model::units::{KIB, MIB, count, size};
use chunkbench_report::summary::factor;
use chunkbench_storage::store::StoredSize;

use super::Inspection;
use super::entry::{InspectedItem, NumericArray};
use super::reads::PredictedReads;
use super::warnings::{NO_FLAGS, Warning, command, of_array};
use crate::spec::Spec;

/// The amplification that gets a warning. Reads that merely miss the edges of chunks stay under it.
const HIGH_AMPLIFICATION: f64 = 10.0;
/// The two ways in which padding gets a warning. Each pair is a fraction of the chunks' bytes that
/// the padding must exceed, and a size that it must reach. So padding gets a warning if it is over
/// half of the chunks and at least 1 MiB, or over 90% and at least 32 KiB.
const MUCH_PADDING: [(f64, u64); 2] = [(0.5, MIB), (0.9, 32 * KIB)];
/// A coordinate with this many chunks is fragmented, if they are short.
const MANY_COORDINATE_CHUNKS: u64 = 1000;
/// A chunk with fewer values than this is short. A coordinate with longer chunks has many of them
/// only because it is long.
const SHORT_CHUNK_VALUES: u64 = 2048;

/// Returns the warnings about amplification, padding and fragmented coordinates. `inspection` must
/// already have the other warnings, since a coordinate that has one of those is not also reported
/// as fragmented.
pub(super) fn all(spec: &Spec, input: &DatasetFile, inspection: &Inspection) -> Vec<Warning> {
    let Inspection {
        arrays,
        workloads,
        warnings,
        ..
    } = inspection;
    let mut found: Vec<Warning> = workloads
        .iter()
        .filter_map(|reads| amplification(spec, reads, arrays))
        .collect();
    found.extend(arrays.iter().filter_map(|array| padding(spec, array)));

    // An array that has a warning already gets none for being fragmented.
    let has_warning = |array: &InspectedItem| {
        warnings
            .iter()
            .any(|warning| warning.array.as_ref() == Some(&array.path))
    };
    let fragmented: Vec<_> = arrays
        .iter()
        .filter(|array| !has_warning(array))
        .filter_map(|array| fragmentation(spec, array))
        .collect();
    // Finding the coordinates reads attributes of every array, so it is done only when needed.
    if !fragmented.is_empty() {
        let paths: Vec<&str> = arrays.iter().map(|array| &*array.path).collect();
        let coordinates = input.coordinates(&paths);
        for warning in fragmented {
            let path = warning.array.as_ref();
            let is_coordinate = path.is_some_and(|path| coordinates.contains(path));
            if is_coordinate {
                found.push(warning);
            }
        }
    }
    found
}

/// Returns the reason of the first warning that `inspect` would give about the chunks, shards,
/// objects or padding of an array in this layout, or `None` if there is none. `tune` asks this of
/// layouts that it might recommend, so the array need not exist.
///
/// `extent` is the shape that the chunks divide, which for a sparse matrix is that of its `data`.
/// `stored` is the array's size and its number of objects.
pub(crate) fn warning_about(
    layout: &Layout,
    dtype: Dtype,
    extent: &[u64],
    stored: StoredSize,
) -> Option<String> {
    let spec = Spec::default();
    let numbers = NumericArray {
        layout: layout.clone(),
        dtype,
        extent: extent.into(),
    };
    let array = InspectedItem {
        stored_values: layout.encoding.major().map(|_| extent[0]),
        stored_bytes: Some(stored.bytes),
        objects: Some(stored.objects),
        numbers: Some(numbers),
        ..InspectedItem::default()
    };
    let one_file = layout.format.features().one_file;
    let found = of_array(&spec, &array, array.numbers.as_ref()?, one_file);
    let first = match found.into_iter().next() {
        Some(warning) => warning,
        None => padding(&spec, &array)?,
    };
    Some(first.reason)
}

/// Returns a warning if a workload decodes far more than it selects.
fn amplification(spec: &Spec, reads: &PredictedReads, arrays: &[InspectedItem]) -> Option<Warning> {
    let times = reads
        .amplification
        .filter(|&times| times >= HIGH_AMPLIFICATION)?;
    let array = arrays.iter().find(|array| array.path == reads.array)?;
    let layout = array.layout.as_ref()?;
    // `flags` are added to the `tune` command that is suggested.
    let (why, flags) = match (layout.encoding, &layout.chunks) {
        (Encoding::Csr, _) => (
            "CSR reads whole rows, in whole chunks".into(),
            "--encoding csr csc",
        ),
        (Encoding::Csc, _) => (
            "CSC reads whole columns, in whole chunks".into(),
            "--encoding csr csc",
        ),
        (Encoding::Dense, Some(chunks)) => (
            format!("it uses little of each chunk of {}", join(chunks)),
            NO_FLAGS,
        ),
        (Encoding::Dense, None) => (
            "the array is contiguous, and those values lie apart".into(),
            NO_FLAGS,
        ),
    };
    let decoded = size(reads.decoded_bytes?);
    let selected = size(reads.selected_bytes?);
    let times = factor(times);
    Some(Warning {
        code: "high-amplification",
        array: Some(array.path.clone()),
        reason: format!(
            "{} decodes {decoded} to get {selected}, which is {times}x as much: {why}",
            reads.workload
        ),
        command: Some(command(spec, "tune", array, flags)),
    })
}

/// Returns a warning if an array's chunks are mostly padding.
fn padding(spec: &Spec, array: &InspectedItem) -> Option<Warning> {
    let numbers = array.numbers.as_ref()?;
    let chunks = numbers.layout.chunks.as_ref()?;
    let padded_bytes = numbers
        .bytes(chunks)
        .saturating_mul(volume(&grid_shape(&numbers.extent, chunks)));
    let value_bytes = numbers.bytes(&numbers.extent);
    let padding = padded_bytes.saturating_sub(value_bytes);
    let is_much = |&(share, bytes): &(f64, u64)| {
        padding >= bytes && padding as f64 > share * padded_bytes as f64
    };
    if !MUCH_PADDING.iter().any(is_much) {
        return None;
    }
    let reason = format!(
        "chunks of {} reach far past its end at {}, so they are mostly padding: \
         a reader decodes {} to get {}",
        join(chunks),
        join(&numbers.extent),
        size(padded_bytes),
        size(value_bytes),
    );
    Some(Warning {
        code: "padded-chunks",
        array: Some(array.path.clone()),
        reason,
        command: Some(command(spec, "tune", array, NO_FLAGS)),
    })
}

/// Returns a warning if a dense array lies in many short chunks. The caller keeps the warning only
/// if the array is a coordinate.
fn fragmentation(spec: &Spec, array: &InspectedItem) -> Option<Warning> {
    let shape = array.shape.as_ref()?;
    let chunks = array.chunks.as_ref()?;
    let is_sparse = array.stored_values.is_some();
    if is_sparse || chunks.len() != shape.len() || chunks.contains(&0) {
        return None;
    }
    let chunk_count = volume(&grid_shape(shape, chunks));
    if chunk_count < MANY_COORDINATE_CHUNKS || volume(chunks) >= SHORT_CHUNK_VALUES {
        return None;
    }
    let each = array.chunk_bytes.map_or_else(|| join(chunks), size);
    let reason = format!(
        "this coordinate lies in {} chunks of {each}, all of which a program fetches before it \
         can select by it, as xarray does on opening",
        count(chunk_count)
    );
    let can_be_tuned = array.numbers.is_some();
    Some(Warning {
        code: "fragmented-coordinate",
        array: Some(array.path.clone()),
        reason,
        command: can_be_tuned.then(|| command(spec, "tune", array, "--workloads read_all")),
    })
}
