//! The layouts of a grid: from the flags, from INPUT, and from defaults.

use std::collections::HashSet;

use chunkbench_model::grid::grid_shape;
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::units::{self, KIB, MIB};

use super::{or, script_defaults};
use crate::spec::Spec;
use crate::subject::{Current, Subject};
use crate::workspace::Workspace;
use crate::{Error, Result};
use chunkbench_model::codec::Codec;
use chunkbench_model::layout::{Encoding, FormatName, Layout, MAX_CHUNKS};

const MAX_LAYOUTS: usize = 10_000;
const DEFAULT_SPARSE_CHUNK: u64 = 1 << 16;
const LAYOUT_FLAGS: [&str; 6] = ["chunks", "shards", "codec", "encoding", "sparse-chunks", "hdf5-page"];

/// A layout in a grid.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub(crate) layout: Layout,
    /// Whether it is INPUT's own, or stands in for it.
    pub(crate) current: bool,
    /// Why it cannot be written.
    pub(crate) refusal: Option<Error>,
    /// The values that a sparse layout stores.
    pub(crate) stored_values: u64,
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

/// A chunk of at most `values` values, with about as many chunks along each axis.
pub(crate) fn balanced(shape: &[u64], values: u64) -> Dims {
    let mut chunk = Dims::from(shape);
    while volume(&chunk) > values.max(1) {
        let least_cut = |a: &usize, b: &usize| {
            (chunk[*a] as f64 / shape[*a] as f64).total_cmp(&(chunk[*b] as f64 / shape[*b] as f64))
        };
        let axis = (0..shape.len()).rev().filter(|&axis| chunk[axis] > 1).max_by(least_cut).unwrap_or(0);
        chunk[axis] = chunk[axis].next_power_of_two() / 2;
    }
    chunk
}

/// Whether no flag says anything about layouts, so that a small grid is chosen.
fn is_open(spec: &Spec, subject: &Subject) -> bool {
    LAYOUT_FLAGS.iter().all(|flag| spec.given(flag).is_empty())
        && (spec.formats.is_empty() || subject.current.is_none())
}

/// The encodings of the grid. A flag that only one encoding has asks for that encoding.
pub(crate) fn encodings(spec: &Spec, subject: &Subject) -> Vec<Encoding> {
    let own = subject.encoding();
    let sparse = if own == Encoding::Dense { Encoding::Csr } else { own };
    let implied = match (spec.chunks.is_empty(), spec.sparse_chunks.is_empty()) {
        (true, true) if own != Encoding::Dense && is_open(spec, subject) && !spec.in_place => {
            vec![Encoding::Csr, Encoding::Csc]
        }
        (true, true) => vec![own],
        (false, true) => vec![Encoding::Dense],
        (true, false) => vec![sparse],
        (false, false) => vec![Encoding::Dense, sparse],
    };
    or(&spec.encodings, implied)
}

/// INPUT's layout, or the nearest one that we can write. `stored` is the shape that its chunks divide.
pub(crate) fn stand_in(own: &Layout, stored: &[u64]) -> Layout {
    let mut layout = own.clone();
    if !crate::codec::can_write(&own.codec, own.format) {
        // Every HDF5 reader has gzip, as it has the filters that we leave to libhdf5.
        let gzip = (own.format == FormatName::Hdf5).then(|| Codec { shuffle: true, ..Codec::new("gzip", Some(4)) });
        layout.codec =
            crate::codec::nearest(&own.codec).or(gzip).unwrap_or_else(|| crate::format::of(own.format).default_codec());
    }
    clip(layout, stored)
}

/// How a copy in the layout that stands in for INPUT's own differs from INPUT.
pub(crate) fn stand_in_notes(current: &Current, stand_in: &Layout) -> Vec<String> {
    let (theirs, ours) = (&current.stored_array.layout.codec, &stand_in.codec);
    let differences = [
        (theirs != ours).then(|| format!("INPUT's codec {theirs} cannot be written, so {ours} stands in for it")),
        (!current.extras.is_empty())
            .then(|| format!("the copy of the current layout lacks INPUT's {}", current.extras.join(" and "))),
    ];
    differences
        .into_iter()
        .flatten()
        .map(|difference| format!("{difference}; run --in-place times INPUT itself"))
        .collect()
}

/// Clips chunks to the array's edge, and shards to the smallest multiple of the chunks that covers it.
fn clip(mut layout: Layout, stored: &[u64]) -> Layout {
    for (axis, &edge) in stored.iter().enumerate() {
        let Some(chunk) = layout.chunks.as_mut().map(|chunks| &mut chunks[axis]) else { break };
        *chunk = edge.clamp(1, *chunk);
        if let Some(shards) = &mut layout.shards
            && shards[axis] >= edge
        {
            shards[axis] = edge.max(1).next_multiple_of(*chunk);
        }
    }
    layout
}

struct Builder<'a> {
    spec: &'a Spec,
    subject: &'a Subject,
    own: Option<Layout>,
    stored_values: u64,
}

impl Builder<'_> {
    /// The shape that an encoding's chunks divide.
    fn stored(&self, encoding: Encoding) -> Dims {
        if encoding == Encoding::Dense {
            self.subject.data.shape().into()
        } else {
            Dims::from_elem(self.stored_values, 1)
        }
    }

    /// INPUT's layout, if it has chunks of the same kind as this encoding's.
    fn own_like(&self, encoding: Encoding) -> Option<&Layout> {
        self.own.as_ref().filter(|own| (own.encoding == Encoding::Dense) == (encoding == Encoding::Dense))
    }

    fn chunks(&self, format: FormatName, encoding: Encoding, codec: Option<&Codec>) -> Result<Vec<Option<Dims>>> {
        let (spec, shape) = (self.spec, self.subject.data.shape());
        let dense = encoding == Encoding::Dense;
        if dense && !spec.chunks.is_empty() {
            return spec
                .chunks
                .iter()
                .map(|chunks| {
                    chunks.as_ref().map(|chunks| chunks.clip(shape).map_err(|e| e.within("--chunks"))).transpose()
                })
                .collect();
        }
        let sparse = |lengths: &[Option<u64>]| {
            lengths.iter().map(|length| length.map(|length| Dims::from_elem(length, 1))).collect()
        };
        let values = (self.subject.bytes(true) / 16).clamp(16 * KIB, MIB) / self.subject.data.dtype().size() as u64;
        let can_be_contiguous = format == FormatName::Hdf5 && codec.is_none_or(Codec::is_none);
        let own = self
            .own_like(encoding)
            .map(|own| own.chunks.clone())
            .filter(|chunks| chunks.is_some() || can_be_contiguous);
        Ok(match own {
            _ if !dense && !spec.sparse_chunks.is_empty() => sparse(&spec.sparse_chunks),
            _ if dense && script_defaults(spec, self.subject) => {
                vec![Some([256, 1024][..].into()), Some([1024, 1024][..].into())]
            }
            _ if is_open(spec, self.subject) && !dense => {
                sparse(&[Some(DEFAULT_SPARSE_CHUNK / 8), Some(DEFAULT_SPARSE_CHUNK * 2)])
            }
            _ if is_open(spec, self.subject) && shape.len() == 1 => {
                [values / 8, values, values * 4].map(|values| Some(balanced(shape, values))).into()
            }
            _ if is_open(spec, self.subject) => {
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
        let shape = self.subject.data.shape();
        let shards: Vec<Dims> =
            self.spec.shards.iter().flatten().filter_map(|shards| shards.clip(shape).ok()).collect();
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
        let shape = self.subject.data.shape();
        let Some(chunks) = chunks.filter(|_| format == FormatName::Zarr3) else { return Ok(vec![None]) };
        let fitted =
            |shards: &[u64]| shards.iter().zip(chunks).map(|(shard, &chunk)| shard.next_multiple_of(chunk)).collect();
        if self.spec.shards.is_empty() {
            return Ok(vec![self.own_like(encoding).and_then(|own| own.shards.as_deref()).map(fitted)]);
        }
        let resolve = |shards: &Shape| match (encoding, shards.exact().filter(|lengths| lengths.len() == 1)) {
            (Encoding::Dense, Some(_)) if mixed => Ok(None),
            (Encoding::Dense, _) => shards.resolve(shape).map(Some),
            (_, Some(elements)) => Ok(Some(elements)),
            // For a sparse layout, a shape stands for as many elements as it holds.
            (_, None) => {
                shards.resolve(shape).map(|lengths| Some(fitted(&[volume(&lengths).min(self.stored_values.max(1))])))
            }
        };
        self.spec
            .shards
            .iter()
            .map(|shards| shards.as_ref().map_or(Ok(None), resolve).map_err(|e| e.within("--shards")))
            .collect()
    }

    fn choice(&self, layout: Layout) -> Choice {
        let stored = self.stored(layout.encoding);
        let layout = clip(layout, &stored);
        let refusal = if layout.encoding != Encoding::Dense && self.subject.whole.len() != 2 {
            Some(
                Error::invalid(format!("{} needs an array with two axes", layout.encoding))
                    .with_fix("try --encoding dense"),
            )
        } else if layout.chunks.as_ref().is_some_and(|chunks| volume(&grid_shape(&stored, chunks)) > MAX_CHUNKS) {
            Some(
                Error::invalid(format!("{layout} would have over {} chunks", units::count(MAX_CHUNKS)))
                    .with_fix("use larger chunks, or a smaller array"),
            )
        } else {
            crate::format::check_layout(&layout, &stored, self.subject.data.dtype()).err()
        };
        Choice { layout, current: false, refusal, stored_values: self.stored_values }
    }

    /// Every combination of the axes, with those merged that come out equal.
    fn product(&self, encodings: &[Encoding], mixed: bool) -> Result<Vec<Choice>> {
        let (spec, own) = (self.spec, self.own.as_ref());
        let formats = or(&spec.formats, own.map_or(vec![Some(FormatName::Hdf5), None], |own| vec![Some(own.format)]));
        let formats = formats.into_iter().map(|format| format.or(spec.zarr_format).unwrap_or(FormatName::Zarr3));
        let mut choices = Vec::new();
        for (format, &encoding) in formats.flat_map(|format| encodings.iter().map(move |encoding| (format, encoding))) {
            let codecs = spec
                .codecs
                .iter()
                .map(|codec| Some(codec.clone().unwrap_or_else(|| crate::format::of(format).default_codec())));
            let pages = if format == FormatName::Hdf5 {
                or(&spec.hdf5_pages, [own.and_then(|own| own.hdf5_page)])
            } else {
                vec![None]
            };
            for codec in or(&codecs.collect::<Vec<_>>(), [None]) {
                for chunks in self.chunks(format, encoding, codec.as_ref())? {
                    let kept = own
                        .map(|own| own.codec.clone())
                        .filter(|codec| crate::codec::can_write(codec, format) && chunks.is_some());
                    let codec = codec.clone().or(kept).unwrap_or_else(|| crate::format::of(format).default_codec());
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
}

/// A note for each flag that no layout of the grid can hold, which would otherwise seem to have been measured.
fn idle_flags(spec: &Spec, choices: &[Choice]) -> Vec<String> {
    let any = |holds: fn(&Layout) -> bool| choices.iter().any(|choice| holds(&choice.layout));
    let flags = [
        ("shards", spec.shards.iter().any(Option::is_some), any(|l| l.format == FormatName::Zarr3), "--format zarr3"),
        (
            "hdf5-page",
            spec.hdf5_pages.iter().any(Option::is_some),
            any(|l| l.format == FormatName::Hdf5),
            "--format hdf5",
        ),
        ("chunks", !spec.chunks.is_empty(), any(|l| l.encoding == Encoding::Dense), "--encoding dense"),
        ("sparse-chunks", !spec.sparse_chunks.is_empty(), any(|l| l.encoding != Encoding::Dense), "--encoding csr"),
    ];
    let idle = flags.into_iter().filter(|&(_, given, applies, _)| given && !applies);
    idle.map(|(flag, _, _, fix)| format!("--{flag} applies to no layout of this grid; add {fix}")).collect()
}

/// The layouts to measure, each once. What qualifies the current one is added to `notes`.
pub(crate) fn grid(
    spec: &Spec,
    subject: &Subject,
    workspace: &Workspace,
    notes: &mut Vec<String>,
) -> Result<Vec<Choice>> {
    if let Some(current) = subject.current.as_ref().filter(|_| spec.in_place) {
        let flags = LAYOUT_FLAGS.into_iter().chain(["format", "store", "work-dir"]);
        if let Some(flag) = flags.into_iter().find(|flag| !spec.given(flag).is_empty()) {
            return Err(Error::invalid(format!("--in-place writes nothing, so --{flag} cannot apply"))
                .with_fix("leave out one of the two"));
        }
        return Ok(vec![Choice {
            layout: current.stored_array.layout.clone(),
            current: true,
            refusal: None,
            stored_values: 0,
        }]);
    }
    let encodings = encodings(spec, subject);
    let any_sparse = encodings.iter().chain([&subject.encoding()]).any(|&encoding| encoding != Encoding::Dense)
        && subject.whole.len() == 2;
    let stored_values = if any_sparse { subject.data.count_stored(workspace)? } else { 0 };
    let mut builder = Builder { spec, subject, own: None, stored_values };
    builder.own = subject
        .current
        .as_ref()
        .map(|current| stand_in(&current.stored_array.layout, &builder.stored(current.stored_array.layout.encoding)));
    let own = builder.own.as_ref();

    let mut choices = builder.product(&encodings, any_sparse)?;
    notes.extend(idle_flags(spec, &choices));
    // INPUT's own layout must not hide that nothing of what was asked for can work.
    if let Some(refusal) = choices
        .iter()
        .map(|choice| choice.refusal.clone())
        .collect::<Option<Vec<_>>>()
        .and_then(|all| all.into_iter().next())
    {
        return Err(refusal);
    }

    let (Some(own), Some(current)) = (own, &subject.current) else { return Ok(choices) };
    notes.extend(stand_in_notes(current, own));
    match choices.iter_mut().find(|choice| choice.layout == *own) {
        Some(choice) => choice.current = true,
        None => choices.insert(0, Choice { current: true, ..builder.choice(own.clone()) }),
    }
    Ok(choices)
}
