"""Starts the worker. Running this file keeps the current folder off `sys.path`, where it could hide a library."""

import os
import sys

if __name__ == "__main__":
    if sys.hexversion < 0x03090000:
        sys.exit("chunkbench needs Python 3.9 or later")

    sys.path.insert(0, os.path.dirname(__file__))
    from chunkbench_worker.serve import serve

    serve()
