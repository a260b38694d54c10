"""Starts the worker, the process in which chunkbench times Python readers and runs the second judge.

`dataset/src/python/process.rs` runs this file. `python -m` would put the current folder on `sys.path`, where a
user's file could hide a library.
"""

import os
import sys

if __name__ == "__main__":
    if sys.hexversion < 0x03090000:
        sys.exit("chunkbench needs Python 3.9 or later")

    sys.path.insert(0, os.path.dirname(__file__))
    from chunkbench_worker.serve import serve

    serve()
