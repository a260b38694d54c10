//! A dataset in the terms of another format. `docs/translations.md` lists the rules for users.
//!
//! Each step changes a list of entries. The first steps read the source's conventions into the
//! entries' own fields, and the later ones spell those for the target.

mod anndata;
mod attributes;
mod entry;
mod layout;
mod nczarr;
mod netcdf_details;
mod netcdf_in;
mod netcdf_out;
mod netcdf_types;
mod normal_form;
mod ome;
mod origin;
mod recode;
mod terminators;
mod text_chunks;
mod texts;
mod xarray;

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, DatasetMeta};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::whole;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::shared::{Interner, Shared};
use chunkbench_storage::format::{self, Container, MemoryLimit, shown};

use crate::contents::Contents;
use crate::convention::{Indexed, is_signature};
use crate::source::{DenseSource, SparseSource};
use crate::{Error, Result};
use entry::{Entry, Job};
use origin::Origin;

pub(crate) use normal_form::normal_form;
pub use xarray::from_base64;

/// The most refusals that one error lists.
const MAX_REFUSALS: usize = 100;

/// A view of a dataset in another format, whose values are converted as they are read.
///
/// It reads the arrays of text once, to find their lengths. It fails if anything has no
/// translation, and names all such things. A Zarr store that is one array gets the name `X` in HDF5.
pub fn translate(contents: Arc<dyn Contents>, to: FormatName) -> Result<Arc<dyn Contents>> {
    let original = contents.meta();
    let from = original.format;
    if from == to {
        return Ok(contents);
    }
    if !to.features().writable {
        return Err(Error::invalid(format!("chunkbench only reads {to}"))
            .with_fix("use hdf5, zarr2 or zarr3"));
    }
    if !from.features().writable {
        return translate(as_writable(&contents), to);
    }
    let job = &mut Job {
        source: &*contents,
        tree: Indexed::new(original),
        from,
        to,
        refusals: Vec::new(),
    };
    let mut entries: Vec<Entry> = original.nodes.iter().map(Entry::new).collect();
    let mut user_block = if is_signature(&original.user_block) {
        Vec::new()
    } else {
        original.user_block.clone()
    };
    if from == FormatName::Hdf5 {
        let is_netcdf = netcdf_in::translate(&mut entries, job);
        texts::end_at_terminators(&mut entries, is_netcdf, job)?;
        anndata::to_zarr(&mut entries, job);
        attributes::to_json(&mut entries, job);
    } else {
        nczarr::translate(&mut entries, job);
        xarray::find_variables(&mut entries, job);
    }
    xarray::take_masks(&mut entries, job);
    if to == FormatName::Hdf5 {
        entry::put_in_a_group(&mut entries);
        user_block = anndata::to_hdf5(&mut entries, job);
        netcdf_out::translate(&mut entries, job);
        attributes::to_typed(&mut entries, job);
    } else if from != FormatName::Hdf5 {
        ome::translate(&mut entries, job);
    }
    let mut alike = Interner::default();
    for entry in &mut entries {
        texts::translate(entry, job)?;
        if to != FormatName::Hdf5 {
            xarray::spell(entry, job);
        }
        layout::translate(entry, job);
        entry.node.intern(&mut alike);
    }

    let translated = Translated::new(&contents, entries, to, user_block);
    if !job.refusals.is_empty() {
        job.refusals
            .extend(format::writer(to).refusals(&translated.dataset));
        return Err(refused(&job.refusals, from, to));
    }
    Ok(Arc::new(translated))
}

/// A dataset in a format that we only read, as one in the format whose terms describe it.
fn as_writable(contents: &Arc<dyn Contents>) -> Arc<dyn Contents> {
    let to = format::writer(contents.meta().format).name();
    let mut entries: Vec<Entry> = contents.meta().nodes.iter().map(Entry::new).collect();
    for array in entries.iter_mut().filter_map(Entry::array_mut) {
        array.layout.format = to;
    }
    Arc::new(Translated::new(contents, entries, to, Vec::new()))
}

fn refused(refusals: &[String], from: FormatName, to: FormatName) -> Error {
    let more = refusals
        .len()
        .checked_sub(MAX_REFUSALS + 1)
        .map(|more| format!("and {} more", more + 1));
    let lines: Vec<&str> = refusals
        .iter()
        .take(MAX_REFUSALS)
        .chain(&more)
        .map(String::as_str)
        .collect();
    Error::invalid(format!(
        "{to} cannot hold all of it:\n    {}",
        lines.join("\n    ")
    ))
    .with_fix(format!(
        "keep its format with --format {from}, or remove these from a copy first"
    ))
}

struct Translated {
    source: Arc<dyn Contents>,
    dataset: DatasetMeta,
    /// Each array's place among the nodes, and where its values come from. They are sorted by path.
    origins: Vec<(usize, Origin)>,
}

impl Translated {
    /// The view of `source` that these entries describe.
    fn new(
        source: &Arc<dyn Contents>,
        entries: Vec<Entry>,
        format: FormatName,
        user_block: Vec<u8>,
    ) -> Self {
        let mut origins = Vec::new();
        let mut nodes = Vec::new();
        for Entry { node, origin, .. } in entries {
            origins.extend(
                origin
                    .filter(|_| node.array().is_some())
                    .map(|origin| (nodes.len(), origin)),
            );
            nodes.push(node);
        }
        origins.sort_unstable_by_key(|&(place, _)| &nodes[place].path);
        let other_files = source.meta().other_files.clone();
        let dataset = DatasetMeta {
            format,
            nodes,
            user_block,
            hdf5_page: None,
            other_files,
        };
        Self {
            source: source.clone(),
            dataset,
            origins,
        }
    }

    /// Where an array's values come from, and what the array is now.
    fn array(&self, path: &str) -> Result<(&Origin, &Shared<ArrayMeta>)> {
        let nodes = &self.dataset.nodes;
        let found = self
            .origins
            .binary_search_by_key(&path, |&(place, _)| &nodes[place].path);
        let found =
            found.map_err(|_| Error::invalid(format!("it has no array {}", shown(path))))?;
        let (place, origin) = &self.origins[found];
        Ok((
            origin,
            nodes[*place]
                .shared_array()
                .expect("only arrays have origins"),
        ))
    }
}

impl Contents for Translated {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        let (origin, array) = self.array(path)?;
        if origin.has_same_values(array) {
            return self.source.numbers(&origin.path);
        }
        let dtype = array
            .data_type
            .number()
            .ok_or_else(|| Error::invalid(format!("{path} holds no numbers")))?;
        Ok(Arc::new(Converted {
            source: self.source.clone(),
            origin: origin.clone(),
            array: array.clone(),
            dtype,
        }))
    }

    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.source.matrix(path)
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        let (origin, array) = self.array(path)?;
        origin.read(&*self.source, array, region)
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        let (origin, array) = self.array(path)?;
        if origin.keeps_gaps(array) {
            return self.source.each_written(&origin.path, visit);
        } else if origin.has_values() && volume(&array.shape) > 0 {
            visit(&whole(&array.shape));
        }
        Ok(())
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.source.memory_limit()
    }

    fn original(&self) -> Option<&dyn Container> {
        let both_zarr = self.dataset.format.is_zarr() && self.source.meta().format.is_zarr();
        self.source.original().filter(|_| both_zarr)
    }

    fn has_checksum(&self, path: &str) -> bool {
        self.array(path)
            .is_ok_and(|(origin, _)| self.source.has_checksum(&origin.path))
    }

    fn is_original(&self, path: &str) -> bool {
        let is_same = |(origin, array): (&Origin, &Shared<ArrayMeta>)| {
            origin.has_same_values(array) && origin.keeps_gaps(array)
        };
        self.original().is_some()
            && self.array(path).is_ok_and(is_same)
            && self.source.is_original(path)
    }
}

/// An array of numbers that the source holds in another shape or type.
struct Converted {
    source: Arc<dyn Contents>,
    origin: Origin,
    array: Shared<ArrayMeta>,
    dtype: Dtype,
}

impl DenseSource for Converted {
    fn shape(&self) -> &[u64] {
        &self.array.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn grain(&self) -> Dims {
        let chunk = |axis: usize| {
            self.array
                .layout
                .chunks
                .as_ref()
                .map_or(1, |chunks| chunks[axis])
        };
        self.array
            .shape
            .iter()
            .enumerate()
            .map(|(axis, &length)| chunk(axis).min(length))
            .collect()
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        match self.origin.read(&*self.source, &self.array, region)? {
            Values::Packed(bytes) => out.copy_from_slice(&bytes),
            Values::Each(_) => unreachable!("numbers are packed"),
        }
        Ok(())
    }
}
