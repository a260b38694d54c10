//! The layouts of a grid: from the flags, from INPUT, and from defaults.

use std::collections::HashSet;

use chunkbench_model::codec::Codec;
use chunkbench_model::grid::{balanced, grid_shape};
use chunkbench_model::layout::{Encoding, FormatName, Layout, MAX_CHUNKS};
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::units::{self, KIB, MIB};
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::{codec, format, host};

use super::current::{clip, clip_shards, stand_in, stand_in_notes};
use super::memory;
use super::settings::{LayoutSettings, PlanSettings, given_or};
use crate::reader::{Environment, NewArray};
use crate::source_array::ArrayFacts;
use crate::{Error, Result};

const MAX_LAYOUTS: usize = 10_000;
const DEFAULT_SPARSE_CHUNK: u64 = 1 << 16;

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
        chunk[axis] = if values >= shape[axis] { shape[axis] } else { 1 << values.ilog2() };
        values = (values / chunk[axis]).max(1);
    }
    chunk
}

/// Whether no flag says anything about layouts, so that a small grid is chosen.
fn is_open(settings: &PlanSettings, array: &ArrayFacts) -> bool {
    settings.layouts.first_flag().is_none() && (settings.layouts.formats.is_empty() || array.current.is_none())
}

/// The encodings of the grid. A flag that only one encoding has asks for that encoding.
pub(crate) fn encodings(settings: &PlanSettings, array: &ArrayFacts) -> Vec<Encoding> {
    let own = array.encoding;
    let sparse = if own == Encoding::Dense { Encoding::Csr } else { own };
    let implied = match (settings.layouts.chunks.is_empty(), settings.layouts.sparse_chunks.is_empty()) {
        (true, true) if own != Encoding::Dense && is_open(settings, array) && !settings.in_place => {
            vec![Encoding::Csr, Encoding::Csc]
        }
        (true, true) => vec![own],
        (false, true) => vec![Encoding::Dense],
        (true, false) => vec![sparse],
        (false, false) => vec![Encoding::Dense, sparse],
    };
    given_or(&settings.layouts.encodings, implied)
}

/// The chunks that a shape asks for: clipped to the array, unless they are those of the current layout.
pub(super) fn chunk_lengths(asked: &Shape, shape: &[u64], current: Option<&Layout>) -> Result<Dims> {
    let lengths = asked.resolve(shape)?;
    if current.is_some_and(|own| own.chunks.as_ref() == Some(&lengths)) { Ok(lengths) } else { asked.clip(shape) }
}

struct Builder<'a> {
    settings: &'a PlanSettings<'a>,
    array: &'a ArrayFacts,
    own: Option<Layout>,
    /// The environment whose libraries say what `auto` means.
    environment: Option<&'a Environment>,
    stored_values: u64,
}

impl Builder<'_> {
    /// The shape that an encoding's chunks divide.
    fn stored(&self, encoding: Encoding) -> Dims {
        if encoding == Encoding::Dense { self.array.shape.clone() } else { Dims::from_elem(self.stored_values, 1) }
    }

    fn new_array<'s>(&'s self, format: FormatName, shape: &'s [u64]) -> NewArray<'s> {
        NewArray { environment: self.environment, format, shape, dtype: self.array.dtype }
    }

    /// INPUT's layout, if it has chunks of the same kind as this encoding's.
    fn own_like(&self, encoding: Encoding) -> Option<&Layout> {
        self.own.as_ref().filter(|own| (own.encoding == Encoding::Dense) == (encoding == Encoding::Dense))
    }

    fn chunks(&self, format: FormatName, encoding: Encoding, codec: Option<&Codec>) -> Result<Vec<Option<Dims>>> {
        let (settings, shape) = (self.settings, &self.array.shape[..]);
        let dense = encoding == Encoding::Dense;
        if dense && !settings.layouts.chunks.is_empty() {
            let lengths = |asked: &Shape| {
                let asked = settings.layouts.chunks_of(asked, self.new_array(format, &self.array.whole));
                asked
                    .and_then(|asked| chunk_lengths(&asked, shape, self.own.as_ref()))
                    .map_err(|e| e.within("--chunks"))
            };
            return settings.layouts.chunks.iter().map(|asked| asked.as_ref().map(lengths).transpose()).collect();
        }
        let sparse = |lengths: &[Option<u64>]| {
            lengths.iter().map(|length| length.map(|length| Dims::from_elem(length, 1))).collect()
        };
        let values = (self.array.bytes(true) / 16).clamp(16 * KIB, MIB) / self.array.dtype.size() as u64;
        let can_be_contiguous = format == FormatName::Hdf5 && codec.is_none_or(Codec::is_none);
        let own = self
            .own_like(encoding)
            .map(|own| own.chunks.clone())
            .filter(|chunks| chunks.is_some() || can_be_contiguous);
        Ok(match own {
            _ if !dense && !settings.layouts.sparse_chunks.is_empty() => sparse(&settings.layouts.sparse_chunks),
            _ if dense && settings.has_script_defaults(self.array) => {
                vec![Some([256, 1024][..].into()), Some([1024, 1024][..].into())]
            }
            _ if is_open(settings, self.array) && !dense => {
                sparse(&[Some(DEFAULT_SPARSE_CHUNK / 8), Some(DEFAULT_SPARSE_CHUNK * 2)])
            }
            _ if is_open(settings, self.array) && shape.len() == 1 => {
                [values / 8, values, values * 4].map(|values| Some(balanced(shape, values))).into()
            }
            _ if is_open(settings, self.array) => {
                let axes = 0..shape.len();
                [balanced(shape, values), along(shape, values, axes.clone().rev()), along(shape, values, axes)]
                    .map(Some)
                    .into()
            }
            Some(own) => vec![own],
            None if dense => vec![Some(self.dividing_shards(balanced(shape, values)))],
            None => sparse(&[Some(DEFAULT_SPARSE_CHUNK)]),
        })
    }

    /// The nearest chunk that divides all shards of the grid, for when the choice of chunks is ours.
    fn dividing_shards(&self, mut chunk: Dims) -> Dims {
        let shape = &self.array.shape[..];
        let shards: Vec<Dims> =
            self.settings.layouts.shards.iter().flatten().filter_map(|shards| shards.clip(shape).ok()).collect();
        for (axis, length) in chunk.iter_mut().enumerate() {
            // A shard that covers its axis is fitted to the chunk instead.
            let cutting: Vec<u64> = shards.iter().map(|shard| shard[axis]).filter(|&len| len < shape[axis]).collect();
            let Some(&least) = cutting.iter().min() else { continue };
            let wanted = (*length).min(least);
            let divides = |candidate: &u64| cutting.iter().all(|shard| shard.is_multiple_of(*candidate));
            *length = (wanted.div_ceil(4)..=wanted).rev().find(divides).unwrap_or(least);
        }
        chunk
    }

    /// The shards for these chunks. One that cannot apply to the encoding is left out.
    fn shards(
        &self,
        format: FormatName,
        encoding: Encoding,
        chunks: Option<&Dims>,
        mixed: bool,
    ) -> Result<Vec<Option<Dims>>> {
        let shape = &self.array.shape[..];
        let Some(chunks) = chunks.filter(|_| format == FormatName::Zarr3) else { return Ok(vec![None]) };
        let fitted =
            |shards: &[u64]| shards.iter().zip(chunks).map(|(shard, &chunk)| shard.next_multiple_of(chunk)).collect();
        if self.settings.layouts.shards.is_empty() {
            return Ok(vec![self.own_like(encoding).and_then(|own| own.shards.as_deref()).map(fitted)]);
        }
        let resolve = |shards: &Shape| match (encoding, shards.exact().filter(|lengths| lengths.len() == 1)) {
            (Encoding::Dense, Some(_)) if mixed => Ok(None),
            (Encoding::Dense, _) => shards.or_unnamed(chunks).resolve(shape).map(Some),
            (_, Some(elements)) => Ok(Some(elements)),
            // For a sparse layout, a shape stands for as many elements as it holds.
            (_, None) => {
                shards.resolve(shape).map(|lengths| Some(fitted(&[volume(&lengths).min(self.stored_values.max(1))])))
            }
        };
        let (flags, whole) = (
            self.settings.layouts,
            if encoding == Encoding::Dense { self.array.whole.clone() } else { self.stored(encoding) },
        );
        let lengths = |asked: &Shape| {
            flags.shards_of(asked, self.new_array(format, &whole), chunks)?.as_ref().map_or(Ok(None), resolve)
        };
        flags
            .shards
            .iter()
            .map(|shards| shards.as_ref().map_or(Ok(None), lengths).map_err(|e| e.within("--shards")))
            .collect()
    }

    /// Fails if a layout cannot be written. `stored` is the shape that its chunks divide.
    fn check(&self, layout: &Layout, stored: &[u64]) -> Result<()> {
        let (array, sparse) = (self.array, layout.encoding != Encoding::Dense);
        let (cause, fix) = if sparse && array.whole.len() != 2 {
            (format!("{} needs an array with two axes", layout.encoding), "try --encoding dense")
        } else if sparse && array.shape.iter().any(|&length| length > MAX_LENGTH) {
            let cause = format!("a sparse matrix may have at most {} rows or columns", units::count(MAX_LENGTH));
            (cause, "try --encoding dense, or a smaller array")
        } else if layout.chunks.as_ref().is_some_and(|chunks| volume(&grid_shape(stored, chunks)) > MAX_CHUNKS) {
            let cause = format!("{layout} would have over {} chunks", units::count(MAX_CHUNKS));
            (cause, "use larger chunks, or a smaller array")
        } else {
            format::check_layout(layout, stored, array.dtype)?;
            let (lines, fix) = (if sparse { memory::to_list_lines(&array.shape) } else { 0 }, "use a smaller array");
            host::check_memory("a sparse matrix of this shape", lines, self.settings.memory_budget, fix)?;
            let (needed, budget) = (memory::to_write(layout, array), self.settings.memory_budget);
            let fix = "use smaller chunks, or a smaller array";
            return host::check_memory(format_args!("writing {layout}"), needed, budget, fix);
        };
        Err(Error::invalid(cause).with_fix(fix))
    }

    fn choice(&self, layout: Layout) -> LayoutChoice {
        let stored = self.stored(layout.encoding);
        // A layout that keeps INPUT's chunks or shards keeps their padding too.
        let layout = match self.own_like(layout.encoding).filter(|own| own.chunks == layout.chunks) {
            Some(own) if own.shards == layout.shards => layout,
            Some(_) => clip_shards(layout, &stored),
            None => clip(layout, &stored),
        };
        let refusal = self.check(&layout, &stored).err();
        LayoutChoice { layout, current: false, refusal, stored_values: self.stored_values, only_for: Vec::new() }
    }

    /// Every combination of the axes, with those merged that come out equal.
    fn product(&self, encodings: &[Encoding], mixed: bool) -> Result<Vec<LayoutChoice>> {
        let (settings, own) = (self.settings, self.own.as_ref());
        let formats = given_or(
            &settings.layouts.formats,
            own.map_or(vec![Some(FormatName::Hdf5), None], |own| vec![Some(own.format)]),
        );
        let formats =
            formats.into_iter().map(|format| format.or(settings.layouts.zarr_format).unwrap_or(FormatName::Zarr3));
        let mut choices = Vec::new();
        for (format, &encoding) in formats.flat_map(|format| encodings.iter().map(move |encoding| (format, encoding))) {
            let codecs = settings
                .layouts
                .codecs
                .iter()
                .map(|codec| Some(codec.clone().unwrap_or_else(|| format::writer(format).default_codec())));
            let pages = if format == FormatName::Hdf5 {
                given_or(&settings.layouts.hdf5_pages, [own.and_then(|own| own.hdf5_page)])
            } else {
                vec![None]
            };
            for codec in given_or(&codecs.collect::<Vec<_>>(), [None]) {
                for chunks in self.chunks(format, encoding, codec.as_ref())? {
                    let kept = own
                        .map(|own| own.codec.clone())
                        .filter(|codec| codec::can_write(codec, format) && chunks.is_some());
                    let codec = codec.clone().or(kept).unwrap_or_else(|| format::writer(format).default_codec());
                    for shards in self.shards(format, encoding, chunks.as_ref(), mixed)? {
                        choices.extend(pages.iter().map(|&hdf5_page| {
                            let (chunks, shards, codec) = (chunks.clone(), shards.clone(), codec.clone());
                            self.choice(Layout { format, encoding, chunks, shards, codec, hdf5_page })
                        }));
                        if choices.len() > MAX_LAYOUTS {
                            let cause = format!("the grid has more than {} layouts", units::count(MAX_LAYOUTS as u64));
                            return Err(
                                Error::invalid(cause).with_fix("give fewer values, or let `chunkbench tune` search")
                            );
                        }
                    }
                }
            }
        }
        let mut seen = HashSet::new();
        choices.retain(|choice| seen.insert(choice.layout.clone()));
        Ok(choices)
    }

    /// The product with `auto` in it. Each environment reads what its own libraries choose, and not what another's do.
    fn as_each_library_chooses(&self, encodings: &[Encoding], mixed: bool) -> Result<Vec<LayoutChoice>> {
        let (flags, given) = (self.settings.layouts, &self.settings.reading.environments);
        // The chunks that zarr-python chooses depend on the shards, so those are taken one at a time.
        let is_apart = flags.chunks.contains(&Some(Shape::AUTO)) && !flags.shards.is_empty();
        let shards: Vec<_> = if is_apart { flags.shards.chunks(1).collect() } else { vec![&flags.shards[..]] };
        let mut all: Vec<LayoutChoice> = Vec::new();
        for environment in given_or(&given.iter().map(Some).collect::<Vec<_>>(), [None]) {
            for shards in &shards {
                let layouts = &LayoutSettings { shards: shards.to_vec(), ..flags.clone() };
                let settings = &PlanSettings { layouts, ..*self.settings };
                for choice in
                    (Builder { settings, environment, own: self.own.clone(), ..*self }).product(encodings, mixed)?
                {
                    let place = all.iter().position(|known| known.layout == choice.layout).unwrap_or(all.len());
                    all.extend((place == all.len()).then_some(choice));
                    all[place].only_for.extend(environment.map(|environment| environment.name.clone()));
                }
            }
        }
        Ok(all)
    }
}

/// A note for each flag that no layout of the grid can hold, which would otherwise seem to have been measured.
fn idle_flags(settings: &PlanSettings, choices: &[LayoutChoice]) -> Vec<String> {
    let any = |holds: fn(&Layout) -> bool| choices.iter().any(|choice| holds(&choice.layout));
    let flags = [
        (
            "shards",
            settings.layouts.shards.iter().any(Option::is_some),
            any(|l| l.format == FormatName::Zarr3),
            "--format zarr3",
        ),
        (
            "hdf5-page",
            settings.layouts.hdf5_pages.iter().any(Option::is_some),
            any(|l| l.format == FormatName::Hdf5),
            "--format hdf5",
        ),
        ("chunks", !settings.layouts.chunks.is_empty(), any(|l| l.encoding == Encoding::Dense), "--encoding dense"),
        (
            "sparse-chunks",
            !settings.layouts.sparse_chunks.is_empty(),
            any(|l| l.encoding != Encoding::Dense),
            "--encoding csr",
        ),
    ];
    let idle = flags.into_iter().filter(|&(_, given, applies, _)| given && !applies);
    idle.map(|(flag, _, _, fix)| format!("--{flag} applies to no layout of this grid; add {fix}")).collect()
}

/// Whether the array or one of its layouts is a sparse matrix.
fn has_sparse(settings: &PlanSettings, array: &ArrayFacts) -> bool {
    let encodings = encodings(settings, array);
    array.whole.len() == 2 && encodings.iter().chain([&array.encoding]).any(|&encoding| encoding != Encoding::Dense)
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
        if let Some(flag) = settings.layouts.first_flag().or((!settings.layouts.formats.is_empty()).then_some("format"))
        {
            return Err(Error::invalid(format!("--in-place writes nothing, so --{flag} cannot apply"))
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
    let encodings = encodings(settings, array);
    let any_sparse = has_sparse(settings, array);
    let stored_values = array.stored_values.unwrap_or(0);
    let builder = Builder { settings, array, own: stand_in(array), environment: None, stored_values };
    let own = builder.own.as_ref();

    let mut choices = if settings.layouts.has_auto() {
        builder.as_each_library_chooses(&encodings, any_sparse)
    } else {
        builder.product(&encodings, any_sparse)
    }?;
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

    let (Some(own), Some(current)) = (own, &array.current) else { return Ok(choices) };
    notes.extend(stand_in_notes(current, &array.extras, own));
    match choices.iter_mut().find(|choice| choice.layout == *own) {
        Some(choice) => (choice.current, choice.only_for) = (true, Vec::new()),
        None => choices.insert(0, LayoutChoice { current: true, ..builder.choice(own.clone()) }),
    }
    Ok(choices)
}
