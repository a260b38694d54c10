"""Writes and lists files in a test's folder."""

import textwrap


def write(path, source):
    """Saves a program that is indented in the test's own source, and returns its path."""
    path.write_text(textwrap.dedent(source))
    return path


def names(folder):
    """The sorted names of what is directly in a folder."""
    return sorted(path.name for path in folder.iterdir())


def tree(folder):
    """Every path under a folder, with a file's bytes, to show that a command changed nothing."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
