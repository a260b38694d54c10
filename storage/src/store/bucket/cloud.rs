//! What sets one cloud apart, mostly in the words of messages.

use crate::{Error, ErrorKind};

pub(in crate::store) struct Cloud {
    pub(in crate::store) scheme: &'static str,
    pub(in crate::store) name: &'static str,
    /// Its word for a bucket.
    pub(in crate::store) bucket: &'static str,
    pub(in crate::store) endpoint_variable: &'static str,
    pub(in crate::store) keys_variables: &'static str,
    pub(in crate::store) certificates_variable: &'static str,
    /// What to allow, for reading, for listing and for removing.
    pub(in crate::store) permissions: [&'static str; 3],
    /// Whether it serves the last bytes of an object whose size is not known.
    pub(in crate::store) reads_suffixes: bool,
    /// Whether an upload in parts can be completed on the condition that its key is free.
    pub(in crate::store) completes_conditionally: bool,
    /// If such an upload gets its metadata at its end and not at its start, what the headers for that begin with.
    pub(in crate::store) late_metadata_prefix: Option<&'static str>,
}

impl Cloud {
    /// The error for a set-up that names no keys.
    pub(in crate::store) fn no_keys(&self) -> Error {
        Error::new(ErrorKind::Store, format!("no keys for {}", self.name)).with_fix(format!(
            "set {}; or use --anonymous for a public {}, or --instance-credentials for this machine's role",
            self.keys_variables, self.bucket
        ))
    }

    /// The error for a source of keys that gave none.
    pub(in crate::store) fn keys_failed(&self, why: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::Store,
            format!("no keys for {}: {why}", self.name),
        )
        .with_fix(format!("set {}", self.keys_variables))
    }
}
