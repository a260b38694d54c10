//! `chunkbench verify`: compares two datasets, and prints their differences.
//!
//! Besides chunkbench, a Python library such as xarray may compare them too. Each is a **judge**,
//! and the library's finding is its **opinion**.

use chunkbench::Result;
use chunkbench_dataset::verify::{Verdict, verify};
use chunkbench_model::text::printable;
use chunkbench_model::units::count;
use clap::builder::NonEmptyStringValueParser;

use crate::exit::Exit;
use crate::joining::JoinFlags;
use crate::means::MeansFlags;
use crate::{each, paths, signals, terminal};

/// The most differences that are listed.
const MOST_SHOWN: usize = 50;

/// Say whether two datasets hold the same, whatever their layouts and formats, and list what
/// differs
///
/// It compares every node, attribute, type and value, bit for bit. Across formats, "the same" means
/// equal as xarray or anndata reads it. It exits with 0 if they are the same, and with 1 if they
/// differ.
#[derive(clap::Args)]
#[command(
    override_usage = "chunkbench verify [OPTIONS] <OLD>... <NEW>",
    after_help = "\
Examples:
  chunkbench verify cells.h5ad fast.h5ad
  chunkbench verify era5.nc s3://bucket/era5.zarr
  chunkbench verify 'daily/*.nc' year.zarr --concat time"
)]
pub(crate) struct Args {
    /// Each is an HDF5 or netCDF file, or a Zarr folder or zip, as a path or a URL. With --concat or
    /// --each, OLD may be several, a folder or a quoted glob
    #[arg(required = true, value_name = "PATHS", value_parser = NonEmptyStringValueParser::new())]
    paths: Vec<String>,
    #[command(flatten)]
    joining: JoinFlags,
    #[command(flatten)]
    means: MeansFlags,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: crate::access::AccessFlags,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let (old, new) = paths::split_last(&args.paths, "OLD and NEW")?;
    let spec = args
        .access
        .spec_with(&args.means.beside(&[("input", old)]))?;
    let request = args.joining.added_to(spec)?.verification(new)?;
    signals::stop_on_signals(request.stop.clone());
    if args.joining.each {
        return each::verify(&request, args.json);
    }
    let bar = terminal::progress_bar(None);
    terminal::set_template(
        &bar,
        "[{bar:20}] comparing {binary_total_bytes}, about {eta} left",
    );
    let verdict = verify(&request, &|done, total| {
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    });
    bar.finish_and_clear();
    let Verdict {
        differences,
        notes,
        only_arrays,
        opinion,
    } = verdict?;
    for note in notes {
        terminal::note(&format!("note: {note}"));
    }

    let mut differences: Vec<String> = differences.iter().map(ToString::to_string).collect();
    if let Some(opinion) = &opinion {
        let libraries = opinion.libraries.join(" and ");
        differences.extend(
            opinion
                .differences
                .iter()
                .map(|difference| format!("{difference} (by {libraries})")),
        );
    }
    let exit = if differences.is_empty() {
        Exit::Done
    } else {
        Exit::Flagged
    };
    terminal::send_judges(opinion.as_ref());
    if args.json {
        let verdict = serde_json::json!({
            "same": differences.is_empty(),
            "differences": differences.iter().map(|difference| printable(difference)).collect::<Vec<_>>(),
            "judges": terminal::judges(opinion.as_ref()),
            "judged": opinion.as_ref().map(|opinion| printable(&opinion.summary)),
            "only_arrays": only_arrays,
        });
        return terminal::print(&format!("{verdict:#}\n")).map(|()| exit);
    }

    let mut lines = vec![match differences.len() {
        0 if only_arrays.is_some() => {
            "The arrays that were found are the same in OLD and NEW.".to_owned()
        }
        0 => "OLD and NEW hold the same.".to_owned(),
        1 => "OLD and NEW differ in one thing:".to_owned(),
        several => format!("OLD and NEW differ in {} things:", count(several as u64)),
    }];
    lines.extend(
        differences
            .iter()
            .take(MOST_SHOWN)
            .map(|difference| format!("  {}", printable(difference))),
    );
    let more = differences.len().saturating_sub(MOST_SHOWN);
    if more > 0 {
        lines.push(format!("  and {} more", count(more as u64)));
    }
    lines.extend(opinion.map(|opinion| printable(&opinion.summary)));
    if let Some(arrays) = only_arrays {
        let names = terminal::array_list(&arrays);
        lines.push(format!(
            "One of them cannot be listed, and may hold more than these: {names}."
        ));
    }
    terminal::print(&(lines.join("\n") + "\n"))?;
    Ok(exit)
}
