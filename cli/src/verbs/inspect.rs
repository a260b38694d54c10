//! `chunkbench inspect`.

use chunkbench::{Error, Result};

use super::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(super) fn execute(_args: &Args) -> Result<Exit> {
    Err(Error::invalid("this build has no `inspect`"))
}
