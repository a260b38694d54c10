//! HDF5's filters as our stages, and the plugins that our libhdf5 lacks.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::Once;

use hdf5_sys::h5::{H5allocate_memory, H5free_memory};
use hdf5_sys::h5z::{H5Z_CLASS_T_VERS, H5Z_FLAG_REVERSE, H5Z_class2_t, H5Zregister};

use crate::codec::{Bitshuffle, Blosc, BloscShuffle, Stage};
use crate::layout::MAX_CHUNK_BYTES;

/// Constant values shrink by more than any ratio says, so a chunk may always inflate this far.
const ALWAYS_ALLOWED_BYTES: u64 = 128 << 20;

const DEFLATE: c_int = 1;
const SHUFFLE: c_int = 2;
const FLETCHER32: c_int = 3;
const BZIP2: c_int = 307;
const LZF: c_int = 32000;
const BLOSC: c_int = 32001;
const LZ4: c_int = 32004;
const BITSHUFFLE: c_int = 32008;
const ZSTD: c_int = 32015;

/// The stage for a filter with these parameters, on values of `size` bytes.
pub(super) fn stage(id: c_int, values: &[c_uint], size: usize) -> Stage {
    let value = |place: usize, default: i32| values.get(place).map_or(default, |&value| value as i32);
    let foreign = |name: &str| Stage::Foreign(name.to_owned());
    match id {
        DEFLATE => Stage::Zlib(value(0, 6)),
        SHUFFLE => Stage::Shuffle(values.first().map_or(size, |&size| size as usize)),
        FLETCHER32 => Stage::Fletcher32,
        BZIP2 => Stage::Bzip2("bzip2"),
        LZF => Stage::Lzf,
        LZ4 => Stage::Lz4Blocks,
        BITSHUFFLE => Bitshuffle::new(values).map_or_else(|| foreign("an unknown bitshuffle"), Stage::Bitshuffle),
        ZSTD => Stage::Zstd(value(0, 3)),
        BLOSC => {
            let shuffle = [BloscShuffle::None, BloscShuffle::Byte, BloscShuffle::Bit].get(value(5, 1) as usize);
            let inner = Blosc::INNER.get(value(6, 0) as usize);
            let blosc = inner.zip(shuffle).and_then(|(inner, &shuffle)| Blosc::new(inner, value(4, 5), shuffle));
            blosc.map_or_else(|| foreign("blosc-snappy"), |blosc| Stage::Blosc(blosc, size))
        }
        4 => foreign("szip"),
        5 => foreign("nbit"),
        6 => foreign("scaleoffset"),
        32013 => foreign("zfp"),
        32026 => foreign("blosc2"),
        _ => foreign(&format!("filter-{id}")),
    }
}

/// Whether libhdf5 can undo a filter for which we have no stage.
pub(super) fn built_in(name: &str) -> bool {
    matches!(name, "nbit" | "scaleoffset")
}

/// The filter and parameters that h5py and hdf5plugin save for a stage, with chunks of `len` bytes.
pub(super) fn parameters(stage: &Stage, len: c_uint) -> Option<(c_int, Vec<c_uint>)> {
    Some(match *stage {
        Stage::Zlib(level) => (DEFLATE, vec![level as c_uint]),
        Stage::Shuffle(size) => (SHUFFLE, vec![size as c_uint]),
        Stage::Lzf => (LZF, vec![4, 0x0105, len]),
        Stage::Lz4Blocks => (LZ4, vec![0]),
        Stage::Zstd(level) => (ZSTD, vec![level as c_uint]),
        Stage::Blosc(Blosc { inner, level, shuffle }, size) => {
            let inner = Blosc::INNER.iter().position(|&name| name == inner)?;
            (BLOSC, vec![2, 2, size as c_uint, len, level as c_uint, shuffle as c_uint, inner as c_uint])
        }
        _ => return None,
    })
}

/// Lets `H5Dread` decode what hdf5plugin can. We encode chunks ourselves, so these only decode.
pub(super) fn register() {
    fn one<const ID: c_int>(name: &'static CStr) {
        let class = H5Z_class2_t {
            version: H5Z_CLASS_T_VERS as c_int,
            id: ID,
            encoder_present: 1,
            decoder_present: 1,
            name: name.as_ptr(),
            can_apply: None,
            set_local: None,
            filter: Some(decode::<ID>),
        };
        // SAFETY: libhdf5 copies the class, and the name is static. A failure shows when the filter is needed.
        hdf5::sync::sync(|| unsafe { H5Zregister((&raw const class).cast()) });
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        one::<BZIP2>(c"bzip2");
        one::<LZF>(c"lzf");
        one::<BLOSC>(c"blosc");
        one::<LZ4>(c"lz4");
        one::<BITSHUFFLE>(c"bitshuffle");
        one::<ZSTD>(c"zstd");
    });
}

/// Replaces `*buffer` by its decoded bytes and gives their length, or 0 on failure.
unsafe extern "C" fn decode<const ID: c_int>(
    flags: c_uint,
    count: usize,
    values: *const c_uint,
    len: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    // SAFETY: libhdf5 gives `count` parameters and `len` bytes in a buffer that it allocated, and
    // takes over the one that replaces it.
    unsafe {
        let values = if count == 0 { &[] } else { std::slice::from_raw_parts(values, count) };
        let (stage, bytes) = (stage(ID, values, 1), std::slice::from_raw_parts((*buffer).cast::<u8>(), len));
        let claimed = stage.claimed_len(bytes);
        let guess = values.get(2).map_or(0, |&len| len.into()).max(len as u64).max(1);
        // Without a length in the data, the room doubles until it fits, or nothing could inflate so far.
        let rooms = std::iter::successors(Some(claimed.unwrap_or(guess)), |room| claimed.is_none().then_some(room * 2));
        let most = MAX_CHUNK_BYTES.min((len as u64 * 40_000).max(guess).max(ALWAYS_ALLOWED_BYTES));
        for room in rooms.take_while(|&room| flags & H5Z_FLAG_REVERSE != 0 && room > 0 && room <= most) {
            let out = H5allocate_memory(room as usize, 1);
            if out.is_null() {
                break;
            }
            if let Some(decoded) = stage.decompress(bytes, std::slice::from_raw_parts_mut(out.cast(), room as usize)) {
                H5free_memory(buffer.replace(out));
                *capacity = room as usize;
                return decoded;
            }
            H5free_memory(out);
        }
        0
    }
}
