//! `chunkbench clean`: removes the scratch data that a killed run left.
//!
//! **Scratch data** is the temporary copies that chunkbench writes to a **store**, which is a
//! folder or a bucket.

use chunkbench::Result;
use chunkbench_dataset::apply::clean;
use chunkbench_model::text::printable;
use chunkbench_model::units::{count, size};

use crate::exit::Exit;
use crate::terminal;

/// Remove what a killed run or an unfinished apply left
///
/// Only what it can show to be chunkbench's own is removed, and all else is named. A run in
/// progress is left alone.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  chunkbench clean .\n  chunkbench clean s3://bench/scratch --dry-run"
)]
pub(crate) struct Args {
    /// The run's --store, or the OUTPUT of an apply: a path, or an `s3://`, `gs://` or `az://` URL.
    /// It is `.` if the run had no --store. Temporary files lie in the folder of its --output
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
    let action = if args.dry_run {
        "would remove"
    } else {
        "removed"
    };
    let mut exit = Exit::Done;
    let mut show = |line: Result<String>| {
        if let Err(error) =
            line.and_then(|line| terminal::print(&format!("{}\n", printable(&line))))
        {
            terminal::error(&error);
            exit = Exit::BadInput;
        }
    };
    for store in &args.stores {
        let mut found = false;
        let outcome = clean(store, access, args.dry_run, &mut |leftover| {
            found = true;
            show(leftover.map(|leftover| {
                let location = &leftover.location;
                let objects = count(leftover.objects);
                let noun = if leftover.objects == 1 {
                    "object"
                } else {
                    "objects"
                };
                let amount = format!("{objects} {noun}, {}", size(leftover.bytes));
                match (&leftover.kept_because, &leftover.foreign) {
                    (Some(reason), _) => format!("left {location}: {reason}"),
                    (None, Some(foreign)) => {
                        format!("{action} from {location}: {amount}; {foreign}")
                    }
                    (None, None) => format!("{action} {location}: {amount}"),
                }
            }));
        });
        if !found || outcome.is_err() {
            show(outcome.map(|()| format!("no scratch data directly under {store}")));
        }
    }
    Ok(exit)
}
