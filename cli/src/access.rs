//! The flags that say how a cloud may be used, for the verbs that have no table of settings.

use chunkbench::internal::Access;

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
        let Self { anonymous, instance_credentials, requester_pays } = self;
        Access { anonymous, instance_credentials, requester_pays }
    }

    /// The names of those that are on.
    pub(crate) fn given(self) -> impl Iterator<Item = &'static str> {
        let values = [self.anonymous, self.instance_credentials, self.requester_pays];
        Access::FLAGS.into_iter().zip(values).filter_map(|(name, is_on)| is_on.then_some(name))
    }
}
