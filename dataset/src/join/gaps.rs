//! Finds gaps in the times of joined files, such as a month that is missing. A survey holds what was
//! read of one file beforehand.

use chunkbench_model::units::{count, rounded};

use super::files::MemberFiles;
use super::survey::{FileSurvey, time_units};
use crate::contents::words::first_and_more;
use crate::convention::NodeIndex;
use crate::times::STEPS;

/// A step is a gap if it is this many times as long as the usual one. Months differ by less.
const GAP_RATIO: f64 = 1.5;
/// The most gaps that a note lists.
const MOST_LISTED: usize = 5;

/// Returns nanoseconds in the longest unit of which they make at least one, as in `32 days`.
fn in_words(nanoseconds: f64) -> String {
    let fitting = STEPS.iter().find(|(step, _)| nanoseconds >= *step as f64);
    let (step, names) = fitting.unwrap_or(&STEPS[STEPS.len() - 1]);
    let number = nanoseconds / *step as f64;
    let text = if number.fract() == 0.0 {
        count(number as u64)
    } else {
        rounded(number)
    };
    format!("{text} {}", names[usize::from(text == "1")])
}

/// Returns a note on the gaps in the times at `path`, if there are any. `order` has the indices of
/// the files in their order. Within one file, only the longest gap is found.
pub(super) fn note_on_gaps(
    path: &str,
    tree: &NodeIndex,
    order: &[usize],
    surveys: &[FileSurvey],
    files: &MemberFiles,
) -> Option<String> {
    // In nanoseconds: the steps that show what is usual, and those that may be gaps with their
    // places.
    let mut typical = Vec::new();
    let mut candidates = Vec::new();
    let mut previous: Option<(usize, i128)> = None;
    for &file in order {
        let part = surveys[file].parts.get(path)?;
        let units = time_units(tree, path, part.units.as_deref())?;
        let Some(course) = part.course else { continue };
        let name = files.name(file);
        if let Some((earlier, end)) = previous {
            let step = (course.ends[0].instant(units)? - end).abs() as f64;
            candidates.push((step, format!("between {} and {name}", files.name(earlier))));
            if course.steps.is_none() {
                typical.push(step);
            }
        }
        if let Some([least, greatest]) = course.steps {
            typical.push(least * units.step as f64);
            candidates.push((greatest * units.step as f64, format!("in {name}")));
        }
        previous = Some((file, course.ends[1].instant(units)?));
    }
    typical.sort_by(f64::total_cmp);
    let usual = *typical.get(typical.len().checked_sub(1)? / 2)?;
    let gaps: Vec<String> = candidates
        .iter()
        .filter(|(step, _)| *step > GAP_RATIO * usual)
        .map(|(step, place)| format!("{} {place}", in_words(*step)))
        .collect();
    let what = match gaps.len() {
        0 => return None,
        1 => "a gap",
        _ => "gaps",
    };
    Some(format!(
        "{path} has {what}, where its usual step is {}: {}",
        in_words(usual),
        first_and_more(gaps.iter(), MOST_LISTED).join("; ")
    ))
}
