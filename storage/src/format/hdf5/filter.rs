//! Connects HDF5's filters with our codec stages, in both directions. Each filter of an array
//! becomes one of our stages. Our stages are also registered with libhdf5, in place of the plugins
//! that it lacks.
//!
//! A stage is one step of encoding a chunk, such as a shuffle or a compressor. A pipeline is a list
//! of stages. A foreign stage is one that we have not implemented.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Once;

use chunkbench_model::codec::{Codec, CodecReader};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::MAX_CHUNK_BYTES;
use hdf5_sys::h5::{H5allocate_memory, H5free_memory};
use hdf5_sys::h5z::{
    H5Z_CLASS_T_VERS, H5Z_FILTER_RESERVED, H5Z_FLAG_REVERSE, H5Z_class2_t, H5Zregister,
};

use crate::buffer::Buffer;
use crate::codec::{self, Pipeline, Role, SharedStage};
use crate::{Error, Result};

/// Any chunk may decode to this size, however small it is in the file. [`decode`] otherwise limits
/// the ratio of the two sizes, so that a damaged chunk cannot fill the memory. But a chunk of equal
/// values can compress better than that ratio.
const ALWAYS_ALLOWED_BYTES: u64 = 128 << 20;

unsafe extern "C" {
    /// Registers a filter under any id. `H5Zregister` calls this, but first refuses the ids of
    /// libhdf5's own filters, such as szip's. Our libhdf5 is linked in, so a version without this
    /// function would fail to build.
    fn H5Z_register(class: *const c_void) -> c_int;
}

/// Returns the stage for the filter with this id and these parameters, on values of `size` bytes. A
/// filter that we lack gives a foreign stage, which has only a name.
pub(super) fn stage(id: c_int, values: &[c_uint], size: usize) -> SharedStage {
    let ours = codec::hdf5_filters()
        .find(|filter| filter.id == id)
        .and_then(|filter| (filter.stage)(values, size));
    // The numbers are the filters' registered ids.
    ours.unwrap_or_else(|| match id {
        4 => codec::foreign("szip-with-unusual-blocks"),
        5 => codec::foreign("nbit"),
        6 => codec::foreign("scaleoffset"),
        305 => codec::foreign("lzo"),
        _ => codec::foreign(&format!("filter-{id}")),
    })
}

/// Fails unless each stage is one that we or libhdf5 can undo.
pub(super) fn check_decodable(pipeline: &Pipeline) -> Result<()> {
    let mut foreign = pipeline
        .0
        .iter()
        .filter(|stage| stage.role() == Role::Foreign)
        .map(|stage| stage.name());
    // Of the filters that we have not implemented, libhdf5 has these two built in.
    let Some(name) = foreign.find(|name| !matches!(*name, "nbit" | "scaleoffset")) else {
        return Ok(());
    };
    let tool = match name {
        "lzo" => "a PyTables that was built with LZO: ptrepack --complib zlib --complevel 4",
        _ => "h5repack -f NONE",
    };
    Err(Error::invalid(format!(
        "it is compressed with {name}, which chunkbench cannot decode"
    ))
    .with_fix(format!(
        "make a copy without it, such as with {tool} in.h5 out.h5"
    )))
}

/// Registers our stages as filters, once. `H5Dread` can then decode what hdf5plugin can, and
/// `H5Dwrite` can encode what we can.
pub(super) fn register() {
    // libhdf5 does not tell a callback which filter it is called for. So `run_filter` is
    // instantiated once for each position in `plugins()`, with room for 16 plugins.
    macro_rules! functions {
        ($($place:literal)+) => { [$(run_filter::<$place> as _),+] };
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let functions = functions!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        for (place, plugin) in plugins().enumerate() {
            let class = H5Z_class2_t {
                version: H5Z_CLASS_T_VERS as c_int,
                id: plugin.id,
                encoder_present: 1,
                decoder_present: 1,
                name: plugin.name.as_ptr(),
                can_apply: None,
                set_local: None,
                filter: Some(functions[place]),
            };
            let register = if plugin.id < H5Z_FILTER_RESERVED {
                H5Z_register
            } else {
                H5Zregister
            };
            // SAFETY: libhdf5 copies the class, and the name is static. A failure shows when the
            // filter is needed.
            hdf5::sync::sync(|| unsafe { register((&raw const class).cast()) });
        }
    });
}

/// Returns our filters that libhdf5 does not have built in.
fn plugins() -> impl Iterator<Item = &'static codec::Hdf5Filter> {
    codec::hdf5_filters().filter(|filter| {
        let codec = Codec::from(filter.name.to_string_lossy().into_owned());
        !codec.opens_in(CodecReader::Libhdf5, FormatName::Hdf5)
    })
}

/// Allocates `room` bytes with libhdf5, and lets `fill` write into them. Returns the memory and the
/// length that `fill` gives, or `None` if either step fails.
fn allocate_and_fill(
    room: usize,
    fill: impl FnOnce(&mut [u8]) -> Option<usize>,
) -> Option<(*mut c_void, usize)> {
    // SAFETY: the memory has `room` bytes, which are cleared, and is freed unless it is handed on.
    unsafe {
        let out = H5allocate_memory(room, 1);
        if out.is_null() {
            return None;
        }
        let len = fill(std::slice::from_raw_parts_mut(out.cast(), room));
        if len.is_none() {
            H5free_memory(out);
        }
        Some((out, len?))
    }
}

/// Decodes a chunk into libhdf5's memory, and returns that memory and the decoded length.
/// `parameters` are the filter's, as the file stores them. The result is `None` if the chunk cannot
/// be decoded.
fn decode(
    stage: &SharedStage,
    parameters: &[c_uint],
    bytes: &[u8],
) -> Option<(*mut c_void, usize)> {
    let claimed = stage.claimed_len(bytes);
    let len = bytes.len() as u64;
    // LZF has the chunk's size as its third parameter. For other filters it is only a guess.
    let guess = parameters
        .get(2)
        .map_or(0, |&len| len.into())
        .max(len)
        .max(1);
    // If the data does not state its decoded length, double the room until the chunk fits, or until
    // nothing could inflate that far.
    let rooms = std::iter::successors(Some(claimed.unwrap_or(guess)), |room| {
        claimed.is_none().then_some(room * 2)
    });
    // Give up once the room is over 40,000 times the stored length, unless the guess or
    // `ALWAYS_ALLOWED_BYTES` is larger.
    let most = MAX_CHUNK_BYTES.min((len * 40_000).max(guess).max(ALWAYS_ALLOWED_BYTES));
    let mut rooms = rooms.take_while(|&room| room > 0 && room <= most);
    rooms.find_map(|room| allocate_and_fill(room as usize, |out| stage.decode_into(bytes, out)))
}

/// Encodes a chunk into libhdf5's memory, and returns that memory and the encoded length. `None`
/// makes libhdf5 store the chunk without the filter.
fn encode(stage: SharedStage, bytes: &[u8]) -> Option<(*mut c_void, usize)> {
    let (encoded, skipped) = Pipeline(vec![stage]).encode(Buffer::copy_of(bytes)).ok()?;
    allocate_and_fill(encoded.len(), |out| {
        out.copy_from_slice(&encoded);
        (skipped == 0).then_some(out.len())
    })
}

/// libhdf5's callback for the filter at position `PLACE` of [`plugins`]. It replaces `*buffer` by
/// its decoded or encoded bytes, and returns their length, or 0 on failure.
unsafe extern "C" fn run_filter<const PLACE: usize>(
    flags: c_uint,
    count: usize,
    parameters: *const c_uint,
    len: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    let Some(plugin) = plugins().nth(PLACE) else {
        return 0;
    };
    // SAFETY: libhdf5 gives `count` parameters, and `len` bytes in the buffer.
    let (parameters, bytes) = unsafe {
        let parameters = if count == 0 {
            &[]
        } else {
            std::slice::from_raw_parts(parameters, count)
        };
        (
            parameters,
            std::slice::from_raw_parts((*buffer).cast::<u8>(), len),
        )
    };
    // Blosc alone needs the size of a value to encode, and has it as its third parameter.
    let value_size = parameters
        .get(2)
        .map_or(1, |&size| size.clamp(1, 255) as usize);
    let stage = stage(plugin.id, parameters, value_size);
    let made = if flags & H5Z_FLAG_REVERSE == 0 {
        encode(stage, bytes)
    } else {
        decode(&stage, parameters, bytes)
    };
    let Some((out, len)) = made else { return 0 };
    // SAFETY: libhdf5 allocated the buffer, and takes over the one that replaces it.
    unsafe {
        H5free_memory(buffer.replace(out));
        *capacity = len;
    }
    len
}
