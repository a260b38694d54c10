//! A web server, which can be read but neither listed nor written to.

mod get;

use std::sync::Arc;

use chunkbench_model::store_url::StoreUrl;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

use super::remote::{
    Action, DEFAULT_ATTEMPTS, Decoder, Fault, Meaning, Requests, Route, Variables, may_be_absent,
};
use super::{Access, Read, Reply, Scheme, Span, Store, Upload, child};
use crate::buffer::Buffer;
use crate::{Error, ErrorKind, Result, Stop};
use get::Found;

pub(super) const HTTPS: Scheme = Scheme {
    name: "https",
    example: None,
    open,
    fsspec_package: None,
    fsspec_anonymous: "",
};
pub(super) const HTTP: Scheme = Scheme {
    name: "http",
    ..HTTPS
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'.')
    .remove(b'-')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');

/// It has no `Debug`, since `given` may hold a password and a signature.
struct Web {
    /// The folder's URL without a password or a query, and with no slash at its end.
    folder: String,
    /// The URL that the user gave. Its password and its query go with every request.
    given: Url,
    /// The dataset's name in the folder. It is sent as it was typed, since a signature may cover its spelling.
    dataset: String,
    client: reqwest::Client,
    requests: Requests,
    decoder: Decoder,
}

pub(super) fn open(
    address: &StoreUrl,
    variables: &Variables,
    _: Access,
    stop: &Stop,
) -> Result<Arc<dyn Store>> {
    // The error does not repeat the text, which may hold a password.
    let given = Url::parse(address.with_secrets())
        .ok()
        .filter(|_| Url::parse(address.as_str()).is_ok());
    let given = given.ok_or_else(|| {
        Error::invalid("it is not a valid URL")
            .with_fix("write it as https://host/path, and quote it for the shell")
    })?;
    Ok(Arc::new(Web {
        folder: address.as_str().trim_end_matches('/').to_owned(),
        given,
        dataset: StoreUrl::from(address.with_secrets()).split().1.to_owned(),
        client: Route::anywhere(variables)
            .client(|builder| builder.redirect(get::redirects()).referer(false))?,
        requests: Requests::new(DEFAULT_ATTEMPTS, stop)?,
        decoder: Decoder::default(),
    }))
}

impl Web {
    fn url(&self, key: &str) -> Result<Url> {
        let mut url = Url::parse(&self.location(key))
            .ok()
            // A URL would resolve these, and so leave the dataset.
            .filter(|_| !key.split('/').any(|part| matches!(part, "." | "..")))
            .ok_or_else(|| Error::invalid(format!("`{key}` cannot be part of a URL")))?;
        url.set_query(self.given.query());
        // These fail only for a URL with no host.
        let _ = (
            url.set_username(self.given.username()),
            url.set_password(self.given.password()),
        );
        Ok(url)
    }

    /// Reads an object as the server sends it, and gives its version. With `may_be_denied`, a refusal is no error.
    fn fetch(
        &self,
        key: &str,
        span: &Span,
        may_be_denied: bool,
        out: &mut Buffer,
    ) -> Result<(Reply, String)> {
        out.truncate(0);
        if key.is_empty() {
            return Ok(Default::default());
        }
        let (url, memory) = (self.url(key)?, Arc::new(Mutex::new(std::mem::take(out))));
        let attempt = || {
            let attempt = get::get(self.client.get(url.clone()), span.clone(), memory.clone());
            async move {
                match attempt.await {
                    Err(fault) if may_be_denied && fault.means(Meaning::Denied) => {
                        Ok(Found::Denied)
                    }
                    outcome => outcome,
                }
            }
        };
        let done = self.requests.run(
            Action::Read,
            attempt,
            |_| Ok(false),
            |fault| self.error(key, fault),
        )?;
        let reply = Reply {
            retries: done.retries,
            discarded: done.discarded,
            ..Reply::default()
        };
        let refusal = |cause: &str| {
            Error::new(
                ErrorKind::Store,
                format!("cannot read {}: {cause}", self.location(key)),
            )
        };
        match done.value {
            Found::Bytes {
                bytes,
                size,
                version,
            } => {
                *out = bytes;
                Ok((
                    Reply {
                        size: Some(size),
                        ..reply
                    },
                    version,
                ))
            }
            Found::Encoded {
                bytes,
                size,
                version,
                encoding,
            } => {
                *out = bytes;
                Ok((
                    Reply {
                        size: Some(size),
                        encoding: Some(encoding),
                        ..reply
                    },
                    version,
                ))
            }
            Found::PastTheEnd => {
                let (size, version) = self.fetch(key, &Span::Range(0..0), may_be_denied, out)?;
                Ok((reply.followed_by(size), version))
            }
            Found::Page if !may_be_denied => Err(refusal("it is a web page, not the data")
                .with_fix(
                    "give the link that downloads the file, and check whether it needs a login",
                )
                .denied()),
            Found::Missing => Ok((reply, String::new())),
            Found::Denied | Found::Page => Ok((
                Reply {
                    withheld: true,
                    ..reply
                },
                String::new(),
            )),
            Found::RangeIgnored => Err(refusal(
                "the server ignores range requests, and sends the whole file",
            )
            .with_fix("download the file, and give its path")),
        }
    }

    fn error(&self, key: &str, fault: &Fault) -> Error {
        let server = self.given.origin().ascii_serialization();
        let is_denied = fault.means(Meaning::Denied);
        let fix = match fault {
            _ if is_denied => "check the URL, and that a signature in it has not expired",
            Fault::Refused(_) if fault.may_pass() => "try again later, or with a lower --in-flight",
            Fault::Untrusted(_) => "set SSL_CERT_FILE to the server's certificate authority",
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

    /// The size and the version of the object `key`. It fails for what may be a folder.
    fn object(&self, key: &str) -> Result<(u64, String)> {
        let (reply, version) = self.fetch(key, &Span::Range(0..0), true, &mut Buffer::default())?;
        Ok((reply.size.ok_or_else(|| self.unlisted(key))?, version))
    }

    fn unlisted(&self, key: &str) -> Error {
        Error::new(
            ErrorKind::Store,
            format!(
                "cannot list {}: a web server gives no listings",
                self.location(key)
            ),
        )
        .with_fix("use the bucket's own address if it has one, or download the data")
        .denied()
    }
}

impl Read for Web {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        let fetch =
            |span: &Span, out: &mut Buffer| Ok(self.fetch(key, span, may_be_absent(key), out)?.0);
        self.decoder.read(span, out, &fetch, &|| self.location(key))
    }

    fn waits(&self) -> bool {
        true
    }
}

impl Store for Web {
    fn create(&self, _: &str) -> Result<Box<dyn Upload + '_>> {
        Err(super::read_only(&self.folder))
    }

    fn delete(&self, _: &str) -> Result<()> {
        Err(super::read_only(&self.folder))
    }

    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.object(key).map(|(size, _)| visit(key, size))
    }

    fn versions(&self, key: &str, visit: &mut dyn FnMut(&str, &str)) -> Result<bool> {
        let (size, version) = self.object(key)?;
        visit(key, &format!("{size} {version}"));
        // The version begins with the ETag. A date alone counts whole seconds, and can be put back.
        Ok(version.starts_with('"'))
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        Err(self.unlisted(key))
    }

    fn location(&self, key: &str) -> String {
        let (first, rest) = key.split_once('/').unwrap_or((key, ""));
        let (typed, raw) = if first == self.dataset {
            (first, rest)
        } else {
            ("", key)
        };
        child(
            &child(&self.folder, typed),
            &utf8_percent_encode(raw, ESCAPED).to_string(),
        )
    }
}
