"""Random datasets through every translation, judged by the libraries that wrote them. See support/differential."""

import subprocess
import sys

import pytest
from support.binary import ROOT, older_python


@pytest.mark.parametrize(
    ("module", "environment", "seeds"),
    [
        ("by_netcdf4", None, 3),
        ("by_xarray", None, 4),
        ("by_anndata", None, 1),
        ("by_h5py", None, 3),
        ("by_anndata", "anndata012", 1),
        ("by_h5py", "anndata012", 2),
        ("by_anndata", "python39", 2),
        ("by_h5py", "python39", 2),
    ],
)
def test_the_library_reads_and_appends_to_every_copy(chunkbench, tmp_path, module, environment, seeds):
    python = older_python(environment) if environment else sys.executable
    env = chunkbench.env | {"PYTHONPATH": str(ROOT / "tests")}
    command = [python, "-m", "support.differential", module, "0", str(seeds)]
    done = subprocess.run(command, check=False, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and f"{seeds} passed" in done.stdout, done.stdout + done.stderr
