"""Sums a few genes over all cells of a backed .h5ad file, one gene at a time."""

import sys

import anndata

cells = anndata.read_h5ad(sys.argv[1], backed="r")
for gene in cells.var_names[100::600]:
    print(gene, cells[:, gene].X.sum())
