"""The oldest Python and libraries that the manual names."""

import subprocess

import pytest
from support.binary import older_python
from support.python_readers import SLICES, answers, check_answers, write_counts
from support.results import having

pytestmark = pytest.mark.usefixtures("loopback_only")

SEEDED = ["window:9x11:3", "take:1:5"]


def versions(cases, *names):
    """The first two numbers of these versions, which must be the same in all cases."""
    [found] = {tuple(".".join(case["versions"][name].split(".")[:2]) for name in names) for case in cases}
    return found


def test_python_3_9_runs_every_workload_on_dense_and_sparse_layouts(chunkbench, tmp_path):
    x = write_counts(tmp_path / "x.h5")
    result = chunkbench.measure(
        *["x.h5", "--format", "hdf5", "zarr2", "--encoding", "dense", "csr", "csc", "--sparse-chunks", 200, *SLICES],
        *["--python", f"old={older_python('python39')}", "--reader", "h5py", "zarr-python", "tensorstore"],
        *["--workloads", *answers(x), *SEEDED],
    )
    cases = having(result, "ok")
    check_answers(cases, x)
    assert versions(cases, "python", "zarr", "anndata") == ("3.9", "2.18", "0.10")
    ways = [(reader, encoding) for reader in ("h5py", "zarr-python") for encoding in ("dense", "csr", "csc")]
    assert {(case["reader"], case["layout"]["encoding"], case["workload"]) for case in cases} == {
        (*way, workload) for way in [*ways, ("tensorstore", "dense")] for workload in [*answers(x), *SEEDED]
    }


def test_dask_reads_through_anndata_0_12(chunkbench, tmp_path):
    x = write_counts(tmp_path / "x.h5")
    result = chunkbench.measure(
        *["x.h5", "--format", "hdf5", "zarr3", "--encoding", "dense", "csr", "--reader", "dask", "--workers", 1],
        *["--python", f"old={older_python('anndata012')}", "--read-chunks", "25x-1", "--no-processes", *SLICES],
        *["--workloads", "sum_axis0", "normalize_log1p_slice", "take:1:5"],
    )
    check_answers(result["cases"], x)
    assert len(result["cases"]) == 2 * 2 * 3 and versions(result["cases"], "anndata") == ("0.12",)


@pytest.mark.parametrize("through", [[], ["--count-requests"]])
def test_one_run_compares_zarr_python_2_and_3(chunkbench, tmp_path, through):
    x = write_counts(tmp_path / "x.h5")
    result = chunkbench.measure(
        *["x.h5", "--format", "zarr2", "zarr3", "--chunks", "20x20", "--reader", "zarr-python", *through],
        *["--python", f"old={older_python('python39')}", "new=python3", "--workloads", "sum_axis0", "take:1:5"],
    )
    cases = having(result, "ok")
    check_answers(cases, x)
    ran = {(case["python"], case["layout"]["format"], case["versions"]["zarr"][0]) for case in cases}
    assert ran == {("old", "zarr2", "2"), ("new", "zarr2", "3"), ("new", "zarr3", "3")}
    skipped = [case for case in having(result, "skipped") if case["layout"]["format"] != "hdf5"]
    assert {case["reason"].split(";")[0] for case in skipped} == {"zarr-python 2.18.2 cannot read Zarr v3"}
    assert len({case["location"] for case in cases if case["layout"]["format"] == "zarr2"}) == 1


def test_a_missing_package_gets_its_pip_line_before_anything_is_written(chunkbench, tmp_path, tmp_path_factory):
    old = older_python("python39")
    folder = tmp_path_factory.mktemp("without-anndata")
    subprocess.run([old, "-m", "venv", "--without-pip", folder], check=True)
    packages = "lib/python3.9/site-packages"
    for package in (old.parent.parent / packages).iterdir():
        if not package.name.startswith(("anndata", "scipy")):
            (folder / packages / package.name).symlink_to(package)
    python = folder / "bin/python"
    for options, missing in [
        (["--reader", "dask", "--workloads", "scanpy_normalize_log1p"], "anndata dask distributed scanpy"),
        (["--reader", "zarr-python", "--format", "zarr2", "--encoding", "csr"], "anndata scipy"),
    ]:
        stderr = chunkbench("run", "--shape", "40x30", "--python", f"old={python}", *options, code=2).stderr
        assert f"{python} -m pip install {missing}\n" in stderr
    assert not list(tmp_path.iterdir())
