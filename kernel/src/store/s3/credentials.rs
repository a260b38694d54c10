//! Which keys sign the requests, in the AWS CLI's order.

use std::process::{Command, Stdio};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use serde::Deserialize;

use super::profile::Profile;
use super::settings::parse_url;
use crate::store::Access;
use crate::{Error, ErrorKind, Result};

const EXPORT: &str = r#"run eval "$(aws configure export-credentials --format env)" first"#;

pub(super) enum Credentials {
    Anonymous,
    Keys {
        keys: AwsCredential,
        /// Where they came from, for messages.
        source: String,
    },
    /// A builder that asks for this machine's role.
    Instance(Box<AmazonS3Builder>),
}

impl Credentials {
    pub(super) fn find(profile: &Profile, access: Access) -> Result<Self> {
        if access.anonymous {
            return Ok(Self::Anonymous);
        }
        let [id, secret, token] =
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(|name| profile.variable(name));
        if id.is_some() || secret.is_some() {
            return Self::keys("the AWS_* variables".into(), id, secret, token);
        }
        let source = format!("the AWS profile `{}`", profile.name);
        // A role's profile may also hold keys, which are not the ones to use.
        if ["role_arn", "sso_session", "sso_start_url", "login_session"]
            .iter()
            .any(|name| profile.setting(name).is_some())
        {
            return Err(
                failure(format!("no keys for S3: {source} gets them from a role or a sign-in")).with_fix(EXPORT)
            );
        }
        let [id, secret, token] =
            ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"].map(|name| profile.setting(name));
        if id.is_some() || secret.is_some() {
            return Self::keys(source, id, secret, token);
        }
        if let Some(command) = profile.setting("credential_process") {
            return Self::from_process(format!("the credential_process of {source}"), command);
        }
        if access.instance_credentials {
            return Self::instance(profile);
        }
        Err(failure("no keys for S3").with_fix(
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; \
             or use --anonymous for a public bucket, or --instance-credentials for this machine's role",
        ))
    }

    fn keys(source: String, id: Option<&str>, secret: Option<&str>, token: Option<&str>) -> Result<Self> {
        let (Some(id), Some(secret)) = (id, secret) else {
            let missing = if id.is_none() { "access key ID" } else { "secret access key" };
            return Err(failure(format!("the {missing} is missing from {source}")).with_fix("set both keys"));
        };
        // These two are sent as headers.
        if id.chars().chain(token.unwrap_or_default().chars()).any(|c| !c.is_ascii() || c.is_control()) {
            return Err(failure(format!("the keys from {source} hold a line break or another stray character"))
                .with_fix("copy them again"));
        }
        let keys = AwsCredential { key_id: id.into(), secret_key: secret.into(), token: token.map(Into::into) };
        Ok(Self::Keys { keys, source })
    }

    fn from_process(source: String, command: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Printed {
            access_key_id: String,
            secret_access_key: String,
            session_token: Option<String>,
        }
        // It may ask for a password. What it prints is never repeated.
        let output = Command::new("sh").args(["-c", command]).stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
        let printed = output.ok().filter(|output| output.status.success());
        let Some(keys) = printed.and_then(|output| serde_json::from_slice::<Printed>(&output.stdout).ok()) else {
            return Err(failure(format!("no keys for S3: {source} gave none")).with_fix("run it by hand to see why"));
        };
        Self::keys(source, Some(&keys.access_key_id), Some(&keys.secret_access_key), keys.session_token.as_deref())
    }

    fn instance(profile: &Profile) -> Result<Self> {
        let mut builder = AmazonS3Builder::new();
        let mut in_container = false;
        for (name, key) in [
            ("AWS_WEB_IDENTITY_TOKEN_FILE", AmazonS3ConfigKey::WebIdentityTokenFile),
            ("AWS_ROLE_ARN", AmazonS3ConfigKey::RoleArn),
            ("AWS_ROLE_SESSION_NAME", AmazonS3ConfigKey::RoleSessionName),
            ("AWS_ENDPOINT_URL_STS", AmazonS3ConfigKey::StsEndpoint),
            ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", AmazonS3ConfigKey::ContainerCredentialsRelativeUri),
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", AmazonS3ConfigKey::ContainerCredentialsFullUri),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", AmazonS3ConfigKey::ContainerAuthorizationTokenFile),
        ] {
            if let Some(value) = profile.variable(name) {
                in_container |= name.ends_with("TOKEN_FILE") || name.ends_with("RELATIVE_URI");
                builder = builder.with_config(key, value);
            }
        }
        let disabled =
            profile.variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        if disabled && !in_container {
            return Err(failure("no keys for S3: AWS_EC2_METADATA_DISABLED forbids asking for this machine's role")
                .with_fix("unset it, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
        }
        if let Some(text) = profile.either("ec2_metadata_service_endpoint") {
            let url = parse_url("AWS_EC2_METADATA_SERVICE_ENDPOINT", text)?;
            builder = builder.with_metadata_endpoint(url.as_str().trim_end_matches('/'));
        }
        Ok(Self::Instance(Box::new(builder)))
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Store, cause)
}
