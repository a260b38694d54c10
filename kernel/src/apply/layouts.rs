//! Which arrays are chosen, and the layout that each gets. What is not given stays as it is.

use chunkbench_model::codec::Codec;
use chunkbench_model::dataset::Dataset;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::balanced;
use chunkbench_model::layout::{Encoding, FormatName, Layout};
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::text::flag_words;
use chunkbench_model::units::MIB;
use chunkbench_storage::codec;
use chunkbench_storage::format::{self, shown};
use chunkbench_storage::store::split;

use crate::convention::{self, Logical};
use crate::plan::LayoutSettings;
use crate::reader::NewArray;
use crate::{Error, Result};

/// The chunks of an array that has none of the right kind, and is given none.
const DENSE_CHUNK_BYTES: u64 = MIB;
const SPARSE_CHUNK_VALUES: u64 = 1 << 16;
/// The most arrays that an error lists.
const MOST_LISTED: usize = 12;

/// The flags about the layout.
pub(super) struct Wishes<'a> {
    pub(super) flags: &'a LayoutSettings,
    /// The paths that `--array` gives.
    pub(super) arrays: &'a [String],
    /// From a result: its arrays, each with the layout that stands in place of its own.
    pub(super) advice: Vec<(&'a str, &'a Layout)>,
    pub(super) will_grow: bool,
    pub(super) format: FormatName,
}

fn listed(arrays: &[Logical]) -> String {
    let mut numbers: Vec<&Logical> =
        arrays.iter().filter(|array| array.is_numbers() && array.private_to.is_none()).collect();
    if numbers.is_empty() {
        numbers.extend(arrays.iter().filter(|array| array.private_to.is_none()));
    }
    numbers.sort_by_key(|array| std::cmp::Reverse(array.bytes));
    let name = |array: &&Logical| {
        if array.axes.iter().all(String::is_empty) {
            shown(&array.path).to_owned()
        } else {
            format!("{} ({})", shown(&array.path), array.axes.join(", "))
        }
    };
    let more = if numbers.len() > MOST_LISTED { " and more" } else { "" };
    format!("{}{more}", numbers.iter().take(MOST_LISTED).map(name).collect::<Vec<_>>().join(", "))
}

impl Wishes<'_> {
    fn chunks(&self) -> Option<&Shape> {
        self.flags.chunks.first()?.as_ref()
    }

    fn shards(&self) -> Option<&Shape> {
        self.flags.shards.first()?.as_ref()
    }

    /// The result's layout for an array. One that the result is not about gets that of its first.
    fn advised(&self, array: &Logical) -> Option<&Layout> {
        self.advice.iter().find(|(path, _)| *path == array.path).or(self.advice.first()).map(|&(_, layout)| layout)
    }

    /// Whether any flag changes an array. The page size belongs to the file.
    fn changes_arrays(&self) -> bool {
        !self.advice.is_empty() || self.flags.flags().iter().any(|&(flag, values)| values > 0 && flag != "hdf5-page")
    }

    fn encoding(&self, array: &Logical) -> Encoding {
        let advised = self.advised(array).map(|layout| layout.encoding);
        self.flags.encodings.first().copied().or(advised).unwrap_or(array.layout.encoding)
    }

    /// Fails if a flag cannot apply to OUTPUT's format.
    pub(super) fn check_format(&self) -> Result<()> {
        let format = self.format;
        if self.shards().is_some() && format != FormatName::Zarr3 {
            return Err(Error::invalid(format!("OUTPUT is {format}, which has no shards"))
                .with_fix("add --format zarr3, or leave out --shards"));
        }
        if self.flags.hdf5_pages.iter().any(Option::is_some) && format != FormatName::Hdf5 {
            return Err(Error::invalid(format!("OUTPUT is {format}, which has no pages"))
                .with_fix("add --format hdf5, or leave out --hdf5-page"));
        }
        Ok(())
    }

    /// The page size of an HDF5 OUTPUT whose INPUT has this one.
    pub(super) fn page(&self, own: Option<u64>) -> Option<u64> {
        let advised = self.advice.first().map(|(_, layout)| layout.hdf5_page);
        self.flags.hdf5_pages.first().copied().or(advised).unwrap_or(own).filter(|_| self.format == FormatName::Hdf5)
    }

    /// The arrays that get a new layout. `arrays` are all that `dataset` has.
    pub(super) fn choose<'l>(&self, dataset: &Dataset, arrays: &'l [Logical]) -> Result<Vec<&'l Logical>> {
        let axes: Vec<&str> = self.chunks().into_iter().chain(self.shards()).flat_map(Shape::axis_names).collect();
        let has_axes = |array: &&Logical| axes.iter().all(|axis| array.axes.iter().any(|own| own == axis));
        let with_paths = |paths: Vec<String>| {
            let paths = std::collections::HashSet::<String>::from_iter(paths);
            arrays.iter().filter(|array| paths.contains(&array.path)).collect::<Vec<_>>()
        };
        let advised =
            self.advice.iter().map(|&(path, _)| path).filter(|path| self.arrays.is_empty() && !path.is_empty());
        let mut named = Vec::new();
        // Those that are meant without being named, and whether they are meant as the main arrays.
        let mut implied = Vec::new();
        let mut are_main = false;
        for path in self.arrays.iter().map(|path| path.trim_matches('/')).chain(advised.clone()) {
            match arrays.iter().find(|array| array.path == path) {
                Some(array) => named.push(array),
                None if path == "all" => implied.extend(with_paths(convention::large_arrays(arrays))),
                None => {
                    let is_level = |array: &&Logical| array.is_level && split(&array.path).0 == path;
                    let levels: Vec<&Logical> = arrays.iter().filter(is_level).collect();
                    if levels.is_empty() {
                        return Err(Error::invalid(format!("INPUT has no array {path}"))
                            .with_fix(format!("choose from {}", listed(arrays))));
                    }
                    named.extend(levels);
                }
            }
        }
        if !self.changes_arrays() {
            return Ok(Vec::new());
        }
        if self.arrays.is_empty() && advised.count() == 0 {
            if !axes.is_empty() {
                implied = arrays.iter().filter(|array| array.private_to.is_none()).collect();
            } else if let Some(main) = convention::main_arrays(dataset, arrays) {
                implied = with_paths(main);
                are_main = true;
            } else {
                implied = with_paths(convention::large_arrays(arrays));
            }
        }
        if !are_main {
            self.keep_dense_arrays_dense(&mut implied, &named)?;
        }
        // Of arrays that were not named one by one, those are left alone that the flags cannot be meant for.
        let fits = |array: &&Logical| {
            let has_rank = |shape: &Shape| {
                *shape == Shape::AUTO || !shape.axis_names().is_empty() || shape.resolve(&array.shape).is_ok()
            };
            match self.encoding(array) {
                Encoding::Dense => has_axes(array) && self.chunks().is_none_or(has_rank),
                _ => has_axes(array) && array.shape.len() == 2,
            }
        };
        let fitting: Vec<&Logical> = implied.iter().copied().filter(fits).collect();
        // With none that fits, the first one's error says why.
        named.extend(if fitting.is_empty() && named.is_empty() && axes.is_empty() {
            implied.into_iter().take(1).collect()
        } else {
            fitting
        });
        let mut seen = std::collections::HashSet::new();
        named.retain(|array| seen.insert(&array.path));
        self.check_each_flag_applies(&named, &axes, arrays)?;
        Ok(named)
    }

    /// Leaves out the dense arrays that would become sparse, since their readers expect them dense, as with the
    /// result of a PCA. It fails if that leaves no array at all.
    fn keep_dense_arrays_dense(&self, implied: &mut Vec<&Logical>, named: &[&Logical]) -> Result<()> {
        let Some(&first) = implied.first() else { return Ok(()) };
        implied.retain(|array| {
            let becomes_sparse = array.layout.encoding == Encoding::Dense && self.encoding(array) != Encoding::Dense;
            !becomes_sparse || self.advice.iter().any(|(path, _)| *path == array.path)
        });
        if implied.is_empty() && named.is_empty() {
            let encoding = self.encoding(first);
            let cause =
                format!("INPUT has no sparse matrix over 1 MiB, and a dense array becomes {encoding} only by name");
            return Err(Error::invalid(cause).with_fix(format!("name it, as in {}", flag_words("array", &first.path))));
        }
        Ok(())
    }

    fn check_each_flag_applies(&self, chosen: &[&Logical], axes: &[&str], all: &[Logical]) -> Result<()> {
        let any = |dense: bool| chosen.iter().any(|array| (self.encoding(array) == Encoding::Dense) == dense);
        let (cause, fix) = if chosen.is_empty() && !axes.is_empty() {
            (
                format!("no array has the axes {}", axes.join(", ")),
                format!("name axes of one of these: {}", listed(all)),
            )
        } else if chosen.is_empty() {
            (
                "INPUT has no main array, and none of numbers over 1 MiB".into(),
                format!("choose with --array from {}", listed(all)),
            )
        } else if !self.flags.chunks.is_empty() && !any(true) {
            let cause = format!("--chunks is for dense arrays, and {} is sparse", shown(&chosen[0].path));
            (cause, "give --sparse-chunks N instead, or add --encoding dense".into())
        } else if !self.flags.sparse_chunks.is_empty() && !any(false) {
            let cause = format!("--sparse-chunks is for sparse matrices, and {} is dense", shown(&chosen[0].path));
            (cause, "give --chunks instead, or add --encoding csr or csc".into())
        } else {
            return Ok(());
        };
        Err(Error::invalid(cause).with_fix(fix))
    }

    /// A chosen array's new layout. `stored_values` is what it stores if it is sparse, as far as that
    /// is known, and `growing` says which axes are unlimited in INPUT.
    pub(super) fn layout(&self, array: &Logical, stored_values: u64, growing: &[bool]) -> Result<Layout> {
        let (encoding, format) = (self.encoding(array), self.format);
        let (dense, item) = (encoding == Encoding::Dense, array.data_type.packed_size().unwrap_or(8).max(1));
        if array.shape.is_empty() {
            return Err(Error::invalid("it is a single value, which has no chunks").with_fix("choose another --array"));
        }
        let becomes_sparse = !dense && encoding != array.layout.encoding;
        if becomes_sparse && (array.shape.len() != 2 || array.data_type.number().is_none()) {
            return Err(Error::invalid(format!("{encoding} needs an array of numbers with two axes"))
                .with_fix("leave out --encoding"));
        }
        let base = self.advised(array).unwrap_or(&array.layout);
        let like = Some(base).filter(|base| (base.encoding == Encoding::Dense) == dense);
        let stored: Dims = if dense {
            array.shape.iter().map(|&edge| edge.max(1)).collect()
        } else {
            Dims::from_elem(stored_values.max(1), 1)
        };
        let given_codec = self
            .flags
            .codecs
            .first()
            .map(|codec| codec.clone().unwrap_or_else(|| format::writer(format).default_codec()));
        let usual = || {
            if dense {
                balanced(&stored, DENSE_CHUNK_BYTES / item)
            } else {
                Dims::from_elem(SPARSE_CHUNK_VALUES.min(stored[0]), 1)
            }
        };
        let may_be_contiguous = format == FormatName::Hdf5 && given_codec.as_ref().is_none_or(Codec::is_none);
        let kept = match like.map(|like| &like.chunks) {
            Some(Some(chunks)) if chunks.len() != stored.len() => {
                return Err(Error::invalid(format!(
                    "the result's layout, {base}, is for an array with {} axes",
                    chunks.len()
                ))
                .with_fix("choose its array with --array, or tune this one"));
            }
            Some(Some(chunks)) => Some(chunks.clone()),
            Some(None) if may_be_contiguous => None,
            _ => Some(usual()),
        };
        // A chunk may reach past the edge only along an axis that will grow.
        let clip = |lengths: Dims| -> Dims {
            let clipped = |(axis, &length): (usize, &u64)| {
                if dense && growing.get(axis) == Some(&true) { length } else { length.min(stored[axis]) }
            };
            lengths.iter().enumerate().map(clipped).collect()
        };
        let chunks = match (dense, self.flags.chunks.first(), self.flags.sparse_chunks.first()) {
            (true, Some(Some(asked)), _) => {
                let asked = self.flags.chunks_of(asked, self.new_array(array, &stored))?;
                let lengths = asked.resolve_named(&array.axes, &stored, &kept.unwrap_or_else(|| stored.clone()));
                Some(clip(lengths.map_err(|error| error.within("--chunks"))?))
            }
            (false, _, Some(&Some(length))) => Some(clip(Dims::from_elem(length, 1))),
            (true, Some(None), _) | (false, _, Some(None)) => None,
            _ if !self.advice.is_empty() => kept.map(clip),
            _ => kept,
        };
        let shards = match chunks.as_ref().filter(|_| format == FormatName::Zarr3) {
            Some(chunks) => {
                self.shards_of(array, like, chunks, &stored, growing).map_err(|error| error.within("--shards"))?
            }
            None => None,
        };
        let codec = given_codec.unwrap_or_else(|| if chunks.is_some() { base.codec.clone() } else { Codec::default() });
        Ok(Layout { format, encoding, chunks, shards, codec, hdf5_page: array.layout.hdf5_page })
    }

    /// An array as a library is asked about it, for `auto`. Values that are no numbers count as eight bytes.
    fn new_array<'s>(&self, array: &Logical, shape: &'s [u64]) -> NewArray<'s> {
        NewArray {
            environment: None,
            format: self.format,
            shape,
            dtype: array.data_type.number().unwrap_or(Dtype::F64),
        }
    }

    /// The shards for these chunks. Those that were not given are fitted to them.
    fn shards_of(
        &self,
        array: &Logical,
        like: Option<&Layout>,
        chunks: &[u64],
        stored: &[u64],
        growing: &[bool],
    ) -> Result<Option<Dims>> {
        let fitted = |shards: &[u64]| {
            shards.iter().zip(chunks).map(|(shard, &chunk)| shard.next_multiple_of(chunk)).collect::<Dims>()
        };
        let dense = self.encoding(array) == Encoding::Dense;
        let chosen = |asked: &Shape| self.flags.shards_of(asked, self.new_array(array, stored), chunks);
        let asked = self.flags.shards.first().map(|asked| asked.as_ref().map_or(Ok(None), chosen)).transpose()?;
        let mut shards = match &asked {
            None => match like.and_then(|like| like.shards.as_ref()) {
                Some(own)
                    if self.advice.is_empty() && like.is_some_and(|like| like.chunks.as_deref() == Some(chunks)) =>
                {
                    return Ok(Some(own.clone()));
                }
                Some(own) => fitted(own),
                None => return Ok(None),
            },
            Some(None) => return Ok(None),
            Some(Some(asked)) if dense => asked.resolve_named(&array.axes, stored, chunks)?,
            Some(Some(asked)) => match asked.exact().filter(|lengths| lengths.len() == 1) {
                Some(elements) => elements,
                // For a sparse layout, a shape stands for as many elements as it holds.
                None => fitted(&[volume(&asked.resolve_named(&array.axes, &array.shape, &[1, 1])?).min(stored[0])]),
            },
        };
        for (axis, length) in shards.iter_mut().enumerate() {
            let may_grow = dense && growing.get(axis) == Some(&true) && length.is_multiple_of(chunks[axis]);
            if *length >= stored[axis] && !may_grow {
                *length = stored[axis].next_multiple_of(chunks[axis]);
            }
        }
        Ok(Some(shards))
    }
}

/// Gives a layout the nearest codec that we can write, if we cannot write its own, and says so.
pub(super) fn make_writable(path: &str, layout: &mut Layout) -> Option<String> {
    if codec::can_write(&layout.codec, layout.format) {
        return None;
    }
    let nearest = crate::plan::nearest_writable(layout);
    let own = std::mem::replace(&mut layout.codec, nearest);
    Some(format!(
        "{}: chunkbench cannot write {own} in {}, so it gets {}; --codec chooses another",
        shown(path),
        layout.format,
        layout.codec
    ))
}
