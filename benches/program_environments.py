"""Installs, on first use, what some programs of `programs.py` need and the tests' environment lacks.

An environment's packages are listed in `environments/NAME.txt`. Those of `nco` come from conda-forge through
micromamba. All others come from PyPI through uv, for the interpreter that runs this file.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

import common

# Where scripts/tools.sh installs the project's other tools.
TOOLS = Path(os.environ.get("CHUNKBENCH_TOOLS") or common.ROOT / ".tools")
FROM_CONDA = {"nco"}


def installer(name: str) -> str:
    """Returns the path of uv or micromamba, from PATH or from where scripts/test put it."""
    path = shutil.which(name) or shutil.which(name, path=TOOLS / "test/bin")
    if path is None:
        sys.exit(f"{name} is needed to install a program's packages: put it on PATH, or choose other --programs")
    return path


def install(name: str, parent: Path) -> Path:
    """Installs an environment under `parent`, unless it is there already. Returns the folder of its executables."""
    requirements = common.ROOT / f"benches/environments/{name}.txt"
    prefix = parent / f"bench-{name}"
    installed = prefix / ".installed"
    if installed.exists() and installed.read_text() == requirements.read_text():
        return prefix / "bin"

    common.say(f"installing {requirements.name} into {prefix}")
    shutil.rmtree(prefix, ignore_errors=True)
    commands: list[list[str | Path]]
    if name in FROM_CONDA:
        channel = ["--override-channels", "--channel", "conda-forge"]
        commands = [[installer("micromamba"), "create", "--yes", *channel, "--prefix", prefix, "--file", requirements]]
    else:
        uv = [installer("uv"), "--no-python-downloads"]
        commands = [
            [*uv, "venv", "--python", sys.executable, prefix],
            [*uv, "pip", "install", "--compile-bytecode", "--python", prefix, "--requirement", requirements],
        ]
    for command in commands:
        subprocess.run([*command, "--quiet"], stdout=sys.stderr, check=True)
    installed.write_text(requirements.read_text())
    return prefix / "bin"
