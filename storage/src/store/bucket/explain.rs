//! How to say why a request to a bucket failed.

use super::Cloud;
use crate::store::remote::{Action, Fault, Meaning, Refusal};

/// The parts of a message that do not depend on the fault.
pub(super) struct Context<'a> {
    pub(super) cloud: &'a Cloud,
    pub(super) action: Action,
    pub(super) server: &'a str,
    pub(super) bucket: &'a str,
    /// Where the keys came from, if there are any.
    pub(super) keys: Option<&'a str>,
    /// Whether the server has worked before.
    pub(super) has_answered: bool,
}

/// The cause and the fix.
pub(super) fn explain(fault: &Fault, context: &Context) -> (String, String) {
    let Cloud {
        name,
        endpoint_variable,
        certificates_variable,
        ..
    } = context.cloud;
    let fix = match fault {
        Fault::Refused(refusal) => return explain_refusal(refusal, context),
        Fault::NoKeys(error) => error.fix().unwrap_or_default().to_owned(),
        Fault::Untrusted(_) => format!(
            "set {certificates_variable} to the server's certificate authority, or use http:// if it has no TLS"
        ),
        Fault::Unexpected(_) => {
            format!(
                "check that {endpoint_variable} names a server for {name}, and what these keys may do there"
            )
        }
        _ => format!(
            "check that the server is running, and that its address is right: {endpoint_variable} sets it"
        ),
    };
    (fault.cause(context.server, context.has_answered), fix)
}

fn explain_refusal(refusal: &Refusal, context: &Context) -> (String, String) {
    let Context {
        cloud,
        server,
        bucket,
        action,
        ..
    } = *context;
    let Cloud {
        name,
        bucket: noun,
        endpoint_variable,
        permissions: [read, list, remove],
        ..
    } = cloud;
    let keys = context
        .keys
        .map_or("requests with no keys".into(), |source| {
            format!("the keys from {source}")
        });
    let denied = format!("access is denied to {keys}");
    let (cause, fix) = match (refusal.meaning(), action) {
        (Meaning::NoBucket, _) => (
            format!("there is no {noun} `{bucket}` at {server}"),
            format!("create it, or check its name and {endpoint_variable}"),
        ),
        (Meaning::UnknownKeyId, _) => (
            format!("{keys} are wrong: {server} does not know the access key ID"),
            format!("check them, and {endpoint_variable}"),
        ),
        (Meaning::WrongSecret, _) => (
            format!("{keys} are wrong: the secret does not match"),
            "check the secret access key".into(),
        ),
        (Meaning::WrongKeys, _) => (
            format!("{keys} are wrong, or have expired"),
            "check them, or get new ones".into(),
        ),
        (Meaning::WrongToken, _) => (
            format!("{keys} have a session token that is wrong or has expired"),
            "get new keys, or unset AWS_SESSION_TOKEN".into(),
        ),
        (Meaning::WrongClock, _) => (
            format!("this machine's clock is far from that of {server}"),
            "set the clock".into(),
        ),
        (Meaning::Archived, _) => (
            "it is archived, and cannot be read until it is restored".into(),
            "have its owner restore it, which can take hours".into(),
        ),
        (Meaning::Full, _) => (
            format!("the {noun} `{bucket}` is full"),
            format!("free some space, or write to another {noun}"),
        ),
        (Meaning::Denied, Action::Write | Action::Complete) => (
            format!("the {noun} is read-only or closed to {keys}"),
            "use a --store that you may write to, or time INPUT where it is with --in-place".into(),
        ),
        (Meaning::Denied, Action::Remove) => (denied, format!("allow {remove}")),
        (Meaning::Denied, Action::List) => (denied, format!("allow {list}")),
        (Meaning::Denied, Action::Read) => (denied, format!("allow {read}")),
        (Meaning::Elsewhere, _) => (
            format!("{server} wants another region or address, and redirects are not followed"),
            format!("set the region and {endpoint_variable} to those of the {noun}"),
        ),
        (Meaning::Passing, _) => (
            format!("the server at {server} keeps failing"),
            "try again later, or with a lower --in-flight".into(),
        ),
        (Meaning::NoObject | Meaning::Exists | Meaning::NotImplemented | Meaning::Other, _) => (
            format!("the server at {server} refused"),
            format!("check that {endpoint_variable} names a server for {name}"),
        ),
    };
    (format!("{cause} ({refusal})"), fix)
}
