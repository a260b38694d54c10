//! `chunkbench view`: writes results into one web page, and opens it.

mod page;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use chunkbench::Result;
use chunkbench_storage::host;
use chunkbench_storage::store::real_path;

use crate::exit::Exit;
use crate::{output, results, terminal};
use page::NamedResults;

/// Write the viewer as one offline page with these results inside, and open it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  chunkbench view result.json
  chunkbench view results/ --output site/index.html --no-open")]
pub(crate) struct Args {
    /// Our JSON or CSV, a CSV of the Dask chunk grid script, or a folder of them, which gives a
    /// history. With none, the page takes dropped files
    #[arg(value_name = "RESULT")]
    results: Vec<PathBuf>,
    /// The page, or a folder for index.html. It replaces only an earlier page
    #[arg(
        long,
        short,
        value_name = "PAGE.html",
        default_value = "chunkbench-view.html"
    )]
    output: PathBuf,
    /// Do not open a browser
    #[arg(long)]
    no_open: bool,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    let is_folder =
        args.output.is_dir() || args.output.as_os_str().as_encoded_bytes().ends_with(b"/");
    let output = if is_folder {
        args.output.join("index.html")
    } else {
        args.output.clone()
    };
    output::check_not_input(&output, &args.results)?;
    output::check_replaceable(
        &output,
        "a page that `chunkbench view` wrote",
        page::is_ours,
    )?;

    let mut sources: Vec<NamedResults> = Vec::new();
    for (path, runs) in args.results.iter().zip(results::load_each(&args.results)?) {
        output::check_outside_measured(&output, &runs)?;
        // The page may be shared, so it shows only the file's name and not its path.
        let named = match path.file_name() {
            Some(_) => path.clone(),
            // A path such as `.` gets its name from the folder that it stands for.
            None => path.canonicalize().unwrap_or_default(),
        };
        let name = named
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        if !runs.is_empty() {
            sources.push(NamedResults {
                name,
                runs,
                folder: path.is_dir(),
            });
        }
    }

    let html = if page::WASM.is_empty() {
        terminal::warning(
            "the page has static charts only, since this build lacks Rust's WASM target; for the full \
             viewer, run `rustup target add wasm32-unknown-unknown` and install chunkbench again \
             with pip, or build it with scripts/run",
        );
        page::static_page(sources)
    } else {
        page::interactive_page(sources)
    };
    output::write(&output, html.as_bytes())?;
    terminal::print(&format!("{}\n", output.display()))?;
    if !args.no_open {
        let opened = open_in_browser(&output);
        if opened.is_err() && io::stderr().is_terminal() {
            terminal::note("no browser could be started: open that file in one");
        }
    }
    Ok(Exit::Done)
}

/// Starts a browser, and does not wait for it.
fn open_in_browser(page: &Path) -> io::Result<()> {
    let program = host::browser().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command
        .arg(real_path(page))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.spawn().map(drop)
}
