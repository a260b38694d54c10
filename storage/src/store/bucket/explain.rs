//! Turns a failed request to a bucket into an error with a cause and a fix, in the words of its
//! cloud. Here *keys* are credentials, not the names of objects.

use object_store::path::Path;

use super::Cloud;
use super::client::Client;
use crate::store::remote::{Action, Refusal, RefusalKind, RequestFault};
use crate::{Error, ErrorKind};

/// The length of the shortest secret that is hidden in messages. A shorter one could match ordinary
/// words, and the gaps in those would give it away.
const SHORTEST_HIDDEN_SECRET: usize = 8;

impl Client {
    /// Returns the error for a request that will not be retried.
    pub(super) fn error(&self, action: Action, path: &Path, fault: &RequestFault) -> Error {
        let server = self.server.read().url.clone();
        let (mut cause, fix) = if let RequestFault::Refused(refusal) = fault {
            explain_refusal(self, action, &server, refusal)
        } else {
            let cause = fault.cause(&server, self.requests.has_answered());
            (cause, fix_for(fault, self.cloud))
        };
        // No cause should hold a secret. This is a second line of defence.
        for secret in &self.secrets {
            if secret.len() >= SHORTEST_HIDDEN_SECRET {
                cause = cause.replace(secret, "[hidden]");
            }
        }
        let cause = format!("cannot {action} {}: {cause}", self.location(path));
        let error = Error::new(ErrorKind::Store, cause).with_fix(fix);
        if fault.means(RefusalKind::Denied) {
            error.denied()
        } else {
            error
        }
    }
}

/// Returns the fix for a fault that is not an error reply from the server.
fn fix_for(fault: &RequestFault, cloud: &Cloud) -> String {
    let Cloud {
        name,
        endpoint_variable,
        certificates_variable,
        ..
    } = cloud;
    match fault {
        RequestFault::NoKeys(error) => error.fix().unwrap_or_default().to_owned(),
        RequestFault::Untrusted(_) => format!(
            "set {certificates_variable} to the server's certificate authority, or use http:// \
             if it has no TLS"
        ),
        RequestFault::Unexpected(_) => {
            format!(
                "check that {endpoint_variable} names a server for {name}, and what these keys \
                 may do there"
            )
        }
        _ => format!(
            "check that the server is running, and that its address is right: \
             {endpoint_variable} sets it"
        ),
    }
}

/// Returns the cause and the fix for an error reply from `server`.
fn explain_refusal(
    client: &Client,
    action: Action,
    server: &str,
    refusal: &Refusal,
) -> (String, String) {
    let bucket = &client.bucket;
    let Cloud {
        name,
        bucket_noun: noun,
        endpoint_variable,
        read_permission,
        list_permission,
        remove_permission,
        ..
    } = client.cloud;
    let keys = match &client.keys_source {
        Some(source) => format!("the keys from {source}"),
        None => "requests with no keys".to_owned(),
    };
    let denied = format!("access is denied to {keys}");
    let (cause, fix) = match (refusal.kind(), action) {
        (RefusalKind::NoBucket, _) => (
            format!("there is no {noun} `{bucket}` at {server}"),
            format!("create it, or check its name and {endpoint_variable}"),
        ),
        (RefusalKind::UnknownKeyId, _) => (
            format!("{keys} are wrong: {server} does not know the access key ID"),
            format!("check them, and {endpoint_variable}"),
        ),
        (RefusalKind::WrongSecret, _) => (
            format!("{keys} are wrong: the secret does not match"),
            "check the secret access key".into(),
        ),
        (RefusalKind::WrongKeys, _) => (
            format!("{keys} are wrong, or have expired"),
            "check them, or get new ones".into(),
        ),
        (RefusalKind::WrongToken, _) => (
            format!("{keys} have a session token that is wrong or has expired"),
            "get new keys, or unset AWS_SESSION_TOKEN".into(),
        ),
        (RefusalKind::WrongClock, _) => (
            format!("this machine's clock is far from that of {server}"),
            "set the clock".into(),
        ),
        (RefusalKind::Archived, _) => (
            "it is archived, and cannot be read until it is restored".into(),
            "have its owner restore it, which can take hours".into(),
        ),
        (RefusalKind::Full, _) => (
            format!("the {noun} `{bucket}` is full"),
            format!("free some space, or write to another {noun}"),
        ),
        (RefusalKind::Denied, Action::Write | Action::Complete) => (
            format!("the {noun} is read-only or closed to {keys}"),
            "use a --store that you may write to, or time INPUT where it is with --in-place".into(),
        ),
        (RefusalKind::Denied, Action::Remove) => (denied, format!("allow {remove_permission}")),
        (RefusalKind::Denied, Action::List) => (denied, format!("allow {list_permission}")),
        (RefusalKind::Denied, Action::Read) => (denied, format!("allow {read_permission}")),
        (RefusalKind::Redirect, _) => (
            format!("{server} wants another region or address, and redirects are not followed"),
            format!("set the region and {endpoint_variable} to those of the {noun}"),
        ),
        (RefusalKind::Transient, _) => (
            format!("the server at {server} keeps failing"),
            "try again later, or with a lower --in-flight".into(),
        ),
        (
            RefusalKind::NoObject
            | RefusalKind::Exists
            | RefusalKind::NotImplemented
            | RefusalKind::Other,
            _,
        ) => (
            format!("the server at {server} refused"),
            format!("check that {endpoint_variable} names a server for {name}"),
        ),
    };
    (format!("{cause} ({refusal})"), fix)
}
