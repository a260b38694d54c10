//! What a bucket offers to a writer that shares it with others: conditions, tags, and removal key by key.

use std::time::Duration;

use object_store::{Attribute, GetOptions, ObjectStore};

use super::upload::TAG;
use super::{Bucket, BucketUpload, Mode, UploadOptions};
use crate::Result;
use crate::store::remote::{Action, Fault, Meaning, has_odd_name, original_name};
use crate::store::{Read, Upload};

/// On a server that ignores conditions, a claim holds if nobody has written over it in this time. That is longer than a
/// rival takes from finding the key free to writing it.
const CLAIM_DELAY: Duration = Duration::from_secs(1);

/// An object in a listing.
pub(in crate::store) struct Listed {
    pub(in crate::store) key: String,
    pub(in crate::store) size: u64,
    /// Whether its key is no valid path, as `a//b` is. We never write such a key.
    pub(in crate::store) is_odd: bool,
}

/// What is known of an object without reading it.
pub(in crate::store) struct Head {
    pub(in crate::store) size: u64,
    pub(in crate::store) tag: Option<String>,
}

impl Bucket {
    pub(in crate::store) fn start_upload(
        &self,
        key: &str,
        options: UploadOptions,
    ) -> Result<BucketUpload> {
        let records = options
            .records
            .as_deref()
            .map(|folder| self.join(folder))
            .transpose()?;
        Ok(BucketUpload::new(
            self.client.clone(),
            self.join(key)?,
            records,
            options,
        ))
    }

    /// Writes a small object on the condition that its key is free, and says whether the server took it.
    pub(in crate::store) fn put_new(
        &self,
        key: &str,
        bytes: &[u8],
        tag: Option<String>,
    ) -> Result<bool> {
        let options = UploadOptions {
            tag,
            most_bytes: Some(bytes.len() as u64),
            ..UploadOptions::default()
        };
        let mut upload = self.start_upload(key, options)?;
        upload.append(bytes)?;
        upload.commit(Mode::Create)
    }

    /// Whether the server honours conditions. To find out, it sends again an object of ours that is at `key`.
    pub(in crate::store) fn honours_conditions(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        if let Some(&known) = self.client.honours_conditions.get() {
            return Ok(known);
        }
        let was_refused = !self.put_new(key, bytes, None)?;
        Ok(*self.client.honours_conditions.get_or_init(|| was_refused))
    }

    /// Of several processes that claim a key, each with other bytes, at most one is told that it has it.
    pub(in crate::store) fn claim(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        if self.get(key)?.is_some() {
            return Ok(false);
        }
        if self.put_new(key, bytes, None)? {
            if self.honours_conditions(key, bytes)? {
                return Ok(true);
            }
            std::thread::sleep(CLAIM_DELAY);
        }
        // A refusal may also answer the retry of a write whose reply was lost.
        Ok(self.get(key)?.is_some_and(|found| *found == *bytes))
    }

    /// `None` if there is no such object. One that we may not read has no size and no tag.
    pub(in crate::store) fn head(&self, key: &str) -> Result<Option<Head>> {
        let path = self.join(key)?;
        if path.is_root() {
            return Ok(None);
        }
        let done = self.client.request(Action::Read, &path, |store| {
            let path = path.clone();
            async move {
                let options = GetOptions {
                    head: true,
                    ..GetOptions::default()
                };
                match store.get_opts(&path, options).await.map_err(Fault::from) {
                    Ok(found) => {
                        let tag = found
                            .attributes
                            .get(&Attribute::Metadata(TAG.into()))
                            .map(|tag| tag.to_string());
                        Ok(Some(Head {
                            size: found.meta.size,
                            tag,
                        }))
                    }
                    // The reply to a HEAD has no body, and so no error code.
                    Err(Fault::Refused(refusal))
                        if refusal.status == http::StatusCode::NOT_FOUND =>
                    {
                        Ok(None)
                    }
                    Err(fault) if fault.means(Meaning::Denied) => {
                        Ok(Some(Head { size: 0, tag: None }))
                    }
                    Err(fault) => Err(fault),
                }
            }
        })?;
        Ok(done.value)
    }

    /// Shows every object in the store, a page of the listing at a time.
    pub(in crate::store) fn each_page(
        &self,
        visit: &mut dyn FnMut(Vec<Listed>) -> Result<()>,
    ) -> Result<()> {
        self.list(Action::List, &self.prefix, false, |page| {
            let mut objects = Vec::new();
            // Consoles show an empty folder by an object named `folder/`.
            for object in page
                .objects
                .iter()
                .filter(|object| object.location != self.prefix)
            {
                let key = self.key_of(&object.location);
                objects.push(Listed {
                    key: original_name(key),
                    size: object.size,
                    is_odd: has_odd_name(key),
                });
            }
            visit(objects)
        })
    }

    /// Removes exactly these objects, and nothing under them.
    pub(in crate::store) fn remove_objects(&self, keys: &[&str]) -> Result<()> {
        let paths: Vec<_> = keys
            .iter()
            .map(|key| self.join(key))
            .collect::<Result<_>>()?;
        paths
            .chunks(super::DELETE_BATCH)
            .try_for_each(|batch| super::remove_objects(&self.client, &self.prefix, batch))
    }
}
