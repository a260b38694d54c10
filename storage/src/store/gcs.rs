//! Google Cloud Storage, set up by the variables and the file of Google's own libraries.

use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::store_url::StoreUrl;
use object_store::gcp::GoogleCloudStorageBuilder;

use super::bucket::{self, Cloud, Server, Setup, fetch_first_token, no_retries, parse_address};
use super::remote::{DEFAULT_ATTEMPTS, Route, Transport, Variables, parse_url};
use super::{Access, Scheme, Store};
use crate::{Result, Stop};

pub(super) const SCHEME: Scheme = Scheme {
    name: "gs",
    example: Some("gs://bucket/prefix"),
    open,
    fsspec_package: None,
    fsspec_anonymous: ", token=\"anon\"",
};

const CLOUD: Cloud = Cloud {
    scheme: "gs",
    name: "GCS",
    bucket: "bucket",
    endpoint_variable: "STORAGE_EMULATOR_HOST",
    keys_variables: "GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
    certificates_variable: "SSL_CERT_FILE",
    permissions: [
        "storage.objects.get there, and check the name: without storage.objects.list, a missing object is denied too",
        "storage.objects.list there, or use other keys",
        "storage.objects.list and storage.objects.delete there",
    ],
    reads_suffixes: true,
    completes_conditionally: false,
    late_metadata_prefix: None,
};

/// The file of keys that is named, or else the one that `gcloud` left.
fn keys_file(variables: &Variables) -> Option<PathBuf> {
    let folder = variables.expand_home(
        variables
            .get("CLOUDSDK_CONFIG")
            .unwrap_or("~/.config/gcloud"),
    );
    let left =
        Some(folder.join("application_default_credentials.json")).filter(|file| file.exists());
    variables
        .get("GOOGLE_APPLICATION_CREDENTIALS")
        .map(|file| variables.expand_home(file))
        .or(left)
}

pub(super) fn open(
    address: &StoreUrl,
    variables: &Variables,
    access: Access,
    stop: &Stop,
) -> Result<Arc<dyn Store>> {
    let (bucket, prefix) = parse_address(&CLOUD, address.as_str())?;
    let url = match variables.get(CLOUD.endpoint_variable) {
        None => "https://storage.googleapis.com".to_owned(),
        Some(host) => {
            let url = if host.contains("://") {
                host.to_owned()
            } else {
                format!("http://{host}")
            };
            parse_url(CLOUD.endpoint_variable, &url)?
                .as_str()
                .trim_end_matches('/')
                .to_owned()
        }
    };
    let builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(&bucket)
        .with_base_url(&url)
        .with_retry(no_retries())
        .with_http_connector(Transport::new(&Route::anywhere(variables))?.accepting_gzip());
    let token = variables.first(&["GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"]);
    let (keys, builder) = match (token, keys_file(variables)) {
        // With no keys at all, the builder would choose the instance metadata service.
        _ if access.anonymous => (
            None,
            builder.with_bearer_token("").with_skip_signature(true),
        ),
        (Some((source, token)), _) if !token.chars().all(|c| c.is_ascii_graphic()) => {
            return Err(CLOUD.keys_failed(format!(
                "{source} holds a line break or another stray character"
            )));
        }
        (Some((source, token)), _) => (Some(source.to_owned()), builder.with_bearer_token(token)),
        (_, Some(file)) => (
            Some(file.display().to_string()),
            builder.with_application_credentials(file.to_string_lossy()),
        ),
        _ if access.instance_credentials => (Some("this machine's role".to_owned()), builder),
        _ => return Err(CLOUD.no_keys()),
    };
    let source = keys.as_deref().unwrap_or_default();
    // The library's message may quote the file.
    let api = builder.build().map_err(|_| {
        CLOUD.keys_failed(format!(
            "{source} cannot be read as the JSON keys of a service account or a user"
        ))
    })?;
    fetch_first_token(&CLOUD, source, api.credentials().clone(), stop)?;
    let server = Server {
        url,
        region: String::new(),
        api: Arc::new(api),
    };
    let secrets = Vec::from_iter(token.map(|(_, token)| token.to_owned()));
    let setup = Setup {
        cloud: &CLOUD,
        bucket,
        server,
        in_region: None,
        keys,
        secrets,
        attempts: DEFAULT_ATTEMPTS,
    };
    bucket::open(setup, prefix, stop)
}
