//! Azure Blob Storage, set up by the variables of Azure's own tools.

use std::sync::Arc;

use chunkbench_model::store_url::StoreUrl;
use http::header::AUTHORIZATION;
use object_store::azure::{
    AzureAccessKey, AzureAuthorizer, AzureConfigKey, AzureCredential, MicrosoftAzureBuilder,
};

use super::bucket::{self, Cloud, Server, Setup, fetch_first_token, no_retries, parse_address};
use super::remote::{DEFAULT_ATTEMPTS, Route, Transport, Variables, parse_url};
use super::{Access, Scheme, Store};
use crate::{Error, Result, Stop};

const CONNECTION_STRING: &str = "AZURE_STORAGE_CONNECTION_STRING";

pub(super) const SCHEME: Scheme = Scheme {
    name: "az",
    example: Some("az://container/prefix"),
    open,
    fsspec_package: None,
    fsspec_anonymous: ", anon=True",
};

const CLOUD: Cloud = Cloud {
    scheme: "az",
    name: "Azure",
    bucket: "container",
    endpoint_variable: "AZURE_STORAGE_ENDPOINT",
    keys_variables: "AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY",
    certificates_variable: "SSL_CERT_FILE",
    permissions: [
        "reading there, as the role Storage Blob Data Reader does, and check the keys and the name",
        "listing there, as the role Storage Blob Data Reader does, and check the keys",
        "listing and deleting there, as the role Storage Blob Data Contributor does, and check the keys",
    ],
    reads_suffixes: false,
    completes_conditionally: true,
    late_metadata_prefix: Some("x-ms-meta-"),
};

/// A setting that the connection string holds as `field`, or else one of these variables: the name of the
/// variable that it came from, and its value.
fn setting<'v>(
    variables: &'v Variables,
    field: &str,
    names: &[&'static str],
) -> Option<(&'static str, &'v str)> {
    let mut fields = variables
        .get(CONNECTION_STRING)
        .unwrap_or_default()
        .split(';')
        .filter_map(|it| it.split_once('='));
    let inside = fields.find(|(name, _)| name.trim().eq_ignore_ascii_case(field));
    inside
        .map(|(_, value)| (CONNECTION_STRING, value.trim()))
        .or_else(|| variables.first(names))
}

/// The account's name, and its server.
fn account(variables: &Variables) -> Result<(String, reqwest::Url)> {
    let name = setting(
        variables,
        "AccountName",
        &["AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"],
    );
    let endpoint = setting(
        variables,
        "BlobEndpoint",
        &["AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_SERVICE_ENDPOINT"],
    );
    let server = match (name, endpoint) {
        (Some((source, name)), _) if !name.chars().all(|c| c.is_ascii_alphanumeric()) => {
            return Err(Error::invalid(format!(
                "the account's name in {source} is not letters and digits"
            ))
            .with_fix("give the name alone, without .blob.core.windows.net"));
        }
        (_, Some((source, url))) => parse_url(source, url.trim_end_matches('/'))?,
        (Some((source, name)), None) => {
            let suffix = setting(variables, "EndpointSuffix", &[])
                .map_or("core.windows.net", |(_, suffix)| suffix);
            parse_url(source, &format!("https://{name}.blob.{suffix}"))?
        }
        (None, None) => {
            return Err(
                Error::invalid("an az:// address needs the name of a storage account")
                    .with_fix(format!("set AZURE_STORAGE_ACCOUNT, or {CONNECTION_STRING}")),
            );
        }
    };
    Ok((name.map_or("", |(_, name)| name).to_owned(), server))
}

/// Where the keys come from, and the settings that make `object_store` use those and no others.
fn credentials(
    variables: &Variables,
    access: Access,
) -> Result<(&'static str, Vec<(AzureConfigKey, &str)>)> {
    use AzureConfigKey as Key;
    let key = account_key(variables);
    let signature = setting(
        variables,
        "SharedAccessSignature",
        &["AZURE_STORAGE_SAS_TOKEN"],
    );
    let identity = [
        (Key::ClientId, "AZURE_CLIENT_ID"),
        (Key::AuthorityId, "AZURE_TENANT_ID"),
        (Key::AuthorityHost, "AZURE_AUTHORITY_HOST"),
        (Key::ClientSecret, "AZURE_CLIENT_SECRET"),
        (Key::FederatedTokenFile, "AZURE_FEDERATED_TOKEN_FILE"),
        (Key::MsiEndpoint, "IDENTITY_ENDPOINT"),
    ];
    let signing_in = |kind| {
        let given = identity
            .into_iter()
            .filter_map(|(key, name)| Some((key, variables.get(name)?)));
        given.chain([(Key::CredentialType, kind)]).collect()
    };
    Ok(if let Some((source, key)) = key {
        (
            source,
            vec![(Key::CredentialType, "access_key"), (Key::AccessKey, key)],
        )
    } else if let Some((source, signature)) = signature {
        (
            source,
            vec![(Key::CredentialType, "sas_token"), (Key::SasKey, signature)],
        )
    } else if variables.get("AZURE_CLIENT_SECRET").is_some() {
        (
            "AZURE_CLIENT_ID, AZURE_TENANT_ID and AZURE_CLIENT_SECRET",
            signing_in("client_secret"),
        )
    } else if variables.get("AZURE_STORAGE_AUTH_MODE") == Some("login") {
        ("`az login`", signing_in("azure_cli"))
    } else if !access.instance_credentials {
        return Err(CLOUD.no_keys());
    } else if variables.get("AZURE_FEDERATED_TOKEN_FILE").is_some() {
        (
            "AZURE_FEDERATED_TOKEN_FILE",
            signing_in("workload_identity"),
        )
    } else {
        ("this machine's role", signing_in("managed_identity"))
    })
}

fn account_key(variables: &Variables) -> Option<(&'static str, &str)> {
    setting(
        variables,
        "AccountKey",
        &["AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"],
    )
}

/// A signature by the account's key covers a request's condition and metadata, so it is made again once we add those.
fn transport(variables: &Variables, account: &str) -> Result<Transport> {
    let transport = Transport::new(&Route::anywhere(variables))?;
    let Some(Ok(key)) = account_key(variables).map(|(_, key)| AzureAccessKey::try_new(key)) else {
        return Ok(transport);
    };
    let credential = AzureCredential::AccessKey(key);
    let account = account.to_owned();
    Ok(transport.with_signer(move |request| {
        if request.headers_mut().remove(AUTHORIZATION).is_some() {
            // If this fails, the server refuses the request and says why.
            let _ = AzureAuthorizer::new(&credential, &account).try_authorize(request);
        }
    }))
}

pub(super) fn open(
    address: &StoreUrl,
    variables: &Variables,
    access: Access,
    stop: &Stop,
) -> Result<Arc<dyn Store>> {
    let (bucket, prefix) = parse_address(&CLOUD, address.as_str())?;
    let (name, server) = account(variables)?;
    let url = server.as_str().trim_end_matches('/').to_owned();
    let builder = MicrosoftAzureBuilder::new()
        .with_http_connector(transport(variables, &name)?)
        .with_account(name)
        .with_container_name(&bucket)
        .with_endpoint(url.clone())
        .with_retry(no_retries());
    let (keys, secrets, api) = if access.anonymous {
        // With no keys at all, the builder would choose the instance metadata service.
        let api = builder
            .with_bearer_token_authorization("")
            .with_skip_signature(true)
            .build();
        (
            None,
            Vec::new(),
            api.map_err(|_| Error::invalid("cannot set up Azure"))?,
        )
    } else {
        let (source, settings) = credentials(variables, access)?;
        let is_secret = |key| matches!(key, AzureConfigKey::AccessKey | AzureConfigKey::SasKey);
        let secrets = settings
            .iter()
            .filter(|(key, _)| is_secret(*key))
            .map(|(_, value)| (*value).to_owned())
            .collect();
        let api = settings
            .into_iter()
            .fold(builder, |builder, (key, value)| {
                builder.with_config(key, value)
            })
            .build();
        // The library's message may quote a key.
        let api = api.map_err(|_| {
            CLOUD.keys_failed(format!("those from {source} are incomplete or damaged"))
        })?;
        fetch_first_token(&CLOUD, source, api.credentials().clone(), stop)?;
        (Some(source.to_owned()), secrets, api)
    };
    let server = Server {
        url,
        region: String::new(),
        api: Arc::new(api),
    };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_follows_from_the_account_unless_it_is_named() {
        let server = |pairs: &[(&str, &str)]| {
            account(&pairs.iter().copied().collect()).map(|(_, url)| url.to_string())
        };
        let lab = ("AZURE_STORAGE_ACCOUNT", "lab");
        assert_eq!(
            server(&[lab]).unwrap(),
            "https://lab.blob.core.windows.net/"
        );
        let china = (
            CONNECTION_STRING,
            "AccountName=far;AccountKey=a==;EndpointSuffix=core.chinacloudapi.cn",
        );
        assert_eq!(
            server(&[lab, china]).unwrap(),
            "https://far.blob.core.chinacloudapi.cn/"
        );
        assert_eq!(
            server(&[lab, ("AZURE_STORAGE_ENDPOINT", "http://[::1]:1/lab/")]).unwrap(),
            "http://[::1]:1/lab"
        );
        assert!(
            server(&[]).is_err()
                && server(&[("AZURE_STORAGE_ACCOUNT", "elsewhere.example/")]).is_err()
        );
    }
}
