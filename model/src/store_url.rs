//! The address of a store, or of a dataset in one: a folder, memory, or a URL. This is the only
//! place that tells those kinds apart.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::secrets::has_false_port;

/// A folder, `memory`, or `SCHEME://...`. It prints as it was given, except that a web address
/// loses its password and its query.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct StoreUrl {
    /// The address as it prints.
    text: String,
    kind: StoreKind,
    /// For a web address, the whole text that was given, with its secrets.
    web: Option<String>,
}

/// Where a store keeps its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum StoreKind {
    /// On a file system of this machine.
    #[default]
    Folder,
    /// In the memory of this process.
    Memory,
    /// On a server. It holds the URL's scheme in lower case, such as `s3`.
    Remote(String),
}

impl StoreUrl {
    /// Parses the address of a dataset. Here `memory` is an ordinary file name, and not the store
    /// in memory.
    pub fn of_dataset(text: &str) -> Self {
        let url = Self::from(text);
        if url.kind == StoreKind::Memory {
            Self {
                kind: StoreKind::Folder,
                ..url
            }
        } else {
            url
        }
    }

    /// Returns the address as it prints.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the address with its password and query. Use it only to open the store, and never
    /// print it. If [`StoreUrl::split`] made this store from a web address, that whole address is
    /// returned.
    pub fn with_secrets(&self) -> &str {
        self.web.as_deref().unwrap_or(&self.text)
    }

    /// Returns where the store keeps its bytes.
    pub fn kind(&self) -> &StoreKind {
        &self.kind
    }

    /// Returns the scheme of a server's URL, in lower case.
    pub fn scheme(&self) -> Option<&str> {
        if let StoreKind::Remote(scheme) = &self.kind {
            Some(scheme)
        } else {
            None
        }
    }

    /// Returns whether the address is on a server.
    pub fn is_remote(&self) -> bool {
        self.scheme().is_some()
    }

    /// Returns whether reading from here is like reading from `other`: both are on this machine, or
    /// both are in one bucket or on one web server.
    pub fn is_in_store_like(&self, other: &Self) -> bool {
        self.is_remote() == other.is_remote()
            && (!self.is_remote() || self.origin() == other.origin())
    }

    /// Returns the address as a path, if it is on a file system.
    pub fn path(&self) -> Option<&Path> {
        (self.kind == StoreKind::Folder).then(|| Path::new(&self.text))
    }

    /// Returns a server's URL up to the end of its bucket or host.
    pub fn origin(&self) -> Option<&str> {
        let start = self.scheme().and(self.text.find("://"))? + "://".len();
        match self.text[start..].find('/') {
            Some(end) => Some(&self.text[..start + end]),
            None => Some(&self.text),
        }
    }

    /// Returns the store that holds the dataset at this address, and the dataset's key in that
    /// store.
    pub fn split(&self) -> (Self, &str) {
        let trimmed = self.text.trim_end_matches('/');
        // The dataset may be a whole bucket or host.
        if self
            .origin()
            .is_some_and(|origin| origin.len() >= trimmed.len())
        {
            return (self.clone(), "");
        }
        match trimmed.rsplit_once('/') {
            Some((parent, key)) if self.is_remote() => {
                let store = Self {
                    text: parent.into(),
                    ..self.clone()
                };
                (store, key)
            }
            Some((parent, key)) => (format!("{parent}/").into(), key),
            None => (".".into(), trimmed),
        }
    }

    /// Returns the address for a message. If it could hold a signature or a password, this returns
    /// `role`, such as "INPUT".
    pub fn safe_name<'a>(&'a self, role: &'a str) -> &'a str {
        if Self::may_be_secret(&self.text) {
            role
        } else {
            &self.text
        }
    }

    /// Returns whether this text is a URL that could hold a signature or a password, and so must
    /// not be quoted.
    pub fn may_be_secret(text: &str) -> bool {
        if !text.contains("://") {
            return false;
        }
        if text.contains(['?', '@']) {
            return true;
        }
        // A password that holds a `#` or a `/` makes its start look like a host and a port.
        let url = Self::from(text);
        let host = url.origin().and_then(|origin| origin.rsplit('/').next());
        host.is_some_and(has_false_port)
    }
}

impl From<String> for StoreUrl {
    fn from(text: String) -> Self {
        let kind = match text.split_once("://") {
            Some((scheme, _)) => StoreKind::Remote(scheme.to_ascii_lowercase()),
            None if text.eq_ignore_ascii_case("memory") => StoreKind::Memory,
            None => StoreKind::Folder,
        };
        if !matches!(&kind, StoreKind::Remote(scheme) if scheme == "http" || scheme == "https") {
            return Self {
                text,
                kind,
                web: None,
            };
        }
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let authority = rest.split('/').next().unwrap_or_default();
        let host_start = authority.rfind('@').map_or(0, |at_sign| at_sign + 1);
        Self {
            text: format!("{scheme}://{}", &rest[host_start..]),
            kind,
            web: Some(text),
        }
    }
}

impl From<&str> for StoreUrl {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<StoreUrl> for String {
    fn from(url: StoreUrl) -> Self {
        url.text
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dataset_splits_into_its_store_and_its_key() {
        for (address, store, key) in [
            ("cells.h5ad", ".", "cells.h5ad"),
            ("memory", ".", "memory"),
            ("/data.zarr/", "/", "data.zarr"),
            ("a/b/c.nc", "a/b/", "c.nc"),
            ("S3://bucket", "S3://bucket", ""),
            ("s3://bucket/", "s3://bucket/", ""),
            ("s3://bucket/a/b.zarr/", "s3://bucket/a", "b.zarr"),
        ] {
            let url = StoreUrl::of_dataset(address);
            assert_eq!((url.split().0.as_str(), url.split().1), (store, key));
        }
    }

    #[test]
    fn the_kind_ignores_letter_case() {
        assert_eq!(StoreUrl::from("S3://Bucket/a").scheme(), Some("s3"));
        assert_eq!(
            StoreUrl::from("S3://Bucket/a").origin(),
            Some("S3://Bucket")
        );
        assert_eq!(StoreUrl::from("Memory").kind(), &StoreKind::Memory);
        assert_eq!(
            StoreUrl::from("./memory").path(),
            Some(Path::new("./memory"))
        );
    }

    #[test]
    fn a_signed_url_is_never_named() {
        for address in [
            "s3://bucket/a?sig=1",
            "https://me:a/b@host/a",
            "https://me:a?b@host/a",
        ] {
            assert_eq!(StoreUrl::from(address).safe_name("INPUT"), "INPUT");
        }
        let given = "HTTPS://me:p@ss@host:1/a/b.h5?sig=c/d#e";
        let (url, printed) = (StoreUrl::from(given), "HTTPS://host:1/a/b.h5");
        assert_eq!(
            [
                url.safe_name("INPUT"),
                &url.to_string(),
                &String::from(url.clone())
            ],
            [printed; 3]
        );
        let (store, key) = url.split();
        assert_eq!(
            [store.as_str(), key, store.with_secrets()],
            ["HTTPS://host:1/a", "b.h5", given]
        );
        assert_eq!(StoreUrl::from("what?.h5").safe_name("INPUT"), "what?.h5");
    }
}
