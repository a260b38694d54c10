"""`apply --scheduler` on a real dask.distributed cluster on loopback."""

import os

import psutil
import pytest
from support.apply import SERIES, assert_holds, download, fields, write_maps
from support.binary import BINARY, HANG_TIMEOUT_S
from support.files import names
from support.processes import dask_cluster, wait_until

pytestmark = [pytest.mark.usefixtures("loopback_only"), pytest.mark.filterwarnings("ignore")]


def path_with(chunkbench, folder):
    return {"PATH": f"{folder}{os.pathsep}{chunkbench.env['PATH']}"}


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def test_workers_share_the_work_and_one_may_be_killed(chunkbench, work, bucket):
    maps = write_maps(work / "in.nc", fields((64, 96, 160)))
    env = path_with(chunkbench, BINARY.parent) | bucket.env
    with dask_cluster(chunkbench, env, workers=2) as (address, workers):
        # With this little memory, the fields pass through scratch.
        flags = [*SERIES, "--scheduler", address, "--max-memory", "1MiB"]
        chunkbench("apply", bucket.upload(work / "in.nc"), f"{bucket.url}/out.zarr", *flags, env=bucket.env)
        assert_holds(download(bucket, "out.zarr", chunkbench.folder / "copy"), maps)
        assert [key for key in bucket.objects() if "chunkbench" in key] == []

        with chunkbench.start("apply", "work/in.nc", "work/out.zarr", *flags, "--codec", "zstd:19") as process:
            wait_until(lambda: any(work.glob("*/*/rain/c/0/*/*")) and psutil.Process(workers[0].pid).children())
            workers[0].kill()
            said = process.communicate(timeout=HANG_TIMEOUT_S)[1]
        assert process.returncode == 0, said
    assert_holds(work / "out.zarr", maps)
    assert names(work) == ["in.nc", "out.zarr"]


def test_the_same_command_goes_on_after_its_own_kill(chunkbench, work):
    maps = write_maps(work / "in.nc", fields((64, 96, 160)))
    with dask_cluster(chunkbench, path_with(chunkbench, BINARY.parent)) as (address, _):
        flags = [*SERIES, "--scheduler", address, "--max-memory", "1MiB", "--codec", "zstd:19"]
        with chunkbench.start("apply", "work/in.nc", "work/out.zarr", *flags) as process:
            wait_until(lambda: any(work.glob("*/*/snow/c/0/*/*")))
            process.kill()
        [chunk] = work.glob("*/*/rain/c/0/0/0")
        written = chunk.stat().st_mtime_ns
        chunkbench("apply", "work/in.nc", "work/out.zarr", *flags)
    assert_holds(work / "out.zarr", maps)
    assert (work / "out.zarr/rain/c/0/0/0").stat().st_mtime_ns == written and names(work) == ["in.nc", "out.zarr"]


def test_a_worker_with_another_version_is_refused_first(chunkbench, tmp_path, work):
    write_maps(work / "in.nc", fields())
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/chunkbench").write_text("#!/bin/sh\necho chunkbench 0.0.1\n")
    (tmp_path / "bin/chunkbench").chmod(0o755)
    with dask_cluster(chunkbench, path_with(chunkbench, tmp_path / "bin")) as (address, _):
        said = chunkbench("apply", "work/in.nc", "work/out.zarr", *SERIES, "--scheduler", address, code=2).stderr
    assert "has chunkbench 0.0.1" in said and names(work) == ["in.nc"]


def test_a_worker_that_cannot_reach_output_is_refused_first(chunkbench, work, bucket):
    write_maps(work / "in.nc", fields())
    env = path_with(chunkbench, BINARY.parent) | bucket.env | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}
    with dask_cluster(chunkbench, env) as (address, _):
        arguments = ["work/in.nc", f"{bucket.url}/out.zarr", *SERIES, "--scheduler", address]
        said = chunkbench("apply", *arguments, env=bucket.env, code=2).stderr
    assert "the worker" in said and "not-the-secret" not in said and not bucket.objects()
