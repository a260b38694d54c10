"""Goes through one epoch of shuffled batches of cells with annbatch's loader, as a training loop does."""

import sys

import anndata as ad
import numpy as np
import zarr
from annbatch import Loader

store = zarr.open_group(sys.argv[1], mode="r")
adata = ad.AnnData(X=ad.io.sparse_dataset(store["X"]), obs=ad.io.read_elem(store["obs"]))
loader = Loader(batch_size=4096, chunk_size=32, preload_nchunks=256, shuffle=True, rng=np.random.default_rng(0))
loader.add_adata(adata)
for batch in loader:
    print(batch["X"].shape, batch["X"].sum())
