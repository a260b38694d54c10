//! Merges several series into one dataset. A series is files that hold the same variables, joined
//! along an axis.
//!
//! The *main* series is the first, and gives the result its own attributes. A variable that several
//! series have, such as `time` or `lat`, must hold the same in each.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, DatasetMeta, Node};
use chunkbench_storage::format::{FormatReader, MemoryLimit, shown};

use super::attributes;
use super::bounds;
use super::likeness::{self, Side, note_on_rounding};
use super::reference::{MAKE_ALIKE, attribute_in_words};
use super::series::Series;
use super::survey::Likeness;
use super::survey::time_units;
use super::unpack::{PACKING, Packing};
use crate::contents::DatasetContents;
use crate::contents::words::first_and_more;
use crate::convention::{NodeIndex, Tree, netcdf};
use crate::times::TimeUnits;
use crate::values::{DenseSource, SparseSource};
use crate::{Error, Result};

/// The most names that a message lists.
const MOST_NAMED: usize = 12;

/// The variables of several series, side by side.
pub(super) struct MergedSeries {
    series: Vec<Series>,
    /// The index of the series that each node comes from, by the node's path.
    homes: HashMap<String, usize>,
    dataset: DatasetMeta,
    notes: Vec<String>,
}

/// One series, with what is needed to compare its nodes.
struct Compared<'a> {
    series: &'a Series,
    tree: NodeIndex<'a>,
    bounds: HashMap<String, bounds::Bounds>,
}

impl<'a> Compared<'a> {
    fn new(series: &'a Series, axis: &str) -> Self {
        let tree = NodeIndex::new(series.meta());
        let bounds = bounds::find(&tree, series.meta(), axis);
        Self {
            series,
            tree,
            bounds,
        }
    }

    /// Returns the units of an array of times, or of their bounds.
    fn time_units(&self, path: &str) -> Option<TimeUnits> {
        let bounds = self.bounds.get(path);
        let units = bounds::units(&self.tree, path, bounds);
        let owner = bounds.map_or(path, |bounds| &bounds.owner);
        time_units(&self.tree, owner, units.as_deref())
    }

    /// Lists the arrays that only this series has, as in `rain, snow`.
    fn own_arrays(&self, other: &Self) -> String {
        let paths = self.series.meta().arrays().map(|(path, _)| path.to_owned());
        let own: Vec<String> = paths.filter(|path| !other.tree.has(path)).collect();
        first_and_more(own.iter(), MOST_NAMED).join(", ")
    }
}

/// Returns the error for two series that disagree on a variable, in the way that `how` says.
fn disagreement([later, home]: [&Compared; 2], path: &str, how: &str) -> Error {
    let differences = match (later.own_arrays(home), home.own_arrays(later)) {
        (has, lacks) if lacks.is_empty() => format!("it has {has}"),
        (has, lacks) if has.is_empty() => format!("it lacks {lacks}"),
        (has, lacks) => format!("it lacks {lacks} and has {has}"),
    };
    let cause = format!(
        "{}: {differences}, unlike {}, so their files would be merged. But {path} {how}",
        later.series.name(),
        home.series.name()
    );
    let fix = if later.series.is_joined(path) {
        "each variable needs files for the same steps: add those that are missing, or leave the others out"
    } else {
        "merge only files with one grid and the same constants"
    };
    Error::invalid(cause).with_fix(fix)
}

/// Checks that two series hold the same in an array. Returns a note if they differ by rounding.
fn compare_arrays(
    sides: [&Compared; 2],
    nodes: [&Node; 2],
    arrays: [&ArrayMeta; 2],
) -> Result<Option<String>> {
    let path = &nodes[0].path;
    let refuse = |how: &str| Err(disagreement(sides, path, how));
    if netcdf::axes(&sides[0].tree, path) != netcdf::axes(&sides[1].tree, path) {
        return refuse("has other axes");
    }
    if arrays[0].shape != arrays[1].shape {
        let [own, expected] = arrays.map(|array| chunkbench_model::shape::join(&array.shape));
        return refuse(&format!(
            "has the shape {own} in these, and {expected} in those"
        ));
    }
    if let [Some(own), Some(expected)] = nodes.map(Packing::of)
        && !own.decodes_like(&expected)
    {
        return refuse("is packed differently");
    }
    let own = |block: &[_]| sides[0].series.values(path, block);
    let expected = |block: &[_]| sides[1].series.values(path, block);
    let side = |side: usize, read| Side {
        array: arrays[side],
        read,
        units: sides[side].time_units(path),
    };
    let stop = &sides[0].series.files.workspace.stop;
    match likeness::compare([side(0, &own), side(1, &expected)], stop)? {
        Likeness::Same => Ok(None),
        Likeness::Rounded(most) => Ok(Some(note_on_rounding(path, most, sides[1].series.name()))),
        Likeness::Different => refuse("has other values"),
    }
}

/// Returns the attributes in which a node differs between two series, as `PATH:NAME`. Files of
/// different variables differ in many, so only those that decode the numbers are refused.
fn compare_attributes(sides: [&Compared; 2], nodes: [&Node; 2]) -> Result<Vec<String>> {
    let path = &nodes[0].path;
    let units = sides.map(|side| side.time_units(path));
    let mut differing = Vec::new();
    for name in attributes::differing(nodes[0], nodes[1]) {
        let is_alike = match (name, units) {
            ("units", [Some(_), Some(_)]) => true,
            ("calendar", [Some(own), Some(expected)]) => {
                own.calendar == expected.calendar
                    || (own.is_after_reform() && expected.is_after_reform())
            }
            _ => PACKING.contains(&name) && nodes[0].array().is_some(),
        };
        if is_alike {
            continue;
        }
        let is_grid_mapping = nodes
            .iter()
            .any(|node| node.attribute("grid_mapping_name").is_some());
        let decodes = name == "calendar" || is_grid_mapping || attributes::may_decode(name);
        if decodes && !attributes::is_descriptive(name, true) {
            let [own, expected] = nodes.map(|node| attribute_in_words(node, name));
            let holder = if path.is_empty() { "the file" } else { path };
            let cause = format!(
                "{}: the {name} of {holder} is {own}, but {expected} in {}",
                sides[0].series.name(),
                sides[1].series.name()
            );
            return Err(Error::invalid(cause).with_fix(attributes::AGREE_OR_REMOVE));
        }
        differing.push(format!("{path}:{name}"));
    }
    Ok(differing)
}

/// Fails if a node that only `later` has would change its meaning beside the nodes of `main`.
fn check_new_node([later, main]: [&Compared; 2], node: &Node, axis: &str) -> Result<()> {
    if let Some(bounds) = later.bounds.get(&node.path)
        && main.tree.has(&bounds.owner)
        && later.time_units(&bounds.owner) != main.time_units(&bounds.owner)
    {
        return Err(disagreement(
            [later, main],
            &node.path,
            "would have to be converted to other units",
        ));
    }
    let steps = |side: &Compared, path: &str| {
        let place = netcdf::axes(&side.tree, path)?
            .iter()
            .position(|name| name == axis)?;
        Some(side.tree.shape(path)?[place])
    };
    let mut main_steps = main
        .series
        .meta()
        .arrays()
        .filter_map(|(path, _)| steps(main, path));
    match (steps(later, &node.path), main_steps.next()) {
        (Some(own), Some(expected)) if own != expected => {
            let how = format!("has {own} steps along {axis}, and those files have {expected}");
            Err(disagreement([later, main], &node.path, &how))
        }
        _ => Ok(()),
    }
}

impl MergedSeries {
    /// Merges series that are joined along `axis`. Fails unless they agree on all that they share.
    pub(super) fn new(series: Vec<Series>, axis: &str) -> Result<Self> {
        let compared: Vec<Compared> = series
            .iter()
            .map(|series| Compared::new(series, axis))
            .collect();
        let mut dataset = DatasetMeta {
            nodes: Vec::new(),
            other_files: Vec::new(),
            ..series[0].meta().clone()
        };
        let mut homes = HashMap::<String, usize>::new();
        let mut notes = Vec::new();
        let mut differing = BTreeSet::new();
        for (index, later) in compared.iter().enumerate() {
            notes.extend_from_slice(later.series.notes());
            for node in &later.series.meta().nodes {
                let path = &node.path;
                let Some(&home) = homes.get(path) else {
                    check_new_node([later, &compared[0]], node, axis)?;
                    homes.insert(path.clone(), index);
                    dataset.nodes.push(node.clone());
                    continue;
                };
                let sides = [later, &compared[home]];
                let nodes = [
                    node,
                    sides[1].tree.node(path).expect("it is that series' node"),
                ];
                if let [Some(own), Some(expected)] = nodes.map(Node::array) {
                    notes.extend(compare_arrays(sides, nodes, [own, expected])?);
                } else if nodes[0].kind != nodes[1].kind {
                    let cause = format!(
                        "{}: {} is another kind of node than in {}",
                        later.series.name(),
                        shown(path),
                        sides[1].series.name()
                    );
                    return Err(Error::invalid(cause).with_fix(MAKE_ALIKE));
                }
                differing.extend(compare_attributes(sides, nodes)?);
            }
        }
        if !differing.is_empty() {
            notes.push(format!(
                "these attributes differ between the variables' files, and are those of {}: {}",
                series[0].name(),
                first_and_more(differing.iter(), MOST_NAMED).join(", ")
            ));
        }
        drop(compared);
        Ok(Self {
            series,
            homes,
            dataset,
            notes,
        })
    }

    /// Returns the series that a node comes from.
    fn home(&self, path: &str) -> &Series {
        &self.series[self.homes.get(path).copied().unwrap_or(0)]
    }
}

impl DatasetContents for MergedSeries {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        self.home(path).numbers(path)
    }

    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.home(path).matrix(path)
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.home(path).values(path, region)
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        self.home(path).each_written(path, visit)
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.series[0].memory_limit()
    }

    fn original(&self) -> Option<&dyn FormatReader> {
        None
    }

    fn is_original(&self, _: &str) -> bool {
        false
    }

    fn has_checksum(&self, path: &str) -> bool {
        self.home(path).has_checksum(path)
    }

    fn source_files(&self) -> Vec<PathBuf> {
        self.series.iter().flat_map(Series::source_files).collect()
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }
}
