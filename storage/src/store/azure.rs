//! Opens `az://` addresses on Azure Blob Storage. The account and the keys come from the
//! environment variables of Azure's own tools. Here *keys* are credentials, not the names of
//! objects.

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

/// The variable that holds several settings in one text, as in `AccountName=a;AccountKey=b`.
const CONNECTION_STRING: &str = "AZURE_STORAGE_CONNECTION_STRING";

/// Azure's entry in the table of URL schemes.
pub(super) const SCHEME: Scheme = Scheme {
    name: "az",
    example: Some("az://container/prefix"),
    open,
    fsspec_package: None,
    fsspec_anonymous: ", anon=True",
};

/// Azure's wording and abilities.
const CLOUD: Cloud = Cloud {
    scheme: "az",
    name: "Azure",
    bucket_noun: "container",
    endpoint_variable: "AZURE_STORAGE_ENDPOINT",
    keys_variables: "AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT and \
                     AZURE_STORAGE_KEY",
    certificates_variable: "SSL_CERT_FILE",
    read_permission: "reading there, as the role Storage Blob Data Reader does, and check the \
                      keys and the name",
    list_permission: "listing there, as the role Storage Blob Data Reader does, and check the keys",
    remove_permission: "listing and deleting there, as the role Storage Blob Data Contributor \
                        does, and check the keys",
    reads_suffixes: false,
    completes_conditionally: true,
    late_metadata_prefix: Some("x-ms-meta-"),
};

/// Looks up a setting: `field` in the connection string, or else the first of the variables `names`
/// that is set. It returns the name of the variable that held the setting, and the value.
fn setting<'v>(
    variables: &'v Variables,
    field: &str,
    names: &[&'static str],
) -> Option<(&'static str, &'v str)> {
    let connection_string = variables.get(CONNECTION_STRING).unwrap_or_default();
    for pair in connection_string.split(';') {
        if let Some((name, value)) = pair.split_once('=')
            && name.trim().eq_ignore_ascii_case(field)
        {
            return Some((CONNECTION_STRING, value.trim()));
        }
    }
    variables.first(names)
}

/// Returns the storage account's name, and the URL of its server. The name is empty if only a
/// server is set.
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
    if let Some((source, name)) = name
        && !name.chars().all(|c| c.is_ascii_alphanumeric())
    {
        let cause = format!("the account's name in {source} is not letters and digits");
        return Err(
            Error::invalid(cause).with_fix("give the name alone, without .blob.core.windows.net")
        );
    }
    let server = match (name, endpoint) {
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

/// Chooses the credentials. It returns their source, for messages, and the settings that make
/// `object_store` use those credentials and no others.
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
    let identity_variables = [
        (Key::ClientId, "AZURE_CLIENT_ID"),
        (Key::AuthorityId, "AZURE_TENANT_ID"),
        (Key::AuthorityHost, "AZURE_AUTHORITY_HOST"),
        (Key::ClientSecret, "AZURE_CLIENT_SECRET"),
        (Key::FederatedTokenFile, "AZURE_FEDERATED_TOKEN_FILE"),
        (Key::MsiEndpoint, "IDENTITY_ENDPOINT"),
    ];
    let sign_in_settings = |kind| {
        let given = identity_variables
            .into_iter()
            .filter_map(|(key, name)| Some((key, variables.get(name)?)));
        given.chain([(Key::CredentialType, kind)]).collect()
    };
    if let Some((source, key)) = key {
        let settings = vec![(Key::CredentialType, "access_key"), (Key::AccessKey, key)];
        return Ok((source, settings));
    }
    if let Some((source, signature)) = signature {
        let settings = vec![(Key::CredentialType, "sas_token"), (Key::SasKey, signature)];
        return Ok((source, settings));
    }
    if variables.get("AZURE_CLIENT_SECRET").is_some() {
        let source = "AZURE_CLIENT_ID, AZURE_TENANT_ID and AZURE_CLIENT_SECRET";
        return Ok((source, sign_in_settings("client_secret")));
    }
    if variables.get("AZURE_STORAGE_AUTH_MODE") == Some("login") {
        return Ok(("`az login`", sign_in_settings("azure_cli")));
    }
    if !access.instance_credentials {
        return Err(CLOUD.no_keys());
    }
    if variables.get("AZURE_FEDERATED_TOKEN_FILE").is_some() {
        return Ok((
            "AZURE_FEDERATED_TOKEN_FILE",
            sign_in_settings("workload_identity"),
        ));
    }
    Ok(("this machine's role", sign_in_settings("managed_identity")))
}

/// Returns the variable that holds the account's shared key, and the key.
fn account_key(variables: &Variables) -> Option<(&'static str, &str)> {
    setting(
        variables,
        "AccountKey",
        &["AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"],
    )
}

/// Returns the HTTP client for Azure. We add headers to the request that completes a multipart
/// upload. A signature by the account's key covers those headers, so this client signs that request
/// again.
fn transport(variables: &Variables, account: &str) -> Result<Transport> {
    let mut transport = Transport::new(&Route::anywhere(variables))?;
    let Some(Ok(key)) = account_key(variables).map(|(_, key)| AzureAccessKey::try_new(key)) else {
        return Ok(transport);
    };
    let credential = AzureCredential::AccessKey(key);
    let account = account.to_owned();
    transport.signer = Some(Arc::new(move |request| {
        if request.headers_mut().remove(AUTHORIZATION).is_some() {
            // If this fails, the server refuses the request and says why.
            let _ = AzureAuthorizer::new(&credential, &account).try_authorize(request);
        }
    }));
    Ok(transport)
}

/// Opens a container, or a prefix in one, as a store.
pub(super) fn open(
    address: &StoreUrl,
    variables: &Variables,
    access: Access,
    stop: &Stop,
) -> Result<Arc<dyn Store>> {
    let (bucket, prefix) = parse_address(&CLOUD, address.as_str())?;
    let (name, server) = account(variables)?;
    let url = server.as_str().trim_end_matches('/').to_owned();
    let mut builder = MicrosoftAzureBuilder::new()
        .with_http_connector(transport(variables, &name)?)
        .with_account(name)
        .with_container_name(&bucket)
        .with_endpoint(url.clone())
        .with_retry(no_retries());
    let mut keys_source = None;
    let mut secrets = Vec::new();
    let api = if access.anonymous {
        // With no keys at all, the builder would choose the instance metadata service.
        let unsigned = builder
            .with_bearer_token_authorization("")
            .with_skip_signature(true);
        unsigned
            .build()
            .map_err(|_| Error::invalid("cannot set up Azure"))?
    } else {
        let (source, settings) = credentials(variables, access)?;
        for (key, value) in settings {
            if matches!(key, AzureConfigKey::AccessKey | AzureConfigKey::SasKey) {
                secrets.push(value.to_owned());
            }
            builder = builder.with_config(key, value);
        }
        // The library's message is dropped, since it may quote a key.
        let api = builder.build().map_err(|_| {
            CLOUD.keys_failed(format!("those from {source} are incomplete or damaged"))
        })?;
        fetch_first_token(&CLOUD, source, api.credentials().clone(), stop)?;
        keys_source = Some(source.to_owned());
        api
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
        keys_source,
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
