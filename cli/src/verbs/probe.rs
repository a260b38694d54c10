//! `chunkbench probe`: measures a server, and saves a link file that `--network` replays.

use std::path::PathBuf;
use std::time::Instant;

use chunkbench::internal::{Probed, probe};
use chunkbench::{Event, Result, Stop};
use chunkbench_model::text::{flag_words, printable};
use chunkbench_model::units::{bandwidth, count, duration, size};
use chunkbench_report::export;

use crate::exit::Exit;
use crate::progress::Bar;
use crate::{output, signals, terminal};

/// Measure a server from here, and save a link that --network replays
///
/// It takes about 30 s, and makes at most 8,000 reads of 1 GiB in all. Under a prefix, it also
/// writes up to 33 MiB, and removes them.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  chunkbench probe s3://bench/scratch
  chunkbench probe s3://open-data/era5/2020.nc --anonymous --output era5.json
  chunkbench run cells.h5ad --network none link.json")]
pub(crate) struct Args {
    /// A large object, which is only read, or a prefix under which a scratch object may be written
    url: String,
    /// The link file
    #[arg(long, value_name = "FILE", default_value = "link.json")]
    output: PathBuf,
    #[command(flatten)]
    access: crate::access::AccessFlags,
}

/// Returns whether `head`, the first bytes of a file, shows it to be a link file.
fn is_link_file(head: &[u8]) -> bool {
    String::from_utf8_lossy(head).contains("\"link_version\"")
}

/// Returns the answer: the figures, any doubts about them, and what the probe took.
fn answer(probed: &Probed, seconds: f64) -> String {
    let file = &probed.file;
    let link = &file.figures;
    let latency = format!(
        "{}, and 95% within {}",
        duration(link.latency_s),
        duration(link.p95_s)
    );
    let rate = link.rate.map(|rate| count(rate as u64));
    let rows = [
        ("latency", Some(latency)),
        ("one request", link.bandwidth.map(bandwidth)),
        ("all together", link.total.map(bandwidth)),
        ("requests a second", rate.or(Some("no limit seen".into()))),
        ("worth having in flight", Some(count(file.in_flight))),
    ];
    let rows = rows.map(|(name, figure)| [Some(name.to_owned()), figure]);
    let url = printable(&file.url);
    let table = export::columns(["from here to", &url], 2, &rows, terminal::style());

    let object = if probed.used_scratch {
        "a scratch object"
    } else {
        "the object"
    };
    let mut lines = vec![String::new()];
    lines.extend(probed.doubts.iter().cloned());
    lines.push(format!(
        "It took {}, and {} requests for {} of {object}, which has {}.",
        duration(seconds),
        count(probed.traffic.requests),
        size(probed.traffic.bytes),
        size(probed.object_bytes)
    ));
    table + &export::answer(&lines, terminal::style())
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    output::check_replaceable(&args.output, "a link file", is_link_file)?;
    output::check_writable(&args.output)?;
    let stop = Stop::default();
    signals::stop_on_signals(stop.clone());

    let started = Instant::now();
    let bar = Bar::new();
    let on_event = |event: Event| match event {
        Event::Preparing(doing) => bar.show_step(doing),
        Event::Warning(text) => bar.0.suspend(|| terminal::warning(text)),
        _ => {}
    };
    let probed = probe(&args.url, args.access.access(), &stop, on_event)?;
    drop(bar);

    output::write(&args.output, probed.file.to_json().as_bytes())?;
    terminal::print(&answer(&probed, started.elapsed().as_secs_f64()))?;
    let path = args.output.to_string_lossy();
    terminal::note(&format!(
        "saved {path}; replay it with: chunkbench run INPUT {}",
        flag_words("network", &path)
    ));
    Ok(Exit::Done)
}
