//! The flags that say how a cloud may be used, for the verbs that have no table of settings.
//!
//! A **verb** is a subcommand. `run` and `tune` get these flags from the kernel's table instead.

use chunkbench::{Result, Spec};
use chunkbench_storage::store::Access;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct AccessFlags {
    /// Send no credentials, for a public bucket
    #[arg(long, conflicts_with_all = ["instance_credentials", "requester_pays"])]
    anonymous: bool,
    /// Use the role of this cloud instance or container if there are no other keys
    #[arg(long)]
    instance_credentials: bool,
    /// Agree to pay for requests to an S3 bucket whose owner does not
    #[arg(long)]
    requester_pays: bool,
}

impl AccessFlags {
    pub(crate) fn access(self) -> Access {
        let Self {
            anonymous,
            instance_credentials,
            requester_pays,
        } = self;
        Access {
            anonymous,
            instance_credentials,
            requester_pays,
        }
    }

    /// Builds a `Spec`, the kernel's settings, from these flags and from `settings`. Each of those
    /// is a flag's name with its values, and is skipped if it has none.
    pub(crate) fn spec_with(self, settings: &[(&str, &[String])]) -> Result<Spec> {
        let mut spec = Spec::default();
        for (name, values) in settings.iter().filter(|(_, values)| !values.is_empty()) {
            spec.set(name, *values)?;
        }
        for name in self.access().flags() {
            spec.set(name, ["true"])?;
        }
        Ok(spec)
    }
}
