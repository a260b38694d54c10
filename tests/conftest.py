"""End-to-end tests drive the built binary, and take their expected values from other libraries.

Each folder tests one area, and `support/` has what they share.
"""

# It must come before netCDF4, which would point h5py at plugins that were built for another libhdf5.
import hdf5plugin  # noqa: F401
import pytest

pytest.register_assert_rewrite("support")

# The modules that define fixtures.
pytest_plugins = [
    "support.binary",
    "support.loopback",
    "support.minio",
    "support.proxy",
    "support.python_readers",
    "support.release",
]
