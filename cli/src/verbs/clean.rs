//! `chunkbench clean`.

use chunkbench::Result;
use chunkbench::internal::clean;
use chunkbench_model::text::printable;
use chunkbench_model::units::{count, size};

use super::Exit;
use crate::terminal;

/// Remove the scratch data and the temporary files that a killed run left
///
/// Only what a run made and marked as its own is removed. A run in progress is left alone.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  chunkbench clean .\n  chunkbench clean s3://bench/scratch --dry-run")]
pub(crate) struct Args {
    /// The run's --store: a folder, or an `s3://`, `gs://` or `az://` URL. It is `.` if the run had none. Temporary
    /// files lie in the folder of its --output
    #[arg(value_name = "STORE", required = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    stores: Vec<String>,
    /// Show what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    access: crate::access::AccessFlags,
}

#[allow(clippy::unnecessary_wraps, reason = "every verb has this signature")]
pub(super) fn execute(args: &Args) -> Result<Exit> {
    let access = args.access.access();
    let removed = if args.dry_run { "would remove" } else { "removed" };
    let mut exit = Exit::Done;
    let mut show = |line: Result<String>| {
        if let Err(error) = line.and_then(|line| terminal::print(&format!("{}\n", printable(&line)))) {
            terminal::error(&error);
            exit = Exit::BadInput;
        }
    };
    for store in &args.stores {
        let mut found = false;
        let outcome = clean(store, access, args.dry_run, &mut |leftover| {
            found = true;
            show(leftover.map(|leftover| {
                let (location, objects) = (&leftover.location, count(leftover.objects));
                let noun = if leftover.objects == 1 { "object" } else { "objects" };
                match &leftover.kept_because {
                    Some(reason) => format!("left {location}: {reason}"),
                    None => format!("{removed} {location}: {objects} {noun}, {}", size(leftover.bytes)),
                }
            }));
        });
        if !found || outcome.is_err() {
            show(outcome.map(|()| format!("no scratch data directly under {store}")));
        }
    }
    Ok(exit)
}
