//! The `apply` command that writes all of INPUT with an array in a new layout.

use chunkbench_model::layout::{Encoding, FormatName, Layout};
use chunkbench_model::record::LayoutText;
use chunkbench_model::text::shell_word;

use crate::convention::StoredArray;
use crate::store::Access;

/// What `apply` is not told stays as it is, so the format, the encoding, shards and pages are named only if needed.
pub(super) fn apply(input: &str, output: &str, own: &StoredArray, layout: &Layout, access: Access) -> String {
    let (old, text) = (&own.layout, LayoutText::from(layout.saved()));
    let is_dense = layout.encoding == Encoding::Dense;
    let has_shards = layout.shards.is_some() || old.shards.is_some();
    let flags = [
        ("array", &own.path, !own.path.is_empty()),
        ("format", &text.format, layout.format != old.format),
        ("encoding", &text.encoding, layout.encoding != old.encoding),
        ("chunks", &text.chunks, is_dense),
        ("sparse-chunks", &text.sparse_chunks, !is_dense),
        ("shards", &text.shards, has_shards && layout.format == FormatName::Zarr3),
        ("codec", &text.codec, true),
        ("hdf5-page", &text.hdf5_page, layout.hdf5_page != old.hdf5_page && layout.format == FormatName::Hdf5),
    ];
    let mut words = vec!["chunkbench apply".to_owned(), shell_word(input), shell_word(output)];
    for (flag, value, _) in flags.into_iter().filter(|(.., is_needed)| *is_needed) {
        // A value that starts with a dash would be taken for a flag.
        words.push(format!("--{flag}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value)));
    }
    words.extend(access.anonymous.then(|| "--anonymous".to_owned()));
    words.extend(access.instance_credentials.then(|| "--instance-credentials".to_owned()));
    words.join(" ")
}
