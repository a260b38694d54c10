//! The table of settings: each one's names, help and parser.

use std::collections::HashSet;
use std::str::FromStr;

use chunkbench_model::shape::Shape;
use chunkbench_model::units::{count, parse_seconds, parse_size, squeeze};
use chunkbench_model::workload::Workload;

use super::{Environment, Origin, Spec};
use crate::{Error, Result};
use chunkbench_model::layout::FormatName;

const MAX_THREADS: u64 = 1024;
const MAX_REPEATS: u64 = 100_000;

/// How many values a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    /// None: it is on or off.
    Switch,
    /// One.
    One,
    /// Any number: it is an axis of the grid.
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
    /// What the help calls a value.
    pub value: &'static str,
    /// What it does.
    pub help: &'static str,
    parse: fn(&mut Spec, &[String]) -> Result<()>,
}

impl Setting {
    pub(super) fn find(name: &str) -> Result<&'static Self> {
        let plain = squeeze(name).replace('_', "-");
        let plain = plain.trim_start_matches('-');
        let found = SETTINGS.iter().find(|setting| setting.name == plain || setting.aliases.contains(&plain));
        found.ok_or_else(|| {
            Error::unknown("key", name, &SETTINGS.iter().map(|setting| setting.name).collect::<Vec<_>>())
        })
    }

    pub(super) fn flag(&self) -> String {
        if self.name == "input" { "INPUT".into() } else { format!("--{}", self.name) }
    }

    pub(super) fn apply(&self, spec: &mut Spec, values: &[String]) -> Result<()> {
        if values.is_empty() || (self.arity != Arity::Many && values.len() > 1) {
            let wanted = if self.arity == Arity::Many { "at least one value" } else { "one value" };
            return Err(Error::invalid(format!("it has {} values", values.len())).with_fix(format!("give it {wanted}")));
        }
        (self.parse)(spec, values)?;
        check_environment_names(&spec.environments)
    }
}

/// One row of [`SETTINGS`]: `section name [aliases] arity VALUE => field = parser, "help"`.
#[rustfmt::skip]
macro_rules! settings {
    ($($section:literal { $($name:literal $(| $alias:literal)* $arity:ident $value:literal
        $(=> $($field:ident).+ = $parser:expr)?, $help:literal;)+ })+) => {
        /// Every setting, in the order of the help.
        pub const SETTINGS: &[Setting] = &[$($(Setting {
            section: $section,
            name: $name,
            aliases: &[$($alias),*],
            arity: Arity::$arity,
            value: $value,
            help: $help,
            parse: settings!(@parse $arity $($($field).+ = $parser)?),
        },)+)+];
    };
    (@parse Many $($field:ident).+ = $parser:expr) => {
        |spec, values| each(values, $parser).map(|parsed| spec.$($field).+ = parsed)
    };
    (@parse $arity:ident $($field:ident).+ = $parser:expr) => {
        |spec, values| $parser(values[0].as_str()).map(|parsed| spec.$($field).+ = parsed.into())
    };
    // The command line acts on these, from their text.
    (@parse Switch) => { |_, values| switch(&values[0]).map(drop) };
    (@parse One) => { |_, values| text(&values[0]).map(drop) };
}

settings! {
    "Data" {
        "input" One "INPUT" => input = text, "An HDF5 file, or a Zarr folder or zip, local or s3://. Without it, data is generated";
        "array" One "PATH" => array = |path: &str| Ok::<_, Error>(path.to_owned()), "The array inside INPUT [default: X, or the only one]";
        "in-place" Switch "" => in_place = switch, "Time INPUT where it is, and write nothing";
        "sample" One "SIZE" => sample = size_or_none, "Use at most this much of a large INPUT, uncompressed, or `none` for all of it [default: 2GiB]";
        "shape" One "SHAPE" => shape = array_shape, "The shape of generated data [default: 12000x3000]";
        "dtype" One "TYPE" => dtype = chunkbench_model::dtype::Dtype::from_str, "Its type: int8 to uint64, or float16 to float64 [default: float32]";
        "data" One "KIND" => pattern = super::Pattern::from_str, "Its values: poisson (counts with mean 1), smooth or random [default: poisson]";
        "density" One "FRACTION" => density = density, "Make it a sparse matrix with this share of values stored, such as 0.02 or 2%";
        "seed" One "N" => params.seed = |text| integer(text, 0, u64::MAX), "Seeds the data, the selections and the order of rounds [default: 0]";
    }
    "Layouts" {
        "format" | "formats" | "store-types" Many "FORMAT" => formats = |text| or_word(text, &["zarr"]), "hdf5, zarr2 or zarr3 [default: INPUT's, or hdf5 and zarr3]";
        "zarr-format" One "2|3" => zarr_format = zarr_format, "The version that the format `zarr` stands for [default: 3]";
        "chunks" | "on-disk-chunks" Many "SHAPE" => chunks = |text| or_word(text, &["contiguous"]), "Disk chunks, such as 256x1024, with -1 for a whole axis; `contiguous` for HDF5";
        "shards" | "zarr-shards" Many "SHAPE" => shards = |text| or_word(text, &["none", "default"]), "Zarr v3 shards, or `none`";
        "codec" | "codecs" Many "CODEC" => codecs = codec, "none, gzip:4, shuffle+gzip:4, zstd:3, blosc-lz4:5, blosc-zstd:3, default, and for HDF5 lzf and lz4";
        "encoding" | "encodings" Many "ENCODING" => encodings = str::parse, "dense, csr or csc";
        "sparse-chunks" Many "N" => sparse_chunks = sparse_chunks, "Elements per chunk of a sparse matrix's data and indices";
        "hdf5-page" Many "SIZE" => hdf5_pages = page, "HDF5's page size, or `none`";
    }
    "Stores" {
        "store" | "stores" Many "STORE" => stores = text, "A folder, memory, or s3://bucket/prefix [default: the current folder]";
        "network" Many "LINK" => links = |text| or_word(text, &["none"]), "A simulated link: none, lan, cloud, wan, or latency=50ms,bandwidth=90MB/s,total=1GB/s";
        "in-flight" Many "N" => in_flight = threads, "The most requests in flight at once [default: 16]";
        "merge-gap" One "SIZE" => merge_gap = parse_size, "Ranges this close become one request [default: 64KiB]";
        "cache" Many "STATE" => caches = str::parse, "A warm or cold page cache [default: warm, but cold for an array over half of the memory]";
        "work-dir" One "DIR" => work_dir = text, "A local store whose layouts are kept, and reused if data and layout match";
        "force" Switch "" => force = switch, "Write kept layouts again";
        "max-scratch" One "SIZE" => max_scratch = parse_size, "The most to write at once. A larger grid runs in batches";
        "anonymous" Switch "" => access.anonymous = switch, "Send S3 no credentials, for a public bucket";
        "instance-credentials" Switch "" => access.instance_credentials = switch, "Let S3 use the cloud instance's credentials";
        "price-requests" One "USD" => prices.per_1000_requests = price, "S3's price for 1,000 GET requests [default: 0.0004]";
        "price-gb" One "USD" => prices.per_gb = price, "S3's price for each GB read [default: 0, as inside a region]";
    }
    "Readers" {
        "reader" | "readers" Many "READER" => readers = str::parse, "native, libhdf5, dask, h5py, zarr-python, zarrs-python, tensorstore or python:FILE.py [default: native]";
        "read-chunks" | "dask-chunks" Many "SHAPE" => read_chunks = |text| or_word(text, &["default", "none"]), "The block that one task reads; `default` is as in read_elem_lazy";
        "workers" Many "N" => workers = threads, "Threads, or Dask workers [default: all cores]";
        "python" Many "NAME=PATH" => environments = environment, "A Python interpreter to read with [default: python3 on PATH]";
        "count-requests" Switch "" => count_requests = switch, "Send Python readers through the gateway, so that their requests are counted";
        "timeout" One "DURATION" => timeout = seconds, "The longest that one sample of a Python reader may take [default: 10min]";
        "scheduler" One "ADDRESS" => scheduler = text, "An existing Dask cluster";
        "threads-per-worker" Many "N" => threads_per_worker = threads, "Threads of each Dask worker [default: 1]";
        "no-processes" Switch "" => no_processes = switch, "Run Dask's workers as threads of one process";
        "memory-limit" One "SIZE" => memory_limit = memory_limit, "The memory of each Dask worker, or of another Python reader";
    }
    "Workloads" {
        "workloads" | "workload" Many "WORKLOAD" => workloads = Workload::parse_weighted,
            "sum_axis0, sum_axis1, subset_mean, normalize_log1p_slice, scanpy_normalize_log1p, read_all, slice:100:200,:  window:SHAPE[:N], take:AXIS:N, trace:FILE or call:FILE.py:FUNCTION. NAME@3 sets a weight [default: sum_axis0, and a window along the first and the last axis]";
        "slice-obs" One "N" => params.slice_obs = positive, "The rows of subset_mean and normalize_log1p_slice [default: 4096]";
        "slice-vars" One "N" => params.slice_vars = positive, "The columns of those and of scanpy_normalize_log1p [default: 1024]";
        "target-sum" One "SUM" => params.target_sum = target_sum, "What each row is scaled to sum to [default: 1e4]";
    }
    "Run" {
        "base" One "AXIS=VALUE" => base = chunkbench_model::axis::Base::from_str, "The baseline, such as python=old. It makes the run fit for a gate";
        "repeats" One "N" => repeats = |text| integer(text, 1, MAX_REPEATS), "Exactly this many rounds [default: as many as the ranking needs]";
        "label" One "TEXT" => label = |label: &str| Ok::<_, Error>(label.to_owned()), "Names the run in reports";
        "machine" One "NAME" => machine = text, "Names this machine in a history [default: from its processor and cores]";
        "output" One "FILE", "The result: JSON, or CSV if it ends in .csv [default: chunkbench-TIMESTAMP.json]";
        "append" Switch "", "Add to the result in --output";
        "dry-run" Switch "", "Print the grid and its expected size as JSON, and write nothing";
        "quick" Switch "" => quick = switch, "One round on tiny data, to check the machinery. It saves nothing";
    }
    "Tuning" {
        "budget" One "DURATION" => budget = seconds, "How long to search [default: 60s]";
        "max-objects" One "N" => max_objects = positive, "The most files or objects that the layout may have [default: 100,000]";
        "max-size" One "SIZE" => max_size = parse_size, "The largest stored size [default: 1.25 times INPUT's, or the size with zstd]";
        "max-memory" One "SIZE" => max_memory = parse_size, "The most memory that reading may take";
        "emit" One "TARGET" => emit = super::Emit::from_str, "The code to print: anndata, zarr, xarray, h5py or h5repack [default: what fits INPUT]";
    }
}

/// Parses each value, and drops repeats.
fn each<T: PartialEq>(values: &[String], parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    const MAX_VALUES: usize = 1000;
    if values.len() > MAX_VALUES {
        return Err(Error::invalid(format!("it has more than {MAX_VALUES} values")).with_fix("give fewer"));
    }
    let mut parsed = Vec::new();
    for value in values {
        let value = parse(value)?;
        if !parsed.contains(&value) {
            parsed.push(value);
        }
    }
    Ok(parsed)
}

/// `None` for one of the words, or else the parsed value.
fn or_word<T: FromStr<Err = Error>>(text: &str, words: &[&str]) -> Result<Option<T>> {
    if words.contains(&squeeze(text).as_str()) { Ok(None) } else { text.parse().map(Some) }
}

fn codec(text: &str) -> Result<Option<chunkbench_model::codec::Codec>> {
    if squeeze(text) == "default" { Ok(None) } else { crate::codec::parse(text).map(Some) }
}

pub(super) fn switch(text: &str) -> Result<bool> {
    squeeze(text)
        .parse()
        .map_err(|_| Error::invalid(format!("`{text}` is neither true nor false")).with_fix("write true or false"))
}

fn text(text: &str) -> Result<String> {
    if text.trim().is_empty() {
        Err(Error::invalid("it is empty").with_fix("give it a value"))
    } else {
        Ok(text.to_owned())
    }
}

fn integer(text: &str, least: u64, most: u64) -> Result<u64> {
    squeeze(text).replace('_', "").parse().ok().filter(|n| (least..=most).contains(n)).ok_or_else(|| {
        let range =
            if most > 1 << 60 { format!("of at least {least}") } else { format!("from {least} to {}", count(most)) };
        Error::invalid(format!("`{text}` is not a whole number {range}")).with_fix(format!("give a number {range}"))
    })
}

fn positive(text: &str) -> Result<u64> {
    integer(text, 1, 1 << 62)
}

fn threads(text: &str) -> Result<u64> {
    integer(text, 1, MAX_THREADS)
}

fn real(text: &str, fits: impl Fn(f64) -> bool, what: &str) -> Result<f64> {
    let bare = squeeze(text);
    let number = bare.strip_suffix('%').map_or_else(|| bare.parse(), |percent| percent.parse().map(|p: f64| p / 100.0));
    number
        .ok()
        .filter(|&n| fits(n))
        .ok_or_else(|| Error::invalid(format!("`{text}` is not {what}")).with_fix(format!("give {what}")))
}

fn density(text: &str) -> Result<f64> {
    real(text, |n| n > 0.0 && n <= 1.0, "a fraction above 0 and up to 1")
}

fn price(text: &str) -> Result<f64> {
    real(text.trim_start_matches('$'), |n| (0.0..1e9).contains(&n), "a price in dollars")
}

fn target_sum(text: &str) -> Result<f64> {
    real(text, |n| n > 0.0 && n < crate::read::compute::MAX_TARGET_SUM, "a positive number below 1e30")
}

fn seconds(text: &str) -> Result<f64> {
    Some(parse_seconds(text)?)
        .filter(|&s| s > 0.0)
        .ok_or_else(|| Error::invalid("it is zero").with_fix("give a time such as 60s"))
}

fn size_or_none(text: &str) -> Result<u64> {
    if ["none", "off", "all", "full", "0"].contains(&squeeze(text).as_str()) { Ok(u64::MAX) } else { parse_size(text) }
}

fn memory_limit(text: &str) -> Result<Option<u64>> {
    match squeeze(text).as_str() {
        "auto" => Ok(None),
        "none" => Ok(Some(0)),
        _ => parse_size(text).map(Some),
    }
}

fn array_shape(text: &str) -> Result<chunkbench_model::shape::Dims> {
    text.parse::<Shape>()?.exact().ok_or_else(|| {
        Error::invalid(format!("`{text}` leaves a length open")).with_fix("give every length, such as 12000x3000")
    })
}

fn zarr_format(text: &str) -> Result<FormatName> {
    integer(text, 2, 3).map(|version| if version == 2 { FormatName::Zarr2 } else { FormatName::Zarr3 })
}

fn sparse_chunks(text: &str) -> Result<Option<u64>> {
    match squeeze(text).as_str() {
        "contiguous" => Ok(None),
        "full" | "-1" => Ok(Some(u64::MAX)),
        _ => positive(text).map(Some),
    }
}

fn page(text: &str) -> Result<Option<u64>> {
    if squeeze(text) == "none" {
        return Ok(None);
    }
    match parse_size(text)? {
        size @ 512..=0x4000_0000 => Ok(Some(size)),
        _ => Err(Error::invalid(format!("HDF5 cannot have pages of {text}"))
            .with_fix("use a size from 512 bytes to 1GiB, such as 1MiB")),
    }
}

fn environment(value: &str) -> Result<Environment> {
    let (name, path) = value.split_once('=').unwrap_or((value, value));
    if name.trim().is_empty() || path.trim().is_empty() {
        return Err(Error::invalid(format!("`{value}` is not an environment"))
            .with_fix("write it as NAME=PATH, such as old=.venv/bin/python"));
    }
    Ok(Environment { name: name.trim().to_owned(), origin: Origin::Path(path.trim().to_owned()) })
}

/// Two interpreters under one name would have their times reported as one's.
fn check_environment_names(environments: &[Environment]) -> Result<()> {
    let mut names = HashSet::new();
    environments.iter().find(|environment| !names.insert(&environment.name)).map_or(Ok(()), |twice| {
        Err(Error::invalid(format!("two environments are named `{}`", twice.name)).with_fix("give each its own name"))
    })
}
