//! The HTTP client under `object_store`. It sends each request once and only where it was told to,
//! shows whether bytes are moving, and turns an error reply into a [`Refusal`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::{HeaderMap, HeaderValue, Method, StatusCode, response};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};

use super::fault::Refusal;
use super::listing::mark_odd_names;
use super::route::Route;
use crate::Result;

/// A body is sent in pieces of this size, so that a slow upload does not look like a stalled one.
const PIECE_BYTES: usize = 64 << 10;
/// A listing of 1000 keys is far smaller.
const MAX_DOCUMENT_BYTES: usize = 32 << 20;

/// The progress of one attempt.
#[derive(Default)]
pub(in crate::store) struct Progress {
    /// Rises whenever something is sent or arrives.
    pub(in crate::store) steps: AtomicU64,
    /// The bytes of an object that have arrived.
    pub(in crate::store) received: AtomicU64,
}

tokio::task_local! {
    pub(in crate::store) static PROGRESS: Arc<Progress>;
    /// Headers for the request that completes an upload, to which `object_store` lets us add none.
    pub(in crate::store) static COMPLETION_HEADERS: HeaderMap;
}

/// Signs a request again after its headers have changed.
type Signer = Arc<dyn Fn(&mut HttpRequest) + Send + Sync>;

#[derive(Clone)]
pub(in crate::store) struct Transport {
    client: reqwest::Client,
    signer: Option<Signer>,
    accepts_gzip: bool,
}

impl std::fmt::Debug for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

impl Transport {
    pub(in crate::store) fn new(route: &Route) -> Result<Self> {
        Ok(Self {
            client: route.client(|builder| builder)?,
            signer: None,
            accepts_gzip: false,
        })
    }

    /// For a cloud whose signature covers [`COMPLETION_HEADERS`].
    pub(in crate::store) fn with_signer(
        self,
        signer: impl Fn(&mut HttpRequest) + Send + Sync + 'static,
    ) -> Self {
        Self {
            signer: Some(Arc::new(signer)),
            ..self
        }
    }

    /// For a cloud that would otherwise unpack a gzipped object itself, and send it with no size.
    pub(in crate::store) fn accepting_gzip(self) -> Self {
        Self {
            accepts_gzip: true,
            ..self
        }
    }

    /// Sends a request whose reply is at most a small document.
    async fn exchange(
        &self,
        request: HttpRequest,
        progress: Arc<Progress>,
    ) -> HttpResult<HttpResponse> {
        let (is_listing, (head, body)) = (is_listing(&request), request.into_parts());
        let mut request = self
            .client
            .request(head.method, head.uri.to_string())
            .headers(head.headers);
        request = if let Some(bytes) = body.as_bytes() {
            request.body(bytes.clone())
        } else {
            let progress = progress.clone();
            let pieces = HttpResponseBody::new(body)
                .bytes_stream()
                .map_ok(pieces)
                .try_flatten();
            request.body(reqwest::Body::wrap_stream(
                pieces.inspect(move |_| progress.step()),
            ))
        };
        let mut reply = request.send().await.map_err(broken)?;
        let (mut head, ()) = http::Response::new(()).into_parts();
        (head.status, head.headers) = (reply.status(), std::mem::take(reply.headers_mut()));
        let document = collect(reply.bytes_stream().map_err(broken), &progress).await?;
        if !head.status.is_success() {
            return Err(refused(&head, &document));
        }
        let document = if is_listing {
            mark_odd_names(&String::from_utf8_lossy(&document)).into()
        } else {
            document
        };
        Ok(HttpResponse::from_parts(head, document.into()))
    }

    /// Asks for an object, and leaves its body to the caller.
    async fn fetch(
        &self,
        mut request: HttpRequest,
        progress: Arc<Progress>,
    ) -> HttpResult<HttpResponse> {
        if self.accepts_gzip {
            request
                .headers_mut()
                .insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let ranged = request.headers().contains_key(RANGE);
        let (mut head, body) = HttpService::call(&self.client, request).await?.into_parts();
        progress.step();
        if !head.status.is_success() {
            return Err(refused(
                &head,
                &collect(body.bytes_stream(), &progress).await?,
            ));
        }
        // On Azure, a folder may be an empty blob with this mark.
        if head
            .headers
            .get("x-ms-meta-hdi_isfolder")
            .is_some_and(|value| value == "true")
        {
            return Err(HttpError::new(
                HttpErrorKind::Unknown,
                Refusal::new(StatusCode::NOT_FOUND, "BlobNotFound"),
            ));
        }
        // Servers differ on a range that starts at an object's end, and on one that covers a whole object.
        let end = head
            .headers
            .get(CONTENT_RANGE)
            .map_or(Some(0), |range| size_if_at_end(range.to_str().ok()?));
        match head
            .headers
            .get(CONTENT_LENGTH)
            .and_then(|len| len.to_str().ok()?.parse::<u64>().ok())
        {
            Some(0) if ranged && end.is_some() => {
                let past = Refusal {
                    size: end,
                    ..Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, "")
                };
                return Err(HttpError::new(HttpErrorKind::Unknown, past));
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
    pub(in crate::store) fn step(&self) {
        self.steps.fetch_add(1, Relaxed);
    }
}

fn pieces(bytes: Bytes) -> impl Stream<Item = HttpResult<Bytes>> {
    let starts = (0..bytes.len()).step_by(PIECE_BYTES);
    stream::iter(
        starts.map(move |start| Ok(bytes.slice(start..bytes.len().min(start + PIECE_BYTES)))),
    )
}

async fn collect(
    body: impl Stream<Item = HttpResult<Bytes>>,
    progress: &Progress,
) -> HttpResult<Vec<u8>> {
    let (mut body, mut document) = (std::pin::pin!(body), Vec::new());
    while document.len() < MAX_DOCUMENT_BYTES
        && let Some(piece) = body.try_next().await?
    {
        progress.step();
        document.extend_from_slice(&piece);
    }
    Ok(document)
}

/// The size in a `Content-Range` that can hold no bytes, such as `bytes 10-9/10`.
fn size_if_at_end(range: &str) -> Option<u64> {
    let (range, size) = range.rsplit_once('/')?;
    size.parse()
        .ok()
        .filter(|_| size == "0" || range.starts_with(&format!("bytes {size}-")))
}

fn is_listing(request: &HttpRequest) -> bool {
    request.uri().query().is_some_and(|query| {
        query
            .split('&')
            .any(|pair| matches!(pair, "list-type=2" | "comp=list"))
    })
}

fn is_completion(request: &HttpRequest) -> bool {
    let mut pairs = request.uri().query().unwrap_or_default().split('&');
    pairs.any(|pair| pair.starts_with("uploadId=") || pair == "comp=blocklist")
}

/// The error without its URL, which may hold a signature.
pub(in crate::store) fn broken(error: reqwest::Error) -> HttpError {
    let kind = if error.is_connect() {
        HttpErrorKind::Connect
    } else {
        HttpErrorKind::Interrupted
    };
    HttpError::new(kind, error.without_url())
}

fn refused(head: &response::Parts, document: &[u8]) -> HttpError {
    HttpError::new(
        HttpErrorKind::Unknown,
        Refusal::parse(head, &String::from_utf8_lossy(document)),
    )
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> HttpResult<HttpResponse> {
        let progress = PROGRESS.try_with(Arc::clone).unwrap_or_default();
        // The client for GCS signs a write even where it is told not to.
        if request
            .headers()
            .get(AUTHORIZATION)
            .is_some_and(|value| value == "Bearer ")
        {
            request.headers_mut().remove(AUTHORIZATION);
        }
        if let Ok(headers) = COMPLETION_HEADERS.try_with(HeaderMap::clone)
            && is_completion(&request)
        {
            request.headers_mut().extend(headers);
            if let Some(sign) = &self.signer {
                sign(&mut request);
            }
        }
        if request.method() == Method::GET && !is_listing(&request) {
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
