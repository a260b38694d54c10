//! Answers a run on several stores or links: which layout is best on each, how much slower than the
//! disk it reads, and what it costs a month. The terminal and the page lead with this table.
//!
//! A *place* is a store, with the simulated link in front of it if there is one. A *ranking* orders
//! one array's layouts on one place, and each of its rows is an *entry*. A *choice* is what an entry
//! stands for: a layout, with the way it is read. A *tier* is a group of entries whose times are not
//! clearly different.

use std::borrow::Cow;

use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Basis, Case};
use chunkbench_model::store_url::StoreKind;
use chunkbench_model::units::duration;

use super::cost::{self, DatasetCost};
use super::workloads::in_few_words;
use super::{listed, plural, rough, settings};
use crate::rank::{self, CaseRef, Entry, Ranking, describe, distinct, group};

/// The axes on which places may differ. The last two do not apply to every store.
const PLACE_AXES: [Axis; 4] = [Axis::Store, Axis::Network, Axis::Cache, Axis::InFlight];
/// A choice serves a place if it is in the first tier, or takes at most this many times as long as
/// the best.
const SERVES: f64 = 1.05;
/// The most workloads that get a column.
const MOST_WORKLOADS: usize = 4;
/// The most arrays, layouts or links that are named in one cell or sentence.
const MOST_NAMED: usize = 3;

/// The comparison of the places on which one reader has read one dataset.
#[derive(Clone, Debug)]
pub struct StoreTable {
    /// What was compared, such as `Each store's best layout, native reader`.
    pub title: String,
    /// The workloads in words, one for each of a row's times.
    pub reads: Vec<String>,
    /// A row for each place.
    pub rows: Vec<StoreRow>,
    /// Whether the rows are compared with a disk. If none is a disk, they are compared with the
    /// fastest.
    pub has_disk: bool,
    /// The sentence on whether one layout serves all places, and on what the links were.
    pub sentence: String,
    /// What the times and the dollars cover.
    pub note: String,
}

/// One place, with its best layout.
#[derive(Clone, Debug)]
pub struct StoreRow {
    /// The place in words.
    pub place: String,
    /// The best choice, or that of each array if they differ.
    pub best: String,
    /// The seconds of each workload, added up over the arrays.
    pub seconds: Vec<Option<f64>>,
    /// How many times as long the workloads take as on the place that all are compared with. It is
    /// `None` for that place itself.
    pub slowdown: Option<f64>,
    /// What the dataset costs, unless the place is a disk.
    pub cost: Option<DatasetCost>,
}

/// Returns a slowdown in words, such as `12x slower`.
fn slowdown_in_words(slowdown: f64) -> String {
    if slowdown > SERVES {
        format!("{}x slower", rough(slowdown))
    } else if slowdown < SERVES.recip() {
        format!("{}x faster", rough(slowdown.recip()))
    } else {
        "about the same".into()
    }
}

impl StoreTable {
    /// The number of leading columns that hold text. The others hold figures.
    pub const TEXT_COLUMNS: usize = 2;

    /// Returns each column as its heading and its cells.
    pub fn columns(&self) -> Vec<(String, Vec<String>)> {
        let column = |head: &str, cell: &dyn Fn(&StoreRow) -> Option<String>| {
            let cells = self.rows.iter().map(|row| cell(row).unwrap_or_default());
            (head.to_owned(), cells.collect::<Vec<_>>())
        };
        let mut columns = vec![
            column("store", &|row| Some(row.place.clone())),
            column("best layout", &|row| Some(row.best.clone())),
        ];
        for (index, read) in self.reads.iter().enumerate().take(MOST_WORKLOADS) {
            columns.push(column(read, &|row| row.seconds[index].map(duration)));
        }
        let reference = if self.has_disk {
            "vs disk"
        } else {
            "vs fastest"
        };
        columns.push(column(reference, &|row| {
            row.slowdown.map(slowdown_in_words)
        }));
        columns.push(column("a month", &|row| row.cost.map(|cost| cost.cell())));
        columns.retain(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()));
        columns
    }
}

/// The main ranking of each array on one place.
struct Place<'r, 'a> {
    name: String,
    arrays: Vec<&'r Ranking<'a>>,
}

/// Returns a case that stands for a ranking's store and reader, which all of its cases share.
fn case_of<'a>(ranking: &Ranking<'a>) -> CaseRef<'a> {
    ranking.entries[0].cases[0]
}

/// Returns what identifies an entry's choice on every place.
fn choice_of<'a>(ranking: &Ranking, entry: &Entry<'a>) -> Vec<Cow<'a, str>> {
    let axes = ranking.choices.iter();
    let of_choice = axes.filter(|axis| !PLACE_AXES.contains(axis));
    of_choice.map(|axis| axis.of(entry.case())).collect()
}

/// Names a place, such as `disk + cloud link`. `all` has a case of each place, and the name has only
/// the details in which those differ.
fn place_name(case: &Case, all: &[&Case]) -> String {
    let cases = || all.iter().copied();
    let folders = cases().filter(|case| case.store.path().is_some());
    let mut name = match case.store.kind() {
        StoreKind::Folder if Axis::Store.values(folders).len() < 2 => "disk".to_owned(),
        _ => case.store.to_string(),
    };
    if case.simulated() && rank::links_share_a_name(cases()) {
        name = format!("{name} + {} link", case.link_identity());
    } else if case.simulated() {
        name = format!("{name} + {} link", case.network);
    }
    let mut parts = vec![name];
    for axis in [Axis::Cache, Axis::InFlight] {
        if axis.values(cases()).len() > 1 {
            parts.extend(describe(axis, case));
        }
    }
    parts.join(", ")
}

impl<'r, 'a> Place<'r, 'a> {
    fn case(&self) -> &'a Case {
        case_of(self.arrays[0]).case
    }

    /// Returns the best entry of each array.
    fn winners(&self) -> Vec<&'r Entry<'a>> {
        self.arrays.iter().map(|array| &array.entries[0]).collect()
    }

    /// Names the best choice, with the arrays that it is for if they differ in it.
    fn best_in_words(&self) -> String {
        let same_choices = group(self.winners(), |entry| entry.label.clone());
        if let [all] = &same_choices[..] {
            return all[0].label.clone();
        }
        let with_arrays = |same: &Vec<&Entry>| {
            let arrays = listed(same.iter().map(|entry| &entry.case().array), MOST_NAMED);
            format!("{} for {arrays}", same[0].label)
        };
        listed(same_choices.iter().map(with_arrays), MOST_NAMED)
    }

    /// Returns the seconds of a workload in the best layouts, over all arrays that have it.
    fn seconds(&self, workload: &str) -> Option<f64> {
        let time_on = |array: &&Ranking| {
            let mut cases = array.entries[0].cases.iter();
            let at = cases.find(|at| at.case.workload == workload)?;
            Some(Entry::of(*at, array.includes_open)?.time)
        };
        self.arrays.iter().filter_map(time_on).reduce(|a, b| a + b)
    }
}

/// Returns how many times as long one row's workloads take as another's: the weighted geometric
/// mean over those that both have.
fn slowdown(row: &StoreRow, reference: &StoreRow, workloads: &[CaseRef]) -> Option<f64> {
    let mut logarithms = 0.0;
    let mut weights = 0.0;
    for (index, at) in workloads.iter().enumerate() {
        if let (Some(own), Some(other)) = (row.seconds[index], reference.seconds[index]) {
            logarithms += (own / other).ln() * at.case.weight_or_one();
            weights += at.case.weight_or_one();
        }
    }
    (weights > 0.0).then(|| (logarithms / weights).exp())
}

/// The choice for one array that does best on its worst place.
struct Compromise<'r> {
    label: &'r str,
    array: &'r str,
    /// How many times as long it takes as the best choice, on the place where that is highest.
    /// Places that it serves do not count, so it is 1 if it serves all.
    slowdown: f64,
    place: &'r str,
}

/// Returns the best compromise for the array of `first`, among the choices that all places have.
/// Returns `None` if they share fewer than two, so that there is nothing to choose.
fn compromise<'r>(first: &'r Ranking, places: &'r [Place]) -> Option<Compromise<'r>> {
    // Each entry of the array on each place, with how many times as long it takes as the best.
    let mut all = Vec::new();
    for place in places {
        let ranking = place.arrays.iter().find(|array| array.data == first.data)?;
        let entries = group(&ranking.entries, |entry| choice_of(ranking, entry));
        for entry in entries.iter().map(|same| same[0]) {
            let slowdown = entry.time / ranking.entries[0].time;
            let serves = entry.tier == Some(1) || slowdown <= SERVES;
            let compromise = Compromise {
                label: &entry.label,
                array: &entry.case().array,
                slowdown: if serves { 1.0 } else { slowdown },
                place: &place.name,
            };
            all.push((choice_of(ranking, entry), compromise));
        }
    }
    let mut shared = group(all, |(choice, _)| choice.clone());
    shared.retain(|on_places| on_places.len() == places.len());
    if shared.len() < 2 {
        return None;
    }
    let by_slowdown = |a: &Compromise, b: &Compromise| a.slowdown.total_cmp(&b.slowdown);
    let at_worst = shared.into_iter().filter_map(|on_places| {
        let compromises = on_places.into_iter().map(|(_, compromise)| compromise);
        compromises.max_by(by_slowdown)
    });
    at_worst.min_by(by_slowdown)
}

/// Says whether one layout serves all places, in words that can start a sentence.
fn whether_one_serves(places: &[Place]) -> Option<String> {
    let arrays = &places[0].arrays;
    let compromises: Vec<Compromise> = arrays
        .iter()
        .filter_map(|array| compromise(array, places))
        .collect();
    let worst = compromises
        .iter()
        .max_by(|a, b| a.slowdown.total_cmp(&b.slowdown))?;
    let mut winners = places.iter().flat_map(Place::winners);
    let doubt = if winners.all(|entry| entry.tier.is_some()) {
        ""
    } else {
        ", by medians that may be noise"
    };
    if worst.slowdown <= 1.0 {
        let labels = listed(
            distinct(compromises.iter().map(|each| each.label)),
            MOST_NAMED,
        );
        let each = if arrays.len() > 1 {
            " for each array"
        } else {
            ""
        };
        return Some(format!(
            "One layout{each} serves all stores{doubt}: {labels}"
        ));
    }
    let of_array = if arrays.len() > 1 {
        format!(" for {}", worst.array)
    } else {
        String::new()
    };
    Some(format!(
        "The winner differs between stores{doubt}, so no single layout serves all: the nearest{of_array}, \
         {}, is {}x slower than the best on {}",
        worst.label,
        rough(worst.slowdown),
        worst.place
    ))
}

/// Returns the sentence below the table: whether one layout serves all, and what the links were.
fn sentence(places: &[Place]) -> String {
    let links = places
        .iter()
        .filter_map(|place| place.case().simulated_link());
    let links = links.map(|link| format!("the {link} link is simulated, with {}", link.figures));
    let mut clauses = Vec::from_iter(whether_one_serves(places));
    clauses.extend(distinct(links).into_iter().take(MOST_NAMED));
    let mut sentence = clauses.join("; ");
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
        sentence.push('.');
    }
    sentence
}

/// Returns what the table's times and dollars cover.
fn note(places: &[Place], rows: &[StoreRow]) -> String {
    let mut sentences = Vec::new();
    let arrays = || places.iter().flat_map(|place| &place.arrays);
    if places[0].arrays.len() > 1 {
        let arrays = plural(places[0].arrays.len(), "array");
        sentences.push(format!("Times are for {arrays} in turn."));
    }
    if arrays().any(|array| array.includes_open && case_of(array).case.is_remote()) {
        sentences.push("On a server or a link, times include opening.".to_owned());
    }
    if arrays().any(|array| case_of(array).case.basis == Basis::Sampled) {
        sentences.push("Reads are those of the sampled part.".to_owned());
    }
    if let Some(priced) = rows.iter().position(|row| row.cost.is_some()) {
        let run = case_of(places[priced].arrays[0]).run;
        sentences.push(cost::assumptions(&run.prices));
    }
    if rows
        .iter()
        .filter_map(|row| row.cost)
        .any(|cost| cost.lacks_reads)
    {
        sentences.push("Dollars with \"over\" lack the reads: add --count-requests.".to_owned());
    }
    sentences.join(" ")
}

/// Builds the table of one reader's main rankings, or returns `None` if all are on one place.
fn table(rankings: Vec<&Ranking>, title: String) -> Option<StoreTable> {
    let cases: Vec<&Case> = rankings.iter().map(|each| case_of(each).case).collect();
    let varies = |axis: Axis| axis.values(cases.iter().copied()).len() > 1;
    if !varies(Axis::Store) && !varies(Axis::Network) {
        return None;
    }
    let mut places = Vec::new();
    for arrays in group(rankings, |each| place_name(case_of(each).case, &cases)) {
        let name = place_name(case_of(arrays[0]).case, &cases);
        places.push(Place { name, arrays });
    }
    let winners = places.iter().flat_map(Place::winners);
    let workloads = group(winners.flat_map(|entry| &entry.cases), |at| {
        &at.case.workload
    });
    let workloads: Vec<CaseRef> = workloads.iter().map(|same| *same[0]).collect();

    let mut rows = Vec::new();
    for place in &places {
        let seconds = workloads.iter().map(|at| place.seconds(&at.case.workload));
        rows.push(StoreRow {
            place: place.name.clone(),
            best: place.best_in_words(),
            seconds: seconds.collect(),
            slowdown: None,
            cost: cost::of_dataset(&place.winners()),
        });
    }
    let is_disk = |place: &Place| place.case().store.path().is_some() && !place.case().simulated();
    let disk = places.iter().position(is_disk);
    let against_first = |index: usize| slowdown(&rows[index], &rows[0], &workloads).unwrap_or(1.0);
    let fastest = (0..rows.len()).min_by(|&a, &b| against_first(a).total_cmp(&against_first(b)));
    let reference = rows[disk.or(fastest)?].clone();
    for row in rows.iter_mut().filter(|row| row.place != reference.place) {
        row.slowdown = slowdown(row, &reference, &workloads);
    }
    Some(StoreTable {
        title,
        reads: workloads
            .iter()
            .map(|at| in_few_words(at.run, at.case))
            .collect(),
        has_disk: disk.is_some(),
        sentence: sentence(&places),
        note: note(&places, &rows),
        rows,
    })
}

/// Returns a table for each dataset and reader that was measured on several places.
pub fn store_tables(rankings: &[Ranking]) -> Vec<StoreTable> {
    let mut main: Vec<&Ranking> = settings(rankings).iter().map(|all| all[0]).collect();
    // With `--base` on a store or a link, a ranking compares the places by itself.
    main.retain(|ranking| {
        !ranking.choices.contains(&Axis::Store) && !ranking.choices.contains(&Axis::Network)
    });
    let Some(first) = main.first() else {
        return Vec::new();
    };
    let is_of_reader = |axis: &Axis| {
        *axis != Axis::Workload && !PLACE_AXES.contains(axis) && !first.choices.contains(axis)
    };
    let reader_axes: Vec<Axis> = Axis::all().filter(is_of_reader).collect();
    let cases = || main.iter().map(|ranking| case_of(ranking).case);
    let is_named = |axis: &&Axis| **axis == Axis::Reader || axis.values(cases()).len() > 1;
    let named_axes: Vec<&Axis> = reader_axes.iter().rev().filter(is_named).collect();
    // The arrays of one run belong together, and its first array stands for all of them.
    let dataset_of = |ranking: &Ranking| {
        let run = case_of(ranking).run;
        let of_run = main
            .iter()
            .find(|each| std::ptr::eq(case_of(each).run, run));
        of_run.map_or_else(|| ranking.data.clone(), |first| first.data.clone())
    };
    let has_datasets = main
        .iter()
        .any(|each| dataset_of(each) != dataset_of(first));

    let title_of = |ranking: &Ranking| {
        let case = case_of(ranking).case;
        let mut parts = vec!["Each store's best layout".to_owned()];
        parts.extend(named_axes.iter().filter_map(|&&axis| describe(axis, case)));
        if has_datasets {
            parts.push(dataset_of(ranking));
        }
        parts.join(", ")
    };
    let mut tables = Vec::new();
    for rankings in group(main.iter().copied(), |ranking| title_of(ranking)) {
        let title = title_of(rankings[0]);
        tables.extend(table(rankings, title));
    }
    tables
}
