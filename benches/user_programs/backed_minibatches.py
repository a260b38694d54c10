"""Reads shuffled minibatches of cells from a backed .h5ad file, as a training loop does."""

import sys

import anndata
import numpy as np

BATCHES = 50
BATCH_SIZE = 128

cells = anndata.read_h5ad(sys.argv[1], backed="r")
order = np.random.default_rng(0).permutation(cells.n_obs)
total = 0.0
for batch in order[: BATCHES * BATCH_SIZE].reshape(BATCHES, BATCH_SIZE):
    total += np.log1p(cells[np.sort(batch)].X.toarray()).sum()
print(total)
