//! What a user's file holds, and which of its arrays is meant.

use std::collections::HashSet;
use std::sync::Arc;

use chunkbench_model::shape::{Dims, join};
use serde_json::Value;

use super::{StoredArray, ome};
use crate::format::{self, ArraySummary, Container, Found, Location, Stored, check_shape, not_numbers, shown};
use crate::read::array::Fetcher;
use crate::store::{self, Access, Store, child};
use crate::{Error, Result, Stop};
use chunkbench_model::layout::Encoding;
use chunkbench_model::store_url::StoreUrl;

/// Deeper groups are not listed.
const MAX_DEPTH: usize = 32;
/// The most nodes that are listed.
const MAX_NODES: usize = 100_000;

/// An opened INPUT.
pub(crate) struct Input {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) key: String,
    pub(crate) zipped: bool,
    pub(crate) container: Box<dyn Container>,
}

/// What is at a path. For a sparse matrix, the layout and the type are those of its `data`.
pub(crate) enum Item {
    Array(Box<ArraySummary>),
    /// An AnnData data frame, whose members are its columns.
    Frame,
    Group,
}

impl Input {
    /// Opens the dataset at an address, to read `array` from it.
    pub(crate) fn open(address: &StoreUrl, array: &str, access: Access, stop: &Stop) -> Result<Self> {
        let (parent, key) = address.split();
        Self::open_in(store::open(&parent, access, stop)?, key, array)
    }

    /// Opens the file or the Zarr root at a key of a store.
    pub(crate) fn open_in(store: Arc<dyn Store>, key: &str, array: &str) -> Result<Self> {
        let (Location { zipped, .. }, container) = format::open_any(&store, key, array)?;

        Ok(Self { store, key: key.to_owned(), zipped, container })
    }

    pub(crate) fn location(&self) -> Location {
        Location { zipped: self.zipped, ..Location::new(&self.store, &self.key) }
    }

    pub(crate) fn item(&self, path: &str) -> Result<Option<Item>> {
        Ok(match self.container.node(path)? {
            None => None,
            Some(Found::Array(meta)) => Some(Item::Array(meta)),
            Some(Found::Group) => Some(self.group(path)?),
        })
    }

    /// A group may be a sparse matrix: AnnData's, h5sparse's, or Cell Ranger's.
    fn group(&self, path: &str) -> Result<Item> {
        let attribute = |names: [&str; 2]| names.into_iter().find_map(|name| self.container.attribute(path, name));
        let array = |name: &str| match self.container.node(&child(path, name))? {
            Some(Found::Array(meta)) => Ok(Some(meta)),
            _ => Ok::<_, Error>(None),
        };
        let kind = attribute(["encoding-type", "h5sparse_format"]);
        let (encoding, shape) = match kind.as_ref().and_then(Value::as_str) {
            Some("dataframe") => return Ok(Item::Frame),
            Some(kind @ ("csr_matrix" | "csr" | "csc_matrix" | "csc")) => {
                let lengths = attribute(["shape", "h5sparse_shape"])
                    .and_then(|shape| serde_json::from_value::<[f64; 2]>(shape).ok());
                (kind[..3].parse()?, lengths)
            }
            // Cell Ranger stores genes x cells as CSC, which is cells x genes as CSR.
            None if array("indptr")?.is_some() && array("shape")?.is_some_and(|meta| meta.shape[..] == [2]) => {
                let (lengths, mut bytes) = (self.container.dense(&child(path, "shape"))?, [0; 16]);
                let fetcher = Fetcher { pool: Fetcher::pool(1)?, in_flight: 1, ahead: false, merge_gap: 0 };
                lengths.read(&chunkbench_model::grid::whole(&[2]), &fetcher, &mut bytes)?;
                (Encoding::Csr, Some([lengths.dtype.size(), 0].map(|at| lengths.dtype.get(&bytes[at..]))))
            }
            _ => return Ok(Item::Group),
        };
        let lacks = |what: &str| {
            Error::invalid(format!("{} is a sparse matrix, but has no {what}", shown(path)))
                .with_fix("write it again from its source")
        };
        let shape = shape.filter(|lengths| lengths.iter().all(|length| *length >= 0.0 && length.fract() == 0.0));
        let shape = shape.ok_or_else(|| lacks("valid shape"))?.iter().map(|&length| length as u64).collect();
        let mut meta = array("data")?.ok_or_else(|| lacks("`data`"))?;
        for part in ["indices", "indptr"] {
            array(part)?.ok_or_else(|| lacks(&format!("`{part}`")))?;
        }
        (meta.shape, meta.layout.encoding) = (shape, encoding);
        Ok(Item::Array(meta))
    }

    /// Everything under a group, depth first. What cannot be read is listed with its error.
    pub(crate) fn list(&self, root: &str) -> Result<Vec<(String, Result<Item>)>> {
        let (mut found, mut left) = (Vec::new(), vec![root.to_owned()]);
        // Links may lead to a group many times over, or back up to it.
        let mut entered = HashSet::new();
        while let Some(path) = left.pop() {
            if found.len() + left.len() >= MAX_NODES {
                let most = chunkbench_model::units::count(MAX_NODES as u64);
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
                && self.container.identity(&path).is_none_or(|group| entered.insert(group))
            {
                left.extend(self.container.members(&path)?.iter().rev().map(|name| child(&path, name)));
            }
            found.extend(item.map(|item| (path, item)));
        }
        Ok(found)
    }

    /// The names of an array's axes, or none.
    pub(crate) fn axes(&self, path: &str) -> Vec<String> {
        Some(self.container.axes(path))
            .filter(|axes| !axes.is_empty())
            .or_else(|| ome::axes(&*self.container, path))
            .unwrap_or_default()
    }

    /// What the array at a path takes up.
    pub(crate) fn stored(&self, path: &str, meta: &ArraySummary) -> Result<Stored> {
        if meta.layout.encoding == Encoding::Dense || meta.layout.format != chunkbench_model::layout::FormatName::Hdf5 {
            return self.container.stored(path);
        }
        let sizes = ["data", "indices", "indptr"].map(|part| Ok(self.container.stored(&child(path, part))?.bytes));
        Ok(Stored { bytes: sizes.into_iter().sum::<Result<u64>>()?, objects: 1 })
    }

    /// The array that is asked for, or else `X`, an image's full resolution, or the only one.
    pub(crate) fn choose(&self, asked: Option<&str>) -> Result<(StoredArray, Box<ArraySummary>)> {
        let start = asked.unwrap_or_default();
        let level = ome::multiscale(&*self.container, start)
            .and_then(|image| Some(child(start, image["datasets"][0]["path"].as_str()?)));
        let mut chosen = None;
        for path in [Some(start.to_owned()), level, asked.is_none().then(|| "X".to_owned())].into_iter().flatten() {
            if let Some(Item::Array(meta)) = self.item(&path)? {
                chosen = Some((path, meta));
                break;
            }
        }
        let (array, meta) = chosen.map_or_else(|| self.only_array(asked), Ok)?;
        let dtype = meta.dtype.clone().map_err(|name| not_numbers(shown(&array), &name))?;
        check_shape(&meta.shape).map_err(|error| error.within(shown(&array)))?;
        let parts = if meta.layout.encoding == Encoding::Dense { &[""][..] } else { &["data", "indices", "indptr"] };
        for path in parts.iter().map(|part| child(&array, part)) {
            self.container.check_sources(&path).map_err(|error| error.within(shown(&path)))?;
        }
        let (layout, shape) = (meta.layout.clone(), meta.shape.clone());
        Ok((
            StoredArray { key: self.key.clone(), path: array, zipped: self.zipped, ours: false, layout, shape, dtype },
            meta,
        ))
    }

    /// Whether it is one of the unwritten datasets in which netCDF-4 keeps the length of an axis.
    fn is_bare_dimension(&self, path: &str, meta: &ArraySummary) -> bool {
        let says_so = |name: Value| name.as_str().is_some_and(|name| name.starts_with("This is a netCDF dimension"));
        meta.layout.format == chunkbench_model::layout::FormatName::Hdf5
            && self.container.attribute(path, "NAME").is_some_and(says_so)
    }

    /// The only array of numbers, or an error that lists what there is.
    fn only_array(&self, asked: Option<&str>) -> Result<(String, Box<ArraySummary>)> {
        const SHOWN: usize = 12;
        let items = self.list("")?;
        let groups: Vec<String> =
            items.iter().map(|(path, _)| path.clone()).filter(|path| !path.is_empty() && !path.contains('/')).collect();
        let is_frame = items.iter().any(|(path, item)| Some(path.as_str()) == asked && matches!(item, Ok(Item::Frame)));
        let exists = items.iter().any(|(path, _)| Some(path.as_str()) == asked);
        let damage = items.iter().find_map(|(_, item)| item.as_ref().err().cloned());
        let mut arrays: Vec<(String, Box<ArraySummary>)> = items
            .into_iter()
            .filter_map(|(path, item)| if let Ok(Item::Array(meta)) = item { Some((path, meta)) } else { None })
            .filter(|(_, meta)| meta.dtype.is_ok() && check_shape(&meta.shape).is_ok())
            .filter(|(path, meta)| !self.is_bare_dimension(path, meta))
            .collect();
        arrays.sort_by_key(|(_, meta)| std::cmp::Reverse(chunkbench_model::shape::volume(&meta.shape)));
        // An AnnData file's other arrays are annotations, and a Cell Ranger file's are names.
        let annotated = groups.iter().any(|name| name == "obs" || name == "var");
        if asked.is_none() && arrays.len() == 1 && !annotated {
            return Ok(arrays.remove(0));
        }
        let cause = match asked {
            Some(path) if is_frame => format!("{path} is a data frame, not an array"),
            Some(path) if exists => format!("{path} is a group, not an array"),
            Some(path) => format!("it has no array {path}"),
            None if arrays.is_empty() => "it has no X, and no other array of numbers".to_owned(),
            None if annotated => "it has no X".to_owned(),
            None => "it has no X, and several other arrays".to_owned(),
        };
        let describe = |path: &str, shape: &Dims| format!("{} ({})", shown(path), join(shape));
        let names: Vec<String> = arrays.iter().take(SHOWN).map(|(path, meta)| describe(path, &meta.shape)).collect();
        let more = if arrays.len() > SHOWN { format!(" and {} more", arrays.len() - SHOWN) } else { String::new() };
        let holds =
            if groups.is_empty() { "nothing".to_owned() } else { groups[..groups.len().min(2 * SHOWN)].join(", ") };
        Err(match damage {
            Some(error) if names.is_empty() => error,
            _ if names.is_empty() => {
                Error::invalid(cause).with_fix(format!("it holds {holds}: give a file with an array of numbers"))
            }
            _ => Error::invalid(cause).with_fix(format!("choose one with --array: {}{more}", names.join(", "))),
        })
    }
}
