//! What a user's file holds, and which of its arrays is meant.

use std::collections::HashSet;
use std::sync::Arc;

use chunkbench_model::grid::whole;
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::units::count;
use chunkbench_storage::array::Fetcher;
use chunkbench_storage::format::{
    self, ArraySummary, Container, Found, Location, check_shape, not_numbers, shown,
};
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::{Store, child, split};

use super::matrix::{Matrix, Parts, valid_shape};
use super::stored_array::StoredArray;
use super::tree::Tree;
use super::{anndata, meaning};
use crate::{Error, Result, Stop};

/// Deeper groups are not listed.
const MAX_DEPTH: usize = 32;
/// The most nodes that are listed.
const MAX_NODES: usize = 100_000;

/// One opened file or Zarr store, with what the conventions say about its nodes.
pub struct DatasetFile {
    pub store: Arc<dyn Store>,
    pub key: String,
    pub zipped: bool,
    pub container: Box<dyn Container>,
}

/// What is at a path. For a sparse matrix, the layout and the type are those of its values.
pub enum Item {
    Array(Box<ArraySummary>),
    /// A data frame, whose members are its columns.
    Frame,
    Group,
}

impl DatasetFile {
    /// Opens the file or the Zarr root at a key of a store.
    pub fn open(store: Arc<dyn Store>, key: &str, array: &str) -> Result<Self> {
        let (Location { zipped, .. }, container) = format::open_any(&store, key, array)?;

        Ok(Self {
            store,
            key: key.to_owned(),
            zipped,
            container,
        })
    }

    pub fn location(&self) -> Location {
        Location {
            zipped: self.zipped,
            ..Location::new(&self.store, &self.key)
        }
    }

    pub fn item(&self, path: &str) -> Result<Option<Item>> {
        Ok(match self.container.node(path)? {
            None => None,
            Some(Found::Array(meta)) => Some(Item::Array(meta)),
            Some(Found::Group) => Some(match meaning::matrix(&self.container, path) {
                Some(matrix) => Item::Array(self.summarise(path, &matrix)?),
                None if anndata::is_frame(&self.container, path) => Item::Frame,
                None => Item::Group,
            }),
        })
    }

    /// A sparse matrix as one array. It fails if something of it is missing.
    fn summarise(&self, path: &str, matrix: &Matrix) -> Result<Box<ArraySummary>> {
        let lacks = |what: &str| {
            Error::invalid(format!(
                "{} is a sparse matrix, but has no {what}",
                shown(path)
            ))
            .with_fix("write it again from its source")
        };
        let part = |path: &String| match self.container.node(path)? {
            Some(Found::Array(meta)) => Ok(meta),
            _ => Err(lacks(&format!("`{}`", split(path).1))),
        };
        let mut meta = matrix
            .parts
            .paths(path)
            .iter()
            .map(part)
            .collect::<Result<Vec<_>>>()?
            .remove(0);
        let shape = matrix
            .reversed_shape
            .as_ref()
            .map_or(Ok(matrix.shape.clone()), |path| self.read_reversed(path))?;
        (meta.shape, meta.layout.encoding) =
            (shape.ok_or_else(|| lacks("valid shape"))?, matrix.encoding);
        if matrix.parts.only_pointers {
            meta.dtype = Ok(meaning::type_of_zeros(&self.container, path));
        }
        Ok(meta)
    }

    /// The shape that an array of two numbers holds in reverse.
    fn read_reversed(&self, path: &str) -> Result<Option<Dims>> {
        let (lengths, mut bytes) = (self.container.dense(path)?, [0; 16]);
        let fetcher = Fetcher {
            pool: Fetcher::pool(1)?,
            in_flight: 1,
            ahead: false,
            merge_gap: 0,
            stop: Stop::default(),
        };
        lengths.read(&whole(&[2]), &fetcher, &mut bytes)?;
        Ok(valid_shape(
            [lengths.dtype.size(), 0].map(|at| lengths.dtype.get(&bytes[at..])),
        ))
    }

    /// The parts of the array at a path, if it is sparse.
    pub fn parts(&self, path: &str, meta: &ArraySummary) -> Option<Parts> {
        meta.layout
            .encoding
            .major()
            .and_then(|_| Some(meaning::matrix(&self.container, path)?.parts))
    }

    /// Everything under a group, depth first. What cannot be read is listed with its error.
    pub fn list(&self, root: &str) -> Result<Vec<(String, Result<Item>)>> {
        let (mut found, mut left) = (Vec::new(), vec![root.to_owned()]);
        // Links may lead to a group many times over, or back up to it.
        let mut entered = HashSet::new();
        while let Some(path) = left.pop() {
            if found.len() + left.len() >= MAX_NODES {
                let most = count(MAX_NODES as u64);
                return Err(Error::invalid(format!(
                    "it has over {most} arrays and groups, which are too many to list"
                ))
                .with_fix("name an array or a smaller group with --array"));
            }
            let item = match self.item(&path) {
                Err(error) if error.kind() != crate::ErrorKind::Invalid => return Err(error),
                item => item.transpose(),
            };
            if matches!(item, Some(Ok(Item::Group | Item::Frame)))
                && path.matches('/').count() < MAX_DEPTH
                && self
                    .container
                    .identity(&path)
                    .is_none_or(|group| entered.insert(group))
            {
                left.extend(
                    self.container
                        .members(&path)?
                        .iter()
                        .rev()
                        .map(|name| child(&path, name)),
                );
            }
            let is_hidden = matches!(&item, Some(Ok(Item::Array(meta))) if meta.shape.len() == 1)
                && path != root
                && meaning::is_hidden(&self.container, &path);
            found.extend(item.filter(|_| !is_hidden).map(|item| (path, item)));
        }
        Ok(found)
    }

    /// The names of an array's axes, some of which may be empty. There are none if no axis has a name.
    pub fn axes(&self, path: &str) -> Vec<String> {
        // What is no dense array is a sparse matrix.
        meaning::axes(
            &self.container,
            path,
            self.container.shape(path).map_or(2, |shape| shape.len()),
        )
    }

    /// Whether it is an AnnData or a MuData object.
    pub fn is_annotated(&self) -> bool {
        anndata::is_object(&self.container, "")
    }

    /// Whether it is such an object with no main matrix, so that an array must be named.
    pub fn lacks_main_array(&self) -> bool {
        self.is_annotated() && matches!(self.container.node(anndata::MAIN), Ok(None))
    }

    /// Whether an array is a variable with named axes, as xarray reads them.
    pub fn is_labelled(&self, path: &str) -> bool {
        meaning::is_labelled(&self.container, path)
    }

    /// Those of these arrays that only say where the values of others lie.
    pub fn coordinates(&self, arrays: &[&str]) -> HashSet<String> {
        meaning::coordinates(&self.container, arrays)
    }

    /// What the array at a path takes up.
    pub fn stored(&self, path: &str, meta: &ArraySummary) -> Result<StoredSize> {
        // In Zarr, the folder of a sparse matrix holds its parts.
        let parts = (meta.layout.format.features().one_file)
            .then(|| self.parts(path, meta))
            .flatten();
        let Some(parts) = parts else {
            return self.container.stored(path);
        };
        let sizes = parts
            .paths(path)
            .into_iter()
            .map(|part| Ok(self.container.stored(&part)?.bytes));
        Ok(StoredSize {
            bytes: sizes.sum::<Result<u64>>()?,
            objects: 1,
        })
    }

    /// The array that is asked for, or else an image's full resolution, the main array, or the only one.
    pub fn choose(&self, asked: Option<&str>) -> Result<(StoredArray, Box<ArraySummary>)> {
        let start = asked.unwrap_or_default();
        let level =
            std::iter::once_with(|| meaning::levels(&self.container, start).into_iter().next());
        let main = std::iter::once_with(|| {
            asked
                .is_none()
                .then(|| meaning::main_array(&self.container))?
        });
        let mut chosen = None;
        for path in std::iter::once(start.to_owned())
            .chain(level.flatten())
            .chain(main.flatten().map(String::from))
        {
            if let Some(Item::Array(meta)) = self.item(&path)? {
                chosen = Some((path, meta));
                break;
            }
        }
        let (array, meta) = chosen.map_or_else(|| self.only_array(asked), Ok)?;
        let dtype = meta
            .dtype
            .clone()
            .map_err(|name| not_numbers(shown(&array), &name))?;
        check_shape(&meta.shape).map_err(|error| error.within(shown(&array)))?;
        let parts = self.parts(&array, &meta);
        for path in parts.map_or_else(|| vec![array.clone()], |parts| parts.paths(&array)) {
            self.container
                .check_sources(&path)
                .map_err(|error| error.within(shown(&path)))?;
        }
        let (key, layout, shape) = (self.key.clone(), meta.layout.clone(), meta.shape.clone());
        let parts = parts.unwrap_or_default();
        Ok((
            StoredArray {
                key,
                path: array,
                zipped: self.zipped,
                ours: false,
                for_xarray: false,
                parts,
                layout,
                shape,
                dtype,
            },
            meta,
        ))
    }

    /// The only array of numbers, or an error that lists what there is.
    fn only_array(&self, asked: Option<&str>) -> Result<(String, Box<ArraySummary>)> {
        const SHOWN: usize = 12;
        let items = self.list("")?;
        let groups: Vec<String> = items
            .iter()
            .map(|(path, _)| path.clone())
            .filter(|path| !path.is_empty() && !path.contains('/'))
            .collect();
        let is_frame = items
            .iter()
            .any(|(path, item)| Some(path.as_str()) == asked && matches!(item, Ok(Item::Frame)));
        let exists = items.iter().any(|(path, _)| Some(path.as_str()) == asked);
        let damage = items
            .iter()
            .find_map(|(_, item)| item.as_ref().err().cloned());
        let mut arrays: Vec<(String, Box<ArraySummary>)> = items
            .into_iter()
            .filter_map(|(path, item)| {
                if let Ok(Item::Array(meta)) = item {
                    Some((path, meta))
                } else {
                    None
                }
            })
            .filter(|(_, meta)| meta.dtype.is_ok() && check_shape(&meta.shape).is_ok())
            .collect();
        arrays.sort_by_key(|(_, meta)| std::cmp::Reverse(volume(&meta.shape)));
        let paths: Vec<&str> = arrays.iter().map(|(path, _)| path.as_str()).collect();
        let only = asked
            .is_none()
            .then(|| meaning::only_data(&self.container, &paths))
            .flatten();
        if let Some(place) = paths.iter().position(|&path| Some(path) == only) {
            return Ok(arrays.swap_remove(place));
        }
        let cause = match asked {
            Some(path) if is_frame => format!("{path} is a data frame, not an array"),
            Some(path) if exists => format!("{path} is a group, not an array"),
            Some(path) => format!("it has no array {path}"),
            None if arrays.is_empty() => "it has no X, and no other array of numbers".to_owned(),
            None if meaning::needs_main_array(&self.container) => "it has no X".to_owned(),
            None if meaning::main_array(&self.container).is_none() => {
                "its X is a coordinate, and no other array is clearly the data".to_owned()
            }
            None => "it has no X, and several other arrays".to_owned(),
        };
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
        let holds = if groups.is_empty() {
            "nothing".to_owned()
        } else {
            groups[..groups.len().min(2 * SHOWN)].join(", ")
        };
        Err(match damage {
            Some(error) if names.is_empty() => error,
            _ if names.is_empty() => Error::invalid(cause).with_fix(format!(
                "it holds {holds}: give a file with an array of numbers"
            )),
            _ => Error::invalid(cause).with_fix(format!(
                "choose one with --array: {}{more}",
                names.join(", ")
            )),
        })
    }
}
