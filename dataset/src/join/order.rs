//! Sorts the files that are joined, and refuses files that overlap.
//!
//! The coordinate is the array that labels the positions along the joined axis. A survey holds what
//! was read of one file beforehand. A `tree` is an index of the groups and arrays of one file, by
//! path. A file is known by its index.

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta};
use chunkbench_model::shape::volume;
use chunkbench_storage::store::split;
use serde_json::Value as Json;

use super::JoinRules;
use super::attributes::plain;
use super::bounds::has_dates;
use super::files::MemberFiles;
use super::survey::{FileSurvey, is_coordinate, ordering_type};
use crate::convention::{NodeIndex, Tree, netcdf};
use crate::times::{Calendar, Number, TimeUnits};
use crate::{Error, Result};

/// The value of `--order-by` that stands for the files' names.
const FILE_NAME: &str = "file-name";

/// The order that is asked for.
#[derive(Clone, Debug)]
pub(crate) enum Ordering {
    /// By the axis's coordinate, or else by the one time variable along it.
    Usual,
    /// By what `--order-by` names.
    By(String),
    /// As the files are given, even if they overlap.
    AsGiven,
}

/// What orders the files of one series.
#[derive(Clone, Debug)]
pub(super) enum OrderKey {
    /// The coordinates of the joined axis. Each group may have one, and the first decides.
    Coordinates(Vec<String>),
    /// Another array, of numbers or texts.
    Variable(String),
    /// A single date that may well be the same in all files. Their names then decide.
    DateOrName(String),
    /// An attribute of the root.
    Attribute(String),
    FileName,
}

impl OrderKey {
    /// Finds what orders files that are like `dataset`. `has_axis` says whether they have the
    /// joined axis, or are stacked on it.
    pub(super) fn choose(dataset: &DatasetMeta, rules: JoinRules, has_axis: bool) -> Result<Self> {
        let axis = rules.axis;
        let tree = NodeIndex::new(dataset);
        let axes = |path: &str| netcdf::axes(&tree, path).unwrap_or_default();
        if let Ordering::By(name) = rules.ordering {
            return Self::named(name, dataset, axis);
        }
        let paths_where = |is_wanted: &dyn Fn(&str, &ArrayMeta) -> bool| {
            let arrays = dataset
                .arrays()
                .filter(|(path, array)| is_wanted(path, array));
            let mut paths: Vec<String> = arrays.map(|(path, _)| path.to_owned()).collect();
            paths.sort_by_key(|path| path.matches('/').count());
            paths
        };
        let coordinates = paths_where(&|path, _| is_coordinate(&tree, path, axis));
        if !coordinates.is_empty() {
            return Ok(Self::Coordinates(coordinates));
        }
        if has_axis {
            let times = paths_where(&|path, _| axes(path) == [axis] && has_dates(&tree, path));
            let [only] = &times[..] else {
                let cause = format!(
                    "its axis {axis} has no coordinate, and not just one time variable, so the order of the files is not known"
                );
                return Err(Error::invalid(cause).with_fix(
                    "name a variable or an attribute, as in --order-by Times for WRF, or give --order-by file-name",
                ));
            };
            return Ok(Self::Variable(only.clone()));
        }
        let named_so = paths_where(&|path, array| split(path).1 == axis && array.shape.is_empty());
        let dates = paths_where(&|path, array| volume(&array.shape) == 1 && has_dates(&tree, path));
        Ok(match (&named_so[..], &dates[..]) {
            ([path, ..], _) => Self::Variable(path.clone()),
            (_, [only]) => Self::DateOrName(only.clone()),
            _ => Self::FileName,
        })
    }

    /// Finds what `--order-by NAME` stands for.
    fn named(name: &str, dataset: &DatasetMeta, axis: &str) -> Result<Self> {
        let tree = NodeIndex::new(dataset);
        let path = name.trim_matches('/');
        if name == FILE_NAME {
            return Ok(Self::FileName);
        }
        if is_coordinate(&tree, path, axis) {
            return Ok(Self::Coordinates(vec![path.to_owned()]));
        }
        if let Some(array) = tree.node(path).and_then(|node| node.array()) {
            let is_along_axis = netcdf::axes(&tree, path).is_some_and(|axes| axes == [axis]);
            if ordering_type(array).is_some() && !is_along_axis && volume(&array.shape) != 1 {
                let cause = format!("--order-by: {path} has more than one number for each step");
                let fix = format!("name a single number, or a variable along {axis} alone");
                return Err(Error::invalid(cause).with_fix(fix));
            }
            return Ok(Self::Variable(path.to_owned()));
        }
        let attributes = dataset
            .node("")
            .into_iter()
            .flat_map(|root| &root.attributes);
        let mut names: Vec<&str> = attributes.map(|attribute| &*attribute.name).collect();
        if names.contains(&name) {
            return Ok(Self::Attribute(name.to_owned()));
        }
        names.extend(dataset.arrays().map(|(path, _)| path));
        names.push(FILE_NAME);
        Err(Error::unknown("variable or attribute", name, &names).within("--order-by"))
    }

    /// Returns the paths of the arrays that are read to find the order.
    pub(super) fn arrays(&self) -> &[String] {
        match self {
            Self::Coordinates(paths) => paths,
            Self::Variable(path) | Self::DateOrName(path) => std::slice::from_ref(path),
            Self::Attribute(_) | Self::FileName => &[],
        }
    }

    /// Returns whether the key is this attribute of the node at `path`.
    pub(super) fn is_attribute(&self, path: &str, name: &str) -> bool {
        matches!(self, Self::Attribute(own) if path.is_empty() && own == name)
    }

    /// Returns a file's value of the key, if that is an attribute. Fails if the file lacks it.
    pub(super) fn attribute_of(&self, dataset: &DatasetMeta) -> Result<Option<Json>> {
        let Self::Attribute(name) = self else {
            return Ok(None);
        };
        let value = dataset
            .node("")
            .and_then(|root| plain(root.attribute(name)?));
        value.map(Some).ok_or_else(|| {
            Error::invalid(format!("it lacks the attribute {name}"))
                .with_fix("choose another --order-by")
        })
    }
}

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
    let mut courses = surveys
        .iter()
        .filter_map(|survey| survey.parts[path].course);
    let has_floats = courses.any(|course| matches!(course.ends[0], Number::Float(_)));
    // Times in different units are compared as instants. A value that gives no instant sorts last.
    let comparable = |file: usize, number: Number| match &units {
        Some(units) => Number::Whole(number.instant(units[file]).unwrap_or(i128::MAX)),
        None if has_floats => Number::Float(number.as_f64()),
        None => number,
    };
    // Each file with the first and the last value of its coordinate.
    let mut spans: Vec<(usize, [Number; 2])> = Vec::new();
    for (file, survey) in surveys.iter().enumerate() {
        if let Some(course) = survey.parts[path].course {
            spans.push((file, course.ends.map(|end| comparable(file, end))));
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
pub(super) fn order(
    key: &OrderKey,
    ordering: &Ordering,
    tree: &NodeIndex,
    surveys: &[FileSurvey],
    files: &MemberFiles,
) -> Result<Vec<usize>> {
    let mut order: Vec<usize> = (0..surveys.len()).collect();
    match key {
        _ if matches!(ordering, Ordering::AsGiven) => Ok(order),
        _ if surveys[0].label.is_some() => by_label(surveys, files),
        OrderKey::Coordinates(_) | OrderKey::Variable(_) => {
            by_arrays(key.arrays(), tree, surveys, files)
        }
        // An array that is the same in all files has no parts.
        OrderKey::DateOrName(path) if surveys[0].parts.contains_key(path) => {
            by_arrays(key.arrays(), tree, surveys, files)
        }
        _ => {
            order.sort_by(|&a, &b| alphanumeric_sort::compare_str(files.name(a), files.name(b)));
            Ok(order)
        }
    }
}

/// Returns the indices of the files in the order of an attribute or a text. Within a text, digits
/// count as numbers. Fails if two files have the same.
fn by_label(surveys: &[FileSurvey], files: &MemberFiles) -> Result<Vec<usize>> {
    let label = |file: usize| surveys[file].label.clone().unwrap_or_default();
    let numbers: Option<Vec<f64>> = (0..surveys.len())
        .map(|file| label(file).as_f64())
        .collect();
    let mut order: Vec<usize> = (0..surveys.len()).collect();
    order.sort_by(|&a, &b| match &numbers {
        Some(numbers) => numbers[a].total_cmp(&numbers[b]),
        None => alphanumeric_sort::compare_str(label(a).to_string(), label(b).to_string()),
    });
    if let Some(&[earlier, later]) = order
        .windows(2)
        .find(|pair| label(pair[0]) == label(pair[1]))
    {
        let cause = format!(
            "{}: it has {}, as {} has, so their order is not known",
            files.name(later),
            label(later),
            files.name(earlier)
        );
        return Err(Error::invalid(cause)
            .with_fix("leave one of the two out, or choose another --order-by"));
    }
    Ok(order)
}

/// Returns the indices of all files, in the order of some arrays of numbers.
///
/// Each group may have its own coordinate, and `coordinates` are their paths. The first one
/// decides, and a file in which it is empty comes last. Fails if another gives a different order.
///
/// `coordinates` must not be empty.
fn by_arrays(
    coordinates: &[String],
    tree: &NodeIndex,
    surveys: &[FileSurvey],
    files: &MemberFiles,
) -> Result<Vec<usize>> {
    let mut order = by_coordinate(&coordinates[0], tree, surveys, files)?;
    order.extend(
        (0..surveys.len()).filter(|&file| surveys[file].parts[&coordinates[0]].course.is_none()),
    );
    for path in &coordinates[1..] {
        let expected = order
            .iter()
            .filter(|&&file| surveys[file].parts[path].course.is_some());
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
