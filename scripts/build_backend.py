"""Lets `pip install` build chunkbench from its source. maturin does the work, and this prepares for it.

pip brings CMake and Ninja, which build libhdf5. The viewer is built first if Rust has the WASM target.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_sdist, prepare_metadata_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "prepare_metadata_for_build_wheel"]

WASM_TARGET = "wasm32-unknown-unknown"
# Each compiler's usual command, the variable that names another, and how to get it.
COMPILERS = [
    ("cargo", "CARGO", "install Rust 1.91 or later from https://rustup.rs"),
    ("cc", "CC", "apt-get install build-essential, or xcode-select --install"),
    ("c++", "CXX", "apt-get install build-essential, or xcode-select --install"),
]


def check_compilers() -> None:
    """Ends the build at once if a compiler is missing, and not after minutes."""
    for command, variable, fix in COMPILERS:
        if variable not in os.environ and not shutil.which(command):
            sys.exit(f"error: building chunkbench needs `{command}`, which is not on PATH\n  fix: {fix}")


def has_wasm_target() -> bool:
    command = ["rustc", "--print", "target-libdir", "--target", WASM_TARGET]
    return Path(subprocess.check_output(command, text=True).strip()).is_dir()


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    check_compilers()
    if has_wasm_target():
        subprocess.run([Path(__file__).with_name("build-viewer")], check=True)
    else:
        print(
            f"note: `chunkbench view` will draw static charts only, since Rust lacks the target {WASM_TARGET}\n"
            f"  for the full viewer, run `rustup target add {WASM_TARGET}` and install again",
            file=sys.stderr,
        )
    if not shutil.which("make"):
        os.environ.setdefault("CMAKE_GENERATOR", "Ninja")
    return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
