//! Working out an array's new layout (its format, chunks, shards and codec) from flags such as
//! `--chunks`. `run`, `tune` and `apply` all call [`resolve()`].

mod clip;
mod convert;
mod preset;
mod request;
mod resolve;

pub use clip::{clip, clip_shards, dividing_shards};
pub use convert::nearest_writable;
pub(crate) use convert::{chunks_in, in_format};
pub use preset::Preset;
pub use request::{LayoutFlag, LayoutRequest};
pub use resolve::{ArrayToLayOut, DEFAULT_SPARSE_CHUNK, resolve};
