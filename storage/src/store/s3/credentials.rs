//! Decides which keys sign the requests to S3. The sources are tried in the same order as the AWS
//! CLI tries them. Here *keys* are credentials, not the names of objects. A machine's *role* is the
//! identity that AWS gives to an instance or a container.

use object_store::aws::AwsCredential;

use super::CLOUD;
use super::profile::Profile;
use crate::store::Access;
use crate::{Error, ErrorKind, Result};

/// The keys for S3, or the way to get them.
pub(super) enum Credentials {
    /// Requests are not signed.
    Anonymous,
    /// Fixed keys, from environment variables or from a profile.
    Keys {
        keys: AwsCredential,
        /// Where they came from, for messages.
        source: String,
    },
    /// Temporary keys, which a service hands out.
    Fetched(Service),
}

/// A service that hands out temporary keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    /// A role, SSO or a `credential_process`, as the profile says.
    Profile,
    /// STS, in exchange for the token in `AWS_WEB_IDENTITY_TOKEN_FILE`.
    WebIdentity,
    /// The credentials endpoint of a container, as on ECS.
    Container,
    /// The metadata service of an EC2 instance.
    Instance,
}

impl Credentials {
    /// Chooses the source of the keys, without contacting any service.
    pub(super) fn find(profile: &Profile, access: Access) -> Result<Self> {
        if access.anonymous {
            return Ok(Self::Anonymous);
        }
        let [id, secret, token] = [
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
        ]
        .map(|name| profile.variables.get(name));
        if id.is_some() || secret.is_some() {
            let source = "the AWS_* variables".to_owned();
            return Ok(Self::Keys {
                keys: checked_keys(&source, id, secret, token)?,
                source,
            });
        }
        let source = format!("the AWS profile `{}`", profile.name);
        // A role's profile may also hold keys, which are not the ones to use.
        let sign_in_settings = ["role_arn", "sso_session", "sso_start_url", "login_session"];
        if sign_in_settings
            .iter()
            .any(|name| profile.setting(name).is_some())
        {
            check_sign_in(profile, &source, access)?;
            return Ok(Self::Fetched(Service::Profile));
        }
        let [id, secret, token] = [
            "aws_access_key_id",
            "aws_secret_access_key",
            "aws_session_token",
        ]
        .map(|name| profile.setting(name));
        if id.is_some() || secret.is_some() {
            return Ok(Self::Keys {
                keys: checked_keys(&source, id, secret, token)?,
                source,
            });
        }
        if profile.setting("credential_process").is_some() {
            check_sign_in(profile, &source, access)?;
            return Ok(Self::Fetched(Service::Profile));
        }
        if !access.instance_credentials {
            return Err(CLOUD.no_keys());
        }
        let is_set = |name| profile.variables.get(name).is_some();
        if is_set("AWS_WEB_IDENTITY_TOKEN_FILE") {
            return Ok(Self::Fetched(Service::WebIdentity));
        }
        if is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
            || is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI")
        {
            return Ok(Self::Fetched(Service::Container));
        }
        let disabled = profile.variables.get("AWS_EC2_METADATA_DISABLED");
        if disabled.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            let why = "AWS_EC2_METADATA_DISABLED forbids asking for this machine's role";
            let fix = "unset it, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
            return Err(CLOUD.keys_failed(why).with_fix(fix));
        }
        Ok(Self::Fetched(Service::Instance))
    }
}

/// Fails if a profile signs in by a method that we lack, or through this machine's role without
/// `--instance-credentials`.
fn check_sign_in(profile: &Profile, source: &str, access: Access) -> Result<()> {
    for name in ["mfa_serial", "login_session"] {
        if profile.inherited(name).is_some() {
            let why = format!("{source} uses {name}, which only the AWS CLI can follow");
            let fix = r#"run eval "$(aws configure export-credentials --format env)" first"#;
            return Err(CLOUD.keys_failed(why).with_fix(fix));
        }
    }
    let from_machine = profile.inherited("web_identity_token_file").is_some()
        || profile
            .inherited("credential_source")
            .is_some_and(|name| !name.eq_ignore_ascii_case("Environment"));
    if from_machine && !access.instance_credentials {
        let why = format!("{source} gets them through this machine's own role");
        let fix = "allow that with --instance-credentials";
        return Err(CLOUD.keys_failed(why).with_fix(fix));
    }
    Ok(())
}

/// Puts the parts of a credential together. It fails if one is missing or could not be sent.
/// `source` says where they came from, for the error.
pub(super) fn checked_keys(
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
    // The ID and the token are sent as headers, which take only printable ASCII.
    let mut sent = id.chars().chain(token.unwrap_or_default().chars());
    if sent.any(|c| !c.is_ascii() || c.is_control()) {
        let cause = format!("the keys from {source} hold a line break or another stray character");
        return Err(failure(cause).with_fix("copy them again"));
    }
    let token = token.filter(|token| !token.is_empty()).map(Into::into);
    Ok(AwsCredential {
        key_id: id.into(),
        secret_key: secret.into(),
        token,
    })
}
