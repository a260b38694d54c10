"""h5py writes a plain file. It judges the copies that are HDF5, and zarr-python the others."""

import h5py
import numpy as np
import zarr

from support.differential.by_anndata import HAS_ZARR_3
from support.differential.support import INTEGERS, LONG_WORD, about, copies

NUMBERS = [*INTEGERS, "f2", "f4", "f8", ">i4", ">f8", "c8", "?"]
ATTRIBUTES = {"text": "é", "flag": True, "flags": [True, False], "small": np.int8(-3), "grid": [[0.5], [np.inf]]}


def random_values(dice, shape):
    """Numbers, strings, bytes or records."""
    kind = dice.choice(["numbers"] * 3 + ["string", "bytes", "records"])
    if kind == "numbers":
        return dice.numbers(shape, dice.choice(NUMBERS))
    if kind == "string":
        return dice.words(shape).astype(h5py.string_dtype())
    texts = np.char.encode(dice.words(shape).astype(str), "utf-8").astype("S9")
    if kind == "bytes":
        return texts
    records = np.zeros(shape, [("number", dice.choice(["i2", ">f4", "?"])), ("name", "S9")])
    records["number"] = dice.numbers(shape, "i2")
    records["name"] = texts
    return records


def add_array(dice, group, name):
    """Adds an array in a random layout, of which only the first rows may be written."""
    shape = tuple(dice.randint(1, 5) for _ in range(dice.randint(0, 3)))
    values = random_values(dice, shape)
    options = {}
    if shape and dice.chance(0.7):
        options = {"chunks": dice.chunks(shape), "compression": dice.choice([None, "gzip", "lzf"])}
        options["maxshape"] = (None, *shape[1:])
        if values.dtype != object:
            options |= {"shuffle": dice.chance(), "fletcher32": dice.chance(0.3)}
    if values.dtype.kind in "iuf" and dice.chance():
        options["fillvalue"] = 7
    array = group.create_dataset(name, shape, values.dtype, **options)
    written = slice(dice.randint(0, shape[0])) if shape else ()
    array[written] = values[written]
    array.attrs.update({key: value for key, value in ATTRIBUTES.items() if dice.chance(0.3)})


def values_of(array):
    """An array's shape, type and values, in a form that is the same for h5py and zarr-python."""
    is_string = isinstance(array, h5py.Dataset) and array.dtype == object
    values = np.asarray((array.asstr() if is_string else array)[...])
    return (
        values.shape,
        "text" if array.dtype.kind in "OT" else (array.dtype.kind, array.dtype.itemsize),
        values.tolist(),
    )


def contents(node):
    """The attributes and values of a node and of all below it."""
    attributes = {name: repr(np.asarray(value).tolist()) for name, value in node.attrs.items()}
    if hasattr(node, "shape"):
        return attributes, values_of(node)
    return attributes, {name: contents(node[name]) for name in node.keys()}  # noqa: SIM118


def append(root, growing):
    """Adds a row to each array that could grow in the original."""
    for path in growing:
        with about(path):
            array = root[path]
            before = values_of(array)[2]
            is_string = array.dtype.kind in "OT"
            row = np.full((1, *array.shape[1:]), LONG_WORD, object) if is_string else array[:1]
            array.resize((array.shape[0] + 1, *array.shape[1:]))
            array[-1:] = row
            assert values_of(root[path])[2] == before + row.tolist()


def check(dice, apply):
    """Writes one random dataset, and reads and appends to each copy that `apply` makes of it."""
    with h5py.File("in.h5", "w", libver=dice.choice(["earliest", "latest"]), track_order=dice.chance()) as file:
        file["main"] = dice.numbers((4, 4), "f4")
        file.create_group("inner").attrs.update(ATTRIBUTES)
        paths = [dice.choice(["", "inner/"]) + f"a{number}" for number in range(dice.randint(2, 7))]
        for path in paths:
            add_array(dice, file, path)
        growing = [path for path in paths if None in file[path].maxshape]
        expected = contents(file)
    layouts = [[], [], ["--array", "main", "--chunks", "3x2"], ["--array", "main", "--codec", "gzip:1"]]
    for copy in copies(apply, "in.h5", ".h5", lambda: dice.choice(layouts), (2, 3) if HAS_ZARR_3 else (2,)):
        with about(copy):
            if copy.endswith(".zarr"):
                assert contents(zarr.open_group(copy, mode="r")) == expected
                append(zarr.open_group(copy, mode="r+", **({"use_consolidated": False} if HAS_ZARR_3 else {})), growing)
                continue
            with h5py.File(copy, "r") as file:
                assert contents(file) == expected
            with h5py.File(copy, "a") as file:
                append(file, growing)
