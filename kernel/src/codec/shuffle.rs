//! Reordering the bytes of values. Bytes beyond the last whole value stay where they are.

use crate::compute::vectorised;

/// Calls `$fixed::<N>` for the usual sizes, whose loops then vectorise.
macro_rules! by_size {
    ($fixed:ident($bytes:ident, $out:ident, $size:ident), $other:expr) => {{
        let whole = $bytes.len() - $bytes.len() % $size.max(1);
        $out[whole..].copy_from_slice(&$bytes[whole..]);
        let ($bytes, $out) = (&$bytes[..whole], &mut $out[..whole]);
        match $size {
            0 | 1 => $out.copy_from_slice($bytes),
            2 => $fixed::<2>($bytes, $out),
            4 => $fixed::<4>($bytes, $out),
            8 => $fixed::<8>($bytes, $out),
            _ => $other,
        }
    }};
}

/// Puts the first bytes of all values together, then the second ones, and so on.
pub(super) fn split(bytes: &[u8], out: &mut [u8], size: usize) {
    by_size!(split_fixed(bytes, out, size), transpose(bytes, out, size));
}

/// Undoes [`split`].
pub(super) fn join(bytes: &[u8], out: &mut [u8], size: usize) {
    by_size!(join_fixed(bytes, out, size), transpose(bytes, out, bytes.len() / size));
}

/// Reverses the bytes of each value.
pub(super) fn swap(bytes: &[u8], out: &mut [u8], size: usize) {
    by_size!(swap_fixed(bytes, out, size), unreachable!("no type has {size} bytes"));
}

fn transpose(bytes: &[u8], out: &mut [u8], columns: usize) {
    for (place, &byte) in bytes.iter().enumerate() {
        out[place % columns * (bytes.len() / columns) + place / columns] = byte;
    }
}

vectorised! {
    fn split_fixed<const N: usize>(bytes: &[u8], out: &mut [u8]) {
        let values = bytes.as_chunks::<N>().0;
        for (byte, plane) in out.chunks_exact_mut(values.len().max(1)).enumerate() {
            for (out, value) in plane.iter_mut().zip(values) {
                let mut wide = [0; 8];
                wide[..N].copy_from_slice(value);
                *out = (u64::from_le_bytes(wide) >> (8 * byte)) as u8;
            }
        }
    }

    fn join_fixed<const N: usize>(bytes: &[u8], out: &mut [u8]) {
        let values = out.as_chunks_mut::<N>().0;
        let len = values.len();
        let planes: [&[u8]; N] = std::array::from_fn(|byte| &bytes[byte * len..][..len]);
        for place in 0..len {
            for byte in 0..N {
                values[place][byte] = planes[byte][place];
            }
        }
    }

    fn swap_fixed<const N: usize>(bytes: &[u8], out: &mut [u8]) {
        for (out, value) in out.as_chunks_mut::<N>().0.iter_mut().zip(bytes.as_chunks::<N>().0) {
            *out = *value;
            out.reverse();
        }
    }
}
