//! The layouts of a grid: from the flags, from INPUT, and from defaults.

use std::collections::HashMap;

use chunkbench_dataset::layout::{
    ArrayToLayOut, DEFAULT_SPARSE_CHUNK, Flag, LayoutRequest, dividing_shards,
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
use super::memory;
use super::settings::{PlanSettings, choices_of, given_or};
use crate::source_array::ArrayFacts;
use crate::{Error, Result};

const MAX_LAYOUTS: usize = 10_000;

/// A layout in a grid.
#[derive(Clone, Debug)]
pub(crate) struct LayoutChoice {
    pub(crate) layout: Layout,
    /// Whether it is INPUT's own, or stands in for it.
    pub(crate) current: bool,
    /// Why it cannot be written.
    pub(crate) refusal: Option<Error>,
    /// The values that a sparse layout stores.
    pub(crate) stored_values: u64,
    /// The Python environments that read it, if it is what `auto` means in only some. Otherwise it is empty.
    pub(crate) only_for: Vec<String>,
}

/// A chunk of about `values` values, grown along the axes in this order.
fn along(shape: &[u64], mut values: u64, axes: impl Iterator<Item = usize>) -> Dims {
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

/// Whether no flag says anything about layouts, so that a small grid is chosen.
fn is_open(settings: &PlanSettings, array: &ArrayFacts) -> bool {
    settings.layouts.first_flag().is_none()
        && (settings.layouts.formats.is_empty() || array.current.is_none())
}

/// The encodings of the grid. A flag that only one encoding has asks for that encoding.
pub(crate) fn encodings(settings: &PlanSettings, array: &ArrayFacts) -> Vec<Encoding> {
    let own = array.encoding;
    let sparse = if own == Encoding::Dense {
        Encoding::Csr
    } else {
        own
    };
    let implied = match (
        settings.layouts.chunks.is_empty(),
        settings.layouts.sparse_chunks.is_empty(),
    ) {
        (true, true)
            if own != Encoding::Dense && is_open(settings, array) && !settings.in_place =>
        {
            vec![Encoding::Csr, Encoding::Csc]
        }
        (true, true) => vec![own],
        (false, true) => vec![Encoding::Dense],
        (true, false) => vec![sparse],
        (false, false) => vec![Encoding::Dense, sparse],
    };
    given_or(&settings.layouts.encodings, implied)
}

/// Makes the layouts of a grid: every combination of the layout flags, resolved on the array.
struct LayoutGrid<'a> {
    settings: &'a PlanSettings<'a>,
    array: &'a ArrayFacts,
    /// INPUT's layout as we can write it, if there is an INPUT.
    own: Option<Layout>,
    encodings: Vec<Encoding>,
    stored_values: u64,
}

impl LayoutGrid<'_> {
    /// The values in a dense chunk that we choose: a sixteenth of the array, but from 16 KiB to 1 MiB.
    fn default_chunk_values(&self) -> u64 {
        (self.array.bytes(true) / 16).clamp(16 * KIB, MIB) / self.array.dtype.size() as u64
    }

    /// The values of `--chunks`, or the chunks to try without it.
    fn dense_chunks(&self) -> Vec<Flag<Shape>> {
        let shape = &self.array.shape[..];
        let values = self.default_chunk_values();
        let defaults: Vec<Dims> = if !self.settings.layouts.chunks.is_empty() {
            return choices_of(&self.settings.layouts.chunks);
        } else if self.settings.has_script_defaults(self.array) {
            vec![[256, 1024][..].into(), [1024, 1024][..].into()]
        } else if !is_open(self.settings, self.array) {
            return vec![Flag::Absent];
        } else if shape.len() == 1 {
            [values / 8, values, values * 4]
                .map(|values| balanced(shape, values))
                .into()
        } else {
            let axes = 0..shape.len();
            vec![
                balanced(shape, values),
                along(shape, values, axes.clone().rev()),
                along(shape, values, axes),
            ]
        };
        defaults
            .iter()
            .map(|chunks| Flag::Value(chunks[..].into()))
            .collect()
    }

    /// The values of `--sparse-chunks`, or the chunks to try without it.
    fn sparse_chunks(&self) -> Vec<Flag<u64>> {
        if is_open(self.settings, self.array) {
            return vec![
                Flag::Value(DEFAULT_SPARSE_CHUNK / 8),
                Flag::Value(DEFAULT_SPARSE_CHUNK * 2),
            ];
        }
        choices_of(&self.settings.layouts.sparse_chunks)
    }

    /// The values of `--shards` for an encoding. If the grid has sparse layouts, a single length is only for those.
    fn shards(&self, encoding: Encoding) -> Vec<Flag<Shape>> {
        let mut choices = choices_of(&self.settings.layouts.shards);
        if encoding == Encoding::Dense && has_sparse(self.settings, self.array) {
            for shards in &mut choices {
                if shards
                    .value()
                    .and_then(Shape::exact)
                    .is_some_and(|lengths| lengths.len() == 1)
                {
                    *shards = Flag::Keyword;
                }
            }
        }
        choices
    }

    /// A request for each combination of the flags, in one format and one encoding.
    fn requests(&self, format: FormatName, encoding: Encoding) -> Result<Vec<LayoutRequest>> {
        let flags = self.settings.layouts;
        let first = LayoutRequest {
            format: Flag::Value(format),
            encoding: Some(encoding),
            ..LayoutRequest::default()
        };
        let mut requests = combine(&[first], &choices_of(&flags.codecs), |request, codec| {
            request.codec = codec
        })?;
        requests = if encoding == Encoding::Dense {
            combine(&requests, &self.dense_chunks(), |request, chunks| {
                request.chunks = chunks
            })?
        } else {
            combine(&requests, &self.sparse_chunks(), |request, chunks| {
                request.sparse_chunks = chunks
            })?
        };
        if format.features().shards {
            requests = combine(&requests, &self.shards(encoding), |request, shards| {
                request.shards = shards
            })?;
        }
        if format.features().pages {
            requests = combine(
                &requests,
                &choices_of(&flags.hdf5_pages),
                |request, page| request.hdf5_page = page,
            )?;
        }
        Ok(requests)
    }

    /// The array to resolve requests on. Generated data has no layout of its own, so it gets a default one.
    fn subject(&self, format: FormatName, encoding: Encoding) -> ArrayToLayOut {
        if let Some(own) = &self.own {
            return self.array.to_lay_out(own.clone());
        }
        let shape = &self.array.shape[..];
        let chunks = if encoding == Encoding::Dense {
            let shards = self
                .settings
                .layouts
                .shards
                .iter()
                .flatten()
                .filter_map(|shards| shards.clip(shape).ok());
            dividing_shards(
                &balanced(shape, self.default_chunk_values()),
                &shards.collect::<Vec<_>>(),
                shape,
            )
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

    /// The formats of the grid.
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
        given_or(
            &given,
            own.map_or(vec![FormatName::Hdf5, zarr], |own| vec![own]),
        )
    }

    /// Fails if a layout cannot be written. `stored` is the shape that its chunks divide.
    fn check(&self, layout: &Layout, stored: &[u64]) -> Result<()> {
        let (array, sparse) = (self.array, layout.encoding != Encoding::Dense);
        let (cause, fix) = if sparse && array.whole.len() != 2 {
            (
                format!("{} needs an array with two axes", layout.encoding),
                "try --encoding dense",
            )
        } else if sparse && array.shape.iter().any(|&length| length > MAX_LENGTH) {
            let cause = format!(
                "a sparse matrix may have at most {} rows or columns",
                units::count(MAX_LENGTH)
            );
            (cause, "try --encoding dense, or a smaller array")
        } else if layout
            .chunks
            .as_ref()
            .is_some_and(|chunks| volume(&grid_shape(stored, chunks)) > MAX_CHUNKS)
        {
            let cause = format!(
                "{layout} would have over {} chunks",
                units::count(MAX_CHUNKS)
            );
            (cause, "use larger chunks, or a smaller array")
        } else {
            format::check_layout(layout, stored, array.dtype)?;
            let (lines, fix) = (
                if sparse {
                    memory::to_list_lines(&array.shape)
                } else {
                    0
                },
                "use a smaller array",
            );
            host::check_memory(
                "a sparse matrix of this shape",
                lines,
                self.settings.memory_budget,
                fix,
            )?;
            let (needed, budget) = (memory::to_write(layout, array), self.settings.memory_budget);
            let fix = "use smaller chunks, or a smaller array";
            return host::check_memory(format_args!("writing {layout}"), needed, budget, fix);
        };
        Err(Error::invalid(cause).with_fix(fix))
    }

    /// A layout as the grid holds it, with the reason why it cannot be written, if there is one.
    fn choice(&self, layout: Layout) -> LayoutChoice {
        let stored_shape = if layout.encoding == Encoding::Dense {
            self.array.shape.clone()
        } else {
            Dims::from_elem(self.stored_values, 1)
        };
        let refusal = self.check(&layout, &stored_shape).err();
        LayoutChoice {
            layout,
            current: false,
            refusal,
            stored_values: self.stored_values,
            only_for: Vec::new(),
        }
    }

    /// The layout of each combination of the flags, where `auto` is what this environment's libraries choose.
    fn layouts(&self, environment: Option<&Environment>) -> Result<Vec<Layout>> {
        let mut layouts = Vec::new();
        for format in self.formats() {
            for &encoding in &self.encodings {
                let subject = self.subject(format, encoding);
                for request in self.requests(format, encoding)? {
                    layouts.push(
                        self.settings
                            .layouts
                            .resolve(&request, &subject, environment)?,
                    );
                }
                check_count(layouts.len())?;
            }
        }
        Ok(layouts)
    }

    /// Each layout once. With `auto`, each environment reads only the layouts that its own libraries choose.
    fn choices(&self) -> Result<Vec<LayoutChoice>> {
        let mut environments: Vec<Option<&Environment>> = self
            .settings
            .reading
            .environments
            .iter()
            .map(Some)
            .collect();
        if environments.is_empty() || !self.settings.layouts.has_auto() {
            environments = vec![None];
        }
        let mut choices: Vec<LayoutChoice> = Vec::new();
        let mut places = HashMap::new();
        for environment in environments {
            for layout in self.layouts(environment)? {
                let place = *places.entry(layout.clone()).or_insert(choices.len());
                if place == choices.len() {
                    choices.push(self.choice(layout));
                }
                choices[place]
                    .only_for
                    .extend(environment.map(|environment| environment.name.clone()));
            }
        }
        Ok(choices)
    }
}

/// Each request with each value of one flag.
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

/// A note for each flag that no layout of the grid can hold, which would otherwise seem to have been measured.
fn idle_flags(settings: &PlanSettings, choices: &[LayoutChoice]) -> Vec<String> {
    let any = |holds: fn(&Layout) -> bool| choices.iter().any(|choice| holds(&choice.layout));
    let flags = [
        (
            "shards",
            settings.layouts.shards.iter().any(Option::is_some),
            any(|l| l.format.features().shards),
            "--format zarr3",
        ),
        (
            "hdf5-page",
            settings.layouts.hdf5_pages.iter().any(Option::is_some),
            any(|l| l.format.features().pages),
            "--format hdf5",
        ),
        (
            "chunks",
            !settings.layouts.chunks.is_empty(),
            any(|l| l.encoding == Encoding::Dense),
            "--encoding dense",
        ),
        (
            "sparse-chunks",
            !settings.layouts.sparse_chunks.is_empty(),
            any(|l| l.encoding != Encoding::Dense),
            "--encoding csr",
        ),
    ];
    let idle = flags
        .into_iter()
        .filter(|&(_, given, applies, _)| given && !applies);
    idle.map(|(flag, _, _, fix)| format!("--{flag} applies to no layout of this grid; add {fix}"))
        .collect()
}

/// Whether the array or one of its layouts is a sparse matrix.
fn has_sparse(settings: &PlanSettings, array: &ArrayFacts) -> bool {
    let encodings = encodings(settings, array);
    array.whole.len() == 2
        && encodings
            .iter()
            .chain([&array.encoding])
            .any(|&encoding| encoding != Encoding::Dense)
}

/// Whether planning needs [`ArrayFacts::stored_values`], which for a dense array takes a pass over it.
pub(crate) fn needs_stored_values(settings: &PlanSettings, array: &ArrayFacts) -> bool {
    // A matrix that is refused whatever it stores is not worth the pass.
    let may_be_written = array.shape.iter().all(|&length| length <= MAX_LENGTH)
        && memory::to_list_lines(&array.shape) <= settings.memory_budget;
    has_sparse(settings, array) && !settings.in_place && may_be_written
}

/// The layouts to measure, each once. What qualifies the current one is added to `notes`.
pub(super) fn choices(
    settings: &PlanSettings,
    array: &ArrayFacts,
    notes: &mut Vec<String>,
) -> Result<Vec<LayoutChoice>> {
    if let Some(current) = array.current.as_ref().filter(|_| settings.in_place) {
        if let Some(flag) = settings
            .layouts
            .first_flag()
            .or((!settings.layouts.formats.is_empty()).then_some("format"))
        {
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
    let grid = LayoutGrid {
        settings,
        array,
        own: stand_in(array),
        encodings: encodings(settings, array),
        stored_values: array.stored_values.unwrap_or(0),
    };
    let own = grid.own.as_ref();
    let mut choices = grid.choices()?;
    notes.extend(idle_flags(settings, &choices));
    // INPUT's own layout must not hide that nothing of what was asked for can work.
    if let Some(refusal) = choices
        .iter()
        .map(|choice| choice.refusal.clone())
        .collect::<Option<Vec<_>>>()
        .and_then(|all| all.into_iter().next())
    {
        return Err(refusal);
    }

    let (Some(own), Some(current)) = (own, &array.current) else {
        return Ok(choices);
    };
    notes.extend(stand_in_notes(current, &array.extras, own));
    match choices.iter_mut().find(|choice| choice.layout == *own) {
        Some(choice) => (choice.current, choice.only_for) = (true, Vec::new()),
        None => choices.insert(
            0,
            LayoutChoice {
                current: true,
                ..grid.choice(own.clone())
            },
        ),
    }
    Ok(choices)
}
