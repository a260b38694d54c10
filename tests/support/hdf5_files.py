"""HDF5 files with every kind of thing in them, and a comparison of two files that uses h5py alone."""

import h5py
import hdf5plugin
import numpy as np
from h5py import h5a, h5d, h5o, h5p, h5s, h5t, h5z

GRID = np.arange(1, 121).reshape(12, 10)
RECORD = np.dtype({"names": ["b", "a", "s"], "formats": [">f4", "i1", "S3"], "offsets": [8, 0, 2], "itemsize": 16})


def low_level(file, name, file_type, values, setup=None, memory_type=None):
    """An array that h5py's own `create_dataset` cannot make."""
    creation = h5p.create(h5p.DATASET_CREATE)
    if setup:
        setup(creation)
    array = h5d.create(file.id, name.encode(), file_type, h5s.create_simple(values.shape), creation)
    array.write(h5s.ALL, h5s.ALL, values, memory_type)
    return array


def text_type(size, padding):
    """HDF5's type for strings of a fixed size."""
    made = h5t.C_S1.copy()
    made.set_size(size)
    made.set_strpad(padding)
    return made


def types(file):
    """Fills a file with every datatype, as arrays of each kind of shape and as attributes."""
    ragged = np.empty(3, h5py.vlen_dtype(">i2"))
    ragged[:] = [np.arange(n, dtype=">i2") for n in (2, 0, 5)]
    mixed = np.dtype([("n", "i2"), ("text", h5py.string_dtype()), ("pair", "f4", (2,))])
    samples = {
        "big": GRID.astype(">i4"),
        "half": GRID.astype("f2"),
        "long": GRID.astype(np.longdouble),
        "nan": np.array([0x7FA00001, 0xFFC00000, 0x80000000], "u4").view("f4"),
        "bool": GRID % 3 == 0,
        "complex": (GRID * (1 + 2j)).astype(">c8"),
        "enum": np.array([-2, 300], h5py.enum_dtype({"low": -2, "high": 300}, ">i2")),
        "record": np.array([(1.5, 2, b"ab"), (-1, -3, b"xyz")], RECORD),
        "mixed": np.array([(1, "é", (1, 2)), (2, "", (3, 4))], mixed),
        "ragged": ragged,
        "text": np.array([["a", ""], ["é€", "b" * 5000]], h5py.string_dtype()),
        "ascii": np.array([b"a", b"\xff"], h5py.string_dtype("ascii")),
        "fixed": np.array([b"a\0b", b"abcd"]),
        "fixed utf8": np.array(["é".encode()], h5py.string_dtype("utf-8", 4)),
        "void": np.array([b"\0\1\2", b"abc"], "V3"),
        "dates": np.array([0, 86400], "M8[s]").astype(h5py.opaque_dtype(np.dtype("M8[s]"))),
    }
    for name, values in samples.items():
        file[name] = file.attrs[name] = values
        file.create_dataset(f"chunked/{name}", data=values, chunks=True, compression="lzf", shuffle=True)
        file.create_dataset(f"scalar/{name}", data=values.reshape(-1)[:1].reshape(()), dtype=values.dtype)
        file.create_dataset(f"empty/{name}", (0, 3), values.dtype)
        file[f"null/{name}"] = h5py.Empty(values.dtype)
        holder = file["/" if name == "big" else "null/big"]
        holder.attrs[f"null {name}"] = h5py.Empty(values.dtype)
    file.create_dataset("subarray", (4,), np.dtype((">u2", (2, 3))))[...] = np.arange(24).reshape(4, 2, 3)
    narrow = h5t.STD_I16BE.copy()
    narrow.set_precision(12)
    narrow.set_offset(3)
    low_level(file, "12 bits", narrow, (GRID - 60).astype("i2"))
    odd = h5t.STD_U32LE.copy()
    odd.set_size(3)
    low_level(file, "24 bits", odd, GRID.astype("u4"))
    low_level(file, "bitfield", h5t.STD_B16BE, GRID.astype("u2"), memory_type=h5t.STD_B16LE)
    for name, padding, texts in (
        ("spaces", h5t.STR_SPACEPAD, [b"a b "]),
        ("ended", h5t.STR_NULLTERM, [b"a\0b", b"full"]),
    ):
        kind = text_type(4, padding)
        values = np.array(texts, "S4")
        low_level(file, name, kind, values, memory_type=kind)
        h5a.create(file.id, name.encode(), kind, h5s.create_simple(values.shape)).write(values, kind)


def storage(file):
    """Fills a file with every way to store an array: filters, growing axes, fill values and unwritten parts."""
    values = GRID.astype("f4")
    noise = np.random.default_rng(0).integers(0, 256, GRID.shape, "u1")
    file.create_dataset("checked", data=values.astype(">f4"), chunks=(5, 4), fletcher32=True, compression="gzip")
    file.create_dataset("skipped", data=noise, chunks=(6, 10), compression="lzf")
    file.create_dataset("scaled", data=values / 7, chunks=(5, 4), scaleoffset=2)
    file.create_dataset("blosc", data=values, chunks=(12, 10), **hdf5plugin.Blosc())
    file.create_dataset("bitshuffle", data=values, chunks=(12, 8), **hdf5plugin.Bitshuffle())
    file.create_dataset("texts", data=["text"] * 400, chunks=(200,), **hdf5plugin.Zstd())
    for name, most in (
        ("grows", (None, 10)),
        ("grows second", (12, None)),
        ("both", (None, None)),
        ("bounded", (20, 30)),
    ):
        array = file.create_dataset(name, GRID.shape, "f4", chunks=(5, 4), maxshape=most, fillvalue=-1)
        array[5:, 4:8] = values[5:, 4:8]
        array[0, 9] = 7
    file.create_dataset("never", GRID.shape, "i2", fillvalue=5)
    file.create_dataset("never chunked", (10**6, 10**5), "i2", chunks=(1000, 1000), fillvalue=5)
    file.create_dataset("no fill", GRID.shape, "i2", chunks=(5, 4), fillvalue=5, fill_time="never")[:5] = 1
    file.create_dataset("some texts", (9,), h5py.string_dtype(), chunks=(2,))[2:5] = ["a", "b", "c"]
    file.create_dataset("timed", data=values, track_times=True)
    low_level(file, "compact", h5t.STD_I64BE, GRID, lambda creation: creation.set_layout(h5d.COMPACT))

    def packed(creation):
        creation.set_chunk((5, 4))
        creation.set_filter(h5z.FILTER_NBIT, h5z.FLAG_OPTIONAL)

    narrow = h5t.STD_I32LE.copy()
    narrow.set_precision(17)
    low_level(file, "nbit", narrow, GRID, packed)

    def early(creation):
        creation.set_chunk((5, 4))
        creation.set_deflate(1)
        creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        creation.set_fill_time(h5d.FILL_TIME_ALLOC)

    low_level(file, "early", h5t.STD_I64LE, GRID, early)


def links(file):
    """Fills a file with every kind of link and name, loops, shared types and comments."""
    group = file.create_group("z/ordered", track_order=True)
    for name in "cab":
        group.create_dataset(name, data=GRID, track_order=True).attrs.update({"y": 1, "x": 2})
        group.attrs[name] = name
    group.attrs["large"] = np.arange(20_000.0)
    group["again"] = group["c"]
    group["up"] = file
    group["self"] = group
    group["soft"] = h5py.SoftLink("/z/ordered/a")
    group["near"] = h5py.SoftLink("b")
    file["dangling"] = h5py.SoftLink("/gone")
    file["loop"] = h5py.SoftLink("/loop")
    file["far"] = h5py.ExternalLink("other.h5", "/x")
    file["z/type"] = RECORD
    file["z/type"].attrs["note"] = "shared"
    file["z/type again"] = file["z/type"]
    file["unnamed"] = np.dtype("i2")
    for name in "uses", "uses too":
        file.create_dataset(name, (2,), file["z/type"]).attrs.create("one", 1, dtype=file["unnamed"])
    del file["unnamed"]
    file[b"temp\xe9rature"] = GRID
    file["température"] = GRID + 1
    file[r"temp\xe9rature"] = GRID + 2
    file.attrs[b"\xe9"] = 1
    file.attrs["é"] = 2
    file["to latin"] = file[b"temp\xe9rature"]
    file.id.links.create_soft(b"soft \xe9", b"/temp\xe9rature")
    file.id.set_comment(b"z", b"a comment \xe9")


def references(file):
    """Fills a file with references to objects and to regions, and with dimension scales."""
    file["padding"] = np.zeros(1000)
    target = file.create_dataset("z/target", data=GRID)
    group = file["z"]
    objects = np.array([target.ref, group.ref, file.ref, h5py.Reference()], h5py.ref_dtype)
    picks = [
        target.regionref[2:5, ::3],
        target.regionref[GRID % 17 == 0],
        target.regionref[...],
        h5py.RegionReference(),
    ]
    nested = np.array([(1, target.ref, picks[0])], [("n", "i1"), ("to", h5py.ref_dtype), ("in", h5py.regionref_dtype)])
    for name, values in ("objects", objects), ("regions", np.array(picks, h5py.regionref_dtype)), ("nested", nested):
        file[name] = file.attrs[name] = values
    for axis, name in enumerate(["y", "x"]):
        file[name] = np.arange(GRID.shape[axis])
        file[name].make_scale(name)
        target.dims[axis].attach_scale(file[name])
    target.dims[0].label = "row"
    del file["padding"]


def trials(file):
    """Fills a file with many small groups, a few of which are unusual."""
    for number in range(90):
        trial = file.create_group(f"trials/{number}", track_order=number % 10 == 3)
        trial.attrs.update({"number": number, "animal": f"mouse {number % 5}", "window": [0.5, number]})
        options = {"chunks": (5, 4), "compression": "gzip"} if number % 3 == 0 else {}
        trial.create_dataset("trace", data=GRID + number, **options).attrs["rate"] = 30.0
        trial["events"] = np.array(["tone", "lick", "é" * number], h5py.string_dtype())
    for name in "zyxwvutsrqponm":
        file["trials/13"][name] = ord(name)
        file["trials/23"].attrs[name] = name
    file["trials/5/second name"] = file["trials/6/trace"]
    file["trials/8"].attrs["previous"] = file["trials/9"].ref
    file["trials/10/soft"] = h5py.SoftLink("/trials/11/trace")


def plain(value, file, places):
    """A value in a form that `==` compares exactly, with a reference as its target's first path."""
    if isinstance(value, h5py.Reference):
        if not value:
            return None
        target = file[value]
        is_region = isinstance(value, h5py.RegionReference)
        return places[h5o.get_info(target.id).addr], is_region and target[value].tolist()
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.names:
            return {name: plain(value[name], file, places) for name in value.dtype.names}
        if value.dtype.hasobject:
            return value.shape, [plain(item, file, places) for item in value.flat]
        return value.shape, value.dtype.str, value.tolist() if value.dtype == np.longdouble else value.tobytes()
    return value


def walk(file):
    """Each link as (path, link type, target), depth first, and the first path of each object by its address."""
    found = []
    places = {}

    def enter(path):
        info = h5o.get_info(file.id, path)
        first = places.setdefault(info.addr, path)
        found.append((path, h5py.h5l.TYPE_HARD, first))
        if first == path and info.type == h5o.TYPE_GROUP:
            group = h5py.h5g.open(file.id, path)
            names = []
            order = group.get_create_plist().get_link_creation_order()
            group.links.iterate(names.append, idx_type=h5py.h5.INDEX_CRT_ORDER if order else h5py.h5.INDEX_NAME)
            for name in names:
                kind = group.links.get_info(name).type
                below = path.rstrip(b"/") + b"/" + name
                if kind == h5py.h5l.TYPE_HARD:
                    enter(below)
                else:
                    found.append((below, kind, group.links.get_val(name)))

    enter(b"/")
    return found, places


def facts(path, relaid=()):
    """All that h5py can tell of a file, by (path, what). Arrays in `relaid` have their layout left out."""
    with h5py.File(path) as file:
        found, places = walk(file)
        creation = file.id.get_create_plist()
        with open(path, "rb") as raw:
            told = {("", "user block"): raw.read(file.userblock_size), ("", "links"): found}
        told["", "pages"] = creation.get_file_space_strategy(), creation.get_file_space_page_size()
        told["", "superblock"] = creation.get_version()[0]
        committed = dict(places)

        def type_of(kind):
            shared = kind.committed() and committed.setdefault(h5o.get_info(kind).addr, len(committed))
            return kind.copy(), shared

        for name in places.values():
            node = file[name]
            creation = node.id.get_create_plist()
            tell = {"comment": file.id.get_comment(name), "order of attributes": creation.get_attr_creation_order()}
            tell["marked as UTF-8"] = name != b"/" and file.id.links.get_info(name).cset
            tell["attributes"] = list(node.attrs)
            for key in node.attrs:
                attribute = node.attrs.get_id(key)
                tell[f"attribute {key!r}"] = type_of(attribute.get_type()), plain(node.attrs[key], file, places)
            if isinstance(node, h5py.Group):
                tell["order of links"] = creation.get_link_creation_order()
            elif isinstance(node, h5py.Datatype):
                tell["type"] = type_of(node.id)
            else:
                tell["type"] = type_of(node.id.get_type())
                tell["shape"] = (node.shape, node.maxshape)
                tell |= array_facts(node, places, name.decode(errors="replace")[1:] in relaid)
            told |= {(name, what): fact for what, fact in tell.items()}
        return told


def array_facts(array, places, is_relaid):
    """The part of `facts` that only an array has: its fill value, its values and, unless `is_relaid`, its layout."""
    creation = array.id.get_create_plist()
    file = array.file
    filters = [creation.get_filter(place) for place in range(creation.get_nfilters())]
    if array.id.get_type().get_class() in (h5t.STRING, h5t.VLEN) and array.dtype.hasobject:
        # Only newer versions of libhdf5 give the filters of such types their parameters.
        filters = [entry[:2] for entry in filters]
    told = {"fill": (creation.fill_value_defined(), creation.get_fill_time())}
    if creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
        told["fill value"] = plain(array.fillvalue, file, places)
    told["checksum"] = any(entry[0] == h5z.FILTER_FLETCHER32 for entry in filters)
    kind = array.id.get_type()
    if array.size and array.size < 10**8:
        if kind.get_class() in (h5t.INTEGER, h5t.BITFIELD) and not kind.committed():
            values = np.zeros(array.shape, f"V{kind.get_size()}")
            array.id.read(h5s.ALL, h5s.ALL, values, kind)
        else:
            values = array[()]
        told["values"] = plain(values, file, places)
    if not is_relaid:
        told["layout"] = creation.get_layout(), array.chunks, filters, creation.get_alloc_time()
        told["written"] = array.id.get_num_chunks() if array.chunks else array.id.get_storage_size()
        if kind.get_class() in (h5t.INTEGER, h5t.FLOAT):
            told["stored bytes"] = array.id.get_storage_size()
    return told


def differences(old, new, relaid=()):
    """The `facts` in which two files differ, each with both values."""
    before = facts(old, relaid)
    after = facts(new, relaid)
    keys = before.keys() | after.keys()
    return {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}
