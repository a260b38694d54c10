//! The client for one bucket on one cloud. It runs the calls of the `object_store` crate with our
//! own retries, and follows the bucket to another region if the server says so.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};
use parking_lot::RwLock;

use super::Cloud;
use crate::store::remote::{Action, AttemptResult, Completed, Decoder, RequestFault, Requests};
use crate::{Result, Stop};

/// The traits of `object_store` that we need of every cloud.
pub(crate) trait CloudApi: ObjectStore + MultipartStore + PaginatedListStore {}
impl<T: ObjectStore + MultipartStore + PaginatedListStore> CloudApi for T {}

/// The server that holds a bucket.
pub(crate) struct Server {
    /// The server's URL for messages, with no slash at its end.
    pub(crate) url: String,
    /// The server's region. It is empty on a cloud whose addresses have none.
    pub(crate) region: String,
    /// The library's client for this server.
    pub(crate) api: Arc<dyn CloudApi>,
}

/// A function that sets up the server of the same bucket in another region.
pub(crate) type InRegion = Box<dyn Fn(&str) -> Result<Server> + Send + Sync>;

/// The settings for reaching one bucket, as the module for S3, GCS or Azure finds them. It has no
/// `Debug`, since it holds secrets.
pub(crate) struct Setup {
    pub(crate) cloud: &'static Cloud,
    /// The bucket's name.
    pub(crate) bucket: String,
    pub(crate) server: Server,
    /// `None` on a cloud that has no regions.
    pub(crate) in_region: Option<InRegion>,
    /// Where the credentials came from, for messages. `None` if requests are not signed.
    pub(crate) keys_source: Option<String>,
    /// Texts that must never appear in a message.
    pub(crate) secrets: Vec<String>,
    /// The most attempts for one request.
    pub(crate) attempts: u64,
}

/// Turns off `object_store`'s own retries, which could not be counted.
pub(crate) fn no_retries() -> RetryConfig {
    RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    }
}

/// Sends the requests to one bucket. The fields that [`Setup`] has too mean the same here.
pub(super) struct Client {
    pub(super) cloud: &'static Cloud,
    pub(super) bucket: String,
    /// The current server. It is replaced if a reply names another region.
    pub(super) server: RwLock<Arc<Server>>,
    in_region: Option<InRegion>,
    pub(super) keys_source: Option<String>,
    pub(super) secrets: Vec<String>,
    pub(super) requests: Requests,
    /// Undoes a `Content-Encoding`.
    pub(super) decoder: Decoder,
    /// Set once the server has answered "not implemented" to a *conditional* write, one that must
    /// succeed only if its key is free.
    pub(super) rejects_conditions: AtomicBool,
    /// Whether the server refuses a conditional write to a key that is taken. It is unset until
    /// that has been tested.
    pub(super) honours_conditions: OnceLock<bool>,
}

impl Client {
    /// Makes the client, without sending a request.
    pub(super) fn new(setup: Setup, stop: &Stop) -> Result<Self> {
        Ok(Self {
            cloud: setup.cloud,
            bucket: setup.bucket,
            server: RwLock::new(Arc::new(setup.server)),
            in_region: setup.in_region,
            keys_source: setup.keys_source,
            secrets: setup.secrets,
            requests: Requests::new(setup.attempts, stop)?,
            decoder: Decoder::default(),
            rejects_conditions: false.into(),
            honours_conditions: OnceLock::new(),
        })
    }

    /// Returns the URL of a path in the bucket, such as `s3://bucket/a/b`.
    pub(super) fn location(&self, path: &Path) -> String {
        format!("{}://{}/{path}", self.cloud.scheme, self.bucket)
            .trim_end_matches('/')
            .to_owned()
    }

    /// Runs one request with retries, and blocks until it ends. `attempt` starts one attempt.
    /// `action` and `path` say what the request is for, in the error if it fails.
    pub(super) fn request<T, F>(
        &self,
        action: Action,
        path: &Path,
        attempt: impl Fn(Arc<dyn CloudApi>) -> F,
    ) -> Result<Completed<T>>
    where
        T: Send + 'static,
        F: Future<Output = AttemptResult<T>> + Send + 'static,
    {
        // The server of the latest attempt. Another thread may have replaced `self.server` since.
        let last_server = RefCell::new(self.server.read().clone());
        let attempt = || {
            last_server.replace(self.server.read().clone());
            attempt(last_server.borrow().api.clone())
        };
        // A request follows the bucket to another region at most once. `follow_region` switches the
        // server, and returns whether it did.
        let mut has_moved = false;
        let follow_region = |fault: &RequestFault| {
            if !has_moved
                && let RequestFault::Refused(refusal) = fault
                && matches!(refusal.status.as_u16(), 300..=400)
                && let Some(in_region) = &self.in_region
                && let Some(region) = &refusal.region
                && *region != last_server.borrow().region
            {
                let server = in_region(region)?;
                *self.server.write() = Arc::new(server);
                has_moved = true;
                return Ok(true);
            }
            Ok(false)
        };
        let explain = |fault: &RequestFault| self.error(action, path, fault);
        self.requests.run(action, attempt, follow_region, explain)
    }
}
