//! The code that buckets and web servers share: the HTTP client, proxies and certificates, retries,
//! and the reasons why a request failed.

mod encoding;
mod fault;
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

/// Whether a denied read of this key is no error, and gives a reply that is
/// [`withheld`](super::Reply::withheld).
///
/// Without the right to list, S3 answers "denied" for a missing object, also behind a web address.
/// That is allowed only for the names of metadata that we try in order to detect a format. A
/// forbidden chunk would pass for fill values.
pub(super) fn may_be_withheld(key: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"].contains(&name)
}
