"""`apply` from one format to another, compared by the library of each community."""

import json
import warnings

import anndata
import h5py
import netCDF4
import numpy as np
import ome_zarr_models
import pandas as pd
import pytest
import scanpy
import scipy.sparse
import xarray
import zarr
from support.binary import REAL, WITH_PYTHON

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
VERSIONS = pytest.mark.parametrize("version", ["zarr2", "zarr3"])
rng = np.random.default_rng(0)


@pytest.fixture
def apply(chunkbench, tmp_path):
    def apply(source, name, *flags, judge=None):
        """Writes a dataset under a name whose stem may be a version of Zarr.

        `judge` is the library that must also pass it as the second judge.
        """
        stem = name.split(".")[0]
        version = ["--format", stem] if stem.startswith("zarr") else []
        done = chunkbench("apply", source, name, *version, *flags, env=WITH_PYTHON if judge else None)
        if judge:
            assert f"and by {judge}" in done.stdout
        return tmp_path / name

    return apply


@pytest.fixture
def refused(chunkbench, tmp_path):
    def refused(source, name, *flags, says):
        stderr = chunkbench("apply", source, name, *flags, code=2).stderr
        assert [word for word in says if word not in stderr] == [], stderr
        assert not (tmp_path / name).exists()

    return refused


def tree(path, **options):
    engine = "zarr" if path.suffix == ".zarr" else "netcdf4"
    with xarray.open_datatree(path, engine=engine, **options) as opened:
        return opened.load()


def same_trees(old, new, **options):
    old = tree(old, **options)
    new = tree(new, **options)
    xarray.testing.assert_identical(old, new)
    for group in old.subtree:
        for name, variable in group.variables.items():
            assert variable.dtype.kind in "OUT" or variable.dtype == new[group.path][name].dtype, name


def weather(path, first_day=0, days=5):
    """A netCDF file with every kind of variable, as the C library writes it."""
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts({"title": "météo", "empty": "", "one": np.int16(3), "pair": np.float32([0.1, np.nan])})
        file.setncattr_string("names", ["a", "bc"])
        for name, length in {"time": None, "y": 3, "x": 4, "letters": 5, "unused": 2}.items():
            file.createDimension(name, length)

        def add(name, dtype, axes, values, parent=file, attributes=None, **options):
            variable = parent.createVariable(name, dtype, axes, **options)
            if values is not None:
                variable[...] = values
            variable.setncatts(attributes or {})

        cube = ("time", "y", "x")
        counts = (np.arange(days * 12) + 12 * first_day).reshape(days, 3, 4) % 7 - 1
        add("time", "f8", "time", first_day + np.arange(days), attributes={"units": "days since 2000-01-01"})
        add("y", ">f4", "y", [1, 2, 3], endian="big")
        add("x", "i4", ("y", "x"), np.ones((3, 4)))
        add("rain", "f4", cube, counts, zlib=True, chunksizes=(1, 3, 4), least_significant_digit=2)
        add("packed", "i2", cube, counts, fill_value=-1, attributes={"scale_factor": 0.1, "add_offset": 7.0})
        marked = np.where(counts < 0, 1e20, counts)
        add("marked", "f4", cube, marked, fill_value=1e20, attributes={"missing_value": np.float32(1e20)})
        add("wet", "i1", cube, counts > 0, attributes={"dtype": "bool"})
        add("never", "f4", ("y", "x"), None, chunksizes=(1, 4))
        add("height", "f8", (), 2.0)
        add("label", str, "y", np.array(["é", "", "north"], object))
        add("code", "S1", ("y", "letters"), np.array([b"ab", b"", b"cdefg"], "S5").view("S1").reshape(3, 5))
        add("flags", "u1", cube, counts + 1, parent=file.createGroup("quality"), fill_value=0)


@VERSIONS
def test_netcdf_becomes_zarr_and_netcdf_again(apply, tmp_path, version):
    source = tmp_path / "in.nc"
    weather(source)
    with netCDF4.Dataset(source, "a") as file:
        file.createVariable("late", "i2", ("time", "x"), fill_value=-9)[:2] = np.ones((2, 4))
        file.createVariable("word", str, "time")[0] = "first"
    written = apply(source, f"{version}.zarr", "--array", "rain", "--chunks", "time=-1,y=2,x=2", judge="xarray")
    other = apply(written, "zarr2.again.zarr" if version == "zarr3" else "zarr3.again.zarr")
    for copy in written, other, apply(written, "back.nc", judge="xarray"):
        same_trees(source, copy)
    root = zarr.open_group(written, mode="r")
    assert (root["rain"].chunks, root["packed"].dtype, root["code"].dtype) == ((5, 2, 2), "i2", "S5")


@VERSIONS
def test_xarray_appends_a_day(apply, tmp_path, version):
    for name, first_day, days in ("in.nc", 0, 5), ("day.nc", 5, 1), ("all.nc", 0, 6):
        weather(tmp_path / name, first_day, days)
    written = apply("in.nc", f"{version}.zarr", "--chunks", "time=-1,y=2,x=2")
    with xarray.open_dataset(tmp_path / "day.nc") as day:
        day.to_zarr(written, append_dim="time")
    xarray.testing.assert_identical(xarray.load_dataset(tmp_path / "all.nc"), xarray.open_zarr(written).load())


@VERSIONS
def test_factors_in_float32_decode_as_in_the_copy_by_xarray(apply, tmp_path, version):
    packing = {"dtype": "i2", "scale_factor": np.float32(0.01), "add_offset": np.float32(273.15), "_FillValue": -1}
    data = xarray.Dataset({"t": ("x", np.float32([270.1, np.nan, 280.7]))})
    data.to_netcdf(tmp_path / "in.nc", encoding={"t": packing})
    xarray.load_dataset(tmp_path / "in.nc").to_zarr(tmp_path / "theirs.zarr", zarr_format=int(version[-1]))
    written = apply("in.nc", f"{version}.zarr")
    same_trees(tmp_path / "theirs.zarr", written)
    same_trees(tmp_path / "in.nc", written, mask_and_scale=False)


@VERSIONS
def test_an_enum_keeps_its_names(apply, tmp_path, version):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("x", 3)
        kind = file.createEnumType("u1", "sky_t", {"clear": 0, "rain": 1, "unknown": 255})
        file.createVariable("sky", kind, "x", fill_value=255)[:2] = [1, 0]
    written = apply("in.nc", f"{version}.zarr", judge="xarray" if version == "zarr3" else None)
    xarray.testing.assert_equal(tree(tmp_path / "in.nc"), tree(written))
    assert zarr.open_array(written / "sky").attrs["_nc_enum"] == {"clear": 0, "rain": 1, "unknown": 255}


@VERSIONS
def test_the_copy_by_xarray_verifies_until_it_is_changed(chunkbench, tmp_path, version):
    weather(tmp_path / "in.nc")
    tree(tmp_path / "in.nc").to_zarr(tmp_path / "theirs.zarr", zarr_format=int(version[-1]))
    chunkbench("verify", "in.nc", "theirs.zarr")
    zarr.open_array(tmp_path / "theirs.zarr/packed").attrs["add_offset"] = 7.5
    assert "add_offset" in chunkbench("verify", "in.nc", "theirs.zarr", code=1).stdout


@pytest.mark.parametrize("old", [2, 3])
@VERSIONS
def test_zeros_stay_zeros_and_siblings_keep_their_layout(apply, tmp_path, old, version):
    cube = ("time", "y", "x")
    data = xarray.Dataset({name: (cube, rng.poisson(0.1, (8, 4, 4)).astype("f4")) for name in ("rain", "snow")})
    data = data.assign(count=(cube, np.zeros((8, 4, 4), "i2")), height=2.0, name=("y", list("abc") + [""]))
    layout = {"chunks": (1, 4, 4)} | ({"shards": (4, 4, 4)} if old == 3 else {})
    data.to_zarr(tmp_path / "in.zarr", zarr_format=old, encoding={"rain": layout, "snow": layout})
    data[["rain"]].to_zarr(tmp_path / "in.zarr", group="quality", mode="a", zarr_format=old)
    written = apply("in.zarr", f"{version}.zarr", "--array", "rain", "--chunks", "8x2x2", "--shards", "none")
    same_trees(tmp_path / "in.zarr", written)
    snow = zarr.open_array(written / "snow")
    assert (snow.chunks, snow.shards) == ((1, 4, 4), layout.get("shards") if version == "zarr3" else None)


def test_netcdf_keeps_its_groups_and_its_unlimited_axis(apply, tmp_path):
    weather(tmp_path / "in.nc")
    written = apply("in.nc", "out.nc", "--array", "rain", "--chunks", "time=-1")
    same_trees(tmp_path / "in.nc", written)
    with netCDF4.Dataset(written) as file:
        assert file.dimensions["time"].isunlimited() and file["rain"].chunking() == [5, 3, 4]


def same(old, new, where=""):
    """Compares what anndata read."""
    if isinstance(old, anndata.AnnData):
        parts = "X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns"
        for part in parts:
            same(getattr(old, part), getattr(new, part), part)
        assert (old.raw is None) == (new.raw is None)
        for part in ("X", "var", "varm") if old.raw else ():
            same(getattr(old.raw, part), getattr(new.raw, part), f"raw/{part}")
    elif isinstance(old, pd.DataFrame):
        # anndata gives the same element of strings another dtype in each format.
        old, new = (it.astype({name: object for name in it if it[name].dtype == "str"}) for it in (old, new))
        pd.testing.assert_frame_equal(old, new, obj=where)
    elif hasattr(old, "keys"):
        assert set(old.keys()) == set(new.keys()), where
        for key in old:
            same(old[key], new[key], f"{where}/{key}")
    elif isinstance(old, pd.api.extensions.ExtensionArray):
        pd.testing.assert_extension_array_equal(old, new, obj=where)
    elif old is None:
        assert new is None, where
    else:
        old, new = (np.asarray(it.toarray() if scipy.sparse.issparse(it) else it) for it in (old, new))
        assert old.shape == new.shape and (old.dtype == new.dtype or old.dtype.kind in "OUT"), where
        if old.dtype.kind in "iuf":
            np.testing.assert_array_equal(old, new, where)
        else:
            np.testing.assert_equal(old.tolist(), new.tolist(), where)


def read_cells(path):
    if path.suffix == ".h5ad":
        return anndata.read_h5ad(path)
    return anndata.read_zarr(zarr.storage.ZipStore(path) if path.suffix == ".zip" else path)


def cells():
    """Every kind of element in the specification but awkward arrays, which are groups of plain ones."""
    x = scipy.sparse.random(6, 4, 0.5, "csr", "f4", rng=0)
    columns = {
        "kind": pd.Categorical(["é", "b", None] * 2, ordered=True),
        "size": pd.Categorical([1, 2, 3] * 2),
        "maybe": pd.array([1, None, 3] * 2, "Int32"),
        "flag": pd.array([True, None, False] * 2, "boolean"),
        "note": pd.array(["a", None, "", "d", "e", "f"], "string"),
        "is": [True, False] * 3,
    }
    obs = pd.DataFrame(columns, pd.Index([f"céll{i}" for i in range(6)], name="barcode"))
    uns = {
        "none": None,
        "text": "é",
        "numbers": {"int": 1, "float": 0.5, "bool": True, "complex": np.array([1j]), "empty": np.zeros((0, 3))},
        "words": np.array([["a", "bé"], ["", "d"]]),
        "records": np.array([("gène", 1.5), ("", 2)], [("name", "O"), ("score", "f4")]),
        "nothing": {},
    }
    layers = {"dense": x.toarray(), "csc": x.tocsc(), "zeros": scipy.sparse.csr_matrix((6, 4))}
    obsm = {"pca": np.ones((6, 2)), "frame": obs[["kind"]]}
    data = anndata.AnnData(x, obs, uns=uns, layers=layers, obsm=obsm, obsp={"near": x @ x.T})
    data.raw = data
    return data


@VERSIONS
def test_anndata_becomes_zarr_and_hdf5_again(apply, tmp_path, version):
    cells().write_h5ad(tmp_path / "in.h5ad", compression="lzf")
    written = apply("in.h5ad", f"{version}.zarr", judge="anndata")
    for copy in written, apply(written, "back.h5ad"):
        same(read_cells(tmp_path / "in.h5ad"), read_cells(copy))


def test_names_that_anndata_keeps_in_a_list_survive(chunkbench, apply, tmp_path):
    data = anndata.AnnData(np.eye(2), pd.DataFrame({"a/b": [1, 2]}, ["x", "y"]), uns={"p/q": 1})
    data.write_h5ad(tmp_path / "in.h5ad", compat="0.14")
    data.write_zarr(tmp_path / "in.zarr", compat="0.14")
    for copy in apply("in.h5ad", "out.zarr"), apply("in.zarr", "out.h5ad"):
        same(read_cells(tmp_path / "in.h5ad"), read_cells(copy))
    [obs, *_] = json.loads(chunkbench("inspect", "in.h5ad", "--array", "obs", "--json").stdout)["arrays"]
    assert obs["shape"] == [2, 1]


def test_the_copies_by_anndata_verify(chunkbench, apply, tmp_path):
    cells().write_h5ad(tmp_path / "in.h5ad")
    read_cells(tmp_path / "in.h5ad").write_zarr(tmp_path / "theirs.zarr")
    chunkbench("verify", "in.h5ad", "theirs.zarr")
    chunkbench("verify", "theirs.zarr", "in.h5ad")
    written = apply("theirs.zarr", "out.h5ad")
    same(read_cells(tmp_path / "in.h5ad"), read_cells(written))
    with h5py.File(written) as file:
        assert file["X/data"].compression == "gzip" and file["X/data"].maxshape == (None,)


@pytest.mark.parametrize("name", ["out.h5ad", "zarr3.zarr"])
@pytest.mark.parametrize(("array", "encoding"), [("X", "csc"), ("X", "dense"), ("layers/dense", "csr")])
def test_a_matrix_changes_its_encoding(apply, tmp_path, name, array, encoding):
    cells().write_h5ad(tmp_path / "in.h5ad", compression="gzip")
    with h5py.File(tmp_path / "in.h5ad", "a") as file:
        file[array].attrs["unit"] = "counts"
    written = apply("in.h5ad", name, "--array", array, "--encoding", encoding)
    same(read_cells(tmp_path / "in.h5ad"), read_cells(written))
    root = h5py.File(written) if name == "out.h5ad" else zarr.open_group(written)
    assert getattr(anndata.io.read_elem(root[array]), "format", "dense") == encoding
    assert root[array].attrs["unit"] == "counts"
    assert name != "out.h5ad" or root["layers/csc/data"].compression == "gzip"


def test_an_encoding_that_would_break_or_lose_something_is_refused(refused, tmp_path):
    cells().write_h5ad(tmp_path / "in.h5ad")
    with h5py.File(tmp_path / "in.h5ad", "a") as file:
        file["X/extra"] = [1]
        file["layers/dense"].attrs["shape"] = "round"
        file["uns/alias"] = h5py.SoftLink("/layers/csc/indices")
    for array, encoding, word in (
        ("X", "dense", "X/extra"),
        ("layers/dense", "csr", "shape"),
        ("layers/csc", "csr", "alias"),
    ):
        refused("in.h5ad", "out.h5ad", "--array", array, "--encoding", encoding, says=[array, word])
    weather(tmp_path / "in.nc")
    refused("in.nc", "out.nc", "--array", "never", "--encoding", "csr", says=["never", "netCDF"])


def test_mudata_keeps_its_signature(apply, tmp_path):
    signature = b"MuData (format-version=0.1.0;creator=mudata;creator-version=0.3.1)"
    with h5py.File(tmp_path / "in.h5mu", "w", userblock_size=512) as file:
        file.attrs.update({"encoding-type": "MuData", "encoding-version": "0.1.0", "axis": 0})
        file.attrs.update({"encoder": "mudata", "encoder-version": "0.3.1"})
        for name, element in {"obs": cells().obs, "var": cells().var, "mod": {"rna": cells()}}.items():
            anndata.io.write_elem(file, name, element)
    with open(tmp_path / "in.h5mu", "r+b") as file:
        file.write(signature)
    written = apply("in.h5mu", "zarr3.zarr", "--array", "mod/rna/X", "--encoding", "csc", judge="anndata")
    back = apply(written, "back.h5mu", "--format", "hdf5")
    assert back.read_bytes()[:512] == signature.ljust(512, b"\0")
    for root in zarr.open_group(written), h5py.File(back):
        same(anndata.io.read_elem(h5py.File(tmp_path / "in.h5mu")["mod"]), anndata.io.read_elem(root["mod"]))


def image(group, **attributes):
    values = rng.poisson(3, (2, 8, 8)).astype("u2")
    for name, level in ("0", values), ("1", values[:, ::2, ::2]):
        keys = {"name": "v2", "separator": "/"}
        group.create_array(name, data=level, chunks=(1, *level.shape[1:]), chunk_key_encoding=keys)
    axes = [{"name": name, "type": "space"} for name in "zyx"]
    scales = [[{"type": "scale", "scale": [1.0, 2.0**level, 2.0**level]}] for level in (0, 1)]
    levels = [{"path": str(level), "coordinateTransformations": scale} for level, scale in enumerate(scales)]
    group.attrs.update({"multiscales": [{"version": "0.4", "axes": axes, "datasets": levels}], **attributes})


def contents(path):
    """Each node's attributes and values."""
    root = zarr.open_group(path, mode="r")
    nodes = [("", root), *root.members(max_depth=None)]
    return {name: (dict(node.attrs), isinstance(node, zarr.Array) and node[...].tolist()) for name, node in nodes}


def valid(path):
    """The version and the kind that the validator finds."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", ome_zarr_models.exceptions.ValidationWarning)
        model = ome_zarr_models.open_ome_zarr(zarr.open_group(path, mode="r"))
    return model.ome_zarr_version, type(model).__name__


def test_all_levels_of_several_images_get_shards_whatever_their_size(chunkbench, tmp_path):
    for name in "ab":
        write_levels(zarr.create_group(tmp_path / "in.zarr", path=name, zarr_format=2))
    chunkbench("apply", "in.zarr", "out.zarr", "--format", "zarr3", "--shards", "128x128")
    written = zarr.open_group(tmp_path / "out.zarr")
    assert {written[path].shards for path in ("a/0", "a/1", "b/0", "b/1")} == {(128, 128)}


def write_levels(root):
    datasets = []
    for level, side in enumerate([256, 128]):
        root.create_array(str(level), data=np.ones((side, side), "u2"), chunks=(64, 64))
        scale = {"type": "scale", "scale": [256 / side] * 2}
        datasets.append({"path": str(level), "coordinateTransformations": [scale]})
    axes = [{"name": name, "type": "space"} for name in "yx"]
    root.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]


def test_a_plate_goes_to_the_next_version_and_back(apply, tmp_path):
    root = zarr.open_group(tmp_path / "in.zarr", zarr_format=2)
    wells = [{"path": "A/1", "rowIndex": 0, "columnIndex": 0}]
    plate = {"version": "0.4", "name": "p", "rows": [{"name": "A"}], "columns": [{"name": "1"}], "wells": wells}
    root.attrs.update(plate=plate, author="me")
    root.create_group("A/1").attrs["well"] = {"version": "0.4", "images": [{"path": "0"}]}
    window = {"min": 0, "max": 9, "start": 0, "end": 9}
    image(root.create_group("A/1/0"), omero={"channels": [{"color": "FF0000", "window": window}]})
    root.create_group("A/1/0/labels").attrs["labels"] = ["cells"]
    label = {"version": "0.4", "colors": [{"label-value": 1, "rgba": [1, 2, 3, 4]}]}
    image(root.create_group("A/1/0/labels/cells"), **{"image-label": label})
    new = apply("in.zarr", "zarr3.zarr")
    back = apply(new, "zarr2.zarr")
    for path, version in (new, "0.5"), (back, "0.4"):
        kinds = {"": "HCS", "A/1": "Well", "A/1/0": "Image", "A/1/0/labels/cells": "ImageLabel"}
        assert {part: valid(path / part) for part in kinds} == {part: (version, kinds[part]) for part in kinds}
    assert contents(back) == contents(tmp_path / "in.zarr")
    assert sorted(zarr.open_group(new).attrs) == ["author", "ome"] and (back / "A/1/0/1/1/0/0").is_file()


@VERSIONS
def test_every_level_of_an_image_gets_the_new_chunks(apply, tmp_path, version):
    image(zarr.open_group(tmp_path / "in.zarr", zarr_format=2))
    written = apply("in.zarr", f"{version}.zarr", "--chunks", "2x2x2")
    assert valid(written) == ("0.4" if version == "zarr2" else "0.5", "Image")
    for level in "01":
        array = zarr.open_array(written / level)
        assert array.chunks == (2, 2, 2) and array[...].tolist() == contents(tmp_path / "in.zarr")[level][1]


@VERSIONS
def test_a_plain_file_becomes_zarr_and_hdf5_again(apply, tmp_path, version):
    arrays = {
        "g/big": np.arange(6, dtype=">i4").reshape(2, 3),
        "flags": np.array([True, False]),
        "waves": np.array([1j, 2]),
        "bytes": np.array([b"\xff", b"ab"]),
        "pairs": np.array([(1, 0.5)], "i2,f4"),
        "one": np.array(1.5, "f2"),
        "none": np.zeros((0, 2)),
    }
    attributes = {"text": "é", "list": [7], "grid": [[1.5], [np.inf]], "huge": 2**64 - 1, "yes": True}
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.update(arrays)
        file["g"].attrs.update(attributes)
        file.create_dataset("gaps", (4, 4), "i2", chunks=(2, 2), fillvalue=7)[0, 0] = 1
    written = apply("in.h5", f"{version}.zarr", judge="h5py")
    for root in zarr.open_group(written), h5py.File(apply(written, "back.h5", judge="h5py")):
        for name, values in arrays.items():
            assert root[name].shape == values.shape and np.asarray(root[name][()]).tolist() == values.tolist()
        assert {name: np.asarray(value).tolist() for name, value in root["g"].attrs.items()} == attributes
        assert root["gaps"][...].sum() == 1 + 15 * 7
    assert zarr.open_array(written / "gaps").nchunks_initialized == 1


def test_a_store_that_is_one_array_becomes_x(apply, tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=np.eye(3), chunks=(8, 2), dimension_names=["a", "b"])
    with h5py.File(apply("in.zarr", "out.h5")) as file:
        assert (file["X"][...] == np.eye(3)).all() and [axis.label for axis in file["X"].dims] == ["a", "b"]


def test_all_that_zarr_cannot_hold_is_named_at_once(refused, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w", userblock_size=512) as file:
        file.update(data=np.eye(3), soft=h5py.SoftLink("/data"), shapeless=h5py.Empty("f4"))
        file["refs"] = np.array([file["data"].ref], h5py.ref_dtype)
        file["latin"] = np.array([b"caf\xe9"], h5py.string_dtype())
        file["data"].attrs.update(pointer=file.ref, wave=1j, degrees=np.bytes_(b"\xb0C"))
    with open(tmp_path / "in.h5", "r+b") as file:
        file.write(b"my own header")
    names = ["user block", "soft", "shapeless", "refs", "latin", "pointer", "wave", "degrees"]
    refused("in.h5", "out.zarr", says=names)


def test_all_that_hdf5_cannot_hold_is_named_at_once(refused, tmp_path):
    root = zarr.open_group(tmp_path / "in.zarr", attributes={"nested": {"a": 1}, "ragged": [[1], []], "void": None})
    root.create_array("times", data=np.array(["2000-01-01"], "M8[s]"))
    root.create_array("zeros", data=np.array(["a\0b"]))
    (tmp_path / "in.zarr/notes.txt").write_text("mine")
    refused("in.zarr", "out.h5", says=["nested", "ragged", "void", "times", "zeros", "notes.txt"])


def test_an_image_from_before_the_last_version_is_refused(refused, tmp_path):
    image(zarr.open_group(tmp_path / "in.zarr", zarr_format=2))
    attributes = tmp_path / "in.zarr/.zattrs"
    attributes.write_text(json.dumps(json.loads(attributes.read_text())).replace('"0.4"', '"0.3"'))
    refused("in.zarr", "out.zarr", "--format", "zarr3", says=["0.3"])


def public(*patterns):
    names = sorted(path.name for pattern in patterns for path in REAL.glob(pattern))
    return pytest.mark.parametrize("name", names or ["missing"])


@public("*.h5ad", "*.zarr.zip")
def test_public_anndata(apply, real, name):
    original = read_cells(real / name)
    flags = [] if original.X is None else ["--encoding", "csc"]
    new = apply(real / name, "zarr3.zarr", *flags)
    for copy in new, apply(real / name, "zarr2.zarr"), apply(real / name, "out.h5ad", *flags), apply(new, "back.h5ad"):
        same(original, read_cells(copy))


@public("*.nc")
def test_public_netcdf(apply, real, name):
    new = apply(real / name, "zarr3.zarr", "--chunks", "time=-1,plev=4,lat=16", judge="xarray")
    for copy in new, apply(real / name, "zarr2.zarr"), apply(real / name, "out.nc"), apply(new, "back.nc"):
        same_trees(real / name, copy)


def test_public_cell_ranger(apply, refused, real):
    source = real / "10x-v3.h5"
    for copy in apply(source, "out.h5", "--sparse-chunks", "1000"), apply(apply(source, "zarr3.zarr"), "back.h5"):
        same(scanpy.read_10x_h5(source), scanpy.read_10x_h5(copy))
    refused(source, "csc.h5", "--encoding", "csc", says=["matrix", "Cell Ranger"])


def test_public_plain_file(apply, real):
    source = real / "compressed_v1.hdf5"
    for root in h5py.File(apply(source, "out.h5", "--chunks", "4096")), zarr.open(apply(source, "zarr3.zarr")):
        np.testing.assert_array_equal(root["temperature"][...], h5py.File(source)["temperature"][...])


def test_public_image(apply, real):
    new = apply(real / "ome-image.zarr", "zarr3.zarr", "--chunks", "y=4,x=4")
    assert valid(new) == ("0.5", "Image")
    assert contents(apply(new, "zarr2.zarr")) == contents(real / "ome-image.zarr")
