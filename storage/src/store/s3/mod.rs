//! Opens `s3://` addresses, on AWS or on any server that speaks its protocol. The server and the
//! keys come from the same variables and files as for the AWS CLI. Here *keys* are credentials, not
//! the names of objects.

mod credentials;
mod profile;
mod renewing;
mod settings;
mod sign_in;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use chunkbench_model::store_url::StoreUrl;
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};

use super::bucket::{self, Cloud, Server, Setup, no_retries, parse_address};
use super::remote::{Transport, Variables};
use super::{Access, Scheme, Store};
use crate::{Error, Result, Stop};
use credentials::Credentials;
use profile::Profile;
use renewing::RenewingKeys;
use settings::Settings;

/// S3's entry in the table of URL schemes.
pub(super) const SCHEME: Scheme = Scheme {
    name: "s3",
    example: Some("s3://bucket/prefix"),
    open,
    fsspec_package: Some("s3fs"),
    fsspec_anonymous: ", anon=True",
};

/// S3's wording and abilities.
const CLOUD: Cloud = Cloud {
    scheme: "s3",
    name: "S3",
    bucket_noun: "bucket",
    endpoint_variable: "AWS_ENDPOINT_URL",
    keys_variables: "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    certificates_variable: "AWS_CA_BUNDLE",
    read_permission: "s3:GetObject there, and check the name: without s3:ListBucket, a missing \
                      object is denied too. Some buckets need --requester-pays",
    list_permission: "s3:ListBucket there, or use other keys. Some buckets need --requester-pays",
    remove_permission: "s3:ListBucket and s3:DeleteObject there",
    reads_suffixes: true,
    completes_conditionally: true,
    late_metadata_prefix: None,
};

/// Opens a bucket, or a prefix in one, as a store.
pub(super) fn open(
    address: &StoreUrl,
    variables: &Variables,
    access: Access,
    stop: &Stop,
) -> Result<Arc<dyn Store>> {
    let (bucket, prefix) = parse_address(&CLOUD, address.as_str())?;
    let profile = Profile::load(variables, stop)?;
    let settings = Settings::new(bucket.clone(), &profile)?;
    let fixed_provider =
        |keys| Arc::new(StaticCredentialProvider::new(keys)) as AwsCredentialProvider;
    let mut keys_source = None;
    let mut secrets = Vec::new();
    let provider: AwsCredentialProvider = match Credentials::find(&profile, access)? {
        // With no provider at all, the builder would choose the instance metadata service.
        Credentials::Anonymous => fixed_provider(AwsCredential {
            key_id: String::new(),
            secret_key: String::new(),
            token: None,
        }),
        Credentials::Keys { keys, source } => {
            keys_source = Some(source);
            secrets.push(keys.key_id.clone());
            secrets.push(keys.secret_key.clone());
            secrets.extend(keys.token.clone());
            fixed_provider(keys)
        }
        Credentials::Fetched(service) => {
            let sign_in = sign_in::SignIn::new(service, &profile, &settings.region)?;
            keys_source = Some(sign_in.source.clone());
            Arc::new(RenewingKeys::start(sign_in, stop)?)
        }
    };
    let builder = AmazonS3Builder::new()
        .with_bucket_name(&bucket)
        .with_retry(no_retries())
        .with_credentials(provider)
        .with_skip_signature(keys_source.is_none())
        .with_request_payer(access.requester_pays)
        // In this style the builder takes the URL as the bucket's, and adds nothing to it.
        .with_virtual_hosted_style_request(true)
        .with_http_connector(Transport::new(&settings.route)?);
    let region = settings.region.clone();
    let attempts = settings.attempts;
    let in_region = move |region: &str| {
        let api = builder
            .clone()
            .with_endpoint(settings.bucket_url(region))
            .with_region(region)
            .build();
        let api = api.map_err(|error| Error::invalid(format!("cannot set up S3: {error}")))?;
        Ok(Server {
            url: settings.server(region),
            region: region.to_owned(),
            api: Arc::new(api),
        })
    };
    let server = in_region(&region)?;
    let setup = Setup {
        cloud: &CLOUD,
        bucket,
        server,
        in_region: Some(Box::new(in_region)),
        keys_source,
        secrets,
        attempts,
    };
    bucket::open(setup, prefix, stop)
}
