//! HDF5's filters as our stages, and the plugins that our libhdf5 lacks.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Once;

use hdf5_sys::h5::{H5allocate_memory, H5free_memory};
use hdf5_sys::h5z::{H5Z_CLASS_T_VERS, H5Z_FLAG_REVERSE, H5Z_class2_t, H5Zregister};

use crate::codec::{self, SharedStage, Support};
use chunkbench_model::layout::MAX_CHUNK_BYTES;

/// Constant values shrink by more than any ratio says, so a chunk may always inflate this far.
const ALWAYS_ALLOWED_BYTES: u64 = 128 << 20;

/// The stage for a filter with these parameters, on values of `size` bytes.
pub(super) fn stage(id: c_int, values: &[c_uint], size: usize) -> SharedStage {
    let ours = codec::hdf5_filters().find(|filter| filter.id == id).and_then(|filter| (filter.stage)(values, size));
    ours.unwrap_or_else(|| match id {
        4 => codec::foreign("szip"),
        5 => codec::foreign("nbit"),
        6 => codec::foreign("scaleoffset"),
        32013 => codec::foreign("zfp"),
        32026 => codec::foreign("blosc2"),
        _ => codec::foreign(&format!("filter-{id}")),
    })
}

/// Whether libhdf5 can undo a filter for which we have no stage.
pub(super) fn built_in(name: &str) -> bool {
    matches!(name, "nbit" | "scaleoffset")
}

/// Lets `H5Dread` decode what hdf5plugin can. We encode chunks ourselves, so these only decode.
pub(super) fn register() {
    // libhdf5 does not tell a function which filter it is called for, so each filter gets its own.
    macro_rules! decoders {
        ($($place:literal)+) => { [$(decode::<$place> as _),+] };
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let decoders = decoders!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        for (place, plugin) in plugins().enumerate() {
            let class = H5Z_class2_t {
                version: H5Z_CLASS_T_VERS as c_int,
                id: plugin.id,
                encoder_present: 1,
                decoder_present: 1,
                name: plugin.name.as_ptr(),
                can_apply: None,
                set_local: None,
                filter: Some(decoders[place]),
            };
            // SAFETY: libhdf5 copies the class, and the name is static. A failure shows when the filter is needed.
            hdf5::sync::sync(|| unsafe { H5Zregister((&raw const class).cast()) });
        }
    });
}

fn plugins() -> impl Iterator<Item = &'static codec::Hdf5Filter> {
    codec::hdf5_filters().filter(|filter| filter.support != Support::Libhdf5)
}

/// Replaces `*buffer` by its decoded bytes and gives their length, or 0 on failure.
unsafe extern "C" fn decode<const PLACE: usize>(
    flags: c_uint,
    count: usize,
    values: *const c_uint,
    len: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    let Some(plugin) = plugins().nth(PLACE) else { return 0 };
    // SAFETY: libhdf5 gives `count` parameters and `len` bytes in a buffer that it allocated, and
    // takes over the one that replaces it.
    unsafe {
        let values = if count == 0 { &[] } else { std::slice::from_raw_parts(values, count) };
        let (stage, bytes) = (stage(plugin.id, values, 1), std::slice::from_raw_parts((*buffer).cast::<u8>(), len));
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
            if let Some(decoded) = stage.undo(bytes, std::slice::from_raw_parts_mut(out.cast(), room as usize)) {
                H5free_memory(buffer.replace(out));
                *capacity = room as usize;
                return decoded;
            }
            H5free_memory(out);
        }
        0
    }
}
