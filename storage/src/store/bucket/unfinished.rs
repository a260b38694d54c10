//! Aborts uploads in parts that were never finished.
//!
//! The parts of an unfinished upload cost money but show in no listing of objects, and not every
//! server can list uploads by prefix. So a small object, its record, holds the upload's ID for as
//! long as it is unfinished. Removing that record aborts the upload, also after a `kill -9`.
//! Azure has no IDs, and drops such parts by itself after a week.

use object_store::path::Path;

use super::client::Client;
use super::read::read;
use crate::Result;
use crate::buffer::Buffer;
use crate::store::ByteSpan;
use crate::store::remote::{Action, RequestFault};

/// The ending of the key of an upload's record.
pub(super) const RECORD_SUFFIX: &str = ".chunkbench-upload";

/// The most that is read of a record.
const MAX_RECORD_BYTES: u64 = 8192;

/// Makes the server drop the parts of an upload. It is no error if the upload is gone already.
pub(super) fn abort(client: &Client, path: &Path, id: &str) -> Result<()> {
    let done = client.request(Action::Remove, path, |api| {
        let path = path.clone();
        let id = id.to_owned();
        async move {
            let outcome = api.abort_multipart(&path, &id).await;
            match outcome.map_err(RequestFault::from) {
                Err(fault) if fault.has_code("NoSuchUpload") => Ok(()),
                outcome => outcome,
            }
        }
    });
    done.map(drop)
}

/// Aborts the upload that the object at `record` names. It does nothing if that object is no
/// record.
///
/// A record has a line with the upload's ID, and a line with its key. If the second line is
/// missing, the key is the record's own without [`RECORD_SUFFIX`].
pub(super) fn abort_recorded(client: &Client, record: &Path) -> Result<()> {
    let Some(key_without_suffix) = record.as_ref().strip_suffix(RECORD_SUFFIX) else {
        return Ok(());
    };
    let mut bytes = Buffer::default();
    let may_be_denied = false;
    read(
        client,
        Action::Remove,
        record,
        &ByteSpan::Range(0..MAX_RECORD_BYTES),
        may_be_denied,
        &mut bytes,
    )?;
    let text = String::from_utf8_lossy(&bytes);
    let (id, key) = text.split_once('\n').unwrap_or((&text, key_without_suffix));
    match Path::parse(key) {
        // With an empty ID, a server may take the request for one to delete the object.
        Ok(path) if !id.is_empty() => abort(client, &path, id),
        _ => Ok(()),
    }
}
