//! An S3-compatible store, set up as the AWS CLI is. The async runtime stays in this module.

mod client;
mod credentials;
mod fault;
mod profile;
mod read;
mod settings;
#[cfg(test)]
mod tests;
mod transport;
mod upload;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::{Access, Read, Reply, Scheme, Span, Store, Upload, child};
use crate::buffer::Buffer;
use crate::{Error, Result, Stop};
use chunkbench_model::store_url::StoreUrl;
use client::Client;
use fault::Action;
use profile::Profile;

/// Keys in one request to delete. S3 takes 1000, which a small server is slow to answer.
const DELETE_BATCH: usize = 250;

pub(super) const SCHEME: Scheme =
    Scheme { name: "s3", example: "s3://bucket/prefix", open, fsspec_package: Some("s3fs") };

fn open(address: &StoreUrl, access: Access, stop: &Stop) -> Result<Arc<dyn Store>> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    open_with(address.as_str(), variables.collect(), access, stop)
}

pub(super) fn open_with(
    address: &str,
    variables: HashMap<String, String>,
    access: Access,
    stop: &Stop,
) -> Result<Arc<dyn Store>> {
    let (bucket, prefix) = settings::parse_address(address)?;
    let client = Client::new(bucket, &Profile::load(variables)?, access, stop)?;
    Ok(Arc::new(S3 { client: Arc::new(client), prefix }))
}

struct S3 {
    client: Arc<Client>,
    prefix: Path,
}

impl S3 {
    fn join(&self, key: &str) -> Result<Path> {
        settings::refuse_signature(key)?;
        Path::parse(child(self.prefix.as_ref(), key))
            .map_err(|_| Error::invalid(format!("`{key}` cannot be part of a key on S3")).within(self.location("")))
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
        let mut options = PaginatedListOptions { delimiter: one_level.then(|| "/".into()), ..Default::default() };
        loop {
            let done = self.client.request(action, folder, |store| {
                let (prefix, options) = (prefix.clone(), options.clone());
                async move { Ok(store.list_paginated(prefix.as_deref(), options).await?) }
            })?;
            each_page(done.value.result)?;
            options.page_token = done.value.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Removes what is under `folder/`, and says if there was anything.
    fn empty_folder(&self, folder: &Path, kept: Option<&Path>) -> Result<bool> {
        let mut found = false;
        self.list(Action::Remove, folder, false, |page| {
            // Whatever a server lists, nothing outside the folder is removed.
            let doomed = |path: &Path| path != folder && path.prefix_matches(folder) && Some(path) != kept;
            let paths: Vec<Path> = page.objects.into_iter().map(|object| object.location).filter(doomed).collect();
            found |= !paths.is_empty();
            self.remove(folder, &paths)
        })?;
        Ok(found)
    }

    fn remove(&self, whole: &Path, paths: &[Path]) -> Result<()> {
        paths.iter().try_for_each(|path| upload::abort_recorded(&self.client, path))?;
        paths.chunks(DELETE_BATCH).try_for_each(|batch| remove_objects(&self.client, whole, batch))
    }
}

/// Without the right to list, S3 says "denied" for a missing object. That is taken at its word, or a
/// forbidden chunk would pass for fill values, except for the names that are only tried to tell what an input is.
fn may_be_absent(key: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"].contains(&name)
}

impl Read for S3 {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        let path = self.join(key)?;
        if path.is_root() {
            out.truncate(0);
            return Ok(Reply::default());
        }
        read::read(&self.client, Action::Read, &path, span, may_be_absent(key), out)
    }

    fn waits(&self) -> bool {
        true
    }
}

impl Store for S3 {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        Ok(Box::new(upload::S3Upload::new(self.client.clone(), self.join(key)?)))
    }

    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        let path = self.join(key)?;
        // The object first, which takes no right to list.
        if !path.is_root()
            && let Some(size) =
                read::read(&self.client, Action::Read, &path, &Span::Suffix(0), true, &mut Buffer::default())?.size
        {
            visit(key, size);
            return Ok(());
        }
        self.list(Action::List, &path, false, |page| {
            // Consoles show an empty folder by an object named `folder/`.
            for object in page.objects.iter().filter(|object| object.location != path) {
                let inside = object.location.as_ref().strip_prefix(self.prefix.as_ref()).unwrap_or_default();
                visit(inside.trim_start_matches('/'), object.size);
            }
            Ok(())
        })
    }

    fn versions(&self, key: &str, visit: &mut dyn FnMut(&str, &str)) -> Result<()> {
        let path = self.join(key)?;
        let mut show = |object: &ObjectMeta| {
            visit(object.location.as_ref(), &format!("{} {:?} {}", object.size, object.e_tag, object.last_modified));
        };
        if !path.is_root()
            && read::read(&self.client, Action::Read, &path, &Span::Suffix(0), true, &mut Buffer::default())?
                .size
                .is_some()
        {
            let done = self.client.request(Action::Read, &path, |store| {
                let path = path.clone();
                async move { Ok(store.head(&path).await?) }
            })?;
            show(&done.value);
            return Ok(());
        }
        self.list(Action::List, &path, false, |page| {
            page.objects.iter().for_each(&mut show);
            Ok(())
        })
    }

    fn abort_uploads(&self, key: &str) -> Result<()> {
        let mut records = Vec::new();
        let own = format!("{key}{}", upload::RECORD_SUFFIX);
        for key in [key].into_iter().chain((!key.is_empty()).then_some(&*own)) {
            self.walk(key, &mut |key, _| records.extend(key.ends_with(upload::RECORD_SUFFIX).then(|| self.join(key))))?;
        }
        self.remove(&self.join(key)?, &records.into_iter().collect::<Result<Vec<_>>>()?)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.list(Action::List, &self.join(key)?, true, |page| {
            names.extend(page.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned));
            Ok(())
        })?;
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn objects(&self, key: &str) -> Result<Vec<String>> {
        let (path, mut names) = (self.join(key)?, Vec::new());
        self.list(Action::List, &path, true, |page| {
            let objects = page.objects.iter().filter(|object| object.location != path);
            names.extend(objects.filter_map(|object| object.location.filename()).map(str::to_owned));
            Ok(())
        })?;
        Ok(names)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.join(key)?;
        if self.empty_folder(&path, None)? || path.is_root() {
            Ok(())
        } else {
            self.remove(&path, std::slice::from_ref(&path))
        }
    }

    /// Unlike the listings that the default would make, this works after a stop.
    fn delete_except(&self, key: &str, kept: &str) -> Result<()> {
        self.empty_folder(&self.join(key)?, Some(&self.join(&child(key, kept))?)).map(drop)
    }

    fn location(&self, key: &str) -> String {
        child(&self.client.location(&self.prefix), key)
    }
}

/// Deletes objects in one request. An error names `whole`.
fn remove_objects(client: &Client, whole: &Path, paths: &[Path]) -> Result<()> {
    let done = client.request(Action::Remove, whole, |store| {
        let deleted = store.delete_stream(stream::iter(paths.to_vec()).map(Ok).boxed());
        async move { Ok(deleted.try_collect::<Vec<Path>>().await?) }
    });
    done.map(drop)
}
