//! Safe calls into the C compressors that have no safe wrapper. Each gives the length that it
//! wrote, or `None` if the data is damaged or the output is too short.
#![expect(unsafe_code, reason = "Blosc, LZ4 and LZF are C libraries")]

use std::ffi::{CString, c_int, c_uint};

use super::Blosc;

fn positive(len: c_int) -> Option<usize> {
    (len > 0).then_some(len as usize)
}

fn room(out: &[u8]) -> c_int {
    out.len().try_into().unwrap_or(c_int::MAX)
}

pub(super) fn blosc_compress(blosc: Blosc, size: usize, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let inner = CString::new(blosc.inner).ok()?;
    let (from, to, room) = (bytes.as_ptr().cast(), out.as_mut_ptr().cast(), room(out) as usize);
    // SAFETY: both buffers are valid for the lengths given, and the call uses no global state.
    positive(unsafe {
        blosc_src::blosc_compress_ctx(
            blosc.level,
            blosc.shuffle as c_int,
            size,
            bytes.len(),
            from,
            to,
            room,
            inner.as_ptr(),
            0,
            1,
        )
    })
}

pub(super) fn blosc_decompress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut len = 0;
    // SAFETY: Blosc trusts the lengths in the header, so they are first checked against `bytes`.
    // It writes no more than the room given.
    positive(unsafe {
        if blosc_src::blosc_cbuffer_validate(bytes.as_ptr().cast(), bytes.len(), &raw mut len) != 0 {
            return None;
        }
        blosc_src::blosc_decompress_ctx(bytes.as_ptr().cast(), out.as_mut_ptr().cast(), room(out) as usize, 1)
    })
}

pub(super) fn lz4_compress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let len = bytes.len().try_into().ok()?;
    // SAFETY: both buffers are valid for the lengths given.
    positive(unsafe { lz4_sys::LZ4_compress_default(bytes.as_ptr().cast(), out.as_mut_ptr().cast(), len, room(out)) })
}

pub(super) fn lz4_decompress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let len = bytes.len().try_into().ok()?;
    // SAFETY: both buffers are valid for the lengths given, and this form checks its input.
    positive(unsafe { lz4_sys::LZ4_decompress_safe(bytes.as_ptr().cast(), out.as_mut_ptr().cast(), len, room(out)) })
}

/// The lengths for liblzf, which reads a byte before it looks at the input's length.
fn lzf_lengths(bytes: &[u8], out: &[u8]) -> Option<(c_uint, c_uint)> {
    Some((bytes.len().try_into().ok().filter(|&len| len > 1)?, out.len().try_into().unwrap_or(c_uint::MAX)))
}

pub(super) fn lzf_compress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let (len, room) = lzf_lengths(bytes, out)?;
    // SAFETY: both buffers are valid for the lengths given.
    let len = unsafe { lzf_sys::lzf_compress(bytes.as_ptr().cast(), len, out.as_mut_ptr().cast(), room) };
    (len > 0).then_some(len as usize)
}

pub(super) fn lzf_decompress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let (len, room) = lzf_lengths(bytes, out)?;
    // SAFETY: both buffers are valid for the lengths given, and liblzf checks its input by default.
    let len = unsafe { lzf_sys::lzf_decompress(bytes.as_ptr().cast(), len, out.as_mut_ptr().cast(), room) };
    (len > 0).then_some(len as usize)
}
