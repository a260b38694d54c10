"""The dataset's own library judges a new format, a join or a new encoding, beside chunkbench's own check."""

import json
import os
import subprocess
import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from support.apply import fields
from support.binary import BINARY, ROOT, older_python
from support.files import names


def weather(start=0, units="days since 2000-01-01"):
    dataset = fields((12, 40, 48), seed=start).assign(land=fields()["land"])
    dataset["time"] = ("time", start + np.arange(12.0), {"units": units, "calendar": "noleap"})
    dataset["rain"].encoding = {"dtype": "i2", "scale_factor": np.float32(0.01), "_FillValue": -999}
    dataset["rain"][-1, -1, -1] = np.nan
    return dataset


def cells():
    obs = pd.DataFrame(
        {"kind": pd.Categorical(list("ab") * 150), "n": np.arange(300)}, index=np.arange(300).astype(str)
    )
    return anndata.AnnData(scipy.sparse.random(300, 200, 0.1, "csr", "f4", random_state=0), obs, uns={"a": {"b": 1}})


def test_a_wrong_rule_that_our_own_check_shares_is_stopped(chunkbench, tmp_path):
    """A copy of the program misspells the attribute that names axes, both where it writes and where it verifies."""
    broken = tmp_path / "broken"
    broken.write_bytes(BINARY.read_bytes().replace(b"_ARRAY_D", b"_ARRAY_X"))
    broken.chmod(0o755)
    weather().to_netcdf(tmp_path / "in.nc")

    def run(*arguments):
        command = [broken, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=chunkbench.env, capture_output=True, text=True, check=False)

    stopped = run("apply", "in.nc", "out.zarr", "--format", "zarr2")
    assert stopped.returncode == 3 and f"xarray {xr.__version__} reads" in stopped.stderr
    assert names(tmp_path) == ["broken", "in.nc"]
    alone = run("apply", "in.nc", "out.zarr", "--format", "zarr2", "--python", "no-such-python")
    assert "Verified" in alone.stdout and "Judged by chunkbench alone" in alone.stdout
    assert run("verify", "in.nc", "out.zarr").returncode == 1


@pytest.fixture
def judge(tmp_path):
    """The differences that the judge's process finds between datasets in the test's folder."""
    with subprocess.Popen([sys.executable, ROOT / "python/start.py"], stdin=-1, stdout=-1, text=True) as worker:

        def ask(**request):
            print(json.dumps(request), file=worker.stdin, flush=True)
            reply = next(line for line in worker.stdout if line.startswith("@chunkbench "))
            return json.loads(reply.partition(" ")[2])["findings"]

        def differences(convention, old, new, axis=None):
            locations = [str(path) for path in sorted(tmp_path.glob(old))]
            join = axis and {"axis": axis, "main": 0, "starts": None, "is_appended": False}
            join = join and join | {"file_names": [os.path.basename(path) for path in locations]}
            join = join and join | {"is_joined": True, "is_shuffled": False}
            ask(request="expect", convention=convention, locations=locations, join=join, names=["OLD", "NEW"])
            return "\n".join(ask(request="judge", location=str(tmp_path / new))["differences"])

        yield differences


def test_it_sees_what_xarray_decodes(judge, tmp_path):
    weather().to_netcdf(tmp_path / "old.nc")
    changes = {
        "": lambda group: None,
        "time: the value at [0]": lambda group: group["time"].attrs.update(calendar="360_day"),
        "rain: the value": lambda group: group["rain"].attrs.update(scale_factor=0.0101),
        "rain: the value at [11, 39, 47] is nan": lambda group: group["rain"].attrs.update(_FillValue=-30000),
        "snow: the value at [11, 39, 47]": lambda group: group["snow"].__setitem__((-1, -1, -1), 77),
        "/: the attribute title": lambda group: group.attrs.update(title="other"),
        "land: only OLD has it": lambda group: group.__delitem__("land"),
    }
    for expected, change in changes.items():
        weather().to_zarr(tmp_path / "new.zarr", mode="w", consolidated=False)
        change(zarr.open_group(tmp_path / "new.zarr"))
        found = judge("xarray", "old.nc", "new.zarr")
        assert expected in found and bool(found) == bool(expected)


def test_it_finds_each_file_in_a_join(judge, tmp_path):
    parts = [weather(0), weather(0, "days since 2000-01-13") + 1]
    for number, part in enumerate(parts):
        part.drop_vars("land").drop_encoding().to_netcdf(tmp_path / f"{number}.nc")
    right = xr.concat([xr.load_dataset(tmp_path / f"{number}.nc") for number in (0, 1)], "time")
    swapped = right.roll(time=12)
    for expected, joined in [("", right), ("snow: the value", swapped), ("lacks the part", right.isel(time=slice(23)))]:
        joined.to_zarr(tmp_path / "new.zarr", mode="w")
        found = judge("xarray", "?.nc", "new.zarr", "time")
        assert expected in found and bool(found) == bool(expected)


@pytest.mark.parametrize("chunks", [(200, 200), (20, 10)], ids=["read whole", "read in boxes"])
def test_it_finds_a_wrong_corner_however_it_reads(judge, tmp_path, chunks):
    values = np.arange(400 * 400).reshape(400, 400)
    zarr.create_array(tmp_path / "old.zarr", data=values, chunks=(400, 400))
    new = zarr.create_array(tmp_path / "new.zarr", data=values, chunks=chunks)
    assert judge("plain", "old.zarr", "new.zarr") == ""
    new[399, 398] = 7
    assert "the value at [399, 398] is 159998 in OLD, and 7 in NEW" in judge("plain", "old.zarr", "new.zarr")


def test_it_sees_what_anndata_and_h5py_read(judge, tmp_path):
    cells().write_h5ad(tmp_path / "old.h5ad")
    new = cells()
    new.X = new.X.tocsc()
    new.write_zarr(tmp_path / "new.zarr")
    assert judge("anndata", "old.h5ad", "new.zarr") == ""
    new.X.data += 1
    new.obs["kind"] = new.obs["kind"].cat.rename_categories(["b", "a"])
    new.write_zarr(tmp_path / "new.zarr")
    found = judge("anndata", "old.h5ad", "new.zarr")
    assert "X: the value" in found and "obs/kind: the categories" in found

    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.create_dataset("g/a", data=["one", "three"]).attrs["on"] = True
    zarr.create_array(tmp_path / "plain.zarr", name="g/a", data=np.array(["one", "thr"]), attributes={"on": 1})
    found = judge("plain", "old.h5", "plain.zarr")
    assert "the attribute on is True in OLD, and 1 in NEW" in found and "the value at [1]" in found


@pytest.mark.parametrize("python", [None, "python39"])
def test_it_reaches_servers(chunkbench, tmp_path, bucket, python):
    flags = ["--python", older_python(python)] if python else []
    cells().write_h5ad(tmp_path / "in.h5ad")
    source = bucket.upload(tmp_path / "in.h5ad")
    target = f"{bucket.url}/out.zarr"
    ended = chunkbench("apply", source, target, "--format=zarr2", "--encoding=csc", *flags, env=bucket.env)
    assert "and by anndata" in ended.stdout and " of " not in ended.stdout.partition("Judged")[2]


def test_it_judges_a_join_on_a_server_and_is_named_in_python(chunkbench, tmp_path, bucket):
    for start in (0, 12):
        weather(start).to_zarr(tmp_path / f"days/{start}.zarr")
    program = """import chunkbench, sys
print(chunkbench.apply(*sys.argv[1:], concat="time").judges, chunkbench.verify(*sys.argv[1:], concat="time").judges)"""
    env = chunkbench.env | bucket.env | {"PYTHONPATH": str(ROOT / "python")}
    command = [sys.executable, "-c", program, bucket.upload(tmp_path / "days"), f"{bucket.url}/all.nc"]
    printed = subprocess.run(command, env=env, cwd=tmp_path, stdout=-1, text=True, check=True).stdout
    assert printed.split("] [") == [
        f"['chunkbench', 'xarray {xr.__version__}'",
        f"'chunkbench', 'xarray {xr.__version__}']\n",
    ]


def test_xarray_judges_its_zarr_v2(chunkbench, tmp_path):
    weather().to_zarr(tmp_path / "in.zarr", zarr_format=2)
    assert "and by xarray" in chunkbench("apply", "in.zarr", "out.nc").stdout


def test_it_is_absent_without_harm_and_imports_nothing_from_the_working_folder(chunkbench, tmp_path):
    weather().to_netcdf(tmp_path / "in.nc")
    (tmp_path / "xarray.py").write_text("open('imported', 'w')")
    ended = chunkbench("apply", "in.nc", "a.zarr", "--python", older_python("python39"), env={"PYTHONPATH": ":"})
    assert "lacks xarray" in ended.stdout and not (tmp_path / "imported").exists()
    verdict = json.loads(chunkbench("verify", "in.nc", "a.zarr", "--json", "--python", "no-such-python").stdout)
    assert verdict["same"] and verdict["judges"] == ["chunkbench"] and "no-such-python" in verdict["judged"]
    assert "Judged" not in chunkbench("apply", "in.nc", "b.nc", "--chunks", "time=1").stdout


def test_it_unpickles_nothing(tmp_path):
    array = tmp_path / "old.zarr"
    array.mkdir()
    fields = {"zarr_format": 2, "shape": [1], "chunks": [1], "dtype": "|O", "fill_value": None, "order": "C"}
    (array / ".zarray").write_text(json.dumps(fields | {"filters": [{"id": "pickle"}], "compressor": None}))
    (array / "0").write_bytes(b"cos\nmkdir\n(Vunpickled\ntR.")
    request = {"request": "expect", "convention": "plain", "locations": [str(array)], "axis": None, "names": ["A", "B"]}
    command = [older_python("python39"), ROOT / "python/start.py"]
    subprocess.run(command, input=json.dumps(request), text=True, cwd=tmp_path, check=True, stdout=-1)
    assert names(tmp_path) == ["old.zarr"]


def test_it_finds_each_files_cells_in_a_join(judge, tmp_path):
    parts = {f"{number}.h5ad": cells()[:, number:].copy() for number in (0, 1)}
    for name, part in parts.items():
        part.X = part.X + scipy.sparse.csr_matrix(np.ones(part.shape, part.X.dtype))
        part.write_h5ad(tmp_path / name)
    right = anndata.concat(parts, join="outer", label="source_file")
    other_genes = right.copy()
    other_genes.var_names = np.roll(right.var_names, 1)
    for expected, joined in [("", right), ("X: a value", other_genes), ("number of a file's cells", right[1:].copy())]:
        joined.write_h5ad(tmp_path / "new.h5ad")
        found = judge("anndata", "?.h5ad", "new.h5ad", "obs")
        assert expected in found and bool(found) == bool(expected)
