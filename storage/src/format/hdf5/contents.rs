//! Reads all that an HDF5 file holds, for copying and verifying it: its tree of nodes, the values
//! of arrays of any type, and which parts of them were written.
//!
//! A node is a group, an array, a link or a named type. A box, or region, is a rectangular part of
//! an array: one range for each axis. A cell is a chunk's index in the grid of chunks. Its place is
//! its number in that grid, in C order.
//!
//! A backing is the object through which our file driver reads or writes one file's bytes for
//! libhdf5. libhdf5's own driver, unlike ours, can follow links and virtual arrays into other
//! files.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{DatasetMeta, Node, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, Selection, extent, grid_shape, linear, unravel, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::shared::Interner;
use hdf5_sys::h5a::H5Aget_type;
use hdf5_sys::h5d::{H5D_fill_time_t, H5Dget_storage_size};
use hdf5_sys::h5f::H5Fget_create_plist;
use hdf5_sys::h5p::H5Pget_userblock;

use super::arena::Arena;
use super::array::Hdf5Array;
use super::direct::TextHeaps;
use super::element::ValueLayout;
use super::ffi::{StepResult, ask, call, make};
use super::object::{Object, ObjectClass};
use super::plain::{ArrayKind, stored_size};
use super::{
    Hdf5File, any_type, axes, filter, index, other_files, short_chunks, space, typed_attribute,
};
use crate::Result;
use crate::format::MemoryLimit;

/// Opens the array at a path, and returns it with the file through which its values can be read.
///
/// If the values lie in other files, it does three more things. It opens the file again with
/// libhdf5's own driver, which can reach those files. It fails if any of them is missing or too
/// short. And it adds their paths to `file.source_files`.
fn open<'a>(file: &'a Hdf5File, path: &str) -> Result<(Cow<'a, Hdf5File>, Hdf5Array)> {
    let open = |file: &Hdf5File| file.check(Hdf5Array::new(file.array(path)?));
    // Borrow the list of the caller's file now. Below, `file` may become a file that was opened
    // again, whose own list the caller would never see.
    let source_files = &file.source_files;
    let mut file = file.reaching(path)?;
    let mut array = open(&file)?;
    if array.storage.in_other_files {
        file = Cow::Owned(file.reopen_directly()?);
        let sources = other_files::check(&file.dataset(path)?)?;
        source_files.lock().extend(sources);
        array = open(&file)?;
    }
    Ok((file, array))
}

/// Describes a plain group or array, with its attributes. Returns `None` if libhdf5 must.
fn plain_node(file: &Hdf5File, path: &str, heaps: &mut TextHeaps) -> Option<Node> {
    let plain = file.plain.as_ref()?;
    let object = plain.at(path)?;
    let mut attributes = Vec::with_capacity(object.attributes.len());
    for attribute in &object.attributes {
        let analyse_type = || {
            let owner = Object::open(&file.handle, path).ok()?;
            let opened = typed_attribute::open(&owner.id, &attribute.name).ok()?;
            ValueLayout::of(&make!(H5Aget_type(&opened)).ok()?).ok()
        };
        attributes.push(plain.attribute(attribute, heaps, analyse_type)?);
    }
    let describe_array = || {
        let array = Hdf5Array::new(file.array(path).ok()?).ok()?;
        let size = stored_size(&array.transfer.element).unwrap_or(1);
        Some(ArrayKind {
            meta: array.meta(file).ok()?,
            filters: array.storage.pipeline(size),
            layout: array.transfer.element,
        })
    };
    let kind = match &object.array {
        Some(array) => NodeKind::Array(plain.meta(array, describe_array)?.into()),
        None => NodeKind::Group,
    };
    Some(Node {
        path: path.to_owned(),
        attributes,
        kind,
    })
}

/// Describes the group, array or named type at a path, with its attributes.
fn node(file: &Hdf5File, path: &str) -> StepResult<Node> {
    let object = Object::open(&file.handle, path)?;
    let kind = match object.class {
        ObjectClass::Group => NodeKind::Group,
        ObjectClass::NamedType => NodeKind::NamedType(ValueLayout::of(&object.id)?.data_type),
        ObjectClass::Array => {
            let (holder, array) = open(file, path)?;
            NodeKind::Array(array.meta(&holder)?.into())
        }
    };
    let read = |name: &String| {
        let attribute = file.check(typed_attribute::read(file, &object.id, name));
        attribute.map_err(|error| error.within(format!("attribute {name}")))
    };
    let mut attributes = typed_attribute::names(&object.id, &object.creation)?
        .iter()
        .map(read)
        .collect::<Result<Vec<_>>>()?;
    attributes.shrink_to_fit();
    Ok(Node {
        path: path.to_owned(),
        attributes,
        kind,
    })
}

/// Reads the user block: the bytes that come before HDF5's own data. The result is empty if there
/// is no such block, or if the file is not read through our driver.
fn user_block(file: &Hdf5File) -> StepResult<Vec<u8>> {
    let creation = make!(H5Fget_create_plist(file.id()))?;
    let mut len = 0;
    call!(H5Pget_userblock(&creation, &mut len))?;
    match &file.backing {
        Some(backing) => Ok(backing.read_exactly(0..len)?.to_vec()),
        None => Ok(Vec::new()),
    }
}

/// Describes every node of a file.
pub(super) fn describe(file: &Hdf5File) -> Result<DatasetMeta> {
    let entries = file.walk()?.entries;
    let mut nodes = Vec::with_capacity(entries.len());
    let mut interner = Interner::default();
    let mut heaps = TextHeaps::default();
    for (path, link) in entries {
        let mut node = match link {
            Some(link) => Node {
                path,
                attributes: Vec::new(),
                kind: NodeKind::Link(link),
            },
            None => match plain_node(file, &path, &mut heaps) {
                Some(node) => node,
                None => file
                    .check(node(file, &path))
                    .map_err(|error| error.within(format!("/{path}")))?,
            },
        };
        node.intern(&mut interner);
        nodes.push(node);
    }
    axes::name_all(&mut nodes, &mut interner);
    let user_block = file.check(user_block(file))?;
    Ok(DatasetMeta {
        format: FormatName::Hdf5,
        nodes,
        user_block,
        hdf5_page: file.page,
        other_files: Vec::new(),
    })
}

/// Reads a box of the array at a path. It also handles edge chunks that are too short for libhdf5.
pub(super) fn values(file: &Hdf5File, path: &str, region: &[Range<u64>]) -> Result<Values> {
    if let Some(values) = plain_values(file, path, region) {
        return Ok(values);
    }
    let (file, array) = open(file, path)?;
    // The 1 is the size of a value, which does not matter for this check.
    filter::check_decodable(&array.storage.pipeline(1))?;
    if let Some(values) = any_type::read(&file, path, &array, region)? {
        return Ok(values);
    }
    match (read(&file, &array, region), &array.storage.chunks) {
        (Err(fault), Some(chunk)) if short_chunks::is_the_cause(&fault) => {
            file.check(short_chunks::read(&file, &array, chunk, region))
        }
        (outcome, _) => file.check(outcome),
    }
}

/// Reads a box that is all of a plain array. Returns `None` if libhdf5 must.
fn plain_values(file: &Hdf5File, path: &str, region: &[Range<u64>]) -> Option<Values> {
    let object = file.plain_object(path)?;
    let array = object.array.as_ref()?;
    if whole(&array.shape)[..] != *region {
        return None;
    }
    let limit = file.limit.unwrap_or(MemoryLimit::NONE);
    file.plain.as_ref()?.values(array, limit)
}

/// Reads a box with libhdf5.
///
/// libhdf5 cannot read an unwritten chunk of texts or lists that has a fill value, since it tries
/// to write that value into the file. So such an array is read chunk by chunk, and we fill in the
/// unwritten chunks ourselves.
fn read(file: &Hdf5File, array: &Hdf5Array, region: &[Range<u64>]) -> StepResult<Values> {
    let arena = Arena::new(file.limit.unwrap_or(MemoryLimit::NONE));
    let fill = if array.transfer.element.packed_size.is_none() {
        array.fill(file)?
    } else {
        None
    };
    let (Some(fill), Some(chunk)) = (fill, &array.storage.chunks) else {
        return array.read(file, region, &arena);
    };
    let selection = Selection::from(region);
    let lengths = extent(region);
    let mut values = vec![fill; volume(&lengths) as usize];
    if values.is_empty() {
        return Ok(Values::Each(values));
    }
    for (cell, part) in selection.cells(&selection.positions(), chunk).iter() {
        let origin = index::chunk_origin(&cell, chunk);
        if index::stored_len(&array.id, &origin)?.is_some()
            && let Values::Each(found) = array.read(file, &selection.bounds(&part), &arena)?
        {
            let part_lengths = extent(&part);
            for (place, value) in (0..).zip(found) {
                let at: Dims = unravel(place, &part_lengths)
                    .iter()
                    .zip(&part)
                    .map(|(at, range)| range.start + at)
                    .collect();
                values[linear(&at, &lengths) as usize] = value;
            }
        }
    }
    Ok(Values::Each(values))
}

/// Returns the runs of consecutive set bits in a sparse bit set. `words` maps each `k` to the 64
/// bits that start at bit `64 * k`. For example, the bits 3, 4, 5 and 9 give `3..6` and `9..10`.
fn runs(words: BTreeMap<u64, u64>) -> impl Iterator<Item = Range<u64>> {
    let places_in = |(key, word): (u64, u64)| {
        (0..64)
            .filter(move |bit| word >> bit & 1 == 1)
            .map(move |bit| key * 64 + bit)
    };
    let mut places = words.into_iter().flat_map(places_in).peekable();
    std::iter::from_fn(move || {
        let start = places.next()?;
        let mut end = start + 1;
        while places.next_if_eq(&end).is_some() {
            end += 1;
        }
        Some(start..end)
    })
}

/// Calls `visit` with boxes that cover all that was written to the array at a path.
pub(super) fn each_written(
    file: &Hdf5File,
    path: &str,
    visit: &mut dyn FnMut(&[Range<u64>]),
) -> Result<()> {
    let (file, array) = open(file, path)?;
    // If the fill value is never written, unwritten parts do not read as that value. So the whole
    // array counts as written.
    let has_unused_fill = array.storage.fill_time == H5D_fill_time_t::H5D_FILL_TIME_NEVER
        && file.check(array.fill(&file))?.is_some();
    match &array.storage.chunks {
        _ if array.shape.contains(&0) => {}
        _ if array.storage.in_other_files || has_unused_fill => visit(&whole(&array.shape)),
        None if ask!(H5Dget_storage_size(&array.id)) == 0 => {}
        None => visit(&whole(&array.shape)),
        Some(chunk) => {
            // libhdf5's lock is held while chunks are listed, and `visit` may wait for threads that
            // need that lock. Calling `visit` during the listing could therefore deadlock. So first
            // set one bit for each stored chunk, 64 to a word, and visit the chunks afterwards.
            let mut bits = BTreeMap::<u64, u64>::new();
            index::each_chunk(&file, path, &array.shape, chunk, &mut |place, _| {
                *bits.entry(place / 64).or_default() |= 1 << (place % 64);
                Ok(())
            })?;
            let grid = grid_shape(&array.shape, chunk);
            for cells in runs(bits).flat_map(|run| space::boxes_of_run(run, &grid)) {
                let sides = cells
                    .iter()
                    .zip(chunk)
                    .map(|(cells, length)| cells.start * length..cells.end * length);
                visit(&sides.collect::<Region>());
            }
        }
    }
    Ok(())
}
