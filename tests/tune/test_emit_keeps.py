"""The command that `tune` prints loses nothing, and its code says what it leaves out."""

import shutil
import subprocess
import sys

import anndata
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import xarray
import zarr
from support.arrays import codec_of
from support.binary import BINARY

pytestmark = pytest.mark.filterwarnings("ignore")
VALUES = np.random.default_rng(0).poisson(0.3, (60, 40)).astype("i2")


def advice(chunkbench, *args):
    """The advice, and what `report` prints of the result."""
    flags = ["--budget", "1s", "--reader", "native", "--workloads", "take:0:2", "--max-size", "1GB"]
    result = chunkbench.measure(*args, *flags, verb="tune")
    return result["advice"], chunkbench("report", "result.json").stdout


def run(chunkbench, *command):
    """Runs it in the test's folder, and gives the one path that it made."""
    before = set(chunkbench.folder.iterdir())
    env = chunkbench.env | {"PATH": f"{BINARY.parent}:{chunkbench.env['PATH']}"}
    done = subprocess.run(command, cwd=chunkbench.folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, command[-1] + done.stderr
    [path] = set(chunkbench.folder.iterdir()) - before
    return path


def opened(path):
    return zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)


def left_out(code):
    return code.split("\nimport ")[0] if code.startswith("#") else ""


def groups(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("lat", 40)
        for name in ["rain", "snow"]:
            file.createVariable(name, "i2", ("time", "lat"), zlib=True, chunksizes=(1, 40))[:] = VALUES
        file.createGroup("quality").createVariable("flag", "u1", "time")[:] = 1


def siblings(version):
    data = xarray.Dataset({name: (("time", "lat"), VALUES) for name in ["rain", "snow"]})
    return lambda path: data.to_zarr(path, zarr_format=version)


def pyramid(path):
    axes = [{"name": name, "type": "space"} for name in "yx"]
    scale = [{"type": "scale", "scale": [1, 1]}]
    levels = [{"path": name, "coordinateTransformations": scale} for name in "01"]
    attributes = {"multiscales": [{"version": "0.4", "axes": axes, "datasets": levels}]}
    group = zarr.open_group(path, mode="w", zarr_format=2, attributes=attributes)
    group.create_array("0", data=VALUES)
    group.create_array("1", data=VALUES[::2, ::2])


def layers(path):
    x = scipy.sparse.csr_matrix(VALUES)
    anndata.AnnData(x, layers={"counts": x}).write_h5ad(path, compression="gzip")


def mudata(path):
    anndata.AnnData(shape=VALUES.shape).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        file.attrs["encoding-type"] = "MuData"
        anndata.io.write_elem(file.create_group("mod"), "rna", anndata.AnnData(scipy.sparse.csr_matrix(VALUES)))


def contiguous(path):
    x = scipy.sparse.csr_matrix(VALUES)
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": x.shape})
        group.update({"data": x.data, "indices": x.indices, "indptr": x.indptr})


def awkward(path):
    with h5py.File(path, "w") as file:
        file["-it's $x"] = VALUES
        file["coding: utf-7\nraise SystemExit(1)"] = 1


DENSE = "--chunks 30x8 --codec gzip:4"
SPARSE = "--encoding csc --sparse-chunks 100 --codec gzip:4"
# Each input with how it is made, the array, the flags, and what its code must admit to leaving out.
INPUTS = {
    "groups.nc": (groups, "rain", DENSE, ['all of "quality"', 'compression of "snow"']),
    "siblings.zarr": (siblings(3), "rain", f"{DENSE} --shards 60x16", ['compression of "snow"']),
    "siblings2.zarr": (siblings(2), "rain", f"{DENSE} --format hdf5", ['compression of "snow"', "old format"]),
    "planes.ome.zarr": (pyramid, "0", DENSE, ['all of "1"', 'attributes of "/"']),
    "layers.h5ad": (layers, "X", SPARSE, ['compression of "layers/counts"']),
    "cells.h5mu": (mudata, "mod/rna/X", SPARSE, ['"mod/rna/obs"']),
    "it's $(a).h5": (awkward, "-it's $x", f"{DENSE} --hdf5-page 4KiB", ['all of "coding']),
}


def tuned(chunkbench, name):
    make, array, flags, _ = INPUTS[name]
    make(chunkbench.folder / name)
    return advice(chunkbench, name, f"--array={array}", *flags.split())


def check_layout(path, name):
    _, array, flags, _ = INPUTS[name]
    written = opened(path)[f"{array}/data" if flags == SPARSE else array]
    assert written.chunks == ((100,) if flags == SPARSE else (30, 8)) and codec_of(written) == "gzip:4"
    assert getattr(written, "shards", None) == ((60, 16) if "--shards" in flags else None)


@pytest.mark.parametrize("name", INPUTS)
def test_the_command_is_printed_and_keeps_everything(chunkbench, name):
    found, printed = tuned(chunkbench, name)
    assert found["command"] in printed and "import " not in printed
    path = run(chunkbench, "sh", "-c", found["command"])
    check_layout(path, name)
    chunkbench("verify", name, path)


@pytest.mark.parametrize("name", INPUTS)
def test_the_code_runs_and_says_what_it_leaves_out(chunkbench, name):
    code = tuned(chunkbench, name)[0]["code"]
    for words in INPUTS[name][3]:
        assert words in left_out(code)
    path = run(chunkbench, sys.executable, "-c", code)
    check_layout(path, name)
    for line in chunkbench("verify", name, path, code=1 if "siblings" not in name else 0).stdout.splitlines():
        node, _, rest = line.strip().partition(": ")
        assert "value at" not in rest and "values, first" not in rest
        if rest.startswith("node: ") and rest.endswith("only in OLD") and "utf-7" not in rest + node:
            assert f'"{node}"' in left_out(code) or " more" in left_out(code)
    if name == "groups.nc":
        assert netCDF4.Dataset(path).dimensions["time"].isunlimited()


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_code_keeps_the_fill_value_and_the_axes(chunkbench, tmp_path, version):
    siblings(version)(tmp_path / "a.zarr")
    found, printed = advice(chunkbench, "a.zarr", "--array", "rain", "--emit", "zarr", *DENSE.split())
    assert "import zarr" in printed and "chunkbench apply a.zarr" not in printed
    path = run(chunkbench, sys.executable, "-c", found["code"])
    xarray.testing.assert_identical(xarray.open_zarr(path).rain, xarray.open_zarr(tmp_path / "a.zarr").rain)
    lines = chunkbench("verify", "a.zarr", path, code=1).stdout.splitlines()
    assert lines[1:] == ["  snow: node: an array only in OLD"] and 'all of "snow"' in left_out(found["code"])


@pytest.mark.parametrize("target", ["h5py", "anndata"])
@pytest.mark.parametrize("make", [contiguous, mudata])
def test_a_contiguous_sparse_matrix(chunkbench, tmp_path, make, target):
    make(tmp_path / "a.h5")
    array = "X" if make is contiguous else "mod/rna/X"
    flags = ["--encoding", "csr", "--sparse-chunks", "contiguous", "--codec", "none", "--emit", target]
    code = advice(chunkbench, "a.h5", "--array", array, *flags)[0]["code"]
    matrix = opened(run(chunkbench, sys.executable, "-c", code))["X" if target == "anndata" else array]
    assert matrix["data"].chunks is None and left_out(code)
    assert np.array_equal(anndata.io.read_elem(matrix).toarray(), VALUES)


@pytest.mark.skipif(not shutil.which("h5repack"), reason="h5repack is not on PATH")
def test_code_without_a_comment_passes_verify(chunkbench, tmp_path):
    layers(tmp_path / "a.h5ad")
    code = advice(chunkbench, "a.h5ad", "--emit", "h5repack", "--encoding", "csr", *SPARSE.split()[2:])[0]["code"]
    assert not left_out(code)
    chunkbench("verify", "a.h5ad", run(chunkbench, "sh", "-c", code))
