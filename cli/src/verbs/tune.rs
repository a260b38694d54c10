//! `chunkbench tune`.

use std::ffi::OsString;
use std::path::Path;

use chunkbench::internal::UserProgram;
use chunkbench::{Error, Result, Spec};
use chunkbench_dataset::apply::{Request, dry_apply};
use chunkbench_dataset::python::{Environment, Origin};
use chunkbench_model::record::Advice;
use chunkbench_model::store_url::StoreUrl;

use super::{Exit, apply};
use crate::advised::Advised;
use crate::flags::Flags;
use crate::program::Recorded;
use crate::{measuring, signals, terminal};

/// About the most samples that a search takes, since it has no plan that would say.
const SEARCH_SAMPLES: u64 = 10_000;

/// Search for the best layout within a time budget, and print the command that writes it
#[derive(clap::Args)]
#[command(after_help = "\
An axis of the layout that is given narrows the search, and one that is not is searched. Without --reader, layouts are \
timed with h5py or zarr-python if python3 has them, and otherwise with the native reader.

Examples:
  chunkbench tune cells.h5ad --apply fast.h5ad -- python analysis.py {}
  chunkbench tune cells.h5ad --apply fast.h5ad
  chunkbench tune era5.zarr --array all --workloads window:lat=-1,lon=-1 window:time=-1@3 --network cloud --max-objects 10000
  chunkbench tune --shape 20000x20000 --dtype uint16 --data smooth --workloads tile:256x256 --emit zarr")]
pub(crate) struct Args {
    #[command(flatten)]
    flags: Flags<true>,
    /// A Python program whose reads are the workloads. {} stands for the dataset's path; with it and --apply, the
    /// program is timed on both datasets, unless it writes files
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// What `--apply` asks of `apply`, before any layout is known.
fn request(spec: &Spec) -> Option<Request> {
    let output = spec.given("apply").first()?.clone();
    Some(Request {
        input: spec.input_address()?,
        output,
        stop: spec.stop(),
        ..Request::default()
    })
}

/// Whether OUTPUT would be the same as INPUT, and in the same kind of place.
fn changes_nothing(request: &Request, advice: &Advice) -> bool {
    let [input, output] =
        [&request.input.url, &request.output].map(|address| StoreUrl::of_dataset(address));
    let is_same_store = input.is_remote() == output.is_remote()
        && (!input.is_remote() || input.split().0 == output.split().0);
    is_same_store && request.input.concat.is_none() && advice.arrays.iter().all(|array| array.kept)
}

/// Records a command beside the result, and adds that to the workloads.
fn record(command: &[OsString], spec: &mut Spec, request: Option<&Request>) -> Result<Recorded> {
    let result = spec
        .given("output")
        .first()
        .cloned()
        .unwrap_or_else(measuring::default_output);
    let path = Path::new(&result).with_extension("reads.jsonl");
    let input = spec
        .given("input")
        .first()
        .map(|input| spec.locate(input).display().to_string());
    signals::stop_on_signals(spec.stop());
    let program = UserProgram {
        words: command.to_vec(),
        stop: spec.stop(),
    };
    let recorded = Recorded::new(
        program,
        input.as_deref(),
        request,
        &path,
        spec.is_on("rerun"),
    )?;
    let workloads = [
        spec.given("workloads"),
        &[format!("trace:{}@1", recorded.path.display())],
    ]
    .concat();
    spec.set("workloads", workloads)?;
    // The user's own command has just started this Python, which a recording from a file cannot claim.
    if !spec.has_python() && Path::new(&recorded.python).is_file() {
        spec.set("python", [format!("program={}", recorded.python)])?;
    }
    Ok(recorded)
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let mut spec = args.flags.spec()?;
    let mut command = &args.command[..];
    // `--` also lets INPUT begin with a dash.
    if let ([input], []) = (command, spec.given("input")) {
        spec.set("input", [input.to_string_lossy()])?;
        command = &[];
    }
    if spec.is_on("dry-run") && !command.is_empty() {
        return Err(Error::invalid("--dry-run runs no program").with_fix(
            "record it with `chunkbench record`, and give --workloads trace:reads.jsonl",
        ));
    } else if spec.is_on("dry-run") {
        terminal::print(&format!("{:#}\n", chunkbench::internal::dry_tune(&spec)?))?;
        return Ok(Exit::Done);
    }
    // The command that it prints names the result.
    if spec.given("output").is_empty() && !spec.is_on("append") {
        spec.set("output", [measuring::default_output()])?;
    }
    // What `apply` would refuse anyway is refused before the search.
    let request = request(&spec);
    if let Some(mut request) = request.clone() {
        request.layout.format = spec
            .apply_request(&request.output)
            .map(|all| all.layout.format)
            .unwrap_or_default();
        dry_apply(&request)?;
    }
    let recorded = (!command.is_empty())
        .then(|| record(command, &mut spec, request.as_ref()))
        .transpose()?;
    let (exit, report) = measuring::measure(
        &spec,
        || SEARCH_SAMPLES,
        |on_event| chunkbench::tune(&spec, on_event),
    )?;
    let (Some(request), Some(advice)) = (request, &report.record().advice) else {
        return Ok(exit);
    };
    if changes_nothing(&request, advice) {
        terminal::print(
            "\nThe layout, the format and the store all stay, so nothing was written.\n",
        )?;
        return Ok(exit);
    }
    let advised = Advised::of(
        std::slice::from_ref(report.record()),
        Path::new(&spec.given("output")[0]),
        &spec,
    )?;
    terminal::print("\n")?;
    let mut request = advised.added_to(request);
    request.python = spec.python_path().map(|path| Environment {
        name: path.clone(),
        origin: Origin::Path(path),
    });
    let (applied, gains) = apply::carry_out(&request, Some(&advised))?;
    let (applied, program_gain) = match (applied, recorded) {
        (Exit::Done, Some(recorded)) => recorded.time(&request, advice.program.as_ref())?,
        (applied, _) => (applied, None),
    };
    advised.save_measured(Path::new(&spec.given("output")[0]), gains, program_gain);
    Ok(if applied == Exit::Done { exit } else { applied })
}
