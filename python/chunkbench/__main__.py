"""Makes `python -m chunkbench` run the command, for an environment whose scripts are not on PATH."""

import os
import sys

from ._command import command_environment, find_program

if __name__ == "__main__":
    os.execve(find_program(), ["chunkbench", *sys.argv[1:]], command_environment())
