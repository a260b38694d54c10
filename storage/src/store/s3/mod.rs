//! S3 and the servers that speak its protocol, set up as the AWS CLI is.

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
use renewing::Renewing;
use settings::Settings;

pub(super) const SCHEME: Scheme = Scheme {
    name: "s3",
    example: Some("s3://bucket/prefix"),
    open,
    fsspec_package: Some("s3fs"),
    fsspec_anonymous: ", anon=True",
};

const CLOUD: Cloud = Cloud {
    scheme: "s3",
    name: "S3",
    bucket: "bucket",
    endpoint_variable: "AWS_ENDPOINT_URL",
    keys_variables: "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    certificates_variable: "AWS_CA_BUNDLE",
    permissions: [
        "s3:GetObject there, and check the name: without s3:ListBucket, a missing object is denied too. \
         Some buckets need --requester-pays",
        "s3:ListBucket there, or use other keys. Some buckets need --requester-pays",
        "s3:ListBucket and s3:DeleteObject there",
    ],
    reads_suffixes: true,
    completes_conditionally: true,
    late_metadata_prefix: None,
};

pub(super) fn open(
    address: &StoreUrl,
    variables: &Variables,
    access: Access,
    stop: &Stop,
) -> Result<Arc<dyn Store>> {
    let (bucket, prefix) = parse_address(&CLOUD, address.as_str())?;
    let profile = Profile::load(variables, stop)?;
    let settings = Settings::new(bucket.clone(), &profile)?;
    let fixed = |keys| Arc::new(StaticCredentialProvider::new(keys)) as AwsCredentialProvider;
    let (keys, secrets, provider) = match Credentials::find(&profile, access)? {
        // With no provider at all, the builder would choose the instance metadata service.
        Credentials::Anonymous => (
            None,
            Vec::new(),
            fixed(AwsCredential {
                key_id: String::new(),
                secret_key: String::new(),
                token: None,
            }),
        ),
        Credentials::Keys { keys, source } => {
            let secrets = [&keys.key_id, &keys.secret_key]
                .into_iter()
                .chain(&keys.token)
                .cloned()
                .collect();
            (Some(source), secrets, fixed(keys))
        }
        Credentials::Fetched(service) => {
            let sign_in = sign_in::SignIn::new(service, &profile, &settings.region)?;
            (
                Some(sign_in.source.clone()),
                Vec::new(),
                Arc::new(Renewing::start(sign_in, stop)?) as _,
            )
        }
    };
    let builder = AmazonS3Builder::new()
        .with_bucket_name(&bucket)
        .with_retry(no_retries())
        .with_credentials(provider)
        .with_skip_signature(keys.is_none())
        .with_request_payer(access.requester_pays)
        // In this style the builder takes the URL as the bucket's, and adds nothing to it.
        .with_virtual_hosted_style_request(true)
        .with_http_connector(Transport::new(&settings.route)?);
    let (region, attempts) = (settings.region.clone(), settings.attempts);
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
        keys,
        secrets,
        attempts,
    };
    bucket::open(setup, prefix, stop)
}
