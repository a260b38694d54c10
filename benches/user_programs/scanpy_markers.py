"""Prints the mean expression of each cell type's marker genes, with Scanpy on a backed .h5ad file."""

import sys

import scanpy as sc

MARKERS = {
    "B": ["gene310", "gene7204", "gene15011"],
    "T": ["gene1250", "gene9876", "gene18400"],
    "NK": ["gene4021", "gene12345"],
}

adata = sc.read_h5ad(sys.argv[1], backed="r")
for cell_type, genes in MARKERS.items():
    expression = sc.get.obs_df(adata, keys=["cell_type", *genes])
    print(f"Markers of {cell_type} cells")
    print(expression.groupby("cell_type", observed=True).mean().round(4))
