"""Generates the sparse matrix that several benchmarks use, shaped like counts of genes in cells."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

COLUMNS = 20_000
DENSITY = 0.02
BLOCK_ROWS = 2000


def counts(rows: int, width: int = COLUMNS, density: float = DENSITY) -> Any:
    """Returns a seeded float32 CSR matrix of counts. Some rows hold three times as many values as others."""
    random = np.random.default_rng(0)
    blocks = []
    for start in range(0, rows, BLOCK_ROWS):
        densities = random.uniform(0.5 * density, 1.5 * density, (min(BLOCK_ROWS, rows - start), 1))
        # Geometric gaps give each row's columns in order. There are enough for the fullest row.
        columns = random.geometric(densities, (len(densities), int(2 * density * width))).cumsum(1) - 1
        inside = columns < width
        indices = columns[inside].astype(np.int32)
        indptr = np.r_[0, inside.sum(1).cumsum()].astype(np.int32)
        values = (1 + random.poisson(1.0, len(indices))).astype(np.float32)
        blocks.append(scipy.sparse.csr_matrix((values, indices, indptr), shape=(len(densities), width)))
    return scipy.sparse.vstack(blocks, format="csr")
