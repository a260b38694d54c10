"""From keywords to the command's flags. The command checks them."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from ._outcomes import Error


def address(path: str | os.PathLike[str]) -> str:
    """A path or a URL that cannot be taken for a flag."""
    text = os.fspath(path)
    return os.path.join(os.curdir, text) if text.startswith("-") else text


def _is_shape(value: object) -> bool:
    return isinstance(value, (tuple, list)) and all(isinstance(length, numbers.Integral) for length in value)


def _word(name: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        # Among workloads, a path is a recording or another trace.
        return ("trace:" if name in ("workload", "workloads") else "") + os.fsdecode(value)
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, Mapping):
        return ",".join(f"{axis}={length}" for axis, length in value.items())
    if isinstance(value, (tuple, list)):
        return "x".join(map(str, value))
    return str(value)


def _values(name: str, value: object) -> list[object]:
    if name == "python" and isinstance(value, Mapping):
        return [f"{environment}={path}" for environment, path in value.items()]
    if isinstance(value, (str, Mapping, os.PathLike)) or not isinstance(value, Iterable):
        return [value]
    # There is only one `shape`, so a list of its lengths cannot mean several.
    return [value] if _is_shape(value) and (isinstance(value, tuple) or name == "shape") else list(value)


def spelled(keywords: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in keywords.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            words = [_word(name, one) for one in _values(name, value)]
            if not words:
                raise Error(f"{name} is empty", "give it a value, or leave it out")
            # Of a flag that takes one value and is repeated, the command would keep the last and not complain.
            repeated = len(words) == 1 or name == "array"
            flags += [f"{flag}={word}" for word in words] if repeated else [flag, *words]
    return flags
