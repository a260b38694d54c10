//! An opened HDF5 file or Zarr store: lists what it holds, and finds the array that the user means.
//!
//! Metadata is read only as it is needed, so choosing one array of a large remote store takes few
//! requests.
//!
//! A node is a group or an array, and the root's path is empty. A convention, such as AnnData, says
//! what the nodes mean. AnnData calls its main matrix `X`. The parts of a sparse matrix are the
//! three arrays in its group: `data`, `indices` and `indptr`.

use std::collections::HashSet;
use std::sync::Arc;

use chunkbench_model::grid::whole;
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::units::count;
use chunkbench_storage::array::Fetcher;
use chunkbench_storage::format::{
    self, ArraySummary, FormatReader, Location, NodeSummary, check_shape, not_numbers, shown,
};
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::{Store, child, split};

use super::matrix::{Matrix, MatrixParts, valid_shape};
use super::stored_array::StoredArray;
use super::tree::Tree;
use super::{anndata, matlab, meaning, netcdf, ome};
use crate::{Error, Result, Stop};

/// Deeper groups are not listed.
const MAX_DEPTH: usize = 32;
/// The most nodes that are listed.
const MAX_NODES: usize = 250_000;
/// Once a listing has found this many nodes, the format is told that many more may come.
const MANY_NODES: usize = 1000;

/// One opened file or Zarr store, with what the conventions say about its nodes.
pub struct DatasetFile {
    /// The folder, bucket or server in which the file lies.
    pub store: Arc<dyn Store>,
    /// The key of the file, or of the Zarr root, in `store`.
    pub key: String,
    /// Whether `key` is a zip file that holds a Zarr store.
    pub zipped: bool,
    /// The format's reader of groups, arrays and attributes.
    pub container: Box<dyn FormatReader>,
}

/// A summary of the node at a path.
pub enum DatasetItem {
    /// A dense array or a sparse matrix. A sparse matrix has the chunks and the type of its `data`.
    Array(Box<ArraySummary>),
    /// A data frame, whose members are its columns.
    Frame,
    /// Any other group.
    Group,
}

impl DatasetFile {
    /// Opens the file or the Zarr root at a key of a store. `array` is the path of the array that
    /// will be read, or empty.
    pub fn open(store: Arc<dyn Store>, key: &str, array: &str) -> Result<Self> {
        let (Location { zipped, .. }, container) = format::open_any(&store, key, array)?;
        Ok(Self {
            store,
            key: key.to_owned(),
            zipped,
            container,
        })
    }

    /// Returns where the file lies, in the form that the formats' readers take.
    pub fn location(&self) -> Location {
        Location {
            zipped: self.zipped,
            ..Location::new(&self.store, &self.key)
        }
    }

    /// Summarises the node at a path. Returns `None` if there is no such node.
    pub fn item(&self, path: &str) -> Result<Option<DatasetItem>> {
        let item = match self.container.node(path)? {
            None => return Ok(None),
            Some(NodeSummary::Array(meta)) => DatasetItem::Array(meta),
            Some(NodeSummary::Group) => match meaning::matrix(&self.container, path) {
                Some(matrix) => DatasetItem::Array(self.summarise_matrix(path, &matrix)?),
                None => match self.container.text(path, anndata::KIND).as_deref() {
                    Some("dataframe") => DatasetItem::Frame,
                    _ => DatasetItem::Group,
                },
            },
        };
        Ok(Some(item))
    }

    /// Summarises a sparse matrix as one array. Fails if a part or the shape is missing.
    fn summarise_matrix(&self, path: &str, matrix: &Matrix) -> Result<Box<ArraySummary>> {
        let lacks = |what: &str| {
            Error::invalid(format!(
                "{} is a sparse matrix, but has no {what}",
                shown(path)
            ))
            .with_fix("write it again from its source")
        };
        let mut parts = Vec::new();
        for part in matrix.parts.paths(path) {
            let Some(NodeSummary::Array(meta)) = self.container.node(&part)? else {
                return Err(lacks(&format!("`{}`", split(&part).1)));
            };
            parts.push(meta);
        }
        let shape = match &matrix.shape_array {
            Some(path) => self.read_reversed_shape(path)?,
            None => matrix.shape.clone(),
        };
        let mut meta = parts.remove(0);
        meta.shape = shape.ok_or_else(|| lacks("valid shape"))?;
        meta.layout.encoding = matrix.encoding;
        if matrix.parts.has_only_indptr {
            meta.dtype = Ok(matlab::type_of_zeros(&self.container, path));
        }
        Ok(meta)
    }

    /// Reads a matrix's shape from an array that holds its columns and then its rows.
    fn read_reversed_shape(&self, path: &str) -> Result<Option<Dims>> {
        let lengths = self.container.dense(path)?;
        let mut bytes = [0; 16];
        let fetcher = Fetcher {
            pool: Fetcher::pool(1)?,
            in_flight: 1,
            ahead: false,
            merge_gap: 0,
            stop: Stop::default(),
        };
        lengths.read(&whole(&[2]), &fetcher, &mut bytes)?;
        let columns = lengths.dtype.get(&bytes);
        let rows = lengths.dtype.get(&bytes[lengths.dtype.size()..]);
        Ok(valid_shape([rows, columns]))
    }

    /// Returns the names of the three stored arrays of the sparse matrix at a path. Returns `None`
    /// for a dense array.
    pub fn parts(&self, path: &str, meta: &ArraySummary) -> Option<MatrixParts> {
        meta.layout.encoding.major()?;
        Some(meaning::matrix(&self.container, path)?.parts)
    }

    /// Lists a group and every node under it, depth first. A node that cannot be read is listed
    /// with its error.
    pub fn list(&self, root: &str) -> Result<Vec<(String, Result<DatasetItem>)>> {
        let mut found = Vec::new();
        let mut pending = vec![root.to_owned()];
        // Links may lead to a group many times over, or back up to it.
        let mut entered = HashSet::new();
        let mut has_many = false;
        while let Some(path) = pending.pop() {
            if found.len() + pending.len() >= MAX_NODES {
                let most = count(MAX_NODES as u64);
                return Err(Error::invalid(format!(
                    "it has over {most} arrays and groups, which are too many to list"
                ))
                .with_fix("name an array or a smaller group with --array"));
            }
            if !has_many && found.len() >= MANY_NODES {
                has_many = true;
                self.container.expect_many_lookups();
            }
            let item = match self.item(&path) {
                Err(error) if error.kind() != crate::ErrorKind::Invalid => return Err(error),
                Ok(None) => continue,
                Ok(Some(item)) => Ok(item),
                Err(damage) => Err(damage),
            };
            let is_group = matches!(item, Ok(DatasetItem::Group | DatasetItem::Frame));
            if is_group && path.matches('/').count() < MAX_DEPTH {
                let is_first_visit = match self.container.identity(&path) {
                    Some(identity) => entered.insert(identity),
                    None => true,
                };
                if is_first_visit {
                    let members = self.container.members(&path)?;
                    pending.extend(members.iter().rev().map(|name| child(&path, name)));
                }
            }
            let is_hidden = matches!(&item, Ok(DatasetItem::Array(meta)) if meta.shape.len() == 1)
                && path != root
                && netcdf::is_bare_dimension(&self.container, &path);
            if !is_hidden {
                found.push((path, item));
            }
        }
        Ok(found)
    }

    /// Returns the names of an array's axes, some of which may be empty. There are none if no axis
    /// has a name.
    pub fn axes(&self, path: &str) -> Vec<String> {
        // A node without a shape of its own is a sparse matrix, which has two axes.
        let count = self.container.shape(path).map_or(2, |shape| shape.len());
        meaning::axes(&self.container, path, count)
    }

    /// Returns whether the file is an AnnData or a MuData object.
    pub fn is_anndata(&self) -> bool {
        anndata::is_object(&self.container, "")
    }

    /// Returns whether the file is AnnData, and not xarray's dataset with variables named `obs` and
    /// `var`.
    pub(crate) fn has_cells(&self) -> bool {
        self.is_anndata() && meaning::allows_only_x_as_main(&self.container)
    }

    /// Guesses the axis along which files like this one are joined: AnnData's cells, or one whose
    /// name has to do with time.
    pub(crate) fn likely_joined_axis(&self) -> Option<String> {
        if self.has_cells() {
            return Some("obs".to_owned());
        }
        let members = self.container.children("");
        let mut axes = members
            .iter()
            .filter_map(|path| netcdf::axes(&self.container, path))
            .flatten();
        axes.find(|name| name.to_lowercase().contains("time"))
    }

    /// Returns whether the file is AnnData or MuData without an `X`, so that the user must name an
    /// array.
    pub fn lacks_main_array(&self) -> bool {
        self.is_anndata() && matches!(self.container.node(anndata::MAIN), Ok(None))
    }

    /// Returns whether an array is a variable with named axes, as xarray reads them. An array of an
    /// OME-Zarr image does not count.
    pub fn is_labelled(&self, path: &str) -> bool {
        let axes = netcdf::axes(&self.container, path);
        let is_named = axes.is_some_and(|axes| axes.iter().all(|name| !name.is_empty()));
        is_named && !path.is_empty() && !ome::is_in_image(&self.container, path)
    }

    /// Returns the paths of the coordinates among `arrays`, which only say where the values of
    /// other arrays lie.
    pub fn coordinates(&self, arrays: &[&str]) -> HashSet<String> {
        meaning::coordinates(&self.container, arrays)
    }

    /// Returns the bytes and the objects that the array at a path takes up in the store.
    pub fn stored_size(&self, path: &str, meta: &ArraySummary) -> Result<StoredSize> {
        // In Zarr, the folder of a sparse matrix holds its parts, so only HDF5 needs a sum.
        if meta.layout.format.features().one_file
            && let Some(parts) = self.parts(path, meta)
        {
            let mut bytes = 0;
            for part in parts.paths(path) {
                bytes += self.container.stored(&part)?.bytes;
            }
            return Ok(StoredSize { bytes, objects: 1 });
        }
        self.container.stored(path)
    }

    /// Chooses the array to work on: the one that is `asked` for, or else an image's full
    /// resolution, `X`, or the only array of numbers.
    pub fn choose(&self, asked: Option<&str>) -> Result<(StoredArray, Box<ArraySummary>)> {
        let (array, meta) = match self.find_without_listing(asked)? {
            Some(found) => found,
            None => self.only_array(asked)?,
        };
        let dtype = meta
            .dtype
            .clone()
            .map_err(|name| not_numbers(shown(&array), &name))?;
        check_shape(&meta.shape).map_err(|error| error.within(shown(&array)))?;
        let parts = self.parts(&array, &meta);
        let stored_paths = match parts {
            Some(parts) => parts.paths(&array),
            None => vec![array.clone()],
        };
        for path in stored_paths {
            self.container
                .check_sources(&path)
                .map_err(|error| error.within(shown(&path)))?;
        }
        let stored = StoredArray {
            key: self.key.clone(),
            path: array,
            zipped: self.zipped,
            ours: false,
            for_xarray: false,
            parts: parts.unwrap_or_default(),
            layout: meta.layout.clone(),
            shape: meta.shape.clone(),
            dtype,
        };
        Ok((stored, meta))
    }

    /// Looks for the array in the usual places: at the path itself, at an image's first level, and
    /// at `X`.
    fn find_without_listing(
        &self,
        asked: Option<&str>,
    ) -> Result<Option<(String, Box<ArraySummary>)>> {
        let start = asked.unwrap_or_default();
        if let Some(DatasetItem::Array(meta)) = self.item(start)? {
            return Ok(Some((start.to_owned(), meta)));
        }
        if let Some(level) = ome::levels(&self.container, start).into_iter().next()
            && let Some(DatasetItem::Array(meta)) = self.item(&level)?
        {
            return Ok(Some((level, meta)));
        }
        if asked.is_none()
            && let Some(main) = meaning::main_array(&self.container)
            && let Some(DatasetItem::Array(meta)) = self.item(main)?
        {
            return Ok(Some((main.to_owned(), meta)));
        }
        Ok(None)
    }

    /// Lists the whole file to find its only array of numbers. Otherwise the error lists what the
    /// user can choose from.
    fn only_array(&self, asked: Option<&str>) -> Result<(String, Box<ArraySummary>)> {
        /// The most arrays that the error names.
        const SHOWN: usize = 12;
        let mut top_level = Vec::new();
        let mut arrays = Vec::new();
        let mut asked_exists = false;
        let mut asked_is_frame = false;
        let mut first_damage = None;
        for (path, item) in self.list("")? {
            if !path.is_empty() && !path.contains('/') {
                top_level.push(path.clone());
            }
            if asked == Some(path.as_str()) {
                asked_exists = true;
                asked_is_frame = matches!(item, Ok(DatasetItem::Frame));
            }
            match item {
                Ok(DatasetItem::Array(meta))
                    if meta.dtype.is_ok() && check_shape(&meta.shape).is_ok() =>
                {
                    arrays.push((path, meta));
                }
                Err(error) if first_damage.is_none() => first_damage = Some(error),
                _ => {}
            }
        }
        arrays.sort_by_key(|(_, meta)| std::cmp::Reverse(volume(&meta.shape)));
        let paths: Vec<&str> = arrays.iter().map(|(path, _)| path.as_str()).collect();
        if asked.is_none()
            && let Some(only) = meaning::only_data_array(&self.container, &paths)
            && let Some(place) = paths.iter().position(|&path| path == only)
        {
            return Ok(arrays.swap_remove(place));
        }
        let cause = match asked {
            Some(path) if asked_is_frame => format!("{path} is a data frame, not an array"),
            Some(path) if asked_exists => format!("{path} is a group, not an array"),
            Some(path) => format!("it has no array {path}"),
            None if arrays.is_empty() => "it has no X, and no other array of numbers".to_owned(),
            None if meaning::allows_only_x_as_main(&self.container) => "it has no X".to_owned(),
            None if meaning::main_array(&self.container).is_none() => {
                "its X is a coordinate, and no other array is clearly the data".to_owned()
            }
            None => "it has no X, and several other arrays".to_owned(),
        };
        if arrays.is_empty() {
            top_level.truncate(2 * SHOWN);
            let holds = if top_level.is_empty() {
                "nothing".to_owned()
            } else {
                top_level.join(", ")
            };
            let fix = format!("it holds {holds}: give a file with an array of numbers");
            return Err(first_damage.unwrap_or_else(|| Error::invalid(cause).with_fix(fix)));
        }
        let describe = |path: &str, shape: &Dims| format!("{} ({})", shown(path), join(shape));
        let names: Vec<String> = arrays
            .iter()
            .take(SHOWN)
            .map(|(path, meta)| describe(path, &meta.shape))
            .collect();
        let more = if arrays.len() > SHOWN {
            format!(" and {} more", arrays.len() - SHOWN)
        } else {
            String::new()
        };
        let fix = format!("choose one with --array: {}{more}", names.join(", "));
        Err(Error::invalid(cause).with_fix(fix))
    }
}
