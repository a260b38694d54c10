//! The page's logic. The script passes in files and the state of the controls, and gets back all
//! that is to be shown, as JSON in the shapes of `model`.

mod answer;
mod arrays;
mod cases;
mod decode;
mod gains;
mod history;
mod library;
mod model;
mod results;

use chunkbench_report::import;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen::prelude::wasm_bindgen;

use library::Library;
use model::{Page, State};

/// The results on a page.
#[cfg_attr(target_arch = "wasm32", wasm_bindgen)]
pub struct Viewer {
    library: Library,
}

#[cfg_attr(target_arch = "wasm32", wasm_bindgen)]
impl Viewer {
    /// Starts with the results that `chunkbench view` put into the page.
    pub fn open(embedded: &[u8]) -> Result<Viewer, String> {
        let files = serde_json::from_slice(embedded)
            .map_err(|error| format!("this page is damaged: {error}"))?;
        Ok(Self {
            library: Library::new(files),
        })
    }

    /// Fails if a file is too large to be a result, so that it need not be read.
    pub fn check(name: &str, bytes: f64) -> Result<(), String> {
        import::check_size(bytes as u64).map_err(|error| error.within(name).one_line())
    }

    /// Adds a result file. If that fails, nothing changes.
    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), String> {
        self.library.add(
            name,
            import::parse_text(name, &decode::text(bytes)).map_err(|error| error.one_line())?,
        )
    }

    /// Removes a file, by its place among those that are shown.
    pub fn remove(&mut self, place: usize) {
        self.library.remove(place);
    }

    /// The whole page.
    pub fn show(&self, state: &str) -> Result<String, String> {
        let (state, library) = (State::parse(state)?, &self.library);
        let mut page = Page {
            files: library.names(),
            ..Page::default()
        };
        if library.has_history() {
            let views = [("results", "Results"), ("history", "History")];
            page.views =
                Some(state.choice("view", "View", views, usize::from(library.history_first())));
        }
        match &page.views {
            Some(views) if views.value() == "history" => history::fill(&mut page, library, &state),
            _ if library.runs.is_empty() => {}
            _ => results::fill(&mut page, library, &state),
        }
        json(&page)
    }

    /// The facts and the raw samples of the case in a row of the table.
    pub fn samples(&self, run: usize, case: usize) -> Result<String, String> {
        let run = self.library.runs.get(run).ok_or("there is no such run")?;
        json(&cases::samples(
            run,
            run.cases.get(case).ok_or("there is no such case")?,
        ))
    }

    /// The cases that pass the filters, as our CSV.
    pub fn csv(&self, state: &str) -> Result<String, String> {
        Ok(results::csv(&self.library, &State::parse(state)?))
    }
}

fn json(value: &impl serde::Serialize) -> Result<String, String> {
    serde_json::to_string(value).map_err(|error| error.to_string())
}
