//! The operations that a writer needs when it shares a bucket with others.
//!
//! A *conditional* write succeeds only if its key is free. A *tag* is a word in an object's
//! metadata that shows who wrote it. Objects are removed by their exact keys, never by a prefix.

use std::time::Duration;

use object_store::{Attribute, GetOptions, ListResult, ObjectStore};

use super::upload::TAG;
use super::{ALL_LEVELS, Bucket, BucketUpload, ONE_LEVEL, UploadOptions, WriteMode};
use crate::store::remote::{Action, RefusalKind, RequestFault, has_odd_name, original_name};
use crate::store::{ReadableStore, Upload};
use crate::{Result, parallel};

/// How long [`Bucket::claim`] waits on a server that ignores conditions. The claim has succeeded if
/// nobody has overwritten it by then. A rival needs less time than this between finding the key
/// free and writing it.
const CLAIM_DELAY: Duration = Duration::from_secs(1);

/// An object in a listing.
pub(crate) struct ListedObject {
    pub(crate) key: String,
    pub(crate) size: u64,
    /// Whether the key is invalid as a path, such as `a//b`. We never write such a key, and cannot
    /// read or remove its object.
    pub(crate) has_invalid_key: bool,
}

/// What a HEAD request tells about an object.
pub(crate) struct ObjectHead {
    pub(crate) size: u64,
    /// The object's tag, if it has one.
    pub(crate) tag: Option<String>,
}

impl Bucket {
    /// Writes a small object on the condition that its key is free, and returns whether the server
    /// took it.
    pub(crate) fn put_new(&self, key: &str, bytes: &[u8], tag: Option<String>) -> Result<bool> {
        let options = UploadOptions {
            tag,
            most_bytes: Some(bytes.len() as u64),
            ..UploadOptions::default()
        };
        let mut upload = BucketUpload::new(self, key, options)?;
        upload.append(bytes)?;
        upload.commit(WriteMode::Create)
    }

    /// Returns whether the server refuses a conditional write to a key that is taken. The first
    /// call tests that by writing `bytes` again to `key`, where they must be already.
    pub(crate) fn test_conditions(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        if let Some(&known) = self.client.honours_conditions.get() {
            return Ok(known);
        }
        let was_refused = !self.put_new(key, bytes, None)?;
        Ok(*self.client.honours_conditions.get_or_init(|| was_refused))
    }

    /// Tries to take a key as a lock, and returns whether it did. Of several processes that claim
    /// one key, each with different bytes, at most one succeeds.
    pub(crate) fn claim(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        if self.get(key)?.is_some() {
            return Ok(false);
        }
        let was_written = self.put_new(key, bytes, None)?;
        if was_written {
            let is_exclusive = self.test_conditions(key, bytes)?;
            if is_exclusive {
                return Ok(true);
            }
            std::thread::sleep(CLAIM_DELAY);
        }
        // Read the key back, even after a refusal. Our first try may have succeeded and lost its
        // reply, so that only its retry was refused.
        Ok(self.get(key)?.is_some_and(|found| *found == *bytes))
    }

    /// Returns an object's size and tag, or `None` if there is no such object. An object that we
    /// may not read gives the size 0 and no tag.
    pub(crate) fn head(&self, key: &str) -> Result<Option<ObjectHead>> {
        let path = self.join(key)?;
        if path.is_root() {
            return Ok(None);
        }
        let done = self.client.request(Action::Read, &path, |api| {
            let path = path.clone();
            async move {
                let options = GetOptions {
                    head: true,
                    ..GetOptions::default()
                };
                let outcome = api.get_opts(&path, options).await;
                match outcome.map_err(RequestFault::from) {
                    Ok(found) => {
                        let tag = found.attributes.get(&Attribute::Metadata(TAG.into()));
                        let tag = tag.map(|tag| tag.to_string());
                        Ok(Some(ObjectHead {
                            size: found.meta.size,
                            tag,
                        }))
                    }
                    // The reply to a HEAD has no body, and so no error code.
                    Err(RequestFault::Refused(refusal))
                        if refusal.status == http::StatusCode::NOT_FOUND =>
                    {
                        Ok(None)
                    }
                    Err(fault) if fault.means(RefusalKind::Denied) => {
                        Ok(Some(ObjectHead { size: 0, tag: None }))
                    }
                    Err(fault) => Err(fault),
                }
            }
        })?;
        Ok(done.value)
    }

    /// Returns whether there is an object at `key`, or anything under it but the folder `ignored`.
    pub fn is_taken(&self, key: &str, ignored: &str) -> Result<bool> {
        let path = self.join(key)?;
        let ignored = self.join(ignored)?;
        let mut has_contents = false;
        let look_inside = |page: ListResult| {
            // A cloud's console shows an empty folder by an object named `folder/`.
            let objects = page.objects.iter().map(|object| &object.location);
            let mut found = objects.chain(&page.common_prefixes);
            has_contents |= found.any(|found| *found != path && *found != ignored);
            Ok(())
        };
        let ((), size) = parallel::both(
            || self.list(Action::List, &path, ONE_LEVEL, look_inside),
            || self.object_size(&path),
        )?;
        Ok(has_contents || size.is_some())
    }

    /// Lists every object in the store, and calls `visit` for each page of the listing.
    pub(crate) fn each_page(
        &self,
        visit: &mut dyn FnMut(Vec<ListedObject>) -> Result<()>,
    ) -> Result<()> {
        self.list(Action::List, &self.prefix, ALL_LEVELS, |page| {
            let mut objects = Vec::new();
            for object in &page.objects {
                // A cloud's console shows an empty folder by an object named `folder/`.
                if object.location == self.prefix {
                    continue;
                }
                let key = self.key_of(&object.location);
                objects.push(ListedObject {
                    key: original_name(key),
                    size: object.size,
                    has_invalid_key: has_odd_name(key),
                });
            }
            visit(objects)
        })
    }

    /// Removes exactly these objects, and nothing under them.
    pub(crate) fn remove_objects(&self, keys: &[&str]) -> Result<()> {
        let paths: Vec<_> = keys
            .iter()
            .map(|key| self.join(key))
            .collect::<Result<_>>()?;
        for batch in paths.chunks(super::DELETE_BATCH) {
            super::remove_objects(&self.client, &self.prefix, batch)?;
        }
        Ok(())
    }
}
