//! The table of URL schemes such as `s3://`, and opening the store that an address names.

use std::sync::Arc;

use chunkbench_model::store_url::{StoreKind, StoreUrl};

use super::remote::Variables;
use super::{Access, LocalStore, MemoryStore, Scheme, Store, azure, gcs, read_only, s3, web};
use crate::{Error, Result, Stop};

/// Every kind of store that lies on a server, in the order of the help.
const SCHEMES: &[Scheme] = &[
    s3::SCHEME,
    gcs::SCHEME,
    azure::SCHEME,
    web::HTTPS,
    web::HTTP,
];

/// Returns the entry of [`SCHEMES`] for an address. `None` for a folder, memory or an unknown
/// scheme.
fn scheme_of(address: &StoreUrl) -> Option<&'static Scheme> {
    SCHEMES
        .iter()
        .find(|scheme| Some(scheme.name) == address.scheme())
}

/// Returns an example of each kind of address that can be written to, for the help.
pub fn examples() -> Vec<&'static str> {
    ["a folder", "memory"]
        .into_iter()
        .chain(SCHEMES.iter().filter_map(|scheme| scheme.example))
        .collect()
}

/// Returns the package through which fsspec reaches a store on a server, if there is one.
pub fn fsspec_package(address: &StoreUrl) -> Option<&'static str> {
    scheme_of(address)?.fsspec_package
}

/// Returns the extra Python arguments with which fsspec signs in as we do, such as `, anon=True`.
/// The text is empty if none are needed.
pub fn fsspec_arguments(address: &StoreUrl, access: Access) -> &'static str {
    match scheme_of(address) {
        Some(scheme) if access.anonymous => scheme.fsspec_anonymous,
        Some(scheme) if access.requester_pays && scheme.name == s3::SCHEME.name => {
            ", requester_pays=True"
        }
        _ => "",
    }
}

/// Fails if an address is of a kind that can only be read.
pub fn check_writable(address: &StoreUrl) -> Result<()> {
    // Only a scheme that can be written to has an example.
    if scheme_of(address).is_some_and(|scheme| scheme.example.is_none()) {
        return Err(read_only(address.safe_name("that URL")));
    }
    Ok(())
}

/// Opens the store at an address. It creates nothing.
pub fn open(address: &StoreUrl, access: Access, stop: &Stop) -> Result<Arc<dyn Store>> {
    match (address.kind(), scheme_of(address)) {
        (StoreKind::Folder, _) => {
            let folder = LocalStore::new(address.as_str().as_ref())?;
            Ok(Arc::new(folder.stopping_on(stop)))
        }
        (StoreKind::Memory, _) => Ok(Arc::new(MemoryStore::default())),
        (StoreKind::Remote(_), Some(scheme)) => {
            // Variables that are not UTF-8 are left out.
            let variables: Variables = std::env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
                .collect();
            (scheme.open)(address, &variables, access, stop)
        }
        (StoreKind::Remote(scheme), None) => Err(Error::invalid(format!(
            "{scheme}:// is not a kind of store"
        ))
        .with_fix(format!(
            "use one of: {}, or https:// for INPUT; AWS_ENDPOINT_URL names an S3-compatible server",
            examples().join(", ")
        ))),
    }
}
