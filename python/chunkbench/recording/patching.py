"""The recorder's tools for monkey patching: replacing a library's functions as it is imported, and restoring them."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import update_wrapper
from typing import Any, Callable

Function = Callable[..., Any]
# Takes a library's function, and returns the function to put in its place.
Decorator = Callable[[Function], Function]
# Takes a module that has just been imported, and replaces functions in it.
Patch = Callable[[Any], None]

# What `restore` puts back: the class or module, the attribute's name, and its original value.
_originals: list[tuple[Any, str, Any]] = []


def hide_our_frame(error: BaseException) -> None:
    """Drops the calling wrapper from an error's traceback, which then looks as it would without the recorder."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def run_before(observer: Function) -> Decorator:
    """Returns a decorator that first calls `observer` with the same arguments. The observer's errors are ignored."""

    def wrap(original: Function) -> Function:
        def call(*arguments: Any, **options: Any) -> Any:
            with suppress(Exception):
                observer(*arguments, **options)
            try:
                return original(*arguments, **options)
            except BaseException as error:
                hide_our_frame(error)
                raise

        return call

    return wrap


def replace_method(owner: Any, name: str, wrap: Decorator) -> None:
    """Wraps an attribute of a class or a module.

    Nothing happens if this version of the library lacks the attribute, or has made its class immutable.
    """
    with suppress(KeyError, TypeError):
        original = vars(owner)[name]
        setattr(owner, name, update_wrapper(wrap(original), original))
        _originals.append((owner, name, original))


def replace_function(module: Any, name: str, wrap: Decorator) -> None:
    """Wraps a module's function, in every module of the same package that has imported it.

    pickle refuses a function that differs from the one that its home module has under that name.
    """
    original = vars(module).get(name)
    package = module.__name__.partition(".")[0]
    if original is None:
        return
    is_wrapped_already = any(vars(owner).get(attribute) is original for owner, attribute, _ in _originals)
    if is_wrapped_already:
        return
    wrapper = update_wrapper(wrap(original), original)
    for other_name, other in list(sys.modules.items()):
        if other_name.partition(".")[0] == package and getattr(other, "__dict__", {}).get(name) is original:
            setattr(other, name, wrapper)
            _originals.append((other, name, original))


class _PatchingLoader:
    """Loads a module with its own loader, and then patches it."""

    def __init__(self, loader: Any, patch: Patch) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        # The module should see its own loader, as it would without the recorder.
        module.__loader__ = module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            hide_our_frame(error)
            raise
        with suppress(Exception):
            self._patch(module)


class _PatchingFinder:
    """An import hook. It lets the other finders find a module to patch, and wraps the loader that they choose."""

    def __init__(self, patches: dict[str, Patch]) -> None:
        self.patches = patches

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.patches or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _PatchingLoader(spec.loader, self.patches[name])
                return spec
        return None


def watch(patches: dict[str, Patch]) -> None:
    """Applies each patch to the module of its name: now if the module is loaded, and otherwise when it is imported."""
    sys.meta_path.insert(0, _PatchingFinder(patches))
    for name, patch in patches.items():
        if name in sys.modules:
            with suppress(Exception):
                patch(sys.modules[name])


def restore() -> None:
    """Removes the import hook, and puts back every function that was replaced."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _PatchingFinder)]
    while _originals:
        setattr(*_originals.pop())
