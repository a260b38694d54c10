//! A folder on a plain web server as a store, for `http://` and `https://` addresses. It can be
//! read, but neither listed nor written to.

mod get;

use std::sync::Arc;

use chunkbench_model::store_url::StoreUrl;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

use super::remote::{
    Action, DEFAULT_ATTEMPTS, Decoder, RefusalKind, RequestFault, Requests, Route, Variables,
    may_be_withheld,
};
use super::{Access, ByteSpan, ReadableStore, Reply, Scheme, Store, Upload, child};
use crate::buffer::Buffer;
use crate::{Error, ErrorKind, Result, Stop};
use get::WebOutcome;

/// The entry for `https://` in the table of URL schemes.
pub(super) const HTTPS: Scheme = Scheme {
    name: "https",
    example: None,
    open,
    fsspec_package: None,
    fsspec_anonymous: "",
};
/// The entry for `http://` in the table of URL schemes.
pub(super) const HTTP: Scheme = Scheme {
    name: "http",
    ..HTTPS
};

/// The characters of a key that are percent-encoded in a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'.')
    .remove(b'-')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');

/// A store on a web server. It has no `Debug`, since `given_url` may hold secrets.
struct WebStore {
    /// The folder's URL without a password or a query, and with no slash at its end.
    folder: String,
    /// The URL that the user gave. Its password and its query go with every request.
    given_url: Url,
    /// The dataset's name in the folder. It is sent as it was typed, since a signature may cover
    /// its spelling.
    dataset: String,
    client: reqwest::Client,
    requests: Requests,
    /// Undoes a `Content-Encoding`.
    decoder: Decoder,
}

/// Opens the folder that holds a dataset's URL as a store, without sending a request.
pub(super) fn open(
    address: &StoreUrl,
    variables: &Variables,
    _: Access,
    stop: &Stop,
) -> Result<Arc<dyn Store>> {
    // The error does not repeat the text, which may hold a password.
    let is_valid = Url::parse(address.as_str()).is_ok();
    let Some(given_url) = Url::parse(address.with_secrets()).ok().filter(|_| is_valid) else {
        let fix = "write it as https://host/path, and quote it for the shell";
        return Err(Error::invalid("it is not a valid URL").with_fix(fix));
    };
    Ok(Arc::new(WebStore {
        folder: address.as_str().trim_end_matches('/').to_owned(),
        given_url,
        dataset: StoreUrl::from(address.with_secrets()).split().1.to_owned(),
        client: Route::anywhere(variables)
            .client(|builder| builder.redirect(get::redirects()).referer(false))?,
        requests: Requests::new(DEFAULT_ATTEMPTS, stop)?,
        decoder: Decoder::default(),
    }))
}

impl WebStore {
    /// Returns the URL to request for a key, with the user's password and query.
    fn url(&self, key: &str) -> Result<Url> {
        // A URL would resolve `.` and `..`, and so leave the dataset.
        let has_dots = key.split('/').any(|part| matches!(part, "." | ".."));
        let mut url = match Url::parse(&self.location(key)) {
            Ok(url) if !has_dots => url,
            _ => return Err(Error::invalid(format!("`{key}` cannot be part of a URL"))),
        };
        url.set_query(self.given_url.query());
        // These fail only for a URL with no host.
        let _ = url.set_username(self.given_url.username());
        let _ = url.set_password(self.given_url.password());
        Ok(url)
    }

    /// Reads `span` of an object without undoing a `Content-Encoding`. Also returns the object's
    /// *version*: its `ETag` and `Last-Modified` headers. With `may_be_denied`, an object that we
    /// may not read is no error.
    fn fetch(
        &self,
        key: &str,
        span: &ByteSpan,
        may_be_denied: bool,
        out: &mut Buffer,
    ) -> Result<(Reply, String)> {
        out.truncate(0);
        if key.is_empty() {
            return Ok(Default::default());
        }
        let url = self.url(key)?;
        // The attempt runs on another thread, and takes the caller's buffer from here.
        let spare_buffer = Arc::new(Mutex::new(std::mem::take(out)));
        let attempt = || {
            let attempt = get::get(
                self.client.get(url.clone()),
                span.clone(),
                spare_buffer.clone(),
            );
            async move {
                match attempt.await {
                    Err(fault) if may_be_denied && fault.means(RefusalKind::Denied) => {
                        Ok(WebOutcome::Denied)
                    }
                    outcome => outcome,
                }
            }
        };
        // Unlike a bucket, a web server has no other region to try after a fault.
        let done = self.requests.run(
            Action::Read,
            attempt,
            |_| Ok(false),
            |fault| self.error(key, fault),
        )?;
        let mut reply = Reply {
            retries: done.retries,
            discarded: done.discarded,
            ..Reply::default()
        };
        let refusal = |cause: &str| {
            let cause = format!("cannot read {}: {cause}", self.location(key));
            Error::new(ErrorKind::Store, cause)
        };
        match done.value {
            WebOutcome::Object {
                bytes,
                size,
                version,
                encoding,
            } => {
                *out = bytes;
                reply.size = Some(size);
                reply.encoding = encoding;
                Ok((reply, version))
            }
            WebOutcome::PastTheEnd => {
                // A second request, for no bytes, tells the size.
                let (second, version) =
                    self.fetch(key, &ByteSpan::Range(0..0), may_be_denied, out)?;
                Ok((reply.followed_by(second), version))
            }
            WebOutcome::Page if !may_be_denied => {
                let error = refusal("it is a web page, not the data");
                let fix =
                    "give the link that downloads the file, and check whether it needs a login";
                Err(error.with_fix(fix).denied())
            }
            WebOutcome::Missing => Ok((reply, String::new())),
            WebOutcome::Denied | WebOutcome::Page => {
                reply.withheld = true;
                Ok((reply, String::new()))
            }
            WebOutcome::RangeIgnored => {
                let error = refusal("the server ignores range requests, and sends the whole file");
                Err(error.with_fix("download the file, and give its path"))
            }
        }
    }

    /// Returns the error for a read that will not be retried.
    fn error(&self, key: &str, fault: &RequestFault) -> Error {
        let server = self.given_url.origin().ascii_serialization();
        let is_denied = fault.means(RefusalKind::Denied);
        let fix = match fault {
            RequestFault::Refused(_) if is_denied => {
                "check the URL, and that a signature in it has not expired"
            }
            RequestFault::Refused(_) if fault.is_transient() => {
                "try again later, or with a lower --in-flight"
            }
            RequestFault::Untrusted(_) => "set SSL_CERT_FILE to the server's certificate authority",
            _ => "check the URL, and that a browser can download it",
        };
        let cause = fault.cause(&server, self.requests.has_answered());
        let error = Error::new(
            ErrorKind::Store,
            format!("cannot read {}: {cause}", self.location(key)),
        )
        .with_fix(fix);
        if is_denied { error.denied() } else { error }
    }

    /// Returns the size and the version of the object `key`. It fails if there is none, since the
    /// key may then be a folder, which we cannot list.
    fn size_and_version(&self, key: &str) -> Result<(u64, String)> {
        let no_bytes = ByteSpan::Range(0..0);
        let may_be_denied = true;
        let (reply, version) = self.fetch(key, &no_bytes, may_be_denied, &mut Buffer::default())?;
        let size = reply.size.ok_or_else(|| self.no_listing_error(key))?;
        Ok((size, version))
    }

    /// Returns the error for an attempt to list a folder.
    fn no_listing_error(&self, key: &str) -> Error {
        let location = self.location(key);
        let cause = format!("cannot list {location}: a web server gives no listings");
        let fix = "use the bucket's own address if it has one, or download the data";
        Error::new(ErrorKind::Store, cause).with_fix(fix).denied()
    }
}

impl ReadableStore for WebStore {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let fetch = |span: &ByteSpan, out: &mut Buffer| {
            let (reply, _version) = self.fetch(key, span, may_be_withheld(key), out)?;
            Ok(reply)
        };
        self.decoder.read(span, out, &fetch, &|| self.location(key))
    }

    fn waits_for_network(&self) -> bool {
        true
    }
}

impl Store for WebStore {
    fn set_pace(&self, pace: super::Pace) {
        self.requests.set_pace(pace);
    }

    fn create(&self, _: &str) -> Result<Box<dyn Upload + '_>> {
        Err(super::read_only(&self.folder))
    }

    fn delete(&self, _: &str) -> Result<()> {
        Err(super::read_only(&self.folder))
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        let (size, _version) = self.size_and_version(key)?;
        visit(key, size);
        Ok(())
    }

    /// Visits every object under `key` with a text that changes when the object does.
    fn versions(&self, key: &str, visit: &mut dyn FnMut(&str, &str)) -> Result<bool> {
        let (size, version) = self.size_and_version(key)?;
        visit(key, &format!("{size} {version}"));
        // The version begins with the ETag. Only a strong ETag, which starts with a quote, is sure
        // to change with the object. A date counts whole seconds, and can be put back.
        Ok(version.starts_with('"'))
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        Err(self.no_listing_error(key))
    }

    fn location(&self, key: &str) -> String {
        // The dataset's name stays as the user typed it, and the rest is percent-encoded.
        let (first, rest) = key.split_once('/').unwrap_or((key, ""));
        let (typed, raw) = if first == self.dataset {
            (first, rest)
        } else {
            ("", key)
        };
        let escaped = utf8_percent_encode(raw, ESCAPED).to_string();
        child(&child(&self.folder, typed), &escaped)
    }
}
