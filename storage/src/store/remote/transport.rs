//! The HTTP client that we give to the `object_store` crate. It sends each request once and follows
//! no redirect, reports whether bytes are moving, and turns an error reply into a [`Refusal`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};

use super::fault::Refusal;
use super::listing::mark_odd_names;
use super::route::Route;

/// A body is sent in pieces of this size, so that a slow upload does not look like a stalled one.
const PIECE_BYTES: usize = 64 << 10;
/// The most that is read of a reply that is not an object. A listing of 1000 keys is far smaller.
const MAX_DOCUMENT_BYTES: usize = 32 << 20;

/// The progress of one attempt at a request. The waiting thread watches it, to notice when no bytes
/// move.
#[derive(Default)]
pub(crate) struct AttemptProgress {
    /// Rises whenever something is sent or arrives.
    pub(crate) steps: AtomicU64,
    /// The bytes of an object that have arrived.
    pub(crate) received: AtomicU64,
}

tokio::task_local! {
    /// The progress of the attempt that the current task is running.
    pub(crate) static PROGRESS: Arc<AttemptProgress>;
    /// Extra headers for the request that completes a multipart upload. `object_store` has no
    /// option for them, so they reach [`Transport`] this way.
    pub(crate) static COMPLETION_HEADERS: HeaderMap;
}

/// A function that signs a request again after its headers have changed.
type Signer = Arc<dyn Fn(&mut HttpRequest) + Send + Sync>;

/// An HTTP client in the form that `object_store` takes.
#[derive(Clone)]
pub(crate) struct Transport {
    client: reqwest::Client,
    /// Signs a request again after [`COMPLETION_HEADERS`] were added. Only a cloud whose signature
    /// covers those headers needs it.
    pub(crate) signer: Option<Signer>,
    /// Whether to send `Accept-Encoding: gzip`. Without it, GCS unpacks a gzipped object itself and
    /// sends it with no size.
    pub(crate) accepts_gzip: bool,
}

impl std::fmt::Debug for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

impl Transport {
    /// Returns a client that takes this route.
    pub(crate) fn new(route: &Route) -> crate::Result<Self> {
        Ok(Self {
            client: route.client(|builder| builder)?,
            signer: None,
            accepts_gzip: false,
        })
    }

    /// Sends any request but a GET of an object, and reads its whole reply, which is at most a
    /// small document.
    async fn exchange_document(
        &self,
        request: HttpRequest,
        progress: Arc<AttemptProgress>,
    ) -> Result<HttpResponse, HttpError> {
        let is_listing = is_listing(&request);
        let (head, body) = request.into_parts();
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
                .map_ok(cut_into_pieces)
                .try_flatten();
            request.body(reqwest::Body::wrap_stream(
                pieces.inspect(move |_| progress.step()),
            ))
        };
        let mut reply = request.send().await.map_err(connection_error)?;
        let (mut head, ()) = http::Response::new(()).into_parts();
        head.status = reply.status();
        head.headers = std::mem::take(reply.headers_mut());
        let document =
            read_document(reply.bytes_stream().map_err(connection_error), &progress).await?;
        if !head.status.is_success() {
            return Err(Refusal::parse(head.status, &head.headers, &document).into());
        }
        // `object_store` would fail a whole listing on one key that is no valid path, like `a//b`.
        let document = if is_listing {
            mark_odd_names(&String::from_utf8_lossy(&document)).into()
        } else {
            document
        };
        Ok(HttpResponse::from_parts(head, document.into()))
    }

    /// Sends a GET for an object, and leaves reading the body to the caller. Replies in which
    /// servers differ are brought into one form.
    async fn get_object(
        &self,
        mut request: HttpRequest,
        progress: Arc<AttemptProgress>,
    ) -> Result<HttpResponse, HttpError> {
        if self.accepts_gzip {
            request
                .headers_mut()
                .insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let has_range = request.headers().contains_key(RANGE);
        let (mut head, body) = HttpService::call(&self.client, request).await?.into_parts();
        progress.step();
        if !head.status.is_success() {
            let document = read_document(body.bytes_stream(), &progress).await?;
            return Err(Refusal::parse(head.status, &head.headers, &document).into());
        }
        // On Azure, a folder may be an empty blob with this mark.
        let folder_mark = head.headers.get("x-ms-meta-hdi_isfolder");
        if folder_mark.is_some_and(|value| value == "true") {
            return Err(Refusal::new(StatusCode::NOT_FOUND, "BlobNotFound").into());
        }
        // The object's size, in case the body turns out to be empty. It is `None` if
        // `Content-Range` promises some bytes.
        let size_at_end = match head.headers.get(CONTENT_RANGE) {
            Some(range) => range.to_str().ok().and_then(size_if_at_end),
            None => Some(0),
        };
        let length = head
            .headers
            .get(CONTENT_LENGTH)
            .and_then(|len| len.to_str().ok()?.parse::<u64>().ok());
        match length {
            // Some servers answer a range that starts at the object's end with an empty body.
            Some(0) if has_range && size_at_end.is_some() => {
                let mut past_the_end = Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, "");
                past_the_end.size = size_at_end;
                return Err(past_the_end.into());
            }
            // Some servers answer a range that covers the whole object as if there were no range.
            Some(len @ 1..) if has_range && head.status == StatusCode::OK => {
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

impl AttemptProgress {
    /// Records that something was sent or has arrived.
    pub(crate) fn step(&self) {
        self.steps.fetch_add(1, Relaxed);
    }
}

/// Cuts a request's body into pieces of [`PIECE_BYTES`], without a copy.
fn cut_into_pieces(bytes: Bytes) -> impl Stream<Item = Result<Bytes, HttpError>> {
    let starts = (0..bytes.len()).step_by(PIECE_BYTES);
    stream::iter(
        starts.map(move |start| Ok(bytes.slice(start..bytes.len().min(start + PIECE_BYTES)))),
    )
}

/// Reads a reply's body into memory, up to about [`MAX_DOCUMENT_BYTES`].
async fn read_document(
    body: impl Stream<Item = Result<Bytes, HttpError>>,
    progress: &AttemptProgress,
) -> Result<Vec<u8>, HttpError> {
    let mut body = std::pin::pin!(body);
    let mut document = Vec::new();
    while document.len() < MAX_DOCUMENT_BYTES
        && let Some(piece) = body.try_next().await?
    {
        progress.step();
        document.extend_from_slice(&piece);
    }
    Ok(document)
}

/// Returns the object's size if a `Content-Range` starts at the object's end, as `bytes 10-9/10`
/// does.
fn size_if_at_end(range: &str) -> Option<u64> {
    let (range, size) = range.rsplit_once('/')?;
    if size == "0" || range.starts_with(&format!("bytes {size}-")) {
        size.parse().ok()
    } else {
        None
    }
}

/// Returns whether a request asks S3, GCS or Azure for a listing.
fn is_listing(request: &HttpRequest) -> bool {
    request.uri().query().is_some_and(|query| {
        query
            .split('&')
            .any(|pair| matches!(pair, "list-type=2" | "comp=list"))
    })
}

/// Converts a connection's error for `object_store`, and drops its URL, which may hold a signature.
pub(crate) fn connection_error(error: reqwest::Error) -> HttpError {
    let kind = if error.is_connect() {
        HttpErrorKind::Connect
    } else {
        HttpErrorKind::Interrupted
    };
    HttpError::new(kind, error.without_url())
}

/// A refusal passes through `object_store` inside this error, and is found again in its chain.
impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        Self::new(HttpErrorKind::Unknown, refusal)
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let progress = PROGRESS.try_with(Arc::clone).unwrap_or_default();
        // The library's client for GCS sends an empty token with a write, even when it is told not
        // to sign.
        if request
            .headers()
            .get(AUTHORIZATION)
            .is_some_and(|value| value == "Bearer ")
        {
            request.headers_mut().remove(AUTHORIZATION);
        }
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        if let Ok(headers) = COMPLETION_HEADERS.try_with(HeaderMap::clone)
// Only the request that completes an upload in parts gets them.
&& parameters.any(|pair| pair.starts_with("uploadId=") || pair == "comp=blocklist")
        {
            request.headers_mut().extend(headers);
            if let Some(sign) = &self.signer {
                sign(&mut request);
            }
        }
        if request.method() == Method::GET && !is_listing(&request) {
            self.get_object(request, progress).await
        } else {
            self.exchange_document(request, progress).await
        }
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
