//! Tests of which arrays `apply` chooses, and which flags it refuses.

use super::*;
use crate::convention;
use crate::test_datasets::{array, dataset};

/// The paths that a request chooses among two arrays of 4 MB and two small ones.
fn chosen(names: &[&str], layout: LayoutRequest) -> Result<Vec<String>> {
    let dataset = dataset([
        ("rain", array(&[100, 100, 100], &["time", "y", "x"])),
        ("height", array(&[1000, 1000], &["row", "column"])),
        ("gauge", array(&[100, 3], &["time", "station"])),
        ("mask", array(&[100, 100], &["y", "x"])),
    ]);
    let request = ApplyRequest {
        arrays: names.iter().map(|&name| name.into()).collect(),
        layout,
        ..ApplyRequest::default()
    };
    let arrays = convention::arrays(&dataset);
    let chosen = RequestedLayouts::new(&request, FormatName::Zarr3)?.choose(&dataset, &arrays)?;
    Ok(chosen.iter().map(|array| array.path.clone()).collect())
}

fn chunks(shape: &str) -> LayoutRequest {
    LayoutRequest {
        chunks: LayoutFlag::Value(shape.parse().unwrap()),
        ..LayoutRequest::default()
    }
}

fn new_codec() -> LayoutRequest {
    LayoutRequest {
        codec: LayoutFlag::Keyword,
        ..LayoutRequest::default()
    }
}

#[test]
fn without_a_layout_flag_no_array_is_chosen() {
    assert_eq!(chosen(&["rain"], LayoutRequest::default()), Ok(Vec::new()));
}

#[test]
fn axis_names_choose_every_array_that_has_them() {
    assert_eq!(chosen(&[], chunks("time=10")).unwrap(), ["rain", "gauge"]);
    assert_eq!(
        chosen(&[], chunks("time=10,x=5")).unwrap(),
        ["rain", "gauge", "mask"]
    );
}

#[test]
fn all_means_the_arrays_over_1_mib() {
    assert_eq!(chosen(&["all"], new_codec()).unwrap(), ["rain", "height"]);
}

#[test]
fn all_leaves_out_arrays_with_another_number_of_axes() {
    assert_eq!(chosen(&["all"], chunks("10x10")).unwrap(), ["height"]);
}

#[test]
fn a_named_array_is_chosen_once_whatever_its_size() {
    assert_eq!(chosen(&["mask", "/mask"], new_codec()).unwrap(), ["mask"]);
}

#[test]
fn an_unknown_array_or_axis_is_refused_by_name() {
    assert!(
        chosen(&["snow"], new_codec())
            .unwrap_err()
            .cause()
            .contains("snow")
    );
    assert!(
        chosen(&[], chunks("depth=1"))
            .unwrap_err()
            .cause()
            .contains("depth")
    );
}

#[test]
fn a_dense_array_becomes_sparse_only_by_name() {
    let csr = LayoutRequest {
        encoding: Some(Encoding::Csr),
        ..LayoutRequest::default()
    };
    assert!(
        chosen(&["all"], csr.clone())
            .unwrap_err()
            .cause()
            .contains("by name")
    );
    assert_eq!(chosen(&["height"], csr).unwrap(), ["height"]);
}

#[test]
fn a_flag_for_the_other_encoding_is_refused() {
    let sparse_chunks = LayoutRequest {
        sparse_chunks: LayoutFlag::Value(100),
        ..LayoutRequest::default()
    };
    assert!(
        chosen(&["height"], sparse_chunks)
            .unwrap_err()
            .cause()
            .starts_with("--sparse-chunks")
    );
    let dense_chunks = LayoutRequest {
        encoding: Some(Encoding::Csr),
        ..chunks("10x10")
    };
    assert!(
        chosen(&["height"], dense_chunks)
            .unwrap_err()
            .cause()
            .starts_with("--chunks")
    );
}

#[test]
fn only_zarr_v3_has_shards_and_only_hdf5_has_pages() {
    let formats = [FormatName::Hdf5, FormatName::Zarr2, FormatName::Zarr3];
    let accepted = |request: &ApplyRequest| {
        formats.map(|format| RequestedLayouts::new(request, format).is_ok())
    };
    let mut sharded = ApplyRequest::default();
    sharded.layout.shards = LayoutFlag::Value("10x10".parse().unwrap());
    assert_eq!(accepted(&sharded), [false, false, true]);
    let mut paged = ApplyRequest::default();
    paged.layout.hdf5_page = LayoutFlag::Value(4096);
    assert_eq!(accepted(&paged), [true, false, false]);
}

#[test]
fn auto_is_refused_on_a_cluster() {
    let mut request = ApplyRequest::default();
    request.layout.chunks = LayoutFlag::Value(Shape::AUTO);
    assert!(RequestedLayouts::new(&request, FormatName::Zarr3).is_ok());
    request.scheduler = Some("tcp://127.0.0.1:1".into());
    assert!(RequestedLayouts::new(&request, FormatName::Zarr3).is_err());
}
