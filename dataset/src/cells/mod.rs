//! AnnData files as one dataset: joined along their cells, with the rows shuffled if that is asked
//! for. `docs/training.md` lists the rules for users.
//!
//! `survey` notes what each file holds, `genes` aligns their columns, and `plan` decides the
//! result's elements. `reading` gives their values, which `staging` has put in order on the disk.

mod columns;
mod genes;
mod matrices;
mod plan;
mod reading;
mod result;
mod sources;
mod staging;
mod survey;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::grid::whole;
use chunkbench_model::shape::Dims;
use chunkbench_storage::format::{FormatReader, Location, MemoryLimit, check_consolidated};
use chunkbench_storage::store::child;
use chunkbench_storage::workspace::Workspace;

use crate::contents::{DatasetContents, StoredContents};
use crate::convention::DatasetFile;
use crate::joining::{GeneJoin, Joining};
use crate::values::{DenseSource, SparseSource, held_numbers};
use crate::{Error, Result};
use plan::Planner;
use reading::CellMatrix;
use result::Origin;
use sources::Sources;
use survey::CellSurvey;

/// The name of the axis of the cells.
pub(crate) const AXIS: &str = "obs";

/// AnnData files as one dataset.
pub(crate) struct JoinedCells {
    /// The first file. A single file's elements that are not about cells are read from it.
    first: StoredContents,
    dataset: DatasetMeta,
    /// Where the values of each other array come from, by its path.
    origins: HashMap<String, Origin>,
    /// The shape of each joined sparse matrix, by its path.
    sparse_shapes: BTreeMap<String, Dims>,
    notes: Vec<String>,
}

/// Fails unless the flags suit AnnData, and the files can be told apart by their names.
fn check_request(files: &[Location], joining: &Joining) -> Result<()> {
    if let Some(axis) = joining.concat.as_deref().filter(|axis| *axis != AXIS) {
        return Err(Error::invalid(format!(
            "AnnData is joined along its cells, and not along {axis}"
        ))
        .with_fix(format!("give --concat {AXIS}")));
    }
    if joining
        .order_by
        .as_deref()
        .is_some_and(|key| key != "file-name")
    {
        return Err(
            Error::invalid("AnnData files are joined in the order of their paths")
                .with_fix("leave out --order-by, and list the paths in the order that you want"),
        );
    }
    let mut names = HashSet::new();
    match files.iter().find(|file| !names.insert(&file.key)) {
        Some(file) => Err(
            Error::invalid(format!("it has two files named {}", file.key))
                .with_fix("give each file once, or give a folder or a glob that holds them all"),
        ),
        None => Ok(()),
    }
}

fn survey_file(file: &DatasetFile) -> Result<CellSurvey> {
    check_consolidated(&*file.container)?;
    CellSurvey::of(file, &file.container.describe()?)
}

impl JoinedCells {
    /// Plans the join. This reads the metadata, the genes and the categories of every file.
    pub(crate) fn new(
        files: &[Location],
        joining: &Joining,
        workspace: &Workspace,
    ) -> Result<Self> {
        check_request(files, joining)?;
        let mut surveys = Vec::new();
        for file in files {
            let survey = sources::open(file, workspace).and_then(|opened| survey_file(&opened));
            surveys.push(survey.map_err(|error| error.within(&file.key))?);
        }
        let cells = surveys.iter().map(|survey| survey.cells);
        let shuffle_seed = joining.shuffle_rows.then_some(joining.seed);
        let sources = Arc::new(Sources::new(files, cells, shuffle_seed, workspace)?);
        let first = StoredContents::open(sources.open(0)?, workspace)?;
        let join = joining.genes.unwrap_or(GeneJoin::Outer);
        let plan = Planner::plan(
            &sources,
            &surveys,
            first.meta(),
            join,
            joining.concat.is_some(),
        )?;

        let mut notes = Vec::new();
        let other_files = first
            .meta()
            .other_files
            .iter()
            .map(|file| file.path.clone());
        let other_files = ("no part of Zarr", other_files.collect());
        for (why, paths) in plan.left_out.into_iter().chain([other_files]) {
            if !paths.is_empty() {
                let paths = Vec::from_iter(paths).join(", ");
                notes.push(format!(
                    "these are {why}, so they are left out, and not verified: {paths}"
                ));
            }
        }
        let dataset = DatasetMeta {
            format: first.meta().format,
            nodes: plan.result.nodes,
            user_block: Vec::new(),
            hdf5_page: None,
            other_files: Vec::new(),
        };
        Ok(Self {
            first,
            dataset,
            origins: plan.result.origins,
            sparse_shapes: plan.sparse_shapes,
            notes,
        })
    }
}

impl DatasetContents for JoinedCells {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        let dtype = || self.dataset.node(path)?.array()?.data_type.number();
        match (self.origins.get(path), dtype()) {
            (Some(Origin::Cells(array)), _) => Ok(array.clone()),
            (Some(Origin::Held(Values::Packed(bytes))), Some(dtype)) => {
                Ok(held_numbers(bytes.clone(), dtype))
            }
            _ => self.first.numbers(path),
        }
    }

    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        match (
            self.origins.get(&child(path, "data")),
            self.sparse_shapes.get(path),
        ) {
            (Some(Origin::Cells(data)), Some(shape)) => {
                Ok(Arc::new(CellMatrix::new(data, shape.clone())?))
            }
            _ => self.first.matrix(path),
        }
    }

    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        let held = match self.origins.get(path) {
            None => return self.first.values(path, region),
            Some(Origin::Cells(array)) => return array.values(region),
            Some(Origin::Held(values)) => values,
        };
        let wanted = region[0].start as usize..region[0].end as usize;
        Ok(match held {
            Values::Each(texts) => Values::Each(texts[wanted].to_vec()),
            Values::Packed(bytes) => {
                let size = self
                    .dataset
                    .node(path)
                    .and_then(|node| node.array()?.data_type.packed_size());
                let size = size.expect("a held array is a node") as usize;
                Values::Packed(bytes[wanted.start * size..wanted.end * size].to_vec())
            }
        })
    }

    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        if !self.origins.contains_key(path) {
            return self.first.each_written(path, visit);
        }
        if let Some(array) = self.dataset.node(path).and_then(|node| node.array()) {
            visit(&whole(&array.shape));
        }
        Ok(())
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.first.memory_limit()
    }

    fn original(&self) -> Option<&dyn FormatReader> {
        None
    }

    fn is_original(&self, _: &str) -> bool {
        false
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }
}
