//! One bucket on one cloud, through `object_store`.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};
use parking_lot::RwLock;

use super::Cloud;
use super::explain::{Context, explain};
use crate::store::remote::{Action, Attempt, Decoder, Done, Fault, Requests};
use crate::{Error, ErrorKind, Result, Stop};

pub(in crate::store) trait Objects:
    ObjectStore + MultipartStore + PaginatedListStore
{
}
impl<T: ObjectStore + MultipartStore + PaginatedListStore> Objects for T {}

pub(super) type Api = Arc<dyn Objects>;

pub(in crate::store) struct Server {
    /// For messages, with no slash at its end.
    pub(in crate::store) url: String,
    /// Empty on a cloud whose addresses have none.
    pub(in crate::store) region: String,
    pub(in crate::store) api: Api,
}

/// The server of the same bucket in another region.
pub(in crate::store) type InRegion = Box<dyn Fn(&str) -> Result<Server> + Send + Sync>;

/// A bucket and the way to it. It has no `Debug`, since it holds keys.
pub(in crate::store) struct Setup {
    pub(in crate::store) cloud: &'static Cloud,
    pub(in crate::store) bucket: String,
    pub(in crate::store) server: Server,
    pub(in crate::store) in_region: Option<InRegion>,
    /// Where the keys came from, if there are any.
    pub(in crate::store) keys: Option<String>,
    pub(in crate::store) secrets: Vec<String>,
    pub(in crate::store) attempts: u64,
}

/// Turns off `object_store`'s own retries, which could not be counted.
pub(in crate::store) fn no_retries() -> RetryConfig {
    RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    }
}

pub(super) struct Client {
    pub(super) cloud: &'static Cloud,
    bucket: String,
    /// The server may name another region.
    server: RwLock<Arc<Server>>,
    in_region: Option<InRegion>,
    keys: Option<String>,
    secrets: Vec<String>,
    requests: Requests,
    pub(super) decoder: Decoder,
    /// Set once the server has answered a conditional write with "not implemented".
    pub(super) rejects_conditions: AtomicBool,
    /// Whether it refuses a conditional write to a key that is taken, once that has been tried.
    pub(super) honours_conditions: OnceLock<bool>,
}

impl Client {
    pub(super) fn new(setup: Setup, stop: &Stop) -> Result<Self> {
        let Setup {
            cloud,
            bucket,
            server,
            in_region,
            keys,
            secrets,
            attempts,
        } = setup;
        let (server, requests) = (RwLock::new(server.into()), Requests::new(attempts, stop)?);
        Ok(Self {
            cloud,
            bucket,
            server,
            in_region,
            keys,
            secrets,
            requests,
            decoder: Decoder::default(),
            rejects_conditions: false.into(),
            honours_conditions: OnceLock::new(),
        })
    }

    pub(super) fn location(&self, path: &Path) -> String {
        format!("{}://{}/{path}", self.cloud.scheme, self.bucket)
            .trim_end_matches('/')
            .to_owned()
    }

    pub(super) fn request<T, F>(
        &self,
        action: Action,
        path: &Path,
        attempt: impl Fn(Api) -> F,
    ) -> Result<Done<T>>
    where
        T: Send + 'static,
        F: Future<Output = Attempt<T>> + Send + 'static,
    {
        let (used, mut moved) = (RefCell::new(self.server.read().clone()), false);
        let attempt = || {
            used.replace(self.server.read().clone());
            attempt(used.borrow().api.clone())
        };
        let mend = |fault: &Fault| {
            if let (Fault::Refused(refusal), Some(in_region), false) =
                (fault, &self.in_region, moved)
                && let Some(right) = refusal
                    .region
                    .as_ref()
                    .filter(|right| **right != used.borrow().region)
                && matches!(refusal.status.as_u16(), 300..=400)
            {
                (*self.server.write(), moved) = (in_region(right)?.into(), true);
                return Ok(true);
            }
            Ok(false)
        };
        self.requests.run(action, attempt, mend, |fault| {
            self.error(action, path, fault)
        })
    }

    pub(super) fn error(&self, action: Action, path: &Path, fault: &Fault) -> Error {
        let context = Context {
            cloud: self.cloud,
            action,
            server: &self.server.read().url.clone(),
            bucket: &self.bucket,
            keys: self.keys.as_deref(),
            has_answered: self.requests.has_answered(),
        };
        let (mut cause, fix) = explain(fault, &context);
        // A second line of defence. Hiding a very short key would garble the message, and so give it away.
        for secret in self.secrets.iter().filter(|secret| secret.len() >= 8) {
            cause = cause.replace(secret, "[hidden]");
        }
        let error = Error::new(
            ErrorKind::Store,
            format!("cannot {action} {}: {cause}", self.location(path)),
        )
        .with_fix(fix);
        if fault.means(super::Meaning::Denied) {
            error.denied()
        } else {
            error
        }
    }
}
