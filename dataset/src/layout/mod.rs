//! From the layout flags and an array to the array's new layout. `run`, `tune` and `apply` all call
//! [`resolve`].

mod clip;
mod convert;
mod request;
mod resolve;

pub use clip::{clip, clip_shards, dividing_shards};
pub use convert::nearest_writable;
pub(crate) use convert::{chunks_in, in_format};
pub use request::{Flag, LayoutRequest};
pub use resolve::{ArrayToLayOut, DEFAULT_SPARSE_CHUNK, resolve};
