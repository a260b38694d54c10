//! The answer in sentences, which the terminal and the page share. They are plain text.

mod contests;
mod read_chunks;
mod workloads;

pub use contests::{Across, Contest, contests};
use read_chunks::rule;
pub(crate) use read_chunks::{Gain, Outcome, gains};
pub(crate) use workloads::in_words;

use std::collections::HashSet;
use std::ptr;

use crate::rank::{Entry, MARGIN, Ranking, group};
use crate::stats::Ratio;
use chunkbench_model::record::Basis;
use chunkbench_model::units::{count, duration, rounded};

/// The most sentences of one kind.
const MOST: usize = 6;

/// The whole answer: the best choice under each setting, where stores, readers or workloads
/// disagree, and which read chunks beat the default.
pub fn sentences(rankings: &[Ranking]) -> Vec<String> {
    let leading = leading(rankings);
    let mut readers = contests(rankings, Across::Readers);
    readers.retain(|contest| contest.leading);
    // A reader with only one layout has no answer of its own, beyond how it compares with the others.
    let sides: HashSet<_> = readers
        .iter()
        .flat_map(|contest| &contest.sides)
        .map(|side| ptr::from_ref(side.1))
        .collect();
    let mut own = leading.clone();
    own.retain(|&ranking| ranking.entries.len() > 1 || !sides.contains(&ptr::from_ref(ranking)));
    let mut all: Vec<String> = own
        .iter()
        .take(MOST)
        .map(|ranking| verdict(ranking))
        .collect();
    if own.len() > MOST {
        all.push(format!(
            "The rankings answer for {}.",
            plural(own.len() - MOST, "more setting")
        ));
    }
    all.extend(readers.iter().filter_map(Contest::fastest).take(MOST));
    for across in [Across::Stores, Across::Readers, Across::Workloads] {
        all.extend(contests::sentences(rankings, across));
    }
    all.extend(
        leading
            .iter()
            .filter_map(|ranking| rule(ranking))
            .take(MOST),
    );
    all
}

/// The rankings of each setting, with the overall one first.
pub fn settings<'r, 'a>(rankings: &'r [Ranking<'a>]) -> Vec<Vec<&'r Ranking<'a>>> {
    let mut settings = group(rankings, |ranking| (&ranking.data, &ranking.setting));
    for rankings in &mut settings {
        rankings.sort_by_key(|ranking| ranking.workload.is_some());
    }
    settings
}

/// The rankings that answer for their setting: the overall one, or else each workload's.
pub fn leading<'r, 'a>(rankings: &'r [Ranking<'a>]) -> Vec<&'r Ranking<'a>> {
    let lead = |rankings: Vec<&'r Ranking<'a>>| {
        if rankings[0].workload.is_none() {
            vec![rankings[0]]
        } else {
            rankings
        }
    };
    settings(rankings).into_iter().flat_map(lead).collect()
}

/// `current` or `baseline`.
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

/// The workloads that a ranking covers.
pub(crate) fn covered(ranking: &Ranking) -> String {
    listed(&ranking.covers, 12)
}

/// `For sum_axis0 on bench, native reader`.
pub fn scope(ranking: &Ranking) -> String {
    if ranking.workload.is_some() {
        return format!("For {}", ranking.title());
    }
    let which = if ranking.partial {
        format!(" that all have ({})", covered(ranking))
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

/// How many times as fast as another an entry is, unless the two are too close to tell apart.
fn lead(best: &Entry, other: &Entry) -> Option<Ratio> {
    let gain = other.ratio_to(best)?;
    let overlap = match (gain.interval, best.interval, other.interval) {
        (Some((low, _)), ..) => low <= 1.0,
        (None, Some((_, high)), Some((low, _))) => low <= high,
        _ => false,
    };
    (gain.value >= MARGIN && !overlap).then_some(gain)
}

/// Which choice is best in one ranking, by how much, and how sure that is.
pub fn verdict(ranking: &Ranking) -> String {
    let name = |entry: &Entry| match baseline_name(ranking) {
        "current" if entry.baseline => format!("the current layout ({})", entry.label),
        _ if entry.baseline => format!("the baseline ({})", entry.label),
        _ => entry.label.clone(),
    };
    let best = &ranking.entries[0];
    let scaled = if best.cases.iter().any(|at| at.case.basis == Basis::Scaled) {
        ", scaled up from a part"
    } else {
        ""
    };
    let time = format!("{}{scaled}", duration(best.time));
    let Some(next) = ranking.entries.get(1) else {
        return format!("{}: {} takes {time}.", scope(ranking), best.label);
    };
    let against = |other: &Entry| {
        let gain = lead(best, other);
        gain.map(|gain| format!(", {} as fast as {}", ratio(gain), name(other)))
            .unwrap_or_default()
    };
    let rival = ranking
        .baseline()
        .filter(|_| !best.baseline)
        .unwrap_or(next);
    let tied: Vec<&Entry> = ranking
        .entries
        .iter()
        .filter(|entry| entry.tier == Some(1))
        .collect();
    let answer = if best.tier.is_none()
        || (tied.len() == 1 && next.tier.is_none() && !next.screened_out)
    {
        let doubt = match best.log_ratios_to(next).len() {
            0 => "The samples are unpaired, so that may be noise".to_owned(),
            1 => "One round is too few to rule out noise".to_owned(),
            rounds => format!("{rounds} rounds are too few to rule out noise"),
        };
        match lead(best, rival) {
            None => format!(
                "no clear difference between {} and {}; the fastest takes {time}",
                name(best),
                name(rival)
            ),
            Some(_) => format!(
                "{} has the lowest median at {time}{}. {doubt}",
                name(best),
                against(rival)
            ),
        }
    } else if let Some(dropped) = ranking
        .entries
        .iter()
        .find(|entry| entry.screened_out && entry.time < best.time)
    {
        let (other, its_time) = (&dropped.label, duration(dropped.time));
        format!(
            "{} is fastest of those confirmed at {time}{}. {other} took {its_time} in screening",
            name(best),
            against(rival)
        )
    } else if tied.len() == 1 {
        format!(
            "{} is clearly fastest at {time}{}",
            name(best),
            against(rival)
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
    // The fastest may be over one of `tune`'s limits.
    let advised = ranking.entries[1..]
        .iter()
        .find(|entry| entry.case().recommended);
    let advised = advised
        .map(|entry| format!(" The advice is {}.", entry.label))
        .unwrap_or_default();
    format!("{}: {answer}.{advised}", scope(ranking))
}

/// What S3 charges for opening the array and running the entry's workloads 1,000 times, in dollars.
pub fn cost_per_1000(entry: &Entry) -> Option<f64> {
    let prices = &entry.cases[0].run.prices;
    let cost = entry.figure(|sample| {
        let requests = sample.requests? as f64 + sample.open_requests.unwrap_or(0) as f64;
        Some(requests * prices.per_1000_requests + sample.bytes_read? as f64 / 1e6 * prices.per_gb)
    });
    cost.filter(|_| entry.case().store.is_remote())
}

/// An amount in dollars, with more digits if it is small.
pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.1 {
        format!("${amount:.4}")
    } else {
        format!("${amount:.2}")
    }
}

/// The tasks in the Dask graphs of the entry's workloads.
pub fn dask_tasks(entry: &Entry) -> Option<u64> {
    let tasks = entry
        .cases
        .iter()
        .map(|at| at.case.task_count.filter(|_| at.case.reader == "dask"));
    tasks.reduce(|a, b| Some(a?.saturating_add(b?)))?
}

/// A factor with three significant digits, or two if it is small.
pub fn factor(value: f64) -> String {
    if value > 0.0 && value < 0.095 {
        format!(
            "{value:.*}",
            (1.0 - value.log10().floor()).min(9.0) as usize
        )
    } else {
        rounded(value)
    }
}

/// A ratio with its interval: `3.10x (2.90 to 3.30)`.
pub fn ratio(ratio: Ratio) -> String {
    let interval = ratio
        .interval
        .map(|(low, high)| format!(" ({} to {})", factor(low), factor(high)));
    format!("{}x{}", factor(ratio.value), interval.unwrap_or_default())
}

/// The text with each run of white space, line breaks too, as one space.
pub(crate) fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `1 case`, `2 cases`.
pub fn plural(number: usize, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        count(number as u64),
        if number == 1 { "" } else { "s" }
    )
}

/// `a, b and c`, or `a, b and 5 more` if there are over `most`.
pub fn listed(items: impl IntoIterator<Item = impl Into<String>>, most: usize) -> String {
    let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
    if items.len() > most {
        let rest = items.split_off(most).len();
        items.push(format!("{} more", count(rest as u64)));
    }
    let last = items.pop().unwrap_or_default();
    // Labels may hold commas themselves.
    let comma = if items.iter().any(|item| item.contains(", ")) {
        "; "
    } else {
        ", "
    };
    if items.is_empty() {
        last
    } else {
        format!("{} and {last}", items.join(comma))
    }
}
