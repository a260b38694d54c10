"""Replaces a library's functions as it is imported, and puts them back."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import update_wrapper
from typing import Any, Callable

Function = Callable[..., Any]

_originals: list[tuple[Any, str, Any]] = []


def hide_our_frame(error: BaseException) -> None:
    """Makes a traceback look as it would without the recorder."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def replace_method(owner: Any, name: str, wrap: Callable[[Function], Function]) -> None:
    """It does nothing where this version of the library lacks the method, or has made its class immutable."""
    with suppress(KeyError, TypeError):
        original = vars(owner)[name]
        setattr(owner, name, update_wrapper(wrap(original), original))
        _originals.append((owner, name, original))


def replace_function(module: Any, name: str, wrap: Callable[[Function], Function]) -> None:
    """Replaces it in each of its package's modules that has imported it, or pickle would refuse it."""
    original, package = vars(module).get(name), module.__name__.partition(".")[0]
    if original is None or any(vars(owner).get(known) is original for owner, known, _ in _originals):
        return
    wrapper = update_wrapper(wrap(original), original)
    for path, other in list(sys.modules.items()):
        if path.partition(".")[0] == package and getattr(other, "__dict__", {}).get(name) is original:
            setattr(other, name, wrapper)
            _originals.append((other, name, original))


class _Loader:
    """Loads a module with its own loader, and then patches it."""

    def __init__(self, loader: Any, patch: Callable[[Any], None]) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            hide_our_frame(error)
            raise
        with suppress(Exception):
            self._patch(module)


class _Finder:
    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self.patches = patches

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.patches or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, self.patches[name])
                return spec
        return None


def watch(patches: dict[str, Callable[[Any], None]]) -> None:
    """Patches the modules of these names: now if they are loaded, and otherwise when they are."""
    sys.meta_path.insert(0, _Finder(patches))
    for name, patch in patches.items():
        if name in sys.modules:
            with suppress(Exception):
                patch(sys.modules[name])


def restore() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
    while _originals:
        setattr(*_originals.pop())
