//! Code that rewrites the user's array in a layout. It writes to a new path, and never over a file.

mod python;
mod settings;

use chunkbench_model::shape::join;
use chunkbench_model::text::shell_word;

use crate::tune::problem::Problem;
use crate::tune::space::Candidate;

use crate::spec::Emit;
use crate::store::child;
use crate::{Error, Result};
use chunkbench_model::layout::{Encoding, FormatName, Layout};

/// Fails before the search if the library that was asked for could not write its result.
pub(super) fn check(problem: &Problem, encodings: &[Encoding]) -> Result<()> {
    let own = problem.array.input.as_ref().map(|current| &current.stored_array.layout);
    let all = |hdf5: bool| problem.formats.iter().all(|&format| (format == FormatName::Hdf5) == hdf5);
    let local = problem.spec.data.input.as_ref().is_some_and(|input| !input.is_remote());
    let why = match problem.spec.tuning.emit {
        Some(Emit::Zarr) if !all(false) => "writes only Zarr",
        Some(Emit::H5py | Emit::H5repack) if !all(true) => "writes only HDF5",
        Some(Emit::H5repack) if own.is_none_or(|own| own.format != FormatName::Hdf5) || !local => {
            "needs a local HDF5 INPUT"
        }
        Some(Emit::H5repack) if encodings != [problem.array.encoding()] => "cannot change the encoding",
        Some(Emit::Xarray) if encodings != [Encoding::Dense] || problem.array.encoding() != Encoding::Dense => {
            "has no sparse matrices"
        }
        Some(Emit::Anndata) if problem.shape.len() != 2 => "needs an array with two axes",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("--emit {} {why}", problem.emit_target(problem.formats[0])))
        .with_fix("choose another --emit or --format, or leave --emit out"))
}

/// The new path: in the current folder, and named after INPUT.
fn destination(problem: &Problem, format: FormatName, target: Emit) -> String {
    let name = problem
        .spec
        .data
        .input
        .as_ref()
        .and_then(|input| input.as_str().trim_end_matches('/').rsplit('/').next())
        .unwrap_or("array");
    let name = name.strip_suffix(".zip").unwrap_or(name);
    let (stem, extension) =
        name.rsplit_once('.').filter(|(stem, _)| !stem.trim_matches('.').is_empty()).unwrap_or((name, ""));
    let extension = match (format, target) {
        (FormatName::Hdf5, Emit::H5repack) if !extension.is_empty() => extension,
        (FormatName::Hdf5, Emit::Anndata) => "h5ad",
        (FormatName::Hdf5, Emit::Xarray) => "nc",
        (FormatName::Hdf5, _) => "h5",
        _ => "zarr",
    };
    format!(
        "{}.tuned.{extension}",
        Some(stem.trim_start_matches(['-', '.'])).filter(|stem| !stem.is_empty()).unwrap_or("array")
    )
}

/// The code for a candidate. Without `rewrite`, it only says how to read it.
pub(super) fn code(problem: &Problem, candidate: &Candidate, rewrite: bool) -> Result<String> {
    let (layout, whole) = (&candidate.layout, &problem.array.whole);
    let target = problem.emit_target(layout.format);
    let block = candidate.block(&problem.shape);
    let lengths = (0..whole.len()).map(|axis| {
        if block[axis] >= problem.shape[axis]
            && (candidate.read_chunks.is_some() || layout.encoding != Encoding::Dense || block[axis] >= whole[axis])
        {
            -1
        } else {
            block[axis] as i64
        }
    });
    let reading = format!("# Read it with chunks={}, as in Dask or read_elem_lazy.\n", settings::tuple(lengths));
    let to = destination(problem, layout.format, target);
    Ok(match target {
        _ if !rewrite => String::new(),
        Emit::H5repack => h5repack(problem, layout, &to)?,
        _ => python::script(problem, layout, target, &to)?,
    } + &reading)
}

fn h5repack(problem: &Problem, layout: &Layout, to: &str) -> Result<String> {
    let path = &problem.array.record.array;
    if path.contains([',', ':']) {
        return Err(
            Error::invalid("h5repack cannot name an array with `,` or `:` in its path").with_fix("use --emit h5py")
        );
    }
    let objects = if layout.encoding == Encoding::Dense {
        format!("/{path}")
    } else {
        format!("/{},/{}", child(path, "data"), child(path, "indices"))
    };
    let filter = match (layout.codec.compressor.as_str(), layout.codec.level) {
        ("", _) => None,
        ("gzip", Some(level)) => Some(format!("GZIP={level}")),
        _ => {
            return Err(
                Error::invalid(format!("h5repack has no {} without plugins", layout.codec)).with_fix("use --emit h5py")
            );
        }
    };
    let filters: Vec<String> = layout.codec.shuffle.then(|| "SHUF".to_owned()).into_iter().chain(filter).collect();
    let mut words = vec![
        "h5repack".to_owned(),
        "-l".into(),
        format!(
            "{objects}:{}",
            layout.chunks.as_deref().map_or("CONTI".into(), |chunk| format!("CHUNK={}", join(chunk)))
        ),
    ];
    for filter in if filters.is_empty() { vec!["NONE".into()] } else { filters } {
        words.extend(["-f".into(), format!("{objects}:{filter}")]);
    }
    // Without this, small arrays are copied as they are.
    words.extend(["-m", "1"].map(String::from));
    words.extend(
        layout.hdf5_page.into_iter().flat_map(|page| ["-S".into(), "PAGE".into(), "-G".into(), page.to_string()]),
    );
    let from = problem.spec.locate(&problem.array.record.input).display().to_string();
    words.extend([if from.starts_with('-') { format!("./{from}") } else { from }, to.to_owned()]);
    Ok(format!(
        "test ! -e {} && {}\n",
        shell_word(to),
        words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
    ))
}
