//! The order of the files, which is that of their coordinate.

use super::files::Files;
use super::survey::Survey;
use crate::convention::{Indexed, Tree};
use crate::times::{Calendar, Number, TimeUnits};
use crate::{Error, Result};

/// Each file's units for an array, if they are not all spelled alike.
pub(super) fn differing_units(
    path: &str,
    calendar: Option<&str>,
    surveys: &[Survey],
    files: &Files,
) -> Result<Option<Vec<TimeUnits>>> {
    let texts = || {
        surveys
            .iter()
            .map(|survey| survey.parts[path].units.as_deref())
    };
    if texts().all(|units| units == surveys[0].parts[path].units.as_deref()) {
        return Ok(None);
    }
    let parse =
        |(file, text): (usize, Option<&str>)| parse_units(path, text, calendar, files.name(file));
    texts()
        .enumerate()
        .map(parse)
        .collect::<Result<_>>()
        .map(Some)
}

pub(super) fn parse_units(
    path: &str,
    text: Option<&str>,
    calendar: Option<&str>,
    file: &str,
) -> Result<TimeUnits> {
    Calendar::named(calendar).and_then(|calendar| TimeUnits::parse(text?, calendar)).ok_or_else(|| {
        let (text, calendar) = (text.unwrap_or_default(), calendar.unwrap_or("standard"));
        let cause = format!("{path} has other units than in the other files, and `{text}` in the {calendar} calendar");
        Error::invalid(format!("{file}: {cause} cannot be converted exactly"))
            .with_fix("give all files the same units, or days, hours or shorter steps since a valid date")
    })
}

/// The indices of the files in the order of a coordinate. Those that have none of its values are left out.
fn by_coordinate(
    path: &str,
    tree: &Indexed,
    surveys: &[Survey],
    files: &Files,
) -> Result<Vec<usize>> {
    let units = differing_units(path, tree.text(path, "calendar").as_deref(), surveys, files)?;
    let comparable = |file: usize, number: Number| match &units {
        Some(units) => Number::Whole(number.instant(units[file]).unwrap_or(i128::MAX)),
        None => number,
    };
    let ends = |(file, survey): (usize, &Survey)| {
        Some((
            file,
            survey.parts[path].ends?.map(|it| comparable(file, it)),
        ))
    };
    let mut spans: Vec<(usize, [Number; 2])> =
        surveys.iter().enumerate().filter_map(ends).collect();
    let falling = spans
        .iter()
        .find(|(_, [first, last])| first > last)
        .map(|(file, _)| *file);
    if let (Some(falling), Some((rising, _))) = (
        falling,
        spans.iter().find(|(_, [first, last])| first < last),
    ) {
        let cause = format!(
            "{}: {path} falls, but it rises in {}",
            files.name(falling),
            files.name(*rising)
        );
        return Err(
            Error::invalid(cause).with_fix(format!("sort all files the same way along {path}"))
        );
    }
    spans
        .iter_mut()
        .filter(|_| falling.is_some())
        .for_each(|(_, ends)| ends.reverse());
    spans.sort_by(|a, b| {
        a.1[0]
            .partial_cmp(&b.1[0])
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    if let Some((earlier, later)) = spans
        .iter()
        .zip(spans.iter().skip(1))
        .find(|(earlier, later)| later.1[0] <= earlier.1[1])
    {
        let cause = format!(
            "{}: its values of {path} overlap those of {}",
            files.name(later.0),
            files.name(earlier.0)
        );
        return Err(Error::invalid(cause)
            .with_fix("leave one of the two out, or cut the shared steps from it"));
    }
    let mut order: Vec<usize> = spans.into_iter().map(|(file, _)| file).collect();
    if falling.is_some() {
        order.reverse();
    }
    Ok(order)
}

/// The indices of all files, in the order of the first of these coordinates. Those of other groups must agree.
pub(super) fn order(
    coordinates: &[&str],
    tree: &Indexed,
    surveys: &[Survey],
    files: &Files,
) -> Result<Vec<usize>> {
    let mut order = by_coordinate(coordinates[0], tree, surveys, files)?;
    order.extend(
        (0..surveys.len()).filter(|&file| surveys[file].parts[coordinates[0]].ends.is_none()),
    );
    for &path in &coordinates[1..] {
        let expected = order
            .iter()
            .filter(|&&file| surveys[file].parts[path].ends.is_some());
        if let Some((_, own)) = expected
            .zip(by_coordinate(path, tree, surveys, files)?)
            .find(|(a, b)| *a != b)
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
