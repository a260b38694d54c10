//! Python scripts for anndata, xarray, h5py and zarr-python.

use std::collections::BTreeSet;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_model::codec::CodecReader;
use chunkbench_model::dataset::{DatasetMeta, Node};
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::MIB;

use super::omissions::{Scope, keeps_attributes, refers};
use super::settings::{self, literal, tuple};
use crate::Result;
use crate::spec::Emit;
use crate::tune::problem::Problem;

/// How much a copy holds in memory at a time, unless one chunk or shard is larger.
const STEP_BYTES: u64 = 256 * MIB;

struct Script<'a> {
    problem: &'a Problem<'a>,
    layout: &'a Layout,
    own: Option<&'a StoredArray>,
    /// Literals: INPUT, the array's path, and the new path.
    from: String,
    path: String,
    to: String,
    imports: BTreeSet<&'static str>,
    lines: Vec<String>,
}

macro_rules! add {
    ($script:expr, $($text:tt)+) => {{
        let line = format!($($text)+);
        $script.lines.push(line);
    }};
}

/// `dataset` describes INPUT, if there is one and that worked.
pub(super) fn script(
    problem: &Problem,
    layout: &Layout,
    (target, scope): (Emit, Scope),
    dataset: Option<&DatasetMeta>,
    to: &str,
) -> Result<String> {
    let (record, own) = (
        &problem.array.record,
        problem
            .array
            .input
            .as_ref()
            .map(|current| &current.original),
    );
    let from = literal(&problem.spec.locate(&record.input).to_string_lossy());
    let path = literal(if record.array.is_empty() {
        "X"
    } else {
        &record.array
    });
    let mut script = Script {
        problem,
        layout,
        own,
        from,
        path,
        to: literal(to),
        imports: BTreeSet::new(),
        lines: Vec::new(),
    };
    let (arguments, module) = if (target, layout.format) == (Emit::Xarray, FormatName::Hdf5) {
        settings::netcdf(layout)?
    } else {
        settings::of(layout, problem.dtype)?
    };
    script.imports.extend(module);
    let plugin = |own: &StoredArray| {
        own.layout.format == FormatName::Hdf5
            && !own
                .layout
                .codec
                .opens_in(CodecReader::H5py, FormatName::Hdf5)
    };
    script
        .imports
        .extend(own.is_some_and(plugin).then_some("hdf5plugin"));
    add!(script, "layout = dict({})", arguments.join(", "));
    match target {
        Emit::Anndata => script.anndata(scope == Scope::Object),
        Emit::Xarray => script.xarray(),
        _ => script.plain(
            own.zip(dataset)
                .and_then(|(own, dataset)| dataset.node(&own.path)),
        ),
    }
    let imports: Vec<String> = script
        .imports
        .iter()
        .map(|module| format!("import {module}"))
        .collect();
    Ok(format!(
        "{}\n\n{}\n",
        imports.join("\n"),
        script.lines.join("\n")
    ))
}

impl Script<'_> {
    fn zarr_version(&self) -> u8 {
        if self.layout.format == FormatName::Zarr2 {
            2
        } else {
            3
        }
    }

    /// An expression for INPUT that its libraries can open.
    fn source(&mut self, own: &StoredArray) -> String {
        let remote = self
            .problem
            .spec
            .data
            .input
            .as_ref()
            .is_some_and(StoreUrl::is_remote);
        let (input, access) = (
            self.problem.spec.data.input.as_ref(),
            self.problem.spec.stores.access,
        );
        let anonymous = input.map_or("", |input| {
            chunkbench_storage::store::fsspec_arguments(input, access)
        });
        match (own.layout.format, own.zipped, remote) {
            (FormatName::Hdf5, _, true) => {
                self.imports.insert("fsspec");
                format!("fsspec.open({}{anonymous}).open()", self.from)
            }
            (FormatName::Hdf5, ..) | (_, false, false) => self.from.clone(),
            (_, true, false) => format!("zarr.storage.ZipStore({}, mode=\"r\")", self.from),
            (_, true, true) => format!(
                "zarr.storage.FsspecStore.from_url(\"zip::\" + {}, read_only=True)",
                self.from
            ),
            (_, false, true) => format!(
                "zarr.storage.FsspecStore.from_url({}, dict(asynchronous=True{anonymous}), read_only=True)",
                self.from
            ),
        }
    }

    /// An expression for INPUT's root, opened for reading.
    fn root(&mut self, own: &StoredArray) -> String {
        let source = self.source(own);
        self.imports
            .insert(if own.layout.format == FormatName::Hdf5 {
                "h5py"
            } else {
                "zarr"
            });
        if own.layout.format == FormatName::Hdf5 {
            format!("h5py.File({source}, \"r\")")
        } else {
            format!("zarr.open({source}, mode=\"r\")")
        }
    }

    /// Binds `x` to the values: an array that is read lazily, or a sparse matrix in memory.
    fn values(&mut self) {
        let (whole, dtype) = (tuple(&self.problem.array.whole), self.problem.dtype);
        let Some(own) = self.own else {
            if self.layout.encoding == Encoding::Dense {
                self.imports.insert("numpy");
                return add!(
                    self,
                    "x = numpy.broadcast_to(numpy.{dtype}(0), {whole})  # Put your own values here."
                );
            }
            self.imports.insert("scipy.sparse");
            return add!(
                self,
                "x = scipy.sparse.csr_matrix({whole}, dtype=\"{dtype}\")  # Put your own values here."
            );
        };
        let root = self.root(own);
        add!(
            self,
            "x = {root}{}",
            if own.path.is_empty() {
                String::new()
            } else {
                format!("[{}]", self.path)
            }
        );
        if own.layout.encoding != Encoding::Dense {
            self.imports.insert("scipy.sparse");
            let parts = tuple(own.parts.names.map(|name| format!("x[\"{name}\"][:]")));
            let values = if own.parts.only_pointers {
                format!("{whole}, dtype=\"{dtype}\"")
            } else {
                format!("{parts}, shape={whole}")
            };
            add!(
                self,
                "x = scipy.sparse.{}_matrix({values})",
                own.layout.encoding
            );
        }
    }

    /// Brings `x` into memory in the new encoding.
    fn convert(&mut self) {
        let (from, to) = (
            self.own
                .map_or(self.layout.encoding, |own| own.layout.encoding),
            self.layout.encoding,
        );
        if to == Encoding::Dense {
            add!(
                self,
                "x = {}",
                if from == to { "x[...]" } else { "x.toarray()" }
            );
        } else {
            self.imports.insert("scipy.sparse");
            add!(
                self,
                "x = scipy.sparse.{to}_matrix({})",
                if from == Encoding::Dense {
                    "x[...]"
                } else {
                    "x"
                }
            );
        }
    }

    /// An expression that creates the new file or group. It fails if that exists.
    fn create(&mut self) -> String {
        if self.layout.format != FormatName::Hdf5 {
            self.imports.insert("zarr");
            return format!(
                "zarr.open_group({}, mode=\"w-\", zarr_format={})",
                self.to,
                self.zarr_version()
            );
        }
        self.imports.insert("h5py");
        let pages = self
            .layout
            .hdf5_page
            .map(|page| format!(", fs_strategy=\"page\", fs_page_size={page}"))
            .unwrap_or_default();
        format!("h5py.File({}, \"w-\"{pages})", self.to)
    }

    fn close(&mut self) {
        if self.layout.format == FormatName::Hdf5 {
            add!(self, "new.close()");
        } else {
            add!(self, "zarr.consolidate_metadata(new.store)");
        }
    }

    /// The arguments that give a dense array the type, the fill value and the axes of `x`.
    fn like_input(&self, node: Option<&Node>) -> String {
        use FormatName::{Hdf5, Zarr2, Zarr3};
        let Some(own) = self
            .own
            .filter(|own| own.layout.encoding == Encoding::Dense)
        else {
            return format!("dtype=\"{}\"", self.problem.dtype);
        };
        let can_grow = node
            .and_then(Node::array)
            .is_some_and(|array| array.max_shape.is_some());
        let rest = match (own.layout.format, self.layout.format) {
            (Hdf5, Hdf5) if can_grow && self.layout.chunks.is_some() => {
                "fillvalue=x.fillvalue, maxshape=x.maxshape"
            }
            (Hdf5, Hdf5) => "fillvalue=x.fillvalue",
            (_, Hdf5) => "fillvalue=x.fill_value",
            (Zarr2, Zarr2) => "fill_value=x.fill_value",
            // xarray takes the fill value of Zarr v2 for "missing", which no other format's means.
            (_, Zarr2) => "fill_value=None",
            (Hdf5, Zarr3) => "fill_value=x.fillvalue",
            (Zarr2, Zarr3) => {
                "fill_value=x.fill_value, dimension_names=x.attrs.get(\"_ARRAY_DIMENSIONS\")"
            }
            (Zarr3, Zarr3) => "fill_value=x.fill_value, dimension_names=x.metadata.dimension_names",
        };
        format!("dtype=x.dtype, {rest}")
    }

    /// The array alone, with h5py or zarr-python. `node` is INPUT's.
    fn plain(&mut self, node: Option<&Node>) {
        let (hdf5, shape) = (
            self.layout.format == FormatName::Hdf5,
            &self.problem.array.whole,
        );
        let (new, make) = (
            self.create(),
            if hdf5 {
                "create_dataset"
            } else {
                "create_array"
            },
        );
        if self.own.is_some() || self.layout.encoding != Encoding::Dense {
            self.values();
        }
        if self.layout.encoding != Encoding::Dense {
            self.convert();
            add!(self, "new = {new}\ngroup = new.create_group({})", self.path);
            add!(
                self,
                "group.attrs.update({{\"encoding-type\": \"{}_matrix\", \"encoding-version\": \"0.1.0\", \"shape\": x.shape}})",
                self.layout.encoding
            );
            let growable = if hdf5 && self.layout.chunks.is_some() {
                "maxshape=(None,), "
            } else {
                ""
            };
            add!(
                self,
                "for part in (\"data\", \"indices\", \"indptr\"):\n    group.{make}(part, data=getattr(x, part), {growable}**layout)"
            );
            return self.close();
        }
        add!(self, "new = {new}");
        add!(
            self,
            "array = new.{make}({}, shape={}, {}, **layout)",
            self.path,
            tuple(shape),
            self.like_input(node)
        );
        let Some(own) = self.own else {
            add!(
                self,
                "# Fill it here, whole chunks or shards at a time: array[...] = values"
            );
            return self.close();
        };
        if keeps_attributes(own, self.layout) {
            let dropped = node
                .iter()
                .flat_map(|node| &node.attributes)
                .filter(|attribute| refers(attribute));
            let dropped: Vec<String> = dropped.map(|attribute| literal(&attribute.name)).collect();
            let only = if dropped.is_empty() {
                String::new()
            } else {
                format!(" if key not in {}", tuple(dropped))
            };
            add!(
                self,
                "array.attrs.update({{key: x.attrs[key] for key in x.attrs{only}}})"
            );
        }
        let single = Dims::from_elem(1, shape.len());
        let mut step = self
            .layout
            .shards
            .as_ref()
            .or(self.layout.chunks.as_ref())
            .unwrap_or(&single)
            .clone();
        let mut units = (STEP_BYTES / self.problem.dtype.bytes(volume(&step))).max(1);
        for (axis, needed) in grid_shape(shape, &step).into_iter().enumerate().rev() {
            (step[axis], units) = (step[axis] * needed.min(units), (units / needed).max(1));
        }
        self.imports.insert("itertools");
        add!(self, "step = {}", tuple(&step));
        add!(
            self,
            "for start in itertools.product(*(range(0, n, s) for n, s in zip(x.shape, step))):"
        );
        add!(
            self,
            "    box = tuple(slice(at, at + s) for at, s in zip(start, step))"
        );
        add!(
            self,
            "    array[box] = x[box]{}",
            if own.layout.encoding == Encoding::Dense {
                ""
            } else {
                ".toarray()"
            }
        );
        self.close();
    }

    /// The whole AnnData object. Its own writers ignore `chunks` for a sparse matrix, so the array
    /// goes through `write_elem`.
    fn anndata(&mut self, is_one_object: bool) {
        let (hdf5, new) = (self.layout.format == FormatName::Hdf5, self.create());
        self.imports.insert("anndata");
        if !hdf5 {
            add!(
                self,
                "layout.setdefault(\"shards\", None)  # Otherwise a newer anndata chooses shards of its own."
            );
            add!(
                self,
                "if hasattr(anndata.settings, \"zarr_write_format\"):  # Only an older anndata has it."
            );
            add!(
                self,
                "    anndata.settings.zarr_write_format = {}",
                self.zarr_version()
            );
        }
        self.values();
        self.convert();
        let own = self.own.filter(|_| is_one_object);
        let path = own.map_or("X".into(), |own| own.path.replace("raw.X", "raw/X"));
        match own.map(|own| (own.layout.format, self.source(own))) {
            Some((FormatName::Hdf5, source)) => add!(self, "adata = anndata.read_h5ad({source})"),
            Some((_, source)) => add!(self, "adata = anndata.read_zarr({source})"),
            None => add!(self, "adata = anndata.AnnData(shape=x.shape)"),
        }
        if own.is_some() && path == "X" {
            add!(self, "adata.X = None");
        }
        add!(
            self,
            "new = {new}\nanndata.io.write_elem(new, \"/\", adata)"
        );
        if path != "X" {
            add!(self, "del new[{}]", literal(&path));
        }
        if self.layout.encoding != Encoding::Dense && self.layout.chunks.is_none() {
            add!(
                self,
                "# anndata would write each part of a sparse matrix in chunks."
            );
            add!(
                self,
                "new.pop({0}, None)\ngroup = new.create_group({0})",
                literal(&path)
            );
            add!(
                self,
                "group.attrs.update({{\"encoding-type\": \"{}_matrix\", \"encoding-version\": \"0.1.0\", \"shape\": x.shape}})",
                self.layout.encoding
            );
            add!(self, "for part in (\"data\", \"indices\", \"indptr\"):");
            add!(
                self,
                "    group.create_dataset(part, data=getattr(x, part), **layout)"
            );
        } else {
            // A newer anndata refuses a key with a slash.
            let (group, key) = path.rsplit_once('/').unwrap_or(("", &path));
            let group = if group.is_empty() {
                String::new()
            } else {
                format!("[{}]", literal(group))
            };
            add!(
                self,
                "anndata.io.write_elem(new{group}, {}, x, dataset_kwargs=layout)",
                literal(key)
            );
        }
        self.close();
    }

    /// The whole dataset if INPUT is one, with its values as they are stored.
    fn xarray(&mut self) {
        self.imports.insert("xarray");
        let array = &self.problem.array.record.array;
        let (group, name) = array
            .rsplit_once('/')
            .unwrap_or(("", if array.is_empty() { "X" } else { array }));
        let (name, hdf5) = (literal(name), self.layout.format == FormatName::Hdf5);
        if let Some(own) = self.own.filter(|_| self.problem.labelled) {
            let group = if group.is_empty() {
                String::new()
            } else {
                format!(", group={}", literal(group))
            };
            let engine = if own.layout.format == FormatName::Hdf5 {
                ""
            } else {
                ", engine=\"zarr\", consolidated=False"
            };
            self.imports
                .extend((own.layout.format != FormatName::Hdf5).then_some("zarr"));
            let source = self.source(own);
            add!(
                self,
                "old = xarray.open_dataset({source}{group}{engine}, decode_cf=False, chunks={{}})"
            );
            add!(self, "data = old.drop_encoding()");
            if hdf5 && self.layout.chunks.is_some() {
                add!(
                    self,
                    "data.encoding[\"unlimited_dims\"] = old.encoding.get(\"unlimited_dims\")"
                );
            }
        } else {
            self.values();
            self.imports.insert("dask.array");
            add!(
                self,
                "data = xarray.DataArray(dask.array.from_array(x)).to_dataset(name={name})"
            );
        }
        if let Some(object) = self.layout.shards.as_ref().or(self.layout.chunks.as_ref()) {
            add!(
                self,
                "data[{name}] = data[{name}].variable.chunk(dict(zip(data[{name}].dims, {})))",
                tuple(object)
            );
        }
        if hdf5 {
            add!(
                self,
                "open({}, \"x\").close()  # Never over an existing file.",
                self.to
            );
            add!(
                self,
                "data.to_netcdf({}, engine=\"netcdf4\", encoding={{{name}: layout}})",
                self.to
            );
        } else {
            self.imports.insert("zarr");
            add!(
                self,
                "data.to_zarr({}, mode=\"w-\", zarr_format={}, encoding={{{name}: layout}})",
                self.to,
                self.zarr_version()
            );
        }
    }
}
