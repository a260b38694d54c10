//! Fetches the first access token from a cloud's sign-in service. That is done before any request
//! to the bucket, so that a failure is not blamed on the bucket's server.

use std::sync::Arc;
use std::time::Duration;

use object_store::CredentialProvider;

use super::Cloud;
use crate::store::remote::{RequestFault, block_on};
use crate::{Result, Stop};

/// The timeout for signing in. Azure's command line takes seconds to start.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Fails unless `provider` gives a token. `source` says where the token should come from, for the
/// error.
pub(crate) fn fetch_first_token<T: Send + Sync + 'static>(
    cloud: &Cloud,
    source: &str,
    provider: Arc<dyn CredentialProvider<Credential = T>>,
    stop: &Stop,
) -> Result<()> {
    let fetch = async move { tokio::time::timeout(TIMEOUT, provider.get_credential()).await };
    // The library's own message is dropped, since it may quote the reply.
    let why = match block_on(fetch, stop)? {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => match RequestFault::from(error) {
            RequestFault::Refused(refusal) => format!("was refused ({refusal})"),
            RequestFault::Unreachable(cause)
            | RequestFault::Untrusted(cause)
            | RequestFault::Broken(cause) => format!("cannot be reached: {cause}"),
            _ => "gave no token".into(),
        },
        Err(_timed_out) => "got no answer".into(),
    };
    Err(cloud.keys_failed(format!("the sign-in for {source} {why}")))
}
