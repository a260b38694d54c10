//! Where requests go: the region and the server.

use reqwest::Url;

use super::profile::Profile;
use crate::store::remote::{DEFAULT_ATTEMPTS, Refusal, Route, parse_url};
use crate::{Error, Result};

pub(super) struct Settings {
    pub(super) bucket: String,
    pub(super) region: String,
    /// `None` is AWS itself.
    pub(super) endpoint: Option<Url>,
    pub(super) attempts: u64,
    pub(super) route: Route,
    /// Whether the bucket is part of the host name, rather than of the path.
    virtual_host: bool,
}

impl Settings {
    pub(super) fn new(bucket: String, profile: &Profile) -> Result<Self> {
        let region = profile
            .variable("AWS_REGION")
            .or(profile.variable("AWS_DEFAULT_REGION"));
        let region = region.or(profile.setting("region")).unwrap_or("us-east-1");
        if !Refusal::is_region(region) {
            return Err(Error::invalid(format!("`{region}` is not a region"))
                .with_fix("set AWS_REGION, as in us-east-1"));
        }
        let attempts = profile
            .either("max_attempts")
            .map_or(Ok(DEFAULT_ATTEMPTS), |text| {
                text.parse()
                    .ok()
                    .filter(|attempts| *attempts > 0)
                    .ok_or_else(|| {
                        Error::invalid(format!("`{text}` is not a number of attempts"))
                            .with_fix("set AWS_MAX_ATTEMPTS to 1 or more")
                    })
            })?;
        let endpoint = endpoint(profile)?;
        let fits_a_host = bucket
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        let virtual_host = fits_a_host
            && match (profile.s3_setting("addressing_style"), &endpoint) {
                (Some("path"), _) => false,
                (style, Some(url)) => style == Some("virtual") && url.domain().is_some(),
                (_, None) => true,
            };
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

    /// The server's URL, with no slash at its end.
    pub(super) fn server(&self, region: &str) -> String {
        match &self.endpoint {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None if region.starts_with("cn-") => format!("https://s3.{region}.amazonaws.com.cn"),
            None => format!("https://s3.{region}.amazonaws.com"),
        }
    }

    pub(super) fn bucket_url(&self, region: &str) -> String {
        let (server, bucket) = (self.server(region), &self.bucket);
        if self.virtual_host {
            server.replacen("://", &format!("://{bucket}."), 1)
        } else {
            format!("{server}/{bucket}")
        }
    }
}

fn endpoint(profile: &Profile) -> Result<Option<Url>> {
    if profile
        .either("ignore_configured_endpoint_urls")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    {
        return Ok(None);
    }
    let variables =
        ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].map(|name| (name, profile.variable(name)));
    let settings = [profile.s3_endpoint(), profile.setting("endpoint_url")];
    let settings = settings.map(|url| ("the AWS profile's endpoint_url", url));
    let mut given = variables
        .into_iter()
        .chain(settings)
        .filter_map(|(source, text)| Some((source, text?)));
    given
        .next()
        .map(|(source, text)| parse_url(source, text))
        .transpose()
}
