//! Why an attempt failed, and whether another could help.

use std::error::Error as StdError;
use std::fmt;

use chunkbench_model::units;
use http::header::CONTENT_RANGE;
use http::{StatusCode, response};
use object_store::client::{HttpError, HttpErrorKind};

use crate::{Error, host};

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Action {
    Read,
    List,
    Write,
    /// Joining the parts of an upload, which may take a server minutes.
    Complete,
    /// Any request that serves a removal.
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

/// An error reply. Its free text is dropped, since servers quote keys and signatures there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::store) struct Refusal {
    pub(in crate::store) status: StatusCode,
    /// Such as `NoSuchKey`. It is empty if the reply is not a cloud's.
    pub(in crate::store) code: String,
    /// The bucket's region, if the reply names it.
    pub(in crate::store) region: Option<String>,
    /// The object's size, if the reply names it.
    pub(in crate::store) size: Option<u64>,
}

impl Refusal {
    pub(in crate::store) fn parse(head: &response::Parts, document: &str) -> Self {
        let header = |name: &str| head.headers.get(name)?.to_str().ok();
        let element = |name: &str| {
            Some(
                document
                    .split_once(&format!("<{name}>"))?
                    .1
                    .split_once('<')?
                    .0,
            )
        };
        let is_word =
            |code: &&str| code.len() < 64 && code.chars().all(|c| c.is_ascii_alphanumeric());
        let size = header(CONTENT_RANGE.as_str()).and_then(|range| range.strip_prefix("bytes */"));
        Self {
            status: head.status,
            code: element("Code")
                .or(header("x-ms-error-code"))
                .filter(is_word)
                .unwrap_or_default()
                .to_owned(),
            region: header("x-amz-bucket-region")
                .or(element("Region"))
                .filter(|text| Self::is_region(text))
                .map(Into::into),
            size: size
                .or(element("ActualObjectSize"))
                .and_then(|size| size.parse().ok()),
        }
    }

    /// A refusal of our own making, for a reply that means this but says it in another way.
    pub(in crate::store) fn new(status: StatusCode, code: &str) -> Self {
        Self {
            status,
            code: code.into(),
            region: None,
            size: None,
        }
    }

    /// A region becomes part of a host name, so nothing else may pass for one.
    pub(in crate::store) fn is_region(text: &str) -> bool {
        (1..64).contains(&text.len())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    }

    pub(in crate::store) fn meaning(&self) -> Meaning {
        match (self.code.as_str(), self.status.as_u16()) {
            // Any other 404 is a missing bucket, or another kind of server: not an array of fill values.
            ("NoSuchKey" | "BlobNotFound", _) => Meaning::NoObject,
            (
                "NoSuchBucket" | "InvalidBucketName" | "ContainerNotFound" | "InvalidResourceName",
                _,
            ) => Meaning::NoBucket,
            ("InvalidAccessKeyId", _) => Meaning::UnknownKeyId,
            ("SignatureDoesNotMatch", _) => Meaning::WrongSecret,
            (
                "AuthenticationFailed" | "InvalidAuthenticationInfo" | "AuthenticationRequired",
                _,
            ) => Meaning::WrongKeys,
            ("ExpiredToken" | "TokenRefreshRequired" | "InvalidToken" | "InvalidTokenId", _) => {
                Meaning::WrongToken
            }
            ("BlobAlreadyExists", _) | (_, 304 | 412) => Meaning::Exists,
            (_, 501) => Meaning::NotImplemented,
            ("RequestTimeTooSkewed", _) => Meaning::WrongClock,
            ("InvalidObjectState" | "BlobArchived" | "BlobBeingRehydrated", _) => Meaning::Archived,
            ("XMinioStorageFull" | "QuotaExceeded" | "XMinioAdminBucketQuotaExceeded", _)
            | (_, 507) => Meaning::Full,
            (
                "RequestTimeout"
                | "IncompleteBody"
                | "BadDigest"
                | "OperationAborted"
                | "ConditionalRequestConflict",
                _,
            )
            | (_, 408 | 429 | 500 | 502..=504) => Meaning::Passing,
            // Azure hides a container that is not public.
            ("ResourceNotFound" | "PublicAccessNotPermitted", _) | (_, 401 | 403) => {
                Meaning::Denied
            }
            ("AuthorizationHeaderMalformed" | "InvalidRegion", _) | (_, 301 | 302 | 307 | 308) => {
                Meaning::Elsewhere
            }
            _ => Meaning::Other,
        }
    }
}

/// What a refusal says, whichever cloud's code it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Meaning {
    NoObject,
    NoBucket,
    UnknownKeyId,
    WrongSecret,
    WrongKeys,
    WrongToken,
    WrongClock,
    /// The keys are valid, and lack the permission.
    Denied,
    /// A write on the condition that its key is free found an object there.
    Exists,
    NotImplemented,
    Archived,
    Full,
    Elsewhere,
    /// Another attempt could go better.
    Passing,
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

#[derive(Clone, Debug)]
pub(in crate::store) enum Fault {
    Refused(Refusal),
    /// No connection could be made.
    Unreachable(String),
    /// The TLS handshake failed.
    Untrusted(String),
    /// The connection ended before the reply did.
    Broken(String),
    Stalled,
    /// The keys have expired, and could not be renewed.
    NoKeys(Error),
    /// The reply was whole, but not what was asked for.
    Unexpected(String),
}

impl From<object_store::Error> for Fault {
    fn from(error: object_store::Error) -> Self {
        match Self::of(&error) {
            // A request to delete succeeds as a whole, and reports the keys that it failed on.
            Self::Unexpected(_) if matches!(error, object_store::Error::NotFound { .. }) => {
                Self::Refused(Refusal::new(StatusCode::NOT_FOUND, "NoSuchKey"))
            }
            _ if ["(code: AccessDenied)", "(code: 403)"]
                .iter()
                .any(|code| root_cause(&error).contains(code)) =>
            {
                Self::Refused(Refusal::new(StatusCode::FORBIDDEN, "AccessDenied"))
            }
            fault => fault,
        }
    }
}

pub(in crate::store) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| {
        match error.downcast_ref::<std::io::Error>() {
            // Its `source` would skip the error that it wraps.
            Some(io) => io.get_ref().map(|inner| inner as _),
            None => error.source(),
        }
    })
}

pub(in crate::store) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

impl Fault {
    pub(in crate::store) fn of(error: &(dyn StdError + 'static)) -> Self {
        if let Some(refusal) = causes(error).find_map(|cause| cause.downcast_ref::<Refusal>()) {
            return Self::Refused(refusal.clone());
        } else if let Some(ours) = causes(error).find_map(|cause| cause.downcast_ref::<Error>()) {
            return Self::NoKeys(ours.clone());
        }
        let cause = root_cause(error);
        match causes(error)
            .find_map(|cause| cause.downcast_ref::<HttpError>())
            .map(HttpError::kind)
        {
            _ if causes(error).any(<dyn StdError>::is::<rustls::Error>) => Self::Untrusted(cause),
            Some(HttpErrorKind::Connect) => Self::Unreachable(cause),
            Some(_) => Self::Broken(cause),
            // Only the first words: the rest may quote the reply, or a signed URL.
            None => Self::Unexpected(
                cause
                    .split(['<', '\n', '?'])
                    .next()
                    .unwrap_or_default()
                    .chars()
                    .take(200)
                    .collect(),
            ),
        }
    }

    /// The length that a reply claims, if there is memory for it.
    pub(in crate::store) fn unless_too_long(len: u64) -> Result<usize, Self> {
        let too_long = || {
            Self::Unexpected(format!(
                "it holds {}, which is more than memory does",
                units::size(len)
            ))
        };
        (len <= host::memory_budget())
            .then_some(len as usize)
            .ok_or_else(too_long)
    }

    /// Whether the server replied with this code.
    pub(in crate::store) fn is(&self, code: &str) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code == code)
    }

    pub(in crate::store) fn means(&self, meaning: Meaning) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.meaning() == meaning)
    }

    /// Whether another attempt could go better.
    pub(in crate::store) fn may_pass(&self) -> bool {
        match self {
            Self::Refused(_) => self.means(Meaning::Passing),
            Self::Untrusted(_) | Self::NoKeys(_) => false,
            _ => true,
        }
    }

    /// What happened, for any kind of server. `has_answered` says whether it has worked before.
    pub(in crate::store) fn cause(&self, server: &str, has_answered: bool) -> String {
        match self {
            Self::Refused(refusal) if self.may_pass() => {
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
