//! `SCHEME://bucket/prefix`.

use object_store::path::Path;

use super::Cloud;
use crate::{Error, Result};

/// The bucket and the prefix.
pub(in crate::store) fn parse_address(cloud: &Cloud, address: &str) -> Result<(String, Path)> {
    let Cloud {
        scheme,
        bucket: noun,
        endpoint_variable,
        keys_variables,
        ..
    } = cloud;
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    refuse_signature(cloud, rest)?;
    let write = format!("write {scheme}://{noun}/prefix");
    // A secret key may hold a slash, so there need be no `@` before the first one.
    if bucket.contains([':', '@']) {
        return Err(Error::invalid(format!(
            "an address with {scheme}:// cannot hold keys, a host or a port"
        ))
        .with_fix(format!(
            "{write}, and set {keys_variables}; the server goes in {endpoint_variable}"
        )));
    }
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !bucket.chars().all(allowed) {
        return Err(Error::invalid(format!(
            "{address} does not start with the name of a {noun}"
        ))
        .with_fix(format!("{write}; the server goes in {endpoint_variable}")));
    }
    let prefix = prefix.trim_end_matches('/');
    let prefix = Path::parse(prefix)
        .ok()
        .filter(|_| !prefix.starts_with('/'))
        .ok_or_else(|| {
            Error::invalid(format!(
                "{address} has an empty part, `.`, `..` or a control character"
            ))
            .with_fix(write)
        })?;
    Ok((bucket.to_owned(), prefix))
}

/// Refuses the query of a signed URL, which would be sent as a key and repeated in messages.
pub(super) fn refuse_signature(cloud: &Cloud, key: &str) -> Result<()> {
    let query = key
        .split_once('?')
        .map(|(_, query)| query.to_lowercase())
        .unwrap_or_default();
    if ["x-amz-", "x-goog-", "signature=", "sig=", "sv="]
        .iter()
        .any(|word| query.contains(word))
    {
        return Err(Error::invalid(format!(
            "an address with {}:// cannot hold a signature",
            cloud.scheme
        ))
        .with_fix(format!(
            "leave it out and set {}, or give the https:// URL as INPUT",
            cloud.keys_variables
        )));
    }
    Ok(())
}
