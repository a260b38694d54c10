"""Runs and times jobs for chunkbench. Each library, NumPy too, is imported only when a request needs it."""
