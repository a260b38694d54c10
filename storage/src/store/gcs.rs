//! Opens `gs://` addresses on Google Cloud Storage. The credentials come from the environment
//! variables and the file that Google's own libraries use. Here *keys* are credentials, not the
//! names of objects.

use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::store_url::StoreUrl;
use object_store::gcp::GoogleCloudStorageBuilder;

use super::bucket::{self, Cloud, Server, Setup, fetch_first_token, no_retries, parse_address};
use super::remote::{DEFAULT_ATTEMPTS, Route, Transport, Variables, parse_url};
use super::{Access, Scheme, Store};
use crate::{Result, Stop};

/// Google Cloud Storage's entry in the table of URL schemes.
pub(super) const SCHEME: Scheme = Scheme {
    name: "gs",
    example: Some("gs://bucket/prefix"),
    open,
    fsspec_package: None,
    fsspec_anonymous: ", token=\"anon\"",
};

/// Google Cloud Storage's wording and abilities.
const CLOUD: Cloud = Cloud {
    scheme: "gs",
    name: "GCS",
    bucket_noun: "bucket",
    endpoint_variable: "STORAGE_EMULATOR_HOST",
    keys_variables: "GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default \
                     login`",
    certificates_variable: "SSL_CERT_FILE",
    read_permission: "storage.objects.get there, and check the name: without \
                      storage.objects.list, a missing object is denied too",
    list_permission: "storage.objects.list there, or use other keys",
    remove_permission: "storage.objects.list and storage.objects.delete there",
    reads_suffixes: true,
    completes_conditionally: false,
    late_metadata_prefix: None,
};

/// Returns the JSON file of credentials: the one that `GOOGLE_APPLICATION_CREDENTIALS` names, or
/// else the one that a login with `gcloud` has written.
fn keys_file(variables: &Variables) -> Option<PathBuf> {
    if let Some(file) = variables.get("GOOGLE_APPLICATION_CREDENTIALS") {
        return Some(variables.expand_home(file));
    }
    let folder = variables
        .get("CLOUDSDK_CONFIG")
        .unwrap_or("~/.config/gcloud");
    let file = variables
        .expand_home(folder)
        .join("application_default_credentials.json");
    file.exists().then_some(file)
}

/// Opens a bucket, or a prefix in one, as a store.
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
    let mut transport = Transport::new(&Route::anywhere(variables))?;
    transport.accepts_gzip = true;
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(&bucket)
        .with_base_url(&url)
        .with_retry(no_retries())
        .with_http_connector(transport);
    let token = variables.first(&["GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"]);
    let keys_source = if access.anonymous {
        // With no keys at all, the builder would choose the instance metadata service.
        builder = builder.with_bearer_token("").with_skip_signature(true);
        None
    } else if let Some((source, token)) = token {
        if !token.chars().all(|c| c.is_ascii_graphic()) {
            let why = format!("{source} holds a line break or another stray character");
            return Err(CLOUD.keys_failed(why));
        }
        builder = builder.with_bearer_token(token);
        Some(source.to_owned())
    } else if let Some(file) = keys_file(variables) {
        builder = builder.with_application_credentials(file.to_string_lossy());
        Some(file.display().to_string())
    } else if access.instance_credentials {
        Some("this machine's role".to_owned())
    } else {
        return Err(CLOUD.no_keys());
    };
    let source = keys_source.as_deref().unwrap_or_default();
    // The library's message is dropped, since it may quote the file.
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
        keys_source,
        secrets,
        attempts: DEFAULT_ATTEMPTS,
    };
    bucket::open(setup, prefix, stop)
}
