"""What a new run must share with the one that the release saved from the same config."""

from support.release import RELEASE, assert_keeps, near, runs, same_once_known, same_type, saved, worded

TIMES = ["write_s", "elapsed_s", "open_s"]
MEMORY = ["peak_rss_mb", "driver_max_rss_mb", "worker_rss_before_mb", "worker_rss_after_mb"]
MACHINE = ["run_id", "started_at", "platform", "cpu", "cores", "memory_bytes", "location", "cache_reached", "notes"]
RULES = dict.fromkeys(TIMES + MEMORY + MACHINE, same_type) | {
    "reason": worded,
    "fallback": worded,
    "sampled": worded,
    "axes": same_once_known,
    "answer_sum": near(1e-6),
    # A newer compressor, or metadata with other spacing, moves a size a little.
    "bytes_read": near(0.02),
    "stored_bytes": near(0.05),
}
# How a library opens an array and builds its graph is up to the version that is installed.
PYTHON_RULES = RULES | {"open_requests": same_type}
DASK_RULES = PYTHON_RULES | {"task_count": same_type}
# The release left out what fsspec reads ahead for h5py while it opens. readers/test_counting.py has the right counts.
READ_AHEAD_RULES = dict.fromkeys(["requests", "bytes_read"], lambda old, new: old == new or new > old == 0)
LIBRARIES = {"chunkbench", "python", "numpy", "h5py", "zarr", "tensorstore", "anndata", "dask", "distributed"}


def rules_for(case):
    """The rules for a case, which depend on its reader."""
    if case["reader"] == "dask":
        return DASK_RULES
    if case["reader"] == "h5py":
        return PYTHON_RULES | READ_AHEAD_RULES
    return PYTHON_RULES if case["python"] else RULES


def assert_same_run(name, new, release=RELEASE):
    """Checks that the result `new` has the cases, counts and answers of the saved result `name`."""
    old = runs(saved(f"results/{name}.json", release))[-1]
    assert len(new["cases"]) == len(old["cases"])
    for before, after in [(old, new), *zip(old["cases"], new["cases"])]:
        assert LIBRARIES & before.pop("versions").keys() <= after["versions"].keys()
    for before, after in zip(old.pop("cases"), new["cases"]):
        assert_keeps(before, after, rules_for(before))
    # These say where the run was made and saved.
    del old["git"], old["spec"]["output"]
    old["spec"].pop("append", None)
    assert_keeps(old, new, RULES)


def assert_gates(cli, name, code=0, release=RELEASE):
    """Checks the exit code of `compare` between the saved result `name` and `result.json`.

    It exits 1 only for a case that went missing or whose counts grew, so it is asked both ways.
    """
    for suffix in ("json", "csv"):
        old = [release / f"results/{name}.{suffix}"]
        cli("compare", old, "result.json", code=code)
        cli("compare result.json", old, code=code)
