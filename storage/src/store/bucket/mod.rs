//! A bucket on S3, GCS or Azure as a store. Each cloud's own module sets one up.

mod address;
mod client;
mod cloud;
mod conditional;
mod explain;
mod part_memory;
mod read;
mod tokens;
mod upload;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::remote::{Action, Fault, Meaning, has_odd_name, may_be_absent, original_name};
use super::{Entry, Read, Reply, Span, Store, Upload, child};
use crate::buffer::Buffer;
use crate::{Error, Result, Stop};
use client::Client;

pub(super) use address::parse_address;
pub(super) use client::{Server, Setup, no_retries};
pub(super) use cloud::Cloud;
pub(super) use conditional::Listed;
pub(super) use part_memory::PartMemory;
pub(super) use tokens::fetch_first_token;
pub(super) use upload::{BucketUpload, Mode, UploadOptions};

/// Keys in one request to delete. S3 takes 1000, which a small server is slow to answer.
const DELETE_BATCH: usize = 250;

pub(super) fn open(setup: Setup, prefix: Path, stop: &Stop) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(Bucket {
        client: Arc::new(Client::new(setup, stop)?),
        prefix,
    }))
}

#[derive(Clone)]
pub struct Bucket {
    client: Arc<Client>,
    prefix: Path,
}

impl Bucket {
    fn join(&self, key: &str) -> Result<Path> {
        address::refuse_signature(self.client.cloud, key)?;
        Path::parse(child(self.prefix.as_ref(), key)).map_err(|_| {
            Error::invalid(format!("`{key}` cannot be part of a key in a bucket"))
                .within(self.location(""))
        })
    }

    /// The size of the object at a path. `None` if there is none, or if we may not read it.
    fn object_size(&self, path: &Path) -> Result<Option<u64>> {
        if path.is_root() {
            return Ok(None);
        }
        Ok(read::read(
            &self.client,
            Action::Read,
            path,
            &Span::Suffix(0),
            true,
            &mut Buffer::default(),
        )?
        .size)
    }

    /// Lists what is under `folder/`, a page at a time: all of it, or only one level.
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
            let done = self.client.request(action, folder, |store| {
                let (prefix, options) = (prefix.clone(), options.clone());
                async move {
                    let asked = options.page_token.clone();
                    let page = store.list_paginated(prefix.as_deref(), options).await?;
                    if asked.is_some() && page.page_token == asked {
                        return Err(Fault::Unexpected("its listing repeats one page".into()));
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

    /// Removes what is chosen under `folder/`, by its first name there, and says if there was anything.
    fn empty_folder(&self, folder: &Path, is_chosen: &mut dyn FnMut(&str) -> bool) -> Result<bool> {
        let mut found = false;
        self.list(Action::Remove, folder, false, |page| {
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

    /// The key of an object that a listing names.
    fn key_of<'a>(&self, path: &'a Path) -> &'a str {
        path.as_ref()
            .strip_prefix(self.prefix.as_ref())
            .unwrap_or_default()
            .trim_start_matches('/')
    }

    fn remove(&self, whole: &Path, paths: &[Path]) -> Result<()> {
        paths
            .iter()
            .try_for_each(|path| upload::abort_recorded(&self.client, path))?;
        paths
            .chunks(DELETE_BATCH)
            .try_for_each(|batch| remove_objects(&self.client, whole, batch))
    }
}

impl Read for Bucket {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        let path = self.join(key)?;
        if path.is_root() {
            out.truncate(0);
            return Ok(Reply::default());
        }
        let fetch = |span: &Span, out: &mut Buffer| {
            read::read(
                &self.client,
                Action::Read,
                &path,
                span,
                may_be_absent(key),
                out,
            )
        };
        self.client
            .decoder
            .read(span, out, &fetch, &|| self.location(key))
    }

    fn waits(&self) -> bool {
        true
    }
}

impl Store for Bucket {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        Ok(Box::new(self.start_upload(key, UploadOptions::default())?))
    }

    fn create_sized(&self, key: &str, most_bytes: u64) -> Result<Box<dyn Upload + '_>> {
        let options = UploadOptions {
            most_bytes: Some(most_bytes),
            ..UploadOptions::default()
        };
        Ok(Box::new(self.start_upload(key, options)?))
    }

    fn as_bucket(&self) -> Option<&Bucket> {
        Some(self)
    }

    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        super::walk_by_survey(self, key, visit)
    }

    fn survey(&self, key: &str, visit: &mut dyn FnMut(&str, Entry)) -> Result<()> {
        let path = self.join(key)?;
        // Try the key as an object first, since that needs no permission to list.
        if let Some(size) = self.object_size(&path)? {
            visit(key, Entry::Object(size));
            return Ok(());
        }
        self.list(Action::List, &path, false, |page| {
            // Consoles show an empty folder by an object named `folder/`.
            for object in page.objects.iter().filter(|object| object.location != path) {
                match (self.key_of(&object.location), object.size) {
                    (key, size) if !has_odd_name(key) => visit(key, Entry::Object(size)),
                    (_, 0) => {}
                    (key, _) => visit(
                        &original_name(key),
                        Entry::Unusable("has a name that is no valid path"),
                    ),
                }
            }
            Ok(())
        })
    }

    fn versions(&self, key: &str, visit: &mut dyn FnMut(&str, &str)) -> Result<bool> {
        let path = self.join(key)?;
        let mut show = |object: &ObjectMeta| {
            visit(
                object.location.as_ref(),
                &format!(
                    "{} {:?} {}",
                    object.size, object.e_tag, object.last_modified
                ),
            );
        };
        if self.object_size(&path)?.is_some() {
            let done = self.client.request(Action::Read, &path, |store| {
                let path = path.clone();
                async move { Ok(store.head(&path).await?) }
            })?;
            show(&done.value);
            return Ok(true);
        }
        self.list(Action::List, &path, false, |page| {
            page.objects.iter().for_each(&mut show);
            Ok(())
        })?;
        Ok(true)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.list(Action::List, &self.join(key)?, true, |page| {
            names.extend(
                page.common_prefixes
                    .iter()
                    .filter_map(Path::filename)
                    .filter(|name| !has_odd_name(name))
                    .map(str::to_owned),
            );
            Ok(())
        })?;
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn objects(&self, key: &str) -> Result<Vec<String>> {
        let (path, mut names) = (self.join(key)?, Vec::new());
        self.list(Action::List, &path, true, |page| {
            let objects = page.objects.iter().filter(|object| {
                object.location != path && !has_odd_name(object.location.as_ref())
            });
            names.extend(
                objects
                    .filter_map(|object| object.location.filename())
                    .map(str::to_owned),
            );
            Ok(())
        })?;
        Ok(names)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.join(key)?;
        if self.empty_folder(&path, &mut |_| true)? || path.is_root() {
            Ok(())
        } else {
            self.remove(&path, std::slice::from_ref(&path))
        }
    }

    /// Unlike the listings that the default would make, this works after a stop.
    fn delete_chosen(&self, key: &str, is_chosen: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
        let mut left = BTreeSet::new();
        self.empty_folder(&self.join(key)?, &mut |name| {
            if !is_chosen(name) {
                left.insert(child(key, name));
            }
            is_chosen(name)
        })?;
        Ok(left.into_iter().collect())
    }

    fn location(&self, key: &str) -> String {
        child(&self.client.location(&self.prefix), key)
    }
}

/// Deletes objects in one request. An error names `whole`.
fn remove_objects(client: &Client, whole: &Path, paths: &[Path]) -> Result<()> {
    let done = client.request(Action::Remove, whole, |store| {
        let deleted = store.delete_stream(stream::iter(paths.to_vec()).map(Ok).boxed());
        // GCS and Azure report an error for a key that is not there. S3 does not.
        let deleted = deleted.map(|outcome| match outcome.map_err(Fault::from) {
            Err(fault) if fault.means(Meaning::NoObject) => Ok(()),
            outcome => outcome.map(drop),
        });
        deleted.try_collect::<()>()
    });
    done.map(drop)
}
