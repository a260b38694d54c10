//! Plans a joined AnnData dataset: which elements it has, and in which types and layouts. An
//! *element* is anything that anndata stores, such as a matrix or a data frame.

mod frames;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::balanced;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use chunkbench_storage::codec;

use super::genes::{self, Alignment, DROPPED};
use super::matrices::{INDEX_BYTES, MatrixRows};
use super::reading::{CellArray, JoinedRows, Part};
use super::result::{Origin, ResultNodes};
use super::sources::{RowReader, Sources, common_type};
use super::survey::{CellSurvey, GENE_FRAMES, StoredMatrix};
use crate::convention::{ancestors, anndata};
use crate::joining::GeneJoin;
use crate::layout::DEFAULT_SPARSE_CHUNK;
use crate::rewrite::new_array;
use crate::values::index_type;
use crate::{Error, Result};

/// The groups that every AnnData dataset has, even if they are empty.
const MAPPINGS: [&str; 6] = ["layers", "obsm", "obsp", "uns", "varm", "varp"];

/// The state of one plan.
pub(super) struct Planner<'a> {
    sources: &'a Arc<Sources>,
    surveys: &'a [CellSurvey],
    join: GeneJoin,
    /// Whether `--concat` was given. Otherwise one file is only shuffled.
    is_join: bool,
    pub(super) result: ResultNodes,
    /// The paths of the elements that are left out, by the reason.
    pub(super) left_out: BTreeMap<&'static str, BTreeSet<String>>,
    /// The shape of each sparse matrix, by its path.
    pub(super) sparse_shapes: BTreeMap<String, Dims>,
}

/// Returns a layout in the result's format, with the codec of `own` if we can write that there.
fn with_codec_of(own: &Layout, base: &Layout) -> Layout {
    let can_keep = codec::can_write(&own.codec, base.format);
    Layout {
        codec: if can_keep {
            own.codec.clone()
        } else {
            base.codec.clone()
        },
        ..base.clone()
    }
}

impl<'a> Planner<'a> {
    /// Plans the result. `first` is the metadata of the first file, whose format it has.
    pub(super) fn plan(
        sources: &'a Arc<Sources>,
        surveys: &'a [CellSurvey],
        first: &DatasetMeta,
        join: GeneJoin,
        is_join: bool,
    ) -> Result<Self> {
        let plain = Layout {
            format: first.format,
            encoding: Encoding::Dense,
            chunks: Some(Dims::from_elem(DEFAULT_SPARSE_CHUNK, 1)),
            shards: None,
            codec: chunkbench_model::codec::Codec::default(),
            hdf5_page: None,
        };
        let main = surveys[0].matrices.values().next();
        let list_layout = main.map_or(plain.clone(), |main| {
            with_codec_of(&main.array.layout, &plain)
        });
        let mut planner = Self {
            sources,
            surveys,
            join,
            is_join,
            result: ResultNodes::new(list_layout),
            left_out: BTreeMap::new(),
            sparse_shapes: BTreeMap::new(),
        };
        let alignments = if surveys.len() == 1 {
            planner.keep_all_but_cells(first)
        } else {
            planner.join_genes()?
        };
        planner.add_cell_frame("obs")?;
        let mut paths = BTreeSet::new();
        for survey in surveys {
            paths.extend(
                survey
                    .matrices
                    .keys()
                    .chain(survey.frames.keys())
                    .chain(&survey.unjoinable),
            );
        }
        paths.retain(|path| {
            !["obs"]
                .iter()
                .chain(&GENE_FRAMES)
                .any(|frame| frame == path)
        });
        for path in paths {
            planner.add_element(path, &alignments)?;
        }
        Ok(planner)
    }

    fn leave_out(&mut self, path: &str, why: &'static str) {
        self.left_out
            .entry(why)
            .or_default()
            .insert(path.to_owned());
    }

    /// Takes over all nodes of a single file that have no row for each cell. Returns the alignments
    /// of its genes, which stay as they are.
    fn keep_all_but_cells(&mut self, only: &DatasetMeta) -> BTreeMap<&'static str, Alignment> {
        let survey = &self.surveys[0];
        let is_along_cells = |path: &str| {
            let is_frame = survey.frames.contains_key(path) && !GENE_FRAMES.contains(&path);
            is_frame
                || survey.matrices.contains_key(path)
                || survey.unjoinable.iter().any(|own| own == path)
        };
        let kept = only.nodes.iter().filter(|node| {
            !is_along_cells(&node.path) && !ancestors(&node.path).any(is_along_cells)
        });
        self.result.nodes.extend(kept.cloned());
        let alignment = |path| {
            Some((
                path,
                Alignment::unchanged(survey.frames.get(path)?.index.length, 1),
            ))
        };
        GENE_FRAMES.into_iter().filter_map(alignment).collect()
    }

    /// Adds the groups and the genes of several files, and returns the alignment of each data frame
    /// of genes.
    fn join_genes(&mut self) -> Result<BTreeMap<&'static str, Alignment>> {
        self.result.add_group("", ["anndata", "0.1.0"], Vec::new());
        for name in MAPPINGS {
            self.result.add_group(name, ["dict", "0.1.0"], Vec::new());
        }
        for path in self.surveys.iter().flat_map(|survey| &survey.others) {
            self.leave_out(path, "not about cells");
        }
        let mut alignments = BTreeMap::new();
        for path in GENE_FRAMES {
            if !self
                .surveys
                .iter()
                .all(|survey| survey.frames.contains_key(path))
            {
                continue;
            }
            if path != "var" {
                self.result.add_group("raw", ["raw", "0.1.0"], Vec::new());
                self.result
                    .add_group("raw/varm", ["dict", "0.1.0"], Vec::new());
            }
            let (genes, alignment) = genes::align(path, self.join, self.sources, self.surveys)?;
            self.add_gene_frame(path, &genes, &alignment)?;
            alignments.insert(path, alignment);
        }
        Ok(alignments)
    }

    /// Adds an element that has a row for each cell, or says why it is left out.
    fn add_element(&mut self, path: &str, alignments: &BTreeMap<&str, Alignment>) -> Result<()> {
        let surveys = self.surveys;
        let stored: Vec<Option<StoredMatrix>> = surveys
            .iter()
            .map(|survey| survey.matrices.get(path).cloned())
            .collect();
        let matrices = stored.iter().flatten().count();
        let frames = surveys
            .iter()
            .filter(|survey| survey.frames.contains_key(path))
            .count();
        let is_unjoinable = surveys
            .iter()
            .any(|survey| survey.unjoinable.iter().any(|own| own == path));
        let needs_all = self.join == GeneJoin::Inner || path == "raw/X";
        let why_not = if is_unjoinable || (matrices > 0 && frames > 0) {
            "of a kind that cannot be joined"
        } else if needs_all && matrices + frames < surveys.len() {
            "not in every file"
        } else if path.starts_with("obsp/") && surveys.len() > 1 {
            "about pairs of one file's cells"
        } else if frames > 0 {
            return self.add_cell_frame(path);
        } else if let Some(alignment) = self.align(path, &stored, alignments)? {
            return self.add_matrix(path, stored, alignment);
        } else {
            "of different shapes"
        };
        self.leave_out(path, why_not);
        Ok(())
    }

    /// Returns where the columns of a matrix go, or `None` if the files' shapes cannot be joined.
    fn align(
        &self,
        path: &str,
        stored: &[Option<StoredMatrix>],
        alignments: &BTreeMap<&str, Alignment>,
    ) -> Result<Option<Alignment>> {
        let shapes: Vec<&[u64]> = stored
            .iter()
            .flatten()
            .map(|matrix| &matrix.array.shape[1..])
            .collect();
        let are_tables = shapes.iter().all(|shape| shape.len() == 1);
        if path.starts_with("obsp/") {
            let width = self.sources.cells();
            let columns = vec![self.sources.new_rows.as_deref().map(Arc::from)];
            return Ok((shapes == [[width]]).then_some(Alignment { width, columns }));
        }
        if path.starts_with("obsm/") {
            let width = shapes.iter().map(|shape| volume(shape)).max().unwrap_or(0);
            // An outer join pads the narrower tables.
            let fit = shapes.iter().all(|shape| *shape == shapes[0])
                || (are_tables && self.join == GeneJoin::Outer);
            return Ok(fit.then(|| Alignment::unchanged(width, stored.len())));
        }
        let frame = if path == "raw/X" { "raw/var" } else { "var" };
        for (file, (matrix, survey)) in stored.iter().zip(self.surveys).enumerate() {
            let genes = survey.frames.get(frame).map(|frame| frame.index.length);
            if matrix.as_ref().is_some_and(|matrix| {
                Some(&matrix.array.shape[1..]) != genes.as_ref().map(std::slice::from_ref)
            }) {
                let cause = format!(
                    "{}: {path} has not one column for each row of {frame}",
                    self.sources.files[file].key
                );
                return Err(Error::invalid(cause).with_fix("write the file again from its source"));
            }
        }
        Ok(alignments.get(frame).cloned())
    }

    /// Adds a matrix. It is CSR if any file's is sparse, and otherwise dense.
    fn add_matrix(
        &mut self,
        path: &str,
        stored: Vec<Option<StoredMatrix>>,
        alignment: Alignment,
    ) -> Result<()> {
        let present = || stored.iter().flatten().map(|matrix| &matrix.array);
        let types = present().filter_map(|array| array.data_type.number());
        let mut dtype = types.reduce(common_type).expect("some file has the matrix");
        let sparse = present().find(|array| array.layout.encoding != Encoding::Dense);
        let model = sparse
            .or(present().next())
            .expect("some file has the matrix")
            .meta
            .clone();
        let is_sparse = sparse.is_some();
        // The number of columns that each file fills.
        let filled = |(matrix, columns): (&Option<StoredMatrix>, &Option<Arc<[u32]>>)| match (
            matrix, columns,
        ) {
            (None, _) => 0,
            (Some(matrix), None) => volume(&matrix.array.shape[1..]),
            (_, Some(columns)) => {
                columns.iter().filter(|&&column| column != DROPPED).count() as u64
            }
        };
        let has_gaps = stored
            .iter()
            .zip(&alignment.columns)
            .any(|file| filled(file) < alignment.width);
        if has_gaps && !is_sparse && dtype.kind() != 'f' {
            dtype = Dtype::F64;
        }
        let mut shape = model.shape.clone();
        shape[0] = self.sources.cells();
        if let [_, width] = &mut shape[..] {
            *width = alignment.width;
        }
        let rows = MatrixRows {
            stored,
            alignment,
            dtype,
        };
        if is_sparse {
            return self.add_sparse(path, rows, shape, &model.layout);
        }
        let base = self.result.list(1, dtype.into()).layout;
        let mut layout = with_codec_of(&model.layout, &base);
        let edges: Dims = shape.iter().map(|&length| length.max(1)).collect();
        let clipped = |chunks: &Dims| {
            chunks
                .iter()
                .zip(&edges)
                .map(|(&chunk, &edge)| chunk.min(edge))
                .collect()
        };
        let own_chunks = model
            .layout
            .chunks
            .as_ref()
            .filter(|chunks| dtype.bytes(volume(chunks)) >= MIB / 4);
        layout.chunks =
            Some(own_chunks.map_or_else(|| balanced(&edges, MIB / dtype.bytes(1)), clipped));
        if shape.contains(&0) && !layout.format.is_zarr() {
            layout = layout.of_part(0);
        }
        let bytes = dtype.bytes(volume(&shape));
        let reader: RowReader =
            Box::new(move |sources, file, emit| rows.read_dense(sources, file, emit));
        let rows = JoinedRows::new(path, self.sources, reader, bytes, None);
        self.result
            .add_rows(path, new_array(&shape, dtype, layout), rows);
        Ok(())
    }

    /// Adds a CSR matrix. `own` is the layout that it has in the first file that has it.
    fn add_sparse(
        &mut self,
        path: &str,
        rows: MatrixRows,
        shape: Dims,
        own: &Layout,
    ) -> Result<()> {
        let dtype = rows.dtype;
        let present = || rows.stored.iter().flatten();
        let mut values: u64 = present().map(|matrix| matrix.values).sum();
        let drops_columns = rows
            .alignment
            .columns
            .iter()
            .flatten()
            .any(|columns| columns.contains(&DROPPED));
        let is_counted =
            !drops_columns && present().all(|matrix| matrix.array.layout.encoding == Encoding::Csr);
        let bytes = values * (INDEX_BYTES + dtype.size()) as u64;
        let reader: RowReader =
            Box::new(move |sources, file, emit| rows.read_sparse(sources, file, emit));
        let rows = JoinedRows::new(path, self.sources, reader, bytes, Some(dtype));
        if !is_counted {
            values = rows.pointers()?[shape[0] as usize];
        }

        let mut layout = with_codec_of(own, &self.result.list(u64::MAX, dtype.into()).layout);
        if own
            .chunks
            .as_ref()
            .is_some_and(|chunks| chunks[0] >= DEFAULT_SPARSE_CHUNK)
        {
            layout.chunks.clone_from(&own.chunks);
            layout.shards = own.shards.clone().filter(|_| own.format == layout.format);
        }
        let part = |length: u64, dtype| {
            let mut array = new_array(&[length], dtype, layout.of_part(length));
            // anndata appends to a matrix by resizing its parts, so they get no limit.
            if array.layout.format.features().max_shape && length > 0 {
                array.max_shape = Some(Dims::from_elem(u64::MAX, 1));
            }
            array
        };
        let index = index_type(values);
        let parts: Vec<ArrayMeta> = vec![
            part(values, dtype),
            part(values, index),
            part(shape[0] + 1, index),
        ];
        let nodes = anndata::nodes(path, &shape, Encoding::Csr, parts.clone());
        for ((node, array), part) in
            nodes[1..]
                .iter()
                .zip(parts)
                .zip([Part::Data, Part::Indices, Part::Indptr])
        {
            let rows = rows.clone();
            let origin = Origin::Cells(Arc::new(CellArray { rows, part, array }));
            self.result.origins.insert(node.path.clone(), origin);
        }
        self.result.nodes.extend(nodes);
        self.sparse_shapes.insert(path.to_owned(), shape);
        Ok(())
    }
}
