//! One array whose parts lie in the files.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::{Value, Values};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, extent, overlap, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::parallel;
use parking_lot::Mutex;

use super::files::Files;
use super::rebase::Rebase;
use crate::source::DenseSource;
use crate::{Error, Result};

pub(super) struct JoinedArray {
    pub(super) path: String,
    pub(super) array: ArrayMeta,
    pub(super) axis: usize,
    /// Each file that has some of it, in order, and where that lies along the axis.
    pub(super) spans: Vec<(usize, Range<u64>)>,
    /// The longest chunks of any file along each axis.
    pub(super) chunks: Option<Dims>,
    pub(super) rebase: Option<Rebase>,
    pub(super) files: Arc<Files>,
}

/// The part of a box that lies in one file.
struct Piece {
    file: usize,
    /// In the file's own coordinates.
    region: Region,
    /// The steps of the box along the joined axis that come before it.
    skipped: u64,
}

impl JoinedArray {
    fn pieces(&self, region: &[Range<u64>]) -> Vec<Piece> {
        let wanted = &region[self.axis];
        let spans = &self.spans[self
            .spans
            .partition_point(|(_, span)| span.end <= wanted.start)..];
        let piece = |(file, span): &(usize, Range<u64>)| {
            let (start, mut region) = (wanted.start.max(span.start), Region::from(region));
            region[self.axis] = start - span.start..wanted.end.min(span.end) - span.start;
            Piece {
                file: *file,
                region,
                skipped: start - wanted.start,
            }
        };
        spans
            .iter()
            .take_while(|(_, span)| span.start < wanted.end)
            .map(piece)
            .collect()
    }

    /// Copies a piece's values to their places among those of the box. A value may take several items.
    fn place<T: Clone>(&self, piece: &Piece, part: &[T], region: &[Range<u64>], all: &mut [T]) {
        let lengths = extent(region);
        let rows = volume(&lengths[..self.axis]) as usize;
        let (row, own_row) = (all.len() / rows, part.len() / rows);
        let start = piece.skipped as usize * (row / lengths[self.axis] as usize);
        for (to, from) in all.chunks_exact_mut(row).zip(part.chunks_exact(own_row)) {
            to[start..start + own_row].clone_from_slice(from);
        }
    }

    fn values_of(&self, piece: &Piece) -> Result<Values> {
        match (
            self.files.values(piece.file, &self.path, &piece.region)?,
            &self.rebase,
        ) {
            (Values::Packed(bytes), Some(rebase)) => rebase
                .convert(piece.file, &bytes)
                .map(Values::Packed)
                .ok_or_else(|| {
                    Error::invalid(format!(
                        "{} changed while it was being read",
                        self.files.name(piece.file)
                    ))
                    .with_fix("run the command again once nothing writes to it")
                }),
            (values, _) => Ok(values),
        }
    }

    pub(super) fn values(&self, region: &[Range<u64>]) -> Result<Values> {
        let count = volume(&extent(region)) as usize;
        let all = Mutex::new(match self.array.data_type.packed_size() {
            Some(size) => Values::Packed(vec![0; count * size as usize]),
            None => Values::Each(vec![Value::Null; count]),
        });
        let pieces = if count == 0 {
            Vec::new()
        } else {
            self.pieces(region)
        };
        parallel::each(self.files.threads(), pieces, |piece| {
            match (self.values_of(&piece)?, &mut *all.lock()) {
                (Values::Packed(part), Values::Packed(all)) => {
                    self.place(&piece, &part, region, all)
                }
                (Values::Each(part), Values::Each(all)) => self.place(&piece, &part, region, all),
                _ => unreachable!("all files have the same type"),
            }
            Ok(())
        })?;
        Ok(all.into_inner())
    }

    pub(super) fn each_written(&self, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        // Converting changes a fill value that does not mean "missing".
        if self.rebase.is_some() {
            visit(&whole(&self.array.shape));
            return Ok(());
        }
        for (file, span) in &self.spans {
            let mut own = whole(&self.array.shape);
            own[self.axis] = 0..span.end - span.start;
            self.files.each_written(*file, &self.path, &mut |written| {
                let Some(mut region) = overlap(written, &own) else {
                    return;
                };
                region[self.axis] =
                    span.start + region[self.axis].start..span.start + region[self.axis].end;
                visit(&region);
            })?;
        }
        Ok(())
    }

    pub(super) fn numbers(self: &Arc<Self>) -> Result<Arc<dyn DenseSource>> {
        let dtype = self
            .array
            .data_type
            .number()
            .filter(|_| !self.spans.is_empty());
        let dtype =
            dtype.ok_or_else(|| Error::invalid(format!("{} holds no numbers", self.path)))?;
        let grain = self
            .chunks
            .clone()
            .map_or_else(|| self.files.grain(self.spans[0].0, &self.path), Ok)?;
        Ok(Arc::new(JoinedNumbers {
            joined: self.clone(),
            dtype,
            grain,
        }))
    }
}

struct JoinedNumbers {
    joined: Arc<JoinedArray>,
    dtype: Dtype,
    grain: Dims,
}

impl DenseSource for JoinedNumbers {
    fn shape(&self) -> &[u64] {
        &self.joined.array.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn grain(&self) -> Dims {
        self.grain.clone()
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let JoinedArray {
            files,
            path,
            rebase,
            ..
        } = &*self.joined;
        if rebase.is_some() || out.is_empty() {
            let Values::Packed(bytes) = self.joined.values(region)? else {
                unreachable!("numbers are packed")
            };
            out.copy_from_slice(&bytes);
            return Ok(());
        }
        let pieces = self.joined.pieces(region);
        if let [only] = &pieces[..] {
            return files.read(only.file, path, &only.region, out);
        }
        let out = Mutex::new(out);
        parallel::each(files.threads(), pieces, |piece| {
            let mut part =
                Buffer::with_len(self.dtype.bytes(volume(&extent(&piece.region))) as usize);
            files.read(piece.file, path, &piece.region, &mut part)?;
            self.joined.place(&piece, &part, region, &mut out.lock());
            Ok(())
        })
    }
}
