//! Joins the data frames of AnnData files: those with a row for each cell end to end, and those of
//! the genes by name.

use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::split;
use chunkbench_storage::store::child;

use super::Planner;
use crate::cells::columns::{Categories, ColumnPart, Entry, JoinedColumn, StoredColumn, TEXT};
use crate::cells::genes::{Alignment, DROPPED};
use crate::cells::reading::JoinedRows;
use crate::cells::sources::{RowReader, Sources};
use crate::cells::staging::RowBatch;
use crate::cells::survey::StoredFrame;
use crate::joining::GeneJoin;
use crate::{Error, Result};

/// The assumed memory of one entry of a column, which may be a text.
const ENTRY_BYTES: u64 = 128;

/// Gives some rows of one file's column. It is given the file's index, and the rows in that file.
type Entries = Arc<
    dyn Fn(&Sources, usize, &mut dyn FnMut(u64, Vec<Entry>) -> Result<()>) -> Result<()>
        + Send
        + Sync,
>;

/// Calls `visit` with each batch of a file's rows, as `read` gives their entries.
fn in_batches(
    sources: &Sources,
    file: usize,
    visit: &mut dyn FnMut(u64, Vec<Entry>) -> Result<()>,
    read: impl Fn(&std::ops::Range<u64>) -> Result<Vec<Entry>>,
) -> Result<()> {
    let rows_at_once = (sources.batch_bytes() / ENTRY_BYTES).max(1);
    split(0..sources.cells_in(file), |rest| {
        rest.end.min(rest.start + rows_at_once)
    })
    .try_for_each(|rows| visit(rows.start, read(&rows)?))
}

/// Returns the entries of a column that is computed from the index of a file and a row in it.
fn computed(entry: impl Fn(usize, u64) -> Entry + Send + Sync + 'static) -> Entries {
    Arc::new(move |sources, file, visit| {
        in_batches(sources, file, visit, |rows| {
            Ok(rows.clone().map(|row| entry(file, row)).collect())
        })
    })
}

/// Returns the entries of a column that the files store. A file that lacks it has missing ones.
fn stored(columns: Vec<Option<StoredColumn>>) -> Entries {
    let missing = computed(|_, _| Entry::Missing);
    Arc::new(move |sources, file, visit| {
        let Some(column) = &columns[file] else {
            return missing(sources, file, visit);
        };
        let opened = sources.open(file)?;
        in_batches(sources, file, visit, |rows| column.read(&opened, rows))
    })
}

/// Returns the names of the columns of all frames, in the order in which they first appear.
fn column_names(frames: &[Option<&StoredFrame>]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for (name, _) in frames.iter().flatten().flat_map(|frame| &frame.columns) {
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    names
}

impl Planner<'_> {
    /// Adds a column with an entry for each cell.
    fn add_cell_column(
        &mut self,
        path: &str,
        column: &JoinedColumn,
        entries: &Entries,
    ) -> Result<()> {
        let sources = self.sources;
        self.result
            .add_column(path, column, &mut |result, path, part: ColumnPart| {
                let data_type = part.data_type();
                let array = result.list(sources.cells(), data_type.clone());
                let bytes = sources.cells() * data_type.packed_size().unwrap_or(ENTRY_BYTES);
                let entries = entries.clone();
                let reader: RowReader = Box::new(move |sources, file, emit| {
                    entries(sources, file, &mut |first_row, entries| {
                        let mut batch = RowBatch::default();
                        for entry in entries {
                            part.of(entry).encode(&data_type, &mut batch.bytes);
                            batch.end_row();
                        }
                        emit(first_row, &batch)
                    })
                });
                result.add_rows(
                    path,
                    array,
                    JoinedRows::new(path, sources, reader, bytes, None),
                );
                Ok(())
            })
    }

    /// Plans one column for those of the files. Returns `None`, and says so, if they cannot be one.
    fn plan_column(
        &mut self,
        path: &str,
        columns: &[Option<&StoredColumn>],
        has_gaps: bool,
    ) -> Result<Option<JoinedColumn>> {
        let with_files = columns
            .iter()
            .enumerate()
            .filter_map(|(file, column)| Some((file, (*column)?)));
        let (files, present): (Vec<usize>, Vec<&StoredColumn>) = with_files.unzip();
        let read_all = |index: usize| present[index].read_all(&self.sources.open(files[index])?);
        let planned = JoinedColumn::plan(&present, has_gaps, &read_all)?;
        if planned.is_some() {
            return Ok(planned);
        }
        // pandas stores a column with no entry at all as numbers, whatever it was meant to hold.
        let mut filled = columns.to_vec();
        for (index, &file) in files.iter().enumerate() {
            if read_all(index)?
                .iter()
                .all(|entry| *entry == Entry::Missing)
            {
                filled[file] = None;
            }
        }
        if (1..files.len()).contains(&filled.iter().flatten().count()) {
            return self.plan_column(path, &filled, true);
        }
        self.leave_out(path, "texts in some files, and numbers in others");
        Ok(None)
    }

    /// Returns each file's column of a name. Returns `None`, and says so, if it is left out.
    fn columns_named<'s>(
        &mut self,
        path: &str,
        name: &str,
        frames: &[Option<&'s StoredFrame>],
    ) -> Option<Vec<Option<&'s StoredColumn>>> {
        let found: Vec<_> = frames.iter().map(|frame| (*frame)?.column(name)).collect();
        if found.iter().flatten().any(|column| column.is_none()) {
            self.leave_out(&child(path, name), "of a kind that cannot be joined");
            return None;
        }
        if self.join == GeneJoin::Inner && found.iter().any(Option::is_none) {
            self.leave_out(&child(path, name), "not in every file");
            return None;
        }
        Some(found.into_iter().map(|column| column?.as_ref()).collect())
    }

    /// Adds the data frame at `path`, which has a row for each cell. `obs` also gets the columns
    /// that say where each cell came from.
    pub(super) fn add_cell_frame(&mut self, path: &str) -> Result<()> {
        let surveys = self.surveys;
        let frames: Vec<_> = surveys
            .iter()
            .map(|survey| survey.frames.get(path))
            .collect();
        let first_member = self.result.nodes.len();
        let mut names = column_names(&frames);
        // Every such frame has the index of `obs`.
        let own_name = &surveys[0].frames["obs"].index_name;
        let index_name = if names.contains(own_name) {
            "_index"
        } else {
            own_name
        };
        let indexes: Vec<_> = surveys
            .iter()
            .map(|survey| Some(&survey.frames["obs"].index))
            .collect();
        let index = self.plan_column(path, &indexes, false)?.ok_or_else(|| {
            Error::invalid(
                "the cells have texts as their names in some files, and numbers in others",
            )
            .with_fix("write all of them again with one version of anndata")
        })?;
        let owned = |columns: Vec<Option<&StoredColumn>>| {
            stored(columns.into_iter().map(Option::<&_>::cloned).collect())
        };
        self.add_cell_column(&child(path, index_name), &index, &owned(indexes))?;

        for name in std::mem::take(&mut names) {
            let column_path = child(path, &name);
            let Some(columns) = self.columns_named(path, &name, &frames) else {
                continue;
            };
            let has_gaps = columns.iter().any(Option::is_none);
            if let Some(column) = self.plan_column(&column_path, &columns, has_gaps)? {
                self.add_cell_column(&column_path, &column, &owned(columns))?;
                names.push(name);
            }
        }
        if path == "obs" {
            self.add_provenance(&mut names)?;
        }
        self.result
            .insert_frame(path, first_member, index_name, names);
        Ok(())
    }

    /// Adds `source_file` to a join and `source_row` to a shuffle. If `names` has such a column
    /// already, the new one gets underscores at its end.
    fn add_provenance(&mut self, names: &mut Vec<String>) -> Result<()> {
        let plain = |data_type| JoinedColumn {
            data_type,
            categories: None,
            has_mask: false,
            missing_text: None,
        };
        let mut added = Vec::new();
        if self.is_join {
            let files = self.sources.files.iter();
            let entries: Vec<Entry> = files
                .map(|file| Entry::Text(file.key.as_bytes().into()))
                .collect();
            let mut column = plain(TEXT);
            column.categories = Some(Categories {
                entries: entries.clone(),
                is_ordered: false,
            });
            added.push((
                "source_file",
                column,
                computed(move |file, _| entries[file].clone()),
            ));
        }
        if self.sources.new_rows.is_some() {
            let row_numbers = computed(|_, row| Entry::Whole(row.into()));
            added.push(("source_row", plain(Dtype::I64.into()), row_numbers));
        }
        for (name, column, entries) in added {
            let mut name = name.to_owned();
            while names.contains(&name) {
                name.push('_');
            }
            self.add_cell_column(&child("obs", &name), &column, &entries)?;
            names.push(name);
        }
        Ok(())
    }

    /// Adds the data frame of the genes at `path`. A column is kept if the files agree on each gene.
    pub(super) fn add_gene_frame(
        &mut self,
        path: &str,
        genes: &[Entry],
        alignment: &Alignment,
    ) -> Result<()> {
        let surveys = self.surveys;
        let frames: Vec<_> = surveys
            .iter()
            .map(|survey| survey.frames.get(path))
            .collect();
        let first_member = self.result.nodes.len();
        let mut names = column_names(&frames);
        let own_name = &surveys[0].frames[path].index_name;
        let index_name = if names.contains(own_name) {
            "_index"
        } else {
            own_name
        };
        self.result.add_held(&child(path, index_name), genes, &TEXT);
        for name in std::mem::take(&mut names) {
            let column_path = child(path, &name);
            let Some(columns) = self.columns_named(path, &name, &frames) else {
                continue;
            };
            let Some(entries) = self.entries_by_gene(&columns, alignment)? else {
                self.leave_out(&column_path, "different between the files");
                continue;
            };
            let has_gaps = entries.contains(&Entry::Missing);
            let Some(column) = self.plan_column(&column_path, &columns, has_gaps)? else {
                continue;
            };
            self.result
                .add_column(&column_path, &column, &mut |result, path, part| {
                    let own: Vec<Entry> =
                        entries.iter().map(|entry| part.of(entry.clone())).collect();
                    result.add_held(path, &own, &part.data_type());
                    Ok(())
                })?;
            names.push(name);
        }
        self.result
            .insert_frame(path, first_member, index_name, names);
        Ok(())
    }

    /// Returns the entry of each gene of the result, or `None` if two files have different ones.
    fn entries_by_gene(
        &self,
        columns: &[Option<&StoredColumn>],
        alignment: &Alignment,
    ) -> Result<Option<Vec<Entry>>> {
        let mut all = vec![Entry::Missing; alignment.width as usize];
        for (file, column) in columns.iter().enumerate() {
            let Some(column) = column else { continue };
            for (own, entry) in (0..).zip(column.read_all(&self.sources.open(file)?)?) {
                let gene = alignment.columns[file]
                    .as_ref()
                    .map_or(own, |columns| columns[own as usize]);
                if gene == DROPPED || entry == Entry::Missing {
                    continue;
                }
                let known = &mut all[gene as usize];
                if *known != Entry::Missing && *known != entry {
                    return Ok(None);
                }
                *known = entry;
            }
        }
        Ok(Some(all))
    }
}
