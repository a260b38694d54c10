//! Draws rankings and histories as SVG charts, for the viewer and for `report --format svg`.
//!
//! Each chart carries its own title, setting and caveats, since it may be pasted anywhere. A
//! *setting* is the data, store and reader that the entries of a ranking share.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. The *baseline* is the
//! entry that the others are compared with. A *history* follows the same measurements across many
//! results.
//!
//! A *run* is one saved result. A setting has a ranking for each workload. Its *main* ranking is
//! the overall one, which combines the workloads, or else its first. The *viewer* is the page that
//! `chunkbench view` writes.

mod canvas;
mod caption;
mod facet;
mod grid;
mod heat;
mod metric;
mod palette;
mod pareto;
mod ranking;
mod rows;
mod scale;
mod scaling;
mod sides;
mod symbol;
mod timeline;
mod words;

use std::collections::HashSet;
use std::fmt::Write;

use crate::rank::{Ranking, rank};
use crate::summary;
use chunkbench_model::record::Run;

pub use caption::workload;
pub use metric::Metric;
pub use timeline::timeline;
pub use words::escape;

/// Roughly the most rankings that a [`gallery`] draws. A gallery is one long page, with no controls
/// by which to choose a ranking.
const MOST_RANKINGS: usize = 24;
/// The most settings in a [`gallery`].
const MOST_SETTINGS: usize = 6;

/// How charts are drawn.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The width in pixels. The height follows from the content.
    pub width: u32,
    /// The quantity to show, such as time or requests.
    pub metric: Metric,
    /// Roughly the most rows in a chart. The baseline is drawn wherever it ranks.
    pub rows: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            width: 900,
            metric: Metric::Time,
            rows: 20,
        }
    }
}

/// One finished chart.
#[derive(Clone, Debug)]
pub struct Chart {
    /// The kind of chart, as a word that suits a file name.
    pub name: &'static str,
    /// The title, which is also drawn in the chart.
    pub title: String,
    width: u32,
    height: u32,
    /// The SVG elements, without the enclosing `<svg>`.
    body: String,
}

impl Chart {
    /// Returns the chart as an SVG document, which may also be embedded in HTML.
    pub fn svg(&self) -> String {
        let Self {
            width,
            height,
            body,
            ..
        } = self;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"{}\">\n\
             <rect width=\"{width}\" height=\"{height}\" fill=\"#FFFFFF\"/>\n{body}</svg>\n",
            escape(&self.title)
        )
    }
}

/// Returns every chart that the data allows for `focus`, which is one of `rankings`. Some charts
/// compare it with the other rankings.
pub fn charts<'a>(rankings: &[Ranking<'a>], focus: &Ranking<'a>, options: Options) -> Vec<Chart> {
    let mut charts = vec![
        ranking::draw(focus, options),
        heat::workloads(rankings, focus, options),
        heat::read_chunks(focus, options),
        sides::stores(rankings, focus, options),
        sides::readers(rankings, focus, options),
        pareto::draw(focus, options),
    ];
    charts.extend(scaling::AXES.map(|axis| scaling::draw(axis, rankings, focus, options)));
    charts
        .into_iter()
        .flatten()
        .chain(grid::draw(focus, options))
        .collect()
}

/// Returns the charts for a static page or file: all charts of each setting's main ranking, and the
/// ranking of each workload. If some rankings are left out, or there are none, the last chart is a
/// note that says so.
pub fn gallery(rankings: &[Ranking], options: Options) -> Vec<Chart> {
    let settings = summary::settings(rankings);
    let mut gallery = Vec::new();
    let mut drawn = 0;
    for setting in settings.iter().take(MOST_SETTINGS) {
        let others: Vec<_> = setting[1..]
            .iter()
            .take(MOST_RANKINGS.saturating_sub(drawn))
            .collect();
        drawn += others.len() + 1;
        let mut charts = charts(rankings, setting[0], options).into_iter();
        // The setting's bar charts stay together: the main ranking's, then each workload's.
        gallery.extend(charts.next());
        gallery.extend(
            others
                .into_iter()
                .filter_map(|ranking| ranking::draw(ranking, options)),
        );
        gallery.extend(charts);
    }
    // A chart that compares settings, such as two stores, was drawn once for each of those
    // settings. Keep only its first copy.
    let mut seen = HashSet::new();
    gallery.retain(|chart| seen.insert(chunkbench_model::random::digest(&chart.body)));
    let all = rankings.len();
    if all == 0 {
        let text = "No case has a time: each was skipped, failed or never ran.";
        gallery.push(canvas::Canvas::new(options.width, "Nothing to draw", text).finish("note"));
    } else if all > drawn {
        let text = format!(
            "These are {drawn} of {all} rankings. `chunkbench view` and `chunkbench report` show them all."
        );
        gallery.push(canvas::Canvas::new(options.width, "There is more", &text).finish("note"));
    }
    gallery
}

/// Returns every chart that these runs allow, one under another in one SVG file.
pub fn svg(runs: &[Run]) -> String {
    let options = Options::default();
    let mut body = String::new();
    let mut height = 0;
    for chart in gallery(&rank(runs), options) {
        let _ = write!(
            body,
            "<g data-chart=\"{}\" transform=\"translate(0 {height})\">\n{}</g>\n",
            chart.name, chart.body
        );
        // Leave 12 pixels between charts.
        height += chart.height + 12;
    }
    Chart {
        name: "all",
        title: "chunkbench results".to_owned(),
        width: options.width,
        height,
        body,
    }
    .svg()
}

#[cfg(test)]
mod tests;
