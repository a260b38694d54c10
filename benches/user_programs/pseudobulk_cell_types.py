"""Sums the counts of each donor's cell types, with anndata's `sparse_dataset`, and prints each sum's top genes."""

import sys

import h5py
import numpy as np
import pandas as pd
from anndata.io import read_elem, sparse_dataset

with h5py.File(sys.argv[1], "r") as file:
    obs = read_elem(file["obs"])
    var = read_elem(file["var"])
    matrix = sparse_dataset(file["X"])
    groups = obs.groupby(["donor", "cell_type"], observed=True)
    for (donor, cell_type), rows in groups.indices.items():
        sums = matrix[rows].sum(axis=0)
        totals = pd.Series(np.ravel(sums), index=var.index)
        print(donor, cell_type, len(rows), totals.nlargest(3).to_dict())
