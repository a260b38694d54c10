//! Where requests go: the bucket, the server and the way to it.

use std::net::IpAddr;
use std::path::PathBuf;

use object_store::path::Path;
use reqwest::Url;

use super::profile::Profile;
use crate::{Error, Result};

const DEFAULT_ATTEMPTS: u64 = 10;

/// Splits `s3://bucket/prefix`.
pub(super) fn parse_address(address: &str) -> Result<(String, Path)> {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    refuse_signature(rest)?;
    // A secret key may hold a slash, so there need be no `@` before the first one.
    if bucket.contains([':', '@']) {
        return Err(Error::invalid("an s3:// address cannot hold keys or a port").with_fix(
            "write s3://bucket/prefix, and set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        ));
    }
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !bucket.chars().all(allowed) {
        return Err(Error::invalid(format!("{address} does not start with the name of a bucket"))
            .with_fix("write s3://bucket/prefix; the server goes in AWS_ENDPOINT_URL"));
    }
    let prefix = prefix.trim_end_matches('/');
    let prefix = Path::parse(prefix).ok().filter(|_| !prefix.starts_with('/')).ok_or_else(|| {
        Error::invalid(format!("{address} has an empty part, `.`, `..` or a control character"))
            .with_fix("write s3://bucket/prefix")
    })?;
    Ok((bucket.to_owned(), prefix))
}

/// Refuses the query of a signed URL, which would be sent as a key and repeated in messages.
pub(super) fn refuse_signature(key: &str) -> Result<()> {
    let query = key.split_once('?').map(|(_, query)| query.to_lowercase()).unwrap_or_default();
    if query.contains("x-amz-") || query.contains("signature=") {
        return Err(Error::invalid("an s3:// address cannot hold a signature")
            .with_fix("write s3://bucket/key, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
    }
    Ok(())
}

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

/// How to reach a server. It has no `Debug`, since a proxy's URL may hold a password.
pub(super) struct Route {
    pub(super) secure: bool,
    pub(super) proxy: Option<String>,
    pub(super) no_proxy: String,
    pub(super) ca_bundle: Option<PathBuf>,
}

impl Route {
    pub(super) fn new(profile: &Profile, secure: bool, direct: bool) -> Self {
        let variable =
            |name: &str| profile.variable(name).or(profile.variable(&name.to_uppercase())).map(str::to_owned);
        Self {
            secure,
            proxy: variable(if secure { "https_proxy" } else { "http_proxy" }).filter(|_| !direct),
            no_proxy: variable("no_proxy").unwrap_or_default(),
            ca_bundle: profile.either("ca_bundle").map(|path| profile.expand_home(path)),
        }
    }
}

impl Settings {
    pub(super) fn new(bucket: String, profile: &Profile) -> Result<Self> {
        let region = profile.variable("AWS_REGION").or(profile.variable("AWS_DEFAULT_REGION"));
        let region = region.or(profile.setting("region")).unwrap_or("us-east-1");
        if !is_region(region) {
            return Err(
                Error::invalid(format!("`{region}` is not a region")).with_fix("set AWS_REGION, as in us-east-1")
            );
        }
        let attempts = profile.either("max_attempts").map_or(Ok(DEFAULT_ATTEMPTS), |text| {
            text.parse().ok().filter(|attempts| *attempts > 0).ok_or_else(|| {
                Error::invalid(format!("`{text}` is not a number of attempts"))
                    .with_fix("set AWS_MAX_ATTEMPTS to 1 or more")
            })
        })?;
        let endpoint = endpoint(profile)?;
        let fits_a_host = bucket.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        let virtual_host = fits_a_host
            && match (profile.setting("s3.addressing_style"), &endpoint) {
                (Some("path"), _) => false,
                (style, Some(url)) => style == Some("virtual") && url.domain().is_some(),
                (_, None) => true,
            };
        let secure = endpoint.as_ref().is_none_or(|url| url.scheme() == "https");
        let route = Route::new(profile, secure, endpoint.as_ref().is_some_and(is_loopback));
        Ok(Self { bucket, region: region.to_owned(), endpoint, attempts, route, virtual_host })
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

/// A region becomes part of a host name, so nothing else may pass for one.
pub(super) fn is_region(text: &str) -> bool {
    (1..64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn endpoint(profile: &Profile) -> Result<Option<Url>> {
    if profile.either("ignore_configured_endpoint_urls").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    let variables = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].map(|name| (name, profile.variable(name)));
    let settings = ["services.s3.endpoint_url", "endpoint_url"];
    let settings = settings.map(|name| ("the AWS profile's endpoint_url", profile.setting(name)));
    let mut given = variables.into_iter().chain(settings).filter_map(|(source, text)| Some((source, text?)));
    given.next().map(|(source, text)| parse_url(source, text)).transpose()
}

/// The error does not repeat the text, which may hold a password.
pub(super) fn parse_url(source: &str, text: &str) -> Result<Url> {
    let plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
            && url.as_str().parse::<http::Uri>().is_ok()
    };
    Url::parse(text).ok().filter(plain).ok_or_else(|| {
        Error::invalid(format!("{source} is not the URL of a server"))
            .with_fix("write it as https://host or http://host:9000, with no keys in it")
    })
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    let local = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
    host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(local)
}
