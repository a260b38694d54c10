//! Checks that NEW continues a store, and works out what must be written.
//!
//! NEW's files are joined with each other, and then with the store, by the rules of `--concat`. The
//! *tail* of an array is its new steps, with the old ones that share a chunk or a shard with them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{DatasetMeta, Node};
use chunkbench_storage::format::Location;
use chunkbench_storage::workspace::Workspace;

use super::part::{Part, Steps};
use super::texts::{JOIN_ANEW, PaddedTexts};
use crate::contents::DatasetContents;
use crate::contents::words::describe_type;
use crate::convention::{NodeIndex, Tree, netcdf};
use crate::join::{self, JoinRules, Member, MemberFiles, Ordering, Packing};
use crate::python::protocol::JoinFacts;
use crate::times::Number;
use crate::translate::translate;
use crate::{Error, Result, verify};

/// A store and the files that are to be added to it.
pub(super) struct Sides<'a> {
    pub(super) store: &'a Arc<dyn DatasetContents>,
    pub(super) store_name: Location,
    pub(super) new_files: &'a [Location],
    pub(super) axis: &'a str,
    pub(super) ordering: Ordering,
}

/// What an append adds.
pub(super) struct Growth {
    /// The store's arrays, each followed by its new steps.
    pub(super) joined: Arc<dyn DatasetContents>,
    /// The new steps of each array that has the axis, by its path.
    pub(super) added: HashMap<String, Steps>,
    /// What the second judge must know.
    pub(super) facts: JoinFacts,
    pub(super) notes: Vec<String>,
}

impl Growth {
    /// Returns the steps of each array's tail. `store` has the layouts.
    pub(super) fn tails(&self, store: &DatasetMeta) -> HashMap<String, Steps> {
        let mut tails = self.added.clone();
        for (path, array) in store.arrays() {
            let object = array
                .layout
                .shards
                .as_ref()
                .or(array.layout.chunks.as_ref());
            if let (Some(tail), Some(object)) = (tails.get_mut(path), object) {
                tail.range.start -= tail.range.start % object[tail.axis];
            }
        }
        tails
    }
}

/// Returns the place of the axis among those of each array that has it.
fn arrays_along(dataset: &DatasetMeta, axis: &str) -> Vec<(String, usize)> {
    let tree = NodeIndex::new(dataset);
    let place = |path: &str| {
        netcdf::axes(&tree, path)?
            .iter()
            .position(|name| name == axis)
    };
    dataset
        .arrays()
        .filter_map(|(path, _)| Some((path.to_owned(), place(path)?)))
        .collect()
}

/// Fails unless NEW has every array of the store that grows, and none that the store lacks.
fn check_variables(store: &DatasetMeta, new: &DatasetMeta, axis: &str) -> Result<()> {
    let growing = arrays_along(store, axis);
    if growing.is_empty() {
        return Err(Error::invalid(format!("DATASET has no axis {axis}"))
            .with_fix("name its axis with --concat"));
    }
    if let Some((path, _)) = growing.iter().find(|(path, _)| new.node(path).is_none()) {
        return Err(
            Error::invalid(format!("NEW lacks {path}, which DATASET has at every step"))
                .with_fix("add the files that hold it"),
        );
    }
    match new
        .nodes
        .iter()
        .find(|node| store.node(&node.path).is_none())
    {
        Some(node) => Err(
            Error::invalid(format!("NEW has {}, which DATASET lacks", node.path))
                .with_fix(JOIN_ANEW),
        ),
        None => Ok(()),
    }
}

/// Fails if the join had to store an array otherwise than the store does, since its old values would
/// then have to change.
fn check_is_stored_alike(
    stored: &Node,
    joined: &Node,
    trees: [&NodeIndex; 2],
    axis: &str,
) -> Result<()> {
    let path = &stored.path;
    let (Some(old), Some(new)) = (stored.array(), joined.array()) else {
        return Ok(());
    };
    let [old_units, new_units] = trees.map(|tree| tree.text(path, "units").unwrap_or_default());
    let packings = Packing::of(stored).zip(Packing::of(joined));
    let cause = if old.shape.len() != new.shape.len() {
        format!("{path} has other values in NEW, and DATASET holds it without the axis {axis}")
    } else if old_units != new_units {
        format!(
            "NEW's values of {path} are no whole numbers of {old_units}, as DATASET stores them"
        )
    } else if packings.is_some_and(|(old, new)| !old.decodes_like(&new)) {
        format!("NEW packs or masks {path} otherwise than DATASET")
    } else if old.data_type != new.data_type {
        let [old, new] = [old, new].map(|array| describe_type(&array.data_type));
        format!("NEW's values of {path} need {new}, and DATASET stores {old}")
    } else {
        return Ok(());
    };
    Err(Error::invalid(cause).with_fix(JOIN_ANEW))
}

/// Reads all of a one-dimensional array of numbers.
fn read_numbers(dataset: &dyn DatasetContents, path: &str) -> Result<Vec<Number>> {
    let array = dataset
        .meta()
        .node(path)
        .and_then(Node::array)
        .expect("the join has named it");
    let values = dataset.values(path, &chunkbench_model::grid::whole(&array.shape))?;
    let (Values::Packed(bytes), Some(dtype)) = (values, array.data_type.number()) else {
        return Err(Error::invalid(format!(
            "{path} holds no plain numbers, so the order of the steps is not known"
        ))
        .with_fix(JOIN_ANEW));
    };
    Ok(bytes
        .chunks_exact(dtype.size())
        .map(|value| Number::read(dtype, value))
        .collect())
}

/// Where NEW's steps lie, compared with the store's.
#[derive(Debug, PartialEq)]
enum Place {
    After,
    /// The store has the same steps already, in this range.
    Within(Range<u64>),
    /// They overlap the store's in another way, or lie before them.
    Elsewhere,
}

fn place_of(old: &[Number], new: &[Number]) -> Place {
    let (Some(last), Some(first)) = (old.last(), new.first()) else {
        return Place::After;
    };
    let falls = [old, new].iter().any(|steps| steps.first() > steps.last());
    let goes_on = |a: &Number, b: &Number| if falls { a > b } else { a < b };
    if goes_on(last, first) && !goes_on(last, &old[0]) && !goes_on(&new[new.len() - 1], first) {
        return Place::After;
    }
    match old.iter().position(|step| step == first) {
        Some(start) if old[start..].starts_with(new) => {
            Place::Within(start as u64..(start + new.len()) as u64)
        }
        _ => Place::Elsewhere,
    }
}

/// Plans an append. Returns `None` if the store has NEW's steps already, with the same values.
pub(super) fn plan(sides: &Sides, workspace: &Workspace) -> Result<Option<Growth>> {
    let Sides { store, axis, .. } = *sides;
    let rules = JoinRules {
        axis,
        ordering: &sides.ordering,
        follows: Some(&**store),
    };
    let new = join::join(&MemberFiles::stored(sides.new_files, workspace), rules)?;
    let mut notes = new.contents.notes().to_vec();
    let translated = translate(new.contents, store.meta().format)?;
    check_variables(store.meta(), translated.meta(), axis)?;

    let members = vec![
        Member {
            location: sides.store_name.clone(),
            view: Some(Part::shared_with(store, translated.meta())),
        },
        Member {
            location: sides.new_files[new.first].clone(),
            view: Some(PaddedTexts::view(translated, store.meta())),
        },
    ];
    let as_given = JoinRules {
        axis,
        ordering: &Ordering::AsGiven,
        follows: None,
    };
    let both = join::join(&MemberFiles::new(members, workspace), as_given)?;
    let joined = both.contents;
    let trees = [NodeIndex::new(store.meta()), NodeIndex::new(joined.meta())];
    for node in &joined.meta().nodes {
        let stored = trees[0]
            .node(&node.path)
            .expect("the variables were checked");
        check_is_stored_alike(stored, node, trees.each_ref(), axis)?;
    }
    let mut added = HashMap::new();
    for (path, axis) in arrays_along(store.meta(), axis) {
        let [old, all] = trees
            .each_ref()
            .map(|tree| tree.shape(&path).map_or(0, |shape| shape[axis]));
        added.insert(
            path,
            Steps {
                axis,
                range: old..all,
            },
        );
    }
    drop(trees);

    let Some(ordered_by) = both.ordered_by else {
        return Err(Error::invalid(format!(
            "nothing says in which order the steps along {axis} are"
        ))
        .with_fix(JOIN_ANEW));
    };
    let old_length = added[&ordered_by].range.start;
    let steps = read_numbers(&*joined, &ordered_by)?;
    let (old_steps, new_steps) = steps.split_at(old_length as usize);
    let overlap = |how: &str| {
        Error::invalid(format!("NEW's values of {ordered_by} {how}"))
            .with_fix("give only the files that come after DATASET's last step")
    };
    match place_of(old_steps, new_steps) {
        Place::After if new_steps.is_empty() => return Ok(None),
        Place::After => {}
        Place::Elsewhere => return Err(overlap("overlap those of DATASET, or come before them")),
        Place::Within(range) => {
            let mut earlier = added.clone();
            for steps in earlier.values_mut() {
                steps.range = range.clone();
            }
            let [theirs, ours] =
                [&earlier, &added].map(|steps| Part::cut(&joined, joined.meta(), steps));
            let differences = verify::compare(theirs, ours, &HashMap::new(), workspace, &|_| {})?;
            return match differences.first() {
                None => Ok(None),
                Some(difference) => Err(overlap(&format!(
                    "overlap those of DATASET, with other data ({difference})"
                ))),
            };
        }
    }
    notes.extend_from_slice(joined.notes());
    let facts = JoinFacts {
        starts: new
            .starts
            .map(|starts| starts.iter().map(|start| old_length + start).collect()),
        main: new.first,
        is_appended: true,
        ..JoinFacts::along(axis)
    };
    Ok(Some(Growth {
        joined,
        added,
        facts,
        notes,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(old: &[i128], new: &[i128]) -> Place {
        let [old, new] = [old, new].map(|steps| {
            steps
                .iter()
                .map(|&step| Number::Whole(step))
                .collect::<Vec<_>>()
        });
        place_of(&old, &new)
    }

    #[test]
    fn new_steps_must_go_on_in_the_direction_of_the_old() {
        assert_eq!(place(&[1, 2], &[5]), Place::After);
        assert_eq!(place(&[9, 8], &[5, 4]), Place::After);
        assert_eq!(place(&[], &[5]), Place::After);
        assert_eq!(place(&[1, 2, 3], &[2, 3]), Place::Within(1..3));
        assert_eq!(place(&[1, 2, 3], &[3, 4]), Place::Elsewhere);
        assert_eq!(place(&[4, 5], &[1]), Place::Elsewhere);
        assert_eq!(place(&[4, 5], &[3, 2]), Place::Elsewhere);
    }
}
