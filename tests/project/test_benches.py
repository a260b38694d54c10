"""Each benchmark still runs to its table, on a toy of its input. No time is judged here."""

import subprocess
import sys

import pytest
from support.binary import BINARY, ROOT

# Each one's arguments, Python that shrinks what has no flag, and words of its last row.
TOYS = {
    "apply": ("--rows table into_shards strings packed cmip --scale 0.01 --turns 1", "", "median speed-up"),
    "apply_scale": ("--rows large link --scale 0.001", "", "busy"),
    "checking": (
        f"--against {BINARY} --turns 1",
        "DEFAULT += ['--quick', '--shape', '20x20']; GROWING.update(dict.fromkeys(GROWING, (GROWING['rounds'][0], 1)))",
        "sparse windows",
    ),
    "corpus": (
        ".",
        (
            "import xarray; xarray.Dataset({'rain': ('day', [1.5, 2])}, {'day': [0, 1]}).to_netcdf('rain.nc');"
            "xarray.load_dataset('rain.nc').to_netcdf('old.nc', format='NETCDF3_CLASSIC')"
        ),
        "6 right",
    ),
    "dask_grid": ("--small", "", "| 4 cases on "),
    "gate": (
        "--slowed 1 --unchanged 1 --resamples 2",
        "POOL = MOST_ROUNDS; GRID[6:9] = []",
        "False alarms",
    ),
    "large": ("--gigabytes 0.005 --objects 100", "", "objects"),
    "links": (
        "--profiles near --readers native",
        "GRID[7:13] = ['32x64x64']; PROFILES['near'] = Profile(0.002, 0.002, 1e9, 1e9); EFFORT['near'] = (2, 1)",
        "| near | native |",
    ),
    "memory": ("--rows ragged uploads --scales 0.01", "", "in one shard, to MinIO"),
    "peers": ("--rows gzip sharded window write-zstd --length 256 --turns 1", "common.REPEATS = 1", "Writing"),
    "programs": (
        "--programs zarr_crops --budget 3s --turns 1 --keep .",
        (
            "import numpy, zarr; zarr.create_array('inputs/image.zarr', name='0', data=numpy.ones((70, 80, 80), 'u2'));"
            "script = 'user_programs/zarr_crops.py'; code = (BENCHES / script).read_text().replace('300', '5');"
            "BENCHES = Path.cwd(); Path(script).parent.mkdir(); Path(script).write_text(code)"
        ),
        "ran without an error: 1 of 1",
    ),
    "promises": (
        "--scenarios 0 --seeds 0 --turns 1",
        (
            "from promise_scenarios import movie; INPUTS['movie.h5'] = movie((20, 32, 32));"
            "SCENARIOS[0] = Scenario('movie.h5', 'native', 'read_all', budget_s=3);"
            "SLOW_WITHOUT_INPUT = '--shape 100x100 --reader native --budget 3s'"
        ),
        "ran without an error: 1 of 1",
    ),
    "recording_cost": ("--reads 10 --turns 1", "del OPENED['netCDF4']", "h5py"),
    "s3": ("--rounds 1 --rows 256", "", "4096x3072"),
    "scale": ("--rows length --length 20 --repeats 1", "", "200"),
    "smallest": (
        "--scenarios counts --budget 3s",
        "CODECS['zarr'] = 'blosc-zstd:3'; chunk_shapes = lambda shape: ['375x500']",
        "| counts |",
    ),
    "sparse_reads": ("--length 1024 --turns 1", "common.REPEATS = 1", "sum_axis0"),
    "tiers": ("--runs 1", "", "All, in"),
    "tune": (
        "--scenarios toy --seeds 1 --budget 3s",
        "SCENARIOS['toy'] = Scenario((64, 32), '--reader native --workloads take:0:4', rounds=4)",
        "toy",
    ),
}


def test_every_benchmark_is_tried():
    scripts = (ROOT / "benches").glob("*.py")
    assert {script.stem for script in scripts if "\ndef main(" in script.read_text()} == set(TOYS)


@pytest.mark.parametrize("name", TOYS)
def test_it_runs(chunkbench, name):
    arguments, shrink, words = TOYS[name]
    program = f"import {name}; exec({shrink!r}, vars({name})); {name}.main()"
    command = [
        *[ROOT / "scripts/minio"] * (name in ("s3", "memory", "links", "apply_scale")),
        sys.executable,
        "-c",
        program,
        *arguments.split(),
    ]
    env = chunkbench.env | {"PYTHONPATH": str(ROOT / "benches")}
    done = subprocess.run(command, cwd=chunkbench.folder, env=env, check=False, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert words in done.stdout, done.stdout + done.stderr
