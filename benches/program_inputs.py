"""Writes the datasets that the programs of `programs.py` read.

Each is written by its community's library, in the layout that the library or the usual producer gives it. The values
are seeded, and noisy enough to compress about as real ones do. `promises.py` borrows `temperatures`.
"""

from __future__ import annotations

import warnings
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import xarray
import zarr
from matrices import counts

# Libraries warn of coming changes to their defaults, and today's defaults are what is wanted here.
warnings.simplefilter("ignore")


def annotated_cells(rows: int) -> Any:
    """Returns an AnnData object with sparse counts, named genes, and a type for each cell."""
    cells = anndata.AnnData(counts(rows))
    cells.var_names = [f"gene{number}" for number in range(cells.n_vars)]
    cells.obs["cell_type"] = pd.Categorical(np.random.default_rng(0).choice(["B", "T", "NK"], rows))
    return cells


def cells_h5ad(path: Path) -> None:
    """Writes cells with anndata's default, which is no compression."""
    annotated_cells(40_000).write_h5ad(path)


def gzip_cells_h5ad(path: Path) -> None:
    """Writes cells with gzip, as they are usually published."""
    annotated_cells(30_000).write_h5ad(path, compression="gzip")


def cells_zarr(path: Path) -> None:
    """Writes cells with anndata's default for Zarr."""
    annotated_cells(24_000).write_zarr(path)


def temperatures(shape: tuple[int, int, int], step: str = "D", seed: int = 0) -> Any:
    """Returns an xarray dataset with global float32 maps of `t2m`. `step` is the time between maps, as in pandas."""
    steps, rows, columns = shape
    coordinates = {
        "time": pd.date_range("2001-01-01", periods=steps, freq=step),
        "lat": np.linspace(-90, 90, rows),
        "lon": np.linspace(0, 360, columns, endpoint=False),
    }
    climate = 250 + 45 * np.cos(np.radians(coordinates["lat"], dtype="f4"))
    weather = 3 * np.random.default_rng(seed).standard_normal(shape, "f4")
    values = (climate[:, None] + weather).round(1)
    return xarray.Dataset({"t2m": (list(coordinates), values, {"units": "K"})}, coordinates)


def write_netcdf(dataset: Any, path: Path) -> None:
    """Writes netCDF-4 with gzip and an unlimited time axis, as models do. That puts one time step in each chunk."""
    dataset.to_netcdf(path, unlimited_dims=["time"], encoding={name: {"zlib": True} for name in dataset.data_vars})


def one_year_netcdf(path: Path) -> None:
    """Writes a year of daily maps at 1 degree."""
    write_netcdf(temperatures((365, 181, 360)), path)


def six_years_netcdf(path: Path) -> None:
    """Writes six years of daily maps at 2 degrees."""
    write_netcdf(temperatures((2190, 91, 180)), path)


def monthly_netcdf_files(folder: Path) -> None:
    """Writes a year of daily maps as one file for each month."""
    folder.mkdir()
    for month, days in temperatures((365, 181, 360)).groupby("time.month"):
        write_netcdf(days, folder / f"2001-{month:02}.nc")


def hourly_zarr(path: Path) -> None:
    """Writes hourly maps with one in each chunk, as the public Zarr copies of reanalyses have them."""
    temperatures((1200, 91, 180), step="h").to_zarr(path, encoding={"t2m": {"chunks": (1, 91, 180)}})


def ocean_netcdf(path: Path) -> None:
    """Writes two years of monthly ocean temperatures at 20 depths."""
    coordinates = {
        "time": pd.date_range("2001-01-01", periods=24, freq="MS"),
        "depth": np.geomspace(5, 5000, 20),
        "lat": np.linspace(-89.5, 89.5, 180),
        "lon": np.arange(360.0),
    }
    profile = np.linspace(20, 2, 20, dtype="f4")[:, None, None]
    values = (profile + np.random.default_rng(0).standard_normal((24, 20, 180, 360), "f4")).round(2)
    write_netcdf(xarray.Dataset({"thetao": (list(coordinates), values, {"units": "degC"})}, coordinates), path)


def photon_counts(shape: tuple[int, ...], dtype: str = "u2") -> Any:
    """Returns the pixels of a dim, noisy image."""
    return np.random.default_rng(0).binomial(40, 0.1, shape).astype(dtype)


def image_zarr(path: Path) -> None:
    """Writes a 3-D image with zarr-python's default layout."""
    zarr.create_array(path, name="0", data=photon_counts((128, 768, 768)))


def training_images_hdf5(path: Path) -> None:
    """Writes small colour images and their labels, with gzip and the chunks that h5py guesses."""
    with h5py.File(path, "w") as file:
        file.create_dataset("images", data=photon_counts((3000, 64, 64, 3), "u1"), compression="gzip")
        file["labels"] = np.random.default_rng(0).integers(0, 10, 3000)


def volume_zarr(path: Path) -> None:
    """Writes a volume with zstd, in the chunks that TensorStore chooses."""
    # Imported here, since the environment that writes `spatialdata_zarr` lacks it.
    import tensorstore

    values = photon_counts((256, 512, 512))
    codecs = [{"name": "bytes"}, {"name": "zstd"}]
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}, "metadata": {"codecs": codecs}}
    volume = tensorstore.open(spec, create=True, dtype=tensorstore.uint16, shape=values.shape).result()
    volume.write(values).result()


def spatialdata_zarr(path: Path) -> None:
    """Writes a SpatialData store with one image of three channels, in spatialdata's default layout."""
    # Imported here, since only the environment `scverse` has it.
    import spatialdata  # type: ignore[import-not-found]

    image = spatialdata.models.Image2DModel.parse(photon_counts((3, 4096, 4096)), dims=("c", "y", "x"))
    spatialdata.SpatialData(images={"tissue": image}).write(path)


def detector_scan_hdf5(path: Path) -> None:
    """Writes a scan as NeXus, with gzip and one frame in each chunk, as area detectors do."""
    random = np.random.default_rng(0)
    angles = np.linspace(10, 14, 501)
    with h5py.File(path, "w") as file:
        entry = file.create_group("entry")
        entry.attrs["NX_class"] = "NXentry"
        group = entry.create_group("data")
        group.attrs.update(NX_class="NXdata", signal="data")
        group["theta"] = angles
        shape = (len(angles), 512, 512)
        frames = group.create_dataset("data", shape, "u2", chunks=(1, 512, 512), compression="gzip", compression_opts=1)
        for number in range(len(angles)):
            frames[number] = random.poisson(1.0, shape[1:])


def recording_nwb(path: Path) -> None:
    """Writes ten minutes of 64 electrodes and their trials with PyNWB, with gzip and the chunks that it chooses."""
    # Imported here, since the environment that writes `spatialdata_zarr` lacks it.
    import pynwb  # type: ignore[import-untyped]

    random = np.random.default_rng(0)
    nwbfile = pynwb.NWBFile("Responses to sounds", "recording", datetime(2001, 1, 1, tzinfo=timezone.utc))
    device = nwbfile.create_device(name="probe")
    shank = nwbfile.create_electrode_group(name="shank", description="One shank", location="cortex", device=device)
    for _ in range(64):
        nwbfile.add_electrode(group=shank, location="cortex")
    electrodes = nwbfile.create_electrode_table_region(list(range(64)), "All electrodes")

    voltages = 40 * random.standard_normal((1_500_000, 64), "f4")
    data = pynwb.H5DataIO(voltages.astype("i2"), compression="gzip")
    series = pynwb.ecephys.ElectricalSeries(
        name="ElectricalSeries", data=data, electrodes=electrodes, rate=2500.0, conversion=0.195e-6
    )
    nwbfile.add_acquisition(series)

    nwbfile.add_trial_column(name="stimulus", description="The sound that was played")
    for start in np.arange(1.0, 598.0, 1.5):
        stimulus = str(random.choice(["click", "noise", "tone"]))
        nwbfile.add_trial(start_time=start, stop_time=start + 0.6, stimulus=stimulus)
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(nwbfile)


def genotypes_zarr(path: Path) -> None:
    """Writes diploid genotypes of five populations, in chunks of 10,000 variants by 1,000 samples and with Blosc."""
    random = np.random.default_rng(0)
    variants = 120_000
    samples = 2000
    callset = zarr.open_group(path, mode="w")
    callset.create_array("variant_position", data=random.integers(1, 200, variants).cumsum())
    callset.create_array("variant_quality", data=random.uniform(10, 100, variants))
    callset.create_array("sample_population", data=np.arange(5).repeat(samples // 5))
    genotypes = callset.create_array(
        "call_genotype",
        shape=(variants, samples, 2),
        dtype="i1",
        chunks=(10_000, 1000, 2),
        compressors=zarr.codecs.BloscCodec(cname="zstd", shuffle="bitshuffle"),
        dimension_names=["variants", "samples", "ploidy"],
    )
    for start in range(0, variants, 10_000):
        frequencies = random.beta(0.2, 2, (10_000, 1, 1))
        genotypes[start : start + 10_000] = random.random((10_000, samples, 2), "f4") < frequencies


def three_years_netcdf(path: Path) -> None:
    """Writes three years of daily maps at 1 degree."""
    write_netcdf(temperatures((1095, 181, 360)), path)


def donors_h5ad(path: Path) -> None:
    """Writes the cells of six donors with gzip, one donor after the other, as joining their samples leaves them."""
    cells = annotated_cells(72_000)
    donors = [f"donor{number}" for number in range(6)]
    cells.obs["donor"] = pd.Categorical(np.repeat(donors, cells.n_obs // len(donors)))
    cells.write_h5ad(path, compression="gzip")


# The function that writes each dataset, by the name of its file or folder.
WRITERS = {
    "cells.h5ad": cells_h5ad,
    "gzip-cells.h5ad": gzip_cells_h5ad,
    "cells.zarr": cells_zarr,
    "one-year.nc": one_year_netcdf,
    "six-years.nc": six_years_netcdf,
    "monthly": monthly_netcdf_files,
    "hourly.zarr": hourly_zarr,
    "ocean.nc": ocean_netcdf,
    "image.zarr": image_zarr,
    "training.h5": training_images_hdf5,
    "volume.zarr": volume_zarr,
    "tissue.zarr": spatialdata_zarr,
    "scan.h5": detector_scan_hdf5,
    "recording.nwb": recording_nwb,
    "genotypes.zarr": genotypes_zarr,
    "three-years.nc": three_years_netcdf,
    "donors.h5ad": donors_h5ad,
}
