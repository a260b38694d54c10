"""Jobs on one AnnData file, against anndata with the whole dataset in memory."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import anndata
import numpy as np
import pandas as pd
from matrices import counts

from .job import Job, Scene, require


def transposing(source: Path, compression: Literal["gzip"] | None, *flags: str) -> Job:
    def rewrite(output: str) -> None:
        cells = anndata.read_h5ad(source)
        cells.X = cells.X.tocsc()
        cells.write_h5ad(output, compression=compression)

    def check(output: str) -> None:
        new = anndata.read_h5ad(output, backed="r").X
        old = anndata.read_h5ad(source, backed="r").X
        require(new.format == "csc" and not (new[:, :50][:2000] != old[:2000][:, :50]).nnz, output)

    values = anndata.read_h5ad(source, backed="r").X.group["data"].size
    name = f"{values / 1e6:.0f} million values from CSR to CSC, {compression or 'uncompressed'}"
    arguments = ("apply", "--encoding", "csc", *flags, source)
    return Job(name, "anndata", {"in memory": rewrite}, arguments, "out.h5ad", check)


def gzip_csc(scene: Scene) -> Job:
    def write(path: Path) -> None:
        anndata.AnnData(counts(scene.scaled(100_000))).write_h5ad(path, compression="gzip")

    return transposing(scene.input("gzip.h5ad", write), "gzip")


def large_csc(scene: Scene) -> Job:
    source = scene.input("large.h5ad", lambda path: anndata.AnnData(counts(scene.scaled(400_000))).write_h5ad(path))
    job = transposing(source, None, "--max-memory", "256MiB")
    job.name += ", in 256 MiB"
    job.target = 2
    return job


def strings(scene: Scene) -> Job:
    count = scene.scaled(600_000)

    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        columns = {
            name: [f"{name}-{number:016x}" for number in random.integers(0, 2**60, count)]
            for name in ("barcode", "read_id", "library_id", "accession")
        }
        obs = pd.DataFrame(columns, [f"cell-{number}" for number in range(count)])
        anndata.AnnData(counts(count, 2000, 0.025), obs).write_h5ad(path, compression="gzip")

    source = scene.input("strings.h5ad", write)

    def check(output: str) -> None:
        new = anndata.read_zarr(output)
        old = anndata.read_h5ad(source)
        require(new.obs.equals(old.obs) and not (new.X != old.X).nnz, output)

    forms = {"in memory": lambda output: anndata.read_h5ad(source).write_zarr(output)}
    # The codec is anndata's default.
    arguments = ("apply", "--array", "all", "--codec", "zstd:3", source)
    name = f"a gzip `.h5ad` of {count:,} cells with strings, to Zarr"
    return Job(name, "anndata", forms, arguments, "out.zarr", check, 3)
