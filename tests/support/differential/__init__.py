"""Random datasets that a library writes, and then judges after each way through `apply`: it reads, and then appends.

Each module has `check(dice, apply)`, which works in the current folder. With `tests/` on `PYTHONPATH`,
`python -m support.differential MODULE FIRST END` runs a range of seeds. The modules for anndata and h5py also run on
Python 3.9.
"""
