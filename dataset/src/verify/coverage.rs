//! Telling the user which arrays were compared, when those may not be all. A store that cannot be
//! listed, such as a web server, may hold more arrays than we can find.

use chunkbench_storage::format::shown;

use crate::contents::DatasetContents;

/// Returns the paths of the arrays that we found, if the dataset's store cannot be listed.
/// Otherwise returns `None`, since the whole dataset is known.
pub(crate) fn arrays_if_unlisted(contents: &dyn DatasetContents) -> Option<Vec<String>> {
    // `original` is the reader of the stored dataset, and its caveat is a warning that some nodes
    // may have been missed. Only a store that cannot be listed has a caveat, so for any other this
    // line returns `None`.
    contents.original()?.caveat()?;
    let paths = contents
        .meta()
        .arrays()
        .map(|(path, _)| shown(path).to_owned());
    Some(paths.collect())
}
