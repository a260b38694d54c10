//! The first token from a sign-in service, fetched early so that a failure is not blamed on the bucket's server.

use std::sync::Arc;
use std::time::Duration;

use object_store::CredentialProvider;

use super::Cloud;
use crate::store::remote::{Fault, block_on};
use crate::{Result, Stop};

/// Azure's command line takes seconds to start.
const PATIENCE: Duration = Duration::from_secs(20);

/// `source` names where the token should come from.
pub(in crate::store) fn fetch_first_token<T: Send + Sync + 'static>(
    cloud: &Cloud,
    source: &str,
    provider: Arc<dyn CredentialProvider<Credential = T>>,
    stop: &Stop,
) -> Result<()> {
    let fetch = async move { tokio::time::timeout(PATIENCE, provider.get_credential()).await };
    // The library's own words may quote the reply.
    let why = match block_on(fetch, stop)?.map(|token| token.map_err(Fault::from)) {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(Fault::Refused(refusal))) => format!("was refused ({refusal})"),
        Ok(Err(Fault::Unreachable(cause) | Fault::Untrusted(cause) | Fault::Broken(cause))) => {
            format!("cannot be reached: {cause}")
        }
        Ok(Err(_)) => "gave no token".into(),
        Err(_) => "got no answer".into(),
    };
    Err(cloud.keys_failed(format!("the sign-in for {source} {why}")))
}
