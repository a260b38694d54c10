"""AnnData files are joined and shuffled, and compared with `anndata.concat`."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats

pytestmark = pytest.mark.filterwarnings("ignore")


def sample(number, cells=60):
    """A sample with some genes, categories and columns of its own. The second is CSC."""
    rng = np.random.default_rng(number)
    counts = rng.poisson(0.4, (cells, 20)).astype("f4")
    obs = pd.DataFrame(
        {
            "kind": pd.Categorical(rng.choice(["B", "T", f"own{number}"], cells)),
            "depth": rng.integers(0, 99, cells),
            "barcode": [f"é{rng.random()}" for _ in range(cells)],
            f"only{number}": rng.random(cells),
        },
        index=[f"s{number}_{cell}" for cell in range(cells)],
    )
    genes = pd.DataFrame(index=rng.permutation([f"G{gene + 4 * number:02}" for gene in range(20)]))
    matrix = scipy.sparse.csc_matrix if number == 1 else scipy.sparse.csr_matrix
    adata = anndata.AnnData(matrix(counts), obs, genes, uns={"made": number})
    adata.layers["twice"] = scipy.sparse.csr_matrix(2 * counts)
    adata.obsm["X_pca"] = rng.random((cells, 3))
    adata.obsp["near"] = scipy.sparse.random(cells, cells, 0.1, "csr", random_state=number)
    return adata


def read(path):
    return anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)


def assert_same_cells(found, expected):
    assert list(found.var_names) == list(expected.var_names) and list(found.obs_names) == list(expected.obs_names)
    np.testing.assert_array_equal(found.X.toarray(), expected.X.toarray())
    np.testing.assert_array_equal(found.layers["twice"].toarray(), expected.layers["twice"].toarray())
    np.testing.assert_array_equal(found.obsm["X_pca"], expected.obsm["X_pca"])
    pd.testing.assert_frame_equal(found.obs[expected.obs.columns], expected.copy().obs, check_categorical=False)


@pytest.fixture
def samples(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(3):
        sample(number).write_h5ad(tmp_path / f"in/{number}.h5ad")
    return {path.name: read(path) for path in sorted((tmp_path / "in").iterdir())}


@pytest.mark.parametrize(("join", "output"), [("outer", "all.zarr"), ("inner", "all.h5ad")])
def test_a_join_is_that_of_anndata(chunkbench, tmp_path, samples, join, output):
    done = chunkbench("apply", "in", output, "--concat", "obs", "--join", join)
    assert "and by anndata" in done.stdout and "obsp/near" in done.stderr and "uns/made" in done.stderr
    assert_same_cells(read(tmp_path / output), anndata.concat(samples, join=join, label="source_file"))
    chunkbench("verify", "in", output, "--concat", "obs", "--join", join)


def test_a_shuffled_join_feeds_annbatch(chunkbench, tmp_path, samples):
    import annbatch
    import zarr

    flags = ["--concat", "obs", "--shuffle-rows", "--seed", 7]
    assert "and by anndata" in chunkbench("apply", "in", "all.zarr", *flags, "--max-memory", "1MiB").stdout
    found = read(tmp_path / "all.zarr")
    expected = anndata.concat(samples, join="outer", label="source_file")
    order = expected.obs_names.get_indexer(found.obs_names)
    assert sorted(order) == list(range(180)) and abs(scipy.stats.spearmanr(order, range(180))[0]) < 0.3
    assert_same_cells(found, expected[order])
    assert list(found.obs["source_row"]) == list(order % 60)
    chunkbench("verify", "in", "all.zarr", *flags[:-1], 8, code=1)

    loader = annbatch.Loader(batch_size=20, chunk_size=10, preload_nchunks=4, preload_to_gpu=False)
    loader.add_dataset(anndata.io.sparse_dataset(zarr.open_group(tmp_path / "all.zarr", mode="r")["X"]))
    assert sum(batch["X"].sum() for batch in loader) == expected.X.sum()


def test_one_file_is_shuffled_along_all_that_has_cells(chunkbench, tmp_path):
    cells = sample(0, 500)
    cells.raw = cells
    cells.write_h5ad(tmp_path / "in.h5ad")
    assert "and by anndata" in chunkbench("apply", "in.h5ad", "out.h5ad", "--shuffle-rows").stdout
    found = read(tmp_path / "out.h5ad")
    expected = read(tmp_path / "in.h5ad")[found.obs["source_row"].to_numpy()]
    assert_same_cells(found, expected)
    np.testing.assert_array_equal(found.obsp["near"].toarray(), expected.obsp["near"].toarray())
    np.testing.assert_array_equal(found.raw.X.toarray(), expected.raw.X.toarray())
    assert found.uns["made"] == 0 and list(found.obs_names) != list(cells.obs_names)


def test_a_loaders_runs_are_a_workload(chunkbench, samples):
    flags = ["--concat", "obs", "--format", "zarr3", "--reader", "native", "zarr-python"]
    cases = chunkbench.measure("in", *flags, "--workloads", "runs:0:8:4")["cases"]
    assert {case["status"] for case in cases} - {"skipped"} == {"ok"}


def test_a_column_that_one_file_leaves_empty_is_kept(chunkbench, tmp_path):
    columns = [pd.Categorical(["B", "T"]), [np.nan, np.nan], pd.Categorical([None, None])]
    for number, column in enumerate(columns):
        obs = pd.DataFrame({"label": column}, [f"{number}a", f"{number}b"])
        anndata.AnnData(np.ones((2, 3), "f4"), obs).write_h5ad(tmp_path / f"{number}.h5ad")
    chunkbench("apply", "*.h5ad", "all.zarr", "--concat", "obs")
    assert read(tmp_path / "all.zarr").obs["label"].astype(object).fillna("-").tolist() == list("BT----")
