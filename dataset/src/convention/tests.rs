//! Tests of the conventions, on small datasets that are described by hand. The expected values come
//! from `docs/data.md`, `docs/apply.md` and each convention's own specification.

use chunkbench_model::dataset::{
    ArrayMeta, Attribute, AttributeValue, DatasetMeta, Link, Node, NodeKind,
};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use serde_json::{Value as Json, json};

use super::{
    LogicalArray, NodeIndex, Tree, anndata, arrays, has_index_by_chunks, is_signature, netcdf,
    reencode, select_arrays,
};
use crate::test_datasets;

/// A contiguous Zarr v2 array with no names for its axes.
fn meta(shape: &[u64], dtype: Dtype) -> ArrayMeta {
    let mut array = test_datasets::array(shape, &[]);
    array.data_type = dtype.into();
    array.layout.format = FormatName::Zarr2;
    array.layout.chunks = None;
    array
}

/// A node with the members of a JSON object as its attributes.
fn node(path: &str, kind: NodeKind, attributes: Json) -> Node {
    let Json::Object(attributes) = attributes else {
        panic!("attributes are an object")
    };
    let attributes = attributes.into_iter().map(|(name, json)| Attribute {
        name,
        value: AttributeValue::Json(json),
    });
    Node {
        path: path.into(),
        attributes: attributes.collect(),
        kind,
    }
}

fn group(path: &str, attributes: Json) -> Node {
    node(path, NodeKind::Group, attributes)
}

fn array(path: &str, shape: &[u64], dtype: Dtype) -> Node {
    node(path, NodeKind::Array(meta(shape, dtype).into()), json!({}))
}

/// An array of float32 with attributes.
fn floats(path: &str, shape: &[u64], attributes: Json) -> Node {
    node(
        path,
        NodeKind::Array(meta(shape, Dtype::F32).into()),
        attributes,
    )
}

/// A dataset of these nodes, under a plain root unless they have one.
fn dataset(mut nodes: Vec<Node>) -> DatasetMeta {
    if !nodes[0].path.is_empty() {
        nodes.insert(0, group("", json!({})));
    }
    DatasetMeta {
        format: FormatName::Zarr2,
        nodes,
        ..test_datasets::dataset([])
    }
}

/// An AnnData object of 3 observations by 4 variables, whose `X` is CSR with 5 stored values.
fn anndata_with(others: Vec<Node>) -> DatasetMeta {
    let mut nodes = vec![
        group(
            "X",
            json!({"encoding-type": "csr_matrix", "shape": [3, 4], "note": "raw"}),
        ),
        array("X/data", &[5], Dtype::F32),
        array("X/indices", &[5], Dtype::I32),
        array("X/indptr", &[4], Dtype::I32),
        group("obs", json!({"encoding-type": "dataframe"})),
        group("var", json!({"encoding-type": "dataframe"})),
    ];
    nodes.extend(others);
    dataset(nodes)
}

/// A Cell Ranger 3 file of 3 cells and 7 genes.
fn cell_ranger() -> DatasetMeta {
    dataset(vec![
        group("matrix", json!({})),
        array("matrix/data", &[5], Dtype::I32),
        array("matrix/indices", &[5], Dtype::I64),
        array("matrix/indptr", &[4], Dtype::I64),
        array("matrix/shape", &[2], Dtype::I32),
        group("matrix/features", json!({})),
        array("matrix/features/id", &[7], Dtype::I32),
    ])
}

/// An xarray dataset with one variable and three kinds of coordinate.
fn weather() -> DatasetMeta {
    dataset(vec![
        floats(
            "time",
            &[6],
            json!({"_ARRAY_DIMENSIONS": ["time"], "bounds": "time_bnds"}),
        ),
        floats(
            "time_bnds",
            &[6, 2],
            json!({"_ARRAY_DIMENSIONS": ["time", "nv"]}),
        ),
        floats("lat", &[5], json!({"_ARRAY_DIMENSIONS": ["station"]})),
        floats(
            "t2m",
            &[6, 5],
            json!({"_ARRAY_DIMENSIONS": ["time", "station"], "coordinates": "lat"}),
        ),
    ])
}

fn find(dataset: &DatasetMeta, path: &str) -> LogicalArray {
    let found = arrays(dataset).into_iter().find(|array| array.path == path);
    found.unwrap_or_else(|| panic!("{path} is not listed"))
}

/// The paths that `--array` with these names selects.
fn selected(dataset: &DatasetMeta, names: &[&str]) -> Vec<String> {
    let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
    let all = arrays(dataset);
    let selected = select_arrays(&names, dataset, &all).unwrap();
    let both = selected.named.iter().chain(&selected.implied);
    both.map(|array| array.path.clone()).collect()
}

/// The arrays of a sparse matrix with 5 stored values in this many rows or columns.
fn sparse_parts(lines: u64) -> Vec<ArrayMeta> {
    vec![
        meta(&[5], Dtype::F32),
        meta(&[5], Dtype::I32),
        meta(&[lines + 1], Dtype::I32),
    ]
}

#[test]
fn an_anndata_matrix_is_one_array() {
    let all = arrays(&anndata_with(Vec::new()));
    assert_eq!(all.len(), 1);
    assert_eq!(all[0].path, "X");
    assert_eq!(all[0].shape[..], [3, 4]);
    assert_eq!(all[0].layout.encoding, Encoding::Csr);
    assert_eq!(all[0].parts, ["X/data", "X/indices", "X/indptr"]);
    assert_eq!(all[0].bytes, (5 + 5 + 4) * 4);
}

#[test]
fn an_h5sparse_matrix_is_recognised_unless_a_part_is_missing() {
    let mut file = dataset(vec![
        group(
            "m",
            json!({"h5sparse_format": "csc", "h5sparse_shape": [3, 4]}),
        ),
        array("m/data", &[5], Dtype::F32),
        array("m/indices", &[5], Dtype::I32),
        array("m/indptr", &[5], Dtype::I32),
    ]);
    assert_eq!(find(&file, "m").layout.encoding, Encoding::Csc);
    assert_eq!(find(&file, "m").shape[..], [3, 4]);
    file.nodes.pop();
    let paths: Vec<String> = arrays(&file).into_iter().map(|array| array.path).collect();
    assert_eq!(paths, ["m/data", "m/indices"]);
}

#[test]
fn a_cell_ranger_matrix_is_cells_by_genes() {
    let file = cell_ranger();
    let matrix = find(&file, "matrix");
    assert_eq!(matrix.shape[..], [3, 7]);
    assert_eq!(matrix.layout.encoding, Encoding::Csr);
    assert_eq!(selected(&file, &[]), ["matrix"]);
}

#[test]
fn a_matlab_matrix_is_csc_and_may_store_no_value() {
    let file = dataset(vec![
        group("a", json!({"MATLAB_class": "double", "MATLAB_sparse": 6})),
        array("a/data", &[2], Dtype::F64),
        array("a/ir", &[2], Dtype::U64),
        array("a/jc", &[4], Dtype::U64),
        group(
            "zeros",
            json!({"MATLAB_class": "double", "MATLAB_sparse": 2}),
        ),
        array("zeros/jc", &[10], Dtype::U64),
    ]);
    let matrix = find(&file, "a");
    assert_eq!(matrix.shape[..], [6, 3]);
    assert_eq!(matrix.layout.encoding, Encoding::Csc);
    assert_eq!(matrix.parts, ["a/data", "a/ir", "a/jc"]);
    let zeros = find(&file, "zeros");
    assert_eq!(zeros.shape[..], [2, 9]);
    assert_eq!(zeros.data_type.number(), Some(Dtype::F64));
}

#[test]
fn the_axes_of_anndata_are_obs_and_var() {
    let file = anndata_with(vec![
        array("layers/counts", &[3, 4], Dtype::F32),
        array("obsm/pca", &[3, 2], Dtype::F32),
        array("varp/links", &[4, 4], Dtype::F32),
        array("uns/table", &[3, 4], Dtype::F32),
    ]);
    assert_eq!(find(&file, "X").axes, ["obs", "var"]);
    assert_eq!(find(&file, "layers/counts").axes, ["obs", "var"]);
    assert_eq!(find(&file, "obsm/pca").axes, ["obs", ""]);
    assert_eq!(find(&file, "varp/links").axes, ["var", "var"]);
    assert!(find(&file, "uns/table").axes.is_empty());
    let plain = dataset(vec![array("X", &[3, 4], Dtype::F32)]);
    assert!(find(&plain, "X").axes.is_empty());
}

#[test]
fn a_data_frame_does_not_count_its_index_as_a_column() {
    let file = dataset(vec![
        group(
            "obs",
            json!({"encoding-type": "dataframe", "_index": "cell"}),
        ),
        array("obs/cell", &[3], Dtype::I32),
        array("obs/age", &[3], Dtype::I32),
        array("obs/size", &[3], Dtype::F32),
    ]);
    assert_eq!(
        anndata::frame_shape(&NodeIndex::new(&file), "obs"),
        Some([3, 2])
    );
}

#[test]
fn the_main_array_is_the_only_one_that_is_no_coordinate() {
    let file = weather();
    for path in ["time", "time_bnds", "lat"] {
        assert!(find(&file, path).is_coordinate, "{path}");
    }
    assert!(!find(&file, "t2m").is_coordinate);
    assert_eq!(find(&file, "t2m").axes, ["time", "station"]);
    assert_eq!(selected(&file, &[]), ["t2m"]);
}

#[test]
fn a_dimension_scale_is_a_coordinate_and_a_bare_dimension_is_hidden() {
    let bare = "This is a netCDF dimension but not a netCDF variable.         2";
    let file = dataset(vec![
        floats("depth", &[9], json!({"CLASS": "DIMENSION_SCALE"})),
        floats(
            "nv",
            &[2],
            json!({"CLASS": "DIMENSION_SCALE", "NAME": bare}),
        ),
    ]);
    let all = arrays(&file);
    assert_eq!(all.len(), 1);
    assert_eq!(all[0].axes, ["depth"]);
    assert!(all[0].is_coordinate);
}

#[test]
fn x_is_the_main_array_unless_it_is_a_coordinate() {
    let file = anndata_with(vec![array("obsm/pca", &[3, 2], Dtype::F32)]);
    assert_eq!(selected(&file, &[]), ["X"]);
    let grid = dataset(vec![
        floats("X", &[4], json!({"_ARRAY_DIMENSIONS": ["X"]})),
        floats("height", &[3, 4], json!({"_ARRAY_DIMENSIONS": ["Y", "X"]})),
    ]);
    assert_eq!(selected(&grid, &[]), ["height"]);
}

#[test]
fn an_image_stands_for_all_of_its_levels() {
    let multiscales = json!([{
        "axes": [{"name": "y"}, {"name": "x"}],
        "datasets": [{"path": "0"}, {"path": "1"}],
    }]);
    let version_4 = json!({"multiscales": multiscales});
    let version_5 = json!({"ome": {"version": "0.5", "multiscales": multiscales}});
    for attributes in [version_4, version_5] {
        let file = dataset(vec![
            group("", attributes.clone()),
            array("0", &[8, 8], Dtype::U8),
            array("1", &[4, 4], Dtype::U8),
            group("mask", attributes),
            array("mask/0", &[8, 8], Dtype::U8),
            array("mask/1", &[4, 4], Dtype::U8),
            array("table", &[5], Dtype::U8),
        ]);
        assert_eq!(find(&file, "1").axes, ["y", "x"]);
        assert!(!find(&file, "table").is_level);
        assert_eq!(selected(&file, &[]), ["0", "1"]);
        assert_eq!(selected(&file, &["mask"]), ["mask/0", "mask/1"]);
    }
}

#[test]
fn all_is_every_array_over_one_mebibyte_that_is_not_private() {
    let file = dataset(vec![
        array("at_the_limit", &[1 << 20], Dtype::U8),
        array("large", &[(1 << 20) + 1], Dtype::U8),
        group("_i_table", json!({"CLASS": "TINDEX"})),
        array("_i_table/sorted", &[1 << 21], Dtype::U8),
        array("_i_own", &[1 << 21], Dtype::U8),
    ]);
    assert_eq!(selected(&file, &["all"]), ["large", "_i_own"]);
    // With no main array, `all` is the default.
    assert_eq!(selected(&file, &[]), ["large", "_i_own"]);
    assert_eq!(selected(&file, &["/_i_table/sorted"]), ["_i_table/sorted"]);
}

#[test]
fn an_unknown_array_is_refused_with_the_choices() {
    let file = weather();
    let all = arrays(&file);
    let error = select_arrays(&["rain".into()], &file, &all).err().unwrap();
    assert!(error.to_string().contains("no array rain"), "{error}");
    assert!(error.fix().unwrap().contains("t2m (time, station)"));
}

#[test]
fn only_a_full_index_of_pytables_is_free_of_the_chunks() {
    for (row_numbers, depends_on_chunks) in [(Dtype::U32, true), (Dtype::U64, false)] {
        let file = dataset(vec![
            array("table", &[9], Dtype::U8),
            array("other", &[9], Dtype::U8),
            group("_i_table", json!({"CLASS": "TINDEX"})),
            group("_i_table/age", json!({"CLASS": "INDEX"})),
            array("_i_table/age/indices", &[1, 9], row_numbers),
        ]);
        let tree = NodeIndex::new(&file);
        assert_eq!(
            has_index_by_chunks(&file, &tree, "table"),
            depends_on_chunks
        );
        assert!(!has_index_by_chunks(&file, &tree, "other"));
    }
}

#[test]
fn links_are_followed_but_not_round_a_cycle() {
    let soft =
        |path, target: &str| node(path, NodeKind::Link(Link::Soft(target.into())), json!({}));
    let file = dataset(vec![
        group("g", json!({})),
        array("g/real", &[7], Dtype::U8),
        soft("g/relative", "real"),
        soft("absolute", "/g/relative"),
        soft("cycle", "cycle"),
    ]);
    let tree = NodeIndex::new(&file);
    assert_eq!(tree.follow("absolute").unwrap().path, "g/real");
    assert!(tree.follow("cycle").is_none());
}

#[test]
fn a_dense_array_becomes_an_anndata_matrix_and_keeps_its_own_attributes() {
    let mut file = dataset(vec![
        floats("a", &[3, 4], json!({"units": "m"})),
        array("b", &[1], Dtype::U8),
    ]);
    let parts = reencode(&mut file, "a", Encoding::Csc, sparse_parts(4)).unwrap();
    assert_eq!(parts, ["a/data", "a/indices", "a/indptr"]);
    let paths: Vec<&str> = file.nodes.iter().map(|node| &*node.path).collect();
    assert_eq!(paths, ["", "a", "a/data", "a/indices", "a/indptr", "b"]);
    let tree = NodeIndex::new(&file);
    assert_eq!(tree.json("a", "encoding-type"), Some(json!("csc_matrix")));
    assert_eq!(tree.json("a", "encoding-version"), Some(json!("0.1.0")));
    assert_eq!(tree.json("a", "shape"), Some(json!([3, 4])));
    assert_eq!(tree.json("a", "units"), Some(json!("m")));
}

#[test]
fn a_matrix_becomes_an_anndata_array_without_its_parts() {
    let mut file = anndata_with(Vec::new());
    let dense = vec![meta(&[3, 4], Dtype::F32)];
    assert_eq!(
        reencode(&mut file, "X", Encoding::Dense, dense).unwrap(),
        ["X"]
    );
    let tree = NodeIndex::new(&file);
    assert!(tree.members("X").is_empty());
    assert_eq!(tree.json("X", "encoding-type"), Some(json!("array")));
    assert_eq!(tree.json("X", "shape"), None);
    assert_eq!(tree.json("X", "note"), Some(json!("raw")));
}

#[test]
fn an_encoding_that_would_break_readers_or_lose_data_is_refused() {
    let cube = dataset(vec![array("cube", &[2, 2, 2], Dtype::F32)]);
    let with_member = anndata_with(vec![array("X/extra", &[1], Dtype::U8)]);
    let link = NodeKind::Link(Link::Hard("X/data".into()));
    let with_link = anndata_with(vec![node("alias", link, json!({}))]);
    for (before, path, encoding, why) in [
        (cell_ranger(), "matrix", Encoding::Csc, "Cell Ranger"),
        (weather(), "t2m", Encoding::Csr, "xarray"),
        (cube, "cube", Encoding::Csr, "two axes"),
        (with_member, "X", Encoding::Dense, "X/extra would be lost"),
        (with_link, "X", Encoding::Csc, "alias points into it"),
    ] {
        let mut after = before.clone();
        let error = reencode(&mut after, path, encoding, sparse_parts(4)).unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
        assert_eq!(after, before);
    }
}

#[test]
fn the_default_fill_values_are_those_of_netcdf_h() {
    assert_eq!(
        netcdf::default_fill_bytes(Dtype::I8),
        (-127_i8).to_le_bytes()
    );
    assert_eq!(
        netcdf::default_fill_bytes(Dtype::U16),
        65_535_u16.to_le_bytes()
    );
    assert_eq!(
        netcdf::default_fill_bytes(Dtype::I32),
        (-2_147_483_647_i32).to_le_bytes()
    );
    assert_eq!(
        netcdf::default_fill_bytes(Dtype::I64),
        (-9_223_372_036_854_775_806_i64).to_le_bytes()
    );
    assert_eq!(
        netcdf::default_fill_bytes(Dtype::F32),
        9.969_21e36_f32.to_le_bytes()
    );
}

#[test]
fn only_a_known_header_in_a_user_block_is_a_signature() {
    let block = |text: &str| {
        let mut bytes = text.as_bytes().to_vec();
        bytes.resize(512, 0);
        bytes
    };
    assert!(is_signature(&block(
        "MATLAB 7.3 MAT-file, Platform: GLNXA64"
    )));
    assert!(is_signature(&block("MuData (format-version=0.1.0)")));
    assert!(!is_signature(&block("notes of the experiment")));
}
