//! `chunkbench inspect`: prints a dataset's arrays and layouts, and warnings about them.

use chunkbench::internal::WARNING_CODES;
use chunkbench::internal::{InspectedItem, Inspection, PredictedReads, Warning, inspect};
use chunkbench::{Error, Result, Spec};
use chunkbench_dataset::each::FileTree;
use chunkbench_dataset::layout::Preset;
use chunkbench_model::shape::join;
use chunkbench_model::text::printable;
use chunkbench_model::units::{count, exact_size, size, squeeze};
use chunkbench_report::export::columns;
use chunkbench_report::summary::{factor, plural};

use crate::exit::Exit;
use crate::joining::JoinFlags;
use crate::terminal::{self, array_name};

/// List a file's arrays and their layouts from metadata alone, and warn about bad ones
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chunkbench inspect cells.h5ad
  chunkbench inspect cells.h5ad --array X --workloads take:0:1024 window:-1x1
  chunkbench inspect s3://bucket/climate.zarr --anonymous --json --strict")]
pub(crate) struct Args {
    /// An HDF5 or netCDF file, or a Zarr folder or zip, as a path or a URL. With --concat or --each,
    /// several, a folder or a quoted glob
    #[arg(required = true)]
    input: Vec<String>,
    #[command(flatten)]
    joining: JoinFlags,
    /// Also warn of what breaks a community's rules: cmip7
    #[arg(long)]
    preset: Option<Preset>,
    /// Only this array, or what is in this group
    #[arg(long, value_name = "PATH")]
    array: Option<String>,
    /// Also count what these workloads of `run` would read, such as `sum_axis0` or `window:1x-1`
    #[arg(long, alias = "workload", value_name = "WORKLOAD", num_args = 1..)]
    workloads: Vec<String>,
    /// Print everything as JSON, the warnings too
    #[arg(long)]
    json: bool,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    /// A warning that does not fail --strict, such as padded-chunks, or several with commas
    #[arg(long, value_name = "CODE", value_delimiter = ',', requires = "strict")]
    allow: Vec<String>,
    #[command(flatten)]
    access: crate::access::AccessFlags,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    if let Some(unknown) = args
        .allow
        .iter()
        .find(|code| !WARNING_CODES.contains(&&*squeeze(code)))
    {
        return Err(Error::unknown("warning", unknown, &WARNING_CODES).within("--allow"));
    }
    let spec = args.access.spec_with(&[
        ("input", &args.input),
        ("array", args.array.as_slice()),
        ("workloads", &args.workloads),
    ])?;
    let spec = args.joining.added_to(spec)?;
    if args.joining.each {
        return inspect_each(args, &spec);
    }
    let inspection = inspect(&spec, args.preset)?;
    if args.json {
        terminal::print(
            &(serde_json::to_string_pretty(&inspection).map_err(Error::invalid)? + "\n"),
        )?;
    } else {
        terminal::print(&terminal_text(&inspection))?;
    }
    Ok(warn(args, &inspection))
}

/// Inspects each of INPUT's files, and goes on past one that cannot be read. The JSON is a list.
fn inspect_each(args: &Args, spec: &Spec) -> Result<Exit> {
    let address = spec.input_address().unwrap_or_default();
    let mut inspections = Vec::new();
    let mut exit = Exit::Done;
    for file in FileTree::find(&address, &spec.stop())?.files {
        let mut own = spec.clone();
        own.set("input", [&file.address.url])?;
        let inspection = match inspect(&own, args.preset) {
            Ok(inspection) => inspection,
            Err(error) => {
                terminal::error(&error);
                exit = Exit::Failed;
                continue;
            }
        };
        if !args.json {
            terminal::print(&(terminal_text(&inspection) + "\n"))?;
        }
        let warned = warn(args, &inspection);
        if exit == Exit::Done {
            exit = warned;
        }
        inspections.push(inspection);
    }
    if args.json {
        terminal::print(
            &(serde_json::to_string_pretty(&inspections).map_err(Error::invalid)? + "\n"),
        )?;
    }
    Ok(exit)
}

/// Prints the warnings, and returns the exit code that they call for.
fn warn(args: &Args, inspection: &Inspection) -> Exit {
    for Warning {
        code,
        array,
        reason,
        command,
    } in &inspection.warnings
    {
        let subject = array
            .as_ref()
            .filter(|path| !path.is_empty())
            .unwrap_or(&inspection.input);
        let fix = command
            .as_deref()
            .map(|command| format!("\n  try: {}", printable(command)))
            .unwrap_or_default();
        terminal::warning(&format!(
            "{}: {} [{code}]{fix}",
            printable(subject),
            printable(reason)
        ));
    }
    let is_allowed =
        |warning: &Warning| args.allow.iter().any(|code| squeeze(code) == warning.code);
    if args.strict && !inspection.warnings.iter().all(is_allowed) {
        Exit::Flagged
    } else {
        Exit::Done
    }
}

/// The inspection for a terminal: facts about the dataset, a table of its arrays, and one of the
/// workloads.
fn terminal_text(inspection: &Inspection) -> String {
    let Inspection {
        format,
        zipped,
        arrays,
        workloads,
        ..
    } = inspection;
    let one_file = *zipped || format.features().one_file;
    let mut facts = vec![if *zipped {
        format!("{format} in a zip")
    } else {
        format.to_string()
    }];
    facts.extend(inspection.stored_bytes.map(size));
    if !one_file && let Some(objects) = inspection.objects {
        facts.push(plural(objects as usize, "object"));
    }
    match inspection.consolidated {
        Some(true) => facts.push("consolidated".into()),
        Some(false) => facts.push("not consolidated".into()),
        None => {}
    }
    if let Some(page) = inspection.hdf5_page {
        facts.push(format!("pages of {}", exact_size(page)));
    }
    if let Some(places) = inspection.metadata_places {
        facts.push(format!("metadata in {}", plural(places as usize, "place")));
    }
    let mut parts = vec![format!(
        "{}: {}\n",
        printable(&inspection.input),
        facts.join(", ")
    )];

    let headings = [
        "array", "shape", "axes", "type", "encoding", "chunks", "shards", "codec", "stored",
        "objects",
    ];
    let rows: Vec<_> = arrays
        .iter()
        .map(|array| array_row(array, one_file))
        .collect();
    parts.push(if arrays.is_empty() {
        "No arrays.\n".into()
    } else {
        columns(headings, 8, &rows, terminal::style())
    });
    if let Some(PredictedReads { array, .. }) = workloads.first() {
        let headings = [
            "workload",
            "requests",
            "read",
            "decoded",
            "selected",
            "amplification",
        ];
        let mut part = format!("Estimated reads of {}, by arithmetic:\n", array_name(array));
        part += &columns(
            headings,
            1,
            &workloads.iter().map(reads_row).collect::<Vec<_>>(),
            terminal::style(),
        );
        let skipped = workloads
            .iter()
            .filter_map(|reads| Some((&reads.workload, reads.skipped.as_ref()?)));
        part.extend(
            skipped
                .map(|(workload, why)| printable(&format!("{workload} is skipped: {why}")) + "\n"),
        );
        parts.push(part);
    }
    let mut notes: String = inspection
        .notes
        .iter()
        .flat_map(|note| [note, "\n"])
        .collect();
    if inspection.warnings.is_empty() {
        notes += "No warnings.\n";
    }
    parts.push(notes);
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// An array's row in the table. A dataset that is `one_file` has no objects to count.
fn array_row(array: &InspectedItem, one_file: bool) -> [Option<String>; 10] {
    // One value has no layout worth a look.
    let has_layout =
        array.kind == "array" && array.shape.as_ref().is_some_and(|shape| !shape.is_empty());
    let chunks = match (&array.chunks, array.chunk_bytes) {
        (Some(chunks), Some(bytes)) => format!("{} ({})", join(chunks), size(bytes)),
        (Some(chunks), None) => join(chunks),
        (None, _) => "contiguous".into(),
    };
    let values = array
        .stored_values
        .map(|values| format!(", {}", plural(values as usize, "value")))
        .unwrap_or_default();
    let axis = |name: &String| {
        if name.is_empty() {
            "?".to_owned()
        } else {
            name.clone()
        }
    };
    [
        Some(array_name(&array.path)),
        array.shape.as_deref().map(|shape| {
            if shape.is_empty() {
                "scalar".into()
            } else {
                join(shape)
            }
        }),
        array
            .axes
            .as_ref()
            .map(|axes| axes.iter().map(axis).collect::<Vec<_>>().join(",")),
        array
            .dtype
            .clone()
            .or_else(|| Some(array.kind.replace("dataframe", "data frame"))),
        array
            .encoding
            .as_ref()
            .filter(|_| has_layout)
            .map(|encoding| format!("{encoding}{values}")),
        has_layout.then_some(chunks),
        array.shards.as_deref().map(join),
        array.codec.clone().filter(|_| has_layout),
        array.stored_bytes.map(size),
        array.objects.filter(|_| !one_file).map(count),
    ]
}

/// A workload's row in the table of estimated reads.
fn reads_row(reads: &PredictedReads) -> [Option<String>; 6] {
    let [read, decoded, selected] =
        [reads.bytes_read, reads.decoded_bytes, reads.selected_bytes].map(|n| n.map(size));
    let amplification = reads.amplification.map(|times| factor(times) + "x");
    [
        Some(reads.workload.clone()),
        reads.requests.map(count),
        read,
        decoded,
        selected,
        amplification,
    ]
}
