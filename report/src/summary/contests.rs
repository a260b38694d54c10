//! Compares the same layouts on several stores, with several readers or for several workloads, and
//! says in sentences whether the winner differs.
//!
//! A *contest* is a set of rankings that differ in one of those respects, and each ranking is a
//! *side* of the contest.

use std::collections::{HashMap, HashSet};

use super::{covered, lead, listed, plural, ratio};
use crate::rank::{Entry, MARGIN, Ranking, describe, group};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::Case;
use chunkbench_model::units::duration;

/// What differs between the sides of a contest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Across {
    /// The store or the link.
    Stores,
    /// The reader or its Python environment.
    Readers,
    /// The workload.
    Workloads,
}

impl Across {
    /// The axes that may differ between sides. The first two are the respect itself. The others go
    /// with it, since they do not apply to every store or reader.
    fn axes(self) -> &'static [Axis] {
        match self {
            Self::Stores => &[Axis::Store, Axis::Network, Axis::Cache],
            Self::Readers => &[
                Axis::Reader,
                Axis::Python,
                Axis::InFlight,
                Axis::ThreadsPerWorker,
                Axis::Workers,
            ],
            Self::Workloads => &[],
        }
    }

    /// Whether two cases differ in the respect itself, and not only in an axis that goes with it.
    fn separates(self, a: &Case, b: &Case) -> bool {
        self == Self::Workloads || self.axes()[..2].iter().any(|axis| axis.of(a) != axis.of(b))
    }
}

/// Rankings that differ in one respect.
#[derive(Clone, Debug)]
pub(crate) struct Contest<'r, 'a> {
    /// The respect in which the rankings differ.
    pub across: Across,
    /// Each side's name, such as `on s3://bench (simulated cloud link)`, and its ranking.
    pub sides: Vec<(String, &'r Ranking<'a>)>,
    /// A description of what the sides share, such as `sum_axis0, native reader`.
    pub shared: String,
    /// Whether these are their settings' main rankings, rather than one workload among several.
    pub leading: bool,
}

/// A case that stands for a ranking's setting, which all of its cases share.
fn case_of<'a>(ranking: &Ranking<'a>) -> &'a Case {
    ranking.entries[0].case()
}

/// The workloads that a ranking covers, sorted so that two rankings can be compared.
fn sorted_covers<'r>(ranking: &'r Ranking) -> Vec<&'r String> {
    let mut covers: Vec<_> = ranking.covers.iter().collect();
    covers.sort();
    covers
}

/// Every set of at least two rankings that differ only in this respect, the main ones first.
pub(crate) fn contests<'r, 'a>(
    rankings: &'r [Ranking<'a>],
    across: Across,
) -> Vec<Contest<'r, 'a>> {
    let Some(first) = rankings.first() else {
        return Vec::new();
    };
    let settings =
        || Axis::all().filter(|axis| *axis != Axis::Workload && !first.choices.contains(axis));
    let (own, others): (Vec<Axis>, Vec<Axis>) =
        settings().partition(|axis| across.axes().contains(axis));
    let varies = |axis: Axis, among: &[&Ranking<'a>]| {
        axis.values(among.iter().map(|ranking| case_of(ranking)))
            .len()
            > 1
    };
    let all: Vec<&Ranking> = rankings.iter().collect();
    let named: Vec<Axis> = others
        .iter()
        .copied()
        .filter(|&axis| axis == Axis::Reader || varies(axis, &all))
        .collect();
    let several_arrays = rankings.iter().any(|ranking| ranking.data != first.data);
    let overall = rankings.iter().filter(|ranking| ranking.workload.is_none());
    let overall: HashMap<_, _> = overall
        .map(|ranking| ((&ranking.data, &ranking.setting), sorted_covers(ranking)))
        .collect();
    // If the sides' overall rankings cover different workloads, the single workloads are the main
    // ones.
    let leading = |sides: &[&'r Ranking<'a>]| {
        let covers = |side: &'r Ranking<'a>| overall.get(&(&side.data, &side.setting));
        sides[0].workload.is_none()
            || sides
                .iter()
                .any(|side| covers(side).is_none() || covers(side) != covers(sides[0]))
    };

    let by_workload = across == Across::Workloads;
    let key = |&ranking: &&'r Ranking<'a>| {
        let values: Vec<_> = others
            .iter()
            .map(|axis| axis.of(case_of(ranking)))
            .collect();
        (
            &ranking.data,
            (!by_workload).then(|| (ranking.workload, sorted_covers(ranking))),
            values,
        )
    };
    let contest = |sides: Vec<&'r Ranking<'a>>| {
        let differing: Vec<Axis> = own
            .iter()
            .copied()
            .filter(|&axis| varies(axis, &sides))
            .collect();
        let main = &across.axes()[..across.axes().len().min(2)];
        if sides.len() < 2 || !(by_workload || main.iter().any(|axis| differing.contains(axis))) {
            return None;
        }
        let case = case_of(sides[0]);
        let subject = if sides[0].workload.is_none() && sides.iter().any(|side| side.partial) {
            format!("overall on {}", covered(sides[0]))
        } else {
            sides[0].name().to_owned()
        };
        let mut shared = Vec::new();
        if !by_workload {
            shared.push(subject);
        }
        let shown = others
            .iter()
            .rev()
            .filter(|&axis| named.contains(axis) || (*axis == Axis::Network && case.simulated()));
        shared.extend(shown.filter_map(|&axis| describe(axis, case)));
        if several_arrays {
            shared.push(sides[0].data.clone());
        }
        Some(Contest {
            across,
            shared: shared.join(", "),
            leading: leading(&sides),
            sides: sides
                .into_iter()
                .map(|side| (side_name(across, side, &differing), side))
                .collect(),
        })
    };
    let candidates = rankings
        .iter()
        .filter(|ranking| !by_workload || ranking.workload.is_some());
    let mut contests: Vec<Contest> = group(candidates, key)
        .into_iter()
        .filter_map(contest)
        .collect();
    contests.sort_by_key(|contest| !contest.leading);
    contests
}

/// Names one side by its store, reader or workload, and by its values on the `differing` axes.
fn side_name(across: Across, ranking: &Ranking, differing: &[Axis]) -> String {
    let case = case_of(ranking);
    let (name, said): (String, &[Axis]) = match across {
        Across::Stores => {
            let place = describe(Axis::Store, case).unwrap_or("on an unnamed store".into());
            let link = describe(Axis::Network, case)
                .filter(|_| case.simulated())
                .map(|link| format!(" ({link})"));
            (
                place + &link.unwrap_or_default(),
                &[Axis::Store, Axis::Network],
            )
        }
        Across::Readers => (format!("with {}", case.reader), &[Axis::Reader]),
        Across::Workloads => (format!("for {}", ranking.name()), &[]),
    };
    let rest = differing
        .iter()
        .filter(|axis| !said.contains(axis))
        .filter_map(|&axis| describe(axis, case));
    std::iter::once(name)
        .chain(rest)
        .collect::<Vec<_>>()
        .join(", ")
}

impl Contest<'_, '_> {
    /// The noun for what differs between the sides, such as `store`.
    pub(crate) fn noun(&self) -> &'static str {
        let reader = |side: usize| &case_of(self.sides[side].1).reader;
        match self.across {
            Across::Stores => "store",
            Across::Readers if (1..self.sides.len()).all(|side| reader(side) == reader(0)) => {
                "Python environment"
            }
            Across::Readers => "reader",
            Across::Workloads => "workload",
        }
    }

    /// A sentence that says which side's best choice is fastest, and by how much. The sides need
    /// not share a choice. `None` if only some sides' times include opening the array.
    pub(super) fn fastest(&self) -> Option<String> {
        let mut sides: Vec<_> = self
            .sides
            .iter()
            .map(|(name, ranking)| (name, &ranking.entries[0]))
            .collect();
        sides.sort_by(|a, b| a.1.time.total_cmp(&b.1.time));
        let (name, best) = sides[0];
        let against = |&(name, other): &(&String, &Entry)| {
            let Some(gain) = lead(best, other) else {
                return format!("no clear difference from {} {name}", other.label);
            };
            let unpaired = if gain.paired { "" } else { " (unpaired)" };
            format!(
                "{} as fast as {} {name}{unpaired}",
                ratio(gain),
                other.label
            )
        };
        let others = listed(sides[1..].iter().map(against), 3);
        let includes_open = self.sides[0].1.includes_open;
        if self
            .sides
            .iter()
            .any(|(_, side)| side.includes_open != includes_open)
        {
            return None;
        }
        let noun = self.noun();
        let time = duration(best.time);
        Some(format!(
            "Across {noun}s ({}): {} {name} has the lowest median at {time}, {others}.",
            self.shared, best.label
        ))
    }
}

/// One side's best choices among those that all sides have.
struct Winners<'c, 'a> {
    /// The side's name.
    name: &'c str,
    entries: Vec<&'c Entry<'a>>,
    /// Whether the other shared choices are clearly slower.
    sure: bool,
}

/// Each side's best choices, or `None` unless the sides share at least two choices.
fn winners_by_side<'c, 'a>(sides: &[&'c (String, &Ranking<'a>)]) -> Option<Vec<Winners<'c, 'a>>> {
    let labels = |ranking: &'c Ranking<'a>| {
        ranking
            .entries
            .iter()
            .map(|entry| entry.label.as_str())
            .collect::<HashSet<_>>()
    };
    let shared = sides
        .iter()
        .map(|side| labels(side.1))
        .reduce(|a, b| &a & &b)
        .filter(|shared| shared.len() > 1)?;
    let best = |&(name, ranking): &&'c (String, &Ranking<'a>)| {
        let entries: Vec<&Entry> = ranking
            .entries
            .iter()
            .filter(|entry| shared.contains(entry.label.as_str()))
            .collect();
        let tier = entries[0].tier;
        let sure = tier.is_some() && (entries[1].tier.is_some() || entries[1].screened_out);
        let time = entries[0].time;
        let is_best = |entry: &&Entry| {
            if tier.is_some() {
                entry.tier == tier
            } else {
                entry.time <= time * MARGIN
            }
        };
        Winners {
            name,
            entries: entries.into_iter().filter(is_best).collect(),
            sure,
        }
    };
    Some(sides.iter().map(best).collect())
}

/// Returns whether the winner differs between sides, and a sentence that says so or names the
/// choice that suits all. `None` if the sides agree, but too few rounds were run to be sure.
fn judge(contest: &Contest, winners: &[Winners]) -> Option<(bool, String)> {
    let noun = contest.noun();
    let sure = winners.iter().all(|best| best.sure);
    let shared = if contest.shared.is_empty() {
        String::new()
    } else {
        format!(" ({})", contest.shared)
    };
    let everywhere = |entry: &&&Entry| {
        winners
            .iter()
            .all(|best| best.entries.iter().any(|other| other.label == entry.label))
    };
    if let Some(entry) = winners[0].entries.iter().find(everywhere) {
        let names = listed(winners.iter().map(|best| best.name), 4);
        let text = format!(
            "The {noun}s agree{shared}: {} is among the fastest {names}.",
            entry.label
        );
        return sure.then_some((false, text));
    }
    let winner = |same: &Vec<&Winners>| {
        let requests = same[0].entries[0].count(|sample| sample.requests);
        let why = requests
            .filter(|_| contest.across == Across::Stores)
            .map(|n| format!(" ({})", plural(n as usize, "request")));
        let name = |best: &&Winners| {
            let tied = if best.entries.len() > 1 {
                " (tied)"
            } else {
                ""
            };
            format!("{}{tied}", best.name)
        };
        format!(
            "{}{} {}",
            same[0].entries[0].label,
            why.unwrap_or_default(),
            listed(same.iter().map(name), 3)
        )
    };
    let phrases: Vec<String> = group(winners, |best| &best.entries[0].label)
        .iter()
        .take(6)
        .map(winner)
        .collect();
    let doubt = if sure {
        ""
    } else {
        " That goes by the medians alone, and may be noise."
    };
    let disagree = if noun == "reader" {
        "The readers disagree, and the"
    } else {
        "The"
    };
    let phrases = phrases.join("; ");
    let text = format!("{disagree} winner differs between {noun}s{shared}: {phrases}.{doubt}");
    Some((true, text))
}

/// Sentences that say where the winner differs in this respect, or else which choice suits every
/// store or reader.
pub(super) fn sentences(rankings: &[Ranking], across: Across) -> Vec<String> {
    let mut differ = Vec::new();
    let mut agree = Vec::new();
    for contest in contests(rankings, across) {
        if !contest.leading && differ.first().is_some_and(|(leading, _)| *leading) {
            break;
        }
        let sides: Vec<_> = contest.sides.iter().collect();
        // h5py and zarr-python share no layout, but each shares some with a third reader.
        let pairs = || {
            (1..sides.len().min(8))
                .flat_map(|b| (0..b).map(move |a| (a, b)))
                .filter(|&(a, b)| across.separates(case_of(sides[a].1), case_of(sides[b].1)))
                .filter_map(|(a, b)| winners_by_side(&[sides[a], sides[b]]))
        };
        let comparisons = match winners_by_side(&sides) {
            Some(winners) => vec![winners],
            None => pairs().collect(),
        };
        for winners in comparisons {
            if across == Across::Workloads && !winners.iter().all(|best| best.sure) {
                continue;
            }
            match judge(&contest, &winners) {
                Some((true, text)) => differ.push((contest.leading, text)),
                Some((false, text)) if contest.leading => agree.push(text),
                _ => {}
            }
        }
    }
    let mut chosen = if differ.is_empty() {
        agree
    } else {
        differ.into_iter().map(|(_, text)| text).collect()
    };
    chosen.truncate(if across == Across::Workloads { 1 } else { 2 });
    chosen
}
