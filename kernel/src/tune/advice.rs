//! The answer for a whole dataset: what to do, what that gains for each read, and what it costs.

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Layout;
use chunkbench_model::record::{Advice, AdvisedArray, Gain};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::path_word;
use chunkbench_model::units::{count, duration, size};
use chunkbench_report::export::{Style, columns};
use chunkbench_report::rank::group;
use chunkbench_report::summary::{factor, listed, plural};
use chunkbench_storage::format::shown;
use chunkbench_storage::store::StoredSize;

use super::emit;
use super::finding::{Finding, name};
use super::program;
use super::promise::{self, Timing};
use crate::spec::{Goal, Spec};

/// The most rows of layouts and of workloads, and the most remarks, that keep the answer on one screen.
const MOST_LAYOUTS: usize = 4;
const MOST_WORKLOADS: usize = 6;
const MOST_REMARKS: usize = 5;

/// An array that was not measured, and gets the layout of one with the same axes.
pub(super) struct Follower {
    pub(super) array: String,
    pub(super) layouts: [Layout; 2],
    /// What it takes up now, and about what it will.
    pub(super) stored: [StoredSize; 2],
}

/// All that the turns of the arrays have found.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) measured: Vec<Finding>,
    pub(super) followers: Vec<Follower>,
    /// What the arrays that are not tuned take up.
    pub(super) rest: StoredSize,
    /// What the dataset was taken to be, if that chose the workloads.
    pub(super) taken_for: Option<&'static str>,
    /// A sentence for each group of arrays that could not be tuned.
    pub(super) left_out: Vec<String>,
    pub(super) priced: usize,
}

/// A table as indented lines, after an empty one.
pub(super) fn table<const N: usize>(
    heads: [&str; N],
    figures: usize,
    rows: &[[Option<String>; N]],
) -> Vec<String> {
    let text = columns(heads, figures, rows, Style::default());
    std::iter::once(String::new())
        .chain(
            text.lines()
                .filter(|line| !line.is_empty())
                .map(str::to_owned),
        )
        .collect()
}

/// A gain with its interval: `41.0x (34.2 to 49.1)`, or `at least 41.0x`.
pub(super) fn gain_text(gain: &Gain) -> String {
    match gain.interval {
        Some((low, high)) => format!(
            "{}x ({} to {})",
            factor(gain.gain),
            factor(low),
            factor(high)
        ),
        None => format!("at least {}x", factor(gain.gain)),
    }
}

/// A workload's read in words, with its spelling.
pub(super) fn read_text(gain: &Gain) -> String {
    if gain.words.is_empty() {
        gain.workload.clone()
    } else {
        format!("{} ({})", gain.words, gain.workload)
    }
}

/// The heading over the reads, whose times add up over the arrays that were timed.
pub(super) fn each_read(arrays: usize) -> String {
    if arrays > 1 {
        format!("each read, of {arrays} arrays in turn")
    } else {
        "each read".into()
    }
}

/// The time of one read before and after.
pub(super) fn times_text(gain: &Gain) -> [String; 2] {
    let [old, new] =
        [gain.old_s, gain.new_s].map(|seconds| duration(seconds / gain.reads.max(1) as f64));
    [
        if gain.at_least {
            format!("over {old}")
        } else {
            old
        },
        new,
    ]
}

fn change_text(gain: &Gain) -> String {
    let about = if gain.estimate { "about " } else { "" };
    match gain.interval {
        None if gain.gain > 1.0 => {
            format!("at least {}x faster for {}", factor(gain.gain), gain.words)
        }
        Some((low, _)) if low > 1.0 => {
            format!("{about}{}x faster for {}", factor(gain.gain), gain.words)
        }
        Some((_, high)) if high < 1.0 => format!(
            "{about}{}x slower for {}",
            factor(gain.gain.recip()),
            gain.words
        ),
        _ => format!("no clear change for {}", gain.words),
    }
}

impl Findings {
    fn arrays(&self) -> Vec<AdvisedArray> {
        let measured = self
            .measured
            .iter()
            .map(|found| (&found.array, &found.new.layout, found.is_kept));
        let followers = self
            .followers
            .iter()
            .map(|it| (&it.array, &it.layouts[1], it.layouts[0] == it.layouts[1]));
        measured
            .chain(followers)
            .map(|(array, layout, kept)| AdvisedArray {
                array: array.clone(),
                layout: layout.saved(),
                kept,
            })
            .collect()
    }

    fn headline(&self, spec: &Spec, gains: &[Gain]) -> String {
        let (first, arrays) = (&self.measured[0], self.arrays());
        let (setting, yardstick) = (
            &first.setting,
            if first.has_current {
                "the current layout"
            } else {
                "the writer's default"
            },
        );
        if self.measured.iter().all(|found| found.old == found.new) {
            let better = if spec.tuning.goal == Some(Goal::Cost) {
                "cheaper"
            } else {
                "faster"
            };
            return format!(
                "Keep {yardstick}, {}: nothing allowed was clearly {better} ({setting}).",
                name(&first.old)
            );
        }
        let changed: Vec<&str> = arrays
            .iter()
            .filter(|array| !array.kept)
            .map(|array| shown(&array.array))
            .collect();
        let what = match (&changed[..], &spec.data.input) {
            ([], _) => {
                format!(
                    "Keep the current layout, but read it {}",
                    emit::in_blocks(first.new.read_chunks.as_ref())
                )
            }
            (_, None) => format!(
                "Write it as {}, and not in the writer's default",
                first.new.layout
            ),
            _ if first.array.is_empty() => format!("Rewrite it as {}", first.new.layout),
            ([only], _) if arrays.len() == 1 => format!("Rewrite {only} as {}", first.new.layout),
            _ => format!("Rewrite {} as below", plural(changed.len(), "array")),
        };
        let each = gains.iter().filter(|gain| !gain.words.is_empty());
        format!("{what}: {} ({setting}).", listed(each.map(change_text), 3))
    }

    fn layouts(&self) -> Vec<String> {
        let measured = self
            .measured
            .iter()
            .map(|found| (&found.array, [name(&found.old), name(&found.new)]));
        let followers = self
            .followers
            .iter()
            .map(|it| (&it.array, it.layouts.each_ref().map(ToString::to_string)));
        let alike = group(measured.chain(followers), |(_, layouts)| layouts.clone());
        let row = |same: &Vec<(&String, [String; 2])>| {
            let [old, new] = same[0].1.clone();
            [
                listed(same.iter().map(|(array, _)| array.as_str()), 3),
                old.clone(),
                if old == new { "the same".into() } else { new },
            ]
            .map(Some)
        };
        let mut rows: Vec<_> = alike.iter().take(MOST_LAYOUTS).map(row).collect();
        let more: usize = alike.iter().skip(MOST_LAYOUTS).map(Vec::len).sum();
        rows.extend((more > 0).then(|| [Some(format!("and {more} more")), None, None]));
        table(["array", "now", "then"], 3, &rows)
    }

    /// What the whole dataset takes up before and after.
    fn sizes(&self) -> [String; 2] {
        let first = &self.measured[0];
        [0, 1].map(|side| {
            let measured = self
                .measured
                .iter()
                .map(|found| (found.footprints[side].bytes, found.footprints[side].objects));
            let all = measured.chain(
                self.followers
                    .iter()
                    .map(|it| (it.stored[side].bytes, it.stored[side].objects)),
            );
            // Each array's objects include the root's metadata, which the dataset has once.
            let (bytes, objects) = all.fold(
                (self.rest.bytes, self.rest.objects + 1),
                |sum, (bytes, objects)| {
                    (
                        sum.0.saturating_add(bytes),
                        sum.1.saturating_add(objects.saturating_sub(1)),
                    )
                },
            );
            let is_known = side == 0
                || (self.followers.is_empty()
                    && self.measured.iter().all(|found| found.is_size_known));
            let is_zarr = [&first.old, &first.new][side].layout.format != FormatName::Hdf5;
            let objects = if is_zarr {
                format!(" in {} objects", count(objects))
            } else {
                String::new()
            };
            format!(
                "{}{}{objects}",
                if is_known { "" } else { "about " },
                size(bytes)
            )
        })
    }

    fn reads(&self, spec: &Spec, timings: &[Timing], gains: &[Gain]) -> Vec<String> {
        let changes = self.measured.iter().any(|found| found.old != found.new);
        let row = |label: String, [old, new]: [String; 2], gain: Option<String>| {
            [
                Some(label),
                Some(old),
                Some(new).filter(|_| changes),
                gain.filter(|_| changes),
            ]
        };
        let of_gain = |gain: &Gain| {
            let times = if gain.words.is_empty() {
                [String::new(), String::new()]
            } else {
                times_text(gain)
            };
            row(
                read_text(gain),
                times,
                Some(gain_text(gain) + if gain.estimate { ", an estimate" } else { "" }),
            )
        };
        let shown = gains.iter().enumerate().filter(|(place, gain)| {
            if gain.words.is_empty() {
                changes
            } else {
                *place < MOST_WORKLOADS
            }
        });
        let mut rows: Vec<_> = shown.map(|(_, gain)| of_gain(gain)).collect();
        rows.push(row("size of the dataset".into(), self.sizes(), None));
        let is_paid = spec.tuning.goal == Some(Goal::Cost)
            || spec.stores.stores.iter().any(StoreUrl::is_remote);
        let sides: [fn(&Timing) -> Option<f64>; 2] = [|it| it.old.dollars, |it| it.new.dollars];
        if let ([Some(old), Some(new)], true) = (
            sides.map(|side| timings.iter().map(side).sum::<Option<f64>>()),
            is_paid,
        ) {
            let dollars = [old, new].map(|dollars| format!("${}", factor(1e3 * dollars)));
            rows.push(row(
                "1,000 runs of the workloads".into(),
                dollars,
                Some(format!("{}x", factor(old / new))),
            ));
        }
        table(
            [&each_read(self.measured.len()), "now", "then", "gain"],
            4,
            &rows,
        )
    }

    fn remarks(&self, gains: &[Gain]) -> Vec<String> {
        let (first, overall) = (&self.measured[0], gains.last());
        let is_slower =
            overall.is_some_and(|overall| overall.interval.is_some_and(|(low, _)| low <= 1.0));
        let forced = "The flags or the limits rule out the layout that it has now, and nothing that they allow was clearly faster.";
        let mut all = Vec::from_iter((first.must_change && is_slower).then(|| forced.to_owned()));
        all.extend(self.left_out.iter().take(2).cloned());
        all.extend(self.measured.iter().flat_map(|found| found.remarks.clone()));
        let mut all: Vec<String> = group(all, Clone::clone)
            .into_iter()
            .take(MOST_REMARKS)
            .map(|mut same| same.remove(0))
            .collect();
        if gains.iter().any(|gain| gain.estimate || gain.at_least) {
            all.push("Not every read could be timed whole within the budget. A larger --budget measures more.".into());
        }
        all
    }

    pub(super) fn advice(&self, spec: &Spec, spent_s: f64) -> Advice {
        let (first, arrays) = (&self.measured[0], self.arrays());
        let timings: Vec<Timing> = self
            .measured
            .iter()
            .flat_map(|found| found.timings.clone())
            .collect();
        let gains = promise::gains(&timings);
        let changes = self.measured.iter().any(|found| found.old != found.new);
        let untimed = self
            .followers
            .iter()
            .filter(|it| it.layouts[0] != it.layouts[1])
            .map(|it| it.array.as_str());
        let untimed: Vec<&str> = untimed.collect();
        let program = spec
            .tuning
            .recorded
            .as_ref()
            .map(|reads| program::predict(reads, &timings, &gains, &untimed));
        let mut summary = vec![self.headline(spec, &gains)];
        summary.extend(
            program
                .as_ref()
                .map(|program| program::in_words(program, changes)),
        );
        summary.extend(self.taken_for.map(|kind| {
            format!("These are the usual reads of {kind}. Give your own with --workloads.")
        }));
        summary.extend(if changes { self.layouts() } else { Vec::new() });
        summary.extend(self.reads(spec, &timings, &gains));
        summary.push(String::new());
        summary.extend(self.remarks(&gains));

        let is_needed = arrays.iter().any(|array| !array.kept) || spec.data.concat.is_some();
        let has_command = is_needed && spec.data.input.is_some() && spec.tuning.emit.is_none();
        if let (Err(error), false) = (&first.code.1, has_command) {
            summary.push(format!(
                "There is no {} code for it: {}.",
                first.code.0,
                error.one_line()
            ));
        }
        let timed: usize = self.measured.iter().map(|found| found.measured).sum();
        let (all, timed, spent) = (
            plural(self.priced.max(timed), "layout"),
            count(timed as u64),
            duration(spent_s),
        );
        let unmeasured = match self.followers.len() {
            0 => String::new(),
            followers => format!(
                " The gains leave out {} with the same axes.",
                plural(followers, "untimed array")
            ),
        };
        summary.push(format!(
            "It considered {all} and timed {timed}, in {spent}; --all shows them.{unmeasured}"
        ));
        let result = path_word(spec.run.output.as_deref().unwrap_or("result.json"));
        Advice {
            summary,
            target: first.code.0.to_string(),
            code: first.code.1.clone().unwrap_or_default(),
            command: if has_command {
                format!("{} --from {result}", first.command)
            } else {
                String::new()
            },
            arrays,
            gains,
            estimates: self
                .measured
                .iter()
                .flat_map(|found| found.estimates.clone())
                .collect(),
            measured: None,
            will_grow: spec.data.input.is_some() && spec.data.shape.is_some(),
            program,
        }
    }
}
