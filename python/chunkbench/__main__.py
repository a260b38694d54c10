"""`python -m chunkbench`, for an environment whose scripts are not on PATH."""

import os
import sys

from ._command import environment, program

if __name__ == "__main__":
    os.execve(program(), ["chunkbench", *sys.argv[1:]], environment())
