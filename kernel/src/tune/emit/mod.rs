//! The commands and the code that `tune` prints for the user to run: the `apply` command that
//! rewrites the dataset, the code that `--emit` asks for, and how to read the result. For example,
//! `--emit h5py` prints the `create_dataset` call for the recommended layout. Whatever writes goes
//! to a new path, and never over a file.
//!
//! - **INPUT** is the dataset that the user names. Without one, the data is generated.
//! - A `Problem` describes the search for one array's layout: the array, its workloads and reader,
//!   and the user's flags.
//! - A **candidate** is a layout (format, chunks, shards and codec) that may be recommended, with
//!   its **read chunks**: the blocks that one task of a reader reads, such as Dask's chunks.

mod arguments;
mod python;
mod reading;

use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::join;
use chunkbench_model::text::shell_word;
use chunkbench_storage::store::child;

use super::named_programs;
use super::problem::Problem;
use super::timing::input_format;
use crate::measure::trials::Candidate;
use crate::spec::Emit;
use crate::{Error, Result};

pub(super) use reading::{how_to_read, page_buffer};

/// Fails if the library that `--emit` names could not write the formats or the `encodings` that
/// will be searched. It is called before the search, so that the user does not wait in vain.
pub(super) fn check(problem: &Problem, encodings: &[Encoding]) -> Result<()> {
    let Some(target) = problem.spec.tuning.emit else {
        return Ok(());
    };
    let array = problem.setup.array;
    let is_local = problem
        .spec
        .data
        .input
        .as_ref()
        .is_some_and(|input| !input.is_remote());
    let is_hdf5 = array
        .input
        .as_ref()
        .is_some_and(|input| input.original.layout.format == FormatName::Hdf5);
    let formats = problem.formats;
    let reason = match target {
        Emit::Zarr if !formats.iter().all(|format| format.is_zarr()) => "writes only Zarr",
        Emit::H5py | Emit::H5repack if formats.iter().any(|format| format.is_zarr()) => {
            "writes only HDF5"
        }
        Emit::H5repack if !is_hdf5 || !is_local => "needs a local HDF5 INPUT",
        Emit::H5repack if encodings != [array.encoding()] => "cannot change the encoding",
        Emit::Xarray if encodings != [Encoding::Dense] || array.encoding() != Encoding::Dense => {
            "has no sparse matrices"
        }
        Emit::Anndata if problem.setup.shape.len() != 2 => "needs an array with two axes",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("--emit {target} {reason}"))
        .with_fix("choose another --emit or --format, or leave --emit out"))
}

/// Returns the file name that the printed command or code writes to, such as `era5.tuned.zarr` for
/// the INPUT `data/era5.nc`. `target` is the library that writes there, or `None` for `apply`. If
/// INPUT gives no usable name, as a pattern like `*.nc` does not, the name begins with `array`.
fn new_path(problem: &Problem, format: FormatName, target: Option<Emit>) -> String {
    let data = &problem.spec.data;
    let address = data
        .input
        .as_ref()
        .map_or("", |input| input.as_str().trim_end_matches('/'));
    let name = address.rsplit('/').next().unwrap_or_default();
    let is_glob = data.joining.is_view() && name.contains(['*', '?', '[']);
    let name = if is_glob {
        ""
    } else {
        name.strip_suffix(".zip").unwrap_or(name)
    };
    let (stem, input_extension) = match name.rsplit_once('.') {
        Some((stem, extension)) if !stem.trim_matches('.').is_empty() => (stem, extension),
        _ => (name, ""),
    };
    let has_hdf5_extension = input_format(problem.setup.array) == Some(FormatName::Hdf5)
        && !["", "zarr"].contains(&input_extension);
    let extension = match target {
        _ if format.is_zarr() => "zarr",
        None | Some(Emit::H5repack) if has_hdf5_extension => input_extension,
        None if problem.is_anndata => "h5ad",
        None if problem.has_named_axes => "nc",
        Some(Emit::Anndata) => "h5ad",
        Some(Emit::Xarray) => "nc",
        _ => "h5",
    };
    // A leading `-` would look like a flag, and a leading `.` would hide the file.
    let stem = stem.trim_start_matches(['-', '.']);
    let stem = if stem.is_empty() { "array" } else { stem };
    format!("{stem}.tuned.{extension}")
}

/// Returns INPUT's path for a command line. A path that begins with `-` gets `./` in front, so that
/// it is not taken for a flag.
fn input_argument(problem: &Problem) -> String {
    let input = problem
        .spec
        .workloads
        .files
        .locate(&problem.setup.array.record.input)
        .display()
        .to_string();
    if input.starts_with('-') {
        format!("./{input}")
    } else {
        input
    }
}

/// Returns the `apply` command that rewrites INPUT in this format. The caller adds `--from` with
/// the result file, which names the layout. Flags that a result may not supply, such as those for
/// access to a store, are repeated from the user's settings.
pub(super) fn apply_command(problem: &Problem, format: FormatName) -> String {
    let spec = problem.spec;
    let (paths, flags) = spec.input_words();
    let output = if spec.tuning.each {
        "tuned".to_owned()
    } else {
        new_path(problem, format, None)
    };
    let mut words = vec!["chunkbench apply".to_owned()];
    words.extend(paths);
    words.push(shell_word(&output));
    words.extend(flags);
    words.extend(spec.stores.access.flags().map(|name| format!("--{name}")));
    words.extend(named_programs::flags_of(spec));
    words.join(" ")
}

/// Returns the code that `--emit` asks for, ending with a comment on how to read the array. It is
/// empty without that flag.
pub(super) fn code(problem: &Problem, candidate: &Candidate) -> Result<String> {
    let Some(target) = problem.spec.tuning.emit else {
        return Ok(String::new());
    };
    let layout = &candidate.layout;
    let path = new_path(problem, layout.format, Some(target));
    let code = match target {
        Emit::H5repack => h5repack_command(problem, layout, &path)?,
        _ => python::creating_call(&problem.setup, layout, target, &path)?,
    };
    Ok(format!("{code}# {}\n", how_to_read(problem, candidate)))
}

/// Returns the shell command with which h5repack copies INPUT to `new_path`, with the array in this
/// layout. The command does nothing if `new_path` exists. Fails if h5repack cannot do the job.
fn h5repack_command(problem: &Problem, layout: &Layout, new_path: &str) -> Result<String> {
    if problem.spec.data.joining.is_view() {
        return Err(Error::invalid("only apply joins files"));
    }
    let array = problem.setup.array;
    let path = &array.record.array;
    if path.contains([',', ':']) {
        return Err(
            Error::invalid("h5repack cannot name an array with `,` or `:` in its path")
                .with_fix("use --emit h5py"),
        );
    }
    // The HDF5 datasets to change, as h5repack lists them. For a sparse matrix they are its values
    // and its indices.
    let objects = match &array.input {
        Some(input) if layout.encoding != Encoding::Dense => {
            let [data, indices, _] = input.original.parts.names;
            format!("/{},/{}", child(path, data), child(path, indices))
        }
        _ => format!("/{path}"),
    };

    let codec = &layout.codec;
    // h5repack's names: `SHUF` is the shuffle filter, `FLET` the Fletcher-32 checksum, and `NONE`
    // removes all filters. `CONTI`, below, is contiguous storage.
    let mut filters = Vec::new();
    if codec.shuffle {
        filters.push("SHUF".to_owned());
    }
    match (&codec.stages[..], codec.level) {
        ([], _) => {}
        ([CodecStage::Gzip | CodecStage::Zlib], Some(level)) => {
            filters.push(format!("GZIP={level}"));
        }
        _ => {
            return Err(
                Error::invalid(format!("h5repack has no {codec} without plugins"))
                    .with_fix("use --emit h5py"),
            );
        }
    }
    let has_checksum = array.input.as_ref().is_some_and(|input| input.has_checksum);
    if codec.checksum.is_some() || (has_checksum && layout.chunks.is_some()) {
        filters.push("FLET".into());
    }
    if filters.is_empty() {
        filters.push("NONE".into());
    }

    let storage = layout
        .chunks
        .as_deref()
        .map_or("CONTI".into(), |chunk| format!("CHUNK={}", join(chunk)));
    let mut words = vec![
        "h5repack".to_owned(),
        "-l".into(),
        format!("{objects}:{storage}"),
    ];
    for filter in filters {
        words.extend(["-f".into(), format!("{objects}:{filter}")]);
    }
    // h5repack leaves arrays under a minimum size as they are, so `-m` lowers it to 1 byte.
    words.extend(["-m".into(), "1".into()]);
    if let Some(page) = layout.hdf5_page {
        words.extend(["-S".into(), "PAGE".into(), "-G".into(), page.to_string()]);
    }
    words.extend([input_argument(problem), new_path.to_owned()]);
    let quoted: Vec<String> = words.iter().map(|word| shell_word(word)).collect();
    Ok(format!(
        "test ! -e {} && {}\n",
        shell_word(new_path),
        quoted.join(" ")
    ))
}
