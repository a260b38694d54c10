//! What all stores on a server share: the way there, retries, and why a request failed.

mod encoding;
mod fault;
mod listing;
mod requests;
mod route;
mod transport;
mod variables;

pub(crate) use encoding::ContentEncoding;
pub(super) use encoding::Decoder;
pub(super) use fault::{Action, Fault, Meaning, Refusal, causes};
pub(super) use listing::{has_odd_name, original_name};
pub(super) use requests::{Attempt, DEFAULT_ATTEMPTS, Done, Requests, block_on};
pub(super) use route::{Route, parse_url};
pub(super) use transport::{COMPLETION_HEADERS, PROGRESS, Transport, broken};
pub(super) use variables::Variables;

/// Whether "denied" is no error for this key, and gives a reply that is [`withheld`](super::Reply::withheld). Without
/// the right to list, S3 says "denied" for a missing object, also behind a web address. Only the metadata names that
/// are tried to tell what an input is get this allowance: a forbidden chunk would pass for fill values.
pub(super) fn may_be_absent(key: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"].contains(&name)
}
