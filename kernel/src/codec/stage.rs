//! One step of a codec.

use std::cell::RefCell;

use libdeflater::{CompressionLvl, DecompressionError};

use super::{Bitshuffle, Blosc, Decoded, ffi, shuffle};
use crate::buffer::Buffer;
use crate::dtype::{Dtype, Element, with_type};

/// Why a stage failed, in words that follow its name.
type Fault = &'static str;
const DAMAGED: Fault = "the data is damaged, or larger than the chunk";
const REFUSED: Fault = "it cannot compress this chunk";

thread_local! {
    // Setting up a context costs more than a small chunk does.
    static INFLATE: RefCell<libdeflater::Decompressor> = RefCell::default();
    static DEFLATE: RefCell<Option<(i32, libdeflater::Compressor)>> = RefCell::default();
    static UNZSTD: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
    static ZSTD: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::default();
}

/// Numbers are levels, or the size of a value.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stage {
    BigEndian(usize),
    Shuffle(usize),
    /// Differences between neighbours.
    Delta(Dtype),
    /// A rounding of the values, which leaves nothing to undo.
    Rounded(&'static str),
    Gzip(i32),
    Zlib(i32),
    Zstd(i32),
    Blosc(Blosc, usize),
    /// With the name that its format has for it.
    Bzip2(&'static str),
    Bitshuffle(Bitshuffle),
    Lzf,
    /// HDF5's LZ4 filter: a length, then blocks that each have a length.
    Lz4Blocks,
    /// numcodecs' LZ4: a length, then one block.
    Lz4,
    Crc32c,
    Fletcher32,
    /// One that we have a name for, and leave to the format's own library.
    Foreign(String),
}

impl Stage {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::BigEndian(_) => "big-endian",
            Self::Shuffle(_) => "shuffle",
            Self::Delta(_) => "delta",
            Self::Rounded(name) | Self::Bzip2(name) => name,
            Self::Gzip(_) | Self::Zlib(_) => "gzip",
            Self::Zstd(_) => "zstd",
            Self::Blosc(..) => "blosc",
            Self::Bitshuffle(filter) => filter.name(),
            Self::Lzf => "lzf",
            Self::Lz4Blocks => "lz4",
            Self::Lz4 => "numcodecs-lz4",
            Self::Crc32c => "crc32c",
            Self::Fletcher32 => "fletcher32",
            Self::Foreign(name) => name,
        }
    }

    /// Whether a layout that lacks it still counts as the same layout.
    pub(crate) fn is_incidental(&self) -> bool {
        matches!(self, Self::BigEndian(_) | Self::Crc32c | Self::Fletcher32)
    }

    pub(super) fn compresses(&self) -> bool {
        !self.is_incidental() && !matches!(self, Self::Shuffle(_) | Self::Delta(_) | Self::Rounded(_))
    }

    /// `None` if it gains nothing and may be left out.
    pub(super) fn encode(&self, bytes: &[u8]) -> Result<Option<Buffer>, Fault> {
        let mut out = Buffer::with_len(bytes.len() + bytes.len() / 128 + 1024);
        let len = match *self {
            Self::Shuffle(size) => {
                shuffle::split(bytes, &mut out[..bytes.len()], size);
                bytes.len()
            }
            Self::Gzip(level) | Self::Zlib(level) => DEFLATE.with_borrow_mut(|kept| {
                let compressor = match kept {
                    Some((kept_level, compressor)) if *kept_level == level => compressor,
                    _ => {
                        &mut kept
                            .insert((level, libdeflater::Compressor::new(CompressionLvl::new(level).or(Err(REFUSED))?)))
                            .1
                    }
                };
                let gzip = matches!(self, Self::Gzip(_));
                if gzip { compressor.gzip_compress(bytes, &mut out) } else { compressor.zlib_compress(bytes, &mut out) }
                    .or(Err(REFUSED))
            })?,
            Self::Zstd(level) => {
                ZSTD.with_borrow_mut(|context| context.compress(&mut out[..], bytes, level)).or(Err(REFUSED))?
            }
            Self::Blosc(blosc, size) => ffi::blosc_compress(blosc, size, bytes, &mut out).ok_or(REFUSED)?,
            Self::Lzf => match ffi::lzf_compress(bytes, &mut out[..bytes.len()]) {
                Some(len) => len,
                None => return Ok(None),
            },
            Self::Lz4Blocks => lz4_blocks_compress(bytes, &mut out),
            _ => return Err("it can be read, but not written"),
        };
        out.truncate(len);
        Ok(Some(out))
    }

    /// Undoes it, into at most `room` bytes.
    pub(super) fn decode<'a>(&self, bytes: Decoded<'a>, room: usize) -> Result<Decoded<'a>, Fault> {
        if let Self::Rounded(_) = self {
            return Ok(bytes);
        }
        if let Self::Crc32c | Self::Fletcher32 = self {
            let (body, stored) = bytes.split_last_chunk().ok_or(DAMAGED)?;
            let computed = if *self == Self::Crc32c { crc32c::crc32c(body) } else { fletcher32(body) };
            if computed != u32::from_le_bytes(*stored) {
                return Err("the checksum does not match");
            }
            let len = body.len();
            return Ok(match bytes {
                Decoded::Fetched(bytes) => Decoded::Fetched(&bytes[..len]),
                Decoded::Made(mut buffer) => {
                    buffer.truncate(len);
                    Decoded::Made(buffer)
                }
            });
        }
        let mut out = Buffer::with_len(if self.compresses() { room } else { bytes.len() });
        match *self {
            Self::Shuffle(size) => shuffle::join(&bytes, &mut out, size),
            Self::BigEndian(size) => shuffle::swap(&bytes, &mut out, size),
            Self::Delta(dtype) => undo_delta(dtype, &bytes, &mut out),
            _ => {
                let len = self.decompress(&bytes, &mut out).ok_or(DAMAGED)?;
                out.truncate(len);
            }
        }
        Ok(Decoded::Made(out))
    }

    /// The length that it decompressed to, or `None` if the data is damaged or `out` is too short.
    pub(crate) fn decompress(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let inflate = |with: fn(&mut _, &[u8], &mut [u8]) -> Result<usize, DecompressionError>, out| {
            INFLATE.with_borrow_mut(|context| with(context, bytes, out)).ok()
        };
        match self {
            Self::Gzip(_) => inflate(libdeflater::Decompressor::gzip_decompress, out),
            Self::Zlib(_) => inflate(libdeflater::Decompressor::zlib_decompress, out),
            Self::Zstd(_) => UNZSTD.with_borrow_mut(|context| context.decompress(out, bytes)).ok(),
            Self::Blosc(..) => ffi::blosc_decompress(bytes, out),
            Self::Bzip2(_) => bzip2_decompress(bytes, out),
            Self::Bitshuffle(filter) => filter.decode(bytes, out),
            Self::Lzf => ffi::lzf_decompress(bytes, out),
            Self::Lz4 => ffi::lz4_decompress(bytes.get(4..)?, out),
            Self::Lz4Blocks => lz4_blocks_decompress(bytes, out),
            _ => None,
        }
    }

    /// The length that compressed data says it decompresses to.
    pub(crate) fn claimed_len(&self, bytes: &[u8]) -> Option<u64> {
        match self {
            Self::Zstd(_) => zstd::zstd_safe::get_frame_content_size(bytes).ok()?,
            Self::Blosc(..) => Some(u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?).into()),
            Self::Bitshuffle(filter) => filter.claimed_len(bytes),
            Self::Lz4Blocks => Some(u64::from_be_bytes(*bytes.first_chunk()?)),
            _ => None,
        }
    }
}

fn bzip2_decompress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let len = std::io::copy(&mut bzip2::bufread::MultiBzDecoder::new(bytes), &mut &mut *out);
    len.ok().map(|len| len as usize)
}

fn lz4_blocks_compress(bytes: &[u8], out: &mut [u8]) -> usize {
    let block_len = bytes.len().clamp(1, 1 << 30);
    out[..8].copy_from_slice(&(bytes.len() as u64).to_be_bytes());
    out[8..12].copy_from_slice(&(block_len as u32).to_be_bytes());
    bytes.chunks(block_len).fold(12, |at, block| {
        let (header, body) = out[at..].split_at_mut(4);
        // A block that does not shrink is stored as it is, which its length shows.
        let len = ffi::lz4_compress(block, &mut body[..block.len() - 1]).unwrap_or_else(|| {
            body[..block.len()].copy_from_slice(block);
            block.len()
        });
        header.copy_from_slice(&(len as u32).to_be_bytes());
        at + 4 + len
    })
}

fn lz4_blocks_decompress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let (total, rest) = bytes.split_first_chunk()?;
    let (block_len, mut rest) = rest.split_first_chunk()?;
    let out = out.get_mut(..u64::from_be_bytes(*total) as usize)?;
    for block in out.chunks_mut(u32::from_be_bytes(*block_len).max(1) as usize) {
        let (len, after) = rest.split_first_chunk()?;
        let body;
        (body, rest) = after.split_at_checked(u32::from_be_bytes(*len) as usize)?;
        if body.len() == block.len() {
            block.copy_from_slice(body);
        } else if ffi::lz4_decompress(body, block)? != block.len() {
            return None;
        }
    }
    Some(out.len())
}

/// HDF5's variant: big-endian 16-bit words, and sums that are 65535 rather than 0.
fn fletcher32(bytes: &[u8]) -> u32 {
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
    let (mut low, mut high) = (0, 0);
    for run in bytes.chunks(1 << 16) {
        for word in run.chunks(2) {
            low += u64::from(u16::from_be_bytes([word[0], word.get(1).copied().unwrap_or(0)]));
            high += low;
        }
        (low, high) = (fold(low), fold(high));
    }
    (high << 16 | low) as u32
}

fn undo_delta(dtype: Dtype, bytes: &[u8], out: &mut [u8]) {
    let size = dtype.size();
    let pairs = bytes.chunks_exact(size).zip(out.chunks_exact_mut(size));
    if dtype.kind() == 'f' {
        with_type!(dtype, T => pairs.fold(0.0, |sum, (step, out)| {
            let value = T::from_f64(sum + Element::to_f64(T::load(step)));
            value.store(out);
            Element::to_f64(value)
        }));
    } else {
        pairs.fold(0u64, |sum, (step, out)| {
            let mut wide = [0; 8];
            wide[..size].copy_from_slice(step);
            let value = sum.wrapping_add(u64::from_le_bytes(wide));
            out.copy_from_slice(&value.to_le_bytes()[..size]);
            value
        });
    }
}
