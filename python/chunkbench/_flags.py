"""Turns the keyword arguments of this package's functions into the command's flags. The command checks them."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from ._outcomes import Error


def path_argument(path: str | os.PathLike[str]) -> str:
    """Returns a path or a URL as an argument that the command cannot take for a flag."""
    text = os.fspath(path)
    return os.path.join(os.curdir, text) if text.startswith("-") else text


def _format_value(name: str, value: object) -> str:
    """Spells one value of the keyword `name` as the command expects it, such as `256x-1` for `(256, -1)`."""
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


def _split_values(name: str, value: object) -> list[object]:
    """Returns the separate values that a keyword holds. A list holds several, and a tuple of integers is one shape."""
    if name == "python" and isinstance(value, Mapping):
        return [f"{environment}={path}" for environment, path in value.items()]
    if isinstance(value, (str, Mapping, os.PathLike)) or not isinstance(value, Iterable):
        return [value]
    # `shape` takes only one value, so there a list of integers is one shape too.
    may_be_shape = isinstance(value, tuple) or (isinstance(value, list) and name == "shape")
    if may_be_shape and all(isinstance(length, numbers.Integral) for length in value):
        return [value]
    return list(value)


def to_flags(keywords: Mapping[str, Any]) -> list[str]:
    """Returns the command's arguments for these keywords. `True` is a bare flag; `None` and `False` are left out."""
    flags = []
    for name, value in keywords.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            words = [_format_value(name, one) for one in _split_values(name, value)]
            if not words:
                raise Error(f"{name} is empty", "give it a value, or leave it out")
            if len(words) == 1 or name == "array":
                flags += [f"{flag}={word}" for word in words]
            else:
                # The command refuses this form if the flag takes one value. If we repeated the flag, the command would
                # silently keep the last value.
                flags += [flag, *words]
    return flags
