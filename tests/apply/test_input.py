"""What `apply` owes INPUT: it notices every change to it, and makes no copy that more people can read."""

import os
import stat

import h5py
import numpy as np
import pytest
from support.apply import fields, write_maps
from support.binary import WITH_PYTHON
from support.files import names

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
VALUES = np.arange(64, dtype="f4").reshape(8, 8)
MARK = VALUES[3].tobytes()


def change_and_put_the_time_back(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(MARK))
        file.write(b"\1")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def plain(folder):
    with h5py.File(folder / "in.h5", "w") as file:
        file["X"] = VALUES
    return folder / "in.h5"


def virtual_of(path, source):
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[:] = h5py.VirtualSource(source, "X", VALUES.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout)


def virtual(folder):
    source = plain(folder).rename(folder / "source.h5")
    virtual_of(folder / "between.h5", "source.h5")
    virtual_of(folder / "in.h5", "between.h5")
    return source


def external(folder):
    with h5py.File(folder / "in.h5", "w") as file:
        file.create_dataset("X", data=VALUES, external=str(folder / "values.raw"))
    return folder / "values.raw"


def apply_while(chunkbench, bucket, proxy, arguments, change):
    """Makes a change when INPUT has been read, and OUTPUT is being read back."""

    def watch(request):
        if request.is_read and "/c/" in request.path:
            proxy.fault = lambda request: None
            change()

    proxy.fault = watch
    done = chunkbench("apply", arguments[0], f"{bucket.url}/out.zarr", *arguments[1:], env=proxy.env, code=3)
    assert "INPUT changed" in done.stderr and "Verified" not in done.stdout
    assert bucket.objects() == {}


@pytest.mark.parametrize("write", [plain, virtual, external])
def test_a_change_is_noticed_though_the_mtime_is_put_back(chunkbench, tmp_path, bucket, proxy, write):
    holder = write(tmp_path)
    apply_while(chunkbench, bucket, proxy, ["in.h5", "--chunks", "4x4"], lambda: change_and_put_the_time_back(holder))


def test_a_file_that_joins_the_folder_is_a_change(chunkbench, tmp_path, bucket, proxy):
    (tmp_path / "days").mkdir()
    write_day = lambda day: write_maps(tmp_path / f"days/{day}.nc", fields((3, 4, 4)).isel(time=[day]))
    write_day(0), write_day(1)
    apply_while(chunkbench, bucket, proxy, ["days", "--concat", "time"], lambda: write_day(2))


def shared_bits(path):
    """What the group and others may do with any of a dataset's files."""
    bits = 0
    for each in [path, *path.rglob("*")]:
        bits |= stat.S_IMODE(each.stat().st_mode) & 0o066
    return bits


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize("mode", [0o600, 0o400, 0o640, 0o644], ids=oct)
@pytest.mark.parametrize("write", [plain, virtual])
def test_output_is_as_readable_as_input(chunkbench, tmp_path, write, mode):
    write(tmp_path).chmod(mode)
    for output in ("out.h5", "out.zarr"):
        chunkbench("apply", "in.h5", output, "--no-verify")
        assert shared_bits(tmp_path / output) == mode & 0o066
        assert (tmp_path / output).stat().st_mode & 0o600 == 0o600


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(("closed", "mode"), [("", 0o700), ("rain", 0o700), ("snow/c/1/0/0", 0o600)])
def test_one_closed_part_of_a_store_closes_output(chunkbench, tmp_path, closed, mode):
    write_maps(tmp_path / "in.zarr", fields((2, 4, 4)))
    (tmp_path / "in.zarr" / closed).chmod(mode)
    chunkbench("apply", "in.zarr", "out.zarr")
    assert shared_bits(tmp_path / "out.zarr") == 0


@pytest.mark.usefixtures("usual_umask")
def test_scratch_data_is_private(chunkbench, tmp_path):
    plain(tmp_path)
    (tmp_path / "temporary").mkdir()
    (tmp_path / "look.py").write_text(
        "import glob, json, os\n"
        "def look(location, array):\n"
        "    folders = glob.glob('chunkbench-scratch-*') + glob.glob('kept/*') + glob.glob('temporary/*')\n"
        "    with open('modes', 'a') as file:\n"
        "        file.writelines(f'{name} {os.stat(name).st_mode & 0o77}\\n' for name in folders)\n"
    )
    flags = ["in.h5", "--chunks", "4x4", "--workloads", "call:look.py:look"]
    for more in ([], ["--work-dir", "kept"]):
        chunkbench.measure(*flags, *more, env=WITH_PYTHON | {"TMPDIR": str(tmp_path / "temporary")})
    modes = dict(line.split() for line in (tmp_path / "modes").read_text().splitlines())
    assert {name[:4] for name in modes} == {"chun", "kept", "temp"} and set(modes.values()) == {"0"}
    assert not any(name.startswith("chunkbench-scratch") for name in names(tmp_path))
