"""Averages each electrode's voltage around each trial's start, with PyNWB, and prints each response's trough."""

import sys

import numpy as np
from pynwb import NWBHDF5IO  # type: ignore[import-untyped]

SECONDS_BEFORE = 0.2
SECONDS_AFTER = 0.6

with NWBHDF5IO(sys.argv[1], "r") as io:
    nwbfile = io.read()
    series = nwbfile.acquisition["ElectricalSeries"]
    before = round(SECONDS_BEFORE * series.rate)
    after = round(SECONDS_AFTER * series.rate)
    trials = nwbfile.trials.to_dataframe()
    onsets = (trials["start_time"] * series.rate).round().astype(int)
    for channel in range(series.data.shape[1]):
        epochs = np.stack([series.data[onset - before : onset + after, channel] for onset in onsets])
        baselines = epochs[:, :before].mean(axis=1, keepdims=True)
        microvolts = (epochs - baselines) * series.conversion * 1e6
        for stimulus, rows in trials.groupby("stimulus").indices.items():
            evoked = microvolts[rows].mean(axis=0)
            print(f"Channel {channel}, {stimulus}: {evoked.min():.2f} uV")
