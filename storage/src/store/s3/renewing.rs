//! Keys that are fetched again before they expire, since a rewrite may outlast them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

use super::sign_in::SignIn;
use crate::store::remote::block_on;
use crate::{Result, Stop};

/// Enough for the slowest request that is signed with them.
const MARGIN: Duration = Duration::from_mins(5);

pub(super) struct Renewing {
    sign_in: SignIn,
    held: Mutex<Held>,
}

struct Held {
    keys: Arc<AwsCredential>,
    expiry: Option<SystemTime>,
    renewal: Option<SystemTime>,
}

impl Held {
    fn new(keys: Arc<AwsCredential>, expiry: Option<SystemTime>) -> Self {
        // Keys that live less than the margin would otherwise be fetched for every request.
        let early = |expiry: SystemTime| {
            expiry - MARGIN.min(expiry.duration_since(SystemTime::now()).unwrap_or_default() / 2)
        };
        Self {
            keys,
            expiry,
            renewal: expiry.map(early),
        }
    }
}

impl Renewing {
    /// Fetches the first keys now, so that a failure is not blamed on the S3 server.
    pub(super) fn start(sign_in: SignIn, stop: &Stop) -> Result<Self> {
        let start = async move {
            let (keys, expiry) = sign_in.fetch().await?;
            Ok(Self {
                sign_in,
                held: Mutex::new(Held::new(keys.into(), expiry)),
            })
        };
        block_on(start, stop)?
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Renewing {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let has_come =
            |time: Option<SystemTime>| time.is_some_and(|time| time <= SystemTime::now());
        let mut held = self.held.lock().await;
        if has_come(held.renewal) {
            *held = match self.sign_in.fetch().await {
                Ok((keys, expiry)) => Held::new(keys.into(), expiry),
                Err(_) if !has_come(held.expiry) => Held::new(held.keys.clone(), held.expiry),
                Err(error) => {
                    return Err(object_store::Error::Generic {
                        store: "S3",
                        source: error.into(),
                    });
                }
            };
        }
        Ok(held.keys.clone())
    }
}

impl fmt::Debug for Renewing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sign_in.source)
    }
}
