//! Compares the same layouts on several stores, with several readers or for several workloads, and
//! says in sentences whether the winner differs.
//!
//! A *contest* is a set of rankings that differ in one of those respects, and each ranking is a
//! *side* of the contest.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. A *choice* is what an
//! entry stands for: a layout, with the way it is read. A *setting* is the data, store and reader
//! that the entries of a ranking share. An *overall* ranking combines several workloads. An *axis*
//! is one respect in which cases differ, such as codec, store or reader.
//!
//! A *link* is a simulated network between the reader and the store, such as `--network cloud`. A
//! *tier* is a group of entries whose times are not clearly different. A setting's *main* or
//! *leading* ranking is its overall ranking, or each workload's ranking if there is no overall one.

use std::collections::{HashMap, HashSet};

use super::{clear_speedup, listed, ratio, reads_in_words};
use crate::rank::{Entry, MARGIN, Ranking, describe, group};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::Case;
use chunkbench_model::units::duration;

/// How many of the first axes in [`Across::axes`] are main axes.
const MAIN_AXES: usize = 2;
/// The most winners that one sentence names.
const MOST_WINNERS: usize = 6;
/// The most sides of one contest that are compared two at a time.
const MOST_PAIRED_SIDES: usize = 8;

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
    /// Returns the axes that may differ between sides. The first [`MAIN_AXES`] are the *main axes*,
    /// and sides must differ on one of them. The others may differ too, because they do not apply
    /// to every store or reader. Sides that differ in workload agree on every other axis, so that
    /// list is empty.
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
}

/// Rankings that differ in one respect, such as the same layouts on a disk and on S3. A contest
/// shows whether the best layout depends on that respect.
#[derive(Clone, Debug)]
pub(crate) struct Contest<'r, 'a> {
    /// The respect in which the rankings differ.
    pub across: Across,
    /// Each side's name, such as `on s3://bench (simulated cloud link)`, and its ranking.
    pub sides: Vec<(String, &'r Ranking<'a>)>,
    /// A description of what the sides share, such as `sum_axis0, native reader`.
    pub shared: String,
    /// Whether the sides are main rankings. It is false for the contest of a single workload if a
    /// contest of overall rankings already includes that workload.
    pub leading: bool,
}

/// Returns a case that stands for a ranking's setting, which all of its cases share.
fn case_of<'a>(ranking: &Ranking<'a>) -> &'a Case {
    ranking.entries[0].case()
}

/// Returns the workloads that a ranking covers, sorted so that two rankings can be compared.
fn sorted_covers<'r>(ranking: &'r Ranking) -> Vec<&'r String> {
    let mut covers: Vec<_> = ranking.covers.iter().collect();
    covers.sort();
    covers
}

/// Returns every set of at least two rankings that differ only in this respect, the main ones
/// first.
pub(crate) fn contests<'r, 'a>(
    rankings: &'r [Ranking<'a>],
    across: Across,
) -> Vec<Contest<'r, 'a>> {
    let Some(first) = rankings.first() else {
        return Vec::new();
    };
    let settings =
        || Axis::all().filter(|axis| *axis != Axis::Workload && !first.choices.contains(axis));
    // Split the setting's axes into those on which sides may differ, and those that they must
    // share.
    let (side_axes, shared_axes): (Vec<Axis>, Vec<Axis>) =
        settings().partition(|axis| across.axes().contains(axis));
    let varies = |axis: Axis, among: &[&Ranking<'a>]| {
        axis.values(among.iter().map(|ranking| case_of(ranking)))
            .len()
            > 1
    };
    let all: Vec<&Ranking> = rankings.iter().collect();
    // The shared axes that a contest's description names: the reader, and any that tell contests
    // apart.
    let named_axes: Vec<Axis> = shared_axes
        .iter()
        .copied()
        .filter(|&axis| axis == Axis::Reader || varies(axis, &all))
        .collect();
    let several_arrays = rankings.iter().any(|ranking| ranking.data != first.data);
    // For each setting that has an overall ranking, find the workloads which that ranking covers.
    let overall = rankings.iter().filter(|ranking| ranking.workload.is_none());
    let overall_covers: HashMap<_, _> = overall
        .map(|ranking| ((&ranking.data, &ranking.setting), sorted_covers(ranking)))
        .collect();
    // A contest of overall rankings is a main contest. So is the contest of a single workload if
    // the sides' overall rankings cannot be compared, because one is missing or covers other
    // workloads.
    let is_leading = |sides: &[&'r Ranking<'a>]| {
        let covers = |side: &'r Ranking<'a>| overall_covers.get(&(&side.data, &side.setting));
        sides[0].workload.is_none()
            || sides
                .iter()
                .any(|side| covers(side).is_none() || covers(side) != covers(sides[0]))
    };

    let by_workload = across == Across::Workloads;
    // Rankings with equal keys are sides of one contest. The key is the data, the workloads (unless
    // they are what differs), and the values on the shared axes.
    let key = |&ranking: &&'r Ranking<'a>| {
        let values: Vec<_> = shared_axes
            .iter()
            .map(|axis| axis.of(case_of(ranking)))
            .collect();
        (
            &ranking.data,
            (!by_workload).then(|| (ranking.workload, sorted_covers(ranking))),
            values,
        )
    };
    let candidates = rankings
        .iter()
        .filter(|ranking| !by_workload || ranking.workload.is_some());
    let mut contests = Vec::new();
    for sides in group(candidates, key) {
        let mut differing = side_axes.clone();
        differing.retain(|&axis| varies(axis, &sides));
        let mut main_axes = across.axes().iter().take(MAIN_AXES);
        let sides_differ = by_workload || main_axes.any(|axis| differing.contains(axis));
        if sides.len() < 2 || !sides_differ {
            continue;
        }

        // Describe what the sides have in common.
        let mut shared = Vec::new();
        if !by_workload {
            let is_overall = sides[0].workload.is_none();
            if is_overall && sides.iter().any(|side| side.partial) {
                shared.push(format!("overall on {}", reads_in_words(sides[0])));
            } else if is_overall {
                shared.push("overall".to_owned());
            } else {
                shared.push(reads_in_words(sides[0]));
            }
        }
        let case = case_of(sides[0]);
        for &axis in shared_axes.iter().rev() {
            if named_axes.contains(&axis) || (axis == Axis::Network && case.simulated()) {
                shared.extend(describe(axis, case));
            }
        }
        if several_arrays {
            shared.push(sides[0].data.clone());
        }

        let with_name = |&side| (side_name(across, side, &differing), side);
        contests.push(Contest {
            across,
            shared: shared.join(", "),
            leading: is_leading(&sides),
            sides: sides.iter().map(with_name).collect(),
        });
    }
    contests.sort_by_key(|contest| !contest.leading);
    contests
}

/// Names one side by its store, reader or workload, and by its values on the `differing` axes.
fn side_name(across: Across, ranking: &Ranking, differing: &[Axis]) -> String {
    let case = case_of(ranking);
    let (name, already_named): (String, &[Axis]) = match across {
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
        Across::Workloads => (format!("for {}", reads_in_words(ranking)), &[]),
    };
    let rest = differing
        .iter()
        .filter(|axis| !already_named.contains(axis))
        .filter_map(|&axis| describe(axis, case));
    std::iter::once(name)
        .chain(rest)
        .collect::<Vec<_>>()
        .join(", ")
}

impl Contest<'_, '_> {
    /// Returns the noun for what differs between the sides, such as `store`.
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

    /// Returns a sentence that says which side's best choice is fastest, and by how much. The sides
    /// need not share a choice. Returns `None` if only some sides' times include opening the array.
    pub(super) fn fastest(&self) -> Option<String> {
        let mut sides: Vec<_> = self
            .sides
            .iter()
            .map(|(name, ranking)| (name, &ranking.entries[0]))
            .collect();
        sides.sort_by(|a, b| a.1.time.total_cmp(&b.1.time));
        let (name, best) = sides[0];
        let against = |&(name, other): &(&String, &Entry)| {
            let Some(gain) = clear_speedup(best, other) else {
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

/// One side's best choices, among the choices that all sides have. The winners of the sides are
/// compared to see whether one choice suits them all.
struct Winners<'c, 'a> {
    /// The side's name.
    name: &'c str,
    /// The fastest shared entry, then the entries that are tied with it. Never empty.
    entries: Vec<&'c Entry<'a>>,
    /// Whether there were enough rounds to test the differences. If not, the winners were picked by
    /// their medians alone.
    sure: bool,
}

/// Returns each side's best choices, or `None` unless the sides share at least two choices.
fn winners_by_side<'c, 'a>(sides: &[&'c (String, &Ranking<'a>)]) -> Option<Vec<Winners<'c, 'a>>> {
    let labels = |ranking: &'c Ranking<'a>| {
        ranking
            .entries
            .iter()
            .map(|entry| entry.label.as_str())
            .collect::<HashSet<_>>()
    };
    // The labels of the choices that every side has: `&` intersects two sets.
    let shared = sides
        .iter()
        .map(|side| labels(side.1))
        .reduce(|a, b| &a & &b)
        .filter(|shared| shared.len() > 1)?;
    let mut winners = Vec::new();
    for &(name, ranking) in sides {
        let mut entries: Vec<&Entry> = ranking.entries.iter().collect();
        entries.retain(|entry| shared.contains(entry.label.as_str()));
        let fastest = entries[0];
        let runner_up = entries[1];
        let has_tiers = fastest.tier.is_some();
        let sure = has_tiers && (runner_up.tier.is_some() || runner_up.screened_out);
        // Keep the ties: the same tier, or without tiers a median within the margin of the fastest.
        if has_tiers {
            entries.retain(|entry| entry.tier == fastest.tier);
        } else {
            entries.retain(|entry| entry.time <= fastest.time * MARGIN);
        }
        winners.push(Winners {
            name,
            entries,
            sure,
        });
    }
    Some(winners)
}

/// Returns whether the winner differs between sides, and a sentence that says so or names the
/// choice that suits all. Returns `None` if the sides agree, but too few rounds were run to be
/// sure.
fn compare_winners(contest: &Contest, winners: &[Winners]) -> Option<(bool, String)> {
    let noun = contest.noun();
    let sure = winners.iter().all(|best| best.sure);
    let shared = if contest.shared.is_empty() {
        String::new()
    } else {
        format!(" ({})", contest.shared)
    };
    let wins_everywhere = |entry: &&&Entry| {
        winners
            .iter()
            .all(|best| best.entries.iter().any(|other| other.label == entry.label))
    };
    if let Some(entry) = winners[0].entries.iter().find(wins_everywhere) {
        let names = listed(winners.iter().map(|best| best.name), 4);
        let text = format!(
            "The {noun}s agree{shared}: {} is among the fastest {names}.",
            entry.label
        );
        return sure.then_some((false, text));
    }
    let mut phrases = Vec::new();
    let by_winner = group(winners, |best| &best.entries[0].label);
    for sides in by_winner.iter().take(MOST_WINNERS) {
        let label = &sides[0].entries[0].label;
        let mut names = Vec::new();
        for side in sides {
            let tied = if side.entries.len() > 1 {
                " (tied)"
            } else {
                ""
            };
            names.push(format!("{}{tied}", side.name));
        }
        phrases.push(format!("{label} {}", listed(names, 3)));
    }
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

/// Returns sentences that say where the winner differs in this respect, or else which choice suits
/// every reader.
pub(super) fn sentences(rankings: &[Ranking], across: Across) -> Vec<String> {
    let mut differ = Vec::new();
    let mut agree = Vec::new();
    for contest in contests(rankings, across) {
        // Main contests come first. Once one of them has shown different winners, the contests of
        // single workloads would only repeat the finding.
        if !contest.leading && differ.first().is_some_and(|(leading, _)| *leading) {
            break;
        }
        let sides: Vec<_> = contest.sides.iter().collect();
        let mut comparisons = Vec::new();
        if let Some(winners) = winners_by_side(&sides) {
            comparisons.push(winners);
        } else {
            // h5py and zarr-python share no layout, but each shares some with a third reader. So
            // the sides are compared in pairs.
            for (index, &second) in sides.iter().enumerate().take(MOST_PAIRED_SIDES) {
                for &first in &sides[..index] {
                    let differs =
                        |axis: &Axis| axis.of(case_of(first.1)) != axis.of(case_of(second.1));
                    let mut main_axes = across.axes().iter().take(MAIN_AXES);
                    if across == Across::Workloads || main_axes.any(differs) {
                        comparisons.extend(winners_by_side(&[first, second]));
                    }
                }
            }
        }
        for winners in comparisons {
            if across == Across::Workloads && !winners.iter().all(|best| best.sure) {
                continue;
            }
            let Some((winner_differs, text)) = compare_winners(&contest, &winners) else {
                continue;
            };
            if winner_differs {
                differ.push((contest.leading, text));
            } else if contest.leading {
                agree.push(text);
            }
        }
    }
    let mut chosen = if differ.is_empty() {
        agree
    } else {
        differ.into_iter().map(|(_, text)| text).collect()
    };
    // Keep the summary short: one sentence about workloads, or two about readers.
    chosen.truncate(if across == Across::Workloads { 1 } else { 2 });
    chosen
}
