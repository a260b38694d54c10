"""OUTPUT works where INPUT did: its strings, checksums, codecs and netCDF's types, as their own libraries see them."""

import json
import subprocess
import zlib

import anndata
import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import pytest
import scipy.sparse
import tensorstore
import xarray
import zarr
from support.binary import older_python

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
VERSIONS = pytest.mark.parametrize("version", ["zarr2", "zarr3"])
VALUES = np.random.default_rng(0).normal(size=(6, 40)).astype("f4")


@pytest.fixture
def apply(chunkbench, tmp_path):
    def apply(source, name, *flags):
        chunkbench("apply", source, name, *flags)
        return tmp_path / name

    return apply


def nczarr(path, mode="nczarr"):
    return f"file://{path}#mode={mode},file"


def in_tensorstore(path):
    driver = "zarr3" if (path / "zarr.json").exists() else "zarr"
    return tensorstore.open({"driver": driver, "kvstore": f"file://{path}"}).result().read().result()


def damage_first_chunk(array):
    [chunk, *_] = sorted(path for path in array.rglob("*") if path.is_file() and path.name[0].isdigit())
    stored = bytearray(chunk.read_bytes())
    stored[len(stored) // 2] ^= 1
    chunk.write_bytes(stored)


def notices_damage(array):
    damage_first_chunk(array)
    try:
        zarr.open_array(array, mode="r")[...]
    except (OSError, RuntimeError, ValueError, zlib.error):
        return True
    return False


@VERSIONS
@pytest.mark.parametrize("fill", [None, "unknown"])
def test_a_longer_string_is_appended_whole(apply, tmp_path, version, fill):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("time", 1)
        file.createVariable("ship", str, "time", fill_value=fill)[0] = "Ada"
    store = apply("in.nc", "out.zarr", "--format", version)
    later = np.array(["Endeavour", "unknown"], object)
    xarray.Dataset({"ship": ("time", later)}).to_zarr(store, append_dim="time")
    ships = xarray.open_zarr(store).ship.load()
    assert list(ships.values[:2]) == ["Ada", "Endeavour"]
    assert bool(ships.isnull()[2]) == (fill is not None)


@VERSIONS
def test_texts_end_at_their_terminator(apply, tmp_path, version):
    terminated = h5py.h5t.C_S1.copy()
    terminated.set_size(6)
    record = h5py.h5t.create(h5py.h5t.COMPOUND, 12)
    record.insert(b"name", 0, terminated)
    record.insert(b"raw", 6, h5py.h5t.py_create(np.dtype("S6")))
    stale = np.array([b"ab\0old"] * 2)
    space = h5py.h5s.create_simple((1,))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        for name, kind in (b"names", terminated), (b"records", record):
            h5py.h5d.create(file.id, name, kind, space).write(space, space, stale, kind)
        h5py.h5a.create(file.id, b"unit", terminated, space).write(stale, terminated)
        file["padded"] = stale[:1]
        expected = {name: file[name][...].tolist() for name in file}
    assert expected == {"names": [b"ab"], "records": [(b"ab", b"ab\0old")], "padded": [b"ab\0old"]}
    root = zarr.open_group(apply("in.h5", "out.zarr", "--format", version), mode="r")
    assert {name: root[name][...].tolist() for name in root} == expected
    assert root.attrs["unit"] == ["ab"]


def test_unwritten_strings_are_read_from_a_file_that_is_open_for_reading(apply, tmp_path):
    root = zarr.open_group(tmp_path / "in.zarr")
    root.create_array("names", shape=(4,), chunks=(2,), dtype=str, fill_value="?")[:2] = ["a", "b"]
    with h5py.File(apply("in.zarr", "out.h5"), "r") as file:
        assert list(file["names"].asstr()[:]) == ["a", "b", "?", "?"]


def test_masked_booleans_do_not_become_true(apply, tmp_path):
    root = zarr.open_group(tmp_path / "in.zarr", zarr_format=2)
    root.create_array("wet", data=np.array([True, False]), fill_value=False, attributes={"_ARRAY_DIMENSIONS": ["x"]})
    for path in tmp_path / "in.zarr", apply("in.zarr", "out.nc"):
        wet = xarray.load_dataset(path).wet
        assert wet[0] == 1 and wet.isnull().values.tolist() == [False, True]


@VERSIONS
def test_missing_records_are_what_netcdf_reads_in_no_fill_mode(apply, tmp_path, version):
    types = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.set_fill_off()
        file.createDimension("time", None)
        file.createVariable("time", "i4", "time")[:] = [1, 2]
        for dtype in types:
            file.createVariable(dtype, dtype, "time")[0] = 5
    root = zarr.open_group(apply("in.nc", "out.zarr", "--format", version), mode="r")
    for dtype in types:
        assert root[dtype][...].tolist() == np.array([5, netCDF4.default_fillvals[dtype]], dtype).tolist()


def test_netcdf_from_zarr_takes_new_records_and_masks_by_its_attributes(apply, tmp_path):
    attributes = {"valid_range": [0, 9], "missing_value": 7, "flag_values": [1, 2]}
    counts = xarray.Variable("time", np.int16([1, 7, 50]), attributes)
    xarray.Dataset({"counts": counts, "other": ("time", [0, 0, 0])}, {"time": [1, 2, 3]}).to_zarr(tmp_path / "in.zarr")
    with netCDF4.Dataset(apply("in.zarr", "out.nc"), "a") as file:
        file.history = "longer"
        file["counts"][3] = 2
        file["other"][4] = 1
        assert file["counts"][:].tolist() == [1, None, None, 2, None]
        assert file["other"][:].tolist() == [0, 0, 0, None, 1]
        assert {file["counts"].getncattr(name).dtype for name in attributes} == {np.dtype("i2")}
    with netCDF4.Dataset(apply("in.zarr", "flat.nc", "--array", "other", "--chunks", "contiguous")) as file:
        assert file["other"].chunking() == "contiguous" and file["counts"][:].tolist() == [1, None, None]


@VERSIONS
def test_a_classic_file_comes_back_with_its_model_and_its_unlimited_axis(apply, tmp_path, version):
    with netCDF4.Dataset(tmp_path / "in.nc", "w", format="NETCDF4_CLASSIC") as file:
        file.createDimension("record", None)
        file.createDimension("time", 2)
        packed = file.createVariable("packed", "i2", ("record", "time"))
        packed.setncatts({"scale_factor": np.float32(0.1), "count": np.int32(3)})
        packed[0] = [0.3, 0.7]
    store = apply("in.nc", "out.zarr", "--format", version)
    assert xarray.open_zarr(store).attrs == {}
    for copy in apply("in.nc", "same.nc", "--chunks", "record=4"), apply(store, "back.nc"):
        with netCDF4.Dataset(copy, "a") as file:
            assert file.data_model == "NETCDF4_CLASSIC"
            assert [name for name, axis in file.dimensions.items() if axis.isunlimited()] == ["record"]
            assert (file["packed"][:].dtype, file["packed"].count.dtype) == ("f4", "i4")


def test_a_file_of_single_values_comes_back_as_netcdf(apply, tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createVariable("height", "i4")[...] = 2
    with netCDF4.Dataset(apply(apply("in.nc", "out.zarr"), "back.nc"), "a") as file:
        file.history = "changed"
        assert file["height"][...] == 2


def test_a_classic_store_that_gained_a_wide_integer_is_classic_no_more(apply, tmp_path):
    xarray.Dataset({"a": ("x", [0.5])}).to_netcdf(tmp_path / "in.nc", format="NETCDF4_CLASSIC")
    zarr.open_group(apply("in.nc", "out.zarr")).create_array("b", data=np.array([1 << 40]), dimension_names=["x"])
    zarr.consolidate_metadata(tmp_path / "out.zarr")
    with netCDF4.Dataset(apply("out.zarr", "back.nc")) as file:
        assert (file.data_model, file["b"][0]) == ("NETCDF4", 1 << 40)


@VERSIONS
def test_an_enum_comes_back(apply, tmp_path, version):
    names = {"clear": 0, "cloud": 1, "none": 255}
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("x", 3)
        kind = file.createEnumType("u1", "cover", names)
        for group in file, file.createGroup("inner"):
            group.createVariable("sky", kind, "x", fill_value=255)[:2] = [1, 0]
    with netCDF4.Dataset(apply(apply("in.nc", "out.zarr", "--format", version), "back.nc")) as file:
        for sky in file["sky"], file["inner/sky"]:
            assert (sky.datatype.name, sky.datatype.enum_dict, sky[:].tolist()) == ("cover", names, [1, 0, None])


def test_nczarr_becomes_netcdf_and_keeps_zlib_in_new_chunks(apply, tmp_path):
    with netCDF4.Dataset(nczarr(tmp_path / "in.zarr"), "w") as file:
        file.createDimension("step", None)
        file.createDimension("x", 40)
        file.setncatts({"number": "7", "small": np.int16(3)})
        main = file.createVariable("main", "f4", ("step", "x"), zlib=True, fletcher32=True, fill_value=-1)
        main.setncatts({"weight": np.float32(0.1), "limit": np.float32("nan")})
        main[:] = VALUES
        file.createVariable("height", "i4")[...] = 2
        file.createVariable("name", str, "x")[0] = "Ada"
        file.createGroup("inner").createVariable("count", "i2", "x", zlib=True)[:] = np.arange(40)
    rechunked = apply("in.zarr", "out.zarr", "--chunks", "step=-1,x=8")
    for copy in apply("in.zarr", "out.nc"), nczarr(rechunked):
        with netCDF4.Dataset(copy) as file:
            assert (file["main"][:] == VALUES).all() and file["main"].filters()["fletcher32"]
            assert file["inner/count"][:].tolist() == list(range(40)) and file["inner/count"].ncattrs() == []
            assert (file["height"].shape, file["height"][...], file["name"][0]) == ((), 2, "Ada")
            assert file.ncattrs() == ["number", "small"] and (file.number, file.small.dtype) == ("7", "i2")
            assert file["main"].weight == np.float32(0.1) and np.isnan(file["main"].limit)
            assert file.dimensions["step"].isunlimited()
    np.testing.assert_array_equal(zarr.open_array(apply("in.zarr", "v3.zarr", "--format", "zarr3") / "main"), VALUES)


def test_netcdf_reads_the_zarr_v2_that_its_file_became(apply, tmp_path):
    data = xarray.Dataset({"main": (("time", "x"), VALUES)})
    data.to_netcdf(tmp_path / "in.nc", encoding={"main": {"zlib": True, "shuffle": False}})
    with netCDF4.Dataset(nczarr(apply("in.nc", "out.zarr", "--format", "zarr2"), "zarr")) as file:
        assert (file["main"][:] == VALUES).all()


@VERSIONS
def test_default_codecs_open_in_tensorstore_and_zarrs(apply, tmp_path, version):
    filters = {
        "gzip": {"compression": "gzip"},
        "lzf": {"compression": "lzf"},
        "zstd": hdf5plugin.Zstd(),
        "lz4": hdf5plugin.LZ4(),
        "blosc": hdf5plugin.Blosc(),
        "bzip2": hdf5plugin.BZip2(),
        "none": {},
    }
    with h5py.File(tmp_path / "in.h5", "w") as file:
        for name, options in filters.items():
            file.create_dataset(f"{name}-shuffled", data=VALUES, shuffle=True, **options)
            file.create_dataset(f"{name}-checked", data=VALUES, shuffle=True, fletcher32=True, **options)
            file.create_dataset(name, data=VALUES, **options)
        names = list(file)
    store = apply("in.h5", "out.zarr", "--format", version)
    for name in names:
        np.testing.assert_array_equal(in_tensorstore(store / name), VALUES, name)
        with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "codec_pipeline.strict": True}):
            np.testing.assert_array_equal(zarr.open_array(store / name, mode="r"), VALUES, name)
        assert not name.endswith("checked") or notices_damage(store / name), name


@VERSIONS
@pytest.mark.parametrize("flags", [[], ["--codec", "none"], ["--encoding", "csr", "--codec", "none"]])
def test_a_checksum_goes_to_zarr_and_back(apply, tmp_path, version, flags):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=VALUES, fletcher32=True)
    store = apply("in.h5", "out.zarr", "--format", version, *flags)
    path = "X/data" if "csr" in flags else "X"
    with h5py.File(apply(store, "back.h5")) as file:
        # gzip's own checksum stands in for it in v2.
        assert file[path].fletcher32 or (version, file[path].compression) == ("zarr2", "gzip")
    assert notices_damage(store / path)


@pytest.mark.parametrize("codec", [numcodecs.Zstd(checksum=True), numcodecs.Adler32()], ids=str)
@pytest.mark.parametrize("flags", [["--chunks", "6x8"], ["--codec", "none"]])
def test_other_checksums_of_zarr_are_kept(apply, tmp_path, codec, flags):
    zarr.create_array(tmp_path / "in.zarr", data=VALUES, zarr_format=2, compressors=codec)
    store = apply("in.zarr", "out.zarr", *flags)
    np.testing.assert_array_equal(zarr.open_array(store, mode="r"), VALUES)
    assert notices_damage(store)


def test_codec_adds_a_checksum(apply, chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["X"] = VALUES
    with h5py.File(apply("in.h5", "out.h5", "--codec", "shuffle+gzip:1+fletcher32")) as file:
        assert (file["X"].shuffle, file["X"].compression_opts, file["X"].fletcher32) == (True, 1, True)
        np.testing.assert_array_equal(file["X"], VALUES)
    store = apply("in.h5", "out.zarr", "--codec", "zstd+crc32c")
    again = apply(store, "again.zarr", "--codec", "zstd+crc32c", "--chunks", "3x8")
    for array in store / "X", again / "X":
        codecs = json.loads((array / "zarr.json").read_text())["codecs"]
        assert [codec["name"] for codec in codecs] == ["bytes", "zstd", "crc32c"]
        np.testing.assert_array_equal(in_tensorstore(array), VALUES)
    assert "+fletcher32" in chunkbench("apply", "in.h5", "no.h5", "--codec", "gzip+crc32c", code=2).stderr


def test_run_times_codecs_with_checksums(chunkbench):
    codecs = ["--codec", "gzip:1+fletcher32", "zstd:3+crc32c"]
    result = chunkbench.measure("--shape", "40x30", "--format", "hdf5", "zarr3", *codecs, "--workloads", "sum_axis0")
    ran = {(case["layout"]["format"], case["layout"]["codec"]) for case in result["cases"] if case["status"] == "ok"}
    assert ran == {("hdf5", "gzip:1+fletcher32"), ("zarr3", "gzip:1+fletcher32"), ("zarr3", "zstd:3+crc32c")}


@pytest.mark.parametrize(
    "codec", [numcodecs.Zlib(7), numcodecs.Blosc("zstd", 2, blocksize=256), numcodecs.LZ4(), numcodecs.BZ2(5)], ids=str
)
def test_new_chunks_keep_the_very_codec(apply, tmp_path, codec):
    zarr.create_array(tmp_path / "in.zarr", data=VALUES, zarr_format=2, compressors=codec)
    array = zarr.open_array(apply("in.zarr", "out.zarr", "--chunks", "6x8"), mode="r")
    assert array.compressors == (codec,)
    np.testing.assert_array_equal(array, VALUES)


@pytest.mark.parametrize("version", [2, 3])
def test_new_chunks_keep_the_differences_of_integers(apply, tmp_path, version):
    values = np.random.default_rng(0).integers(-128, 128, (6, 40), "i1")
    delta = numcodecs.Delta("i1") if version == 2 else zarr.codecs.numcodecs.Delta(dtype="i1")
    old = zarr.create_array(tmp_path / "in.zarr", data=values, zarr_format=version, filters=[delta])
    new = zarr.open_array(apply("in.zarr", "out.zarr", "--chunks", "4x7"), mode="r")
    assert (new.filters, new.compressors) == (old.filters, old.compressors)
    np.testing.assert_array_equal(new, values)


def test_an_absent_raw_stays_absent_in_backed_mode(apply, tmp_path):
    anndata.AnnData(scipy.sparse.csr_matrix(VALUES)).write_zarr(tmp_path / "in.zarr")
    backed = anndata.read_h5ad(apply("in.zarr", "out.h5ad"), backed="r")
    assert backed.raw is None
    np.testing.assert_array_equal(backed[:3].to_memory().X.toarray(), VALUES[:3])


def test_records_open_in_zarr_3_1(apply, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["scores"] = np.array([(1, 0.5, b"ab")], [("rank", ">i2"), ("score", "f4"), ("name", "S2")])
    code = "import sys, zarr; print(zarr.__version__[:3], zarr.open_array(sys.argv[1])[:].tolist())"
    command = [older_python("anndata012"), "-c", code, apply("in.h5", "out.zarr") / "scores"]
    assert subprocess.check_output(command, text=True) == "3.1 [(1, 0.5, b'ab')]\n"


@pytest.mark.parametrize("name", ["out.nwb", "out.nc4", "out.loom", "out.MAT"])
def test_the_name_of_a_format_on_hdf5_gives_hdf5(apply, tmp_path, name):
    zarr.open_group(tmp_path / "in.zarr").create_array("data", data=VALUES)
    with h5py.File(apply("in.zarr", name)) as file:
        np.testing.assert_array_equal(file["data"], VALUES)
