"""Arrays that nobody named keep the layout on which their libraries depend."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tables

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
READINGS = np.random.default_rng(0).permutation(150_000).astype("f8")


@pytest.fixture
def indexed(tmp_path):
    """A table whose index has arrays of over 1 MiB, beside two images."""
    with tables.open_file(tmp_path / "in.h5", "w") as file:
        table = file.create_table("/", "log", np.rec.fromarrays([READINGS], names="reading"))
        table.cols.reading.create_csindex(_blocksizes=(2**18, 2**16, 2**13, 2**8))
        for name in "left", "right":
            file.create_carray("/", name, obj=np.ones((400, 400)))


@pytest.mark.usefixtures("indexed")
@pytest.mark.parametrize(
    ("flags", "changed", "chunks"),
    [
        ("--chunks 50x50", "/left", (50, 50)),
        ("--array all --chunks 50x50", "/left", (50, 50)),
        ("--array log --chunks 777", "/log", (777,)),
    ],
)
def test_a_query_through_an_index_finds_its_rows(chunkbench, tmp_path, flags, changed, chunks):
    chunkbench("apply", "in.h5", "out.h5", *flags.split())
    with tables.open_file(tmp_path / "out.h5") as file:
        assert file.get_node(changed).chunkshape == chunks
        assert file.root.log.will_query_use_indexing("reading < 9")
        found = file.root.log.get_where_list("(reading >= 70000) & (reading < 70300)", sort=True)
    assert found.tolist() == np.flatnonzero((READINGS >= 70_000) & (READINGS < 70_300)).tolist()


@pytest.mark.usefixtures("indexed")
def test_a_private_array_changes_if_it_is_named(chunkbench, tmp_path):
    done = chunkbench("apply", "in.h5", "out.h5", "--array", "_i_log/reading/sorted", "--codec", "gzip:7")
    assert "private to PyTables" in done.stdout + done.stderr
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["_i_log/reading/sorted"].compression_opts == 7


def test_a_name_alone_makes_no_array_private(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["_i_phase/values"] = np.ones((20, 20))
    chunkbench("apply", "in.h5", "out.h5", "--chunks", "5x5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["_i_phase/values"].chunks == (5, 5)


@pytest.mark.parametrize("flags", [["--array", "all"], []])
def test_dense_arrays_become_sparse_only_by_name(chunkbench, tmp_path, flags):
    counts = scipy.sparse.random(3000, 500, 0.1, "csr", random_state=0)
    embedding = np.random.default_rng(0).normal(size=(3000, 50))
    cells = anndata.AnnData(layers={"counts": counts}, obsm={"X_umap": embedding}, shape=counts.shape)
    cells.write_h5ad(tmp_path / "in.h5ad")
    chunkbench("apply", "in.h5ad", "out.h5ad", *flags, "--encoding", "csc")
    found = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert found.layers["counts"].format == "csc" and isinstance(found.obsm["X_umap"], np.ndarray)

    del cells.layers["counts"]
    cells.write_h5ad(tmp_path / "dense.h5ad")
    refused = chunkbench("apply", "dense.h5ad", "named.h5ad", *flags, "--encoding", "csc", code=2)
    assert "--array obsm/X_umap" in refused.stderr
    chunkbench("apply", "dense.h5ad", "named.h5ad", *flags, "--encoding", "csc", "--array", "obsm/X_umap")
    assert anndata.read_h5ad(tmp_path / "named.h5ad").obsm["X_umap"].format == "csc"


def test_a_table_keeps_the_chunks_that_its_index_counts_in(chunkbench, tmp_path):
    frame = pd.DataFrame({"a": READINGS[:3000]})
    frame.to_hdf(tmp_path / "in.h5", key="t", format="table", data_columns=["a"])
    refusal = chunkbench("apply", "in.h5", "out.h5", "--array", "t/table", "--chunks", 100, code=2)
    assert "ptrepack" in refusal.stderr
    chunkbench("apply", "in.h5", "out.h5", "--array", "t/table", "--codec", "gzip:1")
    assert pd.read_hdf(tmp_path / "out.h5", where="a < 5000").equals(frame[frame.a < 5000])


def test_a_matrix_in_a_new_encoding_can_be_appended_to(chunkbench, tmp_path):
    matrix = scipy.sparse.random(30, 20, 0.3, "csr", "f4", rng=0)
    anndata.AnnData(matrix).write_h5ad(tmp_path / "in.h5ad")
    chunkbench("apply", "in.h5ad", "out.h5ad", "--encoding", "csc")
    with h5py.File(tmp_path / "out.h5ad", "a") as file:
        anndata.io.sparse_dataset(file["X"]).append(matrix.tocsc())
        assert (anndata.io.read_elem(file["X"]) != scipy.sparse.hstack([matrix, matrix])).nnz == 0
