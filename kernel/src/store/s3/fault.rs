//! Why an attempt failed, whether another could help, and how to say so.

use std::error::Error as StdError;
use std::fmt;

use http::header::CONTENT_RANGE;
use http::{StatusCode, response};
use object_store::client::{HttpError, HttpErrorKind};

use super::settings::is_region;

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Read,
    List,
    Write,
    /// Any request that serves a removal.
    Remove,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::List => "list",
            Self::Write => "write",
            Self::Remove => "remove",
        })
    }
}

/// An error reply. Its free text is dropped, since servers quote keys and signatures there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    /// Such as `NoSuchKey`. It is empty if the reply is not S3's.
    pub(super) code: String,
    /// The bucket's region, if the reply names it.
    pub(super) region: Option<String>,
    /// The object's size, if the reply names it.
    pub(super) size: Option<u64>,
}

impl Refusal {
    pub(super) fn parse(head: &response::Parts, document: &str) -> Self {
        let header = |name: &str| head.headers.get(name)?.to_str().ok();
        let element = |name: &str| Some(document.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let is_word = |code: &&str| code.len() < 64 && code.chars().all(|c| c.is_ascii_alphanumeric());
        let size = header(CONTENT_RANGE.as_str()).and_then(|range| range.strip_prefix("bytes */"));
        Self {
            status: head.status,
            code: element("Code").filter(is_word).unwrap_or_default().to_owned(),
            region: header("x-amz-bucket-region").or(element("Region")).filter(|text| is_region(text)).map(Into::into),
            size: size.or(element("ActualObjectSize")).and_then(|size| size.parse().ok()),
        }
    }

    pub(super) fn empty_object() -> Self {
        Self { status: StatusCode::RANGE_NOT_SATISFIABLE, code: String::new(), region: None, size: Some(0) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.code.is_empty() { self.status.fmt(f) } else { write!(f, "{} {}", self.status.as_u16(), self.code) }
    }
}

impl StdError for Refusal {}

#[derive(Clone, Debug)]
pub(super) enum Fault {
    Refused(Refusal),
    /// No connection could be made.
    Unreachable(String),
    /// The TLS handshake failed.
    Untrusted(String),
    /// The connection ended before the reply did.
    Broken(String),
    Stalled,
    /// The reply was whole, but not what was asked for.
    Unexpected(String),
}

impl From<object_store::Error> for Fault {
    fn from(error: object_store::Error) -> Self {
        if let Some(refusal) = causes(&error).find_map(|cause| cause.downcast_ref::<Refusal>()) {
            return Self::Refused(refusal.clone());
        }
        let cause = root_cause(&error);
        // A request to delete succeeds as a whole, and reports the keys that it failed on.
        if cause.contains("(code: AccessDenied)") {
            let code = "AccessDenied".into();
            return Self::Refused(Refusal { status: StatusCode::FORBIDDEN, code, region: None, size: None });
        }
        match causes(&error).find_map(|cause| cause.downcast_ref::<HttpError>()).map(HttpError::kind) {
            _ if causes(&error).any(<dyn StdError>::is::<rustls::Error>) => Self::Untrusted(cause),
            Some(HttpErrorKind::Connect) => Self::Unreachable(cause),
            Some(_) => Self::Broken(cause),
            // Only the first words: the rest may quote the reply.
            None => Self::Unexpected(cause.split(['<', '\n']).next().unwrap_or_default().chars().take(200).collect()),
        }
    }
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        // Its `source` would skip the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

pub(super) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// The parts of a message that do not depend on the fault.
pub(super) struct Context<'a> {
    pub(super) action: Action,
    pub(super) server: &'a str,
    pub(super) bucket: &'a str,
    /// Where the keys came from, if there are any.
    pub(super) keys: Option<&'a str>,
    /// Whether the server has worked before.
    pub(super) has_answered: bool,
}

impl Fault {
    /// Whether the server replied with this code.
    pub(super) fn is(&self, code: &str) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code == code)
    }

    /// Whether the keys are valid, and lack the permission.
    pub(super) fn is_denial(&self) -> bool {
        matches!(self, Self::Refused(refusal) if matches!(refusal.status.as_u16(), 401 | 403) && !WRONG_KEYS.contains(&refusal.code.as_str()))
    }

    /// Whether another attempt could go better.
    pub(super) fn may_pass(&self) -> bool {
        match self {
            Self::Refused(Refusal { status, code, .. }) => {
                matches!(status.as_u16(), 408 | 429 | 500 | 502..=504)
                    || ["RequestTimeout", "IncompleteBody", "BadDigest", "OperationAborted"].contains(&code.as_str())
            }
            Self::Untrusted(_) => false,
            _ => true,
        }
    }

    /// The cause and the fix.
    pub(super) fn explain(&self, context: &Context) -> (String, &'static str) {
        let server = context.server;
        let check = "check that the server is running, and that AWS_ENDPOINT_URL and AWS_REGION are right";
        match self {
            Self::Refused(refusal) => explain_refusal(refusal, self.may_pass(), context),
            Self::Unreachable(cause) if context.has_answered => {
                (format!("the server at {server} has gone: {cause}"), check)
            }
            Self::Unreachable(cause) => (format!("cannot connect to a server at {server}: {cause}"), check),
            Self::Untrusted(cause) => (
                format!("no secure connection to {server}: {cause}"),
                "set AWS_CA_BUNDLE to the server's certificate authority, or use http:// if it has no TLS",
            ),
            Self::Broken(cause) => (format!("the server at {server} keeps dropping the connection: {cause}"), check),
            Self::Stalled => (format!("the server at {server} does not answer"), check),
            Self::Unexpected(cause) => (
                format!("unexpected reply from {server}: {cause}"),
                "check that AWS_ENDPOINT_URL names an S3 server, and what these keys may do there",
            ),
        }
    }
}

/// The refusals that no permission would cure.
const WRONG_KEYS: [&str; 7] = [
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "TokenRefreshRequired",
    "InvalidToken",
    "InvalidTokenId",
    "RequestTimeTooSkewed",
];

fn explain_refusal(refusal: &Refusal, may_pass: bool, context: &Context) -> (String, &'static str) {
    let Context { server, bucket, action, .. } = *context;
    let keys = context.keys.map_or("requests with no keys".into(), |source| format!("the keys from {source}"));
    let (cause, fix) = match (refusal.code.as_str(), refusal.status.as_u16()) {
        ("NoSuchBucket" | "InvalidBucketName", _) => {
            (format!("there is no bucket `{bucket}` at {server}"), "create it, or check its name and AWS_ENDPOINT_URL")
        }
        ("InvalidAccessKeyId", _) => {
            (format!("{keys} are wrong: {server} does not know the access key ID"), "check them, and AWS_ENDPOINT_URL")
        }
        ("SignatureDoesNotMatch", _) => {
            (format!("{keys} are wrong: the secret does not match"), "check the secret access key")
        }
        ("ExpiredToken" | "TokenRefreshRequired" | "InvalidToken" | "InvalidTokenId", _) => (
            format!("{keys} have a session token that is wrong or has expired"),
            "get new keys, or unset AWS_SESSION_TOKEN",
        ),
        ("RequestTimeTooSkewed", _) => (format!("this machine's clock is far from that of {server}"), "set the clock"),
        ("XMinioStorageFull" | "QuotaExceeded" | "XMinioAdminBucketQuotaExceeded", _) | (_, 507) => {
            (format!("the bucket `{bucket}` is full"), "free some space, or write to another bucket")
        }
        (_, 401 | 403) => match action {
            Action::Write => (
                format!("the bucket is read-only or closed to {keys}"),
                "use a --store that you may write to, or time INPUT where it is with --in-place",
            ),
            Action::Remove => (format!("access is denied to {keys}"), "allow s3:ListBucket and s3:DeleteObject there"),
            Action::List => (format!("access is denied to {keys}"), "allow s3:ListBucket there, or use other keys"),
            Action::Read => (
                format!("access is denied to {keys}"),
                "allow s3:GetObject there, and check the name: without s3:ListBucket, a missing object is denied too",
            ),
        },
        ("AuthorizationHeaderMalformed" | "InvalidRegion", _) | (_, 301 | 302 | 307 | 308) => (
            format!("{server} wants another region or address, and redirects are not followed"),
            "set AWS_REGION and AWS_ENDPOINT_URL to those of the bucket",
        ),
        _ if may_pass => {
            (format!("the server at {server} keeps failing"), "try again later, or with a lower --in-flight")
        }
        _ => (format!("the server at {server} refused"), "check that AWS_ENDPOINT_URL names an S3 server"),
    };
    (format!("{cause} ({refusal})"), fix)
}
