"""Lists the programs that `programs.py` takes through `tune`. Their code is in `user_programs/`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Program:
    """A user's program, which takes its dataset as its only argument and prints what it finds."""

    # Its file in `user_programs/`: Python, or a shell script.
    script: str
    # Its dataset: a key of `program_inputs.WRITERS`.
    input: str
    # Layouts that someone who knows the program would try, each as flags of `apply`.
    by_hand: list[str]
    # The environment of `program_environments.py` that it needs, if any.
    environment: str | None = None
    # Whether `tune` cannot see what it writes, and so needs `--rerun`.
    needs_rerun: bool = False
    # If set, the dataset is a folder of netCDF files, which are joined along this axis.
    concat: str | None = None

    @property
    def name(self) -> str:
        """The script's name without its ending, as `--programs` takes it."""
        return self.script.partition(".")[0]


BY_GENE = "--encoding csc"
FOR_TIME_SERIES = "--chunks time=-1,lat=16,lon=16"

# The programs that were known while the search was being developed.
FIRST_SET = [
    Program("backed_genes.py", "cells.h5ad", [BY_GENE]),
    Program("backed_minibatches.py", "gzip-cells.h5ad", ["--sparse-chunks 2048"]),
    Program("scanpy_markers.py", "gzip-cells.h5ad", [BY_GENE]),
    Program("annbatch_epoch.py", "cells.zarr", ["--sparse-chunks 32768 --shards none"], environment="scverse"),
    Program("spatialdata_regions.py", "tissue.zarr", ["--chunks 3x512x512"], environment="scverse"),
    Program("mfdataset_points.py", "monthly", [FOR_TIME_SERIES], concat="time"),
    Program("groupby_climatology.py", "six-years.nc", [FOR_TIME_SERIES, "--chunks time=-1,lat=32,lon=32"]),
    Program("resample_daily.py", "hourly.zarr", [FOR_TIME_SERIES]),
    Program("xarray_time_series.py", "one-year.nc", [FOR_TIME_SERIES]),
    Program("netcdf4_sections.py", "ocean.nc", ["--chunks time=-1,depth=-1,lat=-1,lon=2"]),
    Program("multiprocessing_loader.py", "training.h5", ["--chunks 1x64x64x3"]),
    Program("zarr_crops.py", "image.zarr", ["--chunks 64x64x64", "--chunks 64x64x64 --codec blosc-lz4"]),
    Program("tensorstore_planes.py", "volume.zarr", ["--chunks 1x512x512"], needs_rerun=True),
    Program("ncks_stations.sh", "one-year.nc", [FOR_TIME_SERIES], environment="nco", needs_rerun=True),
]

# The programs that were written only after the search was settled. They show how it does on work that it was not fitted
# to, so they are reported apart. A program that leads to a change of the search moves to the first set.
SECOND_SET = [
    Program(
        "detector_rocking_curves.py",
        "scan.h5",
        ["--array entry/data/data --chunks 128x32x32", "--array entry/data/data --chunks 16x64x64"],
    ),
    Program(
        "nwb_evoked_potentials.py", "recording.nwb", ["--array acquisition/ElectricalSeries/data --chunks 32768x1"]
    ),
    Program("weighted_global_mean.py", "three-years.nc", ["--codec none", "--chunks time=16,lat=-1,lon=-1"]),
    Program("pseudobulk_cell_types.py", "donors.h5ad", ["--codec none", "--sparse-chunks 65536 --codec lzf"]),
    Program("dask_projections.py", "image.zarr", ["--chunks 128x256x256"]),
    Program("oindex_allele_frequencies.py", "genotypes.zarr", ["--array call_genotype --chunks 2000x400x2"]),
]

SETS = {"Programs known to the search": FIRST_SET, "Programs written after the search was settled": SECOND_SET}
