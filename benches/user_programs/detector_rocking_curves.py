"""Integrates a few Bragg peaks over a scan's detector frames, with h5py, and prints where each one is brightest."""

import sys

import h5py
import numpy as np

# The row and column of each peak on the detector.
PEAKS = {"002": (130, 250), "111": (260, 95), "113": (395, 410), "202": (70, 440), "220": (450, 180)}
HALF_WIDTH = 20

with h5py.File(sys.argv[1], "r") as file:
    frames = file["entry/data/data"]
    angles = file["entry/data/theta"][:]
    for name, (row, column) in PEAKS.items():
        rows = slice(row - HALF_WIDTH, row + HALF_WIDTH)
        columns = slice(column - HALF_WIDTH, column + HALF_WIDTH)
        curve = frames[:, rows, columns].sum(axis=(1, 2))
        signal = curve - np.median(curve)
        print(f"{name}: {signal.max():.0f} counts at {angles[signal.argmax()]:.3f} degrees")
