//! Reads one array that is joined from several files. A box of it is cut into one piece for each
//! file that it touches.
//!
//! Joining puts several files end to end along one named axis, such as `time`, which is called the
//! joined axis. A box is a range of indices along each axis.
//!
//! For example, if two files hold 31 and 28 days, the days 30..33 are the pieces 30..31 of the
//! first file and 0..2 of the second. To *rebase* times is to convert them to units that all files
//! share.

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

use super::files::MemberFiles;
use super::rebase::Rebase;
use super::unpack::Unpacking;
use crate::values::DenseSource;
use crate::{Error, Result};

/// An array that has the joined axis.
pub(super) struct JoinedArray {
    pub(super) path: String,
    /// The metadata of the whole array, with the full length along the joined axis.
    pub(super) array: ArrayMeta,
    /// The index of the joined axis among the array's axes.
    pub(super) axis: usize,
    /// The index of each file that holds values, with its range along the joined axis, in order.
    pub(super) spans: Vec<(usize, Range<u64>)>,
    /// The longest chunk length of any file along each axis, or `None` if no file has chunks.
    pub(super) chunks: Option<Dims>,
    /// How the values are converted, if they are times whose units differ between the files.
    pub(super) rebase: Option<Rebase>,
    /// How the values are converted, if they are other numbers that the files store differently.
    pub(super) unpacking: Option<Unpacking>,
    /// Whether the values that a file never wrote read as the result's fill value.
    pub(super) keeps_gaps: bool,
    pub(super) files: Arc<MemberFiles>,
}

/// The part of a box that lies in one file.
struct FilePiece {
    /// The file's index among the files as they were given.
    file: usize,
    /// The piece in the file's own coordinates.
    region: Region,
    /// How far along the joined axis the piece starts, from the start of the box.
    offset: u64,
}

impl JoinedArray {
    /// Cuts a box at the borders between the files.
    fn pieces(&self, region: &[Range<u64>]) -> Vec<FilePiece> {
        let wanted = &region[self.axis];
        let first = self
            .spans
            .partition_point(|(_, span)| span.end <= wanted.start);
        let mut pieces = Vec::new();
        for (file, span) in &self.spans[first..] {
            if span.start >= wanted.end {
                break;
            }
            let start = wanted.start.max(span.start);
            let end = wanted.end.min(span.end);
            let mut region = Region::from(region);
            region[self.axis] = start - span.start..end - span.start;
            pieces.push(FilePiece {
                file: *file,
                region,
                offset: start - wanted.start,
            });
        }
        pieces
    }

    /// Copies the values of one piece into the buffer of the whole box `region`. `part` holds the
    /// piece's values, and `all` is that buffer. If `T` is a byte, one value takes several items.
    fn place<T: Clone>(&self, piece: &FilePiece, part: &[T], region: &[Range<u64>], all: &mut [T]) {
        let lengths = extent(region);
        // A row is all values that share their indices on the axes before the joined one. The piece
        // fills one stretch of each row of the box: `own_row` items, from the item `start` on.
        let rows = volume(&lengths[..self.axis]) as usize;
        let row = all.len() / rows;
        let own_row = part.len() / rows;
        let start = piece.offset as usize * (row / lengths[self.axis] as usize);
        for (to, from) in all.chunks_exact_mut(row).zip(part.chunks_exact(own_row)) {
            to[start..start + own_row].clone_from_slice(from);
        }
    }

    /// Fills `out` with a piece of an array of numbers, unpacked if it needs that.
    fn read_numbers(&self, piece: &FilePiece, out: &mut [u8]) -> Result<()> {
        let FilePiece { file, region, .. } = piece;
        let Some(unpacking) = &self.unpacking else {
            return self.files.read(*file, &self.path, region, out);
        };
        let bytes = unpacking.stored_type(*file).bytes(volume(&extent(region)));
        let mut stored = Buffer::with_len(bytes as usize);
        self.files.read(*file, &self.path, region, &mut stored)?;
        if let Some(number) = unpacking.find_invalid(*file, &stored) {
            let cause = format!(
                "{}: {} holds {number}, which is outside its valid range, and would pass for data once unpacked",
                self.files.name(*file),
                self.path
            );
            let fix = "store such values as missing in a copy of the file, with netCDF4: variable[:] = variable[:]";
            return Err(Error::invalid(cause).with_fix(fix));
        }
        unpacking.convert(*file, &stored, out);
        Ok(())
    }

    /// Reads a piece, and converts it if it needs that.
    fn read_piece(&self, piece: &FilePiece) -> Result<Values> {
        if let Some(unpacking) = &self.unpacking {
            let mut bytes = vec![0; unpacking.to.bytes(volume(&extent(&piece.region))) as usize];
            self.read_numbers(piece, &mut bytes)?;
            return Ok(Values::Packed(bytes));
        }
        let values = self.files.values(piece.file, &self.path, &piece.region)?;
        let (Values::Packed(bytes), Some(rebase)) = (&values, &self.rebase) else {
            return Ok(values);
        };
        // Every value was converted once when the new units were chosen, so a failure means that
        // the file has changed since.
        let Some(converted) = rebase.convert(piece.file, bytes) else {
            let cause = format!(
                "{} changed while it was being read",
                self.files.name(piece.file)
            );
            return Err(
                Error::invalid(cause).with_fix("run the command again once nothing writes to it")
            );
        };
        Ok(Values::Packed(converted))
    }

    /// Reads a box of values of any type, from several files at once.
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
            match (self.read_piece(&piece)?, &mut *all.lock()) {
                (Values::Packed(part), Values::Packed(all)) => {
                    self.place(&piece, &part, region, all);
                }
                (Values::Each(part), Values::Each(all)) => self.place(&piece, &part, region, all),
                _ => unreachable!("all files have the same type"),
            }
            Ok(())
        })?;
        Ok(all.into_inner())
    }

    /// Calls `visit` with boxes that cover all written values.
    pub(super) fn each_written(&self, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        if !self.keeps_gaps {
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

    /// Opens the array for reading straight into a buffer. Fails unless it holds numbers.
    pub(super) fn numbers(self: &Arc<Self>) -> Result<Arc<dyn DenseSource>> {
        let (Some(dtype), Some((first_file, _))) =
            (self.array.data_type.number(), self.spans.first())
        else {
            return Err(Error::invalid(format!("{} holds no numbers", self.path)));
        };
        let read_unit = match &self.chunks {
            Some(chunks) => chunks.clone(),
            None => self
                .files
                .read_unit(*first_file, &self.path, self.array.shape.len())?,
        };
        Ok(Arc::new(JoinedNumbers {
            joined: self.clone(),
            dtype,
            read_unit,
        }))
    }
}

/// A joined array of numbers, as a [`DenseSource`].
struct JoinedNumbers {
    joined: Arc<JoinedArray>,
    dtype: Dtype,
    /// The read unit: the shape of the smallest box that can be read without decoding more.
    read_unit: Dims,
}

impl DenseSource for JoinedNumbers {
    fn shape(&self) -> &[u64] {
        &self.joined.array.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Returns the smallest box that can be read without reading more, such as a chunk.
    fn read_unit(&self) -> Dims {
        self.read_unit.clone()
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let JoinedArray { files, rebase, .. } = &*self.joined;
        if rebase.is_some() || out.is_empty() {
            let Values::Packed(bytes) = self.joined.values(region)? else {
                unreachable!("numbers are packed")
            };
            out.copy_from_slice(&bytes);
            return Ok(());
        }
        let pieces = self.joined.pieces(region);
        // Along the first axis, each piece is one stretch of `out`, and needs no buffer.
        if self.joined.axis == 0 || pieces.len() == 1 {
            let mut rest = out;
            let mut stretches = Vec::new();
            for piece in pieces {
                let bytes = self.dtype.bytes(volume(&extent(&piece.region)));
                let (stretch, later) = rest.split_at_mut(bytes as usize);
                stretches.push((piece, stretch));
                rest = later;
            }
            return parallel::each(files.threads(), stretches, |(piece, stretch)| {
                self.joined.read_numbers(&piece, stretch)
            });
        }
        let out = Mutex::new(out);
        parallel::each(files.threads(), pieces, |piece| {
            let bytes = self.dtype.bytes(volume(&extent(&piece.region)));
            let mut part = Buffer::with_len(bytes as usize);
            self.joined.read_numbers(&piece, &mut part)?;
            self.joined.place(&piece, &part, region, &mut out.lock());
            Ok(())
        })
    }
}
