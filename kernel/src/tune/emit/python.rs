//! Writes the Python code that `tune --emit` prints: the call that creates a new array in the
//! recommended layout, with anndata, xarray, h5py or zarr-python.
//!
//! In this file, `array` is the array's path in its dataset, and `arguments` is the layout as
//! Python keyword arguments, such as `chunks=(10, 20)`. In the printed code, `root` is the open
//! HDF5 file or Zarr group.
//!
//! h5py and zarr-python create a dense array empty. Every other call needs the user's data, and a
//! comment names the variable that must hold it.

use std::collections::BTreeSet;

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_storage::store::split;

use super::arguments::{self, literal, tuple};
use crate::Result;
use crate::measure::trials::TimingSetup;
use crate::spec::Emit;

/// Returns a Python script, with its imports, that creates a dataset at `path` with the library
/// `target`. The dataset has the array that `setup` describes, in `layout`. An array without a name
/// is called `X`.
///
/// The script raises an error if `path` exists. This function fails if the library cannot write the
/// layout.
pub(super) fn creating_call(
    setup: &TimingSetup,
    layout: &Layout,
    target: Emit,
    path: &str,
) -> Result<String> {
    let array = if setup.array.record.array.is_empty() {
        "X"
    } else {
        &setup.array.record.array
    };
    let is_zarr = layout.format.is_zarr();
    let path = literal(path);
    let mut imports = BTreeSet::new();
    let arguments = if target == Emit::Xarray && !is_zarr {
        arguments::for_netcdf(layout)?
    } else {
        imports.extend(arguments::codec_module(layout));
        arguments::for_layout(layout, setup.dtype)?
    };
    let arguments = arguments.join(", ");
    if is_zarr {
        imports.insert("zarr");
    }

    let body = if target == Emit::Xarray {
        with_xarray(layout, array, &arguments, &path)
    } else {
        // anndata always gives chunks to the three arrays of a sparse matrix. So a contiguous
        // sparse matrix is written without anndata, even if `--emit` names it.
        let is_dense = layout.encoding == Encoding::Dense;
        let statements = if target == Emit::Anndata && (is_dense || layout.chunks.is_some()) {
            imports.insert("anndata");
            with_anndata(layout, array, &arguments)
        } else {
            with_format_library(setup, layout, array, &arguments)
        };
        if is_zarr {
            let version = zarr_version(layout);
            format!(
                "root = zarr.open_group({path}, mode=\"w-\", zarr_format={version})\n{statements}"
            )
        } else {
            imports.insert("h5py");
            let pages = layout
                .hdf5_page
                .map(|page| format!(", fs_strategy=\"page\", fs_page_size={page}"));
            let indented = statements.replace('\n', "\n    ");
            format!(
                "with h5py.File({path}, \"w-\"{}) as root:\n    {indented}",
                pages.unwrap_or_default()
            )
        }
    };
    let mut code = String::new();
    for module in &imports {
        code.extend(["import ", module, "\n"]);
    }
    if !imports.is_empty() {
        code.push('\n');
    }
    Ok(code + &body + "\n")
}

/// Returns the value of zarr-python's `zarr_format` argument for a Zarr layout.
fn zarr_version(layout: &Layout) -> u8 {
    if layout.format == FormatName::Zarr2 {
        2
    } else {
        3
    }
}

/// Returns the statements that create the array in `root` with h5py or zarr-python alone. A sparse
/// matrix becomes a group of three arrays, with the attributes by which anndata recognises it.
fn with_format_library(
    setup: &TimingSetup,
    layout: &Layout,
    array: &str,
    arguments: &str,
) -> String {
    let name = literal(array);
    let create = if layout.format.is_zarr() {
        "create_array"
    } else {
        "create_dataset"
    };
    let encoding = layout.encoding;
    if encoding == Encoding::Dense {
        let shape = tuple(&setup.array.whole);
        let dtype = setup.dtype;
        return format!(
            "array = root.{create}({name}, shape={shape}, dtype=\"{dtype}\", {arguments})"
        );
    }
    // HDF5 allows a chunk that is longer than its array only if the array can grow.
    let can_grow = layout.format.features().max_shape && layout.chunks.is_some();
    let max_shape = if can_grow { "maxshape=(None,), " } else { "" };
    [
        format!("matrix = values.to{encoding}()  # `values` is your SciPy sparse matrix."),
        format!("group = root.create_group({name})"),
        format!(
            "group.attrs.update({{\"encoding-type\": \"{encoding}_matrix\", \"encoding-version\": \"0.1.0\", \
             \"shape\": matrix.shape}})"
        ),
        "for part in (\"data\", \"indices\", \"indptr\"):".into(),
        format!("    group.{create}(part, data=getattr(matrix, part), {max_shape}{arguments})"),
    ]
    .join("\n")
}

/// Returns the statements that write the array into `root` with anndata. They use `write_elem`,
/// since anndata's other writers ignore `chunks` for a sparse matrix.
fn with_anndata(layout: &Layout, array: &str, arguments: &str) -> String {
    let mut lines = Vec::new();
    let mut arguments = arguments.to_owned();
    if layout.format.is_zarr() {
        lines.push(
            "if hasattr(anndata.settings, \"zarr_write_format\"):  # Only an older anndata has it."
                .into(),
        );
        lines.push(format!(
            "    anndata.settings.zarr_write_format = {}",
            zarr_version(layout)
        ));
        // A newer anndata would otherwise choose shards of its own.
        if layout.shards.is_none() {
            arguments += ", shards=None";
        }
    }
    let values = if layout.encoding == Encoding::Dense {
        lines.push("# `values` is your NumPy array.".into());
        "values".into()
    } else {
        lines.push("# `values` is your SciPy sparse matrix.".into());
        format!("values.to{}()", layout.encoding)
    };
    // A newer anndata refuses a key with a slash.
    let (group, name) = split(array);
    let group = if group.is_empty() {
        "root".into()
    } else {
        format!("root.require_group({})", literal(group))
    };
    lines.push(format!(
        "anndata.io.write_elem({group}, {}, {values}, dataset_kwargs=dict({arguments}))",
        literal(name)
    ));
    lines.join("\n")
}

/// Returns the statements that write an xarray dataset to `path`, which is a Python literal.
fn with_xarray(layout: &Layout, array: &str, arguments: &str, path: &str) -> String {
    let name = literal(split(array).1);
    // An `encoding` argument replaces the variable's whole encoding. A variable that is packed into
    // integers with `scale_factor` would then be written as floats. So the printed code copies the
    // keys that describe the packing.
    let packing = format!(
        "keys = {{\"dtype\", \"scale_factor\", \"add_offset\", \"_FillValue\", \"missing_value\"}}\n\
         packing = {{key: value for key, value in dataset[{name}].encoding.items() if key in keys}}\n"
    );
    // Two Dask tasks must not write to the same Zarr shard or chunk. So the printed code gives a
    // Dask variable blocks of that shape.
    let object = layout.shards.as_ref().or(layout.chunks.as_ref());
    let mut rechunking = String::new();
    if let Some(object) = object.filter(|_| layout.format.is_zarr()) {
        let lengths = arguments::tuple(object);
        rechunking = format!(
            "if dataset[{name}].chunks:\n    \
             blocks = dict(zip(dataset[{name}].dims, {lengths}))\n    \
             dataset = dataset.assign({{{name}: dataset[{name}].chunk(blocks)}})\n"
        );
    }
    let encoding = format!("encoding={{{name}: dict(packing, {arguments})}}");
    let call = if layout.format.is_zarr() {
        format!(
            "dataset.to_zarr({path}, mode=\"w-\", zarr_format={}, {encoding})",
            zarr_version(layout)
        )
    } else {
        format!(
            "open({path}, \"x\").close()  # Never write over an existing file.\n\
             dataset.to_netcdf({path}, engine=\"netcdf4\", {encoding})"
        )
    };
    format!("# `dataset` is your xarray.Dataset.\n{packing}{rechunking}{call}")
}
