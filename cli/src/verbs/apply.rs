//! `chunkbench apply`: rewrites a dataset in another layout.
//!
//! INPUT is the user's dataset. OUTPUT is the new copy. With `--from`, the layout comes from a
//! saved result of `tune` or `run`, and OUTPUT is then timed against INPUT.

use std::io::{self, Read};
use std::path::PathBuf;

use chunkbench::internal::{AdvisedLayouts, apply_and_time};
use chunkbench::{Error, Result, Stop};
use chunkbench_dataset::apply::{ApplyRequest, apply_task, dry_apply};
use chunkbench_dataset::layout::Preset;
use clap::builder::NonEmptyStringValueParser;

use crate::exit::Exit;
use crate::frontend::Console;
use crate::joining::JoinFlags;
use crate::means::MeansFlags;
use crate::{each, paths, results, signals, terminal};

/// Write all of a dataset anew, with the chosen arrays in a new layout, and verify it
///
/// INPUT is never changed, and OUTPUT opens only once it is whole. What no flag names stays as it
/// is. After an interruption, the same command finishes the job.
#[derive(clap::Args)]
#[command(
    override_usage = "chunkbench apply [OPTIONS] <INPUT>... <OUTPUT>",
    after_help = "\
Examples:
  chunkbench apply cells.h5ad fast.h5ad --encoding csc
  chunkbench apply era5.nc s3://bucket/era5.zarr --chunks time=-1,lat=16,lon=16 --shards lat=128,lon=128
  chunkbench apply 'daily/*.nc' year.zarr --concat time --codec zstd:3
  chunkbench apply cmip repacked --each --preset cmip7
  chunkbench apply cells.h5ad fast.h5ad --from result.json

Exit codes: 0 done, 2 refused, 3 failed, 130 interrupted"
)]
pub(crate) struct Args {
    /// INPUT is an HDF5 or netCDF file, or a Zarr folder or zip, as a path or a URL. With --concat or
    /// --each, it may be several, a folder or a quoted glob.
    /// OUTPUT is a path, or an `s3://`, `gs://` or `az://` URL, and must not exist. An ending such as
    /// .zarr, .h5, .h5ad or .nc sets its format
    #[arg(required = true, value_name = "PATHS", value_parser = NonEmptyStringValueParser::new())]
    paths: Vec<String>,

    /// The layout that `tune` recommended, or the clear winner of a `run`. Flags beside it win
    #[arg(long, value_name = "RESULT", help_heading = "Layout")]
    from: Option<PathBuf>,
    /// An array to change; repeat it for several. `all` is every array of numbers over 1 MiB
    /// [default: the main array, all levels of an image, or those with the axes that a shape names]
    #[arg(long, value_name = "PATH", help_heading = "Layout")]
    array: Vec<String>,
    /// hdf5, zarr2, zarr3, or `zarr` for INPUT's version [default: what OUTPUT's name says, or else INPUT's]
    #[arg(long, help_heading = "Layout")]
    format: Option<String>,
    /// Such as 256x1024 or time=-1,lat=16, with -1 for a whole axis; `auto` for the library's choice;
    /// `contiguous` for HDF5
    #[arg(
        long,
        value_name = "SHAPE",
        allow_hyphen_values = true,
        help_heading = "Layout"
    )]
    chunks: Option<String>,
    /// Zarr v3 shards, or `none`
    #[arg(
        long,
        value_name = "SHAPE",
        allow_hyphen_values = true,
        help_heading = "Layout"
    )]
    shards: Option<String>,
    /// As for `run`, such as none, shuffle+gzip:4, zstd:3 or blosc-lz4:5
    #[arg(long, help_heading = "Layout")]
    codec: Option<String>,
    /// dense, csr or csc
    #[arg(long, help_heading = "Layout")]
    encoding: Option<String>,
    /// Elements per chunk of a sparse matrix's data and indices
    #[arg(
        long,
        value_name = "N",
        allow_hyphen_values = true,
        help_heading = "Layout"
    )]
    sparse_chunks: Option<String>,
    /// HDF5's page size, or `none`
    #[arg(long, value_name = "SIZE", help_heading = "Layout")]
    hdf5_page: Option<String>,
    /// The layout that a community prescribes: cmip7
    #[arg(long, conflicts_with = "from", help_heading = "Layout")]
    preset: Option<Preset>,
    #[command(flatten, next_help_heading = "Many files")]
    joining: JoinFlags,

    #[command(flatten, next_help_heading = "Means")]
    means: MeansFlags,
    /// Share the work on a Zarr OUTPUT among the workers of this Dask cluster. Each needs
    /// chunkbench installed, and gets --max-memory
    #[arg(long, value_name = "ADDRESS", help_heading = "Means")]
    scheduler: Option<String>,
    /// The reader that times OUTPUT, such as python:FILE.py [default: the result's, unless that is
    /// a script]
    #[arg(long, value_name = "READER", requires = "from", help_heading = "Means")]
    reader: Option<String>,
    #[command(flatten, next_help_heading = "Means")]
    access: crate::access::AccessFlags,

    /// Neither read OUTPUT back, nor time it
    #[arg(long)]
    no_verify: bool,
    /// Print each array's old and new layout, the passes and the scratch space as JSON, and write
    /// nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    /// The request that the flags make, before any layout from `--from` is added.
    fn request(&self) -> Result<ApplyRequest> {
        let (input, output) = paths::split_last(&self.paths, "INPUT and OUTPUT")?;
        let spec = self.access.spec_with(&self.means.beside(&[
            ("input", input),
            ("array", &self.array),
            ("format", self.format.as_slice()),
            ("chunks", self.chunks.as_slice()),
            ("shards", self.shards.as_slice()),
            ("codec", self.codec.as_slice()),
            ("encoding", self.encoding.as_slice()),
            ("sparse-chunks", self.sparse_chunks.as_slice()),
            ("hdf5-page", self.hdf5_page.as_slice()),
            ("scheduler", self.scheduler.as_slice()),
        ]))?;
        Ok(ApplyRequest {
            no_verify: self.no_verify,
            preset: self.preset,
            ..self.joining.added_to(spec)?.apply_request(output)?
        })
    }
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let runs = match &args.from {
        Some(path) => results::load_file(path)?,
        None => Vec::new(),
    };
    // These flags name the Python, the reader and the cluster with which OUTPUT is timed.
    let programs = args.access.spec_with(&[
        ("python", args.means.python.as_slice()),
        ("reader", args.reader.as_slice()),
        ("scheduler", args.scheduler.as_slice()),
    ])?;
    let advised = match &args.from {
        Some(path) => Some(AdvisedLayouts::of(&runs, path, &programs)?),
        None => None,
    };
    let mut request = args.request()?;
    if let Some(advised) = &advised {
        request = advised.added_to(request);
        if !args.no_verify {
            for note in advised.unused_programs(&request.output) {
                terminal::note(&format!("note: {note}"));
            }
        }
    }
    if args.dry_run && args.joining.each {
        return each::dry_run(&request);
    }
    if args.dry_run {
        terminal::print(&format!("{:#}\n", dry_apply(&request)?))?;
        return Ok(Exit::Done);
    }
    signals::stop_on_signals(request.stop.clone());
    if args.joining.each {
        return each::apply(&request);
    }
    let mut console = Console::default();
    apply_and_time(&request, advised.as_ref(), &mut console)?;
    Ok(console.exit)
}

/// Does one task of `apply --scheduler`, which is the first line of standard input. It stops when
/// that input ends.
pub(super) fn execute_task() -> Result<Exit> {
    let mut task = String::new();
    let stop = Stop::default();
    io::stdin().read_line(&mut task).map_err(Error::invalid)?;
    // The worker that started us is gone, and Dask may already be running this task elsewhere.
    std::thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        std::process::exit(Exit::Interrupted as i32);
    });
    let Err(error) = apply_task(&task, &stop) else {
        return Ok(Exit::Done);
    };
    terminal::print(&serde_json::json!({"error": error.cause(), "fix": error.fix()}).to_string())?;
    Ok(Exit::Failed)
}
