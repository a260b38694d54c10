//! Fetches temporary S3 keys from STS, SSO, a `credential_process` or this machine's role. The
//! `aws-config` crate does the work, through our HTTP client.
//!
//! *Keys* are credentials. STS is AWS's Security Token Service, and SSO its single sign-on. A
//! machine's *role* is the identity that AWS gives to an instance or a container.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;

use super::CLOUD;
use super::credentials::{Service, checked_keys};
use super::profile::Profile;
use crate::store::remote::{Refusal, RequestFault, Route, causes, connection_error, parse_url};
use crate::{Error, Result};

/// The timeout of one request. `aws-config` makes up to three.
const TIMEOUT: Duration = Duration::from_secs(3);

/// One way to fetch keys, with the words for the error if it fails.
pub(super) struct SignIn {
    /// Where the keys come from, for messages.
    pub(super) source: String,
    /// The start of the error's cause.
    cause_start: String,
    /// The error's fix.
    fix: String,
    provider: Box<dyn ProvideCredentials>,
    connector: Connector,
}

impl SignIn {
    /// Prepares to ask `service` for keys, without sending a request.
    pub(super) fn new(service: Service, profile: &Profile, region: &str) -> Result<Self> {
        let mut route = Route::anywhere(&profile.variables);
        route.ca_bundle = profile.ca_bundle();
        let connector = Connector {
            client: route.client(|builder| builder.timeout(TIMEOUT))?,
            last_fault: Arc::default(),
        };
        let shared = SharedHttpConnector::new(connector.clone());
        let config = ProviderConfig::without_region()
            .with_region(Some(Region::new(region.to_owned())))
            .with_http_client(http_client_fn(move |_, _| shared.clone()));
        let (provider, source): (Box<dyn ProvideCredentials>, String) = match service {
            Service::Profile => {
                let builder = ProfileFileCredentialsProvider::builder().configure(&config);
                let builder = builder
                    .profile_files(profile.files.clone())
                    .profile_name(profile.identifier());
                let source = format!("the AWS profile `{}`", profile.name);
                (Box::new(builder.build()), source)
            }
            Service::WebIdentity => {
                let builder = WebIdentityTokenCredentialsProvider::builder().configure(&config);
                (
                    Box::new(builder.build()),
                    "AWS_WEB_IDENTITY_TOKEN_FILE".into(),
                )
            }
            Service::Container => (
                Box::new(EcsCredentialsProvider::builder().configure(&config).build()),
                "this container's role".into(),
            ),
            Service::Instance => {
                let mut client = aws_config::imds::Client::builder()
                    .configure(&config)
                    .max_attempts(2);
                if let Some(text) = profile.variable_or_setting("ec2_metadata_service_endpoint") {
                    let url = parse_url("AWS_EC2_METADATA_SERVICE_ENDPOINT", text)?;
                    client = client
                        .endpoint(url.as_str().trim_end_matches('/'))
                        .map_err(Error::invalid)?;
                }
                let builder = ImdsCredentialsProvider::builder()
                    .configure(&config)
                    .imds_client(client.build());
                (Box::new(builder.build()), "this machine's role".into())
            }
        };
        let uses = |names: &[&str]| names.iter().any(|name| profile.inherited(name).is_some());
        let fix = match service {
            Service::Profile if uses(&["sso_session", "sso_start_url"]) => {
                let name = chunkbench_model::text::shell_word(&profile.name);
                format!("run `aws sso login --profile {name}`")
            }
            Service::Profile if uses(&["credential_process"]) => {
                "run its credential_process by hand to see why".into()
            }
            Service::Profile | Service::WebIdentity => {
                "see why with `aws sts get-caller-identity`".into()
            }
            Service::Container | Service::Instance => format!("set {}", CLOUD.keys_variables),
        };
        let cause_start = match service {
            Service::Instance => {
                "this machine has no role, or its metadata service gave none".into()
            }
            _ => format!("{source} gave none"),
        };
        Ok(Self {
            source,
            cause_start,
            fix,
            provider,
            connector,
        })
    }

    /// Fetches new keys, and returns them with the time at which they expire.
    pub(super) async fn fetch(&self) -> Result<(AwsCredential, Option<SystemTime>)> {
        let keys = self.provider.provide_credentials().await.map_err(|error| {
            let last_fault = self.connector.last_fault.lock().take();
            let why = last_fault.or_else(|| wrong_setting(&error));
            let why = why.map(|why| format!(": {why}")).unwrap_or_default();
            CLOUD
                .keys_failed(format!("{}{why}", self.cause_start))
                .with_fix(&self.fix)
        })?;
        let id = Some(keys.access_key_id());
        let secret = Some(keys.secret_access_key());
        let credential = checked_keys(&self.source, id, secret, keys.session_token())?;
        Ok((credential, keys.expiry()))
    }
}

/// Returns the message of `aws-config` about a wrong setting in a profile, if that is the error.
/// Its other messages may quote a token, or what a process printed.
fn wrong_setting(error: &CredentialsError) -> Option<String> {
    causes(error).find_map(|cause| {
        let message = cause.to_string();
        let why = message.strip_prefix("ProfileFile provider could not be built: ")?;
        Some(why.to_owned())
    })
}

/// Our HTTP client in the form that `aws-config` takes.
#[derive(Clone, Debug)]
struct Connector {
    client: reqwest::Client,
    /// Why the latest request failed, in words that hold no secret.
    last_fault: Arc<Mutex<Option<String>>>,
}

impl Connector {
    /// Sends one request, and remembers why it failed if it did.
    async fn send(self, request: HttpRequest) -> std::result::Result<HttpResponse, ConnectorError> {
        let (head, body) = request
            .try_into_http1x()
            .map_err(|error| ConnectorError::user(error.into()))?
            .into_parts();
        let server = head.uri.host().unwrap_or_default().to_owned();
        let set_last_fault = |fault: Option<RequestFault>| {
            *self.last_fault.lock() = fault.map(|fault| fault.cause(&server, false));
        };
        let record_failure = |error| {
            let error = connection_error(error);
            set_last_fault(Some(RequestFault::of(&error)));
            ConnectorError::io(error.into())
        };
        let request = self
            .client
            .request(head.method, head.uri.to_string())
            .headers(head.headers);
        let reply = request
            .body(body.bytes().unwrap_or_default().to_vec())
            .send()
            .await
            .map_err(record_failure)?;
        let (mut head, ()) = http::Response::new(()).into_parts();
        head.status = reply.status();
        head.headers = reply.headers().clone();
        let body = reply.bytes().await.map_err(record_failure)?;
        if head.status.is_success() {
            set_last_fault(None);
        } else {
            let refusal = Refusal::parse(head.status, &head.headers, &body);
            set_last_fault(Some(RequestFault::Refused(refusal)));
        }
        let reply = http::Response::from_parts(head, SdkBody::from(body));
        HttpResponse::try_from(reply).map_err(|error| ConnectorError::other(error.into(), None))
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}
