"""Applies, kills, `clean` and a stranger's writes, in a seeded order. The stranger loses no byte, and whatever was
called "Verified" is whole."""

import contextlib
import random
import shutil
import signal
import time

import h5py
import numpy as np
import pytest
import zarr
from support.apply import download
from support.binary import HANG_TIMEOUT_S

pytestmark = pytest.mark.filterwarnings("ignore")
OUTPUTS = 8
STEPS = 4
LAYOUTS = [["--chunks", "8x256"], ["--chunks", "256x8"]]


class Folder:
    def __init__(self, path):
        self.path = path
        self.url = str(path)
        self.env = {}
        path.mkdir()

    def put(self, key, data):
        (self.path / key).parent.mkdir(parents=True, exist_ok=True)
        (self.path / key).write_bytes(data)

    def get(self, key):
        return (self.path / key).read_bytes()

    def objects(self):
        found = []
        # A running apply renames and removes folders.
        with contextlib.suppress(FileNotFoundError):
            found.extend(str(path.relative_to(self.path)) for path in self.path.rglob("*") if path.is_file())
        return found


class World:
    def __init__(self, chunkbench, store, seed):
        self.chunkbench = chunkbench
        self.store = store
        self.random = random.Random(seed)
        self.values = {}
        for number in range(2):
            self.values[f"{number}.h5"] = np.random.default_rng(number).integers(0, 999, (256, 256))
            with h5py.File(chunkbench.folder / f"{number}.h5", "w") as file:
                file["X"] = self.values[f"{number}.h5"]
        self.strangers = {}
        self.verified = {}
        self.running = []
        self.outputs = self.kills = self.cleaned = 0
        self.next_output()

    def next_output(self):
        self.end_all()
        self.outputs += 1
        self.output = f"{self.outputs}.{'h5' if self.outputs % 4 == 0 else 'zarr'}"
        self.job = self.new_job()

    def new_job(self):
        return self.random.choice(list(self.values)), self.random.choice(LAYOUTS)

    def start(self):
        """An apply, which stands still once it has written some objects."""
        if self.random.random() < 0.3:
            self.job = self.new_job()
        source, layout = self.job
        wanted = len(self.store.objects()) + self.random.randrange(2, 16)
        flags = [*layout, "--codec", "gzip:9", "--workers", 1, "--python", "/no/python"]
        process = self.chunkbench.start("apply", source, f"{self.store.url}/{self.output}", *flags, env=self.store.env)
        self.running.append((process, source))
        while process.poll() is None:
            process.send_signal(signal.SIGSTOP)
            if len(self.store.objects()) >= wanted:
                return
            process.send_signal(signal.SIGCONT)
            time.sleep(0.002)

    def end_all(self, sent=None):
        for process, _ in self.running:
            if sent:
                process.send_signal(sent)
            process.send_signal(signal.SIGCONT)
        for process, source in self.running:
            stdout, stderr = process.communicate(timeout=HANG_TIMEOUT_S)
            assert process.returncode in (0, 2, 3, 130, -signal.SIGKILL, -signal.SIGINT), stderr
            self.kills += process.returncode == -signal.SIGKILL
            if "Verified" in stdout:
                assert self.verified.setdefault(self.output, source) == source
        self.running = []

    def finish(self):
        self.start()
        self.next_output()

    def kill(self):
        self.start()
        self.end_all(signal.SIGKILL)

    def interrupt(self):
        self.start()
        self.end_all(signal.SIGINT)

    def clean(self):
        address = self.random.choice([self.store.url, f"{self.store.url}/{self.output}"])
        with self.chunkbench.start("clean", address, env=self.store.env) as process:
            self.cleaned += "removed" in process.communicate(timeout=HANG_TIMEOUT_S)[0]

    def meddle(self):
        """A stranger writes under or beside OUTPUT, but never over what is there."""
        scratch = f"chunkbench-scratch-{self.output}.partial"
        places = [f"{self.output}.txt", f"{self.output}-old/zarr.json", f"{scratch}/notes.txt"]
        if self.output.endswith(".h5"):
            places += [self.output]
        else:
            places += [f"{self.output}/{name}" for name in ("notes.txt", "a/b.txt", "X/c/31/0", "inner/zarr.json")]
            places += [f"{scratch}/dataset/X/notes.txt"] * isinstance(self.store, Folder)
        key = self.random.choice(places)
        if key not in self.store.objects():
            self.strangers[key] = self.random.randbytes(20)
            self.store.put(key, self.strangers[key])

    def check_verified(self, folder):
        for output, source in self.verified.items():
            copy = self.store.path / output if isinstance(self.store, Folder) else download(self.store, output, folder)
            array = zarr.open_array(copy / "X", mode="r") if copy.is_dir() else h5py.File(copy)["X"]
            assert np.array_equal(array[:], self.values[source]), output
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize(("kind", "seed"), [("bucket", 1), ("folder", 2)])
def test_no_strangers_byte_is_lost_and_what_was_verified_is_whole(chunkbench, tmp_path, bucket, kind, seed):
    world = World(chunkbench, bucket if kind == "bucket" else Folder(tmp_path / "store"), seed)
    actions = [world.start, world.kill, world.interrupt, world.meddle, world.meddle, world.clean]
    try:
        for _ in range(OUTPUTS):
            first = world.random.choice([world.kill, world.kill, world.start])
            for action in [first, *world.random.choices(actions, k=STEPS), world.finish]:
                action()
                assert {key: world.store.get(key) for key in world.strangers} == world.strangers
    finally:
        world.end_all(signal.SIGKILL)
    world.clean()
    assert {key: world.store.get(key) for key in world.strangers} == world.strangers
    world.check_verified(tmp_path / "copies")
    assert world.kills and world.cleaned and world.verified and world.strangers
