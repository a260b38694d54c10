//! Gathers the data for charts that show the same layouts under settings which differ in one way:
//! the store, the reader, or a number such as the workers.
//!
//! That one way is the *facet*, and each of its values is a *side*.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. The *focus* is the
//! ranking that the user chose to look at. An *axis* is one respect in which cases differ, such as
//! codec, store or reader. A *choice* is what a ranking compares: a layout, with any other axes
//! that vary between its entries.
//!
//! For example, the chart of stores has the store as its facet, and may have the sides "local disk"
//! and "S3". Each layout then has a row with two *dots*, one value for each side. A *case* is a
//! layout timed with one store, reader and workload. A *run* is one saved result. A *metric* is the
//! quantity that is shown, such as time.

use crate::rank::{Entry, Ranking, describe, group};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Case, Run};

use super::{Metric, caption};

/// The one respect in which the sides of a chart differ.
#[derive(Clone, Copy)]
pub(super) struct Facet {
    /// The axes that define a side.
    pub axes: &'static [Axis],
    /// Axes that may also differ between sides, because they do not apply to every side. For
    /// example, a server has no page cache.
    pub loose: &'static [Axis],
}

/// One layout's value on one side.
#[derive(Clone, Copy)]
pub(super) struct Dot<'e, 'a> {
    /// The index of the dot's side in [`FacetValues::sides`].
    pub side: usize,
    /// The ranking that `entry` belongs to.
    pub ranking: &'e Ranking<'a>,
    pub entry: &'e Entry<'a>,
    /// The entry's value of the chart's metric.
    pub value: f64,
}

/// All the values of a chart, by layout and side.
pub(super) struct FacetValues<'e, 'a> {
    /// The names of the facet's values.
    pub sides: Vec<String>,
    /// Each choice's label and its dots, the best choice first.
    pub rows: Vec<(String, Vec<Dot<'e, 'a>>)>,
    /// A description of the setting that all dots share.
    pub setting: String,
}

/// Returns a case's values on these axes, for grouping.
fn key(axes: &[Axis], case: &Case) -> Vec<String> {
    axes.iter().map(|axis| axis.of(case).into_owned()).collect()
}

/// Describes a case's values on these axes in words, such as `native reader, 2 workers`. The
/// network is named only if it is simulated.
fn describe_axes(axes: impl IntoIterator<Item = Axis>, case: &Case) -> String {
    let described = axes
        .into_iter()
        .filter(|&axis| axis != Axis::Network || case.simulated());
    caption::joined(described.map(|axis| describe(axis, case)), ", ")
}

impl Facet {
    /// Gathers all that a chart of this facet shows. It finds the rankings that have the focus's
    /// workload and array, and that differ from the focus only in this facet. It splits their
    /// entries into sides, groups them into a row for each choice, and words the setting that all
    /// of them share. Returns `None` if there are fewer than two sides, since there is then nothing
    /// to compare.
    pub(super) fn values_by_side<'e, 'a>(
        self,
        rankings: &'e [Ranking<'a>],
        focus: &Ranking<'a>,
        metric: Metric,
    ) -> Option<FacetValues<'e, 'a>> {
        let focus_case = focus.entries[0].cases[0];
        let mut cases = rankings
            .iter()
            .flat_map(|ranking| &ranking.entries)
            .map(Entry::case);
        // Most facets do not vary, and finding that out is cheaper than grouping by them.
        let facet_varies = cases.any(|case| {
            self.axes
                .iter()
                .any(|axis| axis.of(case) != axis.of(focus_case.case))
        });
        if !facet_varies {
            return None;
        }
        // Every axis outside the facet either tells the rows apart (`choices`), or must have the
        // same value as in the focus (`fixed`).
        let other_axes = Axis::all()
            .filter(|a| *a != Axis::Workload && !self.axes.contains(a) && !self.loose.contains(a));
        let (choices, fixed): (Vec<Axis>, Vec<Axis>) =
            other_axes.partition(|axis| focus.choices.contains(axis));
        let comparable = rankings.iter().filter(|ranking| {
            let ranking_case = ranking.entries[0].cases[0];
            (ranking.workload, &ranking.covers, &ranking.data)
                == (focus.workload, &focus.covers, &focus.data)
                && fixed
                    .iter()
                    .all(|axis| axis.of(ranking_case.case) == axis.of(focus_case.case))
        });
        let dots = comparable.flat_map(|ranking| {
            ranking.entries.iter().filter_map(move |entry| {
                Some(Dot {
                    // The true index is set below, once the sides are known.
                    side: 0,
                    ranking,
                    entry,
                    value: metric.of(entry)?,
                })
            })
        });
        let mut sides = group(dots, |dot| key(self.axes, dot.entry.case()));
        if sides.len() < 2 {
            return None;
        }
        for (index, side) in sides.iter_mut().enumerate() {
            // A side may have been measured several times, such as with 2 and with 8 workers. Keep
            // only the dots whose values on the loose axes are closest to those of the focus. The
            // distance between two cases is the number of loose axes on which they differ.
            let distance = |a: &Case, b: &Case| {
                self.loose
                    .iter()
                    .filter(|axis| axis.of(a) != axis.of(b))
                    .count()
            };
            let cases = side.iter().map(|dot| dot.entry.case());
            let nearest = cases.min_by_key(|case| distance(case, focus_case.case))?;
            side.retain(|dot| distance(dot.entry.case(), nearest) == 0);
            for dot in side {
                dot.side = index;
            }
        }
        // A loose axis that differs between the sides goes into each side's name. A loose axis that
        // the sides share goes into the setting.
        let cases: Vec<&Case> = sides.iter().map(|side| side[0].entry.case()).collect();
        let (differing, shared): (Vec<Axis>, Vec<Axis>) = self
            .loose
            .iter()
            .partition(|axis| axis.values(cases.iter().copied()).len() > 1);
        let side_name = |case| describe_axes(self.axes.iter().chain(&differing).copied(), case);

        let dots: Vec<Dot> = sides.into_iter().flatten().collect();
        let rows = rows(&dots, &choices, focus_case.run, metric);
        let setting_axes = [
            Axis::Store,
            Axis::Network,
            Axis::Reader,
            Axis::Python,
            Axis::Workers,
            Axis::InFlight,
            Axis::Cache,
        ];
        let all_share = |axis: &Axis| {
            dots.iter()
                .all(|dot| axis.of(dot.entry.case()) == axis.of(cases[0]))
        };
        let setting_axes = setting_axes.into_iter().filter(|axis| {
            (fixed.contains(axis) || shared.contains(axis) || choices.contains(axis))
                && all_share(axis)
        });
        let parts = [
            Some(describe_axes(setting_axes, cases[0])),
            Some(focus.data.clone()),
        ];
        let setting = caption::capital(&caption::joined(parts, ", "));
        Some(FacetValues {
            sides: cases.iter().copied().map(side_name).collect(),
            rows,
            setting,
        })
    }
}

/// Groups dots into one labelled row for each choice, which is a set of values on the axes
/// `choices`. Rows with more sides come first, and then those with the better geometric mean.
fn rows<'e, 'a>(
    dots: &[Dot<'e, 'a>],
    choices: &[Axis],
    focus_run: &Run,
    metric: Metric,
) -> Vec<(String, Vec<Dot<'e, 'a>>)> {
    let varies = |axis: &Axis| {
        !axis.is_layout() && axis.values(dots.iter().map(|dot| dot.entry.case())).len() > 1
    };
    let in_label: Vec<Axis> = choices.iter().copied().filter(varies).collect();
    let mut rows = Vec::new();
    for mut row in group(dots.iter().copied(), |dot| key(choices, dot.entry.case())) {
        // Several runs may have measured this choice on the same side, but a row has one dot for
        // each side. Keep the dot from `focus_run`, or else the last dot. The reversal and the
        // stable sort put that dot first on its side, and `dedup_by_key` keeps the first.
        row.reverse();
        row.sort_by_key(|dot| (dot.side, !std::ptr::eq(dot.entry.cases[0].run, focus_run)));
        row.dedup_by_key(|dot| dot.side);
        let case = row[0].entry.case();
        let parts = [
            case.layout.to_string(),
            describe_axes(in_label.clone(), case),
        ];
        let mut label = caption::joined(parts.map(Some), ", ");
        if !case.role().is_empty() {
            label = format!("{label} ({})", case.role());
        }
        rows.push((label, row));
    }
    // The mean of the logarithms, which sorts in the same order as the geometric mean.
    let mean = |dots: &[Dot]| {
        let logs = dots.iter().map(|dot| metric.cost(dot.value).ln());
        logs.sum::<f64>() / dots.len() as f64
    };
    rows.sort_by(|(_, a), (_, b)| b.len().cmp(&a.len()).then(mean(a).total_cmp(&mean(b))));
    rows
}
