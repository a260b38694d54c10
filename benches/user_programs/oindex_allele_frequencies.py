"""Compares two populations' allele frequencies in windows of a genome, with zarr-python's `oindex` in threads."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import zarr

WINDOW_BASES = 200_000

callset = zarr.open_group(sys.argv[1], mode="r")
genotypes = callset["call_genotype"]
positions = callset["variant_position"][:]
populations = callset["sample_population"][:]
is_passing = callset["variant_quality"][:] >= 30


def allele_frequencies(variants: Any, population: int) -> Any:
    samples = np.flatnonzero(populations == population)
    return genotypes.oindex[variants, samples, :].mean(axis=(1, 2))


def mean_difference(start: int) -> float:
    is_inside = (positions >= start) & (positions < start + WINDOW_BASES)
    variants = np.flatnonzero(is_inside & is_passing)
    differences = allele_frequencies(variants, 0) - allele_frequencies(variants, 3)
    return float(np.abs(differences).mean())


starts = range(0, positions[-1], WINDOW_BASES)
with ThreadPoolExecutor(4) as pool:
    scores = list(pool.map(mean_difference, starts))
for score, start in sorted(zip(scores, starts), reverse=True)[:5]:
    print(f"{start}-{start + WINDOW_BASES}: {score:.5f}")
