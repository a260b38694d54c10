"""The Dask reader, on real clusters. A cluster is slow to start, so each test asks much of one."""

import csv
from importlib.metadata import version
from types import SimpleNamespace

import dask.array
import numpy as np
import psutil
import zarr
from support.files import write
from support.processes import dask_cluster, is_alive, wait_until
from support.python_readers import SLICES, answers, check_answers, write_counts
from support.results import having

DASK = ["--reader", "dask", "--read-chunks", "default"]


def test_the_grid_matches_the_scripts_own_csv(chunkbench, tmp_path, real):
    chunkbench(
        *["run", "--reader", "dask", "--shape", "3000,800", "--store-types", "h5ad", "zarr"],
        *["--on-disk-chunks", "250,800", "--on-disk-chunks", "1000,800", "--dask-chunks", "default"],
        *["--dask-chunks", "1000,-1", "--workers", 1, "--workers", 2, "--repeats", 1, "--output", "grid.csv"],
        *["--workloads", "sum_axis0", "scanpy_normalize_log1p"],
    )
    ours, theirs = (
        list(csv.DictReader(path.read_text().splitlines()))
        for path in (tmp_path / "grid.csv", real / "dask_chunk_grid.csv")
    )
    same = ["store_type", "on_disk_chunks", "dask_chunks_arg", "workers", "threads_per_worker", "processes", "workload"]
    same += ["task_count", "dask_chunksize", "result_shape", "result_nbytes"]
    assert len(ours) == 32
    assert {(row["dask_version"], row["scanpy_version"]) for row in ours} == {(version("dask"), version("scanpy"))}
    assert sorted([row[name] for name in same] for row in ours) == sorted(
        [row[name] for name in same] for row in theirs
    )
    memory = {count: [float(r["worker_rss_before_mb"]) for r in ours if r["workers"] == count] for count in "12"}
    assert 50 < max(memory["1"]) < max(memory["2"]) and all(float(row["driver_max_rss_mb"]) > 50 for row in ours)


def test_every_workload_on_dense_and_sparse_layouts(chunkbench, tmp_path):
    x = write_counts(tmp_path / "x.h5", "int16")
    result = chunkbench.measure(
        *["x.h5", "--format", "hdf5", "--codec", "zstd", "--chunks", "32x16", "--encoding", "dense", "csr", "csc"],
        *["--reader", "dask", "--read-chunks", "25x-1", "-1x15", "--workers", 1, "--threads-per-worker", 2],
        *["--no-processes", *SLICES, "--workloads", *answers(x), "window:9x11:2", "take:0:7", "take:1:5"],
    )
    check_answers(having(result, "ok"), x)
    skipped = {(case["layout"]["encoding"], case["read_chunks"]) for case in having(result, "skipped")}
    assert skipped == {("csr", "-1x15"), ("csc", "25x-1")}


def test_the_gateway_counts_dasks_reads_but_cannot_serve_it_hdf5(chunkbench):
    result = chunkbench.measure(
        *["--shape", "60x40", "--format", "hdf5", "zarr3", "--chunks", "20x20", "--count-requests", "--reader", "dask"],
        *["--read-chunks", "default", "30x-1", "--workers", 1, "--workloads", "sum_axis0", "--repeats", 2],
    )
    requests = {case["read_chunks"]: [s["requests"] for s in case["samples"]] for case in having(result, "ok")}
    # Each block of 30 rows reaches into two rows of chunks.
    assert requests == {"default": [6, 6], "30x-1": [8, 8]}
    hdf5 = [case for case in result["cases"] if case["layout"]["format"] == "hdf5"]
    assert [(case["status"], "reopens an HDF5 file" in case["reason"]) for case in hdf5] == [("skipped", True)] * 2


def test_an_idle_cluster_is_suspended_and_none_outlives_a_kill(chunkbench, tmp_path):
    write(
        tmp_path / "steps.py",
        """
        import os, pathlib, time, distributed

        def wait_on_the_second_cluster(location, array):
            pids = distributed.get_client().run(os.getpid).values()
            pathlib.Path(f"{len(pids)}.pids").write_text(" ".join(map(str, pids)))
            if len(list(pathlib.Path().glob("*.pids"))) == 2:
                pathlib.Path(f"busy-{len(pids)}").touch()
                time.sleep(1000)
        """,
    )
    options = ["--shape", "20x10", "--format", "hdf5", "--chunks", "10x10", *DASK, "--workers", 1, 2]
    with chunkbench.start("run", *options, "--workloads", "call:steps.py:wait_on_the_second_cluster") as process:
        try:
            [busy] = wait_until(lambda: list(tmp_path.glob("busy-*")))
            for count in "12":
                for pid in (tmp_path / f"{count}.pids").read_text().split():
                    stopped = psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED
                    assert stopped == (busy.name != f"busy-{count}")
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    assert len(children) >= 5
    wait_until(lambda: not any(map(is_alive, children)))


def test_a_worker_that_runs_out_of_memory_fails_only_its_case(chunkbench, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", shape=(12000, 12000), dtype="f4", chunks=(3000, 3000), fill_value=1)
    result = chunkbench.measure(
        *["x.zarr", "--in-place", *DASK, "full", "--workers", 1, "--memory-limit", "450MB", "--workloads", "sum_axis0"],
        code=3,
    )
    [failed] = having(result, "failed")
    [fine] = having(result, "ok")
    assert failed["read_chunks"] == "full" and "--memory-limit" in failed["reason"]
    assert fine["samples"][0]["answer_sum"] == 12000**2 and "from_zarr" in fine["fallback"]


def test_the_users_cluster_reads_from_s3_and_from_a_folder(chunkbench, tmp_path, bucket):
    x = write_counts(tmp_path / "x.h5")
    with dask_cluster(chunkbench, bucket.env) as (address, _):
        options = [*DASK, "--scheduler", address, "--workloads", "sum_axis0", "take:0:7"]
        layouts = ["--format", "zarr3", "--encoding", "dense", "csr", "--store", bucket.url]
        on_s3 = having(chunkbench.measure("x.h5", *layouts, *options, env=bucket.env), "ok")
        in_place = chunkbench.measure("x.h5", "--in-place", *options)["cases"]
    check_answers(on_s3 + in_place, x)
    assert {case["layout"]["encoding"] for case in on_s3} == {"dense", "csr"}
    assert {(case["versions"]["cluster_workers"], case["versions"]["cluster_threads"]) for case in on_s3} == {
        ("1", "1")
    }
    assert len(in_place) == 2 and all("from_array" in case["fallback"] for case in in_place)


def test_a_cluster_that_cannot_reach_the_store_is_refused_first(chunkbench, bucket):
    with dask_cluster(chunkbench, bucket.env | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}) as (address, _):
        options = ["--shape", "20x10", "--format", "zarr3", *DASK, "--scheduler", address, "--store", bucket.url]
        stderr = chunkbench("run", *options, env=bucket.env, code=2).stderr
    assert "cannot reach" in stderr and not bucket.objects()


def test_a_wrong_scheduler_address_is_bad_input(chunkbench):
    stderr = chunkbench("run", "--shape", "20x10", *DASK, "--scheduler", "nonsense://127.0.0.1:1", code=2).stderr
    assert "cannot connect to the Dask scheduler" in stderr


def test_the_start_of_a_scan_has_the_tasks_of_a_smaller_array():
    from chunkbench_worker.graphs import Graphs
    from chunkbench_worker.protocol import Job

    values = np.arange(40 * 6, dtype="f8").reshape(40, 6)
    whole, small = (dask.array.from_array(each, (4, 3), inline_array=True) + 0 for each in (values, values[:12]))
    trial = SimpleNamespace(shape=[40, 6], dtype="float64", encoding="dense")
    job = Job("sum", [(range(12), range(6))], batch=False, starts_a_scan=True)
    part = Graphs(whole, trial, whole.__getitem__, None)._build(job, job.steps[0])
    np.testing.assert_array_equal(part.compute(), values[:12].sum(0))
    assert not any(name.startswith("getitem") for name in part.dask.layers)
    assert len(dask.optimize(part)[0].dask) == len(dask.optimize(small.sum(0))[0].dask)
