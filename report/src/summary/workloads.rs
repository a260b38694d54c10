//! Describes a workload in the terms of the user's data, such as `64 reads of a gene`.
//!
//! A *case* is an array's layout with a store, a reader and a workload. A *sample* is one timing of
//! a case.
//!
//! A *workload* is a pattern of reads or writes, such as `sum_axis0`. A *box* is a rectangular
//! selection, with a length along each axis. In an AnnData matrix, the axis `obs` has a row for
//! each cell, and the axis `var` has a column for each gene.

use chunkbench_model::record::COMMAND;
use chunkbench_model::record::{Case, Run};
use chunkbench_model::shape::{Shape, join};
use chunkbench_model::units::count;
use chunkbench_model::workload::{DEFAULT_WINDOWS, Workload};

use super::wording::listed;
use crate::rank::{CaseRef, Ranking};

/// The lengths and names of an array's axes. Both are empty if the result does not record them.
struct Axes<'a> {
    shape: &'a [u64],
    names: &'a [String],
}

impl<'a> Axes<'a> {
    /// Returns the axes of a case's array.
    fn of(run: &'a Run, case: &Case) -> Self {
        let data = run.data_of(case);
        Self {
            shape: data.map_or(&[], |data| &data.shape),
            names: data.map_or(&[], |data| &data.axes),
        }
    }

    /// Returns the name of an axis, or `axis 0` and so on if it has none.
    fn name(&self, axis: usize) -> String {
        self.names
            .get(axis)
            .filter(|name| !name.is_empty())
            .cloned()
            .unwrap_or_else(|| format!("axis {axis}"))
    }

    /// Returns the word for what one index along an axis of a matrix selects, such as `row` or
    /// `gene`.
    fn index_noun(&self, axis: usize) -> Option<&'static str> {
        match (self.name(axis).as_str(), self.shape.len()) {
            ("obs", 2) => Some("cell"),
            ("var", 2) => Some("gene"),
            (_, 2) => ["row", "column"].get(axis).copied(),
            _ => None,
        }
    }

    /// Names a box of this size, such as `a time series`, if it is a whole line or plane of the
    /// array.
    fn name_of_box(&self, size: &[u64]) -> Option<String> {
        // The axes along which the box extends. A line has one such axis, and a plane has two.
        let long_axes: Vec<usize> = (0..size.len()).filter(|&axis| size[axis] > 1).collect();
        let is_time = |axis: usize| self.name(axis).to_lowercase().contains("time");
        if long_axes.iter().any(|&axis| size[axis] < self.shape[axis]) {
            return None;
        }
        match long_axes[..] {
            [axis] if is_time(axis) => Some("a time series".into()),
            // A line along one axis of a matrix is one index of the other axis, `1 - axis`.
            [axis] if size.len() == 2 => self.index_noun(1 - axis).map(|line| format!("a {line}")),
            [a, b] if (0..size.len()).any(is_time) && !is_time(a) && !is_time(b) => {
                Some("a map".into())
            }
            _ => None,
        }
    }
}

/// Describes what one sample of a case does, such as `64 reads of a gene`. Returns `None` for a
/// workload that cannot be described, such as the user's own function.
pub(crate) fn in_words(run: &Run, case: &Case) -> Option<String> {
    let axes = Axes::of(run, case);
    // `boxes` is the number of boxes that a sample reads, or `None` for the default number.
    let reads = |boxes: Option<u64>, each: String| match boxes.unwrap_or(DEFAULT_WINDOWS) {
        1 => format!("one read of {each}"),
        boxes => format!("{} reads of {each}, all together", count(boxes)),
    };
    if case.workload == COMMAND {
        return Some("one run of your command, on a whole copy of the dataset".into());
    }
    Some(match case.workload.parse().ok()? {
        Workload::Window(size, boxes) => {
            let clipped = size.clip(axes.shape).ok().filter(|size| !size.is_empty());
            let named = clipped.as_ref().and_then(|size| axes.name_of_box(size));
            let size = clipped.map_or_else(|| size.to_string(), |size| join(&size));
            reads(boxes, named.unwrap_or_else(|| format!("a box of {size}")))
        }
        Workload::Tile(size, boxes) => reads(boxes, format!("a tile of {size}")),
        Workload::Sweep(axis, size, boxes) => reads(
            Some(boxes),
            format!("a box of {size}, in order along {}", axes.name(axis)),
        ),
        Workload::WriteAll => "writing the whole array".into(),
        Workload::Append(axis, steps) => format!(
            "adding {} along {}, one at a time",
            count(steps),
            axes.name(axis)
        ),
        Workload::Take(axis, indices) => {
            let indices = indices.min(axes.shape.get(axis).copied().unwrap_or(indices));
            let number = count(indices);
            let ending = if indices == 1 { "" } else { "s" };
            match axes.index_noun(axis) {
                Some(line) => format!("one read of {number} scattered {line}{ending}"),
                None => format!(
                    "one read of {number} scattered place{ending} along {}",
                    axes.name(axis)
                ),
            }
        }
        Workload::Runs(axis, length, runs) => {
            let noun = axes.index_noun(axis).unwrap_or("place");
            format!(
                "one read of {} scattered runs of {} {noun}s",
                count(runs),
                count(length)
            )
        }
        Workload::Sum(axis) => {
            // Summing a matrix along one axis gives a sum for each index of the other axis,
            // `1 - axis`. For an axis above 1 the subtraction wraps, and `index_noun` returns
            // `None`.
            let sum = match axes.index_noun(1_usize.wrapping_sub(axis)) {
                Some(line) => format!("the sum of each {line}"),
                None => format!("the sum along {}", axes.name(axis)),
            };
            sum + ", which reads everything once"
        }
        Workload::ReadAll => "one read of everything".into(),
        Workload::Slice(_) => "one read of that selection".into(),
        Workload::SubsetMean => "the mean of the first rows and columns".into(),
        Workload::NormalizeSlice => "normalising the first rows".into(),
        Workload::Normalize => "normalising every row".into(),
        Workload::Trace(_) => "the reads in that file, all together".into(),
        Workload::Call(..)
        | Workload::TakeNamed(..)
        | Workload::RunsNamed(..)
        | Workload::AppendNamed(..) => return None,
    })
}

/// Returns `a map` or `a time series` if `tune` called a case's read so, where the result lacks the
/// array's shape.
fn recorded_name(run: &Run, case: &Case) -> Option<String> {
    let mut gains = run.advice.as_ref()?.gains.iter();
    let words = &gains.find(|gain| gain.workload == case.workload)?.words;
    let is_name = matches!(words.as_str(), "a map" | "a time series");
    (is_name && run.data_of(case).is_none()).then(|| words.clone())
}

/// Names a ranking's workload, such as `8 rows`, with any settings that set it apart. For an overall
/// ranking, it lists the workloads.
pub fn reads_in_words(ranking: &Ranking) -> String {
    let cases = &ranking.entries[0].cases;
    let Some(workload) = ranking.workload else {
        let with_weight = |at: &CaseRef| {
            let words = in_few_words(at.run, at.case);
            match at.case.weight_or_one().to_string().as_str() {
                "1" => words,
                weight => format!("{words} (weight {weight})"),
            }
        };
        return listed(cases.iter().map(with_weight), 12);
    };
    let settings = ranking.name().strip_prefix(workload).unwrap_or_default();
    in_few_words(cases[0].run, cases[0].case) + settings
}

/// Names a function of the user's, with its file if the run has another function of that name.
fn function_name(run: &Run, case: &Case, file: &str, name: &str) -> String {
    let is_namesake =
        |other: &Case| other.function() == Some(name) && other.workload != case.workload;
    if run.cases.iter().any(is_namesake) {
        format!("{name} in {file}")
    } else {
        name.to_owned()
    }
}

/// Names a case's workload in a few words, such as `8 rows`. A workload that is unknown keeps its
/// spelling.
pub fn in_few_words(run: &Run, case: &Case) -> String {
    let axes = Axes::of(run, case);
    // `rest` follows the noun, as in `8 boxes of 4x4`.
    let counted = |number: u64, noun: &str, rest: String| {
        let ending = match noun {
            _ if number == 1 => "",
            "time series" => "",
            "box" => "es",
            _ => "s",
        };
        format!("{} {noun}{ending}{rest}", count(number))
    };
    let lengths = |size: &Shape| {
        let clipped = size.clip(axes.shape).ok().filter(|size| !size.is_empty());
        clipped.map_or_else(|| size.to_string().replace("-1", "all"), |size| join(&size))
    };
    if case.workload == COMMAND {
        return "your command".into();
    }
    match case.workload.parse() {
        Ok(Workload::Window(size, boxes)) => {
            let boxes = boxes.unwrap_or(DEFAULT_WINDOWS);
            let clipped = size.clip(axes.shape).ok().filter(|size| !size.is_empty());
            let name = clipped.as_ref().and_then(|size| axes.name_of_box(size));
            match name.or_else(|| recorded_name(run, case)) {
                Some(name) => counted(boxes, name.trim_start_matches("a "), String::new()),
                None => counted(boxes, "box", format!(" of {}", lengths(&size))),
            }
        }
        Ok(Workload::Tile(size, boxes)) => counted(
            boxes.unwrap_or(DEFAULT_WINDOWS),
            "tile",
            format!(" of {}", lengths(&size)),
        ),
        Ok(Workload::Sweep(_, size, boxes)) => {
            counted(boxes, "box", format!(" of {} in order", lengths(&size)))
        }
        Ok(Workload::Take(axis, indices)) => match axes.index_noun(axis) {
            Some(noun) => counted(indices, noun, " at once".into()),
            None => counted(indices, "place", format!(" along {}", axes.name(axis))),
        },
        Ok(Workload::Runs(axis, length, runs)) => {
            let noun = axes.index_noun(axis).unwrap_or("place");
            counted(
                runs,
                "run",
                format!(" of {}", counted(length, noun, String::new())),
            )
        }
        Ok(Workload::Sum(axis)) => match axes.index_noun(1_usize.wrapping_sub(axis)) {
            Some(noun) => format!("{noun} sums"),
            None => format!("sum along {}", axes.name(axis)),
        },
        Ok(Workload::Append(_, steps)) => counted(steps, "append", String::new()),
        Ok(Workload::ReadAll) => "everything".into(),
        Ok(Workload::WriteAll) => "writing it".into(),
        Ok(Workload::Slice(index)) => format!("the slice [{index}]"),
        Ok(Workload::SubsetMean) => "the mean of a corner".into(),
        Ok(Workload::NormalizeSlice) => "normalising the first rows".into(),
        Ok(Workload::Normalize) => "normalising every row".into(),
        Ok(Workload::Trace(file)) => format!("the reads in {file}"),
        Ok(Workload::Call(file, name)) => function_name(run, case, &file, &name),
        _ => case.workload.clone(),
    }
}
