"""Runs the `chunkbench` command for the rest of this package, shows its progress, and stops it on an interrupt."""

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

from ._keywords import as_keywords
from ._outcomes import Error

# With CHUNKBENCH_MESSAGES=json, the command writes messages as JSON to standard error: errors, progress, the names of
# judges and the path of the saved result. Each message follows this character, as in RFC 7464.
_MESSAGE_START = "\x1e"
_EXIT_INTERRUPTED = 130


def find_program() -> str:
    """Returns the command that CHUNKBENCH names, or else the one that was installed with this package."""
    if named := os.environ.get("CHUNKBENCH"):
        return named
    packages = Path(__file__).parent.parent
    # The first folder is that of `pip install --target`. The second is for any PREFIX/lib/python3.x/site-packages.
    folders = [packages / "bin", packages / "../../../bin", sysconfig.get_path("scripts"), *os.get_exec_path()]
    found = shutil.which("chunkbench", path=os.pathsep.join(os.path.normpath(str(folder)) for folder in folders))
    if found is None:
        raise Error("the chunkbench command was not found", "install the wheel again, or set CHUNKBENCH to its path")
    return found


def command_environment() -> dict[str, str]:
    """Returns our environment with this interpreter's folder first on PATH.

    Python readers then use this interpreter, which in a notebook is often not on PATH.
    """
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    return {**os.environ, "PATH": path}


class CommandOutput:
    """Collects what one run of the command says, and shows its progress and warnings as they come.

    The command cannot simply inherit our standard error, since in a notebook that is not a real file.
    """

    def __init__(self) -> None:
        self.exit_code = 0
        self.stdout = ""
        # Where the command saved its result.
        self.saved_path: str | None = None
        # The programs and libraries that verified a dataset.
        self.judges: list[str] = []
        self.error: Error | None = None
        # The flag parser prints its errors as plain text. These are all the lines from such an `error: ` on.
        self.usage_error: list[str] = []
        self._progress_width = 0
        self._shows_progress = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    def follow(self, stderr: Iterable[str]) -> None:
        """Reads the command's standard error to its end. Plain text is passed on, and JSON messages are handled."""
        for line in stderr:
            text, _, message = line.partition(_MESSAGE_START)
            if self.usage_error or text.startswith("error: "):
                self.usage_error.append(text)
            elif text:
                self.show_progress("")
                print(text.rstrip("\n"), file=sys.stderr, flush=True)
            if message:
                self._handle(json.loads(message))

    def show_progress(self, progress: str) -> None:
        """Replaces the progress line. An empty text erases it."""
        if self._shows_progress and (progress or self._progress_width):
            # Spaces overwrite the previous line, since a notebook knows no escape code for erasing.
            padded = progress.ljust(self._progress_width)
            print(f"\r{padded}", end="" if progress else "\r", file=sys.stderr, flush=True)
            self._progress_width = len(progress)

    def _handle(self, message: dict[str, str]) -> None:
        """Shows or remembers one of the command's JSON messages."""
        kind = message["kind"]
        text = message["text"]
        if kind == "progress":
            self.show_progress(text[: shutil.get_terminal_size().columns - 1])
        elif kind == "error":
            self.error = Error(as_keywords(text), message["fix"] and as_keywords(message["fix"]))
        elif kind == "saved":
            self.saved_path = text
        elif kind == "judge":
            self.judges.append(text)

    def failure(self) -> Error:
        """Returns the error to raise for a command that failed."""
        if self.error:
            return self.error
        if self.usage_error:
            # The flag parser prints paragraphs: the cause, any tips, and then the usage.
            paragraphs = "".join(self.usage_error).split("\n\n")
            cause, *rest = (" ".join(paragraph.split()) for paragraph in paragraphs)
            tips = [paragraph.removeprefix("tip: ") for paragraph in rest if paragraph.startswith("tip: ")]
            return Error(
                as_keywords(cause.removeprefix("error: ")), as_keywords(tips[0]) if tips else "see docs/flags.md"
            )
        if self.exit_code < 0:
            return Error(f"chunkbench was killed by signal {-self.exit_code}")
        return Error(f"chunkbench exited with {self.exit_code}")


def call(arguments: Sequence[str], accepted_codes: Container[int] = (0,), goes_on: bool = False) -> CommandOutput:
    """Runs the command to its end. Raises `Error` if it reports one, or if its exit code is not accepted.

    `goes_on` says that the command goes on past an error, which its answer then names.
    """
    output = CommandOutput()
    environment = {**command_environment(), "CHUNKBENCH_MESSAGES": "json"}
    environment.pop("CLICOLOR_FORCE", None)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="") as stdout:
        try:
            process = subprocess.Popen(
                [find_program(), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=subprocess.PIPE,
                env=environment,
                encoding="utf-8",
                errors="replace",
            )
        except (OSError, ValueError) as error:
            raise Error(f"cannot start {find_program()}: {error}") from error
        with process:
            try:
                output.follow(process.stderr or ())
                output.exit_code = process.wait()
            except BaseException:
                _stop(process)
                raise
            finally:
                output.show_progress("")
        if output.exit_code == _EXIT_INTERRUPTED:
            raise KeyboardInterrupt
        if (output.error and not goes_on) or output.exit_code not in accepted_codes:
            raise output.failure()
        # The command succeeded, so what looked like a usage error was other text, such as a recorded program's.
        print("".join(output.usage_error), end="", file=sys.stderr)
        stdout.seek(0)
        output.stdout = stdout.read()
        return output


def _stop(process: subprocess.Popen[str]) -> None:
    """Ends the command, and waits while it removes its scratch data. Each further interrupt makes it hurry."""
    while process.poll() is None:
        try:
            process.terminate()
            for _ in process.stderr or ():
                pass
            process.wait()
        except KeyboardInterrupt:
            continue
