//! The logic of the page that `chunkbench view` writes, compiled to WASM. The page's script passes
//! in files and the state of the controls. It gets back everything to show, as JSON in the shapes
//! that `model.rs` defines.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *sample* is one timing of a case.
//!
//! The *controls* are the page's drop-down lists and its *filters*, the checkboxes that hide cases.
//! A *history* is a set of runs that repeat the same measurements. The page has a Results view, and
//! a History view if there is a history.

mod advice;
mod answer;
mod arrays;
mod cases;
mod decode;
mod functions;
mod gains;
mod history;
mod library;
mod model;
mod older;
mod plain;
mod results;
mod stores;

use chunkbench_report::import;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen::prelude::wasm_bindgen;

use library::{Library, ResultFile};
use model::{Controls, Page};

/// The object that the page's script calls. It holds the results that are on the page.
#[cfg_attr(target_arch = "wasm32", wasm_bindgen)]
pub struct Viewer {
    library: Library,
}

#[cfg_attr(target_arch = "wasm32", wasm_bindgen)]
impl Viewer {
    /// Starts with the results that `chunkbench view` put into the page. `embedded` is their JSON:
    /// a list of files, each with its runs.
    pub fn open(embedded: &[u8]) -> Result<Viewer, String> {
        let files: Vec<ResultFile> = serde_json::from_slice(embedded)
            .map_err(|error| format!("this page is damaged: {error}"))?;
        let mut library = Library::default();
        for file in files {
            library.push(file);
        }
        Ok(Self { library })
    }

    /// Fails if a file of this many `bytes` is too large to be a result. The script calls this
    /// before it reads a file that the user adds. The size is an `f64` because it is a JavaScript
    /// number.
    pub fn check(name: &str, bytes: f64) -> Result<(), String> {
        import::check_size(bytes as u64).map_err(|error| error.within(name).one_line())
    }

    /// Adds a result file. If that fails, nothing changes.
    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), String> {
        let text = decode::text(bytes);
        let runs = import::parse_text(name, &text).map_err(|error| error.one_line())?;
        self.library.add(name, runs)
    }

    /// Removes a file, by its index among those that are shown.
    pub fn remove(&mut self, place: usize) {
        self.library.remove(place);
    }

    /// Returns the whole page as JSON, for the state of the controls, which is JSON too.
    pub fn show(&self, state: &str) -> Result<String, String> {
        let state = Controls::parse(state)?;
        let library = &self.library;
        let files = library
            .files
            .iter()
            .map(|(file, _)| file.name.clone())
            .collect();
        let mut page = Page {
            files,
            ..Page::default()
        };
        let mut shows_history = false;
        if library.has_history() {
            let views = [("results", "Results"), ("history", "History")];
            let choice = state.choice("view", "View", views, usize::from(library.history_first()));
            shows_history = views[choice.selected].0 == "history";
            page.views = Some(choice);
        }
        if shows_history {
            history::fill(&mut page, library, &state);
        } else if let Some(run) = library.older_run(state.get("run")) {
            older::fill(&mut page, library, run, &state);
        } else if !library.runs.is_empty() {
            results::fill(&mut page, library, &state);
        }
        plain::remove_flags_from(&mut page);
        json(&page)
    }

    /// Returns the facts and the raw samples of one case as JSON, by the indices of its run and of
    /// the case.
    pub fn samples(&self, run: usize, case: usize) -> Result<String, String> {
        let run = self.library.runs.get(run).ok_or("there is no such run")?;
        let case = run.cases.get(case).ok_or("there is no such case")?;
        json(&cases::samples(run, case))
    }

    /// Returns the cases that pass the filters, as our CSV.
    pub fn csv(&self, state: &str) -> Result<String, String> {
        Ok(results::csv(&self.library, &Controls::parse(state)?))
    }
}

/// Serialises a value for the script.
fn json(value: &impl serde::Serialize) -> Result<String, String> {
    serde_json::to_string(value).map_err(|error| error.to_string())
}
