"""`verify` passes what other libraries wrote alike in other layouts and formats, and names each planted change."""

import json
import shutil
import signal

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse
import xarray
import zarr
from support.binary import HANG_TIMEOUT_S, real_arrays
from support.processes import wait_until

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
COUNTS = np.random.default_rng(0).poisson(0.3, (30, 20)).astype("f4")
RECORD = np.dtype([("id", ">i2"), ("name", "S3"), ("at", "f4", (2,))])


def differences(chunkbench, *args, **options):
    return [line.strip() for line in chunkbench("verify", *args, code=1, **options).stdout.splitlines()[1:]]


def write_hdf5(path, **layout):
    """A little of everything. With a layout, the members come in reverse."""
    field = np.arange(24.0).reshape(2, 3, 4)
    field[0, 0, :2] = np.nan, 0.0
    arrays = {
        "field": {"data": field, "maxshape": (None, 3, 4), "fillvalue": -1},
        "group/big": {"data": np.arange(6, dtype=">i4")},
        "group/flags": {"data": [True, False, True]},
        "names": {"data": ["a", "é", ""], "dtype": h5py.string_dtype()},
        "records": {"data": np.array([(1, b"ab", (1, 2)), (2, b"c", (3, 4))], RECORD)},
    }
    with h5py.File(path, "w", userblock_size=512, track_order=True) as file:
        for name in sorted(arrays, reverse=bool(layout)):
            file.create_dataset(name, **arrays[name], **layout)
        first, second = sorted(["one", "same"], reverse=bool(layout))
        file[first] = 1.5
        file[second] = file[first]
        file["soft"] = h5py.SoftLink("/field")
        file["outside"] = h5py.ExternalLink("other.h5", "/x")
        file["type"] = np.dtype("i2")
        file["pointers"] = np.array([file["one"].ref, file["group"].ref], h5py.ref_dtype)
        file["field"].attrs.update(units="K", range=np.array([0.0, 1.0], "f4"), partner=file["same"].ref)
        file["field"].dims[0].label = "time"


def replace(file, name, **arguments):
    del file[name]
    file.create_dataset(name, **arguments)


def relink(file, name, target):
    del file[name]
    file[name] = target


OTHER_NAN = np.array(0x7FF8000000000001, "u8").view("f8")
HDF5_CHANGES = {
    "field: the value at [1, 2, 3]: 23.0 in OLD, 0.5 in NEW": lambda f: f["field"].__setitem__((1, 2, 3), 0.5),
    "field: the value at [0, 0, 1]: 0.0 in OLD, -0.0 in NEW": lambda f: f["field"].__setitem__((0, 0, 1), -0.0),
    "NaN (0x7ff8000000000001) in NEW": lambda f: f["field"].__setitem__((0, 0, 0), OTHER_NAN),
    "field: 2 values, first at [1, 0, 0]": lambda f: f["field"].__setitem__((1, 0, slice(2)), [13, 12]),
    "field: shape: 2x3x4 in OLD, 3x3x4 in NEW": lambda f: f["field"].resize(3, 0),
    'field: attribute units: "K" in OLD, "C" in NEW': lambda f: f["field"].attrs.modify("units", "C"),
    'field: attribute units: "K" only in OLD': lambda f: f["field"].attrs.__delitem__("units"),
    "type of attribute range: float32 in OLD, float64": lambda f: f["field"].attrs.create("range", [0.0, 1.0]),
    "shape of attribute range: 2 in OLD, 1x2": lambda f: f["field"].attrs.create("range", [[0, 1]], dtype="f4"),
    "[0.0, 1.0] in OLD, [-0.0, 1.0] in NEW": lambda f: f["field"].attrs.modify("range", [-0.0, 1]),
    "a reference to /names in NEW": lambda f: f["field"].attrs.modify("partner", f["names"].ref),
    "field: axis names": lambda f: setattr(f["field"].dims[0], "label", "day"),
    "big: type: big-endian int32 in OLD, int32": lambda f: replace(f, "group/big", data=np.arange(6), dtype="<i4"),
    "big: fill value": lambda f: replace(f, "group/big", data=np.arange(6), dtype=">i4", fillvalue=7),
    "6 in OLD, unlimited in NEW": lambda f: replace(f, "group/big", data=np.arange(6), dtype=">i4", maxshape=(None,)),
    "flags: the value at [1]: false in OLD, true in NEW": lambda f: f["group/flags"].__setitem__(1, True),
    'names: the value at [1]: "é" in OLD, "e" in NEW': lambda f: f["names"].__setitem__(1, "e"),
    "records: the value at [1]": lambda f: f["records"].__setitem__(1, np.array((2, b"c", (3, 5)), RECORD)),
    "pointers: the value at [1]": lambda f: f["pointers"].__setitem__(1, f["names"].ref),
    "one: value: 1.5 in OLD, 2.5 in NEW": lambda f: f["one"].__setitem__((), 2.5),
    "labels: node: an array only in NEW": lambda f: f.move("names", "labels"),
    "same: hard link": lambda f: relink(f, "same", 1.5),
    "a soft link to /names in NEW": lambda f: relink(f, "soft", h5py.SoftLink("/names")),
    "a link to /y in other.h5 in NEW": lambda f: relink(f, "outside", h5py.ExternalLink("other.h5", "/y")),
    "the named type int32 in NEW": lambda f: relink(f, "type", np.dtype("i4")),
}


def test_hdf5_is_the_same_in_another_layout_and_order(chunkbench, tmp_path):
    write_hdf5(tmp_path / "old.h5")
    write_hdf5(tmp_path / "new.h5", chunks=True, compression="gzip", shuffle=True)
    assert "the same" in chunkbench("verify", "old.h5", "new.h5", "--workers", 1, "--max-memory", "1MiB").stdout
    with open(tmp_path / "new.h5", "r+b") as file:
        file.write(b"mine")
    [found] = differences(chunkbench, "old.h5", "new.h5")
    assert "user block" in found and "mine" in found


@pytest.mark.parametrize("expected", HDF5_CHANGES)
def test_a_change_to_hdf5_is_named(chunkbench, tmp_path, expected):
    write_hdf5(tmp_path / "old.h5")
    write_hdf5(tmp_path / "new.h5", chunks=True, compression="gzip")
    with h5py.File(tmp_path / "new.h5", "r+") as file:
        HDF5_CHANGES[expected](file)
    found = differences(chunkbench, "old.h5", "new.h5")
    assert expected in "\n".join(found) and len(found) <= 2


@pytest.mark.parametrize("seed", range(12))
def test_one_flipped_bit_is_found_between_any_layouts(chunkbench, tmp_path, seed):
    random = np.random.default_rng(seed)
    shape = tuple(int(n) for n in random.integers(1, 14, random.integers(1, 5)))
    dtype = np.dtype(["u1", "i2", "f2", "f4", "u8", "f8", "c8", "c16", "?"][seed % 9])
    values = random.integers(0, 3, shape).astype(dtype)

    def write(name, version):
        chunks = tuple(int(random.integers((n + 2) // 3, n + 1)) for n in shape)
        if version is None:
            with h5py.File(tmp_path / name, "w") as file:
                file.create_dataset("x", data=values, chunks=chunks)
        else:
            shards = tuple(2 * n for n in chunks) if version == 3 else None
            group = zarr.open_group(tmp_path / name, mode="w", zarr_format=version)
            group.create_array("x", data=values, chunks=chunks, shards=shards)

    versions = [(None, None), (3, 3), (None, 3), (2, 3), (3, None), (2, 2)][seed % 6]
    write("old", versions[0])
    write("new", versions[1])
    chunkbench("verify", "old", "new")
    place = int(random.integers(values.size))
    values.reshape(-1).view("u1")[place * dtype.itemsize] ^= 1
    write("new", versions[1])
    [found] = differences(chunkbench, "old", "new")
    assert found.startswith(f"x: the value at {[int(n) for n in np.unravel_index(place, shape)]}")


def test_the_first_of_several_changes_is_found_in_an_array_of_many_blocks(chunkbench, tmp_path):
    values = np.zeros((20, 300, 400), "f8")
    for name, chunks in [("old.h5", (1, 300, 400)), ("new.h5", (20, 100, 100))]:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("x", data=values, chunks=chunks, compression="lzf")
        values[7, 299, 3] = values[7, 299, 4] = values[19, 0, 0] = 2
    assert differences(chunkbench, "old.h5", "new.h5") == [
        "x: at least 3 values, first at [7, 299, 3]: 0.0 in OLD, 2.0 in NEW"
    ]


@pytest.mark.parametrize("kind", ["h5", "zarr"])
def test_only_what_was_written_of_a_huge_array_is_read(chunkbench, tmp_path, kind):
    def write(name, chunks, *more):
        arguments = {"shape": (300_000, 300_000), "dtype": "f4", "chunks": chunks}
        if kind == "h5":
            array = h5py.File(tmp_path / name, "w").create_dataset("x", fillvalue=7, **arguments)
        else:
            array = zarr.create_array(tmp_path / name, fill_value=7, config={"write_empty_chunks": True}, **arguments)
        for position, value in [((5, 5), 1), ((299_999, 100), 0), *more]:
            array[position] = value

    write("old", (100, 100))
    write("filled", (50, 400), ((1000, 1000), 7))
    write("new", (50, 400), ((123_456, 200_000), 0))
    chunkbench("verify", "old", "filled")
    [found] = differences(chunkbench, "old", "new")
    assert found.endswith("the value at [123456, 200000]: 7.0 in OLD, 0.0 in NEW")


def write_zarr(path, version, **layout):
    group = zarr.open_group(path, mode="w", zarr_format=version, attributes={"limits": [0.0, 1], "more": {"a": None}})
    group.create_array("deep/x", data=COUNTS, fill_value=np.nan, **layout)
    group.create_array("names", shape=(2,), dtype=str)[:] = ["a", "b"]
    (path / "notes.txt").write_text("hello")
    return group


ZARR_CHANGES = {
    "deep/x: the value at [3, 4]": lambda group, _: group["deep/x"].__setitem__((3, 4), 99),
    'names: the value at [0]: "a" in OLD, "aa" in NEW': lambda group, _: group["names"].__setitem__(0, "aa"),
    "/: attribute limits: [0.0,1] in OLD, [-0.0,1] in NEW": lambda group, _: group.attrs.update(limits=[-0.0, 1]),
    "/: attribute limits: [0.0,1] in OLD, [0.0,1.0] in NEW": lambda group, _: group.attrs.update(limits=[0.0, 1.0]),
    "/: attribute more": lambda group, _: group.attrs.update(more={"b": None}),
    "deep/x: fill value": lambda group, _: group.create_array("deep/x", data=COUNTS, fill_value=0, overwrite=True),
    "deep/x: type": lambda group, _: group.create_array("deep/x", data=COUNTS.view("i4"), overwrite=True),
    "deep: node: a group only in OLD": lambda _, path: shutil.rmtree(path / "deep"),
    "notes.txt: byte 1": lambda _, path: (path / "notes.txt").write_text("hallo"),
    "notes.txt: file: 5 bytes only in OLD": lambda _, path: (path / "notes.txt").unlink(),
}


@pytest.mark.parametrize("version", [2, 3])
def test_a_change_to_zarr_is_named(chunkbench, tmp_path, version):
    write_zarr(tmp_path / "old", version)
    zarr.consolidate_metadata(tmp_path / "old")
    for expected, change in ZARR_CHANGES.items():
        group = write_zarr(tmp_path / "new", version, chunks=(16, 7), compressors=None)
        chunkbench("verify", "old", "new")
        change(group, tmp_path / "new")
        [found] = differences(chunkbench, "old", "new")
        assert found.startswith(expected)


def write_cells(path, x):
    obs = pd.DataFrame({"kind": pd.Categorical(["a", "b"] * 15), "ok": True}, index=[f"c{i}" for i in range(30)])
    cells = anndata.AnnData(x, obs=obs, obsm={"pca": COUNTS[:, :2]}, uns={"name": "test", "steps": {"n": 3}})
    cells.write_zarr(path) if path.suffix == ".zarr" else cells.write_h5ad(path)


def untidy(values):
    """CSR with wide indices, each row's in reverse, and a stored zero."""
    values = values.copy()
    row, column = np.argwhere(values == 0)[0]
    values[row, column] = 77
    x = scipy.sparse.csr_matrix(values[:, ::-1])
    x.indices = (values.shape[1] - 1 - x.indices).astype("i8")
    x.indptr = x.indptr.astype("i8")
    x.data[x.data == 77] = 0
    return x


@pytest.mark.parametrize("new", ["new.h5ad", "new.zarr"])
@pytest.mark.parametrize("encode", [np.asarray, scipy.sparse.csc_matrix, untidy])
def test_a_matrix_is_the_same_in_any_encoding(chunkbench, tmp_path, encode, new):
    write_cells(tmp_path / "old.h5ad", scipy.sparse.csr_matrix(COUNTS))
    write_cells(tmp_path / new, encode(COUNTS))
    chunkbench("verify", "old.h5ad", new)
    chunkbench("verify", new, "old.h5ad")
    changed = COUNTS.copy()
    changed[29, 11] = np.nan
    write_cells(tmp_path / new, encode(changed))
    [found] = differences(chunkbench, "old.h5ad", new)
    assert found.startswith("X: the value at [29, 11]")
    write_cells(tmp_path / new, encode(COUNTS.astype("f8")))
    assert differences(chunkbench, "old.h5ad", new) == ["X: type: float32 in OLD, float64 in NEW"]


def test_a_stored_negative_zero_is_a_value(chunkbench, tmp_path):
    for name, value in [("old.h5ad", 0.0), ("new.h5ad", -0.0)]:
        write_cells(tmp_path / name, scipy.sparse.csr_matrix(([value], ([2], [3])), COUNTS.shape))
    assert differences(chunkbench, "old.h5ad", "new.h5ad") == ["X: the value at [2, 3]: 0.0 in OLD, -0.0 in NEW"]


def write_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        file.title = "rain"
        for name, length in [("time", None), ("lat", 20), ("side", 2)]:
            file.createDimension(name, length)
        file.createVariable("time", "i4", "time").units = "hours since 1900-01-01 00:00:00.0"
        file["time"][:] = np.arange(30)
        file.createVariable("lat", "f4", "lat")[:] = np.arange(20)
        file.createVariable("edges", "f8", ("lat", "side"))[:] = 1
        file.createVariable("station", str, "lat")[:] = np.array(["a", "bcé"] * 10, object)
        file.createVariable("rain", "i2", ("time", "lat"), fill_value=-99, zlib=True).scale_factor = 0.5
        file["rain"][:] = np.ma.masked_equal(COUNTS, 2)
        file.createVariable("height", "f8")[:] = 2
        file.createGroup("quality").createVariable("flag", "u1", "time")[:] = 1


@pytest.mark.parametrize("version", [2, 3, "netcdf"])
def test_what_xarray_wrote_is_the_same(chunkbench, tmp_path, version):
    write_netcdf(tmp_path / "old")
    if version == "netcdf":
        xarray.open_datatree(tmp_path / "old", engine="netcdf4").load().to_zarr(tmp_path / "old.zarr")
    old = "old.zarr" if version == "netcdf" else "old"

    def write(change):
        tree = xarray.open_datatree(tmp_path / old, engine="zarr" if version == "netcdf" else "netcdf4").load()
        change(tree)
        if version == "netcdf":
            tree.to_netcdf(tmp_path / "new", engine="netcdf4")
        else:
            tree.to_zarr(tmp_path / "new", zarr_format=version, mode="w")

    write(lambda _: None)
    chunkbench("verify", old, "new")
    chunkbench("verify", "new", old)
    for expected, change in {
        "rain: the value at [3, 4]": lambda tree: tree["rain"].values.__setitem__((3, 4), 9),
        "station: the value at [0]": lambda tree: tree["station"].values.__setitem__(0, "b"),
        "/: attribute title": lambda tree: tree.attrs.update(title="snow"),
        "rain: type": lambda tree: tree["rain"].encoding.update(dtype="i4"),
        "-98": lambda tree: tree["rain"].encoding.update(_FillValue=-98),
        "quality: node": lambda tree: tree.__delitem__("quality"),
    }.items():
        write(change)
        assert expected in "\n".join(differences(chunkbench, old, "new"))


def test_the_list_is_bounded(chunkbench, tmp_path):
    zarr.open_group(tmp_path / "old", attributes={f"a{n}": "x" * 5000 + "\n1" for n in range(200)})
    zarr.open_group(tmp_path / "new", attributes={f"a{n}": "x" * 5000 + "\n2" for n in range(200)})
    found = differences(chunkbench, "old", "new")
    assert len(found) == 51 and found[-1] == "and 150 more"
    assert max(map(len, found)) < 300 and '2" in NEW' in found[0]


def test_what_cannot_be_read_is_an_error_and_no_difference(chunkbench, tmp_path):
    for name in ["old", "new"]:
        zarr.create_array(tmp_path / name, data=COUNTS)
    assert "gone: there is no such file" in chunkbench("verify", "old", "gone", code=2).stderr
    (tmp_path / "new/c/0/0").write_bytes(b"damaged")
    assert "NEW" in chunkbench("verify", "old", "new", code=2).stderr


def test_ctrl_c_stops_it(chunkbench, tmp_path):
    # With different fill values, all that was never written must be compared, which would take hours.
    for name, fill in [("old", 1), ("new", 2)]:
        zarr.create_array(tmp_path / name, shape=(10**6, 10**6), chunks=(1000, 1000), dtype="f4", fill_value=fill)
    assert json.loads((tmp_path / "new/zarr.json").read_text())["fill_value"] == 2
    with chunkbench.start("verify", "old", "new") as process:
        try:
            wait_until(lambda: psutil.Process(process.pid).cpu_times().user > 0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(HANG_TIMEOUT_S) == 130
        finally:
            process.kill()


def test_on_s3(chunkbench, tmp_path, bucket):
    write_cells(tmp_path / "old.h5ad", scipy.sparse.csr_matrix(COUNTS))
    write_cells(tmp_path / "new.zarr", COUNTS)
    write_cells(tmp_path / "other.h5ad", COUNTS + np.eye(30, 20, dtype="f4"))
    for name in ["old.h5ad", "new.zarr"]:
        bucket.upload(tmp_path / name)
    chunkbench("verify", f"{bucket.url}/old.h5ad", f"{bucket.url}/new.zarr", "--in-flight", 2, env=bucket.env)
    [found] = differences(chunkbench, f"{bucket.url}/new.zarr", "other.h5ad", env=bucket.env)
    assert found.startswith("X: 20 values, first at [0, 0]")


@pytest.mark.parametrize("entry", real_arrays())
def test_one_changed_value_is_the_only_difference_from_a_public_file(chunkbench, tmp_path, real, entry):
    source = real / entry["file"]
    copy = tmp_path / "copy"
    if source.suffix == ".zip":
        shutil.unpack_archive(source, copy)
    elif source.is_dir():
        shutil.copytree(source, copy, copy_function=shutil.copyfile)
        # The public files are read-only, and so are these copies of their folders.
        for folder in [copy, *copy.rglob("*")]:
            folder.chmod(0o700)
    else:
        shutil.copyfile(source, copy)
    chunkbench("verify", source, copy)

    root = zarr.open_group(copy, mode="r+") if copy.is_dir() else h5py.File(copy, "r+")
    values = root[entry["array"]] if entry["encoding"] == "dense" else root[entry["array"]]["data"]
    first = (0,) * values.ndim
    values[first] = 2 if values[first] == 1 else 1
    if copy.is_file():
        root.close()
    [found] = differences(chunkbench, source, copy)
    assert found.startswith(entry["array"]) and "the value at" in found
