//! The HTTP client under `object_store`. It sends each request once and only where it was told to,
//! shows whether bytes are moving, and turns an error reply into a [`Refusal`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::{Method, StatusCode, response};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use reqwest::{Certificate, NoProxy, Proxy};

use super::fault::Refusal;
use super::settings::Route;
use crate::{Error, Result};

/// A body is sent in pieces of this size, so that a slow upload does not look like a stalled one.
const PIECE_BYTES: usize = 64 << 10;
/// A listing of 1000 keys is far smaller.
const MAX_DOCUMENT_BYTES: usize = 32 << 20;

/// The progress of one attempt.
#[derive(Default)]
pub(super) struct Progress {
    /// Rises whenever something is sent or arrives.
    pub(super) steps: AtomicU64,
    /// The bytes of an object that have arrived.
    pub(super) received: AtomicU64,
}

tokio::task_local! {
    pub(super) static PROGRESS: Arc<Progress>;
}

#[derive(Clone, Debug)]
pub(super) struct Transport(reqwest::Client);

impl Transport {
    pub(super) fn new(route: &Route) -> Result<Self> {
        // This fails only if the program has chosen a provider already.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with no more than a C compiler"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("chunkbench/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .http1_only()
            // A round may be long, and the next sample should find its connections open.
            .pool_idle_timeout(Duration::from_hours(1))
            .no_proxy();
        if let Some(url) = &route.proxy {
            let proxy = if route.secure { Proxy::https(url) } else { Proxy::http(url) }.map_err(|_| {
                Error::invalid("https_proxy or http_proxy is not the URL of a proxy")
                    .with_fix("correct it, or unset it")
            })?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&route.no_proxy)));
        }
        if !route.secure {
            // The system's certificates take time to load, and a bare machine has none.
            builder = builder.tls_certs_only([]);
        } else if let Some(path) = &route.ca_bundle {
            let certificates = std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
            builder = builder.tls_certs_only(certificates.filter(|all| !all.is_empty()).ok_or_else(|| {
                Error::invalid(format!("cannot read certificates from {}", path.display()))
                    .with_fix("set AWS_CA_BUNDLE to a PEM file, or unset it")
            })?);
        }
        builder.build().map(Self).map_err(|error| {
            Error::invalid(format!("cannot set up HTTPS: {}", super::fault::root_cause(&error)))
                .with_fix("install the system's CA certificates, or set AWS_CA_BUNDLE")
        })
    }

    /// Sends a request whose reply is at most a small document.
    async fn exchange(&self, request: HttpRequest, progress: Arc<Progress>) -> HttpResult<HttpResponse> {
        let (head, body) = request.into_parts();
        let mut request = self.0.request(head.method, head.uri.to_string()).headers(head.headers);
        request = if let Some(bytes) = body.as_bytes() {
            request.body(bytes.clone())
        } else {
            let progress = progress.clone();
            let pieces = HttpResponseBody::new(body).bytes_stream().map_ok(pieces).try_flatten();
            request.body(reqwest::Body::wrap_stream(pieces.inspect(move |_| progress.step())))
        };
        let mut reply = request.send().await.map_err(broken)?;
        let (mut head, ()) = http::Response::new(()).into_parts();
        (head.status, head.headers) = (reply.status(), std::mem::take(reply.headers_mut()));
        let document = collect(reply.bytes_stream().map_err(broken), &progress).await?;
        if !head.status.is_success() {
            return Err(refused(&head, &document));
        }
        Ok(HttpResponse::from_parts(head, document.into()))
    }

    /// Asks for an object, and leaves its body to the caller.
    async fn fetch(&self, request: HttpRequest, progress: Arc<Progress>) -> HttpResult<HttpResponse> {
        let ranged = request.headers().contains_key(RANGE);
        let (mut head, body) = HttpService::call(&self.0, request).await?.into_parts();
        progress.step();
        if !head.status.is_success() {
            return Err(refused(&head, &collect(body.bytes_stream(), &progress).await?));
        }
        // Servers differ on a range of an empty object, and on one that covers a whole object.
        match head.headers.get(CONTENT_LENGTH).and_then(|len| len.to_str().ok()?.parse::<u64>().ok()) {
            Some(0)
                if ranged && head.headers.get(CONTENT_RANGE).is_none_or(|range| range.as_bytes().ends_with(b"/0")) =>
            {
                return Err(HttpError::new(HttpErrorKind::Unknown, Refusal::empty_object()));
            }
            Some(len @ 1..) if ranged && head.status == StatusCode::OK => {
                head.status = StatusCode::PARTIAL_CONTENT;
                if let Ok(range) = format!("bytes 0-{}/{len}", len - 1).try_into() {
                    head.headers.entry(CONTENT_RANGE).or_insert(range);
                }
            }
            _ => {}
        }
        Ok(HttpResponse::from_parts(head, body))
    }
}

type HttpResult<T> = std::result::Result<T, HttpError>;

impl Progress {
    pub(super) fn step(&self) {
        self.steps.fetch_add(1, Relaxed);
    }
}

fn pieces(bytes: Bytes) -> impl Stream<Item = HttpResult<Bytes>> {
    let starts = (0..bytes.len()).step_by(PIECE_BYTES);
    stream::iter(starts.map(move |start| Ok(bytes.slice(start..bytes.len().min(start + PIECE_BYTES)))))
}

async fn collect(body: impl Stream<Item = HttpResult<Bytes>>, progress: &Progress) -> HttpResult<Vec<u8>> {
    let (mut body, mut document) = (std::pin::pin!(body), Vec::new());
    while document.len() < MAX_DOCUMENT_BYTES
        && let Some(piece) = body.try_next().await?
    {
        progress.step();
        document.extend_from_slice(&piece);
    }
    Ok(document)
}

fn broken(error: reqwest::Error) -> HttpError {
    let kind = if error.is_connect() { HttpErrorKind::Connect } else { HttpErrorKind::Interrupted };
    HttpError::new(kind, error.without_url())
}

fn refused(head: &response::Parts, document: &[u8]) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, Refusal::parse(head, &String::from_utf8_lossy(document)))
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> HttpResult<HttpResponse> {
        let progress = PROGRESS.try_with(Arc::clone).unwrap_or_default();
        if request.method() == Method::GET && request.uri().query().is_none() {
            self.fetch(request, progress).await
        } else {
            self.exchange(request, progress).await
        }
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
