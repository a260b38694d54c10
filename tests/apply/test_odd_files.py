"""Files that their own libraries read are copied, or refused before anything is written."""

import ctypes
import os
import shutil
import zlib

import h5py
import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray
import zarr
from support.hdf5_files import GRID

pytestmark = pytest.mark.filterwarnings("ignore")


def cell_array(group, name, filler):
    """An array of references whose fill value points to `filler`, as in MATLAB. h5py has no call for that."""
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    set_fill = ctypes.CDLL(h5py.h5p.__file__).H5Pset_fill_value
    set_fill.argtypes = [ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p]
    assert set_fill(creation.id, h5py.h5t.STD_REF_OBJ.id, h5py.h5o.get_info(filler.id).addr.to_bytes(8, "little")) == 0
    h5py.h5d.create(group.id, name.encode(), h5py.h5t.STD_REF_OBJ, h5py.h5s.create_simple((2,)), creation)
    return group[name]


def test_fill_values_that_refer_to_later_nodes(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["z/empty"] = 0
        file["item"] = GRID
        inner = cell_array(file, "m", file["z/empty"])
        inner[0] = file["item"].ref
        cell_array(file, "a", inner)[1] = file["item"].ref
        file["b"] = file["a"]
    chunkbench("apply", "in.h5", "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert [file[reference].name for reference in file["m"]] == ["/item", "/z/empty"]
        assert [file[reference].name for reference in file["b"]] == ["/m", "/item"]


def test_a_complex_sparse_matrix_of_matlab_gets_a_codec(chunkbench, tmp_path):
    values = np.array([(1, 2), (3, 4)], [("real", "f8"), ("imag", "f8")])
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["m/data"] = values
        file["m/ir"] = np.array([0, 2], "u8")
        file["m/jc"] = np.array([0, 1, 2], "u8")
        file["m"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(3))
    chunkbench("apply", "in.h5", "out.h5", "--array", "m", "--codec", "gzip:3")
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["m/data"].compression_opts == 3 and np.array_equal(file["m/data"], values)


EVENTS = np.rec.fromarrays([np.arange(23), np.arange(23) / 4], dtype=[("start", ">u4"), ("mean", ">f8")])
SHORT = {"table": EVENTS, "numbers": np.arange(23, dtype=">i2"), "rows": GRID, "texts": np.array([b"ab", b"c"] * 7)}


def write_short(path, values, lost=0):
    """The last chunk ends after the last row, or `lost` bytes before that."""
    with h5py.File(path, "w") as file:
        chunks = (10, *values.shape[1:])
        array = file.create_dataset("x", values.shape, values.dtype, chunks=chunks, compression="gzip")
        for start in range(0, len(values), 10):
            stored = values[start : start + 10].tobytes()
            stored = stored[: len(stored) - lost] if start + 10 > len(values) else stored
            array.id.write_direct_chunk((start, 0)[: values.ndim], zlib.compress(stored))


@pytest.mark.parametrize("kind", SHORT)
def test_a_short_last_chunk_is_read_unless_it_lacks_values(chunkbench, tmp_path, kind):
    write_short(tmp_path / "in.h5", SHORT[kind])
    chunkbench("apply", "in.h5", "copy.h5")
    chunkbench("apply", "in.h5", "new.h5", "--array", "x", "--codec", "lzf")
    chunkbench("apply", "in.h5", "new.zarr", "--format", "zarr2")
    for found in h5py.File(tmp_path / "new.h5"), zarr.open_group(tmp_path / "new.zarr"):
        assert found["x"][...].tolist() == SHORT[kind].tolist()
    write_short(tmp_path / "cut.h5", SHORT[kind], lost=1)
    assert "chunk" in chunkbench("verify", "cut.h5", "new.h5", code=2).stderr


@pytest.mark.parametrize("values", [EVENTS, GRID[0]], ids=["table", "numbers"])
def test_a_codec_that_we_lack_is_refused_at_once(chunkbench, tmp_path, values):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        options = {"chunks": values.shape, "compression": 305, "allow_unknown_filter": True}
        file.create_dataset("x", values.shape, values.dtype, **options).id.write_direct_chunk((0,), b"packed")
    for output, flags in ("out.h5", []), ("out.zarr", []), ("out.zarr", ["--no-verify"]):
        refused = chunkbench("apply", "in.h5", output, *flags, code=2).stderr
        assert "x: it is compressed with lzo" in refused and ("--no-verify" in refused) == (output == "out.h5")
    assert os.listdir(tmp_path) == ["in.h5"]
    chunkbench("apply", "in.h5", "out.h5", "--no-verify")
    assert h5py.File(tmp_path / "out.h5")["x"].id.read_direct_chunk((0,)) == (0, b"packed")


@pytest.mark.parametrize("values", [EVENTS, GRID > 5, np.array(2.5)], ids=["table", "flags", "single"])
def test_a_zarr_codec_that_we_lack_is_refused_at_once(chunkbench, tmp_path, values):
    zarr.open_group(tmp_path / "in.zarr", zarr_format=2).create_array("x", data=values, compressors=numcodecs.LZMA())
    assert "cannot decode" in chunkbench("apply", "in.zarr", "out.h5", code=2).stderr


def test_fields_that_zarr_python_cannot_read_are_refused(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["tracks"] = np.zeros(3, [("id", "i4"), ("position", "f4", (3,))])
    assert "tracks has fields" in chunkbench("apply", "in.h5", "out.zarr", "--format", "zarr2", code=2).stderr


def test_a_zipped_store_without_coordinates_becomes_netcdf(chunkbench, tmp_path):
    rain = xarray.Dataset({"rain": (("day", "station"), GRID)})
    rain.to_zarr(tmp_path / "rain", zarr_format=2, consolidated=False)
    shutil.make_archive(tmp_path / "in", "zip", tmp_path, "rain")
    chunkbench("apply", "in.zip", "out.nc")
    assert xarray.open_dataset(tmp_path / "out.nc").identical(rain)


def test_a_dimension_of_nczarr_stays_in_its_group(chunkbench, tmp_path):
    with netCDF4.Dataset(f"{tmp_path.as_uri()}/in.zarr#mode=nczarr,file", "w") as store:
        store.createDimension("station", 10)
        for name in "north", "south":
            store.createGroup(name).createVariable("height", "i4", "station")[:] = GRID[0]
    chunkbench("apply", "in.zarr", "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert list(file.dimensions) == ["station"] and not file["north"].dimensions
        assert file["south/height"][:].tolist() == GRID[0].tolist()


@pytest.fixture
def linked(tmp_path):
    """A file whose values lie in other files, which it names in every way."""
    folder = tmp_path / "project/raw"
    (folder / "frames").mkdir(parents=True)
    for factor, name in enumerate(["dark.h5", "frames/1.h5", "../flat.h5"], 1):
        with h5py.File(folder / name, "w") as file:
            file["group/x"] = GRID * factor
    (folder / "bytes.raw").write_bytes(GRID.tobytes())
    with h5py.File(folder / "scan.h5", "w") as file:
        file["X"] = GRID
        for name, other in [("beside", "dark.h5"), ("below", "frames/1.h5"), ("above", "../flat.h5")]:
            file[f"links/{name}"] = h5py.ExternalLink(other, "group/x")
        file["links/moved"] = h5py.ExternalLink("/no/such/folder/dark.h5", "group/x")
        file["links/absolute"] = h5py.ExternalLink(folder / "dark.h5", "group/x")
        file["broken"] = h5py.ExternalLink("gone.h5", "x")
        virtual = h5py.VirtualLayout(GRID.shape, GRID.dtype)
        virtual[...] = h5py.VirtualSource("frames/1.h5", "group/x", GRID.shape)
        file.create_virtual_dataset("virtual", virtual)
        file.create_dataset("raw", GRID.shape, GRID.dtype, external=[("bytes.raw", 0, GRID.nbytes)])
    return folder


@pytest.mark.parametrize("output", ["fast.h5", "../fast/scan.h5", "../shortcut/scan.h5", "../../project/a/b/scan.h5"])
def test_links_lead_to_their_data_from_any_folder(chunkbench, tmp_path, linked, output):
    (linked / "../deep/down").mkdir(parents=True)
    (linked / "../shortcut").symlink_to("deep/down")
    # A stranger with the name of a linked file.
    (linked / "../fast").mkdir()
    h5py.File(linked / "../fast/dark.h5", "w").close()
    chunkbench.folder = linked
    chunkbench("apply", "scan.h5", output, "--chunks", "4x4")
    chunkbench("verify", "scan.h5", output)
    with h5py.File(linked / output) as file:
        assert np.array_equal(file["links/absolute"], GRID)
        assert file.get("broken", getlink=True).filename == "gone.h5"
        assert (file["links"].get("beside", getlink=True).filename == "dark.h5") == (output == "fast.h5")
    (tmp_path / "project").rename(tmp_path / "renamed")
    with h5py.File(tmp_path / "renamed/raw" / output.replace("project", "renamed")) as file:
        for name, factor in {"links/beside": 1, "links/below": 2, "links/above": 3, "links/moved": 1}.items():
            assert np.array_equal(file[name], GRID * factor), name
        assert np.array_equal(file["virtual"], GRID * 2) and np.array_equal(file["raw"], GRID)


def test_a_relative_link_cannot_go_to_a_bucket(chunkbench, linked, bucket):
    chunkbench.folder = linked
    assert "is a link into" in chunkbench("apply", "scan.h5", f"{bucket.url}/scan.h5", env=bucket.env, code=2).stderr
    assert not bucket.objects()
