//! The way to a server: proxies and certificates.

use std::net::IpAddr;
use std::path::PathBuf;

use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy, Url};

use super::Variables;
use super::fault::root_cause;
use crate::{Error, Result};

/// What no proxy could reach: this machine, and the services that give it its cloud's keys.
const NEAR: &str =
    "localhost,127.0.0.0/8,::1,169.254.0.0/16,fd00:ec2::/32,metadata.google.internal";

/// It has no `Debug`, since a proxy's URL may hold a password.
pub(in crate::store) struct Route {
    /// Whether HTTPS is used, or `None` if that shows only later.
    secure: Option<bool>,
    pub(in crate::store) http_proxy: Option<String>,
    pub(in crate::store) https_proxy: Option<String>,
    no_proxy: String,
    /// What `AWS_CA_BUNDLE` names. `SSL_CERT_FILE` is read by the TLS library itself.
    pub(in crate::store) ca_bundle: Option<PathBuf>,
}

impl Route {
    /// To any server, as a redirect or a sign-in may name one.
    pub(in crate::store) fn anywhere(variables: &Variables) -> Self {
        let variable = |name: &str| {
            variables
                .get(name)
                .or(variables.get(&name.to_uppercase()))
                .map(str::to_owned)
        };
        Self {
            secure: None,
            http_proxy: variable("http_proxy"),
            https_proxy: variable("https_proxy"),
            no_proxy: variable("no_proxy").unwrap_or_default(),
            ca_bundle: None,
        }
    }

    /// To one server. `None` is the cloud's own.
    pub(in crate::store) fn to(server: Option<&Url>, variables: &Variables) -> Self {
        let (secure, far) = (
            server.is_none_or(|url| url.scheme() == "https"),
            !server.is_some_and(is_loopback),
        );
        let any = Self::anywhere(variables);
        Self {
            secure: Some(secure),
            http_proxy: any.http_proxy.filter(|_| far && !secure),
            https_proxy: any.https_proxy.filter(|_| far && secure),
            ..any
        }
    }

    /// A client that sends each request once, and follows no redirect unless `adjust` says so.
    pub(in crate::store) fn client(
        &self,
        adjust: impl Fn(ClientBuilder) -> ClientBuilder,
    ) -> Result<reqwest::Client> {
        // This fails only if the program has chosen a provider already.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with no more than a C compiler"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let build = |certificates: Option<Vec<Certificate>>| {
            let builder = adjust(self.builder()?);
            let builder = if let Some(only) = certificates {
                builder.tls_certs_only(only)
            } else {
                builder
            };
            builder.build().map_err(|error| {
                Error::invalid(format!("cannot set up HTTPS: {}", root_cause(&error)))
                    .with_fix("install the system's CA certificates, or set SSL_CERT_FILE")
            })
        };
        // The system's certificates take time to load, and a bare machine has none.
        match (self.secure, &self.ca_bundle) {
            (Some(false), _) => build(Some(Vec::new())),
            (_, Some(path)) => {
                let certificates = std::fs::read(path)
                    .ok()
                    .and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
                build(Some(
                    certificates.filter(|all| !all.is_empty()).ok_or_else(|| {
                        Error::invalid(format!("cannot read certificates from {}", path.display()))
                            .with_fix("set AWS_CA_BUNDLE to a PEM file, or unset it")
                    })?,
                ))
            }
            (Some(true), None) => build(None),
            (None, None) => build(None).or_else(|_| build(Some(Vec::new()))),
        }
    }

    fn builder(&self) -> Result<ClientBuilder> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("chunkbench/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .http1_only()
            // A round may be long, and the next sample should find its connections open.
            .pool_idle_timeout(std::time::Duration::from_hours(1))
            .no_proxy();
        let proxies = [
            self.http_proxy.as_ref().map(Proxy::http),
            self.https_proxy.as_ref().map(Proxy::https),
        ];
        proxies
            .into_iter()
            .flatten()
            .try_fold(builder, |builder, proxy| {
                let proxy = proxy.map_err(|_| {
                    Error::invalid("https_proxy or http_proxy is not the URL of a proxy")
                        .with_fix("correct it, or unset it")
                })?;
                Ok(builder.proxy(
                    proxy.no_proxy(NoProxy::from_string(&format!("{},{NEAR}", self.no_proxy))),
                ))
            })
    }
}

/// The URL of a server. The error does not repeat the text, which may hold a password.
pub(in crate::store) fn parse_url(source: &str, text: &str) -> Result<Url> {
    let plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && (url.username(), url.password(), url.query(), url.fragment())
                == ("", None, None, None)
            && url.as_str().parse::<http::Uri>().is_ok()
    };
    Url::parse(text).ok().filter(plain).ok_or_else(|| {
        Error::invalid(format!("{source} is not the URL of a server"))
            .with_fix("write it as https://host or http://host:9000, with no keys in it")
    })
}

fn is_loopback(url: &Url) -> bool {
    let host = url
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .trim_end_matches('.');
    let local = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
    host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(local)
}
