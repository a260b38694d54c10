"""`append` is judged by what xarray reads of the store, before, during and after it."""

import itertools
import signal
import subprocess

import pytest
import xarray
from support.apply import download
from support.archives import concat, days, save
from support.binary import HANG_TIMEOUT_S, WITH_PYTHON
from support.proxy import DROP

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
OLD = days(0, 5)
NEW = days(5, 4)
BOTH = concat([OLD, NEW])
# Loaded into a process, this kills it before its rename number KILL_AT.
KILLER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
static int renames;
int rename(const char *from, const char *to) {
    if (__sync_add_and_fetch(&renames, 1) == atoi(getenv("KILL_AT"))) raise(SIGKILL);
    return ((int (*)(const char *, const char *))dlsym(RTLD_NEXT, "rename"))(from, to);
}
"""


def publish(path, version=3, shards=None, **options):
    encoding = {"rain": {"chunks": (2, 5, 3)} | ({"shards": shards} if shards else {})}
    OLD.to_zarr(path, zarr_format=version, encoding=encoding, **options)


def read(path, **options):
    return xarray.open_zarr(path, chunks=None, **options).load()


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.fixture(autouse=True)
def new_file(tmp_path):
    save(NEW, tmp_path / "new.nc", encoding={"time": {"units": "hours since 2020-01-06"}})


@pytest.mark.parametrize(
    ("version", "shards", "consolidated"), [(2, None, True), (3, (4, 5, 6), True), (2, None, False), (3, None, False)]
)
def test_it_adds_the_steps_once(chunkbench, tmp_path, version, shards, consolidated):
    store = tmp_path / "all.zarr"
    publish(store, version, shards, consolidated=consolidated)
    before = contents(store)
    done = chunkbench("append", "new.nc", store, env=WITH_PYTHON)
    assert "Added 4 steps" in done.stdout and "and by xarray" in done.stdout and "rewrote" in done.stdout
    for is_consolidated in (True, False):
        xarray.testing.assert_identical(read(store, consolidated=is_consolidated), BOTH)
    after = contents(store)
    first_chunk = store / ("rain/0.0.0" if version == 2 else "rain/c/0/0/0")
    assert after[first_chunk] == before[first_chunk] and not any("chunkbench" in file.name for file in store.iterdir())

    assert "already" in chunkbench("append", "new.nc", store).stdout
    assert contents(store) == after
    days(9, 1).to_zarr(store, append_dim="time")
    xarray.testing.assert_equal(read(store)["rain"], days(0, 10)["rain"])


def test_packed_files_follow_a_store_that_was_unpacked(chunkbench, tmp_path):
    paths = []
    for number in range(3):
        packing = {"dtype": "i2", "scale_factor": 0.001 * (number + 1), "add_offset": 2.0 * number, "_FillValue": -9999}
        paths.append(save(days(2 * number, 2), tmp_path / f"{number}.nc", encoding={"rain": packing}))
    chunkbench("apply", *paths[:2], "all.zarr", "--concat", "time", "--chunks", "time=3")
    chunkbench("append", paths[2], "all.zarr", env=WITH_PYTHON)
    xarray.testing.assert_identical(read(tmp_path / "all.zarr"), concat(map(xarray.load_dataset, paths)))


@pytest.mark.parametrize(
    ("cause", "new"),
    [
        ("overlap", days(4, 3)),
        ("with other data", days(3, 2).assign(rain=lambda new: new["rain"].copy(data=new["rain"].values + 1))),
        ("come before", days(-3, 2)),
        ("lacks rain", NEW.drop_vars("rain")),
        ("has snow", NEW.assign(snow=NEW["rain"])),
        ("lat", NEW.assign_coords(lat=NEW["lat"] + 1)),
        ("land has other values", NEW.assign(land=1 - NEW["land"])),
        ("units", NEW.assign(rain=NEW["rain"].assign_attrs(units="m"))),
        (
            "no whole numbers of days",
            NEW.assign_coords(time=NEW["time"] + (NEW["time"][1] - NEW["time"][0]).values / 2),
        ),
        ("float64", NEW.assign(rain=NEW["rain"].astype("f8"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_continue_the_store_is_refused(chunkbench, tmp_path, cause, new):
    publish(tmp_path / "all.zarr")
    before = contents(tmp_path / "all.zarr")
    save(new, tmp_path / "odd.nc")
    assert cause in chunkbench("append", "odd.nc", "all.zarr", code=2).stderr
    assert contents(tmp_path / "all.zarr") == before


def state_of(store):
    """Whether xarray reads the old store or the new. It fails on anything else."""
    found = read(store)
    is_new = found.sizes["time"] != OLD.sizes["time"]
    xarray.testing.assert_identical(found, BOTH if is_new else OLD)
    return "new" if is_new else "old"


@pytest.mark.parametrize(("version", "consolidated"), [(3, True), (2, False)])
def test_a_kill_at_each_change_to_a_folder(chunkbench, tmp_path, version, consolidated):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "kill.so"], input=KILLER.encode(), check=True
    )
    for count in itertools.count(1):
        store = tmp_path / f"{count}.zarr"
        publish(store, version, consolidated=consolidated)
        killer = {"LD_PRELOAD": str(tmp_path / "kill.so"), "KILL_AT": str(count)}
        with chunkbench.start("append", "new.nc", store, env=killer) as process:
            process.communicate(timeout=HANG_TIMEOUT_S)
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL and state_of(store) == "old"
        if count % 2:
            chunkbench("clean", store)
        chunkbench("append", "new.nc", store)
        xarray.testing.assert_identical(read(store, consolidated=False), BOTH)
        assert state_of(store) == "new"
    assert count > 10


def test_a_kill_at_each_write_to_a_bucket(chunkbench, tmp_path, bucket, proxy):
    publish(tmp_path / "old.zarr", shards=(4, 5, 6))
    states = set()
    for count in itertools.count(1):
        name = f"{count}.zarr"
        url = bucket.upload(tmp_path / "old.zarr", name)
        writes = []
        with proxy.lock:
            process = chunkbench.start("append", "new.nc", url, env=proxy.env)

            def fault(request, writes=writes, count=count, process=process):
                writes += [request] * (request.method not in ("GET", "HEAD"))
                if len(writes) < count:
                    return None
                process.kill()
                return DROP

            proxy.fault = fault
        process.communicate(timeout=HANG_TIMEOUT_S)
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL
        states.add(state_of(download(bucket, name, tmp_path / "killed")))
        chunkbench("append", "new.nc", url, env=bucket.env)
        assert state_of(download(bucket, name, tmp_path / "finished")) == "new"
    assert states == {"old", "new"} and count > 10


def test_of_two_at_once_one_is_refused(chunkbench, tmp_path, bucket, proxy):
    publish(tmp_path / "all.zarr")
    url = bucket.upload(tmp_path / "all.zarr")
    second = []

    def fault(request):
        if request.method == "PUT" and "/chunks/" in request.path and not second:
            second.append(chunkbench("append", "new.nc", url, env=bucket.env, code=2))

    proxy.fault = fault
    chunkbench("append", "new.nc", url, env=proxy.env)
    assert "in use" in second[0].stderr
    assert state_of(download(bucket, "all.zarr", tmp_path / "after")) == "new"


def test_bounds_that_inherit_their_units_follow_a_store_that_spells_them_out(chunkbench, tmp_path):
    for number in range(2):
        units = {"units": f"days since 200{number}-01-01", "calendar": "noleap", "bounds": "time_bnds"}
        variables = {"time_bnds": (("time", "bnds"), [[0.0, 31], [31, 59]]), "tas": ("time", [1.0, number])}
        save(xarray.Dataset(variables, {"time": ("time", [15.0, 45], units)}), tmp_path / f"{number}.nc")
    parts = [xarray.load_dataset(tmp_path / f"{number}.nc") for number in range(2)]
    parts[0].to_zarr(tmp_path / "all.zarr")
    chunkbench("append", "1.nc", "all.zarr", env=WITH_PYTHON)
    xarray.testing.assert_identical(read(tmp_path / "all.zarr"), concat(parts))


def test_texts_take_the_fixed_length_of_the_store_if_they_fit(chunkbench, tmp_path):
    OLD.assign(label=OLD["label"].astype("U5")).to_zarr(tmp_path / "all.zarr")
    chunkbench("append", "new.nc", "all.zarr", env=WITH_PYTHON)
    save(days(9, 2), tmp_path / "longer.nc")
    assert "5 letters" in chunkbench("append", "longer.nc", "all.zarr", code=3).stderr
    xarray.testing.assert_equal(read(tmp_path / "all.zarr"), BOTH)
