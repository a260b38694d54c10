"""Runs one module on a range of seeds, each in a new folder below the current one, which stays if the seed fails."""

import importlib
import os
import shutil
import sys
import traceback
import warnings
from pathlib import Path

from support.differential.support import Dice, apply

name, first, end = sys.argv[1:]
module = importlib.import_module(f"support.differential.{name}")
warnings.simplefilter("ignore")
home = Path.cwd()
failed = []
for seed in range(int(first), int(end)):
    folder = home / f"{name}-{seed}"
    folder.mkdir()
    os.chdir(folder)
    try:
        module.check(Dice(seed), apply)
    except Exception:  # noqa: BLE001
        print(f"{name}, seed {seed}:\n{traceback.format_exc()}")
        failed.append(seed)
    os.chdir(home)
    if seed not in failed:
        shutil.rmtree(folder)
print(f"{int(end) - int(first) - len(failed)} passed, and these failed: {failed}")
sys.exit(1 if failed else 0)
