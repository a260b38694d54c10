//! Parses the address of a bucket, `SCHEME://bucket/prefix`, and refuses one that holds a secret.

use object_store::path::Path;

use super::Cloud;
use crate::{Error, Result};

/// Splits an address into the bucket's name and the prefix inside the bucket.
pub(crate) fn parse_address(cloud: &Cloud, address: &str) -> Result<(String, Path)> {
    let Cloud {
        scheme,
        bucket_noun: noun,
        endpoint_variable,
        keys_variables,
        ..
    } = cloud;
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    refuse_signature(cloud, rest)?;
    let usage = format!("write {scheme}://{noun}/prefix");
    // A secret key may hold a slash, so there need be no `@` before the first one.
    if bucket.contains([':', '@']) {
        let cause = format!("an address with {scheme}:// cannot hold keys, a host or a port");
        let fix =
            format!("{usage}, and set {keys_variables}; the server goes in {endpoint_variable}");
        return Err(Error::invalid(cause).with_fix(fix));
    }
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !bucket.chars().all(allowed) {
        let cause = format!("{address} does not start with the name of a {noun}");
        let fix = format!("{usage}; the server goes in {endpoint_variable}");
        return Err(Error::invalid(cause).with_fix(fix));
    }
    let prefix = prefix.trim_end_matches('/');
    if !prefix.starts_with('/')
        && let Ok(prefix) = Path::parse(prefix)
    {
        return Ok((bucket.to_owned(), prefix));
    }
    let cause = format!("{address} has an empty part, `.`, `..` or a control character");
    Err(Error::invalid(cause).with_fix(usage))
}

/// Fails if a key ends with the query of a signed URL. The signature would be sent as part of the
/// key, and repeated in messages.
pub(super) fn refuse_signature(cloud: &Cloud, key: &str) -> Result<()> {
    let Some((_, query)) = key.split_once('?') else {
        return Ok(());
    };
    let query = query.to_lowercase();
    let signature_parameters = ["x-amz-", "x-goog-", "signature=", "sig=", "sv="];
    if !signature_parameters
        .iter()
        .any(|parameter| query.contains(parameter))
    {
        return Ok(());
    }
    let cause = format!(
        "an address with {}:// cannot hold a signature",
        cloud.scheme
    );
    let fix = format!(
        "leave it out and set {}, or give the https:// URL as INPUT",
        cloud.keys_variables
    );
    Err(Error::invalid(cause).with_fix(fix))
}
