//! Tests of how S3 is set up from the AWS variables and files. Setting up sends nothing, so most
//! tests may name any server. Those that do send requests need `scripts/minio`.

use proptest::prelude::*;

use super::credentials::Credentials;
use super::credentials::Service;
use super::*;
use crate::ErrorKind;
use crate::store::conformance::{contents, minio};
use crate::store::{Scratch, child};

/// The contents of `~/.aws/config` in these tests.
const CONFIG: &str = r#"
[default]
region = eu-west-1

# A comment
[profile lab]
region=eu-north-1
endpoint_url = https://general.example
services = ours
s3 =
    addressing_style = virtual
    region = not-this-one
aws_access_key_id = from-config
aws_secret_access_key = from-config

[services ours]
sts =
  endpoint_url = https://sts.example
s3 =
  endpoint_url = https://s3.example:9000/

[profile  "my tool"]
credential_process = echo '{"Version": 1, "AccessKeyId": "made", "SecretAccessKey": "a;b#c"}'

[profile role]
  role_arn: arn:aws:iam::1:role/reader
  source_profile = my tool

[profile with-code]
role_arn = arn:aws:iam::1:role/reader
mfa_serial = arn:aws:iam::1:mfa/me

[profile of-machine]
role_arn = arn:aws:iam::1:role/reader
credential_source = Ec2InstanceMetadata

[profile through-machine]
role_arn = arn:aws:iam::1:role/reader
source_profile = of-machine

[profile lost]
services = theirs
"#;
/// The contents of `~/.aws/credentials`, with the line ends of Windows.
const CREDENTIALS: &str = "[lab]\r\nAWS_ACCESS_KEY_ID = lab-id\r\naws_secret_access_key = a/b+c=\r\naws_session_token = t==";

/// Loads the profile from a new home folder, with only these variables set.
fn profile(variables: &[(&str, &str)]) -> Result<Profile> {
    let home = tempfile::tempdir().unwrap();
    let files = crate::store::LocalStore::new(home.path()).unwrap();
    files.put(".aws/config", CONFIG.as_bytes()).unwrap();
    files
        .put(".aws/credentials", CREDENTIALS.as_bytes())
        .unwrap();
    let home = [("HOME", home.path().to_str().unwrap())];
    Profile::load(
        &variables.iter().chain(&home).copied().collect(),
        &Stop::default(),
    )
}

fn settings(bucket: &str, variables: &[(&str, &str)]) -> Result<Settings> {
    Settings::new(bucket.into(), &profile(variables)?)
}

#[test]
fn the_server_is_chosen_as_the_aws_cli_does() {
    let lab = ("AWS_PROFILE", "lab");
    let general = ("AWS_ENDPOINT_URL", "http://127.0.0.1:9000");
    for (bucket, variables, url) in [
        ("b", &[][..], "https://b.s3.eu-west-1.amazonaws.com"),
        (
            "b.c",
            &[("AWS_DEFAULT_REGION", "us-west-2")],
            "https://s3.us-west-2.amazonaws.com/b.c",
        ),
        (
            "b",
            &[("AWS_REGION", "cn-north-1"), ("AWS_DEFAULT_REGION", "x")],
            "https://b.s3.cn-north-1.amazonaws.com.cn",
        ),
        ("b", &[lab], "https://b.s3.example:9000"),
        ("b", &[lab, general], "http://127.0.0.1:9000/b"),
        (
            "b",
            &[general, ("AWS_ENDPOINT_URL_S3", "https://s3.example/base/")],
            "https://s3.example/base/b",
        ),
        (
            "b",
            &[lab, ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")],
            "https://b.s3.eu-north-1.amazonaws.com",
        ),
    ] {
        let settings = settings(bucket, variables).unwrap();
        assert_eq!(settings.bucket_url(&settings.region), url);
    }
}

#[test]
fn keys_come_from_variables_then_the_profile() {
    let keys = |variables: &[(&str, &str)]| match Credentials::find(
        &profile(variables)?,
        Access::default(),
    )? {
        Credentials::Keys { keys, .. } => {
            Ok([keys.key_id, keys.secret_key, keys.token.unwrap_or_default()].join(" "))
        }
        _ => Err(Error::invalid("not keys")),
    };
    let lab = ("AWS_PROFILE", "lab");
    let id = ("AWS_ACCESS_KEY_ID", "id");
    assert_eq!(keys(&[lab]).unwrap(), "lab-id a/b+c= t==");
    assert_eq!(
        keys(&[lab, id, ("AWS_SECRET_ACCESS_KEY", "secret\n")]).unwrap(),
        "id secret "
    );
    for name in ["my tool", "role"] {
        let profile = profile(&[("AWS_PROFILE", name)]).unwrap();
        assert!(matches!(
            Credentials::find(&profile, Access::default()),
            Ok(Credentials::Fetched(Service::Profile))
        ));
        assert!(
            profile
                .inherited("credential_process")
                .unwrap()
                .ends_with(r#""a;b#c"}'"#)
        );
    }
    for (variables, message) in [
        (&[][..], "--anonymous"),
        (&[lab, id], "secret access key is missing"),
        (&[("AWS_PROFILE", "with-code")], "export-credentials"),
        (
            &[("AWS_PROFILE", "through-machine")],
            "allow that with --instance-credentials",
        ),
        (&[("AWS_PROFILE", "lost")], "[services theirs]"),
        (&[("AWS_PROFILE", "typo")], "no AWS profile `typo`"),
        (
            &[
                ("AWS_ACCESS_KEY_ID", "i\nd"),
                ("AWS_SECRET_ACCESS_KEY", "secret"),
            ],
            "line break",
        ),
    ] {
        assert!(
            keys(variables).unwrap_err().to_string().contains(message),
            "{message}"
        );
    }
}

#[test]
fn a_proxy_goes_by_the_scheme_and_is_never_used_for_loopback() {
    let proxy = |endpoint| {
        let proxies = [
            ("http_proxy", "lower"),
            ("HTTP_PROXY", "upper"),
            ("HTTPS_PROXY", "secure"),
            ("ALL_PROXY", "all"),
        ];
        let route = settings(
            "b",
            &[&proxies[..], &[("AWS_ENDPOINT_URL", endpoint)]].concat(),
        )
        .unwrap()
        .route;
        route.http_proxy.xor(route.https_proxy)
    };
    assert_eq!(proxy("http://s3.example").as_deref(), Some("lower"));
    assert_eq!(proxy("https://s3.example").as_deref(), Some("secure"));
    for endpoint in [
        "http://127.0.0.1:9000",
        "https://LOCALHOST",
        "http://[::1]:9000",
        "http://127.9.9.9",
    ] {
        assert_eq!(proxy(endpoint), None, "{endpoint}");
    }
}

#[test]
fn wrong_addresses_are_refused_without_repeating_a_secret() {
    for address in [
        "s3://",
        "s3:///a",
        "s3://../a",
        "s3://b/a//c",
        "s3://b/../c",
        "s3://host:9000/b",
    ] {
        assert!(parse_address(&CLOUD, address).is_err(), "{address}");
    }
    for address in [
        "s3://id:hush@b/a",
        "s3://id:hush/hush@b/a",
        "s3://b/a?X-Amz-Signature=hush",
    ] {
        assert!(
            !parse_address(&CLOUD, address)
                .unwrap_err()
                .to_string()
                .contains("hush")
        );
    }
    for endpoint in [
        "id:hush@host",
        "http://id:hush@host",
        "https://host/?token=hush",
        "localhost:9000",
        "ftp://host",
    ] {
        let error = settings("b", &[("AWS_ENDPOINT_URL", endpoint)])
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.starts_with("AWS_ENDPOINT_URL") && !error.contains("hush"),
            "{error}"
        );
    }
    assert!(settings("b", &[("AWS_REGION", "elsewhere.example/")]).is_err());
}

#[test]
#[ignore = "needs scripts/minio"]
fn after_a_stop_only_removing_works() {
    let stop = Stop::default();
    let store = minio("stop", &stop);
    let observer = minio("stop", &Stop::default());
    let scratch = Scratch::create(store.clone(), "1").unwrap();
    let key = child(scratch.key(), "a/b");
    store.put(&key, b"chunk").unwrap();
    let mut unfinished = store.create(&child(scratch.key(), "large")).unwrap();
    unfinished.append(&vec![1; 9 << 20]).unwrap();
    stop.request();
    assert_eq!(store.get(&key).unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(contents(observer.as_ref(), "").len(), 3);
    assert_eq!(
        unfinished.finish().unwrap_err().kind(),
        ErrorKind::Interrupted
    );
    assert_eq!(contents(observer.as_ref(), "").len(), 2);
    scratch.remove().unwrap();
    assert!(contents(observer.as_ref(), "").is_empty());
}

#[test]
#[ignore = "needs scripts/minio"]
fn removing_a_folder_aborts_its_uploads() {
    let store = minio("abort", &Stop::default());
    let mut upload = store.create("folder/large").unwrap();
    upload.append(&vec![1; 9 << 20]).unwrap();
    store.delete("folder").unwrap();
    assert!(
        upload
            .finish()
            .unwrap_err()
            .cause()
            .contains("NoSuchUpload")
    );
    assert!(contents(store.as_ref(), "").is_empty());
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn an_address_is_refused_or_reads_back(rest in "[ab.@:?%é ]{0,3}(/[ab.%é \n]{0,3}){0,3}") {
        if let Ok((bucket, prefix)) = parse_address(&CLOUD, &format!("s3://{rest}")) {
            prop_assert_eq!(child(&bucket, prefix.as_ref()), rest.trim_end_matches('/'));
        }
    }
}
