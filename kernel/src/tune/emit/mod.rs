//! The names and the code for rewriting the user's array in a layout. The code writes to a new path, and never over a file.

mod omissions;
mod python;
mod reading;
mod settings;

use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::join;
use chunkbench_model::text::shell_word;
use chunkbench_storage::store::child;

use crate::spec::Emit;
use crate::tune::problem::{Candidate, Problem};
use crate::{Error, Result};
use omissions::Scope;

pub(super) use reading::{how_to_read, in_blocks, is_one_dask_chunk, page_buffer};

/// Fails before the search if the library that was asked for could not write its result.
pub(super) fn check(problem: &Problem, encodings: &[Encoding]) -> Result<()> {
    let own = problem
        .array
        .input
        .as_ref()
        .map(|current| &current.original.layout);
    let all = |hdf5: bool| {
        problem
            .formats
            .iter()
            .all(|&format| (format == FormatName::Hdf5) == hdf5)
    };
    let local = problem
        .spec
        .data
        .input
        .as_ref()
        .is_some_and(|input| !input.is_remote());
    let why = match problem.spec.tuning.emit {
        Some(Emit::Zarr) if !all(false) => "writes only Zarr",
        Some(Emit::H5py | Emit::H5repack) if !all(true) => "writes only HDF5",
        Some(Emit::H5repack) if own.is_none_or(|own| own.format != FormatName::Hdf5) || !local => {
            "needs a local HDF5 INPUT"
        }
        Some(Emit::H5repack) if encodings != [problem.array.encoding()] => {
            "cannot change the encoding"
        }
        Some(Emit::Xarray)
            if encodings != [Encoding::Dense] || problem.array.encoding() != Encoding::Dense =>
        {
            "has no sparse matrices"
        }
        Some(Emit::Anndata) if problem.shape.len() != 2 => "needs an array with two axes",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!(
        "--emit {} {why}",
        problem.emit_target(problem.formats[0])
    ))
    .with_fix("choose another --emit or --format, or leave --emit out"))
}

/// The new path: in the current folder, and named after INPUT.
///
/// `target` is the library that writes it, or `None` for a copy of all of INPUT.
fn destination(problem: &Problem, format: FormatName, target: Option<Emit>) -> String {
    let name = problem
        .spec
        .data
        .input
        .as_ref()
        .and_then(|input| input.as_str().trim_end_matches('/').rsplit('/').next())
        .filter(|name| problem.spec.data.concat.is_none() || !name.contains(['*', '?', '[']))
        .unwrap_or("array");
    let name = name.strip_suffix(".zip").unwrap_or(name);
    let (stem, extension) = name
        .rsplit_once('.')
        .filter(|(stem, _)| !stem.trim_matches('.').is_empty())
        .unwrap_or((name, ""));
    let was_hdf5 = problem
        .array
        .input
        .as_ref()
        .is_some_and(|own| own.original.layout.format == FormatName::Hdf5);
    let extension = match target {
        _ if format != FormatName::Hdf5 => "zarr",
        None | Some(Emit::H5repack) if was_hdf5 && !["", "zarr"].contains(&extension) => extension,
        None if problem.annotated => "h5ad",
        None if problem.labelled => "nc",
        Some(Emit::Anndata) => "h5ad",
        Some(Emit::Xarray) => "nc",
        _ => "h5",
    };
    format!(
        "{}.tuned.{extension}",
        Some(stem.trim_start_matches(['-', '.']))
            .filter(|stem| !stem.is_empty())
            .unwrap_or("array")
    )
}

/// INPUT as an argument of a command.
fn input_word(problem: &Problem) -> String {
    let input = problem
        .spec
        .locate(&problem.array.record.input)
        .display()
        .to_string();
    if input.starts_with('-') {
        format!("./{input}")
    } else {
        input
    }
}

/// The library for which there is code that writes a candidate, and that code or why there is none.
/// `is_current` says that INPUT has its layout already.
pub(super) fn code_for(
    problem: &Problem,
    candidate: &Candidate,
    is_current: bool,
) -> (Emit, Result<String>) {
    let (layout, tuning) = (&candidate.layout, &problem.spec.tuning);
    let mut target = problem.emit_target(layout.format);
    let code = match (&problem.spec.data.concat, tuning.emit) {
        (Some(_), _) => Err(Error::invalid("only apply joins files")),
        (_, None) if is_current => Ok(String::new()),
        _ => code(problem, layout, &mut target),
    };
    (
        target,
        code.map(|code| format!("{code}# {}\n", how_to_read(problem, candidate))),
    )
}

/// The start of the `apply` command for a format, without what says which layout.
pub(super) fn apply_command(problem: &Problem, format: FormatName) -> String {
    let (spec, mut words) = (problem.spec, vec!["chunkbench apply".to_owned()]);
    words.extend(
        [input_word(problem), destination(problem, format, None)].map(|word| shell_word(&word)),
    );
    words.extend(
        spec.data
            .concat
            .iter()
            .map(|axis| format!("--concat={}", shell_word(axis))),
    );
    words.extend(
        chunkbench_storage::store::Access::FLAGS
            .iter()
            .filter(|name| spec.is_on(name))
            .map(|name| format!("--{name}")),
    );
    words.extend(super::named_programs::flags_of(spec));
    words.join(" ")
}

/// The code that writes a layout. It changes `target` if nobody asked for that, and it cannot read INPUT.
fn code(problem: &Problem, layout: &Layout, target: &mut Emit) -> Result<String> {
    let own = problem.array.input.as_ref();
    let dataset = own.and_then(|own| own.file.container.describe().ok());
    let is_one_object = problem.annotated && dataset.as_ref().is_some_and(omissions::is_one_object);
    if *target == Emit::Anndata && !is_one_object && problem.spec.tuning.emit.is_none() {
        *target = if layout.format == FormatName::Hdf5 {
            Emit::H5py
        } else {
            Emit::Zarr
        };
    }
    let scope = match target {
        Emit::H5repack => Scope::File,
        Emit::Anndata if is_one_object => Scope::Object,
        Emit::Xarray if problem.labelled => Scope::Variables,
        Emit::Anndata | Emit::Xarray => Scope::Values,
        Emit::H5py | Emit::Zarr => Scope::Array,
    };
    let to = destination(problem, layout.format, Some(*target));
    let body = match target {
        Emit::H5repack => h5repack(problem, layout, &to)?,
        _ => python::script(problem, layout, (*target, scope), dataset.as_ref(), &to)?,
    };
    let comment = own.map(|own| omissions::comment(dataset.as_ref(), &own.original, layout, scope));
    Ok(comment.unwrap_or_default() + &body)
}

fn h5repack(problem: &Problem, layout: &Layout, to: &str) -> Result<String> {
    let path = &problem.array.record.array;
    if path.contains([',', ':']) {
        return Err(
            Error::invalid("h5repack cannot name an array with `,` or `:` in its path")
                .with_fix("use --emit h5py"),
        );
    }
    let objects = match &problem.array.input {
        Some(own) if layout.encoding != Encoding::Dense => {
            let [data, indices, _] = own.original.parts.names;
            format!("/{},/{}", child(path, data), child(path, indices))
        }
        _ => format!("/{path}"),
    };
    let filter = match (&layout.codec.stages[..], layout.codec.level) {
        ([], _) => None,
        ([CodecStage::Gzip | CodecStage::Zlib], Some(level)) => Some(format!("GZIP={level}")),
        _ => {
            return Err(Error::invalid(format!(
                "h5repack has no {} without plugins",
                layout.codec
            ))
            .with_fix("use --emit h5py"));
        }
    };
    let mut filters: Vec<String> = layout
        .codec
        .shuffle
        .then(|| "SHUF".to_owned())
        .into_iter()
        .chain(filter)
        .collect();
    if layout.codec.checksum.is_some() {
        filters.push("FLET".into());
    }
    let mut words = vec![
        "h5repack".to_owned(),
        "-l".into(),
        format!(
            "{objects}:{}",
            layout
                .chunks
                .as_deref()
                .map_or("CONTI".into(), |chunk| format!("CHUNK={}", join(chunk)))
        ),
    ];
    for filter in if filters.is_empty() {
        vec!["NONE".into()]
    } else {
        filters
    } {
        words.extend(["-f".into(), format!("{objects}:{filter}")]);
    }
    // Without this, small arrays are copied as they are.
    words.extend(["-m", "1"].map(String::from));
    words.extend(
        layout
            .hdf5_page
            .into_iter()
            .flat_map(|page| ["-S".into(), "PAGE".into(), "-G".into(), page.to_string()]),
    );
    words.extend([input_word(problem), to.to_owned()]);
    Ok(format!(
        "test ! -e {} && {}\n",
        shell_word(to),
        words
            .iter()
            .map(|word| shell_word(word))
            .collect::<Vec<_>>()
            .join(" ")
    ))
}
