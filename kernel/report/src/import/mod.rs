//! Result files into runs.

use crate::record::Run;
use crate::{Error, Result};

/// The runs in one result file. `name` is what errors call it.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Run>> {
    let text = crate::text::decode(bytes).map_err(|error| error.within(name))?;
    let run = serde_json::from_str(&text).map_err(|error| Error::invalid(error).within(name))?;
    Ok(vec![run])
}
