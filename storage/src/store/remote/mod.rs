//! The code that buckets and web servers share: the HTTP client, proxies and certificates, retries,
//! and the reasons why a request failed.

mod encoding;
mod fault;
mod gate;
mod listing;
mod requests;
mod route;
mod transport;
mod variables;

pub(crate) use encoding::ContentEncoding;
pub(super) use encoding::Decoder;
pub(super) use fault::{Action, Refusal, RefusalKind, RequestFault, causes};
pub(super) use listing::{has_odd_name, original_name};
pub(super) use requests::{AttemptResult, Completed, DEFAULT_ATTEMPTS, Requests, block_on};
pub(super) use route::{Route, parse_url};
pub(super) use transport::{COMPLETION_HEADERS, PROGRESS, Transport, connection_error};
pub(super) use variables::Variables;

/// Returns whether a denied read of this key is no error. The reply is then marked as
/// [`withheld`](super::Reply::withheld).
///
/// S3 answers "denied" for a missing object if we may not list the bucket, even through a web
/// address. We detect a format by trying the names of its metadata, so a denial is accepted for
/// those names. It is never accepted for a chunk, which would then be read as fill values.
pub(super) fn may_be_withheld(key: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"].contains(&name)
}
pub use gate::Pace;
