//! `chunkbench append`: adds new files to a Zarr store.

use chunkbench::{ErrorKind, Result};
use chunkbench_dataset::append::{AppendFailure, AppendRequest, Appended, append};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::printable;
use chunkbench_model::units::{count, size};
use chunkbench_report::summary::plural;
use clap::builder::NonEmptyStringValueParser;

use crate::exit::Exit;
use crate::means::MeansFlags;
use crate::{paths, signals, terminal};

/// Add the steps in new files to a Zarr store
///
/// Old values never change, and xarray sees the old store or the new one at every moment. After an
/// interruption, the same command finishes the job.
#[derive(clap::Args)]
#[command(
    override_usage = "chunkbench append [OPTIONS] <NEW>... <DATASET>",
    after_help = "\
Examples:
  chunkbench append daily/2027-01-02.nc s3://bucket/era5.zarr
  chunkbench append 'incoming/*.nc' era5.zarr --concat valid_time

Exit codes: 0 done, 2 refused, 3 failed, 130 interrupted"
)]
pub(crate) struct Args {
    /// NEW is netCDF files or Zarr stores: paths, URLs, a folder or a quoted glob. DATASET is the Zarr
    /// store that grows
    #[arg(required = true, value_name = "PATHS", value_parser = NonEmptyStringValueParser::new())]
    paths: Vec<String>,
    /// The axis that grows [default: the one with `time` in its name]
    #[arg(long, value_name = "AXIS")]
    concat: Option<String>,
    /// The variable or attribute that orders the new files, or `file-name` [default: the axis's
    /// coordinate or time variable]
    #[arg(long, value_name = "NAME")]
    order_by: Option<String>,
    #[command(flatten)]
    means: MeansFlags,
    #[command(flatten)]
    access: crate::access::AccessFlags,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let (new, dataset) = paths::split_last(&args.paths, "NEW and DATASET")?;
    let spec = args.access.spec_with(&args.means.beside(&[
        ("input", new),
        ("concat", args.concat.as_slice()),
        ("order-by", args.order_by.as_slice()),
    ]))?;
    let like_apply = spec.apply_request(dataset)?;
    let request = AppendRequest {
        new: like_apply.input,
        dataset: like_apply.output,
        resources: like_apply.resources,
        python: like_apply.python,
        stop: like_apply.stop,
    };
    signals::stop_on_signals(request.stop.clone());
    let appended = match append(&request) {
        Ok(appended) => appended,
        Err(AppendFailure::Refused(error)) => return Err(error),
        Err(AppendFailure::Failed(error)) if error.kind() == ErrorKind::Interrupted => {
            return Err(error);
        }
        Err(AppendFailure::Failed(error)) => {
            terminal::error(&error);
            return Ok(Exit::Failed);
        }
    };
    for note in &appended.notes {
        terminal::note(note);
    }
    terminal::send_judges(appended.opinion.as_ref());
    let name = printable(StoreUrl::of_dataset(dataset).safe_name("DATASET"));
    terminal::print(&summary(&name, &appended))?;
    Ok(Exit::Done)
}

fn summary(name: &str, appended: &Appended) -> String {
    let mut lines = Vec::new();
    if appended.finished_earlier {
        lines.push("Finished an append that had been interrupted.".to_owned());
    }
    if appended.steps == 0 {
        lines.push(format!(
            "Done: {name} has these steps already, with the same values."
        ));
    } else {
        lines.push(format!(
            "Added {} to {name}, which now has {} along {}.",
            plural(appended.steps as usize, "step"),
            count(appended.all_steps),
            printable(&appended.axis)
        ));
        lines.push(format!(
            "Wrote {}, and rewrote {} of old chunks for that.",
            size(appended.written_bytes),
            size(appended.replaced_bytes)
        ));
        lines.push(
            "Verified: the new steps hold the same as NEW, and the old ones are unchanged.".into(),
        );
    }
    lines.extend(
        appended
            .opinion
            .iter()
            .map(|opinion| printable(&opinion.summary)),
    );
    lines.join("\n") + "\n"
}
