"""The worker: the process in which chunkbench times Python libraries, and runs the second judge.

The command embeds these files, and runs them in the user's own Python. Start reading at `serve.py`. Each library, NumPy
too, is imported only when a request needs it.
"""
