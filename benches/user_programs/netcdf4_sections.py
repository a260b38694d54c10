"""Reads depth-by-latitude sections of the ocean along a few meridians, with netCDF4, and prints their ranges."""

import sys

import numpy as np
from netCDF4 import Dataset

with Dataset(sys.argv[1]) as nc:
    longitudes = nc.variables["lon"][:]
    temperature = nc.variables["thetao"]
    for meridian in range(15, 360, 45):
        column = np.abs(longitudes - meridian).argmin()
        section = temperature[:, :, :, column].mean(axis=0)
        print(f"{meridian} E: {section.min():.2f} to {section.max():.2f} {temperature.units}")
