//! The differences between S3, GCS and Azure that the shared code for buckets must know. Most are
//! words for error messages. Here *keys* are credentials, not the names of objects.

use crate::{Error, ErrorKind};

/// One cloud's wording and abilities.
pub(crate) struct Cloud {
    /// The text before `://` in its addresses.
    pub(crate) scheme: &'static str,
    /// The cloud's name in messages.
    pub(crate) name: &'static str,
    /// The cloud's word for a bucket.
    pub(crate) bucket_noun: &'static str,
    /// The environment variable that names another server.
    pub(crate) endpoint_variable: &'static str,
    /// The ways to give keys, as words that follow "set".
    pub(crate) keys_variables: &'static str,
    /// The environment variable that names the certificates to trust.
    pub(crate) certificates_variable: &'static str,
    /// The permission that reading needs, as words that follow "allow".
    pub(crate) read_permission: &'static str,
    /// The permission that listing needs, as words that follow "allow".
    pub(crate) list_permission: &'static str,
    /// The permission that removing needs, as words that follow "allow".
    pub(crate) remove_permission: &'static str,
    /// Whether a request can ask for the last bytes of an object without knowing its size.
    pub(crate) reads_suffixes: bool,
    /// Whether an upload in parts can be completed on the condition that its key is free.
    pub(crate) completes_conditionally: bool,
    /// The prefix of metadata headers, such as `x-ms-meta-`. It is set only for a cloud that takes
    /// the metadata of a multipart upload with the last request, and not with the first.
    pub(crate) late_metadata_prefix: Option<&'static str>,
}

impl Cloud {
    /// Returns the error for when the environment names no keys.
    pub(crate) fn no_keys(&self) -> Error {
        Error::new(ErrorKind::Store, format!("no keys for {}", self.name)).with_fix(format!(
            "set {}; or use --anonymous for a public {}, or --instance-credentials for this \
             machine's role",
            self.keys_variables, self.bucket_noun
        ))
    }

    /// Returns the error for when a source of keys is named, but gives none.
    pub(crate) fn keys_failed(&self, why: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::Store,
            format!("no keys for {}: {why}", self.name),
        )
        .with_fix(format!("set {}", self.keys_variables))
    }
}
