"""`apply` from HDF5 to HDF5, compared with the libraries that wrote the files."""

import datetime
import resource
import signal

import anndata
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import xarray
from support import hdf5_files
from support.binary import HANG_TIMEOUT_S
from support.hdf5_files import GRID, differences

FILES = {
    "oldest": {},
    "ordered, with a user block": {"track_order": True, "userblock_size": 1024},
    "newest": {"libver": "latest"},
    "paged": {"libver": "v110", "fs_strategy": "page", "fs_page_size": 8192},
}


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old.h5"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new.h5"


def write(path, fill, **options):
    with h5py.File(path, "w", **options) as file:
        fill(file)
    if "userblock_size" in options:
        with open(path, "r+b") as raw:
            raw.write(b"MATLAB 7.3 MAT-file")


@pytest.mark.parametrize("options", FILES)
@pytest.mark.parametrize("kind", ["types", "storage", "links", "references"])
def test_everything_arrives(chunkbench, old, new, kind, options):
    write(old, getattr(hdf5_files, kind), **FILES[options])
    chunkbench("apply", old, new)
    assert differences(old, new) == {}


@pytest.mark.parametrize("options", FILES)
@pytest.mark.parametrize("kind", ["types", "storage", "links", "references"])
def test_everything_arrives_among_many_small_groups(chunkbench, old, new, kind, options):
    """In a file with hundreds of objects, the small ones are read and copied in another way."""

    def fill(file):
        getattr(hdf5_files, kind)(file.create_group("inner") if kind == "storage" else file)
        hdf5_files.trials(file)

    write(old, fill, **FILES[options])
    chunkbench("apply", old, new, "--array", "trials/7/trace", "--chunks", "7x3")
    assert differences(old, new, ["trials/7/trace"]) == {}
    with h5py.File(new) as file:
        assert file["trials/7/trace"].chunks == (7, 3)


@pytest.mark.parametrize(
    "change",
    [
        lambda trial: trial["trace"].__setitem__((3, 4), 0),
        lambda trial: trial["trace"].attrs.modify("rate", 2.5),
        lambda trial: trial.attrs.modify("animal", "mouse 8"),
        lambda trial: trial["events"].__setitem__(1, "lock"),
    ],
)
def test_verify_sees_a_change_in_one_of_many_small_groups(chunkbench, old, new, change):
    for path in (old, new):
        write(path, hdf5_files.trials)
    chunkbench("verify", old, new)
    with h5py.File(new, "a") as file:
        change(file["trials/41"])
    assert "trials/41" in chunkbench("verify", old, new, code=1).stdout


COMPACT = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
COMPACT.set_layout(h5py.h5d.COMPACT)
SMALL_STORAGE = {
    "compact": {"dcpl": COMPACT},
    "one chunk": {"chunks": (5, 7)},
    "one filtered chunk": {"chunks": (5, 7), "compression": "gzip", "shuffle": True},
    "chunks past the edge": {"chunks": (3, 4), "compression": "lzf"},
    "growing": {"chunks": (8, 4), "maxshape": (None, 7)},
    "many chunks": {"chunks": (1, 2), "compression": "gzip"},
}


@pytest.mark.parametrize("options", ["oldest", "ordered, with a user block", "newest"])
def test_verify_reads_small_arrays_in_any_storage_as_h5py_wrote_them(chunkbench, old, new, options):
    numbers = np.arange(35, dtype=">i2").reshape(5, 7)
    samples = {"numbers": numbers, "texts": numbers.astype("S2").astype(h5py.string_dtype())}
    arrays = {f"{kind}, {name}": (samples[kind], SMALL_STORAGE[name]) for kind in samples for name in SMALL_STORAGE}

    def fill(file, is_contiguous):
        hdf5_files.trials(file)
        for name, (values, storage) in arrays.items():
            # How far an array may grow counts as a difference.
            is_plain = is_contiguous and "maxshape" not in storage
            file.create_dataset(name, data=values, **({} if is_plain else storage))

    write(old, lambda file: fill(file, is_contiguous=True), **FILES[options])
    write(new, lambda file: fill(file, is_contiguous=False), **FILES[options])
    chunkbench("verify", old, new)
    with h5py.File(new, "a") as file:
        for name, (values, _) in arrays.items():
            file[name][4, 6] = values[0, 1]
    found = chunkbench("verify", old, new, code=1).stdout
    assert [name for name in arrays if name not in found] == []


@pytest.mark.parametrize("options", ["oldest", "newest"])
@pytest.mark.parametrize("storage", [{}, {"chunks": (300,), "compression": "gzip", "shuffle": True}])
def test_a_table_with_texts_gets_other_chunks(chunkbench, old, new, storage, options):
    text = h5py.string_dtype()
    fields = {"names": ["id", "name", "flag", "note", "place"], "formats": [">i4", text, "u1", text, ("<f4", 2)]}
    rows = np.zeros(5000, np.dtype(fields | {"offsets": [32, 8, 1, 40, 20], "itemsize": 56}))
    for number in range(len(rows)):
        rows[number] = (number, f"é{number}", number % 7, "n" * (number % 3), (number, -number))
    write(old, lambda file: file.create_dataset("t", data=rows, **storage), **FILES[options])
    chunkbench("apply", old, new, "--array", "t", "--chunks", "1024")
    assert differences(old, new, ["t"]) == {}


TABLES = {
    "packed": [("id", "<u8"), ("energy", "<f4"), ("name", "S5")],
    "big-endian, with an array": [("id", ">i4"), ("position", ">f8", (3,))],
    "padded": {"names": ["id", "flag"], "formats": ["<i8", "u1"], "offsets": [8, 1], "itemsize": 24},
    "nested": np.dtype([("flag", "u1"), ("hits", [("at", ">i4"), ("kind", "S3")], (2,)), ("id", "<u2")], align=True),
    "texts": "S7",
}


@pytest.mark.parametrize("chunks", ["100", "4096", "contiguous"])
@pytest.mark.parametrize("table", TABLES)
def test_a_table_gets_other_chunks(chunkbench, old, new, table, chunks):
    dtype = np.dtype(TABLES[table])
    rows = np.random.default_rng(0).integers(1, 64, 5000 * dtype.itemsize, "u1").view(dtype)
    with h5py.File(old, "w") as file:
        written = file.create_dataset("rows", (6000,), dtype, chunks=(512,), compression="gzip", fletcher32=True)
        written[:5000] = rows
    codec = "none" if chunks == "contiguous" else "shuffle+gzip:1"
    if chunks == "contiguous":
        with h5py.File(old, "w") as file:
            file.create_dataset("rows", data=rows, chunks=(512,), compression="lzf")
    chunkbench("apply", old, new, "--array", "rows", "--chunks", chunks, "--codec", codec)
    assert differences(old, new, ["rows"]) == {}
    with h5py.File(new) as file:
        assert file["rows"].chunks == (None if chunks == "contiguous" else (int(chunks),))


def test_the_comparison_sees_a_change(old, new):
    changes = [
        lambda file: file["z/ordered/c"].attrs.create("x", 2, dtype="i4"),
        lambda file: file["z/ordered/a"].__setitem__((0, 0), 0),
        lambda file: file.id.set_comment(b"z", b"another"),
        lambda file: file.move("dangling", "moved"),
    ]
    write(old, hdf5_files.links)
    for change in changes:
        write(new, lambda file, change=change: (hdf5_files.links(file), change(file)))
        assert differences(old, new)


RELAID = {
    "types": ["big", "chunked/big", "half", "12 bits"],
    "storage": ["checked", "skipped", "scaled", "grows", "grows second", "bounded", "never", "compact", "early"],
    "links": ["z/ordered/a", "z/ordered/c"],
    "references": ["z/target"],
}


@pytest.mark.parametrize("options", ["oldest", "paged"])
@pytest.mark.parametrize("kind", RELAID)
def test_only_the_layout_of_the_chosen_arrays_changes(chunkbench, old, new, kind, options):
    write(old, getattr(hdf5_files, kind), **FILES[options])
    chosen = [word for name in RELAID[kind] for word in ("--array", name)]
    chunkbench("apply", old, new, *chosen, "--chunks", "7x3", "--codec", "shuffle+gzip:2")
    assert differences(old, new, RELAID[kind]) == {}
    with h5py.File(new) as file:
        assert {(file[name].chunks, file[name].compression_opts) for name in RELAID[kind]} == {((7, 3), 2)}
        if kind == "storage":
            assert file["never"].id.get_num_chunks() == 0


@pytest.mark.parametrize("name", ["chunked/big", "narrow"])
def test_to_contiguous(chunkbench, old, new, name):
    write(old, hdf5_files.types)
    with h5py.File(old, "a") as file:
        kind = file["12 bits"].id.get_type().copy()
        hdf5_files.low_level(file, "narrow", kind, GRID, lambda creation: creation.set_chunk((5, 4)))
    chunkbench("apply", old, new, "--array", name, "--chunks", "contiguous", "--codec", "none")
    assert differences(old, new, [name]) == {}
    with h5py.File(new) as file:
        assert file[name].chunks is None


def test_chunks_that_we_cannot_decode_are_copied_as_they_are(chunkbench, old, new):
    with h5py.File(old, "w") as file:
        file.create_dataset("zfp", data=GRID / 7, chunks=(8, 8), **hdf5plugin.Zfp(accuracy=0.1))
        file.create_dataset("szip", data=GRID, chunks=(8, 8), compression="szip", compression_opts=("nn", 10))
        file.create_dataset("sz3", data=GRID / 7, chunks=(8, 8), **hdf5plugin.SZ3(absolute=0.1))
    chunkbench("apply", old, new, "--no-verify")
    assert differences(old, new) == {}


def test_values_in_other_files_come_into_the_new_one(chunkbench, tmp_path, old):
    raw = tmp_path / "values.raw"
    raw.write_bytes(GRID.tobytes())
    with h5py.File(tmp_path / "source.h5", "w") as source, h5py.File(old, "w") as file:
        values = source.create_dataset("values", data=GRID, maxshape=(None, 10))
        fixed = h5py.VirtualLayout(GRID.shape, GRID.dtype)
        growing = h5py.VirtualLayout(GRID.shape, GRID.dtype, maxshape=(None, 10))
        fixed[...] = h5py.VirtualSource("source.h5", "values", GRID.shape)
        growing[: h5py.h5s.UNLIMITED] = h5py.VirtualSource(values)[: h5py.h5s.UNLIMITED]
        file.create_virtual_dataset("fixed", fixed)
        file.create_virtual_dataset("growing", growing)
        file.create_dataset("raw", GRID.shape, GRID.dtype, external=[(raw, 0, GRID.nbytes)])
    (tmp_path / "elsewhere").mkdir()
    before = raw.stat().st_mtime_ns
    chunkbench("apply", old, "elsewhere/new.h5")
    assert raw.stat().st_mtime_ns == before
    raw.unlink()
    (tmp_path / "source.h5").unlink()
    with h5py.File(tmp_path / "elsewhere/new.h5") as file:
        assert [file[name][...].tolist() for name in ["fixed", "growing", "raw"]] == [GRID.tolist()] * 3
        assert file["growing"].maxshape == (None, 10)
    assert "source.h5 is missing" in chunkbench("apply", old, "second.h5", code=2).stderr
    assert not (tmp_path / "second.h5").exists()


def test_a_reference_to_a_deleted_object_stays_empty_and_one_to_a_nameless_object_is_refused(chunkbench, old, new):
    with h5py.File(old, "w") as file:
        file["X"] = GRID
        file["gone"] = GRID
        file["X"].attrs["to"] = file["gone"].ref
        del file["gone"]
    chunkbench("apply", old, new)
    with h5py.File(new) as file:
        assert not file["X"].attrs["to"]
    with h5py.File(old, "a") as file:
        island = file.create_group("island")
        island["self"] = island
        file["X"].attrs["to"] = island.ref
        del file["island"]
    assert "/X: attribute to: it holds a reference" in chunkbench("apply", old, "second.h5", code=2).stderr


@pytest.mark.parametrize("room", [100, 5000, 60_000])
def test_a_disk_that_fills_up_is_an_error(chunkbench, old, new, room):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    write(old, hdf5_files.types)
    with chunkbench.start("apply", old, new, preexec_fn=limit) as process:
        stderr = process.communicate(timeout=HANG_TIMEOUT_S)[1]
    assert process.returncode == (2 if room == 100 else 3) and "cannot write" in stderr and "panicked" not in stderr
    assert not new.exists()


def netcdf_facts(group):
    def attributes(node):
        return [(name, repr(node.getncattr(name))) for name in node.ncattrs()]

    group.set_auto_maskandscale(False)
    variables = [
        (name, v.dimensions, repr(v.datatype), attributes(v), repr(np.asarray(v[...]).tolist()))
        for name, v in group.variables.items()
    ]
    dimensions = [(name, len(axis), axis.isunlimited()) for name, axis in group.dimensions.items()]
    return attributes(group), dimensions, variables, [(name, netcdf_facts(g)) for name, g in group.groups.items()]


def same_netcdf(old, new):
    with netCDF4.Dataset(old) as before, netCDF4.Dataset(new) as after:
        assert after.data_model == before.data_model
        assert netcdf_facts(after) == netcdf_facts(before)
    with (
        xarray.open_datatree(old, decode_times=False) as before,
        xarray.open_datatree(new, decode_times=False) as after,
    ):
        xarray.testing.assert_identical(before, after)


@pytest.mark.parametrize("flags", [[], ["--array", "tas", "--chunks", "time=3,y=2,x=5", "--codec", "shuffle+gzip"]])
def test_netcdf4(chunkbench, old, new, flags):
    with netCDF4.Dataset(old, "w") as file:
        file.setncatts({"title": "é", "empty": "", "numbers": np.arange(3, dtype="i2"), "words": ["a", "b"]})
        for name, length in ("time", None), ("y", 4), ("x", 10), ("letters", 3), ("station", 2):
            file.createDimension(name, length)
        file.createVariable("time", "f8", ("time",))[:] = [0, 1, 2]
        tas = file.createVariable("tas", "i2", ("time", "y", "x"), fill_value=-9, zlib=True, fletcher32=True)
        tas.setncatts({"units": "K", "scale_factor": 0.5})
        tas[:2] = GRID.reshape(3, 4, 10)[:2]
        file.createVariable("station", "S1", ("station", "letters"))[:] = [list("abc"), list("def")]
        file.createVariable("y", "f4", ("x",))[:] = GRID[0]
        file.createVariable("crs", "i4").note = "never written"
        file.createVariable("labels", str, ("time",))[:] = np.array(["a", "", "c"], object)
        inner = file.createGroup("inner")
        cloud = inner.createEnumType("u1", "cloud_type", {"clear": 0, "rain": 1, "unknown": 255})
        inner.createVariable("cloud", cloud, ("time",), fill_value=255)[:] = [1, 0, 1]
        pair = inner.createCompoundType(np.dtype([("a", "i2"), ("b", "f8")]), "pair_type")
        inner.createVariable("pair", pair, ("station",))[:] = np.array([(1, 2), (3, 4)], pair.dtype)
    chunkbench("apply", old, new, *flags)
    assert differences(old, new, flags[1:2]) == {}
    same_netcdf(old, new)
    with netCDF4.Dataset(new, "a") as file:
        assert not flags or file["tas"].chunking() == [3, 2, 5]
        file["tas"][3] = 1
        file.createVariable("more", "f4", ("time", "x"))[:] = 2
        assert file["tas"].shape == (4, 4, 10)


def test_texts_with_a_fill_value_that_are_partly_written(chunkbench, old, new):
    with netCDF4.Dataset(old, "w") as file:
        file.createDimension("n", 9)
        file.createVariable("labels", str, ("n",), chunksizes=(2,), fill_value="none")[2:5] = np.array([*"abc"], object)
    chunkbench("apply", old, new)
    with h5py.File(new, "a") as file:
        assert file["labels"].id.get_num_chunks() == 2
        assert file["labels"].asstr()[...].tolist() == ["none"] * 2 + [*"abc"] + ["none"] * 4


@pytest.mark.parametrize("flags", [[], ["--array", "X", "--chunks", "5x5", "--codec", "lzf"]])
def test_anndata(chunkbench, old, new, flags):
    cells = anndata.AnnData(GRID.astype("f4"), layers={"counts": scipy.sparse.csr_matrix(GRID % 3)})
    cells.obs["kind"] = ["a", "b"] * 6
    cells.obs["kept"] = GRID[:, 0] > 50
    cells.uns = {"nothing": None, "name": "é", "nested": {"one": 1}}
    cells.write_h5ad(old, compression="gzip")
    chunkbench("apply", old, new, *flags)
    assert differences(old, new, flags[1:2]) == {}
    found = anndata.read_h5ad(new)
    assert found.obs.equals(cells.obs) and dict(found.uns) == cells.uns
    assert (found.X == GRID).all() and (found.layers["counts"] != cells.layers["counts"]).nnz == 0


def test_nwb(chunkbench, old, new):
    pynwb = pytest.importorskip("pynwb")
    session = pynwb.NWBFile("a session", "id", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    group = session.create_electrode_group("shank", "a shank", "brain", session.create_device("probe"))
    for _ in range(10):
        session.add_electrode(group=group, location="brain")
    electrodes = session.create_electrode_table_region(list(range(10)), "all")
    series = pynwb.ecephys.ElectricalSeries(name="raw", data=GRID, electrodes=electrodes, rate=1.0)
    session.add_acquisition(series)
    session.add_epoch(0.0, 5.0, timeseries=[series])
    with pynwb.NWBHDF5IO(old, "w") as file:
        file.write(session)
    chunkbench("apply", old, new, "--array", "acquisition/raw/data", "--chunks", "12x1", "--codec", "gzip")
    assert differences(old, new, ["acquisition/raw/data"]) == {}
    with pynwb.NWBHDF5IO(new) as file:
        found = file.read()
        raw = found.acquisition["raw"]
        assert raw.data.chunks == (12, 1) and raw.electrodes.table["group"][0].device.name == "probe"
        assert found.epochs["timeseries"][0][0].timeseries is raw


REAL = {
    "10x-v3.h5": None,
    "anndata-0.11.4.h5ad": None,
    "anndata-0.5.0.h5ad": "X",
    "anndata-0.7.8.h5ad": "layers/array",
    "anndataR-example.h5ad": "layers/dense_X",
    "cmip6-noy.nc": "noy",
    "compressed_v1.hdf5": "temperature",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "array"), sorted({(n, a) for n in REAL for a in ("", REAL[n] or "")}))
def test_real_files(chunkbench, real, tmp_path, name, array):
    old = real / name
    new = tmp_path / name
    with h5py.File(old) as file:
        chunks = array and tuple(max(1, length // 3) for length in file[array].shape)
    flags = ["--array", array, "--chunks", "x".join(map(str, chunks)), "--codec", "shuffle+gzip:1"] if array else []
    chunkbench("apply", old, new, *flags)
    assert differences(old, new, [array]) == {}
    with h5py.File(new) as file:
        assert not array or file[array].chunks == chunks
    if name.endswith(".nc"):
        same_netcdf(old, new)
    if name.endswith(".h5ad"):
        before = anndata.read_h5ad(old)
        after = anndata.read_h5ad(new)
        assert repr(after) == repr(before) and after.obs.equals(before.obs) and after.var.equals(before.var)
