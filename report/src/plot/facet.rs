//! The same choices under settings that differ in one way: the store, the reader, or a number.

use crate::rank::{Entry, Ranking, describe, group};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::Case;

use super::{Metric, caption};

/// What differs, and what may differ along with it because it does not apply everywhere.
#[derive(Clone, Copy)]
pub(super) struct Facet {
    pub axes: &'static [Axis],
    pub loose: &'static [Axis],
}

#[derive(Clone, Copy)]
pub(super) struct Dot<'e, 'a> {
    /// Which of [`Spread::sides`] it belongs to.
    pub side: usize,
    pub ranking: &'e Ranking<'a>,
    pub entry: &'e Entry<'a>,
    pub value: f64,
}

pub(super) struct Spread<'e, 'a> {
    /// The names of the facet's values.
    pub sides: Vec<String>,
    /// Each choice's label and its dots, the best choice first.
    pub rows: Vec<(String, Vec<Dot<'e, 'a>>)>,
    /// What all of them share, in words.
    pub setting: String,
}

fn key(axes: &[Axis], case: &Case) -> Vec<String> {
    axes.iter().map(|axis| axis.of(case).into_owned()).collect()
}

/// The values of these axes in words.
fn words(axes: impl IntoIterator<Item = Axis>, case: &Case) -> String {
    let said = axes
        .into_iter()
        .filter(|&axis| axis != Axis::Network || case.simulated());
    caption::joined(said.map(|axis| describe(axis, case)), ", ")
}

impl Facet {
    /// The focus's workload on each side of the facet, if there are at least two.
    pub(super) fn spread<'e, 'a>(
        self,
        rankings: &'e [Ranking<'a>],
        focus: &Ranking<'a>,
        metric: Metric,
    ) -> Option<Spread<'e, 'a>> {
        let at = focus.entries[0].cases[0];
        let mut cases = rankings
            .iter()
            .flat_map(|ranking| &ranking.entries)
            .map(Entry::case);
        // Most facets do not vary, and finding that out is cheaper than grouping by them.
        cases.find(|case| {
            self.axes
                .iter()
                .any(|axis| axis.of(case) != axis.of(at.case))
        })?;
        let others = Axis::all()
            .filter(|a| *a != Axis::Workload && !self.axes.contains(a) && !self.loose.contains(a));
        let (choices, fixed): (Vec<Axis>, Vec<Axis>) =
            others.partition(|axis| focus.choices.contains(axis));
        let data = focus.data.clone();
        let alike = rankings.iter().filter(|ranking| {
            let first = ranking.entries[0].cases[0];
            (ranking.workload, &ranking.covers, &ranking.data)
                == (focus.workload, &focus.covers, &data)
                && fixed
                    .iter()
                    .all(|axis| axis.of(first.case) == axis.of(at.case))
        });
        let dots = alike.flat_map(|ranking| {
            ranking.entries.iter().filter_map(move |entry| {
                Some(Dot {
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
        for (place, side) in sides.iter_mut().enumerate() {
            let distance = |case: &Case| {
                self.loose
                    .iter()
                    .filter(|axis| axis.of(case) != axis.of(at.case))
                    .count()
            };
            let nearest = side
                .iter()
                .map(|dot| dot.entry.case())
                .min_by_key(|case| distance(case))?;
            side.retain(|dot| {
                self.loose
                    .iter()
                    .all(|axis| axis.of(dot.entry.case()) == axis.of(nearest))
            });
            for dot in side {
                dot.side = place;
            }
        }
        let cases: Vec<&Case> = sides.iter().map(|side| side[0].entry.case()).collect();
        let (differing, shared): (Vec<Axis>, Vec<Axis>) = self
            .loose
            .iter()
            .partition(|axis| axis.values(cases.iter().copied()).len() > 1);
        let named = |case| words(self.axes.iter().chain(&differing).copied(), case);

        let dots = || sides.iter().flatten();
        let varies = |axis: &Axis| {
            !axis.is_layout() && axis.values(dots().map(|dot| dot.entry.case())).len() > 1
        };
        let in_label: Vec<Axis> = choices.iter().copied().filter(varies).collect();
        let row = |mut dots: Vec<Dot<'e, 'a>>| {
            // Where several runs measured a case, the focus's own run stands for it, or else the last one.
            dots.reverse();
            dots.sort_by_key(|dot| (dot.side, !std::ptr::eq(dot.entry.cases[0].run, at.run)));
            dots.dedup_by_key(|dot| dot.side);
            let case = dots[0].entry.case();
            let label = caption::joined(
                [
                    Some(case.layout.to_string()),
                    Some(words(in_label.clone(), case)),
                ],
                ", ",
            );
            (
                if case.role().is_empty() {
                    label
                } else {
                    format!("{label} ({})", case.role())
                },
                dots,
            )
        };
        let mut rows: Vec<_> = group(dots().copied(), |dot| key(&choices, dot.entry.case()))
            .into_iter()
            .map(row)
            .collect();
        let mean = |dots: &[Dot]| {
            dots.iter()
                .map(|dot| metric.cost(dot.value).ln())
                .sum::<f64>()
                / dots.len() as f64
        };
        rows.sort_by(|a, b| {
            b.1.len()
                .cmp(&a.1.len())
                .then(mean(&a.1).total_cmp(&mean(&b.1)))
        });

        let told = [
            Axis::Store,
            Axis::Network,
            Axis::Reader,
            Axis::Python,
            Axis::Workers,
            Axis::InFlight,
            Axis::Cache,
        ];
        let all_share =
            |axis: &Axis| dots().all(|dot| axis.of(dot.entry.case()) == axis.of(cases[0]));
        let told = told.into_iter().filter(|axis| {
            (fixed.contains(axis) || shared.contains(axis) || choices.contains(axis))
                && all_share(axis)
        });
        let setting = caption::capital(&caption::joined(
            [Some(words(told, cases[0])), Some(data)],
            ", ",
        ));
        Some(Spread {
            sides: cases.iter().copied().map(named).collect(),
            rows,
            setting,
        })
    }
}
