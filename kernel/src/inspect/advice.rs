//! Warnings that explain why reading is slow, however small the array is.

use chunkbench_dataset::convention::DatasetFile;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{join, volume};
use chunkbench_model::units::{KIB, MIB, count, size};
use chunkbench_report::summary::factor;
use chunkbench_storage::store::StoredSize;

use super::Inspection;
use super::entry::{Entry, Numbers};
use super::reads::Reads;
use super::warnings::{Warning, command, of_array};
use crate::spec::Spec;

const AMPLIFICATION: &str = "high-amplification";
const PADDING: &str = "padded-chunks";
const COORDINATE: &str = "fragmented-coordinate";

/// Reads that merely miss the edges of chunks stay under this.
const HIGH_AMPLIFICATION: f64 = 10.0;
/// Padding is worth a warning from this share of the chunks on, if it also has this many bytes.
const MUCH_PADDING: [(f64, u64); 2] = [(0.5, MIB), (0.9, 32 * KIB)];
const MANY_COORDINATE_CHUNKS: u64 = 1000;
/// A coordinate with longer chunks has many only because it is long.
const SHORT_CHUNK_VALUES: u64 = 2048;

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

    let is_named = |array: &Entry| {
        warnings
            .iter()
            .any(|it| it.array.as_ref() == Some(&array.path))
    };
    let fragmented: Vec<_> = arrays
        .iter()
        .filter(|array| !is_named(array))
        .filter_map(|array| fragments(spec, array))
        .collect();
    // Finding the coordinates reads attributes of every array.
    if !fragmented.is_empty() {
        let coordinates =
            input.coordinates(&arrays.iter().map(|array| &*array.path).collect::<Vec<_>>());
        found.extend(fragmented.into_iter().filter(|it| {
            it.array
                .as_ref()
                .is_some_and(|path| coordinates.contains(path))
        }));
    }
    found
}

/// Why `inspect` would warn of an array in a layout, if it would. `extent` is the shape that the chunks divide.
pub(crate) fn warning_about(
    layout: &Layout,
    dtype: Dtype,
    extent: &[u64],
    stored: StoredSize,
) -> Option<String> {
    let (spec, numbers) = (
        Spec::default(),
        Numbers {
            layout: layout.clone(),
            dtype,
            extent: extent.into(),
        },
    );
    let array = Entry {
        stored_values: layout.encoding.major().map(|_| extent[0]),
        stored_bytes: Some(stored.bytes),
        objects: Some(stored.objects),
        numbers: Some(numbers),
        ..Entry::default()
    };
    let found = of_array(
        &spec,
        &array,
        array.numbers.as_ref()?,
        layout.format.features().one_file,
    );
    found
        .into_iter()
        .chain(padding(&spec, &array))
        .next()
        .map(|warning| warning.reason)
}

fn amplification(spec: &Spec, reads: &Reads, arrays: &[Entry]) -> Option<Warning> {
    let times = reads
        .amplification
        .filter(|&times| times >= HIGH_AMPLIFICATION)?;
    let array = arrays.iter().find(|array| array.path == reads.array)?;
    let layout = array.layout.as_ref()?;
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
            "",
        ),
        (Encoding::Dense, None) => (
            "the array is contiguous, and those values lie apart".into(),
            "",
        ),
    };
    let (decoded, selected, times) = (
        size(reads.decoded_bytes?),
        size(reads.selected_bytes?),
        factor(times),
    );
    Some(Warning {
        code: AMPLIFICATION,
        array: Some(array.path.clone()),
        reason: format!(
            "{} decodes {decoded} to get {selected}, which is {times}x as much: {why}",
            reads.workload
        ),
        command: Some(command(spec, "tune", array, flags)),
    })
}

fn padding(spec: &Spec, array: &Entry) -> Option<Warning> {
    let numbers = array.numbers.as_ref()?;
    let chunks = numbers.layout.chunks.as_ref()?;
    let held = numbers
        .bytes(chunks)
        .saturating_mul(volume(&grid_shape(&numbers.extent, chunks)));
    let values = numbers.bytes(&numbers.extent);
    let padding = held.saturating_sub(values);
    MUCH_PADDING.iter().any(|&(share, bytes)| padding >= bytes && padding as f64 > share * held as f64).then(|| {
        let (chunks, edge, held, values) = (join(chunks), join(&numbers.extent), size(held), size(values));
        Warning {
            code: PADDING,
            array: Some(array.path.clone()),
            reason: format!(
                "chunks of {chunks} reach far past its end at {edge}, so they are mostly padding: \
                 a reader decodes {held} to get {values}"
            ),
            command: Some(command(spec, "tune", array, "")),
        }
    })
}

/// The warning that an array gets if it is a coordinate.
fn fragments(spec: &Spec, array: &Entry) -> Option<Warning> {
    let (shape, chunks) = array
        .shape
        .as_ref()
        .zip(array.chunks.as_ref())
        .filter(|_| array.stored_values.is_none())?;
    let cells = (chunks.len() == shape.len() && !chunks.contains(&0))
        .then(|| volume(&grid_shape(shape, chunks)))?;
    (cells >= MANY_COORDINATE_CHUNKS && volume(chunks) < SHORT_CHUNK_VALUES).then(|| {
        let each = array.chunk_bytes.map_or_else(|| join(chunks), size);
        Warning {
            code: COORDINATE,
            array: Some(array.path.clone()),
            reason: format!(
                "this coordinate lies in {} chunks of {each}, all of which a program fetches before it can select \
                 by it, as xarray does on opening",
                count(cells)
            ),
            command: array.numbers.as_ref().map(|_| command(spec, "tune", array, "--workloads read_all")),
        }
    })
}
