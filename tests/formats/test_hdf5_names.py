"""What an HDF5 file holds is what is read: whatever its names, and wherever its links lead."""

import json

import h5py
import numpy as np
import pytest
from support.arrays import agrees, counts, refused

X = counts(12, 10)


def shapes(chunkbench, name):
    arrays = json.loads(chunkbench("inspect", name, "--json").stdout)["arrays"]
    return {array["path"]: array["shape"] for array in arrays}


def test_a_name_that_is_not_utf8_is_seen(chunkbench, tmp_path):
    with h5py.File(tmp_path / "latin.h5", "w") as file:
        file[b"temp\xe9rature"] = X
        file["lat"] = X[0]
    assert shapes(chunkbench, "latin.h5") == {r"temp\xe9rature": [12, 10], "lat": [10]}
    agrees(chunkbench, "latin.h5", X, "--array", r"temp\xe9rature")


def test_names_that_look_alike_are_told_apart(chunkbench, tmp_path):
    names = {r"\xe8/\xe9": b"\xe8/\xe9", r"\xe8/\xe8": b"\xe8/\xe8", r"\xe8/é": b"\xe8/\xc3\xa9", r"\x5cxe9": rb"\xe9"}
    with h5py.File(tmp_path / "in.h5", "w") as file:
        for rows, name in enumerate(names.values(), 2):
            file[name] = X[:rows]
    assert shapes(chunkbench, "in.h5") == {name: [rows, 10] for rows, name in enumerate(names, 2)}


def test_a_scale_with_such_a_name_names_its_axis(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["X"] = X
        file[b"ann\xe9e"] = X[:, 0]
        file[b"ann\xe9e"].make_scale()
        file["X"].dims[0].attach_scale(file[b"ann\xe9e"])
    arrays = json.loads(chunkbench("inspect", "in.h5", "--json").stdout)["arrays"]
    assert next(array["axes"] for array in arrays if array["path"] == "X")[0] == r"ann\xe9e"


def test_links_between_files_may_form_loops(chunkbench, tmp_path):
    (tmp_path / "sub").mkdir()
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["values"] = X
        # Each turn round these spells the file's name in a new way.
        for name, start in enumerate(["./", "sub/../", ".//"]):
            file[f"link{name}"] = h5py.ExternalLink(f"{start}in.h5", "/")
        file["self"] = h5py.ExternalLink("in.h5", "/self")
    assert shapes(chunkbench, "in.h5") == {"self": None, "values": [12, 10]}
    refused(chunkbench, "in.h5", "--array", "self", says="self is a link to /self in in.h5")


def test_groups_that_are_each_reached_twice_are_listed_once(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        group = file
        for _ in range(30):
            group["b"] = group.create_group("a")
            group["c"] = h5py.SoftLink("a")
            group = group["a"]
        group["values"] = X
    assert shapes(chunkbench, "in.h5") == {"a/" * 30 + "values": [12, 10]}


def test_a_virtual_dataset_has_the_length_that_its_source_has_now(chunkbench, tmp_path):
    with h5py.File(tmp_path / "source.h5", "w") as source, h5py.File(tmp_path / "in.h5", "w") as file:
        values = source.create_dataset("values", data=X[:5], maxshape=(None, 10))
        layout = h5py.VirtualLayout((5, 10), "f4", maxshape=(None, 10))
        layout[: h5py.h5s.UNLIMITED] = h5py.VirtualSource(values)[: h5py.h5s.UNLIMITED]
        file.create_virtual_dataset("X", layout)
        values.resize(12, 0)
        values[...] = X
    assert shapes(chunkbench, "in.h5") == {"X": [12, 10]}
    agrees(chunkbench, "in.h5", X, fallback="other files")


@pytest.mark.parametrize("shape", [(6, 10), (0, 10)])
def test_a_source_that_is_taken_whole_must_not_have_shrunk(chunkbench, tmp_path, shape):
    layout = h5py.VirtualLayout(X.shape, "f4")
    layout[:] = h5py.VirtualSource("source.h5", "values", X.shape)
    with h5py.File(tmp_path / "source.h5", "w") as source, h5py.File(tmp_path / "in.h5", "w") as file:
        source["values"] = np.ones(shape, "f4")
        file.create_virtual_dataset("X", layout)
    refused(chunkbench, "in.h5", says="values in source.h5 is smaller")


def test_a_source_whose_name_is_not_utf8_is_found(chunkbench, tmp_path):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    space = h5py.h5s.create_simple(X.shape)
    creation.set_virtual(space, b"source.h5", b"temp\xe9rature", space)
    with h5py.File(tmp_path / "source.h5", "w") as source, h5py.File(tmp_path / "in.h5", "w") as file:
        source[b"temp\xe9rature"] = X
        h5py.h5d.create(file.id, b"X", h5py.h5t.IEEE_F32LE, space, creation)
    agrees(chunkbench, "in.h5", X, fallback="other files")
