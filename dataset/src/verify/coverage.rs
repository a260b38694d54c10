//! What a verdict covers, where a dataset may hold more than we can find.

use chunkbench_storage::format::shown;

use crate::contents::Contents;

/// The arrays that were found in a dataset whose store cannot be listed. `None` if all of it is known.
pub(crate) fn arrays_if_unlisted(contents: &dyn Contents) -> Option<Vec<String>> {
    contents.original()?.caveat()?;
    Some(
        contents
            .meta()
            .arrays()
            .map(|(path, _)| shown(path).to_owned())
            .collect(),
    )
}
