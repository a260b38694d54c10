//! Caches temporary S3 keys and fetches new ones before they expire, since rewriting a dataset may
//! outlast them. Here *keys* are credentials, not the names of objects.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

use super::sign_in::SignIn;
use crate::store::remote::block_on;
use crate::{Result, Stop};

/// How long before their expiry keys are renewed. That is enough for the slowest request that is
/// signed with them.
const MARGIN: Duration = Duration::from_mins(5);

/// A provider of keys for `object_store` that renews them as needed.
pub(super) struct RenewingKeys {
    sign_in: SignIn,
    cached: Mutex<CachedKeys>,
}

/// The current keys, and their times.
struct CachedKeys {
    keys: Arc<AwsCredential>,
    /// When the keys stop working. `None` if they never do.
    expiry: Option<SystemTime>,
    /// When to fetch new keys.
    renewal: Option<SystemTime>,
}

impl CachedKeys {
    /// Caches keys, and sets the time to renew them.
    fn new(keys: Arc<AwsCredential>, expiry: Option<SystemTime>) -> Self {
        // Keys that live less than the margin would be fetched for every request, so those are
        // renewed after half of their remaining time.
        let renewal_time = |expiry: SystemTime| {
            let time_left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
            expiry - MARGIN.min(time_left / 2)
        };
        Self {
            keys,
            expiry,
            renewal: expiry.map(renewal_time),
        }
    }
}

impl RenewingKeys {
    /// Fetches the first keys now, so that a failure is not blamed on the S3 server.
    pub(super) fn start(sign_in: SignIn, stop: &Stop) -> Result<Self> {
        let start = async move {
            let (keys, expiry) = sign_in.fetch().await?;
            Ok(Self {
                sign_in,
                cached: Mutex::new(CachedKeys::new(keys.into(), expiry)),
            })
        };
        block_on(start, stop)?
    }
}

#[async_trait::async_trait]
impl CredentialProvider for RenewingKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let has_come =
            |time: Option<SystemTime>| time.is_some_and(|time| time <= SystemTime::now());
        let mut cached = self.cached.lock().await;
        if has_come(cached.renewal) {
            *cached = match self.sign_in.fetch().await {
                Ok((keys, expiry)) => CachedKeys::new(keys.into(), expiry),
                // The old keys still work, so use them and try again later.
                Err(_) if !has_come(cached.expiry) => {
                    CachedKeys::new(cached.keys.clone(), cached.expiry)
                }
                Err(error) => {
                    return Err(object_store::Error::Generic {
                        store: "S3",
                        source: error.into(),
                    });
                }
            };
        }
        Ok(cached.keys.clone())
    }
}

impl fmt::Debug for RenewingKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sign_in.source)
    }
}
