"""Finds the versions of installed packages, for a result to record."""

from __future__ import annotations

import importlib.metadata
import json
import sys
from functools import cache

# These come with an environment, and are often imported at start-up. They are never what is under test.
_TOOLS = {"pip", "setuptools"}


@cache
def installed_version(package: str) -> str:
    """Returns a package's version, or an empty text if it is not installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


def _modules_of(distribution: importlib.metadata.Distribution) -> set[str]:
    """Returns the names by which a package is imported, such as `yaml` for PyYAML."""
    listed = distribution.read_text("top_level.txt")
    if listed:
        return set(listed.split())
    paths = (distribution.read_text("RECORD") or "").splitlines()
    # An editable install lists no files of its own, and is most likely imported by its name.
    own_name = str(distribution.metadata["Name"]).replace("-", "_").lower()
    return {path.partition("/")[0].partition(".")[0] for path in paths} | {own_name}


@cache
def _packages() -> list[tuple[str, str, set[str]]]:
    """Returns each installed package's name, its version, and the names by which it is imported."""
    found = []
    for distribution in importlib.metadata.distributions():
        name = distribution.metadata["Name"]
        if not name or name in _TOOLS:
            continue
        source = json.loads(distribution.read_text("direct_url.json") or "{}")
        commit = source.get("vcs_info", {}).get("commit_id", "")
        # Two commits of one branch, or two states of a checkout, often have the same version.
        origin = "from a folder" if "dir_info" in source else commit[:8]
        version = f"{distribution.version} ({origin})" if origin else distribution.version
        found.append((name, version, _modules_of(distribution)))
    return found


def of_imported_packages() -> dict[str, str]:
    """Returns the version of each installed package that has been imported, directly or by another."""
    imported = sys.modules.keys()
    # In reverse, since of two installs of one package, Python imports the first.
    return {name: version for name, version, modules in reversed(_packages()) if not imported.isdisjoint(modules)}
