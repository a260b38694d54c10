//! Sorts the files that are joined by the values of their coordinate, and refuses files that
//! overlap.
//!
//! Joining puts several files end to end along one named axis, such as `time`, which is called the
//! joined axis. The coordinate is the array that labels the positions along it. A survey holds what
//! was read of one file beforehand, such as its units and its length along that axis.
//!
//! A `tree` is an index of the groups and arrays of one file, by path. A file is known by its index
//! among the files as they were given.

use super::files::MemberFiles;
use super::survey::FileSurvey;
use crate::convention::{NodeIndex, Tree};
use crate::times::{Calendar, Number, TimeUnits};
use crate::{Error, Result};

/// Returns each file's time units for the array at `path`, or `None` if all files spell the units
/// alike, so that nothing needs converting. Fails if the units differ and one file's cannot be
/// parsed.
pub(super) fn differing_units(
    path: &str,
    calendar: Option<&str>,
    surveys: &[FileSurvey],
    files: &MemberFiles,
) -> Result<Option<Vec<TimeUnits>>> {
    let texts = || {
        surveys
            .iter()
            .map(|survey| survey.parts[path].units.as_deref())
    };
    if texts().all(|units| units == surveys[0].parts[path].units.as_deref()) {
        return Ok(None);
    }
    let mut units = Vec::new();
    for (file, text) in texts().enumerate() {
        units.push(parse_units(path, text, calendar, files.name(file))?);
    }
    Ok(Some(units))
}

/// Parses the time units `text` that one file has for an array. The error says that they cannot be
/// converted.
pub(super) fn parse_units(
    path: &str,
    text: Option<&str>,
    calendar: Option<&str>,
    file: &str,
) -> Result<TimeUnits> {
    if let Some(text) = text
        && let Some(calendar) = Calendar::named(calendar)
        && let Some(units) = TimeUnits::parse(text, calendar)
    {
        return Ok(units);
    }
    let text = text.unwrap_or_default();
    let calendar = calendar.unwrap_or("standard");
    let cause = format!(
        "{file}: {path} has other units than in the other files, and `{text}` in the {calendar} \
         calendar cannot be converted exactly"
    );
    let fix = "give all files the same units, or days, hours or shorter steps since a valid date";
    Err(Error::invalid(cause).with_fix(fix))
}

/// Returns the indices of the files in the order of the coordinate at `path`. A file in which the
/// coordinate is empty is left out. If the coordinate falls within the files, the files are in
/// falling order too.
///
/// Fails if the coordinate rises in one file and falls in another, or if two files overlap.
fn by_coordinate(
    path: &str,
    tree: &NodeIndex,
    surveys: &[FileSurvey],
    files: &MemberFiles,
) -> Result<Vec<usize>> {
    let units = differing_units(path, tree.text(path, "calendar").as_deref(), surveys, files)?;
    // Times in different units are compared as instants. A value that gives no instant sorts last.
    let comparable = |file: usize, number: Number| match &units {
        Some(units) => Number::Whole(number.instant(units[file]).unwrap_or(i128::MAX)),
        None => number,
    };
    // Each file with the first and the last value of its coordinate.
    let mut spans: Vec<(usize, [Number; 2])> = Vec::new();
    for (file, survey) in surveys.iter().enumerate() {
        if let Some(ends) = survey.parts[path].ends {
            spans.push((file, ends.map(|end| comparable(file, end))));
        }
    }
    let falling = spans
        .iter()
        .find(|(_, [first, last])| first > last)
        .map(|(file, _)| *file);
    if let Some(falling) = falling
        && let Some((rising, _)) = spans.iter().find(|(_, [first, last])| first < last)
    {
        let cause = format!(
            "{}: {path} falls, but it rises in {}",
            files.name(falling),
            files.name(*rising)
        );
        return Err(
            Error::invalid(cause).with_fix(format!("sort all files the same way along {path}"))
        );
    }
    // Put each file's lower end first, so that rising and falling files are sorted and checked
    // alike.
    if falling.is_some() {
        for (_, ends) in &mut spans {
            ends.reverse();
        }
    }
    spans.sort_by(|(_, [a, _]), (_, [b, _])| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    for pair in spans.windows(2) {
        let (earlier, [_, earlier_end]) = pair[0];
        let (later, [later_start, _]) = pair[1];
        if later_start <= earlier_end {
            let cause = format!(
                "{}: its values of {path} overlap those of {}",
                files.name(later),
                files.name(earlier)
            );
            return Err(Error::invalid(cause)
                .with_fix("leave one of the two out, or cut the shared steps from it"));
        }
    }
    let mut order: Vec<usize> = spans.into_iter().map(|(file, _)| file).collect();
    if falling.is_some() {
        order.reverse();
    }
    Ok(order)
}

/// Returns the indices of all files, in the order in which they are joined.
///
/// Each group may have its own coordinate, and `coordinates` are their paths. The first one
/// decides, and a file in which it is empty comes last. Fails if another gives a different order.
///
/// `coordinates` must not be empty.
pub(super) fn order(
    coordinates: &[&str],
    tree: &NodeIndex,
    surveys: &[FileSurvey],
    files: &MemberFiles,
) -> Result<Vec<usize>> {
    let mut order = by_coordinate(coordinates[0], tree, surveys, files)?;
    order.extend(
        (0..surveys.len()).filter(|&file| surveys[file].parts[coordinates[0]].ends.is_none()),
    );
    for &path in &coordinates[1..] {
        let expected = order
            .iter()
            .filter(|&&file| surveys[file].parts[path].ends.is_some());
        let actual = by_coordinate(path, tree, surveys, files)?;
        if let Some((_, own)) = expected
            .zip(actual)
            .find(|(expected, actual)| *expected != actual)
        {
            let cause = format!(
                "{}: {path} puts it in another place than {} does",
                files.name(own),
                coordinates[0]
            );
            return Err(
                Error::invalid(cause).with_fix("join only files whose groups cover the same span")
            );
        }
    }
    Ok(order)
}
