//! Classifies why one attempt at a request to a server failed, and whether a retry could help.
//!
//! A [`RequestFault`] is any failure. A [`Refusal`] is the kind in which the server sent an error
//! reply, and its [`RefusalKind`] is what that reply says in terms that all clouds share. *Keys*
//! are credentials, except in "its key is free", where the key is an object's name. A *stop* is a
//! request to end the work early, as after Ctrl-C.

use std::error::Error as StdError;
use std::fmt;

use chunkbench_model::units;
use http::header::CONTENT_RANGE;
use http::{HeaderMap, StatusCode};
use object_store::client::{HttpError, HttpErrorKind};

use crate::{Error, host};

/// What a request is for. That decides its timeout, whether a stop ends it, and the verb in its
/// error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Read,
    List,
    Write,
    /// Completing a multipart upload. The server may take minutes to join the parts.
    Complete,
    /// Any request that is part of a removal, even a listing. These go on after a stop.
    Remove,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::List => "list",
            Self::Write | Self::Complete => "write",
            Self::Remove => "remove",
        })
    }
}

/// An error reply from a server. Its free text is dropped, since servers quote keys and signatures
/// there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    /// The cloud's error code, such as `NoSuchKey`. It is empty if the reply has none.
    pub(crate) code: String,
    /// The bucket's region, if the reply names it.
    pub(crate) region: Option<String>,
    /// The object's size, if the reply names it.
    pub(crate) size: Option<u64>,
}

impl Refusal {
    /// Picks the safe facts out of an error reply's headers and its XML body.
    pub(crate) fn parse(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let document = String::from_utf8_lossy(body);
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let element = |name: &str| {
            let (_, after_tag) = document.split_once(&format!("<{name}>"))?;
            let (text, _) = after_tag.split_once('<')?;
            Some(text)
        };
        let is_word =
            |code: &&str| code.len() < 64 && code.chars().all(|c| c.is_ascii_alphanumeric());
        let code = element("Code").or(header("x-ms-error-code"));
        let region = header("x-amz-bucket-region").or(element("Region"));
        let range = header(CONTENT_RANGE.as_str());
        let size = range
            .and_then(|range| range.strip_prefix("bytes */"))
            .or(element("ActualObjectSize"));
        Self {
            status,
            code: code.filter(is_word).unwrap_or_default().to_owned(),
            region: region.filter(|text| Self::is_region(text)).map(Into::into),
            size: size.and_then(|size| size.parse().ok()),
        }
    }

    /// Makes a refusal that the server did not send as such. For example, Azure's empty blob for a
    /// folder becomes "not found".
    pub(crate) fn new(status: StatusCode, code: &str) -> Self {
        Self {
            status,
            code: code.into(),
            region: None,
            size: None,
        }
    }

    /// Returns whether a text can be the name of a region. A region becomes part of a host name, so
    /// nothing else may pass for one.
    pub(crate) fn is_region(text: &str) -> bool {
        (1..64).contains(&text.len())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    }

    /// Translates the error codes of S3, GCS, Azure and MinIO, or else the HTTP status.
    pub(crate) fn kind(&self) -> RefusalKind {
        match (self.code.as_str(), self.status.as_u16()) {
            // Only these codes mean a missing object. Any other 404 is a missing bucket or another
            // kind of server. A reader would take a missing chunk for fill values, so such a 404
            // must be an error.
            ("NoSuchKey" | "BlobNotFound", _) => RefusalKind::NoObject,
            (
                "NoSuchBucket" | "InvalidBucketName" | "ContainerNotFound" | "InvalidResourceName",
                _,
            ) => RefusalKind::NoBucket,
            ("InvalidAccessKeyId", _) => RefusalKind::UnknownKeyId,
            ("SignatureDoesNotMatch", _) => RefusalKind::WrongSecret,
            (
                "AuthenticationFailed" | "InvalidAuthenticationInfo" | "AuthenticationRequired",
                _,
            ) => RefusalKind::WrongKeys,
            ("ExpiredToken" | "TokenRefreshRequired" | "InvalidToken" | "InvalidTokenId", _) => {
                RefusalKind::WrongToken
            }
            ("BlobAlreadyExists", _) | (_, 304 | 412) => RefusalKind::Exists,
            (_, 501) => RefusalKind::NotImplemented,
            ("RequestTimeTooSkewed", _) => RefusalKind::WrongClock,
            ("InvalidObjectState" | "BlobArchived" | "BlobBeingRehydrated", _) => {
                RefusalKind::Archived
            }
            ("XMinioStorageFull" | "QuotaExceeded" | "XMinioAdminBucketQuotaExceeded", _)
            | (_, 507) => RefusalKind::Full,
            (
                "RequestTimeout"
                | "IncompleteBody"
                | "BadDigest"
                | "OperationAborted"
                | "ConditionalRequestConflict",
                _,
            )
            | (_, 408 | 429 | 500 | 502..=504) => RefusalKind::Transient,
            // Azure hides a container that is not public.
            ("ResourceNotFound" | "PublicAccessNotPermitted", _) | (_, 401 | 403) => {
                RefusalKind::Denied
            }
            ("AuthorizationHeaderMalformed" | "InvalidRegion", _) | (_, 301 | 302 | 307 | 308) => {
                RefusalKind::Redirect
            }
            _ => RefusalKind::Other,
        }
    }
}

/// What a refusal says, in terms that all clouds share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RefusalKind {
    /// The object does not exist.
    NoObject,
    /// The bucket does not exist.
    NoBucket,
    /// The server does not know the access key ID.
    UnknownKeyId,
    /// The secret key does not match the ID.
    WrongSecret,
    /// The keys are wrong or have expired, and the server does not say which.
    WrongKeys,
    /// The session token is wrong or has expired.
    WrongToken,
    /// This machine's clock is too far from the server's.
    WrongClock,
    /// The keys are valid, and lack the permission.
    Denied,
    /// A write on the condition that its key is free found an object there.
    Exists,
    /// The server lacks a feature, such as conditional writes.
    NotImplemented,
    /// The object is in cold storage, and must be restored first.
    Archived,
    /// The bucket has no room left.
    Full,
    /// The bucket is in another region or at another address.
    Redirect,
    /// The server is busy or has failed for the moment, so a retry could succeed.
    Transient,
    Other,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.code.is_empty() {
            self.status.fmt(f)
        } else {
            write!(f, "{} {}", self.status.as_u16(), self.code)
        }
    }
}

impl StdError for Refusal {}

/// Why one attempt at a request failed. Each text is a cause that is safe to show.
#[derive(Clone, Debug)]
pub(crate) enum RequestFault {
    /// The server sent an error reply.
    Refused(Refusal),
    /// No connection could be made.
    Unreachable(String),
    /// The TLS handshake failed.
    Untrusted(String),
    /// The connection ended before the reply did.
    Broken(String),
    /// Nothing was sent or received for too long.
    Stalled,
    /// The keys have expired, and could not be renewed.
    NoKeys(Error),
    /// The reply was whole, but not what was asked for.
    Unexpected(String),
}

impl From<object_store::Error> for RequestFault {
    fn from(error: object_store::Error) -> Self {
        let fault = Self::of(&error);
        // A request to delete succeeds as a whole, and reports the keys that it failed on. The
        // library turns those into errors that hold no error reply.
        let is_not_found = matches!(error, object_store::Error::NotFound { .. });
        if is_not_found && matches!(fault, Self::Unexpected(_)) {
            return Self::Refused(Refusal::new(StatusCode::NOT_FOUND, "NoSuchKey"));
        }
        let cause = root_cause(&error);
        if cause.contains("(code: AccessDenied)") || cause.contains("(code: 403)") {
            return Self::Refused(Refusal::new(StatusCode::FORBIDDEN, "AccessDenied"));
        }
        fault
    }
}

/// Returns an error, followed by the chain of errors that caused it.
pub(crate) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| {
        match error.downcast_ref::<std::io::Error>() {
            // The `source` of an I/O error would skip the error that it wraps.
            Some(io) => io.get_ref().map(|inner| inner as _),
            None => error.source(),
        }
    })
}

/// Returns the message of the innermost error in a chain.
pub(crate) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

impl RequestFault {
    /// Classifies an error of the HTTP client or of `object_store` by the errors in its chain.
    pub(crate) fn of(error: &(dyn StdError + 'static)) -> Self {
        if let Some(refusal) = causes(error).find_map(|cause| cause.downcast_ref::<Refusal>()) {
            return Self::Refused(refusal.clone());
        }
        if let Some(ours) = causes(error).find_map(|cause| cause.downcast_ref::<Error>()) {
            return Self::NoKeys(ours.clone());
        }
        let cause = root_cause(error);
        if causes(error).any(<dyn StdError>::is::<rustls::Error>) {
            return Self::Untrusted(cause);
        }
        let http_error = causes(error).find_map(|cause| cause.downcast_ref::<HttpError>());
        match http_error.map(HttpError::kind) {
            Some(HttpErrorKind::Connect) => Self::Unreachable(cause),
            Some(_) => Self::Broken(cause),
            None => {
                // Only the first words are kept, since the rest may quote the reply or a signed
                // URL.
                let first_words = cause.split(['<', '\n', '?']).next().unwrap_or_default();
                Self::Unexpected(first_words.chars().take(200).collect())
            }
        }
    }

    /// Converts the length that a reply claims to a buffer's length. It fails if there is not
    /// enough memory.
    pub(crate) fn checked_len(len: u64) -> Result<usize, Self> {
        if len <= host::memory_budget() {
            return Ok(len as usize);
        }
        let size = units::size(len);
        Err(Self::Unexpected(format!(
            "it holds {size}, which is more than memory does"
        )))
    }

    /// Returns whether the server replied with this error code.
    pub(crate) fn has_code(&self, code: &str) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code == code)
    }

    /// Returns whether the server sent an error reply with this meaning.
    pub(crate) fn means(&self, kind: RefusalKind) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.kind() == kind)
    }

    /// Returns whether a retry could succeed.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Refused(_) => self.means(RefusalKind::Transient),
            Self::Untrusted(_) | Self::NoKeys(_) => false,
            _ => true,
        }
    }

    /// Returns the cause for an error message, in words that fit any kind of server. `has_answered`
    /// says whether the server has worked before.
    pub(crate) fn cause(&self, server: &str, has_answered: bool) -> String {
        match self {
            Self::Refused(refusal) if self.is_transient() => {
                format!("the server at {server} keeps failing ({refusal})")
            }
            Self::Refused(refusal) => format!("the server at {server} refused ({refusal})"),
            Self::Unreachable(cause) if has_answered => {
                format!("the server at {server} has gone: {cause}")
            }
            Self::Unreachable(cause) => format!("cannot connect to a server at {server}: {cause}"),
            Self::Untrusted(cause) => format!("no secure connection to {server}: {cause}"),
            Self::Broken(cause) => {
                format!("the server at {server} keeps dropping the connection: {cause}")
            }
            Self::Stalled => format!("the server at {server} does not answer"),
            Self::NoKeys(error) => error.cause().to_owned(),
            Self::Unexpected(cause) => format!("unexpected reply from {server}: {cause}"),
        }
    }
}
