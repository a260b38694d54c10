//! A bucket on S3, GCS or Azure as a store. Each cloud's own module finds the server and the
//! credentials, and then calls [`open`].
//!
//! A bucket has no folders, only keys. Here a *folder* is all keys that begin with `name/`. A *key*
//! is relative to the store's prefix, and a *path* is the full name in the bucket. An *odd name* is
//! a key that is no valid path, such as `a//b`. Its object can be neither read nor removed.

mod address;
mod client;
mod cloud;
mod conditional;
mod explain;
mod part_memory;
mod read;
mod tokens;
mod unfinished;
mod upload;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::remote::{
    Action, RefusalKind, RequestFault, has_odd_name, may_be_withheld, original_name,
};
use super::{ByteSpan, ListingEntry, ReadableStore, Reply, Store, Upload, child};
use crate::buffer::Buffer;
use crate::{Error, Result, Stop};
use client::Client;

pub(super) use address::parse_address;
pub(super) use client::{Server, Setup, no_retries};
pub(super) use cloud::Cloud;
pub(super) use conditional::ListedObject;
pub(super) use part_memory::PartMemory;
pub(super) use tokens::fetch_first_token;
pub(super) use upload::{BucketUpload, UploadOptions, WriteMode};

/// The most keys in one request to delete. S3 takes 1000, but a small server is slow to answer
/// that.
const DELETE_BATCH: usize = 250;

/// Makes [`Bucket::list`] name the folders directly under a folder, without entering them.
const ONE_LEVEL: bool = true;
/// Makes [`Bucket::list`] give the objects at every depth.
const ALL_LEVELS: bool = false;

/// Opens the objects under `prefix` as a store, without sending a request.
pub(super) fn open(setup: Setup, prefix: Path, stop: &Stop) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(Bucket {
        client: Arc::new(Client::new(setup, stop)?),
        prefix,
    }))
}

/// A store that is the part of a bucket under one prefix. Clones share their connections.
#[derive(Clone)]
pub struct Bucket {
    client: Arc<Client>,
    prefix: Path,
}

impl Bucket {
    /// Returns the full path in the bucket of one of the store's keys.
    fn join(&self, key: &str) -> Result<Path> {
        address::refuse_signature(self.client.cloud, key)?;
        Path::parse(child(self.prefix.as_ref(), key)).map_err(|_| {
            Error::invalid(format!("`{key}` cannot be part of a key in a bucket"))
                .within(self.location(""))
        })
    }

    /// Returns the size of the object at a path, or `None` if there is none, or if we may not read
    /// it.
    fn object_size(&self, path: &Path) -> Result<Option<u64>> {
        if path.is_root() {
            return Ok(None);
        }
        // Asking for no bytes still gives the size.
        let no_bytes = ByteSpan::Suffix(0);
        let mut out = Buffer::default();
        let may_be_denied = true;
        let reply = read::read(
            &self.client,
            Action::Read,
            path,
            &no_bytes,
            may_be_denied,
            &mut out,
        )?;
        Ok(reply.size)
    }

    /// Lists what is under `folder/`, and calls `each_page` for each page. With `one_level`,
    /// folders are named but not entered.
    fn list(
        &self,
        action: Action,
        folder: &Path,
        one_level: bool,
        mut each_page: impl FnMut(ListResult) -> Result<()>,
    ) -> Result<()> {
        let prefix = (!folder.is_root()).then(|| format!("{folder}/"));
        let mut options = PaginatedListOptions {
            delimiter: one_level.then(|| "/".into()),
            ..Default::default()
        };
        loop {
            let done = self.client.request(action, folder, |api| {
                let prefix = prefix.clone();
                let options = options.clone();
                async move {
                    let sent_token = options.page_token.clone();
                    let page = api.list_paginated(prefix.as_deref(), options).await?;
                    if sent_token.is_some() && page.page_token == sent_token {
                        return Err(RequestFault::Unexpected(
                            "its listing repeats one page".into(),
                        ));
                    }
                    Ok(page)
                }
            })?;
            each_page(done.value.result)?;
            options.page_token = done.value.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Removes the objects under `folder/` that `is_chosen` picks, and returns whether there were
    /// any. `is_chosen` gets the first name below the folder: `a` for `folder/a/b`.
    fn remove_chosen(
        &self,
        folder: &Path,
        is_chosen: &mut dyn FnMut(&str) -> bool,
    ) -> Result<bool> {
        let mut found = false;
        self.list(Action::Remove, folder, ALL_LEVELS, |page| {
            let mut paths = Vec::new();
            for path in page.objects.into_iter().map(|object| object.location) {
                // Whatever a server lists, nothing outside the folder is removed.
                let first_name = path.prefix_match(folder).and_then(|mut names| names.next());
                if first_name.is_some_and(|name| is_chosen(name.as_ref()))
                    && !has_odd_name(path.as_ref())
                {
                    paths.push(path);
                }
            }
            found |= !paths.is_empty();
            self.remove(folder, &paths)
        })?;
        Ok(found)
    }

    /// Returns the store's key for a path that a listing names.
    fn key_of<'a>(&self, path: &'a Path) -> &'a str {
        path.as_ref()
            .strip_prefix(self.prefix.as_ref())
            .unwrap_or_default()
            .trim_start_matches('/')
    }

    /// Removes objects. An error names `subject`, such as the folder that is being removed.
    ///
    /// An object may be a *record*, which holds the ID of an unfinished multipart upload. That
    /// upload is then aborted first.
    fn remove(&self, subject: &Path, paths: &[Path]) -> Result<()> {
        for path in paths {
            unfinished::abort_recorded(&self.client, path)?;
        }
        for batch in paths.chunks(DELETE_BATCH) {
            remove_objects(&self.client, subject, batch)?;
        }
        Ok(())
    }
}

impl ReadableStore for Bucket {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let path = self.join(key)?;
        if path.is_root() {
            out.truncate(0);
            return Ok(Reply::default());
        }
        let may_be_denied = may_be_withheld(key);
        let fetch = |span: &ByteSpan, out: &mut Buffer| {
            read::read(&self.client, Action::Read, &path, span, may_be_denied, out)
        };
        self.client
            .decoder
            .read(span, out, &fetch, &|| self.location(key))
    }

    fn waits_for_network(&self) -> bool {
        true
    }
}

impl Store for Bucket {
    fn set_pace(&self, pace: super::Pace) {
        self.client.requests.set_pace(pace);
    }

    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        let upload = BucketUpload::new(self, key, UploadOptions::default())?;
        Ok(Box::new(upload))
    }

    fn create_sized(&self, key: &str, most_bytes: u64) -> Result<Box<dyn Upload + '_>> {
        let options = UploadOptions {
            most_bytes: Some(most_bytes),
            ..UploadOptions::default()
        };
        Ok(Box::new(BucketUpload::new(self, key, options)?))
    }

    /// Returns the store as a bucket, which can write on a condition and tag what it writes.
    fn as_bucket(&self) -> Option<&Bucket> {
        Some(self)
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        super::walk_by_survey(self, key, visit)
    }

    /// Visits every object under `key`, and also folders and anything that cannot be read.
    fn survey(&self, key: &str, visit: &mut dyn FnMut(&str, ListingEntry)) -> Result<()> {
        let path = self.join(key)?;
        // Try the key as an object first, since that needs no permission to list.
        if let Some(size) = self.object_size(&path)? {
            visit(key, ListingEntry::Object(size));
            return Ok(());
        }
        self.list(Action::List, &path, ALL_LEVELS, |page| {
            // A cloud's console shows an empty folder by an object named `folder/`.
            for object in page.objects.iter().filter(|object| object.location != path) {
                let key = self.key_of(&object.location);
                if !has_odd_name(key) {
                    visit(key, ListingEntry::Object(object.size));
                } else if object.size > 0 {
                    let unusable = ListingEntry::Unusable("has a name that is no valid path");
                    visit(&original_name(key), unusable);
                }
            }
            Ok(())
        })
    }

    /// Visits every object under `key` with a text that changes when the object does.
    fn versions(&self, key: &str, visit: &mut dyn FnMut(&str, &str)) -> Result<bool> {
        let path = self.join(key)?;
        let mut show = |object: &ObjectMeta| {
            let version = format!(
                "{} {:?} {}",
                object.size, object.e_tag, object.last_modified
            );
            visit(object.location.as_ref(), &version);
        };
        if self.object_size(&path)?.is_some() {
            let done = self.client.request(Action::Read, &path, |api| {
                let path = path.clone();
                async move { Ok(api.head(&path).await?) }
            })?;
            show(&done.value);
            return Ok(true);
        }
        self.list(Action::List, &path, ALL_LEVELS, |page| {
            page.objects.iter().for_each(&mut show);
            Ok(())
        })?;
        Ok(true)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.list(Action::List, &self.join(key)?, ONE_LEVEL, |page| {
            for folder in &page.common_prefixes {
                if let Some(name) = folder.filename()
                    && !has_odd_name(name)
                {
                    names.push(name.to_owned());
                }
            }
            Ok(())
        })?;
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn objects(&self, key: &str) -> Result<Vec<String>> {
        let path = self.join(key)?;
        let mut names = Vec::new();
        self.list(Action::List, &path, ONE_LEVEL, |page| {
            for ObjectMeta { location, .. } in &page.objects {
                if *location != path
                    && !has_odd_name(location.as_ref())
                    && let Some(name) = location.filename()
                {
                    names.push(name.to_owned());
                }
            }
            Ok(())
        })?;
        Ok(names)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.join(key)?;
        let was_folder = self.remove_chosen(&path, &mut |_| true)?;
        if was_folder || path.is_root() {
            Ok(())
        } else {
            self.remove(&path, std::slice::from_ref(&path))
        }
    }

    /// Unlike the trait's default, this still works after Ctrl-C, which cleaning up needs.
    fn delete_chosen(&self, key: &str, is_chosen: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
        let mut kept = BTreeSet::new();
        self.remove_chosen(&self.join(key)?, &mut |name| {
            if !is_chosen(name) {
                kept.insert(child(key, name));
            }
            is_chosen(name)
        })?;
        Ok(kept.into_iter().collect())
    }

    fn location(&self, key: &str) -> String {
        child(&self.client.location(&self.prefix), key)
    }
}

/// Deletes objects in one request. An error names `subject`, such as the folder that is being
/// removed.
fn remove_objects(client: &Client, subject: &Path, paths: &[Path]) -> Result<()> {
    let done = client.request(Action::Remove, subject, |api| {
        let deleted = api.delete_stream(stream::iter(paths.to_vec()).map(Ok).boxed());
        // GCS and Azure report an error for a key that is not there. S3 does not.
        let deleted = deleted.map(|outcome| match outcome.map_err(RequestFault::from) {
            Err(fault) if fault.means(RefusalKind::NoObject) => Ok(()),
            outcome => outcome.map(drop),
        });
        deleted.try_collect::<()>()
    });
    done.map(drop)
}
