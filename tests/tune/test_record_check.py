"""`record` loses no reads of a killed program, and says when much of the reading passed it by."""

import json

import h5py
import numpy as np
import pytest
from support.recording import record, selections

WARNING = "chunkbench tune INPUT --rerun -- COMMAND {}"
ARRAY_BYTES = 8_000_000
# A few reads that are recorded, to stand beside those that are not.
SMALL_READS = "import h5py\nX = h5py.File('a.h5')['X']\nX[0], X[500]\n"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("X", data=np.ones((1000, ARRAY_BYTES // 8000)), chunks=(10, 100))
    (folder / "table.csv").write_text("1.5,2.5\n" * 1_000_000)
    return folder.resolve()


@pytest.mark.parametrize(
    "unseen",
    [
        "import tables\nwith tables.open_file('a.h5') as file:\n    file.root.X[:]",
        "import subprocess; subprocess.run(['cksum', 'a.h5'], check=True)",
        "open('a.h5', 'rb').read()",
        "import numpy; numpy.memmap('a.h5', mode='r').max()",
    ],
)
def test_reads_that_were_not_recorded_are_counted(chunkbench, data, unseen):
    _, ended = record(chunkbench, data, f"{SMALL_READS}{unseen}\nX[900]")
    header = json.loads((chunkbench.folder / "reads.jsonl").read_text().splitlines()[0])
    assert header["unexplained_bytes"] == pytest.approx(ARRAY_BYTES, rel=0.15)
    assert WARNING in ended.stderr


def test_modules_other_files_and_pipes_cause_no_warning(chunkbench, data):
    program = """
        import h5py, multiprocessing, pandas, subprocess

        def batch(row):
            return h5py.File("a.h5")["X"][row].repeat(500)

        if __name__ == "__main__":
            batch(0)
            pandas.read_csv("table.csv")
            subprocess.run(["cat", "table.csv"], capture_output=True, check=True)
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.map(batch, [1, 2, 3])
        """
    reads, ended = record(chunkbench, data, program)
    assert len(reads) == 7 and WARNING not in ended.stderr


def test_a_program_that_is_killed_in_its_sleep_loses_no_read(chunkbench, data):
    program = f"{SMALL_READS}import time\ntime.sleep(0.5)\nos.kill(os.getpid(), 9)"
    reads, _ = record(chunkbench, data, program, code=137)
    assert selections(reads, data / "a.h5", "X") == ["0,:", "500,:"]


def test_the_thread_that_saves_is_not_noticed(chunkbench, data):
    program = f"{SMALL_READS}import threading\nprint(threading.active_count())\nos.fork() or os._exit(0)\nos.wait()"
    _, ended = record(chunkbench, data, program)
    assert ended.stdout == "1\n" and "multi-threaded" not in ended.stderr
