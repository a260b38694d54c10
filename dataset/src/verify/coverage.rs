//! Which arrays a verdict covers. A store that cannot be listed, such as a web server, may hold
//! more arrays than we can find.

use chunkbench_storage::format::shown;

use crate::contents::Contents;

/// The arrays that were found in a dataset whose store cannot be listed. `None` if all of it is
/// known.
pub(crate) fn arrays_if_unlisted(contents: &dyn Contents) -> Option<Vec<String>> {
    // A container has a caveat only if its store cannot be listed.
    contents.original()?.caveat()?;
    let paths = contents
        .meta()
        .arrays()
        .map(|(path, _)| shown(path).to_owned());
    Some(paths.collect())
}
