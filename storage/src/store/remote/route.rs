//! Builds an HTTP client with the proxies and the certificates that the environment names.

use std::net::IpAddr;
use std::path::PathBuf;

use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy, Url};

use super::Variables;
use super::fault::root_cause;
use crate::{Error, Result};

/// The hosts that never go through a proxy: this machine, and the metadata services that give it
/// its cloud's keys.
const NEVER_PROXIED: &str =
    "localhost,127.0.0.0/8,::1,169.254.0.0/16,fd00:ec2::/32,metadata.google.internal";

/// How to reach a server: through which proxy, and trusting which certificates. It has no `Debug`,
/// since a proxy's URL may hold a password.
pub(crate) struct Route {
    /// Whether HTTPS is used. `None` if the server is not known yet.
    secure: Option<bool>,
    pub(crate) http_proxy: Option<String>,
    pub(crate) https_proxy: Option<String>,
    /// The hosts that the user exempts from the proxies.
    no_proxy: String,
    /// The file that `AWS_CA_BUNDLE` names. `SSL_CERT_FILE` is read by the TLS library itself.
    pub(crate) ca_bundle: Option<PathBuf>,
}

impl Route {
    /// Returns the route for a client that may talk to any server, because a redirect or a sign-in
    /// may name one.
    pub(crate) fn anywhere(variables: &Variables) -> Self {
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

    /// Returns the route to one server. A `server` of `None` means the cloud's own server, which
    /// uses HTTPS.
    pub(crate) fn to(server: Option<&Url>, variables: &Variables) -> Self {
        let secure = server.is_none_or(|url| url.scheme() == "https");
        let is_local = server.is_some_and(is_loopback);
        let mut route = Self::anywhere(variables);
        route.secure = Some(secure);
        if is_local || secure {
            route.http_proxy = None;
        }
        if is_local || !secure {
            route.https_proxy = None;
        }
        route
    }

    /// Returns a client that sends each request once, and follows no redirect unless `adjust` says
    /// so.
    pub(crate) fn client(
        &self,
        adjust: impl Fn(ClientBuilder) -> ClientBuilder,
    ) -> Result<reqwest::Client> {
        // Choose the cryptography for TLS. This fails only if the program has chosen it already.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with no more than a C \
                      compiler"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // With `None`, the client trusts the system's certificates.
        let build = |certificates: Option<Vec<Certificate>>| {
            let mut builder = adjust(self.builder()?);
            if let Some(certificates) = certificates {
                builder = builder.tls_certs_only(certificates);
            }
            builder.build().map_err(|error| {
                Error::invalid(format!("cannot set up HTTPS: {}", root_cause(&error)))
                    .with_fix("install the system's CA certificates, or set SSL_CERT_FILE")
            })
        };
        // The system's certificates take time to load, and a bare machine has none.
        let no_certificates = Some(Vec::new());
        match (self.secure, &self.ca_bundle) {
            (Some(false), _) => build(no_certificates),
            (_, Some(path)) => {
                let pem = std::fs::read(path).ok();
                let certificates = pem.and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
                let Some(certificates) = certificates.filter(|all| !all.is_empty()) else {
                    let cause = format!("cannot read certificates from {}", path.display());
                    let fix = "set AWS_CA_BUNDLE to a PEM file, or unset it";
                    return Err(Error::invalid(cause).with_fix(fix));
                };
                build(Some(certificates))
            }
            (Some(true), None) => build(None),
            (None, None) => build(None).or_else(|_| build(no_certificates)),
        }
    }

    /// Returns the settings that all our clients share, with this route's proxies.
    fn builder(&self) -> Result<ClientBuilder> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("chunkbench/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .http1_only()
            // There may be a long time between two timings, and the second should find its
            // connections open.
            .pool_idle_timeout(std::time::Duration::from_hours(1))
            .no_proxy();
        let proxies = [
            self.http_proxy.as_ref().map(Proxy::http),
            self.https_proxy.as_ref().map(Proxy::https),
        ];
        for proxy in proxies.into_iter().flatten() {
            let proxy = proxy.map_err(|_| {
                Error::invalid("https_proxy or http_proxy is not the URL of a proxy")
                    .with_fix("correct it, or unset it")
            })?;
            let exempt = NoProxy::from_string(&format!("{},{NEVER_PROXIED}", self.no_proxy));
            builder = builder.proxy(proxy.no_proxy(exempt));
        }
        Ok(builder)
    }
}

/// Parses the URL of a server, which the setting `source` holds. The error does not repeat the
/// text, which may hold a password.
pub(crate) fn parse_url(source: &str, text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none()
            && url.as_str().parse::<http::Uri>().is_ok()
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::invalid(format!("{source} is not the URL of a server"))
            .with_fix("write it as https://host or http://host:9000, with no keys in it")
    })
}

/// Returns whether a URL names this machine.
fn is_loopback(url: &Url) -> bool {
    let host = url
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .trim_end_matches('.');
    let is_local =
        |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
    host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_local)
}
