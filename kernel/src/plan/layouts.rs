//! Chooses the layouts that `run` measures: every combination of the layout flags, and INPUT's own.
//! If no flag was given, it chooses a few defaults.
//!
//! A *layout* is a format, an encoding (dense, CSR or CSC), chunks, shards and a codec. The *grid*
//! is the set of all layouts to measure. A *request* has one value of each flag, and is *resolved*
//! on the array to give a layout. The value `auto` of `--chunks` or `--shards` stands for what a
//! Python library would choose, so it may resolve differently in each Python environment.
//!
//! INPUT is the dataset that the user names on the command line. Without an INPUT, we *generate*
//! the array's values. The *Dask chunk grid script* is a benchmark script whose flags `run` also
//! takes. A run that imitates that script gets the script's default chunks.

use std::collections::HashMap;

use chunkbench_dataset::layout::{
    ArrayToLayOut, DEFAULT_SPARSE_CHUNK, LayoutFlag, LayoutRequest, dividing_shards,
};
use chunkbench_dataset::python::Environment;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{balanced, grid_shape};
use chunkbench_model::layout::{Encoding, Layout, MAX_CHUNKS};
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::units::{self, KIB, MIB};
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::{format, host};

use super::current::{stand_in, stand_in_notes};
use super::encodings::{encodings, has_sparse};
use super::memory;
use super::settings::{PlanSettings, flag_values, given_or};
use crate::measured_array::ArrayFacts;
use crate::{Error, Result};

/// The most layouts in one grid.
const MAX_LAYOUTS: usize = 10_000;

/// A layout to measure, with what planning found out about it.
#[derive(Clone, Debug)]
pub(crate) struct LayoutChoice {
    pub(crate) layout: Layout,
    /// Whether this is INPUT's own layout. If we cannot write that layout, the most similar one
    /// that we can write is marked in its place.
    pub(crate) current: bool,
    /// Why the layout cannot be written, if it cannot.
    pub(crate) refusal: Option<Error>,
    /// How many values a sparse layout stores.
    pub(crate) stored_values: u64,
    /// The names of the Python environments in which `auto` resolved to this layout. Only those
    /// environments read it. An empty list means that all do.
    pub(crate) only_for: Vec<String>,
}

/// Returns a chunk of about `values` values that is as long as possible along the first of `axes`,
/// then along the next, and so on. A length short of the array's is a power of two.
///
/// For example, 1,000 values in the shape 500x300, along the axes 1 and then 0, give 2x300.
fn chunk_along(shape: &[u64], mut values: u64, axes: impl Iterator<Item = usize>) -> Dims {
    let mut chunk = Dims::from_elem(1, shape.len());
    for axis in axes {
        chunk[axis] = if values >= shape[axis] {
            shape[axis]
        } else {
            1 << values.ilog2()
        };
        values = (values / chunk[axis]).max(1);
    }
    chunk
}

/// Makes the layouts of a grid: every combination of the layout flags, resolved on the array.
struct LayoutGrid<'a> {
    settings: &'a PlanSettings<'a>,
    array: &'a ArrayFacts,
    /// INPUT's layout, or the most similar one that we can write. `None` for generated data.
    own: Option<Layout>,
    /// The encodings to measure.
    encodings: Vec<Encoding>,
    /// How many values a sparse layout of the array stores.
    stored_values: u64,
}

impl<'a> LayoutGrid<'a> {
    fn new(settings: &'a PlanSettings<'a>, array: &'a ArrayFacts) -> Self {
        Self {
            settings,
            array,
            own: stand_in(array),
            encodings: encodings(settings, array),
            stored_values: array.stored_values.unwrap_or(0),
        }
    }

    /// Returns how many values a default dense chunk has: a sixteenth of the array, but from 16 KiB
    /// to 1 MiB.
    fn default_chunk_values(&self) -> u64 {
        let as_dense = true;
        let chunk_bytes = (self.array.bytes(as_dense) / 16).clamp(16 * KIB, MIB);
        chunk_bytes / self.array.dtype.size() as u64
    }

    /// Returns the values of `--chunks`, or the chunks to try without it.
    ///
    /// If the user left all layouts to us, three chunks are tried. For an array with one axis, they
    /// differ in size. Otherwise they differ in shape: one is balanced over all axes, one is long
    /// on the last axis, and one is long on the first. If the user gave other layout flags, the
    /// array keeps its own chunks, which `LayoutFlag::Absent` means.
    fn dense_chunks(&self) -> Vec<LayoutFlag<Shape>> {
        if !self.settings.layouts.chunks.is_empty() {
            return flag_values(&self.settings.layouts.chunks);
        }
        let shape = &self.array.shape[..];
        let values = self.default_chunk_values();
        let defaults: Vec<Dims> = if self.settings.has_script_defaults(self.array) {
            vec![[256, 1024][..].into(), [1024, 1024][..].into()]
        } else if !self.settings.uses_default_grid(self.array) {
            return vec![LayoutFlag::Absent];
        } else if shape.len() == 1 {
            [values / 8, values, values * 4]
                .map(|values| balanced(shape, values))
                .into()
        } else {
            let axes = 0..shape.len();
            vec![
                balanced(shape, values),
                chunk_along(shape, values, axes.clone().rev()),
                chunk_along(shape, values, axes),
            ]
        };
        defaults
            .iter()
            .map(|chunks| LayoutFlag::Value(chunks[..].into()))
            .collect()
    }

    /// Returns the values of `--sparse-chunks`, each a number of stored values in a chunk. If the
    /// user left all layouts to us, one chunk smaller than the default and one larger are tried.
    fn sparse_chunks(&self) -> Vec<LayoutFlag<u64>> {
        if self.settings.uses_default_grid(self.array) {
            return vec![
                LayoutFlag::Value(DEFAULT_SPARSE_CHUNK / 8),
                LayoutFlag::Value(DEFAULT_SPARSE_CHUNK * 2),
            ];
        }
        flag_values(&self.settings.layouts.sparse_chunks)
    }

    /// Returns the values of `--shards` for an encoding.
    ///
    /// A sparse matrix is stored as lists, so its shards have a single length. If the grid has
    /// sparse layouts, such a value is therefore meant for them, and for dense layouts it becomes
    /// `none`.
    fn shards(&self, encoding: Encoding) -> Vec<LayoutFlag<Shape>> {
        let mut choices = flag_values(&self.settings.layouts.shards);
        if encoding == Encoding::Dense && has_sparse(self.settings, self.array) {
            for shards in &mut choices {
                let lengths = shards.value().and_then(Shape::exact);
                if lengths.is_some_and(|lengths| lengths.len() == 1) {
                    // The keyword of `--shards` is `none`.
                    *shards = LayoutFlag::Keyword;
                }
            }
        }
        choices
    }

    /// Returns a request for each combination of the flags, in one format and one encoding.
    fn requests(&self, format: FormatName, encoding: Encoding) -> Result<Vec<LayoutRequest>> {
        let flags = self.settings.layouts;
        let first = LayoutRequest {
            format: LayoutFlag::Value(format),
            encoding: Some(encoding),
            ..LayoutRequest::default()
        };
        let mut requests = combine(&[first], &flag_values(&flags.codecs), |request, codec| {
            request.codec = codec;
        })?;
        requests = if encoding == Encoding::Dense {
            combine(&requests, &self.dense_chunks(), |request, chunks| {
                request.chunks = chunks;
            })?
        } else {
            combine(&requests, &self.sparse_chunks(), |request, chunks| {
                request.sparse_chunks = chunks;
            })?
        };
        if format.features().shards {
            requests = combine(&requests, &self.shards(encoding), |request, shards| {
                request.shards = shards;
            })?;
        }
        if format.features().pages {
            requests = combine(
                &requests,
                &flag_values(&flags.hdf5_pages),
                |request, page| request.hdf5_page = page,
            )?;
        }
        Ok(requests)
    }

    /// Returns the description of the array that requests are resolved on. It includes a layout,
    /// which supplies every setting that a request leaves out. That is INPUT's layout, or for
    /// generated data a default layout in this format and encoding.
    fn array_to_lay_out(&self, format: FormatName, encoding: Encoding) -> ArrayToLayOut {
        if let Some(own) = &self.own {
            return self.array.to_lay_out(own.clone());
        }
        let shape = &self.array.shape[..];
        let chunks = if encoding == Encoding::Dense {
            // The default chunks must divide every shape that `--shards` was given.
            let given = self.settings.layouts.shards.iter().flatten();
            let shards: Vec<_> = given.filter_map(|shards| shards.clip(shape).ok()).collect();
            let chunks = balanced(shape, self.default_chunk_values());
            dividing_shards(&chunks, &shards, shape)
        } else {
            Dims::from_elem(self.stored_values.clamp(1, DEFAULT_SPARSE_CHUNK), 1)
        };
        let codec = format::writer(format).default_codec();
        self.array.to_lay_out(Layout {
            format,
            encoding,
            chunks: Some(chunks),
            shards: None,
            codec,
            hdf5_page: None,
        })
    }

    /// Returns the formats of the grid. The default is INPUT's, or for generated data HDF5 and
    /// Zarr.
    fn formats(&self) -> Vec<FormatName> {
        let own = self.own.as_ref().map(|own| own.format);
        let zarr = self.settings.layouts.first_request().zarr_version(own);
        let given: Vec<FormatName> = self
            .settings
            .layouts
            .formats
            .iter()
            .map(|format| format.unwrap_or(zarr))
            .collect();
        let default = match own {
            Some(own) => vec![own],
            None => vec![FormatName::Hdf5, zarr],
        };
        given_or(&given, default)
    }

    /// Fails if a layout cannot be written. `stored` is the shape that its chunks divide, which for
    /// a sparse matrix is that of its list of values.
    fn check_writable(&self, layout: &Layout, stored: &[u64]) -> Result<()> {
        let array = self.array;
        let budget = self.settings.memory_budget;
        let is_sparse = layout.encoding != Encoding::Dense;
        if is_sparse && array.whole.len() != 2 {
            let cause = format!("{} needs an array with two axes", layout.encoding);
            return Err(Error::invalid(cause).with_fix("try --encoding dense"));
        }
        if is_sparse && array.shape.iter().any(|&length| length > MAX_LENGTH) {
            let cause = format!(
                "a sparse matrix may have at most {} rows or columns",
                units::count(MAX_LENGTH)
            );
            return Err(Error::invalid(cause).with_fix("try --encoding dense, or a smaller array"));
        }
        if let Some(chunks) = &layout.chunks
            && volume(&grid_shape(stored, chunks)) > MAX_CHUNKS
        {
            let cause = format!(
                "{layout} would have over {} chunks",
                units::count(MAX_CHUNKS)
            );
            return Err(Error::invalid(cause).with_fix("use larger chunks, or a smaller array"));
        }
        format::check_layout(layout, stored, array.dtype)?;
        if is_sparse {
            let needed = memory::line_offsets_bytes(&array.shape);
            let fix = "use a smaller array";
            host::check_memory("a sparse matrix of this shape", needed, budget, fix)?;
        }
        let needed = memory::writing_bytes(layout, array);
        let fix = "use smaller chunks, or a smaller array";
        host::check_memory(format_args!("writing {layout}"), needed, budget, fix)
    }

    /// Wraps a layout in a [`LayoutChoice`], which has a refusal if the layout cannot be written.
    fn choice(&self, layout: Layout) -> LayoutChoice {
        let stored_shape = if layout.encoding == Encoding::Dense {
            self.array.shape.clone()
        } else {
            Dims::from_elem(self.stored_values, 1)
        };
        let refusal = self.check_writable(&layout, &stored_shape).err();
        LayoutChoice {
            layout,
            current: false,
            refusal,
            stored_values: self.stored_values,
            only_for: Vec::new(),
        }
    }

    /// Returns each combination of the flags, with the layout that it gives. `auto` stands for what
    /// the libraries of this Python environment choose.
    fn layouts(&self, environment: Option<&Environment>) -> Result<Vec<(LayoutRequest, Layout)>> {
        let mut layouts = Vec::new();
        for format in self.formats() {
            for &encoding in &self.encodings {
                let array = self.array_to_lay_out(format, encoding);
                for request in self.requests(format, encoding)? {
                    let layout = self
                        .settings
                        .layouts
                        .resolve(&request, &array, environment)?;
                    layouts.push((request, layout));
                }
                check_count(layouts.len())?;
            }
        }
        Ok(layouts)
    }

    /// Returns each distinct layout of the flags once, with any reason why it cannot be written.
    ///
    /// If a flag is `auto`, the flags are resolved once for each Python environment. Each layout
    /// then records the environments that chose it, since only those will read it.
    fn choices(&self) -> Result<Vec<LayoutChoice>> {
        let mut environments: Vec<Option<&Environment>> = self
            .settings
            .reading
            .environments
            .iter()
            .map(Some)
            .collect();
        if environments.is_empty() || !self.settings.layouts.has_auto() {
            // The layouts do not depend on an environment, so they are resolved once.
            environments = vec![None];
        }
        let mut choices: Vec<LayoutChoice> = Vec::new();
        let mut indexes = HashMap::new();
        for environment in environments {
            for (_, layout) in self.layouts(environment)? {
                let index = *indexes.entry(layout.clone()).or_insert(choices.len());
                let is_new = index == choices.len();
                if is_new {
                    choices.push(self.choice(layout));
                }
                if let Some(environment) = environment {
                    choices[index].only_for.push(environment.name.clone());
                }
            }
        }
        Ok(choices)
    }
}

/// Combines each request with each value of one flag, which `set` puts into a request.
fn combine<T: Clone>(
    requests: &[LayoutRequest],
    values: &[T],
    set: fn(&mut LayoutRequest, T),
) -> Result<Vec<LayoutRequest>> {
    check_count(requests.len() * values.len())?;
    let mut combined = Vec::new();
    for request in requests {
        for value in values {
            let mut request = request.clone();
            set(&mut request, value.clone());
            combined.push(request);
        }
    }
    Ok(combined)
}

/// Fails if a grid of this many layouts is too large.
fn check_count(layouts: usize) -> Result<()> {
    if layouts > MAX_LAYOUTS {
        let cause = format!(
            "the grid has more than {} layouts",
            units::count(MAX_LAYOUTS as u64)
        );
        return Err(
            Error::invalid(cause).with_fix("give fewer values, or let `chunkbench tune` search")
        );
    }
    Ok(())
}

/// Returns a note for each flag that applies to no layout of the grid. Without the note, the user
/// would think that the flag's effect had been measured.
fn unused_flag_notes(settings: &PlanSettings, choices: &[LayoutChoice]) -> Vec<String> {
    let flags = settings.layouts;
    let layouts = || choices.iter().map(|choice| &choice.layout);
    let mut notes = Vec::new();
    let mut note = |flag: &str, fix: &str| {
        notes.push(format!(
            "--{flag} applies to no layout of this grid; add {fix}"
        ));
    };
    let has_shards = layouts().any(|layout| layout.format.features().shards);
    if flags.shards.iter().any(Option::is_some) && !has_shards {
        note("shards", "--format zarr3");
    }
    let has_pages = layouts().any(|layout| layout.format.features().pages);
    if flags.hdf5_pages.iter().any(Option::is_some) && !has_pages {
        note("hdf5-page", "--format hdf5");
    }
    let is_dense = |layout: &Layout| layout.encoding == Encoding::Dense;
    if !flags.chunks.is_empty() && !layouts().any(is_dense) {
        note("chunks", "--encoding dense");
    }
    if !flags.sparse_chunks.is_empty() && layouts().all(is_dense) {
        note("sparse-chunks", "--encoding csr");
    }
    notes
}

/// Returns each combination of the layout flags as a request for `apply`, with the layout that it
/// gives to `array`.
pub(crate) fn layout_requests(
    settings: &PlanSettings,
    array: &ArrayFacts,
) -> Result<Vec<(LayoutRequest, Layout)>> {
    LayoutGrid::new(settings, array).layouts(settings.reading.environments.first())
}

/// Returns the layouts to measure, each once: those of the flags, and INPUT's own for comparison.
/// With `--in-place`, INPUT's own is the only one. Caveats about the layouts are added to `notes`.
///
/// Fails if `--in-place` comes with a layout flag, if the grid is too large, or if none of the
/// layouts that were asked for can be written.
pub(super) fn choices(
    settings: &PlanSettings,
    array: &ArrayFacts,
    notes: &mut Vec<String>,
) -> Result<Vec<LayoutChoice>> {
    if settings.in_place
        && let Some(current) = &array.current
    {
        let mut given = settings.layouts.first_flag();
        if given.is_none() && !settings.layouts.formats.is_empty() {
            given = Some("format");
        }
        if let Some(flag) = given {
            return Err(Error::invalid(format!(
                "--in-place writes nothing, so --{flag} cannot apply"
            ))
            .with_fix("leave out one of the two"));
        }
        return Ok(vec![LayoutChoice {
            layout: current.clone(),
            current: true,
            refusal: None,
            stored_values: 0,
            only_for: Vec::new(),
        }]);
    }
    let grid = LayoutGrid::new(settings, array);
    let own = grid.own.as_ref();
    let mut choices = grid.choices()?;
    notes.extend(unused_flag_notes(settings, &choices));
    // If no layout that was asked for can be written, the run must fail. This is checked before
    // INPUT's own layout is added, since the run would otherwise succeed with that layout alone.
    let all_are_refused = choices.iter().all(|choice| choice.refusal.is_some());
    if all_are_refused
        && let Some(refusal) = choices.first().and_then(|first| first.refusal.clone())
    {
        return Err(refusal);
    }

    let (Some(own), Some(current)) = (own, &array.current) else {
        return Ok(choices);
    };
    notes.extend(stand_in_notes(current, &array.extras, own));
    if let Some(choice) = choices.iter_mut().find(|choice| choice.layout == *own) {
        choice.current = true;
        choice.only_for.clear();
    } else {
        let mut choice = grid.choice(own.clone());
        choice.current = true;
        choices.insert(0, choice);
    }
    Ok(choices)
}
