"""anndata writes an object as .h5ad or Zarr, and judges the copies."""

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse
import zarr

from support.differential.support import LONG_WORD, about, copies

HAS_ZARR_3 = not zarr.__version__.startswith("2.")
ELEMENTS = getattr(anndata, "io", None) or anndata.experimental


def matrix(dice, shape):
    """A dense, CSR or CSC matrix."""
    values = dice.numbers(shape, dice.choice(["f4", "f8", "i4", "?"]))
    return dice.choice([np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])(values)


def frame(dice, length, prefix):
    """A data frame with some of the kinds of column that anndata stores."""
    columns = {
        "kind": pd.Categorical(dice.choices(["é", "b", None], k=length), ["é", "b"], ordered=dice.chance()),
        "count": dice.numbers(length, "i8"),
        "maybe": pd.array(dice.choices([1, None], k=length), "Int32"),
        "flag": pd.array(dice.choices([True, False, None], k=length), "boolean"),
        "is": dice.numbers(length, "?"),
        "note": [f"né {number}" for number in range(length)],
    }
    index = pd.Index([f"{prefix}{number}" for number in range(length)], name=dice.choice([None, "id"]))
    return pd.DataFrame({name: column for name, column in columns.items() if dice.chance()}, index)


def random_object(dice):
    """An AnnData object with some of each kind of element."""
    cells = dice.randint(2, 9)
    genes = dice.randint(2, 6)
    uns = {
        "text": "é",
        "numbers": {"int": 1, "float": 0.5, "bool": True, "empty": np.zeros((0, 3))},
        "words": dice.words((2, 2)),
        "scores": np.rec.fromarrays([dice.numbers(3, "f4"), dice.numbers(3, "f8")], names="a,b"),
        "names": np.array([("gène", "b"), ("", "cd")], [("a", "O"), ("b", "O")]),
        "nothing": {},
    }
    data = anndata.AnnData(
        dice.choice([np.asarray, scipy.sparse.csr_matrix])(dice.numbers((cells, genes), "f4")),
        frame(dice, cells, "céll"),
        frame(dice, genes, "gene"),
        uns={name: value for name, value in uns.items() if dice.chance()},
        layers={"counts": matrix(dice, (cells, genes))},
        obsm={"pca": dice.numbers((cells, 2), "f8")},
        obsp={"near": matrix(dice, (cells, cells))} if dice.chance() else {},
    )
    if dice.chance(0.3):
        data.raw = data.copy()
    return data


def plain(value):
    """What anndata read, as lists and dictionaries. It gives strings another dtype in each format."""
    if isinstance(value, anndata.AnnData):
        parts = {name: getattr(value, name) for name in ("X", "obs", "var", "obsm", "obsp", "layers", "uns")}
        return plain(parts | {"raw": None if value.raw is None else {"X": value.raw.X, "var": value.raw.var}})
    if isinstance(value, pd.DataFrame):
        return [value.index.name, list(value.index), [(name, plain(value[name])) for name in value]]
    if isinstance(value, pd.Series):
        is_text = value.dtype == object or isinstance(value.dtype, pd.StringDtype)
        kind = [list(value.cat.categories), value.cat.ordered] if value.dtype == "category" else str(value.dtype)
        return ["text" if is_text else kind, [None if pd.isna(item) else item for item in value]]
    if scipy.sparse.issparse(value):
        return [value.format, plain(value.toarray())]
    if hasattr(value, "keys"):
        return {name: plain(value[name]) for name in value}
    value = np.asarray(value)
    return [value.dtype.name if value.dtype.kind in "biuf" else "other", value.shape, value.tolist()]


def choose_zarr_version(version):
    """anndata 0.12 writes its elements for the version in its settings, whatever the store's is."""
    if hasattr(getattr(anndata, "settings", None), "zarr_write_format"):
        anndata.settings.zarr_write_format = version


def read(path):
    return anndata.read_zarr(path) if path.endswith(".zarr") else anndata.read_h5ad(path)


def append(root, expected):
    """Adds an element and a longer name, and rows to a sparse X."""
    ELEMENTS.write_elem(root["uns"], "later", LONG_WORD)
    assert ELEMENTS.read_elem(root["uns/later"]) == LONG_WORD
    if scipy.sparse.issparse(expected.X):
        ELEMENTS.sparse_dataset(root["X"]).append(expected.X)
        assert plain(ELEMENTS.read_elem(root["X"])) == plain(scipy.sparse.vstack([expected.X] * 2, "csr"))


def check(dice, apply):
    """Writes one random dataset, and reads and appends to each copy that `apply` makes of it."""
    data = random_object(dice)
    if dice.chance():
        source = "in.h5ad"
        data.write_h5ad(source, compression=dice.choice([None, "gzip", "lzf"]))
    else:
        source = "in.zarr"
        choose_zarr_version(dice.choice([2, 3]))
        data.write_zarr(source)
    expected = read(source)
    chunks = ["--sparse-chunks", "3"] if scipy.sparse.issparse(data.X) else ["--chunks", "2x2"]
    layouts = [[], [], chunks, ["--codec", "gzip:1"]]
    for copy in copies(apply, source, ".h5ad", lambda: dice.choice(layouts), (2, 3) if HAS_ZARR_3 else (2,)):
        with about(copy):
            assert plain(read(copy)) == plain(expected)
            if copy.endswith(".zarr"):
                choose_zarr_version(int(copy[-6]))
                append(
                    zarr.open_group(copy, mode="r+", **({"use_consolidated": False} if HAS_ZARR_3 else {})), expected
                )
                continue
            backed = anndata.read_h5ad(copy, backed="r")
            assert (backed.raw is None) == (expected.raw is None)
            assert plain(backed.X[:2]) == plain(expected.X[:2])
            backed.file.close()
            with h5py.File(copy, "a") as file:
                append(file, expected)
