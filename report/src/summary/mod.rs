//! Sums up rankings in plain sentences, which the terminal and the page share.
//!
//! A *setting* is the data, store and reader that the entries of a ranking share. The *baseline* is
//! the entry that the others are compared with.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. A *tier* is a group of
//! entries whose times are not clearly different. An *overall* ranking combines several workloads.
//! *Screening* is the first few rounds of a run, after which slow cases are dropped.
//!
//! A *choice* is what an entry stands for: a layout, with the way it is read. *Read chunks* are the
//! blocks in which a reader such as Dask asks for the array. The *current layout* is the layout
//! that the user's dataset already has. A *verdict* is the sentence that names a ranking's best
//! choice. A *contest* is a set of rankings that differ only in store, reader or workload, and each
//! of them is a *side*. A *round* times every entry once, and two times from the same round are
//! *paired*.

mod contests;
pub mod cost;
pub mod gains;
mod read_chunks;
mod stores;
mod wording;
mod workloads;

pub(crate) use contests::{Across, Contest, contests};
use read_chunks::read_chunks_sentence;
pub(crate) use read_chunks::{ReadChunksGain, Significance, gains as read_chunks_gains};
pub use stores::{StoreRow, StoreTable, store_tables};
pub use wording::{directed, dollars, factor, listed, plural, ratio};
pub(crate) use wording::{on_one_line, rough, with_marks};
pub(crate) use workloads::in_words;
pub use workloads::{in_few_words, reads_in_words};

use std::collections::HashSet;
use std::ptr;

use crate::rank::{Entry, MARGIN, Ranking, group};
use crate::stats::Ratio;
use chunkbench_model::record::Basis;
use chunkbench_model::units::duration;

/// The most sentences of one kind.
const MOST_SENTENCES: usize = 6;

/// Returns the whole answer, for a report without tables: whether one layout serves all stores, and
/// then the [`findings`].
pub fn sentences(rankings: &[Ranking]) -> Vec<String> {
    let tables = store_tables(rankings).into_iter().take(MOST_SENTENCES);
    let mut sentences: Vec<String> = tables.map(|table| table.sentence).collect();
    sentences.retain(|sentence| !sentence.is_empty());
    sentences.extend(findings(rankings));
    sentences
}

/// Returns what [`store_tables`] do not say: the best choice under each setting, where readers or
/// workloads disagree, and which read chunks beat the default.
pub fn findings(rankings: &[Ranking]) -> Vec<String> {
    let leading = leading(rankings);
    let mut reader_contests = contests(rankings, Across::Readers);
    reader_contests.retain(|contest| contest.leading);
    // A ranking with a single entry has no winner to name. If the ranking is a side in a contest of
    // readers, the contest's sentence covers it, so the ranking gets no verdict.
    let sides: HashSet<_> = reader_contests
        .iter()
        .flat_map(|contest| &contest.sides)
        .map(|side| ptr::from_ref(side.1))
        .collect();
    let mut with_verdict = leading.clone();
    with_verdict
        .retain(|&ranking| ranking.entries.len() > 1 || !sides.contains(&ptr::from_ref(ranking)));
    let mut sentences: Vec<String> = with_verdict
        .iter()
        .take(MOST_SENTENCES)
        .map(|ranking| verdict(ranking))
        .collect();
    if with_verdict.len() > MOST_SENTENCES {
        sentences.push(format!(
            "The rankings answer for {}.",
            plural(with_verdict.len() - MOST_SENTENCES, "more setting")
        ));
    }
    sentences.extend(
        reader_contests
            .iter()
            .filter_map(Contest::fastest)
            .take(MOST_SENTENCES),
    );
    for across in [Across::Readers, Across::Workloads] {
        sentences.extend(contests::sentences(rankings, across));
    }
    sentences.extend(
        leading
            .iter()
            .filter_map(|ranking| read_chunks_sentence(ranking))
            .take(MOST_SENTENCES),
    );
    sentences
}

/// Groups the rankings by setting. Within each group, the overall ranking is first if there is one.
pub fn settings<'r, 'a>(rankings: &'r [Ranking<'a>]) -> Vec<Vec<&'r Ranking<'a>>> {
    let mut settings = group(rankings, |ranking| (&ranking.data, &ranking.setting));
    for rankings in &mut settings {
        rankings.sort_by_key(|ranking| ranking.workload.is_some());
    }
    settings
}

/// Returns the rankings that a short answer should show. For each setting, that is the overall
/// ranking if there is one, and else the ranking of each workload.
pub fn leading<'r, 'a>(rankings: &'r [Ranking<'a>]) -> Vec<&'r Ranking<'a>> {
    let main_rankings = |rankings: Vec<&'r Ranking<'a>>| {
        if rankings[0].workload.is_none() {
            vec![rankings[0]]
        } else {
            rankings
        }
    };
    settings(rankings)
        .into_iter()
        .flat_map(main_rankings)
        .collect()
}

/// Returns the word by which reports call a ranking's baseline. It is `current` if the baseline is
/// the only entry with the current layout, and else `baseline`.
pub(crate) fn baseline_name(ranking: &Ranking) -> &'static str {
    let only_current = ranking
        .entries
        .iter()
        .filter(|entry| entry.case().current)
        .count()
        == 1;
    if only_current && ranking.baseline().is_some_and(|entry| entry.case().current) {
        "current"
    } else {
        "baseline"
    }
}

/// Lists the workloads that a ranking covers, as `a, b and c`. At most 12 are named.
pub(crate) fn covered(ranking: &Ranking) -> String {
    listed(&ranking.covers, 12)
}

/// Returns the opening of a sentence about a ranking, such as `For 8 rows on bench, native
/// reader`.
pub fn scope(ranking: &Ranking) -> String {
    if ranking.workload.is_some() {
        return format!("For {} {}", reads_in_words(ranking), ranking.setting)
            .trim_end()
            .to_owned();
    }
    let which = if ranking.partial {
        format!(" that all have ({})", reads_in_words(ranking))
    } else {
        String::new()
    };
    format!(
        "Over {}{which} {}",
        plural(ranking.covers.len(), "workload"),
        ranking.setting
    )
    .trim_end()
    .to_owned()
}

/// Returns how many times as fast `best` is as `other`, or `None` if they are too close to tell
/// apart.
fn clear_speedup(best: &Entry, other: &Entry) -> Option<Ratio> {
    let gain = other.ratio_to(best)?;
    // The difference may be noise if the ratio's confidence interval reaches down to 1. If the
    // ratio has no interval, check whether the intervals of the two times overlap instead.
    let overlap = match (gain.interval, best.interval, other.interval) {
        (Some((low, _)), ..) => low <= 1.0,
        (None, Some((_, high)), Some((low, _))) => low <= high,
        _ => false,
    };
    (gain.value >= MARGIN && !overlap).then_some(gain)
}

/// Returns a sentence that says which choice is best in a ranking, by how much, and how sure that
/// is.
pub fn verdict(ranking: &Ranking) -> String {
    let name = |entry: &Entry| match baseline_name(ranking) {
        "current" if entry.baseline => format!("the current layout ({})", entry.label),
        _ if entry.baseline => format!("the baseline ({})", entry.label),
        _ => entry.label.clone(),
    };
    let best = &ranking.entries[0];
    // A scaled case read only a part of its workload, and its time was extrapolated to the whole.
    let scaled = if best.cases.iter().any(|at| at.case.basis == Basis::Scaled) {
        ", scaled up from a part"
    } else {
        ""
    };
    let time = format!("{}{scaled}", duration(best.time));
    let Some(next) = ranking.entries.get(1) else {
        return format!("{}: {} takes {time}.", scope(ranking), best.label);
    };
    // The clause ", 2x as fast as ...", which is empty if the difference is not clear.
    let against = |other: &Entry| {
        let gain = clear_speedup(best, other);
        gain.map(|gain| format!(", {} as fast as {}", ratio(gain), name(other)))
            .unwrap_or_default()
    };
    // Compare the best entry with the baseline, or with the runner-up if the best is the baseline
    // or there is no baseline.
    let compared_with = ranking
        .baseline()
        .filter(|_| !best.baseline)
        .unwrap_or(next);
    let tied: Vec<&Entry> = ranking
        .entries
        .iter()
        .filter(|entry| entry.tier == Some(1))
        .collect();
    // Tiers say nothing if the best entry has none, or if the runner-up had too few rounds for one.
    let has_no_tiers =
        best.tier.is_none() || (tied.len() == 1 && next.tier.is_none() && !next.screened_out);
    let answer = if has_no_tiers {
        let doubt = match best.log_ratios_to(next).len() {
            0 => "The samples are unpaired, so that may be noise".to_owned(),
            1 => "One round is too few to rule out noise".to_owned(),
            rounds => format!("{rounds} rounds are too few to rule out noise"),
        };
        match clear_speedup(best, compared_with) {
            None => format!(
                "no clear difference between {} and {}; the fastest takes {time}",
                name(best),
                name(compared_with)
            ),
            Some(_) => format!(
                "{} has the lowest median at {time}{}. {doubt}",
                name(best),
                against(compared_with)
            ),
        }
    } else if let Some(dropped) = ranking
        .entries
        .iter()
        .find(|entry| entry.screened_out && entry.time < best.time)
    {
        let other = &dropped.label;
        let its_time = duration(dropped.time);
        format!(
            "{} is fastest of those confirmed at {time}{}. {other} took {its_time} in screening",
            name(best),
            against(compared_with)
        )
    } else if tied.len() == 1 {
        format!(
            "{} is clearly fastest at {time}{}",
            name(best),
            against(compared_with)
        )
    } else if let Some(baseline) = tied.iter().find(|entry| entry.baseline) {
        let others = tied
            .iter()
            .filter(|entry| !entry.baseline)
            .map(|entry| entry.label.clone());
        let others = if tied.len() == 2 {
            listed(others, 1)
        } else {
            plural(tied.len() - 1, "other")
        };
        format!(
            "no clear difference between {} and {others}; the fastest takes {time}",
            name(baseline)
        )
    } else {
        let gain = ranking.baseline().map(against).unwrap_or_default();
        let others = listed(tied[1..].iter().map(|entry| entry.label.clone()), 2);
        format!(
            "{} takes {time}{gain}. There is no clear difference from {others}",
            best.label
        )
    };
    // `chunkbench tune` may recommend a slower entry, since the fastest may break one of the user's
    // limits. If so, name the recommended entry too.
    let advised = ranking.entries[1..]
        .iter()
        .find(|entry| entry.case().recommended);
    let advised = advised
        .map(|entry| format!(" The advice is {}.", entry.label))
        .unwrap_or_default();
    format!("{}: {answer}.{advised}", scope(ranking))
}

/// Returns S3's price in dollars for opening the array and running the entry's workloads 1,000
/// times. Returns `None` unless the store is remote and requests were counted.
pub fn cost_per_1000(entry: &Entry) -> Option<f64> {
    if !entry.case().store.is_remote() {
        return None;
    }
    let prices = &entry.cases[0].run.prices;
    entry.figure(|sample| {
        let requests = sample.requests? as f64 + sample.open_requests.unwrap_or(0) as f64;
        // The price of requests is already for 1,000. For the bytes, 1,000 runs divided by 1e9
        // bytes in a GB gives the division by 1e6.
        Some(requests * prices.per_1000_requests + sample.bytes_read? as f64 / 1e6 * prices.per_gb)
    })
}

/// Returns the total number of tasks in the Dask graphs of the entry's workloads, if Dask read
/// them.
pub fn dask_tasks(entry: &Entry) -> Option<u64> {
    let tasks = entry
        .cases
        .iter()
        .map(|at| at.case.task_count.filter(|_| at.case.reader == "dask"));
    // The sum is `None` if any case has no task count.
    tasks.reduce(|a, b| Some(a?.saturating_add(b?)))?
}
