//! Reads the region and the server for requests to S3 from the AWS variables and profile.

use reqwest::Url;

use super::profile::Profile;
use crate::store::remote::{DEFAULT_ATTEMPTS, Refusal, Route, parse_url};
use crate::{Error, Result};

/// How to reach one S3 bucket.
pub(super) struct Settings {
    pub(super) bucket: String,
    /// The region to try first. The server may name another.
    pub(super) region: String,
    /// The URL of an S3-compatible server. `None` is AWS itself.
    pub(super) endpoint: Option<Url>,
    /// The most attempts for one request.
    pub(super) attempts: u64,
    /// The proxy and the certificates.
    pub(super) route: Route,
    /// Whether the bucket is part of the host name, rather than of the path.
    virtual_host: bool,
}

impl Settings {
    /// Reads the settings for a bucket, and fails if one is invalid.
    pub(super) fn new(bucket: String, profile: &Profile) -> Result<Self> {
        let region = profile
            .variables
            .get("AWS_REGION")
            .or(profile.variables.get("AWS_DEFAULT_REGION"))
            .or(profile.setting("region"))
            .unwrap_or("us-east-1");
        if !Refusal::is_region(region) {
            return Err(Error::invalid(format!("`{region}` is not a region"))
                .with_fix("set AWS_REGION, as in us-east-1"));
        }
        let mut attempts = DEFAULT_ATTEMPTS;
        if let Some(text) = profile.variable_or_setting("max_attempts") {
            let Ok(number @ 1..) = text.parse::<u64>() else {
                let cause = format!("`{text}` is not a number of attempts");
                return Err(Error::invalid(cause).with_fix("set AWS_MAX_ATTEMPTS to 1 or more"));
            };
            attempts = number;
        }
        let endpoint = endpoint(profile)?;
        let is_valid_in_host_name = bucket
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        let style = profile.s3_setting("addressing_style");
        let prefers_virtual_host = match &endpoint {
            Some(url) => style == Some("virtual") && url.domain().is_some(),
            None => style != Some("path"),
        };
        let virtual_host = is_valid_in_host_name && prefers_virtual_host;
        let mut route = Route::to(endpoint.as_ref(), &profile.variables);
        route.ca_bundle = profile.ca_bundle();
        Ok(Self {
            bucket,
            region: region.to_owned(),
            endpoint,
            attempts,
            route,
            virtual_host,
        })
    }

    /// Returns the server's URL, with no slash at its end.
    pub(super) fn server(&self, region: &str) -> String {
        match &self.endpoint {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None if region.starts_with("cn-") => format!("https://s3.{region}.amazonaws.com.cn"),
            None => format!("https://s3.{region}.amazonaws.com"),
        }
    }

    /// Returns the bucket's URL in a region, with the bucket's name in the host or in the path.
    pub(super) fn bucket_url(&self, region: &str) -> String {
        let server = self.server(region);
        let bucket = &self.bucket;
        if self.virtual_host {
            server.replacen("://", &format!("://{bucket}."), 1)
        } else {
            format!("{server}/{bucket}")
        }
    }
}

/// Returns the S3-compatible server that the variables or the profile name. `None` is AWS itself.
fn endpoint(profile: &Profile) -> Result<Option<Url>> {
    if profile
        .variable_or_setting("ignore_configured_endpoint_urls")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    {
        return Ok(None);
    }
    let names = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"];
    if let Some((name, url)) = profile.variables.first(&names) {
        return parse_url(name, url).map(Some);
    }
    match profile.s3_endpoint().or(profile.setting("endpoint_url")) {
        Some(url) => parse_url("the AWS profile's endpoint_url", url).map(Some),
        None => Ok(None),
    }
}
