//! Which keys sign the requests, in the AWS CLI's order.

use object_store::aws::AwsCredential;

use super::CLOUD;
use super::profile::Profile;
use crate::store::Access;
use crate::{Error, ErrorKind, Result};

pub(super) enum Credentials {
    Anonymous,
    Keys {
        keys: AwsCredential,
        /// Where they came from, for messages.
        source: String,
    },
    Fetched(Service),
}

/// Who hands out keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    /// A role, SSO or a `credential_process`, as the profile says.
    Profile,
    WebIdentity,
    Container,
    Instance,
}

impl Credentials {
    pub(super) fn find(profile: &Profile, access: Access) -> Result<Self> {
        if access.anonymous {
            return Ok(Self::Anonymous);
        }
        let [id, secret, token] = [
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
        ]
        .map(|name| profile.variable(name));
        if id.is_some() || secret.is_some() {
            let source = "the AWS_* variables".to_owned();
            return Ok(Self::Keys {
                keys: checked(&source, id, secret, token)?,
                source,
            });
        }
        let source = format!("the AWS profile `{}`", profile.name);
        // A role's profile may also hold keys, which are not the ones to use.
        if ["role_arn", "sso_session", "sso_start_url", "login_session"]
            .iter()
            .any(|it| profile.setting(it).is_some())
        {
            return check_sign_in(profile, &source, access)
                .map(|()| Self::Fetched(Service::Profile));
        }
        let [id, secret, token] = [
            "aws_access_key_id",
            "aws_secret_access_key",
            "aws_session_token",
        ]
        .map(|name| profile.setting(name));
        if id.is_some() || secret.is_some() {
            return Ok(Self::Keys {
                keys: checked(&source, id, secret, token)?,
                source,
            });
        }
        let has = |names: &[&str]| profile.variables.first(names).is_some();
        Ok(Self::Fetched(
            if profile.setting("credential_process").is_some() {
                check_sign_in(profile, &source, access).map(|()| Service::Profile)?
            } else if !access.instance_credentials {
                return Err(CLOUD.no_keys());
            } else if has(&["AWS_WEB_IDENTITY_TOKEN_FILE"]) {
                Service::WebIdentity
            } else if has(&[
                "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
                "AWS_CONTAINER_CREDENTIALS_FULL_URI",
            ]) {
                Service::Container
            } else if profile.variables.is_true("AWS_EC2_METADATA_DISABLED") {
                return Err(CLOUD
                    .keys_failed("AWS_EC2_METADATA_DISABLED forbids asking for this machine's role")
                    .with_fix("unset it, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
            } else {
                Service::Instance
            },
        ))
    }
}

/// Fails if a profile's way to its keys is one that we cannot take, or may not.
fn check_sign_in(profile: &Profile, source: &str, access: Access) -> Result<()> {
    if let Some(name) = ["mfa_serial", "login_session"]
        .into_iter()
        .find(|name| profile.inherited(name).is_some())
    {
        return Err(CLOUD
            .keys_failed(format!(
                "{source} uses {name}, which only the AWS CLI can follow"
            ))
            .with_fix(r#"run eval "$(aws configure export-credentials --format env)" first"#));
    }
    let from_machine = profile.inherited("web_identity_token_file").is_some()
        || profile
            .inherited("credential_source")
            .is_some_and(|name| !name.eq_ignore_ascii_case("Environment"));
    if from_machine && !access.instance_credentials {
        return Err(CLOUD
            .keys_failed(format!(
                "{source} gets them through this machine's own role"
            ))
            .with_fix("allow that with --instance-credentials"));
    }
    Ok(())
}

pub(super) fn checked(
    source: &str,
    id: Option<&str>,
    secret: Option<&str>,
    token: Option<&str>,
) -> Result<AwsCredential> {
    let failure = |cause: String| Error::new(ErrorKind::Store, cause);
    let (Some(id), Some(secret)) = (id, secret) else {
        let missing = if id.is_none() {
            "access key ID"
        } else {
            "secret access key"
        };
        return Err(
            failure(format!("the {missing} is missing from {source}")).with_fix("set both keys")
        );
    };
    // These two are sent as headers.
    if id
        .chars()
        .chain(token.unwrap_or_default().chars())
        .any(|c| !c.is_ascii() || c.is_control())
    {
        return Err(failure(format!(
            "the keys from {source} hold a line break or another stray character"
        ))
        .with_fix("copy them again"));
    }
    let token = token.filter(|token| !token.is_empty()).map(Into::into);
    Ok(AwsCredential {
        key_id: id.into(),
        secret_key: secret.into(),
        token,
    })
}
