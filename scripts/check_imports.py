#!/usr/bin/env python3
"""Fails if a module of any crate is part of an import circle.

Siblings may not import each other in a circle, at any depth. A module and those inside it may use each other. Test
code is left out. `use` declarations and paths in code both count, and a name that a module above the importer only
passes on counts as its origin's.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

TOKEN = re.compile(
    r"""(?P<skip> //[^\n]* | /\*.*?\*/ | [bc]?r(?P<fence>\#*)".*?"(?P=fence) | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])' )
    | :: | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
TEST_ONLY = ["#", "[", "cfg", "(", "test", ")", "]"]

# A path of names. A module's own starts at the crate's root, which is `()`.
Names = tuple[str, ...]


@dataclass
class Module:
    # The names that its `use` declarations bring in, each with its path as written.
    bound: dict[str, Names] = field(default_factory=dict)
    # Every path that it mentions, each with the first file and line that does.
    paths: dict[Names, str] = field(default_factory=dict)


class Parser:
    """Adds the module in one file to `modules`, and those that it declares."""

    def __init__(self, file: Path, modules: dict[Names, Module]) -> None:
        self.file, self.modules, self.text, self.at = file, modules, file.read_text(), 0
        matches = [match for match in TOKEN.finditer(self.text) if not match["skip"]]
        self.tokens, self.offsets = [match[0] for match in matches], [match.start() for match in matches]

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead] if self.at + ahead < len(self.tokens) else ""

    def take(self) -> str:
        self.at += 1
        return self.peek(-1)

    def mention(self, module: Module, path: Names) -> None:
        line = self.text.count("\n", 0, self.offsets[self.at - 1]) + 1
        module.paths.setdefault(path, f"{self.file}:{line}")

    def skip_item(self) -> None:
        """Passes what an attribute applies to: an item, a statement, a field or a variant."""
        depth, is_item = 0, False
        while self.peek() and not (depth == 0 and self.peek() == "}"):
            token = self.take()
            depth += (token in "([{") - (token in ")]}")
            is_item |= token in ("fn", "impl", "struct", "enum", "type", "const", "static")
            if depth == 0 and (token in ";}" or (token == "," and not is_item)):
                return

    def use_tree(self, module: Module, path: Names) -> None:
        while (token := self.take()) != "{":
            path += () if token == "::" or (token == "self" and path) else (token,)
            if self.peek() in (",", "}", ";", "as"):
                module.bound[self.peek(1) if self.peek() == "as" else path[-1]] = path
                self.at += 2 * (self.peek() == "as")
                self.mention(module, path)
                return
        while self.peek() != "}":
            self.use_tree(module, path)
            self.at += self.peek() == ","
        self.at += 1

    def module(self, name: Names, folder: Path) -> None:
        """Reads up to the module's end. `folder` holds the files of the modules inside it."""
        module, depth = self.modules.setdefault(name, Module()), 0
        while self.peek() and depth >= 0:
            if self.tokens[self.at : self.at + len(TEST_ONLY)] == TEST_ONLY:
                self.skip_item()
                continue
            token = self.take()
            depth += (token == "{") - (token == "}")
            if token == "use" and self.peek() != "<":
                self.use_tree(module, ())
            elif token == "mod":
                child = self.take()
                files = [folder / f"{child}.rs", folder / child / "mod.rs"]
                parser = self if self.take() == "{" else Parser(next(filter(Path.exists, files)), self.modules)
                parser.module((*name, child), folder / child)
            elif token.isidentifier() and self.peek() == "::":
                path: Names = (token,)
                while self.peek() == "::" and self.peek(1).isidentifier():
                    path += (self.peek(1),)
                    self.at += 2
                self.mention(module, path)


def origin(modules: dict[Names, Module], importer: Names, start: Names, path: Names) -> Names | None:
    """The module that a path leads to from `start`, or `None` if it leads out of the crate."""
    at = start
    for place, name in enumerate(path):
        bound = modules[at].bound.get(name)
        if name in ("crate", "self", "super"):
            at = {"crate": (), "self": at, "super": at[:-1]}[name]
        elif (*at, name) in modules:
            at = (*at, name)
        elif bound and bound[0] != name and importer[: len(at)] == at:
            return origin(modules, importer, at, bound + path[place + 1 :])
        else:
            return at if place else None
    return at


def sibling_imports(modules: dict[Names, Module]) -> dict[Names, dict[Names, str]]:
    """For each module, the siblings that it or a module inside it imports, each with one place that does."""
    imports: dict[Names, dict[Names, str]] = {}
    for importer, module in modules.items():
        for path, place in module.paths.items():
            target = origin(modules, importer, importer, path) or ()
            for depth in range(1, min(len(importer), len(target)) + 1):
                if importer[:depth] != target[:depth]:
                    imports.setdefault(importer[:depth], {}).setdefault(target[:depth], place)
                    break
    return imports


def circles(root: Path) -> Iterator[str]:
    """A description of each circle in the crate whose `lib.rs` or `main.rs` is `root`."""
    modules: dict[Names, Module] = {}
    Parser(root, modules).module((), root.parent)
    imports = sibling_imports(modules)
    while True:
        try:
            TopologicalSorter(imports).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            steps = [f"\n  {imports[a][b]}: {'::'.join(a)} imports {'::'.join(b)}" for a, b in zip(circle, circle[1:])]
            yield "an import circle:" + "".join(steps)
            del imports[circle[0]][circle[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", nargs="?", type=Path, default=Path(), help="the folder that holds the crates")
    workspace = parser.parse_args().workspace
    roots = sorted([*workspace.glob("*/src/lib.rs"), *workspace.glob("*/src/main.rs")])
    if not roots:
        sys.exit(f"there is no crate in {workspace}")
    found = [circle for root in roots for circle in circles(root)]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
