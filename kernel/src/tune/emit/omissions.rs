//! What printed code leaves out of INPUT. The code begins with a comment that says so.

use chunkbench_dataset::convention::{
    Indexed, Logical, StoredArray, Tree, ancestors, anndata, arrays, netcdf,
};
use chunkbench_model::data_type::{DataType, Values};
use chunkbench_model::dataset::{Attribute, AttributeValue, DatasetMeta, Node, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_storage::store::split;

use super::settings::literal;

/// The most names in one line of the comment.
const MOST_NAMED: usize = 8;
/// The members of an AnnData object that anndata reads.
const ANNDATA_ELEMENTS: [&str; 10] = [
    "X", "layers", "obs", "obsm", "obsp", "raw", "uns", "var", "varm", "varp",
];

/// How much of INPUT a piece of code copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// The array with its attributes.
    Array,
    /// The array's values alone, under a name of the library's choice.
    Values,
    /// The variables in the array's group, as xarray reads them.
    Variables,
    /// What anndata reads.
    Object,
    /// All that h5repack copies.
    File,
}

/// Whether anndata can read a dataset as one object. It fails on any other member, such as MuData's `mod`.
pub(super) fn is_one_object(dataset: &DatasetMeta) -> bool {
    let is_element = |path: &str| {
        path.split(['/', '.'])
            .next()
            .is_some_and(|top| ANNDATA_ELEMENTS.contains(&top))
    };
    dataset
        .nodes
        .iter()
        .all(|node| node.path.is_empty() || is_element(&node.path))
}

/// Whether an attribute may point to a node, which would be one of the old file.
pub(super) fn refers(attribute: &Attribute) -> bool {
    matches!(&attribute.value, AttributeValue::Typed { data_type, values: Values::Each(_), .. }
        if !matches!(data_type, DataType::Text(_)))
}

/// Names are literals, so that none can end the comment.
fn named<'a>(what: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let names: Vec<&str> = names.into_iter().collect();
    let shown: Vec<String> = names
        .iter()
        .take(MOST_NAMED)
        .map(|name| literal(name))
        .collect();
    let more = names
        .len()
        .checked_sub(MOST_NAMED + 1)
        .map(|more| format!(" and {} more", more + 1));
    (!names.is_empty()).then(|| format!("{what} {}{}", shown.join(", "), more.unwrap_or_default()))
}

/// The comment, which is empty only where the copy is sure to hold all of INPUT. `dataset` describes INPUT, if that worked.
pub(super) fn comment(
    dataset: Option<&DatasetMeta>,
    own: &StoredArray,
    layout: &Layout,
    scope: Scope,
) -> String {
    let mut lines = dataset.map_or_else(
        || vec![general(scope).to_owned()],
        |it| found(it, own, layout, scope),
    );
    lines.extend(unchecked(dataset, own, layout, scope).map(String::from));
    if lines.is_empty() {
        return String::new();
    }
    // Python looks for an encoding in the first two lines, so those hold none of the user's text.
    let head =
        "# This code does not copy all of INPUT, as `chunkbench apply` does.\n# It leaves out:\n";
    lines.iter().fold(head.to_owned(), |comment, line| {
        comment + "# - " + line + "\n"
    })
}

fn general(scope: Scope) -> &'static str {
    match scope {
        Scope::Array | Scope::Values => "all but this one array",
        Scope::Variables => "other groups, and the layouts of the other arrays",
        Scope::Object => "what anndata does not read, and the layouts of the other arrays",
        Scope::File => "whatever h5repack cannot copy",
    }
}

/// What the description does not settle, since it depends on how the library spells things.
fn unchecked(
    dataset: Option<&DatasetMeta>,
    own: &StoredArray,
    layout: &Layout,
    scope: Scope,
) -> Option<&'static str> {
    let is_unusual = |node: &Node| match &node.kind {
        NodeKind::Array(array) => {
            let may_refer = array.data_type.packed_size().is_none()
                && !matches!(array.data_type, DataType::Text(_));
            may_refer || array.max_shape.is_some() && layout.chunks.is_none()
        }
        kind => *kind != NodeKind::Group,
    };
    let mut nodes = dataset.iter().flat_map(|dataset| &dataset.nodes);
    match scope {
        Scope::File => nodes
            .any(|node| is_unusual(node) || node.attributes.iter().any(refers))
            .then_some(
                "perhaps some links, references or unlimited axes; `chunkbench verify` says which",
            ),
        _ if own.layout.format != layout.format => Some(
            "what the old format spells in its own way, such as missing values; `chunkbench verify` says what",
        ),
        _ => Some(
            "perhaps the exact types of attributes, texts and fill values; `chunkbench verify` says which",
        ),
    }
}

fn found(dataset: &DatasetMeta, own: &StoredArray, layout: &Layout, scope: Scope) -> Vec<String> {
    if scope == Scope::File {
        return Vec::new();
    }
    let (tree, path) = (Indexed::new(dataset), own.path.as_str());
    let parts = if own.layout.encoding == Encoding::Dense {
        Vec::new()
    } else {
        own.parts.paths(path)
    };
    let group = split(path).0;
    let is_above = |node: &str| ancestors(path).any(|group| group == node);
    let is_copied = |node: &Node| match scope {
        _ if node.path == path || parts.contains(&node.path) || is_above(&node.path) => true,
        Scope::Array | Scope::Values => false,
        Scope::Variables => split(&node.path).0 == group && tree.shape(&node.path).is_some(),
        Scope::Object | Scope::File => true,
    };
    // Of a group that is left out, the members need no mention.
    let is_lost =
        |node: &&Node| !is_copied(node) && tree.node(split(&node.path).0).is_none_or(is_copied);
    let lost = dataset
        .nodes
        .iter()
        .filter(is_lost)
        .filter(|node| !netcdf::is_bare_dimension(&tree, &node.path));
    let mut lines = vec![named("all of", lost.map(|node| node.path.as_str()))];

    let is_bare = |node: &&Node| match scope {
        Scope::Variables => is_above(&node.path) && node.path != group,
        Scope::Object => false,
        _ => is_above(&node.path),
    };
    let bare = dataset
        .nodes
        .iter()
        .filter(is_bare)
        .filter(|node| !node.attributes.is_empty());
    lines.push(named(
        "the attributes of",
        bare.map(|node| {
            if node.path.is_empty() {
                "/"
            } else {
                &node.path
            }
        }),
    ));
    if let Some(node) = tree.node(path).filter(|_| scope != Scope::Variables) {
        let keeps = scope == Scope::Array && keeps_attributes(own, layout);
        let dropped = node
            .attributes
            .iter()
            .filter(|attribute| !keeps || refers(attribute));
        let names = dropped.map(|attribute| attribute.name.as_str());
        // The code writes these itself.
        let is_marker = |name: &&str| anndata::markers(own.layout.encoding).contains(name);
        lines.push(named(
            "the array's attributes",
            names.filter(|name| !is_marker(name)),
        ));
    }
    let is_moved = path.is_empty()
        || scope == Scope::Variables && !group.is_empty()
        || scope == Scope::Values && path != "X";
    lines.push(
        is_moved
            .then(|| "the array's path, since it is written at the top of a new group".to_owned()),
    );
    let is_relaid = |array: &&Logical| {
        let has_layout = array.layout.chunks.is_some() && !array.shape.is_empty();
        array.path != path && has_layout && tree.node(&array.path).is_some_and(is_copied)
    };
    let mut others = arrays(dataset);
    others.sort_by_key(|array| std::cmp::Reverse(array.bytes));
    lines.push(named(
        "the chunks and compression of",
        others
            .iter()
            .filter(is_relaid)
            .map(|array| array.path.as_str()),
    ));
    lines.push(named(
        "the files",
        dataset.other_files.iter().map(|file| file.path.as_str()),
    ));
    lines.push((!dataset.user_block.is_empty()).then(|| "the user block".to_owned()));
    lines.into_iter().flatten().collect()
}

/// Whether h5py or zarr-python can copy an array's attributes as they are.
pub(super) fn keeps_attributes(own: &StoredArray, layout: &Layout) -> bool {
    let is_dense = |layout: &Layout| layout.encoding == Encoding::Dense;
    is_dense(&own.layout)
        && is_dense(layout)
        && (own.layout.format == FormatName::Hdf5) == (layout.format == FormatName::Hdf5)
}
