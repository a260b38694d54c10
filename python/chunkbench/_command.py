"""Runs the command, shows what it tells as it goes, and stops it on an interrupt."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from ._outcomes import Error

# With CHUNKBENCH_MESSAGES=json, each error, progress, judge or saved path follows this character, as in RFC 7464.
_MESSAGE = "\x1e"
_INTERRUPTED = 130


def program() -> str:
    """The command that CHUNKBENCH names, or else the one that was installed with this package."""
    if named := os.environ.get("CHUNKBENCH"):
        return named
    packages = Path(__file__).parent.parent
    # From lib/python3.x/site-packages in any prefix, or from the folder of `pip install --target`.
    folders = [packages / "bin", packages / "../../../bin", sysconfig.get_path("scripts"), *os.get_exec_path()]
    found = shutil.which("chunkbench", path=os.pathsep.join(os.path.normpath(str(folder)) for folder in folders))
    if found is None:
        raise Error("the chunkbench command was not found", "install the wheel again, or set CHUNKBENCH to its path")
    return found


def environment() -> dict[str, str]:
    """Makes this interpreter the `python3` that reads, since a notebook's is often not on PATH."""
    return {**os.environ, "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])}


class _Listener:
    """Passes the command's standard error on to ours, which in a notebook is no file that it could inherit."""

    def __init__(self) -> None:
        self.error: Error | None = None
        self.saved: str | None = None
        self.judges: list[str] = []
        self.usage: list[str] = []
        self._drawn = 0
        self._draws = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    def follow(self, lines: Iterable[str]) -> None:
        for line in lines:
            other, _, message = line.partition(_MESSAGE)
            if self.usage or other.startswith("error: "):
                self.usage.append(other)
            elif other:
                self._tell(other.rstrip("\n"))
            if message:
                self._take(json.loads(message))

    def draw(self, progress: str) -> None:
        if self._draws and (progress or self._drawn):
            # Spaces rub out the line before, since a notebook knows no escape code for that.
            print(f"\r{progress:{self._drawn}}", end="" if progress else "\r", file=sys.stderr, flush=True)
            self._drawn = len(progress)

    def _tell(self, text: str) -> None:
        self.draw("")
        print(text, file=sys.stderr, flush=True)

    def _take(self, message: dict[str, str]) -> None:
        kind, text = message["kind"], message["text"]
        if kind == "progress":
            self.draw(text[: shutil.get_terminal_size().columns - 1])
        elif kind == "error":
            self.error = Error(text, message["fix"])
        elif kind == "saved":
            self.saved = text
        elif kind == "judge":
            self.judges.append(text)

    def failure(self, code: int) -> Error:
        """The parser of flags prints its own errors: the cause, any tips, and then the usage."""
        if not self.usage:
            return Error(f"chunkbench was killed by signal {-code}" if code < 0 else f"chunkbench exited with {code}")
        cause, *rest = (" ".join(part.split()) for part in "".join(self.usage).split("\n\n"))
        tips = [part for part in rest if part.startswith("tip: ")]
        return Error(cause.removeprefix("error: "), tips[0].removeprefix("tip: ") if tips else "see docs/flags.md")


class Ended:
    """A command that did its job."""

    def __init__(self, code: int, printed: str, saved: str | None, judges: list[str]) -> None:
        self.code = code
        self.printed = printed
        self.saved = saved
        self.judges = judges


def call(arguments: Sequence[str], codes: Container[int] = (0,)) -> Ended:
    """Raises the command's error, if it tells of one or exits with another code than these."""
    listener, env = _Listener(), {**environment(), "CHUNKBENCH_MESSAGES": "json"}
    env.pop("CLICOLOR_FORCE", None)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="") as printed:
        try:
            process = subprocess.Popen(
                [program(), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=subprocess.PIPE,
                env=env,
                encoding="utf-8",
                errors="replace",
            )
        except (OSError, ValueError) as error:
            raise Error(f"cannot start {program()}: {error}") from error
        with process:
            try:
                listener.follow(process.stderr or ())
                process.wait()
            except BaseException:
                _stop(process)
                raise
            finally:
                listener.draw("")
        if process.returncode == _INTERRUPTED:
            raise KeyboardInterrupt
        if listener.error or process.returncode not in codes:
            raise listener.error or listener.failure(process.returncode)
        print("".join(listener.usage), end="", file=sys.stderr)
        printed.seek(0)
        return Ended(process.returncode, printed.read(), listener.saved, listener.judges)


def _stop(process: subprocess.Popen[str]) -> None:
    """Waits while the command removes its scratch data. Further interrupts reach it too, and make it hurry."""
    while process.poll() is None:
        try:
            process.terminate()
            for _ in process.stderr or ():
                pass
            process.wait()
        except KeyboardInterrupt:
            continue
