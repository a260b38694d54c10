"""Loads shuffled batches of images from an HDF5 file in two worker processes, as PyTorch's DataLoader does."""

import functools
import multiprocessing
import sys
from typing import Any

import h5py
import numpy as np

BATCHES = 16
BATCH_SIZE = 32


@functools.cache
def images() -> Any:
    """Opens the file once in each worker, since an open HDF5 file must not be shared between processes."""
    return h5py.File(sys.argv[1], "r")["images"]


def load_batch(indices: Any) -> Any:
    return np.stack([images()[index] for index in indices])


if __name__ == "__main__":
    with h5py.File(sys.argv[1], "r") as file:
        labels = file["labels"][:]
    order = np.random.default_rng(0).permutation(len(labels))
    batches = order[: BATCHES * BATCH_SIZE].reshape(BATCHES, BATCH_SIZE)
    with multiprocessing.Pool(2) as pool:
        for indices, batch in zip(batches, pool.imap(load_batch, batches)):
            print(labels[indices].sum(), batch.mean().round(3))
