//! The table of settings: each one's names, help and parser. The flags of `run` and `tune`, the
//! keys of a config file and [`Spec::set`] all come from it.
//!
//! A **spec** holds the settings of one command. A **grid** is every combination of their values.
//! The **Dask chunk grid script** is a benchmark script whose flags chunkbench also accepts.

use std::str::FromStr;

use chunkbench_dataset::joining::GeneJoin;
use chunkbench_dataset::values::Pattern;
use chunkbench_model::axis::Baseline;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::record::Goal;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::{parse_size, squeeze};
use chunkbench_model::workload::Workload;
use chunkbench_storage::{codec, store};

use super::values::{
    any_text, array_shape, check_environment_names, codec, dataset, density, each, environment,
    format, integer, is_link_file, label, link, memory_limit, page, positive, price, seconds,
    size_or_none, sparse_chunks, store, stored_shape, switch, target_sum, text, threads,
    times_a_month, zarr_format,
};
use super::{Emit, Spec};
use crate::{Error, Result, reader};

/// The most rounds that `--repeats` may ask for.
const MAX_REPEATS: u64 = 100_000;

/// The flags that only the Dask chunk grid script has. With one of them, a grid gets that script's
/// defaults.
pub const SCRIPT_FLAGS: [&str; 5] = [
    "store-types",
    "zarr-format",
    "on-disk-chunks",
    "zarr-shards",
    "dask-chunks",
];

/// Whether a flag's name or a config's key is one of [`SCRIPT_FLAGS`].
pub(super) fn is_script_flag(name: &str) -> bool {
    SCRIPT_FLAGS.contains(&squeeze(name).replace('_', "-").trim_start_matches('-'))
}

/// How many values a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    /// No value: the setting is on or off, as with `--quick`.
    Switch,
    /// Exactly one value, as with `--seed 1`.
    One,
    /// One value each time that the flag is given, as with `--array a --array b`.
    Repeated,
    /// Any number of values, each of which the grid tries, as with `--chunks 10x10 20x20`.
    Many,
}

/// One flag, which is also one key of a config file.
#[derive(Clone, Copy)]
pub struct Setting {
    /// The heading under which the help lists it.
    pub section: &'static str,
    /// The flag without its dashes.
    pub name: &'static str,
    /// Other names for it.
    pub aliases: &'static [&'static str],
    /// How many values it takes.
    pub arity: Arity,
    /// What the help calls a value, such as `SHAPE`. It is empty for a switch.
    pub value: &'static str,
    /// The help text. `{codecs}`, `{readers}` and `{stores}` stand for lists of examples.
    help: &'static str,
    /// Parses values into the field of a spec.
    parse: fn(&mut Spec, &[String]) -> Result<()>,
}

impl Setting {
    /// The setting with this name or alias, in any letter case and with `_` or `-`.
    pub(super) fn find(name: &str) -> Result<&'static Self> {
        let plain = squeeze(name).replace('_', "-");
        let plain = plain.trim_start_matches('-');
        let found = SETTINGS
            .iter()
            .find(|setting| setting.name == plain || setting.aliases.contains(&plain));
        found.ok_or_else(|| {
            Error::unknown(
                "key",
                name,
                &SETTINGS
                    .iter()
                    .map(|setting| setting.name)
                    .collect::<Vec<_>>(),
            )
        })
    }

    /// The help text, with its lists filled in.
    pub fn help(&self) -> String {
        let lists = [
            ("{codecs}", codec::examples()),
            ("{readers}", reader::examples()),
            ("{stores}", store::examples()),
        ];
        lists
            .into_iter()
            .fold(self.help.to_owned(), |help, (slot, names)| {
                help.replace(slot, &names.join(", "))
            })
    }

    /// Whether it can have more than one value.
    pub(super) fn takes_several(&self) -> bool {
        matches!(self.arity, Arity::Repeated | Arity::Many)
    }

    /// Parses the values, and puts them into the setting's field of `spec`. Also fails if their
    /// number is wrong, or if two Python environments of `spec` now have the same name.
    pub(super) fn apply(&self, spec: &mut Spec, values: &[String]) -> Result<()> {
        if values.is_empty() || (!self.takes_several() && values.len() > 1) {
            let wanted = if self.takes_several() {
                "at least one value"
            } else {
                "one value"
            };
            return Err(Error::invalid(format!("it has {} values", values.len()))
                .with_fix(format!("give it {wanted}")));
        }
        // A link file that a config names may lie beside the config.
        let locate = |value: &String| {
            if self.name == "network" && is_link_file(value) {
                spec.workloads.files.locate(value).display().to_string()
            } else {
                value.clone()
            }
        };
        let values: &[String] = &values.iter().map(locate).collect::<Vec<_>>();
        (self.parse)(spec, values).map_err(|error| {
            // A flag with several values swallows an INPUT that follows it, and INPUT may be a URL
            // with a secret. The parser's error might quote a piece of the URL, which would no
            // longer be recognised as a URL and have its secret hidden. So the error is replaced.
            let takes_a_url = ["input", "store", "apply"].contains(&self.name);
            if !takes_a_url && values.iter().any(|value| StoreUrl::may_be_secret(value)) {
                return Error::invalid("a URL is among its values")
                    .with_fix("put INPUT before the flags");
            }
            error
        })?;
        if self.name == "input" {
            spec.data.input = Some(spec.data.more_inputs.remove(0));
        }
        check_environment_names(&spec.reading.environments)
    }
}

/// Builds [`SETTINGS`] from rows that are grouped under the help's headings. A row reads
/// `"name" | "alias" Arity "VALUE" => field = parser, "help";`.
///
/// `field` is the path of a field in [`Spec`], and `parser` turns one value's text into its type.
/// The `@parse` rules make the function that fills the field: with a list for `Many` and
/// `Repeated`, and otherwise with the one value.
#[rustfmt::skip]
macro_rules! settings {
    ($($section:literal { $($name:literal $(| $alias:literal)* $arity:ident $value:literal
        => $($field:ident).+ = $parser:expr, $help:literal;)+ })+) => {
        /// Every setting, in the order of the help.
        pub const SETTINGS: &[Setting] = &[$($(Setting {
            section: $section,
            name: $name,
            aliases: &[$($alias),*],
            arity: Arity::$arity,
            value: $value,
            help: $help,
            parse: settings!(@parse $arity $($field).+ = $parser),
        },)+)+];
    };
    (@parse Many $($field:ident).+ = $parser:expr) => {
        |spec, values| each(values, $parser).map(|parsed| spec.$($field).+ = parsed)
    };
    (@parse Repeated $($rest:tt)+) => { settings!(@parse Many $($rest)+) };
    (@parse $arity:ident $($field:ident).+ = $parser:expr) => {
        |spec, values| $parser(values[0].as_str()).map(|parsed| spec.$($field).+ = parsed.into())
    };
}

settings! {
    "Data" {
        "input" Repeated "INPUT" => data.more_inputs = dataset, "An HDF5 or netCDF file, or a Zarr folder or zip, as a path or an s3://, gs://, az:// or https:// URL; or several to join. Without it, data is generated";
        "array" Repeated "PATH" => data.arrays = any_text, "An array inside INPUT. Repeat it for several, or give `all` [default: X, or the only one]";
        "concat" One "AXIS" => data.joining.concat = text, "Join INPUT's files along this axis. INPUT is several paths, a folder or a quoted glob";
        "order-by" One "NAME" => data.joining.order_by = text, "The variable or attribute that orders those files, or `file-name` [default: the axis's coordinate or time variable]";
        "join" One "GENES" => data.joining.genes = GeneJoin::from_str, "The genes of joined AnnData files: outer for those of any file, or inner for those of all [default: outer]";
        "shuffle-rows" Switch "" => data.joining.shuffle_rows = switch, "Put AnnData's cells in an order drawn from --seed";
        "in-place" Switch "" => data.in_place = switch, "Time INPUT where it is, and write nothing";
        "sample" One "SIZE" => data.sample = size_or_none, "Use at most this much of a large INPUT, uncompressed, or `none` for all of it [default: 2GiB]";
        "shape" One "SHAPE" => data.shape = array_shape, "The shape of generated data. In tune, also the shape that INPUT will grow to [default: 12000x3000]";
        "dtype" One "TYPE" => data.dtype = Dtype::from_str, "Its type: int8 to uint64, or float16 to float64 [default: float32]";
        "data" One "KIND" => data.pattern = Pattern::from_str, "Its values: poisson (counts with mean 1), smooth or random [default: poisson]";
        "density" One "FRACTION" => data.density = density, "Make it a sparse matrix with this share of values stored, such as 0.02 or 2%";
        "seed" One "N" => workloads.params.seed = |text| integer(text, 0, u64::MAX), "Seeds the data, the selections and the order of rounds [default: 0]";
    }
    "Layouts" {
        "format" | "formats" | "store-types" Many "FORMAT" => layouts.formats = format, "hdf5, zarr2 or zarr3. `zarr` is the version that INPUT has, or else 3 [default: INPUT's, or hdf5 and zarr3]";
        "zarr-format" One "2|3" => layouts.zarr_format = zarr_format, "The version that the format `zarr` stands for [default: INPUT's, or 3]";
        "chunks" | "on-disk-chunks" Many "SHAPE" => layouts.chunks = |text| stored_shape(text, &["contiguous"]), "Disk chunks, such as 256x1024 or time=-1,lat=16, with -1 for a whole axis; `auto` for what h5py or zarr-python would choose; `contiguous` for HDF5";
        "shards" | "zarr-shards" Many "SHAPE" => layouts.shards = |text| stored_shape(text, &["none", "default"]), "Zarr v3 shards, `auto` or `none`";
        "codec" | "codecs" Many "CODEC" => layouts.codecs = codec, "{codecs}. End it with +crc32c (Zarr) or +fletcher32 (HDF5) for a checksum. Zarr cannot hold lzf or lz4";
        "encoding" | "encodings" Many "ENCODING" => layouts.encodings = str::parse, "dense, csr or csc";
        "sparse-chunks" Many "N" => layouts.sparse_chunks = sparse_chunks, "Elements per chunk of a sparse matrix's data and indices";
        "hdf5-page" Many "SIZE" => layouts.hdf5_pages = page, "HDF5's page size, or `none`";
    }
    "Stores" {
        "store" | "stores" Many "STORE" => stores.stores = store, "{stores} [default: the current folder]";
        "network" Many "LINK" => reading.links = link, "A simulated link: none, lan, cloud, wan, a file from `chunkbench probe`, or any of latency=50ms,p95=120ms,bandwidth=90MB/s,total=1GB/s,rate=5500";
        "in-flight" Many "N" => reading.in_flight = threads, "The most requests in flight at once [default: 16]";
        "merge-gap" One "SIZE" => stores.merge_gap = parse_size, "Ranges this close become one request [default: 64KiB]";
        "cache" Many "STATE" => reading.caches = str::parse, "A warm or cold page cache [default: warm, but cold for an array over half of the memory]";
        "work-dir" One "DIR" => stores.work_dir = store, "A local store whose layouts are kept, and reused if data and layout match";
        "force" Switch "" => stores.force = switch, "Write kept layouts again";
        "max-scratch" One "SIZE" => stores.max_scratch = parse_size, "The most to write at once. A larger grid runs in batches [default: no limit in run, 2GiB in tune]";
        "anonymous" Switch "" => stores.access.anonymous = switch, "Send no credentials, for a public bucket";
        "instance-credentials" Switch "" => stores.access.instance_credentials = switch, "Use the role of this cloud instance or container if there are no other keys";
        "requester-pays" Switch "" => stores.access.requester_pays = switch, "Agree to pay for requests to an S3 bucket whose owner does not";
        "price-requests" One "USD" => record.prices.per_1000_requests = price, "A remote store's price for 1,000 GET requests [default: 0.0004, as on S3]";
        "price-gb" One "USD" => record.prices.per_gb = price, "A remote store's price for each GB read [default: 0, as inside a region]";
        "price-storage" One "USD" => record.prices.per_gb_month = price, "Its price for keeping a GB for a month [default: 0.023]";
        "price-writes" One "USD" => record.prices.per_1000_writes = price, "Its price for 1,000 PUT requests [default: 0.005]";
        "reads-per-month" One "N" => record.prices.reads_per_month = times_a_month, "How often each workload that reads is run, for the cost of a month [default: 1000]";
    }
    "Readers" {
        "reader" | "readers" Many "READER" => reading.readers = reader::parse, "{readers} [default: in run, native; in tune, h5py or zarr-python if Python has them]";
        "read-chunks" | "dask-chunks" Many "SHAPE" => reading.read_chunks = reader::ReadChunks::parse, "The block that one task reads; `default` is as in read_elem_lazy, `auto` is Dask's choice, and `none` is xarray without Dask";
        "workers" Many "N" => reading.workers = threads, "Threads, or Dask workers [default: all cores]";
        "python" Many "NAME=PATH" => reading.environments = environment, "A Python interpreter to read with [default: python3 on PATH]";
        "count-requests" Switch "" => reading.python.count_requests = switch, "Send Python readers through a local HTTP gateway, so that their requests are counted";
        "timeout" One "DURATION" => reading.python.timeout = seconds, "The longest that one sample of a Python reader may take [default: 10min]";
        "scheduler" One "ADDRESS" => reading.python.scheduler = text, "An existing Dask cluster, or `threads` for none, as in a plain script";
        "threads-per-worker" Many "N" => reading.threads_per_worker = threads, "Threads of each Dask worker [default: 1]";
        "no-processes" Switch "" => reading.python.no_processes = switch, "Run Dask's workers as threads of one process";
        "memory-limit" One "SIZE" => reading.python.memory_limit = memory_limit, "The memory of each Dask worker, or of another Python reader";
    }
    "Workloads" {
        "workloads" | "workload" Many "WORKLOAD" => workloads.given = Workload::parse_weighted,
            "sum_axis0, sum_axis1, subset_mean, normalize_log1p_slice, scanpy_normalize_log1p, read_all, slice:100:200,:  window:SHAPE[:N], tile:SHAPE[:N], sweep:AXIS:SHAPE:N, take:AXIS:N, runs:AXIS:LENGTH:N, trace:FILE, call:FILE.py:FUNCTION, write_all or append:AXIS:N. NAME@3 sets a weight [default: in run, sum_axis0 and a window along the first and the last axis; in tune, what fits the dataset]";
        "slice-obs" One "N" => workloads.params.slice_obs = positive, "The rows of subset_mean and normalize_log1p_slice [default: 4096]";
        "slice-vars" One "N" => workloads.params.slice_vars = positive, "The columns of those and of scanpy_normalize_log1p [default: 1024]";
        "target-sum" One "SUM" => workloads.params.target_sum = target_sum, "What each row is scaled to sum to [default: 1e4]";
    }
    "Run" {
        "base" One "AXIS=VALUE" => run.base = Baseline::from_str, "The baseline, such as python=old. It makes the run fit for a gate";
        "repeats" One "N" => run.repeats = |text| integer(text, 1, MAX_REPEATS), "Exactly this many rounds [default: as many as the ranking needs]";
        "label" One "TEXT" => record.label = label, "Names the run in reports";
        "machine" One "NAME" => record.machine = |name| text(name).and_then(|name| label(&name)), "Names this machine in a history [default: from its processor and cores]";
        "output" One "FILE" => run.output = text, "The result: JSON, or CSV if it ends in .csv [default: chunkbench-TIMESTAMP.json]";
        "append" Switch "" => run.append = switch, "Add to the result in --output";
        "all" Switch "" => run.print_all = switch, "Print every table";
        "dry-run" Switch "" => run.dry_run = switch, "Print the grid and its expected size as JSON, and write nothing";
        "quick" Switch "" => run.quick = switch, "One round on tiny data, to check the machinery. It saves nothing";
    }
    "Tuning" {
        "budget" One "DURATION" => tuning.budget_s = seconds, "How long to search [default: 60s]";
        "goal" One "GOAL" => tuning.goal = Goal::from_str, "time; cost, for the fewest dollars a month; or size, for the smallest dataset whose reads are no slower than today's [default: time]";
        "each" Switch "" => tuning.each = switch, "INPUT is many files that stay apart. Tune the largest, and advise its layout for all";
        "apply" One "OUTPUT" => tuning.apply = dataset, "Write INPUT there in the recommended layout, and time that. It sets the default format and store";
        "rerun" Switch "" => tuning.rerun = switch, "Run the program again to time it, though it writes files or though that cannot be seen";
        "max-objects" One "N" => tuning.max_objects = positive, "The most files or objects that the dataset may have [default: 100,000]";
        "max-size" One "SIZE" => tuning.max_size = parse_size, "The dataset's largest stored size [default: 1.25 times INPUT's, or the size with zstd]";
        "max-memory" One "SIZE" => tuning.max_memory = parse_size, "The most memory that reading may take [default: a quarter of this machine's]";
        "emit" One "TARGET" => tuning.emit = Emit::from_str, "Print the call that creates an array in the recommended layout: anndata, zarr, xarray, h5py or h5repack";
    }
}
